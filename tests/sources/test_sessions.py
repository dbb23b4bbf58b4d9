"""These tests count Service Bus sessions with the real SDK, against a real AMQP implementation.

A queue's sessions are given as the number of messages by session id. The SDK lists 100 ids a page.
Where the sessions cannot be listed, the scaler counts each message as a session.
"""

import asyncio

import pytest

from scaler.cli.status_text import render
from scaler.config.file import parse_config
from scaler.control.status.gather import gather_status
from scaler.demo.certificates import CertificateAuthority
from scaler.sources.namespace import SESSIONS_SECONDS
from scaler.sources.sessions import MAX_SESSIONS
from scaler.sources.shared import FETCH_SECONDS, SharedFetcher
from tests.simulation.stand_ins.service_bus import Entity
from tests.support.amqp import AmqpPeer
from tests.support.client import assert_no_secret
from tests.support.waiting import until

TWO_SESSIONS = {"a": 30, "b": 10}
MESSAGES_IN_TWO_SESSIONS = 40


def many_sessions(count, messages_per_session=2):
    return {f"s{index}": messages_per_session for index in range(count)}


def session_trigger(client, name="orders", **keys):
    """Return the metadata of a trigger that asks for one Job per session, unless `keys` differ."""
    return client.queue(name, **{"sessionCount": 1, **keys})


def status_text(client):
    """Return the server's status as a user reads it, after checking that it holds no secret."""
    text = "\n".join(render(gather_status(client.server.scaler)))
    assert_no_secret(text)
    return text


@pytest.mark.parametrize(
    ("sessions", "keys", "expected_jobs"),
    [
        pytest.param(TWO_SESSIONS, {}, 2, id="one Job per session"),
        pytest.param(many_sessions(230), {}, 230, id="several pages"),
        pytest.param(many_sessions(200), {"sessionCount": 8}, 25, id="eight sessions per Job"),
        pytest.param(
            many_sessions(5, messages_per_session=0) | {"a": 2},
            {},
            2,
            id="no more Jobs than messages",
        ),
        pytest.param(TWO_SESSIONS, {"activationMessageCount": 39}, 2, id="just above activation"),
        pytest.param(TWO_SESSIONS, {"warmStrategy": "absorb", "warmJobs": 3}, 3, id="warm Jobs"),
    ],
)
async def test_the_number_of_jobs_follows_the_sessions(
    client, bus, amqp, sessions, keys, expected_jobs
):
    bus.queues["orders"] = Entity(sessions=sessions)

    jobs, active, target = await client.poll(session_trigger(client, **keys))

    assert jobs == expected_jobs
    assert active is True
    assert target == 1


async def test_the_activation_threshold_counts_messages(client, bus, amqp):
    bus.queues["orders"] = Entity(sessions=TWO_SESSIONS)
    trigger = session_trigger(client, activationMessageCount=MESSAGES_IN_TWO_SESSIONS)

    answer = await client.poll(trigger)

    assert not answer.active


@pytest.mark.parametrize(
    ("queue", "expected_jobs"),
    [
        pytest.param(Entity(sessions=many_sessions(5, messages_per_session=0)), 0, id="no message"),
        pytest.param(Entity(sessions=TWO_SESSIONS, status="ReceiveDisabled"), 0, id="disabled"),
        pytest.param(Entity(sessions={"a": 1}), 1, id="one message"),
    ],
)
async def test_sessions_are_not_listed_when_the_list_could_change_nothing(
    client, bus, amqp, queue, expected_jobs
):
    bus.queues["orders"] = queue

    jobs = await client.metric(session_trigger(client))

    assert jobs == expected_jobs
    assert amqp.total_connections == 0


async def test_a_session_that_is_listed_twice_counts_once(client, bus, amqp):
    bus.queues["orders"] = Entity(sessions=many_sessions(120))
    amqp.repeats_ids = True

    jobs = await client.metric(session_trigger(client))

    assert jobs == 120
    assert amqp.pages_served == 3  # The list has 240 rows.


async def test_messages_get_a_job_even_if_the_list_of_sessions_is_empty(client, bus, amqp):
    bus.queues["orders"] = Entity(waiting=9, sessions={})

    assert await client.metric(session_trigger(client)) == 1


@pytest.mark.parametrize(
    "entity_keys",
    [{"name": "shop/orders"}, {"name": None, "topicName": "shop", "subscriptionName": "audit"}],
    ids=["queue", "subscription"],
)
async def test_every_kind_of_credential_can_list_sessions(serve, bus, amqp, entity_keys):
    bus.queues["shop/orders"] = Entity(sessions=TWO_SESSIONS)
    bus.topics["shop"] = {"audit": Entity(sessions=TWO_SESSIONS)}
    bus.own_key_of = entity_keys["name"] or "shop"

    namespace_key = bus.connection_string()
    entity_key = f"{bus.connection_string('own')};EntityPath={bus.own_key_of}"
    signature = f"Endpoint=sb://{bus.host};SharedAccessSignature={bus.signature()}"
    identity = {
        "serviceBusNamespace": bus.host,
        "workloadIdentity": {"clientId": "client"},
        "namespaces": ["ci"],
    }
    credentials = [
        {"connectionFromEnv": namespace_key},
        {"connectionFromEnv": entity_key},
        {"connectionFromEnv": signature},
        {"connectionFromEnv": None, "connectionRef": "identity"},
    ]

    async with serve(config=parse_config({"connections": {"identity": identity}})) as client:
        triggers = [session_trigger(client, **entity_keys, **keys) for keys in credentials]
        jobs = await asyncio.gather(*(client.metric(trigger) for trigger in triggers))

    assert jobs == [2, 2, 2, 2]
    assert amqp.pages_served == len(credentials)


async def test_triggers_share_one_list_of_sessions_per_refresh(client, bus, amqp, clock):
    bus.queues["orders"] = Entity(sessions=TWO_SESSIONS)
    calls = [
        client.metric(client.queue(sessionCount=sessions_per_job), f"w{index}")
        for index, sessions_per_job in enumerate([1, 2] * 10)
    ]

    jobs = await asyncio.gather(*calls)
    assert jobs == [2, 1] * 10
    assert amqp.total_connections == 1

    bus.queues["orders"].sessions = many_sessions(7)
    await clock.advance(1)
    assert await client.metric(session_trigger(client)) == 7
    assert amqp.total_connections == 2


async def test_listing_stops_at_the_limit_and_closes_its_connection(client, bus, amqp):
    bus.queues["orders"] = Entity(sessions=many_sessions(MAX_SESSIONS + 500))

    jobs = await client.metric(client.queue(sessionCount=100))

    assert jobs == 50  # The 2,500 sessions hold 5,000 messages, and a Job takes 100.
    assert amqp.pages_served == 21  # The 2,001st session is on this page.
    assert "each message counts as one: there are more than 2000" in status_text(client)
    await until(lambda: amqp.open_connections, 0)


def refuse_tokens(peer):
    peer.refuses_tokens = True


def throttle(peer):
    peer.throttles = True


@pytest.mark.parametrize(
    ("break_peer", "expected_reason"),
    [
        (AmqpPeer.close_port, "port 5671 (AMQP), which may be blocked"),
        (refuse_tokens, "refused the credential over AMQP"),
        (throttle, "Service Bus is throttling"),
    ],
)
async def test_when_listing_fails_messages_are_counted_and_the_status_says_why(
    client, bus, amqp, log, break_peer, expected_reason
):
    bus.queues["orders"] = Entity(sessions=TWO_SESSIONS)
    break_peer(amqp)

    jobs = await client.metric(session_trigger(client))

    assert jobs == MESSAGES_IN_TWO_SESSIONS
    assert expected_reason in status_text(client)
    assert_no_secret(log())
    await until(lambda: amqp.open_connections, 0)


async def test_a_call_is_answered_even_if_the_amqp_port_never_replies(client, bus, amqp, clock):
    bus.queues["orders"] = Entity(sessions=TWO_SESSIONS)
    amqp.stalls_at = "greeting"

    call = asyncio.create_task(client.metric(session_trigger(client)))
    await until(lambda: amqp.stalled_connections)
    await clock.advance(SESSIONS_SECONDS)

    assert await call == MESSAGES_IN_TWO_SESSIONS
    assert "does not answer on port 5671" in status_text(client)


async def test_a_certificate_that_ssl_cert_file_does_not_cover_is_refused(client, bus, tmp_path):
    bus.queues["orders"] = Entity(sessions=TWO_SESSIONS)
    untrusted_tls = CertificateAuthority(tmp_path).issue("other").server_context()

    async with AmqpPeer(bus, untrusted_tls) as untrusted_peer:
        jobs = await client.metric(session_trigger(client))

    assert jobs == MESSAGES_IN_TWO_SESSIONS
    assert untrusted_peer.total_connections == 0
    assert "certificate is not trusted; SSL_CERT_FILE" in status_text(client)


async def test_message_count_on_a_queue_with_sessions_works_and_gets_a_note(client, bus):
    bus.queues["orders"] = Entity(sessions=TWO_SESSIONS)

    jobs = await client.metric(client.queue(messageCount=2))

    assert jobs == MESSAGES_IN_TWO_SESSIONS / 2
    assert '"orders" requires sessions' in status_text(client)


async def test_session_count_on_a_queue_without_sessions_is_an_error(client, bus):
    bus.queues["plain"] = Entity()

    code, message = await client.error(session_trigger(client, "plain"))

    assert code == "INVALID_ARGUMENT"
    assert message == 'sessionCount: queue "plain" does not require sessions; use messageCount'


async def test_session_count_with_a_regex_is_an_error(client):
    _, message = await client.error(session_trigger(client, ".*", useRegex="true"))

    assert message.startswith("sessionCount: cannot be used together with useRegex")


def tasks_of_fetches_and_the_sdk():
    """Return the code of each running task that is a shared fetch or belongs to the SDK."""
    running = []
    for task in asyncio.all_tasks():
        code = getattr(task.get_coro(), "cr_code", None)
        if code is None:
            continue
        if code is SharedFetcher._run_fetch.__code__ or "servicebus" in code.co_filename:
            running.append(code)
    return running


async def poll_and_cancel(client, amqp, triggers, stalls_at):
    """Start a call for each trigger, and cancel them all once each has connected or stalled."""
    amqp.stalls_at = stalls_at
    amqp.stalled_connections = 0
    expected_connections = amqp.total_connections + len(triggers)

    calls = [asyncio.create_task(client.metric(trigger)) for trigger in triggers]
    if stalls_at:
        await until(lambda: amqp.stalled_connections, len(triggers))
    else:
        await until(lambda: amqp.total_connections, expected_connections)

    for call in calls:
        call.cancel()
    await asyncio.wait(calls)
    amqp.stalls_at = None


# Each connection costs about 25 ms of CPU, so the case with 1,000 connections is slow.
@pytest.mark.slow
@pytest.mark.parametrize("queue_count", [2, pytest.param(100, marks=pytest.mark.slow)])
async def test_cancelled_stalled_and_completed_readings_leave_no_connection_and_no_task(
    client, bus, amqp, clock, queue_count
):
    bus.queues = {f"q{index}": Entity(sessions=TWO_SESSIONS) for index in range(queue_count)}
    triggers = [session_trigger(client, name) for name in bus.queues]

    async def expect_clean_up_and_let_readings_expire():
        await until(lambda: amqp.open_connections, 0)
        await until(tasks_of_fetches_and_the_sdk, [])
        await clock.advance(2)

    # In the first round, the callers cancel and the fetches complete without them.
    await poll_and_cancel(client, amqp, triggers, stalls_at=None)
    await expect_clean_up_and_let_readings_expire()

    # In the next three rounds, the callers cancel and the fetches run into their time limit.
    for step in ("greeting", "token", "page"):
        await poll_and_cancel(client, amqp, triggers, stalls_at=step)
        await clock.advance(FETCH_SECONDS)
        await expect_clean_up_and_let_readings_expire()

    # In the last six rounds, nothing goes wrong.
    for _ in range(6):
        jobs = await asyncio.gather(*(client.metric(trigger) for trigger in triggers))
        assert jobs == [2] * queue_count
        await expect_clean_up_and_let_readings_expire()

    assert amqp.total_connections == 10 * queue_count
