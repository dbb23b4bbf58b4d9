"""The waiting builds that no trigger of their pool matches, and the demand that fails."""

from collections import Counter, defaultdict
from collections.abc import Collection

from matchers import Matcher, MatcherIndex, Mode, Needs
from scaler.plan.reading import Reading, WaitingItems
from scaler.text import listed

_CLOSEST = 3


def demands_text(needs: Needs) -> str:
    return f"it demands {listed(sorted(map(str, needs.demands)), 10) or 'only a recent agent'}"


def unmatched(pool: Reading, matchers: Collection[Matcher]) -> list[tuple[WaitingItems, str]]:
    """The refusal is that of the trigger which comes closest.

    Trying every trigger on every class would take seconds in a large pool, so only those are tried
    that have the most of the demanded names.
    """
    index = MatcherIndex((matcher, None) for matcher in matchers)
    if not (refused := [items for items in pool.waiting if not index.fits(items.needs)]):
        return []
    ordered = sorted(
        set(matchers), key=lambda m: (m.mode, m.parent, sorted(m.demands | m.capabilities))
    )
    parents = sorted({each.parent for each in ordered if each.mode is Mode.PARENT})
    ordered = [each for each in ordered if each.mode is not Mode.PARENT]
    having: dict[str, list[int]] = defaultdict(list)
    for number, matcher in enumerate(ordered):
        for name in matcher.has:
            having[name].append(number)
    found = []
    for items in refused:
        needs = items.needs
        if parents:
            # Only Azure knows what a parent has, so no single demand or parent can be blamed.
            why = f"Azure lists no parent as able to run it ({listed(parents)})"
            found.append((items, f"{demands_text(needs)}, and {why}"))
            continue
        shared: Counter[int] = Counter()
        for name in sorted(demand.name for demand in needs.demands):
            shared.update(having.get(name, ()))
        numbers = sorted(shared, key=shared.__getitem__, reverse=True)[:_CLOSEST]
        closest = [ordered[number] for number in numbers] or ordered[:_CLOSEST]
        found.append(
            (items, min((len(m.unmet(needs)), m.refusal(needs) or "") for m in closest)[1])
        )
    return found
