"""What `check` can tell only by comparing ScaledJobs."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from itertools import combinations

from matchers import Demand, Fit, Matcher, Needs
from scaler.config.credentials import stated_url
from scaler.config.file import Config
from scaler.config.pipelines_trigger import PipelinesSource
from scaler.manifests.findings import Checked, Finding, warning
from scaler.manifests.judge import requested
from scaler.plan.policy import JOBS, PriorityClass
from scaler.text import printable, quoted

_MOST_PROPOSED = 20
_COMMON = ("cpu", "memory", "ephemeral-storage")


def cost_ties(checked: Sequence[Checked]) -> Iterator[Finding]:
    """Where nobody has chosen which ScaledJob gets the work that several match."""
    rivals: dict[Hashable, list[Checked]] = defaultdict(list)
    for entry in checked:
        source = entry.trigger.source
        if entry.scaled.is_job and "cost" not in entry.unjudged:
            if isinstance(source, PipelinesSource):
                rivals[source.pool].append(entry)
            elif source.settings.shares_queue:
                rivals[source.items].append(entry)
    for group in rivals.values():
        if len(group) > 1:
            yield from _ties(group)


def _ties(group: list[Checked]) -> Iterator[Finding]:
    # This is the order in which the server hands work out.
    group.sort(key=lambda each: (_cost(each), each.scaled.name, each.scaled.namespace or ""))
    sizes = [_size(entry) for entry in group]
    proposal = f"; {_proposal(group, sizes)}"
    for number, entry in enumerate(group):
        for earlier, winner in enumerate(group[:number]):
            if _cost(winner) == _cost(entry):
                why = f"ties with {winner.scaled}, which wins by its name"
            elif sizes[earlier] > sizes[number] > () and not _states_cost(winner, entry):
                why = f"is not set, so {winner.scaled}, with larger pods, wins by its fewer demands"
            else:
                continue
            if _are_rivals(winner, entry):
                yield warning(
                    entry.where, f"cost: {why} and gets the work that both match{proposal}"
                )
                proposal = ""
                break


def _cost(entry: Checked) -> int:
    return entry.trigger.source.settings.cost


def _states_cost(*entries: Checked) -> bool:
    return any("cost" in entry.trigger.keys for entry in entries)


def _size(entry: Checked) -> tuple[int, ...]:
    """Devices such as GPUs weigh most, then CPU, then memory. Empty if nothing is requested."""
    with suppress(ValueError):
        size = {name: amount for name, amount in requested(entry.scaled).items() if name != JOBS}
        if size:
            devices = sum(amount for name, amount in size.items() if name not in _COMMON)
            return devices, *(size.get(name, 0) for name in _COMMON)
    return ()


def _proposal(group: Sequence[Checked], sizes: Sequence[tuple[int, ...]]) -> str:
    if not all(sizes) or len(set(sizes)) == 1:
        return "the pods' requests do not rank them, so give the one that you prefer a lower cost"
    ranked = sorted(range(len(group)), key=lambda number: sizes[number])
    names = list(dict.fromkeys(printable(group[number].scaled.name) for number in ranked))
    costs = [f'{name} cost: "{cost}"' for cost, name in enumerate(names[:_MOST_PROPOSED], 1)]
    more = ", and so on" * (len(names) > _MOST_PROPOSED)
    return f"by the pods' requests, give {', '.join(costs)}{more}"


def _are_rivals(left: Checked, right: Checked) -> bool:
    """An address that only one of them states may well be the other's too."""

    def addresses(entry: Checked) -> tuple[str | None, str | None]:
        return stated_url(entry.trigger.source), entry.trigger.connection

    return (
        str(left.scaled) != str(right.scaled)
        and all(
            a == b or not (a and b) for a, b in zip(addresses(left), addresses(right), strict=True)
        )
        and _overlap(left.trigger.source.settings.matcher, right.trigger.source.settings.matcher)
    )


def _overlap(left: Matcher, right: Matcher) -> bool:
    """Whether both are known to be able to run the job that asks for the least of what they demand."""
    for entries in ((), left.demands, right.demands, left.demands | right.demands):
        job = Needs(frozenset(Demand(entry.name) for entry in entries), any_agent=not entries)
        if left.fit(job) is right.fit(job) is Fit.KNOWN:
            return True
    return False


def starved_classes(file: str, config: Config, checked: Sequence[Checked]) -> Iterator[Finding]:
    """Rivals are the classes used within one share or, without manifests, all classes."""
    classes = {"": PriorityClass(), **config.policy.priority_classes}
    shares: dict[str | None, set[str]] = defaultdict(set)
    for entry in checked:
        rule = entry.trigger.scaled_job_settings
        if rule.share and (rule.priority_class or "") in classes:
            shares[rule.share].add(rule.priority_class or "")
    groups = shares.values() if checked else [set(config.policy.priority_classes)]
    pairs = {
        pair
        for group in groups
        for pair in combinations(sorted(group, key=lambda n: (classes[n].base, n)), 2)
    }
    for low, high in sorted(pairs):
        most = classes[low].maximum if classes[low].step else classes[low].base
        if most is not None and most < classes[high].base:
            yield warning(
                f"{file}: priorityClasses{'.' + low if low else ' (no class)'}",
                f"never gets past {most}, below the base {classes[high].base} of "
                f"{quoted(high) if high else 'no class'}, whose work can starve it",
            )
