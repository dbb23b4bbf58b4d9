"""With `prewarmNextStage`, the agents for a pipeline's next stage start before it is queued.

These stories cover pipelines of several shapes, and what the scaler reports about the spares. Other
settings, the limits on waste and the stored data each have a file of their own beside this one.
"""

from dataclasses import replace

import pytest
from prometheus_client.parser import text_string_to_metric_families

from scaler.api.metrics import render_metrics
from scaler.failure import ErrorKind, Failure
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
    teach,
    unused_jobs,
    warm_count,
)
from tests.support.simulations import waits

pytestmark = pytest.mark.slow

SET_UP = Stage("set-up", seconds=4)


def idle_seconds(builds):
    """Return how long each build's agent had been online when it got the build."""
    return [build.assigned_at - build.agent.created_at for build in builds]


def metric_values(sim):
    """Return the value of each metric, by its name without the prefix."""
    values = {}
    for family in text_string_to_metric_families(render_metrics(sim.status()).decode()):
        for sample in family.samples:
            values[sample.name.removeprefix("keda_azure_scaler_")] = sample.value
    return values


# Pipelines of several shapes


@pytest.mark.parametrize(
    ("interval", "start_seconds", "build_seconds"),
    [
        pytest.param(10, 90, 5 * MINUTE, id="polls of 10 s"),
        pytest.param(30, 4 * MINUTE, 5 * MINUTE, id="starts of four minutes"),
        pytest.param(30, 90, HOUR, id="polls of 30 s and a build of an hour"),
    ],
)
def test_from_the_fourth_run_on_the_second_stage_finds_its_agents_online(
    simulate, interval, start_seconds, build_seconds
):
    sim = simulate(agents_with(interval=interval, start_seconds=start_seconds))

    runs = teach(sim, Stage("build", build_seconds), TESTS, runs=4)

    assert [warm_count(run) for run in runs] == [0, 0, 0, TEST_JOBS]
    assert unused_jobs(sim) == []
    # The spares are not started much earlier than they have to be.
    assert max(idle_seconds(runs[-1].builds["test"])) <= 2 * interval + 10


def test_without_the_key_every_stage_waits_for_its_pods(simulate):
    sim = simulate(agents_with(prewarmNextStage="false"))

    runs = teach(sim, BUILD, TESTS, runs=4)

    assert min(waits(runs[-1].builds["test"])) >= START_SECONDS
    assert sim.organization.requests["finished builds"] == 0


def test_a_cpu_build_starts_gpu_agents_for_the_tests_after_it(simulate):
    # Only the ScaledJob that gets the spares needs the key.
    cpu = agents_with("cpu", prewarmNextStage="false", demands="linux")
    gpu = agents_with("gpu", start_seconds=4 * MINUTE, demands="gpu")
    sim = simulate(cpu, gpu)
    stages = (replace(BUILD, demands=["linux"]), replace(TESTS, demands=["gpu"]))

    runs = teach(sim, *stages, runs=4)

    assert warm_count(runs[-1]) == TEST_JOBS
    assert sim.created_counts() == [len(runs), len(runs) * TEST_JOBS]


def test_each_scaled_job_starts_spares_only_for_the_followers_that_it_would_get(simulate):
    cpu = agents_with("cpu", demands="linux")
    gpu = agents_with("gpu", demands="gpu")
    sim = simulate(cpu, gpu)
    stages = (
        replace(BUILD, demands=["linux"]),
        replace(TESTS, seconds=3 * MINUTE, demands=["gpu"]),
        Stage("package", seconds=MINUTE, jobs=2, demands=["linux"]),
    )

    runs = teach(sim, *stages, runs=4)

    assert warm_count(runs[-1], "test") == TEST_JOBS
    assert warm_count(runs[-1], "package") == 2
    assert unused_jobs(sim) == []


def test_a_stage_after_equal_shards_gets_its_spares_once_whichever_shard_ends_last(simulate):
    sim = simulate(agents_with())

    def play_run():
        durations = [sim.random.uniform(4 * MINUTE, 5 * MINUTE) for _ in range(8)]
        (run,) = teach(sim, Stage("shard", durations), Stage("report", MINUTE, jobs=3), runs=1)
        return run

    runs = [play_run() for _ in range(6)]

    assert [warm_count(run, "report") for run in runs] == [0, 0, 0, 3, 3, 3]
    assert unused_jobs(sim) == []


def test_the_short_jobs_of_a_stage_start_no_spares_while_its_long_job_has_far_to_go(simulate):
    sim = simulate(agents_with())
    uneven_stage = Stage("build", seconds=[MINUTE, 2 * MINUTE, 8 * MINUTE])

    runs = teach(sim, uneven_stage, TESTS, runs=4)

    assert warm_count(runs[-1]) == TEST_JOBS
    assert max(idle_seconds(runs[-1].builds["test"])) <= 70


@pytest.mark.parametrize("interval", [30, 10])
def test_the_agents_after_a_set_up_job_of_seconds_start_with_the_set_up_jobs_own(
    simulate, interval
):
    sim = simulate(agents_with(interval=interval))

    runs = teach(sim, SET_UP, TESTS, runs=5)

    # The set-up job's agent and the spares may be asked for one poll apart.
    for run in runs[3:]:
        assert max(waits(run.builds["test"])) <= interval
    assert unused_jobs(sim) == []


def test_each_fan_out_of_a_long_pipeline_is_foreseen(simulate):
    sim = simulate(agents_with())
    stages = (
        BUILD,
        Stage("test", seconds=4 * MINUTE, jobs=6),
        Stage("package", seconds=3 * MINUTE),
        Stage("deploy", seconds=MINUTE, jobs=4),
    )

    runs = teach(sim, *stages, runs=4)

    warm_counts = [warm_count(runs[-1], stage.name) for stage in stages]
    assert warm_counts == [0, 6, 1, 4]
    assert unused_jobs(sim) == []


def test_two_pipelines_with_the_same_job_names_are_learnt_apart(simulate):
    sim = simulate(agents_with())
    teach(sim, BUILD, TESTS, pipeline="nightly")

    teach(sim, BUILD, pipeline="docs", runs=1)

    assert unused_jobs(sim) == []


def test_runs_that_overlap_each_get_their_own_spares(simulate):
    sim = simulate(agents_with())
    teach(sim, BUILD, TESTS)

    runs = []
    for _ in range(3):
        runs.append(sim.start_run(BUILD, TESTS))
        sim.run(40)
    sim.run(10 * MINUTE)

    assert [warm_count(run) for run in runs] == [TEST_JOBS] * 3
    assert unused_jobs(sim) == []


def test_the_build_of_another_run_that_happens_to_come_next_is_no_follower(simulate):
    sim = simulate(agents_with())

    for _ in range(5):
        sim.finish_run(BUILD)

    assert unused_jobs(sim) == []
    assert sim.report(sim.scaled_jobs[0]).totals.next_stage_spares_started == 0


# Azure


def refuse_finished_builds(request_name):
    if request_name == "finished builds":
        raise Failure(ErrorKind.UNAVAILABLE, "Azure Pipelines did not answer")
    return 0


@pytest.mark.parametrize("fault", ["empty list", "error"])
def test_builds_are_served_as_before_if_azure_never_lists_finished_builds(
    simulate, monkeypatch, fault
):
    sim = simulate(agents_with())
    if fault == "error":
        sim.organization.delay = refuse_finished_builds
    else:
        monkeypatch.setattr(sim.organization, "finished_builds", lambda pool, count: ())

    runs = teach(sim, BUILD, TESTS, runs=5)

    longest_wait = max(max(waits(run.builds["test"])) for run in runs)
    assert longest_wait <= START_SECONDS + 30
    assert unused_jobs(sim) == []


def test_a_pool_with_ten_scaled_jobs_costs_azure_about_one_request_a_second(simulate):
    scaled_jobs = []
    for number in range(10):
        scaled_job = agents_with(f"team{number}", interval=10, demands=f"tool{number}")
        scaled_job.phase = number
        scaled_jobs.append(scaled_job)
    sim = simulate(*scaled_jobs)
    stages = (Stage("build", MINUTE, demands=["tool0"]), replace(TESTS, demands=["tool1"]))

    runs = teach(sim, *stages, runs=4)

    assert warm_count(runs[-1]) == TEST_JOBS
    assert sim.organization.requests.total() <= 1.1 * sim.elapsed
    assert sim.organization.requests["finished builds"] <= sim.elapsed / MINUTE + 1


# What the scaler reports


def test_explain_names_the_build_for_whose_followers_the_spares_are(simulate):
    agents = agents_with()
    sim = simulate(agents)
    teach(sim, BUILD, TESTS)

    run = sim.start_run(BUILD, TESTS)
    sim.run(4 * MINUTE)
    assert "spares" not in sim.explain()

    sim.run(BUILD_ENDS_SOON_SECONDS - 4 * MINUTE)

    (build,) = run.builds["build"]
    reason = (
        f"12 spares: build {build.id} (nightly #20270115.4) usually ends about now, "
        "and is followed by 12 builds"
    )
    assert reason in sim.explain()
    assert sim.decision(agents).next_stage_spares == TEST_JOBS
    assert metric_values(sim)["next_stage_spares"] == TEST_JOBS


def test_the_metrics_count_the_spares_that_were_started_and_those_that_were_used(simulate):
    sim = simulate(agents_with())
    teach(sim, BUILD, TESTS)
    assert metric_values(sim)["next_stage_spares_started_total"] == 0

    # Of three times 12 spares, the first run uses 12, the second 5 and the failed run none.
    sim.finish_run(BUILD, TESTS)
    sim.finish_run(BUILD, replace(TESTS, jobs=5))
    sim.run(REMOVAL_SECONDS)
    sim.finish_run(replace(BUILD, fails=True), TESTS)
    sim.run(REMOVAL_SECONDS)

    metrics = metric_values(sim)
    assert metrics["next_stage_spares_started_total"] == 3 * TEST_JOBS
    assert metrics["next_stage_spares_used_total"] == TEST_JOBS + 5
    assert metrics["next_stage_spares"] == 0
    assert len(unused_jobs(sim)) == 3 * TEST_JOBS - (TEST_JOBS + 5)
