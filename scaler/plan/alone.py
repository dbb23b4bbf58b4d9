"""The decision for a trigger whose Jobs and siblings cannot be seen."""

import re
from functools import lru_cache

from scaler.plan.decision import Decision
from scaler.plan.rules import AgentRule, FleetRule, Load, WorkerRule
from scaler.plan.sizing import jobs_for, jobs_wanted, within_threshold
from scaler.plan.work import Messages, Pool, Running

# Kubernetes draws suffixes from these characters alone, which tells a pod from "build-linux-agent".
_ANY_POD = re.compile(r".+(-[bcdfghjklmnpqrstvwxz2456789]{5}){2}")
_LONGEST_PREFIX = 58


def decide_agents(
    name: str, rule: AgentRule, fleet: FleetRule, minimum: int, pool: Pool
) -> Decision:
    matched = [job_class.jobs for job_class in pool.waiting if rule.matcher.fit(job_class.needs)]
    in_progress = sum(_counts_here(job, name, rule) for job in pool.running)
    oldest = matched[0][0].queued_at if matched else None
    return _decide(in_progress, sum(map(len, matched)), rule.load, fleet, minimum, oldest=oldest)


def decide_workers(
    rule: WorkerRule, fleet: FleetRule, minimum: int, messages: Messages
) -> Decision:
    notes = messages.notes
    if rule.receive_and_delete:
        notes += ("receiveAndDelete needs a cluster view to count the busy Jobs",)
    return _decide(0, messages.count, rule.load, fleet, minimum, notes=notes)


def _decide(
    in_progress: int,
    waiting: int,
    load: Load,
    fleet: FleetRule,
    minimum: int,
    *,
    oldest: float | None = None,
    notes: tuple[str, ...] = (),
) -> Decision:
    need = jobs_for(in_progress + waiting, load)
    if waiting and not need:
        notes += (within_threshold(load),)
    wanted = jobs_wanted(need, minimum, fleet)
    return Decision(
        wanted=wanted,
        level=wanted,
        minimum=minimum,
        has_work=need > 0,
        in_progress=in_progress,
        waiting=waiting,
        warm=max(minimum, fleet.warm_jobs),
        warm_strategy=fleet.warm_strategy,
        oldest_queued_at=oldest,
        notes=notes,
    )


def _counts_here(job: Running, name: str, rule: AgentRule) -> bool:
    if rule.is_our_agent:
        return rule.is_our_agent(job.agent)
    if _pods_of(name).fullmatch(job.agent):
        return True
    return not _ANY_POD.fullmatch(job.agent) and rule.matcher.could_match_running(job.needs)


@lru_cache(maxsize=2048)
def _pods_of(name: str) -> re.Pattern[str]:
    """A Job's name adds a suffix to the ScaledJob's, and a pod's to the Job's; long ones are cut."""
    for _ in ("Job", "pod"):
        name = f"{name}-"[:_LONGEST_PREFIX] + "\0" * 5
    return re.compile(re.escape(name).replace("\0", "[a-z0-9]"))
