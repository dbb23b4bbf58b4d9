"""Finds the waiting builds that no trigger of their pool matches, and says why.

No Job is ever started for such a build, so the user needs to know what to change. The reason comes
from the trigger that is closest to matching, and usually names one demand that this trigger lacks.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence

from matchers import Matcher, MatcherIndex, Mode, Needs
from scaler.plan.reading import Reading, WaitingItems
from scaler.text import listed

_MAX_MATCHERS_TRIED = 3
_MAX_DEMANDS_LISTED = 10


def demands_text(needs: Needs) -> str:
    """Return the part of a message that lists the demands of a build."""
    demands = sorted(str(demand) for demand in needs.demands)
    if not demands:
        return "it demands only a recent agent"
    return f"it demands {listed(demands, _MAX_DEMANDS_LISTED)}"


def unmatched(pool: Reading, matchers: Collection[Matcher]) -> list[tuple[WaitingItems, str]]:
    """Return each kind of waiting build that none of the matchers accepts, with the reason."""
    index = MatcherIndex((matcher, None) for matcher in matchers)
    unmatched_kinds = [items for items in pool.waiting if not index.fits(items.needs)]
    if not unmatched_kinds:
        return []

    parents = sorted({matcher.parent for matcher in matchers if matcher.mode is Mode.PARENT})
    if parents:
        # Only Azure knows the capabilities of a parent, so no single demand or parent can be blamed.
        reason = f"Azure says that no parent agent can run it ({listed(parents)})"
        return [(items, f"{demands_text(items.needs)}, and {reason}") for items in unmatched_kinds]

    # A fixed order gives a build the same reason every time.
    sorted_matchers = sorted(set(matchers), key=_matcher_order)
    indexes_by_capability: dict[str, list[int]] = defaultdict(list)
    for matcher_index, matcher in enumerate(sorted_matchers):
        for capability_name in matcher.has:
            indexes_by_capability[capability_name].append(matcher_index)

    reasons = []
    for items in unmatched_kinds:
        closest = _closest_matchers(items.needs, sorted_matchers, indexes_by_capability)
        reasons.append((items, _reason_of_closest(items.needs, closest)))
    return reasons


def _matcher_order(matcher: Matcher) -> tuple[object, ...]:
    return matcher.mode, matcher.parent, sorted(matcher.demands | matcher.capabilities)


def _closest_matchers(
    needs: Needs, matchers: Sequence[Matcher], indexes_by_capability: Mapping[str, list[int]]
) -> Sequence[Matcher]:
    """Return the few matchers that have the most of the demanded capability names.

    Trying every matcher on every kind of build would take seconds in a large pool.
    """
    shared_names: Counter[int] = Counter()
    for name in sorted(demand.name for demand in needs.demands):
        shared_names.update(indexes_by_capability.get(name, ()))
    if not shared_names:
        return matchers[:_MAX_MATCHERS_TRIED]

    indexes = sorted(shared_names, key=shared_names.__getitem__, reverse=True)
    return [matchers[index] for index in indexes[:_MAX_MATCHERS_TRIED]]


def _reason_of_closest(needs: Needs, matchers: Sequence[Matcher]) -> str:
    """Return why the matcher with the fewest unmet demands refuses the build."""
    refusals = [(len(matcher.unmet(needs)), matcher.refusal(needs) or "") for matcher in matchers]
    _, reason = min(refusals)
    return reason
