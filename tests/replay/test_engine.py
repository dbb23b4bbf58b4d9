"""Tests that a replay gives the waits and the Jobs that a real cluster would.

A replay skips most polls in order to be fast. These tests compare it with results that can be worked
out by hand, and with the full simulation. They also use it to check the forecast of warm Jobs over
several weeks. KEDA polls every 10 s, and an agent takes 90 s to start.
"""

import math
from statistics import mean

import pytest

from scaler.control.settings import Settings
from scaler.demo.fortnight import MONDAY, office_builds
from scaler.replay.builds import Build
from scaler.replay.engine import replay
from scaler.replay.rows import result_of
from scaler.replay.setups import Assumptions, ReplayedScaledJob, Setup
from tests.simulation.clock import START
from tests.simulation.simulation import Simulation
from tests.simulation.workload import Program, ScaledJob

DAY = 86_400
START_SECONDS = 90
POLL_SECONDS = 10
POLL_OFFSET = 0.5
"""A replay polls half a second after each multiple of the polling interval."""
ONE_BUILD_PER_AGENT = Assumptions(START_SECONDS)


def replay_builds(
    builds, assumptions=ONE_BUILD_PER_AGENT, trigger="ours", strategy="default", **keys
):
    """Replay the builds on one ScaledJob whose trigger has these keys."""
    keys = {"poolID": 1, "idleTimeoutSeconds": 300, **keys}
    metadata = {key: str(value) for key, value in keys.items()}
    scaled_job = ReplayedScaledJob("a", (metadata,), interval=POLL_SECONDS, strategy=strategy)
    return replay(builds, Setup("", (scaled_job,), trigger), assumptions)


def replay_to_row(builds, assumptions=ONE_BUILD_PER_AGENT, **keys):
    """Replay the builds, and return the row that the report would show."""
    run = replay_builds(builds, assumptions, **keys)
    return result_of("", run, builds, assumptions).row


def mean_wait_on_days(builds, run, days):
    """Return the mean wait of the builds that were queued on these days. Day 0 is a Monday."""
    waits = []
    for build, wait in zip(builds, run.waits, strict=True):
        day = (build.queued - MONDAY) // DAY
        if day in days:
            waits.append(wait)
    return mean(waits)


def first_poll_after(moment):
    return math.ceil((moment - POLL_OFFSET) / POLL_SECONDS) * POLL_SECONDS + POLL_OFFSET


@pytest.mark.slow
@pytest.mark.parametrize("warm_jobs", [0, 1, 3])
def test_with_n_warm_jobs_a_build_gets_the_job_that_was_created_n_builds_earlier(warm_jobs):
    builds = office_builds(days=2, pushes_an_hour=20)
    # The warm Jobs exist long before the first build. Each build adds a Job at the next poll.
    creation_times = [-math.inf] * warm_jobs
    creation_times += [first_poll_after(build.queued) for build in builds]
    expected_waits = [
        max(0, created_at + START_SECONDS - build.queued)
        for build, created_at in zip(builds, creation_times, strict=False)
    ]

    run = replay_builds(builds, warmJobs=warm_jobs)

    assert run.waits == expected_waits


def simulate_builds(builds, keys, *, reuse_agents):
    """Run the builds in the full simulation, and return their waits and the number of Jobs."""
    program = Program(node_seconds=(START_SECONDS, START_SECONDS), once=not reuse_agents)
    agents = ScaledJob("a", keys | {"idleTimeoutSeconds": 300}, program, interval=POLL_SECONDS)
    with Simulation([agents], Settings(cluster_view=True, allow_job_deletion=True)) as sim:
        requests = []
        for build in builds:
            sim.run(build.queued - sim.clock.now())
            requests.append(sim.organization.queue(seconds=build.seconds))
        sim.run(600)
    waits = [request.assigned_at - request.queued_at for request in requests]
    return waits, len(sim.jobs)


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys", [{"warmJobs": 2, "warmStrategy": "absorb"}, {"targetWaitSeconds": 20}]
)
@pytest.mark.parametrize("reuse_agents", [False, True])
def test_a_replay_agrees_with_the_full_simulation_which_skips_no_poll(keys, reuse_agents):
    recorded_builds = office_builds(days=1, pushes_an_hour=20)[:150]
    # The first build comes two minutes after the simulation starts, when the warm Jobs are online.
    shift = START + 120 - recorded_builds[0].queued
    builds = [build._replace(queued=build.queued + shift) for build in recorded_builds]

    simulated_waits, simulated_jobs = simulate_builds(builds, keys, reuse_agents=reuse_agents)
    run = replay_builds(builds, Assumptions(START_SECONDS, reuse_agents=reuse_agents), **keys)

    assert mean(run.waits) == pytest.approx(mean(simulated_waits), rel=0.15)
    assert len(run.scaled_jobs[0].created) == pytest.approx(simulated_jobs, rel=0.1)


@pytest.mark.slow
def test_agents_that_run_many_builds_keep_waits_low_with_few_jobs():
    builds = office_builds(days=2, pushes_an_hour=20)

    single_use = replay_to_row(builds)
    reused = replay_to_row(builds, Assumptions(START_SECONDS, reuse_agents=True))

    assert reused.mean_wait < single_use.mean_wait / 2
    assert reused.jobs < single_use.jobs / 2
    assert single_use.idle_hours == 0
    assert reused.idle_hours > 0


def test_the_built_in_trigger_makes_a_second_build_wait_unless_its_strategy_is_accurate():
    builds = [Build(MONDAY, 1000), Build(MONDAY + 200, 10)]

    default = replay_builds(builds, trigger="built-in")
    accurate = replay_builds(builds, trigger="built-in", strategy="accurate")

    # The default strategy subtracts the busy Job from the one waiting build. So the second Job is
    # created only when the first build ends at 1090.5 s, and the wait is 1090.5 + 90 - 200.
    assert default.waits == [90.5, 980.5]
    assert accurate.waits == [90.5, 90.5]


def test_a_build_that_never_gets_an_agent_is_counted():
    row = replay_to_row([Build(MONDAY, 10)], activationTargetPipelinesQueueLength=1)

    assert row.never_ran == 1


@pytest.mark.slow
def test_the_forecast_meets_its_target_with_less_idle_time_than_fixed_warm_jobs():
    builds = office_builds(days=10, pushes_an_hour=10)
    second_week_only = Assumptions(START_SECONDS, learn_days=7)

    forecast_run = replay_builds(builds, targetWaitSeconds=20)
    forecast_row = result_of("", forecast_run, builds, second_week_only).row
    fixed_row = replay_to_row(builds, second_week_only, warmJobs=2)

    # Even on the first day, without a history, the wait is less than twice the target.
    assert mean_wait_on_days(builds, forecast_run, [0]) < 40
    assert 15 <= mean_wait_on_days(builds, forecast_run, [7, 8, 9]) <= 25
    assert fixed_row.mean_wait > 20
    assert forecast_row.idle_hours < 0.7 * fixed_row.idle_hours


@pytest.mark.slow
def test_the_forecast_follows_a_doubling_of_the_load_within_days():
    builds = office_builds(days=14, pushes_an_hour=8)
    doubled_load = office_builds(days=19, pushes_an_hour=16, seed=2)
    builds += [build for build in doubled_load if build.queued > MONDAY + 14 * DAY]
    days_before_doubling = [7, 8, 9, 10, 11]
    days_after_doubling = [16, 17, 18]

    forecast_run = replay_builds(builds, targetWaitSeconds=20)
    fixed_run = replay_builds(builds, warmJobs=2)

    assert mean_wait_on_days(builds, forecast_run, days_after_doubling) <= 25
    # Two fixed warm Jobs are enough for the old load, but not for the doubled load.
    assert mean_wait_on_days(builds, fixed_run, days_before_doubling) < 25
    assert mean_wait_on_days(builds, fixed_run, days_after_doubling) > 25


@pytest.mark.slow
def test_the_forecast_asks_for_no_jobs_two_days_after_the_builds_stop():
    builds = office_builds(days=4, pushes_an_hour=10)
    stopped_at = builds[-1].queued
    # A replay ends with its last build, so a late build keeps it going for two more weeks.
    late_build = Build(MONDAY + 18 * DAY, 60)

    run = replay_builds([*builds, late_build], targetWaitSeconds=20)

    quiet_from = stopped_at + 2 * DAY
    last_idle_at = max(end for _, end in run.scaled_jobs[0].idle_periods if end < late_build.queued)
    assert stopped_at < last_idle_at < quiet_from
    needless_jobs = [
        moment for moment in run.scaled_jobs[0].created if quiet_from < moment < late_build.queued
    ]
    assert needless_jobs == []
