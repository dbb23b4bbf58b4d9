"""Work that has waited for a start deadline moves on to the next ScaledJob, within limits.

KEDA polls every 30 s, a node takes 90 s and registering takes 15 s, unless a test says otherwise.
"""

from dataclasses import replace

import pytest

from tests.simulation.azure import URL
from tests.simulation.workload import Program, ScaledJob
from tests.support.simulations import message_waits, waits

AGENT = Program(node_seconds=(90, 90), register_seconds=(15, 15))
NO_NODE = replace(AGENT, fault="node")
SEVEN_MINUTES = replace(AGENT, node_seconds=(420, 420))
DEADLINE = 300
POLL_AND_START = 30 + 105
HOUR = 3600


def test_builds_move_on_when_the_cheapest_has_nodes_for_three_pods(simulate):
    spot = ScaledJob("a-spot", {}, AGENT, phase=3, nodes=3)
    sim = simulate(spot, ScaledJob("b-on-demand", {}, AGENT, phase=17))

    builds = [sim.run_to(at).queue(seconds=600) for at in range(10, 8 * HOUR, 120)]
    sim.run(HOUR)

    assert max(waits(builds)) <= DEADLINE + POLL_AND_START
    assert sum(sim.totals()) <= len(builds) + 5


@pytest.mark.parametrize(
    "slow",
    [{"interval": HOUR}, {"keys": {"targetPipelinesQueueLength": 5}}],
    ids=["polled once an hour", "five builds for each Job"],
)
def test_another_teams_settings_delay_a_build_by_one_deadline(simulate, slow):
    cheapest = ScaledJob("a", program=AGENT, namespace="team-a", **slow)
    sim = simulate(cheapest, ScaledJob("b", {}, AGENT, namespace="team-b"))

    builds = sim.run(60).queue(count=5, seconds=HOUR)
    sim.run(2 * HOUR)

    assert max(waits(builds)) <= DEADLINE + POLL_AND_START
    assert sum(sim.totals()) == 5


def test_each_further_deadline_brings_in_one_more_scaled_job(simulate):
    kinds = [ScaledJob(name, {}, NO_NODE) for name in "ab"]
    kinds += [ScaledJob(name, {}, AGENT) for name in "cd"]
    sim = simulate(*kinds)
    sim.queue()

    sim.run(800)

    minutes = [[round(at / 60) for at in sim.created(kind)] for kind in kinds]
    assert minutes == [[0], [5], [10], []]


def test_explain_says_why_the_next_scaled_job_starts_a_job(simulate):
    next_one = ScaledJob("b", {}, AGENT)
    sim = simulate(ScaledJob("a", {}, NO_NODE), next_one)
    sim.queue()

    sim.run(DEADLINE + 40)

    assert "1 Job for work that has waited more than 300 s" in sim.notes(next_one)


@pytest.mark.parametrize(
    "without_capacity",
    [{"paused": True}, {"maximum": 0}, {"keys": {"demands": "zip", "demandsMatch": "all"}}],
    ids=["paused", "full", "no match"],
)
def test_a_scaled_job_that_cannot_take_the_build_is_skipped(simulate, without_capacity):
    skipped = ScaledJob("b", program=AGENT, **without_capacity)
    sim = simulate(ScaledJob("a", {}, NO_NODE), skipped, ScaledJob("c", {"cost": 5}, AGENT))
    build = sim.queue()

    sim.run(HOUR)

    assert waits([build])[0] <= DEADLINE + POLL_AND_START


@pytest.mark.parametrize(
    ("config", "deadline"),
    [
        ({"startDeadlineSeconds": "600"}, 600),
        ({"startDeadlineSeconds": "60"}, 60),
        ({"backoff": {"podsReadyTimeoutSeconds": "120"}}, 120),
        ({"backoff": {"podsReadyTimeoutSeconds": "2000"}}, 300),
    ],
)
def test_the_deadline_follows_the_config_file(simulate, config, deadline):
    next_one = ScaledJob("b", {}, AGENT, interval=5)
    sim = simulate(ScaledJob("a", {}, AGENT, interval=HOUR), next_one, config=config)
    sim.run(10).queue()

    sim.run(1000)

    assert sim.created(next_one) == [pytest.approx(10 + deadline, abs=5)]


def test_a_short_deadline_gives_no_verdict_and_deletes_nothing(simulate):
    config = {"startDeadlineSeconds": "30", "backoff": None}
    sim = simulate(ScaledJob("a", {}, SEVEN_MINUTES), config=config)
    sim.queue()

    sim.run(HOUR)

    assert (sim.totals(), sim.events("BackOff"), sim.deletions) == ([1], [], [])


@pytest.mark.parametrize("maximum", [100, 150, 500])
@pytest.mark.parametrize("seconds_apart", [0, 1, 2])
def test_a_burst_on_slow_nodes_starts_few_extra_jobs(simulate, maximum, seconds_apart):
    kinds = [ScaledJob(name, {}, SEVEN_MINUTES, maximum=maximum) for name in "ab"]
    sim = simulate(*kinds)
    builds = [sim.run(seconds_apart).queue(seconds=600) for _ in range(200)]

    sim.run(HOUR)

    assert all(build.agent for build in builds)
    assert sum(sim.totals()) <= 210


def test_a_cheaper_scaled_job_that_comes_back_does_not_start_the_burst_again(simulate):
    slow = replace(AGENT, node_seconds=(800, 800))
    cheap = ScaledJob("a", {}, slow, paused=True)
    sim = simulate(cheap, ScaledJob("b", {}, slow))
    sim.queue(count=50, seconds=600)
    sim.run(100)

    sim.edit(cheap, paused=False)
    sim.run(HOUR)

    assert sim.totals() == [5, 50]


def test_no_job_starts_while_parallel_jobs_are_used_up_and_an_agent_is_idle(simulate):
    sim = simulate(ScaledJob("a", {}, AGENT), ScaledJob("b", {}, AGENT))
    sim.organization.parallel_jobs = 2
    builds = sim.queue(count=10, seconds=1200)

    sim.run(HOUR).restart()
    sim.run(2 * HOUR)

    assert all(build.result for build in builds)
    assert sim.totals() == [10, 0]


def test_a_failing_scaled_job_gets_no_retry_for_builds_beside_an_idle_agent(simulate):
    failing = ScaledJob("a", {}, replace(AGENT, fault="exit"))
    sim = simulate(failing, ScaledJob("b", {}, AGENT))
    sim.organization.parallel_jobs = 2
    sim.queue(count=10, seconds=3 * HOUR)
    totals_once_idle = sim.run(400).totals()

    sim.run(2 * HOUR)

    assert sim.totals() == totals_once_idle


@pytest.mark.parametrize("hindrance", ["a full budget", "a poll once an hour"])
def test_a_message_for_which_no_job_is_created_moves_on(simulate, hindrance):
    worker = Program(node_seconds=(90, 90), work_seconds=(HOUR, HOUR))
    spot = ScaledJob("spot", {"cost": 1, "share": "root"}, worker, "q")
    spot.interval = HOUR if hindrance == "a poll once an hour" else 30
    budget = {"budgets": {"root": {"resources": {"jobs": "1"}}}}
    sim = simulate(spot, ScaledJob("on-demand", {"cost": 5}, worker, "q"), config=budget)
    messages = sim.run(10).send(spot, 4)

    sim.run(1800)

    assert max(message_waits(messages)) <= 30 + DEADLINE + POLL_AND_START
    assert sum(sim.totals()) == 4


def test_time_spent_waiting_for_a_stated_parallel_job_does_not_count(simulate):
    config = {"organizations": {URL: {"parallelJobs": "2", "startAhead": "0"}}}
    sim = simulate(ScaledJob("a", {}, AGENT), ScaledJob("b", {}, AGENT), config=config)
    sim.organization.parallel_jobs = 2
    builds = sim.queue(count=10, seconds=1200)

    sim.run(3 * HOUR)

    assert all(build.result for build in builds)
    assert sim.totals() == [10, 0]


def test_a_build_with_a_job_on_its_way_does_not_move_on_while_no_parallel_job_is_free(simulate):
    config = {"organizations": {URL: {"parallelJobs": "1"}}}
    sim = simulate(ScaledJob("a", {}, SEVEN_MINUTES), ScaledJob("b", {}, AGENT), config=config)
    sim.organization.parallel_jobs = 1
    pool = sim.organization.pool
    pool.start(sim.queue(), pool.register("vm-1"))

    sim.queue()
    sim.run(HOUR)

    assert sim.totals() == [1, 0]


def test_a_threshold_above_the_limit_of_five_does_not_keep_overdue_builds_waiting(simulate):
    next_one = ScaledJob("b", {"activationTargetPipelinesQueueLength": 10}, AGENT)
    sim = simulate(ScaledJob("a", {}, AGENT, interval=HOUR), next_one)
    builds = sim.run(10).queue(count=20, seconds=HOUR)

    sim.run(DEADLINE + POLL_AND_START)

    assert sum(build.agent is not None for build in builds) == 5


def test_an_idle_agent_that_cannot_run_the_overdue_build_does_not_cover_it(simulate):
    keys = {"demands": "go", "cost": 5, "warmJobs": 1, "warmStrategy": "absorb"}
    next_one = ScaledJob("b", keys, AGENT)
    sim = simulate(ScaledJob("a", {"demands": "go"}, NO_NODE), next_one).run(200)
    sim.edit(next_one, program=replace(AGENT, has=["go"]))
    build = sim.queue("go")

    sim.run(HOUR)

    assert waits([build])[0] <= DEADLINE + POLL_AND_START


@pytest.mark.parametrize("stall", ["no node", "suspended"])
def test_a_message_moves_on_when_its_job_has_not_started_by_the_deadline(simulate, stall):
    worker = Program(node_seconds=(90, 90), work_seconds=(HOUR, HOUR))
    spot = ScaledJob("spot", {"cost": 1}, worker, "q", nodes=0, suspend=stall == "suspended")
    sim = simulate(spot, ScaledJob("on-demand", {"cost": 5}, worker, "q"))
    messages = sim.send(spot, 8)

    sim.run(850)

    # Five extra Jobs start at the deadline, and the other three once those have started.
    served_in_time = [wait <= DEADLINE + POLL_AND_START for wait in message_waits(messages)]
    assert served_in_time == [True] * 5 + [False] * 3
    assert sim.totals() == [8, 8]


@pytest.mark.parametrize("has_rival", [False, True])
def test_a_build_that_needs_a_newer_agent_does_not_delay_others_with_its_demands(
    simulate, has_rival
):
    program = replace(AGENT, has=["go"])
    keys = {"demands": "go", "idleTimeoutSeconds": 60}
    sim = simulate(*(ScaledJob(name, keys, program) for name in "ab"[: 1 + has_rival]))
    too_new = sim.queue("go", "Agent.Version -gtVersion 5.0")

    others = []
    for _ in range(10):
        others += sim.run(400).queue("go", count=3, seconds=100)
    sim.run(HOUR)

    assert too_new.agent is None
    assert max(waits(others)) <= POLL_AND_START


def test_the_worked_example_of_the_manual(simulate):
    spot = ScaledJob("spot", {"cost": 1}, replace(AGENT, fault="hang"))
    on_demand = ScaledJob("on-demand", {"cost": 5}, AGENT)
    sim = simulate(spot, on_demand)
    first = sim.run_to(10).queue(seconds=HOUR)
    sim.run_to(600)
    spot.program = AGENT

    second = sim.run_to(1210).queue(seconds=HOUR)
    third = sim.run_to(1810).queue(seconds=HOUR)
    sim.run(600)

    minutes = [[round(at / 30) / 2 for at in sim.created(each)] for each in (spot, on_demand)]
    assert minutes == [[0.5, 7, 20.5], [5.5, 20.5]]
    assert [round(wait) for wait in waits([first, second, third])] == [426, 126, 0]
    assert sim.report(spot).strikes == 0
