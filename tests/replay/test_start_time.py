"""The start time of an agent is estimated from the waits in the file."""

from random import Random

import pytest

from scaler.replay.builds import Build
from scaler.replay.start_time import estimate_start_seconds


def builds_that_waited(waits):
    return [Build(queued=0, seconds=60, waited=wait) for wait in waits]


@pytest.mark.parametrize("polling_interval", [10, 30])
def test_warm_builds_and_builds_that_queued_do_not_mislead_the_estimate(polling_interval):
    random = Random(1)
    found_a_warm_agent = [random.uniform(0, 5) for _ in range(500)]
    waited_for_a_start = [90 + random.uniform(0, polling_interval) for _ in range(200)]
    queued_behind_others = [random.uniform(20, 1500) for _ in range(400)]
    builds = builds_that_waited(found_a_warm_agent + waited_for_a_start + queued_behind_others)

    assert estimate_start_seconds(builds, polling_interval) == pytest.approx(90, abs=3)


@pytest.mark.parametrize("waits", [[None] * 100, [2] * 100, [95] * 4])
def test_there_is_no_estimate_without_enough_builds_that_waited_for_a_start(waits):
    assert estimate_start_seconds(builds_that_waited(waits), polling_interval=10) is None
