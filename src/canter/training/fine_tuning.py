"""Starts a run from the policies of an earlier one."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from canter.algorithms.algorithm import Algorithm
from canter.config.settings import POLICY_SETTINGS
from canter.envs.contract import Behavior
from canter.errors import CanterError
from canter.runs.checkpoints import read_checkpoint
from canter.runs.folder import RunFolder, load
from canter.training.evaluation import check_spaces
from canter.training.states import HeadStart


def head_starts(
    location: str,
    algorithms: Mapping[str, Algorithm],
    behaviors: Mapping[str, Behavior],
    env_name: str,
    encoder: Any,
) -> dict[str, HeadStart]:
    folder = RunFolder.open(location)
    learners: dict[str, Any] = {}
    with suppress(CanterError):  # The critics are a help, but the policy alone will do.
        checkpoint = read_checkpoint(folder, lambda _: None)
        learners = checkpoint["trainer"]["learners"] if checkpoint else {}
    found = {}
    for name, algorithm in algorithms.items():
        earlier_name = folder.choose_policy(name if len(folder.policy_names) > 1 else None)
        policy = load(location, name=earlier_name, encoder=encoder)
        earlier, wanted = policy._architecture, algorithm.architecture
        check_spaces(earlier, behaviors[name], env_name)
        if earlier.head != wanted.head:
            raise CanterError(
                f"{location} holds a policy from {folder.read_config().get('algo')}, whose outputs "
                "this algorithm and its state_dependent_std cannot use. Use the same ones."
            )
        for setting in POLICY_SETTINGS:
            if getattr(earlier, setting) != getattr(wanted, setting):
                raise CanterError(
                    f"{location} has {setting} {getattr(earlier, setting)}, and a run that starts "
                    f"from it must too. Leave out {setting}."
                )
        found[name] = HeadStart(policy._weights, learners.get(earlier_name, {}).get("state", {}))
    return found
