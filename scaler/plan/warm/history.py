"""Remembers the builds of one ScaledJob for three weeks, so that its spares can be forecast.

A forecast needs to know when builds were queued, and how long agents took to come online. It also
needs to know when the pool was not read: three hours in which the scaler was down are not three quiet
hours. Such outages are recorded as whole quarters of an hour, which are called unobserved.

The history also holds what `prewarmNextStage` has learnt, so that both are stored together.
"""

from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from scaler.plan.next_stage.followers import RunsByStep, merged
from scaler.plan.scaled_job import polling_stopped_at
from scaler.plan.warm.schedule import DAY, QUARTER, WEEK

KEPT_SECONDS = 3 * WEEK
MAX_ARRIVALS = 30_000
MAX_START_TIMES = 32

_TOLERATED_OUTAGE_SECONDS = 300
"""A quarter of an hour still counts as observed if an outage took no more than this much of it."""

_BYTES_PER_TIME = array("I").itemsize


class History(Struct, frozen=True, gc=False):
    """The builds, start times and outages of one ScaledJob. Every change returns a new History."""

    since: float
    """The start of the history. It holds every build that was counted after this time."""
    packed: bytes = b""
    """`arrivals`, at four bytes each to save memory."""
    newest: float = 0
    """The exact time at which the latest build was queued."""
    starts: tuple[float, ...] = ()
    """For each of the latest Jobs, the seconds from its creation until its agent was online."""
    last_read_at: float = 0
    """The last time at which a poll of the ScaledJob read its pool."""
    packed_unobserved: bytes = b""
    """`unobserved`, at four bytes each."""
    packed_foreseen: bytes = b""
    """`foreseen`, at four bytes each."""
    followers: RunsByStep = {}
    inherited_until: float = 0
    """An earlier leader has counted the pool's builds up to this time. This field is not stored."""

    @property
    def arrivals(self) -> Sequence[int]:
        """The time at which each build was queued, in whole seconds, oldest first."""
        return memoryview(self.packed).cast("I")

    @property
    def unobserved(self) -> Sequence[int]:
        """The start of each quarter of an hour in which the pool was not read, oldest first."""
        return memoryview(self.packed_unobserved).cast("I")

    @property
    def foreseen(self) -> Sequence[int]:
        """Those of the `arrivals` for which `prewarmNextStage` had started a spare, oldest first."""
        return memoryview(self.packed_foreseen).cast("I")

    def unforeseen_since(self, start: float) -> Sequence[int]:
        """Return the `arrivals` from `start` on that were not foreseen, and so need a forecast."""
        arrivals = self.arrivals[bisect_left(self.arrivals, start) :]
        foreseen = self.foreseen[bisect_left(self.foreseen, start) :]
        if not foreseen:
            return arrivals
        return sorted((Counter(arrivals) - Counter(foreseen)).elements())

    @property
    def observed_until(self) -> float:
        return max(self.since, self.last_read_at)

    def is_expired(self, now: float) -> bool:
        """Return whether everything in the history is too old to be used."""
        return now - max(self.observed_until, self.newest) > KEPT_SECONDS

    def observed_seconds(self, start: float, end: float) -> float:
        """Return the seconds from `start` to `end`, less the unobserved quarters that begin then."""
        unobserved = self.unobserved
        unobserved_count = bisect_left(unobserved, end) - bisect_left(unobserved, start)
        return end - start - unobserved_count * QUARTER

    def with_builds(
        self, queue_times: Sequence[float], starts: Sequence[float], now: float
    ) -> "History":
        """Return the history with new builds and start times, and without what is too old."""
        history = self
        if starts:
            history = replace(history, starts=(*self.starts, *starts)[-MAX_START_TIMES:])

        valid_times = self._valid_times(queue_times, now)
        if valid_times:
            history = history._with_arrivals(valid_times)

        # The additional day means that old builds are dropped once a day, and not in every plan.
        if now - self.since > KEPT_SECONDS + DAY:
            history = history.without_builds_before(now - KEPT_SECONDS)
        return history._within_size_limit()

    def with_followers(
        self, followers: RunsByStep, foreseen_times: Sequence[float], now: float
    ) -> "History":
        """Return the history with this record of followers, and with more foreseen builds."""
        packed_foreseen = self.packed_foreseen
        if valid_times := self._valid_times(foreseen_times, now):
            packed_foreseen = _inserted(packed_foreseen, valid_times)
        return replace(self, followers=followers, packed_foreseen=packed_foreseen)

    def with_reading(self, at: float, polling_interval: int) -> "History":
        """Record that the pool was read. If three polls were missed before, record the outage too."""
        if at <= self.observed_until:
            return self

        packed_unobserved = self.packed_unobserved
        if at > polling_stopped_at(self.observed_until, polling_interval):
            missed_quarters = _quarters_lost_to_outage(self.observed_until, at)
            packed_unobserved = pack(sorted({*self.unobserved, *missed_quarters}))
        return replace(self, last_read_at=at, packed_unobserved=packed_unobserved)

    def without_builds_before(self, since: float) -> "History":
        """Return the history without the builds and outages before `since`."""
        first_arrival = bisect_left(self.arrivals, since)
        first_foreseen = bisect_left(self.foreseen, since)
        first_quarter = bisect_left(self.unobserved, since - since % QUARTER)
        return replace(
            self,
            since=max(self.since, since),
            packed=self.packed[first_arrival * _BYTES_PER_TIME :],
            packed_foreseen=self.packed_foreseen[first_foreseen * _BYTES_PER_TIME :],
            packed_unobserved=self.packed_unobserved[first_quarter * _BYTES_PER_TIME :],
        )

    def merged_with(self, other: "History") -> "History":
        """Combine two histories of one ScaledJob, such as the stored one and the one in memory.

        The two may overlap. If one has two builds in some second and the other has three, the
        result has three, so merging the same history again changes nothing.
        """
        older, newer = sorted((self, other), key=lambda history: history.since)

        overlap_index = bisect_left(older.arrivals, int(newer.since))
        before_overlap = older.packed[: overlap_index * _BYTES_PER_TIME]
        builds_by_second = Counter(older.arrivals[overlap_index:]) | Counter(newer.arrivals)

        # A quarter is unobserved only if neither history has observed it.
        quarters_in_between = _quarters_lost_to_outage(older.observed_until, newer.since)
        unobserved = [
            quarter_start
            for quarter_start in {*older.unobserved, *quarters_in_between, *newer.unobserved}
            if not older._has_observed(quarter_start) and not newer._has_observed(quarter_start)
        ]

        # Start times carry no date. Histories that overlap may hold the same ones, so then only those
        # of the history that was read last are kept.
        last_read = max(newer, older, key=lambda history: history.observed_until)
        if older.observed_until <= newer.since:
            starts = (*older.starts, *newer.starts)[-MAX_START_TIMES:]
        else:
            starts = last_read.starts

        read_first = older if last_read is newer else newer
        foreseen_by_second = Counter(older.foreseen) | Counter(newer.foreseen)
        history = History(
            since=older.since,
            packed=before_overlap + pack(sorted(builds_by_second.elements())),
            newest=max(older.newest, newer.newest),
            starts=starts,
            last_read_at=last_read.observed_until,
            packed_unobserved=pack(sorted(unobserved)),
            packed_foreseen=pack(sorted(foreseen_by_second.elements())),
            followers=merged(read_first.followers, last_read.followers),
            inherited_until=max(older.inherited_until, newer.inherited_until),
        )
        return history._within_size_limit()

    def _valid_times(self, queue_times: Sequence[float], now: float) -> list[float]:
        # Azure's clock may be a little ahead of ours. A time that is far in the future is wrong, and
        # may not fit into four bytes.
        return [queued_at for queued_at in queue_times if self.since < queued_at < now + DAY]

    def _with_arrivals(self, queue_times: Sequence[float]) -> "History":
        packed = _inserted(self.packed, queue_times)
        return replace(self, packed=packed, newest=max(self.newest, *queue_times))

    def _has_observed(self, quarter_start: int) -> bool:
        """Return whether the history covers ten minutes of this quarter, and has no outage in it."""
        quarter_end = quarter_start + QUARTER
        covered_seconds = min(self.observed_until, quarter_end) - max(self.since, quarter_start)
        if covered_seconds < QUARTER - _TOLERATED_OUTAGE_SECONDS:
            return False
        return self.observed_seconds(quarter_start, quarter_end) > 0

    def _within_size_limit(self) -> "History":
        """If there are over 30,000 builds, keep the latest 27,000, so that cuts are rare."""
        if len(self.arrivals) <= MAX_ARRIVALS:
            return self
        builds_to_keep = MAX_ARRIVALS * 9 // 10
        return self.without_builds_before(self.arrivals[-builds_to_keep])


def pack(times: Iterable[float]) -> bytes:
    """Return the times as whole seconds of four bytes each."""
    return array("I", map(int, times)).tobytes()


def _inserted(packed: bytes, new_times: Sequence[float]) -> bytes:
    """Return the packed times together with the new ones, oldest first."""
    # A short build may first be seen when it has finished, after builds that were queued later.
    # So the end of the list is sorted again, from the earliest new build on.
    times = memoryview(packed).cast("I")
    first_changed = bisect_left(times, min(new_times))
    unchanged = packed[: first_changed * _BYTES_PER_TIME]
    return unchanged + pack(sorted([*times[first_changed:], *new_times]))


def _quarters_lost_to_outage(start: float, end: float) -> list[int]:
    """Return the start of each quarter of an hour that loses more than five minutes to an outage.

    An outage from 09:12 to 09:40 costs the quarters from 09:15 and 09:30, but not that from 09:00.
    """
    # Quarters that are older than any history would be dropped at once.
    start = max(start, end - KEPT_SECONDS - DAY)

    lost_quarters = []
    for quarter_start in range(int(start - start % QUARTER), int(end), QUARTER):
        lost_seconds = min(end, quarter_start + QUARTER) - max(start, quarter_start)
        if lost_seconds > _TOLERATED_OUTAGE_SECONDS:
            lost_quarters.append(quarter_start)
    return lost_quarters
