"""Checks that the stand-in for Service Bus behaves as Azure does.

These tests use Microsoft's SDK and not the scaler, so that a mistake which the stand-in and the
scaler share cannot go unnoticed.
"""

import pytest
from azure.core.exceptions import ClientAuthenticationError, ResourceNotFoundError
from azure.servicebus.aio import ServiceBusClient
from azure.servicebus.aio.management import ServiceBusAdministrationClient
from azure.servicebus.exceptions import ServiceBusAuthenticationError

from tests.simulation.stand_ins.service_bus import Entity
from tests.support.trust import AUTHORITY


def administration_client(bus, policy="manage"):
    return ServiceBusAdministrationClient.from_connection_string(bus.connection_string(policy))


async def test_the_sdk_reads_the_counts_of_a_queue_whatever_the_case_of_its_name(bus):
    bus.queues["orders"] = Entity(waiting=7, scheduled=1)

    async with administration_client(bus) as sdk:
        queue = await sdk.get_queue_runtime_properties("ORDERS")

    assert queue.active_message_count == 7
    assert queue.total_message_count == 7 + 1


async def test_the_sdk_lists_more_queues_than_fit_on_a_page(bus):
    queue_count = 101  # A page holds 100.
    for index in range(queue_count):
        bus.queues[f"q{index}"] = Entity(waiting=index, scheduled=1)

    async with administration_client(bus) as sdk:
        queues = [queue async for queue in sdk.list_queues_runtime_properties()]

    assert len(queues) == queue_count


async def test_the_locked_messages_of_a_subscription_count_as_active(bus):
    bus.topics["events"] = {"audit": Entity(locked=2)}

    async with administration_client(bus) as sdk:
        subscription = await sdk.get_subscription_runtime_properties("events", "audit")

    assert subscription.active_message_count == 2


async def test_the_sdk_recognizes_a_missing_queue(bus):
    async with administration_client(bus) as sdk:
        with pytest.raises(ResourceNotFoundError):
            await sdk.get_queue("gone")


async def test_a_key_without_the_manage_right_is_refused(bus):
    bus.queues["orders"] = Entity()

    async with administration_client(bus, "listen") as sdk:
        with pytest.raises(ClientAuthenticationError):
            await sdk.get_queue("orders")


async def test_the_key_of_one_queue_is_refused_when_it_signs_for_the_namespace(bus):
    bus.queues["orders"] = Entity()

    # The SDK's administration client always signs for the whole namespace.
    async with administration_client(bus, "own") as sdk:
        with pytest.raises(ClientAuthenticationError):
            await sdk.get_queue("orders")


async def test_the_key_of_one_queue_lists_the_sessions_of_that_queue_only(bus, amqp):
    bus.queues["orders"] = Entity(sessions={"a": 1})
    bus.queues["mail"] = Entity(sessions={})
    key_of_orders = bus.connection_string("own")
    options = {"retry_total": 0, "connection_verify": str(AUTHORITY.cert)}

    async with ServiceBusClient.from_connection_string(key_of_orders, **options) as sdk:
        sessions = [session async for session in sdk.list_queue_sessions("orders")]
        with pytest.raises(ServiceBusAuthenticationError):
            await anext(sdk.list_queue_sessions("mail"))

    assert sessions == ["a"]
