"""Tests that another ScaledJob starts a Job for an item that has waited for the start deadline.

This rescues the item whatever is wrong with its first ScaledJob, but it must not start many unneeded
Jobs. Among ScaledJobs of equal cost, the first by name is the first choice. KEDA polls every 30 s, a
node takes 90 s and registering takes 15 s, unless a test says otherwise.
"""

from dataclasses import replace

import pytest

from tests.simulation import fault_stories
from tests.simulation.azure import URL
from tests.simulation.workload import Program, ScaledJob
from tests.support.simulations import message_waits, waits

AGENT = Program(node_seconds=(90, 90), register_seconds=(15, 15))
NO_NODE = replace(AGENT, fault="node")
SLOW_NODE = replace(AGENT, node_seconds=(420, 420))
"""Its node takes seven minutes, which is longer than the deadline."""
DEADLINE = 300
POLL_AND_START = 30 + 90 + 15
MAX_STARTING_JOBS = 5
"""How many Jobs for overdue items a ScaledJob may have starting at a time."""
HOUR = 3600


def minutes_of_creation(sim, scaled_job, precision=1):
    """Return when each Job of a ScaledJob was created, rounded to `precision` minutes."""
    return [round(second / (60 * precision)) * precision for second in sim.created(scaled_job)]


@pytest.mark.slow
def test_builds_move_on_when_the_first_choice_has_nodes_for_only_three_pods(simulate):
    sim, builds = fault_stories.the_first_choice_has_few_nodes(simulate)

    assert max(waits(builds)) <= DEADLINE + POLL_AND_START
    assert sum(sim.created_counts()) <= len(builds) + MAX_STARTING_JOBS


@pytest.mark.slow
@pytest.mark.parametrize(
    "slow_settings",
    [{"interval": HOUR}, {"keys": {"targetPipelinesQueueLength": 5}}],
    ids=["polled once an hour", "five builds for each Job"],
)
def test_another_teams_settings_delay_a_build_by_one_deadline(simulate, slow_settings):
    sim, builds = fault_stories.the_first_choice_is_slow(simulate, **slow_settings)

    assert max(waits(builds)) <= DEADLINE + POLL_AND_START
    assert sum(sim.created_counts()) == len(builds)


def test_each_further_deadline_brings_in_one_more_scaled_job(simulate):
    scaled_jobs = [ScaledJob(name, {}, NO_NODE) for name in "ab"]
    scaled_jobs += [ScaledJob(name, {}, AGENT) for name in "cd"]
    sim = simulate(*scaled_jobs)
    sim.queue()

    sim.run(800)

    # The agent of c takes the build before a third deadline of five minutes has passed.
    minutes = [minutes_of_creation(sim, scaled_job) for scaled_job in scaled_jobs]
    assert minutes == [[0], [5], [10], []]


def test_explain_says_why_the_next_scaled_job_starts_a_job(simulate):
    fallback = ScaledJob("b", {}, AGENT)
    sim = simulate(ScaledJob("a", {}, NO_NODE), fallback)
    sim.queue()

    sim.run(DEADLINE + 40)

    assert "1 Job for work that has waited more than 300 s" in sim.notes(fallback)


@pytest.mark.parametrize(
    "obstacle",
    [{"paused": True}, {"maximum": 0}, {"keys": {"demands": "zip", "demandsMatch": "all"}}],
    ids=["paused", "full", "no match"],
)
@pytest.mark.slow
def test_a_scaled_job_that_cannot_take_the_build_is_skipped(simulate, obstacle):
    skipped = ScaledJob("b", program=AGENT, **obstacle)
    sim = simulate(ScaledJob("a", {}, NO_NODE), skipped, ScaledJob("c", {"cost": 5}, AGENT))
    build = sim.queue()

    sim.run(HOUR)

    assert waits([build])[0] <= DEADLINE + POLL_AND_START


@pytest.mark.parametrize(
    ("config", "deadline"),
    # Unless it is stated, the deadline is 300 s or `podsReadyTimeoutSeconds`, whichever is shorter.
    [
        ({"startDeadlineSeconds": "600"}, 600),
        ({"startDeadlineSeconds": "60"}, 60),
        ({"backoff": {"podsReadyTimeoutSeconds": "120"}}, 120),
        ({"backoff": {"podsReadyTimeoutSeconds": "2000"}}, 300),
    ],
)
@pytest.mark.slow
def test_the_deadline_follows_the_config_file(simulate, config, deadline):
    fallback = ScaledJob("b", {}, AGENT, interval=5)
    sim = simulate(ScaledJob("a", {}, AGENT, interval=HOUR), fallback, config=config)
    queued_at = 10
    sim.run(queued_at)
    sim.queue()

    sim.run(1000)

    assert sim.created(fallback) == [pytest.approx(queued_at + deadline, abs=fallback.interval)]


def test_a_job_that_misses_a_short_deadline_is_neither_failed_nor_deleted(simulate):
    config = {"startDeadlineSeconds": "30", "backoff": None}
    sim = simulate(ScaledJob("a", {}, SLOW_NODE), config=config)
    sim.queue()

    sim.run(HOUR)

    assert sim.created_counts() == [1]
    assert sim.events("BackOff") == []
    assert sim.deletions == []


@pytest.mark.slow
@pytest.mark.parametrize("maximum", [100, 150, 500])
@pytest.mark.parametrize("seconds_apart", [0, 1, 2])
def test_a_burst_on_slow_nodes_starts_few_unneeded_jobs(simulate, maximum, seconds_apart):
    scaled_jobs = [ScaledJob(name, {}, SLOW_NODE, maximum=maximum) for name in "ab"]
    sim = simulate(*scaled_jobs)
    builds = []
    for _ in range(200):
        sim.run(seconds_apart)
        builds.append(sim.queue(seconds=600))

    sim.run(HOUR)

    assert all(build.agent for build in builds)
    assert sum(sim.created_counts()) <= len(builds) + 2 * MAX_STARTING_JOBS


@pytest.mark.slow
def test_a_first_choice_that_is_resumed_does_not_start_jobs_for_the_whole_burst_again(simulate):
    slow = replace(AGENT, node_seconds=(800, 800))
    first_choice = ScaledJob("a", {}, slow, paused=True)
    sim = simulate(first_choice, ScaledJob("b", {}, slow))
    sim.queue(count=50, seconds=600)
    sim.run(100)

    sim.edit(first_choice, paused=False)
    sim.run(HOUR)

    assert sim.created_counts() == [MAX_STARTING_JOBS, 50]


@pytest.mark.slow
def test_no_job_starts_while_parallel_jobs_are_used_up_and_an_agent_is_idle(simulate):
    sim = simulate(ScaledJob("a", {}, AGENT), ScaledJob("b", {}, AGENT))
    sim.organization.parallel_jobs = 2
    builds = sim.queue(count=10, seconds=1200)

    sim.run(HOUR)
    sim.restart()
    sim.run(2 * HOUR)

    assert all(build.result for build in builds)
    assert sim.created_counts() == [10, 0]


@pytest.mark.slow
def test_a_failing_scaled_job_gets_no_retry_for_builds_beside_an_idle_agent(simulate):
    failing = ScaledJob("a", {}, replace(AGENT, fault="exit"))
    sim = simulate(failing, ScaledJob("b", {}, AGENT))
    sim.organization.parallel_jobs = 2
    sim.queue(count=10, seconds=3 * HOUR)
    # By this time, b has agents that are idle because both parallel jobs are in use.
    sim.run(400)
    totals_once_idle = sim.created_counts()

    sim.run(2 * HOUR)

    assert sim.created_counts() == totals_once_idle


@pytest.mark.parametrize("interval", [30, HOUR], ids=["a full budget", "a poll once an hour"])
def test_a_message_for_which_no_job_is_created_moves_on(simulate, interval):
    worker = Program(node_seconds=(90, 90), work_seconds=(HOUR, HOUR))
    spot = ScaledJob("spot", {"cost": 1, "share": "root"}, worker, queue="q", interval=interval)
    budget = {"budgets": {"root": {"resources": {"jobs": "1"}}}}
    sim = simulate(spot, ScaledJob("on-demand", {"cost": 5}, worker, queue="q"), config=budget)
    sim.run(10)
    messages = sim.send(spot, 4)

    sim.run(1800)

    # The deadline runs from the first poll that sees the messages.
    assert max(message_waits(messages)) <= 30 + DEADLINE + POLL_AND_START
    assert sum(sim.created_counts()) == len(messages)


@pytest.mark.slow
def test_waiting_for_a_configured_parallel_job_does_not_make_a_build_overdue(simulate):
    config = {"organizations": {URL: {"parallelJobs": "2", "startAhead": "0"}}}
    sim = simulate(ScaledJob("a", {}, AGENT), ScaledJob("b", {}, AGENT), config=config)
    sim.organization.parallel_jobs = 2
    builds = sim.queue(count=10, seconds=1200)

    sim.run(3 * HOUR)

    assert all(build.result for build in builds)
    assert sim.created_counts() == [10, 0]


def test_a_build_with_a_starting_job_does_not_move_on_while_no_parallel_job_is_free(simulate):
    config = {"organizations": {URL: {"parallelJobs": "1"}}}
    sim = simulate(ScaledJob("a", {}, SLOW_NODE), ScaledJob("b", {}, AGENT), config=config)
    sim.organization.parallel_jobs = 1
    # A build on a VM takes the only parallel job.
    pool = sim.organization.pool
    pool.start(sim.queue(), pool.register("vm-1"))

    sim.queue()
    sim.run(HOUR)

    assert sim.created_counts() == [1, 0]


def test_overdue_builds_get_jobs_although_the_threshold_is_above_the_limit_of_starting_jobs(
    simulate,
):
    fallback = ScaledJob("b", {"activationTargetPipelinesQueueLength": 10}, AGENT)
    sim = simulate(ScaledJob("a", {}, AGENT, interval=HOUR), fallback)
    sim.run(10)
    builds = sim.queue(count=20, seconds=HOUR)

    sim.run(DEADLINE + POLL_AND_START)

    assert sum(build.agent is not None for build in builds) == MAX_STARTING_JOBS


def test_an_idle_agent_that_cannot_run_the_overdue_build_does_not_cover_it(simulate):
    keys = {"demands": "go", "cost": 5, "warmJobs": 1, "warmStrategy": "absorb"}
    fallback = ScaledJob("b", keys, AGENT)
    sim = simulate(ScaledJob("a", {"demands": "go"}, NO_NODE), fallback)
    sim.run(200)
    # The warm agent of b lacks go, but any new agent will have it.
    sim.edit(fallback, program=replace(AGENT, capabilities=["go"]))
    build = sim.queue("go")

    sim.run(HOUR)

    assert waits([build])[0] <= DEADLINE + POLL_AND_START


@pytest.mark.parametrize("stall", ["no node", "suspended"])
def test_a_message_moves_on_when_its_job_has_not_started_by_the_deadline(simulate, stall):
    worker = Program(node_seconds=(90, 90), work_seconds=(HOUR, HOUR))
    spot = ScaledJob("spot", {"cost": 1}, worker, queue="q", nodes=0, suspend=stall == "suspended")
    sim = simulate(spot, ScaledJob("on-demand", {"cost": 5}, worker, queue="q"))
    messages = sim.send(spot, 8)

    sim.run(850)

    # `on-demand` starts five Jobs at the deadline, and the other three once those have started.
    served_in_time = [wait <= DEADLINE + POLL_AND_START for wait in message_waits(messages)]
    assert served_in_time == [True] * 5 + [False] * 3
    assert sim.created_counts() == [8, 8]


@pytest.mark.slow
@pytest.mark.parametrize("names", [["a"], ["a", "b"]], ids=["one ScaledJob", "two ScaledJobs"])
def test_a_build_that_needs_a_newer_agent_does_not_delay_others_with_its_demands(simulate, names):
    program = replace(AGENT, capabilities=["go"])
    keys = {"demands": "go", "idleTimeoutSeconds": 60}
    sim = simulate(*(ScaledJob(name, keys, program) for name in names))
    too_new = sim.queue("go", "Agent.Version -gtVersion 5.0")

    other_builds = []
    for _ in range(10):
        sim.run(400)
        other_builds += sim.queue("go", count=3, seconds=100)
    sim.run(HOUR)

    assert too_new.agent is None
    assert max(waits(other_builds)) <= POLL_AND_START


def test_the_example_of_failing_jobs_in_the_docs_runs_as_described(simulate):
    """The expected times are those under "An example" in docs/concepts/failing-jobs.md."""
    spot = ScaledJob("spot", {"cost": 1}, replace(AGENT, fault="hang"))
    on_demand = ScaledJob("on-demand", {"cost": 5}, AGENT)
    sim = simulate(spot, on_demand)
    sim.run_to(10)
    first = sim.queue(seconds=HOUR)
    sim.run_to(600)
    spot.program = AGENT

    sim.run_to(1210)
    second = sim.queue(seconds=HOUR)
    sim.run_to(1810)
    third = sim.queue(seconds=HOUR)
    sim.run(600)

    assert minutes_of_creation(sim, spot, precision=0.5) == [0.5, 7, 20.5]
    assert minutes_of_creation(sim, on_demand, precision=0.5) == [5.5, 20.5]
    assert [round(wait) for wait in waits([first, second, third])] == [426, 126, 0]
    assert sim.report(spot).strikes == 0
