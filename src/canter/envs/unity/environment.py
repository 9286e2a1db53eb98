"""Copies of a Unity game, as streams of agents. They all step at once, each in its own process."""

import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from uuid import UUID

from canter.envs.contract import Behavior, Seat, Step
from canter.envs.unity import messages, side_channels
from canter.envs.unity.agents import ActionSpec, AgentTable, Return, Team
from canter.envs.unity.connection import Game, GameLostError
from canter.envs.unity.malformed import MalformedError
from canter.envs.unity.sensors import Sensor
from canter.envs.unity.settings import EngineSettings, EnvSettings
from canter.envs.unity.side_channels import Sampler, Statistic
from canter.errors import CanterError
from canter.policy.spaces import Leaves
from canter.system.console import Console, WarnOnce

_BLANK_STEPS_TO_WARN = 10


class UnityEnvironment:
    runs_freely = True
    time_limit: int | None = None

    def __init__(
        self,
        env: EnvSettings,
        engine: EngineSettings,
        parameters: Mapping[str, Sampler],
        console: Console,
        logs: Path | None = None,
    ) -> None:
        """The games start at the first reset. Without `logs`, their logs are deleted on close."""
        if env.env_path is None and env.num_envs > 1:
            raise CanterError("The Editor runs one game. For more copies, give a build with --env.")
        self.copies, self._env, self._engine, self._console = env.num_envs, env, engine, console
        self.behaviors: dict[str, Behavior] = {}
        self.agent_tables: dict[str, AgentTable] = {}
        self.on_statistic: Callable[[int, Statistic], None] = lambda game, statistic: None
        self.on_returns: Callable[[str, list[Return]], None] = lambda behavior, returns: None
        self._parameters = side_channels.parameter_frames(parameters)
        self._scratch = None if logs else tempfile.TemporaryDirectory(prefix="canter-unity-")
        folder = Path(self._scratch.name) if self._scratch else logs or Path()
        self._games = [Game(index, env, engine, folder, console) for index in range(self.copies)]
        self._seeds: Sequence[int] = ()
        self._specs: dict[str, ActionSpec] = {}  # By team key, such as "Striker?team=1".
        self._restarts: list[list[float]] = [[] for _ in self._games]  # When each game restarted.
        self._may_restart, self._must_reset, self._unsent = True, False, b""
        self._blank_steps: dict[tuple[str, int], int] = {}  # For cameras still blank so far.
        self._warn_once = WarnOnce(console.warn)

    def declared(self) -> Mapping[str, Behavior]:
        return self.behaviors

    def reset(self, seeds: Sequence[int], once: bool = False) -> Mapping[str, Step]:
        """With `once` a lost game is an error, since its episodes would be missing from a score."""
        self._may_restart = not once
        if not self._seeds:
            self._seeds = seeds
            for game in self._games:
                game.launch()
            for game in self._games:
                game.greet(seeds[game.index])
        for game in self._games:
            self._start_over(game)
        return self._receive()

    def step(self, actions: Mapping[str, Leaves]) -> Mapping[str, Step]:
        unsent, self._unsent = self._unsent, b""
        if self._must_reset:
            self._must_reset = False
            return self.reset(self._seeds)
        replies = [messages.reply(messages.STEP, unsent) for _ in self._games]
        for name, leaves in actions.items():
            for index, key, rows in self.agent_tables[name].write(leaves):
                replies[index].input.step.teams.add(key=key, value={"agents": rows})
        for game, reply in zip(self._games, replies, strict=True):
            game.send(reply)
        return self._receive()

    def seat(self, behavior: str, agent: int) -> Seat:
        return self.agent_tables[behavior].seat(agent)

    def set_parameters(self, parameters: Mapping[str, Sampler], reset: bool) -> None:
        """Send these with the next step. With `reset`, that step's actions get no outcome."""
        self._unsent = self._parameters = side_channels.parameter_frames(parameters)
        self._must_reset |= reset

    def call(self, method: str, /, *arguments: Any, **keywords: Any) -> list[Any]:
        raise CanterError(
            f"A Unity game has no methods in Python, so {method} cannot be called. For a "
            "curriculum, give environment_parameters to `canter unity`."
        )

    def close(self) -> None:
        with ExitStack() as closing:
            if self._scratch:
                closing.callback(self._scratch.cleanup)
            for game in self._games:
                closing.callback(game.close)
            for game in self._games:
                game.say_goodbye()  # Tell every game first, so that they quit in parallel.

    def _start_over(self, game: Game) -> None:
        """Reset a game. Unity sends no terminal entries and keeps its ids, so drop its agents."""
        for table in self.agent_tables.values():
            table.drop(game.index)
        frames = b"" if game.has_stepped else side_channels.engine_frames(self._engine)
        game.send(messages.reply(messages.RESET, frames + self._parameters))

    def _receive(self) -> dict[str, Step]:
        teams: dict[str, list[Team]] = defaultdict(list)
        for game in self._games:
            output = self._output_of(game)
            for brain in output.initialization.brains:
                self._note_spec(brain)
            for team in output.step.teams:
                if entries := team.value.agents:
                    name = team.key.partition("?")[0]  # Teams share one policy.
                    if team.key not in self._specs:
                        raise MalformedError(f"{team.key!r} has agents but never gave its actions")
                    if name not in self.agent_tables:
                        self._add_behavior(name, self._specs[team.key], entries[0], game)
                    teams[name].append(Team(game.index, team.key, entries))
            self._read_side_channels(game, output.step.side_channel)
        steps = {}
        for name in sorted(teams):  # The order of a map on the wire is not fixed.
            table = self.agent_tables[name]
            steps[name] = table.read(sorted(teams[name], key=lambda team: team[:2]))
            if table.returns:
                self.on_returns(name, table.returns)
        if self._blank_steps:
            self._watch_cameras(steps)
        return steps

    def _output_of(self, game: Game) -> Any:
        while True:
            first = None
            try:
                message = game.receive()
            except GameLostError as error:
                self._relaunch(game, error)
            else:
                if not message.output.initialization.communication_version or (
                    message.output.HasField("step")
                ):
                    return message.output
                if not game.is_editor:
                    raise MalformedError("it began a second handshake")
                self._console.say("The Editor has been started again. Training goes on.")
                first, game.has_stepped = message, False
                self._restarts[game.index].append(time.monotonic())
            # Another seed, or a game might play its way into the same crash.
            game.greet(self._seeds[game.index] + 10_007 * len(self._restarts[game.index]), first)
            self._start_over(game)

    def _relaunch(self, game: Game, error: GameLostError) -> None:
        if game.is_editor or not self._may_restart:
            raise error
        env, times, now = self._env, self._restarts[game.index], time.monotonic()
        recent = sum(now - then < env.restarts_rate_limit_period_s for then in times)
        if 0 <= env.max_lifetime_restarts <= len(times):
            limit = f"--max-lifetime-restarts is {env.max_lifetime_restarts}"
        elif 0 <= env.restarts_rate_limit_n <= recent:
            period = env.restarts_rate_limit_period_s
            limit = f"--restarts-rate-limit-n is {env.restarts_rate_limit_n} in {period:g} s"
        else:
            self._console.warn(f"{error}\nIt is being restarted, and training goes on.")
            times.append(now)
            game.close()
            game.launch()
            return
        raise CanterError(f"{error}\nIt is not restarted again, since {limit}.")

    def _note_spec(self, brain: Any) -> None:
        name, self._specs[brain.name] = brain.name.partition("?")[0], ActionSpec.of(brain)
        if len({spec for key, spec in self._specs.items() if key.partition("?")[0] == name}) > 1:
            raise CanterError(
                f"The teams of {name!r} share a policy, but have different actions. Give them "
                "different behaviour names."
            )

    def _add_behavior(self, name: str, spec: ActionSpec, entry: Any, game: Game) -> None:
        order = self._env.float_image_order
        sensors = [Sensor.describe(raw, game.package_version, order) for raw in entry.observations]
        self.agent_tables[name] = AgentTable(name, spec, sensors, self._warn_once)
        package = game.package_version or None
        self.behaviors[name] = self.agent_tables[name].behavior._replace(unity_package=package)
        for index, sensor in enumerate(sensors):
            if sensor.leaf.sensor == "image" and not self._games[-1].has_graphics:
                self._blank_steps[name, index] = 0

    def _read_side_channels(self, game: Game, data: bytes) -> None:
        for channel, payload in side_channels.read_frames(data):
            if channel == side_channels.STATISTICS:
                self.on_statistic(game.index, side_channels.read_statistic(payload))
            else:
                self._warn_once(
                    f"The game sends on a side channel of its own, {UUID(bytes_le=channel)}. "
                    "Canter skips those messages."
                )

    def _watch_cameras(self, steps: Mapping[str, Step]) -> None:
        for name, index in list(self._blank_steps):
            if name not in steps or (requests := steps[name].requests) is None:
                continue
            picture = requests.observation[index][-1]  # The last game never renders.
            self._blank_steps[name, index] += 1
            if (picture != picture[:, :1, :1]).any():
                del self._blank_steps[name, index]
            elif self._blank_steps[name, index] == _BLANK_STEPS_TO_WARN:
                del self._blank_steps[name, index]
                self._console.warn(
                    f"The images of {name!r} (observation {index}) are blank: Unity renders "
                    "nothing under --no-graphics. Leave that out, and on a server use xvfb-run."
                )
