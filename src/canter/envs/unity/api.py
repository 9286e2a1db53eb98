"""`canter.UnityEnv`. It needs none of the `unity` extra until the game is opened."""

import importlib.util
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from canter.config.declaration import NOT_NEGATIVE, declarations
from canter.config.values import read_as, read_value
from canter.envs.unity.settings import BUILD_PORT, FLOAT32, EngineSettings, EnvSettings
from canter.envs.unity.side_channels import Sampler
from canter.errors import CanterError, missing_extra


class UnityEnv:
    """A Unity ML-Agents game, for `canter.train` and `canter.evaluate`, which start and stop it.

    Args:
        path: The built game. Without it, Canter waits for you to press Play in the Editor.
        time_scale: How many times faster than real time the game runs.
        no_graphics: Run a build without rendering. Cameras are then blank.
        worker_id: Added to `base_port`, as in mlagents-envs. Further copies count on from there.
        base_port: By default 5004 for the Editor. Builds get free ports, or 5005 with `worker_id`.
        timeout_wait: Seconds to wait for the game to connect, and for a build's next step.
        env_args: More words for the build's command line.
        num_areas: How many areas a TrainingAreaReplicator makes.
        parameters: Constant environment parameters, by name.
        float_image_order: "channels_first" or "channels_last", where the package's version gives
            the wrong idea of how uncompressed images are sent.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        time_scale: float = 20.0,
        no_graphics: bool = False,
        worker_id: int | None = None,
        base_port: int | None = None,
        timeout_wait: float = 60.0,
        env_args: Sequence[str] = (),
        num_areas: int = 1,
        parameters: Mapping[str, float] | None = None,
        float_image_order: str = "auto",
    ) -> None:
        path = read_as("path", str | None, path)
        path = path and str(Path(path).expanduser().absolute())
        worker_id = read_as("worker_id", int | None, worker_id, NOT_NEGATIVE)
        engine = _read(EngineSettings, time_scale=time_scale, no_graphics=no_graphics)
        env = _read(
            EnvSettings,
            base_port=base_port,
            timeout_wait=timeout_wait,
            env_args=env_args,
            num_areas=num_areas,
            float_image_order=float_image_order,
        )
        self._parameters = {  # `canter eval` passes the samplers of a run's config.
            name: value
            if isinstance(value, Sampler)
            else read_as(f"The parameter {name}", float, value, FLOAT32)
            for name, value in read_as("parameters", dict[str, Any], parameters).items()
        }
        if path is None and (worker_id or env["env_args"] or engine["no_graphics"]):
            raise CanterError(
                "worker_id, env_args and no_graphics are for a build, and without a path the game "
                "runs in the Editor. Give the build's path, or leave out those arguments."
            )
        # Plain values that make the same game again, for a run's config.yaml.
        self._options = {"path": path, "worker_id": worker_id, **engine, **env}
        self._options["parameters"] = self._parameters
        self._engine, self._env = EngineSettings(**engine), EnvSettings(path, **env)
        if path is None and base_port is not None:
            self._env = replace(self._env, editor_port=env["base_port"], base_port=None)
        elif path is not None and worker_id is not None:
            self._env = replace(self._env, base_port=(env["base_port"] or BUILD_PORT) + worker_id)

    def __repr__(self) -> str:
        return f"UnityEnv({self._env.env_path!r})"


def _read(section: type, **given: Any) -> dict[str, Any]:
    return {name: read_value(declarations(section)[name], value) for name, value in given.items()}


def require_unity_extra() -> None:
    modules = "grpc", "PIL", "onnx", "onnxruntime", "tensorboardX"
    if not all(map(importlib.util.find_spec, modules)):
        raise missing_extra("A Unity game", "unity")
