"""Checks the triggers of a ScaledJob against each other, and merges their settings.

Triggers that are each valid can still contradict one another, or the ScaledJob that they belong to.
The functions here return a message for every such case, and both the server and the `check` command
show these messages. An argument called `readings` holds one value for each trigger, and two values
are equal if their triggers read the same pool or queue.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

from scaler.config.keys import MAX_TRIGGERS, Signature
from scaler.config.pipelines_trigger import PipelinesSource
from scaler.config.trigger import Trigger
from scaler.plan.settings import ScaledJobSettings, combined_load
from scaler.text import quoted

CLUSTER_KEYS = ("share", "clusters")
"""These keys affect other ScaledJobs, so a call may use them only if its trigger is in the cluster."""

ADDING_STRATEGIES = ("accurate", "custom", "eager")
"""KEDA's scaling strategies that do not treat the metric as the total number of Jobs to have."""

# These keys apply to the whole ScaledJob. Each maps to its field in ScaledJobSettings.
_SCALED_JOB_FIELDS = {
    "warmStrategy": "warm_strategy",
    "warmJobs": "warm_jobs",
    "warmSchedule": "schedule",
    "timeZone": "zone",
    "targetWaitSeconds": "target_wait_seconds",
    "prewarmNextStage": "prewarm_next_stage",
    "maxWarmJobs": "max_warm_jobs",
    "startupSeconds": "startup_seconds",
    "agentTimeoutSeconds": "agent_timeout_seconds",
    "idleTimeoutSeconds": "idle_timeout_seconds",
    "share": "share",
    "priorityClass": "priority_class",
}


def merged_settings(triggers: Sequence[Trigger]) -> ScaledJobSettings:
    """Return the ScaledJob's settings, taking each from the first trigger that sets it."""
    merged = {}
    for key, field_name in _SCALED_JOB_FIELDS.items():
        values = _values_set_for(key, triggers)
        if values:
            merged[field_name] = values[0]
    return ScaledJobSettings(**merged)


def _values_set_for(key: str, triggers: Sequence[Trigger]) -> list[Any]:
    """Return the parsed value of a ScaledJob-wide key from every trigger that sets the key."""
    field_name = _SCALED_JOB_FIELDS[key]
    return [
        getattr(trigger.scaled_job_settings, field_name)
        for trigger in triggers
        if key in trigger.keys
    ]


def conflicts(
    triggers: Sequence[Trigger], signatures: Sequence[Signature], strategy: str
) -> list[str]:
    """Return an error message for each mistake that concerns the ScaledJob as a whole.

    `strategy` is the value of the ScaledJob's `scalingStrategy.strategy`.
    """
    problems = []
    if strategy in ADDING_STRATEGIES:
        problems.append(
            f'scalingStrategy.strategy: "{strategy}" would add Jobs on every poll, because this '
            "scaler reports the total number of Jobs to have, not the number to add; "
            "remove scalingStrategy.strategy, and set rollout.strategy: gradual so that KEDA does "
            "not delete the running Jobs when you edit the ScaledJob"
        )
    if len(signatures) > MAX_TRIGGERS:
        problems.append(f"triggers: a ScaledJob can have at most {MAX_TRIGGERS} external triggers")
    if len(set(signatures)) < len(signatures):
        problems.append(
            "triggers: two have the same metadata apart from their FromEnv keys, so their calls "
            "cannot be told apart; give each a triggerLabel of its own"
        )
    for key in _SCALED_JOB_FIELDS:
        distinct_values = set(_values_set_for(key, triggers))
        if len(distinct_values) > 1:
            problems.append(
                f"{key}: applies to the whole ScaledJob, but its triggers disagree; "
                "set it on one trigger only, or to the same value on all"
            )
    return problems


def cluster_name_error(trigger: Trigger, cluster_name: str | None) -> str | None:
    """Return an error message if the trigger has `clusters` and this server's cluster is not in it."""
    clusters = trigger.source.settings.clusters
    if not clusters or cluster_name in clusters:
        return None
    shown_name = quoted(cluster_name) if cluster_name else "not set"
    return f"clusters: must list the server's --cluster-name, which is {shown_name}"


def source_key(trigger: Trigger) -> Hashable:
    """Return a value that is equal for triggers whose keys name the same pool or shared queue."""
    source = trigger.source
    if isinstance(source, PipelinesSource):
        return source.pool, source.url, trigger.connection
    if source.settings.shares_queue:
        return source.items, source.host, trigger.connection
    # A trigger without `cost` counts its queue independently, so it equals no other trigger.
    return id(trigger)


def removal_warning(
    settings: ScaledJobSettings,
    readings: Sequence[Hashable],
    *,
    may_delete: bool,
    has_foreign_trigger: bool,
) -> str | None:
    """Return a warning if `idleTimeoutSeconds` is set but idle Jobs cannot be removed.

    This is not an error, because scaling works without removal. `has_foreign_trigger` says that the
    ScaledJob also has a trigger that is not for this scaler, such as a cron trigger.
    """
    if settings.idle_timeout_seconds is None:
        return None
    if not may_delete:
        reason = "the server deletes nothing without --allow-job-deletion"
    elif has_foreign_trigger:
        reason = "another scaler's trigger may have started any Job, and would start it again"
    elif len(set(readings)) > 1:
        reason = "a Job with other sources may be busy even though its agent in one pool is idle"
    else:
        return None
    return f"idleTimeoutSeconds: has no effect, as {reason}"


def shared_source_warnings(triggers: Sequence[Trigger], readings: Sequence[Hashable]) -> list[str]:
    """Return a warning for each key on which triggers of the same pool or queue differ.

    A build in progress does not show which trigger it was started for. A ScaledJob's triggers on the
    same pool or queue are therefore counted together, with a single value for each of these keys.
    """
    triggers_by_source: dict[Hashable, list[Trigger]] = defaultdict(list)
    for trigger, source in zip(triggers, readings, strict=True):
        triggers_by_source[source].append(trigger)

    warnings = []
    for source_triggers in triggers_by_source.values():
        warnings += _warnings_for_one_source(source_triggers)
    return warnings


def _warnings_for_one_source(triggers: Sequence[Trigger]) -> list[str]:
    all_settings = [trigger.source.settings for trigger in triggers]
    is_queue = all_settings[0].workers
    if is_queue:
        source_kind = "queue"
        threshold_key = "activationMessageCount"
        counts_sessions = any("sessionCount" in trigger.keys for trigger in triggers)
        per_job_key = "sessionCount" if counts_sessions else "messageCount"
    else:
        source_kind = "pool"
        threshold_key = "activationTargetPipelinesQueueLength"
        per_job_key = "targetPipelinesQueueLength"

    # For each key on which the triggers differ, this describes the value that is used.
    used_values = {}
    load = combined_load(all_settings)
    if len({settings.load.threshold for settings in all_settings}) > 1:
        used_values[threshold_key] = f"the lowest, {load.threshold},"
    if len({settings.load.items_per_job for settings in all_settings}) > 1:
        used_values[per_job_key] = f"the lowest, {load.items_per_job},"
    if len({settings.clusters for settings in all_settings}) > 1:
        used_values["clusters"] = "the first trigger's"
    if len({settings.takeover_seconds for settings in all_settings}) > 1:
        used_values["takeoverSeconds"] = "the first trigger's"

    return [
        f"{key}: triggers on one {source_kind} cannot each keep their own value, "
        f"so {used_value} holds for all; use a ScaledJob for each"
        for key, used_value in used_values.items()
    ]
