"""Runs that cannot start."""

import importlib.util
from pathlib import Path

import pytest
from gymnasium import spaces
from support import Counter, OneStep, train_tiny

import canter
from canter import CanterError

pytestmark = pytest.mark.usefixtures("no_plots")


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("CartPole-v1", {"algo": "td3"}, "Use sac, ppo"),
        ("CartPole-v1", {"batch_size": 33}, "a rollout has only 32"),
        ("CartPole-v1", {"shared_trunk": True, "critic_epochs": 1}, "shared_trunk"),
        ("Pendulum-v1", {"algo": "td3", "buffer_size": 31}, "cannot hold one rollout"),
        ("FrozenLake-v1", {"env_backend": "compiled"}, "has no JAX twin"),
        (None, {}, "Name an environment"),
        (lambda: OneStep(spaces.Text(3), spaces.Discrete(2), None), {}, "Wrap the environment"),
    ],
)
def test_a_run_that_cannot_start_leaves_nothing_behind(env, settings, message):
    with pytest.raises(CanterError, match=message):
        train_tiny(env, **settings)
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"algo": "td3", "buffer_size": "1e12", "steps": "1e12"},
            r"replay buffer would take 22,000\.0 GB",
        ),
        ({"num_envs": "1e9"}, r"A rollout would take [\d,.]+ GB.*Lower num_envs"),
        ({"hidden": [10**6, 10**6]}, "Lower hidden"),
    ],
)
def test_what_cannot_fit_in_memory_is_refused_with_its_size(settings, message):
    with pytest.raises(CanterError, match=message):
        canter.train(Counter, **settings)


def test_a_missing_extra_gets_its_install_command(monkeypatch, trained_run):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    for extra, attempt in {
        "onnx": lambda: canter.export(trained_run.policy, "policy.onnx"),
        "envpool": lambda: canter.train("CartPole-v1", env_backend="envpool"),
        "atari": lambda: canter.train("ALE/Pong-v5"),
    }.items():
        with pytest.raises(CanterError, match=rf'pip install ".\[{extra}\]"'):
            attempt()
