"""Gathers the status from the groups and from the calls that are answered alone."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain

from msgspec.structs import replace

from scaler.config.trigger import Trigger
from scaler.control import causes
from scaler.control.answer import Scaler
from scaler.control.calls import Call, current_calls
from scaler.control.groups import Groups
from scaler.control.pool_triggers import PoolTrigger, pools_with_triggers
from scaler.control.registry import KnownScaledJob
from scaler.control.report import Report, Status, Unmatched
from scaler.control.search import find_builds
from scaler.plan.account.incidents import WITHOUT_AGENT
from scaler.plan.policy import Policy
from scaler.plan.reading import PoolId, Reading, SourceId
from scaler.plan.scaled_job import Key

_ENDED_SECONDS = 900
"""For so long a pod that has ended counts as unregistered. Retries can be ten minutes apart."""


def gather_status(scaler: Scaler, build: str | None = None) -> Status:
    """With `build`, the builds that have this id, pipeline or run are searched for."""
    now = scaler.clock.now()
    reports = [_with_causes(scaler, report) for report in _reports(scaler, lambda: now)]
    return _status(scaler, reports, dict(unmatched_builds(scaler)), build, now)


def unmatched_builds(scaler: Scaler) -> Iterator[tuple[SourceId, list[Unmatched]]]:
    return causes.unmatched_builds(_pools(scaler))


def _pools(scaler: Scaler) -> Iterator[tuple[Reading, list[PoolTrigger]]]:
    groups = scaler.leader.groups if scaler.leader else None
    _, calls = _callers(scaler)
    return pools_with_triggers(groups.registry if groups else None, calls, scaler.clock.now())


def _reports(scaler: Scaler, now: Callable[[], float]) -> Iterator[Report]:
    leader, policy = scaler.leader, scaler.settings.config.policy
    groups, (known, calls) = leader.groups if leader else None, _callers(scaler)
    calls_by_object = current_calls(calls)
    for each in known:
        calls_by_object.pop(key := each.spec.key, None)
        if groups and groups.registry.scaled_jobs.get(key) is each:
            yield _in_cluster(groups, each, policy, now())
    for key, its_calls in calls_by_object.items():
        unwatched = bool(leader and not leader.watched.covers(key.namespace))
        yield _alone(its_calls, now(), unwatched=unwatched)


def _status(
    scaler: Scaler,
    reports: list[Report],
    refused: dict[SourceId, list[Unmatched]],
    build: str | None,
    now: float,
) -> Status:
    leader = scaler.leader
    groups = leader.groups if leader else None
    builds, found = find_builds(build, groups, list(_pools(scaler)), refused) if build else ((), 0)
    return Status(
        now=now,
        cluster_view=leader is not None,
        not_answering=scaler.problem(),
        state_problem=scaler.state_problem(),
        namespace_problems={k: v for k, v in leader.watched.problems.items() if k}
        if leader
        else {},
        scaled_jobs=tuple(sorted(reports, key=lambda report: (report.namespace, report.name))),
        unmatched=tuple(chain(*refused.values())),
        shares=groups.share_uses() if groups else (),
        builds=builds,
        builds_found=found,
    )


def _callers(scaler: Scaler) -> tuple[list[KnownScaledJob], list[Call]]:
    """The ScaledJobs that are ours, and the calls that are answered alone."""
    groups = scaler.leader.groups if scaler.leader else None
    if scaler.leader and not groups:
        return [], []
    known = (
        [each for each in groups.registry.scaled_jobs.values() if each.is_ours] if groups else []
    )
    return known, [c for c in scaler.calls if not c.in_cluster and (c.alone or c.failure)]


def _report(key: Key, readings: Sequence[Reading], now: float) -> Report:
    return Report(
        namespace=key.namespace,
        name=key.name,
        pools=tuple(sorted({each.name for each in readings if isinstance(each.id, PoolId)})),
        reading_age=max((now - each.at for each in readings), default=None),
        stale_because=next((each.stale_because for each in readings if each.stale_because), None),
    )


def _alone(calls: Sequence[Call], now: float, *, unwatched: bool) -> Report:
    """One report for all triggers of an object, so that a healthy one cannot hide another's trouble."""
    answered = [(call.trigger, *call.alone) for call in calls if call.alone and not call.failure]
    decisions = [decision for _, decision, _ in answered]

    # The HPA follows the trigger that asks for most, and so does a ScaledJob by default.
    decision = max(decisions, key=lambda decision: decision.level, default=None)
    if decision:
        queued_at = [d.oldest_queued_at for d in decisions if d.oldest_queued_at is not None]
        notes = dict.fromkeys(note for d in decisions for note in d.notes)
        decision = replace(
            decision, oldest_queued_at=min(queued_at, default=None), notes=tuple(notes)
        )

    return replace(
        _report(calls[0].key, [call.alone[1] for call in calls if call.alone], now),
        alone=True,
        unwatched=unwatched,
        decision=decision,
        errors=tuple(dict.fromkeys(call.failure.message for call in calls if call.failure)),
        build_waits=next((call.waits.totals for call in calls if call.waits), None),
        backlog_messages=_backlog_messages((trigger, reading) for trigger, _, reading in answered),
    )


def _backlog_messages(readings: Iterable[tuple[Trigger, Reading]]) -> int | None:
    """Messages that workers have locked count too, because a worker that hangs looks busy."""
    counts: dict[SourceId, int] = {}
    for trigger, reading in readings:
        if not isinstance(reading.id, PoolId):
            messages = reading.messages or sum(items.count for items in reading.waiting)
            # Messages at or under the threshold are meant to wait.
            counts[reading.id] = (
                messages if messages > trigger.source.settings.load.threshold else 0
            )
    return sum(counts.values()) if counts else None


def _in_cluster(groups: Groups, known: KnownScaledJob, policy: Policy, now: float) -> Report:
    key, rule = known.spec.key, known.settings
    outcome, memory = groups.outcomes.get(key), groups.memories.scaled_jobs[key]
    errors = [trigger.failure.message for trigger in known.triggers if trigger.failure]
    errors += [failure.message] if (failure := groups.failure(key)) else []
    errors += [outcome.error] if outcome and outcome.error else []
    wait = None if memory.waiting_since is None else max(0, now - memory.waiting_since)
    strikes, ledger = memory.strikes, groups.memories.ledgers.get(key)
    incidents = causes.incidents(groups, key)
    recent = (each for each in incidents if each.state or now - each.since < _ENDED_SECONDS)
    failures = sum(each.reason in WITHOUT_AGENT for each in recent)
    # A ScaledJob that is paused or not polled keeps its last readings, which soon say nothing.
    polled = known.triggers if known.readings(now) else []
    current = [(t.parsed, t.reading) for t in polled if t.parsed and t.reading and not t.failure]
    return replace(
        _report(key, [trigger.reading for trigger in known.triggers if trigger.reading], now),
        decision=outcome.decision if outcome else None,
        errors=tuple(dict.fromkeys(errors)),
        silent=known.is_silent(now),
        share=rule.share,
        priority=policy.priority(rule.priority_class).after(wait or 0) if rule.share else None,
        wait=wait,
        strikes=strikes.count if strikes else 0,
        next_trial_at=outcome.next_retry_at if outcome else None,
        unregistered=0 if outcome and outcome.decision.estimated else failures,
        tally=ledger.tally_at(now) if ledger else None,
        backlog_messages=_backlog_messages(current),
    )


def _with_causes(scaler: Scaler, report: Report) -> Report:
    key = Key(report.namespace, report.name)
    if report.alone or not (groups := scaler.leader and scaler.leader.groups):
        return report
    return replace(
        report,
        builds=causes.waiting_builds(causes.why_waiting(groups, key)),
        pods=causes.troubled_pods(causes.incidents(groups, key)),
    )
