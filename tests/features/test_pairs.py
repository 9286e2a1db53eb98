"""Every pair of features either trains, resumes and exports, or is refused by name."""

from functools import partial
from itertools import combinations
from pathlib import Path

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo import ParallelEnv

import canter
from canter.config.algorithms import ALGORITHMS
from canter.config.config import algorithms_with, all_declarations
from canter.planning.features import FEATURES, in_words, why_not

pytestmark = pytest.mark.usefixtures("no_plots", "quick_compiling")
KEYS = ("achieved_goal", "desired_goal", "secret")
SEEN = spaces.Dict(dict.fromkeys(KEYS, spaces.Box(-9, 9, (1,))))
LENGTH = 4  # Each step costs 1, so every task here has a return of -4. A rival gets +4.


def view(time, xp=np):
    return dict(zip(KEYS, (xp.full(1, own, np.float32) for own in (time, 9, -time)), strict=True))


class Walk(gymnasium.Env):
    observation_space = SEEN

    def __init__(self, actions):
        self.action_space = actions

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return view(0), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.time += 1
        return view(self.time), -1.0, self.time == LENGTH, False, {"cost": 1}

    def compute_reward(self, achieved, desired, info):
        return -1.0 * (achieved != desired)[..., 0]


class CompiledWalk(canter.JaxEnvironment):
    observation_space, max_episode_steps = SEEN, 9

    def __init__(self, actions):
        self.action_space = actions

    def reset(self, key):
        return jnp.int32(0), view(0, jnp)

    def step(self, time, action, key):
        return time + 1, view(time + 1, jnp), -1.0, time + 1 == LENGTH


class Race(ParallelEnv):
    possible_agents = ("player_0", "player_1")

    def __init__(self, actions):
        self.walks = {name: Walk(actions) for name in self.possible_agents}

    def observation_space(self, agent):
        return SEEN

    def action_space(self, agent):
        return self.walks[agent].action_space

    def reset(self, seed=None, options=None):
        self.agents = list(self.walks)
        (seen, _), _ = (walk.reset() for walk in self.walks.values())
        return self.seats(seen), {}

    def seats(self, seen):
        """Each can tell its own, so they share a policy."""
        return {"player_0": seen, "player_1": seen | {"desired_goal": -seen["desired_goal"]}}

    def step(self, actions):
        (seen, _, ended, *_), _ = (self.walks[name].step(actions[name]) for name in self.agents)
        self.agents = [] if ended else self.agents
        rewards = {"player_0": -1, "player_1": 1}
        return self.seats(seen), rewards, dict.fromkeys(rewards, ended), {}, {}


class CompiledRace(CompiledWalk):
    players = 2

    def turn(self, time):
        return time % 2

    def step(self, time, action, key):
        time, seen, _, ended = super().step(time, action, key)
        return time, seen, jnp.array([-1.0, 1.0]), ended


class Encoder:
    def init(self, key, observation):
        return {"weight": jnp.ones((1, 2))}

    def apply(self, parameters, observation):
        times = observation["achieved_goal"]
        return times.reshape(len(times), -1)[:, -1:] @ parameters["weight"]


SETTINGS = {
    **{name: {"algo": name} for name in ALGORITHMS},
    **{name: {name: True} for name in ("self_play", "shared_trunk", "prioritized_replay", "her")},
    "game": {},
    "compiled": {"env_backend": "compiled"},
    "workers": {"workers": 1},
    "encoder": {"encoder": Encoder()},
    "opponent": {"opponent": "random"},
    "memory": {"memory": "gru", "memory_size": 4, "sequence_length": 4},
    "entities": {"entities": ["secret"], "pointer": "none"},
    "frame_stack": {"frame_stack": 2},
    "critic_hidden": {"critic_hidden": [6]},
    "critic_observations": {"critic_observations": ["secret"]},
    "critic_width": {"critic_width": 8},
    "critic_warmup": {"critic_warmup": 0.1},
    "n_step": {"n_step": 2},
    "bonus": {"bonus": "rnd"},
    "cost_limit": {"cost_limit": LENGTH},
    "smoothness": {"smoothness": 1.0},
    "action_repeat": {"action_repeat": 3},
    "demonstrations": {"demonstrations": "shown.npz"},
    "gail_weight": {"gail_weight": 1},
    "eval_env": {},
    "hook": {"hook": lambda training: None},
    "keep_policies": {"keep_policies": 2},
    "baseline": {"baseline": "random"},
}
# Settings that are off by default, and that change one number or one file, whatever else is on.
NOT_FEATURES = """
env out force init_from seed episodes target_return env_option max_episode_steps ray quiet threads
ignore_observations eval_env_option eval_every eval_episodes eval_budget log_every checkpoint_every
tracker teams separate_policies pool_every overlap critic_learning_rate clip_rewards noise_color
time_horizon entropy_weight final_entropy_weight average_entropy state_dependent_std critic_epochs
final_clip_range clip_separately clip_value stop_kl layer_norm averaging normalize_advantages
random_play input_penalty presence
"""


def whole(features):
    needed = {*filter(None, (FEATURES[name].needs for name in features))} - {*features}
    return whole({*features, *needed}) if needed else {*features}


def can_combine(features):
    features = whole(features)
    if {"compiled", "game"} <= features and {*ALGORITHMS} & features - {"klent"}:
        return False  # Only klent compiles a game.
    return not any(why_not(*pair) for pair in combinations(features, 2))


def with_an_algorithm(features):
    return next((own for algo in ALGORITHMS if can_combine(own := whole({*features, algo}))), None)


def covering_runs():
    """Greedily, so a new feature is covered without a list to keep up."""
    left = [set(pair) for pair in combinations(FEATURES, 2) if with_an_algorithm(pair)]
    while left:
        run = whole(left[0])
        while options := [
            own for own in FEATURES if own not in run and with_an_algorithm({*run, own})
        ]:
            gains = {
                own: sum(own in pair and pair - {own} <= run for pair in left) for own in options
            }
            if not max(gains.values()):
                break
            run = whole({*run, max(gains, key=gains.get)})
        run = with_an_algorithm(run)
        left = [pair for pair in left if not pair <= run]
        yield sorted(run)


def arguments_for(features):
    algo = next((name for name in ALGORITHMS if name in features), "ppo")
    has_choices = algo in ("dqn", "klent") or (algo == "a2c" and "smoothness" not in features)
    actions = spaces.Discrete(2) if has_choices else spaces.Box(-1, 1, (1,))
    kind = Race if "game" in features else CompiledWalk if "compiled" in features else Walk
    kind = CompiledRace if algo == "klent" else kind
    given = {"env": partial(kind, actions), "hidden": [4], "num_envs": 2, "rollout_steps": 16}
    given |= {"steps": 64, "final_episodes": 2, "eval_every": 0, "quiet": True, "out": "run"}
    if ALGORITHMS[algo].learns_from_replay:
        given |= {"warmup_steps": 32, "batch_size": 32, "updates_per_step": 0.1}
    given |= {"n_step": 1} if algo == "dqn" else {"critic_width": None} if algo == "sac" else {}
    given |= {"eval_env": given["env"]} if "eval_env" in features else {}
    times = np.arange(40) % LENGTH
    seen = {f"observations.{key}": np.stack([view(own)[key] for own in times]) for key in KEYS}
    np.savez("shown.npz", **seen, actions=times % 2, rewards=-np.ones(40), terminations=times == 3)
    for name in features:
        given |= SETTINGS[name]
    return given


def test_every_setting_that_is_off_by_default_has_been_thought_about():
    off = {name for name, declared in all_declarations().items() if not declared.default}
    assert off - set(FEATURES) <= set(NOT_FEATURES.split()) and SETTINGS.keys() == FEATURES.keys()


@pytest.mark.slow
@pytest.mark.parametrize("features", list(covering_runs()), ids="+".join)
def test_features_that_combine_train_resume_and_export(features):
    given = arguments_for(features)
    canter.train(**given)
    again = {name: given[name] for name in given.keys() & {"env", "encoder", "hook", "eval_env"}}
    run = canter.resume("run", steps=128, **again)
    assert run.steps >= 128 and run.mean_return == (0 if "game" in features else -LENGTH)
    assert "baseline" not in features or run.random_play.difference == 0
    assert "cost_limit" not in features or run.limits.mean_cost == LENGTH
    losses = [column[-1] for name, column in run.metrics.items() if name.endswith("loss")]
    assert losses and np.isfinite(losses).all()
    if "encoder" in features:
        with pytest.raises(canter.CanterError, match="encoder"):
            canter.export(run.policy, "a.onnx")
    else:  # Export compares the model's actions with the policy's.
        assert canter.export(run.policy, "a.onnx").stat().st_size


def refused_pairs():
    for pair in combinations(FEATURES, 2):
        if why_not(*pair) and not set(pair) <= set(ALGORITHMS):
            yield pair


@pytest.mark.parametrize("pair", list(refused_pairs()), ids="+".join)
def test_any_other_pair_is_refused_by_name_before_the_first_step(pair):
    owners = [algorithms_with(name) for name in pair if algorithms_with(name)]
    both = [algo for algo in ALGORITHMS if all(algo in own for own in owners)] or owners[0]
    algo = {*pair} & {*ALGORITHMS} or {both[0]}
    given = arguments_for(whole({*pair, *algo}))
    with pytest.raises(canter.CanterError) as refusal:
        canter.train(**given)
    assert in_words(pair[1]).split(" above")[0] in str(refusal.value) and not Path("run").exists()
