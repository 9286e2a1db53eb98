"""Runs a model in onnxruntime, and compares it with the policy that it came from."""

import numpy as np
import onnxruntime

from canter.errors import CanterError
from canter.exporting import barracuda
from canter.policy.architecture import Architecture
from canter.policy.arrays import Parameters
from canter.policy.observations import MEAN, SCALE
from canter.policy.spaces import Leaf, Leaves

TOLERANCE = 1e-4  # Of an action's range.


def verify(model: bytes, architecture: Architecture, weights: Parameters) -> None:
    rng = np.random.default_rng(0)
    count = 64 if architecture.observations.images else 1000
    observation = varied_observations(architecture, weights, count, rng)
    if architecture.plays_unity:
        actions = _run_unity_model(model, architecture, observation)
    else:
        actions = run_model(model, observation)
    if not agrees(architecture, weights, observation, actions):
        raise CanterError(
            "In onnxruntime the exported model does not act as the policy does, so it was not "
            "written. This is a fault in Canter: please report it, with the run's config.yaml."
        )


def run_model(model: bytes, observation: Leaves) -> list[np.ndarray]:
    return list(_outputs_by_name(model, observation).values())


def _run_unity_model(
    model: bytes, architecture: Architecture, observation: Leaves
) -> list[np.ndarray]:
    """Run a Unity model on inputs in the game's form, and return its deterministic actions."""
    inputs = [leaf / 255 if leaf.dtype == np.uint8 else leaf for leaf in observation]
    for index in barracuda.scrambled_inputs(architecture):
        inputs[index] = barracuda.scramble(inputs[index])
    outputs = _outputs_by_name(model, tuple(inputs))
    return [values for name, values in outputs.items() if name.startswith("deterministic_")]


def _outputs_by_name(model: bytes, observation: Leaves) -> dict[str, np.ndarray]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    ports = zip(session.get_inputs(), observation, strict=True)
    outputs = session.run(None, {port.name: values.astype(np.float32) for port, values in ports})
    return {port.name: values for port, values in zip(session.get_outputs(), outputs, strict=True)}


def agrees(
    architecture: Architecture, weights: Parameters, observation: Leaves, actions: Leaves | list
) -> bool:
    """Whether `actions` match the policy's, up to rounding. Near-ties may go either way."""
    # Without ε a greedy head gives its Q-values, which show where choices nearly tie.
    weights = {name: array for name, array in weights.items() if name != "epsilon"}
    distribution = architecture.predict(weights, observation)
    sample = architecture.output.mode(distribution)
    slack = np.zeros_like(sample)
    size = architecture.actions.continuous_size
    slack[:, :size] = 2 * TOLERANCE * np.maximum(1, np.abs(sample[:, :size]))  # The range is ±1.
    for column, logits in enumerate(distribution.logits, size):
        ranked = np.sort(logits, axis=1)
        if logits.shape[1] > 1:
            gap = ranked[:, -1] - ranked[:, -2]
            is_near_tie = (gap > 0) & (gap < 10 * TOLERANCE * np.maximum(1, np.abs(ranked[:, -1])))
            slack[:, column] = np.where(is_near_tie, logits.shape[1], 0)
    branches = architecture.actions.branches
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
