"""Does the reporting that follows each plan: the log, the counters and the urgent events.

None of this changes an answer. So a bug in one of the three is logged, and both the scaling and the
other two go on.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import structlog

from scaler.cluster.scaled_jobs import ScaledJobSpec
from scaler.control.decision_log import log_decision
from scaler.control.record import ScaledJobRecord
from scaler.plan import backoff
from scaler.plan.conditions.condition import Condition, Reason
from scaler.plan.conditions.lost_builds import (
    RunningBuilds,
    follow_lost_builds,
    index_running_builds,
)
from scaler.plan.conditions.pods import last_failed_start
from scaler.plan.counters import count
from scaler.plan.observe import Observation
from scaler.plan.policy import Policy
from scaler.plan.reading import PoolId, SourceId
from scaler.plan.snapshot import Snapshot

log = structlog.get_logger()


class PendingEvent(NamedTuple):
    """A condition that is to be posted on a ScaledJob, where `kubectl describe` shows it."""

    scaled_job: ScaledJobSpec
    condition: Condition


def after_plan(group: Sequence[ScaledJobRecord], snapshot: Snapshot) -> list[PendingEvent]:
    """Update the records of a group that has just been planned. Return the events to post."""
    # Until KEDA has called, the decision rests on guesses, and nobody acts on it.
    called = [record for record in group if record.has_called]
    events: list[PendingEvent] = []

    with _isolated_step("log decisions", group):
        _log_decisions(called)
    with _isolated_step("find urgent events", group):
        for record in called:
            events += _urgent_events(record, snapshot)
    with _isolated_step("count builds and Jobs", group):
        _follow_group(group, snapshot)
    return events


def conditions_of_scaled_job(record: ScaledJobRecord, policy: Policy) -> Iterator[Condition]:
    """Yield the conditions that are about the ScaledJob itself, and not about a pod or a build."""
    if strikes := record.memory.strikes:
        yield Condition(Reason.BACK_OFF, backoff.event_message(strikes, policy), strikes.struck_at)
    for warning in record.warnings:
        yield Condition(Reason.SETTING_IGNORED, warning, record.first_seen_at)


@contextmanager
def _isolated_step(step: str, group: Sequence[ScaledJobRecord]) -> Iterator[None]:
    """Log an exception from the block, and do not raise it."""
    try:
        yield
    except Exception:
        log.exception("the accounts failed unexpectedly", scaled_job=str(group[0].key), step=step)


def _log_decisions(records: Sequence[ScaledJobRecord]) -> None:
    for record in records:
        if record.plan is not None:
            log_decision(record.key, record.logged_decision, record.plan.decision)
            record.logged_decision = record.plan.decision


def _urgent_events(record: ScaledJobRecord, snapshot: Snapshot) -> list[PendingEvent]:
    """Strikes can be seconds apart, so the periodic check in `tasks/events.py` would miss some."""
    conditions = conditions_of_scaled_job(record, snapshot.policy)
    due = record.event_filter.to_post(conditions, snapshot.now)
    return [PendingEvent(record.spec, condition) for condition in due]


def _follow_group(group: Sequence[ScaledJobRecord], snapshot: Snapshot) -> None:
    """Update each ScaledJob's counters, lost builds and last failed start."""
    pools: dict[SourceId, RunningBuilds] = {
        source: index_running_builds(reading)
        for source, reading in snapshot.readings.items()
        if isinstance(source, PoolId)
    }
    for record in group:
        if record.plan is not None:
            _follow_pods_and_builds(record, record.plan.observation, pools, snapshot.now)


def _follow_pods_and_builds(
    record: ScaledJobRecord,
    observation: Observation,
    all_pools: Mapping[SourceId, RunningBuilds],
    now: float,
) -> None:
    sources = observation.scaled_job.triggers
    pools = [all_pools[source] for source in sources if source in all_pools]
    record.lost_builds = follow_lost_builds(record.lost_builds, observation, pools, now)
    record.counters = count(
        record.counters, observation, pools, record.lost_builds, record.memory.next_stage, now
    )
    record.failed_start = last_failed_start(observation, record.failed_start)
