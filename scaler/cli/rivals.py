"""What `check` can tell only by comparing ScaledJobs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations

from matchers import Demand, Fit, Matcher, Needs
from scaler.cli.findings import Checked, Finding, warning
from scaler.config.file import Config
from scaler.config.pipelines_trigger import PipelinesSource
from scaler.plan.policy import PriorityClass
from scaler.text import quoted


def cost_ties(checked: Sequence[Checked]) -> Iterator[Finding]:
    rivals: dict[object, list[tuple[Checked, Matcher]]] = defaultdict(list)
    for entry in checked:
        if isinstance(source := entry.trigger.source, PipelinesSource) and entry.scaled.is_job:
            rivals[source.pool, source.url, entry.trigger.connection, source.rule.cost].append(
                (entry, source.rule.matcher)
            )
    for group in rivals.values():
        for number, (entry, matcher) in enumerate(group):
            tied = (
                o
                for o, theirs in group[:number]
                if str(o.scaled) != str(entry.scaled) and _overlap(matcher, theirs)
            )
            if other := next(tied, None):
                yield warning(
                    entry.where,
                    f"cost: ties with {other.scaled}, so their names decide who gets a job",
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
        rule = entry.trigger.fleet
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
