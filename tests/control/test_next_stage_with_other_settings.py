"""`prewarmNextStage` works together with the other settings that add or limit Jobs."""

from dataclasses import replace
from statistics import mean

import pytest

from scaler.plan.next_stage import prewarm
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
from tests.support.simulations import waits

pytestmark = pytest.mark.slow


def budget_of_jobs(count):
    return {"budgets": {"root": {"resources": {"jobs": str(count)}}}}


# Warm Jobs


@pytest.mark.parametrize("strategy", ["buffer", "absorb"])
def test_warm_jobs_serve_the_first_stage_and_the_spares_the_second(simulate, strategy):
    agents = agents_with(warmJobs=2, warmStrategy=strategy)
    sim = simulate(agents).run(2 * MINUTE)

    runs = teach(sim, BUILD, TESTS, runs=4)
    sim.run(REMOVAL_SECONDS)

    assert warm_count(runs[-1], "build") == 1
    assert warm_count(runs[-1], "test") == TEST_JOBS
    assert sim.unfinished_counts() == [2]
    assert len(unused_jobs(sim)) == 2


@pytest.mark.parametrize("max_warm_jobs", [0, 5])
def test_max_warm_jobs_caps_the_spares(simulate, max_warm_jobs):
    sim = simulate(agents_with(maxWarmJobs=max_warm_jobs))

    runs = teach(sim, BUILD, TESTS, runs=4)

    assert warm_count(runs[-1]) == max_warm_jobs
    assert max(waits(runs[-1].builds["test"])) <= START_SECONDS + 30


def test_max_warm_jobs_caps_these_spares_and_the_forecasts_together(simulate):
    agents = agents_with(maxWarmJobs=5, targetWaitSeconds=5)
    sim = simulate(agents)
    teach(sim, BUILD, TESTS)

    sim.start_run(BUILD, TESTS)
    most_jobs = highest_during(sim, BUILD.seconds - 10, lambda: len(sim.unfinished(agents)))

    assert sim.decision(agents).spares.count > 0
    assert most_jobs == 1 + 5


def test_max_replica_count_caps_the_spares(simulate):
    agents = agents_with()
    agents.maximum = 8
    sim = simulate(agents)

    runs = teach(sim, BUILD, TESTS, runs=4)

    # The build has the eighth Job.
    assert warm_count(runs[-1]) == 7


def test_agents_that_run_one_build_after_another_are_not_started_twice(simulate):
    agents = agents_with(idleTimeoutSeconds=HOUR)
    agents.program = replace(agents.program, once=False)
    sim = simulate(agents)

    runs = teach(sim, BUILD, TESTS, runs=4)

    assert warm_count(runs[-1]) == TEST_JOBS
    assert len(sim.jobs) <= 1 + TEST_JOBS


# The forecast


def play_regular_runs(sim, count):
    """Start a run every five minutes, and return the runs."""
    runs = []
    for _ in range(count):
        runs.append(sim.start_run(BUILD, replace(TESTS, jobs=4)))
        sim.run(5 * MINUTE + 7)
    return runs


def test_with_a_cap_and_a_target_the_key_does_not_lengthen_the_mean_wait(simulate):
    target_wait = 60
    sim = simulate(agents_with(maxWarmJobs=4, targetWaitSeconds=target_wait))

    runs = []
    for _ in range(16):
        runs.append(sim.start_run(BUILD, TESTS))
        sim.run(11 * MINUTE + 7)

    # Without the key, the mean is 64 s. A forecast that left out all 12 followers would give 80 s.
    builds = [build for run in runs[-8:] for stage in run.builds.values() for build in stage]
    assert mean(waits(builds)) <= target_wait + 10


def raise_an_error(*_):
    raise ZeroDivisionError


@pytest.mark.parametrize("event", ["the key is switched off", "the rule raises an exception"])
def test_the_forecast_leaves_out_the_followers_only_while_the_rule_works(
    simulate, monkeypatch, event
):
    agents = agents_with(targetWaitSeconds=20)
    sim = simulate(agents)
    play_regular_runs(sim, count=18)
    forecast_with_the_rule = sim.decision(agents).spares

    if event == "the key is switched off":
        sim.edit(agents, keys=agents.keys | {"prewarmNextStage": "false"})
    else:
        monkeypatch.setattr(prewarm, "decide_spares", raise_an_error)
    sim.run(MINUTE)

    # Four of five builds are followers, but those of the first runs were not foreseen.
    decision = sim.decision(agents)
    assert decision.spares.builds > 2 * forecast_with_the_rule.builds
    assert decision.spares.count > forecast_with_the_rule.count
    assert decision.next_stage_spares == 0


def test_while_the_rule_raises_exceptions_builds_are_served_exactly_as_without_the_key(
    simulate, monkeypatch
):
    monkeypatch.setattr(prewarm, "decide_spares", raise_an_error)

    outcomes = []
    for value in ("false", "true"):
        agents = agents_with(targetWaitSeconds=20, prewarmNextStage=value)
        sim = simulate(agents)
        play_regular_runs(sim, count=8)
        outcomes.append((waits(sim.organization.pool.history), sim.created(agents)))

    assert outcomes[0] == outcomes[1]
    assert "prewarmNextStage has failed with ZeroDivisionError in raise_an_error" in sim.explain()


def test_after_an_exception_the_rule_pauses_for_a_quarter_of_an_hour(simulate, monkeypatch):
    sim = simulate(agents_with())
    teach(sim, BUILD, TESTS)
    with monkeypatch.context() as patch:
        patch.setattr(prewarm, "decide_spares", raise_an_error)
        sim.run(MINUTE)

    run_during_the_pause = sim.finish_run(BUILD, TESTS)
    sim.run(5 * MINUTE)
    later_run = sim.finish_run(BUILD, TESTS)

    assert warm_count(run_during_the_pause) == 0
    assert warm_count(later_run) == TEST_JOBS
    assert "has failed" not in sim.explain()


# Limits


def test_the_spares_stay_within_a_budget(simulate):
    agents = agents_with(share="root")
    sim = simulate(agents, config=budget_of_jobs(6))
    teach(sim, BUILD, TESTS)

    run = sim.start_run(BUILD, TESTS)
    most_jobs = highest_during(sim, 15 * MINUTE, lambda: len(sim.unfinished(agents)))

    assert most_jobs == 6
    assert warm_count(run) == 5
    assert run.has_ended


def test_waiting_builds_of_another_team_get_a_budget_before_the_spares_do(simulate):
    agents = agents_with(share="root", demands="linux")
    other_team = agents_with("other", share="root", demands="go", prewarmNextStage="false")
    sim = simulate(agents, other_team, config=budget_of_jobs(13))
    stages = (replace(BUILD, demands=["linux"]), replace(TESTS, demands=["linux"]))
    teach(sim, *stages)

    sim.start_run(*stages)
    sim.run(3 * MINUTE)
    other_builds = sim.queue("go", count=30, seconds=MINUTE)
    sim.run(BUILD_ENDS_SOON_SECONDS - 3 * MINUTE)

    assert sim.decision(agents).next_stage_spares == TEST_JOBS
    assert sim.unfinished_counts() == [1, 12]
    sim.run(15 * MINUTE)
    assert all(build.result == "succeeded" for build in other_builds)


def test_spares_that_fail_to_start_are_retried_no_faster_than_the_backoff_allows(simulate):
    agents = agents_with()
    sim = simulate(agents, config={"backoff": None})
    teach(sim, BUILD, TESTS)
    healthy_program = agents.program
    run = sim.start_run(replace(BUILD, seconds=9 * MINUTE), TESTS)
    sim.run(3 * MINUTE)

    agents.program = replace(healthy_program, fault="exit", node_seconds=(5, 5))
    sim.run(7 * MINUTE)

    # Without a backoff, all 12 would be replaced at each of about 10 polls.
    jobs_per_retry = 2
    most_retries = 5
    assert TEST_JOBS <= len(unused_jobs(sim)) <= TEST_JOBS + most_retries * jobs_per_retry

    agents.program = healthy_program
    assert sim.run_until(lambda: run.has_ended, at_most=HOUR)


def test_no_more_spares_start_than_the_parallel_jobs_could_use(simulate):
    parallel_jobs = 4
    agents = agents_with()
    limit = {"parallelJobs": str(parallel_jobs), "startAhead": "0"}
    sim = simulate(agents, config={"organizations": {URL: limit}})
    sim.organization.parallel_jobs = parallel_jobs
    teach(sim, BUILD, TESTS)

    run = sim.start_run(BUILD, TESTS)
    most_jobs = highest_during(sim, 15 * MINUTE, lambda: len(sim.unfinished(agents)))

    # The build's parallel job is free again when its followers come.
    assert most_jobs <= 1 + parallel_jobs
    assert warm_count(run) == parallel_jobs


def test_a_paused_scaled_job_leaves_the_spares_to_the_one_that_gets_the_builds(simulate):
    cheap = agents_with("cheap", cost=1)
    expensive = agents_with("expensive", cost=2)
    sim = simulate(cheap, expensive)
    teach(sim, BUILD, TESTS, runs=4)
    assert sim.created(expensive) == []

    sim.pause(cheap)
    runs = teach(sim, BUILD, TESTS, runs=4)

    assert warm_count(runs[-1]) == TEST_JOBS
    assert unused_jobs(sim) == []


# Clusters


def test_two_clusters_share_the_spares_and_do_not_double_them(simulate):
    east = simulate(agents_with(clusters="east,west"), cluster_name="east")
    west = east.add_cluster("west", agents_with(clusters="east,west"))
    teach(east, BUILD, TESTS)

    runs = []
    spare_counts = []
    for _ in range(4):
        runs.append(east.start_run(BUILD, TESTS))
        east.run(BUILD_ENDS_SOON_SECONDS)
        spare_counts.append(len(unused_jobs(east) + unused_jobs(west)))
        east.run(3 * MINUTE + 7)

    assert spare_counts == [TEST_JOBS] * 4
    assert [warm_count(run) for run in runs] == [TEST_JOBS] * 4


def test_two_clusters_start_one_spare_for_a_single_follower(simulate):
    east = simulate(agents_with(clusters="east,west"), cluster_name="east")
    west = east.add_cluster("west", agents_with(clusters="east,west"))

    runs = teach(east, BUILD, Stage("test", MINUTE), runs=6)

    assert [warm_count(run) for run in runs[3:]] == [1] * 3
    assert unused_jobs(east) + unused_jobs(west) == []


# Mistakes


@pytest.mark.parametrize(("key", "typo"), [("prewarmNextStage", "ture"), ("maxWarmJobs", "1O")])
def test_a_typo_costs_only_the_spares_and_nothing_has_to_be_learnt_again(simulate, key, typo):
    agents = agents_with()
    correct_keys = agents.keys
    sim = simulate(agents)
    teach(sim, BUILD, TESTS)

    sim.edit(agents, keys=correct_keys | {key: typo})
    (run_with_typo,) = teach(sim, BUILD, TESTS, runs=1)
    sim.edit(agents, keys=correct_keys)
    (corrected_run,) = teach(sim, BUILD, TESTS, runs=1)

    (warning,) = sim.events("SettingIgnored")
    assert warning.startswith(f"{key}: ")
    assert warm_count(run_with_typo) == 0
    assert max(waits(run_with_typo.builds["test"])) <= START_SECONDS + 30
    assert warm_count(corrected_run) == TEST_JOBS


def test_a_scaled_job_whose_pool_cannot_be_read_does_not_switch_the_rule_off_for_others(simulate):
    broken = agents_with("broken", demands="go")
    sim = simulate(agents_with(), broken).run(MINUTE)

    broken.token = "expired"
    runs = teach(sim, Stage("build", 2 * MINUTE), TESTS, runs=4)

    assert warm_count(runs[-1]) == TEST_JOBS


def test_a_scaled_job_with_only_a_target_learns_no_followers_beside_one_with_the_key(simulate):
    without_key = agents_with(prewarmNextStage="false", targetWaitSeconds=200)
    sim = simulate(without_key, agents_with("gpu", demands="gpu"))

    runs = teach(sim, Stage("build", 2 * MINUTE), TESTS, runs=4)

    assert warm_count(runs[-1]) == 0
