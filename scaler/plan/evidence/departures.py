"""Whether a Job whose agent was never seen may have run a build all the same.

An agent can register, run a build and leave between two polls. The only trace is a build that has
left the pool without having been seen on an agent that is certain to be another Job's.
"""

from collections.abc import Callable, Container, Mapping
from enum import Enum, auto

from msgspec import Struct

from matchers import Needs
from scaler.plan.backlog import Backlog, Demands

_KEPT_SECONDS = 3600


class Exit(Enum):
    """The verdict on an agent that has exited without having been seen."""

    MAY_HAVE_WORKED = auto()
    FAILED = auto()
    """A build that it could run waited all the while."""
    HAD_NO_WORK = auto()
    UNWATCHED = auto()
    """It started before the first reading."""


class Departures(Struct, frozen=True):
    watched_since: float
    last: Backlog
    untied: tuple[tuple[int, Needs, float], ...] = ()
    """The builds of `last` that may run on any Job's agent, and since when."""
    left: Mapping[Demands, tuple[Needs, float]] = {}
    """The latest time at which a build with these demands may have gone to an unseen agent."""


def follow(before: Departures | None, pool: Backlog, tied: Container[int]) -> Departures:
    """Take in a reading. `tied` has the builds that run on an agent whose Job is certain."""
    if before and before.last.at >= pool.at:
        return before
    untied = tuple((b.id, b.needs, b.assigned_at) for b in pool.running if b.id not in tied)
    if before is None:
        return Departures(pool.at, pool, untied)
    left = {key: entry for key, entry in before.left.items() if pool.at - entry[1] < _KEPT_SECONDS}
    if (pool.waiting, pool.running) != (before.last.waiting, before.last.running):
        present = {build.id for items in pool.waiting for build in items.builds}
        present.update(build.id for build in pool.running)
        gone = [(needs, since) for number, needs, since in before.untied if number not in present]
        gone += [
            (items.needs, pool.at)
            for items in before.last.waiting
            if any(build.id not in present for build in items.builds)
        ]
        for needs, at in gone:
            if needs.demands not in left or left[needs.demands][1] < at:
                left[needs.demands] = (needs, at)
    return Departures(before.watched_since, pool, untied, left)


def judge_exit(pool: Departures, started_at: float, can_run: Callable[[Needs], bool]) -> Exit:
    """To be asked once, at the first reading after the exit."""
    if started_at < int(pool.watched_since):
        return Exit.UNWATCHED
    if any(at >= started_at and can_run(needs) for needs, at in pool.left.values()):
        return Exit.MAY_HAVE_WORKED
    waited = (items for items in pool.last.waiting if items.builds[0].queued_at < started_at + 1)
    return Exit.FAILED if any(can_run(items.needs) for items in waited) else Exit.HAD_NO_WORK
