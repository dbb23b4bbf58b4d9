"""The tour's second part: the real planning code, on a cluster that is made up."""

from collections.abc import Iterable

from matchers import Needs
from scaler.config.file import parse_config
from scaler.config.trigger import parse_trigger
from scaler.demo.calls import Row
from scaler.plan.cycle import plan
from scaler.plan.memory import Memory
from scaler.plan.policy import ONE
from scaler.plan.reading import PoolId, QueueId, Reading, WaitingBuild, classify, queued
from scaler.plan.scaled_job import Key, ScaledJob
from scaler.plan.settings import ScaledJobSettings, TriggerSettings
from scaler.plan.snapshot import Snapshot
from scaler.replay import keda

_POOL = PoolId("demo", 1)
_SHARES = {"side": "root/alt/side", "big": "root/dev/big", "little": "root/dev/little"}
_TREE = {
    "alt": {"shares": {"side": None}},
    "dev": {"shares": {"big": {"weight": "100"}, "little": None}},
}


def one_build_one_agent() -> list[Row]:
    triggers = {"plain": {}, "go": {"demands": "go"}, "gpu": {"demands": "gpu,cuda"}}
    scaled_jobs = tuple(
        ScaledJob(
            Key("demo", name),
            triggers={_POOL: (parse_trigger({"poolID": "1", **keys}).source.settings,)},
        )
        for name, keys in triggers.items()
    )
    rows = []
    for builds in (1, 4):
        pool = Reading(_POOL, 0, classify((Needs(), WaitingBuild(0, n)) for n in range(builds)))
        counts = [keda.built_in_count([()] * builds, keys) for keys in triggers.values()]
        ours = _new_jobs(Snapshot(0, scaled_jobs, {_POOL: pool}))
        rows.append(
            Row(
                f"{builds} waiting without demands, over plain, go and gpu", _built_in(counts), ours
            )
        )
    return rows


def shared_budget() -> list[Row]:
    policy = parse_config(
        {"budgets": {"root": {"resources": {"cpu": "12"}, "shares": _TREE}}}
    ).policy
    count = 12
    scaled_jobs = tuple(
        ScaledJob(
            Key("demo", name),
            settings=ScaledJobSettings(share=share),
            size={"cpu": ONE},
            triggers={QueueId("", name, None): (TriggerSettings(workers=True),)},
            workers=True,
        )
        for name, share in _SHARES.items()
    )
    queues = {
        queue: Reading(queue, 0, queued(count))
        for scaled_job in scaled_jobs
        for queue in scaled_job.triggers
    }
    case = f"{count} messages each for alt/side, dev/big (weight 100), dev/little"
    ours = _new_jobs(Snapshot(0, scaled_jobs, queues, policy))
    return [Row(case, _built_in([count] * len(scaled_jobs)), ours)]


def _new_jobs(snapshot: Snapshot) -> str:
    outcomes = plan(snapshot, Memory())[0].scaled_jobs
    decisions = [outcomes[scaled_job.key].decision for scaled_job in snapshot.scaled_jobs]
    return _added(keda.Metric(decision.metric, decision.active) for decision in decisions)


def _built_in(counts: Iterable[int]) -> str:
    return _added(keda.Metric(count, count > 0) for count in counts)


def _added(metrics: Iterable[keda.Metric]) -> str:
    return " + ".join(str(keda.new_jobs([metric], 0)) for metric in metrics)
