"""Tests that each failure reaches KEDA with a fitting gRPC status and a message that names its cause.

KEDA copies the message into its log and into events, where many people can read it. `Client.error`
therefore also checks that no message holds a secret, a traceback or the body of a reply from Azure.
"""

import asyncio
import gzip

import grpc
import pytest

from scaler.sources import pools, service_bus
from tests.simulation.stand_ins.service_bus import Entity
from tests.simulation.stand_ins.stand_in import Fault
from tests.support.client import assert_no_secret
from tests.support.waiting import until

MEBIBYTE = 2**20
HTML = {"Content-Type": "text/html"}
JSON = {"Content-Type": "application/json"}
SUBSCRIPTION = {"name": None, "topicName": "events", "subscriptionName": "audit"}


@pytest.mark.parametrize(
    ("refusal", "cause"),
    [("203", "sign-in page"), ("302", "redirect"), ("401", "HTTP 401"), ("json", "HTTP 401")],
)
async def test_a_wrong_token_is_recognised_however_azure_refuses_it(
    client, pipelines, pool, refusal, cause
):
    pipelines.refuses_with = refusal

    code, message = await client.error(client.agents(personalAccessTokenFromEnv="wrong"))

    assert code == "UNAUTHENTICATED"
    assert cause in message
    assert not any("_signin" in request for request in pipelines.requests)


@pytest.mark.parametrize("path", ["/pools", "/jobrequests"])
@pytest.mark.parametrize(
    ("fault", "expected_code", "cause"),
    [
        ({"status": 200, "body": b"<html>", "headers": HTML}, "UNAUTHENTICATED", "sign-in page"),
        ({"status": 302, "headers": {"Location": "/_signin"}}, "UNAUTHENTICATED", "redirect"),
        ({"status": 403}, "PERMISSION_DENIED", "Agent Pools: Read"),
        ({"status": 429}, "UNAVAILABLE", "throttling"),
        ({"status": 500, "body": b"<secret>"}, "UNAVAILABLE", "HTTP 500"),
        ({"cut_off": True}, "UNAVAILABLE", "cut off"),
        ({"body": b'{"message": "hello"}', "headers": JSON}, "UNAVAILABLE", "not as expected"),
    ],
)
async def test_a_bad_reply_from_pipelines_is_explained_and_not_retried(
    client, pipelines, pool, path, fault, expected_code, cause
):
    pipelines.fault = Fault(only=path, **fault)

    code, message = await client.error(client.agents())

    assert code == expected_code, message
    assert cause in message
    assert sum(path in request for request in pipelines.requests) == 1


async def test_an_unknown_pool_name_is_not_found(client, pool):
    code, message = await client.error(client.agents(poolName="a&b"))

    assert code == "NOT_FOUND"
    assert message == 'no agent pool has the name "a&b", or the token cannot see it'


async def test_an_unknown_pool_id_is_not_found(client, pool):
    code, message = await client.error(client.agents(poolName=None, poolID=99))

    assert code == "NOT_FOUND"
    assert "id 99" in message


async def test_a_name_that_two_pools_have_asks_for_the_pool_id(client, pipelines, pool):
    pipelines.add_pool("Builds")

    code, message = await client.error(client.agents(poolName="builds"))

    assert code == "INVALID_ARGUMENT"
    assert message == '2 agent pools have the name "builds"; give poolID'


async def test_an_unknown_organization_points_at_the_url(client, pipelines):
    code, message = await client.error(client.agents(organizationURL=pipelines.url + "x"))

    assert code == "NOT_FOUND"
    assert "organizationURL" in message


@pytest.mark.parametrize(
    ("keys", "expected_code", "cause"),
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
async def test_a_mistake_in_a_service_bus_trigger_is_explained(
    client, bus, keys, expected_code, cause
):
    bus.topics["events"] = {}

    code, message = await client.error(client.queue(**keys))

    assert code == expected_code, message
    assert cause in message


async def test_a_missing_credential_lists_the_three_ways_to_give_one(client):
    _, message = await client.error(client.agents(personalAccessTokenFromEnv=None))

    assert "connectionRef" in message
    assert "personalAccessTokenFromEnv" in message
    assert "--trigger-authentication" in message


async def test_a_refused_service_bus_key_mentions_the_manage_right(client, bus, log):
    bus.queues["orders"] = Entity()
    without_manage_right = bus.connection_string("listen")
    with_wrong_key = bus.connection_string() + "x"

    for connection in (without_manage_right, with_wrong_key):
        code, message = await client.error(client.queue(connectionFromEnv=connection))
        assert code == "UNAUTHENTICATED"
        assert "Manage right" in message
    assert_no_secret(log())


async def test_a_connection_string_for_another_queue_is_refused_before_any_request(client, bus):
    connection = bus.connection_string() + ";EntityPath=other"

    code, message = await client.error(client.queue(connectionFromEnv=connection))

    assert code == "INVALID_ARGUMENT"
    assert "EntityPath names another" in message
    assert bus.request_count == 0


@pytest.mark.parametrize("use_regex", ["false", "true"])
@pytest.mark.parametrize("http_status", [200, 429, 503])
async def test_throttling_by_service_bus_is_recognised_and_not_retried(
    client, bus, http_status, use_regex
):
    bus.queues["orders"] = Entity(waiting=1)
    bus.credits_per_second = 0
    bus.throttles_with = http_status

    code, message = await client.error(client.queue(useRegex=use_regex))

    assert code == "UNAVAILABLE"
    assert "throttling" in message
    assert bus.request_count == 1


@pytest.mark.parametrize(
    ("fault", "expected_code", "cause"),
    [
        (Fault(cut_off=True), "UNAVAILABLE", "cut off"),
        (Fault(body=b"<html/>"), "UNAVAILABLE", "not from Service Bus"),
        (Fault(status=307, headers={"Location": "/other"}), "FAILED_PRECONDITION", "redirect"),
    ],
)
async def test_a_bad_reply_from_service_bus_is_explained_and_not_retried(
    client, bus, fault, expected_code, cause
):
    bus.queues["orders"] = Entity()
    bus.fault = fault

    code, message = await client.error(client.queue())

    assert code == expected_code
    assert cause in message
    assert bus.request_count == 1


async def test_a_service_that_is_down_is_unavailable(client, bus, pipelines):
    for stand_in, metadata in ((bus, client.queue()), (pipelines, client.agents())):
        await stand_in.__aexit__()

        code, message = await client.error(metadata)

        assert code == "UNAVAILABLE"
        assert "connection failed" in message


async def test_an_untrusted_certificate_is_named_as_the_cause(serve, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE")

    async with serve() as client:
        _, message = await client.error(client.queue())

    assert "certificate is not trusted" in message


@pytest.mark.parametrize("path", ["/orders", "/_apis", "/jobrequests"])
async def test_keda_gets_an_error_within_ten_seconds_when_azure_hangs(
    client, bus, pipelines, pool, clock, path
):
    if path == "/orders":
        stand_in = bus
        metadata = client.queue()
    else:
        stand_in = pipelines
        metadata = client.agents()
    stand_in.fault = Fault(delay=1000, only=path)
    call = asyncio.create_task(client.error(metadata))
    await until(lambda: any(path in request for request in stand_in.requests))

    await clock.advance(10)
    code, message = await call

    assert code == "DEADLINE_EXCEEDED"
    assert "did not answer in time" in message


async def test_the_key_clusters_is_an_error_without_a_cluster_view(client):
    code, message = await client.error(client.agents(clusters="east"))

    assert code == "FAILED_PRECONDITION"
    assert message.startswith("clusters: needs a cluster view")


async def test_an_idle_timeout_without_a_cluster_view_gives_a_note_and_no_error(client, pool, log):
    pool.queue()

    metric = await client.metric(client.agents(idleTimeoutSeconds=60))

    assert metric == 1
    first_decision = log("decision")[0]
    assert first_decision["notes"][0].startswith("idleTimeoutSeconds: has no effect")


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({f"stray{index}": "1" for index in range(100)}, "more than 100 keys"),
        ({"parent": "x" * 70_000}, "longer than 65536 characters"),
        ({"demands": ",".join(f"d{index}" for index in range(257))}, "the limit is 256"),
        ({"agentNamePattern": "(x{1000}){1000}"}, "too large"),
    ],
)
async def test_metadata_past_a_limit_is_refused_before_any_request(client, pipelines, keys, cause):
    code, message = await client.error(client.agents(**keys))

    assert code == "INVALID_ARGUMENT"
    assert cause in message
    assert pipelines.request_count == 0


async def test_a_call_larger_than_a_mebibyte_is_refused_by_grpc(client):
    with pytest.raises(grpc.aio.AioRpcError, match="RESOURCE_EXHAUSTED"):
        await client.metric(client.agents(parent="x" * MEBIBYTE))


async def test_a_long_error_is_shortened_to_fit_in_a_header(client):
    # gRPC sends the message in a header, in which each of these characters takes 12 bytes.
    invalid_value = "\U0001f600" * 500
    keys = (
        "cost",
        "warmJobs",
        "takeoverSeconds",
        "startupSeconds",
        "minReplicaCount",
        "warmStrategy",
        "demandsMatch",
    )

    code, message = await client.error(client.agents(**dict.fromkeys(keys, invalid_value)))

    assert code == "INVALID_ARGUMENT"
    assert message.endswith("(see the scaler's log)")


@pytest.mark.parametrize("path", ["/orders", "/pools", "/jobrequests"])
@pytest.mark.parametrize("is_compressed", [False, True])
async def test_a_reply_past_its_size_limit_is_refused(
    client, bus, pipelines, pool, monkeypatch, path, is_compressed
):
    monkeypatch.setattr(service_bus, "MAX_PAGE_BYTES", MEBIBYTE)
    monkeypatch.setattr(pools, "MAX_REPLY_BYTES", MEBIBYTE)
    body = b" " * (MEBIBYTE + 1)
    headers = JSON
    if is_compressed:
        body = gzip.compress(body)
        headers = JSON | {"Content-Encoding": "gzip"}
    bus.fault = pipelines.fault = Fault(body=body, headers=headers, only=path)
    metadata = client.queue() if path == "/orders" else client.agents()

    code, message = await client.error(metadata)

    assert code == "RESOURCE_EXHAUSTED"
    assert "more than 1 MiB" in message
