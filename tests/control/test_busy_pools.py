"""Tests that a build gets its agent in a pool where other things go on at the same time.

Other builds come and go, some builds can only run on machines outside the cluster, and other
ScaledJobs are paused or broken. None of this may hide a failing Job, make a healthy Job look failed,
or leave a build waiting for ever.
"""

from dataclasses import replace

import pytest

from tests.simulation.workload import Program, ScaledJob
from tests.support.simulations import waits

HEALTHY = Program(node_seconds=(120, 120), register_seconds=(10, 10))
HANGS = replace(HEALTHY, fault="hang")
GPU = {"demands": "gpu"}
POLL = 30
START = 120 + 10
"""The seconds from the creation of a healthy Job until its agent is online."""
HOUR = 3600


@pytest.mark.slow
@pytest.mark.parametrize(
    ("exit_code", "moves_on_after"),
    # A pod that exits with 0 may have run one of the other builds, so it does not count as failed.
    # Only the start deadline of 300 s then brings in the other ScaledJob.
    [(0, 300 + POLL), (1, 100)],
)
def test_a_build_moves_on_from_pods_that_exit_while_newer_builds_leave_the_pool(
    simulate, config, exit_code, moves_on_after
):
    exits = Program(fault="exit", exit_code=exit_code, register_seconds=(45, 45))
    expensive = ScaledJob(
        "expensive", GPU | {"cost": 9}, replace(HEALTHY, capabilities=["gpu"]), phase=3
    )
    sim = simulate(ScaledJob("cheap", GPU, exits), expensive, config=config)
    build = sim.queue("gpu")

    for _ in range(10):
        newer_build = sim.queue()
        sim.run(31)
        if not newer_build.agent:
            sim.organization.finish(newer_build, "canceled")
    sim.run(HOUR)

    assert waits([build])[0] <= moves_on_after + START


@pytest.mark.slow
def test_a_cancelled_build_excuses_only_the_pods_that_were_running_when_it_left(simulate):
    exits = Program(fault="exit", exit_code=0, register_seconds=(45, 45))
    expensive = ScaledJob("expensive", {"cost": 1}, HEALTHY, phase=3)
    sim = simulate(ScaledJob("cheap", {}, exits), expensive)
    cancelled_build, *other_builds = sim.queue(count=10)
    sim.run(10)
    sim.organization.finish(cancelled_build, "canceled")

    sim.run(HOUR)

    # The first round of pods may have run the cancelled build, so only the second counts as failed.
    # A round takes two polls and a few seconds.
    rounds_of_pods = 2
    seconds_per_round = 65
    assert max(waits(other_builds)) <= rounds_of_pods * seconds_per_round + START


def test_short_builds_cause_no_backoff_while_a_build_waits_that_nobody_can_run(simulate):
    quick_agent = Program(node_seconds=(5, 5), work_seconds=(5, 5))
    sim = simulate(ScaledJob("a", {}, quick_agent, maximum=1))
    sim.queue("xcode")
    sim.run(0.2)
    builds = sim.queue(count=20)

    sim.run(900)

    assert sim.events("BackOff") == []
    assert max(waits(builds)) < 900


@pytest.mark.slow
def test_builds_that_only_another_machine_can_run_do_not_each_start_a_job(simulate):
    sim = simulate(ScaledJob("a", {}, HEALTHY))

    for _ in range(20):
        build = sim.queue("xcode")
        sim.run(300)
        sim.organization.finish(build, "canceled")

    # The first Job shows that the agents cannot run these builds, and the second is the one retry.
    assert sim.created_counts() == [2]


@pytest.mark.slow
def test_slow_retries_leave_capacity_for_a_build_that_comes_after_an_outage(simulate):
    agents = ScaledJob("a", {}, HANGS, maximum=5)
    sim = simulate(agents)
    first = sim.queue()

    sim.run(2 * HOUR)
    # The retries have slowed down, so the stuck Jobs are still one short of the maximum.
    assert sim.unfinished_counts() == [4]
    assert "stuck Jobs count towards maxReplicaCount" in sim.notes(agents)

    agents.program = HEALTHY
    second = sim.queue()
    both_got_agents = sim.run_until(lambda: first.agent and second.agent, 600)
    assert both_got_agents


@pytest.mark.parametrize("exits_after_one_build", [True, False])
@pytest.mark.slow
def test_each_new_build_gets_a_job_although_agents_cannot_be_matched_to_their_pods(
    simulate, config, exits_after_one_build
):
    program = replace(HEALTHY, has_random_agent_name=True, host="other", once=exits_after_one_build)
    sim = simulate(ScaledJob("a", {}, program, minimum=1), config=config)
    sim.run(HOUR)
    builds = sim.queue(count=20, seconds=900)

    sim.run(200)

    assert max(waits(builds)) <= POLL + START


def test_an_old_stuck_job_delays_no_build_after_a_restart(simulate):
    agents = ScaledJob("a", {}, HANGS)
    sim = simulate(agents)
    sim.queue()
    sim.run(10)
    agents.program = HEALTHY
    sim.run(HOUR)
    sim.restart()
    sim.run(120)
    builds = sim.queue(count=10)

    sim.run(400)

    assert max(waits(builds)) <= POLL + START


@pytest.mark.parametrize(
    "trouble", [{"paused": True}, {"program": HANGS, "maximum": 1}], ids=["paused", "hangs"]
)
def test_a_scaled_job_whose_threshold_equals_its_maximum_takes_over_from_a_broken_one(
    simulate, trouble
):
    keys = {"cost": 1, "activationTargetPipelinesQueueLength": 2}
    expensive = ScaledJob("b", keys, HEALTHY, maximum=2)
    sim = simulate(ScaledJob("a", **trouble), expensive)
    builds = sim.queue(count=10)

    # The last two of the ten builds may stay within the threshold.
    eighth_build_got_agent = sim.run_until(lambda: builds[7].agent, HOUR)

    assert eighth_build_got_agent


def test_a_scaled_job_whose_agent_cannot_run_a_build_retries_if_the_only_other_is_paused(simulate):
    agents = ScaledJob("a", GPU | {"warmJobs": 1, "warmStrategy": "absorb"}, HEALTHY)
    sim = simulate(agents, ScaledJob("old", GPU, paused=True))
    sim.run(300)
    # The warm agent has no GPU, but any new agent will have one.
    agents.program = replace(HEALTHY, capabilities=["gpu"])
    build = sim.queue("gpu")

    build_got_agent = sim.run_until(lambda: build.agent, 300)

    assert build_got_agent


def test_a_build_moves_on_when_listing_the_agents_is_slow_and_polls_are_rare(simulate):
    expensive = ScaledJob("b", {"cost": 1}, HEALTHY, interval=120)
    sim = simulate(ScaledJob("a", {}, HANGS, interval=120), expensive)
    sim.organization.delay = lambda request: 2.5 if request == "agents" else 0.1
    build = sim.queue()

    build_got_agent = sim.run_until(lambda: build.agent, 1000)

    assert build_got_agent


def test_an_agent_that_exits_beside_a_sidecar_is_spent_even_with_a_queue_trigger(simulate):
    agents = ScaledJob("a", {}, replace(HEALTHY, sidecar=True))
    pool_triggers = agents.triggers
    queue_triggers = ScaledJob("a", queue="q").triggers

    def both_triggers(resolved):
        return pool_triggers(resolved=resolved) + queue_triggers(resolved=resolved)

    agents.triggers = both_triggers
    sim = simulate(agents)
    sim.queue(seconds=100)
    sim.run(600)
    build = sim.queue()

    # The build needs a new Job, as the sidecar is all that still runs in the first one.
    build_got_agent = sim.run_until(lambda: build.agent, POLL + START + 10)

    assert build_got_agent
