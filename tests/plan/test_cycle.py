"""One cycle on one snapshot."""

import copy

import pytest

from matchers import Needs, parse_demands
from scaler.config.trigger import parse_trigger
from scaler.plan.cycle import plan
from scaler.plan.expectations import Expectations
from scaler.plan.job import Crash, Job
from scaler.plan.memory import Memory, ScaledJobMemory
from scaler.plan.policy import Policy, Share
from scaler.plan.reading import (
    Agent,
    PoolId,
    QueueId,
    Reading,
    RunningBuild,
    WaitingBuild,
    classify,
    queued,
)
from scaler.plan.scaled_job import Key, ScaledJob
from scaler.plan.settings import TriggerSettings
from scaler.plan.snapshot import Snapshot

NOW = 10_000
POOL = PoolId("acme", 1)


def scaled_job(name, keys=None, **fields):
    trigger = parse_trigger({"poolID": "1", **(keys or {})})
    return ScaledJob(
        Key("ci", name),
        settings=trigger.scaled_job_settings,
        triggers={POOL: (trigger.source.settings,)},
        **fields,
    )


def job(name, **fields):
    running = {"started_at": NOW - 90, "any_started": True}
    return Job(name, NOW - 100, pods=(name,), **(running | fields))


def decide(scaled_jobs, backlog, memory=None, cluster=None):
    snapshot = Snapshot(
        NOW, tuple(scaled_jobs), {backlog.id: backlog}, Policy(cluster_name=cluster)
    )
    outcomes, _ = plan(snapshot, memory or Memory())
    return [outcomes.scaled_jobs[each.key].decision.level for each in scaled_jobs]


def pool_with(waiting=(), running=(), waited=0):
    classes = classify(
        (Needs(parse_demands(d.split())), WaitingBuild(NOW - waited, n))
        for n, d in enumerate(waiting, 1)
    )
    return Reading(POOL, NOW - 1, classes, tuple(RunningBuild(0, Needs(), *a) for a in running))


def levels(scaled_jobs, waiting=(), running=(), cluster=None, waited=0):
    return decide(scaled_jobs, pool_with(waiting, running, waited), cluster=cluster)


GO, GPU = {"demands": "go"}, {"demands": "gpu,cuda"}
CASES = {
    "the cheapest gets the build": ([scaled_job("a", GPU), scaled_job("b", GO)], [""], [0, 1]),
    "a stated cost wins": (
        [scaled_job("a", GPU | {"cost": "0"}), scaled_job("b", GO)],
        [""],
        [1, 0],
    ),
    "names break ties": ([scaled_job("b", GO), scaled_job("a", GO)], ["go"], [0, 1]),
    "known beats a cheaper guess": ([scaled_job("a"), scaled_job("b", GPU)], ["gpu"], [0, 1]),
    "known room beats a guess's spare Job": (
        [scaled_job("a", jobs=(job("a1"),)), scaled_job("b", GPU)],
        ["gpu"],
        [0, 1],
    ),
    "a guess is tried when the known are full": (
        [scaled_job("a"), scaled_job("b", GPU, maximum=1)],
        ["gpu"] * 2,
        [1, 1],
    ),
    "a spare Job beats a cheaper new one": (
        [scaled_job("a"), scaled_job("b", GPU, jobs=(job("b1"),))],
        [""],
        [0, 1],
    ),
    "spare Jobs cover the most that they can": (
        [scaled_job("a", GO, jobs=(job("a1"),)), scaled_job("b", GPU, jobs=(job("b1"),))],
        ["", "go"],
        [1, 1],
    ),
    "work overflows at the maximum": (
        [scaled_job("a", maximum=2), scaled_job("b", GO)],
        [""] * 5,
        [2, 3],
    ),
    "a paused ScaledJob has no room": (
        [scaled_job("a", paused=True), scaled_job("b", GO)],
        [""],
        [0, 1],
    ),
    "its spare Job still covers": (
        [scaled_job("a", paused=True, jobs=(job("a1"),)), scaled_job("b", GO)],
        [""],
        [1, 0],
    ),
    "a restarting Job covers nothing": (
        [
            scaled_job("a", jobs=(job("a1", pending_since=NOW, crash=Crash(NOW, 1)),)),
            scaled_job("b", GO),
        ],
        [""],
        [0, 1],
    ),
    "a stuck Job leaves one retry for two old builds": (
        [scaled_job("a", jobs=(job("a1", pending_since=0),))],
        ["", ""],
        [2],
    ),
    "a stuck Job of an older spec causes no backoff": (
        [scaled_job("a", generation=2, jobs=(job("a1", pending_since=0),))],
        ["", ""],
        [3],
    ),
    "a Job that finished after the reading took its build": (
        [scaled_job("a", finished=(job("a1", finished_at=NOW, succeeded=True),))],
        ["", ""],
        [1],
    ),
    "one that finished before did not": (
        [scaled_job("a", finished=(job("a1", finished_at=NOW - 2, succeeded=True),))],
        [""],
        [1],
    ),
    "a Job whose pod has exited is made up for": (
        [scaled_job("a", jobs=(job("a1", ending=True, exited_at=NOW - 5),))],
        [""],
        [2],
    ),
    "but only where a Job is missing": (
        [scaled_job("a", jobs=(job("a1", ending=True), job("a2")))],
        [""],
        [1],
    ),
    "work within a threshold goes to one without": (
        [scaled_job("a", {"activationTargetPipelinesQueueLength": "2"}), scaled_job("b", GO)],
        [""],
        [0, 1],
    ),
    "a Job of no known generation is current": (
        [scaled_job("a", jobs=(job("a1", generation=0, pending_since=0),))],
        ["", ""],
        [2],
    ),
    "a build that matches nobody starts nothing": ([scaled_job("a", GO)], ["zip"], [0]),
}


@pytest.mark.parametrize("case", CASES)
def test_each_waiting_build_goes_to_one_scaled_job(case):
    scaled_jobs, waiting, expected = CASES[case]
    assert levels(scaled_jobs, waiting, waited=200) == expected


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
    assert levels(
        [scaled_job("a", GPU | keys, jobs=(job("a1"),)), scaled_job("b")], running=[agent]
    ) == [
        expected,
        0,
    ]


def test_a_build_whose_job_has_finished_is_not_counted_twice():
    done = job("a1", finished_at=NOW, succeeded=True)
    assert levels([scaled_job("a", finished=(done,))], [""], running=[("a1",)]) == [1]


@pytest.mark.parametrize(("waited", "expected"), [(0, 30), (120, 30), (121, 60), (241, 90)])
def test_clusters_take_turns(waited, expected):
    shared = [scaled_job("a", {"clusters": "east, West,north"}), scaled_job("b", GO)]
    totals = [
        levels(shared, [""] * 30, cluster=name, waited=waited) for name in ("east", "west", "north")
    ]
    assert (sum(own for own, _ in totals), sum(local for _, local in totals)) == (expected, 0)


def test_a_worker_that_finished_after_the_reading_took_its_message():
    queue = Reading(QueueId("", "q", None), NOW - 1, queued(3))
    ends = (
        job("w1", finished_at=NOW, succeeded=True),
        job("w2", finished_at=NOW),
        job("w3", finished_at=0, succeeded=True),
    )
    rules = {queue.id: (TriggerSettings(workers=True),)}
    assert decide(
        [ScaledJob(Key("ci", "w"), triggers=rules, workers=True, finished=ends)], queue
    ) == [2]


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
        RunningBuild(2, Needs(), "a1", **times),
        *(RunningBuild(n, Needs(), "w", **times) for n in elsewhere),
    )
    pool = Reading(POOL, NOW, classify([(Needs(), WaitingBuild(NOW - 45, 3))]), running)
    east = scaled_job("a", {"clusters": "east,west"}, jobs=(job("a1"),))
    assert decide([east], pool, cluster="east") == [expected]


def test_a_promised_job_is_spare():
    scaled_jobs = [scaled_job("a"), scaled_job("b", GPU)]
    expected_jobs = ScaledJobMemory(expectations=Expectations(totals=((1, NOW + 1),)))
    assert decide(scaled_jobs, pool_with([""]), Memory({scaled_jobs[1].key: expected_jobs})) == [
        0,
        1,
    ]


def test_an_idle_agent_that_azure_lists_beats_the_room_of_a_known_scaled_job():
    needs = Needs(parse_demands(["gpu"]), frozenset(["a1"]))
    pool = Reading(POOL, NOW, classify([(needs, WaitingBuild(0, 1))]), (), (Agent(1, "a1"),), NOW)
    assert decide([scaled_job("a", jobs=(job("a1"),)), scaled_job("b", GPU)], pool) == [1, 0]


def test_a_cycle_changes_nothing_that_it_was_given():
    jobs = (job("a1"), job("a2", pending_since=0), job("a3"))
    size = {"jobs": 1000}
    scaled_jobs = tuple(
        scaled_job(name, {"share": "root"}, size=size, jobs=jobs * (name == "a")) for name in "ab"
    )
    policy, memory = Policy({"root": Share("root", limit={"jobs": 4000})}), Memory()
    for seconds, waiting in ((0, ["", "go", "go"]), (100, ["go"]), (200, [])):
        pool = pool_with(waiting, [("a1",)])
        pool = Reading(
            POOL, NOW + seconds, pool.waiting, pool.running, (Agent(1, "a3"),), NOW + seconds
        )
        given = (Snapshot(NOW + seconds, scaled_jobs, {POOL: pool}, policy), memory)
        before = copy.deepcopy(given)
        result = plan(*given)
        assert (given, plan(*given)) == (before, result)
        memory = result[1]


@pytest.mark.parametrize(("exited_at", "strikes"), [(NOW - 5, 1), (NOW, 0)])
def test_a_pod_that_has_succeeded_unseen_is_judged_before_it_is_made_up_for(exited_at, strikes):
    agents = scaled_job("a", jobs=(job("a1", ending=True, exited_at=exited_at),))
    pool = pool_with([""], waited=1000)
    _, memory = plan(Snapshot(1, (), {POOL: Reading(POOL, 1, pool.waiting)}), Memory())
    outcomes, memory = plan(Snapshot(NOW, (agents,), {POOL: pool}), memory)
    assert outcomes.scaled_jobs[agents.key].decision.level == 0
    assert bool(memory.scaled_jobs[agents.key].strikes) == strikes
