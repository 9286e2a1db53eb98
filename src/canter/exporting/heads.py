"""Writes a policy's head into a graph: from the output layer to samples, actions and odds."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from canter.exporting.graph import Graph, floats
from canter.exporting.sets import among_choices
from canter.policy.actions import Decoding
from canter.policy.architecture import Architecture
from canter.policy.arrays import Parameters
from canter.policy.heads import LARGEST_EPSILON, LOG_STD_LIMITS
from canter.policy.inspection import NORMAL_POINTS, NORMAL_SHARES
from canter.policy.masks import MASKED_LOGIT


class HeadWriter:
    def __init__(
        self,
        graph: Graph,
        architecture: Architecture,
        weights: Parameters,
        outputs: str,
        mask: str | None,
    ) -> None:
        """`outputs` are the output layer's, and `mask` is true for each allowed value."""
        self._graph, self._head, self._weights = graph, architecture.output, weights
        self._actions, self._outputs, self._mask = architecture.actions, outputs, mask

    @cached_property
    def mean(self) -> str:
        """Of the Gaussians."""
        mean = self._graph.columns(self._outputs, self._head.columns[0])
        if (limit := self._head.mean_limit) is not None:
            mean = self._graph.clip(mean, floats(-limit), floats(limit))
        return self._graph.apply("Tanh", mean) if self._head.squashes_mean else mean

    def std(self) -> str | np.ndarray:
        graph, head = self._graph, self._head
        if not head.learns_std_by_state:
            return np.exp(self._weights["log_std"])
        log_std = graph.columns(self._outputs, head.columns[1])
        return graph.apply("Exp", graph.clip(log_std, *map(floats, LOG_STD_LIMITS)))

    def continuous(self, noise: str | None = None) -> str:
        """The continuous part of a sample."""
        apply, values = self._graph.apply, self.mean
        if noise is not None:
            values = apply("Add", values, apply("Mul", noise, self.std()))
        return apply("Tanh", values) if self._head.squashes_sample else values

    def logits(self, explores: bool = False) -> Iterator[str]:
        """Each choice's, masked. A greedy head gives its Q-values, unless it `explores`."""
        graph, (_, std_columns, *branches) = self._graph, self._head.columns
        pointer = self._head.pointer
        for columns in branches:
            total, first = branches[-1].stop, std_columns.stop
            logits = among_choices(graph, self._outputs, pointer, columns, total, first)
            if self._mask is not None:
                span = slice(columns.start - first, columns.stop - first)
                allowed = among_choices(graph, self._mask, pointer, span, total - first)
                logits = graph.apply("Where", allowed, logits, MASKED_LOGIT)
            if explores and self._head.gives_q_values:
                logits = self._epsilon_greedy(logits, columns.stop - columns.start)
            yield logits

    def sample(self, noise: str | None) -> str:
        """As `Head.sample`, or without noise as `Head.mode`."""
        graph, apply, parts = self._graph, self._graph.apply, []
        if start := self._actions.continuous_size:
            parts.append(self.continuous(noise and graph.columns(noise, slice(0, start))))
        squares = apply("Mul", noise, noise) if noise and self._actions.branches else None
        for logits, count in zip(self.logits(bool(noise)), self._actions.branches, strict=True):
            if squares is not None:  # As `gumbel_max`.
                layout = self._head.noise_size, self._actions.continuous_size, 2
                own = among_choices(
                    graph, squares, self._head.pointer, slice(start, start + 2 * count), *layout
                )
                pairs = graph.total(apply("Reshape", own, np.array([0, 2, -1])), axis=1)
                gumbel = apply(
                    "Log", apply("Add", apply("Reshape", pairs, np.array([0, -1])), floats(1e-30))
                )
                logits, start = apply("Sub", logits, gumbel), start + 2 * count
            parts.append(graph.cast(apply("ArgMax", logits, axis=1), np.float32))
        return graph.join(parts)

    def features(self, sample: str) -> Iterator[str]:
        """As `ActionWriter.features`."""
        graph, actions = self._graph, self._actions
        if size := actions.continuous_size:
            values = graph.columns(sample, slice(0, size))
            scaled = graph.apply("Mul", values, floats(actions.scale))
            yield graph.clip(scaled, floats(-1), floats(1))
        for column, count in enumerate(actions.branches, size):
            choice = graph.columns(sample, slice(column, column + 1))
            yield graph.cast(graph.apply("Equal", choice, floats(*range(count))), np.float32)

    def actions(self, sample: str) -> Iterator[str]:
        """As `ActionWriter.write`, with each leaf as [B, size]."""
        graph = self._graph
        for leaf, columns, scale, offset, low, high in self._actions.decodings:
            values = graph.cast(graph.columns(sample, columns), low.dtype)
            values = values if scale is None else graph.apply("Mul", values, scale)
            values = values if offset is None else graph.apply("Add", values, offset)
            if leaf.kind == "box":
                values = graph.apply("Round", values) if leaf.is_whole else values
                values = graph.clip(values, low, high)
            yield graph.cast(values, leaf.dtype)

    def probabilities(self) -> str:
        """As `probability_row`."""
        graph, logits, parts = self._graph, self.logits(explores=True), list[str]()
        for decoding in self._actions.decodings:
            if decoding.leaf.kind == "box":
                parts += self._gaussian(decoding)
            else:
                parts += (
                    graph.apply("Softmax", next(logits), axis=1) for _ in decoding.leaf.counts
                )
        return graph.join(parts)

    def _gaussian(self, decoding: Decoding) -> tuple[str, str]:
        graph, apply, mean = self._graph, self._graph.apply, self.mean
        leaf, columns, scale, offset, low, high = decoding
        std = apply("Add", apply("Mul", mean, floats(0)), self.std())  # One for each row.
        mean, std = graph.columns(mean, columns), graph.columns(std, columns)
        if self._head.squashes_sample:
            center, spread = (graph.reshape(own, 1, leaf.size) for own in (mean, std))
            points, shares = (
                own[None].astype(np.float32) for own in (NORMAL_POINTS, NORMAL_SHARES)
            )
            samples = apply("Tanh", apply("Add", center, apply("Mul", spread, points)))
            errors = apply("Sub", samples, graph.total(apply("Mul", samples, shares), axis=1))
            variance = graph.total(apply("Mul", apply("Mul", errors, errors), shares), axis=1)
            mean, std = apply("Tanh", mean), graph.reshape(apply("Sqrt", variance), leaf.size)
        if scale is not None:
            mean, std = (apply("Mul", own, np.float32(scale)) for own in (mean, std))
        mean = mean if offset is None else apply("Add", mean, np.float32(offset))
        largest = np.finfo(np.float32).max
        return graph.clip(mean, *np.clip([low, high], -largest, largest).astype(np.float32)), std

    def _epsilon_greedy(self, values: str, count: int) -> str:
        """As the function of that name in policy/heads.py."""
        graph, apply = self._graph, self._graph.apply
        epsilon = np.minimum(self._weights["epsilon"], LARGEST_EPSILON).reshape(1)
        allowed = apply("Greater", values, MASKED_LOGIT)
        how_many = graph.total(graph.cast(allowed, np.float32), axis=1)
        # A pointer has a free number of values. Unity's runtimes have no CumSum.
        places = graph.positions(values) if self._head.pointer else floats(*range(count))
        best = graph.cast(apply("ArgMax", values, axis=1), np.float32)
        is_best = apply("Less", apply("Abs", apply("Sub", best, places)), floats(0.5))
        favour = apply("Mul", graph.cast(is_best, np.float32), 1 - epsilon)
        share = apply("Div", epsilon, apply("Max", how_many, floats(1)))
        chances = apply("Add", apply("Add", share, favour), floats(1e-30))
        return apply("Where", allowed, apply("Log", chances), MASKED_LOGIT)
