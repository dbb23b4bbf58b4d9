"""The ScaledJobs that affect each other through a backlog, a budget or parallel jobs, at any remove."""

from collections import defaultdict
from collections.abc import Container, Hashable

from scaler.config.pipelines_trigger import PipelinesSource
from scaler.control.registry import KnownScaledJob
from scaler.plan.policy import Policy, budget_of
from scaler.plan.reading import PoolId, Reading
from scaler.plan.scaled_job import Key


def budget_link(share: str) -> Hashable:
    return ("budget", budget_of(share))


def organization_link(pool: PoolId) -> Hashable:
    return ("organization", pool.organization)


def pool_links(backlog: Reading | None) -> set[Hashable]:
    """A trigger names its pool by name or by id. A needless link costs only time."""
    if backlog is None or not isinstance(backlog.id, PoolId):
        return set()
    return {backlog.id.number, backlog.name.casefold()}


class Links:
    def __init__(self, policy: Policy) -> None:
        self._limited = policy.organizations
        self._of: dict[Key, frozenset[Hashable]] = {}
        self._sharing: dict[Hashable, set[Key]] = defaultdict(set)

    def sharing(self, links: set[Hashable]) -> set[Key]:
        return {key for link in links for key in self._sharing.get(link, ())}

    def is_used(self, link: Hashable) -> bool:
        return link in self._sharing

    def update(self, key: Key, known: KnownScaledJob | None) -> set[Hashable]:
        """Returns the links that are new."""
        before, after = (
            self._of.pop(key, frozenset()),
            _links(known, self._limited) if known else set(),
        )
        if known:
            self._of[key] = frozenset(after)
        for link in before - after:
            self._sharing[link].remove(key)
            if not self._sharing[link]:
                del self._sharing[link]
        for link in after - before:
            self._sharing[link].add(key)
        return after - before

    def group(self, key: Key) -> set[Key]:
        found, pending = {key}, set(self._of[key])
        followed = set(pending)
        while pending:
            for other in self._sharing[pending.pop()] - found:
                found.add(other)
                pending |= self._of[other] - followed
                followed |= self._of[other]
        return found


def _links(known: KnownScaledJob, limited: Container[str]) -> set[Hashable]:
    links = {budget_link(known.settings.share)} if known.settings.share else set()
    for trigger in known.triggers:
        source = trigger.parsed and trigger.parsed.source
        if isinstance(source, PipelinesSource):
            links.add(source.pool)
        elif source and source.settings.shares_queue:
            links.add(source.items)
        links |= pool_links(trigger.reading)
        pool = trigger.reading and trigger.reading.id
        if isinstance(pool, PoolId) and pool.organization in limited:
            links.add(organization_link(pool))
    return links
