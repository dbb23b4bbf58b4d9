"""The third step of a cycle: from items and Jobs to a level. It is the formula of docs/sizing.md."""

from typing import NamedTuple

from msgspec import Struct

from scaler.plan.retries import Retries
from scaler.plan.settings import ScaledJobSettings, WarmStrategy


class Have(Struct, frozen=True, kw_only=True):
    """A ScaledJob's Jobs. Without a cluster view none is known."""

    jobs: int = 0
    """All that KEDA counts, and those that were promised."""
    dead: int = 0
    """Spent or stuck. They can take no work, so they are replaced."""
    unable: int = 0
    """Idle, but unable to run the builds that wait. They still count as warm Jobs."""
    out_of_date: int = 0
    """Idle, and to be replaced. They still cover builds meanwhile."""
    stuck_maybe_healthy: int = 0
    """The stuck Jobs that may really be healthy agents which we cannot match to their pods."""
    waiting_for_node: int = 0
    """The stuck Jobs whose replacements would only join them in waiting for a node."""
    may_try_for_node: bool = False
    """One Job may be added all the same, to find out whether new pods get a node."""
    receivers: int = 0
    """Busy with a message that has left the count."""
    retries: Retries | None = None
    has_work_to_retry: bool = False
    """An item that it matches waits, even if another ScaledJob was given it."""


class Want(NamedTuple):
    need: int
    warm: int
    goal: int
    """The Jobs of use that it should have."""
    wanted: int
    for_items: int
    """The part of `wanted` that is not for warmth. A budget admits it first."""
    level: int
    """Before its budget has had its say."""
    level_without_retry: int
    """While it backs off: the level if only new work may get Jobs."""
    missing: int
    """The Jobs that it would add if nothing limited it."""


def want(
    jobs_for_items: int,
    have: Have,
    rule: ScaledJobSettings,
    minimum: int,
    maximum: float,
    *,
    now: float,
    spares: int = 0,
) -> Want:
    """`jobs_for_items` is for the items that are in progress here or were assigned here.

    `spares` are the learnt ones.
    """
    need = have.receivers + jobs_for_items
    warm = max(minimum, rule.warm_jobs_at(now))
    goal = max(warm, need) if rule.warm_strategy is WarmStrategy.ABSORB else warm + need
    goal = max(goal, need + spares)

    alive = have.jobs - have.dead
    missing_for_items = _without_pods_in_line(need - (alive - have.unable), have)

    # A stuck Job may be a healthy agent that we cannot match to its pod. Replacing such Jobs only to
    # keep agents warm would never end, so with 2 warm Jobs at most 2 stuck ones are replaced.
    not_replaced = max(0, have.stuck_maybe_healthy - max(warm, spares))
    missing_for_goal = goal - (alive - have.out_of_date) - not_replaced
    missing_for_goal = _without_pods_in_line(missing_for_goal, have)

    # A failing ScaledJob comes after the others. Without a retry of its own it could never recover.
    retries = have.retries
    if retries and retries.retry_jobs and have.has_work_to_retry:
        missing_for_goal = max(missing_for_goal, 1)
    missing = max(missing_for_items, missing_for_goal)

    # KEDA counts a dead Job too. With 1 dead Job and 1 build, we ask for 2. With no build we ask
    # for 0, or KEDA would replace the dead one.
    wanted = int(min(maximum, have.jobs + missing if missing > 0 else goal))
    for_items = have.jobs + missing_for_items if missing_for_items > 0 else need
    for_items = min(wanted, max(minimum, for_items))

    level = level_without_retry = wanted
    if retries and retries.holds_back:
        first_tries = min(retries.first_tries, max(0, missing_for_items))
        level_without_retry = min(wanted, have.jobs + first_tries)
        level = min(wanted, have.jobs + first_tries + retries.retry_jobs)
        if level <= have.jobs:
            # With any level above 0, KEDA would at once replace the next Job that fails.
            level = 0
    return Want(
        need, warm, goal, wanted, for_items, max(level, minimum), level_without_retry, missing
    )


def _without_pods_in_line(missing: int, have: Have) -> int:
    if have.may_try_for_node and missing > 0:
        return max(1, missing - have.waiting_for_node)
    return missing - have.waiting_for_node
