"""Gives each waiting job of a pool to exactly one ScaledJob."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from msgspec import Struct

from matchers import Fit, Matcher, MatcherIndex, Needs
from scaler.plan import flow
from scaler.plan.clusters import Owed, Turns
from scaler.plan.work import JobClass, Waiting

RETRY_SECONDS = 900
"""A guess can look wrong because Azure's parallel jobs were used up, so it is not held for ever."""

Tried: TypeAlias = Mapping[Needs, float]
"""The classes that a ScaledJob's agents did not take, and when that was last seen."""


class Seat(Struct, frozen=True, gc=False):
    """One ScaledJob's place in a pool. `spare` and `room` count items."""

    spare: int = 0
    room: int = 0
    idle_since: float | None = None
    """Of the Job that has been idle longest."""
    newest_taken: float = 0
    """When the newest job that its agents run was queued. They have passed over any older one."""
    startup_seconds: int = 20
    tried: Tried = {}
    turns: Turns | None = None
    owed: Owed = Owed()


@dataclass
class Portion:
    """What one seat was given, and why."""

    jobs: int = 0
    oldest: float | None = None
    guessed: int = 0
    without_room: int = 0
    in_other_clusters: int = 0
    tried: dict[Needs, float] = field(default_factory=dict)


class Candidates(NamedTuple):
    """Jobs with their seats, cheapest first."""

    needs: Needs
    jobs: Sequence[Waiting]
    known: list[int]
    guesses: list[int]


def candidates(
    classes: Sequence[JobClass], matchers: Sequence[Sequence[Matcher]]
) -> list[Candidates]:
    """Seats are numbered by their place in `matchers`, where the cheapest comes first."""
    index = MatcherIndex((matcher, seat) for seat, own in enumerate(matchers) for matcher in own)
    found = []
    for job_class in classes:
        fits = index.fits(job_class.needs)
        known = sorted(seat for seat, fit in fits.items() if fit is Fit.KNOWN)
        guesses = sorted(seat for seat, fit in fits.items() if fit is Fit.GUESS)
        if fits:
            found.append(Candidates(job_class.needs, job_class.jobs, known, guesses))
    return found


def idled_beside(idle_since: float | None, queued_at: float, read_at: float, startup: int) -> bool:
    return idle_since is not None and read_at - max(idle_since, queued_at) >= startup


def assign(groups: Sequence[Candidates], seats: Sequence[Seat], read_at: float) -> list[Portion]:
    """The portion of each seat. Groups come oldest first, and seats cheapest first."""
    portions = [Portion() for _ in seats]
    if any(seat.turns for seat in seats):
        groups = list(_ours(groups, seats, portions, read_at))
    untried = [_untried(group, seats, portions, read_at) for group in groups]
    left = [len(group.jobs) for group in groups]
    spare, room = [seat.spare for seat in seats], [seat.room for seat in seats]

    def give(number: int, seat: int, amount: int, *, guess: bool) -> None:
        portion, queued_at = portions[seat], groups[number].jobs[-left[number]].queued_at
        portion.oldest = queued_at if portion.oldest is None else min(portion.oldest, queued_at)
        portion.jobs += amount
        portion.guessed += amount * guess
        left[number] -= amount

    for guess, options in ((False, [group.known for group in groups]), (True, untried)):
        for number, taken in enumerate(flow.match(left.copy(), options, spare)):
            for seat, amount in taken.items():
                give(number, seat, amount, guess=guess)
        for number, own in enumerate(options):
            for seat in own:
                if not left[number]:
                    break
                if amount := min(left[number], room[seat]):
                    room[seat] -= amount
                    give(number, seat, amount, guess=guess)
    for number, group in enumerate(groups):
        if amount := left[number]:
            seat = (group.known or untried[number] or group.guesses)[0]
            portions[seat].without_room += amount * (group.needs not in portions[seat].tried)
            give(number, seat, amount, guess=not group.known)
    return portions


def _untried(
    group: Candidates, seats: Sequence[Seat], portions: list[Portion], at: float
) -> list[int]:
    """The guesses that are still open. Those that proved wrong are noted in their portions."""
    untried = []
    for number in group.guesses:
        seat, queued_at = seats[number], group.jobs[0].queued_at
        idled = idled_beside(seat.idle_since, queued_at, at, seat.startup_seconds)
        if idled or seat.newest_taken > queued_at + seat.startup_seconds:
            portions[number].tried[group.needs] = at
        elif seat.tried and at - seat.tried.get(group.needs, -RETRY_SECONDS) < RETRY_SECONDS:
            portions[number].tried[group.needs] = seat.tried[group.needs]
        else:
            untried.append(number)
    return untried


def _ours(
    groups: Sequence[Candidates], seats: Sequence[Seat], portions: list[Portion], now: float
) -> Iterator[Candidates]:
    """The jobs that are this cluster's to start, with the seats whose turn it is."""
    owed = [seat.owed.agents for seat in seats]
    for group in groups:
        first, *others = group.known + group.guesses
        rules = [turns for turns in {seats[seat].turns for seat in (first, *others)} if turns]
        parts: dict[tuple[Turns, ...], list[Waiting]] = defaultdict(list)
        for job in group.jobs:
            closed = tuple(turns for turns in rules if not turns.has_come(job, now))
            if seats[first].turns in closed:
                portions[first].in_other_clusters += 1
            elif owed[first] and job.queued_at <= seats[first].owed.for_jobs_queued_by:
                owed[first] -= 1
                portions[first].in_other_clusters += 1
            else:
                parts[closed].append(job)
        for closed, jobs in parts.items():
            known = [seat for seat in group.known if seats[seat].turns not in closed]
            guesses = [seat for seat in group.guesses if seats[seat].turns not in closed]
            yield Candidates(group.needs, jobs, known, guesses)
