"""From a call to its reading: find the credential, then ask the client that holds it."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeAlias

from scaler.clock import Clock
from scaler.config.access import BusAccess, PipelinesAccess, Secret
from scaler.config.bus_trigger import BusSource
from scaler.config.credentials import Grant, connection_access, is_self_contained, trigger_access
from scaler.config.file import Config
from scaler.config.pipelines_trigger import PipelinesSource
from scaler.control.calls import Call, Work
from scaler.failure import Cause, Failure
from scaler.sources.atom import count_messages
from scaler.sources.azure import Azure
from scaler.sources.pools import Pools
from scaler.sources.shared import Freshness, Reading, Shared

Granter: TypeAlias = Callable[[Call], Awaitable[Grant]]

_FILES = Freshness(refresh=1, retry=1, max_stale=30)


class Reader:
    def __init__(self, clock: Clock, config: Config, azure: Azure) -> None:
        self._config = config
        self.azure = azure
        self._files = Shared(clock, _FILES, "the file system", _read_secret)

    async def read(self, call: Call, granter: Granter | None) -> Work:
        work = await self._read(call, granter)
        call.read_at = work.at
        return work

    async def _read(self, call: Call, granter: Granter | None) -> Work:
        source = call.trigger.source
        match source, call.access or await self._access(call, granter):
            case PipelinesSource(pool=pool), PipelinesAccess() as access:
                return await self.azure.organization(access).read(pool, call.read_at)
            case BusSource() as bus, BusAccess() as access:
                reading = await self.azure.namespace(access).readings.get(
                    bus.entities, call.read_at
                )
                return Reading(
                    count_messages(reading.value, bus), reading.at, reading.stale_because
                )
        raise TypeError("the access does not belong to the source")

    async def pools(self, call: Call, granter: Granter | None) -> Pools:
        access = call.access or await self._access(call, granter)
        if not isinstance(access, PipelinesAccess):
            raise TypeError("a Service Bus trigger has no pools")
        return self.azure.organization(access).pools

    async def _access(self, call: Call, granter: Granter | None) -> BusAccess | PipelinesAccess:
        trigger, hosts = call.trigger, self._config.allowed_hosts
        if trigger.connection:
            connection = self._config.connections[trigger.connection]
            file = connection.credential
            content = (await self._files.get(file)).value if isinstance(file, Path) else None
            return connection_access(trigger.source, connection, content)
        if is_self_contained(trigger.source):
            call.access = trigger_access(trigger.source, Grant(), hosts)
            return call.access
        return trigger_access(trigger.source, await granter(call) if granter else Grant(), hosts)


async def _read_secret(path: Path) -> Secret:
    try:
        return Secret(await asyncio.to_thread(path.read_text, "utf-8-sig", "replace"))
    except OSError as error:
        # Not the path: people paste the secret itself there.
        why = (
            f"connectionRef: the file that the config names for it cannot be read: {error.strerror}"
        )
        raise Failure(Cause.UNAVAILABLE, why) from None
