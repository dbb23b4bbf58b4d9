"""Each ScaledJob's target in a budget, and how many Jobs it may have beside what is really held."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct

from scaler.plan.fill import Filling, Taker
from scaler.plan.policy import JOBS, ONE, PriorityClass, Resources, Share
from scaler.text import counted


class Claim(Struct, frozen=True):
    """One ScaledJob's call on a budget, in Jobs."""

    share: str
    size: Resources
    for_items: int
    wanted: int
    """`for_items` and the warm spares."""
    held: int = 0
    holding: Resources | None = None
    """What the held Jobs request, where that is not `held` times `size`."""
    minimum: int = 0
    maximum: int = 100
    priority: PriorityClass = PriorityClass()
    wait: float = 0


class Allowance(Struct, frozen=True):
    target: int
    level: int
    """The Jobs that it may have now. Below what it holds, it drains."""
    held_back_by: str | None = None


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


def misfit(size: Resources, share: str, limits: Mapping[str, Resources]) -> str | None:
    """Why Jobs of this size have no place in the share, however empty it is."""
    *_, root = lineage(share)
    if not any(size.get(resource) for resource in limits[root]):
        return (
            f"its Jobs request none of the resources of the budget {root} "
            f"({', '.join(limits[root])}); add a request to the pod template"
        )
    for path in lineage(share):
        for resource, limit in limits.get(path, {}).items():
            if size.get(resource, 0) > limit:
                return (
                    f"a Job can never fit: it requests {amount_text(resource, size[resource])}, "
                    f"and {path} allows {amount_text(resource, limit)}"
                )
    return None


def limits_of(budget: Share) -> dict[str, Resources]:
    return {share.path: share.limit for share in budget.walk() if share.limit}


def allot(budget: Share, claims: Sequence[Claim]) -> list[Allowance]:
    targets, order = _targets(budget, claims)
    room = _Room(budget, claims)
    levels = [max(claim.held, claim.minimum) for claim in claims]
    shortages: dict[int, str] = {}
    for taker, nth in order:
        if nth > levels[taker] and taker not in shortages:
            if shortage := room.take(claims[taker]):
                shortages[taker] = shortage
            else:
                levels[taker] += 1
    allowances = []
    for taker, claim in enumerate(claims):
        reason = shortages.get(taker)
        if reason is None and claim.wanted > levels[taker]:
            kind = "its part" if claim.for_items > levels[taker] else "its part for warm Jobs"
            reason = (
                room.shortage(claim)
                or f"{kind} of {budget.path} is {counted(targets[taker], 'Job')}"
            )
        allowances.append(Allowance(targets[taker], min(levels[taker], targets[taker]), reason))
    return allowances


def usage(
    budget: Share, claims: Sequence[Claim], allowances: Sequence[Allowance]
) -> list[ShareUse]:
    """Every share of the tree, parents first."""
    jobs = {share.path: [0, 0, 0] for share in budget.walk()}
    holding: dict[str, Counter[str]] = {path: Counter() for path in jobs}
    for claim, allowance in zip(claims, allowances, strict=True):
        own = (allowance.target, claim.held, max(0, claim.wanted - claim.held))
        held = {name: amount for name, amount in _holding(claim).items() if name in budget.limit}
        for path in lineage(claim.share):
            jobs[path] = [total + part for total, part in zip(jobs[path], own, strict=True)]
            holding[path].update(held)
    return [
        ShareUse(
            s.path,
            s.weight,
            s.limit,
            jobs[s.path][0],
            jobs[s.path][1],
            jobs[s.path][2],
            holding[s.path],
        )
        for s in budget.walk()
    ]


def _targets(budget: Share, claims: Sequence[Claim]) -> tuple[list[int], list[tuple[int, int]]]:
    """The targets, and the order in which their Jobs were given, as (claim, nth Job)."""

    def empty() -> Filling:
        filling = Filling(budget, [Taker(claim.share, claim.size) for claim in claims])
        for taker, claim in enumerate(claims):
            if claim.minimum:
                filling.charge(taker, claim.minimum)
        return filling

    aged = [(claim.priority.after(claim.wait), claim.wait) for claim in claims]
    fresh = [(claim.priority.after(0), 0.0) for claim in claims]

    def rank(taker: int, nth: int) -> tuple[int, float]:
        # A new Job restarts the wait, so what a ScaledJob has waited counts towards only one.
        return aged[taker] if nth <= claims[taker].held + 1 else fresh[taker]

    filling = empty()
    goals = [claim.for_items for claim in claims]
    order = [(taker, filling.given[taker]) for taker in filling.fill(goals, rank)]
    if any(claim.wanted > claim.for_items for claim in claims):
        endless = empty()
        for _ in endless.fill([claim.maximum for claim in claims], lambda taker, _: fresh[taker]):
            pass
        goals = [min(claim.wanted, part) for claim, part in zip(claims, endless.given, strict=True)]
        order += [(taker, filling.given[taker]) for taker in filling.fill(goals, rank)]
    return filling.given, order


def _holding(claim: Claim) -> Resources:
    if claim.holding is not None:
        return claim.holding
    return {name: amount * claim.held for name, amount in claim.size.items()}


class _Room:
    """What is left under each limit, beside the Jobs that exist or that KEDA keeps regardless."""

    def __init__(self, budget: Share, claims: Sequence[Claim]) -> None:
        left = {path: dict(limit) for path, limit in limits_of(budget).items()}
        self._limits = {
            share: [(path, left[path]) for path in lineage(share) if path in left]
            for share in {claim.share for claim in claims}
        }
        for claim in claims:
            self._subtract(claim, _holding(claim), 1)
            if claim.minimum > claim.held:
                self._subtract(claim, claim.size, claim.minimum - claim.held)

    def shortage(self, claim: Claim) -> str | None:
        for path, left in self._limits[claim.share]:
            for resource, amount in left.items():
                needed = claim.size.get(resource)
                if needed and needed > amount:
                    return f"{path} is {amount_text(resource, needed - amount)} short"
        return None

    def take(self, claim: Claim) -> str | None:
        """Take the room for one Job, or say what is short."""
        shortage = self.shortage(claim)
        if shortage is None:
            self._subtract(claim, claim.size, 1)
        return shortage

    def _subtract(self, claim: Claim, amounts: Resources, times: int) -> None:
        for _, left in self._limits[claim.share]:
            for resource in left:
                left[resource] -= amounts.get(resource, 0) * times
