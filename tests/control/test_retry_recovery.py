"""Tests that a ScaledJob whose Jobs have failed serves builds again once its fault is fixed.

A backoff delays only second tries, so a new build gets its first Job at once. The retries for older
builds and for warm Jobs must go on, whatever became of the previous retry. KEDA polls every 30 s, a
node takes 90 s and registering takes 15 s, unless a test says otherwise.
"""

from dataclasses import replace

import pytest

from tests.simulation import fault_stories
from tests.simulation.fault_stories import (
    do_nothing,
    queue_two_builds_each_hour,
    take_azure_down_for_five_minutes,
)
from tests.simulation.workload import Program, ScaledJob
from tests.support.simulations import waits

AGENT = Program(node_seconds=(90, 90), register_seconds=(15, 15))
EXITS = replace(AGENT, fault="exit")
HANGS = replace(AGENT, fault="hang")
POLL_AND_START = 30 + 90 + 15
HOUR = 3600
LONG_BACKOFF = {"backoff": {"baseSeconds": "3000"}}


def crash_the_scaler(sim):
    sim.run_to(565)
    sim.restart(crash=True)


def register_an_unrelated_agent(sim):
    sim.run_to(400)
    agent = sim.organization.pool.register("vm-1", {"other": ""})
    agent.enabled = False


@pytest.mark.slow
@pytest.mark.parametrize(
    "disturb",
    [do_nothing, crash_the_scaler, take_azure_down_for_five_minutes, register_an_unrelated_agent],
)
def test_a_retry_that_hangs_is_followed_by_another_whatever_happens_at_its_timeout(
    simulate, disturb
):
    sim, (first_build, *later_builds) = fault_stories.a_retry_hangs(simulate, disturb)

    assert [job.program.fault for job in sim.jobs[:3]] == ["exit", "hang", None]
    # The longest disturbance ends 700 s after the start.
    assert waits([first_build])[0] <= 700 + POLL_AND_START
    assert max(waits(later_builds)) <= POLL_AND_START


@pytest.mark.slow
def test_a_retry_that_stays_suspended_is_followed_by_another_after_an_hour(simulate):
    agents = ScaledJob("agents", {}, EXITS)
    sim = simulate(agents)
    builds = sim.queue(count=3)
    sim.run(60)
    agents.program = AGENT
    agents.suspend = True
    sim.run(600)
    agents.suspend = False

    sim.run(HOUR)

    # The suspended Job still counts for one of the three builds.
    assert sum(build.agent is not None for build in builds) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("maximum", "hours", "config"), [(10, 3, None), (10, 3, {"backoff": None}), (100, 27, None)]
)
def test_builds_are_served_after_hours_of_hanging_pods(simulate, maximum, hours, config):
    def check_that_retries_are_slow(sim):
        assert "retries are an hour apart" in sim.explain()

    _, builds = fault_stories.pods_hang_for_hours(
        simulate, maximum, hours, config, before_the_fix=check_that_retries_are_slow
    )

    assert all(build.agent for build in builds)


@pytest.mark.slow
def test_warm_agents_that_hung_once_are_replaced(simulate, config):
    agents = ScaledJob("agents", {"warmJobs": 2, "idleTimeoutSeconds": 300}, HANGS)
    sim = simulate(agents, config=config)
    sim.run(60)

    agents.program = AGENT
    builds = queue_two_builds_each_hour(sim, hours=3)

    assert waits(builds) == [0] * 6


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_builds_that_come_after_a_fault_are_served_at_once(simulate, is_cancelled):
    _, later_builds = fault_stories.builds_come_after_a_fault(simulate, is_cancelled)

    assert max(waits(later_builds)) <= POLL_AND_START


def test_new_builds_get_their_first_job_during_a_backoff_but_no_second_job(simulate):
    sim = simulate(ScaledJob("agents", {}, EXITS), config=LONG_BACKOFF)
    sim.queue()
    sim.run(600)
    one_job_for_each_build = 1 + 3

    sim.queue(count=3)
    sim.run(30)
    assert sim.created_counts() == [one_job_for_each_build]

    sim.run(1200)
    assert sim.created_counts() == [one_job_for_each_build]


def test_a_failing_scaled_job_gets_the_new_builds_that_a_full_scaled_job_cannot_take(simulate):
    failing = ScaledJob("a", {}, EXITS)
    full = ScaledJob("b", {}, AGENT, maximum=1)
    sim = simulate(failing, full, config=LONG_BACKOFF)
    sim.queue(seconds=2 * HOUR)
    sim.run(600)
    failing.program = AGENT

    builds = sim.queue(count=3)
    sim.run(300)

    assert max(waits(builds)) <= POLL_AND_START


@pytest.mark.slow
def test_at_limit_count_even_a_new_build_gets_no_job(simulate):
    sim = simulate(ScaledJob("agents", {}, EXITS), config={"backoff": {"limitCount": "2"}})
    sim.queue()
    sim.run(HOUR)

    sim.queue()
    sim.run(HOUR)

    # Both Jobs were tries for the first build.
    assert sim.created_counts() == [2]


@pytest.mark.slow
@pytest.mark.parametrize("scaler_restarts", [False, True])
def test_a_job_that_has_been_pending_for_hours_does_not_delay_a_burst(simulate, scaler_restarts):
    _, burst = fault_stories.an_old_pod_stays_pending(simulate, scaler_restarts)

    poll_and_slow_start = 30 + 300 + 15
    assert max(waits(burst)) <= poll_and_slow_start
