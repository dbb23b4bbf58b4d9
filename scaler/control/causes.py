"""Why builds wait and what is wrong with pods, for `explain` and for events."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from scaler.control.groups import Groups
from scaler.control.pool_triggers import PoolTrigger
from scaler.control.report import BuildReport, PodReport, Unmatched
from scaler.plan.account import waits
from scaler.plan.account.incidents import Incident
from scaler.plan.account.waits import Why
from scaler.plan.assign.unmatched import unmatched
from scaler.plan.reading import Reading, SourceId, WaitingBuild, build_label
from scaler.plan.scaled_job import Key

MOST_LINES = 5


def why_waiting(groups: Groups, key: Key) -> Iterator[tuple[WaitingBuild, Why]]:
    if outcome := groups.outcomes.get(key):
        for part in outcome.assignments:
            if part.given_builds or part.unrunnable_builds:
                pool = groups.planned(key)[part.source]
                yield from waits.why_waiting(outcome, part, pool)


def incidents(groups: Groups, key: Key) -> list[Incident]:
    outcome, ledger = groups.outcomes.get(key), groups.memories.ledgers.get(key)
    return list(ledger.incidents(outcome)) if outcome and ledger else []


def waiting_builds(whys: Iterator[tuple[WaitingBuild, Why]]) -> tuple[BuildReport, ...]:
    """The oldest for each cause."""
    return tuple(
        BuildReport(b.id, b.name, b.queued_at, why.text, pod=why.pod, alike=count - 1)
        for b, why, count in waits.alike(whys)[:MOST_LINES]
    )


def troubled_pods(found: Sequence[Incident]) -> tuple[PodReport, ...]:
    """One for each cause, with every cause shown before any is shown twice."""
    first: dict[tuple[str | None, str], Incident] = {}
    for each in found:
        first.setdefault((each.reason, each.text), each)
    counts, shown = Counter((i.reason, i.text) for i in found), Counter[object]()
    ranked: list[tuple[int, int, Incident]] = []
    for each in first.values():
        shown[each.reason] += 1
        ranked.append((shown[each.reason], len(ranked), each))
    return tuple(
        PodReport(i.pod, i.state, i.since, i.reason, i.sentence, counts[i.reason, i.text] - 1)
        for _, _, i in sorted(ranked)[:MOST_LINES]
    )


def unmatched_builds(
    pools: Iterable[tuple[Reading, Sequence[PoolTrigger]]],
) -> Iterator[tuple[SourceId, list[Unmatched]]]:
    """Yield, for one pool after another, the waiting builds that none of its triggers matches."""
    for pool, triggers in pools:
        entries = [
            Unmatched(
                pool=pool.name,
                jobs=tuple(build.id for build in items.builds),
                why=why,
                label=build_label(items.builds[0]),
            )
            for items, why in unmatched(pool, [trigger.settings.matcher for trigger in triggers])
        ]
        yield pool.id, entries
