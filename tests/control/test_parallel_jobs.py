"""Jobs follow the organization's parallel jobs, and keep those in use."""

from dataclasses import replace
from statistics import mean

import pytest

from tests.simulation.azure import URL
from tests.simulation.workload import Program, ScaledJob
from tests.support.simulations import waits

PROGRAM = Program(node_seconds=(80, 80), register_seconds=(10, 10), work_seconds=(120, 1200))
LONG = replace(PROGRAM, work_seconds=(9000, 9000))


@pytest.fixture
def limited(simulate):
    def start(*scaled_jobs, count=4, ahead="0", seed=0, **config):
        entry = {"parallelJobs": str(count), "startAhead": ahead}
        sim = simulate(*scaled_jobs, config={"organizations": {URL: entry}, **config}, seed=seed)
        sim.organization.parallel_jobs = count
        return sim

    return start


def kind(name, program=LONG, **keys):
    return ScaledJob(name, {"demands": name, **keys}, replace(program, has=[name]))


def usage(sim, count):
    """While builds wait, from the moment at which they are queued."""
    pool, used, jobs = sim.organization.pool, [], []
    while pool.waiting:
        used.append((len(pool.requests) - len(pool.waiting)) / count)
        jobs.append(sum(sim.counts()))
        sim.run(5)
    return sum(used) / len(used), jobs


@pytest.mark.parametrize("seed", range(8))
def test_nearly_all_stay_in_use_with_few_jobs(limited, seed):
    sim = limited(ScaledJob("agents", {}, PROGRAM), count=25, ahead=None, seed=seed)
    sim.queue(count=200)
    used, jobs = usage(sim, 25)
    assert used >= 0.95
    # The first Jobs start before any duration is known, and the first builds to end are short ones.
    assert max(jobs) <= 60
    assert max(jobs[len(jobs) // 2 :]) <= 40
    assert sim.totals() == [200]


def test_without_the_setting_jobs_rise_to_the_maximum(simulate):
    sim = simulate(ScaledJob("agents", {}, PROGRAM))
    sim.organization.parallel_jobs = 25
    sim.queue(count=200)
    assert sim.run(60).counts() == [100]


def test_short_builds_get_as_many_more_jobs_as_they_need(limited):
    sim = limited(
        ScaledJob("agents", {}, replace(PROGRAM, work_seconds=(30, 90))), count=10, ahead=None
    )
    sim.queue(count=1000)
    assert usage(sim, 10)[0] >= 0.9


def test_builds_of_seconds_keep_the_parallel_jobs_in_use_with_few_jobs(limited):
    program = Program(node_seconds=(2, 2), work_seconds=(8, 8))
    sim = limited(ScaledJob("agents", {}, program, interval=1), count=5, ahead=None)
    builds = sim.queue(count=60)

    most_jobs = 0
    while not all(build.result for build in builds) and sim.elapsed < 600:
        most_jobs = max(most_jobs, *sim.run(0.5).counts())

    seconds_of_work = 60 * 8
    assert seconds_of_work / (5 * sim.elapsed) >= 0.9
    assert most_jobs <= 15


@pytest.mark.parametrize(
    ("parallel_jobs", "builds", "build_seconds", "node_seconds"),
    [
        (1, 30, 10, 240),
        (2, 50, 20, 300),
        (5, 100, 30, 300),
        (10, 100, 60, 300),
        (10, 100, 600, 300),
        (2, 50, 20, 600),
    ],
)
def test_stating_the_limit_adds_at_most_one_start_and_one_poll_to_the_mean_wait(
    simulate, parallel_jobs, builds, build_seconds, node_seconds
):
    program = Program(node_seconds=(node_seconds, node_seconds), register_seconds=(15, 15))

    def mean_wait(config):
        sim = simulate(ScaledJob("agents", {}, program), config=config)
        sim.organization.parallel_jobs = parallel_jobs
        queued = sim.run(10).queue(count=builds, seconds=build_seconds)
        sim.run_until(lambda: queued[-1].agent, 4 * 3600, step=60)
        return mean(waits(queued))

    without_limit = mean_wait(None)
    with_limit = mean_wait({"organizations": {URL: {"parallelJobs": str(parallel_jobs)}}})

    assert with_limit <= without_limit + (node_seconds + 15) + 30 < 4 * 3600


def test_builds_on_vms_and_in_other_pools_count_and_public_ones_do_not(limited):
    sim = limited(ScaledJob("a", {}, LONG), ScaledJob("b", {"poolName": "second"}, LONG), count=6)
    pool = sim.organization.pool
    for public in (False, False, True):
        pool.start(sim.queue(public=public), pool.register(f"vm{len(pool.agents)}"))
    sim.run(40).queue(pool="second")
    sim.run(200).queue(count=9)
    assert sim.run(200).counts() == [3, 1]
    assert "6 builds deferred" in sim.notes(sim.scaled_jobs[0])
    assert "older builds will take all of the organization's parallel jobs" in sim.explain("13")
    sim.queue(count=2, public=True)
    assert sim.run(200).counts() == [5, 1]


def test_builds_in_a_scaled_objects_pool_count(limited):
    sim = limited(ScaledJob("agents", {}, LONG))
    other = sim.organization.named("second")
    for name in "abc":
        other.start(sim.queue(pool="second"), other.register(name))
    (metadata,) = ScaledJob("", {"poolName": "second"}).triggers(resolved=True)
    sim.run(15).spawn(sim.scaler.metric(sim.scaler.calls.of("ci", "deployed", metadata)))
    sim.queue(count=9)
    assert sim.run(30).counts() == [1]


def test_warm_agents_are_not_charged(limited):
    sim = limited(kind("a"), kind("b", warmJobs=5))
    sim.run(200).queue("a", count=9)
    assert sim.run(200).counts() == [4, 5]


def test_the_oldest_builds_come_first_and_start_ahead_is_added(limited):
    sim = limited(kind("a"), kind("b"), ahead="2")
    for demand in "babbbbaaaa":
        sim.run(0.01).queue(demand)
    assert sim.run(600).counts() == [1, 5]


@pytest.mark.parametrize("why", ["unmatched", "maximum", "paused", "budget", "failing", "no node"])
def test_old_builds_that_can_get_no_job_use_none_of_it(limited, why):
    faults = {"failing": "exit", "no node": "node"}
    old = kind(
        "old",
        replace(LONG, fault=faults.get(why)),
        **({"share": "root"} if why == "budget" else {}),
    )
    old.maximum, old.paused = {"maximum": 0}.get(why, 100), why == "paused"
    sim = limited(old, kind("new"), budgets={"root": {"resources": {"jobs": "1"}}})
    sim.queue("other" if why == "unmatched" else "old", count=20)
    builds = sim.run(1).queue("new", count=9)
    sim.run(360)
    assert sum(bool(build.agent) for build in builds) == (3 if why == "budget" else 4)
    assert len(sim.unfinished(old)) <= 4


def test_deferred_builds_leave_their_budget_to_others(limited):
    workers = ScaledJob("workers", {"share": "root"}, LONG, queue="orders")
    sim = limited(kind("a", share="root"), workers, budgets={"root": {"resources": {"jobs": "20"}}})
    sim.queue("a", count=50)
    sim.run(5).send(workers, 50)
    assert sim.run(300).counts() == [4, 16]


def test_a_threshold_above_the_parallel_jobs_strands_nothing(limited):
    sim = limited(kind("a", activationTargetPipelinesQueueLength=6))
    sim.queue("a", count=9)
    assert sim.run(200).counts() == [4]


@pytest.mark.parametrize("per_job", [2, 5])
def test_several_builds_to_a_job_leave_no_parallel_job_unused(limited, per_job):
    sim = limited(kind("a", targetPipelinesQueueLength=per_job), kind("b"), count=10)
    sim.queue("a", count=3 * per_job)
    sim.run(1).queue("b", count=50)
    assert sim.run(300).counts() == [3, 7]
    sim = limited(kind("a", targetPipelinesQueueLength=per_job), count=10)
    sim.queue("a", count=200)
    assert sim.run(300).counts() == [10]


def test_one_late_scaled_job_holds_up_no_other_late_one(limited):
    old, new = kind("old"), kind("new")
    old.suspend = new.suspend = True
    sim = limited(old, new)
    sim.queue("old", count=30)
    sim.run(400).queue("new")
    sim.run(31)
    new.suspend = False
    builds = sim.run(300).queue("new", count=20)
    sim.run(300)
    assert sum(bool(build.agent) for build in builds) >= 2
