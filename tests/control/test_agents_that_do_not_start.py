"""Tests that no build waits for ever behind a Job whose agent never registers.

Such a Job hangs or exits. Its build must then move to another ScaledJob that can run it, or get a
retry if there is no other ScaledJob. KEDA polls every 30 s, a node takes 120 s and registering takes
10 s, unless a test says otherwise.
"""

from dataclasses import replace
from itertools import pairwise

import pytest

from tests.simulation.workload import Program, ScaledJob
from tests.support.simulations import run_until_assigned

NODE_SECONDS = 120
START_SECONDS = NODE_SECONDS + 10
POLL_SECONDS = 30
AGENT_TIMEOUT = 300
"""The default of `agentTimeoutSeconds`."""
WAIT_BEHIND_HANGING_JOB = NODE_SECONDS + AGENT_TIMEOUT + 2 * POLL_SECONDS + START_SECONDS
"""The first Job gets a node and times out, and a second Job starts. Each Job waits for a poll."""
HOUR = 3600

HEALTHY = Program(node_seconds=(NODE_SECONDS, NODE_SECONDS), register_seconds=(10, 10))
HANGS = replace(HEALTHY, fault="hang")
EXITS_BESIDE_SIDECAR = replace(HEALTHY, sidecar=True, fault="exit")

with_each_kind_of_exit = pytest.mark.parametrize(
    ("exit_code", "exits_after"), [(1, 5), (1, 45), (0, 5), (0, 45)]
)


def exiting_program(exit_code, exits_after):
    """Return a program that runs for `exits_after` seconds, and exits without registering."""
    run_seconds = (exits_after, exits_after)
    return replace(HEALTHY, fault="exit", exit_code=exit_code, register_seconds=run_seconds)


@pytest.mark.slow
def test_a_build_moves_to_another_scaled_job_when_its_pod_hangs(simulate, config):
    cheap = ScaledJob("cheap", {}, HANGS)
    expensive = ScaledJob("expensive", {"cost": 1}, HEALTHY)
    sim = simulate(cheap, expensive, config=config)

    first_build = sim.queue()
    first_wait = run_until_assigned(sim, first_build)

    assert first_wait <= WAIT_BEHIND_HANGING_JOB
    assert first_build.agent.name.startswith("expensive-")
    assert "name it after its pod or set agentNamePattern" in sim.explain()

    # A later build does not wait for the cheap ScaledJob to fail again.
    sim.run(HOUR)
    later_wait = run_until_assigned(sim, sim.queue())

    assert later_wait <= POLL_SECONDS + START_SECONDS
    assert sim.deletions == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "broken_program", [HANGS, EXITS_BESIDE_SIDECAR], ids=["hangs", "exits beside a sidecar"]
)
def test_the_only_scaled_job_gets_a_retry_whose_agent_clears_the_strikes(
    simulate, config, broken_program
):
    agents = ScaledJob("agents", {}, broken_program)
    sim = simulate(agents, config=config)
    first_build = sim.queue(seconds=100)
    sim.run(10)
    agents.program = HEALTHY

    first_wait = run_until_assigned(sim, first_build)
    sim.run(HOUR)

    assert first_wait <= WAIT_BEHIND_HANGING_JOB
    assert sim.report(agents).strikes == 0

    later_wait = run_until_assigned(sim, *sim.queue(count=5))

    assert later_wait <= POLL_SECONDS + START_SECONDS
    # There was one broken Job, and one Job for each of the six builds.
    assert sim.created_counts() == [7]


@pytest.mark.slow
def test_agent_timeout_seconds_or_startup_seconds_gives_an_agent_longer_to_register(simulate):
    slow_agent = replace(HEALTHY, register_seconds=(500, 500))
    keys_by_name = {"a": {}, "b": {"agentTimeoutSeconds": 600}, "c": {"startupSeconds": 600}}
    scaled_jobs = [
        ScaledJob(name, {"demands": name, **keys}, replace(slow_agent, capabilities=[name]))
        for name, keys in keys_by_name.items()
    ]
    sim = simulate(*scaled_jobs)
    for name in keys_by_name:
        sim.queue(name)

    sim.run(HOUR)

    # Only the Job with the default timeout of 300 s gets a retry.
    assert sim.created_counts() == [2, 1, 1]


@pytest.mark.slow
@with_each_kind_of_exit
@pytest.mark.parametrize("demands", [(), ("npm",)], ids=["no demand", "a demand in no trigger"])
def test_builds_move_to_another_scaled_job_when_their_pods_exit(
    simulate, config, exit_code, exits_after, demands
):
    cheap = ScaledJob("cheap", {}, exiting_program(exit_code, exits_after))
    expensive = ScaledJob(
        "expensive", {"cost": 1}, replace(HEALTHY, capabilities=demands), phase=11
    )
    sim = simulate(cheap, expensive, config=config)
    builds = sim.queue(*demands, count=3)

    longest_wait = run_until_assigned(sim, *builds)
    sim.run(HOUR)

    assert longest_wait <= NODE_SECONDS + exits_after + 2 * POLL_SECONDS + START_SECONDS
    # Each ScaledJob starts a Job for each build, and the cheap ScaledJob also gets one retry.
    assert sim.created_counts() == [4, 3]


@pytest.mark.slow
@with_each_kind_of_exit
def test_the_retries_of_the_only_scaled_job_slow_down_and_stay_slow_after_a_restart(
    simulate, config, exit_code, exits_after
):
    program = replace(exiting_program(exit_code, exits_after), node_seconds=(1, 1))
    agents = ScaledJob("agents", {}, program)
    sim = simulate(agents, config=config)
    build = sim.queue()

    sim.run(HOUR)
    sim.restart()
    sim.run(HOUR)

    # The backoff doubles from 10 s, and stays at 600 s from the seventh strike. A gap between two
    # Jobs also includes the time that the earlier Job ran, and the wait for a poll.
    longest_gap = 700
    gaps = [later - earlier for earlier, later in pairwise(sim.created(agents))]
    assert len(gaps) > 10
    assert gaps[0] <= 90
    assert all(600 <= gap <= longest_gap for gap in gaps[6:])

    agents.program = HEALTHY
    wait = run_until_assigned(sim, build)

    assert wait <= 2 * HOUR + longest_gap + START_SECONDS


def test_a_failed_start_is_noticed_at_a_long_polling_interval(simulate):
    interval = 600
    cheap = ScaledJob("cheap", {}, exiting_program(exit_code=0, exits_after=5), interval=interval)
    expensive = ScaledJob("expensive", {"cost": 1}, HEALTHY, interval=interval, phase=599)
    sim = simulate(cheap, expensive)

    wait = run_until_assigned(sim, sim.queue())

    assert wait <= 2 * interval + START_SECONDS
