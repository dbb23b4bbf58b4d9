"""Tests the backoff of a ScaledJob whose Service Bus workers do not start.

Without a backoff, KEDA replaces a failed Job at every poll. With a `backoff` section in the config
file, each round of failed Jobs is a strike, and each strike doubles the pause before the next retry.
The retries of agents have their own tests in test_retry_recovery.py and test_retry_limits.py.
"""

from itertools import pairwise

import pytest

from tests.simulation.workload import Program, ScaledJob

CRASHES = Program(fault="exit", node_seconds=(0.7, 0.7))
"""Its pod fails before the next poll, which comes after one second."""
NO_IMAGE = Program(fault="image")
JOBS_PER_RETRY = 2


@pytest.fixture
def start_workers(simulate):
    """Provide a function that simulates one ScaledJob of workers, which KEDA polls every second."""

    def start(program, *, messages, backoff, in_budget=False):
        keys = {"startupSeconds": 5}
        if in_budget:
            keys["share"] = "root"
        workers = ScaledJob("a", keys, program, queue="q", interval=1)

        config = {"budgets": {"root": {"resources": {"jobs": "1"}}}}
        if backoff is not None:
            config["backoff"] = backoff

        sim = simulate(workers, config=config)
        sim.send(workers, messages)
        return sim, workers

    return start


def test_pods_that_fail_at_once_are_retried_in_pairs_after_doubling_pauses(start_workers):
    sim, workers = start_workers(CRASHES, messages=5, backoff={"maxSeconds": "60"})

    # The strikes are stored, so a restart does not reset the pause.
    sim.run(100)
    sim.restart()
    sim.run(110)

    creation_times = sim.created(workers)
    round_times = sorted(set(creation_times))
    # The time between two rounds is the pause, plus the second that the pod takes to fail.
    pauses = [round(later - earlier) - 1 for earlier, later in pairwise(round_times)]
    assert pauses == [10, 20, 40, 60, 60]
    assert len(creation_times) == 5 + JOBS_PER_RETRY * len(pauses)
    assert sim.decision(workers).held_back_by == "backing off after 6 failed starts"


def test_without_a_backoff_section_a_crashed_worker_is_replaced_at_every_poll(start_workers):
    sim, _ = start_workers(CRASHES, messages=1, backoff=None)
    polls = 30

    sim.run(polls)

    assert sim.created_counts() == [polls]


def test_a_retry_that_starts_clears_the_strikes(start_workers):
    sim, workers = start_workers(CRASHES, messages=5, backoff={})
    sim.run(20)
    workers.program = Program()

    sim.run(17)
    assert sim.unfinished_counts() == [JOBS_PER_RETRY]

    # A worker counts as started once it has run for `startupSeconds`.
    sim.run(5)
    assert sim.unfinished_counts() == [5]
    assert sim.stored().scaled_jobs == {}


def test_one_crash_among_healthy_workers_causes_no_backoff(start_workers):
    sim, _ = start_workers(Program(), messages=5, backoff={})
    sim.run(3)

    sim.jobs[0].pods[0].kill()
    sim.run(60)

    assert sim.events("BackOff") == []
    assert sim.azure.queues["q"].done == 5
    # The message of the killed worker needs a second Job.
    assert sim.created_counts() == [5 + 1]


@pytest.mark.slow
def test_a_scaled_job_at_the_strike_limit_gets_no_job_until_its_spec_changes(start_workers):
    sim, workers = start_workers(CRASHES, messages=1, backoff={"limitCount": "2"})

    sim.run(900)
    assert sim.created_counts() == [2]
    assert "until its spec changes" in sim.decision(workers).held_back_by

    sim.edit(workers, program=Program())
    sim.run(2)
    assert sim.unfinished_counts() == [1]


@pytest.mark.parametrize(
    ("timestamp", "expected_wait"),
    # The Job is created after 0.5 s and times out 60 s later. The test looks after 69.5 s.
    [("Eviction", 9), ("Creation", 69)],
)
def test_the_requeuing_timestamp_decides_whether_a_strike_restarts_the_wait(
    start_workers, timestamp, expected_wait
):
    backoff = {"podsReadyTimeoutSeconds": "60", "requeuingTimestamp": timestamp}
    sim, workers = start_workers(NO_IMAGE, messages=1, backoff=backoff, in_budget=True)

    sim.run(69.5)

    assert sim.report(workers).wait == pytest.approx(expected_wait)


@pytest.mark.slow
def test_stuck_jobs_that_are_deleted_at_different_times_still_cause_strikes(start_workers):
    backoff = {"podsReadyTimeoutSeconds": "60", "limitCount": "2"}
    sim, workers = start_workers(NO_IMAGE, messages=1, backoff=backoff)
    sim.run(30)
    sim.send(workers, 1)

    sim.run(600)

    # Each message gets a Job. The failure of a third Job is the second strike, which is the limit.
    assert sim.created_counts() == [3]
    assert sim.unfinished_counts() == [0]


@pytest.mark.parametrize("phase", [0, 10, 20])
def test_a_retry_does_not_take_a_build_back_from_a_healthy_scaled_job(simulate, phase):
    failing = ScaledJob("a", {}, NO_IMAGE, interval=1)
    healthy = ScaledJob("b", {"cost": 1}, phase=phase)
    sim = simulate(failing, healthy, config={"backoff": {"podsReadyTimeoutSeconds": "100"}})
    build = sim.queue()

    sim.run(135)

    assert len(sim.created(healthy)) == 1
    assert build.agent.name.startswith("b-")
