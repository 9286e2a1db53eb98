"""Devices and the compile cache. The GPUs here are stand-ins, so no test needs a real one."""

import os
import sys
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from support import UNIT

import canter
from canter import CanterError
from canter.collect import processes
from canter.config.config import build_config, read_settings
from canter.envs.contract import Behavior
from canter.envs.spaces import describe
from canter.training import runtime
from canter.training.building import build_algorithms

PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"
GPU = SimpleNamespace(platform="gpu", memory_stats=lambda: {"bytes_limit": 10**8})


@pytest.fixture
def not_started(monkeypatch):
    monkeypatch.setattr(runtime, "_threads_in_use", None)
    monkeypatch.setattr(runtime.xla_bridge, "backends_are_initialized", lambda: False)


@pytest.fixture
def only_cuda(monkeypatch):
    monkeypatch.setattr(runtime, "_devices", lambda platform: [GPU] if platform == "gpu" else [])
    monkeypatch.setattr(runtime, "_allowed_platforms", lambda: "cuda")


def device_chosen(**settings):
    space = describe(UNIT, "action")
    behaviors = {"default": Behavior(space, space, True, False)}
    config = build_config({}, read_settings({"steps": 1, **settings}))
    return build_algorithms(config, behaviors, None, np.inf, print)[0].run.device


@pytest.mark.parametrize("own", [None, "true"])
def test_preallocation_is_off_unless_asked_for_and_no_variable_stays(own, monkeypatch, not_started):
    monkeypatch.delenv(PREALLOCATE, raising=False)
    if own:
        monkeypatch.setenv(PREALLOCATE, own)
    seen, before = [], dict(os.environ)
    monkeypatch.setattr(jax, "devices", lambda: seen.append(os.environ.get(PREALLOCATE)))
    monkeypatch.setattr("subprocess.Popen", lambda *_, env, **__: seen.append(env.get(PREALLOCATE)))
    runtime.start(1)
    processes.launch("worker", 1)
    processes.launch("runner", 1, starts_jax=True)
    assert seen == [own or "false", own or "false", own] and dict(os.environ) == before


def test_a_platform_that_cannot_start_is_explained(monkeypatch, not_started, only_cuda):
    def find_nothing():
        raise AssertionError

    monkeypatch.setattr(jax, "devices", find_nothing)
    with pytest.raises(CanterError, match=r"cannot start with JAX_PLATFORMS=cuda. Unset"):
        runtime.start(1)


def test_where_jax_is_kept_to_the_gpu_auto_takes_it_and_cpu_is_explained(only_cuda):
    assert device_chosen() == "gpu"
    with pytest.raises(CanterError, match=r"JAX_PLATFORMS=cuda leaves it out.*--device gpu"):
        canter.Agent(UNIT, UNIT, device="cpu")


def test_replay_must_fit_on_the_gpu(only_cuda):
    assert device_chosen(algo="td3", buffer_size=10**7, device="cpu") == "cpu"
    with pytest.raises(CanterError, match=r"0\.1 GB of the GPU. Lower buffer_size, or use --dev"):
        device_chosen(algo="td3", buffer_size=10**7)


@pytest.mark.parametrize(
    ("system", "advice"), [("linux", "'cuda' extra"), ("win32", "WSL2"), ("darwin", "on Linux")]
)
def test_the_cuda_extra_is_advised_only_where_it_installs(system, advice, monkeypatch):
    monkeypatch.setattr(runtime, "_devices", lambda platform: [])
    monkeypatch.setattr(runtime, "_allowed_platforms", lambda: None)
    with monkeypatch.context() as patch, pytest.raises(CanterError, match=advice) as error:
        patch.setattr(sys, "platform", system)
        runtime.find_device("gpu")
    assert ("'cuda'" in str(error.value)) == (system == "linux")


@pytest.mark.parametrize(("chosen", "default"), [("cpu", "gpu"), ("gpu", "cpu")])
def test_compiler_options_follow_the_chosen_device_on_any_thread(chosen, default, monkeypatch):
    monkeypatch.setattr(runtime, "_threads_in_use", 2)
    monkeypatch.setattr(jax, "default_backend", lambda: default)
    monkeypatch.setattr(jax, "jit", lambda _, compiler_options=None: lambda: compiler_options)
    function, lowered = runtime.jit(print), SimpleNamespace(compile=lambda options=None: options)
    with (
        jax.default_device(chosen),
        runtime.meanwhile(runtime.compile_update, lowered, False) as compiling,
    ):
        assert bool(function()) == bool(compiling.result()) == (chosen == "cpu")
