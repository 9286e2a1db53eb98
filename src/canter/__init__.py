"""Canter trains reinforcement-learning agents.

The names in `__all__` are the whole public interface; every subpackage is private. They are
imported on first use, so that loading a policy does not pay for JAX.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from canter.envs.compiled.protocol import JaxEnvironment
    from canter.envs.unity.description import UnityEnv
    from canter.errors import CanterError
    from canter.experiments.sweep import SweepError, sweep
    from canter.experiments.tuning import Tuning, tune
    from canter.policy.policy import Policy
    from canter.runs.folder import load
    from canter.training.agent import Agent
    from canter.training.evaluation import evaluate
    from canter.training.evaluator import Evaluation
    from canter.training.export import export
    from canter.training.resume import resume
    from canter.training.train import Run, train

__all__ = [
    "Agent",
    "CanterError",
    "Evaluation",
    "JaxEnvironment",
    "Policy",
    "Run",
    "SweepError",
    "Tuning",
    "UnityEnv",
    "evaluate",
    "export",
    "load",
    "resume",
    "sweep",
    "train",
    "tune",
]

_MODULES = {
    "Agent": "canter.training.agent",
    "CanterError": "canter.errors",
    "Evaluation": "canter.training.evaluator",
    "JaxEnvironment": "canter.envs.compiled.protocol",
    "Policy": "canter.policy.policy",
    "Run": "canter.training.train",
    "SweepError": "canter.experiments.sweep",
    "Tuning": "canter.experiments.tuning",
    "UnityEnv": "canter.envs.unity.description",
    "evaluate": "canter.training.evaluation",
    "export": "canter.training.export",
    "load": "canter.runs.folder",
    "resume": "canter.training.resume",
    "sweep": "canter.experiments.sweep",
    "train": "canter.training.train",
    "tune": "canter.experiments.tuning",
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("canter")
    if name not in _MODULES:
        raise AttributeError(f"module 'canter' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
