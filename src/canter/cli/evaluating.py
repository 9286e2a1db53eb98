"""Finds the task that a run had, and plays its policies on that, for `eval` and `report`."""

import warnings
from pathlib import Path
from typing import Any

from canter.config.config import merge, read_settings
from canter.config.seeds import RunSeed
from canter.envs.contract import DEFAULT_BEHAVIOR
from canter.envs.source import UNITY_REFERENCE, find
from canter.errors import CanterError, cause_of
from canter.evaluation.api import evaluate
from canter.evaluation.baselines import Contender
from canter.evaluation.comparing import forced
from canter.evaluation.elo import Rating
from canter.evaluation.players import RANDOM, policies_in
from canter.evaluation.ratings import rate
from canter.evaluation.scoring import Evaluation
from canter.runs import locking
from canter.runs.baselines import BaselineScore
from canter.runs.folder import RunFolder
from canter.runs.kept import kept_steps
from canter.runs.results import result_in
from canter.runs.trust import check_trust
from canter.system.console import Console

_MOST_RATED = 10  # Kept policies. Every pair of players meets.


def evaluate_run(run: str, which: Any, env: str | None, trust: bool, **flags: Any) -> Evaluation:
    folders = RunFolder.open_all(run)
    folder = folders[0]
    if folder.record.get("unity") and locking.is_run(folder.path.parent):
        folders = RunFolder.open_all(run := str(folder.path.parent))  # The game needs them all.
    policies, used = policies_in(run, which), {}  # The run's own settings that name code.
    if flags["opponent"] is None:
        used["opponent"] = flags["opponent"] = _opponent_of(folders)
        if flags["opponent"] not in (None, RANDOM) and Path(flags["opponent"]).is_dir():
            flags["opponent"] = forced(policies_in(flags["opponent"]), False)  # As in the run.
    env, flags = _task_of(folder, run, env, flags, used)
    check_trust(folder.identity, used, trust)
    # A policy from logs or an Agent has no behaviour's name, and plays whichever it fits.
    is_nameless = policies.keys() == {DEFAULT_BEHAVIOR} and env == UNITY_REFERENCE
    return evaluate(policies[DEFAULT_BEHAVIOR] if is_nameless else policies, env, **flags)


def rate_run(run: str, env: str | None, trust: bool, **flags: Any) -> list[Rating]:
    folder, used = RunFolder.open_all(run)[0], dict[str, Any]()
    env, flags = _task_of(folder, run, env, flags, used)
    check_trust(folder.identity, used, trust)
    source = find(env, flags.get("env_option"), flags.get("max_episode_steps"))
    steps = kept_steps(folder.policy_folder(folder.policy_names[0]))
    console, stride = Console(flags["quiet"]), -(-len(steps) // _MOST_RATED) or 1
    if stride > 1:
        console.say(f"Rating one in {stride} of the {len(steps)} kept policies.")
    kept = {own: policies_in(run, own) for own in steps[::-stride][::-1]}
    given = {name: flags[name] for name in ("search", "games", "seed")}
    return rate(source, policies_in(run), kept, console=console, **given)


def _task_of(
    folder: RunFolder, run: str, env: Any, flags: dict[str, Any], used: dict[str, Any]
) -> tuple[str, dict[str, Any]]:
    """The environment, and the flags with its settings. It adds those that name code to `used`."""
    if env is None:
        config = folder.read_config(warnings.warn)
        kept = _environment_of(folder, config, Console(flags["quiet"]))
        names = ["eval_env", "eval_env_option"] if config.get("eval_env") else ["eval_env_option"]
        names += ["env", "env_option"] if kept["env"] == config.get("env") else []
        used |= {name: config.get(name) for name in names}
        flags = merge(read_settings(kept), flags)
        if (env := flags.pop("env")) is None and "imported" in folder.record:
            raise CanterError(
                f"{run} was imported without a named environment. Give one with --env. For a Unity "
                "game, that is --env canter:UnityEnv --env-option path=BUILD."
            )
        if env is None and "offline" in folder.record:
            raise CanterError(
                f"{run} learned from logs, and names no environment to play in. Give one with "
                "--env."
            )
        if env is None:
            raise CanterError(
                f"{run} was trained from Python, on an environment that cannot be found by name. "
                "Give it with --env, such as --env my_env.py:make."
            )
        if folder.record.get("unity"):
            given = flags["env_option"].get("parameters") or {}
            flags["env_option"]["parameters"] = _parameters_of(folder, given)
    else:
        config = folder.read_config(lambda _: None)
        own = {key: config.get(key) for key in ("env_option", "max_episode_steps")}
        if _is_same_task(env, config.get("env")):
            flags = merge(read_settings(own), flags)
        elif left := [key for key in own if own[key] and not flags.get(key)]:
            Console(flags["quiet"]).say(f"The run's {' and '.join(left)} are not applied to {env}.")
    return env, flags


def _is_same_task(env: str, saved: str | None) -> bool:
    """The run's own file may have moved. A run from Python names no environment, and so needs
    to be given its own."""
    return saved is None or env == saved or (".py:" in env and Path(env).name == Path(saved).name)


def compare_runs(folders: list[RunFolder], baseline: str, trust: bool) -> dict[Path, BaselineScore]:
    """Have `baseline` and each finished run's best policy play that run's final episodes."""
    Contender.find(baseline)  # A mistake in its name shows once.
    found, problems = {}, []
    for folder in filter(result_in, folders):
        config = folder.read_config(lambda _: None)
        flags: dict[str, Any] = {"opponent": None, "quiet": False, "baseline": baseline}
        flags |= {"seed": RunSeed(config["seed"]), "episodes": config["final_episodes"]}
        try:
            score = evaluate_run(str(folder.given_path), "best", None, trust, **flags)
        except Exception as error:  # The report may also cover other tasks than the baseline's.
            cause = cause_of(error)
            problems.append(f"{folder.given_path} is not compared with the baseline. {cause}")
        else:
            assert score.baseline
            found[folder.path] = score.baseline
    if not found:
        raise CanterError(
            "\n".join(problems)  # All, since --trust would allow all the code that they list.
            if problems
            else "None of these runs has a final score to compare with the baseline. For one that "
            "is unfinished, or from Unity or an Agent, use `canter eval --baseline`."
        )
    for problem in problems:
        warnings.warn(problem, stacklevel=1)
    return found


def _opponent_of(folders: list[RunFolder]) -> str | None:
    """The opponent that a run was scored against, if any."""
    if "opponent" in (folders[0].record.get("unsaved") or ()):
        raise CanterError(
            f"{folders[0].given_path} played an opponent from Python, which cannot be found by "
            "name. Give one with --opponent, such as --opponent random."
        )
    configs = [folder.read_config(lambda _: None) for folder in folders]
    is_self_play = any(config.get("self_play") for config in configs)
    saved = configs[0].get("opponent")
    if saved and Path(saved).is_absolute() and ":" not in saved[2:] and not Path(saved).exists():
        raise CanterError(f"The run's opponent is no longer at {saved}. Give one with --opponent.")
    return saved or (RANDOM if is_self_play else None)


def _environment_of(folder: RunFolder, config: dict[str, Any], console: Console) -> dict[str, Any]:
    """The settings of the environment that gave a run its final score."""
    kept = {key: config.get(key) for key in ("env", "env_option", "max_episode_steps")}
    if "eval_env" in (folder.record.get("unsaved") or ()):
        raise CanterError(
            f"{folder.given_path} was scored on an eval_env from Python, which cannot be found by "
            "name. Give it with --env, such as --env my_env.py:make."
        )
    env, options = config.get("eval_env"), config.get("eval_env_option") or {}
    if env or options:
        console.say("Using the run's held-out environment. --env chooses another.")
    if env in (None, kept["env"]):
        return merge(kept | {"env_option": kept["env_option"] or {}}, {"env_option": options})
    return kept | {"env": env, "env_option": options}


def _parameters_of(folder: RunFolder, given: Any) -> Any:
    """The environment parameters of a run of `canter unity`, in the lessons that it had reached."""
    from canter.unity.curriculum import Curriculum
    from canter.unity.read_config import read_unity_config
    from canter.unity.results import Results

    file = folder.path.parent / "configuration.yaml"
    if not isinstance(given, dict):
        return given  # The game's own check names the mistake.
    if file.is_file():
        lessons = Results(file.parent).read_lessons()
        return Curriculum(read_unity_config(str(file), {}).parameters, lessons).samplers() | given
    if folder.record.get("has_parameters") and not given:
        raise CanterError(
            f"The run's environment_parameters were in {file}, which is missing. Put it back, or "
            'give them with --env-option "parameters={name: value}".'
        )
    return given
