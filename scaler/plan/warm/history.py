"""When a ScaledJob's builds came, and how long its agents took to come online."""

from array import array
from bisect import bisect_left
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from scaler.plan.warm.schedule import DAY, WEEK

KEPT_SECONDS = 3 * WEEK
MOST_ARRIVALS = 30_000
MOST_STARTS = 32
_ITEM = array("I").itemsize


class History(Struct, frozen=True, gc=False):
    since: float
    """Every build that was seen after this is here."""
    packed: bytes = b""
    """The arrivals, at four bytes each."""
    newest: float = 0
    """The exact time of the last arrival, by which the next ones are told from those that are here."""
    starts: tuple[float, ...] = ()
    """For its latest Jobs, the seconds from their creation to their agents being online."""

    @property
    def arrivals(self) -> Sequence[int]:
        """In whole seconds, oldest first."""
        return memoryview(self.packed).cast("I")

    def adding(self, arrivals: Sequence[float], starts: Sequence[float], now: float) -> "History":
        new = sorted(at for at in arrivals if at > max(self.newest, self.since))
        history = replace(self, starts=(*self.starts, *starts)[-MOST_STARTS:]) if starts else self
        if new:
            history = replace(history, packed=self.packed + pack(new), newest=new[-1])
        if len(history.arrivals) > MOST_ARRIVALS:
            return history.from_time(history.arrivals[-MOST_ARRIVALS * 9 // 10])
        return (
            history.from_time(now - KEPT_SECONDS)
            if now - self.since > KEPT_SECONDS + DAY
            else history
        )

    def from_time(self, since: float) -> "History":
        first = bisect_left(self.arrivals, since)
        return replace(self, since=max(self.since, since), packed=self.packed[first * _ITEM :])

    def after(self, older: "History") -> "History":
        """With a stored history that could not be read at first."""
        before = older.packed[: bisect_left(older.arrivals, int(self.since)) * _ITEM]
        starts = (*older.starts, *self.starts)[-MOST_STARTS:]
        newest = max(older.newest, self.newest)
        return History(min(older.since, self.since), before + self.packed, newest, starts)


def pack(arrivals: Sequence[float]) -> bytes:
    return array("I", map(int, arrivals)).tobytes()
