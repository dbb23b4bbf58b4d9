"""The decision for a trigger whose Jobs and siblings cannot be seen."""

import math

from scaler.plan.backlog import Backlog, Running
from scaler.plan.decision import Decision
from scaler.plan.evidence.ties import ANY_POD, pods_of
from scaler.plan.reasons import within_threshold
from scaler.plan.rules import FleetRule, Load, Rule
from scaler.plan.want import Have, want


def decide_alone(
    name: str, rule: Rule, fleet: FleetRule, minimum: int, backlog: Backlog, now: float
) -> Decision:
    rule = rule.for_reading(backlog)
    matched = [items for items in backlog.waiting if rule.matcher.fit(items.needs)]
    waiting = sum(items.count for items in matched)
    in_progress = sum(_counts_here(build, name, rule) for build in backlog.running)
    items, is_warm = in_progress + waiting, bool(minimum or fleet.warm_jobs_at(now))
    has_work = items > rule.load.threshold
    # The HPA sizes a ScaledObject that has replicas by the metric, so 0 would remove busy ones. Warm
    # Jobs make the trigger active, and then only the metric can keep work under the threshold waiting.
    load = rule.load if is_warm else Load(rule.load.items_per_job)
    wants = want(load.jobs_for(items), Have(), fleet, minimum, math.inf, now=now)
    notes = list(backlog.notes)
    if rule.receive_and_delete:
        notes.append("receiveAndDelete needs a cluster view to count the busy Jobs")
    ignored = {
        "idleTimeoutSeconds": fleet.idle_timeout_seconds,
        "targetWaitSeconds": fleet.target_wait_seconds,
        "manageAgents": rule.manage_agents,
        "cost": rule.shares_queue,
    }
    notes += [
        f"{key}: has no effect on a call that is answered alone"
        for key, on in ignored.items()
        if on
    ]
    if waiting and not has_work:
        notes.append(within_threshold(rule.load))
    return Decision(
        wanted=wants.wanted,
        level=wants.level,
        minimum=minimum,
        has_work=has_work,
        dormant=not has_work and not is_warm,
        in_progress=in_progress,
        waiting=waiting,
        warm=wants.warm,
        warm_strategy=fleet.warm_strategy,
        oldest_queued_at=matched[0].builds[0].queued_at if matched and matched[0].builds else None,
        notes=tuple(notes),
    )


def _counts_here(build: Running, name: str, rule: Rule) -> bool:
    if rule.is_our_agent:
        return rule.is_our_agent(build.agent)
    if pods_of(name).fullmatch(build.agent):
        return True
    return not ANY_POD.fullmatch(build.agent) and rule.matcher.could_match_running(build.needs)
