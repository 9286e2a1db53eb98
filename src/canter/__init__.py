"""Canter trains reinforcement-learning agents.

The names in `__all__` are the whole public interface; every subpackage is private. They are
imported on first use, so that loading a policy does not pay for JAX.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from canter.envs.compiled.base import JaxEnvironment
    from canter.envs.source import make_game
    from canter.envs.unity.api import UnityEnv
    from canter.errors import CanterError
    from canter.evaluation.api import evaluate
    from canter.evaluation.scoring import Evaluation
    from canter.experiments.sweep import SweepError, sweep
    from canter.experiments.tuning import Tuning, tune
    from canter.exporting.api import export
    from canter.policy.policy import Policy
    from canter.reports.plotting import plot
    from canter.runs.baselines import BaselineScore
    from canter.runs.folder import load
    from canter.runs.limits import LimitScore
    from canter.search.api import Search
    from canter.training.agent import Agent
    from canter.training.api import Run, train
    from canter.training.check import Check, check
    from canter.training.hooks.user import Training
    from canter.training.imitate import imitate
    from canter.training.importing import import_model
    from canter.training.offline.api import offline
    from canter.training.resume import resume

__all__ = [
    "Agent",
    "BaselineScore",
    "CanterError",
    "Check",
    "Evaluation",
    "JaxEnvironment",
    "LimitScore",
    "Policy",
    "Run",
    "Search",
    "SweepError",
    "Training",
    "Tuning",
    "UnityEnv",
    "check",
    "evaluate",
    "export",
    "imitate",
    "import_model",
    "load",
    "make_game",
    "offline",
    "plot",
    "resume",
    "sweep",
    "train",
    "tune",
]

_MODULES = {
    "Agent": "canter.training.agent",
    "BaselineScore": "canter.runs.baselines",
    "CanterError": "canter.errors",
    "Check": "canter.training.check",
    "Evaluation": "canter.evaluation.scoring",
    "JaxEnvironment": "canter.envs.compiled.base",
    "LimitScore": "canter.runs.limits",
    "Policy": "canter.policy.policy",
    "Run": "canter.training.api",
    "Search": "canter.search.api",
    "SweepError": "canter.experiments.sweep",
    "Training": "canter.training.hooks.user",
    "Tuning": "canter.experiments.tuning",
    "UnityEnv": "canter.envs.unity.api",
    "check": "canter.training.check",
    "evaluate": "canter.evaluation.api",
    "export": "canter.exporting.api",
    "imitate": "canter.training.imitate",
    "import_model": "canter.training.importing",
    "load": "canter.runs.folder",
    "make_game": "canter.envs.source",
    "offline": "canter.training.offline.api",
    "plot": "canter.reports.plotting",
    "resume": "canter.training.resume",
    "sweep": "canter.experiments.sweep",
    "train": "canter.training.api",
    "tune": "canter.experiments.tuning",
}


def _find(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("canter")
    if name not in _MODULES:
        raise AttributeError(f"module 'canter' has no attribute {name!r}")
    try:
        return getattr(import_module(_MODULES[name]), name)
    except ModuleNotFoundError as error:
        raise import_module("canter.errors").missing_package(error) or error from None


if TYPE_CHECKING:
    __version__: str
else:  # Hidden from type checkers, which would take it to mean that any name exists.
    __getattr__ = _find


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
