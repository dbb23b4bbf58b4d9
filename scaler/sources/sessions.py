"""This module counts the sessions of a Service Bus queue or subscription.

The management API, which gives the message counts, cannot list sessions. Only AMQP can, so each
count opens an AMQP connection on port 5671 and closes it again.
"""

import ssl
from typing import cast

from azure.core.credentials_async import AsyncTokenCredential
from azure.servicebus import exceptions
from azure.servicebus.aio import ServiceBusClient

from scaler.config.bus_trigger import Entities
from scaler.failure import ErrorKind, Failure
from scaler.sources.bus_credential import BusCredential
from scaler.sources.upstream import describe_connection_error

MAX_SESSIONS = 2000
AMQP_TIMEOUT_MESSAGE = "Service Bus does not answer on port 5671 (AMQP), which may be blocked"


async def count_sessions(
    host: str, requested: Entities, credential: BusCredential, tls: ssl.SSLContext
) -> int:
    """Return the number of sessions that have messages or stored state, or raise Failure."""
    name = requested.name or ""
    # Pages may repeat ids, so the distinct ids and the listed rows are counted separately.
    session_ids = set()
    row_count = 0
    try:
        async with ServiceBusClient(
            host, cast("AsyncTokenCredential", credential), retry_total=0, ssl_context=tls
        ) as sdk:
            # The SDK's client holds only a weak reference to a listing. It closes the listing's
            # connection on exit only because this variable keeps the listing alive until then.
            if requested.topic:
                listing = sdk.list_subscription_sessions(requested.topic, name)
            else:
                listing = sdk.list_queue_sessions(name)

            async for session_id in listing:
                session_ids.add(session_id)
                row_count += 1
                if row_count > MAX_SESSIONS:
                    raise Failure(
                        ErrorKind.TOO_LARGE, f"there are more than {MAX_SESSIONS} sessions"
                    )
    except exceptions.ServiceBusError as error:
        raise _failure_from(error) from None
    return len(session_ids)


def _failure_from(error: exceptions.ServiceBusError) -> Failure:
    """Describe an error of the SDK without its message, which can repeat a token."""
    # The SDK wraps a Failure that the credential raised while it fetched a token.
    if isinstance(error.inner_exception, Failure):
        return error.inner_exception.copy()

    match error:
        case exceptions.ServiceBusAuthenticationError() | exceptions.ServiceBusAuthorizationError():
            return Failure(
                ErrorKind.UNAUTHENTICATED,
                "Service Bus refused the credential over AMQP, where it needs the Listen right",
            )
        case exceptions.ServiceBusServerBusyError() | exceptions.ServiceBusQuotaExceededError():
            return Failure(ErrorKind.THROTTLED, "Service Bus is throttling")
        case exceptions.OperationTimeoutError():
            return Failure(ErrorKind.TIMEOUT, AMQP_TIMEOUT_MESSAGE)
        case exceptions.ServiceBusConnectionError():
            return Failure(
                ErrorKind.UNAVAILABLE,
                "Service Bus cannot be reached on port 5671 (AMQP), which may be blocked: "
                f"{describe_connection_error(error)}",
            )
        case _:
            return Failure(
                ErrorKind.UNAVAILABLE,
                f"Service Bus rejected the request to list sessions ({type(error).__name__})",
            )
