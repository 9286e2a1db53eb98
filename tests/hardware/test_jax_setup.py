"""Devices and the compile cache. The GPUs here are stand-ins, so no test needs a real one."""

import gc
import os
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from support import UNIT, random_policy

import canter
from canter import CanterError
from canter.config.config import build_config, read_settings
from canter.envs.contract import Behavior
from canter.envs.spaces import describe
from canter.hardware import compile_cache, jax_setup
from canter.planning.plan import plan_hardware
from canter.remote import local
from canter.system.console import Console
from canter.training.assemble import Setup, assemble

PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"
GPU = SimpleNamespace(platform="gpu", memory_stats=lambda: {"bytes_limit": 10**8})


@pytest.fixture
def not_started(monkeypatch):
    monkeypatch.setattr(jax_setup, "_threads_in_use", None)
    monkeypatch.setattr(jax_setup, "_has_started", lambda: False)


@pytest.fixture
def only_cuda(monkeypatch):
    monkeypatch.setattr(jax_setup, "_devices", lambda platform: [GPU] if platform == "gpu" else [])
    monkeypatch.setattr(jax_setup, "_allowed_platforms", lambda: "cuda")


def device_chosen(**settings):
    space = describe(UNIT, "action")
    behaviors = {"default": Behavior(space, space, True, False)}
    config = build_config({}, read_settings({"steps": 1, **settings}))
    setup, planned = Setup(config, None, Console(True)), plan_hardware(config, behaviors, 1)
    return assemble(setup, planned, behaviors, most_steps=np.inf).config.run.device


@pytest.mark.parametrize("own", [None, "true"])
def test_preallocation_is_off_unless_asked_for_and_no_variable_stays(own, monkeypatch, not_started):
    monkeypatch.delenv(PREALLOCATE, raising=False)
    if own:
        monkeypatch.setenv(PREALLOCATE, own)
    seen, before = [], dict(os.environ)
    monkeypatch.setattr(jax, "devices", lambda: seen.append(os.environ.get(PREALLOCATE)))
    monkeypatch.setattr("subprocess.Popen", lambda *_, env, **__: seen.append(env.get(PREALLOCATE)))
    jax_setup.start(1)
    local.launch(1)
    local.launch(1, trains=True)
    assert seen == [own or "false", own or "false", own] and dict(os.environ) == before


def test_a_platform_that_cannot_start_is_explained(monkeypatch, not_started, only_cuda):
    def find_nothing():
        raise AssertionError

    monkeypatch.setattr(jax, "devices", find_nothing)
    with pytest.raises(CanterError, match=r"cannot start with JAX_PLATFORMS=cuda. Unset"):
        jax_setup.start(1)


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
    monkeypatch.setattr(jax_setup, "_devices", lambda platform: [])
    monkeypatch.setattr(jax_setup, "_allowed_platforms", lambda: None)
    with monkeypatch.context() as patch, pytest.raises(CanterError, match=advice) as error:
        patch.setattr(sys, "platform", system)
        jax_setup.find_device("gpu")
    assert ("'cuda'" in str(error.value)) == (system == "linux")


@pytest.mark.parametrize(("chosen", "default"), [("cpu", "gpu"), ("gpu", "cpu")])
def test_compiler_options_follow_the_chosen_device_on_any_thread(chosen, default, monkeypatch):
    monkeypatch.setattr(jax_setup, "_threads_in_use", 2)
    monkeypatch.setattr(jax, "default_backend", lambda: default)
    architecture = random_policy(UNIT, UNIT)._architecture
    lowered = SimpleNamespace(compile=lambda options=None: options)
    with jax.default_device(chosen):
        compiling = jax_setup.in_background(jax_setup.compile_lowered, lowered, architecture, True)
    assert bool(compiling.result()) == (chosen == "cpu")


def test_a_compiler_option_that_xla_has_dropped_is_left_out(monkeypatch):
    monkeypatch.setitem(jax_setup._CPU_OPTIONS, "xla_cpu_gone_since", 1)
    architecture = random_policy(UNIT, UNIT)._architecture
    lowered = jax.jit(lambda x: x + 1).lower(np.float32(0))
    with jax_setup.using("cpu"):
        assert jax_setup.compile_lowered(lowered, architecture)(np.float32(2)) == 3


def test_a_private_name_that_jax_has_dropped_stops_nothing(monkeypatch):
    assert jax_setup._has_started()
    monkeypatch.delattr("jax._src.xla_bridge.backends_are_initialized")
    assert not jax_setup._has_started()


@pytest.fixture
def cache_settings(monkeypatch, tmp_path):
    """JAX's defaults, in a dict that takes the place of its settings."""
    values = {
        "jax_enable_compilation_cache": True,
        "jax_compilation_cache_dir": None,
        "jax_compilation_cache_max_size": -1,
        "jax_persistent_cache_min_compile_time_secs": 1.0,
    }
    assert values.keys() <= jax.config.values.keys()
    config = SimpleNamespace(values=values, update=values.__setitem__)
    cache = SimpleNamespace(
        set_cache_dir=lambda path: values.update(jax_compilation_cache_dir=path),
        reset_cache=lambda: None,
    )
    monkeypatch.setattr(compile_cache, "jax", SimpleNamespace(config=config))
    monkeypatch.setattr(compile_cache, "compilation_cache", cache)
    monkeypatch.setattr(compile_cache, "_first_folder", tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", "caches")
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")  # As an environment may.
    return values


def test_the_cache_keeps_its_latest_entries_and_is_read_only_when_it_has_grown(
    cache_settings, not_started, monkeypatch, tmp_path
):
    def entries_after_a_start():
        jax_setup.start(1)
        for thread in threading.enumerate():
            if "compile cache" in thread.name:
                thread.join()
        return sorted(path.name for path in folder.glob("[!.]*"))

    monkeypatch.setattr(jax_setup, "_own_cache", None)
    monkeypatch.setattr(compile_cache, "_MOST_BYTES", 250_000)
    (folder := tmp_path / "caches/canter").mkdir(parents=True)
    for name, read_at, written_at in (("a-cache", 9, 1), ("b-cache", 2, 2), ("c-cache", 3, 3)):
        (folder / name).write_bytes(b"code")
        os.utime(folder / name, (read_at, written_at))
    (folder / "notes").touch()
    assert entries_after_a_start() == ["a-cache", "c-cache", "notes"]
    assert cache_settings["jax_compilation_cache_dir"] == str(folder)

    monkeypatch.setattr(compile_cache, "_MOST_BYTES", 0)
    assert len(entries_after_a_start()) == 3
    os.utime(folder / ".trimmed", (0, 0))
    assert entries_after_a_start() == ["notes"]


@pytest.mark.parametrize(
    "own",
    [
        {"jax_compilation_cache_dir": "gs://a/b", "jax_persistent_cache_min_compile_time_secs": 5},
        {"jax_compilation_cache_dir": ""},
        {"jax_compilation_cache_max_size": 10**9},
        {"jax_enable_compilation_cache": False, "jax_compilation_cache_dir": None},
    ],
)
def test_a_users_own_cache_settings_stay_and_nothing_is_trimmed(own, cache_settings):
    cache_settings |= own
    assert compile_cache.turn_on() is None and own.items() <= cache_settings.items()


def test_a_relative_cache_does_not_follow_a_change_of_directory(cache_settings, tmp_path):
    cache_settings["jax_compilation_cache_dir"] = "mine"
    assert compile_cache.turn_on() is None
    assert cache_settings["jax_compilation_cache_dir"] == str(tmp_path / "mine")


def test_a_process_that_makes_many_runs_lets_go_of_their_programs(monkeypatch, no_plots):
    def live_after_a_run(width):
        given = {"steps": 64, "eval_every": 0, "final_episodes": 1, "quiet": True}
        canter.train("CartPole-v1", env_backend="gymnasium", hidden=[width], **given)
        gc.collect()
        return len(jax.devices()[0].client.live_executables())

    monkeypatch.setattr(jax_setup, "_MOST_KEPT_PROGRAMS", 1)
    monkeypatch.setattr(jax_setup, "_kept_programs", 1)
    first = live_after_a_run(3)
    assert live_after_a_run(5) <= first
