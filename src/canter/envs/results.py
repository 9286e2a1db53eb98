"""Reads what a user's `reset` and `step` return, and raises clear errors for unusable values."""

import reprlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from canter.errors import CanterError
from canter.system.signals import Stalled

SUCCESS = "is_success"
# Among an episode's numbers: what its agent was paid before its first action. That is part of the
# return, but no action earned it. The names of the user's numbers are printable, and this is not.
PAID_BEFORE = "\0paid before"
CUT = "\0cut"  # Also among them, for an episode that an evaluation gave up on.
# And these two, in a run with limits: its whole cost, and the mean change of its actions.
EPISODE_COST, EPISODE_CHANGE = "\0cost", "\0change"
COST_KEY = "cost"  # Of a step's `info`.
# Keys of an `info` that hold no figure to report.
_NOT_NUMBERS = (SUCCESS, "action_mask", "action_masks", "TimeLimit.truncated")
_PLAIN_NUMBERS = frozenset({float, np.float64, np.float32})
PORTING_ADVICE = (
    "To port code from the old Gym: import gymnasium in place of gym; define reset(self, *, "
    "seed=None, options=None) and return (observation, {}) from it; and return (observation, "
    "reward, terminated, truncated, info) from step, with `done` split into those two flags."
)


def reset(env: Any, **arguments: Any) -> tuple[Any, Mapping[Any, Any]]:
    try:
        result = env.reset(**arguments)
    except TypeError as error:
        # The error may come from inside a wrapper, so the outermost signature would not show it.
        is_from_this_call = error.__traceback__ and not error.__traceback__.tb_next
        words = "got an unexpected keyword"
        if (words if is_from_this_call else f"reset() {words}") not in str(error):
            raise
        raise CanterError(
            f"reset must take seed and options, but {error}. {PORTING_ADVICE}"
        ) from None
    if not (isinstance(result, tuple) and len(result) == 2):
        raise CanterError(
            f"reset must return (observation, info), not {reprlib.repr(result)}. {PORTING_ADVICE}"
        )
    if isinstance(result[1], list) and hasattr(env, "num_envs"):
        raise CanterError(
            "A vector environment's info must be one dict. Remove the DictInfoToList wrapper."
        )
    if not isinstance(result[1], Mapping | None):
        raise CanterError(
            "reset must return (observation, info), with a dict as info, not "
            f"{reprlib.repr(result[1])}. {PORTING_ADVICE}"
        )
    return result[0], result[1] or {}


def checked_step(result: Any) -> tuple[Any, ...]:
    """Five values. Safety-Gymnasium's six have a cost as their third, which goes into `info`."""
    count = len(result) if isinstance(result, tuple | list) else None
    if count == 5:
        return result
    if count == 6:
        return *result[:2], *result[3:5], with_cost(info(result[5]), result[2])
    wanted = "step must return (observation, reward, terminated, truncated, info)"
    if count == 4:
        raise CanterError(f"{wanted}, but the old Gym returns four values. {PORTING_ADVICE}")
    raise CanterError(f"{wanted}, not {reprlib.repr(result)}.")


def with_cost(given: Mapping[Any, Any], cost: Any) -> dict[Any, Any]:
    """In a vector environment's `info`, "_cost" marks the copies that have one."""
    marks = (
        {f"_{COST_KEY}": np.ones(len(cost), bool)} if np.ndim(cost) == 1 and len(cost) > 1 else {}
    )
    return {**given, COST_KEY: cost, **marks}


def rewards(values: Sequence[Any]) -> np.ndarray:
    """The reward of each copy or agent, as float64."""
    if type(values) is tuple and _PLAIN_NUMBERS.issuperset(map(type, values)):
        return np.array(values, np.float64)
    try:
        array = np.array(values)
        if array.dtype.kind in "fiub" and array.size == len(values):
            return array.reshape(-1).astype(np.float64, copy=False)
    except Exception:  # Their shapes differ, or one is not a number.
        pass
    return np.array([_number(value, "one number as reward") for value in values])


def reward(value: Any) -> float:
    return float(
        value if type(value) is int or type(value) in _PLAIN_NUMBERS else rewards([value])[0]
    )


def cost(value: Any) -> float:
    if not abs(number := _number(value, "one number as cost")) < 1e30:
        raise _unfit(value, "a finite cost")
    return number


def flags(values: Sequence[Any], name: str) -> np.ndarray:
    """The `terminated` or `truncated` flag of each copy or agent, as a bool array."""
    if isinstance(values, np.ndarray) and values.dtype == bool and values.ndim == 1:
        return values.copy()
    return np.array([flag(value, name) for value in values], bool)


def flag(value: Any, name: str) -> bool:
    if value is None or isinstance(value, bool | np.bool_):
        return bool(value)
    wanted = f"True or False as {name}"
    if not (number := _number(value, wanted)).is_integer():
        raise _unfit(value, wanted)
    return bool(number)


def all_false(values: tuple[Any, ...]) -> bool:
    """A fast test that no flag is set. If it returns False, `flags` must read them properly."""
    try:
        return values.count(False) == len(values)
    except Exception:
        return False


def info(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, dict | Mapping):
        return value
    if value is None or isinstance(value, list | tuple | str):  # It has nothing for Canter.
        return {}
    raise _unfit(value, "a dict as info")


def flags_success(step_info: Mapping[Any, Any]) -> bool:
    """Whether one step says that the task is done. Some tasks say so only while it is."""
    said = step_info[SUCCESS] if SUCCESS in step_info else step_info.get("success")
    try:
        return said is not None and bool(said == 1)
    except Exception:  # Such as an array of several. Each array library has errors of its own.
        return False


def episode_info(last_info: Mapping[Any, Any], has_succeeded: bool = False) -> dict[str, float]:
    """The finite numbers in the `info` of an episode's last step. Success is under SUCCESS, and
    `has_succeeded` says whether an earlier step flagged it."""
    numbers = {}
    for key, value in last_info.items():
        if isinstance(key, str) and key not in _NOT_NUMBERS and _is_one_number(value):
            name = key if key.isprintable() else key.encode("unicode_escape").decode()
            if abs(number := float(np.asarray(value).item())) < 1e300:  # So that sums are finite.
                numbers[name] = number
    said = numbers["success"] if numbers.get("success") in (0, 1) else None
    if said is not None and np.asarray(last_info["success"]).dtype == bool:
        del numbers["success"]  # A number stays, since other episodes may give a fraction.
    if SUCCESS in last_info:
        said = float(flag(last_info[SUCCESS], f'info["{SUCCESS}"]'))
    said = 1.0 if has_succeeded else said
    return numbers if said is None else numbers | {SUCCESS: said}


def no_info(count: int) -> np.ndarray:
    """`Outcomes.info` for transitions that end no episode."""
    return np.full(count, None)


def _is_one_number(value: Any) -> bool:
    if isinstance(value, int):
        return abs(value) < 1e300
    if not (isinstance(value, float) or hasattr(value, "__array__")):
        return False
    try:
        array = np.asarray(value)
    except Exception:  # Such as a tensor on a GPU. Each array library has errors of its own.
        return False
    return array.size == 1 and array.dtype.kind in "fiub"


def close_all(envs: Iterable[Any]) -> None:
    """Close every environment, even if one fails or hangs. Then raise the first error."""
    errors = []
    for env in envs:
        try:
            env.close()
        except (Exception, SystemExit, Stalled) as error:
            errors.append(error)
    if errors:
        raise errors[0]


def _number(value: Any, wanted: str) -> float:
    try:
        item = np.asarray(value).item()
        if not isinstance(item, str | bytes):
            return float(item)
    except Exception:  # Each array library has errors of its own.
        pass
    raise _unfit(value, wanted)


def _unfit(value: Any, wanted: str) -> CanterError:
    return CanterError(f"The environment must give {wanted}, not {reprlib.repr(value)}.")
