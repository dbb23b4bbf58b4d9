"""The list of recently finished builds, through the real HTTP client."""

import json

import pytest
from prometheus_client import CollectorRegistry

from matchers import parse_demands
from scaler.config.access import PipelinesAccess, Secret
from scaler.failure import ErrorKind, Failure
from scaler.sources.bodies import LARGE_BYTES
from scaler.sources.clients import Network
from scaler.sources.job_requests import parse_finished_builds
from scaler.sources.upstream import Traffic
from tests.simulation.stand_ins.pipelines import TOKENS
from tests.simulation.stand_ins.stand_in import Fault


@pytest.fixture
async def pools(clock, pipelines):
    access = PipelinesAccess(pipelines.url, Secret(TOKENS["read"]))
    client = Network(clock, Traffic(CollectorRegistry())).pools(access)
    yield client
    await client.close()


async def test_the_list_has_the_latest_finished_builds_and_no_others(pools, pool, clock):
    queued_at = clock.now()
    pool.finish(pool.queue())
    ran = pool.start(pool.queue("go"), pool.register("Agent-1"))
    cancelled = pool.queue()
    pool.queue()
    await clock.advance(5)
    pool.finish(ran)
    pool.finish(cancelled, "canceled")

    builds = {build.id: build for build in await pools.finished_builds(pool.id, 2)}

    assert builds.keys() == {ran.id, cancelled.id}
    assert builds[ran.id].needs.demands == parse_demands(["go"])
    assert (builds[ran.id].queued_at, builds[ran.id].finished_at) == (queued_at, queued_at + 5)
    assert (builds[ran.id].agent, builds[ran.id].assigned_at) == ("agent-1", queued_at)
    assert (builds[cancelled.id].agent, builds[cancelled.id].assigned_at) == ("", None)


async def test_a_row_that_cannot_be_read_costs_only_that_build(pools, pool, pipelines):
    time = "2027-01-15T08:00:00Z"
    good = {"requestId": 1, "queueTime": time, "finishTime": time, "result": "succeeded"}
    pipelines.fault = Fault(body=json.dumps({"value": [{"requestId": "?"}, good]}).encode())

    assert [build.id for build in await pools.finished_builds(pool.id, 10)] == [1]


async def test_throttling_of_the_list_does_not_hold_back_the_reading(pools, pool, pipelines):
    pool.queue()
    pipelines.fault = Fault(429, headers={"Retry-After": "300"})
    with pytest.raises(Failure, match="throttling"):
        await pools.finished_builds(pool.id, 10)
    pipelines.fault = None

    assert len((await pools.builds(pool.id)).waiting) == 1
    with pytest.raises(Failure, match="Retry-After"):
        await pools.finished_builds(pool.id, 10)


async def test_the_list_is_not_asked_for_while_readings_are_throttled(pools, pool, pipelines):
    pipelines.fault = Fault(headers={"Retry-After": "30"})
    await pools.builds(pool.id)

    with pytest.raises(Failure, match="Retry-After"):
        await pools.finished_builds(pool.id, 10)
    assert pipelines.request_count == 1


async def test_a_list_too_large_to_read_beside_the_readings_is_refused(pools, pool, pipelines):
    pipelines.fault = Fault(body=b'{"value": []}' + b" " * LARGE_BYTES)

    with pytest.raises(Failure) as refused:
        await pools.finished_builds(pool.id, 10)
    assert refused.value.kind is ErrorKind.TOO_LARGE


@pytest.mark.parametrize(
    "name", ["ado-jobrequests-finished.json", "tfs2017-jobrequests-build-and-release.json"]
)
def test_every_finished_build_of_a_recorded_reply_is_read(recorded, name):
    reply = recorded(name)

    builds = parse_finished_builds(reply)

    assert len(builds) == len(json.loads(reply)["value"]) > 0
    assert all(build.queued_at <= build.assigned_at <= build.finished_at for build in builds)
