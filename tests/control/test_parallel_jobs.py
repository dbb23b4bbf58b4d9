"""Tests the `parallelJobs` setting in the simulation.

Azure runs no more builds at once than the organization has parallel jobs. With the setting, the
scaler should start few Jobs beyond that number, but enough that no parallel job stays unused.
"""

from dataclasses import replace
from statistics import mean

import pytest

from tests.simulation import fault_stories
from tests.simulation.azure import URL
from tests.simulation.workload import Program, ScaledJob
from tests.support.simulations import waits

HOUR = 3600
AGENT = Program(node_seconds=(80, 80), register_seconds=(10, 10), work_seconds=(120, 1200))
LONG_BUILDS = replace(AGENT, work_seconds=(9000, 9000))


@pytest.fixture
def simulate_with_limit(simulate):
    """Start a simulation in which Azure and the config file have the same number of parallel jobs.

    By default no Job starts ahead, which makes the numbers of Jobs exact. With `start_ahead=None`
    the scaler works out itself how many Jobs to start ahead.
    """

    def start(*scaled_jobs, parallel_jobs=4, start_ahead="0", seed=0, **other_sections):
        limit = {"parallelJobs": str(parallel_jobs), "startAhead": start_ahead}
        config = {"organizations": {URL: limit}, **other_sections}
        sim = simulate(*scaled_jobs, config=config, seed=seed)
        sim.organization.parallel_jobs = parallel_jobs
        return sim

    return start


def agents_for(demand, program=LONG_BUILDS, **keys):
    """Return a ScaledJob that is named after the one demand whose builds it runs."""
    return ScaledJob(demand, {"demands": demand, **keys}, replace(program, capabilities=[demand]))


def budget_of_jobs(count):
    return {"root": {"resources": {"jobs": str(count)}}}


def count_with_agent(builds):
    return sum(bool(build.agent) for build in builds)


def run_until_no_build_waits(sim):
    """Return the mean fraction of parallel jobs in use, and the number of Jobs at every 5 s."""
    pool = sim.organization.pool
    fractions_in_use = []
    job_counts = []
    while pool.waiting:
        running_builds = len(pool.requests) - len(pool.waiting)
        fractions_in_use.append(running_builds / sim.organization.parallel_jobs)
        job_counts.append(sum(sim.unfinished_counts()))
        sim.run(5)
    return mean(fractions_in_use), job_counts


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(8))
def test_nearly_all_parallel_jobs_stay_in_use_with_few_jobs(simulate_with_limit, seed):
    agents = ScaledJob("agents", {}, AGENT)
    sim = simulate_with_limit(agents, parallel_jobs=25, start_ahead=None, seed=seed)
    sim.queue(count=200)

    fraction_in_use, job_counts = run_until_no_build_waits(sim)

    assert fraction_in_use >= 0.95
    # There are more Jobs at first, because the first Jobs start before any duration is known, and
    # because the first builds to end are short ones.
    second_half = job_counts[len(job_counts) // 2 :]
    assert max(job_counts) <= 60
    assert max(second_half) <= 40
    assert sim.created_counts() == [200]


def test_without_the_setting_the_jobs_rise_to_max_replica_count(simulate):
    sim = simulate(ScaledJob("agents", {}, AGENT, maximum=100))
    sim.organization.parallel_jobs = 25

    sim.queue(count=200)
    sim.run(60)

    assert sim.unfinished_counts() == [100]


@pytest.mark.slow
def test_builds_that_are_shorter_than_a_start_keep_the_parallel_jobs_in_use(simulate_with_limit):
    agents = ScaledJob("agents", {}, replace(AGENT, work_seconds=(30, 90)))
    sim = simulate_with_limit(agents, parallel_jobs=10, start_ahead=None)
    sim.queue(count=1000)

    fraction_in_use, _ = run_until_no_build_waits(sim)

    assert fraction_in_use >= 0.9


def test_builds_of_a_few_seconds_keep_the_parallel_jobs_in_use_with_few_jobs(simulate_with_limit):
    program = Program(node_seconds=(2, 2), work_seconds=(8, 8))
    agents = ScaledJob("agents", {}, program, interval=1)
    sim = simulate_with_limit(agents, parallel_jobs=5, start_ahead=None)
    builds = sim.queue(count=60)

    most_jobs = 0
    while not all(build.result for build in builds) and sim.elapsed < 600:
        sim.run(0.5)
        most_jobs = max(most_jobs, *sim.unfinished_counts())

    seconds_of_work = 60 * 8
    seconds_available = 5 * sim.elapsed
    assert seconds_of_work / seconds_available >= 0.9
    assert most_jobs <= 15


@pytest.mark.slow
@pytest.mark.parametrize(
    ("parallel_jobs", "build_count", "build_seconds", "node_seconds"),
    [
        (1, 30, 10, 240),
        (2, 50, 20, 300),
        (5, 100, 30, 300),
        (10, 100, 60, 300),
        (10, 100, 600, 300),
        (2, 50, 20, 600),
    ],
)
def test_the_setting_adds_at_most_one_start_and_one_poll_to_the_mean_wait(
    simulate, parallel_jobs, build_count, build_seconds, node_seconds
):
    start_seconds = node_seconds + 15
    polling_interval = 30
    longest_run = 4 * HOUR

    def mean_wait(*, is_configured):
        _, builds = fault_stories.parallel_jobs_are_scarce(
            simulate,
            is_configured=is_configured,
            parallel_jobs=parallel_jobs,
            build_count=build_count,
            build_seconds=build_seconds,
            node_seconds=node_seconds,
        )
        return mean(waits(builds))

    without_setting = mean_wait(is_configured=False)
    with_setting = mean_wait(is_configured=True)

    allowed_wait = without_setting + start_seconds + polling_interval
    assert with_setting <= allowed_wait
    # A build that never got an agent has an infinite wait, which would allow anything.
    assert allowed_wait < longest_run


def test_builds_on_vms_and_in_other_pools_use_parallel_jobs_but_public_builds_do_not(
    simulate_with_limit,
):
    agents = ScaledJob("a", {}, LONG_BUILDS)
    second_pool_agents = ScaledJob("b", {"poolName": "second"}, LONG_BUILDS)
    sim = simulate_with_limit(agents, second_pool_agents, parallel_jobs=6)
    pool = sim.organization.pool
    for public in (False, False, True):
        build = sim.queue(public=public)
        vm_agent = pool.register(f"vm{len(pool.agents)}")
        pool.start(build, vm_agent)
    sim.run(40)
    sim.queue(pool="second")
    sim.run(200)

    # Two builds on VMs and one in the second pool leave 3 of the 6 parallel jobs for 9 new builds.
    sim.queue(count=9)
    sim.run(200)

    assert sim.unfinished_counts() == [3, 1]
    assert "6 builds deferred" in sim.notes(agents)
    explanation = sim.explain("13")  # This is the id of the newest build.
    assert "older builds will take all of the organization's parallel jobs" in explanation

    sim.queue(count=2, public=True)
    sim.run(200)

    assert sim.unfinished_counts() == [5, 1]


def test_builds_in_the_pool_of_a_scaled_object_use_parallel_jobs(simulate_with_limit):
    sim = simulate_with_limit(ScaledJob("agents", {}, LONG_BUILDS), parallel_jobs=4)
    second_pool = sim.organization.named("second")
    for agent_name in ("a", "b", "c"):
        second_pool.start(sim.queue(pool="second"), second_pool.register(agent_name))
    sim.run(15)

    # KEDA polls a trigger of the second pool for an object that is not a ScaledJob.
    (metadata,) = ScaledJob("", {"poolName": "second"}).triggers(resolved=True)
    call = sim.scaler.calls.of("ci", "deployed", metadata)
    sim.spawn(sim.scaler.metric(call))
    sim.queue(count=9)
    sim.run(30)

    # The second pool uses 3 of the 4 parallel jobs.
    assert sim.unfinished_counts() == [1]


def test_warm_agents_use_no_parallel_jobs(simulate_with_limit):
    sim = simulate_with_limit(agents_for("a"), agents_for("b", warmJobs=5), parallel_jobs=4)
    sim.run(200)

    sim.queue("a", count=9)
    sim.run(200)

    assert sim.unfinished_counts() == [4, 5]


def test_the_oldest_builds_get_the_free_parallel_jobs_plus_start_ahead(simulate_with_limit):
    sim = simulate_with_limit(agents_for("a"), agents_for("b"), parallel_jobs=4, start_ahead="2")

    for demand in "babbbbaaaa":
        sim.run(0.01)
        sim.queue(demand)
    sim.run(600)

    # The oldest 4 + 2 builds are "babbbb".
    assert sim.unfinished_counts() == [1, 5]


@pytest.mark.parametrize(
    ("old_demand", "changes", "new_builds_running"),
    [
        pytest.param("other", {}, 4, id="no ScaledJob matches"),
        pytest.param("old", {"maximum": 0}, 4, id="maxReplicaCount is 0"),
        pytest.param("old", {"paused": True}, 4, id="paused"),
        # The budget admits 1 Job, whose build uses 1 of the 4 parallel jobs.
        pytest.param("old", {"keys": {"demands": "old", "share": "root"}}, 3, id="budget is full"),
        pytest.param(
            "old",
            {"program": replace(LONG_BUILDS, capabilities=["old"], fault="exit")},
            4,
            id="Jobs fail",
        ),
        pytest.param(
            "old",
            {"program": replace(LONG_BUILDS, capabilities=["old"], fault="node")},
            4,
            id="no node",
        ),
    ],
)
def test_old_builds_that_cannot_get_an_agent_do_not_hold_up_new_builds(
    simulate_with_limit, old_demand, changes, new_builds_running
):
    old = replace(agents_for("old"), **changes)
    sim = simulate_with_limit(old, agents_for("new"), parallel_jobs=4, budgets=budget_of_jobs(1))
    sim.queue(old_demand, count=20)
    sim.run(1)

    new_builds = sim.queue("new", count=9)
    sim.run(360)

    assert count_with_agent(new_builds) == new_builds_running
    assert len(sim.unfinished(old)) <= 4


def test_deferred_builds_leave_their_part_of_a_budget_to_other_scaled_jobs(simulate_with_limit):
    agents = agents_for("a", share="root")
    workers = ScaledJob("workers", {"share": "root"}, LONG_BUILDS, queue="orders")
    sim = simulate_with_limit(agents, workers, parallel_jobs=4, budgets=budget_of_jobs(20))

    sim.queue("a", count=50)
    sim.run(5)
    sim.send(workers, 50)
    sim.run(300)

    assert sim.unfinished_counts() == [4, 16]


def test_an_activation_threshold_above_the_parallel_jobs_still_starts_jobs(simulate_with_limit):
    agents = agents_for("a", activationTargetPipelinesQueueLength=6)
    sim = simulate_with_limit(agents, parallel_jobs=4)

    sim.queue("a", count=9)
    sim.run(200)

    assert sim.unfinished_counts() == [4]


@pytest.mark.parametrize("builds_per_job", [2, 5])
def test_a_job_that_is_started_for_several_builds_uses_one_parallel_job(
    simulate_with_limit, builds_per_job
):
    agents = agents_for("a", targetPipelinesQueueLength=builds_per_job)
    sim = simulate_with_limit(agents, agents_for("b"), parallel_jobs=10)

    sim.queue("a", count=3 * builds_per_job)
    sim.run(1)
    sim.queue("b", count=50)
    sim.run(300)

    assert sim.unfinished_counts() == [3, 7]


@pytest.mark.parametrize("builds_per_job", [2, 5])
def test_jobs_that_are_started_for_several_builds_fill_all_parallel_jobs(
    simulate_with_limit, builds_per_job
):
    agents = agents_for("a", targetPipelinesQueueLength=builds_per_job)
    sim = simulate_with_limit(agents, parallel_jobs=10)

    sim.queue("a", count=200)
    sim.run(300)

    assert sim.unfinished_counts() == [10]


def test_two_scaled_jobs_whose_jobs_are_late_do_not_hold_each_other_up(simulate_with_limit):
    # A suspended Job never starts, so each ScaledJob gets a Job that is late.
    old = replace(agents_for("old"), suspend=True)
    new = replace(agents_for("new"), suspend=True)
    sim = simulate_with_limit(old, new)
    sim.queue("old", count=30)
    sim.run(400)
    sim.queue("new")
    sim.run(31)

    # The Job that `new` already has stays suspended, but its later Jobs start.
    new.suspend = False
    sim.run(300)
    builds = sim.queue("new", count=20)
    sim.run(300)

    assert count_with_agent(builds) >= 2
