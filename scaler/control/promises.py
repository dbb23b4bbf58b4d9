"""The Jobs that answers imply, until the watch shows them."""

PROMISE_SECONDS = 15
REFILL_SECONDS = 2
"""KEDA counts Jobs just after an answer, and replaces one that has ended in between."""
BROKEN_SECONDS = 60


class Promises:
    """For one ScaledJob. `seen` is always the number of its Jobs that have ever appeared."""

    def __init__(self) -> None:
        self._open: list[tuple[int, float]] = []
        self._levels: list[tuple[int, float]] = []
        self._owed: tuple[int, float] | None = None
        self._broken_at: float | None = None

    def make(self, level: int, new_jobs: int, seen: int, now: float) -> None:
        self._levels = [*_outlasting(self._levels, level, now), (level, now + REFILL_SECONDS)]
        if self._owed and self._owed[0] != seen:
            self._owed = self._broken_at = None
        if self._broken_at is not None:
            if now < self._broken_at + BROKEN_SECONDS:
                return
            self._owed = self._broken_at = None
        if new_jobs <= 0:
            self._owed = None
            return
        until = seen + new_jobs
        self._open = [*_outlasting(self._open, until, now), (until, now + PROMISE_SECONDS)]
        self._owed = self._owed or (seen, now)
        if now - self._owed[1] >= PROMISE_SECONDS:
            self._broken_at = now + REFILL_SECONDS

    def outstanding(self, seen: int, now: float) -> int:
        if self.broken(seen, now):
            return 0
        return max(0, _highest(self._open, now) - seen)

    def refill_to(self, now: float) -> int:
        return _highest(self._levels, now)

    def broken(self, seen: int, now: float) -> bool:
        """Whether KEDA was asked for Jobs again and again and made none, as under a quota."""
        if self._broken_at is None or self._owed is None or self._owed[0] != seen:
            return False
        return 0 <= now - self._broken_at < BROKEN_SECONDS


def _outlasting(
    entries: list[tuple[int, float]], newest: int, now: float
) -> list[tuple[int, float]]:
    return [(value, end) for value, end in entries if end > now and value > newest]


def _highest(entries: list[tuple[int, float]], now: float) -> int:
    return next((value for value, end in entries if end > now), 0)
