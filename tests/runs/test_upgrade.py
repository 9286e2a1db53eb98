import json
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from support import random_policy

from canter import CanterError
from canter.config.config import all_declarations, read_settings, tagged
from canter.config.declaration import Tag
from canter.config.yaml_files import read_file
from canter.planning.resolve import gather_settings
from canter.runs.folder import RunFolder
from canter.runs.migrations import ADDED_SETTINGS, upgraded_checkpoint, upgraded_settings
from canter.runs.policies import read_architecture, read_policy
from canter.runs.record import FORMAT_VERSION
from canter.runs.tensor_files import write_tensors

# Never add to these: a new setting needs a value in runs/migrations.
FIRST_SETTINGS = """
env algo out force init_from preset seed steps episodes target_return env_option max_episode_steps
env_backend workers ray env_timeout eval_every eval_episodes eval_budget final_episodes log_every
checkpoint_every device threads quiet num_envs rollout_steps gamma learning_rate
critic_learning_rate learning_rate_schedule optimizer max_gradient_norm hidden activation
normalize_observations normalize_rewards clip_rewards reward_scale frame_stack image_layout
image_encoder goal_conditioning noise_color gae_lambda time_horizon entropy_weight entropy_schedule
final_entropy_weight average_entropy value_weight normalize_advantages shared_trunk initial_std
action_scale state_dependent_std batch_size epochs critic_epochs objective clip_range clip_schedule
final_clip_range clip_separately clip_value kl_target kl_coefficient stop_kl buffer_size
warmup_steps updates_per_step n_step layer_norm tau policy_delay exploration_noise target_noise
target_noise_clip initial_temperature continuous_entropy_target discrete_entropy_target
"""


def test_every_later_setting_has_a_value_for_the_runs_before_it():
    former = ADDED_SETTINGS
    of_new_algorithms = {*tagged(Tag.OFFLINE), "kl_weight"}  # No earlier run has those.
    later = all_declarations().keys() - FIRST_SETTINGS.split() - of_new_algorithms
    assert later == former.keys() - {"init_from"}  # Only an Agent lacked that.
    assert read_settings(former) == former


def test_an_old_run_keeps_its_behaviour_at_each_moment_of_its_upgrade(old):
    settings = old.read_config()
    assert settings["sparse_scaling"] is False
    old.update_record(result=None)
    assert json.loads(Path("old/run.json").read_text())["format_version"] == FORMAT_VERSION
    assert RunFolder.open("old").read_config() == settings
    old.write_config(settings)
    assert read_file("old/config.yaml")["sparse_scaling"] is False
    assert RunFolder.open("old").read_config() == settings


def test_an_old_run_s_config_brings_no_old_defaults_into_a_new_run(old):
    assert "sparse_scaling" not in gather_settings(None, "old/config.yaml", {})


@pytest.mark.parametrize(("rule", "images"), [({}, 1), ({"image_detection": "auto"}, 0)])
@pytest.mark.parametrize(("shape", "frames"), [((6, 9), 1), ((6, 6), 4), ((8, 8), 8)])
def test_a_table_that_was_read_as_an_image_stays_one(rule, images, shape, frames):
    table = spaces.Box(-np.inf, np.inf, shape)
    policy = random_policy(table, spaces.Discrete(2), frame_stack=frames)
    data = policy._architecture.to_data() | rule
    del data["critic_kind"]
    write_tensors(Path("a"), {"architecture": data, "weights": policy._weights})
    assert len(read_architecture(Path("a")).observations.images) == images


def test_an_agent_whose_warm_up_could_never_end_loses_it():
    had = {"algo": "ppo", "steps": None, "critic_warmup": 0.1}
    assert upgraded_settings(had, by_agent=True)["critic_warmup"] is None
    assert upgraded_settings(had | {"steps": 9}, by_agent=True)["critic_warmup"] == 0.1


def test_a_checkpoint_s_critics_get_the_unit_that_its_policies_get():
    def upgraded(config):
        best = {"best_critic": {"unit": np.ones(1), "value.weight": None}}
        saved = {"scores": {"a": best}, "trainer": {"learners": {"a": {"state": {}}}}}
        saved = upgraded_checkpoint(saved, {"format_version": 2, "config": config})
        return best["best_critic"]["unit"], saved["trainer"]["learners"]["a"]["state"]

    assert upgraded("{bonus: rnd, task_weight: 2}") == (0.5, {})
    unit, state = upgraded("clip_rewards: true")
    assert np.isnan(unit) and state["normalizer.ranges.has_clipped"]


def test_a_policy_from_a_later_format_is_refused():
    write_tensors(Path("a"), {"format_version": FORMAT_VERSION + 1})
    with pytest.raises(CanterError, match="from a newer Canter"):
        read_policy(Path("a"))
