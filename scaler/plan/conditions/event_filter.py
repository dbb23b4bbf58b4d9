"""Decides which conditions of one ScaledJob are posted as Kubernetes events.

A condition is seen again at every check, and a hundred pods can have the same one. Posting them all
would bury what matters. So a reason is posted once, after it has lasted for a minute, and again only
after it has been gone for a while. Strikes, ignored settings and lost builds are the exception: each
of those is posted at once.
"""

from collections.abc import Hashable, Iterable, Sequence

from scaler.plan.conditions.condition import Condition, Reason

LASTING_SECONDS = 60
FORGOTTEN_SECONDS = 900
"""Retries can be ten minutes apart, and each retry brings the same condition back."""

_POSTED_AT_ONCE = (Reason.BACK_OFF, Reason.SETTING_IGNORED, Reason.BUILD_LOST)


class EventFilter:
    def __init__(self, leading_since: float) -> None:
        self._leading_since = leading_since
        self._not_posted: dict[Hashable, float] = {}
        """When each condition that has no event yet was first seen."""
        self._posted: dict[Hashable, float] = {}
        """When each condition that has an event was last seen."""

    def to_post(self, conditions: Iterable[Condition], now: float) -> list[Condition]:
        """Return the conditions that need an event now, and remember them as posted."""
        due = []
        for condition in conditions:
            if condition.reason is None:
                continue
            identity = _identity(condition)
            if identity in self._posted:
                self._posted[identity] = now
                continue

            if condition.reason in _POSTED_AT_ONCE:
                # What happened earlier has had its event from the previous leader.
                is_due = condition.since >= self._leading_since
            else:
                first_seen_at = self._not_posted.setdefault(identity, now)
                is_due = now - first_seen_at >= LASTING_SECONDS

            if is_due:
                self._not_posted.pop(identity, None)
                self._posted[identity] = now
                due.append(condition)
        return due

    def forget_ended(self, all_conditions: Sequence[Condition], now: float) -> None:
        """Forget the conditions that have ended, so that they start afresh if they come back."""
        present = {_identity(condition) for condition in all_conditions}
        self._not_posted = {
            identity: first_seen_at
            for identity, first_seen_at in self._not_posted.items()
            if identity in present
        }
        self._posted = {
            identity: last_seen_at
            for identity, last_seen_at in self._posted.items()
            if now - last_seen_at < FORGOTTEN_SECONDS
        }


def _identity(condition: Condition) -> Hashable:
    """Conditions with the same identity share one event."""
    if condition.reason in _POSTED_AT_ONCE:
        return condition.sentence, condition.since
    return condition.reason
