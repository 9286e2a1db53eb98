"""Whole networks with the kernels, against the plain path: values, gradients and acting."""

import pickle
from dataclasses import replace

import jax
import numpy as np
import pytest
from gymnasium import spaces
from support import make_algorithm, random_policy

import canter
from canter.algorithms.ppo import probability_ratio
from canter.collect.rollouts import blank_experience
from canter.hardware import jax_setup
from canter.learning import preparation
from canter.native import library
from canter.native.layers import StackLayer
from canter.native.matmul import WITH_BFLOAT16, MatmulBackend
from canter.policy.actors import Actor, actor_for
from canter.policy.arrays import map_arrays
from canter.policy.blocks.base import Network
from canter.policy.blocks.dense import Activation, Dense, LayerNorm
from canter.policy.blocks.stacks import Stack, side_by_side, with_moments

BEST = library.supported()[-1]
NUMBERS = spaces.Box(-np.inf, np.inf, (37,))
ACTIONS = spaces.Box(np.float32([-1, 0, -np.inf]), np.float32([1, 5, 2]))
PICTURES = spaces.Dict(
    bytes=spaces.Box(0, 255, (3, 17, 21), np.uint8),
    floats=spaces.Box(0, 1, (7, 9, 2)),
    numbers=spaces.Box(-1, 1, (2,)),
)


def observed(architecture, rows):
    rng = np.random.default_rng(1)
    return tuple(
        rng.uniform(0, 255 if leaf.dtype == np.uint8 else 3, leaf.shape).astype(leaf.dtype)
        for leaf in architecture.blank_observation(rows)
    )


def value_and_gradient(architecture, weights, observation):
    statistics = {name: weights[name] for name in weights if name.endswith((".mean", ".scale"))}

    def loss(parameters, observation):
        mean = architecture.predict(statistics | parameters, observation).mean
        return (mean**2).sum(), mean

    parameters = {name: array for name, array in weights.items() if name not in statistics}
    gradient, mean = jax.jit(jax.grad(loss, has_aux=True))(parameters, observation)
    return gradient | {"mean": mean}


def largest_error(found, expected):
    return max(
        np.linalg.norm(found[name] - array) / (np.linalg.norm(array) + 1e-9)
        for name, array in expected.items()
    )


@pytest.mark.parametrize(
    ("space", "options"),
    [
        (NUMBERS, {"hidden": (50, 33)}),
        (NUMBERS, {"hidden": (50, 33), "activation": "swish", "layer_norm": True}),
        (NUMBERS, {"hidden": (9,) * 18, "layer_norm": True}),  # More than one call takes.
        (PICTURES, {"hidden": (19,), "activation": "relu"}),
    ],
)
def test_values_and_gradients_are_those_of_the_plain_path(space, options):
    policy = random_policy(space, ACTIONS, **options)
    plain, weights = policy._architecture, policy._weights
    observation = observed(plain, 11)
    expected = value_and_gradient(plain, weights, observation)
    for instruction_set in {library.supported()[0], BEST}:
        native = replace(plain, instruction_set=instruction_set)
        assert largest_error(value_and_gradient(native, weights, observation), expected) < 3e-5
        acted = native.predict(weights, observation).mean
        np.testing.assert_allclose(acted, expected["mean"], atol=2e-5)


@pytest.mark.parametrize("instruction_set", [None, *library.supported()])
def test_bfloat16_rounds_in_learning_and_never_in_acting(instruction_set):
    policy = random_policy(NUMBERS, ACTIONS, hidden=(64, 48))
    plain, weights = policy._architecture, policy._weights
    rounding = replace(plain, instruction_set=instruction_set, bfloat16=True)
    observation = observed(plain, 11)
    expected = value_and_gradient(plain, weights, observation)
    assert 3e-4 < largest_error(value_and_gradient(rounding, weights, observation), expected) < 0.02
    acted = rounding.predict(weights, observation).mean
    np.testing.assert_allclose(acted, expected["mean"], atol=1e-5)


@pytest.mark.parametrize("bfloat16", [False, True])
def test_the_first_ratio_of_ppo_is_one_in_any_minibatch(bfloat16):
    ppo = make_algorithm("ppo", NUMBERS, ACTIONS, num_envs=4, rollout_steps=16, initial_std=0.1)
    network = replace(ppo.architecture, instruction_set=BEST, bfloat16=bfloat16)
    network = replace(network, normalize_observations=False)
    settings = replace(ppo.settings, normalize_observations=False)
    ppo, rng = replace(ppo, architecture=network, settings=settings), np.random.default_rng(0)
    state = ppo.init(rng, 4)
    head = {"head.weight": rng.standard_normal((network.trunk.size, 3), np.float32)}
    state = state.with_policy(weights := ppo.acting(state).weights | head)
    noise = rng.standard_normal((64, 3), np.float32)
    decision = actor_for(network.for_acting(), weights, 64).act(observed(network, 64), noise)
    steps = blank_experience(network, 64).transitions._replace(**decision._asdict())
    rollout = map_arrays(lambda array: array.reshape(16, 4, *array.shape[1:]), steps)

    @jax.jit
    def ratios(state, rollout, rows):
        _, batch, _ = preparation.prepare(ppo, state, rollout)
        minibatch = jax.tree.map(lambda array: array[rows], batch)
        distribution = network.actor(state.actor.parameters.unpack(), minibatch.inputs)
        return probability_ratio(distribution, minibatch)

    # Where XLA does the products in bfloat16, it may order a sum by the number of rows.
    tolerance = 1e-4 if bfloat16 and BEST not in WITH_BFLOAT16 else 1e-5
    with jax_setup.using("cpu"):
        assert np.abs(ratios(state, rollout, rng.permutation(64)[:21]) - 1).max() < tolerance


@pytest.mark.parametrize("head", ["free_std", "state_std", "bounded"])
@pytest.mark.parametrize("actions", [ACTIONS, spaces.Box(0, 9, (2,), int), spaces.Discrete(3)])
@pytest.mark.parametrize("rows", [1, 20])
def test_acting_in_one_call_is_the_plain_act_step(head, actions, rows):
    policy = random_policy(NUMBERS, actions, head, hidden=(20, 9), action_scale=0.5)
    plain, weights = policy._architecture, policy._weights
    observation = (9 * observed(plain, rows)[0],)  # Some are clipped.
    noise = 3 * np.random.default_rng(0).standard_normal((rows, plain.output.noise_size), "f4")
    native = actor_for(replace(plain, instruction_set=BEST), weights, rows)
    assert type(native) is not Actor
    for drawn, warming_up in ((noise, False), (None, False), (noise, True)):
        found, expected = (
            jax.tree.leaves(actor.respond(observation, drawn, warming_up))
            for actor in (native, Actor(plain, weights))
        )
        for own, other in zip(found, expected, strict=True):
            np.testing.assert_allclose(own, other, atol=1e-5, strict=True)


@pytest.mark.parametrize("activation", ["relu", "swish"])
def test_layer_normalisation_acts_in_one_call_too(activation):
    policy = random_policy(NUMBERS, ACTIONS, hidden=(20, 9), layer_norm=True, activation=activation)
    plain, weights = policy._architecture, policy._weights
    native = actor_for(replace(plain, instruction_set=BEST), weights, 3)
    found, expected = (own.predict(observed(plain, 3)) for own in (native, Actor(plain, weights)))
    assert type(native) is not Actor
    np.testing.assert_allclose(found.mean, expected.mean, atol=1e-5)


def test_gathering_a_stack_drops_no_block():
    layer, norm = Dense("a", 2, 2, arithmetic=MatmulBackend(BEST)), LayerNorm("a", 2)
    relu, tanh = Activation("relu", 2), Activation("tanh", 2)
    network = Network((), (layer, relu, tanh, norm, layer, tanh, norm, layer, norm, norm, relu), 2)
    weights = {"a.weight": 2 * np.eye(2), "a.bias": [0, -1], "a.gain": [1, 2], "a.shift": [1, 3]}
    weights = {name: np.float32(array) for name, array in weights.items()}
    values = expected = np.float32([[0.3, 0.1], [-0.2, 0.9]])
    for block in network.layers:
        expected = block.extend(weights, Stack(expected), None).output()
    np.testing.assert_allclose(network.stack(weights, values, None).output(), expected, atol=1e-5)


@pytest.mark.parametrize("learning", [(0, 1, 2), (0,), (1,), (2,)])
def test_stacks_side_by_side_give_each_wanted_gradient(learning):
    """The third stack's output is unused, and the first two share their input."""
    rng = np.random.default_rng(0)
    shapes = (11, 5), [(5, 7), (7,), (7,)], [(5, 3), (3,)]
    arrays = jax.tree.map(
        lambda shape: rng.standard_normal(shape, "f4"),
        list(shapes),
        is_leaf=lambda own: isinstance(own, tuple),
    )

    def loss(x, normalized, plain, kernels):
        first = StackLayer(normalized[0], None, kernels, "swish", "batch", *normalized[1:])
        second = Stack(x, (StackLayer(*plain, kernels, "tanh"),))
        (one, moments), (other, _), _ = with_moments(Stack(x, (first,)), second, second)
        return (one**3).sum() + side_by_side(second)[0].sum() * other.sum(), moments

    gradient = jax.jit(jax.grad(loss, learning, has_aux=True), static_argnums=3)
    found, expected = (gradient(*arrays, MatmulBackend(own)) for own in (BEST, None))
    for own, other in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        np.testing.assert_allclose(own, other, rtol=1e-4, atol=1e-4)


def test_a_policy_that_has_acted_can_be_pickled():
    plain = random_policy(NUMBERS, ACTIONS)
    policy = canter.Policy(replace(plain._architecture, instruction_set=BEST), plain._weights)
    action = policy.act(np.ones(37))
    assert (pickle.loads(pickle.dumps(policy)).act(np.ones(37)) == action).all()
