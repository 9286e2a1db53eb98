"""`canter.resume`: carries a run on from its last checkpoint."""

import math
import os
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Unpack

from canter.config.config import (
    OPTIONS,
    Config,
    build_config,
    offline_settings,
    read_settings,
    tagged,
)
from canter.config.declaration import Tag
from canter.config.keywords import ResumeSettings
from canter.config.signatures import listing_keywords
from canter.config.values import read_as
from canter.envs.source import Source, find
from canter.envs.unity.api import UnityEnv
from canter.errors import CanterError
from canter.planning.resolve import with_source
from canter.runs import locking
from canter.runs.checkpoints import read_checkpoint
from canter.runs.folder import RunFolder
from canter.runs.policies import check_encoder_given
from canter.runs.results import unsaved_in
from canter.runs.tensor_files import Snapshot
from canter.runs.trust import check_trust
from canter.system.console import Console
from canter.system.shell import command_line
from canter.training.api import Run, check_callback, run_in, start_run
from canter.training.offline.api import offline_config

_RESULT_KEYS = {
    "steps",
    "steps_per_second",
    "mean_return",
    "std_return",
    "success_rate",
    "by_policy",
}


@listing_keywords(ResumeSettings)
def resume(
    run_dir: str | os.PathLike[str],
    *,
    steps: int | str | None = None,
    env: Any = None,
    callback: Callable[[dict[str, Any]], Any] | None = None,
    encoder: Any = None,
    trust: bool = False,
    **settings: Unpack[ResumeSettings],
) -> Run:
    """Carry on a run from its last checkpoint.

    Args:
        run_dir: The run folder.
        steps: A new total, counted from the start of the run.
        env: The environment again, for a run that began from a callable.
        callback: As for `train`.
        encoder: Your own encoder again, for a run that had one.
        trust: Run the code that the folder names, though the run was not made by you here.
        **settings: Only the flags of `canter resume --help`, such as quiet or env_timeout.
    """
    started = time.perf_counter()
    check_callback(callback)
    changes = _resumable_changes({**settings} | ({} if steps is None else {"steps": steps}))
    console = Console(changes.get("quiet", False))
    folder = carry_on(
        run_dir, changes, env, console, encoder, callback, read_as("trust", bool, trust)
    )
    return run_in(folder, time.perf_counter() - started, encoder)


def carry_on(
    run_dir: str | os.PathLike[str],
    changes: dict[str, Any],
    env: Any,
    console: Console,
    encoder: Any,
    callback: Callable[[dict[str, Any]], Any] | None = None,
    is_trusted: bool = False,
    hooks: Sequence[Callable[[Any], Any]] = (),
) -> RunFolder:
    first, *_ = RunFolder.open_all(run_dir)
    path = first.given_path
    if first.record.get("unity"):
        command = command_line("unity", first.path.parent / "configuration.yaml", "--resume")
        raise CanterError(f"That run is a Unity one. Use: {command}")
    with locking.locked(path):
        folder = RunFolder.open(path)  # Read again, now that the lock is held.
        if folder.record.get("agent"):
            raise CanterError(f"{path} was saved by an Agent. Use canter.Agent.load to carry on.")
        if locking.was_never_made(folder.path):
            raise CanterError(f"{path} was stopped before it had a policy. Give its command again.")
        if folder.record.get("imitation") or folder.record.get("imported"):
            origin = "an import" if "imported" in folder.record else "imitation"
            raise CanterError(
                f"{path} is from {origin}, which has finished. To go on with reinforcement "
                "learning, give it to `canter train` with --init-from."
            )
        folder.check_record("encoder", "most_steps")
        earlier = folder.read_config(console.warn, follow_env=env is None)
        if is_trusted:
            check_trust(folder.identity, earlier, is_trusted)
        total: Any = changes.get("steps") or earlier.get("steps")
        is_offline = "offline" in folder.record
        result = folder.record.get("estimate" if is_offline else "result")
        if result and not is_offline and _RESULT_KEYS - result.keys():
            console.warn(f"The result in {path / 'run.json'} is incomplete. Scoring again.")
            result = None
        was_stopped = result and result.get("stopped_by") in ("hook", "callback")
        is_extended = total != earlier.get("steps") or (was_stopped and "steps" in changes)
        is_over = result and (not is_extended or total == result["steps"])
        if result and is_over and not changes.keys() & {"baseline", "random_play"}:
            console.say(_already_over(path, result, bool(was_stopped)))
            return folder

        check_encoder_given(path, bool(folder.record.get("encoder")), encoder)
        _check_code_given(folder, earlier, changes)
        given = {*changes, *["env"] * (env is not None)}  # The user vouches for these.
        check_trust(
            folder.identity, {key: earlier[key] for key in earlier.keys() - given}, is_trusted
        )
        saved = read_checkpoint(folder, console.warn)
        if saved is None and result:
            raise CanterError(f"{path} has lost its checkpoints. Start anew with --init-from.")
        if is_extended and not is_over:
            changes |= _extend(saved, earlier, total, console)
        if is_offline:
            _carry_on_offline(folder, saved, earlier, changes, env, console, callback)
            return folder
        source = _find_again(path, env, earlier)
        if "baseline" in unsaved_in(folder) and "baseline" not in changes:
            console.warn("The run goes on without its baseline, which was an object in Python.")
        if earlier.get("random_play") and given & {"env", "eval_env"}:
            earlier["random_play"] = None  # It was allowed for the environment that the run had.
        config = with_source(source, build_config({}, earlier | changes))
        for name in _changes_of_task(folder, earlier, config) if saved else ():
            console.say(f"The {name} is another one, so the best policy is chosen anew.")
            for scores in (saved or {})["scores"].values():
                scores["best_score"] = -math.inf
        config.warn_of_no_effect(changes, console.warn)
        start_run(config, source, console, encoder, callback, folder, saved, hooks)
    return folder


def _carry_on_offline(
    folder: RunFolder,
    saved: Snapshot | None,
    earlier: Mapping[str, Any],
    changes: Mapping[str, Any],
    env: Any,
    console: Console,
    callback: Any,
) -> None:
    from canter.training.offline.run import carry_on

    foreign = [*changes.keys() - {"episodes", *offline_settings()}, *["callback"] * bool(callback)]
    if foreign:
        raise CanterError(
            f"A run that learns from logs has no use for {min(foreign)}. Leave that out."
        )
    has_env = env is not None or folder.record["offline"]["has_env"]
    source = _find_again(folder.given_path, env, earlier) if has_env else None
    kept = {
        name: value for name, value in {**earlier, **changes}.items() if name in offline_settings()
    }
    carry_on(offline_config(source, kept), source, console, folder, saved)


def _changes_of_task(folder: RunFolder, earlier: Mapping[str, Any], config: Config) -> list[str]:
    """The settings that scores depend on, and whose values or code are not what they were."""
    now, of_task = vars(config.run), {"env", *OPTIONS, *tagged(Tag.DEFINES_SCORE)} - {"steps"}
    names = {*folder.edited_settings(), *folder.changed_code(now).keys() & folder.versions}
    names |= {
        name for name in ("eval_env", "opponent") if earlier.get(name) not in (None, now[name])
    }
    names |= (
        {"opponent"} if isinstance(now["opponent"], str) and not earlier.get("opponent") else set()
    )
    if earlier.get("env") and Path(earlier["env"]).name != Path(now["env"] or earlier["env"]).name:
        names.add("env")
    return sorted(names & of_task)


def _already_over(path: Path, result: Mapping[str, Any], was_stopped: bool) -> str:
    if was_stopped:
        return (
            f"{path} has already finished: its {result['stopped_by']} stopped it at step "
            f"{result['steps']:,}. To train for longer, give a higher --steps."
        )
    return f"{path} has already finished. To train for longer, give a higher --steps."


def _resumable_changes(settings: Mapping[str, Any]) -> dict[str, Any]:
    changes = read_settings(settings)
    resumable = tagged(Tag.RESUMABLE)
    if fixed := [name for name in changes if name not in resumable]:
        raise CanterError(
            f"A resumed run keeps its {', '.join(fixed)}; only {', '.join(resumable)} "
            "can change. For other settings, start a new run from this one with init_from."
        )
    return changes


def _check_code_given(
    folder: RunFolder, earlier: Mapping[str, Any], changes: Mapping[str, Any]
) -> None:
    """An `eval_env` or a `hook` that was an object in Python is not in config.yaml."""
    path, unsaved = folder.given_path, folder.record.get("unsaved") or ()
    had_one = "eval_env" in unsaved or earlier.get("eval_env") is not None
    if had_one and {**earlier, **changes}.get("eval_env") is None:
        raise CanterError(
            f"{path} chooses its best policy on an eval_env. Pass that again: "
            "canter.resume(run_dir, eval_env=...), or --eval-env my_env.py:make."
        )
    if not had_one and changes.get("eval_env") is not None:
        raise CanterError(
            f"{path} began without an eval_env, so its scores would not compare. Start a new run "
            "from this one with init_from."
        )
    had_one = "opponent" in unsaved or earlier.get("opponent") is not None
    if had_one and {**earlier, **changes}.get("opponent") is None:
        raise CanterError(
            f"{path} plays against an opponent. Pass that again: "
            "canter.resume(run_dir, opponent=...), or --opponent file.py:function."
        )
    if not (had_one or earlier.get("self_play")) and changes.get("opponent") is not None:
        raise CanterError(
            f"{path} began without an opponent, so its scores would not compare. Start a new run "
            "from this one with init_from."
        )
    had_one = (
        "hook" in unsaved or earlier.get("hook") is not None or "hook" in folder.edited_settings()
    )
    if had_one and {**earlier, **changes}.get("hook") is None:
        raise CanterError(
            f"{path} is steered by a hook, and would be another run without it. Pass that again: "
            "canter.resume(run_dir, hook=...), or --hook file.py:function."
        )


def _extend(
    saved: Snapshot | None, earlier: Mapping[str, Any], total: int, console: Console
) -> dict[str, Any]:
    """Give the run a new total. Returns the settings that change with it."""
    position = saved["position"] if saved else {"steps": 0}
    if total <= position["steps"]:
        raise CanterError(
            f"steps is the total for the whole run, which has already taken {position['steps']:,}. "
            "Give a higher number."
        )
    console.say(f"The total is now {total:,} steps. Schedules are recomputed for it.")
    if earlier.get("episodes"):
        console.say("The limit on episodes is lifted.")
    changes: dict[str, Any] = {"episodes": None}
    if position.get("stopped_by") == "target":  # It would stop again at the next evaluation.
        console.say("The target return was reached, and is lifted.")
        changes["target_return"] = None
    position["stopped_by"] = None
    return changes


def _find_again(path: Path, env: Any, earlier: Mapping[str, Any]) -> Source:
    if isinstance(env, Source):
        return env
    env = earlier.get("env") if env is None else env
    if env is None:
        raise CanterError(
            f"{path} began from a Python callable, which cannot be found by name. Pass it again: "
            "canter.resume(run_dir, env=...), or --env my_env.py:make."
        )
    options = None if isinstance(env, UnityEnv) else earlier.get("env_option")  # It carries them.
    return find(env, options, earlier.get("max_episode_steps"))
