"""What must hold across the triggers of one ScaledJob, for the server and for `check` alike."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from scaler.config.keys import MAX_TRIGGERS, Signature
from scaler.config.pipelines_trigger import PipelinesSource
from scaler.config.trigger import Trigger
from scaler.plan.settings import ScaledJobSettings, TriggerSettings, joint_load
from scaler.text import quoted

CLUSTER_KEYS = ("share", "clusters")
"""These act on other ScaledJobs, so they need a call that agrees with the cluster."""

_FLEET_KEYS = {
    "warmStrategy": "warm_strategy",
    "warmJobs": "warm_jobs",
    "warmSchedule": "schedule",
    "timeZone": "zone",
    "targetWaitSeconds": "target_wait_seconds",
    "maxWarmJobs": "max_warm_jobs",
    "startupSeconds": "startup_seconds",
    "agentTimeoutSeconds": "agent_timeout_seconds",
    "idleTimeoutSeconds": "idle_timeout_seconds",
    "share": "share",
    "priorityClass": "priority_class",
}
ADDING_STRATEGIES = ("accurate", "custom", "eager")


def merged_settings(triggers: Sequence[Trigger]) -> ScaledJobSettings:
    """Each setting from the first trigger that states it."""
    return ScaledJobSettings(
        **{
            field: getattr(trigger.scaled_job_settings, field)
            for trigger in reversed(triggers)
            for key, field in _FLEET_KEYS.items()
            if key in trigger.keys
        }
    )


def conflicts(
    triggers: Sequence[Trigger], signatures: Sequence[Signature], strategy: str
) -> list[str]:
    problems = []
    if strategy in ADDING_STRATEGIES:
        problems.append(
            f'scalingStrategy.strategy: "{strategy}" would add Jobs on every poll, as this metric is '
            "a level; remove it (with rollout.strategy: gradual, to keep running Jobs)"
        )
    if len(signatures) > MAX_TRIGGERS:
        problems.append(f"triggers: a ScaledJob can have at most {MAX_TRIGGERS} external ones")
    if len(set(signatures)) < len(signatures):
        problems.append(
            "triggers: two have the same metadata, FromEnv keys aside, and KEDA does not say which "
            "one calls; give each a triggerLabel of its own"
        )
    for key, field in _FLEET_KEYS.items():
        if (
            len(
                {
                    getattr(trigger.scaled_job_settings, field)
                    for trigger in triggers
                    if key in trigger.keys
                }
            )
            > 1
        ):
            problems.append(f"{key}: holds for the whole ScaledJob, but its triggers disagree")
    return problems


def cluster_refusal(trigger: Trigger, cluster_name: str | None) -> str | None:
    clusters = trigger.source.settings.clusters
    if not clusters or cluster_name in clusters:
        return None
    ours = f"is {quoted(cluster_name)}" if cluster_name else "is not set"
    return f"clusters: must list the server's --cluster-name, which {ours}"


def stated_source(trigger: Trigger) -> Hashable:
    """What the trigger reads, as far as its keys tell."""
    source = trigger.source
    if isinstance(source, PipelinesSource):
        return source.pool, source.url, trigger.connection
    return (
        (source.items, source.host, trigger.connection)
        if source.settings.shares_queue
        else id(trigger)
    )


def removal_warning(
    rule: ScaledJobSettings,
    readings: Sequence[Hashable],
    *,
    may_delete: bool,
    has_foreign_trigger: bool,
) -> str | None:
    """Why `idleTimeoutSeconds` is set and has no effect. The scaling goes on without it."""
    if rule.idle_timeout_seconds is None:
        return None
    if not may_delete:
        why = "the server deletes nothing without --allow-job-deletion"
    elif has_foreign_trigger:
        why = "another scaler's trigger may have started any Job, and would start it again"
    elif len(set(readings)) > 1:
        why = "one idle agent proves nothing for a Job with other sources"
    else:
        return None
    return f"idleTimeoutSeconds: has no effect, as {why}"


def pool_warnings(triggers: Sequence[Trigger], readings: Sequence[Hashable]) -> list[str]:
    """A build in progress does not show which trigger it was for, so those of one pool act as one."""
    rules: dict[Hashable, list[TriggerSettings]] = defaultdict(list)
    by_session = set()
    for trigger, backlog in zip(triggers, readings, strict=True):
        rules[backlog].append(trigger.source.settings)
        if "sessionCount" in trigger.keys:
            by_session.add(backlog)
    warnings = []
    for backlog, own in rules.items():
        load, is_queue = joint_load(own), own[0].workers
        per_job = "sessionCount" if backlog in by_session else "messageCount"
        for key, values, used in (
            (
                "activationMessageCount" if is_queue else "activationTargetPipelinesQueueLength",
                {rule.load.threshold for rule in own},
                f"the lowest, {load.threshold},",
            ),
            (
                per_job if is_queue else "targetPipelinesQueueLength",
                {rule.load.items_per_job for rule in own},
                f"the lowest, {load.items_per_job},",
            ),
            ("clusters", {rule.clusters for rule in own}, "the first trigger's"),
            ("takeoverSeconds", {rule.takeover_seconds for rule in own}, "the first trigger's"),
        ):
            if len(values) > 1:
                warnings.append(
                    f"{key}: triggers on one {'queue' if is_queue else 'pool'} cannot each keep their own, "
                    f"so {used} holds for all; use a ScaledJob for each"
                )
    return warnings
