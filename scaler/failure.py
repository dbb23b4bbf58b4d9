"""The exception for every error that a user gets to see.

`Failure` is the only exception that one layer of the scaler raises for another layer to handle. Its
kind tells the code what went wrong. Its message ends up in events and logs, so the message is
written for users and must never contain a secret.
"""

from enum import Enum, auto


class ErrorKind(Enum):
    INVALID = auto()
    """The trigger's metadata is wrong."""
    MISCONFIGURED = auto()
    """The metadata is valid, but the ScaledJob or the server is not set up to use it."""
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
        """Return whether the error may go away by itself.

        During a transient error, the last good reading is still worth using.
        """
        return self in (ErrorKind.THROTTLED, ErrorKind.TIMEOUT, ErrorKind.UNAVAILABLE)


class Failure(Exception):
    def __init__(self, kind: ErrorKind, message: str) -> None:
        super().__init__(message)
        self.kind = kind
        self.message = message

    def copy(self) -> "Failure":
        """Return a copy, for raising a stored failure again.

        Every `raise` adds to an exception's traceback, so raising the same instance on every poll
        would leak memory.
        """
        return Failure(self.kind, self.message)
