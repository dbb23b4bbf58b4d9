"""Chooses the Jobs that may be removed: stuck, spent, out of date, or no longer needed.

The plan's readings are seconds old, so these are only candidates, and `removable.py` says what a
fresh read must show. Every timeout here counts from when this server first saw the state, so a
clock that is wrong cannot shorten one.
"""

from collections.abc import Container, Sequence
from typing import NamedTuple

from scaler.plan.backlog import PoolId
from scaler.plan.observe import Observation
from scaler.plan.snapshot import Snapshot
from scaler.plan.states import Cause, Observed, State
from scaler.plan.upkeep.out_of_date import is_provably_idle
from scaler.plan.upkeep.removable import Removable


class Keep(NamedTuple):
    """What the rest of the plan has decided about a ScaledJob's Jobs."""

    jobs: int
    """So many Jobs that can take work must stay."""
    unable: Container[str]
    """The idle Jobs that cannot run the waiting builds."""
    out_of_date: Container[str]
    has_waiting_items: bool
    has_no_room: bool
    """It wants another Job, and its maximum or its budget leaves no room for one."""


class Candidates(NamedTuple):
    removable: tuple[Removable, ...] = ()
    pending_unneeded_since: float | None = None
    """Since when it has had a pending Job that it does not need."""


def find_candidates(observation: Observation, keep: Keep, snapshot: Snapshot) -> Candidates:
    fleet = observation.fleet
    backlogs = [snapshot.backlogs[backlog] for backlog in fleet.rules]
    is_polled = fleet.has_called and not (fleet.paused or fleet.silent or fleet.in_error)
    if not fleet.may_remove or not is_polled or any(backlog.stale_because for backlog in backlogs):
        return Candidates()

    pending = _timed_out(observation, snapshot)
    timeout = fleet.rule.idle_timeout_seconds
    if not timeout or len(backlogs) != 1 or not isinstance(pool := backlogs[0].id, PoolId):
        return Candidates(tuple(Removable(observed.job) for observed in pending))

    read_at = backlogs[0].at
    unneeded_pending, unneeded_count = _unneeded(observation, keep)
    unneeded_since = None
    if unneeded_pending:
        unneeded_since = observation.before.pending_unneeded_since or read_at
        pending += [
            observed
            for observed in unneeded_pending
            if observed not in pending
            and read_at - max(unneeded_since, observed.unchanged_since) >= timeout
        ]

    running = _out_of_date(observation, keep)
    for observed in observation.jobs:
        if observed.job.suspended or observed.job.lacks_pods or observed in running:
            continue
        has_waited = read_at - observed.since >= timeout
        if observed.cause is Cause.REMOVING:
            running.append(observed)
        elif has_waited and observed.cause in (Cause.EXITED, Cause.EXITED_UNSEEN):
            if _has_exited_for_good(observation, observed, read_at):
                running.append(observed)
        elif has_waited and is_provably_idle(observed):
            if observed.job.name in keep.unable:
                running.append(observed)
            elif unneeded_count > 0 and observed.job.name not in keep.out_of_date:
                unneeded_count -= 1
                running.append(observed)

    removable = [Removable(observed.job) for observed in pending]
    removable += [_with_agents(observation, observed, pool, read_at) for observed in running]
    return Candidates(tuple(removable), unneeded_since)


def _has_never_run(observed: Observed) -> bool:
    return observed.cause in (Cause.PENDING, Cause.NOT_STARTED) and not observed.job.any_started


def _timed_out(observation: Observation, snapshot: Snapshot) -> list[Observed]:
    """With a `backoff` section, a Job that has been pending for too long goes even if it is needed."""
    backoff = snapshot.policy.backoff
    if backoff is None:
        return []
    return [
        observed
        for observed in observation.jobs
        if observed.cause is Cause.NOT_STARTED
        and _has_never_run(observed)
        and snapshot.now - observed.unchanged_since >= backoff.pods_ready_timeout_seconds
    ]


def _unneeded(observation: Observation, keep: Keep) -> tuple[list[Observed], int]:
    """Return the pending Jobs that are not needed, and how many more Jobs are not needed.

    Pending Jobs go before idle agents, which can take a build at once. Stuck ones go first of all,
    and then the newest, whose nodes are the furthest from being ready.
    """
    up_to_date = [
        observed
        for observed in observation.jobs
        if observed.job.name not in keep.unable and observed.job.name not in keep.out_of_date
    ]
    pending = [observed for observed in up_to_date if _has_never_run(observed)]
    if keep.has_waiting_items:
        # A Job that has timed out may still get its node before its retry does.
        pending = [observed for observed in pending if observed.state is not State.STUCK]
    pending.sort(key=lambda observed: (observed.state is not State.STUCK, -observed.job.created_at))
    others = sum(
        observed.state not in (State.SPENT, State.STUCK) and not _has_never_run(observed)
        for observed in up_to_date
    )
    unneeded = max(0, len(pending) + others - keep.jobs)
    return pending[:unneeded], max(0, unneeded - len(pending))


def _out_of_date(observation: Observation, keep: Keep) -> list[Observed]:
    """Return the out-of-date agents whose replacements are online, or that need none."""
    jobs = observation.jobs
    out_of_date = [observed for observed in jobs if observed.job.name in keep.out_of_date]
    ready = sum(observed.state in (State.IDLE, State.BUSY) for observed in jobs)
    if ready > keep.jobs:
        return out_of_date[: ready - keep.jobs]

    # Without room for a replacement, one old agent goes first. If the new Jobs fail, the rest stay.
    if keep.has_no_room and not observation.room.failing and not _is_changing(observation, jobs):
        return out_of_date[:1]
    return []


def _is_changing(observation: Observation, jobs: Sequence[Observed]) -> bool:
    """Return whether a Job is on its way in or out."""
    return observation.room.promised > 0 or any(
        observed.state is State.STARTING or observed.cause in (Cause.REMOVING, Cause.ENDING)
        for observed in jobs
    )


def _has_exited_for_good(observation: Observation, observed: Observed, read_at: float) -> bool:
    """The container that has exited may be a helper, beside an agent that has yet to register."""
    has_had_time = read_at - observed.unchanged_since >= observation.fleet.rule.agent_timeout
    return observed.job.exited_at is not None and has_had_time


def _with_agents(
    observation: Observation, observed: Observed, pool: PoolId, read_at: float
) -> Removable:
    exited = _has_exited_for_good(observation, observed, read_at)
    return Removable(observed.job, pool, exited=exited, was_seen=observed.was_seen_in(pool))
