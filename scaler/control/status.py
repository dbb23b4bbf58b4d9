"""Gathers the status from the planner and from the calls that are answered alone."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from matchers import Matcher
from scaler.config.pipelines_trigger import PipelinesSource
from scaler.config.trigger import Trigger
from scaler.control.calls import Call, Work
from scaler.control.member import Member
from scaler.control.planner import newest_readings
from scaler.control.report import Report, Status, Unmatched
from scaler.control.scaler import Scaler
from scaler.plan import backoff
from scaler.plan.fleet import Key
from scaler.plan.policy import Policy
from scaler.plan.unmatched import unmatched
from scaler.plan.work import Pool, PoolId


def gather_status(scaler: Scaler, policy: Policy) -> Status:
    now, term = scaler.clock.now(), scaler.cluster.term if scaler.cluster else None
    members = [member for member in term.planner.members.values() if member.is_ours] if term else []
    calls = [call for call in scaler.calls if not call.in_cluster and (call.alone or call.failure)]
    if scaler.cluster and not term:
        calls = []
    # An edited trigger leaves its old call behind for a while. The later one speaks for the object.
    latest = {call.key: call for call in sorted(calls, key=lambda call: call.heard_at)}
    taken = {member.spec.key for member in members}
    reports = [_in_cluster(member, policy, now) for member in members]
    reports += [_alone(call, now) for call in latest.values() if call.key not in taken]
    return Status(
        now=now,
        cluster_view=scaler.cluster is not None,
        not_answering=scaler.problem(),
        state_problem=term.store.problem if term else None,
        scaled_jobs=tuple(sorted(reports, key=lambda report: (report.namespace, report.name))),
        unmatched=tuple(_unmatched(list(_triggers(members, calls)))),
        shares=tuple(term.planner.shares.values()) if term else (),
    )


def _report(key: Key, works: list[Work], now: float) -> Report:
    return Report(
        namespace=key.namespace,
        name=key.name,
        pools=tuple(sorted({work.value.name for work in works if isinstance(work.value, Pool)})),
        reading_age=max((now - work.at for work in works), default=None),
        stale_because=next((work.stale_because for work in works if work.stale_because), None),
    )


def _alone(call: Call, now: float) -> Report:
    return replace(
        _report(call.key, [call.alone[1]] if call.alone else [], now),
        alone=True,
        decision=call.alone[0] if call.alone and not call.failure else None,
        errors=(call.failure.message,) if call.failure else (),
    )


def _in_cluster(member: Member, policy: Policy, now: float) -> Report:
    outcome, memory, rule = member.outcome, member.memory, member.rule
    errors = [slot.failure.message for slot in member.slots if slot.failure]
    errors += [outcome.misfit] if outcome and outcome.misfit else []
    wait = None if memory.waiting_since is None else max(0, now - memory.waiting_since)
    priority = policy.priority(rule.priority_class)
    strikes = memory.strikes
    has_trial = strikes and policy.backoff and not backoff.is_off(strikes, policy.backoff)
    return replace(
        _report(member.spec.key, [slot.work for slot in member.slots if slot.work], now),
        decision=outcome.decision if outcome else None,
        errors=tuple(dict.fromkeys(errors)),
        silent=member.is_silent(now),
        share=rule.share,
        priority=priority.after(wait or 0) if rule.share else None,
        wait=wait,
        strikes=strikes.count if strikes else 0,
        next_trial_at=strikes.trial_at if strikes and has_trial else None,
    )


def _triggers(members: list[Member], calls: list[Call]) -> Iterator[tuple[Trigger, Work]]:
    for member in members:
        yield from (
            (slot.trigger, slot.work) for slot in member.slots if slot.trigger and slot.work
        )
    yield from ((call.trigger, call.alone[1]) for call in calls if call.alone)


def _unmatched(triggers: list[tuple[Trigger, Work]]) -> Iterator[Unmatched]:
    matchers: dict[PoolId, set[Matcher]] = defaultdict(set)
    for trigger, work in triggers:
        if isinstance(trigger.source, PipelinesSource) and isinstance(work.value, Pool):
            matchers[work.value.id].add(trigger.source.rule.matcher)
    for reading in newest_readings(work for _, work in triggers):
        for job_class, why in unmatched(reading.pool, matchers[reading.pool.id]):
            yield Unmatched(reading.pool.name, tuple(job.id for job in job_class.jobs), why)
