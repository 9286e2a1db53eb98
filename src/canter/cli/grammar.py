"""Each command's arguments and flags."""

import argparse
from typing import Any

from canter.cli.flags import add_flag, add_setting_flags
from canter.config.config import (
    all_declarations,
    imitation_settings,
    import_settings,
    offline_settings,
    tagged,
    unity_settings,
)
from canter.config.declaration import Tag, declarations
from canter.config.offline import IQLSettings
from canter.envs.unity.settings import EngineSettings, EnvSettings
from canter.unity.schema import CheckpointSettings

_ENV_HELP = all_declarations()["env"].help
_WHICH_HELP = "Which policy. STEP is one that --keep-policies has kept. (default: best)"
_PLAYERS = "random, a run folder or file.py:function"
_TRUST_HELP = (
    "Run the code that the folder names, though you did not make the run here. Needed once."
)


def add_commands(commands: Any) -> None:
    """`commands` is what `add_subparsers` returned."""
    _add_train(commands)
    _add_check(commands)
    _add_imitate(commands)
    _add_offline(commands)
    _add_import(commands)
    _add_resume(commands)
    _add_eval(commands)
    _add_rate(commands)
    _add_plot(commands)
    _add_export(commands)
    _add_unity(commands)
    _add_sweep(commands)
    _add_tune(commands)
    _add_report(commands)
    for command in commands.choices.values():
        command.add_argument(
            "--debug", action="store_true", help="Show Canter's own traceback for an error."
        )


def _add_train(commands: Any) -> None:
    parser = commands.add_parser(
        "train",
        add_help=False,
        help="Train a policy, and write a run folder.",
        usage="canter train ENV [--algo ALGO] [--steps N] [--out PATH] [flags]",
        description="Train a policy. Flags override --config, which overrides the environment's "
        "preset, which overrides the defaults shown here. Counts may be written as 500k or 1e6.",
    )
    _add_training_flags(parser, "one JSON object")


def _add_check(commands: Any) -> None:
    parser = commands.add_parser(
        "check",
        add_help=False,
        help="Try an environment for a few seconds, without training.",
        usage="canter check ENV [--algo ALGO] [--env-option KEY=VALUE] [flags]",
        description="Play an environment at random, and show how it will be read and every problem "
        "that training would meet. The flags are train's. The exit status is 1 if training could "
        "not go ahead.",
    )
    _add_training_flags(parser, "one JSON object")


def _add_imitate(commands: Any) -> None:
    parser = commands.add_parser(
        "imitate",
        add_help=False,
        help="Clone demonstrations, and write a run folder.",
        usage="canter imitate ENV --demonstrations PATH [--algo ALGO] [--out PATH] [flags]",
        description="Fit a policy to demonstrations, until it stops improving on a held-out share "
        "of them. The environment only scores it. To go on with reinforcement learning, give the "
        "run to `canter train` with --init-from and the same --algo.",
    )
    parser.add_argument("--held-out", metavar="X", help="That share. (default: 0.1)")
    others = all_declarations().keys() - imitation_settings()
    _add_training_flags(parser, "one JSON object", *others)


def _add_offline(commands: Any) -> None:
    parser = commands.add_parser(
        "offline",
        help="Learn from logs, with no environment, and write a run folder.",
        usage="canter offline LOGS --observations NAME... --actions NAME... --reward NAME [flags]",
        description="Learn a policy from a table of what was measured, what was done and what it "
        "earned, and estimate how well it will do. With --env, it is scored for real too.",
    )
    add = parser.add_argument
    add(
        "logs", metavar="LOGS", help="A CSV, Parquet or Excel file, or what --demonstrations takes."
    )
    add("--env", metavar="ENV", help=_ENV_HELP)
    add(
        "--steps",
        metavar="N",
        default=argparse.SUPPRESS,
        help="Gradient steps. (default: one for each row, from 10k to 100k)",
    )
    add("--json", action="store_true", help="Print the result as one JSON object.")
    add = parser.add_argument_group("the table's columns").add_argument
    several: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
    add(
        "--observations", metavar="NAME", help="What was measured before a row's action.", **several
    )
    add("--actions", metavar="NAME", help="What was then done.", **several)
    add("--reward", metavar="NAME", help="What that earned.")
    add("--episode", metavar="NAME", help="An id that the rows of one episode share.")
    add("--time", metavar="NAME", help="Orders the rows. A gap in it cuts an episode.")
    add(
        "--terminated", metavar="NAME", help="1 where an episode really ended. Other ends are cuts."
    )
    add("--truncated", metavar="NAME", help="1 where an episode was cut short.")
    add("--choices", metavar="NAME", help="Columns of numbers that are labels.", **several)
    add("--amounts", metavar="NAME", help="Columns of whole numbers that are no labels.", **several)
    add("--outliers", metavar="NAME", help="Columns whose far-out numbers are real.", **several)
    add(
        "--bounds",
        metavar="NAME=LOW:HIGH",
        help="Of an action. (default: its logged range)",
        **several,
    )
    add(
        "--masks",
        metavar="VALUE=NAME",
        help="The column that is 1 where a value was allowed.",
        **several,
    )
    add("--sheet", metavar="NAME", help="Of an Excel file, if several have these columns.")
    group, defaults = parser.add_argument_group("settings"), declarations(IQLSettings)
    for name in (name for name in offline_settings() if name not in ("env", "steps")):
        add_flag(group, defaults.get(name) or all_declarations()[name])


def _add_import(commands: Any) -> None:
    parser = commands.add_parser(
        "import",
        help="Read a model of Stable-Baselines3 or mlagents-learn, and write a run folder.",
        usage="canter import MODEL [--env ENV] [--normalizer FILE] [--out PATH] [flags]",
        description="Make an ordinary run of another library's model. Its files are read as data, "
        "and nothing in them is run. With --env, the policy is scored too.",
    )
    add = parser.add_argument
    add("model", metavar="MODEL", help="A .zip, or a behaviour's folder or .pt file.")
    add("--env", metavar="ENV", help=_ENV_HELP)
    add(
        "--normalizer",
        metavar="FILE",
        help="What VecNormalize saved, or none. (default: the one beside the model)",
    )
    add("--json", action="store_true", help="Print the result as one JSON object.")
    for name in import_settings():
        add_flag(parser, all_declarations()[name])


def _add_resume(commands: Any) -> None:
    summary = "Carry on a run from its last checkpoint."
    parser = commands.add_parser("resume", help=summary, description=summary)
    add = parser.add_argument
    add("run_dir", metavar="RUN", help="A run folder.")
    add("--steps", metavar="TOTAL", help="A new total, counted from the start of the run.")
    add("--env", metavar="ENV", help="The environment, if it has moved or the run names none.")
    add("--trust", action="store_true", help=_TRUST_HELP)
    add("--json", action="store_true", help="Print the result as one JSON object.")
    kept = parser.add_argument_group("as the run had them, unless given")
    for name in tagged(Tag.RESUMABLE):
        if name != "steps":
            add_flag(kept, all_declarations()[name], show_default=False)


def _add_export(commands: Any) -> None:
    summary = (
        "Write a run's policy as one ONNX model or C header, from raw observations to actions."
    )
    parser = commands.add_parser("export", help=summary, description=summary)
    add = parser.add_argument
    add("run", metavar="RUN", help="A run folder.")
    add("--out", metavar="FILE", help="A .onnx or .h file. (default: RUN/policy.onnx)")
    add("--which", default="best", metavar="best|last|STEP", help=_WHICH_HELP)
    add("--name", help="Which policy, in a run that has several.")
    add(
        "--outputs",
        nargs="+",
        action="extend",
        default=[],
        metavar="probabilities|value",
        help="What to give besides the action.",
    )
    add(
        "--max-entities", metavar="N", help="The rows of each set in a header. (default: the run's)"
    )
    _add_form_flags(parser)


def _add_form_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    for flag, value, what in (
        ("--deterministic", True, "Take the likeliest action"),
        ("--stochastic", False, "Sample actions"),
    ):
        words = f"{what}, whatever the run chose."
        add(flag, dest="deterministic", action="store_const", const=value, help=words)


def _add_eval(commands: Any) -> None:
    summary = "Score a run's policy in the real environment, or in its held-out one."
    parser = commands.add_parser("eval", help=summary, description=summary)
    add = parser.add_argument
    add("run", metavar="RUN", help="A run folder.")
    add("--episodes", default="20", metavar="N", help="How many to play. (default: 20)")
    add("--which", default="best", metavar="best|last|STEP", help=_WHICH_HELP)
    _add_form_flags(parser)
    add("--seed", default="0", metavar="N", help="Chooses the episodes. (default: 0)")
    add("--render", action="store_true", help="Show the episodes in a window.")
    add("--video", metavar="FILE", help="Record the episodes as .mp4, .webm or .gif.")
    add("--record", metavar="FILE", help="Save the steps as demonstrations, in an .npz file.")
    add(
        "--env",
        metavar="ENV",
        help="Use this environment. Only the run's own, wherever it lies, gets the run's options.",
    )
    add(
        "--opponent",
        metavar="PLAYER",
        help=f"Plays the other teams: {_PLAYERS}. (default: the run's)",
    )
    add("--baseline", metavar="PLAYER", help=f"Plays the same episodes: {_PLAYERS}.")
    add("--search", metavar="N", help="In a turn-based game, search so many lines for each move.")
    add("--level", metavar="X", help="Of that search, from 1 for a beginner to 5. (default: 5)")
    for name in ("env_option", "max_episode_steps", "teams"):
        add_flag(parser, all_declarations()[name])
    add("--trust", action="store_true", help=_TRUST_HELP)
    add("--quiet", action="store_true", help="Show only warnings, without progress.")
    add("--json", action="store_true", help="Print the result as one JSON object.")


def _add_rate(commands: Any) -> None:
    summary = "Rate a game's levels and kept policies, by playing them against each other."
    parser = commands.add_parser("rate", help=summary, description=summary)
    add = parser.add_argument
    add("run", metavar="RUN", help="A run folder.")
    add("--games", default="20", metavar="N", help="For each pair of players. (default: 20)")
    add("--search", metavar="N", help="The simulations of level 5. (default: 200)")
    add("--seed", default="0", metavar="N", help="Chooses the games. (default: 0)")
    add("--env", metavar="ENV", help="Use this game, in place of the run's.")
    add_flag(parser, all_declarations()["env_option"])
    add("--trust", action="store_true", help=_TRUST_HELP)
    add("--quiet", action="store_true", help="Show only warnings, without progress.")
    add("--json", action="store_true", help="Print the ratings as a JSON list.")


def _add_plot(commands: Any) -> None:
    summary = "Draw the learning curve of a run, or of several on one chart."
    add = commands.add_parser("plot", help=summary, description=summary).add_argument
    add("runs", nargs="+", metavar="RUN", help="Run folders.")
    add(
        "--out",
        metavar="FILE",
        help="A .png, .svg or .pdf file. (default: RUN/curve.png, or curves.png for several)",
    )
    add("--x", default="steps", metavar="steps|seconds", help="The x axis. (default: steps)")
    add("--info", nargs="*", metavar="NAME", help="Numbers of info to draw. (default: up to five)")


def _add_unity(commands: Any) -> None:
    parser = commands.add_parser(
        "unity",
        help="Train a Unity ML-Agents game, in place of mlagents-learn.",
        usage="canter unity [CONFIG] [--env PATH] [--run-id ID] [flags] [--env-args ...]",
        description="Train a Unity ML-Agents game. The config and the flags are those of "
        "mlagents-learn, and flags override the config.",
        allow_abbrev=True,  # As in mlagents-learn, whose flags are fixed.
    )
    add = parser.add_argument
    add("config", nargs="?", metavar="CONFIG", help="The trainer's YAML. Without it, default PPO.")
    add("--check", action="store_true", help="Show what would be trained, without a game.")
    add("--deterministic", action="store_true", help="Set deterministic for every behaviour.")
    add("--torch-device", "--device", dest="device", metavar="cpu|cuda", help="Where to learn.")
    add("--trust", action="store_true", help=_TRUST_HELP)
    add("--quiet", action="store_true", help="Show only warnings.")
    add("--json", action="store_true", help="Print the result as one JSON object.")
    for obsolete in ("--train", "--torch", "--tensorflow"):
        add(
            obsolete, action="append_const", dest="obsolete", const=obsolete, help=argparse.SUPPRESS
        )
    add(
        "--load",
        action="store_true",
        dest="resume",
        default=argparse.SUPPRESS,
        help=argparse.SUPPRESS,
    )
    sections = {"the run": CheckpointSettings, "the game": EnvSettings, "Unity": EngineSettings}
    for title, section in sections.items():
        group = parser.add_argument_group(title)
        for name, declaration in declarations(section).items():
            add_flag(group, declaration, flag="--env" if name == "env_path" else None)
    group = parser.add_argument_group("Canter's own")
    for name in unity_settings():
        add_flag(group, all_declarations()[name])


def _add_sweep(commands: Any) -> None:
    parser = commands.add_parser(
        "sweep",
        add_help=False,
        help="Train several algorithms, seeds and settings, side by side.",
        usage="canter sweep ENV [--algo ALGO ...] [--seeds 0-9] [--grid KEY=A,B ...] [flags]",
        description="Train every combination, each as canter train would. --out is the folder of "
        "all the runs, and --ray spreads them over a cluster. The same command again skips the "
        "runs that have finished, and resumes the others. With a higher --steps it carries them "
        "all on.",
    )
    add = parser.add_argument
    add("--algo", nargs="+", action="extend", metavar="ALGO", help="One or more. (default: ppo)")
    add("--seeds", nargs="+", action="extend", metavar="N", help="0-9, or 1 5 7. (default: 0-4)")
    add(
        "--grid",
        nargs="+",
        action="extend",
        metavar="KEY=A,B",
        help="Values for a setting or for env_option.NAME. Put lists in brackets: [64,64],[32].",
    )
    _add_training_flags(parser, "a JSON list, with train's object for each run", "algo")


def _add_tune(commands: Any) -> None:
    parser = commands.add_parser(
        "tune",
        add_help=False,
        help="Search for good settings, and write best.yaml.",
        usage="canter tune ENV [--algo ALGO] [--trials N] [--steps N] [--out PATH] [flags]",
        description="Search for good settings with Optuna. The search starts from --config and the "
        "preset. A setting given as a flag is held fixed. The same command again carries on. "
        "--out is the study's folder (runs/ENV-ALGO-tuning), and --force replaces the study in "
        "it once the new one has a result.",
    )
    add = parser.add_argument
    add("--trials", default="50", metavar="N", help="The total number of trials. (default: 50)")
    add("--space", metavar="FILE", help="A YAML file, in place of the built-in search space.")
    add("--finalists", default="3", metavar="N", help="Best trials to check again. (default: 3)")
    add("--check-seeds", default="3", metavar="N", help="Fresh seeds per finalist. (default: 3)")
    _add_training_flags(parser, "one JSON object")


def _add_report(commands: Any) -> None:
    summary = "Compare runs, in a table and in one HTML file."
    add = commands.add_parser("report", help=summary, description=summary).add_argument
    add("folders", nargs="+", metavar="FOLDER", help="Runs, or folders with runs anywhere inside.")
    add("--out", metavar="FILE", help="Where to write it. (default: FOLDER/report.html)")
    add("--baseline", metavar="PLAYER", help=f"Plays each run's final episodes: {_PLAYERS}.")
    add("--trust", action="store_true", help=_TRUST_HELP)
    add("--json", action="store_true", help="Print the table as a JSON list.")


def _add_training_flags(parser: argparse.ArgumentParser, as_json: str, *but: str) -> None:
    parser.add_argument("env", nargs="?", metavar="ENV", help=_ENV_HELP)
    parser.add_argument("--config", metavar="FILE", help="A YAML file with train's flags as keys.")
    parser.add_argument("--json", action="store_true", help=f"Print the result as {as_json}.")
    add_setting_flags(parser, but)
