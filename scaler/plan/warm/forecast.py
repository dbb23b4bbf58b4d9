"""Works out the fewest spares that give the mean wait which `targetWaitSeconds` asks for.

A spare is a warm Job that this forecast asks for, and the lead is the time from a build taking a spare
until the next spare is online. For each quarter of an hour we forecast the chance that the first, the
second and each further spare is needed (see `chances.py`), and keep the spares whose chance reaches
a threshold. `fit_model` learns the weekly pattern and the threshold about once a day, and
`forecast_spares` applies them every quarter of an hour.

For example, take a lead of 100 s and the chances [0.6, 0.3, 0.1]. Without spares, every build waits
the whole 100 s. For as long as a spare is needed but missing, one build waits, so each spare saves a
part of the wait that is in proportion to its chance. A threshold of 0.2 keeps two spares, which leaves
a mean wait of 100 s * 0.1 / (0.6 + 0.3 + 0.1) = 10 s.

In this module, a `quarter` is the number of a quarter of an hour, counted from 1970.
"""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise, zip_longest
from typing import NamedTuple

from msgspec import Struct

from scaler.plan.warm.chances import Chances, add_weighted, measure_chances
from scaler.plan.warm.history import History
from scaler.plan.warm.schedule import DAY, QUARTER, WEEK, Zone

_NEARBY_OFFSETS = range(-2, 3)
"""A quarter is averaged with the two before it and the two after it, which makes 75 minutes."""

_RECENT_QUARTERS = 16
"""The last four hours."""

_RECENT_WEIGHT = 0.3
"""30% of a forecast comes from the last four hours, and 70% from the same time on other days."""

_OVERALL_WEIGHT_IN_DAYS = 0.25
"""The mean of all hours is mixed into each time of day, and counts as much as a quarter of a day.

So a time of day at which no build was ever queued still has a small chance of a build.
"""

_SATURDAY = 5
"""Monday is day 0."""

_ROUNDING_TOLERANCE = 1e-9

_LOWEST_THRESHOLD = 1e-9
"""Keeps every spare that has any chance of being needed."""


class Spares(Struct, frozen=True, rename="camel", gc=False):
    """The forecast for one quarter of an hour, as `/status` shows it."""

    count: int
    """How many spares to keep."""
    builds: float
    """How many builds are expected within one lead, at this hour."""
    lead_seconds: float
    expected_wait: float
    """The mean wait in seconds at this hour, with `count` spares."""
    least_wait: float | None = None
    """The shortest mean wait that the limit on spares allows. None if the target can be met."""


class Model(Struct, frozen=True):
    """What was learnt from a history: the weekly pattern of builds, and the threshold."""

    fitted_at: float
    lead: int
    max_spares: int
    chances_by_slot: dict[int, Chances]
    """The usual chances at each time of day. See `_slot_of` for the keys."""
    overall_chances: Chances
    """The mean of all hours, for a time of day that the history does not cover yet."""
    threshold: float
    """A spare is kept if its chance of being needed is at least this.

    Every spare costs the same, and saves waiting in proportion to its chance. So one threshold for all
    hours is the cheapest way to reach a given mean wait.
    """
    least_wait: float | None
    """The shortest mean wait that `max_spares` allows. None if the target can be met."""
    longest_pause: float
    """The most seconds between two builds, without outages. Pauses of up to 15 minutes count as 0."""


def fit_model(
    history: History, zone: Zone, lead: int, target_wait: float, max_spares: int, now: float
) -> Model:
    """Learn the weekly pattern, then find the threshold that would have given the target wait."""
    first_quarter = int(history.since // QUARTER)
    current_quarter = int(now // QUARTER)
    unobserved = _unobserved_quarters(history)
    slot_by_quarter = {
        quarter: _slot_of(quarter, zone)
        for quarter in range(first_quarter, current_quarter)
        if quarter not in unobserved
    }
    arrivals = history.unforeseen_since(0)
    all_measured = measure_chances(arrivals, lead, history.since, current_quarter * QUARTER)
    measured = {
        quarter: chances for quarter, chances in all_measured.items() if quarter in slot_by_quarter
    }

    pattern = _WeeklyPattern(measured, slot_by_quarter)
    past = _Past(measured, first_quarter, unobserved)
    needed_spares = _backtest(pattern, past, max_spares, current_quarter)

    # The target is a mean over all builds, and the foreseen ones do not wait. If those are two thirds
    # of all builds, the mean wait without any spare is only a third of the lead.
    wait_without_spares = lead * len(arrivals) / len(history.arrivals) if arrivals else lead
    allowed_fraction = target_wait / wait_without_spares
    threshold, unavoidable_fraction = _find_threshold(needed_spares, allowed_fraction)
    least_wait = None
    if unavoidable_fraction is not None:
        least_wait = unavoidable_fraction * wait_without_spares

    return Model(
        fitted_at=now,
        lead=lead,
        max_spares=max_spares,
        chances_by_slot=pattern.chances_by_slot(),
        overall_chances=pattern.overall_chances,
        threshold=threshold,
        least_wait=least_wait,
        longest_pause=_longest_pause(history),
    )


def forecast_spares(model: Model, history: History, zone: Zone, now: float) -> Spares:
    """Return the spares for the quarter of an hour that contains `now`."""
    if not history.arrivals or _builds_have_stopped(model, history, now):
        return Spares(count=0, builds=0, lead_seconds=model.lead, expected_wait=model.lead)

    quarter = int(now // QUARTER)
    recent_start = (quarter - _RECENT_QUARTERS) * QUARTER
    recent_arrivals = history.unforeseen_since(recent_start)
    past = _Past(
        measured=measure_chances(recent_arrivals, model.lead, recent_start, quarter * QUARTER),
        first_quarter=int(history.since // QUARTER),
        unobserved=_unobserved_quarters(history),
    )
    usual_chances = model.chances_by_slot.get(_slot_of(quarter, zone), model.overall_chances)
    chances = list(_mix_with_recent_hours(usual_chances, past, quarter))

    likely_spares = sum(chance >= model.threshold for chance in chances)
    count = min(model.max_spares, likely_spares)
    builds_per_lead = sum(chances)
    expected_wait: float = model.lead
    if builds_per_lead:
        expected_wait = model.lead * sum(chances[count:]) / builds_per_lead

    return Spares(
        count=count,
        builds=round(builds_per_lead, 1),
        lead_seconds=model.lead,
        expected_wait=round(expected_wait),
        least_wait=None if model.least_wait is None else round(model.least_wait),
    )


class _Past(NamedTuple):
    """What a history says about the quarters of an hour that are over."""

    measured: Mapping[int, Chances]
    """The real chances of each quarter. A quarter that needed no spare has no entry."""
    first_quarter: int
    """The quarter in which the history begins."""
    unobserved: Container[int]
    """The quarters in which the pool was not read."""


class _WeeklyPattern:
    """The usual chances at each time of day, on weekdays and on weekends.

    Suppose that the history has ten weekdays, and that the first spare had a mean chance of 0.5 in
    the 75 minutes around 09:00 on those days, and of 0.1 over all hours. Its usual chance on a weekday
    at 09:00 is then (10 * 0.5 + 0.25 * 0.1) / 10.25 = 0.49.
    """

    def __init__(self, measured: Mapping[int, Chances], slot_by_quarter: Mapping[int, int]) -> None:
        """`slot_by_quarter` has every observed quarter, and `measured` those that needed a spare."""
        self._slot_by_quarter = slot_by_quarter
        self._days_by_slot = Counter(slot_by_quarter.values())
        self._smoothed = _average_with_nearby_quarters(measured, observed=slot_by_quarter)

        self.overall_chances: list[float] = []
        for chances in measured.values():
            add_weighted(self.overall_chances, chances, 1 / len(slot_by_quarter))

        self._sums_by_slot: dict[int, list[float]] = defaultdict(list)
        for quarter, slot in slot_by_quarter.items():
            add_weighted(self._sums_by_slot[slot], self._smoothed.get(quarter, ()), 1)

    def chances_by_slot(self) -> dict[int, Chances]:
        # A model stays in memory for a day, and an array is much smaller than a list of floats.
        return {slot: array("f", self._usual_chances(slot)) for slot in self._days_by_slot}

    def chances_from_other_days(self, quarter: int) -> Iterator[float]:
        """Return the usual chances at this quarter's time of day, with its own day left out."""
        slot = self._slot_by_quarter[quarter]
        return self._usual_chances(slot, day_to_leave_out=self._smoothed[quarter])

    def _usual_chances(self, slot: int, day_to_leave_out: Chances = ()) -> Iterator[float]:
        days = self._days_by_slot[slot]
        if day_to_leave_out:
            days -= 1
        total_weight = days + _OVERALL_WEIGHT_IN_DAYS

        for overall, sum_of_days, left_out in zip_longest(
            self.overall_chances, self._sums_by_slot[slot], day_to_leave_out, fillvalue=0.0
        ):
            yield (sum_of_days - left_out + overall * _OVERALL_WEIGHT_IN_DAYS) / total_weight


def _average_with_nearby_quarters(
    measured: Mapping[int, Chances], observed: Container[int]
) -> dict[int, list[float]]:
    """Return, for each quarter, the mean chances of the observed quarters in the 75 minutes around it.

    A build at 09:10 on one day makes a build at 09:20 on the next day more likely too.
    """
    averages: dict[int, list[float]] = defaultdict(list)
    for quarter, chances in measured.items():
        for offset in _NEARBY_OFFSETS:
            neighbour = quarter + offset
            if neighbour in observed:
                quarters_in_mean = sum(neighbour + step in observed for step in _NEARBY_OFFSETS)
                add_weighted(averages[neighbour], chances, 1 / quarters_in_mean)
    return averages


def _mix_with_recent_hours(
    usual_chances: Iterable[float], past: _Past, quarter: int
) -> Iterator[float]:
    """Yield the forecast for a quarter: 70% its usual chances, and 30% those of the four hours before.

    Within the four hours, the latest quarter has the weight 1, the one before it 1/2, and so on down
    to 1/16. The weight of an unobserved quarter goes to the usual chances, so that an outage neither
    lowers nor raises the forecast.
    """
    quarters_available = min(_RECENT_QUARTERS, quarter - past.first_quarter)
    ages = range(1, quarters_available + 1)
    total_weight = sum(1 / age for age in ages)

    recent_chances: list[float] = []
    usual_weight = 1 - _RECENT_WEIGHT
    for age in ages:
        earlier_quarter = quarter - age
        if earlier_quarter in past.unobserved:
            usual_weight += _RECENT_WEIGHT / age / total_weight
        elif earlier_quarter in past.measured:
            add_weighted(recent_chances, past.measured[earlier_quarter], 1 / age / total_weight)

    for usual, recent in zip_longest(usual_chances, recent_chances, fillvalue=0.0):
        yield usual_weight * usual + _RECENT_WEIGHT * recent


class _NeededSpare(NamedTuple):
    """One spare that was needed in one past quarter of an hour. These sort least likely first."""

    forecast_chance: float
    """The chance that the forecast would have given the spare. It is 0 beyond the limit on spares."""
    waiting_saved: float
    """How much waiting the spare would have saved. Only the ratios between these values matter."""


def _backtest(
    pattern: _WeeklyPattern, past: _Past, max_spares: int, current_quarter: int
) -> list[_NeededSpare]:
    """Compare each past quarter with the forecast that the other days would have given for it.

    The quarter's own day is left out of the pattern. Otherwise the forecast would seem to foresee
    every burst of builds, and the threshold would come out too high.
    """
    needed_spares = []
    for quarter, real_chances in past.measured.items():
        # A quarter that is a week old counts half, so that a change of the load soon shows.
        age_in_weeks = (current_quarter - quarter) * QUARTER / WEEK
        weight = 0.5**age_in_weeks

        forecast = _mix_with_recent_hours(pattern.chances_from_other_days(quarter), past, quarter)
        for index, (real_chance, chance) in enumerate(zip(real_chances, forecast, strict=False)):
            forecast_chance = chance if index < max_spares else 0
            needed_spares.append(_NeededSpare(forecast_chance, real_chance * weight))
    return needed_spares


def _find_threshold(
    needed_spares: Sequence[_NeededSpare], allowed_fraction: float
) -> tuple[float, float | None]:
    """Return the threshold that drops the most spares while the mean wait stays within the target.

    Without any spare, every build waits one lead. So a target of 20 s with a lead of 100 s allows 20%
    of that waiting to remain, which is `allowed_fraction`. Spares are dropped, least likely first,
    until the next one would exceed the 20%. If the last dropped spare had a chance of 0.10 and the next
    has 0.14, the threshold is 0.12.

    The second value is None if the target can be met. Otherwise it is the fraction of the waiting
    that remains even with every spare that the limit allows.
    """
    least_likely_first = sorted(needed_spares)
    total_waiting = sum(spare.waiting_saved for spare in least_likely_first)
    allowed_waiting = total_waiting * allowed_fraction * (1 + _ROUNDING_TOLERANCE)

    waiting = 0.0
    last_dropped_chance = 0.0
    for spare in least_likely_first:
        waiting += spare.waiting_saved
        if waiting <= allowed_waiting:
            last_dropped_chance = spare.forecast_chance
        elif spare.forecast_chance > 0:
            return (last_dropped_chance + spare.forecast_chance) / 2, None
        else:
            # The spares beyond the limit already cause more waiting than the target allows.
            unavoidable_waiting = sum(
                other.waiting_saved for other in least_likely_first if other.forecast_chance <= 0
            )
            return _LOWEST_THRESHOLD, unavoidable_waiting / total_waiting

    # The target is met without any spare.
    return math.inf, None


def _builds_have_stopped(model: Model, history: History, now: float) -> bool:
    """Return whether no build has come for a day, and for twice as long as any earlier pause.

    A team whose longest pause is a weekend of 63 hours keeps its spares for 126 quiet hours.
    """
    quiet_seconds = history.observed_seconds(history.newest, now)
    return quiet_seconds > max(DAY, 2 * model.longest_pause)


def _longest_pause(history: History) -> float:
    pauses = (
        history.observed_seconds(earlier, later)
        for earlier, later in pairwise(history.arrivals)
        if later - earlier > QUARTER
    )
    return max(pauses, default=0)


def _unobserved_quarters(history: History) -> set[int]:
    return {quarter_start // QUARTER for quarter_start in history.unobserved}


def _slot_of(quarter: int, zone: Zone) -> int:
    """Return the quarter's local time of day: 0 to 95 on a weekday, and 96 to 191 on a weekend.

    For example, 09:00 to 09:15 is slot 36 from Monday to Friday, and slot 132 on Saturday and Sunday.
    """
    seconds_since_monday = int(zone.in_week(quarter * QUARTER))
    weekday, seconds_since_midnight = divmod(seconds_since_monday, DAY)
    slot = seconds_since_midnight // QUARTER
    if weekday >= _SATURDAY:
        slot += DAY // QUARTER
    return slot
