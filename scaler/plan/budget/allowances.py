"""Divides one budget among the ScaledJobs that claim it.

The scaler never evicts a busy Job, so what is fair and what is possible right now can differ. The
budget is therefore filled up to three times, each time to answer one question about every ScaledJob:

1. The *fair share*: how many Jobs would it get if all ScaledJobs had endless work?
2. The *target*: how many Jobs would it get for its real work if the budget were empty?
3. The *level*: how many Jobs of its target fit beside the Jobs that already exist?

For example, A and B share 12 CPU, each Job needs 1 CPU, and both have plenty of work. Both targets
are 6. If A already has 9 Jobs, the level of B is 3, and it rises to 6 as the Jobs of A end.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from scaler.plan.budget.claims import Allowance, Claim
from scaler.plan.budget.fill import Charge, Filling, Rank, RankOfJob
from scaler.plan.budget.shares import amount_text
from scaler.plan.policy import Share
from scaler.plan.retries import SLOW_RETRIES_TEXT
from scaler.text import counted


class _JobLimit(NamedTuple):
    """The most Jobs that a ScaledJob may get, however much of the budget is free."""

    jobs: int
    reason: str | None = None
    """Set if the limit comes from a backoff."""
    slows_retries: bool = False


def divide_budget(budget: Share, claims: Sequence[Claim]) -> list[Allowance]:
    """Return an allowance for each claim, in the order of the claims."""
    filling = Filling(budget, claims)
    minimums = [(claim.minimum, claim.resources_of(claim.minimum)) for claim in claims]
    ranks_without_wait = [(claim.priority.priority_after(0), 0.0) for claim in claims]
    rank_of_job = _rank_with_waits(claims, ranks_without_wait)

    fair_shares = _fair_shares(filling, claims, minimums, ranks_without_wait)

    # An idle Job may keep its resources for ever, and so may a Job that hangs. So warm Jobs, and
    # all Jobs of a ScaledJob that backs off, stay within the fair share. No other ScaledJob can
    # have a right to those resources.
    limits = []
    goals_for_items = []
    goals_with_warm_jobs = []
    for claim, fair_share in zip(claims, fair_shares, strict=True):
        limit = _job_limit(budget, claim, fair_share)
        limits.append(limit)
        goals_for_items.append(min(claim.for_items, limit.jobs))
        goals_with_warm_jobs.append(min(fair_share, limit.jobs))

    # The targets come from an empty budget, in which Jobs for items go before any warm Job.
    filling.reset(minimums)
    filling.fill(goals_for_items, rank_of_job)
    filling.fill(goals_with_warm_jobs, rank_of_job)
    targets = filling.job_counts

    # The levels come from the budget as it really is, filled in the same order up to the targets.
    filling.reset([_unavoidable_charge(claim) for claim in claims])
    filling.fill(list(map(min, goals_for_items, targets)), rank_of_job)
    filling.fill(targets, rank_of_job)

    allowances = []
    for index, claim in enumerate(claims):
        target = targets[index]
        job_count = filling.job_counts[index]
        limit = limits[index]
        if job_count >= claim.wanted:
            reason = None
        elif job_count >= limit.jobs:
            reason = limit.reason
        else:
            reason = _held_back_reason(filling, index, claim, budget, target)
        allowances.append(Allowance(target, min(job_count, target), reason, limit.slows_retries))
    return allowances


def _rank_with_waits(claims: Sequence[Claim], ranks_without_wait: Sequence[Rank]) -> RankOfJob:
    """Return a function that ranks Jobs by the priority which their ScaledJob has gained by waiting.

    A new Job restarts the wait. So the gain applies to the held Jobs and to only one more Job.
    """
    ranks_with_wait = [
        (claim.priority.priority_after(claim.wait_seconds), claim.wait_seconds) for claim in claims
    ]

    def rank_of_job(index: int, job_number: int) -> Rank:
        if job_number <= claims[index].held + 1:
            return ranks_with_wait[index]
        return ranks_without_wait[index]

    return rank_of_job


def _fair_shares(
    filling: Filling, claims: Sequence[Claim], minimums: Sequence[Charge], ranks: Sequence[Rank]
) -> list[int]:
    """Return the Jobs that each ScaledJob would get if all had endless work.

    A large budget takes long to fill. So a number is exact only where it makes a difference, and
    the filling stops as soon as larger fair shares would change no allowance.
    """
    # The fair share matters only to a ScaledJob that backs off or that wants warm Jobs.
    enough = {}
    for index, claim in enumerate(claims):
        if claim.backing_off:
            share_that_avoids_slow_retries = 2 * claim.backing_off.failed_jobs + 1
            enough[index] = max(claim.wanted, share_that_avoids_slow_retries)
        elif claim.wanted > claim.for_items:
            enough[index] = claim.wanted
    if not enough:
        return [claim.wanted for claim in claims]

    maximums = [claim.maximum for claim in claims]
    filling.reset(minimums)
    filling.fill(maximums, lambda index, _: ranks[index], enough)
    return filling.job_counts


def _job_limit(budget: Share, claim: Claim, fair_share: int) -> _JobLimit:
    """Return the most Jobs that the ScaledJob may get, which is less than it wants only in a backoff.

    A ScaledJob that backs off gets no new Job beyond its fair share. Its retries also slow down
    once failed Jobs take up half of that share, such as 3 failed Jobs of a fair share of 6.
    """
    if claim.backing_off is None:
        return _JobLimit(claim.wanted)

    # In a small budget the fair share can be 0, but without any Job the ScaledJob could never recover.
    fair_share = max(1, fair_share)

    wanted = claim.wanted
    slows_retries = 2 * claim.backing_off.failed_jobs >= fair_share
    if slows_retries:
        wanted = min(wanted, claim.backing_off.wanted_if_slowed)

    share_text = f"its fair share of {budget.path} ({counted(fair_share, 'Job')})"
    if slows_retries and wanted < fair_share:
        reason = (
            f"backing off; {SLOW_RETRIES_TEXT}, as Jobs that never worked hold half of {share_text}"
        )
    else:
        reason = f"backing off, and so limited to {share_text}"

    jobs = min(wanted, max(fair_share, claim.held))
    return _JobLimit(jobs, reason, slows_retries)


def _unavoidable_charge(claim: Claim) -> Charge:
    """Return the held Jobs, plus any that KEDA will create for `minReplicaCount` whatever it is told."""
    if claim.held >= claim.minimum:
        return claim.held, claim.resources_in_use()
    missing_resources = claim.resources_of(claim.minimum - claim.held)
    return claim.minimum, Counter(claim.resources_in_use()) + Counter(missing_resources)


def _held_back_reason(
    filling: Filling, index: int, claim: Claim, budget: Share, target: int
) -> str:
    """Return the message that tells users why the filled budget has no further Job for this claim."""
    shortage = filling.shortage(index)
    if shortage:
        return f"{shortage.share} is {amount_text(shortage.resource, shortage.amount)} short"

    # Another Job would fit, but the free resources are kept for other ScaledJobs.
    reason = f"its part of the budget {budget.path} is {counted(target, 'Job')}"
    if claim.for_items > filling.job_counts[index]:
        return reason
    return f"{reason}, and warm Jobs may not exceed that"
