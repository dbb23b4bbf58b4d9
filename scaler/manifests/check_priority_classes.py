"""This module warns of a priority class whose work can starve.

The priority of waiting work starts at its class's `base`, and rises by `step` up to `max`. Work in
a class with `max: 4` never overtakes work in a class with `base: 5`. As long as the higher class
keeps their share full, the lower class gets no Job.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations

from scaler.config.file import Config
from scaler.manifests.findings import Finding, ParsedTrigger
from scaler.plan.policy import PriorityClass
from scaler.text import quoted

# This stands for the default priority of a ScaledJob that names no class.
_NO_CLASS = ""


def check_priority_classes(
    file_label: str, config: Config, parsed_triggers: Sequence[ParsedTrigger]
) -> Iterator[Finding]:
    """Yield a warning for each pair of competing classes in which the lower never catches up.

    Classes compete if triggers use them within the same share. Without triggers, all classes of
    the config are taken to compete.
    """
    classes = {_NO_CLASS: PriorityClass(), **config.policy.priority_classes}
    if parsed_triggers:
        competing_sets = _class_names_per_share(parsed_triggers, classes)
    else:
        competing_sets = [set(config.policy.priority_classes)]

    pairs: set[tuple[str, str]] = set()
    for names in competing_sets:
        lowest_first = sorted(names, key=lambda name: (classes[name].base, name))
        pairs.update(combinations(lowest_first, 2))

    for lower_name, higher_name in sorted(pairs):
        lower = classes[lower_name]
        higher = classes[higher_name]
        highest_reached = lower.maximum if lower.step else lower.base
        if highest_reached is None or highest_reached >= higher.base:
            continue
        key = f"priorityClasses.{lower_name}" if lower_name else "priorityClasses (no class)"
        higher_label = quoted(higher_name) if higher_name else "no class"
        yield Finding.warning(
            f"{file_label}: {key}",
            f"never gets past {highest_reached}, below the base {higher.base} of {higher_label}, "
            "whose work can starve it",
        )


def _class_names_per_share(
    parsed_triggers: Sequence[ParsedTrigger], classes: Mapping[str, PriorityClass]
) -> list[set[str]]:
    names_by_share = defaultdict(set)
    for parsed in parsed_triggers:
        settings = parsed.trigger.scaled_job_settings
        class_name = settings.priority_class or _NO_CLASS
        if settings.share and class_name in classes:
            names_by_share[settings.share].add(class_name)
    return list(names_by_share.values())
