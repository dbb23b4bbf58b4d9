"""Gives each waiting item of one pool or queue to exactly one ScaledJob.

An item should use a Job that already exists before it starts a new one, and a new Job should be the
cheapest that can run the item. `_Distribution.run` lists the full order of preference. A kind is all
the items with equal needs, and a slot is a Job's capacity for one item. ScaledJobs are identified by
the index of their offer, where the cheapest comes first.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from scaler.plan.assign import flow
from scaler.plan.assign.ability import CanRun
from scaler.plan.assign.candidates import Candidates
from scaler.plan.assign.offers import FreeSlots, Offer
from scaler.plan.reading import Requirements, WaitingItems, requirements_of


@dataclass
class Given:
    """The items that one ScaledJob has been given."""

    items: int = 0
    builds: list[WaitingItems] = field(default_factory=list)
    """Which builds the items are. This stays empty for a queue, as messages have no identity."""
    requirements: set[Requirements] = field(default_factory=set)
    """The requirements of all the items."""
    guessed: int = 0
    """How many of the items it got although nothing shows that its agents can run them."""
    without_capacity: int = 0
    """How many of the items have to wait, as no ScaledJob has a slot for them."""
    unrunnable: int = 0
    """Builds that no ScaledJob's agents can run. They are only reported, and are not in `items`."""
    unrunnable_builds: list[WaitingItems] = field(default_factory=list)
    oldest_queued_at: float | None = None
    """When the oldest build was queued, including the unrunnable builds."""
    unused_slots: list[FreeSlots] = field(default_factory=list)
    """The slots of its existing Jobs that got no item."""


def distribute(kinds: Sequence[Candidates], offers: Sequence[Offer], now: float) -> list[Given]:
    """Return what each ScaledJob is given, in the order of the offers."""
    offers = list(offers)
    while True:
        given = _Distribution(kinds, offers).run(now)

        # A ScaledJob that stays within its activation threshold starts no Job, so its items would
        # wait for ever. Withdraw its offer of new Jobs, and distribute the items again.
        within_threshold = [
            scaled_job
            for scaled_job, offer in enumerate(offers)
            if _stays_within_threshold(offer, given[scaled_job])
        ]
        if not within_threshold:
            return given
        for scaled_job in within_threshold:
            offers[scaled_job] = replace(offers[scaled_job], new_slots=0, last_resort_slots=0)


def _stays_within_threshold(offer: Offer, given: Given) -> bool:
    """Return whether a ScaledJob offers new Jobs, but was given too few items to start any."""
    offers_new_jobs = bool(offer.new_slots or offer.last_resort_slots)
    return offers_new_jobs and 0 < given.items <= offer.threshold


class _Distribution:
    """One attempt to distribute the items, which keeps count of the items and slots that remain.

    In the methods, `kind` is an index into the kinds and `scaled_job` is an index into the offers.
    """

    def __init__(self, kinds: Sequence[Candidates], offers: Sequence[Offer]) -> None:
        self._kinds = kinds
        self._offers = offers
        self._requirements = [requirements_of(candidates.items.needs) for candidates in kinds]
        self._remaining_items = [candidates.items.count for candidates in kinds]
        self._new_slots = [offer.new_slots for offer in offers]
        self._given = [Given() for _ in offers]

        # Each `FreeSlots` of each offer is one bin for `flow.match`, identified by its index.
        self._bin_owners: list[int] = []
        self._bin_can_run: list[CanRun] = []
        self._bin_slots: list[int] = []
        self._bins_by_scaled_job: list[list[int]] = [[] for _ in offers]
        for scaled_job, offer in enumerate(offers):
            for free in offer.existing_jobs:
                self._bins_by_scaled_job[scaled_job].append(len(self._bin_owners))
                self._bin_owners.append(scaled_job)
                self._bin_can_run.append(free.can_run)
                self._bin_slots.append(free.slots)

    def run(self, now: float) -> list[Given]:
        """Give out all the items. Each step gets only the items that the steps before it left."""
        # These lists hold, for each kind, the ScaledJobs that may be given its items.
        known = []
        guesses = []
        eligible = []
        for kind, candidates in enumerate(self._kinds):
            known.append(self._without_unable(kind, candidates.known))
            guesses.append(self._without_unable(kind, candidates.guesses))
            eligible.append(known[kind] + guesses[kind])

        self._give_to_jobs(known, self._remaining_items, is_guess=False)
        self._give_to_jobs(guesses, self._remaining_items, is_guess=True)
        self._give_to_failing_scaled_jobs(eligible, known)
        self._retry_unable_scaled_jobs(eligible, now)
        self._give_without_capacity(eligible, known)

        bins = zip(self._bin_owners, self._bin_slots, self._bin_can_run, strict=True)
        for scaled_job, slots, can_run in bins:
            self._given[scaled_job].unused_slots.append(FreeSlots(slots, can_run))
        return self._given

    def _without_unable(self, kind: int, scaled_jobs: list[int]) -> list[int]:
        """Leave out the ScaledJobs whose agents have recently been unable to run this kind."""
        requirements = self._requirements[kind]
        return [
            scaled_job
            for scaled_job in scaled_jobs
            if requirements not in self._offers[scaled_job].unable
        ]

    def _give_to_jobs(
        self, eligible: Sequence[list[int]], limits: Sequence[int], *, is_guess: bool
    ) -> None:
        """Give up to `limits[kind]` items of each kind to existing Jobs, and then to new Jobs."""
        to_give = list(limits)

        bins_by_kind = []
        for kind, scaled_jobs in enumerate(eligible):
            # An idle agent that Azure lists for a build is no guess, whatever its trigger says. So
            # the step for known ScaledJobs looks for such agents even if no ScaledJob is eligible.
            if to_give[kind] and (scaled_jobs or not is_guess):
                bins_by_kind.append(self._usable_bins(kind, scaled_jobs))
            else:
                bins_by_kind.append([])

        placements = flow.match(to_give, bins_by_kind, self._bin_slots)
        for kind, items_by_bin in enumerate(placements):
            for bin_index, count in items_by_bin.items():
                to_give[kind] -= count
                self._give(kind, self._bin_owners[bin_index], count, is_guess=is_guess)

        for kind, scaled_jobs in enumerate(eligible):
            for scaled_job in scaled_jobs:
                if not to_give[kind]:
                    break
                count = min(to_give[kind], self._new_slots[scaled_job])
                if count:
                    to_give[kind] -= count
                    self._new_slots[scaled_job] -= count
                    self._give(kind, scaled_job, count, is_guess=is_guess)

    def _usable_bins(self, kind: int, eligible: list[int]) -> list[int]:
        """Return the bins of existing Jobs that can run this kind, cheapest first.

        What Azure has said about an agent decides. If Azure has said nothing, a Job is believed to
        run the kind if its ScaledJob is eligible.
        """
        requirements = self._requirements[kind]
        believed = set(eligible)
        return [
            bin_index
            for scaled_job in sorted(self._kinds[kind].scaled_jobs)
            for bin_index in self._bins_by_scaled_job[scaled_job]
            if self._bin_can_run[bin_index].get(requirements, scaled_job in believed)
        ]

    def _give_to_failing_scaled_jobs(
        self, eligible: Sequence[list[int]], known: Sequence[list[int]]
    ) -> None:
        """Give items to the ScaledJobs whose Jobs fail, as far as their backoff allows."""
        slots = [offer.last_resort_slots for offer in self._offers]
        for kind, scaled_jobs in enumerate(eligible):
            for scaled_job in scaled_jobs:
                if not self._remaining_items[kind]:
                    break
                count = min(self._remaining_items[kind], slots[scaled_job])
                if count:
                    slots[scaled_job] -= count
                    self._give(kind, scaled_job, count, is_guess=scaled_job not in known[kind])

    def _retry_unable_scaled_jobs(self, eligible: Sequence[list[int]], now: float) -> None:
        """Give one item of a kind to a ScaledJob that could not run it, if there is no better hope."""
        due_for_retry = []
        for kind, scaled_jobs in enumerate(eligible):
            if self._first_healthy(scaled_jobs) is None:
                due_for_retry.append(self._due_for_retry(kind, now))
            else:
                due_for_retry.append([])

        one_of_each_kind = [min(1, remaining) for remaining in self._remaining_items]
        self._give_to_jobs(due_for_retry, one_of_each_kind, is_guess=True)

    def _due_for_retry(self, kind: int, now: float) -> list[int]:
        """Return the ScaledJobs that could not run this kind, and may try again with a new Job."""
        candidates = self._kinds[kind]
        due = []
        for scaled_job in candidates.scaled_jobs:
            unable = self._offers[scaled_job].unable.get(self._requirements[kind])
            if unable is not None and unable.may_retry(candidates.items, now):
                due.append(scaled_job)
        return due

    def _give_without_capacity(
        self, eligible: Sequence[list[int]], known: Sequence[list[int]]
    ) -> None:
        """Give the items that found no slot to the ScaledJob for which they should wait."""
        for kind, scaled_jobs in enumerate(eligible):
            count = self._remaining_items[kind]
            if not count:
                continue
            if not scaled_jobs:
                self._report_unrunnable(kind, count)
                continue

            # A ScaledJob that is merely full will have a slot again when one of its Jobs ends.
            scaled_job = self._first_healthy(scaled_jobs)
            if scaled_job is None:
                scaled_job = scaled_jobs[0]
            self._given[scaled_job].without_capacity += count
            self._give(kind, scaled_job, count, is_guess=scaled_job not in known[kind])

    def _first_healthy(self, scaled_jobs: list[int]) -> int | None:
        """Return the first of the ScaledJobs that nothing but its maximum limits, if there is one."""
        for scaled_job in scaled_jobs:
            if not self._offers[scaled_job].in_trouble:
                return scaled_job
        return None

    def _report_unrunnable(self, kind: int, count: int) -> None:
        """Report builds that no agent can run under the ScaledJob that would have got them."""
        given = self._given[self._kinds[kind].first_choice]
        given.unrunnable += count
        self._record_builds(kind, count, given, given.unrunnable_builds)

    def _give(self, kind: int, scaled_job: int, count: int, *, is_guess: bool) -> None:
        """Give the oldest `count` remaining items of a kind to a ScaledJob."""
        given = self._given[scaled_job]
        self._record_builds(kind, count, given, given.builds)
        given.items += count
        if is_guess:
            given.guessed += count
        given.requirements.add(self._requirements[kind])
        self._remaining_items[kind] -= count

    def _record_builds(
        self, kind: int, count: int, given: Given, destination: list[WaitingItems]
    ) -> None:
        """Add the oldest `count` remaining builds of a kind to one of the lists in `given`."""
        items = self._kinds[kind].items
        start = items.count - self._remaining_items[kind]
        builds = items.builds[start : start + count]
        if not builds:
            # The items are messages, which have no identity.
            return
        destination.append(WaitingItems(items.needs, count, builds))
        queued_at = builds[0].queued_at
        given.oldest_queued_at = min(given.oldest_queued_at or queued_at, queued_at)
