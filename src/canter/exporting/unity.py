"""A policy as the model that an ML-Agents game loads: version 3 of its contract, at opset 9.

The game copies the outputs to its agents unchanged, so sampling and clipping are in the graph.

No two outputs may be computed in the same way. Sentis 2.1.0 merges equal nodes, and then cannot
save a model with two names for one tensor. It leaves equal float constants apart.
"""

import numpy as np
import onnx

from canter.exporting import barracuda
from canter.exporting.blocks import STATE_IN, STATE_OUT, NetworkWriter
from canter.exporting.graph import floats
from canter.policy.architecture import Architecture
from canter.policy.arrays import Parameters
from canter.policy.heads import LOG_STD_LIMITS

OPSET, MODEL_VERSION = 9, 3
_STEPS = 2.0**30  # Between 0 and 1: finer than float32, and within int32.


def translate(
    architecture: Architecture, weights: Parameters, deterministic: bool = False
) -> onnx.ModelProto:
    """With `deterministic`, and always for TD3 and DQN, no output is sampled."""
    return _ModelWriter(architecture, weights, OPSET).model(
        deterministic or architecture.output.is_deterministic
    )


class _ModelWriter(NetworkWriter):
    def model(self, deterministic: bool) -> onnx.ModelProto:
        graph, actions, leaves = self.graph, self.architecture.actions, []
        scrambled = barracuda.scrambled_inputs(self.architecture)
        for index, leaf in enumerate(self.reader.leaves):
            values = graph.input(f"obs_{index}", leaf.shape)
            if index in scrambled:
                values = barracuda.unscramble(graph, values, leaf.shape)
            if leaf.dtype == "uint8":  # The game gives pixels from 0 to 1.
                values = graph.apply("Mul", values, floats(255))
            leaves.append(values)
        outputs = self.outputs(leaves)
        graph.constant_output("version_number", floats(MODEL_VERSION))
        graph.constant_output("memory_size", floats(self.architecture.recurrent_size))
        if size := actions.continuous_size:
            sampled, best = self._continuous(outputs, deterministic)
            graph.output("continuous_actions", sampled, np.float32, [size])
            graph.constant_output("continuous_action_output_shape", floats(size))
            graph.output("deterministic_continuous_actions", best, np.float32, [size])
        if branches := actions.branches:
            sampled, best = self._discrete(outputs, deterministic)
            graph.output("discrete_actions", sampled, np.int64, [len(branches)])
            graph.constant_output("discrete_action_output_shape", np.array([branches], np.float32))
            graph.output("deterministic_discrete_actions", best, np.int64, [len(branches)])
        if size := self.architecture.recurrent_size:
            graph.input(STATE_IN, [1, size])
            graph.output(STATE_OUT, graph.reshape(self.cells, 1, size), np.float32, [1, size])
        return graph.model()

    def _within(self, values: str, low: float, high: float) -> str:
        """Clip to limits within ±1. NaN would pass through Clip, but no integer is NaN, and this
        way needs only operators that Unity's own models have."""
        graph = self.graph
        steps = graph.apply("Mul", graph.clip(values, low, high), floats(_STEPS))
        whole = graph.cast(graph.cast(steps, np.int32), np.float32)
        return graph.clip(graph.apply("Div", whole, floats(_STEPS)), low, high)

    def _continuous(self, outputs: str, deterministic: bool) -> tuple[str, str]:
        graph, apply, architecture = self.graph, self.graph.apply, self.architecture

        def action(sample: str) -> str:
            if architecture.output.uses_tanh:
                scaled = apply("Tanh", sample)  # A runtime's approximation of it may pass 1.
            else:
                scaled = apply("Mul", sample, floats(architecture.action_scale))
            return self._within(scaled, -1.0, 1.0)

        mean_columns, std_columns = architecture.output.columns[:2]
        mean = graph.columns(outputs, mean_columns)
        best = action(mean)
        if deterministic:
            return graph.clip(best, -2.0, 2.0), best  # The same values, as another tensor.
        std: str | np.ndarray
        if architecture.output.learns_std_by_state:
            std = apply("Exp", graph.clip(graph.columns(outputs, std_columns), *LOG_STD_LIMITS))
        else:
            std = np.exp(self.weights["log_std"])
        noise = apply("Mul", apply("RandomNormalLike", mean), std)
        return action(apply("Add", mean, noise)), best

    def _discrete(self, outputs: str, deterministic: bool) -> tuple[str, str]:
        graph, apply = self.graph, self.graph.apply
        branches = self.architecture.output.columns[2:]
        first, last = branches[0].start, branches[-1].stop
        allowed = graph.input("action_masks", [last - first])
        masked = self.masked(graph.columns(outputs, slice(first, last)), allowed)
        logits = [graph.columns(masked, slice(b.start - first, b.stop - first)) for b in branches]
        best = graph.join([apply("ArgMax", part, axis=1, keepdims=1) for part in logits])
        probabilities = [apply("Softmax", part, axis=1) for part in logits]
        if deterministic:  # The same choices, as another tensor.
            likeliest = [apply("ArgMax", part, axis=1, keepdims=1) for part in probabilities]
            return graph.join(likeliest), best
        # Log-probabilities, as in Unity's own models. The floor keeps masked values finite.
        floor = floats(1e-30)
        logs = (
            apply("Log", apply("Add", self._within(part, 0.0, 1.0), floor))
            for part in probabilities
        )
        drawn = [
            apply("Multinomial", part, dtype=onnx.TensorProto.INT64, sample_size=1) for part in logs
        ]
        return graph.join(drawn), best
