"""Whether a policy can play in an environment."""

from collections.abc import Iterable
from typing import Any

from canter.envs.contract import Behavior
from canter.errors import CanterError
from canter.policy.architecture import Architecture
from canter.policy.spaces import Space, walk


def check_spaces(architecture: Architecture, behavior: Behavior, env_name: str) -> None:
    for role, own, other, form in (
        ("observations", architecture.observation_space, behavior.observation_space, _reading),
        ("actions", architecture.action_space, behavior.action_space, _writing),
    ):
        if form(own) != form(other):
            raise CanterError(
                f"The policy was trained with {role} in {own}, but {env_name} has {other}. "
                "Use the environment and the env options that it was trained with."
            )


def lacking_policies(env_name: str, behaviors: Iterable[str]) -> CanterError:
    return CanterError(
        f"{env_name} needs a policy for each of {', '.join(behaviors)}. Pass a dict of them, "
        "such as run.policies, or {name: canter.load(run_dir, name=name), ...}."
    )


def _reading(space: Space) -> list[Any]:
    """What must match for a policy to read an observation. The bounds of numbers need not, but
    for those of a Unity camera, which are 255 with compression and none without."""
    return [
        (
            path,
            leaf.kind,
            leaf.shape,
            (leaf.kind == "choice" or leaf.sensor) and (leaf.low, leaf.high),
        )
        for path, leaf in walk(space)
    ]


def _writing(space: Space) -> list[Any]:
    return [(path, leaf.kind, leaf.shape, leaf.low, leaf.high) for path, leaf in walk(space)]
