"""Whether a policy fits an environment, and how it then reads that one's observations."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from canter.envs.contract import Behavior
from canter.errors import CanterError
from canter.policy.architecture import Architecture
from canter.policy.batching import restored_as
from canter.policy.masks import mask_size
from canter.policy.spaces import Leaves, Space, field_name, leaves_of, walk, without

_OTHER_UNITS = 5  # A declared range that is this many times as wide, or as narrow.
_UNBOUNDED = 1e30  # Such as float32's largest number, which some spaces declare for infinity.


def check_spaces(
    architecture: Architecture, behavior: Behavior, env_name: str, to_act: bool = False
) -> None:
    """`to_act` leaves out the keys that only the critic reads."""
    architecture = sized_for(architecture, behavior)
    unseen = architecture.critic_observations if to_act else ()
    read, offered = (without(own.observation_space, unseen) for own in (architecture, behavior))
    if extra := _extra_keys(read, offered):
        raise CanterError(
            f"The policy does not read {', '.join(extra)}, which {env_name} has in its "
            f"observations. To train on from it, give --ignore-observations {' '.join(extra)}. "
            "Otherwise, use the environment and the env options that it was trained with."
        )
    for role, trained, given, form in (
        ("observations", read, offered, _input_form),
        ("actions", architecture.action_space, behavior.action_space, _action_form),
    ):
        if form(trained) != form(given):
            raise CanterError(
                f"The policy was trained with {role} in {trained}, but {env_name} has {given}. "
                "Use the environment and the env options that it was trained with."
            )
    if not architecture.columns:  # A table's bounds are only the range that was logged.
        _warn_of_other_units(read, offered, env_name)


def _extra_keys(read: Space, offered: Space) -> list[str]:
    """The keys of a Dict that the policy lacks, if nothing else stands between the two."""
    known, given = ({str(path[0]) for path, _ in walk(own) if path} for own in (read, offered))
    extra = sorted(given - known)
    return extra if _input_form(without(offered, extra)) == _input_form(read) else []


def _warn_of_other_units(read: Space, offered: Space, env_name: str) -> None:
    """Other bounds may be meant, as on a larger map, so they are not refused."""
    for (path, trained), given in zip(walk(read), leaves_of(offered), strict=True):
        if trained.kind != "box" or trained.element or trained == given:
            continue
        before, now = (np.subtract(own.high, own.low, dtype=float) for own in (trained, given))
        if 1 not in (before.size, now.size) and before.size != now.size:  # Other rows of a set.
            before, now = before.max(keepdims=True), now.max(keepdims=True)
        narrower, wider = np.minimum(before, now), np.maximum(before, now)
        if ((wider < _UNBOUNDED) & (narrower > 0) & (wider >= _OTHER_UNITS * narrower)).any():
            warnings.warn(
                f"The policy was trained with the {field_name(path)} in {trained}, but {env_name} "
                f"has it in {given}. If those are other units, the policy will misread them.",
                stacklevel=1,
            )


def sized_for(architecture: Architecture, behavior: Behavior) -> Architecture:
    """With as many rows in each set as the behaviour has, if it has the same sets."""
    if not (layout := architecture.set_layout).sets:
        return architecture
    offered, rows = dict(walk(behavior.observation_space)), []
    paths = [path for path, _ in walk(architecture.observation_space)]
    for own in layout.sets:
        if not (leaf := offered.get(paths[own.leaves[0][0]])) or not leaf.shape:
            return architecture
        rows.append(leaf.shape[0])
    if layout.pointer is None or not layout.sets[layout.pointer.target].is_packed:
        return architecture.resized(rows)
    more = mask_size(behavior.action_space) - mask_size(architecture.action_space)
    return architecture.resized(rows, layout.pointer.rows + more)


def view_for(architecture: Architecture, behavior: Behavior) -> Callable[[Leaves], Leaves]:
    """A function from the behaviour's observations to those that the policy acts on. They lack the
    keys that only its critic reads, and have the policy's own offsets."""
    wanted = dict(walk(architecture.deployed.observation_space))
    offered = list(walk(behavior.observation_space))
    kept = [(at, wanted[path], leaf) for at, (path, leaf) in enumerate(offered) if path in wanted]
    if len(kept) == len(offered) and all(own.offset == leaf.offset for _, own, leaf in kept):
        return lambda observation: observation
    return lambda observation: (
        *(restored_as(own, leaf, observation[at]) for at, own, leaf in kept),
        *observation[len(offered) :],  # Any mask.
    )


def check_same_behaviors(
    architectures: Mapping[str, Architecture], behaviors: Mapping[str, Behavior], env_name: str
) -> None:
    """Raise unless these policies can act in an environment with these behaviours."""
    if architectures.keys() != behaviors.keys():
        raise CanterError(
            f"The run has the policies {', '.join(architectures)}, but {env_name} needs "
            f"{', '.join(behaviors)}. Give both environments the same agents."
        )
    for name, behavior in behaviors.items():
        check_spaces(architectures[name], behavior, env_name, to_act=True)


def lacking_policies(env_name: str, behaviors: Iterable[str]) -> CanterError:
    return CanterError(
        f"{env_name} needs a policy for each of {', '.join(behaviors)}. Pass a dict of them, "
        "such as run.policies, or {name: canter.load(run_dir, name=name), ...}."
    )


def _input_form(space: Space) -> list[Any]:
    """What must match for a policy to read an observation. A Box's bounds may differ, except for a
    Unity camera, whose bounds (255 with compression, none without) show its pixels' scale."""
    return [
        (
            path,
            leaf.kind,
            leaf.shape,
            leaf.element and _input_form(leaf.element),
            (leaf.kind == "choice" or leaf.sensor) and (leaf.low, leaf.high),
        )
        for path, leaf in walk(space)
    ]


def _action_form(space: Space) -> list[Any]:
    return [(path, leaf.kind, leaf.shape, leaf.low, leaf.high) for path, leaf in walk(space)]
