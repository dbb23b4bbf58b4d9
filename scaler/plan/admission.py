"""Puts each ScaledJob's claim to its budget, and keeps track of how long it has waited for room."""

from collections import Counter, defaultdict
from typing import NamedTuple

from scaler.plan.budget import Allowance, Claim, ShareUse, allot, usage
from scaler.plan.fleet import Fleet, Key
from scaler.plan.policy import Backoff, Resources, budget_of
from scaler.plan.snapshot import Snapshot
from scaler.plan.standing import Standing


class Admission(NamedTuple):
    allowance: Allowance
    waiting_since: float | None


def admit(
    snapshot: Snapshot, standings: list[Standing]
) -> tuple[dict[Key, Admission], list[ShareUse]]:
    by_budget: dict[str, list[Standing]] = defaultdict(list)
    for standing in standings:
        if standing.fleet.rule.share:
            by_budget[budget_of(standing.fleet.rule.share)].append(standing)
    admissions, shares, now = {}, [], snapshot.now
    for name, members in by_budget.items():
        budget = snapshot.policy.budgets[name]
        starts = [_waiting_so_far(member, snapshot.policy.backoff) for member in members]
        claims = [
            _claim(snapshot, member, since) for member, since in zip(members, starts, strict=True)
        ]
        allowances = allot(budget, claims)
        shares += usage(budget, claims, allowances)
        for member, since, claim, given in zip(members, starts, claims, allowances, strict=True):
            allowance = given
            if not snapshot.admitting and given.level > max(claim.held, claim.minimum):
                why = "the answers of the previous Lease holder are being waited out"
                allowance = Allowance(given.target, max(claim.held, claim.minimum), why)
            short, refused = claim.for_items - member.fleet.count, claim.for_items - allowance.level
            admissions[member.fleet.key] = Admission(
                allowance, _waiting_on(member, since, short, refused, now)
            )
    return admissions, shares


def _claim(snapshot: Snapshot, standing: Standing, since: float | None) -> Claim:
    fleet = standing.fleet
    for_items, wanted, _ = standing.sizes()
    if fleet.unheard:
        # Its work is unknown, but if it was waiting it still is.
        for_items = max(for_items, fleet.count + (since is not None))
    most = fleet.count + standing.may_add
    if standing.is_halted:
        for_items = wanted = fleet.count
    held = max(fleet.count, fleet.refill_to)
    return Claim(
        share=fleet.rule.share or "",
        size=fleet.size,
        for_items=min(for_items, most),
        wanted=min(max(wanted, for_items), most),
        held=held,
        holding=_holding(fleet, held),
        minimum=fleet.minimum,
        maximum=fleet.count if standing.misfit else fleet.maximum,
        priority=snapshot.policy.priority(fleet.rule.priority_class),
        wait=0 if since is None else snapshot.now - since,
    )


def _holding(fleet: Fleet, held: int) -> Resources | None:
    if all(job.size == fleet.size for job in fleet.jobs):
        return None
    total = Counter(
        {name: amount * (held - len(fleet.jobs)) for name, amount in fleet.size.items()}
    )
    for job in fleet.jobs:
        total.update(job.size)
    return total


def _waiting_so_far(standing: Standing, rules: Backoff | None) -> float | None:
    """The start of the wait, before the budget is shared out."""
    since, strikes, fleet = standing.before.waiting_since, standing.strikes, standing.fleet
    if strikes and rules:
        return strikes.struck_at if rules.restarts_wait else since or strikes.job_created_at
    if since is None:
        return None
    return max(since, *(job.created_at for job in fleet.jobs + fleet.finished), 0)


def _waiting_on(
    standing: Standing, since: float | None, short: int, refused: int, now: float
) -> float | None:
    """The start of the wait, once it is known how many Jobs are missing and how many are refused.

    Being admitted does not end it: until its next poll brings the Job, it must keep its rank.
    """
    if standing.strikes or standing.fleet.blocked:
        return since
    if short <= 0:
        return None
    return since if since is not None or refused <= 0 else now
