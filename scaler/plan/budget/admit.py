"""Asks the budgets how many Jobs each ScaledJob may have.

By this point in a plan, `want.py` has said how many Jobs each ScaledJob asks for. Together they may
ask for more than their budget holds, and `decide.py` then lowers each level to what is granted here.

Every ScaledJob that names a `share` makes a claim on its budget, and each budget is then divided
among its claims. A ScaledJob that is held back gains priority while it waits, so this module also
tracks when each wait began.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from scaler.plan.budget.allowances import divide_budget
from scaler.plan.budget.claims import Admission, Allowance, BackingOff, Claim
from scaler.plan.budget.shares import ShareUsage, usage_by_share
from scaler.plan.observe import Observation
from scaler.plan.policy import BackoffSettings, Resources, budget_of
from scaler.plan.scaled_job import BY_NAME, Key
from scaler.plan.snapshot import Snapshot
from scaler.plan.want import Want

MAX_NEW_JOBS = 1000
"""The most new Jobs that one ScaledJob may claim in a plan.

A budget is filled one Job at a time. Without this limit, tiny Jobs would make that take very long.
"""


class Admitted(NamedTuple):
    admissions: Mapping[Key, Admission]
    """One entry for each ScaledJob that names a share."""
    shares: tuple[ShareUsage, ...]


def admit(
    snapshot: Snapshot, observations: Sequence[Observation], wants: Mapping[Key, Want]
) -> Admitted:
    """Return what the budgets grant each ScaledJob, and how much of each share is in use."""
    with_share = {
        observation.scaled_job.key: observation
        for observation in observations
        if observation.scaled_job.settings.share
    }

    wait_starts = {}
    claims = {}
    for key, observation in with_share.items():
        wait_starts[key] = _wait_start_before(observation, snapshot.policy.backoff_or_default)
        claims[key] = _make_claim(snapshot, observation, wants[key], wait_starts[key])

    allowances, shares = _divide_budgets(snapshot, claims)

    admissions = {}
    for key, observation in with_share.items():
        waiting_since = _wait_start_after(
            observation, wait_starts[key], claims[key], allowances[key], snapshot.now
        )
        admissions[key] = Admission(claims[key], allowances[key], waiting_since)
    return Admitted(admissions, tuple(shares))


def _divide_budgets(
    snapshot: Snapshot, claims: Mapping[Key, Claim]
) -> tuple[dict[Key, Allowance], list[ShareUsage]]:
    """Divide each budget among the claims on it."""
    # Of two claims that are otherwise equal the earlier is served first, so the order must be fixed.
    keys_by_budget: dict[str, list[Key]] = defaultdict(list)
    for key in sorted(claims, key=BY_NAME):
        keys_by_budget[budget_of(claims[key].share)].append(key)

    allowance_by_key: dict[Key, Allowance] = {}
    shares = []
    for budget_name, keys in keys_by_budget.items():
        budget = snapshot.policy.budgets[budget_name]
        budget_claims = [claims[key] for key in keys]
        allowances = divide_budget(budget, budget_claims)
        shares += usage_by_share(budget, budget_claims, allowances)
        allowance_by_key.update(zip(keys, allowances, strict=True))

        # A budget is closed while it may have Jobs that the scaler cannot see.
        closed_reason = snapshot.closed_budgets.get(budget_name)
        if closed_reason:
            for key, allowance in zip(keys, allowances, strict=True):
                allowance_by_key[key] = _without_new_jobs(claims[key], allowance, closed_reason)
    return allowance_by_key, shares


def _without_new_jobs(claim: Claim, allowance: Allowance, reason: str) -> Allowance:
    """Lower the allowance to the Jobs that the ScaledJob has, or that KEDA creates in any case."""
    highest_level = max(claim.held, claim.minimum)
    if allowance.level <= highest_level:
        return allowance
    return replace(allowance, level=highest_level, held_back_by=reason)


def _make_claim(
    snapshot: Snapshot, observation: Observation, want: Want, waiting_since: float | None
) -> Claim:
    """Return what the ScaledJob asks of its budget.

    A ScaledJob claims only Jobs that it can really start. Otherwise the budget would set resources
    aside for it that another ScaledJob could use.
    """
    scaled_job = observation.scaled_job
    capacity = observation.capacity
    current_jobs = observation.job_count

    for_items = want.for_items
    wanted = want.wanted
    if not scaled_job.has_called or not scaled_job.triggers:
        # The work is unknown until the first reading has come, as after a restart of the scaler.
        # Assume that a ScaledJob which was waiting for a Job is still waiting.
        awaited_jobs = 0 if waiting_since is None else 1
        for_items = max(for_items, current_jobs + awaited_jobs)
    if capacity.unavailable_reason or capacity.never_fits_reason:
        for_items = current_jobs
        wanted = current_jobs

    job_limit = current_jobs + min(capacity.free_jobs, MAX_NEW_JOBS)
    if scaled_job.keeps_only_warm_jobs and not capacity.never_fits_reason:
        # While Azure is unavailable the ScaledJob has no free capacity, but still gets warm Jobs.
        job_limit = max(current_jobs, min(want.level, current_jobs + MAX_NEW_JOBS))
        wanted = job_limit

    backing_off = None
    if capacity.limiting_retries:
        job_limit = min(job_limit, max(current_jobs, want.level))
        is_slow_retry_due = snapshot.now >= capacity.limiting_retries.slow_retry_at
        wanted_if_slowed = job_limit if is_slow_retry_due else want.level_without_retry
        backing_off = BackingOff(capacity.limiting_retries.failed_jobs, wanted_if_slowed)

    if capacity.never_fits_reason:
        maximum = current_jobs
    else:
        maximum = min(scaled_job.maximum, current_jobs + MAX_NEW_JOBS)

    # Just after an answer, KEDA may still replace a Job that has ended, so that Job stays charged.
    held = max(current_jobs, capacity.expectations.recent_level(snapshot.now))

    return Claim(
        share=scaled_job.settings.share or "",
        size=capacity.size,
        for_items=min(for_items, job_limit),
        wanted=min(max(wanted, for_items), job_limit),
        held=held,
        held_resources=_held_resources(observation, held),
        minimum=scaled_job.minimum,
        maximum=maximum,
        priority=snapshot.policy.priority(scaled_job.settings.priority_class),
        wait_seconds=0 if waiting_since is None else snapshot.now - waiting_since,
        backing_off=backing_off,
    )


def _held_resources(observation: Observation, held: int) -> Resources | None:
    """Return what the held Jobs request in total, or None if all have the size of a new Job."""
    scaled_job = observation.scaled_job
    new_job_size = observation.capacity.size
    if all(job.size == new_job_size for job in scaled_job.jobs):
        return None

    expected_jobs = held - len(scaled_job.jobs)
    total = Counter({resource: amount * expected_jobs for resource, amount in new_job_size.items()})
    for job in scaled_job.jobs:
        if scaled_job.is_current(job) and not job.pods:
            # A Job without a pod shows only its template, to which admission webhooks may yet add.
            total.update(new_job_size)
        else:
            total.update(job.size)
    return total


def _wait_start_before(observation: Observation, backoff: BackoffSettings) -> float | None:
    """Return when the ScaledJob's wait began, as far as is known before the budget is divided."""
    waiting_since = observation.previous.waiting_since

    # With `requeuingTimestamp: Eviction` a strike restarts the wait. With `Creation` it does not.
    strikes = observation.capacity.strikes
    if strikes and backoff.restarts_wait:
        return strikes.struck_at
    if strikes:
        return waiting_since or strikes.job_created_at

    if waiting_since is None:
        return None

    # Every new Job restarts the wait.
    scaled_job = observation.scaled_job
    all_jobs = scaled_job.jobs + scaled_job.finished
    newest_job_at = max((job.created_at for job in all_jobs), default=0)
    return max(waiting_since, newest_job_at, 0)


def _wait_start_after(
    observation: Observation,
    waiting_since: float | None,
    claim: Claim,
    allowance: Allowance,
    now: float,
) -> float | None:
    """Return when the ScaledJob's wait began, given the budget's answer.

    A wait begins when the budget refuses a Job for an item, and ends when no such Job is missing.
    """
    if observation.capacity.strikes or observation.capacity.unavailable_reason:
        return waiting_since
    if claim.for_items <= observation.job_count:
        return None

    # Being admitted does not end a wait. The Job comes only with KEDA's next poll, and until then
    # the ScaledJob must keep its priority.
    if waiting_since is not None:
        return waiting_since

    is_refused = claim.for_items > allowance.level
    return now if is_refused else None
