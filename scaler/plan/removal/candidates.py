"""Chooses the Jobs that may be removed: stuck, spent, out of date, or no longer needed.

The plan's readings are seconds old, so these are only candidates, and `removable.py` says what a
fresh read must show. Every timeout here counts from when this server first saw the state, so a
clock that is wrong cannot shorten one.
"""

from collections.abc import Container
from typing import NamedTuple

from scaler.plan.observe import Observation
from scaler.plan.reading import PoolId
from scaler.plan.removal.out_of_date import is_provably_idle
from scaler.plan.removal.removable import Removable
from scaler.plan.snapshot import Snapshot
from scaler.plan.states import Cause, ObservedJob, State


class Keep(NamedTuple):
    """What the rest of the plan has decided about a ScaledJob's Jobs."""

    goal: int
    """The number of usable Jobs that it should have."""
    jobs: int
    """The number of usable Jobs that must stay: the goal, or its budget's target if that is lower."""
    unable: Container[str]
    """The idle Jobs that cannot run the waiting builds."""
    out_of_date: Container[str]
    has_no_room: bool
    """It wants another Job, and its maximum or its budget leaves no room for one."""


class Candidates(NamedTuple):
    removable: tuple[Removable, ...] = ()
    pending_unneeded_since: float | None = None
    """Since when it has had a pending Job that it does not need."""


def find_candidates(observation: Observation, keep: Keep, snapshot: Snapshot) -> Candidates:
    scaled_job = observation.scaled_job
    readings = [snapshot.readings[backlog] for backlog in scaled_job.triggers]
    is_polled = scaled_job.has_called and not (
        scaled_job.paused or scaled_job.silent or scaled_job.in_error
    )
    if (
        not scaled_job.may_remove
        or not is_polled
        or any(backlog.stale_because for backlog in readings)
    ):
        return Candidates()

    pending = _timed_out(observation, snapshot)
    timeout = scaled_job.settings.idle_timeout_seconds
    if not timeout or len(readings) != 1 or not isinstance(pool := readings[0].id, PoolId):
        return Candidates(tuple(map(_without_agent, pending)))

    read_at = readings[0].at
    unneeded_pending, unneeded_count = _unneeded(observation, keep)
    unneeded_since = None
    if unneeded_pending:
        unneeded_since = observation.previous.pending_unneeded_since or read_at
        pending += [
            observed
            for observed in unneeded_pending
            if observed not in pending
            and read_at - max(unneeded_since, observed.unchanged_since) >= timeout
        ]

    with_agent = _out_of_date(observation, keep, idle_before=read_at - timeout)
    for observed in observation.jobs:
        if observed.job.suspended or observed.job.lacks_pods or observed in with_agent:
            continue
        has_waited = read_at - observed.since >= timeout
        if observed.cause is Cause.REMOVING:
            with_agent.append(observed)
        elif has_waited and observed.cause in (Cause.EXITED, Cause.EXITED_UNSEEN):
            if _has_exited_after_agent_timeout(observation, observed, read_at):
                with_agent.append(observed)
        elif has_waited and is_provably_idle(observed):
            if observed.job.name in keep.unable:
                with_agent.append(observed)
            elif unneeded_count > 0 and observed.job.name not in keep.out_of_date:
                unneeded_count -= 1
                with_agent.append(observed)

    removable = [_without_agent(observed) for observed in pending]
    removable += [_with_agent(observation, observed, pool, read_at) for observed in with_agent]
    return Candidates(tuple(removable), unneeded_since)


def _has_never_run(observed: ObservedJob) -> bool:
    return observed.cause in (Cause.PENDING, Cause.NOT_STARTED) and not observed.job.any_started


def _timed_out(observation: Observation, snapshot: Snapshot) -> list[ObservedJob]:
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


def _unneeded(observation: Observation, keep: Keep) -> tuple[list[ObservedJob], int]:
    """Return the pending Jobs that are not needed, and the number of idle agents that are not.

    Pending Jobs go before idle agents, which can take a build at once.
    """
    retries = observation.capacity.retries
    stuck = []
    pending = []
    usable = 0
    for observed in observation.jobs:
        if observed.job.name in keep.unable or observed.job.name in keep.out_of_date:
            continue
        if not _has_never_run(observed):
            usable += observed.state not in (State.SPENT, State.STUCK)
        elif observed.state is State.STUCK:
            stuck.append(observed)
        # A retry is needed even without work, because only a Job that starts ends the backoff.
        elif retries is None or observed.job.created_at < retries.failing_since:
            pending.append(observed)
            usable += 1

    if usable < keep.jobs:
        # A Job that has timed out may still get its node. One stays for each Job that is missing,
        # and one more, so that a retry does not push out the Job that it was started for.
        return stuck[: max(0, len(stuck) - (keep.jobs - usable) - 1)], 0

    # The newest pending Jobs go first, as their nodes are the furthest from being ready.
    unneeded = usable - keep.jobs
    return stuck + pending[::-1][:unneeded], max(0, unneeded - len(pending))


def _out_of_date(observation: Observation, keep: Keep, idle_before: float) -> list[ObservedJob]:
    """Return the out-of-date agents whose replacements have started, or that need none."""
    jobs = observation.jobs
    out_of_date = [observed for observed in jobs if observed.job.name in keep.out_of_date]

    # A new agent can come online and exit again within seconds, so it counts once it has started.
    ready = sum(
        observed.verdict.has_started or observed.job.name in keep.out_of_date
        for observed in jobs
        if observed.state in (State.IDLE, State.BUSY)
    )
    if ready > keep.goal:
        return out_of_date[: ready - keep.goal]

    # Agents that are only beyond the budget's target wait for the timeout, as all idle agents do.
    if ready > keep.jobs:
        has_waited = [observed for observed in out_of_date if observed.since <= idle_before]
        return has_waited[: ready - keep.jobs]

    # Without room for a replacement, one old agent goes first. If the new Jobs fail, the rest stay.
    if keep.has_no_room and not observation.capacity.failing and _is_settled(observation):
        return out_of_date[:1]
    return []


def _is_settled(observation: Observation) -> bool:
    """Return whether no Job is stuck, or on its way in or out."""
    return observation.capacity.expected_jobs == 0 and not any(
        observed.state in (State.STARTING, State.STUCK)
        or observed.cause in (Cause.REMOVING, Cause.ENDING)
        or (observed.state is State.IDLE and not observed.verdict.has_started)
        for observed in observation.jobs
    )


def _has_exited_after_agent_timeout(
    observation: Observation, observed: ObservedJob, read_at: float
) -> bool:
    """The container that has exited may be a helper, so the agent first gets its time to register."""
    has_had_time = (
        read_at - observed.unchanged_since >= observation.scaled_job.settings.agent_timeout
    )
    return observed.job.exited_at is not None and has_had_time


def _without_agent(observed: ObservedJob) -> Removable:
    return Removable(observed.job, is_stuck=observed.state is State.STUCK)


def _with_agent(
    observation: Observation, observed: ObservedJob, pool: PoolId, read_at: float
) -> Removable:
    exited = _has_exited_after_agent_timeout(observation, observed, read_at)
    return Removable(observed.job, pool, exited=exited, was_seen=observed.was_seen_in(pool))
