import asyncio
import json
from email.utils import formatdate

import pytest

from scaler.recent import UNUSED_SECONDS
from scaler.sources import pools
from tests.simulation.stand_ins.service_bus import Entity
from tests.simulation.stand_ins.stand_in import Fault
from tests.support.waiting import until


def job_request_calls(pipelines):
    return [request for request in pipelines.requests if "/jobrequests" in request]


async def test_a_hundred_triggers_on_one_pool_cause_one_call_per_refresh(
    client, pipelines, pool, clock
):
    pool.queue()
    triggers = [
        client.agents(demands=f"d{n}", **({"poolName": None, "poolID": 1} if n % 2 else {}))
        for n in range(100)
    ]
    for refresh in (1, 2, 3):
        assert await asyncio.gather(*map(client.metric, triggers)) == [1] * 100
        assert len(job_request_calls(pipelines)) == refresh
        await clock.advance(1)
    assert job_request_calls(pipelines)[0].endswith("/pools/1/jobrequests?completedRequestCount=0")


async def test_a_caller_that_cancels_harms_no_other(client, pipelines, pool, clock):
    pool.queue()
    pipelines.fault = Fault(delay=2, only="/jobrequests")
    first = client.stub.IsActive(client.ref(client.agents()))
    await until(lambda: job_request_calls(pipelines))
    second = asyncio.create_task(client.metric(client.agents(), "other"))
    await until(lambda: len(list(client.server.scaler.calls)), 2)
    first.cancel()
    await client.get("/livez")
    await clock.advance(2)
    assert (await second, len(job_request_calls(pipelines))) == (1, 1)


async def test_a_wrong_credential_never_gets_anothers_reading(client, bus, pool):
    bus.queues["orders"] = Entity(waiting=1)
    pool.queue()
    assert [await client.metric(client.agents()), await client.metric(client.queue())] == [1, 1]
    assert (await client.error(client.agents(personalAccessTokenFromEnv="wrong")))[
        0
    ] == "UNAUTHENTICATED"
    assert (await client.error(client.queue(connectionFromEnv=bus.connection_string("listen"))))[
        0
    ] == "UNAUTHENTICATED"


@pytest.mark.parametrize("status", [None, 429])
@pytest.mark.parametrize("as_date", [False, True])
async def test_no_request_goes_out_before_retry_after(
    client, pipelines, pool, clock, status, as_date
):
    other = pipelines.add_pool("other")
    await client.metric(client.agents(poolName=other.name))
    await client.metric(client.agents())
    await clock.advance(1)
    header = formatdate(clock.now() + 20, usegmt=True) if as_date else "20"
    pipelines.fault = Fault(status, headers={"Retry-After": header})
    await client.metric(client.agents())
    pipelines.fault, sent = None, pipelines.request_count
    pool.queue()
    await clock.advance(19)
    assert [await client.metric(client.agents(poolName=name)) for name in ("builds", "other")] == [
        0,
        0,
    ]
    assert pipelines.request_count == sent
    await clock.advance(1)
    assert await client.metric(client.agents()) == 1


async def test_service_bus_retry_after_is_obeyed_too(client, bus, clock):
    bus.queues["orders"], bus.fault = Entity(waiting=1), Fault(headers={"Retry-After": "5"})
    for _ in range(5):
        assert await client.metric(client.queue()) == 1
        await clock.advance(1)
    assert bus.request_count == 1


@pytest.mark.parametrize("fault", [Fault(500), Fault(429), Fault(cut_off=True)])
async def test_the_last_reading_serves_for_a_while_and_then_the_call_fails(
    client, bus, clock, fault
):
    bus.queues["orders"] = Entity(waiting=3)
    await client.metric(client.queue())
    bus.fault = fault
    await clock.advance(30)
    assert await client.metric(client.queue()) == 3
    await clock.advance(1)
    assert (await client.error(client.queue()))[0] == "UNAVAILABLE"
    assert bus.request_count == 3


async def test_the_last_reading_serves_during_a_hang_and_a_late_reply_is_used(client, bus, clock):
    queue = bus.queues["orders"] = Entity(waiting=3)
    await client.metric(client.queue())
    await clock.advance(1)
    bus.fault, queue.waiting = Fault(delay=12), 4
    asking = asyncio.create_task(client.metric(client.queue()))
    await until(lambda: bus.request_count, 2)
    await clock.advance(9)
    assert await asking == 3
    bus.fault = Fault(500)
    await clock.advance(3)
    await until(lambda: client.metric(client.queue()), 4)


@pytest.mark.parametrize("status", [401, 404])
async def test_a_refusal_fails_at_once_and_ends_the_last_reading(client, bus, clock, status):
    bus.queues["orders"] = Entity(waiting=3)
    await client.metric(client.queue())
    for bus.fault in (Fault(status), Fault(500)):
        await clock.advance(1)
        assert (await client.error(client.queue()))[0] != "OK"


async def test_a_deleted_pool_is_noticed_though_its_job_requests_answer_200(
    client, pipelines, pool, clock
):
    await client.metric(client.agents())
    del pipelines.pools[pool.id]
    await clock.advance(60)

    async def fails():
        return isinstance(
            (await asyncio.gather(client.metric(client.agents()), return_exceptions=True))[0],
            Exception,
        )

    await until(fails)
    assert (await client.error(client.agents()))[0] == "NOT_FOUND"


async def test_an_on_premises_server_with_an_old_api(client, pipelines, pool):
    pipelines.api_version = 5.0
    pool.queue()
    assert await client.metric(client.agents()) == 1


async def test_what_nobody_uses_is_dropped(client, bus, pool, clock):
    scaler = client.server.scaler
    azure = scaler.reader.azure

    def kept():
        readings = sum(len(each.readings) for each in [*azure.namespaces, *azure.organizations])
        return len(list(scaler.calls)), len(azure.namespaces) + len(azure.organizations), readings

    bus.queues = {"a": Entity(), "b": Entity()}
    for metadata in (client.queue("a"), client.queue("b"), client.agents()):
        await client.metric(metadata)
    assert kept() == (3, 2, 3)
    await clock.advance(UNUSED_SECONDS - 60)
    await client.metric(client.queue("a"))
    await clock.advance(120)
    await until(kept, (1, 1, 1))


async def test_a_poll_that_comes_a_hair_early_does_not_get_the_same_reading_twice(
    client, bus, clock
):
    queue = bus.queues["orders"] = Entity(waiting=1)
    await client.metric(client.queue())
    queue.waiting = 2
    await clock.advance(0.99)
    assert [await client.metric(client.queue(), name) for name in ("other", "agents")] == [1, 2]


async def test_retry_after_is_capped(client, pipelines, pool, clock):
    pipelines.fault = Fault(429, headers={"Retry-After": "86400"})
    await client.error(client.agents())
    pipelines.fault = None
    await clock.advance(299)
    assert "throttling" in (await client.error(client.agents()))[1]
    await clock.advance(2)
    assert await client.metric(client.agents()) == 0


GOOD = {"requestId": 1, "queueTime": "2026-01-01T00:00:00Z"}


@pytest.mark.parametrize(
    "bad",
    [
        None,
        {"requestId": 2},
        GOOD | {"demands": [None]},
        GOOD | {"queueTime": "0001-01-01T00:00:00"},
    ],
)
async def test_a_row_that_cannot_be_read_is_skipped_and_reported(
    client, pipelines, pool, log, clock, bad
):
    def serve(*rows):
        pipelines.fault = Fault(body=json.dumps({"value": rows}).encode(), only="/jobrequests")

    serve(GOOD, bad, GOOD | {"requestId": 3})
    assert await client.metric(client.agents()) == 2
    assert log("decision")[0]["notes"] == ["1 row of the pool's builds cannot be read"]
    serve(bad, bad)
    await clock.advance(60)
    assert "not as expected" in (await client.error(client.agents()))[1]


async def test_a_reply_that_has_not_changed_is_not_parsed_again(
    client, pipelines, pool, clock, monkeypatch
):
    parsed, real = [], pools.parse_job_requests
    monkeypatch.setattr(pools, "parse_job_requests", lambda body: parsed.append(1) or real(body))
    for count in (0, 0, 0, 1):
        for _ in range(count):
            pool.queue()
        assert await client.metric(client.agents()) == count
        await clock.advance(1)
    assert (len(job_request_calls(pipelines)), len(parsed)) == (4, 2)


async def test_a_caller_just_before_a_reading_ends_has_it_renewed_and_does_not_wait(
    client, pipelines, pool, clock
):
    pool.queue()
    assert await client.metric(client.agents()) == 1
    pool.queue()
    pipelines.fault = Fault(delay=0.02, only="/jobrequests")
    await clock.advance(0.95)
    assert await client.metric(client.agents(), "early") == 1
    await until(lambda: len(job_request_calls(pipelines)), 2)
    await clock.advance(0.06)
    assert (await client.metric(client.agents(), "late"), len(job_request_calls(pipelines))) == (
        2,
        2,
    )


async def test_a_pool_is_asked_for_compressed_replies(client, pipelines, pool):
    asked = {}
    pipelines.before_reply = lambda r: asked.update({r.path: r.headers.get("Accept-Encoding")})
    await client.metric(client.agents())
    assert asked["/acme/_apis/distributedtask/pools/1/jobrequests"] == "gzip"


async def test_a_request_for_a_pool_has_a_time_limit_of_its_own(
    client, pipelines, pool, monkeypatch
):
    """`history` and removals have no caller whose deadline would end it."""
    monkeypatch.setitem(pools._TIMEOUTS["timeout"], "read", 0.01)
    pipelines.fault = Fault(delay=3600, only="/jobrequests")
    assert "the connection failed or was cut off" in (await client.error(client.agents()))[1]
