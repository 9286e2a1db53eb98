from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from support import OneStep, make_algorithm

from canter.algorithms import ppo
from canter.algorithms.a2c import policy_gradient_objective
from canter.collect.host import HostCollector
from canter.collect.rollouts import RolloutQueue, blank_experience
from canter.envs.adapters.gymnasium import GymnasiumEnvironment
from canter.learning import preparation
from canter.learning.advantages import decoupled
from canter.learning.minibatches import Batch
from canter.policy.distributions import Distribution
from canter.policy.observations import Inputs

# The old policy is 50:50. The new one gives action 0 a chance of 0.75: ratios are 1.5 and 0.5.
OLD = Distribution(None, None, (np.zeros((4, 2), np.float32),))
NEW = Distribution(None, None, (np.log(np.float32([[0.75, 0.25]] * 4)),))
SAMPLE = np.float32([[0], [0], [1], [1]])
BATCH = Batch(
    Inputs(np.zeros((4, 1), np.float32)),
    SAMPLE,
    OLD,
    OLD.log_probability(SAMPLE),
    advantage=np.float32([2, -1, 4, -3]),
    value_target=np.float32([1, 1, 3, 3]),
)
KL = 0.5 * np.log(0.5 / 0.75) + 0.5 * np.log(0.5 / 0.25)
CHOICE = {"action_space": spaces.Discrete(2), "hidden": []}


def first_losses(algorithm, batch, progress):
    state = algorithm.init(np.random.default_rng(0), 1)
    parameters = state.actor.parameters.unpack(), state.critic.parameters.unpack()
    return algorithm.loss(*parameters, batch, None, progress)[1]


def test_clipped_objective():
    objective, metrics = ppo.clipped_objective(0.2, NEW, BATCH)
    assert objective == pytest.approx((1.2 * 2 - 1.5 * 1 + 0.5 * 4 - 0.8 * 3) / 4, rel=1e-5)
    assert metrics["clip_fraction"] == 1 and metrics["kl"] == pytest.approx(KL)
    assert ppo.clipped_objective(0.6, NEW, BATCH)[1]["clip_fraction"] == 0


def test_samples_from_an_older_policy_are_weighed_and_clipped_around_the_latest():
    objective, metrics = ppo.clipped_objective(0.2, NEW, decoupled(BATCH, NEW))
    assert objective == pytest.approx((1.5 * 2 - 1.5 * 1 + 0.5 * 4 - 0.5 * 3) / 4, rel=1e-5)
    assert metrics["clip_fraction"] == 0 and metrics["kl"] == pytest.approx(0, abs=1e-6)
    rare = BATCH._replace(log_probability=np.log(np.float32([0.01] * 4)))
    assert np.array(decoupled(rare, NEW).advantage) == pytest.approx(2 * BATCH.advantage)


@pytest.mark.slow
@pytest.mark.parametrize("overlap", [False, True])
def test_only_with_overlap_does_an_old_rollout_start_at_a_ratio_of_1(overlap):
    training = Training(learning_rate=0.03, overlap=overlap)
    rollout, algorithm = training.rollout(), training.algorithm
    training.update()
    _, batch, _ = jax.jit(preparation.prepare)(algorithm, training.state, rollout)
    actor = training.state.actor.parameters.unpack()
    ratio = ppo.probability_ratio(algorithm.architecture.actor(actor, batch.inputs), batch)
    assert (np.abs(ratio - 1).max() < 1e-4) == overlap


def test_separate_clipping_judges_each_choice_alone():
    """Ratios of 1.5 and 0.5 have a product of 0.75. Apart, only the first is clipped."""
    old = Distribution(None, None, (OLD.logits[0][:1],) * 2)
    new = Distribution(None, None, (NEW.logits[0][:1],) * 2)
    sample = np.float32([[0, 1]])
    batch = Batch(None, sample, old, old.log_probability(sample), np.float32([2]), None)
    assert ppo.clipped_objective(0.2, new, batch)[0] == pytest.approx(0.75 * 2)
    separately, _ = ppo.clipped_objective(0.2, new, batch, separately=True)
    assert separately == pytest.approx((1.2 * 2 + 0.5 * 2) / 2)


def test_value_clipping_takes_the_worse_error_and_follows_the_schedule():
    batch = BATCH._replace(value=np.zeros(4, np.float32))
    value = np.float32([1, -1, 0.1, 3])  # The targets are 1, 1, 3 and 3.
    schedule = {"clip_range": 0.3, "clip_schedule": "linear", "final_clip_range": 0.1}
    clipping = make_algorithm("ppo", clip_value=True, **schedule | CHOICE)
    expected = (0.8**2 + 2**2 + 2.9**2 + 2.8**2) / 4
    assert clipping.clip_range(0.5) == pytest.approx(0.2)
    assert ppo.clipped_error(0.2, value, batch) == pytest.approx(expected)
    # The first critic gives V = 0. Kept within 0.2 of the old 9, that is 8.8.
    far = BATCH._replace(value=np.full(4, 9, np.float32))
    assert first_losses(clipping, far, 0.5)["value_loss"] == pytest.approx((7.8**2 + 5.8**2) / 2)
    assert first_losses(make_algorithm("ppo", **CHOICE), far, 0.5)["value_loss"] == 5


def test_averaged_entropy_counts_continuous_dimensions_as_one_and_sums_choices():
    hybrid = Distribution(np.zeros((1, 2)), np.log([[1.0, 4.0]]), (np.zeros((1, 2)),) * 2)
    gaussian = 0.5 * np.log(2 * np.pi * np.e) + np.log(2)
    assert hybrid.entropy(average=True) == pytest.approx(gaussian + 2 * np.log(2))


def test_action_scale_puts_the_bounds_further_out():
    actions = make_algorithm("ppo", action_scale=1 / 3).architecture.actions
    assert actions.write(np.float32([[1.5], [-9]]))[0] == pytest.approx(np.float32([[0.5], [-1]]))


def test_a_time_horizon_and_a_reward_scale_shape_the_targets():
    settings = {"gamma": 1, "gae_lambda": 1, "hidden": [], "normalize_observations": False}
    settings |= {"normalize_rewards": False, "reward_scale": 10, "time_horizon": 2}
    algorithm = make_algorithm("a2c", **settings)
    blank = blank_experience(algorithm.architecture, 7).transitions
    steps = blank._replace(reward=np.ones(7, np.float32), terminated=np.arange(7) == 2)
    rollout = jax.tree.map(lambda array: array[:, None], steps)
    state = algorithm.init(np.random.default_rng(0), 1)  # Observations of 0 have a value of 0.
    _, batch, _ = jax.jit(preparation.prepare)(algorithm, state, rollout)
    assert batch.value_target.tolist() == [20, 10, 10, 20, 10, 20, 10]


def test_penalized_objective():
    expected = (1.5 * 2 - 1.5 * 1 + 0.5 * 4 - 0.5 * 3) / 4 - 3 * KL
    assert ppo.penalized_objective(3.0, NEW, BATCH)[0] == pytest.approx(expected, rel=1e-5)


def test_a2c_objective():
    expected = (np.log(0.75) * (2 - 1) + np.log(0.25) * (4 - 3)) / 4
    assert policy_gradient_objective(NEW, BATCH) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("before", "kl", "after"),
    [
        (0.5, 0.02, 1),
        (0.5, 0.0149, 0.5),
        (0.5, 0.0067, 0.5),
        (0.5, 0.005, 0.25),
        (1e4, 1, 1e4),
        (1e-4, 0, 1e-4),
    ],
)
def test_the_kl_coefficient_adapts_within_bounds(before, kl, after):
    assert ppo.adapt_kl_coefficient(before, kl, 0.01) == pytest.approx(after)


def test_the_loss_weighs_its_three_terms():
    algorithm = make_algorithm(
        "a2c",
        action_space=spaces.Discrete(2),
        hidden=[],
        value_weight=0.3,
        entropy_weight=0.2,
        entropy_schedule="linear",
    )
    state = algorithm.init(np.random.default_rng(0), 1)
    # With inputs of 0 the first networks give V = 0 and even chances.
    parameters = state.actor.parameters.unpack(), state.critic.parameters.unpack()
    loss, _ = algorithm.loss(*parameters, BATCH, 0.25)
    assert loss == pytest.approx(-np.log(0.5) * 0.5 + 0.3 * 5 - 0.15 * np.log(2), rel=1e-5)


def test_a_logit_of_minus_200_keeps_gradients_finite():
    def loss(logits):
        distribution = Distribution(None, None, (logits,))
        batch = jax.tree.map(jnp.asarray, BATCH._replace(log_probability=np.float32([-200] * 4)))
        clipped = ppo.clipped_objective(0.2, distribution, batch)[0]
        penalized = ppo.penalized_objective(1.0, distribution, batch)[0]
        return clipped + penalized + distribution.entropy().sum()

    value, gradient = jax.jit(jax.value_and_grad(loss))(np.float32([[0, -200]] * 4))
    assert np.isfinite(value) and np.isfinite(gradient).all()


class Training:
    """PPO on three-dimensional actions that get clipped, and observations near 1000."""

    def __init__(self, **settings):
        observations, actions = spaces.Box(990.0, 1010.0, (2,)), spaces.Box(-0.1, 0.1, (3,))
        env = OneStep(observations, actions, lambda seen, action: (seen[0] - 995) * action[0])
        settings = {"num_envs": 1, "rollout_steps": 64, "batch_size": 32, "epochs": 3} | settings
        self.algorithm = make_algorithm("ppo", observations, actions, hidden=[8], **settings)
        rng = np.random.default_rng(0)
        self.first = self.state = self.algorithm.init(rng, 1)
        architectures = {"default": self.algorithm.architecture}
        self.collector = HostCollector(GymnasiumEnvironment([env]), [0], rng)
        self.collector.start(architectures, 0.0)

    def rollout(self):
        acting = self.algorithm.acting(jax.tree.map(np.asarray, self.state))
        size = self.algorithm.settings.rollout_size
        experience = self.collector.collect({"default": acting}, size)["default"]
        return next(RolloutQueue((size, 1), dense=True).add(experience))

    def update(self, progress=0.0):
        self.state, metrics = jax.jit(type(self.algorithm).update)(
            self.algorithm, self.state, self.rollout(), progress
        )
        return metrics

    def steps_taken(self):
        return [int(network.optimizer_state.count) for network in self.state[:2]]

    def largest_moves(self):
        networks = zip(self.state[:2], self.first[:2], strict=True)
        return [
            np.abs(new.parameters.vector - old.parameters.vector).max() for new, old in networks
        ]


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{}, {"state_dependent_std": True, "shared_trunk": True}])
def test_every_update_starts_with_one_ratio_of_1_for_each_sample(settings):
    training = Training(learning_rate=0.03, **settings)
    algorithm = training.algorithm

    @jax.jit
    def first_ratio(state, rollout):
        _, batch, _ = preparation.prepare(algorithm, state, rollout)
        parameters = state.actor.parameters.unpack(), state.critic.parameters.unpack()
        return ppo.probability_ratio(algorithm.critic.values(*parameters, batch)[0], batch), batch

    for _ in range(3):
        ratio, batch = first_ratio(training.state, training.rollout())
        assert ratio.shape == (64,) and np.array(ratio) == pytest.approx(1, abs=1e-4)
        assert abs(batch.inputs.vector.mean()) < 0.5, "the statistics were not seeded"
        assert np.std(batch.advantage) == pytest.approx(1, abs=1e-3)
        training.update()
    log_std = training.rollout().distribution.log_std[:, 0, 0]
    assert (np.ptp(log_std) > 0) == bool(settings)
    assert ("trunk.0.weight" in training.state.critic.parameters.unpack()) != bool(settings)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "steps"),
    [
        ({}, [6, 6]),
        ({"critic_epochs": 5}, [6, 10]),
        ({"critic_epochs": 5, "batch_size": 64}, [3, 5]),
        ({"critic_epochs": 1}, [6, 2]),
        ({"stop_kl": 1e-7}, [1, 6]),
        ({"stop_kl": 10.0}, [6, 6]),
    ],
)
def test_epochs_and_early_stopping(settings, steps):
    training = Training(**settings)
    training.update()
    assert training.steps_taken() == steps


@pytest.mark.slow
def test_each_network_has_its_own_scheduled_learning_rate():
    # Adam's first step moves each parameter by the learning rate.
    # kl_limit's factor starts at a half, and is for the actor alone.
    rates = {"learning_rate": 0.01, "critic_learning_rate": 0.1, "kl_limit": 1e-12}
    training = Training(batch_size=64, epochs=1, **rates)
    assert training.update(progress=0.5)["learning_rate"] == pytest.approx(0.0025)
    assert training.largest_moves() == pytest.approx([0.0025, 0.05], rel=0.01)
    assert training.state.adapted.rate_factor != 0.5


def test_the_clip_range_follows_its_schedule():
    algorithm = make_algorithm("ppo", clip_range=0.8, clip_schedule="linear", **CHOICE)
    batch = BATCH._replace(distribution=NEW, log_probability=NEW.log_probability(SAMPLE))
    expected = ppo.clipped_objective(0.2, OLD, batch)[0]  # The first policy is 50:50.
    assert first_losses(algorithm, batch, 0.75)["policy_loss"] == pytest.approx(-expected)


@pytest.mark.slow
@pytest.mark.parametrize(("target", "coefficient"), [(1e-9, 4), (10.0, 0.25)])
def test_the_kl_coefficient_is_kept_between_updates(target, coefficient):
    training = Training(objective="penalty", kl_target=target)
    training.update()
    assert (
        training.update()["kl_coefficient"] == training.state.adapted.kl_coefficient == coefficient
    )


@pytest.mark.slow
def test_a_rollout_of_one_stays_finite():
    training = Training(rollout_steps=1, batch_size=1)
    metrics = [training.update() for _ in range(3)]
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((training.state, metrics)))


@pytest.mark.slow
def test_extra_metrics_are_over_all_minibatches_of_all_epochs():
    training = Training(learning_rate=0.03)
    algorithm, rollout = replace(training.algorithm, extra_metrics=True), training.rollout()

    @jax.jit
    def both(state, rollout):
        prepared, batch, _ = preparation.prepare(algorithm, state, rollout)
        return algorithm.optimize(prepared, batch, 0.0)[1], algorithm.update(state, rollout, 0.0)[1]

    steps, metrics = jax.tree.map(np.asarray, both(training.state, rollout))
    assert steps["policy_loss"].shape == (6,) and np.ptp(np.sign(steps["policy_loss"])) == 2
    assert metrics["_policy_loss_size"] == pytest.approx(np.abs(steps["policy_loss"]).mean())
    assert metrics["_value_loss_of_all_epochs"] == pytest.approx(steps["value_loss"].mean())
    assert metrics["value_loss"] == pytest.approx(steps["value_loss"][-2:].mean())


@pytest.mark.parametrize(
    ("before", "kl", "after"),
    [(0.5, 0.02, 0.5), (0.5, 0.02 * 1.1**4, 0.5 / 1.1), (0.5, 9, 0.35), (0.5, 0, 0.6), (0.9, 0, 1)],
)
def test_the_rate_factor_moves_towards_the_kl_limit_and_never_passes_1(before, kl, after):
    assert ppo.adapt_rate_factor(before, kl, 0.02) == pytest.approx(after)


@pytest.mark.parametrize(
    ("has_floor", "expected"), [(True, [0.2, 0.3, 0.1, 0.15]), (False, [0.1, 0.3, 0.05, 0.15])]
)
def test_the_floor_stops_a_deviation_from_falling_and_raises_none(has_floor, expected):
    """Halfway through the run, the floor is at 0.2."""
    actions = spaces.Box(-1, 1, (4,))
    a2c = make_algorithm("a2c", action_space=actions, initial_std=0.4, std_floor=has_floor)
    actor = jax.device_put(a2c.init(np.random.default_rng(0), 1).actor)
    before, after = (
        actor.with_parameters(actor.parameters.unpack() | {"log_std": jnp.log(np.float32(stds))})
        for stds in ([0.4, 0.4, 0.1, 0.1], [0.1, 0.3, 0.05, 0.15])
    )
    kept = a2c.above_std_floor(before, after, 0.5).parameters.unpack()
    assert np.exp(kept["log_std"]) == pytest.approx(expected)
