"""What must hold across the triggers of one ScaledJob, for the server and for `check` alike."""

from collections.abc import Sequence

from scaler.config.keys import Signature
from scaler.config.pipelines_trigger import PipelinesSource
from scaler.config.trigger import Trigger
from scaler.plan.rules import FleetRule
from scaler.text import quoted

CLUSTER_KEYS = ("share", "clusters", "idleTimeoutSeconds")
"""These act on a fleet or on other ScaledJobs, so they need a call that agrees with the cluster."""

_FLEET_KEYS = {
    "warmStrategy": "warm_strategy",
    "warmJobs": "warm_jobs",
    "startupSeconds": "startup_seconds",
    "idleTimeoutSeconds": "idle_timeout_seconds",
    "share": "share",
    "priorityClass": "priority_class",
}
ADDING_STRATEGIES = ("accurate", "custom", "eager")


def fleet_rule(triggers: Sequence[Trigger]) -> FleetRule:
    """Each setting from the first trigger that states it."""
    return FleetRule(
        **{
            field: getattr(trigger.fleet, field)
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
            'a level; set it to "default" (with rollout.strategy: gradual, to keep running Jobs)'
        )
    if len(set(signatures)) < len(signatures):
        problems.append(
            "triggers: two have the same metadata, FromEnv keys aside, and KEDA does not say which "
            "one calls; add a key of your own to each, such as region: east"
        )
    for key, field in _FLEET_KEYS.items():
        if len({getattr(trigger.fleet, field) for trigger in triggers if key in trigger.keys}) > 1:
            problems.append(f"{key}: holds for the whole ScaledJob, but its triggers disagree")
    pools = {
        (trigger.source.pool, trigger.source.url, trigger.connection)
        if isinstance(trigger.source, PipelinesSource)
        else None
        for trigger in triggers
    }
    if len(pools) > 1 and fleet_rule(triggers).idle_timeout_seconds:
        problems.append(
            "idleTimeoutSeconds: one idle agent proves nothing for a Job with other sources"
        )
    return problems


def unmet_needs(trigger: Trigger, cluster_name: str | None, *, may_delete: bool) -> list[str]:
    """The flags of the server that the trigger needs and does not get."""
    problems = []
    if trigger.fleet.idle_timeout_seconds and not may_delete:
        problems.append(
            "idleTimeoutSeconds: the server deletes nothing without --allow-job-deletion"
        )
    clusters = trigger.source.rule.clusters if isinstance(trigger.source, PipelinesSource) else ()
    if clusters and cluster_name not in clusters:
        ours = f"is {quoted(cluster_name)}" if cluster_name else "is not set"
        problems.append(f"clusters: must list the server's --cluster-name, which {ours}")
    return problems
