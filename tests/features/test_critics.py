"""What a critic reads and how large it is, and looking inside a policy."""

import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from support import UNIT, OneStep, make_algorithm, random_policy, train_tiny, train_to_solve

import canter
from canter.learning.optimization import scheduled

pytestmark = pytest.mark.usefixtures("no_plots")

SEEN = {"b_cue": spaces.Discrete(2), "d_noise": UNIT}
SECRET = {"a_bonus": spaces.Box(0.0, 1.0, (1,)), "c_coin": spaces.Discrete(2)}
KEYS = {"critic_observations": list(SECRET), "ignore_observations": "text"}


def with_secrets(action_space=UNIT):
    """Pays 100 × the bonus, and 20 for an action that suits the cue."""

    def reward(observation, action):
        wanted = observation["b_cue"] - 0.5 if action_space is UNIT else observation["b_cue"]
        return 100 * observation["a_bonus"][0] + 20 * (1 - np.abs(action - wanted).sum())

    return OneStep(spaces.Dict(SEEN | SECRET | {"text": spaces.Text(3)}), action_space, reward)


@pytest.mark.slow
@pytest.mark.parametrize(
    "algo, settings",
    [
        ("ppo", {"critic_hidden": [24, 24]}),
        ("td3", {"critic_hidden": [24], "normalize_rewards": False, "reward_scale": 0.02}),
        ("sac", {"critic_width": 32}),
    ],
)
def test_the_critic_alone_reads_its_keys_and_values_in_true_units(algo, settings):
    run = train_to_solve(with_secrets, algo, **KEYS | settings)
    policy, seen = run.policy, {"b_cue": 1, "d_noise": [0.0]}
    assert policy.act(seen) == pytest.approx(0.5, abs=0.3)
    values = [policy.value(seen | {"a_bonus": [bonus], "c_coin": 0}) for bonus in (0.2, 0.8)]
    assert values == pytest.approx([40, 100], abs=8)
    with pytest.raises(canter.CanterError, match=r"no \['a_bonus'\]"):
        policy.value(seen)
    assert canter.evaluate(policy, OneStep(spaces.Dict(SEEN), UNIT, lambda *_: 1)).mean_return == 1
    if algo == "ppo":
        ports = onnxruntime.InferenceSession(canter.export(policy, "p.onnx")).get_inputs()
        assert [port.name for port in ports] == ["observation.b_cue", "observation.d_noise"]
        assert policy._critic["trunk.0.weight"].shape == (6, 24)


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["dqn", "sac"])
def test_the_value_of_choices_follows_the_policy_and_the_mask(algo):
    def make():
        return OneStep(spaces.Discrete(2), spaces.Discrete(2), lambda cue, a: 50 * a * (1 + cue))

    policy = train_to_solve(make, algo).policy
    for cue in (0, 1):  # SAC's policy keeps some entropy, and its value counts on that.
        chance = policy.probabilities(cue)[1] if algo == "sac" else 1
        assert chance > 0.7 and policy.value(cue) == pytest.approx(chance * 50 * (1 + cue), rel=0.1)
    assert policy.value(1, mask=[1, 0]) == pytest.approx(0, abs=10)


def test_training_on_from_a_policy_names_the_keys_that_it_left_out():
    def make():
        return OneStep(spaces.Dict(SEEN | SECRET), UNIT, lambda *_: 1)

    small = {"steps": 16, "num_envs": 2, "rollout_steps": 8, "final_episodes": 1, "quiet": True}
    canter.train(make, ignore_observations=list(SECRET), out="first", **small)
    with pytest.raises(canter.CanterError, match="--ignore-observations a_bonus c_coin"):
        canter.train(make, init_from="first", **small)


def test_the_deployed_actor_is_the_one_that_trained():
    picture = spaces.Box(0, 255, (6, 6, 1), np.uint8)
    space = spaces.Dict(SEEN | SECRET | {"a_map": picture, "e_view": picture}, seed=0)
    policy = random_policy(space, UNIT, critic_observations=("a_map", *SECRET))
    policy._weights["head.weight"] *= 0.1
    whole = space.sample()
    leaves = tuple(np.asarray(whole[key])[None] for key in sorted(whole))
    wanted = policy._architecture.predict(policy._weights, leaves).mean.clip(-1, 1)
    seen = {key: whole[key] for key in (*SEEN, "e_view")}
    assert policy.act(seen) == pytest.approx(wanted[0], abs=1e-5) and abs(wanted) < 1


@pytest.mark.parametrize(
    "settings, message",
    [
        ({}, r"observation\['text'\].*--ignore-observations text"),
        ({"ignore_observations": ["text", "b_cu"]}, "Did you mean b_cue"),
        (KEYS | {"shared_trunk": True}, "critic_observations cannot be used with shared_trunk"),
        (KEYS | {"critic_observations": [*SEEN, *SECRET]}, "nothing to observe"),
        (
            KEYS | {"algo": "sac", "critic_width": 8, "critic_hidden": 8},
            "critic_width cannot be used with critic_hidden",
        ),
    ],
)
def test_refusals(settings, message):
    with pytest.raises(canter.CanterError, match=message):
        train_tiny(with_secrets, **settings)


@pytest.mark.parametrize("head", ["free_std", "squashed"])
def test_probabilities_describe_the_samples(head):
    parts = {"push": spaces.Box(10.0, 30.0, (2,)), "gear": spaces.MultiDiscrete([3, 2])}
    policy = random_policy(UNIT, spaces.Dict(parts), head)
    policy._weights["head.weight"] *= 0.1
    policy._weights["log_std"] = np.float32([-2, -3])
    policy.reset(seed=0)
    mask = [1, 0, 1, 1, 1]
    found = policy.probabilities([0.3], mask=mask)
    drawn = policy.act_batch(np.full((4000, 1), 0.3), deterministic=False, mask=[mask] * 4000)
    assert found["push"].mean == pytest.approx(policy.act([0.3], mask=mask)["push"])
    assert found["push"].std == pytest.approx(drawn["push"].std(axis=0), rel=0.05)
    for chances, column in zip(found["gear"], drawn["gear"].T, strict=True):
        assert chances == pytest.approx(np.bincount(column) / 4000, abs=0.03)
    assert found["gear"][0][1] == 0


def test_looking_inside_moves_no_frames():
    first, second = (random_policy(UNIT, UNIT, frame_stack=3) for _ in range(2))
    for value in (0.1, -0.5, 0.9):
        assert first.probabilities([value]).mean == first.act([value]) == second.act([value])


def test_the_cosine_schedule():
    values = [float(scheduled(3.0, "cosine", share, 1.0)) for share in (0, 1 / 3, 0.5, 1, 1.5)]
    assert values == pytest.approx([3, 2.5, 2, 1, 1])
    assert make_algorithm("ppo", clip_schedule="cosine").clip_range(1 / 3) == pytest.approx(0.15)
