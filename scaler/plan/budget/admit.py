"""The fourth step of a cycle: put each ScaledJob's claim to its budget, and time its wait for room."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from scaler.plan.budget.allot import ShareUse, allot, usage
from scaler.plan.budget.claims import Admission, Allowance, BackingOff, Claim
from scaler.plan.fleet import BY_NAME, Key
from scaler.plan.observe import Observation
from scaler.plan.policy import Backoff, Resources, budget_of
from scaler.plan.snapshot import Snapshot
from scaler.plan.want import Want

MOST_AT_ONCE = 1000
"""New Jobs for one ScaledJob. A budget is filled one Job at a time, and tiny ones would never fill it."""


class Admitted(NamedTuple):
    admissions: Mapping[Key, Admission]
    shares: tuple[ShareUse, ...]
    moved: frozenset[Key]
    """Those with a standing claim whose allowance is no longer what it was."""


def admit(
    snapshot: Snapshot, observations: Sequence[Observation], wants: Mapping[Key, Want]
) -> Admitted:
    now, standing = snapshot.now, snapshot.standing
    claims = {key: _aged(each.claim, each.waiting_since, now) for key, each in standing.items()}
    sharing = {seen.fleet.key: seen for seen in observations if seen.fleet.rule.share}
    starts = {key: _wait_so_far(seen, snapshot.policy.pace) for key, seen in sharing.items()}
    for key, seen in sharing.items():
        claims[key] = _claim(snapshot, seen, wants[key], starts[key])
    allowances, shares = _share_out(snapshot, claims)
    admissions = {}
    for key, seen in sharing.items():
        claim, allowance = claims[key], allowances[key]
        waiting_since = _wait_from_now(seen, starts[key], claim, allowance, now)
        admissions[key] = Admission(claim, allowance, waiting_since)
    moved = (key for key, each in standing.items() if each.allowance != allowances[key])
    return Admitted(admissions, tuple(shares), frozenset(moved))


def _share_out(
    snapshot: Snapshot, claims: Mapping[Key, Claim]
) -> tuple[dict[Key, Allowance], list[ShareUse]]:
    by_budget: dict[str, list[Key]] = defaultdict(list)
    # The order breaks ties, so it must not depend on which claims are standing.
    for key in sorted(claims, key=BY_NAME):
        by_budget[budget_of(claims[key].share)].append(key)
    allowances: dict[Key, Allowance] = {}
    shares = []
    for name, keys in by_budget.items():
        budget, own = snapshot.policy.budgets[name], [claims[key] for key in keys]
        given = allot(budget, own)
        shares += usage(budget, own, given)
        if why := snapshot.closed_budgets.get(name):
            given = [_without_new_jobs(*each, why) for each in zip(own, given, strict=True)]
        allowances.update(zip(keys, given, strict=True))
    return allowances, shares


def _without_new_jobs(claim: Claim, given: Allowance, why: str) -> Allowance:
    kept = max(claim.held, claim.minimum)
    return replace(given, level=kept, held_back_by=why) if given.level > kept else given


def _aged(claim: Claim, since: float | None, now: float) -> Claim:
    return replace(claim, wait=0 if since is None else now - since)


def _claim(snapshot: Snapshot, seen: Observation, want: Want, since: float | None) -> Claim:
    fleet, room, for_items, wanted = seen.fleet, seen.room, want.for_items, want.wanted
    if not fleet.has_called or not fleet.rules:
        # Until its first reading has come its work is unknown, but if it was waiting it still is.
        for_items = max(for_items, seen.count + (since is not None))
    if room.why_none or room.misfit:
        for_items = wanted = seen.count
    most = seen.count + min(room.jobs, MOST_AT_ONCE)
    if fleet.keeps_only_warm_jobs and not room.misfit:
        wanted = most = max(seen.count, min(want.level, seen.count + MOST_AT_ONCE))
    backing_off = None
    if room.backoff:
        most = min(most, max(seen.count, want.level))
        is_slow_retry_due = snapshot.now >= room.backoff.slow_retry_at
        wanted_if_slowed = most if is_slow_retry_due else want.level_without_retry
        backing_off = BackingOff(room.backoff.failed_jobs, wanted_if_slowed)
    held = max(seen.count, room.promises.refill_to(snapshot.now))
    claim = Claim(
        share=fleet.rule.share or "",
        size=room.size,
        for_items=min(for_items, most),
        wanted=min(max(wanted, for_items), most),
        held=held,
        holding=_holding(seen, held),
        minimum=fleet.minimum,
        maximum=seen.count if room.misfit else min(fleet.maximum, seen.count + MOST_AT_ONCE),
        priority=snapshot.policy.priority(fleet.rule.priority_class),
        backing_off=backing_off,
    )
    return _aged(claim, since, snapshot.now)


def _holding(seen: Observation, held: int) -> Resources | None:
    """What the held Jobs request, if they are not all of the size of a new one."""
    jobs, size = seen.fleet.jobs, seen.room.size
    if all(job.size == size for job in jobs):
        return None
    total = Counter({name: amount * (held - len(jobs)) for name, amount in size.items()})
    for job in jobs:
        # Until it has a pod, a Job shows only the size of its template.
        total.update(size if seen.fleet.is_current(job) and not job.pods else job.size)
    return total


def _wait_so_far(seen: Observation, rules: Backoff) -> float | None:
    """The start of the wait, before the budget is shared out."""
    since, strikes, fleet = seen.before.waiting_since, seen.room.strikes, seen.fleet
    if strikes:
        return strikes.struck_at if rules.restarts_wait else since or strikes.job_created_at
    if since is None:
        return None
    return max(since, *(job.created_at for job in fleet.jobs + fleet.finished), 0)


def _wait_from_now(
    seen: Observation, since: float | None, claim: Claim, allowance: Allowance, now: float
) -> float | None:
    """The start of the wait, once it is known whether a Job is missing and whether it is refused.

    Being admitted does not end it: until its next poll brings the Job, it must keep its rank.
    """
    if seen.room.strikes or seen.room.why_none:
        return since
    if claim.for_items <= seen.count:
        return None
    return since if since is not None or claim.for_items <= allowance.level else now
