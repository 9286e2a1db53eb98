"""The error for a message that cannot be read. It needs no protobuf."""

from canter.errors import CanterError


class MalformedError(CanterError):
    def __init__(self, problem: str) -> None:
        self.problem = problem
        super().__init__(
            f"The game sent a malformed message: {problem}. Check its custom sensors and side "
            "channels, and that it is an ML-Agents game."
        )
