"""Canter works, and warns once, where its kernels could not be built or have been damaged."""

import os
import runpy
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest

import canter
from canter.native import build, library

ROOT = Path(__file__).parents[2]
DAMAGE = {
    "empty": lambda whole: b"",
    "cut": lambda whole: whole[: len(whole) // 2],
    "zeroed": lambda whole: whole[:4096] + bytes(len(whole) - 4096),
    "one bit": lambda whole: whole[:30_000] + bytes([whole[30_000] ^ 1]) + whole[30_001:],
    "another machine's": lambda whole: whole[:18] + b"\xf3\0" + whole[20:],
}


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_library_is_never_opened(kind, monkeypatch, tmp_path):
    whole = build.HERE / build.library_name(build.this_system())
    shutil.copy(build.checksum_file(whole), tmp_path)
    (tmp_path / whole.name).write_bytes(DAMAGE[kind](whole.read_bytes()))
    monkeypatch.setattr(build, "HERE", tmp_path)
    monkeypatch.setattr(library, "load", library.load.__wrapped__)
    monkeypatch.setattr(library.ctypes, "CDLL", lambda path: pytest.fail("It was opened."))
    with pytest.warns(UserWarning, match="without its native kernels.* is damaged") as said:
        assert library.supported.__wrapped__() == ()
    assert len(said) == 1


@pytest.mark.slow
def test_a_sweep_warns_once_for_all_its_processes():
    shutil.copytree(Path(canter.__file__).parent, "copy/canter")
    os.truncate(Path("copy/canter/native", build.library_name(build.this_system())), 9000)
    words = "sweep CartPole-v1 --algo a2c --seeds 0-1 --steps 32 --hidden 4 --num-envs 2 --quiet"
    words += " --rollout-steps 16 --final-episodes 1 --eval-every 0 --env-backend gymnasium"
    command = [sys.executable, "-m", "canter", *words.split()]
    variables = os.environ | {"PYTHONPATH": str(Path("copy").resolve())}
    done = subprocess.run(command, env=variables, capture_output=True, text=True, check=True)
    assert done.stderr.count("Warning") == done.stderr.count("native kernels") == 1


@pytest.mark.parametrize("compiler", [None, "raise SystemExit(1)", "pass"])
def test_a_wheel_is_built_without_a_working_compiler(compiler, monkeypatch):
    needs = tomllib.loads((ROOT / "pyproject.toml").read_text())["build-system"]["requires"]
    assert not any("ziglang" in requirement for requirement in needs)
    interface = SimpleNamespace(BuildHookInterface=object)  # Only an installer has hatchling.
    monkeypatch.setitem(sys.modules, "hatchling.builders.hooks.plugin.interface", interface)
    hook, said = runpy.run_path(str(ROOT / "hatch_build.py"))["KernelsHook"](), []
    hook.root, hook.app = ROOT, SimpleNamespace(display_warning=said.append)
    hook.initialize.__globals__.update(
        _installed_zig=lambda: compiler and (sys.executable, "-c", compiler),
        _installers=lambda scratch: iter([(sys.executable, "-c", "raise SystemExit(1)")]),
    )
    hook.initialize("standard", data := {"force_include": {}})
    hook.finalize("standard", data, "")
    assert data == {"force_include": {}} and len(said) == 1
