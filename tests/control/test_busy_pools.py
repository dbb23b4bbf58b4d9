"""Builds get their agent amid other builds, other machines and other ScaledJobs in trouble."""

from dataclasses import replace

import pytest

from tests.simulation.workload import Program, ScaledJob
from tests.support.simulations import waits

HEALTHY = Program(node_seconds=(120, 120), register_seconds=(10, 10))
HANGS = replace(HEALTHY, fault="hang")
GPU = {"demands": "gpu"}
HOUR = 3600


@pytest.mark.parametrize(
    ("code", "moves_on_after"),
    # An exit with 0 may have followed one of the other builds, so only the deadline moves this one.
    [(0, 300 + 30), (1, 100)],
)
def test_a_build_moves_on_from_pods_that_exit_while_newer_builds_leave_the_pool(
    simulate, config, code, moves_on_after
):
    exits = Program(fault="exit", exit_code=code, register_seconds=(45, 45))
    dear = ScaledJob("dear", GPU | {"cost": 9}, replace(HEALTHY, has=["gpu"]), phase=3)
    sim = simulate(ScaledJob("cheap", GPU, exits), dear, config=config)
    build = sim.queue("gpu")
    for _ in range(10):
        plain = sim.queue()
        if sim.run(31) and not plain.agent:
            sim.organization.finish(plain, "canceled")
    sim.run(HOUR)
    assert waits([build])[0] <= moves_on_after + 130


def test_a_cancelled_build_excuses_only_the_pods_that_ran_when_it_left(simulate):
    exits = Program(fault="exit", exit_code=0, register_seconds=(45, 45))
    sim = simulate(ScaledJob("cheap", {}, exits), ScaledJob("dear", {"cost": 1}, HEALTHY, phase=3))
    first, *others = sim.queue(count=10)
    sim.run(10).organization.finish(first, "canceled")
    sim.run(HOUR)
    rounds_of_failed_pods = 2
    assert max(waits(others)) <= rounds_of_failed_pods * 65 + 130


def test_short_builds_beside_one_that_nobody_can_run_cause_no_strike(simulate):
    sim = simulate(ScaledJob("a", {}, Program(node_seconds=(5, 5), work_seconds=(5, 5)), maximum=1))
    sim.queue("xcode")
    builds = sim.run(0.2).queue(count=20)
    assert (sim.run(900).events("BackOff"), max(waits(builds)) < 900) == ([], True)


def test_builds_that_only_another_machine_can_run_do_not_each_cost_a_job(simulate):
    sim = simulate(ScaledJob("a", {}, HEALTHY))
    for _ in range(20):
        build = sim.queue("xcode")
        sim.run(300).organization.finish(build, "canceled")
    assert sim.totals() == [2]


def test_slowed_retries_leave_a_place_for_a_build_that_comes_after_an_outage(simulate):
    agents = ScaledJob("a", {}, HANGS, maximum=5)
    sim = simulate(agents)
    first = sim.queue()
    assert sim.run(2 * HOUR).counts() == [4]
    assert "stuck Jobs count towards maxReplicaCount" in sim.notes(agents)
    agents.program = HEALTHY
    second = sim.queue()
    assert sim.run_until(lambda: first.agent and second.agent, 600)


@pytest.mark.parametrize("once", [True, False])
def test_healthy_agents_that_cannot_be_tied_still_get_a_job_for_each_new_build(
    simulate, config, once
):
    program = replace(HEALTHY, own_name=True, host="other", once=once)
    sim = simulate(ScaledJob("a", {}, program, minimum=1), config=config).run(HOUR)
    builds = sim.queue(count=20, seconds=900)
    sim.run(200)
    assert max(waits(builds)) <= 30 + 130


def test_an_old_stuck_job_delays_no_build_after_a_restart(simulate):
    agents = ScaledJob("a", {}, HANGS)
    sim = simulate(agents)
    sim.queue()
    sim.run(10)
    agents.program = HEALTHY
    sim.run(HOUR).restart()
    builds = sim.run(120).queue(count=10)
    sim.run(400)
    assert max(waits(builds)) <= 30 + 130


@pytest.mark.parametrize("cheap", [{"paused": True}, {"program": HANGS, "maximum": 1}], ids=str)
def test_a_threshold_as_high_as_the_maximum_strands_nothing_behind_one_in_trouble(simulate, cheap):
    dear = ScaledJob(
        "b", {"cost": 1, "activationTargetPipelinesQueueLength": 2}, HEALTHY, maximum=2
    )
    sim = simulate(ScaledJob("a", **cheap), dear)
    builds = sim.queue(count=10)
    assert sim.run_until(lambda: builds[7].agent, HOUR)


def test_a_paused_rival_does_not_keep_an_unable_scaled_job_from_one_more_try(simulate):
    agents = ScaledJob("a", GPU | {"warmJobs": 1, "warmStrategy": "absorb"}, HEALTHY)
    sim = simulate(agents, ScaledJob("old", GPU, paused=True)).run(300)
    agents.program = replace(HEALTHY, has=["gpu"])
    build = sim.queue("gpu")
    assert sim.run_until(lambda: build.agent, 300)


def test_a_slow_list_of_agents_still_serves_at_a_long_polling_interval(simulate):
    dear = ScaledJob("b", {"cost": 1}, HEALTHY, interval=120)
    sim = simulate(ScaledJob("a", {}, HANGS, interval=120), dear)
    sim.organization.delay = lambda name: 2.5 if name == "agents" else 0.1
    build = sim.queue()
    assert sim.run_until(lambda: build.agent, 1000)


def test_an_agent_that_exits_beside_a_sidecar_is_spent_beside_a_queue_trigger_too(simulate):
    agents = ScaledJob("a", {}, replace(HEALTHY, sidecar=True))
    on_pool, on_queue = agents.triggers, ScaledJob("a", queue="q").triggers
    agents.triggers = lambda resolved: on_pool(resolved=resolved) + on_queue(resolved=resolved)
    sim = simulate(agents)
    sim.queue(seconds=100)
    build = sim.run(600).queue()
    assert sim.run_until(lambda: build.agent, 170)
