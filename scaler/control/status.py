"""Gathers the status from the groups and from the calls that are answered alone."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from matchers import Matcher
from scaler.config.trigger import Trigger
from scaler.control.answer import Scaler
from scaler.control.calls import Call
from scaler.control.groups import Groups
from scaler.control.registry import KnownScaledJob, newest
from scaler.control.report import Report, Status, Unmatched
from scaler.plan import backoff
from scaler.plan.assign.unmatched import unmatched
from scaler.plan.backlog import Backlog, BacklogId, PoolId
from scaler.plan.fleet import Key
from scaler.plan.policy import Policy


def gather_status(scaler: Scaler) -> Status:
    now, leader, policy = scaler.clock.now(), scaler.leader, scaler.settings.config.policy
    groups, (known, calls) = leader.groups if leader else None, _callers(scaler)
    # An edited trigger leaves its old call behind for a while. The later one speaks for the object.
    latest = {call.key: call for call in sorted(calls, key=lambda call: call.heard_at)}
    taken = {each.spec.key for each in known}
    reports = [_in_cluster(groups, each, policy, now) for each in known] if groups else []
    reports += [_alone(call, now) for call in latest.values() if call.key not in taken]
    return Status(
        now=now,
        cluster_view=leader is not None,
        not_answering=scaler.problem(),
        state_problem=scaler.state_problem(),
        namespace_problems={k: v for k, v in leader.watched.problems.items() if k}
        if leader
        else {},
        scaled_jobs=tuple(sorted(reports, key=lambda report: (report.namespace, report.name))),
        unmatched=tuple(unmatched_builds(scaler)),
        shares=groups.share_uses() if groups else (),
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


def _report(key: Key, readings: Sequence[Backlog], now: float) -> Report:
    return Report(
        namespace=key.namespace,
        name=key.name,
        pools=tuple(sorted({each.name for each in readings if isinstance(each.id, PoolId)})),
        reading_age=max((now - each.at for each in readings), default=None),
        stale_because=next((each.stale_because for each in readings if each.stale_because), None),
    )


def _alone(call: Call, now: float) -> Report:
    return replace(
        _report(call.key, [call.alone[1]] if call.alone else [], now),
        alone=True,
        decision=call.alone[0] if call.alone and not call.failure else None,
        errors=(call.failure.message,) if call.failure else (),
    )


def _in_cluster(groups: Groups, known: KnownScaledJob, policy: Policy, now: float) -> Report:
    key, rule = known.spec.key, known.rule
    outcome, memory = groups.outcomes.get(key), groups.memories.fleets[key]
    errors = [trigger.failure.message for trigger in known.triggers if trigger.failure]
    errors += [failure.message] if (failure := groups.failure(key)) else []
    errors += [outcome.error] if outcome and outcome.error else []
    wait = None if memory.waiting_since is None else max(0, now - memory.waiting_since)
    strikes = memory.strikes
    return replace(
        _report(key, [trigger.reading for trigger in known.triggers if trigger.reading], now),
        decision=outcome.decision if outcome else None,
        errors=tuple(dict.fromkeys(errors)),
        silent=known.is_silent(now),
        share=rule.share,
        priority=policy.priority(rule.priority_class).after(wait or 0) if rule.share else None,
        wait=wait,
        strikes=strikes.count if strikes else 0,
        next_trial_at=strikes.trial_at
        if strikes and not backoff.is_off(strikes, policy.pace)
        else None,
    )


def unmatched_builds(scaler: Scaler) -> Iterator[Unmatched]:
    (known, calls), now = _callers(scaler), scaler.clock.now()
    alone = [(call.trigger, call.alone[1]) for call in calls if call.alone]
    triggers: list[tuple[Trigger, Backlog]] = [
        (t.parsed, t.reading) for each in known for t in each.triggers if t.parsed and t.reading
    ]
    matchers: dict[BacklogId, set[Matcher]] = defaultdict(set)
    for trigger, reading in triggers + alone:
        matchers[reading.id].add(trigger.source.rule.matcher)
    readings = [reading for each in known for reading in each.readings(now)]
    for pool in newest([*readings, *(reading for _, reading in alone)]).values():
        if isinstance(pool.id, PoolId):
            for items, why in unmatched(pool, matchers[pool.id]):
                yield Unmatched(pool.name, tuple(build.id for build in items.builds), why)
