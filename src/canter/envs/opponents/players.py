"""Fixed players: one that acts at random, a policy, and a function of the user's."""

import inspect
import reprlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from canter.envs.contract import DEFAULT_BEHAVIOR, Behavior
from canter.envs.fitting import check_spaces, sized_for, view_for
from canter.envs.translation import Translation
from canter.envs.user_code.importing import find_function
from canter.errors import CanterError
from canter.policy.actions import ActionWriter
from canter.policy.architecture import Architecture
from canter.policy.arrays import Parameters, take
from canter.policy.batching import as_given, stack
from canter.policy.heads import FreeStd
from canter.policy.masks import check_something_allowed
from canter.policy.player import Player
from canter.policy.spaces import Leaf, Leaves, Space, assemble, leaves_of


class Mover:
    """Acts for some agents of one behaviour."""

    def act(self, agents: np.ndarray, observation: Leaves) -> Leaves:
        raise NotImplementedError

    def end_episodes(self, agents: Iterable[int]) -> None:
        """Forget what these agents have seen."""


class FixedPlayer(Protocol):
    """Describes a player, in a form that can be sent to a worker."""

    def mover(self, name: str, behavior: Behavior, rng: np.random.Generator) -> Mover: ...


class RandomPlayer:
    def mover(self, name: str, behavior: Behavior, rng: np.random.Generator) -> Mover:
        return RandomMover(behavior, rng)


@dataclass(frozen=True)
class PolicyPlayer:
    # By behaviour: an architecture, its weights, and whether it takes the likeliest action.
    policies: Mapping[str, tuple[Architecture, Parameters, bool]]
    role: str = "opponent"  # The setting that named it, for messages.

    def mover(self, name: str, behavior: Behavior, rng: np.random.Generator) -> Mover:
        own = self.policies.get(name) or self.policies.get(DEFAULT_BEHAVIOR)  # That has no name.
        if own is None:
            wanted = "these agents" if name == DEFAULT_BEHAVIOR else name
            raise CanterError(
                f"The {self.role} has policies for {', '.join(self.policies)}, but none for "
                f"{wanted}. Give a run that was trained on this environment."
            )
        architecture, weights, deterministic = own
        try:
            weights = architecture.deployed_weights(weights)
            return policy_mover(
                architecture, weights, deterministic, behavior, rng, "this environment"
            )
        except CanterError as error:
            raise CanterError(f"{self.role}: {error}") from None


@dataclass(frozen=True)
class FunctionPlayer:
    function: Callable[..., Any] | str  # By name if it has one, since a worker must import it.
    role: str = "opponent"

    def mover(self, name: str, behavior: Behavior, rng: np.random.Generator) -> Mover:
        return _FunctionMover(find_function(self.function, self.role)[0], behavior, self.role)


class RandomMover(Mover):
    """Chooses evenly among the actions that a mask allows."""

    def __init__(self, behavior: Behavior, rng: np.random.Generator) -> None:
        self._head, self._rng = FreeStd(ActionWriter(behavior.action_space)), rng
        self._reader = behavior.reader()

    def act(self, agents: np.ndarray, observation: Leaves) -> Leaves:
        head, count = self._head, len(agents)
        if (mask := self._reader.allowed(observation)) is not None:
            check_something_allowed(head.actions.branches, mask, self._reader.layout.pointer_start)
        outputs = np.zeros((count, head.columns[-1].stop), np.float32)
        even = head.read({"log_std": np.zeros(1, np.float32)}, outputs, mask)
        noise = self._rng.standard_normal((count, head.noise_size), np.float32)
        written = head.actions.write(head.uniform_sample(even, noise))
        return tuple(map(self._evened, head.actions.leaves, written))

    def _evened(self, leaf: Leaf, values: np.ndarray) -> np.ndarray:
        """Rounding would give the two ends of a range of whole numbers half their share."""
        if leaf.kind != "box" or not leaf.is_whole or np.abs(leaf.bounds).max() >= 2**53:
            return values
        drawn = self._rng.integers(*leaf.bounds, (len(values), leaf.size), endpoint=True)
        return drawn.astype(values.dtype).reshape(values.shape)


def policy_mover(
    architecture: Architecture,
    deployed_weights: Parameters,
    deterministic: bool,
    behavior: Behavior,
    rng: np.random.Generator,
    env_name: str,
) -> Mover:
    """Raises unless the policy fits the behaviour."""
    if architecture.columns:
        logged = Behavior(architecture.observation_space, architecture.action_space, False)
        own = Translation(logged, architecture.columns, behavior)
        if architecture.separate_mask and not (
            behavior.separate_mask or behavior.reader().mask_parts
        ):
            raise CanterError(f"The logs have masks, and {env_name} gives none. Have it give them.")
        return PolicyMover(
            Player(architecture, deployed_weights, rng), own.observation, deterministic, own.action
        )
    check_spaces(architecture, behavior, env_name, to_act=True)
    architecture = sized_for(architecture, behavior)
    player = Player(architecture.deployed, deployed_weights, rng)
    return PolicyMover(player, view_for(architecture, behavior), deterministic)


class PolicyMover(Mover):
    def __init__(
        self,
        player: Player,
        view: Callable[[Leaves], Leaves],
        deterministic: bool,
        translate: Callable[[Leaves], Leaves] = lambda action: action,
    ) -> None:
        self._player, self._view, self._deterministic = player, view, deterministic
        self._translate = translate

    def act(self, agents: np.ndarray, observation: Leaves) -> Leaves:
        return self._translate(self._player.holding(agents, self._view(observation), self._decide))

    def _decide(self, agents: Any, observation: Leaves) -> Leaves:
        return self._player.act(agents, observation, self._deterministic)[1]

    def end_episodes(self, agents: Iterable[int]) -> None:
        self._player.memory.end_episodes(agents)


class _FunctionMover(Mover):
    def __init__(self, function: Callable[..., Any], behavior: Behavior, role: str) -> None:
        self._role = role
        self._function, self._behavior, self._reader = function, behavior, behavior.reader()
        if isinstance(function, type):
            name = function.__name__
            raise CanterError(
                f"The {role} is the class {name}. Give an instance of it: write `player = "
                f"{name}()` in its file, and name that, as in rule.py:player."
            )
        signature = inspect.signature(function)
        self._takes_mask = "mask" in signature.parameters
        try:
            signature.bind(None, **{"mask": None} if self._takes_mask else {})
        except TypeError:
            raise CanterError(
                f"The {role} must take one observation, and may also take mask=. This one takes "
                f"{signature}."
            ) from None

    def act(self, agents: np.ndarray, observation: Leaves) -> Leaves:
        space, masks = self._behavior.observation_space, self._reader.mask(observation)
        actions = []
        for row in range(len(agents)):
            pairs = zip(leaves_of(space), take(observation, row), strict=False)
            seen = assemble(space, (as_given(leaf, values) for leaf, values in pairs))
            mask = None if masks is None else masks[row].copy()
            action = self._function(seen, mask=mask) if self._takes_mask else self._function(seen)
            actions.append(
                checked_action(
                    self._behavior.action_space,
                    action,
                    None if masks is None else masks[row],
                    f"The {self._role} chose",
                )
            )
        return tuple(map(np.concatenate, zip(*actions, strict=True)))


def checked_action(space: Space, action: Any, mask: np.ndarray | None, subject: str) -> Leaves:
    """The action, as a batch of one."""
    problem = f"{subject} {reprlib.repr(action)}"
    outside = CanterError(f"{problem}, which is not in {space}. Give one such action.")
    try:
        leaves = stack(space, [action])
    except CanterError:
        raise outside from None
    chosen, start = [], 0
    for leaf, values in zip(leaves_of(space), leaves, strict=True):
        (low, high), values = leaf.bounds, values.reshape(-1)
        if not ((values >= low.astype(np.float32)) & (values <= high.astype(np.float32))).all():
            raise outside
        for count, index in (
            zip(leaf.counts, values - low, strict=True) if leaf.kind == "choice" else ()
        ):
            chosen.append(start + int(index))
            start += count
    if mask is not None and not mask[chosen].all():
        raise CanterError(f"{problem}, which its mask forbids. Have it keep to the mask.")
    return tuple(map(_within_bounds, leaves_of(space), leaves))


def _within_bounds(leaf: Leaf, values: np.ndarray) -> np.ndarray:
    """A float64 action that is at its bound may have passed that, by being rounded to float32."""
    values = values.astype(leaf.dtype)
    if leaf.dtype != "float64":
        return values
    return values.reshape(1, -1).clip(*leaf.bounds).reshape(values.shape)
