"""A sweep that is given more steps: which of its runs go on, and what cannot be asked for."""

import math
from collections.abc import Mapping
from typing import Any

from canter.errors import CanterError
from canter.runs.checkpoints import checkpointed_steps, read_checkpoint
from canter.runs.folder import RunFolder
from canter.runs.results import damaged, result_in
from canter.system.console import Warn


def falls_short(folder: RunFolder, steps: int | None) -> bool:
    """Whether the run needs a new total to get to `steps`. One that met its target does not."""
    if not steps:
        return False
    config, taken = folder.read_config(), _steps_taken(folder)
    ended_early = folder.record.get("result") and taken < (config.get("steps") or math.inf)
    if ended_early and config.get("target_return") is not None and not config.get("episodes"):
        return False
    return steps > max(config.get("steps") or 0, taken)


def new_total(folder: RunFolder, steps: int | None) -> dict[str, Any]:
    """The change to resume with, if any. It would lift a target that has been met, and only the
    checkpoint knows of one that was met in the last rollout, or just before a kill."""
    if not falls_short(folder, steps):
        return {}
    if folder.read_config().get("target_return") is not None:
        saved = read_checkpoint(folder, lambda _: None)  # Resuming warns of any damage.
        if saved and saved["position"].get("stopped_by") == "target":
            return {}
    return {"steps": steps}


def allow_more(
    folder: RunFolder,
    earlier: Mapping[str, Any],
    asked: Mapping[str, Any],
    warn: Warn,
) -> dict[str, Any]:
    """Returns the earlier request with the new total, where the run can be carried on to that."""
    if not (steps := asked.get("steps")):
        return dict(earlier)
    config, path = folder.read_config(), folder.given_path
    total = config.get("steps") or _steps_taken(folder)
    if steps < min(total, earlier.get("steps") or total):
        raise CanterError(
            f"steps is {steps:,}, but {path} is a run of {total:,}, and cannot be shortened. Give "
            "at least that, choose another --out, or start again with --force."
        )
    if steps < total:
        warn(f"{path} has been carried on to {total:,} steps by itself, and keeps that total.")
    if steps == earlier.get("steps"):
        return dict(earlier)
    is_raised = steps > (config.get("steps") or 0)
    if is_raised and asked.get("episodes"):
        raise CanterError(
            f"A new total of steps would lift the limit on episodes of {path}. Leave out episodes "
            f"to carry on to {steps:,} steps, or choose another --out."
        )
    is_lifted = not asked.get("episodes") and (is_raised or not config.get("episodes"))
    lifted = ("steps", "episodes") if is_lifted else ("steps",)
    kept = {name: value for name, value in earlier.items() if name not in lifted}
    return kept | {name: asked[name] for name in lifted if name in asked}


def _steps_taken(folder: RunFolder) -> int:
    result = result_in(folder)
    if result and "steps" not in result:
        raise damaged(folder, "result")
    return result["steps"] if result else checkpointed_steps(folder)
