"""Each failure gives a fitting status and names its cause. `Client.error` checks what it must not hold."""

import asyncio
import gzip

import grpc
import pytest

from scaler.sources import pools, service_bus
from tests.simulation.stand_ins.service_bus import Entity
from tests.simulation.stand_ins.stand_in import Fault
from tests.support.client import assert_no_secret
from tests.support.waiting import until

REFUSALS = [("203", "sign-in page"), ("302", "redirect"), ("401", "HTTP 401"), ("json", "HTTP 401")]


@pytest.mark.parametrize(("style", "cause"), REFUSALS)
async def test_a_wrong_token(client, pipelines, pool, style, cause):
    pipelines.refuses_with = style
    code, message = await client.error(client.agents(personalAccessTokenFromEnv="wrong"))
    assert (code, cause in message) == ("UNAUTHENTICATED", True)
    assert not any("_signin" in request for request in pipelines.requests)


@pytest.mark.parametrize("only", ["/pools", "/jobrequests"])
@pytest.mark.parametrize(
    ("fault", "code", "cause"),
    [
        (
            {"status": 200, "body": b"<html>", "headers": {"Content-Type": "text/html"}},
            "UNAUTHENTICATED",
            "sign-in page",
        ),
        ({"status": 302, "headers": {"Location": "/_signin"}}, "UNAUTHENTICATED", "redirect"),
        ({"status": 403}, "PERMISSION_DENIED", "Agent Pools: Read"),
        ({"status": 429}, "UNAVAILABLE", "throttling"),
        ({"status": 500, "body": b"<secret>"}, "UNAVAILABLE", "HTTP 500"),
        ({"cut_off": True}, "UNAVAILABLE", "cut off"),
        (
            {"body": b'{"message": "hello"}', "headers": {"Content-Type": "application/json"}},
            "UNAVAILABLE",
            "not as expected",
        ),
    ],
)
async def test_a_bad_reply_from_pipelines(client, pipelines, pool, only, fault, code, cause):
    pipelines.fault = Fault(only=only, **fault)
    found, message = await client.error(client.agents())
    assert (found, cause in message) == (code, True), message
    assert sum(only in request for request in pipelines.requests) == 1


async def test_an_unknown_or_ambiguous_pool(client, pipelines, pool):
    assert await client.error(client.agents(poolName="a&b")) == (
        "NOT_FOUND",
        'no agent pool has the name "a&b", or the token cannot see it',
    )
    code, message = await client.error(client.agents(poolName=None, poolID=99))
    assert (code, "id 99" in message) == ("NOT_FOUND", True)
    pipelines.add_pool("Builds")
    assert await client.error(client.agents()) == (
        "INVALID_ARGUMENT",
        '2 agent pools have the name "builds"; give poolID',
    )


async def test_an_unknown_organization(client, pipelines):
    code, message = await client.error(client.agents(organizationURL=pipelines.url + "x"))
    assert (code, "organizationURL" in message) == ("NOT_FOUND", True)


SUBSCRIPTION = {"name": None, "topicName": "events", "subscriptionName": "audit"}


@pytest.mark.parametrize(
    ("keys", "code", "cause"),
    [
        ({"name": "gone"}, "NOT_FOUND", 'queue "gone" does not exist'),
        (SUBSCRIPTION | {"topicName": "gone"}, "NOT_FOUND", 'of topic "gone" does not exist'),
        (
            SUBSCRIPTION | {"topicName": "gone", "useRegex": "true"},
            "NOT_FOUND",
            'topic "gone" does not exist',
        ),
        (SUBSCRIPTION, "NOT_FOUND", 'subscription "audit" of topic "events" does not exist'),
        ({"name": "events"}, "INVALID_ARGUMENT", "is a topic"),
        ({"warmStategy": "absorb"}, "INVALID_ARGUMENT", "did you mean warmStrategy?"),
        ({"messageCount": "five"}, "INVALID_ARGUMENT", '"five"'),
        (
            {"connectionFromEnv": None},
            "UNAUTHENTICATED",
            "does not forward a TriggerAuthentication",
        ),
    ],
)
async def test_a_wrong_service_bus_trigger(client, bus, keys, code, cause):
    bus.topics["events"] = {}
    found, message = await client.error(client.queue(**keys))
    assert (found, cause in message) == (code, True), message


async def test_a_missing_credential_gives_the_three_ways(client):
    _, message = await client.error(client.agents(personalAccessTokenFromEnv=None))
    assert all(
        way in message
        for way in ("connectionRef", "personalAccessTokenFromEnv", "--trigger-authentication")
    )


async def test_a_key_that_is_wrong_or_lacks_manage(client, bus, log):
    bus.queues["orders"] = Entity()
    for connection in (bus.connection_string("listen"), bus.connection_string() + "x"):
        code, message = await client.error(client.queue(connectionFromEnv=connection))
        assert (code, "Manage right" in message) == ("UNAUTHENTICATED", True)
    assert_no_secret(log())


async def test_the_entity_path_of_another_entity(client, bus):
    code, message = await client.error(
        client.queue(connectionFromEnv=bus.connection_string() + ";EntityPath=other")
    )
    assert (code, "EntityPath names another" in message, bus.request_count) == (
        "INVALID_ARGUMENT",
        True,
        0,
    )


@pytest.mark.parametrize("regex", ["false", "true"])
@pytest.mark.parametrize("style", [200, 429, 503])
async def test_throttling_by_service_bus(client, bus, style, regex):
    bus.queues["orders"] = Entity(waiting=1)
    bus.credits_per_second, bus.throttles_with = 0, style
    code, message = await client.error(client.queue(useRegex=regex))
    assert (code, "throttling" in message, bus.request_count) == ("UNAVAILABLE", True, 1)


@pytest.mark.parametrize(
    ("fault", "code", "cause"),
    [
        (Fault(cut_off=True), "UNAVAILABLE", "cut off"),
        (Fault(body=b"<html/>"), "UNAVAILABLE", "not from Service Bus"),
        (Fault(status=307, headers={"Location": "/other"}), "FAILED_PRECONDITION", "redirect"),
    ],
)
async def test_a_bad_reply_from_service_bus(client, bus, fault, code, cause):
    bus.queues["orders"], bus.fault = Entity(), fault
    found, message = await client.error(client.queue())
    assert (found, cause in message, bus.request_count) == (code, True, 1)


async def test_a_server_that_is_down(client, bus, pipelines):
    for stand_in, metadata in ((bus, client.queue()), (pipelines, client.agents())):
        await stand_in.__aexit__()
        code, message = await client.error(metadata)
        assert (code, "connection failed" in message) == ("UNAVAILABLE", True)


async def test_an_untrusted_certificate(serve, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")
    async with serve() as client:
        assert "certificate is not trusted" in (await client.error(client.queue()))[1]


@pytest.mark.parametrize("only", ["/orders", "/_apis", "/jobrequests"])
async def test_a_hang_is_answered_within_ten_seconds(client, bus, pipelines, pool, clock, only):
    stand_in, metadata = (
        (bus, client.queue()) if only == "/orders" else (pipelines, client.agents())
    )
    stand_in.fault = Fault(delay=1000, only=only)
    asking = asyncio.create_task(client.error(metadata))
    await until(lambda: any(only in request for request in stand_in.requests))
    await clock.advance(10)
    code, message = await asking
    assert (code, "did not answer in time" in message) == ("DEADLINE_EXCEEDED", True)


async def test_clusters_needs_a_cluster_view(client):
    code, message = await client.error(client.agents(clusters="east"))
    assert code == "FAILED_PRECONDITION"
    assert message.startswith("clusters: needs a cluster view")


async def test_idle_timeout_seconds_without_a_cluster_view_costs_only_a_note(client, pool, log):
    pool.queue()
    assert await client.metric(client.agents(idleTimeoutSeconds=60)) == 1
    assert log("decision")[0]["notes"][0].startswith("idleTimeoutSeconds: has no effect")


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({f"stray{n}": "1" for n in range(100)}, "more than 100 keys"),
        ({"parent": "x" * 70_000}, "longer than 65536 characters"),
        ({"demands": ",".join(f"d{n}" for n in range(257))}, "the limit is 256"),
        ({"agentNamePattern": "(x{1000}){1000}"}, "too large"),
    ],
)
async def test_metadata_past_a_limit_is_refused_before_any_request(client, pipelines, keys, cause):
    code, message = await client.error(client.agents(**keys))
    assert (code, cause in message, pipelines.request_count) == ("INVALID_ARGUMENT", True, 0)


async def test_a_message_past_a_megabyte_is_refused_by_grpc(client):
    with pytest.raises(grpc.aio.AioRpcError, match="RESOURCE_EXHAUSTED"):
        await client.metric(client.agents(parent="x" * 2**20))


async def test_an_error_is_never_too_long_for_a_header(client):
    numbers = (
        "cost",
        "warmJobs",
        "takeoverSeconds",
        "startupSeconds",
        "minReplicaCount",
        "warmStrategy",
        "demandsMatch",
    )
    code, message = await client.error(client.agents(**dict.fromkeys(numbers, "\U0001f600" * 500)))
    assert (code, message.endswith("(see the scaler's log)")) == ("INVALID_ARGUMENT", True)


@pytest.mark.parametrize("only", ["/orders", "/pools", "/jobrequests"])
@pytest.mark.parametrize("packed", [False, True])
async def test_a_reply_past_its_limit_is_refused(
    client, bus, pipelines, pool, monkeypatch, only, packed
):
    monkeypatch.setattr(service_bus, "MAX_PAGE_BYTES", 2**20)
    monkeypatch.setattr(pools, "MAX_REPLY_BYTES", 2**20)
    body, headers = b" " * (2**20 + 1), {"Content-Type": "application/json"}
    if packed:
        body, headers = gzip.compress(body), headers | {"Content-Encoding": "gzip"}
    bus.fault = pipelines.fault = Fault(body=body, headers=headers, only=only)
    code, message = await client.error(client.queue() if only == "/orders" else client.agents())
    assert (code, "more than 1 MiB" in message) == ("RESOURCE_EXHAUSTED", True)
