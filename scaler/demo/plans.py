"""The tour's second part: the real planning code, on a cluster that is made up."""

from collections.abc import Iterable

from matchers import Needs
from scaler.config.file import parse_config
from scaler.config.pipelines_trigger import PipelinesSource
from scaler.config.trigger import parse_trigger
from scaler.demo import keda
from scaler.demo.calls import Row
from scaler.plan.cycle import plan
from scaler.plan.fleet import Fleet, Key, PoolTrigger, QueueTrigger
from scaler.plan.policy import ONE
from scaler.plan.rules import FleetRule, Load, WorkerRule
from scaler.plan.snapshot import PoolReading, Snapshot
from scaler.plan.work import Messages, Pool, PoolId, Waiting, classify

_POOL = PoolId("demo", 1)
_SHARES = {"side": "root/alt/side", "big": "root/dev/big", "little": "root/dev/little"}
_TREE = {
    "alt": {"shares": {"side": None}},
    "dev": {"shares": {"big": {"weight": "100"}, "little": None}},
}


def one_build_one_agent() -> list[Row]:
    triggers = {"plain": {}, "go": {"demands": "go"}, "gpu": {"demands": "gpu,cuda"}}
    fleets = []
    for name, keys in triggers.items():
        source = parse_trigger({"poolID": "1", **keys}).source
        if isinstance(source, PipelinesSource):
            fleets.append(Fleet(Key("demo", name), pools=(PoolTrigger(source.rule, _POOL),)))
    rows = []
    for builds in (1, 4):
        pool = Pool(
            _POOL, "demo", classify((Needs(), Waiting(0, number)) for number in range(builds))
        )
        counts = [keda.built_in_count([()] * builds, keys) for keys in triggers.values()]
        ours = _new_jobs(Snapshot(0, tuple(fleets), (PoolReading(pool, 0),)))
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
    queue = QueueTrigger(WorkerRule(Load(1)), Messages(12), 0)
    fleets = tuple(
        Fleet(Key("demo", name), rule=FleetRule(share=share), size={"cpu": ONE}, queues=(queue,))
        for name, share in _SHARES.items()
    )
    case = "12 messages each for alt/side, dev/big (weight 100), dev/little"
    return [
        Row(
            case,
            _built_in([queue.messages.count] * len(fleets)),
            _new_jobs(Snapshot(0, fleets, policy=policy)),
        )
    ]


def _new_jobs(snapshot: Snapshot) -> str:
    outcomes = plan(snapshot).outcomes
    decisions = [outcomes[fleet.key].decision for fleet in snapshot.fleets]
    return _added(keda.Metric(decision.metric, decision.active) for decision in decisions)


def _built_in(counts: Iterable[int]) -> str:
    return _added(keda.Metric(count, count > 0) for count in counts)


def _added(metrics: Iterable[keda.Metric]) -> str:
    return " + ".join(str(keda.new_jobs([metric], 0)) for metric in metrics)
