"""One game, built or in the Editor: its handshake, its exchanges, and what can go wrong in them."""

import time
from pathlib import Path
from typing import Any

from canter.envs.unity import messages
from canter.envs.unity.malformed import MalformedError
from canter.envs.unity.process import GameProcess, find_executable
from canter.envs.unity.server import BusyPortError, Server
from canter.envs.unity.settings import EngineSettings, EnvSettings
from canter.errors import CanterError
from canter.system.console import Console

MOST_REQUEST_BYTES = 2**28
MOST_REPLY_BYTES = 2**22  # Unity's own limit.
_POLL_SECONDS = 0.1
_SECONDS_TO_QUIT = 10.0
_SECONDS_OF_A_PAUSE = 5.0


class GameLostError(CanterError):
    """A running game has crashed, quit or hung. A build may be started again."""


class Game:
    def __init__(
        self, index: int, env: EnvSettings, engine: EngineSettings, logs: Path, console: Console
    ) -> None:
        self.index, self._env, self._console = index, env, console
        self._executable = find_executable(env.env_path) if env.env_path else None
        self.is_editor = self._executable is None
        self.name = "The game" if env.num_envs == 1 else f"Game {index}"
        self.name = "The Editor" if self.is_editor else self.name
        self.has_graphics = not (engine.no_graphics or (engine.no_graphics_monitor and index))
        self._log = logs / f"Player-{index}.log"
        self._server: Server | None = None
        self._process: GameProcess | None = None
        self.package_version, self.has_stepped = "", False

    def launch(self) -> None:
        """Open the server, and then start the game, since Unity tries to connect only once."""
        env, self.has_stepped = self._env, False
        port = env.editor_port if self.is_editor else env.base_port and env.base_port + self.index
        try:
            self._server = server = Server(port)
        except BusyPortError as error:
            way_out = "Stop it, or leave out --base-port to get free ports."
            if self.is_editor:
                way_out = "Stop it, or set another port in Project Settings and as --editor-port."
            raise CanterError(f"{error} Another trainer may be using it. {way_out}") from None
        if self._executable is None:
            self._console.say(f"Listening on port {server.port}. Press Play in the Unity Editor.")
        else:
            self._process = GameProcess(
                self._executable, server.port, self.has_graphics, self._log, env.env_args or ()
            )

    def greet(self, seed: int, first: Any = None) -> None:
        """Do the handshake. `first` is the game's opening message, if it has already arrived."""
        first = first or self._wait(self._env.timeout_wait)
        if first is None:
            raise self._never_connected()
        protocol = first.output.initialization.communication_version
        if not protocol:
            raise MalformedError("its first call has no protocol version")
        package = first.output.initialization.package_version
        if self.package_version not in ("", package):  # Sensors and models assume the first.
            raise CanterError(
                f"{self.name} has come back with ML-Agents package {package}, in place of "
                f"{self.package_version}. Resume the run to train with the new package."
            )
        self.package_version = package
        if protocol.split(".")[0] != messages.PROTOCOL_VERSION.split(".")[0]:
            raise CanterError(
                f"{self.name} speaks version {protocol!r} of the ML-Agents protocol (package "
                f"{self.package_version!r}), and Canter speaks {messages.PROTOCOL_VERSION}. Use "
                "com.unity.ml-agents 1.0 to 4.x in the game, or a newer Canter."
            )
        self.send(messages.greeting(seed % 2**31, self._env.num_areas))
        if self._wait(self._env.timeout_wait) is None:
            raise CanterError(f"{self.name} broke off the handshake.{self._end_of_log()}")

    def send(self, message: Any) -> None:
        reply = message.SerializeToString()
        if len(reply) >= MOST_REPLY_BYTES:
            raise CanterError(
                f"The actions of one step take {len(reply) / 2**20:.1f} MiB, and Unity accepts 4. "
                "Put fewer agents in the scene, and run more copies with --num-envs."
            )
        assert self._server
        self._server.answer(reply)

    def receive(self) -> Any:
        """The next step's message, or a new handshake's first if the Editor was restarted."""
        seconds = self._env.timeout_wait
        if self.is_editor and self.has_stepped:
            message = self._wait(_SECONDS_OF_A_PAUSE)
            if message is None:
                self._console.say(
                    "Waiting for the Editor, which seems paused. Ctrl-C saves and stops."
                )
            return message or self._wait(float("inf"))
        if (message := self._wait(seconds)) is not None:
            self.has_stepped = True
            return message
        if self.has_stepped:
            raise GameLostError(
                f"{self.name} hung: it sent nothing for {seconds:g} s. Raise --timeout-wait if it "
                f"is just slow, or if its agents rest for that long.{self._end_of_log()}"
            )
        if_paused = " Or, if it is paused, raise --timeout-wait." if self.is_editor else ""
        raise CanterError(
            f"{self.name} connected, but no agent asked for a decision in {seconds:g} s. Give each "
            "agent a Decision Requester, or call RequestDecision, and set its Behavior Type to "
            f"Default.{if_paused}{self._end_of_log()}"
        )

    def say_goodbye(self) -> None:
        if self._server is not None:
            self._server.say_goodbye()

    def close(self) -> None:
        server, player, self._server, self._process = self._server, self._process, None, None
        if server is None:
            return
        was_told = False
        try:
            seconds = 1.0 if self.has_stepped else 0.1
            was_told = server.say_goodbye(0.0 if player and player.ending() else seconds)
        finally:
            try:
                if player is not None:
                    player.stop(min(self._env.timeout_wait, _SECONDS_TO_QUIT) if was_told else 0)
            finally:
                server.close()

    def _wait(self, seconds: float) -> Any:
        """The game's next message, or None if there is none within `seconds`."""
        assert self._server
        while (request := self._server.receive(_POLL_SECONDS)) is None:
            if self._process and (ending := self._process.ending()):
                raise self._ended(ending)
            # Count polls, not clock time, so that a laptop's sleep or Ctrl-Z is not seen as a hang.
            if (seconds := seconds - _POLL_SECONDS) <= 0:
                return None
        if len(request) > MOST_REQUEST_BYTES:
            raise CanterError(
                f"{self.name} sent {len(request) / 2**20:,.0f} MiB in one step, and Canter accepts "
                f"{MOST_REQUEST_BYTES / 2**20:,.0f}. Use PNG compression, smaller cameras or fewer "
                "agents in the scene."
            )
        message = messages.parse(request)
        if message.header.status == messages.CLOSE:
            self._server.answer(messages.CLOSING)
            if self._process is not None:
                time.sleep(0.2)  # For the last lines of its log.
            raise self._ended("left Play mode" if self.is_editor else "quit")
        return message

    def _ended(self, how: str) -> CanterError:
        if self.has_stepped:
            return GameLostError(f"{self.name} {how}.{self._end_of_log()}")
        return CanterError(f"{self.name} {how} before its first step.{self._end_of_log()}")

    def _never_connected(self) -> CanterError:
        assert self._server
        problem = f"{self.name} never connected to port {self._server.port}"
        advice = "Start Canter first, and then press Play." if self.is_editor else ""
        return CanterError(
            f"{problem} in {self._env.timeout_wait:g} s. "
            f"{advice or 'Raise --timeout-wait if it is slow to load.'} Check that the first scene "
            "has an Agent, and that no proxy stands in for localhost (no_proxy)."
            + self._end_of_log()
        )

    def _end_of_log(self) -> str:
        return self._process.end_of_log() if self._process else ""
