"""ScaledJobs that state a `cost` share a queue, and sessions are items like any other."""

import pytest

from tests.simulation.azure import CONNECTION
from tests.simulation.workload import Program, ScaledJob

SLOW = Program(node_seconds=(120, 180), work_seconds=(3600, 3600))


def pair(spot=SLOW, first="spot", **keys):
    """The names sort against the costs."""
    return (
        ScaledJob("spot", {"cost": 1}, spot, "q", maximum=4, phase=10 * (first != "spot")),
        ScaledJob("on-demand", {"cost": 5} | keys, SLOW, "q", phase=10 * (first == "spot")),
    )


@pytest.mark.parametrize("first", ["spot", "on-demand"])
@pytest.mark.parametrize("credential", [CONNECTION, f"{CONNECTION}b"])
def test_the_cheap_one_fills_up_and_the_other_takes_the_rest(simulate, first, credential):
    spot, on_demand = pair(first=first, connectionFromEnv=credential)
    sim = simulate(spot, on_demand)
    sim.send(spot, 6)
    assert (sim.run(20).counts(), sim.run(900).totals()) == ([4, 2], [4, 2])
    sim.restart()
    assert sim.run(300).totals() == [4, 2]
    assert [sim.decision(each).in_progress for each in (spot, on_demand)] == [4, 2]


@pytest.mark.parametrize(
    "keys",
    [{"cost": ""}, {"connectionFromEnv": CONNECTION.replace("acme", "other")}],
    ids=["no cost", "another namespace"],
)
def test_what_is_not_shared(simulate, keys):
    sim = simulate(*pair(**keys))
    sim.send(sim.scaled_jobs[0], 6)
    assert sim.run(900).totals() == [4, 6]


def test_a_paused_one_gets_nothing(simulate):
    spot, on_demand = pair()
    sim = simulate(spot, on_demand).run(60)
    sim.pause(spot)
    sim.send(spot, 6)
    assert sim.run(40).counts() == [0, 6]


def test_a_paused_ones_workers_on_another_namespace_cover_nothing_after_a_restart(simulate):
    spot, on_demand = pair(Program(fault="hang"), connectionFromEnv=CONNECTION.replace("acme", "b"))
    spot.minimum = 4
    sim = simulate(spot, on_demand).run(60)
    sim.pause(spot)
    sim.restart()
    sim.run(30).send(spot, 3)
    assert sim.run(40).counts() == [4, 3]


def test_the_workers_of_one_whose_trigger_fails_cover_nothing(simulate):
    spot, on_demand = pair(Program(fault="hang"))
    spot.minimum, spot.keys = 4, {"cost": 1, "connectionFromEnv": f"{CONNECTION}b"}
    sim = simulate(spot, on_demand).run(60)
    sim.azure.revoked.add("ab")
    sim.send(spot, 3)
    assert sim.run(70).counts() == [4, 3]


@pytest.mark.parametrize(
    ("fault", "seconds"),
    # A pending pod keeps its message for the start deadline. Then come a poll and a start.
    [("exit", 300), ("node", 300 + 30 + 180), ("image", 300 + 30 + 180)],
)
def test_work_moves_on_from_one_whose_jobs_do_not_start_and_comes_back(
    simulate, config, fault, seconds
):
    spot, on_demand = pair(Program(fault=fault))
    sim = simulate(spot, on_demand, config=config)
    sim.send(spot, 3)
    assert sim.run_until(lambda: sim.azure.queues["q"].locked == 3, seconds)
    sim.run_to(1200)
    assert "other ScaledJobs come first for its queue" in sim.notes(spot)
    assert len(sim.created(on_demand)) == 3
    for job in sim.unfinished(spot):
        job.delete()
    sim.edit(spot, program=SLOW)
    sim.run(60).send(spot, 2)
    assert sim.run(600).counts() == [2, 3]


@pytest.mark.parametrize(
    ("keys", "jobs"),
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
def test_sessions_under_warmth_and_budgets(simulate, keys, jobs):
    workers = ScaledJob("w", {"sessionCount": 1} | keys, SLOW, "q")
    sim = simulate(workers, config={"budgets": {"root": {"resources": {"jobs": "2"}}}})
    sim.azure.queues["q"].sessions = 3
    sim.send(workers, 40)
    assert sim.run(600).totals() == [jobs]


def test_sessions_are_shared(simulate):
    spot, on_demand = pair(sessionCount=1)
    spot.keys = {"cost": 1, "sessionCount": 1}
    sim = simulate(spot, on_demand)
    sim.azure.queues["q"].sessions = 5
    sim.send(spot, 400)
    assert sim.run(600).totals() == [4, 1]


@pytest.mark.parametrize(("messages", "jobs"), [(5, [0, 0]), (6, [4, 2]), (100, [4, 96])])
def test_the_threshold_is_one_of_the_whole_queue(simulate, messages, jobs):
    spot, on_demand = pair(activationMessageCount=5)
    spot.keys = {"cost": 1, "activationMessageCount": 5}
    sim = simulate(spot, on_demand)
    sim.send(spot, messages)
    assert sim.run(600).totals() == jobs


@pytest.mark.parametrize("queues", ["pq", "qp"])
def test_workers_that_are_busy_with_a_queue_of_their_own_cover_no_shared_one(simulate, queues):
    first, second = ({"cost": 1, "queueName": name} for name in queues)
    spot = ScaledJob("spot", first, SLOW, "p", more_triggers=[second], maximum=4)
    sim = simulate(spot, on_demand := pair()[1])
    sim.send(spot, 4)
    sim.run(400).send(on_demand, 3)
    assert sim.run(60).totals() == [4, 3]


@pytest.mark.parametrize(("sessions", "jobs"), [(2, 2), (400, 4)])
def test_a_held_session_is_counted_once_under_receive_and_delete(simulate, sessions, jobs):
    """Two workers are busy. With 2 sessions they hold both; with many, 2 new messages need 2 more."""
    keys = {"sessionCount": 1, "receiveMode": "receiveAndDelete"}
    sim = simulate(workers := ScaledJob("w", keys, SLOW, "q"))
    sim.azure.queues["q"].sessions = sessions
    sim.send(workers, 40 if sessions == 2 else 2)
    sim.run(600).send(workers, 2)
    assert sim.run(1800).totals() == [jobs]
