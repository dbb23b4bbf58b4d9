"""The Jobs that answers imply, until the watch shows them.

`created` is always the number of the ScaledJob's Jobs that have ever appeared.
"""

from typing import TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from scaler.plan.decision import Decision

EXPECTATION_SECONDS = 28
"""Since the answer or its latest Job. A watch that has stalled is found out within 25 s."""
REFILL_SECONDS = 2
"""KEDA counts Jobs just after an answer, and replaces one that has ended in between."""
BROKEN_SECONDS = 60

_Numbers: TypeAlias = tuple[tuple[int, float], ...]
"""Numbers, each with the time at which it lapses. The highest comes first, and lapses first."""


class Expectations(Struct, frozen=True, gc=False):
    totals: _Numbers = ()
    """What `created` will be once KEDA has acted."""
    levels: _Numbers = ()
    unkept: tuple[int, float] | None = None
    """`created` and the time, at the first answer that no Job has followed."""
    broken_at: float | None = None

    def outstanding(self, created: int, now: float) -> int:
        return 0 if self.broken(created, now) else max(0, _highest(self.totals, now) - created)

    def renewed(self, newest_job_at: float) -> "Expectations":
        """KEDA creates Jobs one by one, and admission can be slow. While they come, more may follow."""
        until = newest_job_at + EXPECTATION_SECONDS
        if not any(newest_job_at < end < until for _, end in self.totals):
            return self
        totals = tuple((n, max(end, until)) for n, end in self.totals if end > newest_job_at)
        return replace(self, totals=totals)

    def refill_to(self, now: float) -> int:
        """The level of an answer so recent that KEDA may still replace a Job that has just ended."""
        return _highest(self.levels, now)

    def broken(self, created: int, now: float) -> bool:
        """Whether KEDA was asked for Jobs again and again and made none, as under a quota."""
        if self.broken_at is None or self.unkept is None or self.unkept[0] != created:
            return False
        return 0 <= now - self.broken_at < BROKEN_SECONDS

    def after(self, answer: Decision, existing: int, created: int, now: float) -> "Expectations":
        """With those of an answer that KEDA will act on."""
        # Below minReplicaCount KEDA fills up to that, and leaves the metric for its next poll.
        level = answer.minimum if existing < answer.minimum else answer.level
        levels = _with(self.levels, level, now + REFILL_SECONDS, now)
        unkept = self.unkept if self.unkept and self.unkept[0] == created else None
        if unkept and self.broken_at is not None:
            if now < self.broken_at + BROKEN_SECONDS:
                return Expectations(self.totals, levels, unkept, self.broken_at)
            unkept = None
        if level <= existing:
            return Expectations(self.totals, levels)
        totals = _with(self.totals, created + level - existing, now + EXPECTATION_SECONDS, now)
        unkept = unkept or (created, now)
        is_late = now - unkept[1] >= EXPECTATION_SECONDS
        return Expectations(totals, levels, unkept, now + REFILL_SECONDS if is_late else None)


def _with(numbers: _Numbers, number: int, until: float, now: float) -> _Numbers:
    return (*((n, end) for n, end in numbers if end > now and n > number), (number, until))


def _highest(numbers: _Numbers, now: float) -> int:
    return next((number for number, end in numbers if end > now), 0)
