"""The next stage does not always come, and then its spares must cost little.

Each story names the most Jobs that may go unused, and the time after which they must be gone.
"""

from dataclasses import replace

import pytest

from tests.simulation.azure import URL
from tests.simulation.runs import Stage
from tests.support.next_stage import (
    BUILD,
    BUILD_ENDS_SOON_SECONDS,
    HOUR,
    MINUTE,
    REMOVAL_SECONDS,
    START_SECONDS,
    TEST_JOBS,
    TESTS,
    agents_with,
    highest_during,
    teach,
    unused_jobs,
    warm_count,
)

pytestmark = pytest.mark.slow

ONE_STAGE_OF_SPARES = TEST_JOBS
SET_UP_THEN_GPU = (Stage("set-up", seconds=4, demands=["linux"]), replace(TESTS, demands=["gpu"]))


@pytest.fixture
def cpu_and_gpu(simulate):
    """Provide a function that starts two ScaledJobs, and lets the scaler learn `SET_UP_THEN_GPU`."""

    def start(config=None, **cpu_keys):
        cpu = agents_with("cpu", demands="linux", **cpu_keys)
        gpu = agents_with("gpu", demands="gpu")
        sim = simulate(cpu, gpu, config=config)
        teach(sim, *SET_UP_THEN_GPU)
        return sim, cpu, gpu

    return start


@pytest.fixture
def sim(simulate):
    """Provide a simulation whose scaler has learnt that the tests follow the build."""
    sim = simulate(agents_with())
    teach(sim, BUILD, TESTS)
    return sim


def test_a_failed_run_costs_one_stage_of_spares_until_the_idle_timeout(sim):
    sim.finish_run(replace(BUILD, fails=True), TESTS)

    sim.run(REMOVAL_SECONDS)

    assert len(unused_jobs(sim)) == ONE_STAGE_OF_SPARES
    assert sim.unfinished_counts() == [0]
    assert sim.agents() == []


def test_without_an_idle_timeout_the_unused_spares_stay_and_serve_the_next_run(simulate):
    sim = simulate(agents_with(idleTimeoutSeconds=""))
    teach(sim, BUILD, TESTS)

    for _ in range(2):
        sim.finish_run(replace(BUILD, fails=True), TESTS)
        sim.run(REMOVAL_SECONDS)

    assert sim.unfinished_counts() == [ONE_STAGE_OF_SPARES]


@pytest.mark.parametrize(
    ("cancelled_after", "spare_jobs"),
    [
        pytest.param(3 * MINUTE, 0, id="early in the build"),
        pytest.param(BUILD_ENDS_SOON_SECONDS, ONE_STAGE_OF_SPARES, id="while the spares start"),
    ],
)
def test_a_cancelled_run_costs_at_most_one_stage_of_spares_until_the_idle_timeout(
    sim, cancelled_after, spare_jobs
):
    run = sim.start_run(BUILD, TESTS)
    sim.run(cancelled_after)

    run.cancel()
    sim.run(START_SECONDS + REMOVAL_SECONDS)

    assert len(unused_jobs(sim)) == spare_jobs
    assert sim.unfinished_counts() == [0]


def test_runs_that_fail_early_do_not_make_the_spares_of_later_runs_start_early(sim):
    teach(sim, Stage("build", seconds=30, fails=True), TESTS, runs=2)

    run = sim.start_run(BUILD, TESTS)
    sim.run(4 * MINUTE)
    assert unused_jobs(sim) == []

    sim.run(10 * MINUTE)
    assert warm_count(run) == TEST_JOBS


def test_a_new_approval_costs_one_stage_of_spares_however_long_it_takes(sim):
    run = sim.start_run(BUILD, replace(TESTS, needs_approval=True))
    sim.run(2 * MINUTE + BUILD.seconds + REMOVAL_SECONDS)
    assert sim.unfinished_counts() == [0]

    # The scaler has forgotten the run long before this hour is over, so days would change nothing.
    sim.run(HOUR)
    run.approve()
    sim.run(10 * MINUTE)

    assert run.has_ended
    assert len(unused_jobs(sim)) == ONE_STAGE_OF_SPARES


def test_a_stage_that_always_waits_for_an_approval_gets_no_spares(simulate):
    sim = simulate(agents_with())

    for _ in range(5):
        run = sim.start_run(BUILD, replace(TESTS, needs_approval=True))
        # The build ends after at most 7 minutes, and someone approves soon after that.
        sim.run(8 * MINUTE)
        run.approve()
        sim.run(5 * MINUTE)

    assert warm_count(run) == 0
    assert unused_jobs(sim) == []


def test_a_build_that_hangs_keeps_one_stage_of_spares_for_twice_its_usual_time(sim):
    sim.start_run(replace(BUILD, seconds=100 * HOUR), TESTS)

    sim.run(2 * MINUTE + 2 * BUILD.seconds + REMOVAL_SECONDS)
    assert sim.unfinished_counts() == [1]

    sim.run(20 * MINUTE)
    assert len(unused_jobs(sim)) == ONE_STAGE_OF_SPARES


def test_a_build_that_once_hung_until_its_timeout_does_not_keep_later_spares_for_as_long(sim):
    sim.finish_run(replace(BUILD, seconds=30 * MINUTE, fails=True), TESTS)

    sim.start_run(replace(BUILD, seconds=100 * HOUR), TESTS)
    sim.run(2 * MINUTE + 2 * BUILD.seconds + REMOVAL_SECONDS)

    assert sim.unfinished_counts() == [1]


def test_a_pipeline_whose_shape_changes_is_learnt_again_once_half_of_its_runs_are_new(simulate):
    sim = simulate(agents_with())
    build = Stage("build", seconds=2 * MINUTE)
    tests = Stage("test", seconds=30, jobs=TEST_JOBS)
    teach(sim, build, tests, runs=4)
    new_test_jobs = 2

    # The scaler goes by the median of at most 20 runs, so this never takes more than 10 runs.
    runs_to_learn_again = 4
    for _ in range(runs_to_learn_again):
        sim.finish_run(build, replace(tests, jobs=new_test_jobs))
        sim.run(REMOVAL_SECONDS)
    wasted_while_learning = len(unused_jobs(sim))
    (run,) = teach(sim, build, replace(tests, jobs=new_test_jobs), runs=1)

    assert 0 < wasted_while_learning <= runs_to_learn_again * (TEST_JOBS - new_test_jobs)
    assert len(unused_jobs(sim)) == wasted_while_learning
    assert warm_count(run) == new_test_jobs


def test_one_unusual_run_with_many_followers_does_not_raise_the_spares(sim):
    teach(sim, BUILD, replace(TESTS, jobs=60), runs=1)

    (run,) = teach(sim, BUILD, TESTS, runs=1)

    assert warm_count(run) == TEST_JOBS
    assert unused_jobs(sim) == []


@pytest.mark.parametrize("first_stage_seconds", [4, 5 * MINUTE])
def test_two_hundred_runs_behind_a_full_budget_want_spares_only_for_builds_that_have_a_job(
    simulate, first_stage_seconds
):
    budget_jobs = 16
    agents = agents_with(share="root")
    agents.maximum = 5000
    sim = simulate(agents, config={"budgets": {"root": {"resources": {"jobs": str(budget_jobs)}}}})
    first_stage = Stage("build", first_stage_seconds)
    teach(sim, first_stage, TESTS)

    runs = [sim.start_run(first_stage, TESTS) for _ in range(200)]
    most_spares = highest_during(sim, 8 * MINUTE, lambda: sim.decision(agents).next_stage_spares)
    assert most_spares <= budget_jobs * TEST_JOBS
    assert sim.unfinished_counts()[0] <= budget_jobs

    for run in runs:
        run.cancel()
    sim.run(START_SECONDS + REMOVAL_SECONDS)
    assert len(unused_jobs(sim)) <= budget_jobs
    assert sim.unfinished_counts() == [0]


def test_runs_that_wait_for_another_scaled_jobs_full_budget_start_no_gpu_agents(cpu_and_gpu):
    budgets = {"root": {"resources": {"jobs": "1"}}}
    sim, _, _ = cpu_and_gpu({"budgets": budgets}, share="root")
    sim.queue("linux", seconds=100 * HOUR)
    sim.run(3 * MINUTE)

    for _ in range(200):
        sim.start_run(*SET_UP_THEN_GPU)
    sim.run(5 * MINUTE)

    assert unused_jobs(sim) == []


def test_a_set_up_job_whose_pod_never_starts_keeps_gpu_spares_for_a_bounded_time(cpu_and_gpu):
    sim, cpu, gpu = cpu_and_gpu()
    gpu_jobs_before = len(sim.created(gpu))

    cpu.program = replace(cpu.program, fault="image")
    sim.start_run(*SET_UP_THEN_GPU)
    sim.run(30 * MINUTE)
    most_gpu_jobs_later = highest_during(sim, 30 * MINUTE, lambda: len(sim.unfinished(gpu)))

    assert most_gpu_jobs_later == 0
    assert len(sim.created(gpu)) - gpu_jobs_before <= ONE_STAGE_OF_SPARES


def test_builds_that_wait_for_a_parallel_job_beside_idle_agents_start_no_gpu_agents(cpu_and_gpu):
    sim, _, _ = cpu_and_gpu()

    # Builds of other pools use all parallel jobs, and the scaler has not been told of any limit.
    sim.organization.parallel_jobs = 0
    sim.start_run(*SET_UP_THEN_GPU)
    sim.run(30 + START_SECONDS + REMOVAL_SECONDS)

    assert sim.unfinished_counts() == [1, 0]


def test_an_idle_agent_that_cannot_run_the_set_up_job_does_not_keep_its_spares_back(cpu_and_gpu):
    sim, cpu, gpu = cpu_and_gpu(warmJobs=1, warmStrategy="absorb")
    healthy_program = cpu.program
    cpu.program = replace(healthy_program, capabilities=[])
    # This build uses up the warm agent, and the next warm agent lacks the capability.
    sim.queue("linux", seconds=10)
    sim.run(5 * MINUTE)
    cpu.program = healthy_program

    run = sim.start_run(*SET_UP_THEN_GPU)
    sim.run(START_SECONDS)

    assert run.builds["set-up"][0].agent is None
    assert sim.decision(gpu).next_stage_spares == TEST_JOBS


def queue_a_backlog_during_a_run(sim):
    """Start a run, queue 20 long builds beside it, and go on until the run's spares would be due."""
    sim.start_run(BUILD, TESTS)
    sim.run(3 * MINUTE)
    sim.queue(count=20, seconds=HOUR)
    sim.run(BUILD_ENDS_SOON_SECONDS - 3 * MINUTE)


def test_no_spares_are_wanted_while_waiting_builds_lack_a_job_and_would_take_them(simulate):
    agents = agents_with()
    agents.maximum = 14
    sim = simulate(agents)
    teach(sim, BUILD, TESTS)

    queue_a_backlog_during_a_run(sim)

    assert sim.decision(agents).next_stage_spares == 0


def test_no_spares_are_wanted_while_builds_wait_for_a_parallel_job_and_would_take_them(simulate):
    agents = agents_with()
    limit = {"parallelJobs": "12", "startAhead": "0"}
    sim = simulate(agents, config={"organizations": {URL: limit}})
    sim.organization.parallel_jobs = 12
    teach(sim, BUILD, TESTS)

    queue_a_backlog_during_a_run(sim)

    assert sim.decision(agents).next_stage_spares == 0


def test_a_set_up_job_that_waits_for_a_paused_scaled_job_starts_no_gpu_agents(cpu_and_gpu):
    sim, cpu, _ = cpu_and_gpu()
    sim.pause(cpu)

    sim.start_run(*SET_UP_THEN_GPU)
    sim.run(3 * MINUTE)

    assert unused_jobs(sim) == []


def test_set_up_jobs_that_are_deferred_for_a_parallel_job_start_no_gpu_agents(cpu_and_gpu):
    config = {"organizations": {URL: {"parallelJobs": "12", "startAhead": "0"}}}
    sim, cpu, gpu = cpu_and_gpu(config, warmJobs=1)
    sim.organization.parallel_jobs = 12
    sim.queue("gpu", count=12, seconds=HOUR)
    sim.run(3 * MINUTE)

    # The new warm Jobs are starting, but not for these builds.
    sim.edit(cpu, keys=cpu.keys | {"warmJobs": 5})
    for _ in range(3):
        sim.start_run(*SET_UP_THEN_GPU)
    sim.run(MINUTE)

    assert sim.decision(gpu).next_stage_spares == 0


def test_a_run_that_is_cancelled_while_it_waits_does_not_disturb_the_rule(cpu_and_gpu):
    sim, _, _ = cpu_and_gpu()
    run = sim.start_run(*SET_UP_THEN_GPU)
    sim.run(40)

    run.cancel()
    sim.run(START_SECONDS + REMOVAL_SECONDS)

    assert "has failed" not in sim.explain()
    assert len(unused_jobs(sim)) == 1 + ONE_STAGE_OF_SPARES
    assert sim.unfinished_counts() == [0, 0]
