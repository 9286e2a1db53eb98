"""Checks that an earlier run fits this one, to resume it or to start from its policies."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

from canter.config.config import tagged
from canter.config.declaration import Tag
from canter.envs.contract import Behavior
from canter.envs.fitting import check_spaces
from canter.errors import CanterError
from canter.learning.algorithm import Algorithm
from canter.learning.states import WarmStart
from canter.policy.architecture import Architecture
from canter.policy.policy import Policy
from canter.runs.checkpoints import read_checkpoint
from canter.runs.folder import RunFolder, Which, load
from canter.runs.policies import read_architecture


def read_warm_start(
    location: str,
    name: str,
    algorithm: Algorithm,
    behavior: Behavior,
    env_name: str,
    encoder: Any = None,
    which: Which = "best",
) -> WarmStart:
    """Read the weights, and the critics if saved, of the policy `name` in the run `location`."""
    folder = RunFolder.open(location)
    if name not in folder.policy_names and folder.record.get("by_agent"):
        raise CanterError(
            f"{location} has a policy for each of {', '.join(folder.policy_names)}, so a run that "
            "starts from it needs those too. Use the same teams, and leave out separate_policies."
        )
    name = folder.choose_policy(name if len(folder.policy_names) > 1 else None)
    policy = load(location, which, name=name, encoder=encoder)
    _check_fit(folder, policy._architecture, algorithm.architecture, behavior, env_name)
    learners: dict[str, Any] = {}
    with suppress(CanterError):  # The critics are optional: the policy is enough.
        checkpoint = read_checkpoint(folder, lambda _: None)
        learners = checkpoint["trainer"]["learners"] if checkpoint else {}
    if name in learners:
        return WarmStart(policy._weights, learners[name]["state"], gamma=policy.gamma)
    return start_from(policy, with_critic="imported" in folder.record)


def start_from(policy: Policy, with_critic: bool = True) -> WarmStart:
    """`with_critic` suits only an imported policy: a run saves its critic in another form."""
    critic = policy._critic if with_critic else None
    return WarmStart(policy._weights, {}, gamma=policy.gamma, critic=critic)


def earlier_architecture(location: str, name: str, which: Which) -> Architecture | None:
    """Of the policy that `read_warm_start` would read. It is None where that would raise."""
    folder = RunFolder.open(location)
    with suppress(CanterError):
        name = folder.choose_policy(name if len(folder.policy_names) > 1 else None)
    return read_architecture(folder.policy_file(name, which))


def check_same_policies(folder: RunFolder, names: Collection[str], env_name: str) -> None:
    if set(folder.policy_names) != set(names):
        raise CanterError(
            f"The run has the policies {', '.join(folder.policy_names)}, but {env_name} needs "
            f"{', '.join(names)}. Use the environment that it was trained on."
        )


def check_unchanged(
    folder: RunFolder, name: str, algorithm: Algorithm, behavior: Behavior, env_name: str
) -> None:
    # Resuming writes the policy again, so one that is missing or damaged is no obstacle.
    if saved := read_architecture(folder.policy_file(name, "last")):
        _check_fit(folder, saved, algorithm.architecture, behavior, env_name)


def _check_fit(
    folder: RunFolder,
    earlier: Architecture,
    wanted: Architecture,
    behavior: Behavior,
    env_name: str,
) -> None:
    check_spaces(earlier, behavior, env_name)
    if earlier.head != wanted.head:
        what = "algorithm"
        if not any(own.output.uses_tanh or own.output.gives_q_values for own in (earlier, wanted)):
            what = "state_dependent_std"
        raise CanterError(
            f"{folder.given_path} holds a policy from {folder.read_config().get('algo')}, whose "
            f"outputs this {what} cannot use. Use the same one."
        )
    if wanted.memory and not earlier.memory:
        raise CanterError(
            f"The policy in {folder.given_path} has no memory, and none can be added to it. Train "
            "a new one, or go on without memory."
        )
    for setting in tagged(Tag.SHAPES_POLICY):
        is_free = setting == "memory_size" and not wanted.memory
        if not is_free and getattr(earlier, setting) != getattr(wanted, setting):
            raise CanterError(
                f"The policy in {folder.given_path} has {setting} {getattr(earlier, setting)}, "
                f"which cannot change. Leave out {setting}, or put it back."
            )
    if earlier.observations.images != wanted.observations.images:
        raise CanterError(
            f"The policy in {folder.given_path} takes other parts of the observation for images "
            f"than it would in {env_name}. Give the spaces the dtypes and bounds that they had."
        )
