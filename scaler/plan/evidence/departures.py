"""Tells whether an agent that exited may have run a build that we never saw on it.

An agent can register, run a short build and exit between two polls. The only trace is a build that
has left the pool without having been seen on the agent of another Job. We keep such departures for
a while, and do not try to match them to Jobs one by one.
"""

from collections.abc import Callable, Container
from enum import Enum, auto
from typing import NamedTuple

from msgspec import Struct

from matchers import Needs
from scaler.plan.reading import Reading, RunningBuild, build_ids

_KEPT_SECONDS = 1800


class Exit(Enum):
    """What happened in the pool while a Job ran whose agent was never seen with a build."""

    DEPARTURE = auto()
    """A build that the agent could run left the pool."""
    NO_DEPARTURE = auto()
    UNWATCHED = auto()
    """The Job was already running at the first reading, so we cannot tell."""


class Departure(NamedTuple):
    needs: Needs
    taken_by: float
    """The latest time at which an agent can have taken the build."""
    noticed_at: float


class Departures(Struct, frozen=True):
    watched_since: float
    reading: Reading
    on_unknown_agents: tuple[RunningBuild, ...] = ()
    """The running builds whose agent is not known to belong to a particular Job."""
    departed: tuple[Departure, ...] = ()


def follow_departures(
    previous: Departures | None, pool: Reading, on_known_agents: Container[int]
) -> Departures:
    """Add the builds that have left since the previous reading."""
    if previous is not None and previous.reading.at >= pool.at:
        return previous

    on_unknown_agents = tuple(build for build in pool.running if build.id not in on_known_agents)
    if previous is None:
        return Departures(pool.at, pool, on_unknown_agents)

    departed = [build for build in previous.departed if pool.at - build.noticed_at < _KEPT_SECONDS]
    if (pool.waiting, pool.running) != (previous.reading.waiting, previous.reading.running):
        present = build_ids(pool)
        departed += [
            Departure(build.needs, build.assigned_at, pool.at)
            for build in previous.on_unknown_agents
            if build.id not in present
        ]
        departed += [
            Departure(items.needs, pool.at, pool.at)
            for items in previous.reading.waiting
            if any(build.id not in present for build in items.builds)
        ]
    return Departures(previous.watched_since, pool, on_unknown_agents, tuple(departed))


def judge_exit(departures: Departures, started_at: float, can_run: Callable[[Needs], bool]) -> Exit:
    """Call this with the first reading after the exit, as later departures say nothing about it."""
    recent = (build for build in reversed(departures.departed) if build.taken_by >= started_at)
    if any(can_run(build.needs) for build in recent):
        return Exit.DEPARTURE
    # Kubernetes gives its times in whole seconds.
    if started_at < int(departures.watched_since):
        return Exit.UNWATCHED
    return Exit.NO_DEPARTURE
