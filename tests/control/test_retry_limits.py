"""Tests that retries fill neither a ScaledJob, nor a budget, nor the scheduler's queue.

The scaler cannot delete a Job that hangs, because the Job might be working unseen. Retries therefore
slow down to one an hour before they take the capacity that other work needs. They also slow down
when they would only join pods that wait for a node. KEDA polls every 30 s, a node takes 90 s and
registering takes 15 s, unless a test says otherwise.
"""

from dataclasses import replace

import pytest

from tests.simulation.workload import Program, ScaledJob
from tests.support.simulations import waits

AGENT = Program(node_seconds=(90, 90), register_seconds=(15, 15))
EXITS = replace(AGENT, fault="exit")
HANGS = replace(AGENT, fault="hang")
NO_NODE = replace(AGENT, fault="node")
POLL_AND_START = 30 + 90 + 15
PENDING_TIMEOUT = 900
"""The default of `podsReadyTimeoutSeconds`."""
HOUR = 3600
TWO_TEAMS = {"budgets": {"root": {"resources": {"cpu": "12"}, "shares": {"a": {}, "b": {}}}}}
"""Each Job requests one CPU, so the fair share of each team is six Jobs."""


def two_teams(program_of_a):
    """Return the ScaledJobs of teams a and b, each with its own pool. The agents of b are healthy."""
    return (
        ScaledJob("a", {"share": "root/a", "poolName": "a"}, program_of_a, namespace="team-a"),
        ScaledJob("b", {"share": "root/b", "poolName": "b"}, AGENT, namespace="team-b"),
    )


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["hang", "node"])
def test_the_retries_for_one_build_leave_the_other_teams_part_of_a_budget(simulate, fault):
    sim = simulate(*two_teams(replace(AGENT, fault=fault)), config=TWO_TEAMS)
    sim.run_to(10)
    sim.queue(pool="a")
    sim.run_to(12 * HOUR)

    builds_of_b = sim.queue(pool="b", count=6, seconds=HOUR)
    sim.run(600)

    assert max(waits(builds_of_b)) <= POLL_AND_START


@pytest.mark.slow
def test_retries_slow_down_at_half_of_the_fair_share(simulate):
    team_a, team_b = two_teams(HANGS)
    sim = simulate(team_a, team_b, config=TWO_TEAMS)
    sim.queue(pool="a")

    sim.run(HOUR)

    assert sim.unfinished_counts() == [3, 0]
    assert "half of its fair share of root (6 Jobs)" in sim.decision(team_a).held_back_by
    longest_normal_backoff = 600
    assert sim.report(team_a).next_retry_at > sim.clock.now() + longest_normal_backoff


@pytest.mark.slow
def test_twelve_builds_whose_pods_hang_leave_the_other_teams_part_of_a_budget(simulate):
    sim = simulate(*two_teams(HANGS), config=TWO_TEAMS)
    for _ in range(12):
        sim.run(300)
        sim.queue(pool="a")
    sim.run(HOUR)

    builds_of_b = sim.queue(pool="b", count=6, seconds=HOUR)
    sim.run(600)

    assert sim.unfinished_counts() == [6, 6]
    assert max(waits(builds_of_b)) <= POLL_AND_START


def test_a_scaled_job_whose_fair_share_is_less_than_one_job_can_still_recover(simulate):
    healthy = ScaledJob("a", {"share": "root", "poolName": "other"}, AGENT)
    failing = ScaledJob("b", {"share": "root"}, EXITS)
    sim = simulate(healthy, failing, config={"budgets": {"root": {"resources": {"jobs": "1"}}}})
    build = sim.queue()
    sim.run(400)

    failing.program = AGENT
    sim.run(600)

    assert sim.events("BackOff")
    assert build.agent


@pytest.mark.slow
def test_a_retry_may_use_the_last_job_of_max_replica_count_after_an_hour(simulate):
    agents = ScaledJob("agents", {}, HANGS, maximum=2)
    sim = simulate(agents)
    build = sim.queue()
    sim.run(1800)

    agents.program = AGENT
    sim.run(HOUR)

    assert waits([build])[0] <= HOUR + POLL_AND_START


@pytest.mark.slow
def test_retries_are_an_hour_apart_while_an_earlier_retry_waits_for_a_node(simulate):
    agents = ScaledJob("agents", {}, AGENT, nodes=0)
    sim = simulate(agents, allow_job_deletion=False)
    sim.queue()

    sim.run(3 * HOUR)

    # The first retry comes at the timeout of 15 minutes.
    minutes_of_creation = [round(second / 60) for second in sim.created(agents)]
    assert minutes_of_creation == [0, 15, 75, 135]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))  # The seed decides the order of the Jobs' names.
def test_pods_that_take_turns_on_few_nodes_are_not_replaced_when_they_time_out(simulate, seed):
    sim = simulate(ScaledJob("agents", {}, AGENT, nodes=3), seed=seed)
    builds = sim.queue(count=30, seconds=600)

    sim.run(3 * HOUR)

    assert all(build.agent for build in builds)
    # Replacing each pod at its timeout would take this to the maximum of 100.
    assert sim.created_counts()[0] <= 45


@pytest.mark.slow
def test_an_old_pod_without_a_node_does_not_make_a_healthy_scaled_job_fail(simulate):
    first_choice = ScaledJob("a", {}, NO_NODE)
    sim = simulate(first_choice, ScaledJob("b", {}, AGENT))
    sim.queue()
    sim.run(60)
    first_choice.program = AGENT
    sim.run(HOUR)
    sim.queue()
    sim.run(HOUR)
    earlier_strikes = len(sim.events("BackOff"))

    builds = []
    for _ in range(40):
        sim.run(60)
        builds.append(sim.queue(seconds=100))
    sim.run(600)

    assert len(sim.events("BackOff")) == earlier_strikes
    # While newer pods are pending, the old pod counts for a build, which can then become overdue.
    assert sum(build.agent.name.startswith("b-") for build in builds) <= 2


@pytest.mark.slow
def test_a_pod_without_a_node_is_replaced_although_older_pods_have_started(simulate):
    agents = ScaledJob("agents", {}, replace(AGENT, node_seconds=(400, 400)))
    sim = simulate(agents)
    builds = sim.queue(count=4, seconds=2 * HOUR)
    sim.run(60)
    agents.program = NO_NODE
    builds.append(sim.queue())
    sim.run(60)
    agents.program = AGENT

    sim.run(HOUR)

    assert sim.events("BackOff") == []
    # The last build waits for a poll, for its first pod to time out, and for the replacement.
    assert max(waits(builds)) <= 30 + PENDING_TIMEOUT + POLL_AND_START


def test_pods_that_never_get_a_node_are_replaced_once_a_newer_pod_has_got_a_node(simulate):
    agents = ScaledJob("agents", {}, NO_NODE)
    sim = simulate(agents)
    builds = sim.queue(count=5)
    sim.run(60)

    agents.program = AGENT
    sim.run(HOUR)

    # A single retry starts first, and the other replacements follow.
    assert max(waits(builds)) <= PENDING_TIMEOUT + 2 * POLL_AND_START
