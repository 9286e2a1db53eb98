"""EnvPool's C++ version of a Gymnasium environment, with the Gymnasium version's spaces."""

import importlib.util
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from canter.envs.adapters.atari import is_atari
from canter.envs.adapters.vector import VectorEnvironment
from canter.envs.reading import Reading
from canter.envs.source import Source
from canter.errors import CanterError, missing_extra

_BOOKKEEPING = ("env_id", "players", "elapsed_step", "reward", "terminated")  # In its info.


class EnvPoolEnvironment(VectorEnvironment):
    def __init__(self, source: Source, copies: int, reading: Reading) -> None:
        self._pool = _Pool(source, copies)
        super().__init__(self._pool, owned=True, reading=reading)
        self.time_limit = self._pool.time_limit

    def _reset(self, seeds: Sequence[int]) -> tuple[Any, Mapping[str, Any]]:
        return self._pool.start(seeds)


class _Pool(VectorEnv):
    """EnvPool takes seeds only when it is made, so it is made at the first reset."""

    autoreset_mode = AutoresetMode.NEXT_STEP

    def __init__(self, source: Source, copies: int) -> None:
        if importlib.util.find_spec("envpool") is None:
            raise missing_extra("--env-backend envpool", "envpool")
        import envpool

        self._id, self._options = _translate(source)
        if self._id not in envpool.list_all_envs():
            raise CanterError(f"EnvPool has no {source.name}. Leave out env_backend.")
        try:
            config = envpool.make_spec(self._id, **self._options).config
        except (TypeError, ValueError, KeyError) as error:
            raise CanterError(
                f"EnvPool's {self._id} does not take these env options ({error}). Leave them out, "
                "or use --env-backend gymnasium."
            ) from None
        with source.make() as real:
            self.single_observation_space = real.observation_space
            self.single_action_space = real.action_space
        self.num_envs, self.time_limit = copies, config.max_episode_steps
        self._envs: Any = None

    def start(self, seeds: Sequence[int]) -> tuple[Any, dict[str, Any]]:
        import envpool

        self.close_extras()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*precision lowered")  # About its unused spaces.
            self._envs = envpool.make_gymnasium(
                self._id, num_envs=self.num_envs, seed=list(seeds), **self._options
            )
            return self._shaped(self._envs.reset()[0]), {}

    def step(self, actions: Any) -> Any:
        observations, reward, terminated, truncated, info = self._envs.step(actions)
        of_task = {key: own for key, own in info.items() if key not in _BOOKKEEPING}
        return self._shaped(observations), reward, terminated, truncated, of_task

    def close_extras(self, **options: Any) -> None:
        if self._envs is not None:
            self._envs.close()

    def _shaped(self, observations: Any) -> Any:
        shape = self.single_observation_space.shape
        if shape is None or np.size(observations) != self.num_envs * np.prod(shape):
            raise CanterError(
                f"EnvPool's {self._id} does not give the observations that Gymnasium's does, so a "
                "policy would not carry over. Use --env-backend gymnasium."
            )
        return observations.reshape(-1, *shape)


def _translate(source: Source) -> tuple[str, dict[str, Any]]:
    """EnvPool's id and options for the same task."""
    options = dict(source.options)
    if source.max_episode_steps:
        options["max_episode_steps"] = source.max_episode_steps
    if source.id is None or not is_atari(source.id):
        return source.id or "", options
    spec = gymnasium.spec(source.id)
    game = spec.kwargs["game"].title().replace("_", "")
    sticky = spec.kwargs.get("repeat_action_probability", 0.0)
    return f"{game}-v5", {"stack_num": 1, "repeat_action_probability": sticky, **options}
