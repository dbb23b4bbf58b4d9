"""Lists every trigger that reads a pool, so that a report on its builds overlooks none of them.

The plan knows only the triggers that work. To say why a build waits, we also need those that fail,
those of ScaledObjects, and KEDA's built-in triggers in a pool that is only half migrated.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from scaler.config.file import Config
from scaler.config.pipelines_trigger import PipelinesSource
from scaler.control.calls import Call, current_calls
from scaler.control.record import ScaledJobRecord
from scaler.control.registry import Registry
from scaler.control.snapshots import newest_readings
from scaler.control.status.report import Unmatched
from scaler.control.trigger_record import TriggerRecord, names_pool
from scaler.failure import Failure
from scaler.plan.assign.unmatched import unmatched
from scaler.plan.reading import PoolId, Reading, SourceId, build_label
from scaler.plan.scaled_job import Key
from scaler.plan.settings import TriggerSettings


class PoolTrigger(NamedTuple):
    owner: Key
    settings: TriggerSettings
    failure: Failure | None = None
    is_without_cluster_state: bool = False
    is_built_in: bool = False


class Pool(NamedTuple):
    reading: Reading
    triggers: list[PoolTrigger]

    def unmatched_builds(self) -> list[Unmatched]:
        """Return the waiting builds that none of the triggers matches."""
        matchers = [trigger.settings.matcher for trigger in self.triggers]
        return [
            Unmatched(
                pool=self.reading.name,
                build_ids=tuple(build.id for build in items.builds),
                why=explanation,
                label=build_label(items.builds[0]),
            )
            for items, explanation in unmatched(self.reading, matchers)
        ]


def list_pools(
    registry: Registry | None, calls: Iterable[Call], config: Config, now: float
) -> Iterator[Pool]:
    """Yield each pool that can be read. `calls` are those that match no ScaledJob."""
    readings = []
    triggers_by_source: dict[SourceId, list[PoolTrigger]] = defaultdict(list)
    for calls_of_object in current_calls(calls).values():
        for call in calls_of_object:
            if call.reading is None:
                continue
            settings = call.trigger.source.settings
            entry = PoolTrigger(call.key, settings, call.failure, is_without_cluster_state=True)
            triggers_by_source[call.reading.id].append(entry)
            if call.failure is None:
                readings.append(call.reading)

    never_read: list[tuple[TriggerRecord, PoolTrigger]] = []
    for record in registry.records.values() if registry else ():
        readings += record.current_readings(now)
        for trigger in record.triggers:
            if trigger.parsed is None:
                continue
            entry = PoolTrigger(record.key, trigger.parsed.source.settings, trigger.failure)
            if trigger.reading:
                triggers_by_source[trigger.reading.id].append(entry)
            else:
                never_read.append((trigger, entry))

    for source, reading in newest_readings(readings).items():
        if not isinstance(source, PoolId):
            continue
        triggers = triggers_by_source[source]
        # These triggers are found by comparing names, which is worth doing only if builds wait.
        if reading.waiting and registry:
            triggers += [entry for trigger, entry in never_read if trigger.reads(reading, config)]
            triggers += _built_in_triggers(registry, reading)
        yield Pool(reading, triggers)


def why_pool_is_not_read(
    record: ScaledJobRecord, pools: Sequence[Pool], config: Config, now: float
) -> str | None:
    """Return why KEDA does not poll the ScaledJob, if that leaves a pool of it out of `pools`."""
    if record.spec.paused:
        reason = "it is paused"
    elif not record.has_called:
        reason = "KEDA has not polled it since this replica became the leader"
    elif record.is_silent(now):
        reason = "KEDA has stopped polling it"
    else:
        return None

    for trigger in record.triggers:
        parsed = trigger.parsed
        if parsed is None or not isinstance(parsed.source, PipelinesSource):
            continue
        if not any(trigger.reads(pool.reading, config) for pool in pools):
            return reason

        # A URL from the pod's environment is known only once KEDA has sent it.
        connection = config.connections.get(parsed.connection or "")
        if not (trigger.reading or parsed.source.url or (connection and connection.url)):
            return f"{reason} (a pool that fits its trigger is read, but may be another organization's)"
    return None


def _built_in_triggers(registry: Registry, pool: Reading) -> list[PoolTrigger]:
    return [
        PoolTrigger(key, source.settings, is_built_in=True)
        for key, sources in registry.built_in_triggers.items()
        for source in sources
        if names_pool(source, source.url, pool)
    ]
