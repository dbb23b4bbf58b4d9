"""Tests which agent Jobs count as started, and which count as failed.

A failed Job gives its ScaledJob a strike, and a started Job clears all strikes. A mistake therefore
either slows a healthy ScaledJob down, or lets a broken ScaledJob create Jobs without end. KEDA polls
every 30 s, a node takes 90 s and registering takes 15 s, unless a test says otherwise.
"""

from dataclasses import replace
from functools import partial
from statistics import mean

import pytest

from tests.simulation import fault_stories
from tests.simulation.workload import Program, ScaledJob
from tests.support.simulations import waits

AGENT = Program(node_seconds=(90, 90), register_seconds=(15, 15))
EXITS = replace(AGENT, fault="exit")
HANGS = replace(AGENT, fault="hang")
UNMATCHED_AGENT = replace(AGENT, has_random_agent_name=True, host="other")
"""Neither the name nor the host of this agent shows which pod it runs in."""
POLL_AND_START = 30 + 90 + 15
HOUR = 3600


@pytest.mark.slow
@pytest.mark.parametrize(
    ("config", "exit_code", "exits_after"),
    [(None, 1, 15), (None, 0, 15), ({"backoff": None}, 1, 15), ({"backoff": None}, 0, 40)],
)
def test_warm_agents_that_never_register_back_off(simulate, config, exit_code, exits_after):
    sim, _ = fault_stories.warm_agents_never_register(simulate, config, exit_code, exits_after)

    # At the longest backoff of ten minutes, there are 36 retries in six hours.
    assert 36 <= sim.created_counts()[0] <= 50


def test_a_warm_agent_that_stays_online_for_a_minute_ends_the_backoff(simulate):
    agents = ScaledJob("agents", {"warmJobs": 4}, EXITS)
    sim = simulate(agents)
    sim.run(60)
    agents.program = AGENT
    has_registered = sim.run_until(sim.agents, HOUR, step=1)
    assert has_registered

    sim.run(55)
    assert sim.unfinished_counts() == [1]

    # The minute ends after 5 s, and the next poll comes within 30 s.
    sim.run(5 + 30)
    assert sim.unfinished_counts() == [4]


@pytest.mark.slow
def test_short_builds_that_run_unseen_between_polls_cause_no_backoff(simulate):
    def run_short_builds(*, built_in):
        sim, builds = fault_stories.builds_end_between_polls(partial(simulate, built_in=built_in))
        assert sim.created_counts() == [100]
        assert sim.events("BackOff") == []
        return builds

    with_this_scaler = run_short_builds(built_in=False)
    with_built_in_trigger = run_short_builds(built_in=True)

    assert mean(waits(with_this_scaler)) <= mean(waits(with_built_in_trigger))


@pytest.mark.slow
@pytest.mark.parametrize("build_seconds", [2400, HOUR])
def test_agents_that_cannot_be_matched_to_their_pods_keep_serving_builds_after_a_restart(
    simulate, build_seconds
):
    sim = simulate(ScaledJob("agents", {}, UNMATCHED_AGENT, maximum=10))
    builds = sim.queue(count=30, seconds=build_seconds)
    sim.run(1200)

    sim.restart()
    sim.run(4 * HOUR)

    # The builds run in three rounds of ten, so the last round waits for two builds and three starts.
    assert max(waits(builds)) <= 2 * build_seconds + 3 * POLL_AND_START


@pytest.mark.slow
@pytest.mark.parametrize("first_fault", [None, "exit"])
def test_agents_that_cannot_be_matched_to_their_pods_serve_a_burst(simulate, first_fault):
    _, burst = fault_stories.agents_cannot_be_matched_to_pods(simulate, first_fault)

    assert len({build.agent for build in burst}) == 6
    assert max(waits(burst)) <= POLL_AND_START


@pytest.mark.parametrize("exit_code", [0, 3])
@pytest.mark.parametrize("backoff_limit", [0, 6])
def test_an_agent_that_exits_without_a_build_counts_as_failed_even_with_polls_every_second(
    simulate, exit_code, backoff_limit
):
    # The agent is online for a few seconds, so frequent polls see it before it exits.
    updates_itself = Program(fault="update", exit_code=exit_code)
    cheap = ScaledJob("cheap", {}, updates_itself, interval=1, backoff_limit=backoff_limit)
    healthy = ScaledJob("healthy", {"cost": 1}, AGENT, interval=1)
    sim = simulate(cheap, healthy)
    build = sim.queue()

    sim.run(60)
    assert len(sim.created(cheap)) <= 4

    sim.run(60)
    assert build.agent.name.startswith("healthy-")


def test_a_job_counts_as_started_while_the_agents_cannot_be_listed(simulate):
    def delay_agent_lists(request):
        return 60 if request == "agents" else 0

    agents = ScaledJob("agents", {"warmJobs": 4}, EXITS)
    sim = simulate(agents)
    sim.run(60)
    agents.program = AGENT

    sim.organization.delay = delay_agent_lists
    sim.run(600)

    # The only strike is for the first Jobs, which did exit.
    assert len(sim.events("BackOff")) == 1
    assert sim.unfinished_counts() == [4]


def test_hanging_jobs_do_not_count_as_started_after_a_restart(simulate):
    agents = ScaledJob("agents", {}, HANGS)
    sim = simulate(agents)
    sim.queue()
    sim.run(HOUR + 5)
    strikes_before_restart = sim.report(agents).strikes

    sim.restart()
    sim.run(60)

    assert strikes_before_restart > 1
    assert sim.report(agents).strikes >= strikes_before_restart
