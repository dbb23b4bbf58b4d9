"""Estimates how long a pool's builds run, for organizations whose parallel jobs are limited.

The shorter the builds are, the more Jobs must be starting to keep every parallel job in use. A
reading does not say when a build ended, so each reading is compared with the one before.
"""

from msgspec import Struct

from scaler.plan.reading import Reading, build_ids

_KEPT_DURATIONS = 32
_MAX_ESTIMATES_PER_READING = _KEPT_DURATIONS // 4
"""Cancelling a hundred waiting builds at once must not push out all the real durations."""


class Durations(Struct, frozen=True):
    reading: Reading
    """The latest reading, with which the next one is compared."""
    seconds: tuple[float, ...] = ()
    """The durations of the latest builds that used a parallel job."""


def follow_durations(
    previous: Durations | None, pool: Reading, parallel_jobs: int, polling_interval: int
) -> Durations:
    """Return the durations, with the builds that have ended since the previous reading added."""
    if previous is None:
        return Durations(pool)
    if previous.reading.at >= pool.at:
        return previous

    # Readings that show no change are not planned, so the previous one here may be several polls old.
    seconds_between_polls = min(pool.at - previous.reading.at, polling_interval)
    present_ids = build_ids(pool)
    seconds = list(previous.seconds)

    # A build that was running and is gone is taken to have ended halfway between the two polls.
    ended_at = pool.at - seconds_between_polls / 2
    seconds += [
        max(1.0, ended_at - build.assigned_at)
        for build in previous.reading.running
        if build.id not in present_ids and not build.public
    ]

    # A build that was waiting and is gone has run between two polls, or was cancelled. If 6 such
    # builds went through 2 parallel jobs in 30 s, each took at most 10 s.
    unseen_builds = sum(
        build.id not in present_ids and not build.public
        for items in previous.reading.waiting
        for build in items.builds
    )
    if unseen_builds:
        builds_in_a_row = max(2, unseen_builds / parallel_jobs)
        estimate = seconds_between_polls / builds_in_a_row
        seconds += [estimate] * min(unseen_builds, _MAX_ESTIMATES_PER_READING)
    return Durations(pool, tuple(seconds[-_KEPT_DURATIONS:]))
