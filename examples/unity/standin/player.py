"""The process: it reads its flags, dials the trainer, plays, and says why it stopped."""

import contextlib
import sys
from typing import NoReturn

from standin.academy import Academy, greet
from standin.connection import Connection
from standin.endings import Ending, Failure, idle
from standin.faults import Fault, Quitting
from standin.journal import Journal
from standin.options import Options, parse_options
from standin.scene import Game, Scene


def main(game_class: type[Game]) -> int:
    """Run a game as a build would, and return the exit status."""
    options = parse_options(sys.argv[1:], sys.modules[game_class.__module__].__doc__)
    return Player(game_class, options).run()


class Player:
    def __init__(self, game_class: type[Game], options: Options) -> None:
        self._game_class = game_class
        self._options = options
        self._journal = Journal(options.logfile, options.report)
        self._fault = Fault(options, self._journal)
        self._scene: Scene | None = None

    def run(self) -> int:
        self._journal.log(f"Stand-in player started: {' '.join(sys.argv)}")
        self._journal.report("start", argv=sys.argv)
        try:
            with contextlib.closing(Connection(self._port())) as connection:
                self._play(connection)
        except Ending as ending:
            self._explain(ending)
            return ending.status

    def _port(self) -> int:
        """The port to dial. A player that has none never returns."""
        if self._fault.strikes("exit"):
            raise Failure("the stand-in's scene failed to load")
        options = self._options
        port = options.editor_port if options.editor else options.mlagents_port
        if port is None or self._fault.strikes("never-connect"):
            self._journal.log("Playing without a trainer")
            idle()
        self._journal.log(f"Dialling 127.0.0.1:{port}")
        return port

    def _play(self, connection: Connection) -> NoReturn:
        self._scene = greet(connection, self._options, self._journal, self._fault)
        try:
            Academy(self._game_class(self._scene), connection, self._fault).run()
        except Quitting as quitting:
            # Unity blocks until the farewell is answered, whatever the answer is.
            with contextlib.suppress(Ending):
                connection.exchange(quitting.request)
            raise Ending("the game closed itself") from None

    def _explain(self, ending: Ending) -> None:
        line = f"Quitting with status {ending.status}: {ending}"
        exchanges = self._scene.exchanges if self._scene else 0
        self._journal.log(line)
        self._journal.report("quit", reason=str(ending), status=ending.status, exchanges=exchanges)
        if ending.status:
            print(line, file=sys.stderr)
