"""These tests check how readings are shared, refreshed and kept while Azure is slow or failing.

They call the real server as KEDA does, on a fake clock. With the server's default settings, a
reading is refreshed after 1 s, and the last reading is used for up to 30 s of transient failures.
"""

import asyncio
import json
from email.utils import formatdate

import pytest

from scaler.expiring_cache import UNUSED_SECONDS
from scaler.sources import pools
from tests.simulation.stand_ins.service_bus import Entity
from tests.simulation.stand_ins.stand_in import Fault
from tests.support.waiting import until

REFRESH_SECONDS = 1
MAX_STALE_SECONDS = 30
READABLE_ROW = {"requestId": 1, "queueTime": "2026-01-01T00:00:00Z"}


def requests_for_builds(pipelines):
    return [request for request in pipelines.requests if "/jobrequests" in request]


def reply_with_rows(*rows):
    return Fault(body=json.dumps({"value": rows}).encode(), only="/jobrequests")


async def test_a_hundred_triggers_on_one_pool_cause_one_request_per_refresh(
    client, pipelines, pool, clock
):
    pool.queue()
    # Every trigger has its own demands. Half of them give the pool's name, and half its id.
    triggers = []
    for index in range(0, 100, 2):
        triggers.append(client.agents(demands=f"d{index}"))
        triggers.append(client.agents(demands=f"d{index + 1}", poolName=None, poolID=1))

    for refresh_count in (1, 2, 3):
        metrics = await asyncio.gather(*(client.metric(trigger) for trigger in triggers))
        assert metrics == [1] * 100
        assert len(requests_for_builds(pipelines)) == refresh_count
        await clock.advance(REFRESH_SECONDS)

    first_request = requests_for_builds(pipelines)[0]
    assert first_request.endswith("/pools/1/jobrequests?completedRequestCount=0")


async def test_a_caller_that_cancels_does_not_cancel_the_shared_request(
    client, pipelines, pool, clock
):
    pool.queue()
    pipelines.fault = Fault(delay=2, only="/jobrequests")
    first_call = client.stub.IsActive(client.ref(client.agents()))
    await until(lambda: requests_for_builds(pipelines))
    second_call = asyncio.create_task(client.metric(client.agents(), "other"))
    await until(lambda: len(list(client.server.scaler.calls)), 2)

    first_call.cancel()
    await client.get("/livez")  # This gives the cancellation time to reach the server.
    await clock.advance(2)

    assert await second_call == 1
    assert len(requests_for_builds(pipelines)) == 1


async def test_a_wrong_credential_never_gets_the_reading_of_a_valid_one(client, bus, pool):
    bus.queues["orders"] = Entity(waiting=1)
    pool.queue()
    assert await client.metric(client.agents()) == 1
    assert await client.metric(client.queue()) == 1

    pool_code, _ = await client.error(client.agents(personalAccessTokenFromEnv="wrong"))
    listen_only = bus.connection_string("listen")
    queue_code, _ = await client.error(client.queue(connectionFromEnv=listen_only))

    assert pool_code == "UNAUTHENTICATED"
    assert queue_code == "UNAUTHENTICATED"


@pytest.mark.parametrize("status", [None, 429])
@pytest.mark.parametrize("as_date", [False, True])
async def test_no_request_for_any_pool_goes_out_before_retry_after(
    client, pipelines, pool, clock, status, as_date
):
    pipelines.add_pool("other")
    await client.metric(client.agents(poolName="other"))
    await client.metric(client.agents())
    await clock.advance(REFRESH_SECONDS)

    # Azure asks for a pause of 20 s, in a single reply.
    retry_after = formatdate(clock.now() + 20, usegmt=True) if as_date else "20"
    pipelines.fault = Fault(status, headers={"Retry-After": retry_after})
    await client.metric(client.agents())
    pipelines.fault = None
    requests_before_pause = pipelines.request_count
    pool.queue()

    await clock.advance(19)
    assert await client.metric(client.agents(poolName="builds")) == 0
    assert await client.metric(client.agents(poolName="other")) == 0
    assert pipelines.request_count == requests_before_pause

    await clock.advance(1)
    assert await client.metric(client.agents()) == 1


async def test_retry_after_from_service_bus_is_obeyed(client, bus, clock):
    bus.queues["orders"] = Entity(waiting=1)
    bus.fault = Fault(headers={"Retry-After": "5"})

    for _ in range(5):
        assert await client.metric(client.queue()) == 1
        await clock.advance(1)

    assert bus.request_count == 1


async def test_retry_after_is_obeyed_for_at_most_five_minutes(client, pipelines, pool, clock):
    pipelines.fault = Fault(429, headers={"Retry-After": "86400"})
    await client.error(client.agents())
    pipelines.fault = None

    await clock.advance(299)
    _, message = await client.error(client.agents())
    assert "throttling" in message

    await clock.advance(2)
    assert await client.metric(client.agents()) == 0


@pytest.mark.parametrize("fault", [Fault(500), Fault(429), Fault(cut_off=True)])
async def test_the_last_reading_is_used_during_failures_until_it_is_too_old(
    client, bus, clock, fault
):
    bus.queues["orders"] = Entity(waiting=3)
    await client.metric(client.queue())
    bus.fault = fault

    await clock.advance(MAX_STALE_SECONDS)
    assert await client.metric(client.queue()) == 3

    await clock.advance(1)
    code, _ = await client.error(client.queue())
    assert code == "UNAVAILABLE"
    assert bus.request_count == 3  # One request succeeded and two failed.


async def test_the_last_reading_is_used_during_a_hang_and_the_late_reply_afterwards(
    client, bus, clock
):
    bus.queues["orders"] = Entity(waiting=3)
    await client.metric(client.queue())
    await clock.advance(REFRESH_SECONDS)
    bus.queues["orders"].waiting = 4
    bus.fault = Fault(delay=12)

    call = asyncio.create_task(client.metric(client.queue()))
    await until(lambda: bus.request_count, 2)
    await clock.advance(9)
    assert await call == 3

    # Every later request fails, so the new count can come only from the late reply.
    bus.fault = Fault(500)
    await clock.advance(3)
    await until(lambda: client.metric(client.queue()), 4)


@pytest.mark.parametrize("status", [401, 404])
async def test_a_refusal_fails_at_once_and_discards_the_last_reading(client, bus, clock, status):
    bus.queues["orders"] = Entity(waiting=3)
    await client.metric(client.queue())

    bus.fault = Fault(status)
    await clock.advance(REFRESH_SECONDS)
    code, _ = await client.error(client.queue())
    assert code != "OK"

    # If the last reading had been kept, it would be used during this transient failure.
    bus.fault = Fault(500)
    await clock.advance(REFRESH_SECONDS)
    code, _ = await client.error(client.queue())
    assert code != "OK"


async def test_a_deleted_pool_is_noticed_although_its_job_requests_answer_200(
    client, pipelines, pool, clock
):
    async def poll_fails():
        try:
            await client.metric(client.agents())
        except Exception:
            return True
        return False

    await client.metric(client.agents())
    del pipelines.pools[pool.id]

    # The pool is looked up again once a minute, in the background.
    await clock.advance(60)
    await until(poll_fails)

    code, _ = await client.error(client.agents())
    assert code == "NOT_FOUND"


async def test_an_on_premises_server_with_an_old_api_can_be_read(client, pipelines, pool):
    pipelines.api_version = 5.0
    pool.queue()

    assert await client.metric(client.agents()) == 1


async def test_unused_triggers_clients_and_readings_are_dropped(client, bus, pool, clock):
    scaler = client.server.scaler
    azure = scaler.reader.azure

    def count_in_memory():
        services = [*azure.namespaces, *azure.organizations]
        return {
            "triggers": len(list(scaler.calls)),
            "clients": len(services),
            "readings": sum(len(service.readings) for service in services),
        }

    bus.queues = {"a": Entity(), "b": Entity()}
    for trigger in (client.queue("a"), client.queue("b"), client.agents()):
        await client.metric(trigger)
    assert count_in_memory() == {"triggers": 3, "clients": 2, "readings": 3}

    # Only queue "a" is polled again before the others expire.
    await clock.advance(UNUSED_SECONDS - 60)
    await client.metric(client.queue("a"))
    await clock.advance(120)

    await until(count_in_memory, {"triggers": 1, "clients": 1, "readings": 1})


async def test_a_poll_that_comes_slightly_early_does_not_get_the_same_reading_twice(
    client, bus, clock
):
    bus.queues["orders"] = Entity(waiting=1)
    await client.metric(client.queue(), "agents")
    bus.queues["orders"].waiting = 2

    await clock.advance(0.99)

    # The first reading is still fresh for a ScaledJob that has not had it yet.
    assert await client.metric(client.queue(), "other") == 1
    assert await client.metric(client.queue(), "agents") == 2


async def test_a_new_caller_just_before_a_refresh_starts_it_and_does_not_wait(
    client, pipelines, pool, clock
):
    pool.queue()
    assert await client.metric(client.agents()) == 1
    pool.queue()
    pipelines.fault = Fault(delay=0.02, only="/jobrequests")

    await clock.advance(0.95)
    assert await client.metric(client.agents(), "early") == 1
    await until(lambda: len(requests_for_builds(pipelines)), 2)

    await clock.advance(0.06)
    assert await client.metric(client.agents(), "late") == 2
    assert len(requests_for_builds(pipelines)) == 2


@pytest.mark.parametrize(
    "bad_row",
    [
        None,
        {"requestId": 2},
        READABLE_ROW | {"demands": [None]},
        READABLE_ROW | {"queueTime": "0001-01-01T00:00:00"},
    ],
)
async def test_unreadable_rows_are_skipped_with_a_note_unless_no_row_can_be_read(
    client, pipelines, pool, log, clock, bad_row
):
    pipelines.fault = reply_with_rows(READABLE_ROW, bad_row, READABLE_ROW | {"requestId": 3})
    assert await client.metric(client.agents()) == 2
    assert log("decision")[0]["notes"] == ["1 row of the pool's builds cannot be read"]

    pipelines.fault = reply_with_rows(bad_row, bad_row)
    await clock.advance(2 * MAX_STALE_SECONDS)
    _, message = await client.error(client.agents())
    assert "not as expected" in message


async def test_a_reply_that_has_not_changed_is_not_parsed_again(
    client, pipelines, pool, clock, monkeypatch
):
    parse_count = 0
    real_parse = pools.parse_job_requests

    def counting_parse(body):
        nonlocal parse_count
        parse_count += 1
        return real_parse(body)

    monkeypatch.setattr(pools, "parse_job_requests", counting_parse)

    for _ in range(3):
        assert await client.metric(client.agents()) == 0
        await clock.advance(REFRESH_SECONDS)
    pool.queue()
    assert await client.metric(client.agents()) == 1

    assert len(requests_for_builds(pipelines)) == 4
    assert parse_count == 2  # Once for the empty list, and once for the list with the build.


async def test_builds_are_requested_with_compression(client, pipelines, pool):
    encoding_by_path = {}

    def record_encoding(request):
        encoding_by_path[request.path] = request.headers.get("Accept-Encoding")

    pipelines.before_reply = record_encoding

    await client.metric(client.agents())

    assert encoding_by_path["/acme/_apis/distributedtask/pools/1/jobrequests"] == "gzip"


async def test_a_request_for_builds_has_its_own_time_limit(client, pipelines, pool, monkeypatch):
    """The `history` command and removals have no caller whose deadline would end the request."""
    monkeypatch.setitem(pools._TIMEOUTS["timeout"], "read", 0.01)
    pipelines.fault = Fault(delay=3600, only="/jobrequests")

    _, message = await client.error(client.agents())

    assert "the connection failed or was cut off" in message
