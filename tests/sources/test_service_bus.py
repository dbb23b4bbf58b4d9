"""These tests count the messages of queues and subscriptions through the real server and SDK.

The triggers have `messageCount: 1`, so the metric is the number of messages.
"""

import pytest

from scaler.sources import service_bus
from tests.simulation.stand_ins.service_bus import Entity


def connection_with_signature(bus, signature):
    return f"Endpoint=sb://{bus.host};SharedAccessSignature={signature}"


async def test_only_active_messages_are_counted(client, bus):
    bus.queues["shop/orders"] = Entity(
        waiting=1, locked=2, deferred=4, scheduled=8, dead_lettered=16
    )

    metric = await client.metric(client.queue("Shop/Orders"))

    assert metric == 1 + 2 + 4  # Waiting, locked and deferred messages are active.
    assert bus.requests[0].startswith("GET /shop/orders?")


async def test_subscriptions_are_selected_by_name_or_by_regex(client, bus):
    bus.topics["events"] = {
        "audit": Entity(waiting=2),
        "audit-eu": Entity(waiting=3),
        "mail": Entity(waiting=9),
    }
    by_name = client.queue(None, topicName="events", subscriptionName="audit")
    by_regex = client.queue(None, topicName="events", subscriptionName="audit.*", useRegex="true")

    assert await client.metric(by_name) == 2
    assert await client.metric(by_regex) == 2 + 3


# The expected values are the sum, the maximum and the average (rounded down) of 0 to 249.
@pytest.mark.parametrize(("operation", "expected"), [(None, 31_125), ("max", 249), ("avg", 124)])
async def test_a_regex_covers_every_page_and_must_match_whole_names(
    client, bus, operation, expected
):
    bus.queues = {f"q{index}": Entity(waiting=index) for index in range(250)}
    bus.queues["xq1"] = Entity(waiting=999)
    bus.repeats_elements = True
    numbered_queues = client.queue(r"Q\d+", useRegex="true", operation=operation)
    other_queue = client.queue("xq.", useRegex="true")

    assert await client.metric(numbered_queues) == expected
    assert await client.metric(other_queue) == 999
    assert bus.request_count == 3  # Both triggers share one list, which has 100 queues a page.


async def test_a_regex_that_would_backtrack_for_ever_is_answered(client, bus, log):
    bus.queues["a" * 200 + "b"] = Entity(waiting=1)

    metric = await client.metric(client.queue("(a+)+", useRegex="true"))

    assert metric == 0
    assert log("decision")[0]["notes"] == ["the regular expression matches no name"]


async def test_a_list_with_too_many_pages_is_refused(client, bus, monkeypatch):
    monkeypatch.setattr(service_bus, "MAX_PAGES", 2)
    bus.queues = {f"q{index}": Entity() for index in range(500)}

    code, _ = await client.error(client.queue(".*", useRegex="true"))

    assert code == "RESOURCE_EXHAUSTED"
    assert bus.request_count == 2


@pytest.mark.parametrize(
    ("status", "expected", "expects_note"),
    [("Disabled", 0, True), ("ReceiveDisabled", 0, True), ("SendDisabled", 4, False)],
)
async def test_a_queue_that_workers_cannot_receive_from_counts_0_with_a_note(
    client, bus, log, status, expected, expects_note
):
    bus.queues["orders"] = Entity(waiting=4, status=status)

    metric = await client.metric(client.queue())

    assert metric == expected
    has_note = f"is {status}, so no worker can receive" in str(log("decision"))
    assert has_note is expects_note


async def test_every_form_of_connection_string_reads_a_queue(client, bus):
    bus.queues["orders"] = Entity(waiting=1)
    with_key = bus.connection_string()
    with_signature = connection_with_signature(bus, bus.signature())

    for connection in (
        f"{with_key};\n",
        f"{with_key};EntityPath=Orders",
        with_signature,
        f"{with_signature};EntityPath=orders",
    ):
        assert await client.metric(client.queue(connectionFromEnv=connection)) == 1


@pytest.mark.parametrize("entity_path", ["events", "events/Subscriptions/audit"])
async def test_the_entity_path_may_name_the_topic_or_the_subscription(client, bus, entity_path):
    bus.topics["events"] = {"audit": Entity(waiting=2)}
    connection = f"{bus.connection_string()};EntityPath={entity_path}"
    trigger = client.queue(
        None, topicName="events", subscriptionName="audit", connectionFromEnv=connection
    )

    assert await client.metric(trigger) == 2


async def test_a_signature_expires_but_a_key_keeps_working(client, bus, clock):
    bus.queues["orders"] = Entity(waiting=1)
    valid_for_a_minute = connection_with_signature(bus, bus.signature(60))
    assert await client.metric(client.queue()) == 1

    # After two hours, the signature that the scaler made from the key has expired too.
    clock.time += 7200

    code, _ = await client.error(client.queue(connectionFromEnv=valid_for_a_minute))
    assert code == "UNAUTHENTICATED"
    assert await client.metric(client.queue()) == 1


async def test_the_key_of_one_queue_reads_that_queue_and_no_other(client, bus):
    bus.queues = {"orders": Entity(waiting=1), "mail": Entity(waiting=1)}
    key_of_orders = bus.connection_string("own")

    metric = await client.metric(client.queue("orders", connectionFromEnv=key_of_orders))
    code, message = await client.error(client.queue("mail", connectionFromEnv=key_of_orders))

    assert metric == 1
    assert code == "UNAUTHENTICATED"
    assert "role Azure Service Bus Data Owner" in message
    assert "firewall" in message


async def test_a_connection_string_of_the_emulator_gets_an_error_that_says_so(client, pipelines):
    # The Azure Pipelines stand-in plays the emulator here, because both speak plain HTTP.
    connection = (
        f"Endpoint=sb://127.0.0.1:{pipelines.port};SharedAccessKeyName=RootManageSharedAccessKey;"
        "SharedAccessKey=SAS_KEY_VALUE;UseDevelopmentEmulator=true;"
    )

    code, message = await client.error(client.queue(connectionFromEnv=connection))

    assert code == "FAILED_PRECONDITION"
    assert "for the Service Bus emulator" in message
