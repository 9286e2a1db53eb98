"""Stable-Baselines3's names and files get the exact answer."""

import re
from pathlib import Path

import pytest
from support import run_command

import canter
from canter.config.config import all_declarations, read_settings
from canter.config.stable_baselines import ANSWERS
from canter.config.yaml_files import read_file

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    "name, ours",
    [("n_steps", "rollout_steps"), ("target_kl", "stop_kl"), ("learning_starts", "warmup_steps")],
)
def test_a_name_gets_its_counterpart(name, ours):
    with pytest.raises(canter.CanterError, match=f"it is {ours}"):
        canter.train("CartPole-v1", **{name: 1})
    assert f"it is {ours}" in run_command(["train", "CartPole-v1", f"--{name}", "1"]).err


def test_the_answers_are_in_the_manual_and_name_only_real_settings():
    page = (ROOT / "docs/reference/stable-baselines3.md").read_text(encoding="utf-8").lower()
    for name, answer in ANSWERS.items():
        assert f"| `{name}` | {answer.lower()}. |" in page and name not in all_declarations()
        named = set(re.findall(r"\b[a-z]+_[a-z_]+\b(?!\.py)", answer))
        assert named <= {*all_declarations(), *ANSWERS}, answer


def test_a_zoo_file_and_a_vec_env_are_pointed_to_the_page():
    Path("ppo.yml").write_text("CartPole-v1:\n  n_timesteps: !!float 1e5\n  policy: 'MlpPolicy'\n")
    with pytest.raises(canter.CanterError, match=r"Zoo.*CartPole-v1.*stable-baselines3\.md"):
        canter.train("CartPole-v1", config="ppo.yml")
    base = type("VecEnv", (), {"__module__": "stable_baselines3.common.vec_env.base_vec_env"})
    with pytest.raises(canter.CanterError, match=r"VecEnv of.*stable-baselines3\.md"):
        canter.train(type("DummyVecEnv", (base,), {})())


def test_the_ported_entry_is_valid():
    ported = read_settings(read_file(ROOT / "examples/stable_baselines3/lunar_lander.yaml"))
    assert ported["steps"] == 1_000_000
