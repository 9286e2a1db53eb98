"""Each optional package is imported by its feature alone, and a missing one names its extra."""

import importlib.metadata
import json
import sys
from functools import cache

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from support import run_command, run_python
from unity_support import BUILDS, ROOT

IMPORT_EVERYTHING = """
import importlib, json, pkgutil, sys
sys.modules.update(dict.fromkeys(sys.argv[1:]))
import canter
failed = []
for module in pkgutil.walk_packages(canter.__path__, "canter."):
    try:
        if module.name != "canter.__main__" and "kernels-" not in module.name:
            importlib.import_module(module.name)
    except ModuleNotFoundError:
        failed.append(module.name.removeprefix("canter."))
print(json.dumps(failed))
"""
# The modules that a feature imports once it has found its extra.
OF_FEATURES = (
    *("envs.unity.", "demonstrations.unity", "unity.", "exporting.onnx."),
    *("experiments.search", "experiments.ray_jobs", "remote.ray"),
    *("envs.adapters.pettingzoo.base", "envs.compiled.as_pettingzoo", "envs.open_spiel.game"),
    *("logs.cells", "logs.episodes", "logs.files", "logs.overlooked", "logs.strays"),
    "logs.table",
)
ENTRY_POINTS = ("envs.unity.adapter", "envs.unity.api", "unity.command", "exporting.api")


@cache
def optional_modules():
    """The top-level modules that are installed here, and that a plain install would lack."""
    plain, waiting = set(), ["canter"]
    while waiting:
        plain.add(name := waiting.pop())
        for needed in map(Requirement, importlib.metadata.requires(name) or ()):
            is_needed = needed.marker is None or needed.marker.evaluate({"extra": ""})
            if is_needed and canonicalize_name(needed.name) not in plain:
                waiting.append(canonicalize_name(needed.name))
    owners = importlib.metadata.packages_distributions()
    return sorted(
        module
        for module, names in owners.items()
        if module.isidentifier() and not plain & set(map(canonicalize_name, names))
    )


@pytest.mark.slow
def test_only_a_feature_s_own_modules_import_an_optional_package():
    assert {"google", "onnx", "optuna", "pettingzoo"} <= set(optional_modules())
    result = run_python("-c", IMPORT_EVERYTHING, *optional_modules())
    failed = json.loads(result.stdout)
    assert [name for name in failed if not name.startswith(OF_FEATURES)] == []
    assert "envs.unity.messages" in failed and not set(failed) & set(ENTRY_POINTS)


@pytest.mark.parametrize(
    ("extra", "package", "words"),
    [
        ("atari", "ale_py", "train ALE/Pong-v5"),
        ("envpool", "envpool", "train Acrobot-v1 --env-backend envpool"),
        ("gymnax", "gymnax", "train gymnax:CartPole-v1"),
        ("minari", "minari", "imitate CartPole-v1 --demonstrations dataset"),
        ("mlflow", "mlflow", "train CartPole-v1 --tracker mlflow"),
        ("onnx", "onnxruntime", "export {run} --out policy.onnx"),
        ("pettingzoo", "pettingzoo", "train pettingzoo.classic.tictactoe_v3:env"),
        ("pettingzoo", "pettingzoo", "train game.py:make"),
        ("pgx", "pgx", "train pgx:hex --self-play"),
        ("open-spiel", "pyspiel", "train open_spiel:kuhn_poker --self-play"),
        ("ray", "ray", "sweep CartPole-v1 --ray local"),
        ("tune", "optuna", "tune CartPole-v1"),
        ("unity", "grpc", "unity {config} --env {game}"),
        ("video", "imageio_ffmpeg", "eval {run} --video pole.mp4"),
        ("wandb", "wandb", "train CartPole-v1 --tracker wandb"),
    ],
)
def test_a_missing_package_names_its_extra(
    extra, package, words, trained_run, tmp_path, monkeypatch
):
    (tmp_path / "game.py").write_text("import pettingzoo")
    (tmp_path / "dataset" / "data").mkdir(parents=True)
    (tmp_path / "dataset" / "data" / "main_data.hdf5").touch()
    (tmp_path / "dataset" / "data" / "metadata.json").write_text('{"data_format": "hdf5"}')
    for name in [package, *(name for name in sys.modules if name.startswith(f"{package}."))]:
        monkeypatch.setitem(sys.modules, name, None)
    config = ROOT / "examples" / "unity" / "config" / "3DBall.yaml"
    places = {"run": trained_run.run_dir, "config": config, "game": BUILDS / "3DBall"}
    outcome = run_command([word.format(**places) for word in words.split()])
    assert outcome.status == 1 and f'pip install ".[{extra}]"' in outcome.err, outcome.err


def test_the_light_install_says_what_it_cannot_do():
    code = "import sys; sys.modules['gymnasium'] = None; import canter; canter.train"
    assert "the light install leaves out" in run_python("-c", code).stderr.splitlines()[-1]
    command = code.replace("canter.train", "import canter.cli.main as it; it.main(['eval', 'a'])")
    assert run_python("-c", command).stderr.startswith("Error: This needs gymnasium")
