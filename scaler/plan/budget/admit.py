"""The fourth step of a cycle: put each ScaledJob's claim to its budget, and time its wait for room."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from scaler.plan.budget.allot import ShareUse, allot, usage
from scaler.plan.budget.claims import Admission, Allowance, BackingOff, Claim
from scaler.plan.observe import Observation
from scaler.plan.policy import BackoffSettings, Resources, budget_of
from scaler.plan.scaled_job import BY_NAME, Key
from scaler.plan.snapshot import Snapshot
from scaler.plan.want import Want

MOST_AT_ONCE = 1000
"""New Jobs for one ScaledJob. A budget is filled one Job at a time, and tiny ones would never fill it."""


class Admitted(NamedTuple):
    admissions: Mapping[Key, Admission]
    shares: tuple[ShareUse, ...]


def admit(
    snapshot: Snapshot, observations: Sequence[Observation], wants: Mapping[Key, Want]
) -> Admitted:
    now = snapshot.now
    sharing = {seen.scaled_job.key: seen for seen in observations if seen.scaled_job.settings.share}
    starts = {
        key: _wait_so_far(seen, snapshot.policy.backoff_or_default) for key, seen in sharing.items()
    }
    claims = {key: _claim(snapshot, seen, wants[key], starts[key]) for key, seen in sharing.items()}
    allowances, shares = _share_out(snapshot, claims)
    admissions = {}
    for key, seen in sharing.items():
        claim, allowance = claims[key], allowances[key]
        waiting_since = _wait_from_now(seen, starts[key], claim, allowance, now)
        admissions[key] = Admission(claim, allowance, waiting_since)
    return Admitted(admissions, tuple(shares))


def _share_out(
    snapshot: Snapshot, claims: Mapping[Key, Claim]
) -> tuple[dict[Key, Allowance], list[ShareUse]]:
    by_budget: dict[str, list[Key]] = defaultdict(list)
    # The order of the claims breaks ties.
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


def _claim(snapshot: Snapshot, seen: Observation, want: Want, since: float | None) -> Claim:
    scaled_job, room, for_items, wanted = (
        seen.scaled_job,
        seen.capacity,
        want.for_items,
        want.wanted,
    )
    if not scaled_job.has_called or not scaled_job.triggers:
        # Until its first reading has come its work is unknown, but if it was waiting it still is.
        for_items = max(for_items, seen.count + (since is not None))
    if room.unavailable_reason or room.never_fits_reason:
        for_items = wanted = seen.count
    most = seen.count + min(room.jobs, MOST_AT_ONCE)
    if scaled_job.keeps_only_warm_jobs and not room.never_fits_reason:
        wanted = most = max(seen.count, min(want.level, seen.count + MOST_AT_ONCE))
    backing_off = None
    if room.backoff:
        most = min(most, max(seen.count, want.level))
        is_slow_retry_due = snapshot.now >= room.backoff.slow_retry_at
        wanted_if_slowed = most if is_slow_retry_due else want.level_without_retry
        backing_off = BackingOff(room.backoff.failed_jobs, wanted_if_slowed)
    held = max(seen.count, room.expectations.refill_to(snapshot.now))
    return Claim(
        share=scaled_job.settings.share or "",
        size=room.size,
        for_items=min(for_items, most),
        wanted=min(max(wanted, for_items), most),
        held=held,
        holding=_holding(seen, held),
        minimum=scaled_job.minimum,
        maximum=seen.count
        if room.never_fits_reason
        else min(scaled_job.maximum, seen.count + MOST_AT_ONCE),
        priority=snapshot.policy.priority(scaled_job.settings.priority_class),
        wait=0 if since is None else snapshot.now - since,
        backing_off=backing_off,
    )


def _holding(seen: Observation, held: int) -> Resources | None:
    """What the held Jobs request, if they are not all of the size of a new one."""
    jobs, size = seen.scaled_job.jobs, seen.capacity.size
    if all(job.size == size for job in jobs):
        return None
    total = Counter({name: amount * (held - len(jobs)) for name, amount in size.items()})
    for job in jobs:
        # Until it has a pod, a Job shows only the size of its template.
        total.update(size if seen.scaled_job.is_current(job) and not job.pods else job.size)
    return total


def _wait_so_far(seen: Observation, rules: BackoffSettings) -> float | None:
    """The start of the wait, before the budget is shared out."""
    since, strikes, scaled_job = seen.previous.waiting_since, seen.capacity.strikes, seen.scaled_job
    if strikes:
        return strikes.struck_at if rules.restarts_wait else since or strikes.job_created_at
    if since is None:
        return None
    return max(since, *(job.created_at for job in scaled_job.jobs + scaled_job.finished), 0)


def _wait_from_now(
    seen: Observation, since: float | None, claim: Claim, allowance: Allowance, now: float
) -> float | None:
    """The start of the wait, once it is known whether a Job is missing and whether it is refused.

    Being admitted does not end it: until its next poll brings the Job, it must keep its rank.
    """
    if seen.capacity.strikes or seen.capacity.unavailable_reason:
        return since
    if claim.for_items <= seen.count:
        return None
    return since if since is not None or claim.for_items <= allowance.level else now
