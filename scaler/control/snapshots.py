"""Gathers what a plan is given."""

from collections.abc import Sequence

from msgspec.structs import replace

from scaler.cluster.store import Store
from scaler.cluster.watched import Watched
from scaler.control.registry import Registry, newest
from scaler.control.settings import Settings
from scaler.plan.policy import budget_of
from scaler.plan.reading import PoolId, Reading
from scaler.plan.scaled_job import Key
from scaler.plan.snapshot import Snapshot

_ALONE_SECONDS = 90


class Snapshots:
    def __init__(
        self,
        settings: Settings,
        registry: Registry,
        watched: Watched,
        store: Store,
        admit_from: float,
    ) -> None:
        """Before `admit_from` every budget is closed."""
        self._config = settings.config
        self._policy = replace(settings.config.policy, cluster_name=settings.cluster_name)
        self._registry = registry
        self._watched = watched
        self._store = store
        self._admit_from = admit_from
        self.read_alone: dict[PoolId, Reading] = {}
        """Pools that have no Jobs here, but whose builds use parallel jobs too."""

    def of(self, keys: Sequence[Key], now: float) -> Snapshot:
        known = self._registry.scaled_jobs
        readings = newest(reading for key in keys for reading in known[key].readings(now))
        organizations = {pool.organization for pool in readings if isinstance(pool, PoolId)}
        for pool, read in self.read_alone.items():
            if pool.organization in organizations and now - read.at < _ALONE_SECONDS:
                readings.setdefault(pool, read)
        removing = frozenset(removal.job_uid for removal in self._store.state.removals)
        unseen = self._watched.problems
        scaled_jobs = tuple(
            self._registry.scaled_job(
                key, readings, removing, now, is_seen=key.namespace not in unseen
            )
            for key in keys
        )
        return Snapshot(now, scaled_jobs, readings, self._policy, self._closed_budgets(now))

    def _closed_budgets(self, now: float) -> dict[str, str]:
        if now < self._admit_from:
            why = "the answers of the previous Lease holder are being waited out"
            return dict.fromkeys(self._policy.budgets, why)
        closed = {}
        for namespace in sorted(self._watched.problems, reverse=True):
            why = f"the namespace {namespace} may hold a part of it, and cannot be watched"
            for share, users in self._config.users.get("share", {}).items():
                if users is None or namespace in users:
                    closed[budget_of(share)] = why
        return closed
