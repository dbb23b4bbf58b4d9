"""Each ScaledJob's target in a budget, and how many Jobs it may have beside what is really held."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from msgspec import Struct

from scaler.plan.budget.claims import Allowance, Claim
from scaler.plan.budget.fill import Filling, Taker
from scaler.plan.policy import JOBS, ONE, Resources, Share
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
    for_items = with_spares = [claim.for_items for claim in claims]
    if any(claim.wanted > claim.for_items for claim in claims):
        # An idle Job may keep its room for ever. So spares stay within the part that their
        # ScaledJob would get if all had endless work, which no other can ever lay claim to.
        enough = {n: each.wanted for n, each in enumerate(claims) if each.wanted > each.for_items}
        filling.start(minimums)
        filling.fill([claim.maximum for claim in claims], lambda taker, _: fresh[taker], enough)
        with_spares = list(map(min, (claim.wanted for claim in claims), filling.given))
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
        if claim.wanted > level and (short := filling.shortage(taker)):
            reason = f"{short.share} is {amount_text(short.resource, short.amount)} short"
        elif claim.wanted > level:
            kind = "its part" if claim.for_items > level else "its part for warm Jobs"
            reason = f"{kind} of {budget.path} is {counted(target, 'Job')}"
        allowances.append(Allowance(target, min(level, target), reason))
    return allowances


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
