"""Lists an entity's sessions. Only AMQP can, so each listing has a connection of its own."""

import ssl
from typing import cast

from azure.core.credentials_async import AsyncTokenCredential
from azure.servicebus import exceptions
from azure.servicebus.aio import ServiceBusClient

from scaler.config.bus_trigger import Entities
from scaler.failure import ErrorKind, Failure
from scaler.sources.bus_credential import BusCredential
from scaler.sources.upstream import why_unreachable

MAX_SESSIONS = 2000
SILENCE = "Service Bus does not answer on port 5671 (AMQP), which may be blocked"


async def count_sessions(
    host: str, asked: Entities, credential: BusCredential, tls: ssl.SSLContext
) -> int:
    """Those with messages or with stored state."""
    name, ids, listed = asked.name or "", set(), 0
    try:
        async with ServiceBusClient(
            host, cast("AsyncTokenCredential", credential), retry_total=0, ssl_context=tls
        ) as sdk:
            # The client closes a listing's connection only while this variable keeps it alive.
            listing = (
                sdk.list_subscription_sessions(asked.topic, name)
                if asked.topic
                else sdk.list_queue_sessions(name)
            )
            async for session in listing:
                # Pages may repeat ids.
                ids.add(session)
                listed += 1
                if listed > MAX_SESSIONS:
                    raise Failure(ErrorKind.TOO_LARGE, f"there are more than {MAX_SESSIONS}")
    except exceptions.ServiceBusError as error:
        raise _failure(error) from None
    return len(ids)


def _failure(error: exceptions.ServiceBusError) -> Failure:
    """The SDK's own messages repeat what the peer sent, which can hold a token."""
    match error:
        case _ if isinstance(error.inner_exception, Failure):
            return error.inner_exception.copy()
        case exceptions.ServiceBusAuthenticationError() | exceptions.ServiceBusAuthorizationError():
            return Failure(
                ErrorKind.UNAUTHENTICATED,
                "Service Bus refused the credential over AMQP, where it needs the Listen right",
            )
        case exceptions.ServiceBusServerBusyError() | exceptions.ServiceBusQuotaExceededError():
            return Failure(ErrorKind.THROTTLED, "Service Bus is throttling")
        case exceptions.OperationTimeoutError():
            return Failure(ErrorKind.TIMEOUT, SILENCE)
        case exceptions.ServiceBusConnectionError():
            return Failure(
                ErrorKind.UNAVAILABLE,
                f"on port 5671 (AMQP), which may be blocked, {why_unreachable(error)}",
            )
    return Failure(
        ErrorKind.UNAVAILABLE, f"Service Bus rejected the listing ({type(error).__name__})"
    )
