"""Chooses the Jobs that may be removed because they are stuck, spent, out of date or not needed.

A plan works with readings that are some seconds old, and an idle agent can get a build at any
moment. The Jobs chosen here are therefore only candidates: `removable.py` says what a fresh read
must show before one is deleted. Every timeout counts from when this replica first saw the Job in
its state, so a wrong clock in Azure or in the cluster cannot shorten a timeout.
"""

from collections.abc import Container
from typing import NamedTuple

from scaler.plan.observe import Observation
from scaler.plan.reading import PoolId
from scaler.plan.removal.out_of_date import is_provably_idle
from scaler.plan.removal.removable import Removable
from scaler.plan.scaled_job import ScaledJob
from scaler.plan.snapshot import Snapshot
from scaler.plan.states import Cause, ObservedJob, State


class JobsToKeep(NamedTuple):
    """What the rest of the plan has decided about a ScaledJob's Jobs.

    A Job is usable if it is neither spent nor stuck.
    """

    goal: int
    """The number of usable Jobs that the ScaledJob's items and warm Jobs need."""
    must_stay: int
    """The number of usable Jobs that must stay: the goal, or the budget's target if that is lower."""
    cannot_run_builds: Container[str]
    """The names of the idle Jobs that cannot run the waiting builds."""
    out_of_date: Container[str]
    """The names of the idle Jobs that are to be replaced."""
    is_at_job_limit: bool
    """The ScaledJob wants another Job, but `maxReplicaCount` or its budget does not allow it."""


class Candidates(NamedTuple):
    removable: tuple[Removable, ...] = ()
    pending_unneeded_since: float | None = None
    """Since when the ScaledJob has had an unneeded pending Job. The next plan gets this back."""


class _Unneeded(NamedTuple):
    """What a ScaledJob has beyond the Jobs that must stay."""

    pending_jobs: list[ObservedJob]
    idle_agent_count: int


def find_candidates(observation: Observation, keep: JobsToKeep, snapshot: Snapshot) -> Candidates:
    """Return the Jobs of one ScaledJob that may be removed."""
    scaled_job = observation.scaled_job
    readings = [snapshot.readings[source] for source in scaled_job.triggers]
    if not scaled_job.may_remove or not _is_polled(scaled_job):
        return Candidates()
    if any(reading.stale_because for reading in readings):
        return Candidates()

    pending = _pending_past_backoff_timeout(observation, snapshot)

    # All other removals need `idleTimeoutSeconds`, which works only if the one source is a pool.
    timeout = scaled_job.settings.idle_timeout_seconds
    source = readings[0].id if len(readings) == 1 else None
    if not timeout or not isinstance(source, PoolId):
        return Candidates(tuple(_pending_removable(observed) for observed in pending))

    read_at = readings[0].at
    unneeded = _find_unneeded(observation, keep)
    unneeded_since = None
    if unneeded.pending_jobs:
        unneeded_since = observation.previous.pending_unneeded_since or read_at
        for observed in unneeded.pending_jobs:
            pending_and_unneeded_since = max(unneeded_since, observed.unchanged_since)
            if observed not in pending and read_at - pending_and_unneeded_since >= timeout:
                pending.append(observed)

    started = _started_candidates(observation, keep, unneeded.idle_agent_count, read_at, timeout)

    removable = [_pending_removable(observed) for observed in pending]
    for observed in started:
        exited = _has_exited_after_agent_timeout(observation, observed, read_at)
        was_seen = observed.was_seen_in(source)
        removable.append(Removable(observed.job, source, exited=exited, agent_was_seen=was_seen))
    return Candidates(tuple(removable), unneeded_since)


def _is_polled(scaled_job: ScaledJob) -> bool:
    """Return whether KEDA polls the ScaledJob and gets answers."""
    if scaled_job.paused or scaled_job.silent or scaled_job.in_error:
        return False
    return scaled_job.has_called


def _has_never_run(observed: ObservedJob) -> bool:
    return observed.cause in (Cause.PENDING, Cause.NOT_STARTED) and not observed.job.any_started


def _pending_removable(observed: ObservedJob) -> Removable:
    return Removable(observed.job, is_stuck=observed.state is State.STUCK)


def _pending_past_backoff_timeout(
    observation: Observation, snapshot: Snapshot
) -> list[ObservedJob]:
    """Return the Jobs that have been pending for `podsReadyTimeoutSeconds`.

    These Jobs are removed even if they are needed, but only if the config has a `backoff` section.
    """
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


def _find_unneeded(observation: Observation, keep: JobsToKeep) -> _Unneeded:
    """Return the pending Jobs that are not needed, and how many idle agents are not needed.

    Pending Jobs go first, because an idle agent can take a build at once. With 3 idle agents and
    2 pending Jobs, of which 2 Jobs must stay, both pending Jobs and 1 idle agent are not needed.
    """
    retries = observation.capacity.retries
    timed_out = []
    pending = []
    usable_count = 0
    for observed in observation.jobs:
        if observed.job.name in keep.cannot_run_builds or observed.job.name in keep.out_of_date:
            continue
        if not _has_never_run(observed):
            if observed.state not in (State.SPENT, State.STUCK):
                usable_count += 1
        elif observed.state is State.STUCK:
            timed_out.append(observed)
        else:
            # A retry is needed even without work, because only a Job that starts ends the backoff.
            is_retry = retries is not None and observed.job.created_at >= retries.failing_since
            if not is_retry:
                pending.append(observed)
                usable_count += 1

    missing_count = keep.must_stay - usable_count
    if missing_count > 0:
        # A Job that has timed out may still get its node, so one stays for each missing Job. One
        # more stays so that a retry does not push out the Job that it was started for.
        removable_count = max(0, len(timed_out) - missing_count - 1)
        return _Unneeded(timed_out[:removable_count], idle_agent_count=0)

    # The newest pending Jobs go first, because their nodes are the furthest from being ready.
    surplus = usable_count - keep.must_stay
    newest_first = pending[::-1]
    return _Unneeded(
        pending_jobs=timed_out + newest_first[:surplus],
        idle_agent_count=max(0, surplus - len(pending)),
    )


def _started_candidates(
    observation: Observation, keep: JobsToKeep, unneeded_agents: int, read_at: float, timeout: int
) -> list[ObservedJob]:
    """Return the candidates whose pods have started, and which may therefore have an agent."""
    candidates = _out_of_date_candidates(observation, keep, idle_before=read_at - timeout)
    for observed in observation.jobs:
        if observed.job.suspended or observed.job.lacks_pods or observed in candidates:
            continue

        # A removal that has begun is not timed again. If the Job left the list, it would be undone.
        if observed.cause is Cause.REMOVING:
            candidates.append(observed)
            continue

        if read_at - observed.since < timeout:
            continue
        if observed.cause in (Cause.EXITED, Cause.EXITED_UNSEEN):
            if _has_exited_after_agent_timeout(observation, observed, read_at):
                candidates.append(observed)
        elif is_provably_idle(observed):
            if observed.job.name in keep.cannot_run_builds:
                candidates.append(observed)
            elif unneeded_agents > 0 and observed.job.name not in keep.out_of_date:
                unneeded_agents -= 1
                candidates.append(observed)
    return candidates


def _out_of_date_candidates(
    observation: Observation, keep: JobsToKeep, idle_before: float
) -> list[ObservedJob]:
    """Return the out-of-date agents whose replacements have started, or that need no replacement.

    With a goal of 2, 2 old agents and 1 new agent that has started, 1 old agent may go.
    """
    out_of_date = [
        observed for observed in observation.jobs if observed.job.name in keep.out_of_date
    ]

    # A new agent can come online and exit again within seconds. So it counts only once it has
    # proved that it has started, by taking a build or by staying online.
    ready_count = sum(
        observed.start_result.has_started or observed.job.name in keep.out_of_date
        for observed in observation.jobs
        if observed.state in (State.IDLE, State.BUSY)
    )
    if ready_count > keep.goal:
        return out_of_date[: ready_count - keep.goal]

    # Agents that exceed only the budget's target wait for the timeout, as all idle agents do.
    if ready_count > keep.must_stay:
        past_timeout = [observed for observed in out_of_date if observed.since <= idle_before]
        return past_timeout[: ready_count - keep.must_stay]

    # If no replacement can start beside the old agents, one old agent goes first. Should the new
    # Jobs then fail, the other old agents stay.
    if keep.is_at_job_limit and not observation.capacity.is_failing and _is_settled(observation):
        return out_of_date[:1]
    return []


def _is_settled(observation: Observation) -> bool:
    """Return whether no Job of the ScaledJob is expected, starting, stuck or ending."""
    if observation.capacity.expected_jobs != 0:
        return False
    for observed in observation.jobs:
        if observed.state in (State.STARTING, State.STUCK):
            return False
        if observed.cause in (Cause.REMOVING, Cause.ENDING):
            return False
        if observed.state is State.IDLE and not observed.start_result.has_started:
            return False
    return True


def _has_exited_after_agent_timeout(
    observation: Observation, observed: ObservedJob, read_at: float
) -> bool:
    """Return whether a container has exited in a pod that has run for `agentTimeoutSeconds`.

    The container that has exited may not be the agent's, so the agent first gets time to register.
    """
    if observed.job.exited_at is None:
        return False
    running_seconds = read_at - observed.unchanged_since
    return running_seconds >= observation.scaled_job.settings.agent_timeout
