"""Gets the reading for a trigger: it finds the credential, and asks the Azure client that has it.

A trigger's credential comes from a connection in the config file, from its `authenticationRef`, or
from a `FromEnv` key. A trigger may have both of the last two. The `authenticationRef` is then tried
first, and the `FromEnv` credential stands in if that fails.
"""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import NamedTuple, TypeAlias

from msgspec.structs import replace

from scaler.clock import Clock
from scaler.config.access import BusAccess, PipelinesAccess, SecretBytes, canonical_organization_url
from scaler.config.bus_trigger import BusSource
from scaler.config.credentials import (
    AuthenticationValues,
    access_from_authentication,
    access_from_connection,
    access_from_env,
    no_credential,
    replaced_value_notes,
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
from scaler.sources.shared import Caller, Freshness, SharedFetcher

_SECRET_FILES = Freshness(refresh_seconds=1, retry_seconds=1, max_stale_seconds=30)
_NO_GRANT = AuthenticationValues()

Access: TypeAlias = BusAccess | PipelinesAccess
"""An address in Azure, together with the credential for it."""


class TriggerId(NamedTuple):
    key: Key
    """The ScaledJob or ScaledObject that has the trigger."""
    signature: Signature
    """The trigger's metadata without its `FromEnv` keys, which is the same in a call and a spec."""


class Reader:
    def __init__(
        self,
        clock: Clock,
        config: Config,
        azure: Azure,
        resolve_authentication: Callable[[TriggerId], Awaitable[AuthenticationValues]] | None,
    ) -> None:
        """`resolve_authentication` is None if the server may not follow an `authenticationRef`."""
        self._config = config
        self._resolve_authentication = resolve_authentication
        self._secret_files = SharedFetcher(clock, _SECRET_FILES, "the file system", _read_secret)
        self.azure = azure

    async def read(
        self, trigger_id: TriggerId, trigger: Trigger, caller: Caller | None = None
    ) -> Reading:
        """Read the trigger's pool or queue with the first of its credentials that works."""
        grant = await self._grant(trigger_id, trigger)
        notes = replaced_value_notes(trigger.source, grant)
        failures: list[Failure] = []
        for access in await self._accesses_with(grant, trigger):
            if isinstance(access, Failure):
                failures.append(access)
                continue
            try:
                reading = await self._read_with(access, trigger_id, trigger, caller)
            except Failure as failure:
                failures.append(failure.copy())
                continue
            if failures:
                note = f"its FromEnv credential stands in for its authenticationRef: {failures[0]}"
                notes.append(note)
            if not notes:
                return reading
            return replace(reading, notes=(*reading.notes, *notes))

        different_messages = dict.fromkeys(failure.message for failure in failures)
        message = "\nits FromEnv credential fails too: ".join(different_messages)
        raise Failure(failures[0].kind, "\n".join([message, *notes]))

    async def organization(
        self, trigger_id: TriggerId, trigger: Trigger, pool: PoolId
    ) -> Organization | None:
        """Return a client for changing the pool's agents, or None if the trigger reads elsewhere."""
        source = trigger.source
        if not isinstance(source, PipelinesSource):
            return None

        # Here the FromEnv token comes first. Agents register with it, so it may change them.
        last_failure = None
        for access in reversed(await self.accesses(trigger_id, trigger)):
            if isinstance(access, Failure):
                last_failure = access
                continue
            if (
                isinstance(access, BusAccess)
                or canonical_organization_url(access.url) != pool.organization
            ):
                continue
            organization = self.azure.organization(access)
            try:
                pool_of_trigger = await organization.find(source.pool_as_typed)
            except Failure as failure:
                last_failure = failure
                continue
            return organization if pool_of_trigger == pool else None

        if last_failure:
            raise last_failure.copy()
        return None

    async def accesses(self, trigger_id: TriggerId, trigger: Trigger) -> list[Access | Failure]:
        """Return the trigger's credentials, the preferred one first. The list is never empty.

        A `Failure` stands for a credential that the trigger names but that cannot be used.
        """
        grant = await self._grant(trigger_id, trigger)
        return await self._accesses_with(grant, trigger)

    async def _accesses_with(
        self, grant: AuthenticationValues, trigger: Trigger
    ) -> list[Access | Failure]:
        source = trigger.source
        if trigger.connection:
            connection = self._config.connections[trigger.connection]
            path = connection.credential_file
            content = (await self._secret_files.get(path)).value if path else None
            return [access_from_connection(source, connection, content)]

        hosts = self._config.allowed_hosts
        from_reference = (
            _or_failure(lambda: access_from_authentication(source, grant, hosts))
            or grant.read_error
        )
        from_environment = _or_failure(lambda: access_from_env(source, grant, hosts))
        accesses = [access for access in (from_reference, from_environment) if access]
        return accesses or [no_credential(source)]

    async def _grant(self, trigger_id: TriggerId, trigger: Trigger) -> AuthenticationValues:
        if trigger.connection or self._resolve_authentication is None:
            return _NO_GRANT
        try:
            return await self._resolve_authentication(trigger_id)
        except Failure as failure:
            return AuthenticationValues(read_error=failure.copy())

    async def _read_with(
        self, access: Access, trigger_id: TriggerId, trigger: Trigger, caller: Caller | None
    ) -> Reading:
        source = trigger.source
        if isinstance(source, BusSource) and isinstance(access, BusAccess):
            return await self.azure.namespace(access).read(source, trigger_id, caller)
        if isinstance(source, PipelinesSource) and isinstance(access, PipelinesAccess):
            fetched = await self.azure.organization(access).read(source.pool_as_typed, caller)
            if fetched.stale_because:
                return replace(fetched.value, stale_because=fetched.stale_because)
            return fetched.value
        raise TypeError("the access does not belong to the source")


def _or_failure(make_access: Callable[[], Access | None]) -> Access | Failure | None:
    try:
        return make_access()
    except Failure as failure:
        return failure.copy()


async def _read_secret(path: Path) -> SecretBytes:
    try:
        return SecretBytes(await asyncio.to_thread(path.read_bytes))
    except OSError as error:
        # The message leaves out the path, because people paste the secret itself there.
        message = (
            f"connectionRef: the file that the config names for it cannot be read: {error.strerror}"
        )
        raise Failure(ErrorKind.UNAVAILABLE, message) from None
