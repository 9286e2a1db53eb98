"""Runs a model in onnxruntime, and compares it with the policy that it came from."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnxruntime

from canter.exporting import barracuda
from canter.exporting.agreement import Found, Given, check_step
from canter.exporting.onnx.plain import NOISE, STATE_OUT, spacing_of_frames
from canter.exporting.subject import Subject
from canter.policy.architecture import Architecture
from canter.policy.columns import Columns, as_codes, as_numbers
from canter.policy.probes import varied_observations

_STEPS_WITH_MEMORY = 16


def check_model(model: bytes, subject: Subject) -> None:
    """A model with memory runs for some steps in a row, each from the state that it returned."""
    architecture, rng, session = subject.architecture, np.random.default_rng(0), _session(model)
    count, steps = 64 if architecture.observations.images else 1000, 1
    if sets := architecture.set_layout.sets:  # A row meets each entity, and an edge each node.
        pairs = max(own.rows for own in sets) * sum(own.rows for own in sets if own.nodes is None)
        count = min(count, max(4, 2**21 // pairs))
    state = noise = None
    if subject.state_size:
        count, steps = count // 4, _STEPS_WITH_MEMORY
        state = np.zeros((count, subject.state_size), np.float32)
    for _ in range(steps):
        observation = varied_observations(architecture, subject.weights, count, rng)
        if session.get_inputs()[-1].name == NOISE:
            noise = rng.standard_normal((count, architecture.output.noise_size), np.float32)
        found = _step(session, architecture, given := Given(observation, state, noise))
        check_step(subject, given, found, "In onnxruntime")
        state = found.state


def _step(session: Any, architecture: Architecture, given: Given) -> Found:
    """For a game's model, the actions are its deterministic ones."""
    (observation, state, noise), is_unity = given, architecture.plays_unity
    columns = architecture.columns or Columns()
    inputs = list(as_numbers(columns.observations, observation))
    for index, leaf in enumerate(architecture.observations.leaves):
        inputs[index] = inputs[index] + leaf.offsets if leaf.offset else inputs[index]
        if (times := spacing_of_frames(architecture)) > 1:
            inputs[index] = inputs[index].repeat(times, axis=1)[:, times - 1 :]
    if is_unity:  # Its inputs are in the game's form.
        inputs = [leaf / 255 if leaf.dtype == np.uint8 else leaf for leaf in observation]
        for index in barracuda.scrambled_inputs(architecture):
            inputs[index] = barracuda.scramble(inputs[index])
    if state is not None:
        inputs.append(state[:, None] if is_unity else state)
    outputs = _outputs_by_name(session, inputs if noise is None else [*inputs, noise])
    prefix = "deterministic_" if is_unity else "action"
    actions = tuple(own for name, own in outputs.items() if name.startswith(prefix))
    return Found(
        list(as_codes(columns.actions, actions)),
        None if state is None else outputs[STATE_OUT].reshape(state.shape),
        outputs.get("probabilities"),
        outputs.get("value"),
    )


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
