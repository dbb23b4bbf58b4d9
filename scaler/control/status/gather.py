"""Builds the status on request, with one report for each ScaledJob and ScaledObject.

A ScaledJob's report comes from its record and its last plan. A ScaledObject has no record, so its
report comes from the last answers to its calls. Nothing is read from Azure or planned for this.
"""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from scaler.config.file import Config
from scaler.config.trigger import Trigger
from scaler.control.answer import Scaler
from scaler.control.calls import Call, current_calls
from scaler.control.planner import Planner
from scaler.control.record import ScaledJobRecord
from scaler.control.status import conditions
from scaler.control.status.pool_triggers import Pool, list_pools, why_pool_is_not_read
from scaler.control.status.report import BuildReport, Report, Status, Unmatched
from scaler.control.status.search import find_builds
from scaler.plan.conditions.condition import POD_WITHOUT_AGENT, Condition
from scaler.plan.decision import Decision
from scaler.plan.reading import PoolId, Reading, SourceId
from scaler.plan.scaled_job import Key

_ENDED_POD_SECONDS = 900
"""A pod that has ended counts as unregistered for this long. Retries can be ten minutes apart."""


def gather_status(scaler: Scaler, build: str | None = None) -> Status:
    """Return the status. With `build`, also search for builds with this id, pipeline or run."""
    now = scaler.clock.now()
    planner = _planner(scaler)
    pools = _pools(scaler)
    unmatched = {pool.reading.id: pool.unmatched_builds() for pool in pools}

    builds: tuple[BuildReport, ...] = ()
    builds_found = 0
    if build:
        records = planner.records.values() if planner else ()
        builds, builds_found = find_builds(build, records, pools, unmatched)

    # The empty name stands for all namespaces, and `not_answering` reports that problem.
    problems = scaler.leader.watcher.problems if scaler.leader else {}
    namespace_problems = {name: problem for name, problem in problems.items() if name}

    return Status(
        now=now,
        cluster_view=scaler.leader is not None,
        not_answering=scaler.why_not_answering(),
        state_problem=scaler.state_problem(),
        namespace_problems=namespace_problems,
        scaled_jobs=_reports(scaler, pools, now),
        unmatched=tuple(entry for entries in unmatched.values() for entry in entries),
        shares=planner.share_usages() if planner else (),
        builds=builds,
        builds_found=builds_found,
    )


def unmatched_builds(scaler: Scaler) -> list[Unmatched]:
    return [entry for pool in _pools(scaler) for entry in pool.unmatched_builds()]


def _planner(scaler: Scaler) -> Planner | None:
    return scaler.leader.planner if scaler.leader else None


def _pools(scaler: Scaler) -> list[Pool]:
    planner = _planner(scaler)
    registry = planner.registry if planner else None
    calls = _calls_without_scaled_job(scaler)
    return list(list_pools(registry, calls, scaler.settings.config, scaler.clock.now()))


def _calls_without_scaled_job(scaler: Scaler) -> list[Call]:
    # A replica that does not lead refuses all calls, so it has nothing to report on them.
    if scaler.leader and scaler.leader.planner is None:
        return []
    return [
        call for call in scaler.calls if not call.has_scaled_job and (call.decision or call.failure)
    ]


def _reports(scaler: Scaler, pools: Sequence[Pool], now: float) -> tuple[Report, ...]:
    reports: dict[Key, Report] = {}
    if planner := _planner(scaler):
        for key, record in planner.records.items():
            if record.is_ours:
                reports[key] = _report_on_scaled_job(record, pools, planner.config, now)

    for key, calls in current_calls(_calls_without_scaled_job(scaler)).items():
        if key not in reports:
            leader = scaler.leader
            is_unwatched = leader is not None and not leader.watcher.covers(key.namespace)
            reports[key] = _report_on_calls(calls, now, is_unwatched=is_unwatched)
    return tuple(reports[key] for key in sorted(reports))


def _report_on_scaled_job(
    record: ScaledJobRecord, pools: Sequence[Pool], config: Config, now: float
) -> Report:
    plan = record.plan
    memory = record.memory
    pod_conditions = conditions.pod_conditions(record)

    wait = None if memory.waiting_since is None else max(0, now - memory.waiting_since)
    priority = None
    if record.settings.share:
        priority = config.policy.priority(record.settings.priority_class).priority_after(wait or 0)

    # Workers have no agent that could fail to register.
    has_workers = plan is not None and plan.decision.estimated
    unregistered = 0 if has_workers else _count_unregistered(pod_conditions, now)

    # A ScaledJob that is paused or not polled keeps its last readings, which soon mean nothing.
    polled = record.triggers if record.current_readings(now) else []
    current = [
        (trigger.parsed, trigger.reading)
        for trigger in polled
        if trigger.parsed and trigger.reading and not trigger.failure
    ]

    last_readings = [trigger.reading for trigger in record.triggers if trigger.reading]
    return replace(
        _report_on_readings(record.key, last_readings, now),
        decision=plan.decision if plan else None,
        errors=_errors(record),
        silent=record.is_silent(now),
        pool_not_read_because=why_pool_is_not_read(record, pools, config, now),
        share=record.settings.share,
        priority=priority,
        wait=wait,
        strikes=memory.strikes.count if memory.strikes else 0,
        next_retry_at=plan.next_retry_at if plan else None,
        builds=conditions.build_reports(conditions.wait_conditions(record)),
        pods=conditions.pod_reports(pod_conditions),
        unregistered=unregistered,
        totals=record.counters.totals_at(now) if record.last_plan else None,
        backlog_messages=_backlog_messages(current),
    )


def _errors(record: ScaledJobRecord) -> tuple[str, ...]:
    errors = [trigger.failure.message for trigger in record.triggers if trigger.failure]
    if record.last_plan and record.last_plan.failure:
        errors.append(record.last_plan.failure.message)
    if record.plan and record.plan.error:
        errors.append(record.plan.error)
    return _without_repeats(errors)


def _count_unregistered(pod_conditions: Sequence[Condition], now: float) -> int:
    count = 0
    for condition in pod_conditions:
        has_ended_long_ago = not condition.job_state and now - condition.since >= _ENDED_POD_SECONDS
        if condition.reason in POD_WITHOUT_AGENT and not has_ended_long_ago:
            count += 1
    return count


def _report_on_calls(calls: Sequence[Call], now: float, *, is_unwatched: bool) -> Report:
    """Return one report for all triggers of an object, so that none hides another's problem."""
    working = [call for call in calls if call.failure is None]
    decisions = [call.decision for call in working if call.decision]
    current = [(call.trigger, call.reading) for call in working if call.reading]
    last_readings = [call.reading for call in calls if call.reading]

    # Each call has the object's totals as they were at its last poll, so the highest are the latest.
    all_waits = [call.build_waits for call in calls if call.build_waits]
    build_waits = max(all_waits, key=lambda totals: sum(totals.waits), default=None)

    return replace(
        _report_on_readings(calls[0].key, last_readings, now),
        without_cluster_state=True,
        unwatched=is_unwatched,
        decision=_combined(decisions) if decisions else None,
        errors=_without_repeats(call.failure.message for call in calls if call.failure),
        build_waits=build_waits,
        backlog_messages=_backlog_messages(current),
    )


def _combined(decisions: Sequence[Decision]) -> Decision:
    # The HPA follows the trigger that asks for most, and so does a ScaledJob by default.
    highest = max(decisions, key=lambda decision: decision.level)
    queue_times = [decision.oldest_queued_at for decision in decisions]
    return replace(
        highest,
        oldest_queued_at=min((time for time in queue_times if time is not None), default=None),
        notes=_without_repeats(note for decision in decisions for note in decision.notes),
    )


def _report_on_readings(key: Key, readings: Sequence[Reading], now: float) -> Report:
    pool_names = {reading.name for reading in readings if isinstance(reading.id, PoolId)}
    stale_reasons = [reading.stale_because for reading in readings if reading.stale_because]
    return Report(
        namespace=key.namespace,
        name=key.name,
        pools=tuple(sorted(pool_names)),
        reading_age=max((now - reading.at for reading in readings), default=None),
        stale_because=stale_reasons[0] if stale_reasons else None,
    )


def _backlog_messages(readings: Iterable[tuple[Trigger, Reading]]) -> int | None:
    """Messages that workers have locked count too, because a worker that hangs looks busy."""
    counts: dict[SourceId, int] = {}
    for trigger, reading in readings:
        if isinstance(reading.id, PoolId):
            continue
        messages = reading.messages or sum(items.count for items in reading.waiting)
        # Messages at or under the activation threshold are meant to wait.
        is_above_threshold = messages > trigger.source.settings.load.threshold
        counts[reading.id] = messages if is_above_threshold else 0
    return sum(counts.values()) if counts else None


def _without_repeats(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(texts))
