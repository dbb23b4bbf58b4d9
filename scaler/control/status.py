"""Gathers the status from the groups and from the calls that are answered alone."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain

from msgspec.structs import replace

from scaler.control import causes
from scaler.control.answer import Scaler
from scaler.control.calls import Call
from scaler.control.groups import Groups
from scaler.control.registry import KnownScaledJob
from scaler.control.report import Report, Status, Unmatched
from scaler.control.search import find_builds
from scaler.plan.account.incidents import WITHOUT_AGENT
from scaler.plan.backlog import Backlog, BacklogId, PoolId
from scaler.plan.fleet import Key
from scaler.plan.policy import Policy
from scaler.turns import all_in_turns

_ENDED_SECONDS = 900
"""For so long a pod that has ended counts as unregistered. Trials can be ten minutes apart."""


def gather_status(scaler: Scaler, build: str | None = None) -> Status:
    """With `build`, the builds that have this id, pipeline or run are searched for."""
    now = scaler.clock.now()
    reports = [_with_causes(scaler, report) for report in _reports(scaler, lambda: now)]
    return _status(scaler, reports, dict(unmatched_builds(scaler)), build, now)


async def gather_status_in_turns(scaler: Scaler) -> Status:
    """Without `builds` and `pods`. It holds up no call, so its reports are not all of one moment."""
    reports = await all_in_turns(scaler.clock, _reports(scaler, scaler.clock.now))
    refused = await all_in_turns(scaler.clock, unmatched_builds(scaler))
    return _status(scaler, reports, dict(refused), None, scaler.clock.now())


def unmatched_builds(scaler: Scaler) -> Iterator[tuple[BacklogId, list[Unmatched]]]:
    return causes.unmatched_builds(*_callers(scaler), scaler.clock.now())


def _reports(scaler: Scaler, now: Callable[[], float]) -> Iterator[Report]:
    leader, policy = scaler.leader, scaler.settings.config.policy
    groups, (known, calls) = leader.groups if leader else None, _callers(scaler)
    # An edited trigger leaves its old call behind for a while. The later one speaks for the object.
    latest = {call.key: call for call in sorted(calls, key=lambda call: call.heard_at)}
    for each in known:
        latest.pop(key := each.spec.key, None)
        if groups and groups.registry.scaled_jobs.get(key) is each:
            yield _in_cluster(groups, each, policy, now())
    for key, call in latest.items():
        unwatched = bool(leader and not leader.watched.covers(key.namespace))
        yield _alone(call, now(), unwatched=unwatched)


def _status(
    scaler: Scaler,
    reports: list[Report],
    refused: dict[BacklogId, list[Unmatched]],
    build: str | None,
    now: float,
) -> Status:
    leader = scaler.leader
    groups = leader.groups if leader else None
    builds, found = find_builds(build, groups, _callers(scaler), refused, now) if build else ((), 0)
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


def _report(key: Key, readings: Sequence[Backlog], now: float) -> Report:
    return Report(
        namespace=key.namespace,
        name=key.name,
        pools=tuple(sorted({each.name for each in readings if isinstance(each.id, PoolId)})),
        reading_age=max((now - each.at for each in readings), default=None),
        stale_because=next((each.stale_because for each in readings if each.stale_because), None),
    )


def _alone(call: Call, now: float, *, unwatched: bool) -> Report:
    return replace(
        _report(call.key, [call.alone[1]] if call.alone else [], now),
        alone=True,
        unwatched=unwatched,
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
    strikes, ledger = memory.strikes, groups.memories.ledgers.get(key)
    incidents = causes.incidents(groups, key)
    recent = (each for each in incidents if each.state or now - each.since < _ENDED_SECONDS)
    failures = sum(each.reason in WITHOUT_AGENT for each in recent)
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
