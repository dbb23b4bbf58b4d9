"""Finds the ScaledJobs that have to be planned together.

Two ScaledJobs affect each other if they share a pool, a queue, a budget or an organization's parallel
jobs. This carries over: if A shares a pool with B, and B shares a budget with C, then A, B and C are
one group. A group that is larger than necessary costs some time, but gives the same answers.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import TypeAlias

from scaler.config.pipelines_trigger import PipelinesSource
from scaler.control.record import ScaledJobRecord
from scaler.plan.policy import Policy, budget_of
from scaler.plan.reading import PoolId, Reading
from scaler.plan.scaled_job import Key

Link: TypeAlias = Hashable
"""Stands for something that ScaledJobs can share, such as a pool's name or a budget."""


class Groups:
    def __init__(self, policy: Policy) -> None:
        self._limited_organizations = policy.organizations
        self._links_of: dict[Key, set[Link]] = {}
        self._users_of: dict[Link, set[Key]] = defaultdict(set)

    def group_of(self, key: Key) -> list[Key]:
        """Return the ScaledJob and all others that it is linked to, directly or through others."""
        members = {key}
        links_to_follow = set(self._links_of[key])
        known_links = set(links_to_follow)
        while links_to_follow:
            for member in self._users_of[links_to_follow.pop()] - members:
                members.add(member)
                links_to_follow |= self._links_of[member] - known_links
                known_links |= self._links_of[member]
        return sorted(members)

    def update(self, record: ScaledJobRecord) -> set[Key]:
        """Work out a ScaledJob's links again. Return the ScaledJobs that it is newly linked to."""
        previous_links = self._links_of.get(record.key, set())
        self.remove(record.key)
        links = self._find_links(record)
        self._links_of[record.key] = links
        for link in links:
            self._users_of[link].add(record.key)
        return self._users(links - previous_links)

    def remove(self, key: Key) -> None:
        for link in self._links_of.pop(key, ()):
            self._users_of[link].remove(key)
            if not self._users_of[link]:
                del self._users_of[link]

    def possible_readers(self, pool: Reading) -> set[Key]:
        """Return the ScaledJobs that name a pool like this one, in whichever organization."""
        return self._users(_pool_links(pool))

    def users_of_parallel_jobs(self, organization: str) -> set[Key]:
        return self._users([_organization_link(organization)])

    def is_budget_used(self, share: str) -> bool:
        return _budget_link(share) in self._users_of

    def _users(self, links: Iterable[Link]) -> set[Key]:
        return {key for link in links for key in self._users_of.get(link, ())}

    def _find_links(self, record: ScaledJobRecord) -> set[Link]:
        links: set[Link] = set()
        if record.settings.share:
            links.add(_budget_link(record.settings.share))

        for trigger in record.triggers:
            source = trigger.parsed.source if trigger.parsed else None
            if isinstance(source, PipelinesSource):
                links.add(source.pool)
            elif source and source.settings.shares_queue:
                links.add(source.items)

            reading = trigger.reading
            if reading and isinstance(reading.id, PoolId):
                links |= _pool_links(reading)
                if reading.id.organization in self._limited_organizations:
                    links.add(_organization_link(reading.id.organization))
        return links


def _budget_link(share: str) -> Link:
    return ("budget", budget_of(share))


def _organization_link(organization: str) -> Link:
    return ("organization", organization)


def _pool_links(reading: Reading) -> set[Link]:
    """One trigger may name a pool by its name, and another by its id. A reading shows both."""
    if not isinstance(reading.id, PoolId):
        return set()
    return {reading.id.number, reading.name.casefold()}
