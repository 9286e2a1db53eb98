"""The policies of rivals who see the same thing, which act as one policy that knows its seat."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

from canter.errors import CanterError
from canter.policy.policy import Policy


class PolicyByAgent(Mapping[str, Policy]):
    """Has the methods of a `Policy`, for which `agent_id` must be an agent's name. It is also a
    mapping from names to policies, as a run's `policies` is."""

    def __init__(
        self, policies: Mapping[str, Policy], members: Mapping[str, Sequence[str]]
    ) -> None:
        self._policies = policies
        self._by_agent = {agent: policies[name] for name in policies for agent in members[name]}

    def __getitem__(self, name: str) -> Policy:
        return self._policies[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._policies)

    def __len__(self) -> int:
        return len(self._policies)

    @property
    def deterministic(self) -> bool:
        return all(policy.deterministic for policy in self.values())

    def act(self, observation: Any, *, agent_id: Hashable = None, **options: Any) -> Any:
        return self.of_agent(agent_id).act(observation, agent_id=agent_id, **options)

    def act_batch(self, observations: Any, **options: Any) -> Any:
        return self.of_agent(None).act_batch(observations, **options)

    def probabilities(self, observation: Any, *, agent_id: Hashable = None, **options: Any) -> Any:
        return self.of_agent(agent_id).probabilities(observation, agent_id=agent_id, **options)

    def value(self, observation: Any, *, agent_id: Hashable = None, **options: Any) -> float:
        return self.of_agent(agent_id).value(observation, agent_id=agent_id, **options)

    def reset(self, *, agent_id: Hashable | None = None, seed: int | None = None) -> None:
        for index, policy in enumerate(self.values()):  # Rivals must not draw the same numbers.
            own = seed if seed is None else seed * len(self) + index
            policy.reset(agent_id=agent_id, seed=own)

    def of_agent(self, agent_id: Hashable) -> Policy:
        """The policy of this agent's team."""
        if agent_id is None or str(agent_id) not in self._by_agent:
            raise CanterError(
                "Each team of this game has a policy of its own. Say who is acting, with agent_id= "
                f"one of {', '.join(self._by_agent)}, or load one team's policy with name=."
            )
        return self._by_agent[str(agent_id)]
