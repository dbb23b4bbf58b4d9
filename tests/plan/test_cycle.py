"""One cycle on one snapshot."""

import copy

import pytest

from matchers import Needs, parse_demands
from scaler.config.trigger import parse_trigger
from scaler.plan.backlog import (
    Agent,
    Backlog,
    PoolId,
    QueueId,
    Running,
    Waiting,
    classify,
    queued,
)
from scaler.plan.cycle import plan
from scaler.plan.fleet import Crash, Fleet, Job, Key
from scaler.plan.memory import FleetMemory, Memory
from scaler.plan.policy import Policy, Share
from scaler.plan.promises import Promises
from scaler.plan.rules import Rule
from scaler.plan.snapshot import Snapshot

NOW = 10_000
POOL = PoolId("acme", 1)


def fleet(name, keys=None, **fields):
    trigger = parse_trigger({"poolID": "1", **(keys or {})})
    return Fleet(
        Key("ci", name), rule=trigger.fleet, rules={POOL: (trigger.source.rule,)}, **fields
    )


def job(name, **fields):
    running = {"started_at": NOW - 90, "any_started": True}
    return Job(name, NOW - 100, pods=(name,), **(running | fields))


def decide(fleets, backlog, memory=None, cluster=None):
    snapshot = Snapshot(NOW, tuple(fleets), {backlog.id: backlog}, Policy(cluster_name=cluster))
    outcomes, _ = plan(snapshot, memory or Memory())
    return [outcomes.fleets[each.key].decision.level for each in fleets]


def pool_with(waiting=(), running=(), waited=0):
    classes = classify(
        (Needs(parse_demands(d.split())), Waiting(NOW - waited, n))
        for n, d in enumerate(waiting, 1)
    )
    return Backlog(POOL, NOW - 1, classes, tuple(Running(0, Needs(), *a) for a in running))


def levels(fleets, waiting=(), running=(), cluster=None, waited=0):
    return decide(fleets, pool_with(waiting, running, waited), cluster=cluster)


GO, GPU = {"demands": "go"}, {"demands": "gpu,cuda"}
CASES = {
    "the cheapest gets the build": ([fleet("a", GPU), fleet("b", GO)], [""], [0, 1]),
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
    "spare Jobs cover the most that they can": (
        [fleet("a", GO, jobs=(job("a1"),)), fleet("b", GPU, jobs=(job("b1"),))],
        ["", "go"],
        [1, 1],
    ),
    "work overflows at the maximum": ([fleet("a", maximum=2), fleet("b", GO)], [""] * 5, [2, 3]),
    "a paused ScaledJob has no room": (
        [fleet("a", paused=True), fleet("b", GO)],
        [""],
        [0, 1],
    ),
    "its spare Job still covers": (
        [fleet("a", paused=True, jobs=(job("a1"),)), fleet("b", GO)],
        [""],
        [1, 0],
    ),
    "a restarting Job covers nothing": (
        [fleet("a", jobs=(job("a1", pending_since=NOW, crash=Crash(NOW, 1)),)), fleet("b", GO)],
        [""],
        [0, 1],
    ),
    "a stuck Job leaves one retry for two old builds": (
        [fleet("a", jobs=(job("a1", pending_since=0),))],
        ["", ""],
        [2],
    ),
    "a stuck Job of an older spec causes no backoff": (
        [fleet("a", generation=2, jobs=(job("a1", pending_since=0),))],
        ["", ""],
        [3],
    ),
    "a Job that finished after the reading took its build": (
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
        [fleet("a", jobs=(job("a1", ending=True, exited_at=NOW - 5),))],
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
        [fleet("a", jobs=(job("a1", generation=0, pending_since=0),))],
        ["", ""],
        [2],
    ),
    "a build that matches nobody starts nothing": ([fleet("a", GO)], ["zip"], [0]),
}


@pytest.mark.parametrize("case", CASES)
def test_each_waiting_build_goes_to_one_scaled_job(case):
    fleets, waiting, expected = CASES[case]
    assert levels(fleets, waiting, waited=200) == expected


@pytest.mark.parametrize(
    ("agent", "keys", "expected"),
    [
        (("a1",), {}, 1),
        (("own-name", "a1"), {}, 1),
        (("vm-7",), {}, 0),
        (("k8s-7",), {"agentNamePattern": "k8s-.*"}, 1),
    ],
)
def test_a_build_in_progress_counts_for_the_owner_of_its_agent(agent, keys, expected):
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
    queue = Backlog(QueueId("", "q", None), NOW - 1, queued(3))
    ends = (
        job("w1", finished_at=NOW, succeeded=True),
        job("w2", finished_at=NOW),
        job("w3", finished_at=0, succeeded=True),
    )
    rules = {queue.id: (Rule(workers=True),)}
    assert decide([Fleet(Key("ci", "w"), rules=rules, workers=True, finished=ends)], queue) == [2]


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
    pool = Backlog(POOL, NOW, classify([(Needs(), Waiting(NOW - 45, 3))]), running)
    east = fleet("a", {"clusters": "east,west"}, jobs=(job("a1"),))
    assert decide([east], pool, cluster="east") == [expected]


def test_a_promised_job_is_spare():
    fleets = [fleet("a"), fleet("b", GPU)]
    promised = FleetMemory(promises=Promises(totals=((1, NOW + 1),)))
    assert decide(fleets, pool_with([""]), Memory({fleets[1].key: promised})) == [0, 1]


def test_an_idle_agent_that_azure_lists_beats_the_room_of_a_known_scaled_job():
    needs = Needs(parse_demands(["gpu"]), frozenset(["a1"]))
    pool = Backlog(POOL, NOW, classify([(needs, Waiting(0, 1))]), (), (Agent(1, "a1"),), NOW)
    assert decide([fleet("a", jobs=(job("a1"),)), fleet("b", GPU)], pool) == [1, 0]


def test_a_cycle_changes_nothing_that_it_was_given():
    jobs = (job("a1"), job("a2", pending_since=0), job("a3"))
    size = {"jobs": 1000}
    fleets = tuple(
        fleet(name, {"share": "root"}, size=size, jobs=jobs * (name == "a")) for name in "ab"
    )
    policy, memory = Policy({"root": Share("root", limit={"jobs": 4000})}), Memory()
    for seconds, waiting in ((0, ["", "go", "go"]), (100, ["go"]), (200, [])):
        pool = pool_with(waiting, [("a1",)])
        pool = Backlog(
            POOL, NOW + seconds, pool.waiting, pool.running, (Agent(1, "a3"),), NOW + seconds
        )
        given = (Snapshot(NOW + seconds, fleets, {POOL: pool}, policy), memory)
        before = copy.deepcopy(given)
        result = plan(*given)
        assert (given, plan(*given)) == (before, result)
        memory = result[1]


@pytest.mark.parametrize(("exited_at", "strikes"), [(NOW - 5, 1), (NOW, 0)])
def test_a_pod_that_has_succeeded_unseen_is_judged_before_it_is_made_up_for(exited_at, strikes):
    agents = fleet("a", jobs=(job("a1", ending=True, exited_at=exited_at),))
    pool = pool_with([""], waited=1000)
    _, memory = plan(Snapshot(1, (), {POOL: Backlog(POOL, 1, pool.waiting)}), Memory())
    outcomes, memory = plan(Snapshot(NOW, (agents,), {POOL: pool}), memory)
    assert outcomes.fleets[agents.key].decision.level == 0
    assert bool(memory.fleets[agents.key].strikes) == strikes


@pytest.mark.parametrize(
    ("agents_at", "workers", "seconds"), [(NOW, False, 300), (None, False, 20), (NOW, True, 20)]
)
def test_startup_seconds_is_a_deadline_unless_the_list_of_agents_decides(
    agents_at, workers, seconds
):
    starting = fleet("a", jobs=(job("a1", started_at=NOW),), workers=workers)
    pool = Backlog(POOL, NOW, agents_at=agents_at)
    outcomes, _ = plan(Snapshot(NOW, (starting,), {POOL: pool}), Memory())
    assert outcomes.fleets[starting.key].holds_until == NOW + seconds
