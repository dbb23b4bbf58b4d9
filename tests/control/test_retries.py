"""Backoff delays only second tries, and retries do not fill a ScaledJob or a budget.

KEDA polls every 30 s, a node takes 90 s and registering takes 15 s, unless a test says otherwise.
"""

from dataclasses import replace
from statistics import mean

import pytest

from tests.simulation.workload import Program, ScaledJob
from tests.support.simulations import waits

AGENT = Program(node_seconds=(90, 90), register_seconds=(15, 15))
EXITS = replace(AGENT, fault="exit")
HANGS = replace(AGENT, fault="hang")
POLL_AND_START = 30 + 105
HOUR = 3600
TWO_TEAMS = {"budgets": {"root": {"resources": {"cpu": "12"}, "shares": {"a": {}, "b": {}}}}}


def queue_two_each_hour(sim, hours):
    builds = []
    for _ in range(hours):
        builds += sim.run(HOUR).queue(count=2, seconds=300)
    sim.run(HOUR)
    return builds


def restart(sim):
    sim.run_to(565).restart(crash=True)


def lose_azure(sim):
    sim.run_to(400).azure.is_down = True
    sim.run_to(700).azure.is_down = False


def register_a_vm(sim):
    sim.run_to(400).organization.pool.register("vm-1", {"other": ""}).enabled = False


@pytest.mark.parametrize("distraction", [lambda _: None, restart, lose_azure, register_a_vm])
def test_a_retry_that_hangs_is_followed_by_another_whatever_happens_at_its_timeout(
    simulate, distraction
):
    agents = ScaledJob("agents", {}, EXITS)
    sim = simulate(agents)
    first = sim.run_to(10).queue()
    sim.run_to(100)
    agents.program = HANGS
    sim.run_to(200)
    agents.program = AGENT

    distraction(sim)
    later = queue_two_each_hour(sim, hours=6)

    assert [job.program.fault for job in sim.jobs[:3]] == ["exit", "hang", None]
    assert waits([first])[0] <= 700 + POLL_AND_START
    assert max(waits(later)) <= POLL_AND_START


@pytest.mark.parametrize(
    ("maximum", "hours", "config"), [(10, 3, None), (10, 3, {"backoff": None}), (100, 27, None)]
)
def test_hours_of_hanging_pods_leave_room_for_the_builds_that_follow(
    simulate, maximum, hours, config
):
    agents = ScaledJob("agents", {}, HANGS, maximum=maximum)
    sim = simulate(agents, config=config)
    early = [sim.run_to(10).queue(), sim.run_to(hours * HOUR - 900).queue()]
    sim.run_to(hours * HOUR)
    assert "retries are an hour apart" in sim.explain()

    agents.program = AGENT
    later = queue_two_each_hour(sim, hours=6)

    assert all(build.agent for build in early + later)


def two_teams(program):
    return (
        ScaledJob("a", {"share": "root/a", "poolName": "a"}, program, namespace="team-a"),
        ScaledJob("b", {"share": "root/b", "poolName": "b"}, AGENT, namespace="team-b"),
    )


@pytest.mark.parametrize("fault", ["hang", "node"])
def test_the_retries_for_one_build_leave_the_other_teams_part_of_a_budget(simulate, fault):
    sim = simulate(*two_teams(replace(AGENT, fault=fault)), config=TWO_TEAMS)
    sim.run_to(10).queue(pool="a")

    others = sim.run_to(12 * HOUR).queue(pool="b", count=6, seconds=HOUR)
    sim.run(600)

    assert max(waits(others)) <= POLL_AND_START


def test_retries_slow_down_at_half_of_the_fair_share(simulate):
    team_a, team_b = two_teams(HANGS)
    sim = simulate(team_a, team_b, config=TWO_TEAMS)
    sim.queue(pool="a")

    sim.run(HOUR)

    assert sim.counts() == [3, 0]
    assert "half of its fair share of root (6 Jobs)" in sim.decision(team_a).held_back_by
    assert sim.report(team_a).next_retry_at > sim.clock.now() + 600


def test_twelve_builds_whose_pods_hang_leave_the_other_teams_part_of_a_budget(simulate):
    sim = simulate(*two_teams(HANGS), config=TWO_TEAMS)
    for _ in range(12):
        sim.run(300).queue(pool="a")

    others = sim.run(HOUR).queue(pool="b", count=6, seconds=HOUR)
    sim.run(600)

    assert sim.counts() == [6, 6]
    assert max(waits(others)) <= POLL_AND_START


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


def test_the_last_place_goes_to_a_retry_when_no_further_build_comes(simulate):
    agents = ScaledJob("agents", {}, HANGS, maximum=2)
    sim = simulate(agents)
    build = sim.queue()
    sim.run(1800)

    agents.program = AGENT
    sim.run(HOUR)

    assert waits([build])[0] <= HOUR + POLL_AND_START


def test_a_retry_that_waits_for_a_node_is_followed_by_one_an_hour(simulate):
    agents = ScaledJob("agents", {}, AGENT, nodes=0)
    sim = simulate(agents, allow_job_deletion=False)
    sim.queue()

    sim.run(3 * HOUR)

    # The first retry comes at the timeout of 15 minutes.
    assert [round(at / 60) for at in sim.created(agents)] == [0, 15, 75, 135]


@pytest.mark.parametrize("seed", range(3))  # The seed decides the order of the Jobs' names.
def test_pods_that_take_turns_on_few_nodes_are_not_replaced_when_they_time_out(simulate, seed):
    agents = ScaledJob("agents", {}, AGENT, nodes=3)
    sim = simulate(agents, seed=seed)
    builds = sim.queue(count=30, seconds=600)

    sim.run(3 * HOUR)

    assert all(build.agent for build in builds)
    # Replacing each pod at its timeout would take this to the maximum of 100.
    assert sim.totals()[0] <= 45


def test_an_old_pod_without_a_node_does_not_make_a_healthy_scaled_job_fail(simulate):
    cheap = ScaledJob("a", {}, replace(AGENT, fault="node"))
    sim = simulate(cheap, ScaledJob("b", {}, AGENT))
    sim.queue()
    sim.run(60)
    cheap.program = AGENT
    sim.run(HOUR).queue()
    strikes_so_far = len(sim.run(HOUR).events("BackOff"))

    builds = [sim.run(60).queue(seconds=100) for _ in range(40)]
    sim.run(600)

    assert len(sim.events("BackOff")) == strikes_so_far
    # While newer pods are pending the old one counts for a build, which can then become overdue.
    assert sum(build.agent.name.startswith("b-") for build in builds) <= 2


def test_a_pod_without_a_node_is_replaced_although_its_siblings_have_started(simulate):
    agents = ScaledJob("agents", {}, replace(AGENT, node_seconds=(400, 400)))
    sim = simulate(agents)
    builds = sim.queue(count=4, seconds=2 * HOUR)
    sim.run(60)
    agents.program = replace(AGENT, fault="node")
    builds.append(sim.queue())
    sim.run(60)
    agents.program = AGENT

    sim.run(HOUR)

    assert sim.events("BackOff") == []
    assert max(waits(builds)) <= 30 + 900 + POLL_AND_START


def test_a_retry_that_stays_suspended_is_followed_by_another_after_an_hour(simulate):
    agents = ScaledJob("agents", {}, EXITS)
    sim = simulate(agents)
    builds = sim.queue(count=3)
    sim.run(60)
    agents.program, agents.suspend = AGENT, True
    sim.run(600)
    agents.suspend = False

    sim.run(HOUR)

    assert sum(build.agent is not None for build in builds) == 2


@pytest.mark.parametrize("build_seconds", [2400, HOUR])
def test_a_backlog_on_agents_that_cannot_be_matched_keeps_moving_after_a_restart(
    simulate, build_seconds
):
    unmatched = replace(AGENT, own_name=True, host="other")
    sim = simulate(ScaledJob("agents", {}, unmatched, maximum=10))
    builds = sim.queue(count=30, seconds=build_seconds)

    sim.run(1200).restart()
    sim.run(4 * HOUR)

    assert max(waits(builds)) <= 2 * build_seconds + 3 * POLL_AND_START


def test_pods_that_never_get_a_node_are_replaced_once_a_newer_pod_has_got_one(simulate):
    agents = ScaledJob("agents", {}, replace(AGENT, fault="node"))
    sim = simulate(agents)
    builds = sim.queue(count=5)
    sim.run(60)

    agents.program = AGENT
    sim.run(HOUR)

    assert max(waits(builds)) <= 900 + 2 * POLL_AND_START


@pytest.mark.parametrize(
    ("config", "exit_code", "exits_after"),
    [(None, 1, 15), (None, 0, 15), ({"backoff": None}, 1, 15), ({"backoff": None}, 0, 40)],
)
def test_warm_agents_that_never_register_back_off(simulate, config, exit_code, exits_after):
    program = Program(
        node_seconds=(5, 5),
        register_seconds=(exits_after, exits_after),
        fault="exit",
        exit_code=exit_code,
    )
    sim = simulate(ScaledJob("agents", {"warmJobs": 4}, program), config=config)

    sim.run(6 * HOUR)

    # At the longest period, six hours have room for 36 retries.
    assert 36 <= sim.totals()[0] <= 50


def test_warm_agents_that_hung_once_are_replaced(simulate, config):
    agents = ScaledJob("agents", {"warmJobs": 2, "idleTimeoutSeconds": 300}, HANGS)
    sim = simulate(agents, config=config).run(60)

    agents.program = AGENT
    builds = queue_two_each_hour(sim, hours=3)

    assert waits(builds) == [0] * 6


def test_a_warm_agent_that_stays_online_for_a_minute_ends_the_backoff(simulate):
    agents = ScaledJob("agents", {"warmJobs": 4}, EXITS)
    sim = simulate(agents).run(60)
    agents.program = AGENT
    assert sim.run_until(sim.agents, HOUR, step=1)

    sim.run(55)
    assert sim.counts() == [1]
    sim.run(5 + 30)
    assert sim.counts() == [4]


@pytest.mark.parametrize("is_cancelled", [False, True])
def test_builds_that_come_after_a_fault_are_served_at_once(simulate, is_cancelled):
    agents = ScaledJob("agents", {}, EXITS)
    sim = simulate(agents)
    sim.run_to(10).queue()
    second = sim.run_to(100).queue()
    sim.run_to(121)
    agents.program = AGENT
    if is_cancelled:
        sim.organization.finish(second, "canceled")

    later = sim.run_to(361).queue(count=10, seconds=300)
    sim.run(HOUR)

    assert max(waits(later)) <= POLL_AND_START


def test_new_builds_get_their_first_job_during_a_backoff_and_no_second(simulate):
    agents = ScaledJob("agents", {}, EXITS)
    sim = simulate(agents, config={"backoff": {"baseSeconds": "3000"}})
    sim.queue()
    sim.run(600)

    sim.queue(count=3)
    sim.run(30)
    assert sim.totals() == [1 + 3]
    sim.run(1200)
    assert sim.totals() == [1 + 3]


def test_a_failing_scaled_job_gets_the_new_builds_that_a_full_one_cannot_take(simulate):
    failing = ScaledJob("a", {}, EXITS)
    full = ScaledJob("b", {}, AGENT, maximum=1)
    sim = simulate(failing, full, config={"backoff": {"baseSeconds": "3000"}})
    sim.queue(seconds=2 * HOUR)
    sim.run(600)
    failing.program = AGENT

    builds = sim.queue(count=3)
    sim.run(300)

    assert max(waits(builds)) <= POLL_AND_START


def test_at_limit_count_even_a_new_build_gets_no_job(simulate):
    sim = simulate(ScaledJob("agents", {}, EXITS), config={"backoff": {"limitCount": "2"}})
    sim.queue()

    sim.run(HOUR).queue()
    sim.run(HOUR)

    assert sim.totals() == [2]


def test_short_builds_that_run_unseen_between_polls_cause_no_backoff(simulate):
    def mean_wait(**options):
        sim = simulate(ScaledJob("agents", {}, AGENT, maximum=10), **options)
        builds = sim.run(10).queue(count=100, seconds=8)
        sim.run(HOUR)
        assert (sim.totals(), sim.events("BackOff")) == ([100], [])
        return mean(waits(builds))

    assert mean_wait() <= mean_wait(built_in=True)


@pytest.mark.parametrize("restarts", [False, True])
def test_a_job_that_has_been_pending_for_hours_does_not_delay_a_burst(simulate, restarts):
    slow_agent = replace(AGENT, node_seconds=(300, 300))
    agents = ScaledJob("agents", {}, replace(slow_agent, fault="image"))
    sim = simulate(agents)
    sim.run_to(10).queue()
    sim.run_to(60)
    agents.program = slow_agent
    queue_two_each_hour(sim, hours=3)
    if restarts:
        sim.restart()

    burst = sim.run(HOUR).queue(count=10)
    sim.run(HOUR)

    assert max(waits(burst)) <= 30 + 315


@pytest.mark.parametrize("first_fault", [None, "exit"])
def test_agents_that_cannot_be_matched_to_their_pods_serve_a_burst(simulate, first_fault):
    unmatched = replace(AGENT, own_name=True, host="other", once=False)
    agents = ScaledJob("agents", {}, replace(unmatched, fault=first_fault))
    sim = simulate(agents)
    sim.run_to(10).queue()
    sim.run_to(60)
    agents.program = unmatched

    burst = sim.run_to(HOUR).queue(count=6, seconds=1800)
    sim.run(HOUR)

    assert len({build.agent for build in burst}) == 6
    assert max(waits(burst)) <= POLL_AND_START


@pytest.mark.parametrize("exit_code", [0, 3])
@pytest.mark.parametrize("restarts_in_place", [False, True])
def test_an_agent_that_exits_without_a_build_gives_way_even_with_polls_every_second(
    simulate, exit_code, restarts_in_place
):
    updates = Program(fault="update", exit_code=exit_code)
    cheap = ScaledJob("cheap", {}, updates, interval=1, backoff_limit=6 * restarts_in_place)
    healthy = ScaledJob("healthy", {"cost": 1}, AGENT, interval=1)
    sim = simulate(cheap, healthy)
    build = sim.queue()

    sim.run(60)
    assert len(sim.created(cheap)) <= 4
    sim.run(60)
    assert build.agent.name.startswith("healthy-")


def test_a_job_counts_as_started_while_the_agents_cannot_be_listed(simulate):
    def refuse_lists(request):
        return 60 if request == "agents" else 0

    agents = ScaledJob("agents", {"warmJobs": 4}, EXITS)
    sim = simulate(agents).run(60)
    agents.program = AGENT

    sim.organization.delay = refuse_lists
    sim.run(600)

    assert len(sim.events("BackOff")) == 1
    assert sim.counts() == [4]


def test_a_restart_does_not_take_hanging_jobs_for_healthy_ones(simulate):
    agents = ScaledJob("agents", {}, HANGS)
    sim = simulate(agents)
    sim.queue()
    strikes = sim.run(HOUR + 5).report(agents).strikes

    sim.restart()
    sim.run(60)

    assert sim.report(agents).strikes >= strikes > 1
