"""The tour's second part: the real planning code, on a cluster that is made up."""

from collections.abc import Iterable

from matchers import Needs
from scaler.config.file import parse_config
from scaler.config.trigger import parse_trigger
from scaler.demo.calls import Row
from scaler.plan.backlog import Backlog, PoolId, QueueId, Waiting, classify, queued
from scaler.plan.cycle import plan
from scaler.plan.fleet import Fleet, Key
from scaler.plan.memory import Memory
from scaler.plan.policy import ONE
from scaler.plan.rules import FleetRule, Rule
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
    fleets = tuple(
        Fleet(
            Key("demo", name), rules={_POOL: (parse_trigger({"poolID": "1", **keys}).source.rule,)}
        )
        for name, keys in triggers.items()
    )
    rows = []
    for builds in (1, 4):
        pool = Backlog(_POOL, 0, classify((Needs(), Waiting(0, n)) for n in range(builds)))
        counts = [keda.built_in_count([()] * builds, keys) for keys in triggers.values()]
        ours = _new_jobs(Snapshot(0, fleets, {_POOL: pool}))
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
    fleets = tuple(
        Fleet(
            Key("demo", name),
            rule=FleetRule(share=share),
            size={"cpu": ONE},
            rules={QueueId("", name, None): (Rule(workers=True),)},
            workers=True,
        )
        for name, share in _SHARES.items()
    )
    queues = {queue: Backlog(queue, 0, queued(count)) for fleet in fleets for queue in fleet.rules}
    case = f"{count} messages each for alt/side, dev/big (weight 100), dev/little"
    ours = _new_jobs(Snapshot(0, fleets, queues, policy))
    return [Row(case, _built_in([count] * len(fleets)), ours)]


def _new_jobs(snapshot: Snapshot) -> str:
    outcomes = plan(snapshot, Memory())[0].fleets
    decisions = [outcomes[fleet.key].decision for fleet in snapshot.fleets]
    return _added(keda.Metric(decision.metric, decision.active) for decision in decisions)


def _built_in(counts: Iterable[int]) -> str:
    return _added(keda.Metric(count, count > 0) for count in counts)


def _added(metrics: Iterable[keda.Metric]) -> str:
    return " + ".join(str(keda.new_jobs([metric], 0)) for metric in metrics)
