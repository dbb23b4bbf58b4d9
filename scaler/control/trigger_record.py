"""Holds what the leader knows about one external trigger of a ScaledJob.

The cluster shows a trigger before KEDA calls it. Until then, the metadata in the spec stands in for
the call, so that the plan can count the ScaledJob's Jobs right after a restart.
"""

from dataclasses import dataclass

from scaler.cluster.scaled_jobs import DeclaredTrigger
from scaler.config.access import canonical_organization_url
from scaler.config.file import Config
from scaler.config.pipelines_trigger import PipelinesSource
from scaler.config.trigger import Trigger
from scaler.failure import Failure
from scaler.plan.reading import PoolId, QueueId, Reading


@dataclass(slots=True, eq=False)
class TriggerRecord:
    declared: DeclaredTrigger
    parsed: Trigger | None = None
    """None if the metadata has a mistake, or has not been parsed yet."""
    has_called: bool = False
    reading: Reading | None = None
    """The last good reading. It is kept while the trigger fails."""
    failure: Failure | None = None
    answered_at: float | None = None
    """When KEDA last got a metric for this trigger. None after a call that failed."""

    @property
    def address(self) -> str | None:
        return self.declared.metadata.get("scalerAddress")

    def reads(self, reading: Reading, config: Config) -> bool:
        """Return whether this trigger reads the pool or queue of the reading.

        Only a reading of its own can show that for certain. Until the trigger has one, it is taken
        to read any pool or shared queue that its keys fit.
        """
        if self.reading is not None:
            return self.reading.id == reading.id
        if self.parsed is None:
            return False

        source = self.parsed.source
        connection = config.connections.get(self.parsed.connection or "")
        if isinstance(source, PipelinesSource):
            url = source.url or (connection.url if connection else None)
            return names_pool(source, url, reading)

        queue = reading.id
        if isinstance(queue, QueueId) and queue.trigger is None and source.settings.shares_queue:
            host = (source.access or connection or source).host
            return source.items == queue.items and host in (None, queue.host)
        return False


def names_pool(source: PipelinesSource, url: str | None, pool: Reading) -> bool:
    """Return whether a trigger's keys fit the pool. Without a URL, any organization fits."""
    if not isinstance(pool.id, PoolId):
        return False
    if url is not None and canonical_organization_url(url) != pool.id.organization:
        return False
    return source.pool in (pool.id.number, pool.name.casefold())
