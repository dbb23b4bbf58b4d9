"""Sizes a trigger from its pool or queue only, when the scaler cannot see the caller's pods.

A call does not say which kind of object it comes from, and KEDA uses the metric in two ways:

- For a ScaledJob KEDA adds `minReplicaCount`, and a low number only means that no Job starts.
- For a ScaledObject the metric is the number of replicas, and a low number removes pods, busy or not.

So a caller that is known to be a ScaledObject gets at least one replica for each busy agent. Any other
caller may be a ScaledJob, and gets a ScaledJob's arithmetic.
"""

import math
from collections.abc import Iterator

from scaler.plan.decision import Decision
from scaler.plan.evidence.job_agents import ANY_POD_NAME, pod_name_pattern
from scaler.plan.reading import Reading, RunningBuild
from scaler.plan.reasons import within_threshold
from scaler.plan.scale_target import ScaleTarget
from scaler.plan.settings import Load, ScaledJobSettings, TriggerSettings
from scaler.plan.want import ExistingJobs, want


def decide_without_cluster_state(
    name: str,
    trigger: TriggerSettings,
    settings: ScaledJobSettings,
    minimum: int,
    reading: Reading,
    now: float,
    target: ScaleTarget | None = None,
) -> Decision:
    """Return the decision for one trigger. `target` is given if the caller is a known ScaledObject."""
    trigger = trigger.for_reading(reading)
    notes = [*reading.notes, *_notes_on_keys(trigger, settings, minimum, target)]
    if target:
        # KEDA does not add minReplicaCount to a ScaledObject's metric, so we must not subtract it.
        minimum = 0

    matched = [items for items in reading.waiting if trigger.matcher.fit(items.needs)]
    waiting = sum(items.count for items in matched)
    in_progress = sum(_is_callers_build(build, name, trigger, target) for build in reading.running)
    has_warm_jobs = bool(minimum or settings.warm_jobs_at(now))
    without_threshold = Load(trigger.load.items_per_job)

    if target and in_progress:
        # Each busy agent keeps its replica. With 3 builds per replica, 4 busy agents and 4 waiting
        # builds need 4 + 2. The trigger must also stay active, or KEDA would scale to zero.
        has_work = True
        jobs = in_progress + without_threshold.jobs_for(waiting)
    else:
        # As in KEDA, the threshold decides only whether the trigger is active. Warm Jobs make it
        # active anyway, and then only a lower metric can keep work under the threshold waiting.
        has_work = in_progress + waiting > trigger.load.threshold
        load = trigger.load if has_warm_jobs else without_threshold
        jobs = load.jobs_for(in_progress + waiting)

    if waiting and not has_work:
        notes.append(within_threshold(trigger.load))

    # The existing Jobs are unknown, and KEDA applies maxReplicaCount itself.
    result = want(
        jobs_for_items=jobs,
        existing=ExistingJobs(),
        settings=settings,
        minimum=minimum,
        maximum=math.inf,
        now=now,
    )
    oldest_queued_at = None
    if matched and matched[0].builds:
        oldest_queued_at = matched[0].builds[0].queued_at
    return Decision(
        wanted=result.wanted,
        level=result.level,
        minimum=minimum,
        has_work=has_work,
        dormant=not has_work and not has_warm_jobs,
        in_progress=in_progress,
        waiting=waiting,
        warm=result.warm,
        warm_strategy=settings.warm_strategy,
        oldest_queued_at=oldest_queued_at,
        notes=tuple(notes),
    )


def _is_callers_build(
    build: RunningBuild, name: str, trigger: TriggerSettings, target: ScaleTarget | None
) -> bool:
    """Return whether the build runs on one of the caller's agents, or may do so."""
    if target and target.runs(build):
        return True
    if trigger.is_our_agent:
        return trigger.is_our_agent(build.agent)
    if pod_name_pattern(name).fullmatch(build.agent):
        return True
    if ANY_POD_NAME.fullmatch(build.agent):
        # The agent is named like a pod of another ScaledJob.
        return False
    return trigger.matcher.could_match_running(build.needs)


def _notes_on_keys(
    trigger: TriggerSettings, settings: ScaledJobSettings, minimum: int, target: ScaleTarget | None
) -> Iterator[str]:
    """Yield a note for each key that does not work fully without cluster state."""
    if trigger.receive_and_delete and target:
        yield "receiveAndDelete: a ScaledObject's busy workers cannot be counted, and may be removed"
    elif trigger.receive_and_delete:
        yield "receiveAndDelete needs a cluster view to count the busy Jobs"

    ignored_keys = {
        "idleTimeoutSeconds": settings.idle_timeout_seconds,
        "targetWaitSeconds": settings.target_wait_seconds,
        "prewarmNextStage": settings.prewarm_next_stage,
        "manageAgents": trigger.manage_agents,
        "cost": trigger.shares_queue,
        "minReplicaCount": minimum if target else None,
    }
    for key, value in ignored_keys.items():
        if value and target:
            yield f"{key}: has no effect in a ScaledObject's trigger"
        elif value:
            yield f"{key}: has no effect, because the scaler cannot see this trigger's Jobs"

    if target and target.unknown_because:
        yield (
            "builds on the pods of any Deployment or StatefulSet count, because its scaleTargetRef "
            f"cannot be read: {target.unknown_because}"
        )
