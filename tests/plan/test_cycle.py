"""Tests of single plans, on snapshots that are written out in the test.

Each test describes ScaledJobs and a reading, calls `plan`, and checks the level of each ScaledJob.
No time passes and no KEDA is simulated, so these tests show the sizing rules most directly. The
tests in tests/control cover what happens over many polls.
"""

import copy
from typing import NamedTuple

import pytest

from matchers import Needs, parse_demands
from scaler.config.trigger import parse_trigger
from scaler.plan.cycle import plan
from scaler.plan.expectations import Expectations
from scaler.plan.job import Crash, Job
from scaler.plan.memory import Memory, ScaledJobMemory
from scaler.plan.policy import JOBS, ONE, Policy, Share
from scaler.plan.reading import (
    Agent,
    PoolId,
    QueueId,
    Reading,
    RunningBuild,
    WaitingBuild,
    group_by_needs,
    queued,
)
from scaler.plan.scaled_job import Key, ScaledJob
from scaler.plan.settings import TriggerSettings
from scaler.plan.snapshot import Snapshot

NOW = 10_000
POOL = PoolId("acme", 1)
NO_DEMANDS = ""

# Trigger keys. Unless a trigger has a `cost`, the trigger with fewer demands is the cheaper one.
GO = {"demands": "go"}
GPU = {"demands": "gpu,cuda"}


def scaled_job(name, keys=None, **fields):
    """Return a ScaledJob with one trigger on the pool. Without keys, it matches every build."""
    trigger = parse_trigger({"poolID": "1", **(keys or {})})
    return ScaledJob(
        Key("ci", name),
        settings=trigger.scaled_job_settings,
        triggers={POOL: (trigger.source.settings,)},
        **fields,
    )


def job(name, **fields):
    """Return a Job whose pod has run for 90 s. It counts as idle unless the fields say otherwise."""
    running = {"started_at": NOW - 90, "any_started": True}
    return Job(name, created_at=NOW - 100, pods=(name,), **(running | fields))


def stuck_job(name, **fields):
    """Return a Job that has been pending for far longer than its timeout."""
    return job(name, pending_since=0, **fields)


def build_on(agent, host=""):
    return RunningBuild(0, Needs(), agent, host)


def pool_with(waiting=(), running=(), waited_seconds=0):
    """Return a reading from a second ago. `waiting` has the demands of each waiting build."""
    builds = [
        (Needs(parse_demands(demands.split())), WaitingBuild(NOW - waited_seconds, build_id))
        for build_id, demands in enumerate(waiting, start=1)
    ]
    return Reading(POOL, NOW - 1, group_by_needs(builds), tuple(running))


def plan_levels(scaled_jobs, reading, memory=None, cluster=None):
    """Make one plan, and return the level of each ScaledJob by name."""
    policy = Policy(cluster_name=cluster)
    snapshot = Snapshot(NOW, tuple(scaled_jobs), {reading.id: reading}, policy)
    group_plan, _ = plan(snapshot, memory or Memory())
    return {key.name: result.decision.level for key, result in group_plan.scaled_jobs.items()}


class Case(NamedTuple):
    scaled_jobs: list[ScaledJob]
    waiting: list[str]
    levels: dict[str, int]


CASES = {
    "the cheapest ScaledJob gets the build": Case(
        [scaled_job("a", GPU), scaled_job("b", GO)],
        waiting=[NO_DEMANDS],
        levels={"a": 0, "b": 1},
    ),
    "an explicit cost overrides the default cost": Case(
        [scaled_job("a", GPU | {"cost": "0"}), scaled_job("b", GO)],
        waiting=[NO_DEMANDS],
        levels={"a": 1, "b": 0},
    ),
    "at equal cost the first name gets the build": Case(
        [scaled_job("b", GO), scaled_job("a", GO)],
        waiting=["go"],
        levels={"a": 1, "b": 0},
    ),
    "a trigger that names the demand beats a cheaper catch-all trigger": Case(
        [scaled_job("a"), scaled_job("b", GPU)],
        waiting=["gpu"],
        levels={"a": 0, "b": 1},
    ),
    "a trigger that names the demand beats the idle Job of a catch-all trigger": Case(
        [scaled_job("a", jobs=(job("a1"),)), scaled_job("b", GPU)],
        waiting=["gpu"],
        levels={"a": 0, "b": 1},
    ),
    "a catch-all trigger gets the build when the others are full": Case(
        [scaled_job("a"), scaled_job("b", GPU, maximum=1)],
        waiting=["gpu", "gpu"],
        levels={"a": 1, "b": 1},
    ),
    "an idle Job beats a cheaper new Job": Case(
        [scaled_job("a"), scaled_job("b", GPU, jobs=(job("b1"),))],
        waiting=[NO_DEMANDS],
        levels={"a": 0, "b": 1},
    ),
    "idle Jobs cover as many builds as they can": Case(
        [scaled_job("a", GO, jobs=(job("a1"),)), scaled_job("b", GPU, jobs=(job("b1"),))],
        waiting=[NO_DEMANDS, "go"],
        levels={"a": 1, "b": 1},
    ),
    "builds beyond maxReplicaCount go to the next ScaledJob": Case(
        [scaled_job("a", maximum=2), scaled_job("b", GO)],
        waiting=[NO_DEMANDS] * 5,
        levels={"a": 2, "b": 3},
    ),
    "a paused ScaledJob gets no new Job": Case(
        [scaled_job("a", paused=True), scaled_job("b", GO)],
        waiting=[NO_DEMANDS],
        levels={"a": 0, "b": 1},
    ),
    "the idle Job of a paused ScaledJob still covers a build": Case(
        [scaled_job("a", paused=True, jobs=(job("a1"),)), scaled_job("b", GO)],
        waiting=[NO_DEMANDS],
        levels={"a": 1, "b": 0},
    ),
    "a Job that restarts after a crash covers no build": Case(
        [
            scaled_job(
                "a", jobs=(job("a1", pending_since=NOW, crash=Crash(at=NOW, ran_seconds=1)),)
            ),
            scaled_job("b", GO),
        ],
        waiting=[NO_DEMANDS],
        levels={"a": 0, "b": 1},
    ),
    "after a stuck Job, two old builds share one retry": Case(
        [scaled_job("a", jobs=(stuck_job("a1"),))],
        waiting=[NO_DEMANDS] * 2,
        levels={"a": 2},  # The stuck Job and the retry.
    ),
    "a stuck Job of an older spec causes no backoff": Case(
        [scaled_job("a", generation=2, jobs=(stuck_job("a1"),))],
        waiting=[NO_DEMANDS] * 2,
        levels={"a": 3},  # The stuck Job and one Job for each build.
    ),
    "a stuck Job of unknown generation causes a backoff": Case(
        [scaled_job("a", jobs=(stuck_job("a1", generation=0),))],
        waiting=[NO_DEMANDS] * 2,
        levels={"a": 2},  # The stuck Job and the retry.
    ),
    "a Job that finished after the reading is assumed to have run a waiting build": Case(
        [scaled_job("a", finished=(job("a1", finished_at=NOW, succeeded=True),))],
        waiting=[NO_DEMANDS] * 2,
        levels={"a": 1},
    ),
    "a Job that finished before the reading has run no waiting build": Case(
        [scaled_job("a", finished=(job("a1", finished_at=NOW - 2, succeeded=True),))],
        waiting=[NO_DEMANDS],
        levels={"a": 1},
    ),
    "a Job whose pod has exited is replaced": Case(
        [scaled_job("a", jobs=(job("a1", ending=True, exited_at=NOW - 5),))],
        waiting=[NO_DEMANDS],
        levels={"a": 2},  # The spent Job, which KEDA still counts, and a Job for the build.
    ),
    "a Job that is ending is not replaced if an idle Job covers the build": Case(
        [scaled_job("a", jobs=(job("a1", ending=True), job("a2")))],
        waiting=[NO_DEMANDS],
        levels={"a": 1},
    ),
    "a build within one activation threshold goes to a ScaledJob without a threshold": Case(
        [scaled_job("a", {"activationTargetPipelinesQueueLength": "2"}), scaled_job("b", GO)],
        waiting=[NO_DEMANDS],
        levels={"a": 0, "b": 1},
    ),
    "a build that matches no ScaledJob starts no Job": Case(
        [scaled_job("a", GO)],
        waiting=["zip"],
        levels={"a": 0},
    ),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_each_waiting_build_goes_to_one_scaled_job(case):
    # The builds are older than the Jobs, which were created 100 s ago, but are not yet overdue.
    pool = pool_with(case.waiting, waited_seconds=200)

    levels = plan_levels(case.scaled_jobs, pool)

    assert levels == case.levels


@pytest.mark.parametrize(
    ("build", "keys", "expected_level"),
    [
        pytest.param(build_on("a1"), {}, 1, id="the agent is named after the pod"),
        pytest.param(build_on("own-name", host="a1"), {}, 1, id="the agent's host is the pod"),
        pytest.param(build_on("vm-7"), {}, 0, id="the agent is on another machine"),
        pytest.param(
            build_on("k8s-7"), {"agentNamePattern": "k8s-.*"}, 1, id="the pattern matches"
        ),
    ],
)
def test_a_build_in_progress_counts_for_the_scaled_job_of_its_agent(build, keys, expected_level):
    scaled_jobs = [scaled_job("a", GPU | keys, jobs=(job("a1"),)), scaled_job("b")]

    levels = plan_levels(scaled_jobs, pool_with(running=[build]))

    assert levels == {"a": expected_level, "b": 0}


def test_a_build_whose_job_has_finished_is_not_counted_twice():
    agents = scaled_job("a", finished=(job("a1", finished_at=NOW, succeeded=True),))
    pool = pool_with([NO_DEMANDS], running=[build_on("a1")])

    levels = plan_levels([agents], pool)

    # The finished Job ran the build that still shows as running, so only the waiting build counts.
    assert levels == {"a": 1}


@pytest.mark.parametrize(
    ("waited_seconds", "clusters_per_build"), [(0, 1), (120, 1), (121, 2), (241, 3)]
)
def test_one_more_cluster_starts_a_job_after_each_takeover_time(waited_seconds, clusters_per_build):
    # takeoverSeconds is 120 by default.
    build_count = 30
    scaled_jobs = [scaled_job("a", {"clusters": "east, West,north"}), scaled_job("b", GO)]
    pool = pool_with([NO_DEMANDS] * build_count, waited_seconds=waited_seconds)

    levels_per_cluster = [
        plan_levels(scaled_jobs, pool, cluster=cluster) for cluster in ("east", "west", "north")
    ]

    assert sum(levels["a"] for levels in levels_per_cluster) == build_count * clusters_per_build
    assert sum(levels["b"] for levels in levels_per_cluster) == 0


def test_a_worker_that_succeeded_after_the_reading_is_assumed_to_have_taken_a_message():
    queue = Reading(QueueId("", "q", None), NOW - 1, queued(3))
    succeeded_after_reading = job("w1", finished_at=NOW, succeeded=True)
    failed_after_reading = job("w2", finished_at=NOW)
    succeeded_before_reading = job("w3", finished_at=0, succeeded=True)
    workers = ScaledJob(
        Key("ci", "workers"),
        triggers={queue.id: (TriggerSettings(workers=True),)},
        has_workers=True,
        finished=(succeeded_after_reading, failed_after_reading, succeeded_before_reading),
    )

    levels = plan_levels([workers], queue)

    # Only the first worker has taken one of the 3 messages.
    assert levels == {"workers": 2}


@pytest.mark.parametrize(
    ("queued_ago", "assigned_ago", "builds_on_west", "expected_level"),
    [
        pytest.param(50, 5, [], 1, id="west has an agent coming"),
        pytest.param(50, 40, [], 2, id="the build was taken before west polled"),
        pytest.param(130, 5, [], 2, id="the takeover time has passed"),
        pytest.param(50, 5, [1], 2, id="west's agent has taken another of east's builds"),
    ],
)
def test_a_cluster_whose_agent_took_another_clusters_build_leaves_one_build_to_that_cluster(
    queued_ago, assigned_ago, builds_on_west, expected_level
):
    # East ranks first for builds 1 and 3, and west for build 2. East's agent runs build 2, and
    # build 3 waits. East's level is 1 if it leaves build 3 to west, and otherwise 2.
    times = {"queued_at": NOW - queued_ago, "assigned_at": NOW - assigned_ago}
    running = [RunningBuild(2, Needs(), "a1", **times)]
    running += [RunningBuild(build_id, Needs(), "w", **times) for build_id in builds_on_west]
    waiting = group_by_needs([(Needs(), WaitingBuild(queued_at=NOW - 45, id=3))])
    pool = Reading(POOL, NOW, waiting, tuple(running))
    east = scaled_job("a", {"clusters": "east,west"}, jobs=(job("a1"),))

    levels = plan_levels([east], pool, cluster="east")

    assert levels == {"a": expected_level}


def test_a_job_that_is_expected_but_not_visible_covers_a_build():
    cheap = scaled_job("a")
    expensive = scaled_job("b", GPU)
    one_expected_job = Expectations(totals=((1, NOW + 1),))
    memory = Memory({expensive.key: ScaledJobMemory(expectations=one_expected_job)})

    levels = plan_levels([cheap, expensive], pool_with([NO_DEMANDS]), memory)

    assert levels == {"a": 0, "b": 1}


def test_an_idle_agent_that_azure_lists_for_a_build_beats_a_trigger_that_names_the_demand():
    catch_all = scaled_job("a", jobs=(job("a1"),))
    names_the_demand = scaled_job("b", GPU)
    agents_listed_for_build = frozenset(["a1"])
    needs = Needs(parse_demands(["gpu"]), agents_listed_for_build)
    waiting = group_by_needs([(needs, WaitingBuild(queued_at=0, id=1))])
    pool = Reading(POOL, NOW, waiting, agents=(Agent(1, "a1"),), agents_at=NOW)

    levels = plan_levels([catch_all, names_the_demand], pool)

    assert levels == {"a": 1, "b": 0}


def test_a_plan_is_repeatable_and_does_not_change_its_arguments():
    size = {JOBS: ONE}
    jobs = (job("a1"), stuck_job("a2"), job("a3"))
    scaled_jobs = (
        scaled_job("a", {"share": "root"}, size=size, jobs=jobs),
        scaled_job("b", {"share": "root"}, size=size),
    )
    policy = Policy(budgets={"root": Share("root", limit={JOBS: 4 * ONE})})
    waiting_by_time = {NOW: [NO_DEMANDS, "go", "go"], NOW + 100: ["go"], NOW + 200: []}
    memory = Memory()

    for now, waiting in waiting_by_time.items():
        builds = pool_with(waiting, running=[build_on("a1")])
        pool = Reading(POOL, now, builds.waiting, builds.running, (Agent(1, "a3"),), agents_at=now)
        arguments = (Snapshot(now, scaled_jobs, {POOL: pool}, policy), memory)
        original_arguments = copy.deepcopy(arguments)

        first_result = plan(*arguments)
        second_result = plan(*arguments)

        assert arguments == original_arguments
        assert second_result == first_result
        _, memory = first_result


@pytest.mark.parametrize(
    ("exited_at", "expects_strike"),
    [
        pytest.param(NOW - 5, True, id="the pool was read after the exit"),
        pytest.param(NOW, False, id="the pool has not been read since the exit"),
    ],
)
def test_an_agent_that_exits_without_being_seen_is_not_replaced_at_once(exited_at, expects_strike):
    agents = scaled_job("a", jobs=(job("a1", ending=True, exited_at=exited_at),))
    pool = pool_with([NO_DEMANDS], waited_seconds=1000)
    # An early plan shows that the pool was watched, and the build waited, while the Job ran.
    early_reading = Reading(POOL, 1, pool.waiting)
    _, memory = plan(Snapshot(1, (), {POOL: early_reading}), Memory())

    group_plan, memory = plan(Snapshot(NOW, (agents,), {POOL: pool}), memory)

    assert group_plan.scaled_jobs[agents.key].decision.level == 0
    has_strike = memory.scaled_jobs[agents.key].strikes is not None
    assert has_strike == expects_strike
