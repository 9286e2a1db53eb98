import json
from pathlib import Path

from canter.config.config import all_declarations, read_settings
from canter.config.yaml_files import read_file
from canter.planning.resolve import gather_settings
from canter.runs.folder import RunFolder
from canter.runs.record import FORMAT_VERSION

# Never add to these: a new setting needs `formerly` in its declaration.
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
    known = all_declarations().values()
    former = {new.name: new.formerly for new in known if new.formerly is not ...}
    assert all_declarations().keys() - FIRST_SETTINGS.split() == former.keys()
    assert read_settings(former) == former


def test_an_old_run_keeps_its_behaviour_at_each_moment_of_its_upgrade(old):
    settings = old.read_config()
    assert settings["image_detection"] == "shape"
    old.update_record(result=None)
    assert json.loads(Path("old/run.json").read_text())["format_version"] == FORMAT_VERSION
    assert RunFolder.open("old").read_config() == settings
    old.write_config(settings)
    assert read_file("old/config.yaml")["image_detection"] == "shape"
    assert RunFolder.open("old").read_config() == settings


def test_an_old_runs_config_repeats_it_without_later_features(old):
    settings = gather_settings(None, "old/config.yaml", {})
    assert settings["sparse_scaling"] is False and "kernels" not in settings
