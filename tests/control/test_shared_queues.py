"""Tests ScaledJobs that share a Service Bus queue, and queues whose items are sessions.

ScaledJobs share a queue when their triggers state a `cost`. Each message then goes to only one of
them, the cheapest that has free capacity. In most tests, `spot` is the cheaper ScaledJob and has a
maximum of 4 Jobs, and `on-demand` takes the rest.
"""

import pytest

from tests.simulation.azure import CONNECTION
from tests.simulation.workload import Program, ScaledJob

SLOW_WORKER = Program(node_seconds=(120, 180), work_seconds=(3600, 3600))


def spot_and_on_demand(spot_program=SLOW_WORKER, polled_first="spot", **on_demand_keys):
    """Return two ScaledJobs that share a queue.

    The cheaper one has the name that sorts last, so that a choice by name would fail the tests.
    """
    spot = ScaledJob("spot", {"cost": 1}, spot_program, queue="q", maximum=4)
    on_demand = ScaledJob("on-demand", {"cost": 5} | on_demand_keys, SLOW_WORKER, queue="q")
    polled_second = on_demand if polled_first == "spot" else spot
    polled_second.phase = 10
    return spot, on_demand


@pytest.mark.parametrize("polled_first", ["spot", "on-demand"])
@pytest.mark.parametrize("credential", [CONNECTION, f"{CONNECTION}b"])
def test_the_cheaper_scaled_job_fills_up_and_the_other_takes_the_rest(
    simulate, polled_first, credential
):
    spot, on_demand = spot_and_on_demand(polled_first=polled_first, connectionFromEnv=credential)
    sim = simulate(spot, on_demand)
    sim.send(spot, 6)

    sim.run(20)
    assert sim.unfinished_counts() == [4, 2]

    sim.run(900)
    assert sim.created_counts() == [4, 2]

    sim.restart()
    sim.run(300)
    assert sim.created_counts() == [4, 2]
    assert sim.decision(spot).in_progress == 4
    assert sim.decision(on_demand).in_progress == 2


@pytest.mark.parametrize(
    "on_demand_keys",
    [{"cost": ""}, {"connectionFromEnv": CONNECTION.replace("acme", "other")}],
    ids=["no cost", "another namespace"],
)
def test_a_queue_is_not_shared_without_a_cost_or_across_namespaces(simulate, on_demand_keys):
    spot, on_demand = spot_and_on_demand(**on_demand_keys)
    sim = simulate(spot, on_demand)
    sim.send(spot, 6)

    sim.run(900)

    # Both count all six messages, and `spot` stops at its maximum.
    assert sim.created_counts() == [4, 6]


def test_a_paused_scaled_job_gets_no_messages(simulate):
    spot, on_demand = spot_and_on_demand()
    sim = simulate(spot, on_demand)
    sim.run(60)
    sim.pause(spot)
    sim.send(spot, 6)

    sim.run(40)

    assert sim.unfinished_counts() == [0, 6]


def test_workers_of_a_paused_scaled_job_on_another_namespace_cover_nothing_after_a_restart(
    simulate,
):
    other_namespace = CONNECTION.replace("acme", "b")
    spot, on_demand = spot_and_on_demand(Program(fault="hang"), connectionFromEnv=other_namespace)
    spot.minimum = 4
    sim = simulate(spot, on_demand)
    sim.run(60)
    sim.pause(spot)
    sim.restart()
    sim.run(30)
    sim.send(spot, 3)

    sim.run(40)

    # `spot` keeps its minimum, and each of the three messages still gets a Job from `on-demand`.
    assert sim.unfinished_counts() == [4, 3]


def test_workers_of_a_scaled_job_whose_trigger_fails_cover_nothing(simulate):
    spot, on_demand = spot_and_on_demand(Program(fault="hang"))
    spot.minimum = 4
    spot.keys = {"cost": 1, "connectionFromEnv": f"{CONNECTION}b"}
    sim = simulate(spot, on_demand)
    sim.run(60)
    # This is the key at the end of the connection string of `spot`.
    sim.azure.revoked.add("ab")
    sim.send(spot, 3)

    sim.run(70)

    # `spot` keeps its minimum, and each of the three messages still gets a Job from `on-demand`.
    assert sim.unfinished_counts() == [4, 3]


@pytest.mark.parametrize(
    ("fault", "seconds_allowed"),
    # A pending pod keeps its message for the start deadline. Then come a poll and a start.
    [("exit", 300), ("node", 300 + 30 + 180), ("image", 300 + 30 + 180)],
)
@pytest.mark.slow
def test_messages_avoid_a_scaled_job_whose_jobs_do_not_start_until_it_is_fixed(
    simulate, config, fault, seconds_allowed
):
    spot, on_demand = spot_and_on_demand(Program(fault=fault))
    sim = simulate(spot, on_demand, config=config)
    sim.send(spot, 3)

    all_were_taken = sim.run_until(lambda: sim.azure.queues["q"].locked == 3, seconds_allowed)
    assert all_were_taken

    sim.run_to(1200)
    assert "other ScaledJobs come first for its queue" in sim.notes(spot)
    assert len(sim.created(on_demand)) == 3

    for job in sim.unfinished(spot):
        job.delete()
    sim.edit(spot, program=SLOW_WORKER)
    sim.run(60)
    sim.send(spot, 2)
    sim.run(600)
    # The two new messages go to `spot`, while `on-demand` still works on the first three.
    assert sim.unfinished_counts() == [2, 3]


@pytest.mark.parametrize(
    ("keys", "expected_jobs"),
    # The queue has 40 messages in 3 sessions. The threshold counts messages, and Jobs count sessions.
    [
        ({}, 3),
        ({"activationMessageCount": 39}, 3),
        ({"activationMessageCount": 40}, 0),
        ({"warmJobs": 2}, 5),
        ({"warmJobs": 2, "warmStrategy": "absorb"}, 3),
        ({"warmSchedule": "Mon-Sun 00:00-24:00 = 4", "warmStrategy": "absorb"}, 4),
        ({"share": "root"}, 2),
    ],
)
def test_thresholds_warm_jobs_and_budgets_apply_to_sessions(simulate, keys, expected_jobs):
    workers = ScaledJob("w", {"sessionCount": 1} | keys, SLOW_WORKER, queue="q")
    sim = simulate(workers, config={"budgets": {"root": {"resources": {"jobs": "2"}}}})
    sim.azure.queues["q"].sessions = 3
    sim.send(workers, 40)

    sim.run(600)

    assert sim.created_counts() == [expected_jobs]


def test_sessions_are_shared_like_messages(simulate):
    spot, on_demand = spot_and_on_demand(sessionCount=1)
    spot.keys = {"cost": 1, "sessionCount": 1}
    sim = simulate(spot, on_demand)
    sim.azure.queues["q"].sessions = 5
    sim.send(spot, 400)

    sim.run(600)

    # Each of the five sessions gets one Job.
    assert sim.created_counts() == [4, 1]


@pytest.mark.parametrize(("messages", "expected_jobs"), [(5, [0, 0]), (6, [4, 2]), (100, [4, 96])])
def test_the_threshold_applies_to_the_whole_queue_and_not_to_each_part(
    simulate, messages, expected_jobs
):
    spot, on_demand = spot_and_on_demand(activationMessageCount=5)
    spot.keys = {"cost": 1, "activationMessageCount": 5}
    sim = simulate(spot, on_demand)
    sim.send(spot, messages)

    sim.run(600)

    assert sim.created_counts() == expected_jobs


@pytest.mark.parametrize("queue_names", [("p", "q"), ("q", "p")], ids=["p first", "q first"])
def test_workers_that_are_busy_with_another_queue_do_not_cover_the_shared_queue(
    simulate, queue_names
):
    # Only `spot` reads the queue p, and it shares the queue q with `on-demand`.
    first, second = ({"cost": 1, "queueName": name} for name in queue_names)
    spot = ScaledJob("spot", first, SLOW_WORKER, queue="p", more_triggers=[second], maximum=4)
    _, on_demand = spot_and_on_demand()
    sim = simulate(spot, on_demand)
    sim.send(spot, 4)
    sim.run(400)
    sim.send(on_demand, 3)

    sim.run(60)

    assert sim.created_counts() == [4, 3]


@pytest.mark.parametrize(
    ("sessions", "first_messages", "expected_jobs"),
    # The first messages keep two workers busy. With 2 sessions, those workers hold the sessions of the
    # 2 later messages too. With 400 sessions, the later messages are in new sessions and need 2 Jobs.
    [(2, 40, 2), (400, 2, 4)],
)
def test_a_held_session_is_counted_once_under_receive_and_delete(
    simulate, sessions, first_messages, expected_jobs
):
    keys = {"sessionCount": 1, "receiveMode": "receiveAndDelete"}
    workers = ScaledJob("w", keys, SLOW_WORKER, queue="q")
    sim = simulate(workers)
    sim.azure.queues["q"].sessions = sessions
    sim.send(workers, first_messages)
    sim.run(600)
    sim.send(workers, 2)

    sim.run(1800)

    assert sim.created_counts() == [expected_jobs]
