"""Finds the matchers that match a build, without trying every matcher.

A pool with hundreds of kinds of agent also has hundreds of kinds of build, and trying every pair
takes quadratic time. The index uses the names of a build's demands to pick a few candidates, and
calls `Matcher.fit` only on those. The result is the same as that of trying every matcher.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Generic, TypeVar

from matchers.rules import Fit, Matcher, Mode, Needs

Owner = TypeVar("Owner")
"""Whatever the caller wants back for a matcher, such as the name of its ScaledJob."""


class MatcherIndex(Generic[Owner]):
    def __init__(self, matchers: Iterable[tuple[Matcher, Owner]]) -> None:
        # Equal matchers share an entry, so that they are tried only once.
        owners_by_matcher: dict[Matcher, list[Owner]] = defaultdict(list)
        for matcher, owner in matchers:
            owners_by_matcher[matcher].append(owner)
        self._entries = list(owners_by_matcher.items())

        # All of these sets hold positions in `_entries`.
        self._always_tried: set[int] = set()
        self._subset_or_exact: set[int] = set()
        self._by_capability_name: dict[str, set[int]] = defaultdict(set)
        self._by_required_demand: dict[str, set[int]] = defaultdict(set)
        self._by_parent: dict[str, set[int]] = defaultdict(set)
        for position, matcher in enumerate(owners_by_matcher):
            self._add(position, matcher)

    def _add(self, position: int, matcher: Matcher) -> None:
        if matcher.mode is Mode.PARENT:
            self._by_parent[matcher.parent].add(position)
        elif matcher.mode in (Mode.SUBSET, Mode.EXACT):
            self._subset_or_exact.add(position)
            for name in matcher.has:
                self._by_capability_name[name].add(position)
        elif matcher.mode is Mode.ALL and matcher.demands:
            # A build must demand every entry of `demands`, so indexing a single entry is enough.
            required_name = min(matcher.demands).name
            self._by_required_demand[required_name].add(position)
        else:
            self._always_tried.add(position)

    def fits(self, job: Needs) -> dict[Owner, Fit]:
        """Return the owners whose matchers match the build, with the best fit of each owner."""
        best_fits: dict[Owner, Fit] = {}
        for position in self._candidates(job):
            matcher, owners = self._entries[position]
            fit = matcher.fit(job)
            if fit is Fit.NONE:
                continue
            for owner in owners:
                if best_fits.get(owner) is not Fit.KNOWN:
                    best_fits[owner] = fit
        return best_fits

    def _candidates(self, needs: Needs) -> set[int]:
        """Return the positions of the matchers that might match the build."""
        demand_names = [demand.name for demand in needs.demands]
        candidates = self._always_tried | self._subset_or_exact_candidates(demand_names)

        for name in demand_names:
            candidates.update(self._by_required_demand.get(name, ()))

        parent_names = self._by_parent.keys() if needs.any_agent else needs.agents
        for name in parent_names:
            candidates.update(self._by_parent.get(name, ()))
        return candidates

    def _subset_or_exact_candidates(self, demand_names: list[str]) -> set[int]:
        if not demand_names:
            return self._subset_or_exact
        # In these modes the agent must have everything that the build demands. It is therefore
        # enough to try the matchers that have the rarest of the demands.
        matchers_per_demand = [self._by_capability_name.get(name, set()) for name in demand_names]
        return min(matchers_per_demand, key=len)
