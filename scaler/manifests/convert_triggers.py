"""This module translates how a ScaledObject scales into the triggers and limits of a ScaledJob.

A ScaledObject keeps idle agents through `minReplicaCount`, `cooldownPeriod` and `cron` triggers.
A ScaledJob does the same through keys of this scaler's trigger. The translation needs only the
ScaledObject and not its target, so `replay` uses it as well as `convert`.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import yaml

from scaler.config.fields import Fields
from scaler.config.keys import LABEL, canonical_key, read_keys, signature
from scaler.config.scaled_job import conflicts, merged_settings
from scaler.config.trigger import Trigger
from scaler.failure import ErrorKind, Failure
from scaler.manifests import cron
from scaler.manifests.objects import KedaObject, is_for_this_scaler, text_at, trigger_metadata
from scaler.manifests.template_variables import parse_templated_trigger
from scaler.text import quoted

_DEFAULT_COOLDOWN_SECONDS = 300
_SPEC_NUMBERS = (
    "minReplicaCount",
    "maxReplicaCount",
    "idleReplicaCount",
    "pollingInterval",
    "cooldownPeriod",
)
_ACTIVATION_KEY = "activationTargetPipelinesQueueLength"


class ConvertedTrigger(NamedTuple):
    """One trigger of the ScaledJob."""

    original: yaml.Node
    """This is the ScaledObject's trigger, which also has the `authenticationRef`."""
    metadata: dict[str, str]


@dataclass(frozen=True)
class ConvertedScaling:
    """The part of a ScaledJob that decides how many Jobs it has. None stands for KEDA's default."""

    triggers: tuple[ConvertedTrigger, ...]
    max_replica_count: int | None
    polling_interval: int | None
    warnings: tuple[str, ...]
    """These name the settings of the ScaledObject that were left out."""
    min_replica_count: int = 0
    """This is always 0, because `warmJobs` takes the place of the ScaledObject's minimum."""


def is_pipelines_trigger(trigger: yaml.Node) -> bool:
    """Return whether the trigger reads an agent pool, through KEDA's own scaler or this one."""
    if text_at(trigger, "type") == "azure-pipelines":
        return True
    fields, _ = read_keys(trigger_metadata(trigger))
    return is_for_this_scaler(trigger) and ("poolName" in fields or "poolID" in fields)


def convert_scaling(scaled_object: KedaObject, scaler_address: str = "") -> ConvertedScaling:
    """Return the triggers and limits of the ScaledJob that replaces a ScaledObject.

    `scaler_address` is given to the built-in triggers. Raise a Failure, with one line for each
    mistake, if the ScaledObject has no Azure Pipelines trigger or has an invalid value.
    """
    nodes = [node for node in scaled_object.triggers if is_pipelines_trigger(node)]
    if not nodes:
        raise Failure(
            ErrorKind.INVALID,
            "has no Azure Pipelines trigger, and only agents can be converted; "
            "for a Service Bus trigger, use migrate",
        )
    numbers = _read_spec_numbers(scaled_object)
    parsed_triggers = _parse_triggers(scaled_object)
    warnings = _warn_of_dropped_settings(scaled_object, parsed_triggers)

    minimum = numbers.get("minReplicaCount", 0)
    idle_minimum = minimum
    if minimum and "idleReplicaCount" in numbers:
        # KEDA applies the minimum only while a trigger is active, so no agent was kept warm.
        idle_minimum = numbers["idleReplicaCount"]
        warnings.append(
            "minReplicaCount: is left out, as idleReplicaCount applied while there were no builds; "
            "set warmJobs if you want agents to wait for builds"
        )
    warm_keys, warm_warnings = _warm_keys(scaled_object, parsed_triggers, minimum, idle_minimum)
    # The scaler takes no timeout of 0 seconds.
    cooldown = max(numbers.get("cooldownPeriod", _DEFAULT_COOLDOWN_SECONDS), 1)
    scaled_job_keys = {**warm_keys, "idleTimeoutSeconds": str(cooldown)}

    triggers = [
        ConvertedTrigger(node, _kept_metadata(node, scaled_job_keys, scaler_address))
        for node in nodes
    ]
    # These keys apply to the whole ScaledJob, so they are written once.
    triggers[0].metadata.update(scaled_job_keys)
    for trigger in triggers:
        trigger.metadata["manageAgents"] = "true"
    _label_ambiguous_triggers(triggers)

    return ConvertedScaling(
        triggers=tuple(triggers),
        max_replica_count=numbers.get("maxReplicaCount"),
        polling_interval=numbers.get("pollingInterval"),
        warnings=(*warnings, *warm_warnings),
    )


def _read_spec_numbers(scaled_object: KedaObject) -> dict[str, int]:
    """Return those of the ScaledObject's counts and periods that are set."""
    texts = {name: text_at(scaled_object.node, "spec", name) for name in _SPEC_NUMBERS}
    spec = Fields({name: text for name, text in texts.items() if text}, [])
    numbers = {
        name: spec.whole_number(name, 0, least=1 if name == "pollingInterval" else 0)
        for name in spec.values
    }
    if spec.problems:
        raise Failure(ErrorKind.INVALID, "\n".join(str(problem) for problem in spec.problems))
    return numbers


def _parse_triggers(scaled_object: KedaObject) -> list[Trigger]:
    """Parse the Azure Pipelines triggers. Raise a Failure if this scaler would reject them."""
    triggers = []
    problems = []
    for index, node in enumerate(scaled_object.triggers):
        if not is_pipelines_trigger(node):
            continue
        try:
            triggers.append(parse_templated_trigger(trigger_metadata(node)))
        except Failure as failure:
            lines = failure.message.splitlines()
            problems += [f"triggers[{index}].metadata: {line}" for line in lines]

    problems += conflicts(triggers, [], strategy="")
    if problems:
        raise Failure(ErrorKind.INVALID, "\n".join(problems))
    return triggers


def _warn_of_dropped_settings(scaled_object: KedaObject, triggers: Sequence[Trigger]) -> list[str]:
    warnings = []
    if any(trigger.source.settings.load.threshold > 0 for trigger in triggers):
        warnings.append(f"{_ACTIVATION_KEY}: is left out, so that a single build gets an agent too")
    for index, node in enumerate(scaled_object.triggers):
        trigger_type = text_at(node, "type")
        if trigger_type != "cron" and not is_pipelines_trigger(node):
            warnings.append(
                f"triggers[{index}]: this {quoted(trigger_type)} trigger is left out, because idle "
                "agents cannot be removed beside it; the builds alone now decide the number of Jobs"
            )
    return warnings


def _warm_keys(
    scaled_object: KedaObject, triggers: Sequence[Trigger], minimum: int, idle_minimum: int
) -> tuple[dict[str, str], list[str]]:
    """Return the keys that replace `minReplicaCount` and the `cron` triggers, and any warnings.

    KEDA kept `minimum` replicas while a trigger was active, as a `cron` trigger is during its hours.
    At other times it kept `idle_minimum`.
    """
    settings = merged_settings(triggers)
    warm_jobs = max(idle_minimum, settings.warm_jobs)
    keys = {"warmJobs": str(warm_jobs)} if warm_jobs else {}
    warnings = []
    if any(window.jobs < minimum for window in settings.schedule):
        warnings.append(
            f"warmSchedule: minReplicaCount no longer raises its windows to {minimum}; "
            "raise them yourself if you want that"
        )

    cron_nodes = [node for node in scaled_object.triggers if text_at(node, "type") == "cron"]
    # A window replaces warmJobs, whereas a cron trigger could only add to the minimum.
    least_jobs = max(minimum, warm_jobs)
    schedule = cron.warm_schedule([trigger_metadata(node) for node in cron_nodes], least_jobs)
    if cron_nodes and settings.schedule:
        warnings.append("the cron triggers are left out; add their hours to your warmSchedule")
    elif schedule:
        keys["warmSchedule"] = schedule.windows
        keys["timeZone"] = schedule.time_zone
    elif cron_nodes:
        warnings.append(
            "the cron triggers are left out, as they do not fit a weekly schedule in one time "
            "zone; write a warmSchedule and a timeZone in their place"
        )

    # Replicas that were kept for a minimum took the first builds, as `absorb` does. A trigger that
    # already has warm Jobs keeps its own strategy.
    if keys and not settings.warm_jobs and not settings.schedule:
        keys["warmStrategy"] = "absorb"
    return keys, warnings


def _kept_metadata(
    trigger: yaml.Node, scaled_job_keys: Mapping[str, str], scaler_address: str
) -> dict[str, str]:
    """Return the trigger's metadata without the keys that the conversion drops or sets."""
    removed_keys = {_ACTIVATION_KEY, "minReplicaCount", "manageAgents", *scaled_job_keys}
    metadata = trigger_metadata(trigger)
    kept = {key: value for key, value in metadata.items() if canonical_key(key) not in removed_keys}
    # A trigger that already calls this scaler keeps its own address.
    return {"scalerAddress": scaler_address, **kept} if scaler_address else kept


def _label_ambiguous_triggers(triggers: Sequence[ConvertedTrigger]) -> None:
    """Give a label to each trigger whose calls the server could take for another trigger's.

    A call from KEDA carries only a namespace, a name and metadata. The ScaledObject may have the
    ScaledJob's name and runs beside it for a while, so the old triggers count as well.
    """
    signatures = Counter(signature(trigger.metadata) for trigger in triggers)
    signatures.update(signature(trigger_metadata(trigger.original)) for trigger in triggers)
    for index, trigger in enumerate(triggers):
        if signatures[signature(trigger.metadata)] > 1:
            typed_key = next(
                (key for key in trigger.metadata if canonical_key(key) == LABEL), LABEL
            )
            old_label = trigger.metadata.get(typed_key, "trigger")
            trigger.metadata[typed_key] = f"{old_label}-job-{index}"
