"""The third step of a cycle: from items and Jobs to a level. It is the formula of docs/sizing.md."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from scaler.plan.rules import FleetRule, Load, WarmStrategy


class Have(Struct, frozen=True, kw_only=True):
    """A ScaledJob's Jobs. Without a cluster view none is known."""

    jobs: int = 0
    """All that KEDA counts, and those that were promised."""
    dead: int = 0
    """Spent, or stuck and of an older spec."""
    set_aside: int = 0
    """Unable, or stuck and not in doubt. They are made up for when items wait, but not for warmth."""
    in_doubt: int = 0
    receivers: int = 0
    """Busy with a message that has left the count."""
    backing_off: bool = False
    trial_due: bool = False
    has_trial_work: bool = False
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


def want(
    work: Sequence[tuple[int, Load]],
    have: Have,
    rule: FleetRule,
    minimum: int,
    maximum: float,
    *,
    now: float,
    spares: int = 0,
) -> Want:
    """`work` has, for each backlog, the items that are in progress here or were assigned here.

    `spares` are the learnt ones.
    """
    need = have.receivers + sum(load.jobs_for(items) for items, load in work)
    warm = max(minimum, rule.warm_jobs_at(now))
    goal = max(warm, need) if rule.warm_strategy is WarmStrategy.ABSORB else warm + need
    goal = max(goal, need + spares)

    # A Job in doubt is not made up for, which could have no end. One trial Job stands for them all.
    alive = have.jobs - have.dead
    short = need - (alive - have.set_aside)
    if have.trial_due and short + have.in_doubt > 0:
        short = max(short, 1)
    missing = max(short, goal - alive, int(have.trial_due and have.has_trial_work))

    # KEDA counts a dead Job too. With 1 dead Job and 1 build, we ask for 2. With no build we ask
    # for 0, or KEDA would replace the dead one.
    wanted = int(min(maximum, have.jobs + missing if missing > 0 else goal))
    for_items = min(wanted, max(minimum, have.jobs + short if short > 0 else need))

    # While it backs off, any level at all would have KEDA replace the next Job that fails.
    level = wanted
    if have.backing_off:
        level = min(wanted, have.jobs + 1) if have.trial_due else 0
    return Want(need, warm, goal, wanted, for_items, max(level, minimum))
