"""One cycle on one snapshot."""

import pytest

from matchers import Needs, parse_demands
from scaler.config.trigger import parse_trigger
from scaler.plan.cycle import plan
from scaler.plan.fleet import Crash, Fleet, Job, Key, PoolTrigger, QueueTrigger
from scaler.plan.policy import Policy
from scaler.plan.rules import Load, WorkerRule
from scaler.plan.snapshot import Memory, PoolReading, Snapshot
from scaler.plan.work import Messages, Pool, PoolId, Running, Waiting, classify

NOW = 10_000
POOL = PoolId("acme", 1)


def fleet(name, keys=None, **fields):
    trigger = parse_trigger({"poolID": "1", **(keys or {})})
    return Fleet(
        Key("ci", name),
        rule=trigger.fleet,
        pools=(PoolTrigger(trigger.source.rule, POOL),),
        **fields,
    )


def job(name, **fields):
    return Job(name, NOW - 100, pods=(name,), **({"running_since": NOW - 90} | fields))


def levels(fleets, waiting=(), running=(), cluster=None, waited=0):
    classes = classify(
        (Needs(parse_demands(d.split())), Waiting(NOW - waited, n))
        for n, d in enumerate(waiting, 1)
    )
    reading = PoolReading(
        Pool(POOL, "builds", classes, tuple(Running(0, Needs(), *a) for a in running)), NOW - 1
    )
    outcomes = plan(Snapshot(NOW, tuple(fleets), (reading,), Policy(cluster_name=cluster))).outcomes
    return [outcomes[each.key].decision.level for each in fleets]


GO, GPU = {"demands": "go"}, {"demands": "gpu,cuda"}
CASES = {
    "the cheapest gets the job": ([fleet("a", GPU), fleet("b", GO)], [""], [0, 1]),
    "a stated cost wins": ([fleet("a", GPU | {"cost": "0"}), fleet("b", GO)], [""], [1, 0]),
    "names break ties": ([fleet("b", GO), fleet("a", GO)], ["go"], [0, 1]),
    "known beats a cheaper guess": ([fleet("a"), fleet("b", GPU)], ["gpu"], [0, 1]),
    "known room beats a guess's spare Job": (
        [fleet("a", jobs=(job("a1"),)), fleet("b", GPU)],
        ["gpu"],
        [0, 1],
    ),
    "a guess is tried when the known are full": (
        [fleet("a"), fleet("b", GPU, maximum=1)],
        ["gpu"] * 2,
        [1, 1],
    ),
    "a spare Job beats a cheaper new one": (
        [fleet("a"), fleet("b", GPU, jobs=(job("b1"),))],
        [""],
        [0, 1],
    ),
    "a promised Job is spare": ([fleet("a"), fleet("b", GPU, promised=1)], [""], [0, 1]),
    "spare Jobs cover the most that they can": (
        [fleet("a", GO, jobs=(job("a1"),)), fleet("b", GPU, jobs=(job("b1"),))],
        ["", "go"],
        [1, 1],
    ),
    "work overflows at the maximum": ([fleet("a", maximum=2), fleet("b", GO)], [""] * 5, [2, 3]),
    "a blocked ScaledJob has no room": (
        [fleet("a", blocked="paused"), fleet("b", GO)],
        [""],
        [0, 1],
    ),
    "its spare Job still covers": (
        [fleet("a", blocked="paused", jobs=(job("a1"),)), fleet("b", GO)],
        [""],
        [1, 0],
    ),
    "a restarting Job covers nothing": (
        [fleet("a", jobs=(job("a1", running_since=None, crash=Crash(NOW, 1)),)), fleet("b", GO)],
        [""],
        [0, 1],
    ),
    "a stuck Job is not made up for": (
        [fleet("a", jobs=(job("a1", running_since=None, pending_since=0),))],
        [""],
        [1],
    ),
    "unless its spec is old": (
        [fleet("a", generation=2, jobs=(job("a1", running_since=None, pending_since=0),))],
        [""],
        [2],
    ),
    "a Job that finished after the reading took its job": (
        [fleet("a", finished=(job("a1", finished_at=NOW, succeeded=True),))],
        ["", ""],
        [1],
    ),
    "one that finished before did not": (
        [fleet("a", finished=(job("a1", finished_at=NOW - 2, succeeded=True),))],
        [""],
        [1],
    ),
    "a Job whose pod has exited is made up for": (
        [fleet("a", jobs=(job("a1", ending=True),))],
        [""],
        [2],
    ),
    "but only where a Job is missing": (
        [fleet("a", jobs=(job("a1", ending=True), job("a2")))],
        [""],
        [1],
    ),
    "work within a threshold goes to one without": (
        [fleet("a", {"activationTargetPipelinesQueueLength": "2"}), fleet("b", GO)],
        [""],
        [0, 1],
    ),
    "a Job of no known generation is current": (
        [fleet("a", jobs=(job("a1", generation=0, running_since=None, pending_since=0),))],
        [""],
        [1],
    ),
    "a job that matches nobody starts nothing": ([fleet("a", GO)], ["zip"], [0]),
}


@pytest.mark.parametrize("case", CASES)
def test_each_waiting_job_goes_to_one_scaled_job(case):
    fleets, waiting, expected = CASES[case]
    assert levels(fleets, waiting) == expected


@pytest.mark.parametrize(
    ("agent", "keys", "expected"),
    [
        (("a1",), {}, 1),
        (("own-name", "a1"), {}, 1),
        (("vm-7",), {}, 0),
        (("k8s-7",), {"agentNamePattern": "k8s-.*"}, 1),
    ],
)
def test_a_job_in_progress_counts_for_the_owner_of_its_agent(agent, keys, expected):
    assert levels([fleet("a", GPU | keys, jobs=(job("a1"),)), fleet("b")], running=[agent]) == [
        expected,
        0,
    ]


def test_a_build_whose_job_has_finished_is_not_counted_twice():
    done = job("a1", finished_at=NOW, succeeded=True)
    assert levels([fleet("a", finished=(done,))], [""], running=[("a1",)]) == [1]


@pytest.mark.parametrize(("waited", "expected"), [(0, 30), (120, 30), (121, 60), (241, 90)])
def test_clusters_take_turns(waited, expected):
    shared = [fleet("a", {"clusters": "east, West,north"}), fleet("b", GO)]
    totals = [
        levels(shared, [""] * 30, cluster=name, waited=waited) for name in ("east", "west", "north")
    ]
    assert (sum(own for own, _ in totals), sum(local for _, local in totals)) == (expected, 0)


def test_a_worker_that_finished_after_the_reading_took_its_message():
    queue = QueueTrigger(WorkerRule(Load(1)), Messages(3), NOW - 1)
    ends = (
        job("w1", finished_at=NOW, succeeded=True),
        job("w2", finished_at=NOW),
        job("w3", finished_at=0, succeeded=True),
    )
    assert levels([Fleet(Key("ci", "w"), queues=(queue,), finished=ends)]) == [2]


@pytest.mark.parametrize(
    ("queued", "assigned", "elsewhere", "expected"),
    [(50, 5, [], 1), (50, 40, [], 2), (130, 5, [], 2), (50, 5, [1], 2)],
    ids=[
        "west has an agent coming",
        "west never saw it",
        "west's time is up",
        "west's agent has taken ours",
    ],
)
def test_an_agent_that_took_another_clusters_job_is_not_replaced_at_once(
    queued, assigned, elsewhere, expected
):
    """Jobs 1 and 3 are east's, and job 2 is west's. East's agent runs job 2, and job 3 waits."""
    times = {"queued_at": NOW - queued, "assigned_at": NOW - assigned}
    running = (
        Running(2, Needs(), "a1", **times),
        *(Running(n, Needs(), "w", **times) for n in elsewhere),
    )
    pool = Pool(POOL, "builds", classify([(Needs(), Waiting(NOW - 45, 3))]), running)
    east = fleet("a", {"clusters": "east,west"}, jobs=(job("a1"),))
    outcomes = plan(
        Snapshot(NOW, (east,), (PoolReading(pool, NOW),), Policy(cluster_name="east"))
    ).outcomes
    assert outcomes[east.key].decision.level == expected


@pytest.mark.parametrize(("worked", "expected"), [(frozenset(), 1), (frozenset(["a1"]), 2)])
def test_a_sidecar_that_outlives_its_agent_covers_nothing(worked, expected):
    agents = fleet("a", jobs=(job("a1", partly_exited=True),))
    reading = PoolReading(Pool(POOL, "builds", classify([(Needs(), Waiting(NOW, 1))])), NOW)
    snapshot = Snapshot(NOW, (agents,), (reading,), memories={agents.key: Memory(worked=worked)})
    assert plan(snapshot).outcomes[agents.key].decision.level == expected
