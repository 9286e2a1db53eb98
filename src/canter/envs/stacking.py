"""Frame stacking, for any environment that keeps the contract."""

from collections.abc import Mapping, Sequence

from canter.envs.contract import Behavior, Environment, Step
from canter.policy.memory import FrameStacks
from canter.policy.spaces import Leaves, leaves_of


class FrameStacked:
    """Observations gain a first axis of frames. The behaviours still describe a single frame."""

    runs_freely = False

    def __init__(self, inner: Environment, counts: int | Mapping[str, int]) -> None:
        """`counts` is one number of frames, or one for each behaviour."""
        self._inner, self._counts = inner, counts
        self._stacks: dict[str, FrameStacks] = {}
        self.behaviors: Mapping[str, Behavior] = {}
        self.copies, self.time_limit = inner.copies, inner.time_limit

    def reset(self, seeds: Sequence[int], once: bool = False) -> Mapping[str, Step]:
        steps = self._inner.reset(seeds, once)
        self.behaviors = self._inner.behaviors
        for name, behavior in self.behaviors.items():
            count = self._counts if isinstance(self._counts, int) else self._counts[name]
            self._stacks[name] = FrameStacks(count, len(leaves_of(behavior.observation_space)))
        return {name: stack_step(self._stacks[name], step) for name, step in steps.items()}

    def step(self, actions: Mapping[str, Leaves]) -> Mapping[str, Step]:
        steps = self._inner.step(actions)
        return {name: stack_step(self._stacks[name], step) for name, step in steps.items()}

    def close(self) -> None:
        self._inner.close()


def stack_step(stacks: FrameStacks, step: Step) -> Step:
    outcomes, requests, withdrawn = step
    stacks.forget(withdrawn)
    if outcomes is not None:
        reached = stacks.peek(outcomes.agents.tolist(), outcomes.next_observation)
        stacks.forget(outcomes.agents[outcomes.terminated | outcomes.truncated].tolist())
        outcomes = outcomes._replace(next_observation=reached)
    if requests is not None:
        agents = requests.agents.tolist()
        requests = requests._replace(observation=stacks.peek(agents, requests.observation))
        stacks.keep(agents, requests.observation)
    return Step(outcomes, requests, withdrawn)
