"""Tests Service Bus workers that crash, exit without a message, or exit beside a sidecar.

A crash may be the fault of one bad message, and a queue shows only a count. The scaler must slow down
a ScaledJob whose workers are really broken, without delaying good messages or healthy workers.
"""

from dataclasses import replace
from functools import partial

import pytest

from tests.simulation import fault_stories
from tests.simulation.workload import Program, ScaledJob
from tests.support.simulations import message_waits

WORKER = Program(node_seconds=(90, 90), work_seconds=(60, 60))
POLL_AND_START = 30 + 90
HOUR = 3600


def workers_with_costs(costs):
    """Return one ScaledJob for each cost, all on one queue. An empty cost means no `cost` key."""
    return [
        ScaledJob(f"w{number}", {"cost": cost}, WORKER, queue="q", phase=7 * number)
        for number, cost in enumerate(costs)
    ]


@pytest.mark.slow
@pytest.mark.parametrize("costs", [[""], [1], [1, 5]], ids=["no cost", "with a cost", "shared"])
def test_a_bad_message_delays_the_others_no_more_than_under_the_built_in_trigger(
    simulate, config, costs
):
    _, with_scaler = fault_stories.a_message_crashes_its_worker(simulate, costs, config)
    _, with_built_in = fault_stories.a_message_crashes_its_worker(partial(simulate, built_in=True))

    wait_with_scaler = max(message_waits(with_scaler))
    wait_with_built_in = max(message_waits(with_built_in))
    assert wait_with_scaler <= wait_with_built_in < 600


def test_a_retry_is_two_jobs_so_that_one_gets_past_the_bad_message(simulate):
    workers = ScaledJob("w", {}, replace(WORKER, fault="exit"), queue="q")
    sim = simulate(workers, config={"backoff": None})
    sim.send(workers, 1, poison=True)
    good_messages = sim.send(workers, 1)
    sim.run(60)

    workers.program = WORKER
    sim.run(HOUR)

    # This allows for the Jobs that fail, the retry, and one more poll.
    assert message_waits(good_messages)[0] <= 2 * POLL_AND_START + 30


def test_new_messages_get_their_first_jobs_during_a_backoff(simulate):
    workers = ScaledJob("w", {}, replace(WORKER, fault="exit"), queue="q")
    sim = simulate(workers, config={"backoff": {"baseSeconds": "3000"}})
    sim.send(workers, 2)
    sim.run(600)

    sim.send(workers, 3)
    sim.run(1200)

    # Each message gets one Job, and the backoff is too long for any retry.
    assert sim.created_counts() == [2 + 3]


def test_workers_that_kubernetes_restarts_get_no_additional_jobs(simulate):
    crashes = Program(fault="exit")
    workers = ScaledJob("w", {}, crashes, queue="q", backoff_limit=6)
    sim = simulate(workers)
    sim.send(workers, 3)

    sim.run(500)

    assert sim.created_counts() == [3]


@pytest.mark.slow
@pytest.mark.parametrize("exits_after", [2, 45])
def test_a_worker_that_exits_with_0_and_takes_no_message_backs_off(simulate, config, exits_after):
    program = Program(fault="exit", exit_code=0, register_seconds=(exits_after, exits_after))
    workers = ScaledJob("w", {}, program, queue="q")
    sim = simulate(workers, config=config)
    sim.send(workers, 1)

    sim.run(6 * HOUR)

    # A Job at every poll would make 720 Jobs. The backoff begins after ten polls, and six hours hold
    # 36 of its longest periods of 600 s.
    assert 30 <= sim.created_counts()[0] <= 50
    assert "the count of messages does not change" in sim.explain()


@pytest.mark.slow
def test_a_change_in_the_count_ends_the_backoff_of_workers_that_take_no_message(simulate):
    workers = ScaledJob("w", {}, Program(fault="exit", exit_code=0), queue="q")
    sim = simulate(workers)
    sim.send(workers, 5)
    sim.run(HOUR)
    workers.program = WORKER

    sim.send(workers, 1)
    sim.run(30)

    # All the messages get a Job at the next poll, including the five old ones.
    assert sim.unfinished_counts() == [6]


def test_a_steady_feed_that_shows_the_same_count_at_a_few_polls_causes_no_backoff(simulate):
    workers = ScaledJob("w", {}, Program(work_seconds=(5, 5)), queue="q")
    sim = simulate(workers)
    sim.run(15)

    # Every poll sees one message. A backoff would need the same count at ten polls.
    for _ in range(9):
        sim.send(workers, 1)
        sim.run(30)

    assert sim.azure.queues["q"].done == 9
    assert sim.events("BackOff") == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "fault",
    [{"exit_code": 0}, {"exit_code": 1, "register_seconds": (30, 30)}],
    ids=["exits with 0", "crashes after startupSeconds"],
)
def test_a_shared_queue_moves_on_from_workers_that_take_nothing_while_messages_come(
    simulate, fault
):
    broken, healthy = workers_with_costs([1, 5])
    broken.program = replace(WORKER, fault="exit", **fault)
    sim = simulate(broken, healthy)

    messages = []
    for _ in range(80):
        sim.run(45)
        messages += sim.send(broken, 1)
    sim.run(HOUR)

    assert max(message_waits(messages)) <= 600


def test_a_retry_that_works_in_an_init_container_ends_the_backoff(simulate):
    workers = ScaledJob("w", {}, replace(WORKER, fault="exit"), queue="q")
    sim = simulate(workers, config={"backoff": None})
    messages = sim.send(workers, 10)
    sim.run(60)

    workers.program = replace(WORKER, in_init=True, work_seconds=(2 * HOUR, 2 * HOUR))
    sim.run(HOUR)

    # A pod in its init container counts as working only after `podsReadyTimeoutSeconds`.
    pods_ready_timeout = 900
    assert max(message_waits(messages)) <= pods_ready_timeout + 3 * POLL_AND_START


def test_warm_workers_that_exit_after_waiting_on_an_empty_queue_cause_no_backoff(simulate):
    gives_up = Program(fault="exit", exit_code=0, register_seconds=(100, 100))
    sim = simulate(ScaledJob("w", {"warmJobs": 2}, gives_up, queue="q"))

    sim.run(HOUR)

    assert sim.events("BackOff") == []


@pytest.mark.slow
def test_quick_workers_that_make_progress_do_not_back_off(simulate):
    workers = ScaledJob("w", {}, Program(work_seconds=(0.1, 3)), queue="q", maximum=2, interval=1)
    sim = simulate(workers)
    sim.send(workers, 200)

    sim.run(600)

    assert sim.azure.queues["q"].done == 200
    assert sim.events("BackOff") == []


@pytest.mark.parametrize("sidecar", ["sidecar", "native_sidecar"])
@pytest.mark.parametrize("first_is_poison", [False, True])
def test_a_worker_that_has_exited_beside_a_sidecar_covers_no_message(
    simulate, sidecar, first_is_poison
):
    workers = ScaledJob("w", {}, replace(WORKER, **{sidecar: True}), queue="q")
    sim = simulate(workers)
    sim.send(workers, 1, poison=first_is_poison)
    sim.run(160)
    # A bad message would be delivered again, so take it out of the queue.
    sim.azure.queues["q"].messages.clear()
    sim.run(140)

    later_messages = sim.send(workers, 1)
    sim.run(300)

    assert message_waits(later_messages)[0] <= POLL_AND_START
    assert "its worker has exited, and another container runs on" in sim.explain()


def test_a_worker_whose_helper_container_has_exited_still_covers_its_message(simulate):
    program = replace(WORKER, helper=True, work_seconds=(HOUR, HOUR))
    workers = ScaledJob("w", {}, program, queue="q")
    sim = simulate(workers)
    sim.send(workers, 1)

    sim.run(1800)

    assert sim.created_counts() == [1]
