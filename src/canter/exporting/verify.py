"""Runs a model in onnxruntime, and compares it with the policy that it came from."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnxruntime

from canter.errors import CanterError
from canter.exporting import barracuda
from canter.exporting.blocks import STATE_OUT
from canter.exporting.plain import NOISE
from canter.policy.architecture import Architecture
from canter.policy.arrays import Array, Parameters
from canter.policy.distributions import Distribution
from canter.policy.observations import MEAN, SCALE
from canter.policy.spaces import Leaf, Leaves

TOLERANCE = 1e-4  # Of an action's range.
_STEPS_WITH_MEMORY = 16


def verify(model: bytes, architecture: Architecture, weights: Parameters) -> None:
    """A model with memory runs for some steps in a row, each from the state that it returned."""
    rng, session = np.random.default_rng(0), _session(model)
    count, steps = 64 if architecture.observations.images else 1000, 1
    state = noise = None
    if architecture.memory:
        count, steps = count // 4, _STEPS_WITH_MEMORY
        state = np.zeros((count, architecture.recurrent_size), np.float32)
    for _ in range(steps):
        observation = varied_observations(architecture, weights, count, rng)
        if session.get_inputs()[-1].name == NOISE:
            noise = rng.standard_normal((count, architecture.output.noise_size), np.float32)
        actions, after = _step(session, architecture, observation, state, noise)
        if not (
            agrees(architecture, weights, observation, actions, state, noise)
            and (
                state is None or _remembers(architecture, weights, observation, state, noise, after)
            )
        ):
            raise CanterError(
                "In onnxruntime the exported model does not act as the policy does, so it was not "
                "written. This is a fault in Canter: please report it, with the run's config.yaml."
            )
        state = after


def run_model(model: bytes, inputs: Leaves) -> list[np.ndarray]:
    return list(_outputs_by_name(_session(model), inputs).values())


def _step(
    session: Any, architecture: Architecture, observation: Leaves, state: Array, noise: Array
) -> tuple[list[np.ndarray], Array]:
    """The model's actions (for a game, its deterministic ones), and any next recurrent state."""
    inputs, is_unity = list(observation), architecture.plays_unity
    for index, leaf in enumerate(architecture.observations.leaves):
        inputs[index] = inputs[index] + leaf.offsets if leaf.offset else inputs[index]
    if is_unity:  # Its inputs are in the game's form.
        inputs = [leaf / 255 if leaf.dtype == np.uint8 else leaf for leaf in observation]
        for index in barracuda.scrambled_inputs(architecture):
            inputs[index] = barracuda.scramble(inputs[index])
    if state is not None:
        inputs.append(state[:, None] if is_unity else state)
    outputs = _outputs_by_name(session, inputs if noise is None else [*inputs, noise])
    next_state = None if state is None else outputs.pop(STATE_OUT).reshape(state.shape)
    prefix = "deterministic_" if is_unity else ""
    return [values for name, values in outputs.items() if name.startswith(prefix)], next_state


def _session(model: bytes) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _outputs_by_name(session: Any, inputs: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
    ports = zip(session.get_inputs(), inputs, strict=True)
    dtypes = {"tensor(double)": np.float64}
    feed = {port.name: own.astype(dtypes.get(port.type, np.float32)) for port, own in ports}
    outputs = session.run(None, feed)
    return {port.name: values for port, values in zip(session.get_outputs(), outputs, strict=True)}


def _remembers(
    architecture: Architecture,
    weights: Parameters,
    observation: Leaves,
    state: Array,
    noise: Array,
    found: Array,
) -> bool:
    """Whether `found` is the policy's next state. Its last action may differ in a near-tie."""
    cells = architecture.advance(weights, architecture.read(weights, observation, state))[1]
    sample, is_tied = _sample(architecture, weights, observation, state, noise)
    is_close: Array = np.isclose(found, architecture.recurrent_state(cells, sample), 1e-3, 1e-3)
    return bool(is_close[:, : cells.shape[1]].all() and is_close[~is_tied.any(axis=1)].all())


def _sample(
    architecture: Architecture, weights: Parameters, observation: Leaves, state: Array, noise: Array
) -> tuple[np.ndarray, np.ndarray]:
    """The policy's sample, which without noise is its mode. Also returns its near-ties."""
    # Without epsilon, a greedy head gives its Q-values, which show where choices nearly tie.
    plain = {name: array for name, array in weights.items() if name != "epsilon"}
    distribution, head = architecture.predict(plain, observation, state), architecture.output
    if noise is None:
        return head.mode(distribution), _near_ties(distribution)
    is_tied = _near_ties(distribution)
    distribution = architecture.predict(weights, observation, state)
    return head.sample(distribution, noise), is_tied | _near_ties(distribution.perturbed(noise))


def _near_ties(distribution: Distribution) -> np.ndarray:
    """[B, choices]: where rounding may decide between the two likeliest values."""
    part: Array = distribution.logits[0] if distribution.logits else distribution.mean
    ties = np.zeros((len(part), len(distribution.logits)), bool)
    for column, logits in enumerate(distribution.logits):
        if logits.shape[1] > 1:
            second, first = np.sort(logits, axis=1)[:, -2:].T
            gap = first - second
            ties[:, column] = (gap > 0) & (gap < 10 * TOLERANCE * np.maximum(1, np.abs(first)))
    return ties


def agrees(
    architecture: Architecture,
    weights: Parameters,
    observation: Leaves,
    actions: Leaves | list,
    recurrent_state: Array = None,
    noise: Array = None,
) -> bool:
    """Whether `actions` match the policy's, up to rounding. Near-ties may go either way."""
    sample, is_tied = _sample(architecture, weights, observation, recurrent_state, noise)
    slack = np.zeros_like(sample)
    size = architecture.actions.continuous_size
    slack[:, :size] = 2 * TOLERANCE * np.maximum(1, np.abs(sample[:, :size]))  # The range is ±1.
    branches = architecture.actions.branches
    slack[:, size:] = is_tied * np.array(branches)
    floor = np.array([-np.inf] * size + [0] * len(branches), np.float32)
    ceiling = np.array([np.inf] * size + [count - 1 for count in branches], np.float32)
    with np.errstate(invalid="ignore"):
        low = architecture.actions.write(np.maximum(sample - slack, floor))
        high = architecture.actions.write(np.minimum(sample + slack, ceiling))
    return all(
        action.shape == least.shape and bool(((least <= action) & (action <= most)).all())
        for action, least, most in zip(actions, low, high, strict=True)
    )


def varied_observations(
    architecture: Architecture, weights: Parameters, count: int, rng: np.random.Generator
) -> Leaves:
    """Random observations: mostly like the training data, with some far outside its range."""
    reader = architecture.observations
    leaves = [_anywhere_in(leaf, count, rng) for leaf in reader.leaves]
    start = 0
    for index, size in reader.number_parts if reader.normalize else ():
        if reader.leaves[index].stored_dtype == np.float32:
            spread = np.where(np.arange(count) % 10, 1.0, 100.0)[:, None]
            span = slice(start, start + size)
            noise = spread * rng.normal(size=(count, size))
            usual = weights[MEAN][span] + noise / weights[SCALE][span]
            leaves[index] = usual.reshape(leaves[index].shape).astype(np.float32)
        start += size
    for index in reader.entity_sets:
        is_padding = rng.random(leaves[index].shape[:2]) >= 0.6
        leaves[index][is_padding] = 0
    for index, _ in reader.mask_parts:
        leaves[index] = (rng.random(leaves[index].shape) < 0.7).astype(leaves[index].dtype)
    if architecture.separate_mask:
        leaves.append(rng.random((count, sum(architecture.actions.branches))) < 0.7)
    return tuple(leaves)


def _anywhere_in(leaf: Leaf, count: int, rng: np.random.Generator) -> np.ndarray:
    low, high = leaf.bounds
    values: np.ndarray
    if leaf.stored_dtype == np.float32:
        values = np.clip(3 * rng.normal(size=(count, leaf.size)), low, high)
    else:
        values = rng.integers(low, high, (count, leaf.size), endpoint=True)
    return values.reshape(count, *leaf.shape).astype(leaf.stored_dtype)
