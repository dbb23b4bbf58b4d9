"""Sessions, listed by the real SDK from a real AMQP peer."""

import asyncio

import pytest

from scaler.cli.status_text import render
from scaler.config.file import parse_config
from scaler.control.status import gather_status
from scaler.demo.certificates import CertificateAuthority
from scaler.sources import sessions
from scaler.sources.namespace import SESSIONS_SECONDS
from scaler.sources.shared import FETCH_SECONDS
from tests.simulation.stand_ins.service_bus import Entity
from tests.support.amqp import AmqpPeer
from tests.support.client import assert_no_secret
from tests.support.waiting import until

ONE_EACH = {"sessionCount": 1}
TWO = {"a": 30, "b": 10}


def spread(count, messages=2):
    return {f"s{number}": messages for number in range(count)}


def explain(client):
    text = "\n".join(render(gather_status(client.server.scaler)))
    assert_no_secret(text)
    return text


@pytest.mark.parametrize(
    ("held", "keys", "jobs"),
    [
        (TWO, {}, 2),
        (spread(230), {}, 230),
        (spread(200), {"sessionCount": 8}, 25),
        (spread(5, messages=0) | {"a": 2}, {}, 2),
        (TWO, {"activationMessageCount": 39}, 2),
        (TWO, {"warmStrategy": "absorb", "warmJobs": 3}, 3),
    ],
)
async def test_the_items_are_sessions(client, bus, amqp, held, keys, jobs):
    bus.queues["orders"] = Entity(sessions=held)
    assert await client.poll(client.queue(**ONE_EACH | keys)) == (jobs, True, 1)


async def test_the_threshold_is_one_of_messages(client, bus, amqp):
    bus.queues["orders"] = Entity(sessions=TWO)
    assert not (await client.poll(client.queue(**ONE_EACH, activationMessageCount=40))).active


@pytest.mark.parametrize(
    ("entity", "jobs"),
    [
        (Entity(sessions=spread(5, messages=0)), 0),
        (Entity(sessions=TWO, status="ReceiveDisabled"), 0),
        (Entity(sessions={"a": 1}), 1),
    ],
)
async def test_no_listing_is_made_where_it_could_change_nothing(client, bus, amqp, entity, jobs):
    bus.queues["orders"] = entity
    assert (await client.metric(client.queue(**ONE_EACH)), amqp.connections) == (jobs, 0)


async def test_ids_that_pages_repeat_count_once(client, bus, amqp):
    bus.queues["orders"], amqp.repeats_ids = Entity(sessions=spread(120)), True
    assert (await client.metric(client.queue(**ONE_EACH)), amqp.pages) == (120, 3)


async def test_messages_get_a_job_though_the_list_is_empty(client, bus, amqp):
    bus.queues["orders"] = Entity(waiting=9, sessions={})
    assert await client.metric(client.queue(**ONE_EACH)) == 1


@pytest.mark.parametrize(
    "names",
    [{"name": "shop/orders"}, {"name": None, "topicName": "shop", "subscriptionName": "audit"}],
)
async def test_queues_and_subscriptions_with_every_kind_of_credential(serve, bus, amqp, names):
    bus.queues["shop/orders"] = Entity(sessions=TWO)
    bus.topics["shop"] = {"audit": Entity(sessions=TWO)}
    bus.own_key_of = names["name"] or "shop"
    identity = {"serviceBusNamespace": bus.host, "workloadIdentity": {"clientId": "client"}}
    credentials = [
        {},
        {"connectionFromEnv": f"{bus.connection_string('own')};EntityPath={bus.own_key_of}"},
        {"connectionFromEnv": f"Endpoint=sb://{bus.host};SharedAccessSignature={bus.signature()}"},
        {"connectionFromEnv": None, "connectionRef": "identity"},
    ]
    config = parse_config({"connections": {"identity": identity | {"namespaces": ["ci"]}}})
    async with serve(config=config) as client:
        calls = (client.metric(client.queue(**names | ONE_EACH | each)) for each in credentials)
        assert (await asyncio.gather(*calls), amqp.pages) == ([2] * 4, 4)


async def test_callers_share_a_listing(client, bus, amqp, clock):
    bus.queues["orders"] = Entity(sessions=TWO)
    calls = (client.metric(client.queue(sessionCount=1 + n % 2), f"w{n}") for n in range(20))
    assert (await asyncio.gather(*calls), amqp.connections) == ([2, 1] * 10, 1)
    bus.queues["orders"].sessions = spread(7)
    await clock.advance(1)
    assert (await client.metric(client.queue(**ONE_EACH)), amqp.connections) == (7, 2)


async def test_a_listing_stops_at_the_limit_and_closes_its_connection(client, bus, amqp):
    bus.queues["orders"] = Entity(sessions=spread(sessions.MAX_SESSIONS + 500))
    assert (await client.metric(client.queue(sessionCount=100)), amqp.pages) == (50, 21)
    assert "each message counts as one: there are more than 2000" in explain(client)
    await until(lambda: amqp.open, 0)


@pytest.mark.parametrize(
    ("trouble", "said"),
    [
        (AmqpPeer.close_port, "port 5671 (AMQP), which may be blocked"),
        (lambda peer: setattr(peer, "refuses", True), "refused the credential over AMQP"),
        (lambda peer: setattr(peer, "throttles", True), "Service Bus is throttling"),
    ],
)
async def test_trouble_is_named_and_starves_nobody(client, bus, amqp, log, trouble, said):
    bus.queues["orders"] = Entity(sessions=TWO)
    trouble(amqp)
    assert await client.metric(client.queue(**ONE_EACH)) == 40
    assert said in explain(client)
    assert_no_secret(log())
    await until(lambda: amqp.open, 0)


async def test_a_port_that_swallows_packets_holds_up_no_call(client, bus, amqp, clock):
    bus.queues["orders"], amqp.stalls_at = Entity(sessions=TWO), "greeting"
    call = asyncio.create_task(client.metric(client.queue(**ONE_EACH)))
    await until(lambda: amqp.stalled)
    await clock.advance(SESSIONS_SECONDS)
    assert await call == 40
    assert "does not answer on port 5671" in explain(client)


async def test_only_the_authorities_of_ssl_cert_file_are_trusted(client, bus, tmp_path):
    bus.queues["orders"] = Entity(sessions=TWO)
    async with AmqpPeer(
        bus, CertificateAuthority(tmp_path).issue("other").server_context()
    ) as stranger:
        assert (await client.metric(client.queue(**ONE_EACH)), stranger.connections) == (40, 0)
    assert "certificate is not trusted; SSL_CERT_FILE" in explain(client)


async def test_a_trigger_that_does_not_fit_its_entity(client, bus):
    bus.queues = {"orders": Entity(sessions=TWO), "plain": Entity()}
    assert await client.metric(client.queue(messageCount=2)) == 20
    assert '"orders" requires sessions' in explain(client)
    assert await client.error(client.queue("plain", **ONE_EACH)) == (
        "INVALID_ARGUMENT",
        'sessionCount: queue "plain" does not require sessions; use messageCount',
    )
    _, message = await client.error(client.queue(".*", **ONE_EACH, useRegex="true"))
    assert message.startswith("sessionCount: cannot stand beside useRegex, as listing")


async def test_a_thousand_readings_leave_no_connection_and_no_task(client, bus, amqp, clock):
    """In four rounds the callers cancel, and in three of them the listing itself times out."""
    bus.queues = {f"q{n}": Entity(sessions=TWO) for n in range(100)}
    triggers = [client.queue(name, **ONE_EACH) for name in bus.queues]

    async def round_of(stalls_at, cancels):
        amqp.stalls_at, amqp.stalled, before = stalls_at, 0, amqp.connections
        calls = [asyncio.create_task(client.metric(each)) for each in triggers]
        if cancels:
            await until(lambda: amqp.stalled if stalls_at else amqp.connections - before, 100)
            for call in calls:
                call.cancel()
            await asyncio.wait(calls)
        else:
            assert await asyncio.gather(*calls) == [2] * 100
        if stalls_at:
            await clock.advance(FETCH_SECONDS)
        await until(lambda: amqp.open, 0)
        await until(lambda: of_the_sdk(), [])
        await clock.advance(2)

    def of_the_sdk():
        codes = (getattr(task.get_coro(), "cr_code", None) for task in asyncio.all_tasks())
        return [
            c for c in codes if c and ("servicebus" in c.co_filename or c.co_name == "_run_fetch")
        ]

    for stalls_at in (None, "greeting", "token", "page"):
        await round_of(stalls_at, cancels=True)
    for _ in range(6):
        await round_of(None, cancels=False)
    assert amqp.connections == 1000
