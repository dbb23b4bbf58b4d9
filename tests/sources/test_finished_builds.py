"""These tests read the list of recently finished builds through the real HTTP client.

The scaling can do without this list, so reading it must never get in the way of a pool's readings.
"""

import json

import pytest

from matchers import parse_demands
from scaler.failure import ErrorKind, Failure
from scaler.sources.bodies import LARGE_BYTES
from scaler.sources.job_requests import parse_finished_builds
from tests.simulation.stand_ins.stand_in import Fault


@pytest.fixture
def token_scope():
    return "read"


async def test_the_list_has_the_latest_finished_builds_and_no_others(pools_client, pool, clock):
    queued_at = clock.now()
    oldest = pool.queue()
    pool.finish(oldest)
    succeeded = pool.start(pool.queue("go"), pool.register("Agent-1"))
    cancelled = pool.queue()
    pool.queue()  # This build keeps waiting.
    await clock.advance(5)
    pool.finish(succeeded)
    pool.finish(cancelled, "canceled")

    builds = await pools_client.finished_builds(pool.id, count=2)

    builds_by_id = {build.id: build for build in builds}
    assert builds_by_id.keys() == {succeeded.id, cancelled.id}

    with_agent = builds_by_id[succeeded.id]
    assert with_agent.needs.demands == parse_demands(["go"])
    assert with_agent.agent == "agent-1"
    assert with_agent.queued_at == queued_at
    assert with_agent.assigned_at == queued_at
    assert with_agent.finished_at == queued_at + 5

    without_agent = builds_by_id[cancelled.id]
    assert without_agent.agent == ""
    assert without_agent.assigned_at is None


async def test_a_row_that_cannot_be_read_is_left_out(pools_client, pool, pipelines):
    time = "2027-01-15T08:00:00Z"
    good_row = {"requestId": 1, "queueTime": time, "finishTime": time, "result": "succeeded"}
    bad_row = {"requestId": "?"}
    pipelines.fault = Fault(body=json.dumps({"value": [bad_row, good_row]}).encode())

    builds = await pools_client.finished_builds(pool.id, count=10)

    assert [build.id for build in builds] == [1]


async def test_throttling_of_the_list_does_not_hold_back_the_reading(pools_client, pool, pipelines):
    pool.queue()
    pipelines.fault = Fault(429, headers={"Retry-After": "300"})
    with pytest.raises(Failure, match="throttling"):
        await pools_client.finished_builds(pool.id, count=10)
    pipelines.fault = None

    builds = await pools_client.builds(pool.id)

    assert len(builds.waiting) == 1
    with pytest.raises(Failure, match="Retry-After"):
        await pools_client.finished_builds(pool.id, count=10)


async def test_the_list_is_not_requested_while_readings_are_throttled(
    pools_client, pool, pipelines
):
    pipelines.fault = Fault(headers={"Retry-After": "30"})
    await pools_client.builds(pool.id)

    with pytest.raises(Failure, match="Retry-After"):
        await pools_client.finished_builds(pool.id, count=10)

    assert pipelines.request_count == 1


async def test_a_list_so_large_that_readings_could_wait_for_it_is_refused(
    pools_client, pool, pipelines
):
    pipelines.fault = Fault(body=b'{"value": []}' + b" " * LARGE_BYTES)

    with pytest.raises(Failure) as raised:
        await pools_client.finished_builds(pool.id, count=10)

    assert raised.value.kind is ErrorKind.TOO_LARGE


@pytest.mark.parametrize(
    "file", ["ado-jobrequests-finished.json", "tfs2017-jobrequests-build-and-release.json"]
)
def test_every_finished_build_of_a_recorded_reply_is_read(recorded, file):
    reply = recorded(file)
    rows = json.loads(reply)["value"]

    builds = parse_finished_builds(reply)

    assert len(builds) == len(rows) > 0
    assert all(build.queued_at <= build.assigned_at <= build.finished_at for build in builds)
