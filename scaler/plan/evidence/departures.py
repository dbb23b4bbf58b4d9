"""Tells whether an agent that exited may have run a build that the scaler never saw on it.

An agent can register, run a short build and exit between two polls, and its Job must not count as
failed. The only trace is a departure: a build that has left the pool without having been seen on the
agent of another Job. Departures are kept for half an hour, and are not matched to Jobs one by one.
"""

from collections.abc import Callable, Container
from enum import Enum, auto
from typing import NamedTuple

from msgspec import Struct

from matchers import Needs
from scaler.plan.reading import Reading, RunningBuild, build_ids

_KEPT_SECONDS = 1800


class ExitEvidence(Enum):
    """What happened in the pool during the life of a Job whose agent was never seen with a build."""

    DEPARTURE = auto()
    """A build that the agent could run left the pool, so the agent may have run that build."""
    NO_DEPARTURE = auto()
    """No such build left the pool, so the agent ran nothing."""
    UNWATCHED = auto()
    """The Job was already running at the first reading, so the scaler cannot tell."""


class Departure(NamedTuple):
    """A build that has left the pool without having been seen on the agent of a known Job."""

    needs: Needs
    taken_by: float
    """The latest time at which an agent can have taken the build."""
    noticed_at: float
    """The time of the first reading without the build."""


class Departures(Struct, frozen=True):
    """The recent departures from one pool, and what is needed to notice the next ones."""

    watched_since: float
    """The time of the first reading of the pool."""
    reading: Reading
    """The latest reading, with which the next one is compared."""
    on_unknown_agents: tuple[RunningBuild, ...] = ()
    """The running builds whose agent is not known to belong to a particular Job."""
    departed: tuple[Departure, ...] = ()


def follow_departures(
    previous: Departures | None, pool: Reading, builds_on_known_agents: Container[int]
) -> Departures:
    """Return the departures, with the builds that have left since the previous reading added."""
    if previous is not None and previous.reading.at >= pool.at:
        return previous

    on_unknown_agents = tuple(
        build for build in pool.running if build.id not in builds_on_known_agents
    )
    if previous is None:
        return Departures(watched_since=pool.at, reading=pool, on_unknown_agents=on_unknown_agents)

    departed = [
        departure
        for departure in previous.departed
        if pool.at - departure.noticed_at < _KEPT_SECONDS
    ]
    departed += _new_departures(previous, pool)
    return Departures(previous.watched_since, pool, on_unknown_agents, tuple(departed))


def _new_departures(previous: Departures, pool: Reading) -> list[Departure]:
    """Return the departures between the previous reading and this one."""
    if pool.waiting == previous.reading.waiting and pool.running == previous.reading.running:
        return []

    present_ids = build_ids(pool)
    were_running = [
        Departure(build.needs, taken_by=build.assigned_at, noticed_at=pool.at)
        for build in previous.on_unknown_agents
        if build.id not in present_ids
    ]
    # Departures are not counted, so one is enough for all the waiting builds with equal needs.
    were_waiting = [
        Departure(items.needs, taken_by=pool.at, noticed_at=pool.at)
        for items in previous.reading.waiting
        if any(build.id not in present_ids for build in items.builds)
    ]
    return were_running + were_waiting


def classify_exit(
    departures: Departures, started_at: float, can_run: Callable[[Needs], bool]
) -> ExitEvidence:
    """Return whether a Job that started at `started_at`, and has exited, may have run a build.

    Call this with the first reading after the exit, as later departures say nothing about the Job.
    """
    for departure in reversed(departures.departed):
        if departure.taken_by >= started_at and can_run(departure.needs):
            return ExitEvidence.DEPARTURE
    # Kubernetes gives its times in whole seconds.
    if started_at < int(departures.watched_since):
        return ExitEvidence.UNWATCHED
    return ExitEvidence.NO_DEPARTURE
