"""Estimates how long a pool's builds run, for organizations whose parallel jobs are limited.

The shorter the builds are, the more Jobs must be on their way to keep every parallel job in use.
Azure does not tell us when a build ended, so we compare each reading with the one before.
"""

from msgspec import Struct

from scaler.plan.reading import Reading, build_ids

_KEPT_DURATIONS = 32


class Durations(Struct, frozen=True):
    reading: Reading
    seconds: tuple[float, ...] = ()
    """The durations of the latest builds that used a parallel job."""


def follow_durations(
    previous: Durations | None, pool: Reading, parallel_jobs: int, polling_interval: int
) -> Durations:
    """Add the builds that have ended since the previous reading."""
    if previous is None:
        return Durations(pool)
    if previous.reading.at >= pool.at:
        return previous

    # Readings that show no change are not planned, so the previous one here may be several polls old.
    seconds_between_polls = min(pool.at - previous.reading.at, polling_interval)
    ended_at = pool.at - seconds_between_polls / 2
    present = build_ids(pool)
    seconds = [
        max(1.0, ended_at - build.assigned_at)
        for build in previous.reading.running
        if build.id not in present and not build.public
    ]

    # A build that was waiting and is gone has run between two polls, or was cancelled. If 6 of them
    # went through 2 parallel jobs in 30 s, each took at most 10 s.
    unseen = sum(
        build.id not in present and not build.public
        for items in previous.reading.waiting
        for build in items.builds
    )
    if unseen:
        builds_in_a_row = max(2, unseen / parallel_jobs)
        # Cancelling a hundred builds at once must not push out all the real durations.
        seconds += [seconds_between_polls / builds_in_a_row] * min(unseen, _KEPT_DURATIONS // 4)
    return Durations(pool, (*previous.seconds, *seconds)[-_KEPT_DURATIONS:])
