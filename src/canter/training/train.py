"""`canter.train`: from a user's settings to a finished run folder."""

import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from canter.config.config import build_config, merge, read_settings
from canter.config.files import read_file
from canter.envs.source import find
from canter.errors import CanterError
from canter.policy.policy import Policy
from canter.runs.folder import check_unused, load
from canter.training.display import Display
from canter.training.planning import reconcile
from canter.training.presets import find_preset


@dataclass(frozen=True)
class Run:
    """A finished run. The score is the best policy's, on fresh episodes of the real environment."""

    run_dir: Path
    steps: int
    mean_return: float
    std_return: float
    success_rate: float | None
    seconds: float  # The whole call.
    steps_per_second: float  # Collecting and learning, without start-up, compiling and evaluation.
    _absolute_dir: Path = field(repr=False, compare=False)

    @property
    def policy(self) -> Policy:
        """The best policy, as `canter.load(run_dir)` gives it."""
        return load(self._absolute_dir)


def train(
    env: str | Callable[..., Any] | None = None,
    *,
    config: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> Run:
    """Train a policy, and write a run folder.

    Args:
        env: A Gymnasium id, "module:Id", "my_env.py:make", "package.module:make", or any callable
            that returns an environment. It may be left to the config file.
        config: A YAML file of settings. It overrides the preset, and keywords override it.
        **settings: Those of `canter train --help`, with underscores: algo, steps, seed, out,
            learning_rate and so on.
    """
    started = time.perf_counter()
    chosen = _gather(config, settings)
    env = chosen.get("env") if env is None else env
    if env is None:
        raise CanterError("Name an environment to train on, such as: canter train CartPole-v1")
    source = find(env, chosen.get("env_option"), chosen.get("max_episode_steps"))
    preset = find_preset(source.id, chosen)
    display = Display(chosen.get("quiet", False))
    resolved = reconcile(build_config(preset, chosen), display.warn).replace(env=source.reference)
    if resolved.run.out is not None:
        check_unused(Path(resolved.run.out).expanduser())

    # Imported here, so that a mistake in the settings is reported without waiting for JAX.
    from canter.training.session import Session

    with Session(resolved, source, display) as session:
        steps, steps_per_second = session.train(used_preset=bool(preset))
        score, path = session.score(), session.folder.path
    return Run(
        path,
        steps,
        score.mean_return,
        score.std_return,
        score.success_rate,
        time.perf_counter() - started,
        steps_per_second,
        path.resolve(),
    )


def _gather(file: str | os.PathLike[str] | None, settings: Mapping[str, Any]) -> dict[str, Any]:
    from_file = {} if file is None else read_settings(read_file(Path(file)), os.fspath(file))
    return merge(from_file, read_settings(settings))
