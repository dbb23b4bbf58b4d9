"""The cases of the demo that need a cluster, which run the planning code directly.

To divide builds or a budget between ScaledJobs, the scaler must see all of them. The demo's server
has no cluster to watch. So these cases describe a made-up cluster, and pass it to the same function
that the server uses to make a plan.
"""

from collections.abc import Iterable

from matchers import Needs
from scaler.config.file import parse_config
from scaler.config.trigger import parse_trigger
from scaler.demo.calls import Row, built_in_metric, first_jobs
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

_BUDGET = {
    "resources": {"cpu": "12"},
    "shares": {
        "alt": {"shares": {"side": None}},
        "dev": {"shares": {"big": {"weight": "100"}, "little": None}},
    },
}
_SHARE_BY_SCALED_JOB = {"side": "root/alt/side", "big": "root/dev/big", "little": "root/dev/little"}
_MESSAGES_PER_QUEUE = 12


def one_build_one_agent() -> list[Row]:
    """Return the cases in which each of three ScaledJobs could run every waiting build."""
    return [_builds_without_demands(1), _builds_without_demands(4)]


def _builds_without_demands(build_count: int) -> Row:
    scaled_jobs = []
    built_in_counts = []
    demands_of_builds = [()] * build_count
    for name, keys in _TRIGGER_KEYS_BY_SCALED_JOB.items():
        trigger = parse_trigger({"poolID": "1", **keys})
        settings = trigger.source.settings
        scaled_jobs.append(ScaledJob(Key("demo", name), triggers={_POOL: (settings,)}))
        built_in_counts.append(keda.built_in_count(demands_of_builds, keys))

    builds = [(Needs(), WaitingBuild(_NOW, build_id)) for build_id in range(build_count)]
    reading = Reading(_POOL, _NOW, group_by_needs(builds))
    return Row(
        f"{build_count} waiting without demands, over plain, go and gpu",
        built_in=_built_in_jobs(built_in_counts),
        this_scaler=_planned_jobs(Snapshot(_NOW, tuple(scaled_jobs), {_POOL: reading})),
    )


def shared_budget() -> list[Row]:
    """Return the case in which three ScaledJobs each want the whole of a budget that they share."""
    scaled_jobs = []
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

    policy = parse_config({"budgets": {"root": _BUDGET}}).policy
    row = Row(
        f"{_MESSAGES_PER_QUEUE} messages each for alt/side, dev/big (weight 100), dev/little",
        built_in=_built_in_jobs([_MESSAGES_PER_QUEUE] * len(scaled_jobs)),
        this_scaler=_planned_jobs(Snapshot(_NOW, tuple(scaled_jobs), readings, policy)),
    )
    return [row]


def _planned_jobs(snapshot: Snapshot) -> str:
    """Make a plan, and return the Jobs that KEDA would then start for each ScaledJob."""
    new_plan, _memory = plan(snapshot, Memory())
    metrics = []
    for scaled_job in snapshot.scaled_jobs:
        decision = new_plan.scaled_jobs[scaled_job.key].decision
        metrics.append(keda.Metric(decision.metric, decision.active))
    return _jobs_as_sum(metrics)


def _built_in_jobs(item_counts: Iterable[int]) -> str:
    return _jobs_as_sum(built_in_metric(count) for count in item_counts)


def _jobs_as_sum(metrics: Iterable[keda.Metric]) -> str:
    """Return the new Jobs for each ScaledJob's metric, written like `6 + 5 + 1`."""
    return " + ".join(str(first_jobs(metric)) for metric in metrics)
