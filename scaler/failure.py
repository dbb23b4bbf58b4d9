"""The one error that crosses layers. Its message is written for users and holds no secret."""

from enum import Enum, auto


class ErrorKind(Enum):
    INVALID = auto()
    """The trigger's metadata is wrong."""
    UNFIT = auto()
    """The metadata is valid, but the ScaledJob or the server is not set up for it."""
    UNAUTHENTICATED = auto()
    FORBIDDEN = auto()
    NOT_FOUND = auto()
    TOO_LARGE = auto()
    THROTTLED = auto()
    TIMEOUT = auto()
    UNAVAILABLE = auto()
    INTERNAL = auto()

    @property
    def is_transient(self) -> bool:
        """Whether it may end by itself, so that the last good reading is still worth serving."""
        return self in (ErrorKind.THROTTLED, ErrorKind.TIMEOUT, ErrorKind.UNAVAILABLE)


class Failure(Exception):
    def __init__(self, kind: ErrorKind, message: str) -> None:
        super().__init__(message)
        self.kind = kind
        self.message = message

    def copy(self) -> "Failure":
        """A copy to raise. Raising one instance many times would grow its traceback without end."""
        return Failure(self.kind, self.message)
