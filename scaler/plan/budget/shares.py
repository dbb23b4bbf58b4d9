"""Answers questions about a budget's tree of shares.

A budget such as `root` has shares such as `root/dev` and `root/dev/big`, and each of them may limit
resources. This module says whether a Job could ever fit into a share, adds up how much of each share
is in use, and formats amounts for users. Dividing a budget is the job of `allowances.py`.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct

from scaler.plan.budget.claims import Allowance, Claim
from scaler.plan.policy import JOBS, ONE, Resources, Share
from scaler.text import counted

_UNITS = (("Gi", 2**30), ("G", 10**9), ("Mi", 2**20), ("M", 10**6))


class ShareUsage(Struct, frozen=True):
    """How much of a share is in use, including the shares below it. `/status` shows these fields."""

    path: str
    weight: int
    limit: Resources
    target: int
    """The Jobs that the share would get if the budget were empty and were divided afresh."""
    held: int
    """The Jobs that are charged to the share."""
    waiting: int
    """The Jobs that are wanted in addition to the held Jobs."""
    holding: Resources
    """What the held Jobs request in total."""


class _ScaledJobUse(NamedTuple):
    claim: Claim
    allowance: Allowance
    resources: Resources


def amount_text(resource: str, thousandths: int) -> str:
    """Return an amount as users write it, such as `3 Jobs`, `0.5 CPU` or `8Gi memory`."""
    if resource == JOBS:
        return counted(thousandths // ONE, "Job")
    if resource == "cpu":
        return f"{thousandths / ONE:.10g} CPU"
    for suffix, unit in _UNITS:
        whole_units, remainder = divmod(thousandths, unit * ONE)
        if whole_units and not remainder:
            return f"{whole_units}{suffix} {resource}"
    return f"{thousandths / ONE:.15g} {resource}"


def path_and_ancestors(path: str) -> Iterator[str]:
    """Yield a share's path and those above it: `root/dev/big`, then `root/dev`, then `root`."""
    while path:
        yield path
        path = path.rpartition("/")[0]


def why_job_never_fits(size: Resources, share: str, budget: Share) -> str | None:
    """Return why even an empty budget could not admit a Job of this size, or None if it could."""
    if not any(size.get(resource) for resource in budget.limit):
        return (
            f"its Jobs request none of the resources of the budget {budget.path} "
            f"({', '.join(budget.limit)}); add a request to the pod template"
        )
    for limiting_share in _shares_up_to(budget, share):
        for resource, limit in limiting_share.limit.items():
            if size.get(resource, 0) > limit:
                return (
                    f"a Job can never fit: it requests {amount_text(resource, size[resource])}, "
                    f"and {limiting_share.path} allows {amount_text(resource, limit)}; "
                    "lower the request, or raise the limit in the config file"
                )
    return None


def _shares_up_to(top: Share, path: str) -> Iterator[Share]:
    """Yield the share with this path, and then each share above it up to `top`."""
    paths = set(path_and_ancestors(path))
    for child in top.children:
        if child.path in paths:
            yield from _shares_up_to(child, path)
    yield top


def usage_by_share(
    budget: Share, claims: Sequence[Claim], allowances: Sequence[Allowance]
) -> list[ShareUsage]:
    """Return the usage of every share of the budget. A parent comes before its children."""
    uses_by_path: dict[str, list[_ScaledJobUse]] = {share.path: [] for share in budget.walk()}
    for claim, allowance in zip(claims, allowances, strict=True):
        use = _ScaledJobUse(claim, allowance, claim.resources_in_use())
        for path in path_and_ancestors(claim.share):
            uses_by_path[path].append(use)
    return [_add_up(share, uses_by_path[share.path], budget) for share in budget.walk()]


def _add_up(share: Share, uses: Sequence[_ScaledJobUse], budget: Share) -> ShareUsage:
    """Add up the ScaledJobs of one share. Resources that the budget does not limit are left out."""
    resource_totals = {}
    for resource in budget.limit:
        amounts = [use.resources[resource] for use in uses if resource in use.resources]
        if amounts:
            resource_totals[resource] = sum(amounts)

    return ShareUsage(
        path=share.path,
        weight=share.weight,
        limit=share.limit,
        target=sum(use.allowance.target for use in uses),
        held=sum(use.claim.held for use in uses),
        waiting=sum(max(0, use.claim.wanted - use.claim.held) for use in uses),
        holding=resource_totals,
    )
