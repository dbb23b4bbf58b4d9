"""The clients for Azure: one for each address and credential, so that no two share a reading."""

import ssl
from collections.abc import Callable

from scaler.clock import Clock
from scaler.config.access import BusAccess, PipelinesAccess
from scaler.recent import Recent
from scaler.sources.pipelines import Organization
from scaler.sources.service_bus import Namespace
from scaler.sources.shared import Freshness
from scaler.sources.upstream import Traffic


class Azure:
    def __init__(
        self,
        clock: Clock,
        freshness: Freshness,
        traffic: Traffic,
        needs_host: Callable[[str], bool],
    ) -> None:
        self._parts = (clock, freshness, traffic, ssl.create_default_context())
        self._needs_host = needs_host
        self.organizations: Recent[PipelinesAccess, Organization] = Recent(clock)
        self.namespaces: Recent[BusAccess, Namespace] = Recent(clock)

    def organization(self, access: PipelinesAccess) -> Organization:
        return self.organizations.use(
            access, lambda _: Organization(access, *self._parts, self._needs_host)
        )

    def namespace(self, access: BusAccess) -> Namespace:
        return self.namespaces.use(access, lambda _: Namespace(access, *self._parts))

    async def sweep(self) -> None:
        for client in self._clients():
            client.sweep()
        for unused in self.organizations.sweep(_must_wait) + self.namespaces.sweep(_must_wait):
            await unused.close()

    async def close(self) -> None:
        for client in self._clients():
            await client.close()

    def _clients(self) -> list[Organization | Namespace]:
        return [*self.organizations, *self.namespaces]


def _must_wait(client: Organization | Namespace) -> bool:
    """A new client would not know of the Retry-After."""
    return client.upstream.throttled
