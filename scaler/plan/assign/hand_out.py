"""Gives each waiting item of one backlog to exactly one ScaledJob.

ScaledJobs are numbered by the place of their offers, where the cheapest comes first.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from matchers import Fit, Matcher, MatcherIndex
from scaler.plan.assign import flow
from scaler.plan.assign.ability import Unable
from scaler.plan.reading import Requirements, WaitingItems, requirements_of


class Candidates(NamedTuple):
    """A class, and the ScaledJobs whose triggers match it."""

    items: WaitingItems
    known: list[int]
    guesses: list[int]


class Spare(NamedTuple):
    """The items that some like Jobs can take, and what Azure has said that they can and cannot run."""

    items: int
    can: Mapping[Requirements, bool]


class Offer(Struct, frozen=True, gc=False):
    """What one ScaledJob can take from the backlog, in items."""

    spare: Sequence[Spare] = ()
    room: int = 0
    threshold: int = 0
    """With this many or fewer it starts no Job."""
    unable: Mapping[Requirements, Unable] = {}
    in_trouble: bool = False
    """It lacks room for another reason than its maximum, so waiting for it may have no end."""
    last_resort: int = 0
    """What it can take while its Jobs fail. It gets only items that no other has room for."""


@dataclass
class Given:
    """What one ScaledJob has been given so far."""

    items: int = 0
    oldest: float | None = None
    guessed: int = 0
    without_capacity: int = 0
    unrunnable: int = 0
    """Items that are not in `items`, as no ScaledJob is able. They are reported here."""
    requirements: set[Requirements] = field(default_factory=set)
    unused: list[Spare] = field(default_factory=list)
    builds: list[WaitingItems] = field(default_factory=list)
    unrunnable_builds: list[WaitingItems] = field(default_factory=list)


def candidates(
    classes: Sequence[WaitingItems], matchers: Sequence[Sequence[Matcher]]
) -> list[Candidates]:
    index = MatcherIndex((matcher, who) for who, own in enumerate(matchers) for matcher in own)
    found = []
    for items in classes:
        if fits := index.fits(items.needs):
            known = sorted(who for who, fit in fits.items() if fit is Fit.KNOWN)
            guesses = sorted(who for who, fit in fits.items() if fit is Fit.GUESS)
            found.append(Candidates(items, known, guesses))
    return found


def hand_out(classes: Sequence[Candidates], offers: Sequence[Offer], now: float) -> list[Given]:
    """A ScaledJob that would stay within its threshold starts nothing, so it loses its room."""
    offers = list(offers)
    while True:
        given = _Attempt(classes, offers).run(now)
        within = [
            who
            for who, offer in enumerate(offers)
            if (offer.room or offer.last_resort) and 0 < given[who].items <= offer.threshold
        ]
        if not within:
            return given
        for who in within:
            offers[who] = replace(offers[who], room=0, last_resort=0)


class _Attempt:
    def __init__(self, classes: Sequence[Candidates], offers: Sequence[Offer]) -> None:
        self._classes = classes
        self._offers = offers
        self._room = [offer.room for offer in offers]
        self._left = [each.items.count for each in classes]
        self._given = [Given() for _ in offers]
        self._spares = [(who, spare) for who, offer in enumerate(offers) for spare in offer.spare]
        self._free = [spare.items for _, spare in self._spares]
        self._spares_of: list[list[int]] = [[] for _ in offers]
        for place, (who, _) in enumerate(self._spares):
            self._spares_of[who].append(place)

    def run(self, now: float) -> list[Given]:
        known = [self._able(each.items, each.known) for each in self._classes]
        guesses = [self._able(each.items, each.guesses) for each in self._classes]
        self._serve(known, self._left.copy(), guess=False)
        self._serve(guesses, self._left.copy(), guess=True)
        able = [own + more for own, more in zip(known, guesses, strict=True)]
        self._serve_last(able, known)
        sound = [next((w for w in own if not self._offers[w].in_trouble), None) for own in able]
        retries = [
            []
            if sound[number] is not None
            else [who for who in each.known + each.guesses if self._may_retry(each.items, who, now)]
            for number, each in enumerate(self._classes)
        ]
        self._serve(retries, [min(1, left) for left in self._left], guess=True)
        for number, each in enumerate(self._classes):
            amount, first = self._left[number], sound[number]
            if amount and able[number]:
                who = able[number][0] if first is None else first
                self._given[who].without_capacity += amount
                self._give(number, who, amount, guess=who not in known[number])
            elif amount:
                cheapest = (each.known or each.guesses)[0]
                self._given[cheapest].unrunnable += amount
                self._note(number, cheapest, amount, self._given[cheapest].unrunnable_builds)
        for (who, spare), free in zip(self._spares, self._free, strict=True):
            self._given[who].unused.append(Spare(free, spare.can))
        return self._given

    def _able(self, items: WaitingItems, matching: list[int]) -> list[int]:
        return [
            who for who in matching if requirements_of(items.needs) not in self._offers[who].unable
        ]

    def _may_retry(self, items: WaitingItems, who: int, now: float) -> bool:
        unable = self._offers[who].unable.get(requirements_of(items.needs))
        return unable is not None and unable.may_retry(items, now)

    def _serve(self, takers: Sequence[list[int]], counts: list[int], *, guess: bool) -> None:
        """First with spare Jobs, as many as they can cover, then with new Jobs of the cheapest."""
        options = [
            self._options(each, own) if count and (own or not guess) else []
            for each, own, count in zip(self._classes, takers, counts, strict=True)
        ]
        for number, taken in enumerate(flow.match(counts, options, self._free)):
            for place, amount in taken.items():
                counts[number] -= amount
                self._give(number, self._spares[place][0], amount, guess=guess)
        for number, own in enumerate(takers):
            for who in own:
                if not counts[number]:
                    break
                if amount := min(counts[number], self._room[who]):
                    counts[number] -= amount
                    self._room[who] -= amount
                    self._give(number, who, amount, guess=guess)

    def _serve_last(self, able: Sequence[list[int]], known: Sequence[list[int]]) -> None:
        """Give what is left to ScaledJobs whose Jobs fail, as far as their backoff allows."""
        free = [offer.last_resort for offer in self._offers]
        for number, takers in enumerate(able):
            for who in takers if self._left[number] else ():
                if amount := min(self._left[number], free[who]):
                    free[who] -= amount
                    self._give(number, who, amount, guess=who not in known[number])

    def _options(self, each: Candidates, takers: list[int]) -> list[int]:
        """The spare Jobs that Azure lists as able, and those of the takers unless it says otherwise."""
        believed, requirements = set(takers), requirements_of(each.items.needs)
        return [
            place
            for who in sorted(each.known + each.guesses)
            for place in self._spares_of[who]
            if self._spares[place][1].can.get(requirements, who in believed)
        ]

    def _give(self, number: int, who: int, amount: int, *, guess: bool) -> None:
        given = self._given[who]
        self._note(number, who, amount, given.builds)
        given.items += amount
        given.guessed += amount * guess
        given.requirements.add(requirements_of(self._classes[number].items.needs))
        self._left[number] -= amount

    def _note(self, number: int, who: int, amount: int, noted: list[WaitingItems]) -> None:
        """Note which builds the next so many of a class are. Messages have no identity."""
        given, items = self._given[who], self._classes[number].items
        first = items.count - self._left[number]
        if builds := items.builds[first : first + amount]:
            noted.append(WaitingItems(items.needs, amount, builds))
            given.oldest = min(given.oldest or builds[0].queued_at, builds[0].queued_at)
