"""Sizes a trigger from its pool or queue only, when the scaler cannot see the caller's pods.

A call does not say which kind of object it comes from, and KEDA uses the metric in two ways:

- For a ScaledJob it adds `minReplicaCount`, and a low number only means that no Job starts.
- For a ScaledObject the metric is the number of replicas, and a low number removes pods, busy or not.

So a caller that is known to be a ScaledObject gets at least one replica for each busy agent. Any other
caller may be a ScaledJob, and gets a ScaledJob's arithmetic.
"""

import math
from collections.abc import Iterator

from scaler.plan.decision import Decision
from scaler.plan.evidence.job_agents import ANY_POD, pods_of
from scaler.plan.reading import Reading, RunningBuild
from scaler.plan.reasons import within_threshold
from scaler.plan.scale_target import ScaleTarget
from scaler.plan.settings import Load, ScaledJobSettings, TriggerSettings
from scaler.plan.want import Have, want


def decide_without_cluster_state(
    name: str,
    rule: TriggerSettings,
    scaled_job: ScaledJobSettings,
    minimum: int,
    backlog: Reading,
    now: float,
    target: ScaleTarget | None = None,
) -> Decision:
    """`target` is given if the caller is known to be a ScaledObject."""
    rule = rule.for_reading(backlog)
    notes = [*backlog.notes, *_notes_on_keys(rule, scaled_job, minimum, target)]
    if target:
        # KEDA does not add minReplicaCount to a ScaledObject's metric, so we must not subtract it.
        minimum = 0

    matched = [items for items in backlog.waiting if rule.matcher.fit(items.needs)]
    waiting = sum(items.count for items in matched)
    in_progress = sum(_counts_here(build, name, rule, target) for build in backlog.running)
    is_warm = bool(minimum or scaled_job.warm_jobs_at(now))
    without_threshold = Load(rule.load.items_per_job)

    if target and in_progress:
        # Each busy agent keeps its replica. With 3 builds per replica, 4 busy agents and 4 waiting
        # builds need 4 + 2. The trigger must also stay active, or KEDA would scale to zero.
        has_work = True
        jobs = in_progress + without_threshold.jobs_for(waiting)
    else:
        # As in KEDA, the threshold decides only whether the trigger is active. Warm Jobs make it
        # active anyway, and then only a lower metric can keep work under the threshold waiting.
        has_work = in_progress + waiting > rule.load.threshold
        load = rule.load if is_warm else without_threshold
        jobs = load.jobs_for(in_progress + waiting)

    if waiting and not has_work:
        notes.append(within_threshold(rule.load))
    wants = want(jobs, Have(), scaled_job, minimum, math.inf, now=now)
    return Decision(
        wanted=wants.wanted,
        level=wants.level,
        minimum=minimum,
        has_work=has_work,
        dormant=not has_work and not is_warm,
        in_progress=in_progress,
        waiting=waiting,
        warm=wants.warm,
        warm_strategy=scaled_job.warm_strategy,
        oldest_queued_at=matched[0].builds[0].queued_at if matched and matched[0].builds else None,
        notes=tuple(notes),
    )


def _counts_here(
    build: RunningBuild, name: str, rule: TriggerSettings, target: ScaleTarget | None
) -> bool:
    """Return whether the build's agent is the caller's, or may be."""
    if target and target.runs(build):
        return True
    if rule.is_our_agent:
        return rule.is_our_agent(build.agent)
    if pods_of(name).fullmatch(build.agent):
        return True
    return not ANY_POD.fullmatch(build.agent) and rule.matcher.could_match_running(build.needs)


def _notes_on_keys(
    rule: TriggerSettings, scaled_job: ScaledJobSettings, minimum: int, target: ScaleTarget | None
) -> Iterator[str]:
    if rule.receive_and_delete and target:
        yield "receiveAndDelete: a ScaledObject's busy workers cannot be counted, and may be removed"
    elif rule.receive_and_delete:
        yield "receiveAndDelete needs a cluster view to count the busy Jobs"

    ignored = {
        "idleTimeoutSeconds": scaled_job.idle_timeout_seconds,
        "targetWaitSeconds": scaled_job.target_wait_seconds,
        "manageAgents": rule.manage_agents,
        "cost": rule.shares_queue,
        "minReplicaCount": minimum if target else None,
    }
    where = "in a ScaledObject's trigger" if target else "on a call that is answered alone"
    for key, value in ignored.items():
        if value:
            yield f"{key}: has no effect {where}"

    if target and target.unknown_because:
        yield (
            "builds on the pods of any Deployment or StatefulSet count, because its scaleTargetRef "
            f"cannot be read: {target.unknown_because}"
        )
