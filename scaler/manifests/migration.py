"""This module decides what `migrate` changes in one file, and describes each change.

A built-in Azure trigger becomes an external trigger that calls this scaler. A ScaledJob also gets
`rollout.strategy: gradual`, because KEDA otherwise deletes its running Jobs on any edit. The
ScaledJob loses a scaling strategy with which KEDA would add Jobs on every poll. What `accurate`
did for its warm Jobs and its workers is kept by two trigger keys.
"""

from collections import Counter
from collections.abc import Iterator

import yaml

from scaler.config.keys import BUS_KEYS, LABEL, read_keys, signature
from scaler.config.scaled_job import ADDING_STRATEGIES, conflicts
from scaler.failure import ErrorKind, Failure
from scaler.manifests.edits import Edits
from scaler.manifests.files import File
from scaler.manifests.migration_env import RelatedObjects, move_variables_to_triggers
from scaler.manifests.objects import (
    KedaObject,
    child,
    is_built_in,
    is_for_this_scaler,
    metadata_identifies_this_scaler,
    text_at,
    trigger_metadata,
)
from scaler.manifests.template_variables import parse_templated_trigger
from scaler.text import counted


def prepare(file: File) -> tuple[File, list[str]]:
    """Set only the gradual rollout, and return the edited file and a message for each change."""
    edits = Edits(file)
    messages = _set_gradual_rollouts(file, edits)
    return edits.result(), messages


def migrate(file: File, scaler_address: str, related: RelatedObjects) -> tuple[File, list[str]]:
    """Return the migrated file, and messages that say what changed and what will behave differently.

    Raise a Failure if this scaler would reject a trigger, and YamlError if an edit is not safe.
    """
    objects = _objects_to_migrate(file)
    problems = []
    for scaled in objects:
        problems += [f"{scaled}: {problem}" for problem in _trigger_problems(scaled)]
    if problems:
        raise Failure(ErrorKind.INVALID, "\n".join(problems))

    edits = Edits(file)
    messages = _set_gradual_rollouts(file, edits)
    for scaled in objects:
        object_messages = _make_triggers_external(scaled, scaler_address, edits)
        object_messages += move_variables_to_triggers(scaled, related, edits)
        object_messages += _remove_adding_strategy(scaled, edits)
        object_messages += _keep_warm_jobs_absorbing(scaled, edits)
        object_messages += _keep_busy_workers_uncounted(scaled, edits)
        object_messages += _behaviour_differences(scaled)
        messages += [f"{scaled}: {message}" for message in object_messages]
    return edits.result(), messages


def unprepared_scaled_jobs(file: File) -> list[KedaObject]:
    """Return the ScaledJobs whose running Jobs would be deleted if the migration were reverted."""
    return [
        scaled
        for scaled in _objects_to_migrate(file)
        if scaled.is_scaled_job and scaled.rollout_strategy != "gradual"
    ]


def _objects_to_migrate(file: File) -> list[KedaObject]:
    return [scaled for scaled in file.scaled_jobs_and_objects if _needs_migration(scaled)]


def _needs_migration(scaled: KedaObject) -> bool:
    if any(is_built_in(node) for node in scaled.triggers):
        return True
    # The trigger may have been changed by hand while the strategy was forgotten.
    return scaled.strategy in ADDING_STRATEGIES and any(
        is_for_this_scaler(node) for node in scaled.triggers
    )


def _trigger_problems(scaled: KedaObject) -> Iterator[str]:
    """Yield the reasons for which this scaler would reject the object's built-in triggers."""
    triggers = []
    for index, node in enumerate(scaled.triggers):
        if not is_built_in(node):
            continue
        try:
            triggers.append(parse_templated_trigger(trigger_metadata(node)))
        except Failure as failure:
            for line in failure.message.splitlines():
                yield f"triggers[{index}].metadata: {line}"

    if scaled.is_scaled_job:
        # The migration itself fixes equal metadata and the strategy, so neither is passed on.
        yield from conflicts(triggers, [], strategy="")


def _set_gradual_rollouts(file: File, edits: Edits) -> list[str]:
    messages = []
    for scaled in unprepared_scaled_jobs(file):
        # KEDA prefers the deprecated field, so that field has to change if the manifest has it.
        has_deprecated_field = bool(text_at(scaled.node, "spec", "rolloutStrategy"))
        path = ["rolloutStrategy"] if has_deprecated_field else ["rollout", "strategy"]
        edits.set((*scaled.location, "spec"), path, "gradual")

        replaced = f" in place of {scaled.rollout_strategy}" if scaled.rollout_strategy else ""
        messages.append(
            f"{scaled}: {'.'.join(path)} is now gradual{replaced}, "
            "so that an edit keeps the running Jobs"
        )
    return messages


def _make_triggers_external(scaled: KedaObject, scaler_address: str, edits: Edits) -> list[str]:
    signature_counts = Counter(
        signature(_metadata_after_migration(node, scaler_address))
        for node in _azure_triggers(scaled)
    )
    messages = []
    for index, node in enumerate(scaled.triggers):
        if not is_built_in(node):
            continue
        location = (*scaled.location, "spec", "triggers", index)
        edits.set(location, ["type"], "external")
        edits.set(location, ["metadata", "scalerAddress"], scaler_address)
        old_type = text_at(node, "type")
        messages.append(f"triggers[{index}]: {old_type} is now external, at {scaler_address}")

        # KEDA does not say which trigger a call is for, so the server needs different metadata on
        # each trigger. A label also keeps `check` from taking the trigger for another vendor's.
        metadata = _metadata_after_migration(node, scaler_address)
        has_duplicate = signature_counts[signature(metadata)] > 1
        if has_duplicate or not metadata_identifies_this_scaler(metadata):
            edits.set(location, ["metadata", LABEL], f"trigger-{index}")
            messages.append(f"triggers[{index}]: now has a {LABEL}, to tell it from other triggers")
    return messages


def _azure_triggers(scaled: KedaObject) -> list[yaml.Node]:
    """Return the triggers that will call this scaler after the migration."""
    return [node for node in scaled.triggers if is_built_in(node) or is_for_this_scaler(node)]


def _metadata_after_migration(trigger: yaml.Node, scaler_address: str) -> dict[str, str]:
    metadata = trigger_metadata(trigger)
    if is_built_in(trigger):
        metadata["scalerAddress"] = scaler_address
    return metadata


def _remove_adding_strategy(scaled: KedaObject, edits: Edits) -> list[str]:
    """Remove a strategy that would add Jobs on every poll.

    The strategy is not set to `default`, because KEDA 2.20.0 and 2.20.1 refuse that value.
    """
    if scaled.strategy not in ADDING_STRATEGIES:
        return []

    if _has_only_key(child(scaled.node, "spec", "scalingStrategy"), "strategy"):
        edits.remove((*scaled.location, "spec"), "scalingStrategy")
    else:
        edits.remove((*scaled.location, "spec", "scalingStrategy"), "strategy")
    return [
        f"scalingStrategy.strategy is removed, as {scaled.strategy} would add Jobs on every poll"
    ]


def needs_absorb(scaled: KedaObject) -> bool:
    """Return whether the object needs `warmStrategy: absorb` to keep what `accurate` did.

    With a minimum of 2 and 2 running builds, `accurate` has 2 Jobs. The default `buffer` has 4.
    """
    if scaled.strategy != "accurate" or not scaled.has_minimum:
        return False
    return not any("warmStrategy" in keys for keys in _keys_of_azure_triggers(scaled).values())


def _keep_warm_jobs_absorbing(scaled: KedaObject, edits: Edits) -> list[str]:
    """Set `warmStrategy: absorb` where `accurate` let the Jobs of `minReplicaCount` take the work."""
    if not needs_absorb(scaled):
        return []

    for index in _keys_of_azure_triggers(scaled):
        _set_key(scaled, index, "warmStrategy", "absorb", edits)
    return [
        "warmStrategy is now absorb, because under accurate the Jobs of minReplicaCount took the "
        "first work and were not replaced; without this key they would idle on top of the busy Jobs"
    ]


def _keep_busy_workers_uncounted(scaled: KedaObject, edits: Edits) -> list[str]:
    """Set `receiveMode: receiveAndDelete` where `accurate` started Jobs beside the running ones."""
    if scaled.strategy != "accurate":
        return []

    messages = []
    for index, keys in _keys_of_azure_triggers(scaled).items():
        if keys.isdisjoint(BUS_KEYS) or "receiveMode" in keys:
            continue
        _set_key(scaled, index, "receiveMode", "receiveAndDelete", edits)
        messages.append(
            f"triggers[{index}]: receiveMode is now receiveAndDelete, because accurate assumes that "
            "a message leaves the queue once a worker has it; without this key, new messages would "
            "wait for busy workers. If your workers keep their message locked until they are done, "
            "set peekLock to start fewer Jobs"
        )
    return messages


def _keys_of_azure_triggers(scaled: KedaObject) -> dict[int, set[str]]:
    """Return the keys that each Azure trigger sets, by the trigger's index."""
    keys_by_index = {}
    for index, node in enumerate(scaled.triggers):
        if is_built_in(node) or is_for_this_scaler(node):
            fields, _ = read_keys(trigger_metadata(node))
            keys_by_index[index] = set(fields.values)
    return keys_by_index


def _set_key(scaled: KedaObject, index: int, key: str, value: str, edits: Edits) -> None:
    edits.set((*scaled.location, "spec", "triggers", index), ["metadata", key], value)


def _has_only_key(node: yaml.Node | None, key: str) -> bool:
    if not isinstance(node, yaml.MappingNode):
        return False
    return [key_node.value for key_node, _ in node.value] == [key]


def _behaviour_differences(scaled: KedaObject) -> Iterator[str]:
    """Yield the ways in which the object will scale differently after the migration."""
    triggers = _azure_triggers(scaled)
    if scaled.is_scaled_job:
        calculation = text_at(scaled.node, "spec", "scalingStrategy", "multipleScalersCalculation")
        if len(triggers) > 1 and calculation != "sum":
            yield (
                f"KEDA took the {calculation or 'max'} of its "
                f"{counted(len(triggers), 'Azure trigger')}; now the ScaledJob gets Jobs for "
                "the sum of their work, which can be more"
            )
        return

    has_modifiers = child(scaled.node, "spec", "advanced", "scalingModifiers") is not None
    has_value_metric = any(text_at(node, "metricType") == "Value" for node in triggers)
    if has_modifiers or has_value_metric:
        yield "its metric now counts replicas, not items: review metricType and scalingModifiers"
