"""Tests how the scaler tells that a Service Bus worker is busy.

A queue shows only a count of messages. A locked message stays in that count, but under
`receiveAndDelete` a message leaves the count as soon as a worker receives it.
"""

from itertools import pairwise

import pytest

from tests.simulation.workload import Program, ScaledJob

RECEIVE_AND_DELETE = {
    "receiveMode": "receiveAndDelete",
    "warmStrategy": "absorb",
    "startupSeconds": 5,
}
SLOW_WORKER = Program(work_seconds=(500, 500))


def test_each_message_gets_one_job_under_receive_and_delete(simulate):
    workers = ScaledJob("w", RECEIVE_AND_DELETE, SLOW_WORKER, queue="q", interval=1)
    sim = simulate(workers)

    for new_messages, messages_so_far in ((2, 2), (1, 3), (1, 4), (1, 5)):
        sim.send(workers, new_messages)
        sim.run(20)

        assert sim.unfinished_counts() == [messages_so_far]
        assert sim.azure.queues["q"].waiting == 0


@pytest.mark.parametrize("warm_jobs", [0, 2])
def test_the_pause_between_jobs_doubles_while_nobody_can_receive_a_message(simulate, warm_jobs):
    keys = RECEIVE_AND_DELETE | {"warmStrategy": "buffer", "warmJobs": warm_jobs}
    workers = ScaledJob("w", keys, Program(fault="hang"), queue="q", interval=1)
    sim = simulate(workers)
    sim.send(workers, 1)

    sim.run(200)

    # Each gap is the pause plus the second that a pod takes to start.
    creation_times = sorted(set(sim.created(workers)))
    pauses = [round(later - earlier) - 1 for earlier, later in pairwise(creation_times)]
    # The first pause is `startupSeconds`.
    assert pauses == [5, 10, 20, 40, 80]


def test_locked_messages_are_reported_as_in_progress(simulate):
    workers = ScaledJob("w", {}, SLOW_WORKER, queue="q", maximum=2)
    sim = simulate(workers)
    sim.send(workers, 5)

    sim.run(40)

    # The maximum allows two workers, which lock two of the five messages.
    decision = sim.decision(workers)
    assert decision.in_progress == 2
    assert decision.waiting == 3
    assert decision.jobs.busy == 2
