"""Builds the snapshot from which a group is planned.

The records, the cluster view and the stored state change all the time. A plan is a pure function, so
it gets a frozen copy of what it needs: the group's ScaledJobs with their Jobs, one reading of each
pool or queue, and the administrator's policy.
"""

from collections.abc import Iterable, Mapping, Sequence

from msgspec.structs import replace

from scaler.cluster.store import StateStore
from scaler.cluster.watcher import ClusterWatcher
from scaler.control.record import ScaledJobRecord
from scaler.control.settings import Settings
from scaler.control.trigger_record import TriggerRecord
from scaler.plan.policy import budget_of
from scaler.plan.reading import PoolId, Reading, SourceId
from scaler.plan.scaled_job import ScaledJob
from scaler.plan.settings import TriggerSettings
from scaler.plan.snapshot import Snapshot

_SCALED_OBJECT_READING_SECONDS = 90
"""A ScaledObject's reading is used for this long. After that, KEDA has stopped polling it."""


class Snapshots:
    def __init__(
        self, settings: Settings, watcher: ClusterWatcher, store: StateStore, budgets_open_at: float
    ) -> None:
        self._config = settings.config
        self._policy = replace(settings.config.policy, cluster_name=settings.cluster_name)
        self._watcher = watcher
        self._store = store
        self._budgets_open_at = budgets_open_at
        self.scaled_object_pools: dict[PoolId, Reading] = {}
        """The pools that ScaledObjects read. Their builds use parallel jobs too."""

    def take(self, group: Sequence[ScaledJobRecord], now: float) -> Snapshot:
        readings = self._readings(group, now)
        being_removed = frozenset(removal.job_uid for removal in self._store.state.removals)
        scaled_jobs = [self._scaled_job(record, readings, being_removed, now) for record in group]
        return Snapshot(now, tuple(scaled_jobs), readings, self._policy, self._closed_budgets(now))

    def _readings(self, group: Sequence[ScaledJobRecord], now: float) -> dict[SourceId, Reading]:
        readings = newest_readings(
            reading for record in group for reading in record.current_readings(now)
        )
        organizations = {source.organization for source in readings if isinstance(source, PoolId)}
        for pool, reading in self.scaled_object_pools.items():
            is_fresh = now - reading.at < _SCALED_OBJECT_READING_SECONDS
            if is_fresh and pool.organization in organizations:
                readings.setdefault(pool, reading)
        return readings

    def _scaled_job(
        self,
        record: ScaledJobRecord,
        readings: Mapping[SourceId, Reading],
        being_removed: frozenset[str],
        now: float,
    ) -> ScaledJob:
        spec = record.spec
        view = self._watcher.view
        jobs = view.jobs(spec.key)

        # While its namespace cannot be watched, its Jobs may be long gone, so it gets no work.
        is_watched = spec.key.namespace not in self._watcher.problems
        triggers = self._triggers_by_source(record, readings, now) if is_watched else {}

        # An agent is known to be idle only if its Job can get work from nowhere else. So idle Jobs
        # are removed only while every trigger reads the same pool.
        settings = record.settings
        trigger_counts = [len(of_source) for of_source in triggers.values()]
        if trigger_counts != [len(record.triggers)] and settings.idle_timeout_seconds is not None:
            settings = replace(settings, idle_timeout_seconds=None)

        valid = [trigger.parsed.source.settings for trigger in record.triggers if trigger.parsed]
        return ScaledJob(
            key=spec.key,
            generation=spec.generation,
            minimum=spec.minimum,
            maximum=spec.maximum,
            polling_interval=spec.polling_interval,
            settings=settings,
            size=spec.size,
            triggers=triggers,
            has_workers=any(trigger.workers for trigger in valid),
            main_container=spec.main_container,
            shares_queue=any(trigger.shares_queue for trigger in valid),
            jobs=jobs.unfinished,
            finished=jobs.finished,
            jobs_created=view.created_job_counts[spec.key],
            paused=spec.paused,
            in_error=not is_watched or record.all_triggers_fail,
            is_waiting_for_azure=is_watched and record.is_waiting_for_azure,
            silent=record.is_silent(now),
            has_called=is_watched and record.has_called,
            may_remove=record.may_remove_jobs,
            removing=being_removed,
            warnings=record.warnings,
        )

    def _triggers_by_source(
        self, record: ScaledJobRecord, readings: Mapping[SourceId, Reading], now: float
    ) -> dict[SourceId, tuple[TriggerSettings, ...]]:
        by_source: dict[SourceId, tuple[TriggerSettings, ...]] = {}
        for trigger in record.triggers:
            if trigger.parsed is None:
                continue
            reading = self._reading_of(trigger, readings)
            if reading and _jobs_can_take_items(record, trigger, reading, now):
                settings = trigger.parsed.source.settings.for_reading(reading)
                by_source[reading.id] = (*by_source.get(reading.id, ()), settings)
        return by_source

    def _reading_of(
        self, trigger: TriggerRecord, readings: Mapping[SourceId, Reading]
    ) -> Reading | None:
        if trigger.reading:
            return readings.get(trigger.reading.id)
        # The trigger has not read yet, but another trigger may have read the same pool or queue.
        for reading in readings.values():
            if trigger.reads(reading, self._config):
                return reading
        return None

    def _closed_budgets(self, now: float) -> dict[str, str]:
        """Return, by name, why a budget admits no new Job: it may hold Jobs that we cannot see."""
        if now < self._budgets_open_at:
            reason = "the scaler has just taken over, and budgets open again in a few seconds"
            return dict.fromkeys(self._policy.budgets, reason)

        closed: dict[str, str] = {}
        for namespace in sorted(self._watcher.problems):
            reason = f"the namespace {namespace} may hold a part of it, and cannot be watched"
            for share, allowed_namespaces in self._config.allowed_namespaces.get(
                "share", {}
            ).items():
                if allowed_namespaces is None or namespace in allowed_namespaces:
                    closed.setdefault(budget_of(share), reason)
        return closed


def _jobs_can_take_items(
    record: ScaledJobRecord, trigger: TriggerRecord, reading: Reading, now: float
) -> bool:
    """Return whether the ScaledJob's existing Jobs may be relied on for the reading's items."""
    if isinstance(reading.id, PoolId):
        # Idle agents take builds even while all triggers fail. But if only this trigger fails, the
        # others report the level, and it must not include this trigger's builds.
        return trigger.failure is None or record.all_triggers_fail

    # Service Bus does not show who receives. Only a trigger that works suggests that the workers do.
    if trigger.failure:
        return False
    will_be_polled = not record.spec.paused and not record.is_silent(now)
    return will_be_polled or trigger.reading is not None


def newest_readings(readings: Iterable[Reading]) -> dict[SourceId, Reading]:
    """Return the newest reading of each source: first the queues, then the pools in a fixed order.

    Triggers with different credentials read the same pool separately. They must all be planned
    from one picture of it, or a build could be counted twice.
    """
    newest: dict[SourceId, Reading] = {}
    for reading in readings:
        if reading.id not in newest or newest[reading.id].at < reading.at:
            newest[reading.id] = reading

    queues = [source for source in newest if not isinstance(source, PoolId)]
    pools = sorted(source for source in newest if isinstance(source, PoolId))
    in_order: list[SourceId] = [*queues, *pools]
    return {source: newest[source] for source in in_order}
