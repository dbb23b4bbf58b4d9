"""Service Bus over time, in the simulation."""

from itertools import pairwise

import pytest

from tests.support.simulation import Kind, Simulation

REMOVING = {"receiveMode": "receiveAndDelete", "warmStrategy": "absorb"}


def test_each_message_gets_one_job_under_receive_and_delete():
    kind = Kind("w", REMOVING, messages=2, work_seconds=(500, 500))
    simulation = Simulation([kind]).run(20)
    for expected in (3, 4, 5):
        kind.messages = 1
        assert (simulation.run(20).counts(), kind.messages) == ([expected], 0)


@pytest.mark.parametrize("warm", [0, 2])
def test_rounds_for_a_message_that_nobody_can_receive_wait_twice_as_long_each(warm):
    kind = Kind(
        "w", REMOVING | {"warmStrategy": "buffer", "warmJobs": warm}, messages=1, fault="deaf"
    )
    Simulation([kind]).run(200)
    # Each gap is the wait plus the second that a pod takes to start.
    assert [later - earlier - 1 for earlier, later in pairwise(sorted(set(kind.created)))] == [
        5,
        10,
        20,
        40,
        80,
    ]
