"""Works out how many Jobs a ScaledJob asks for, by the formula in docs/concepts/sizing.md.

KEDA creates the difference between the number that it is told and the Jobs that exist, and counts
even the Jobs that can take no work. So the formula first finds how many usable Jobs are missing,
and then adds them to the existing Jobs. With 1 build in progress, 1 build waiting, no warm Jobs,
1 busy Job and 1 stuck Job:

    need    = 2    one Job for each build
    goal    = 2    the need, combined with the warm Jobs
    missing = 1    the goal, less the 1 usable Job
    wanted  = 3    the 2 existing Jobs plus the missing one, and at most maxReplicaCount
    level   = 3    the wanted Jobs, less any that a backoff holds back
"""

from typing import NamedTuple

from msgspec import Struct

from scaler.plan.retries import Retries
from scaler.plan.settings import ScaledJobSettings, WarmStrategy


class ExistingJobs(Struct, frozen=True, kw_only=True):
    """Counts of the Jobs that a ScaledJob has. Without cluster state, every count is 0."""

    total: int = 0
    """The unfinished Jobs, plus the Jobs that KEDA was asked for and that are not visible yet."""
    spent_or_stuck: int = 0
    """The Jobs that can take no work, and are therefore replaced."""
    unable: int = 0
    """The idle Jobs that cannot run the waiting builds. They still count as warm Jobs."""
    out_of_date: int = 0
    """The idle Jobs that are to be replaced. Until then, they can still take builds."""
    stuck_maybe_healthy: int = 0
    """The stuck Jobs that may really be healthy agents which cannot be matched to their pods."""
    waiting_for_node: int = 0
    """The stuck Jobs whose replacements would only join them in waiting for a node."""
    may_try_for_node: bool = False
    """Whether one Job may be added all the same, to find out whether new pods get a node."""
    busy_with_deleted_message: int = 0
    """The workers whose message is no longer in the queue's count, under `receiveAndDelete`."""
    retries: Retries | None = None
    """What the ScaledJob may still start while its Jobs fail. None if its Jobs do not fail."""
    has_work_to_retry: bool = False
    """Whether a matching item waits, even if the item was assigned to another ScaledJob."""

    @property
    def usable(self) -> int:
        """Return the number of Jobs that are starting, idle or busy."""
        return self.total - self.spent_or_stuck


class Want(NamedTuple):
    """The result of the formula for one ScaledJob. Every field is a number of Jobs."""

    need: int
    """The Jobs for the items that are in progress or waiting."""
    warm: int
    """The configured warm Jobs: `warmJobs` or `warmSchedule`, and at least `minReplicaCount`."""
    goal: int
    """The usable Jobs that the ScaledJob should have, for items and as warm Jobs."""
    wanted: int
    """The Jobs that KEDA must count, spent and stuck ones included, to reach the goal."""
    for_items: int
    """The part of `wanted` that is not for warm Jobs. A budget admits this part first."""
    level: int
    """`wanted`, less what a backoff holds back. A budget may still lower this number."""
    level_without_retry: int
    """During a backoff, the level if only new work may get Jobs."""
    missing: int
    """The Jobs that the ScaledJob would add if nothing limited it. This can be negative."""


def want(
    *,
    jobs_for_items: int,
    existing: ExistingJobs,
    settings: ScaledJobSettings,
    minimum: int,
    maximum: float,
    spares: int = 0,
    now: float,
) -> Want:
    """Return how many Jobs a ScaledJob asks for, before its budget is considered.

    `jobs_for_items` is the number of Jobs for the items that are in progress on this ScaledJob or
    were assigned to it. `spares` is the number of warm Jobs for the forecast and the next stage.
    """
    need = jobs_for_items + existing.busy_with_deleted_message
    warm = max(minimum, settings.warm_jobs_at(now))
    goal = _goal(need, warm, spares, settings.warm_strategy)

    missing_for_items = _missing_for_items(need, existing)
    missing_for_goal = _missing_for_goal(goal, max(warm, spares), existing)
    missing = max(missing_for_items, missing_for_goal)

    wanted = int(min(maximum, _jobs_to_ask_for(goal, missing, existing)))
    for_items = _jobs_to_ask_for(need, missing_for_items, existing)
    for_items = min(wanted, max(minimum, for_items))

    level, level_without_retry = _limit_by_backoff(wanted, missing_for_items, existing)
    return Want(
        need=need,
        warm=warm,
        goal=goal,
        wanted=wanted,
        for_items=for_items,
        level=max(level, minimum),
        level_without_retry=level_without_retry,
        missing=missing,
    )


def _goal(need: int, warm: int, spares: int, strategy: WarmStrategy) -> int:
    """Return how many usable Jobs the ScaledJob should have.

    With a need of 3 and 2 warm Jobs, the goal is 3 under `absorb` and 5 under `buffer`. The
    spares come on top of the need under both strategies.
    """
    if strategy is WarmStrategy.ABSORB:
        return max(warm, need + spares)
    return need + max(warm, spares)


def _missing_for_items(need: int, existing: ExistingJobs) -> int:
    """Return how many Jobs must be added so that every item has a Job that can run it."""
    can_run_items = existing.usable - existing.unable
    return _without_jobs_waiting_for_node(need - can_run_items, existing)


def _missing_for_goal(goal: int, warm_jobs: int, existing: ExistingJobs) -> int:
    """Return how many Jobs must be added to reach the goal."""
    # A stuck Job may be a healthy agent that cannot be matched to its pod. Replacing such Jobs only
    # to keep agents warm would never end, so with 2 warm Jobs at most 2 stuck ones are replaced.
    not_replaced = max(0, existing.stuck_maybe_healthy - warm_jobs)
    up_to_date = existing.usable - existing.out_of_date
    missing = _without_jobs_waiting_for_node(goal - up_to_date - not_replaced, existing)

    # While its Jobs fail, a ScaledJob comes after the others and may be assigned no item. Without a
    # Job for its retry, the ScaledJob could never recover.
    is_retry_due = existing.retries is not None and existing.retries.retry_jobs > 0
    if is_retry_due and existing.has_work_to_retry:
        return max(missing, 1)
    return missing


def _without_jobs_waiting_for_node(missing: int, existing: ExistingJobs) -> int:
    """Subtract the stuck Jobs that wait for a node, as their replacements would only wait too."""
    if existing.may_try_for_node and missing > 0:
        return max(1, missing - existing.waiting_for_node)
    return missing - existing.waiting_for_node


def _jobs_to_ask_for(usable_target: int, missing: int, existing: ExistingJobs) -> int:
    """Return the number that makes KEDA create exactly the missing Jobs.

    KEDA counts a stuck Job too, so with 1 stuck Job and 1 build the answer is 2. With 1 stuck Job
    and no build the answer is 0 and not 1, or KEDA would replace the stuck Job when it ends.
    """
    if missing > 0:
        return existing.total + missing
    return usable_target


def _limit_by_backoff(
    wanted: int, missing_for_items: int, existing: ExistingJobs
) -> tuple[int, int]:
    """Return the level that a backoff allows, and the level without the retry that is due."""
    retries = existing.retries
    if retries is None or not retries.holds_back:
        return wanted, wanted

    # New work gets its first Job at once. Everything else has to wait for the next retry.
    first_tries = min(retries.first_tries, max(0, missing_for_items))
    level_without_retry = min(wanted, existing.total + first_tries)
    level = min(wanted, existing.total + first_tries + retries.retry_jobs)
    if level <= existing.total:
        # No Job may start now. If the level were the number of existing Jobs, KEDA would replace
        # the next one that fails, and skip the backoff. A lower level deletes no Job.
        level = 0
    return level, level_without_retry
