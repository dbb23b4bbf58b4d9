"""The waiting builds that no trigger of their pool matches, and the demand that fails."""

from collections.abc import Collection

from matchers import Matcher, MatcherIndex, Needs
from scaler.plan.backlog import Backlog, ItemClass


def unmatched(pool: Backlog, matchers: Collection[Matcher]) -> list[tuple[ItemClass, str]]:
    index = MatcherIndex((matcher, None) for matcher in matchers)
    return [
        (items, _closest_refusal(items.needs, matchers))
        for items in pool.waiting
        if not index.fits(items.needs)
    ]


def _closest_refusal(needs: Needs, matchers: Collection[Matcher]) -> str:
    return min((len(matcher.unmet(needs)), matcher.refusal(needs) or "") for matcher in matchers)[1]
