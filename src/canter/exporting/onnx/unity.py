"""A policy as the model that an ML-Agents game loads: version 3 of its contract, at opset 9.

The game copies the outputs to its agents unchanged, so sampling and clipping are in the graph.

No two outputs may be computed in the same way. Sentis 2.1.0 merges equal nodes, and then cannot
save a model with two names for one tensor. It leaves equal float constants apart.
"""

import numpy as np

from canter.exporting import barracuda
from canter.exporting.blocks import masked
from canter.exporting.graph import Graph, floats
from canter.exporting.onnx.model import to_onnx
from canter.exporting.onnx.plain import STATE_IN, STATE_OUT, add_further_outputs
from canter.exporting.step import Step
from canter.exporting.subject import Subject

OPSET, MODEL_VERSION = 9, 3
MASKS = "action_masks"
_STEPS = 2.0**30  # Between 0 and 1: finer than float32, and within int32.


def translate(subject: Subject) -> bytes:
    """The model has both forms of each action, and the game chooses. If the run has chosen the
    likeliest action, and always for TD3 and DQN, neither is sampled."""
    return to_onnx(_ModelWriter(subject).graph, OPSET)


class _ModelWriter:
    def __init__(self, subject: Subject) -> None:
        self.graph, self._architecture = graph, architecture = Graph(), subject.architecture
        actions, memory, mask = architecture.actions, subject.state_size, None
        deterministic = subject.deterministic or architecture.output.is_deterministic
        leaves = self._observation()
        if branches := actions.branches:
            graph.input(MASKS, [sum(branches)])
            if subject.has_probabilities or subject.critic:  # Actions apply it in Unity's way.
                mask = graph.apply("Greater", MASKS, floats(0))
        state = graph.reshape(graph.input(STATE_IN, [1, memory]), memory) if memory else ""
        self._step = step = Step(graph, subject, leaves, state, mask)
        graph.constant_output("version_number", floats(MODEL_VERSION))
        graph.constant_output("memory_size", floats(memory))
        if size := actions.continuous_size:
            sampled, best = self._continuous(deterministic)
            graph.output("continuous_actions", sampled, np.float32, [size])
            graph.constant_output("continuous_action_output_shape", floats(size))
            graph.output("deterministic_continuous_actions", best, np.float32, [size])
        if branches:
            sampled, best = self._discrete(deterministic)
            graph.output("discrete_actions", sampled, np.int64, [len(branches)])
            graph.constant_output("discrete_action_output_shape", np.array([branches], np.float32))
            graph.output("deterministic_discrete_actions", best, np.int64, [len(branches)])
        if memory:
            after = graph.reshape(step.next_state(None), 1, memory)
            graph.output(STATE_OUT, after, np.float32, [1, memory])
        add_further_outputs(graph, subject, step)

    def _observation(self) -> list[str]:
        graph, leaves = self.graph, []
        scrambled = barracuda.scrambled_inputs(self._architecture)
        for index, leaf in enumerate(self._architecture.observations.leaves):
            values = graph.input(f"obs_{index}", leaf.shape)
            if index in scrambled:
                values = barracuda.unscramble(graph, values, leaf.shape)
            if leaf.dtype == "uint8":  # The game gives pixels from 0 to 1.
                values = graph.apply("Mul", values, floats(255))
            leaves.append(values)
        return leaves

    def _within(self, values: str, low: float, high: float) -> str:
        """Clip to limits within ±1. NaN would pass through Clip, but no integer is NaN, and this
        way needs only operators that Unity's own models have."""
        graph = self.graph
        steps = graph.apply("Mul", graph.clip(values, low, high), floats(_STEPS))
        whole = graph.cast(graph.cast(steps, np.int32), np.float32)
        return graph.clip(graph.apply("Div", whole, floats(_STEPS)), low, high)

    def _continuous(self, deterministic: bool) -> tuple[str, str]:
        graph, apply, architecture = self.graph, self.graph.apply, self._architecture

        def action(sample: str) -> str:
            if not architecture.output.uses_tanh:
                sample = apply("Mul", sample, floats(architecture.action_scale))
            return self._within(sample, -1.0, 1.0)  # A runtime's tanh may pass 1, too.

        head = self._step.head
        best = action(head.continuous())
        if deterministic:
            return graph.clip(best, -2.0, 2.0), best  # The same values, as another tensor.
        return action(head.continuous(apply("RandomNormalLike", head.mean))), best

    def _discrete(self, deterministic: bool) -> tuple[str, str]:
        graph, apply = self.graph, self.graph.apply
        branches = self._architecture.output.columns[2:]
        first, last = branches[0].start, branches[-1].stop
        allowed = masked(graph, graph.columns(self._step.outputs, slice(first, last)), MASKS)
        logits = [graph.columns(allowed, slice(b.start - first, b.stop - first)) for b in branches]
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
            apply("Multinomial", part, dtype=np.dtype(np.int64), sample_size=1) for part in logs
        ]
        return graph.join(drawn), best
