"""Each ScaledJob's target in a budget, and how many Jobs it may have beside what is really held."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from msgspec import Struct

from scaler.plan.budget.claims import Allowance, Claim
from scaler.plan.budget.fill import Filling, Rank, Taker
from scaler.plan.policy import JOBS, ONE, Resources, Share
from scaler.plan.retries import SLOWED
from scaler.text import counted

_Row: TypeAlias = tuple[Claim, Allowance, Resources]
"""It ends with what the held Jobs request."""


class ShareUse(Struct, frozen=True):
    """A share's Jobs, and what the held ones request."""

    path: str
    weight: int
    limit: Resources
    target: int
    held: int
    waiting: int
    holding: Resources


def amount_text(resource: str, thousandths: int) -> str:
    if resource == JOBS:
        return counted(thousandths // ONE, "Job")
    if resource == "cpu":
        return f"{thousandths / ONE:.10g} CPU"
    for unit, size in (("Gi", 2**30), ("G", 10**9), ("Mi", 2**20), ("M", 10**6)):
        if thousandths and thousandths % (size * ONE) == 0:
            return f"{thousandths // (size * ONE)}{unit} {resource}"
    return f"{thousandths / ONE:.15g} {resource}"


def lineage(path: str) -> Iterator[str]:
    """A share's path, then those of the shares above it."""
    while path:
        yield path
        path = path.rpartition("/")[0]


def misfit(size: Resources, share: str, budget: Share) -> str | None:
    """Why Jobs of this size have no place in the share, however empty it is."""
    if not any(size.get(resource) for resource in budget.limit):
        return (
            f"its Jobs request none of the resources of the budget {budget.path} "
            f"({', '.join(budget.limit)}); add a request to the pod template"
        )
    for path, limits in _limits_above(budget, share):
        for resource, limit in limits.items():
            if size.get(resource, 0) > limit:
                return (
                    f"a Job can never fit: it requests {amount_text(resource, size[resource])}, "
                    f"and {path} allows {amount_text(resource, limit)}"
                )
    return None


def _limits_above(node: Share, share: str) -> Iterator[tuple[str, Resources]]:
    """Those of the share and of the shares above it, the nearest first."""
    above = set(lineage(share))
    for child in node.children:
        if child.path in above:
            yield from _limits_above(child, share)
    yield node.path, node.limit


def allot(budget: Share, claims: Sequence[Claim]) -> list[Allowance]:
    """Fill the empty budget to find the targets, then fill the real one up to those."""
    aged = [(claim.priority.after(claim.wait), claim.wait) for claim in claims]
    fresh = [(claim.priority.after(0), 0.0) for claim in claims]

    def rank(taker: int, nth: int) -> tuple[int, float]:
        # A new Job restarts the wait, so what a ScaledJob has waited counts towards only one.
        return aged[taker] if nth <= claims[taker].held + 1 else fresh[taker]

    filling = Filling(budget, [Taker(claim.share, claim.size) for claim in claims])
    minimums = [(claim.minimum, _times(claim.size, claim.minimum)) for claim in claims]
    fair_shares = _fair_shares(filling, claims, minimums, lambda taker, _: fresh[taker])

    # An idle Job may keep its room for ever, and so may a Job that hangs. So spares, and all Jobs of
    # a ScaledJob that backs off, stay within its fair share, which no other can lay claim to.
    limits = [_backoff_limit(budget, *pair) for pair in zip(claims, fair_shares, strict=True)]
    for_items = [
        min(claim.for_items, limit.jobs) for claim, limit in zip(claims, limits, strict=True)
    ]
    with_spares = [min(fair, limit.jobs) for fair, limit in zip(fair_shares, limits, strict=True)]
    filling.start(minimums)
    filling.fill(for_items, rank)
    filling.fill(with_spares, rank)
    targets = filling.given
    filling.start([_held_or_kept(claim) for claim in claims])
    filling.fill(list(map(min, for_items, targets)), rank)
    filling.fill(targets, rank)
    allowances = []
    for taker, (claim, target, level) in enumerate(
        zip(claims, targets, filling.given, strict=True)
    ):
        reason = None
        limit = limits[taker]
        if claim.wanted > level >= limit.jobs:
            reason = limit.reason
        elif claim.wanted > level and (short := filling.shortage(taker)):
            reason = f"{short.share} is {amount_text(short.resource, short.amount)} short"
        elif claim.wanted > level:
            kind = "its part" if claim.for_items > level else "its part for warm Jobs"
            reason = f"{kind} of {budget.path} is {counted(target, 'Job')}"
        allowances.append(Allowance(target, min(level, target), reason, limit.slows_retries))
    return allowances


def _fair_shares(
    filling: Filling, claims: Sequence[Claim], minimums: Sequence[tuple[int, Resources]], rank: Rank
) -> list[int]:
    """Return the Jobs that each ScaledJob would get if all had endless work.

    A large budget takes long to fill, so this stops once a larger share would change nothing.
    """
    enough = {}
    for number, claim in enumerate(claims):
        if claim.backing_off:
            enough[number] = max(claim.wanted, 2 * claim.backing_off.failed_jobs + 1)
        elif claim.wanted > claim.for_items:
            enough[number] = claim.wanted
    if not enough:
        return [claim.wanted for claim in claims]
    filling.start(minimums)
    filling.fill([claim.maximum for claim in claims], rank, enough)
    return filling.given


class _Limit(NamedTuple):
    jobs: int
    reason: str | None = None
    slows_retries: bool = False


def _backoff_limit(budget: Share, claim: Claim, fair_share: int) -> _Limit:
    if claim.backing_off is None:
        return _Limit(claim.wanted)

    # In a small budget the fair share can be 0, but without any Job it could never recover.
    fair_share = max(1, fair_share)
    share = f"its fair share of {budget.path} ({counted(fair_share, 'Job')})"
    failed_jobs, wanted_if_slowed = claim.backing_off
    is_slowed = 2 * failed_jobs >= fair_share
    wanted = min(claim.wanted, wanted_if_slowed) if is_slowed else claim.wanted
    if is_slowed and wanted < fair_share:
        reason = f"backing off; {SLOWED}, as Jobs that never worked hold half of {share}"
    else:
        reason = f"backing off, and so limited to {share}"
    return _Limit(min(wanted, max(fair_share, claim.held)), reason, is_slowed)


def usage(
    budget: Share, claims: Sequence[Claim], allowances: Sequence[Allowance]
) -> list[ShareUse]:
    """Every share of the tree, parents first."""
    below: dict[str, list[_Row]] = {share.path: [] for share in budget.walk()}
    for claim, allowance in zip(claims, allowances, strict=True):
        row = (claim, allowance, _holding(claim))
        for path in lineage(claim.share):
            below[path].append(row)
    return [_use(share, below[share.path], budget) for share in budget.walk()]


def _use(share: Share, below: Sequence[_Row], budget: Share) -> ShareUse:
    amounts = {name: [held[name] for _, _, held in below if name in held] for name in budget.limit}
    return ShareUse(
        path=share.path,
        weight=share.weight,
        limit=share.limit,
        target=sum(allowance.target for _, allowance, _ in below),
        held=sum(claim.held for claim, _, _ in below),
        waiting=sum(max(0, claim.wanted - claim.held) for claim, _, _ in below),
        holding={name: sum(own) for name, own in amounts.items() if own},
    )


def _holding(claim: Claim) -> Resources:
    return _times(claim.size, claim.held) if claim.holding is None else claim.holding


def _held_or_kept(claim: Claim) -> tuple[int, Resources]:
    """KEDA makes the Jobs of minReplicaCount whatever it is told."""
    if claim.held >= claim.minimum:
        return claim.held, _holding(claim)
    missing = _times(claim.size, claim.minimum - claim.held)
    return claim.minimum, Counter(_holding(claim)) + Counter(missing)


def _times(size: Resources, jobs: int) -> Resources:
    return {name: amount * jobs for name, amount in size.items()}
