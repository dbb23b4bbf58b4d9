"""The cases of the demo that need a cluster, which run the planning code directly.

To divide builds or a budget between ScaledJobs, the scaler must see all of them. The demo's server
has no cluster to watch. So these cases describe a made-up cluster, and pass it to the same function
that the server uses to make a plan.
"""

from matchers import Needs
from scaler.config.file import parse_config
from scaler.config.trigger import parse_trigger
from scaler.demo.calls import built_in_metric, first_jobs
from scaler.demo.story import Story
from scaler.plan.cycle import plan
from scaler.plan.memory import Memory
from scaler.plan.policy import ONE
from scaler.plan.reading import PoolId, QueueId, Reading, WaitingBuild, group_by_needs, queued
from scaler.plan.scaled_job import Key, ScaledJob
from scaler.plan.settings import ScaledJobSettings, TriggerSettings
from scaler.plan.snapshot import Snapshot
from scaler.replay import keda

_NOW = 0
_POOL = PoolId("demo", 1)
_TRIGGER_KEYS_BY_SCALED_JOB = {"plain": {}, "go": {"demands": "go"}, "gpu": {"demands": "gpu,cuda"}}
_WAITING_BUILDS = 4

_BUDGET = {
    "resources": {"cpu": "12"},
    "shares": {
        "shop": None,
        "finance": {"shares": {"invoices": {"weight": "5"}, "reports": {"weight": "1"}}},
    },
}
_SHARE_BY_SCALED_JOB = {
    "orders": "root/shop",
    "invoices": "root/finance/invoices",
    "reports": "root/finance/reports",
}
_MESSAGES_PER_QUEUE = 12


def overlapping_scaled_jobs() -> Story:
    """Return the case in which each of three ScaledJobs could run every waiting build."""
    scaled_jobs = []
    built_in_jobs = []
    demands_of_builds = [()] * _WAITING_BUILDS
    for name, keys in _TRIGGER_KEYS_BY_SCALED_JOB.items():
        trigger = parse_trigger({"poolID": "1", **keys})
        settings = trigger.source.settings
        scaled_jobs.append(ScaledJob(Key("demo", name), triggers={_POOL: (settings,)}))
        built_in_count = keda.built_in_count(demands_of_builds, keys)
        built_in_jobs.append(first_jobs(built_in_metric(built_in_count)))

    builds = [(Needs(), WaitingBuild(_NOW, build_id)) for build_id in range(_WAITING_BUILDS)]
    reading = Reading(_POOL, _NOW, group_by_needs(builds))
    return Story(
        title="Three kinds of agent could run the same builds",
        situation=(
            "Three ScaledJobs serve one pool: plain agents, agents with Go, and agents with a GPU. "
            "Four builds without demands are queued. The sums below list the ScaledJobs in that "
            "order."
        ),
        built_in_jobs=tuple(built_in_jobs),
        scaler_jobs=_planned_jobs(Snapshot(_NOW, tuple(scaled_jobs), {_POOL: reading})),
        verdict=(
            "4 is right, because four builds need four agents. Each built-in trigger counts the "
            "same four builds, so eight agents get no work. This scaler counts each build once, "
            "for the simplest kind of agent that can run it."
        ),
    )


def shared_budget() -> Story:
    """Return the case in which three ScaledJobs each want the whole of a budget that they share."""
    scaled_jobs = []
    built_in_jobs = []
    readings: dict[PoolId | QueueId, Reading] = {}
    for name, share in _SHARE_BY_SCALED_JOB.items():
        queue = QueueId("", name, None)
        readings[queue] = Reading(queue, _NOW, queued(_MESSAGES_PER_QUEUE))
        scaled_jobs.append(
            ScaledJob(
                Key("demo", name),
                settings=ScaledJobSettings(share=share),
                size={"cpu": ONE},
                triggers={queue: (TriggerSettings(workers=True),)},
                has_workers=True,
            )
        )
        built_in_jobs.append(first_jobs(built_in_metric(_MESSAGES_PER_QUEUE)))

    policy = parse_config({"budgets": {"root": _BUDGET}}).policy
    return Story(
        title="Two teams share 12 CPUs",
        situation=(
            "The shop team has a ScaledJob for orders. The finance team has one for invoices and "
            "one for reports, with weights of 5 and 1. Each of the three queues gets 12 messages, "
            "and each message needs a Job with 1 CPU. The sums below list orders, invoices and "
            "reports."
        ),
        built_in_jobs=tuple(built_in_jobs),
        scaler_jobs=_planned_jobs(Snapshot(_NOW, tuple(scaled_jobs), readings, policy)),
        verdict=(
            "12 is right, because only 12 Jobs fit. This scaler was given the 12 CPUs as a budget. "
            "It gives each team half, and divides the finance team's half by the weights. The "
            "built-in trigger has no budgets, so its Jobs compete for the CPUs."
        ),
    )


def _planned_jobs(snapshot: Snapshot) -> tuple[int, ...]:
    """Make a plan, and return the Jobs that KEDA would then start for each ScaledJob."""
    new_plan, _memory = plan(snapshot, Memory())
    job_counts = []
    for scaled_job in snapshot.scaled_jobs:
        decision = new_plan.scaled_jobs[scaled_job.key].decision
        job_counts.append(first_jobs(keda.Metric(decision.metric, decision.active)))
    return tuple(job_counts)
