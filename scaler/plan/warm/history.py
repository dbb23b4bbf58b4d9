"""Remembers what a ScaledJob has seen, so that its spares can be forecast.

A forecast needs to know when builds came, and how long agents took to come online. It also needs to
know when nobody was looking: three hours in which the scaler was down are not three quiet hours.
"""

from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from scaler.plan.scaled_job import silent_after
from scaler.plan.warm.schedule import DAY, QUARTER, WEEK

KEPT_SECONDS = 3 * WEEK
MOST_ARRIVALS = 30_000
MOST_STARTS = 32
_TOLERATED_SECONDS = 300
"""A quarter of an hour still counts if the pool went unread for no more than this much of it."""
_ITEM = array("I").itemsize


class History(Struct, frozen=True, gc=False):
    since: float
    """Every build that was seen after this is here."""
    packed: bytes = b""
    """The arrivals, at four bytes each."""
    newest: float = 0
    """The exact time of the last arrival."""
    starts: tuple[float, ...] = ()
    """For its latest Jobs, the seconds from their creation to their agents being online."""
    last_read_at: float = 0
    """When a poll of the ScaledJob last read its pool."""
    packed_unobserved: bytes = b""
    inherited_until: float = 0
    """An earlier leader has counted the pool's builds up to this time. This is not stored."""

    @property
    def arrivals(self) -> Sequence[int]:
        """In whole seconds, oldest first."""
        return memoryview(self.packed).cast("I")

    @property
    def unobserved(self) -> Sequence[int]:
        """The start of each quarter of an hour in which the pool was not read, oldest first."""
        return memoryview(self.packed_unobserved).cast("I")

    @property
    def observed_until(self) -> float:
        return max(self.since, self.last_read_at)

    def is_expired(self, now: float) -> bool:
        """Return whether everything in the history is too old to be used."""
        return now - max(self.observed_until, self.newest) > KEPT_SECONDS

    def observed_seconds(self, start: float, end: float) -> float:
        """Return the time from `start` to `end`, less the unobserved quarters that begin in it."""
        unobserved = self.unobserved
        quarters = bisect_left(unobserved, end) - bisect_left(unobserved, start)
        return end - start - quarters * QUARTER

    def adding(self, arrivals: Sequence[float], starts: Sequence[float], now: float) -> "History":
        """Add new builds and start times, and drop what is too old."""
        # Azure's clock may be a little ahead. A time far in the future is wrong, and may not fit.
        new = [at for at in arrivals if self.since < at < now + DAY]
        history = replace(self, starts=(*self.starts, *starts)[-MOST_STARTS:]) if starts else self
        if new:
            # A build that was first seen when it had finished belongs before younger ones.
            first = bisect_left(self.arrivals, min(new))
            packed = self.packed[: first * _ITEM] + pack(sorted([*self.arrivals[first:], *new]))
            history = replace(history, packed=packed, newest=max(self.newest, *new))
        if now - self.since > KEPT_SECONDS + DAY:
            history = history.from_time(now - KEPT_SECONDS)
        return history._within_limit()

    def with_reading(self, at: float, polling_interval: int) -> "History":
        """Note that the pool was read. If polls were missed before, that time was unobserved."""
        if at <= self.observed_until:
            return self
        unobserved = self.packed_unobserved
        if at > silent_after(self.observed_until, polling_interval):
            missed = _quarters_between(self.observed_until, at)
            unobserved = pack(sorted({*self.unobserved, *missed}))
        return replace(self, last_read_at=at, packed_unobserved=unobserved)

    def from_time(self, since: float) -> "History":
        first_arrival = bisect_left(self.arrivals, since)
        first_quarter = bisect_left(self.unobserved, since - since % QUARTER)
        return replace(
            self,
            since=max(self.since, since),
            packed=self.packed[first_arrival * _ITEM :],
            packed_unobserved=self.packed_unobserved[first_quarter * _ITEM :],
        )

    def merged_with(self, other: "History") -> "History":
        """Combine two histories of one ScaledJob, such as the stored one and the one in memory.

        They may overlap. Where one has two builds in some second and the other has three, the
        result has three, so merging the same history again changes nothing.
        """
        older, newer = sorted((self, other), key=lambda history: history.since)
        overlap = bisect_left(older.arrivals, int(newer.since))
        builds = Counter(older.arrivals[overlap:]) | Counter(newer.arrivals)

        between = _quarters_between(older.observed_until, newer.since)
        unobserved = (
            quarter
            for quarter in {*older.unobserved, *between, *newer.unobserved}
            if not older._has_observed(quarter) and not newer._has_observed(quarter)
        )

        read_last = max(newer, older, key=lambda history: history.observed_until)
        starts = read_last.starts
        if older.observed_until <= newer.since:
            starts = (*older.starts, *newer.starts)[-MOST_STARTS:]

        return History(
            since=older.since,
            packed=older.packed[: overlap * _ITEM] + pack(sorted(builds.elements())),
            newest=max(older.newest, newer.newest),
            starts=starts,
            last_read_at=read_last.observed_until,
            packed_unobserved=pack(sorted(unobserved)),
            inherited_until=max(older.inherited_until, newer.inherited_until),
        )._within_limit()

    def _has_observed(self, quarter: int) -> bool:
        covered = min(self.observed_until, quarter + QUARTER) - max(self.since, quarter)
        is_covered = covered >= QUARTER - _TOLERATED_SECONDS
        return is_covered and self.observed_seconds(quarter, quarter + QUARTER) > 0

    def _within_limit(self) -> "History":
        if len(self.arrivals) > MOST_ARRIVALS:
            return self.from_time(self.arrivals[-MOST_ARRIVALS * 9 // 10])
        return self


def pack(times: Iterable[float]) -> bytes:
    return array("I", map(int, times)).tobytes()


def _quarters_between(start: float, end: float) -> list[int]:
    """Return the quarters of an hour that lose more than five minutes to this outage."""
    start = max(start, end - KEPT_SECONDS - DAY)
    return [
        quarter
        for quarter in range(int(start - start % QUARTER), int(end), QUARTER)
        if min(end, quarter + QUARTER) - max(start, quarter) > _TOLERATED_SECONDS
    ]
