"""Service Bus over time, in the simulation."""

from itertools import pairwise

import pytest

from tests.simulation.workload import Program, ScaledJob

REMOVING = {"receiveMode": "receiveAndDelete", "warmStrategy": "absorb", "startupSeconds": 5}


def test_each_message_gets_one_job_under_receive_and_delete(simulate):
    workers = ScaledJob("w", REMOVING, Program(work_seconds=(500, 500)), queue="q", interval=1)
    sim = simulate(workers)
    for sent, expected in ((2, 2), (1, 3), (1, 4), (1, 5)):
        sim.send(workers, sent)
        assert (sim.run(20).counts(), sim.azure.queues["q"].waiting) == ([expected], 0)


@pytest.mark.parametrize("warm", [0, 2])
def test_rounds_for_a_message_that_nobody_can_receive_wait_twice_as_long_each(simulate, warm):
    keys = REMOVING | {"warmStrategy": "buffer", "warmJobs": warm}
    workers = ScaledJob("w", keys, Program(fault="hang"), queue="q", interval=1)
    sim = simulate(workers)
    sim.send(workers, 1)
    times = sorted(set(sim.run(200).created(workers)))
    # Each gap is the wait plus the second that a pod takes to start.
    assert [round(later - earlier) - 1 for earlier, later in pairwise(times)] == [5, 10, 20, 40, 80]


def test_locked_messages_are_reported_as_in_progress(simulate):
    workers = ScaledJob("w", {}, Program(work_seconds=(500, 500)), queue="q", maximum=2)
    sim = simulate(workers)
    sim.send(workers, 5)
    decision = sim.run(40).decision(workers)
    assert (decision.in_progress, decision.waiting, decision.jobs.busy) == (2, 3, 2)
