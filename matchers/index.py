"""Finds the matchers that fit a job without trying every one.

A pool with hundreds of agent kinds has as many kinds of job, and trying each pair is quadratic.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Generic, TypeVar

from matchers.rules import Fit, Matcher, Mode, Needs

Owner = TypeVar("Owner")


class MatcherIndex(Generic[Owner]):
    def __init__(self, matchers: Iterable[tuple[Matcher, Owner]]) -> None:
        owners: dict[Matcher, list[Owner]] = defaultdict(list)
        for matcher, owner in matchers:
            owners[matcher].append(owner)
        self._entries = list(owners.items())
        self._always: set[int] = set()
        self._bare: set[int] = set()
        self._having: dict[str, set[int]] = defaultdict(set)
        self._asking: dict[str, set[int]] = defaultdict(set)
        self._parents: dict[str, set[int]] = defaultdict(set)
        for number, matcher in enumerate(owners):
            if matcher.mode is Mode.PARENT:
                self._parents[matcher.parent].add(number)
            elif matcher.mode in (Mode.SUBSET, Mode.EXACT):
                self._bare.add(number)
                for name in matcher.has:
                    self._having[name].add(number)
            elif matcher.mode is Mode.ALL and matcher.demands:
                self._asking[min(matcher.demands).name].add(number)
            else:
                self._always.add(number)

    def fits(self, job: Needs) -> dict[Owner, Fit]:
        """The owners of the matchers that match the job, each with its best fit."""
        found: dict[Owner, Fit] = {}
        for number in self._possible(job):
            matcher, owners = self._entries[number]
            if fit := matcher.fit(job):
                for owner in owners:
                    if found.get(owner) is not Fit.KNOWN:
                        found[owner] = fit
        return found

    def _possible(self, job: Needs) -> set[int]:
        names = [demand.name for demand in job.demands]
        parents = self._parents if job.any_agent else job.agents
        having = [self._having.get(name, set()) for name in names] or [self._bare]
        fewest = min(having, key=len)
        return self._always.union(
            fewest,
            *(self._asking.get(name, ()) for name in names),
            *(self._parents.get(name, ()) for name in parents),
        )
