"""Demonstrations in the .demo files that Unity's Demonstration Recorder writes.

A file has a header, the behaviour's description from byte 33 on, and then a record for each of one
agent's decisions and episode ends. Each of those is a protobuf message, after its length.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from canter.demonstrations.memory import Budget
from canter.demonstrations.recording import Recording, fitted, fitted_rewards
from canter.envs.contract import Behavior
from canter.envs.unity.agents import ActionSpec
from canter.envs.unity.malformed import MalformedError
from canter.envs.unity.messages import CLASSES
from canter.envs.unity.sensors import Sensor
from canter.errors import CanterError
from canter.policy.actions import ActionWriter
from canter.policy.arrays import take
from canter.policy.spaces import Group, Leaf, Leaves, leaves_of

_DESCRIPTION_AT = 33
_RECORD_BYTES = 1_500  # What a parsed record takes, beside its own bytes.


def read_demo(path: Path, behavior: Behavior, budget: Budget | None = None) -> Recording:
    budget = budget or Budget(behavior)
    budget.spend(0, while_reading=path.stat().st_size)
    return steps_in(path.read_bytes(), behavior, budget)


def steps_in(data: bytes, behavior: Behavior, budget: Budget | None = None) -> Recording:
    with _reporting_damage():
        return _recording_in(data, behavior, budget or Budget(behavior))


def behavior_in(data: bytes) -> Behavior:
    """That of the game, as far as its recording shows."""
    with _reporting_damage():
        messages = _messages(data, _DESCRIPTION_AT)
        spec = ActionSpec.of(CLASSES["Brain"].FromString(next(messages)))
        agent = CLASSES["DemoRecord"].FromString(next(messages)).agent
        leaves = [Sensor.describe(raw, "", "auto").leaf for raw in agent.observations]
    return Behavior(
        Group("tuple", tuple(range(len(leaves))), tuple(leaves)),
        spec.space,
        False,
        bool(spec.branches),
    )


@contextmanager
def _reporting_damage() -> Iterator[None]:
    try:
        yield
    except (DecodeError, UnicodeDecodeError):
        raise _damaged("it holds something that is no record") from None
    except MalformedError as error:
        raise _damaged(error.problem) from None
    except FloatingPointError as error:
        raise _damaged(f"record {error.args[0]:,} observes NaN or infinity") from None


def _recording_in(data: bytes, behavior: Behavior, budget: Budget) -> Recording:
    count = CLASSES["DemoHeader"].FromString(next(_messages(data, 0))).records
    if count < 1:
        raise _damaged("it counts no steps, as when a game is killed while it records")
    if count > len(data):
        raise _damaged("it is cut short")
    budget.spend(count, while_reading=2 * len(data) + count * _RECORD_BYTES)
    messages = _messages(data, _DESCRIPTION_AT)
    brain = CLASSES["Brain"].FromString(next(messages))
    records = [CLASSES["DemoRecord"].FromString(message) for message in islice(messages, count)]
    agents, spec = [record.agent for record in records], ActionSpec.of(brain)
    wanted = ActionWriter(behavior.action_space)
    if spec != (wanted.continuous_size, wanted.branches):
        raise CanterError(
            f"Their actions are {spec.space if any(spec) else 'none'}, but the environment's are "
            f"{behavior.action_space}. Record them with this behaviour."
        )
    is_done = np.array([agent.done for agent in agents])
    rows = np.flatnonzero(~is_done[:-1])  # A step leads from such a record to the next.
    if not len(rows):
        raise CanterError("They have no steps. Record some.")
    # A record has the action that led to it. Recorders from before there were teams wrote the
    # action that followed it. Nothing but the name shows which kind it was.
    chosen = [records[row].action for row in rows + ("?team=" in brain.name)]
    observation, reached = _observations(agents, behavior), [agents[row] for row in rows + 1]
    is_cut = np.array([agent.max_step_reached for agent in reached])
    masks = _masks(agents, sum(spec.branches)) if spec.branches else None
    return Recording(
        take(observation, rows),
        _actions(chosen, spec, behavior),
        take(observation, rows + 1),
        is_done[rows + 1] & ~is_cut,
        is_done[rows + 1] | (rows == rows[-1]),
        np.ones(len(rows), bool),
        fitted_rewards([agent.reward + agent.group_reward for agent in reached], len(rows)),
        *(() if masks is None else (masks[rows], masks[rows + 1])),
    )


def _messages(data: bytes, position: int) -> Iterator[bytes]:
    """Each has its length before it, in 7 bits a byte. The caller knows how many there are."""
    while True:
        length = 0
        for index, byte in enumerate(data[position : position + 5]):
            length |= (byte & 127) << 7 * index
            if byte < 128 and (position := position + index + 1) + length <= len(data):
                break
            if byte < 128:
                raise _damaged("it is cut short")
        else:
            raise _damaged("it is cut short")
        yield data[position : position + length]
        position += length


def _observations(agents: Sequence[Any], behavior: Behavior) -> Leaves:
    if len({len(agent.observations) for agent in agents}) > 1:
        raise _damaged("its records have different sensors")
    # Only newer files say what an image's axes are. Those are taken to be from the game's package.
    sensors = [
        Sensor.describe(raw, (raw.dimension_properties and behavior.unity_package) or "", "auto")
        for raw in agents[0].observations
    ]
    used = [index for index, sensor in enumerate(sensors) if sensor.leaf.size]
    leaves = leaves_of(behavior.observation_space)
    if [sensors[index].leaf.size for index in used] != [leaf.size for leaf in leaves if leaf.size]:
        raise CanterError(
            f"Their sensors have the shapes {[sensor.leaf.shape for sensor in sensors]}, but the "
            f"environment's have {[leaf.shape for leaf in leaves]}. Record them with this "
            "behaviour."
        )
    read = (sensors[index].read([agent.observations[index] for agent in agents]) for index in used)
    arrays = [
        _as_leaf(leaf, next(read)) if leaf.size else np.zeros((len(agents), *leaf.shape), bool)
        for leaf in leaves
    ]
    return fitted(behavior.observation_space, "observation", arrays, len(agents))


def _as_leaf(leaf: Leaf, values: np.ndarray) -> np.ndarray:
    """A camera's pixels, which are bytes or run from 0 to 1, in the form that the leaf has."""
    if values.ndim < 4:
        return values
    if leaf.shape != values.shape[1:]:
        values = values.transpose(0, 2, 3, 1)
    if leaf.dtype == "uint8" and values.dtype != np.uint8:
        return np.rint(values * 255)
    return values / np.float32(255) if values.dtype == np.uint8 != leaf.stored_dtype else values


def _actions(chosen: Sequence[Any], spec: ActionSpec, behavior: Behavior) -> Leaves:
    rows = []
    for action in chosen:
        floats = action.continuous if action.continuous or action.discrete else action.old_actions
        if len(floats) + 4 * len(action.discrete) != 4 * (spec.continuous + len(spec.branches)):
            raise _damaged("a record's action has the wrong size")
        rows.append([*np.frombuffer(floats, "<f4").tolist(), *action.discrete])
    table = np.array(rows, np.float64)
    arrays = [
        table[:, columns].reshape(len(rows), *leaf.shape)
        for leaf, columns, *_ in ActionWriter(behavior.action_space).decodings
    ]
    return fitted(behavior.action_space, "action", arrays, len(rows))


def _masks(agents: Sequence[Any], size: int) -> np.ndarray:
    masks = [agent.action_mask or bytes(size) for agent in agents]
    if set(map(len, masks)) != {size}:
        raise _damaged("a record's mask has the wrong size")
    return np.frombuffer(b"".join(masks), np.uint8).reshape(-1, size) == 0  # Unity's true forbids.


def _damaged(problem: str) -> CanterError:
    return CanterError(f"This is no whole .demo file: {problem}. Copy or record it again.")
