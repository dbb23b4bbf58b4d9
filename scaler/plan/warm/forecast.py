"""The fewest spare Jobs that give a mean wait. docs/warm.md has the method.

The **lead** is the time from a build taking a spare to the next spare being online. The **demand** at a
moment is the number of builds that come within the following lead. The kth spare is of use while the
demand is k or more, and for just that long one build waits without it.
"""

from array import array
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import accumulate, pairwise, zip_longest
from typing import TypeAlias

from msgspec import Struct

from scaler.plan.warm.history import History
from scaler.plan.warm.schedule import DAY, QUARTER, WEEK, Zone

MOST_SPARES = 1000
_AROUND = range(-2, 3)
"""The quarters of an hour that are taken together with one."""
_RECENT = range(1, 17)
"""The ages of the quarters that count as the recent past. Each weighs one over its age."""
_RECENT_WEIGHT = 0.3
_ALL_HOURS_WEIGHT = 0.25
"""In days. An hour in which no build was ever seen still has some chance of one."""

Chances: TypeAlias = Sequence[float]
"""At index k - 1, the part of the time for which the demand is k or more."""


class Spares(Struct, frozen=True, rename="camel", gc=False):
    count: int
    builds: float
    """The mean demand at this hour."""
    lead_seconds: float
    expected_wait: float
    """At this hour, with these spares."""
    least_wait: float | None = None
    """The best mean wait that could be had, if that is above the target."""


class Model(Struct, frozen=True):
    made_at: float
    lead: int
    most: int
    usual: dict[int, Chances]
    """By slot: a quarter of an hour on a weekday, or on a weekend."""
    all_hours: Chances
    least_chance: float
    """A spare is kept if its chance of use is at least this. One number for all hours is cheapest."""
    least_wait: float | None
    longest_gap: float
    """The longest observed time between two builds, if that is over a quarter of an hour."""


def fit(history: History, zone: Zone, lead: int, target: float, most: int, now: float) -> Model:
    """Learn the week's pattern, then find the chance that would have given the target wait."""
    first, end = int(history.since // QUARTER), int(now // QUARTER)
    unobserved = _unobserved_quarters(history)
    slots = {n: _slot(zone, n) for n in range(first, end) if n not in unobserved}
    seen = _chances_by_quarter(history.arrivals, lead, history.since, end * QUARTER)
    seen = {n: chances for n, chances in seen.items() if n in slots}
    around: dict[int, list[float]] = defaultdict(list)
    sums: dict[int, list[float]] = defaultdict(list)
    days = Counter(slots.values())
    all_hours: list[float] = []
    for n, chances in seen.items():
        _add(all_hours, chances, 1 / len(slots))
        for step in _AROUND:
            if n + step in slots:
                watched = sum(n + step + other in slots for other in _AROUND)
                _add(around[n + step], chances, 1 / watched)
    for n, slot in slots.items():
        _add(sums[slot], around.get(n, ()), 1)

    def usual(slot: int, own: Chances = ()) -> Iterator[float]:
        """Without the day `own`, if that is given."""
        total = days[slot] - bool(own) + _ALL_HOURS_WEIGHT
        for anytime, summed, left_out in zip_longest(all_hours, sums[slot], own, fillvalue=0.0):
            yield (summed - left_out + anytime * _ALL_HOURS_WEIGHT) / total

    # What each spare that was of use would have been forecast as, from the other days alone.
    # A week-old day counts half, so that a change of the load soon shows.
    waits = []
    for n, chances in seen.items():
        weight = 0.5 ** ((end - n) * QUARTER / WEEK)
        forecast = _forecast(usual(slots[n], around[n]), seen, n, first, unobserved)
        for k, (used, chance) in enumerate(zip(chances, forecast, strict=False)):
            waits.append((chance if k < most else 0, used * weight))
    least_chance, least_wait = _least_chance(sorted(waits), target / lead)
    gaps = (
        history.observed_seconds(earlier, later)
        for earlier, later in pairwise(history.arrivals)
        if later - earlier > QUARTER
    )
    return Model(
        made_at=now,
        lead=lead,
        most=most,
        usual={slot: array("f", usual(slot)) for slot in list(days)},
        all_hours=all_hours,
        least_chance=least_chance,
        least_wait=None if least_wait is None else least_wait * lead,
        longest_gap=max(gaps, default=0),
    )


def spares(model: Model, history: History, zone: Zone, now: float) -> Spares:
    """For the quarter of an hour that `now` is in."""
    n = int(now // QUARTER)
    # The work has stopped, if it has never paused for half as long.
    quiet_seconds = history.observed_seconds(history.newest, now)
    if not history.packed or quiet_seconds > max(DAY, 2 * model.longest_gap):
        return Spares(0, 0, model.lead, model.lead)
    seen = _chances_by_quarter(
        history.arrivals, model.lead, (n - len(_RECENT)) * QUARTER, n * QUARTER
    )
    usual = model.usual.get(_slot(zone, n), model.all_hours)
    first = int(history.since // QUARTER)
    chances = list(_forecast(usual, seen, n, first, _unobserved_quarters(history)))
    count = min(model.most, sum(chance >= model.least_chance for chance in chances))
    builds = sum(chances)
    wait = model.lead * sum(chances[count:]) / builds if builds else model.lead
    least_wait = None if model.least_wait is None else round(model.least_wait)
    return Spares(count, round(builds, 1), model.lead, round(wait), least_wait)


def _least_chance(waits: Sequence[tuple[float, float]], part: float) -> tuple[float, float | None]:
    """Give up spares, the least likely first, while builds wait for at most this part of the lead.

    If even those that cannot be had cause more, their part of the lead comes back too.
    """
    total, so_far, given_up = sum(wait for _, wait in waits), 0.0, 0.0
    for chance, wait in waits:
        so_far += wait
        if so_far > total * part * (1 + 1e-9):
            if chance > 0:
                return (given_up + chance) / 2, None
            return 1e-9, sum(wait for chance, wait in waits if chance <= 0) / total
        given_up = chance
    return float("inf"), None


def _chances_by_quarter(
    arrivals: Sequence[int], lead: int, start: float, end: float
) -> dict[int, Chances]:
    """As they really were, for the quarters that had any demand."""
    times = arrivals[bisect_left(arrivals, start) : bisect_left(arrivals, end + lead)]
    steps = sorted([*((at - lead, 1) for at in times), *((at, -1) for at in times)])
    seconds: dict[int, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    demand = 0
    for (at, step), (until, _) in pairwise(steps):
        demand += step
        begin, finish = max(start, at), min(end, until)
        while demand > 0 and begin < finish:
            n = int(begin // QUARTER)
            seconds[n][min(demand, MOST_SPARES)] += min(finish, (n + 1) * QUARTER) - begin
            begin = (n + 1) * QUARTER
    return {
        n: list(accumulate(by_demand.get(k, 0) / QUARTER for k in range(max(by_demand), 0, -1)))[
            ::-1
        ]
        for n, by_demand in seconds.items()
    }


def _unobserved_quarters(history: History) -> set[int]:
    return {start // QUARTER for start in history.unobserved}


def _forecast(
    usual: Iterable[float], seen: dict[int, Chances], n: int, first: int, unobserved: Container[int]
) -> Iterator[float]:
    """Mix the usual chances for quarter `n` with those of the last four hours.

    `first` is the first quarter of the history. The weight of an unobserved quarter goes to the
    usual chances, so that an outage neither lowers nor raises the forecast.
    """
    recent: list[float] = []
    usual_weight = 1 - _RECENT_WEIGHT
    ages = _RECENT[: max(0, n - first)]
    total = sum(1 / age for age in ages)
    for age in ages:
        if n - age in unobserved:
            usual_weight += _RECENT_WEIGHT / age / total
        elif n - age in seen:
            _add(recent, seen[n - age], 1 / age / total)
    for usual_chance, recent_chance in zip_longest(usual, recent, fillvalue=0.0):
        yield usual_weight * usual_chance + _RECENT_WEIGHT * recent_chance


def _slot(zone: Zone, n: int) -> int:
    day, seconds = divmod(int(zone.in_week(n * QUARTER)), DAY)
    return (seconds + DAY * (day >= 5)) // QUARTER


def _add(total: list[float], chances: Chances, weight: float) -> None:
    total += [0.0] * (len(chances) - len(total))
    for k, chance in enumerate(chances):
        total[k] += chance * weight
