"""From a trigger to its reading: find the credential, then ask the client that holds it."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import NamedTuple, TypeAlias

from msgspec.structs import replace

from scaler.clock import Clock
from scaler.config.access import BusAccess, PipelinesAccess, Secret, organization_of
from scaler.config.bus_trigger import BusSource
from scaler.config.credentials import (
    Grant,
    connection_access,
    granted_access,
    no_credential,
    own_access,
)
from scaler.config.file import Config
from scaler.config.keys import Signature
from scaler.config.pipelines_trigger import PipelinesSource
from scaler.config.trigger import Trigger
from scaler.failure import ErrorKind, Failure
from scaler.plan.reading import PoolId, Reading
from scaler.plan.scaled_job import Key
from scaler.sources.azure import Azure
from scaler.sources.pipelines import Organization
from scaler.sources.shared import Caller, Freshness, Shared

_FILES = Freshness(refresh=1, retry=1, max_stale=30)
_NO_GRANT = Grant()

Access: TypeAlias = BusAccess | PipelinesAccess


class TriggerId(NamedTuple):
    key: Key
    signature: Signature


class Reader:
    def __init__(
        self,
        clock: Clock,
        config: Config,
        azure: Azure,
        grants: Callable[[TriggerId], Awaitable[Grant]] | None,
    ) -> None:
        """`grants` resolves a trigger's `authenticationRef`."""
        self._config = config
        self._grants = grants
        self._files = Shared(clock, _FILES, "the file system", _read_secret)
        self.azure = azure

    async def read(
        self, whose: TriggerId, trigger: Trigger, caller: Caller | None = None
    ) -> Reading:
        """With the first credential that works."""
        failures: list[Failure] = []
        for access in await self.accesses(whose, trigger):
            if isinstance(access, Failure):
                failures.append(access)
                continue
            try:
                backlog = await self._read(whose, trigger, access, caller)
            except Failure as failure:
                failures.append(failure.copy())
                continue
            if not failures:
                return backlog
            note = f"its FromEnv credential stands in for its authenticationRef: {failures[0]}"
            return replace(backlog, notes=(*backlog.notes, note))
        why = "\nits FromEnv credential fails too: ".join(dict.fromkeys(map(str, failures)))
        raise Failure(failures[0].kind, why)

    async def organization(
        self, whose: TriggerId, trigger: Trigger, pool: PoolId
    ) -> Organization | None:
        """The pool's, with a credential for changing agents, if the trigger reads this pool."""
        if not isinstance(source := trigger.source, PipelinesSource):
            return None
        failure = None
        # A FromEnv token comes first here: agents register with it, so it may change them.
        for access in reversed(await self.accesses(whose, trigger)):
            if isinstance(access, Failure):
                failure = access
            elif (
                isinstance(access, PipelinesAccess)
                and organization_of(access.url) == pool.organization
            ):
                organization = self.azure.organization(access)
                try:
                    return (
                        organization
                        if await organization.find(source.pool_as_typed) == pool
                        else None
                    )
                except Failure as refusal:
                    failure = refusal
        if failure:
            raise failure.copy()
        return None

    async def accesses(self, whose: TriggerId, trigger: Trigger) -> list[Access | Failure]:
        """At least one, the preferred first. A `Failure` stands for one that cannot be made."""
        source = trigger.source
        if trigger.connection:
            connection = self._config.connections[trigger.connection]
            file = connection.credential
            content = (await self._files.get(file)).value if isinstance(file, Path) else None
            return [connection_access(source, connection, content)]
        try:
            grant = await self._grants(whose) if self._grants else _NO_GRANT
        except Failure as failure:
            grant = Grant(gap=failure.copy())
        found: list[Access | Failure | None] = []
        for make, otherwise in ((granted_access, grant.gap), (own_access, None)):
            try:
                found.append(make(source, grant, self._config.allowed_hosts) or otherwise)
            except Failure as failure:
                found.append(failure.copy())
        return [each for each in found if each] or [no_credential(source)]

    async def _read(
        self, whose: TriggerId, trigger: Trigger, access: Access, caller: Caller | None
    ) -> Reading:
        match trigger.source, access:
            case PipelinesSource(pool_as_typed=pool), PipelinesAccess() as pipelines:
                reading = await self.azure.organization(pipelines).read(pool, caller)
                why = reading.stale_because
                return replace(reading.value, stale_because=why) if why else reading.value
            case BusSource() as source, BusAccess() as bus:
                return await self.azure.namespace(bus).read(source, whose, caller)
        raise TypeError("the access does not belong to the source")


async def _read_secret(path: Path) -> Secret:
    try:
        return Secret(await asyncio.to_thread(path.read_text, "utf-8-sig", "replace"))
    except OSError as error:
        # Not the path: people paste the secret itself there.
        why = (
            f"connectionRef: the file that the config names for it cannot be read: {error.strerror}"
        )
        raise Failure(ErrorKind.UNAVAILABLE, why) from None
