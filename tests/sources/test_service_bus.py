import pytest

from scaler.sources import service_bus
from tests.simulation.stand_ins.service_bus import Entity


async def test_the_count_is_of_active_messages(client, bus):
    bus.queues["shop/orders"] = Entity(
        waiting=1, locked=2, deferred=4, scheduled=8, dead_lettered=16
    )
    assert await client.metric(client.queue("Shop/Orders")) == 7
    assert bus.requests[0].startswith("GET /shop/orders?")


async def test_a_subscription_by_name_or_by_regex(client, bus):
    bus.topics["events"] = {
        "audit": Entity(waiting=2),
        "audit-eu": Entity(waiting=3),
        "mail": Entity(waiting=9),
    }
    assert (
        await client.metric(client.queue(None, topicName="events", subscriptionName="audit")) == 2
    )
    assert (
        await client.metric(
            client.queue(None, topicName="events", subscriptionName="audit.*", useRegex="true")
        )
        == 5
    )


@pytest.mark.parametrize(("operation", "expected"), [(None, 31_125), ("max", 249), ("avg", 124)])
async def test_a_regex_covers_every_page_and_whole_names(client, bus, operation, expected):
    bus.queues = {f"q{n}": Entity(waiting=n) for n in range(250)} | {"xq1": Entity(waiting=999)}
    bus.repeats_elements = True
    assert (
        await client.metric(client.queue(r"Q\d+", useRegex="true", operation=operation)) == expected
    )
    assert await client.metric(client.queue("xq.", useRegex="true")) == 999
    assert bus.request_count == 3


async def test_a_regex_that_would_backtrack_for_ever_is_answered(client, bus, log):
    bus.queues["a" * 200 + "b"] = Entity(waiting=1)
    assert await client.metric(client.queue("(a+)+", useRegex="true")) == 0
    assert log("decision")[0]["notes"] == ["the regular expression matches no name"]


async def test_a_list_past_the_page_limit_is_refused(client, bus, monkeypatch):
    monkeypatch.setattr(service_bus, "MAX_PAGES", 2)
    bus.queues = {f"q{n}": Entity() for n in range(500)}
    assert (await client.error(client.queue(".*", useRegex="true")))[0] == "RESOURCE_EXHAUSTED"
    assert bus.request_count == 2


@pytest.mark.parametrize(
    ("status", "expected"), [("Disabled", 0), ("ReceiveDisabled", 0), ("SendDisabled", 4)]
)
async def test_an_entity_that_cannot_be_received_from_gives_0_and_a_reason(
    client, bus, log, status, expected
):
    bus.queues["orders"] = Entity(waiting=4, status=status)
    assert await client.metric(client.queue()) == expected
    assert (f"is {status}, so no worker can receive" in str(log("decision"))) is (expected == 0)


async def test_every_form_of_connection_string(client, bus):
    bus.queues["orders"] = Entity(waiting=1)
    bus.topics["events"] = {"audit": Entity(waiting=2)}
    key, signed = (
        bus.connection_string(),
        f"Endpoint=sb://{bus.host};SharedAccessSignature={bus.signature()}",
    )
    for form in (f"{key};\n", f"{key};EntityPath=Orders", signed, f"{signed};EntityPath=orders"):
        assert await client.metric(client.queue(connectionFromEnv=form)) == 1
    for path in ("events", "events/Subscriptions/audit"):
        keys = {
            "topicName": "events",
            "subscriptionName": "audit",
            "connectionFromEnv": f"{key};EntityPath={path}",
        }
        assert await client.metric(client.queue(None, **keys)) == 2


async def test_an_expired_signature_is_refused_while_a_key_signs_anew(client, bus, clock):
    bus.queues["orders"] = Entity(waiting=1)
    signed = f"Endpoint=sb://{bus.host};SharedAccessSignature={bus.signature(60)}"
    assert await client.metric(client.queue()) == 1
    clock.time += 7200
    assert (await client.error(client.queue(connectionFromEnv=signed)))[0] == "UNAUTHENTICATED"
    assert await client.metric(client.queue()) == 1


async def test_an_entitys_own_key_reads_that_entity_and_no_other(client, bus):
    bus.queues = {"orders": Entity(waiting=1), "mail": Entity(waiting=1)}
    own = {"connectionFromEnv": bus.connection_string("own")}
    assert await client.metric(client.queue(**own)) == 1
    code, message = await client.error(client.queue("mail", **own))
    assert code == "UNAUTHENTICATED"
    assert "role Azure Service Bus Data Owner" in message and "firewall" in message


async def test_the_emulators_connection_string_is_named(client, pipelines):
    """The Pipelines stand-in speaks plain HTTP, as the emulator does."""
    text = (
        f"Endpoint=sb://127.0.0.1:{pipelines.port};SharedAccessKeyName=RootManageSharedAccessKey;"
        "SharedAccessKey=SAS_KEY_VALUE;UseDevelopmentEmulator=true;"
    )
    code, message = await client.error(client.queue(connectionFromEnv=text))
    assert (code, "for the Service Bus emulator" in message) == ("FAILED_PRECONDITION", True)
