"""Writes a policy's critic into a graph, as in policy/critics.py."""

from collections.abc import Callable
from functools import partial, reduce

from canter.exporting.blocks import NetworkWriter
from canter.exporting.heads import HeadWriter
from canter.policy.arrays import Parameters
from canter.policy.critics import ATOMS, UNIT, q_count, twin_encoders, twin_networks, value_network


def write_value(writer: NetworkWriter, head: HeadWriter, critic: Parameters) -> str:
    """[B, 1]. The writer has the critic's weights, over the policy's."""
    value = _WRITERS[writer.architecture.critic_kind](writer, head, critic)
    return writer.graph.apply("Mul", value, critic[UNIT])


def _of_states(writer: NetworkWriter, head: HeadWriter, critic: Parameters) -> str:
    return writer.product("value", writer.features(value_network(writer.architecture, critic)))


def _of_the_actor(writer: NetworkWriter, head: HeadWriter, critic: Parameters) -> str:
    best = [writer.graph.apply("ReduceMax", q, axes=[1]) for q in head.logits()]
    return reduce(partial(writer.graph.apply, "Add"), best)


def _of_twins(writer: NetworkWriter, head: HeadWriter, critic: Parameters) -> str:
    graph, architecture, values = writer.graph, writer.architecture, []
    action = [head.continuous()] if architecture.actions.continuous_size else []
    chances = [graph.apply("Softmax", logits, axis=1) for logits in head.logits()]
    for name, network in twin_networks(architecture).items():
        features = writer.through_layers(network, graph.join([writer.encode(network), *action]))
        q = writer.sets.pointed(writer.product(f"{name}.value", features), 0, q_count(architecture))
        values.append(graph.total(graph.apply("Mul", q, graph.join(chances)), 1) if chances else q)
    return graph.apply("Min", *values)


def _of_distributions(writer: NetworkWriter, head: HeadWriter, critic: Parameters) -> str:
    graph, action, values = writer.graph, head.continuous(), []
    for name, encoders in twin_encoders(writer.architecture).items():
        features, layer = graph.join([writer.encode(encoders), action]), 0
        while f"{name}.{layer}.weight" in critic:
            features = writer.product(f"{name}.{layer}", features)
            features, layer = writer.activate(writer.architecture.activation, features), layer + 1
        chances = graph.apply("Softmax", writer.product(f"{name}.atoms", features), axis=1)
        values.append(graph.total(graph.apply("Mul", chances, critic[ATOMS]), axis=1))
    return graph.apply("Min", *values)


_WRITERS: dict[str, Callable[[NetworkWriter, HeadWriter, Parameters], str]] = {
    "value": _of_states,
    "actor": _of_the_actor,
    "twins": _of_twins,
    "distributional": _of_distributions,
}
