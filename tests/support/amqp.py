"""This module is the AMQP side of the Service Bus stand-in, which lists sessions.

The protocol is handled by Apache Qpid Proton's engine behind an asyncio server, so the real SDK
talks to an independent implementation of AMQP. A client first sends its token to the node `$cbs`,
and then asks the entity's `$management` node for pages of session ids.
"""

import asyncio
import contextlib
import fcntl
import os
import tempfile
from pathlib import Path
from unittest import mock
from urllib.parse import urlsplit

from proton import UNDESCRIBED, Array, Collector, Connection, Data, Event, Message, Transport, int32

PORT = 5671
"""The SDK cannot use another port, so tests that run in parallel take turns through a file lock."""
_LIST_SESSIONS = "com.microsoft:get-message-sessions"
_TOKEN_NODE = "$cbs"

_SDK_MODULES_THAT_SLEEP = (
    "azure.servicebus.aio._session_browser_async",
    "azure.servicebus._pyamqp.aio._client_async",
)
_SDK_SPEEDUP = 20


class AmqpPeer:
    """Serves the sessions of the stand-in `bus`. Tests set its faults and read its counters."""

    def __init__(self, bus, tls):
        self.bus = bus
        self._tls = tls

        self.throttles = False
        self.refuses_tokens = False
        self.repeats_ids = False
        self.stalls_at = None
        """The step from which the peer stops answering: "greeting", "token" or "page"."""

        self.total_connections = 0
        self.open_connections = 0
        self.stalled_connections = 0
        self.pages_served = 0

    async def __aenter__(self):
        lock_path = Path(tempfile.gettempdir(), f"keda-azure-scaler-{PORT}.lock")
        self._lock_file = os.open(lock_path, os.O_CREAT)
        await asyncio.to_thread(fcntl.flock, self._lock_file, fcntl.LOCK_EX)
        self._server = await asyncio.start_server(
            self._serve, "127.0.0.1", PORT, ssl=self._tls, backlog=1024
        )
        self._sdk_patches = _shorten_sdk_sleeps()
        return self

    async def __aexit__(self, *_):
        self._sdk_patches.close()
        self.close_port()
        os.close(self._lock_file)

    def close_port(self):
        self._server.close()

    def stall_if_at(self, step):
        """Return whether a connection must get no answer at this step, and count it if so."""
        if self.stalls_at != step:
            return False
        self.stalled_connections += 1
        return True

    async def _serve(self, reader, writer):
        self.total_connections += 1
        self.open_connections += 1
        connection = None if self.stall_if_at("greeting") else _AmqpConnection(self)
        try:
            with contextlib.suppress(OSError):
                while data := await reader.read(4096):
                    if connection is not None:
                        writer.write(connection.answer(data))
        finally:
            self.open_connections -= 1
            writer.close()


def _shorten_sdk_sleeps():
    """Make the SDK's AMQP client in this process sleep less, until the result is closed.

    The SDK sleeps 50 ms between the steps of its handshake. When it closes a connection, it also
    waits for a keep-alive task that sleeps for 1 s. The fake clock does not reach these sleeps, so
    every list of sessions would take a real second.
    """
    patches = contextlib.ExitStack()
    for module in _SDK_MODULES_THAT_SLEEP:
        patches.enter_context(mock.patch(f"{module}.asyncio", _AsyncioWithShortSleeps()))
    return patches


class _AsyncioWithShortSleeps:
    def __getattr__(self, name):
        return getattr(asyncio, name)

    async def sleep(self, seconds):
        await asyncio.sleep(seconds / _SDK_SPEEDUP)


class _AmqpConnection:
    """The protocol state of one client's connection."""

    def __init__(self, peer):
        self._peer = peer
        self._authorized_paths = set()
        self._reply_links = {}
        """The links on which replies are sent, by the address of their node."""
        self._events = Collector()
        self._connection = Connection()
        self._connection.collect(self._events)
        self._transport = Transport(Transport.SERVER)
        self._transport.sasl().allowed_mechs("ANONYMOUS")
        self._transport.bind(self._connection)

    def answer(self, data):
        """Process bytes from the client, and return the bytes to send back."""
        if self._transport.capacity() > 0:
            self._transport.push(data)

        while event := self._events.peek():
            self._handle(event)
            self._events.pop()

        output = b""
        while (size := self._transport.pending()) > 0:
            output += self._transport.peek(size)
            self._transport.pop(size)
        return output

    def _handle(self, event):
        match event.type:
            case Event.CONNECTION_REMOTE_OPEN | Event.SESSION_REMOTE_OPEN:
                event.context.open()
            case (
                Event.CONNECTION_REMOTE_CLOSE | Event.SESSION_REMOTE_CLOSE | Event.LINK_REMOTE_CLOSE
            ):
                event.context.close()
            case Event.LINK_REMOTE_OPEN:
                self._open_link(event.link)
            case Event.DELIVERY if event.link.is_receiver and event.delivery.readable:
                self._answer_request(event.link, event.delivery)

    def _open_link(self, link):
        link.source.copy(link.remote_source)
        link.target.copy(link.remote_target)
        link.open()
        if link.is_sender:
            self._reply_links[link.source.address] = link
        else:
            # The client may send only as many requests as it has been given credit for.
            link.flow(1000)

    def _answer_request(self, link, delivery):
        request = Message()
        is_complete = request.recv(link)
        if not is_complete:
            return
        delivery.update(delivery.ACCEPTED)
        delivery.settle()

        node = link.target.address
        if node == _TOKEN_NODE:
            if self._peer.stall_if_at("token"):
                return
            reply = self._check_token(request)
        else:
            if self._peer.stall_if_at("page"):
                return
            reply = self._list_sessions(request, node)
        reply.correlation_id = request.id
        reply.send(self._reply_links[node])

    def _check_token(self, request):
        token = request.body
        path = urlsplit(request.properties["name"]).path
        header = token if token.startswith("SharedAccessSignature ") else f"Bearer {token}"
        if self._peer.refuses_tokens or not self._peer.bus.allows(header, path, "Listen"):
            # The refusal repeats the token, so that tests can check that the scaler never shows it.
            return Message(properties={"status-code": int32(401), "status-description": token})
        self._authorized_paths.add(path.strip("/").lower())
        return Message(properties={"status-code": int32(202), "status-description": "Accepted"})

    def _list_sessions(self, request, node):
        path = node.removesuffix("/$management").lower()
        entity = self._entity_at(path)
        if path not in self._authorized_paths:
            return _management_reply(401, "amqp:unauthorized-access")
        if entity is None:
            return _management_reply(404, "amqp:not-found")
        if request.properties["operation"] != _LIST_SESSIONS or entity.sessions is None:
            return _management_reply(400, "amqp:not-allowed")
        if self._peer.throttles:
            return _management_reply(503, "com.microsoft:server-busy")

        self._peer.pages_served += 1
        copies = 2 if self._peer.repeats_ids else 1
        session_ids = [session_id for session_id in entity.sessions for _ in range(copies)]
        skip = request.body["skip"]
        page = session_ids[skip : skip + request.body["top"]]
        if not page:
            return _management_reply(204)
        body = {
            "skip": int32(skip + len(page)),
            "sessions-ids": Array(UNDESCRIBED, Data.STRING, *page),
        }
        return _management_reply(200, body=body)

    def _entity_at(self, path):
        bus = self._peer.bus
        topic, _, subscription = path.partition("/subscriptions/")
        if subscription:
            return bus.topics.get(topic, {}).get(subscription)
        return bus.queues.get(path)


def _management_reply(status, condition=None, body=None):
    properties = {"statusCode": int32(status), "statusDescription": "", "errorCondition": condition}
    return Message(body, properties=properties)
