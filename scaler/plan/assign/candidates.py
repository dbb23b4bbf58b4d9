"""Finds the ScaledJobs whose triggers match each kind of waiting item.

A kind is all the waiting items with equal needs, such as every build that demands `docker`. All the
messages of a queue are one kind. Here and in the rest of this package, a ScaledJob is identified by
its index in the list of ScaledJobs that read the source, where the cheapest comes first.
"""

from collections.abc import Sequence
from typing import NamedTuple

from matchers import Fit, Matcher, MatcherIndex
from scaler.plan.reading import WaitingItems


class Candidates(NamedTuple):
    """One kind of waiting item, and the ScaledJobs whose triggers match it, cheapest first."""

    items: WaitingItems
    known: list[int]
    """The ScaledJobs whose triggers show that their agents can run these items."""
    guesses: list[int]
    """The ScaledJobs whose triggers match, although nothing shows that their agents can run them."""

    @property
    def scaled_jobs(self) -> list[int]:
        """All the matching ScaledJobs, with the known ones before the guesses."""
        return self.known + self.guesses

    @property
    def first_choice(self) -> int:
        """The cheapest known ScaledJob, or the cheapest guess if none is known."""
        return (self.known or self.guesses)[0]


def find_candidates(
    waiting: Sequence[WaitingItems], matchers_by_scaled_job: Sequence[Sequence[Matcher]]
) -> list[Candidates]:
    """Return the candidates for each kind of item, leaving out the kinds that no trigger matches."""
    index = MatcherIndex(
        (matcher, scaled_job)
        for scaled_job, matchers in enumerate(matchers_by_scaled_job)
        for matcher in matchers
    )
    kinds = []
    for items in waiting:
        fits = index.fits(items.needs)
        if not fits:
            continue
        known = sorted(scaled_job for scaled_job, fit in fits.items() if fit is Fit.KNOWN)
        guesses = sorted(scaled_job for scaled_job, fit in fits.items() if fit is Fit.GUESS)
        kinds.append(Candidates(items, known, guesses))
    return kinds
