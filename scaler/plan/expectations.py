"""Counts the Jobs that KEDA was asked for and that are not visible in the cluster yet.

Some seconds pass between an answer to KEDA and the new Jobs appearing in the watch. A plan that
ignored those Jobs would give the same build, or the same part of a budget, to a second ScaledJob.
So each answer records the Jobs that it should lead to, until they appear or the record expires.

In this module, `created` is the number of the ScaledJob's Jobs that have ever appeared. If `created`
is 40 and KEDA is asked for 2 more Jobs, the expected total is 42. At 41, one Job is still expected.
"""

from typing import NamedTuple, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from scaler.plan.decision import Decision

EXPECTATION_SECONDS = 28
"""How long Jobs are expected after the answer, or after the latest Job that the answer led to.
This is longer than the 25 s within which a stalled watch is noticed."""
REFILL_SECONDS = 2
"""KEDA counts the Jobs just after an answer, and replaces a Job that has ended in between."""
CREATION_FAILURE_SECONDS = 60
"""How long no Jobs are expected once KEDA has failed to create the Jobs that it was asked for."""

_ExpiringCounts: TypeAlias = tuple[tuple[int, float], ...]
"""Pairs of a count and the time when it expires. The highest count is first, and expires first."""


class _UnmetAnswer(NamedTuple):
    """An answer that asked for Jobs, and after which no Job has appeared."""

    created: int
    answered_at: float
    follows_failure: bool = False
    """Whether this answer gives KEDA another try, after it has failed to create Jobs."""


class Expectations(Struct, frozen=True, gc=False):
    """What the recent answers for one ScaledJob should make KEDA do."""

    totals: _ExpiringCounts = ()
    """What `created` will be once KEDA has acted on each answer."""
    levels: _ExpiringCounts = ()
    """The levels of the answers of the last `REFILL_SECONDS`."""
    first_unmet_answer: _UnmetAnswer | None = None
    creation_failed_at: float | None = None
    """The time from which KEDA counts as failing to create Jobs, unless a Job appears."""

    def expected_jobs(self, created: int, now: float) -> int:
        """Return how many Jobs KEDA is still expected to create."""
        if self.is_creation_failing(created, now):
            return 0
        return max(0, _highest(self.totals, now) - created)

    def extended(self, newest_job_at: float) -> "Expectations":
        """Return these expectations, kept for `EXPECTATION_SECONDS` after the newest Job.

        KEDA creates Jobs one by one, and admission webhooks can be slow. As long as Jobs keep
        appearing, more may follow.
        """
        new_expiry = newest_job_at + EXPECTATION_SECONDS
        if not any(newest_job_at < expires_at < new_expiry for _, expires_at in self.totals):
            return self
        totals = tuple(
            (total, max(expires_at, new_expiry))
            for total, expires_at in self.totals
            if expires_at > newest_job_at
        )
        return replace(self, totals=totals)

    def recent_level(self, now: float) -> int:
        """Return the level up to which KEDA may still replace Jobs that have just ended, or 0."""
        return _highest(self.levels, now)

    def is_creation_failing(self, created: int, now: float) -> bool:
        """Return whether KEDA was asked for Jobs repeatedly and created none, as under a quota."""
        if self.creation_failed_at is None or self._unmet_answer(created) is None:
            return False
        return 0 <= now - self.creation_failed_at < CREATION_FAILURE_SECONDS

    def has_creation_failed(self, created: int, now: float) -> bool:
        """Return whether KEDA has failed to create Jobs, and has created none since.

        Unlike `is_creation_failing`, this stays true while KEDA gets another try. It is only for
        reports: a plan that relied on it would never ask KEDA for a Job again.
        """
        answer = self._unmet_answer(created)
        if answer is None:
            return False
        has_just_failed = self.creation_failed_at is not None and now >= self.creation_failed_at
        return answer.follows_failure or has_just_failed

    def after_answer(
        self, answer: Decision, existing: int, created: int, now: float
    ) -> "Expectations":
        """Return the expectations once KEDA has been given this answer."""
        level = answer.level
        if existing < answer.minimum:
            # KEDA only fills up to minReplicaCount, and leaves the metric for its next poll.
            level = answer.minimum
        levels = _add(self.levels, level, now + REFILL_SECONDS, now)

        # While KEDA fails to create Jobs, an answer adds no expectation. Afterwards, KEDA gets
        # another `EXPECTATION_SECONDS` to create one.
        unmet_answer = self._unmet_answer(created)
        follows_failure = False
        if unmet_answer is not None and self.creation_failed_at is not None:
            if now < self.creation_failed_at + CREATION_FAILURE_SECONDS:
                return Expectations(self.totals, levels, unmet_answer, self.creation_failed_at)
            unmet_answer = None
            follows_failure = True

        new_jobs = level - existing
        if new_jobs <= 0:
            return Expectations(self.totals, levels)

        totals = _add(self.totals, created + new_jobs, now + EXPECTATION_SECONDS, now)
        if unmet_answer is None:
            unmet_answer = _UnmetAnswer(created, answered_at=now, follows_failure=follows_failure)
        creation_failed_at = None
        if now - unmet_answer.answered_at >= EXPECTATION_SECONDS:
            # KEDA gets a moment to act on this answer before it counts as failing.
            creation_failed_at = now + REFILL_SECONDS
        return Expectations(totals, levels, unmet_answer, creation_failed_at)

    def _unmet_answer(self, created: int) -> _UnmetAnswer | None:
        """Return the first unmet answer, or None if a Job has appeared since that answer."""
        answer = self.first_unmet_answer
        if answer is None or answer.created != created:
            return None
        return answer


def _add(counts: _ExpiringCounts, new_count: int, new_expiry: float, now: float) -> _ExpiringCounts:
    """Append a count, and drop the counts that have expired or are not higher than the new one."""
    higher_counts = [
        (count, expires_at)
        for count, expires_at in counts
        if expires_at > now and count > new_count
    ]
    return (*higher_counts, (new_count, new_expiry))


def _highest(counts: _ExpiringCounts, now: float) -> int:
    """Return the highest count that has not expired, or 0."""
    for count, expires_at in counts:
        if expires_at > now:
            return count
    return 0
