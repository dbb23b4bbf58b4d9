"""This module keeps one `Organization` or `Namespace` for each address and credential.

Triggers share readings only if both their address and their credential are equal. A trigger with a
wrong credential therefore never gets a reading that another trigger's credential fetched. Clients
that no trigger has used for a while are closed.
"""

from scaler.clock import Clock
from scaler.config.access import BusAccess, PipelinesAccess, canonical_organization_url
from scaler.expiring_cache import ExpiringCache
from scaler.sources.agents import Pods
from scaler.sources.clients import Clients
from scaler.sources.namespace import Namespace
from scaler.sources.pipelines import Organization
from scaler.sources.shared import Freshness


class Azure:
    """The Azure DevOps organizations and Service Bus namespaces that triggers currently read.

    `pods` is None when the scaler has no access to the cluster. No agents are listed in that case.
    """

    def __init__(
        self, clock: Clock, freshness: Freshness, clients: Clients, pods: Pods | None
    ) -> None:
        self._clock = clock
        self._freshness = freshness
        self._clients = clients
        self._pods = pods
        self.organizations: ExpiringCache[PipelinesAccess, Organization] = ExpiringCache(clock)
        self.namespaces: ExpiringCache[BusAccess, Namespace] = ExpiringCache(clock)

    def organization(self, access: PipelinesAccess) -> Organization:
        return self.organizations.get_or_create(access, self._new_organization)

    def namespace(self, access: BusAccess) -> Namespace:
        return self.namespaces.get_or_create(access, self._new_namespace)

    async def sweep(self) -> None:
        """Drop the readings and close the clients that have gone unused."""
        for service in self._services():
            service.sweep()
        unused = self.organizations.remove_unused(_must_be_kept) + self.namespaces.remove_unused(
            _must_be_kept
        )
        for service in unused:
            await service.close()

    async def close(self) -> None:
        for service in self._services():
            await service.close()

    def _new_organization(self, access: PipelinesAccess) -> Organization:
        client = self._clients.pools(access)
        name = canonical_organization_url(access.url)
        return Organization(name, client, self._clock, self._freshness, self._pods)

    def _new_namespace(self, access: BusAccess) -> Namespace:
        return Namespace(access.host, self._clients.bus(access), self._clock, self._freshness)

    def _services(self) -> list[Organization | Namespace]:
        return [*self.organizations, *self.namespaces]


def _must_be_kept(service: Organization | Namespace) -> bool:
    """Return whether dropping an unused organization or namespace would lose something.

    Its replacement would not know of a Retry-After that is still in force, and would not have a
    late reply that a trigger needs at its next poll.
    """
    return service.client.throttled or service.keeps_late_reply
