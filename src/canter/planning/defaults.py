"""The defaults that follow from a run's spaces, its steps and the settings that it was given.

None follows from an environment's name. benchmarks/scores/defaults.py scores them, and
docs/reference/settings.md lists them. A setting that was given is never changed, and giving one the
value that it would have had changes nothing.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from canter.config.common import USUAL_GAMMA
from canter.config.config import Config
from canter.config.off_policy import (
    PLAIN_SAC,
    SMALLEST_NORMALIZED_BATCH,
    DQNSettings,
    OffPolicySettings,
    SACSettings,
)
from canter.config.on_policy import A2CSettings, OnPolicySettings, PPOSettings
from canter.envs.contract import Traits
from canter.policy.actions import ActionWriter
from canter.policy.observations import ObservationReader

Defaults = dict[str, Any]

_SHORT_RUN, _LONG_RUN = 200_000, 500_000  # Steps.
_SMALL_SIDE = 16  # A picture with no side as long as this is a grid of cells, more than a photo.
_BOARD_SIDES = range(5, 16)  # The match3 encoder needs five cells.
_ONE_TRUNK: Defaults = {"shared_trunk": True, "hidden": (128,), "learning_rate": 3e-3}


class Spaces(NamedTuple):
    """What the defaults need to know of a run's spaces. Sizes are the largest of any policy."""

    has_images: bool
    has_choices: bool
    observation_size: int
    continuous_size: int
    image_sides: tuple[int, ...] = ()  # The heights and widths of all images.

    @classmethod
    def of(cls, readers: Sequence[ObservationReader], actions: Sequence[ActionWriter]) -> "Spaces":
        return cls(
            any(reader.images for reader in readers),
            any(own.branches for own in actions),
            max(sum(leaf.size for leaf in reader.leaves) for reader in readers),
            max(own.continuous_size for own in actions),
            tuple(side for own in readers for image in own.images for side in image.sides),
        )


def _for_turns(config: Config, spaces: Spaces) -> Config:
    """For a turn-based game against opponents. Its episodes are short, and each says little."""
    run, settings, given = config.run, config.algorithm, config.explicit
    suited: Defaults = {"final_episodes": 200, "latest_share": 0.8}
    suited |= {"eval_episodes": 100} if run.eval_every != 0 else {}
    if isinstance(settings, PPOSettings):
        suited |= {"activation": "relu", "gae_lambda": 0.7, "gamma": 0.95, "epochs": 8}
        # Few copies are at any one player's turn, so it takes many to act in batches.
        copies = settings.num_envs if "num_envs" in given else 64
        suited |= {"num_envs": 64, "batch_size": 256}
        suited["rollout_steps"] = _steps_for(1024, copies, config, within=(16, 128))
        # A policy meets only the positions that its opponents' mistakes lead to. And with hidden
        # cards, entropy is what makes self-play settle (Sokota et al. 2023).
        falling: Defaults = {"entropy_weight": 0.25, "entropy_schedule": "linear"}
        if _agrees_with(config, falling):
            suited |= falling | {"final_entropy_weight": 0.05 if spaces.has_images else 0.1}
        if spaces.has_images:
            suited |= _ppo_for_a_board(config, spaces)
    is_board = spaces.has_images and all(side in _BOARD_SIDES for side in spaces.image_sides)
    if is_board and not settings.compiles_games:
        suited["image_encoder"] = "match3"  # A board's patterns span several cells.
    return config.replace(**{name: suited[name] for name in suited.keys() - given})


def _for_klent(config: Config, turns: float) -> Config:
    """Its horizons follow the game's length. Dense layers learn a board sooner than convolutions
    do on a CPU, since they take several times the steps in a second."""
    turns, steps = max(turns, 10), config.run.steps or math.inf
    suited: Defaults = {"gamma": round(1 - 0.4 / turns, 3), "image_layout": "flat"}
    suited["gae_lambda"] = round(min(1 - 6 / turns, 0.9), 2)
    if steps < 1_000_000:  # A short run needs many updates.
        suited |= {"num_envs": 64, "batch_size": 128}
    if config.algorithm.image_encoder != "auto":
        del suited["image_layout"]
    return config.replace(**{name: suited[name] for name in suited.keys() - config.explicit})


def _ppo_for_a_board(config: Config, spaces: Spaces) -> Defaults:
    # Tactics are learned soonest if a quick win is worth much more than a late one. A larger board
    # makes for a longer game, which needs a longer horizon.
    gamma = min(max(1 - 8 / max(spaces.image_sides) ** 2, 0.8), 0.99)
    suited: Defaults = {"gamma": round(gamma, 2), "gae_lambda": 0.5, "epochs": 4}
    if _may_share_trunk(config, suited["epochs"]):
        suited |= _ONE_TRUNK | {"value_weight": 2.0}
    return suited


def _ppo_for_small_pictures(config: Config) -> Defaults:
    """The network is most of the work, so a long run spends few passes on each step, and has one
    network. In a short run with scarce rewards, the critic's errors would spoil that network."""
    steps, given = config.run.steps or _SHORT_RUN, config.explicit
    suited: Defaults = {"epochs": min(max(round(math.sqrt(4e6 / steps)), 2), 8), "hidden": (128,)}
    if steps < _LONG_RUN:
        return suited
    if config.run.env_backend == "compiled":  # Its copies cost nothing.
        copies = config.algorithm.num_envs if "num_envs" in given else 64
        suited |= {"num_envs": 64, "rollout_steps": _steps_for(2048, copies, config, (32, 256))}
    return suited | (_ONE_TRUNK if _may_share_trunk(config, suited["epochs"]) else {})


def _ppo_for_sets(config: Config) -> Defaults:
    """Every row passes through the encoder, so it is most of the work, and learns from each."""
    return {"epochs": 3, "activation": "relu", "shared_trunk": _may_share_trunk(config, 3)}


def _for_limits(config: Config) -> Config:
    """A mean must be known well to tell that it is under a limit."""
    suited = {"final_episodes": 50} | ({"eval_episodes": 20} if config.run.eval_every != 0 else {})
    return config.replace(**{name: suited[name] for name in suited.keys() - config.explicit})


def _may_share_trunk(config: Config, usual_epochs: int) -> bool:
    settings: Any = config.algorithm
    has_own_critic = settings.critic_hidden is not None or settings.critic_observations
    epochs = settings.epochs if "epochs" in config.explicit else usual_epochs
    return settings.critic_epochs in (None, epochs) and not (
        has_own_critic or settings.learns_in_groups
    )


def with_suited_defaults(config: Config, spaces: Spaces, traits: Traits) -> Config:
    has_rivals = traits.takes_turns and config.run.has_opponents
    if has_rivals and config.run.steps and "steps" not in config.explicit:
        # First, since other defaults follow it.
        config = config.replace(steps=10_000_000 if traits.is_compiled else 400_000)
    if config.algorithm.gamma == "auto":  # Some kinds of run have a number that suits them better.
        config = replace(config, explicit=config.explicit - {"gamma"})
    settings, steps = config.algorithm, config.run.steps
    suited: Defaults = {}
    if isinstance(settings, OnPolicySettings):
        suited |= _exploration(config, spaces)
        keeps_the_best = config.run.eval_every != 0 and not traits.is_only_one
        if (
            config.run.init_from
            or config.run.demonstrations
            or settings.bonus
            or settings.has_limits
            or not keeps_the_best
        ):
            suited["restart_dead_ends"] = False  # It has something to lose, or another way out.
    if isinstance(settings, PPOSettings):
        suited |= _ppo(config, spaces) | (_ppo_for_sets(config) if traits.has_sets else {})
    is_small = 0 < max(spaces.image_sides, default=0) < _SMALL_SIDE
    if is_small and not (spaces.continuous_size or has_rivals or traits.has_encoder):
        suited["image_encoder"] = "small"
        if isinstance(settings, PPOSettings):
            suited |= _ppo_for_small_pictures(config)
    # These two make continuous control much quicker. With choices, they make A2C unreliable.
    if isinstance(settings, A2CSettings) and not spaces.has_choices:
        suited |= {"activation": "relu", "normalize_advantages": True}
    if isinstance(settings, A2CSettings):
        suited["critic_learning_rate"] = critic_rate(vars(A2CSettings()), settings.learning_rate)
    if isinstance(settings, OffPolicySettings):
        needs_single_steps = settings.her or settings.learns_rewards or settings.has_limits
        if needs_single_steps and "n_step" not in config.from_user:
            config = config.replace(n_step=1)  # Even if a preset has more.
        suited |= _off_policy(settings, steps)
    if isinstance(settings, SACSettings):
        if _rules_out_distributional(settings, spaces) and "critic_width" not in config.from_user:
            config = config.replace(critic_width=None)  # Even if an earlier run had them.
        suited |= _sac(config, spaces)
    if isinstance(settings, DQNSettings):
        suited |= _epsilon(config, settings)
    if config.run.demonstrations is not None and not spaces.has_choices:
        suited["cloning_weight"] = 10.0  # A squared error that matters is far below 1.
    if settings.memory:  # What is rarely seen is what a memory is for, so it should stand out.
        suited["sparse_scaling"] = False
    is_open = vars(settings).keys() - config.explicit
    config = config.replace(**{name: value for name, value in suited.items() if name in is_open})
    if settings.has_limits:
        config = _for_limits(config)
    if has_rivals:
        config = _for_turns(config, spaces)
    if settings.compiles_games:
        config = _for_klent(config, traits.turns)
    if "long_gae_lambda" in is_open and config.algorithm.gamma == "auto":
        usual = suited.get("gae_lambda", OnPolicySettings.gae_lambda)
        if not _agrees_with(config, {"gae_lambda": usual}):
            config = config.replace(long_gae_lambda=config.values()["gae_lambda"])
    return _with_room_for_sequences(config) if settings.memory else config


def critic_rate(usual: Mapping[str, Any], learning_rate: float) -> float:
    """Scale the critic's rate with the user's, up to the larger of that and the tuned rate."""
    tuned: float = usual["critic_learning_rate"]
    in_ratio: float = tuned * (learning_rate / usual["learning_rate"])
    return min(in_ratio, max(tuned, learning_rate))


def _exploration(config: Config, spaces: Spaces) -> Defaults:
    if spaces.has_choices:
        return {"entropy_weight": 0.01}
    if getattr(config.algorithm, "action_scale", 1) != 1:
        return {"noise_color": 0.5}
    # One action needs wide noise to find anything. Many, each as noisy, would upset any skill.
    std = max(spaces.continuous_size ** (-2 / 3), 0.2)
    return {"noise_color": 0.5, "initial_std": round(std, 2)}


def _ppo(config: Config, spaces: Spaces) -> Defaults:
    steps = config.run.steps or _SHORT_RUN
    suited: Defaults = {}
    if spaces.has_images:  # Convolutions have much to learn, and are held back by small updates.
        suited |= {"activation": "relu", "kl_limit": 0.1}
    elif spaces.has_choices:
        suited["gae_lambda"] = 0.95
    else:  # Clipping every step slows the critic, and until that has learned, PPO is short-sighted.
        suited["max_gradient_norm"] = 5.0
    if steps >= _LONG_RUN and not spaces.has_choices:
        suited["gae_lambda"] = 0.85  # The critic has time to become better than noisy returns.
    # A long run can afford steadier updates. A short one needs many, though a small network that
    # makes choices is thrown off by rollouts as small as these.
    copies = config.algorithm.num_envs
    if steps >= _LONG_RUN:
        suited["batch_size"] = 256
        suited["rollout_steps"] = _steps_for(2048, copies, config, within=(128, 256))
    elif steps < _SHORT_RUN and (spaces.has_images or not spaces.has_choices):
        suited["rollout_steps"] = _steps_for(512, copies, config, within=(64, 128))
    return suited


def _off_policy(settings: OffPolicySettings, steps: int | None) -> Defaults:
    suited: Defaults = {"warmup_steps": min(max(steps // 20, 1_000), 5_000)} if steps else {}
    if settings.her:  # A goal is some tens of steps away.
        suited["gamma"] = 0.95
    elif settings.learns_rewards or settings.cost_limit is not None:
        # They share the discount. A bonus is sized for this one, and costs may come after rewards.
        suited["gamma"] = USUAL_GAMMA
    if settings.bonus:
        # Q-learning finds any loop that the bonus pays for, and would prefer it to a real goal.
        suited["bonus_weight"] = 0.1
    return suited


def _steps_for(size: int, copies: int, config: Config, within: tuple[int, int]) -> int:
    """`rollout_steps` for a rollout of about this size, or of a batch if that is larger."""
    steps = math.ceil(max(size, config.algorithm.batch_rows) / copies)
    return min(max(steps, within[0]), within[1])


def _agrees_with(config: Config, defaults: Defaults) -> bool:
    """Whether no setting was given with another value. The defaults then apply together."""
    values = config.values()
    return all(values[name] == defaults[name] for name in defaults.keys() & config.explicit)


def _with_room_for_sequences(config: Config) -> Config:
    """This overrides a preset too, since those were tuned without memory."""
    settings = config.algorithm
    least = {"batch_size": 4 * settings.sequence_length}
    if not settings.learns_from_replay:
        least["rollout_steps"] = settings.sequence_length
    names = least.keys() & vars(settings).keys() - config.from_user
    return config.replace(**{name: max(getattr(settings, name), least[name]) for name in names})


def _rules_out_distributional(settings: SACSettings, spaces: Spaces) -> bool:
    is_batch_small = settings.batch_size < SMALLEST_NORMALIZED_BATCH
    has_layers = settings.critic_hidden is not None
    return spaces.has_choices or is_batch_small or has_layers or not settings.normalize_rewards


def _sac(config: Config, spaces: Spaces) -> Defaults:
    settings: Any = config.algorithm
    is_plain = settings.critic_width is None
    if "critic_width" not in config.explicit:
        is_plain |= (
            settings.initial_temperature > 0.1  # Entropy alone would outgrow their range.
            or settings.learns_rewards  # So could those rewards.
            or spaces.has_images  # They would pass through the convolutions twice as often.
        )
    if is_plain:
        return dict(PLAIN_SAC)
    if spaces.observation_size + spaces.continuous_size < 10:  # Little to learn, so keep it quick.
        return {"critic_width": 64}
    # Of many numbers, most are usually of no use.
    suited: Defaults = {"input_penalty": 0.01} if spaces.observation_size >= 50 else {}
    if (config.run.steps or math.inf) < _SHORT_RUN:  # Whoever allows few wants the most from each.
        suited["updates_per_step"] = 2.0
    return suited


def _epsilon(config: Config, settings: DQNSettings) -> Defaults:
    suited: Defaults = {"final_epsilon": min(settings.final_epsilon, settings.initial_epsilon)}
    if steps := config.run.steps:
        suited["epsilon_steps"] = min(max(steps // 10, 1_000), 1_000_000)
    # The policy of a warm start is worth following.
    falls_as_usual = _agrees_with(config, {"epsilon_steps": suited.get("epsilon_steps")})
    if config.run.init_from and falls_as_usual:
        suited["initial_epsilon"] = settings.final_epsilon
    return suited
