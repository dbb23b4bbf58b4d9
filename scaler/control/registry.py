"""Keeps one record for each ScaledJob of the cluster that has an external trigger.

The watches report whole objects. The registry turns those reports into records that are created,
updated and dropped. It also lists the triggers that still use KEDA's built-in scaler, so that
`explain` does not report their builds as unmatched.
"""

from functools import lru_cache

from scaler.cluster.scaled_jobs import ScaledJobSpec
from scaler.config.keys import canonical_key
from scaler.config.pipelines_trigger import PipelinesSource
from scaler.config.trigger import parse_trigger
from scaler.control.record import ScaledJobRecord
from scaler.control.settings import Settings
from scaler.control.trigger_record import TriggerRecord
from scaler.failure import Failure
from scaler.plan.scaled_job import Key


class Registry:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.records: dict[Key, ScaledJobRecord] = {}
        self.built_in_triggers: dict[Key, tuple[PipelinesSource, ...]] = {}
        """The `azure-pipelines` triggers of the ScaledJobs that are not paused."""

    def update(self, key: Key, spec: ScaledJobSpec | None, now: float) -> ScaledJobRecord | None:
        """Take in a ScaledJob's spec, or None for a deleted one. Return its record, if it has one."""
        self.built_in_triggers.pop(key, None)
        if spec and spec.built_in_pipelines and not spec.paused:
            sources = [_parse_built_in(metadata) for metadata in spec.built_in_pipelines]
            self.built_in_triggers[key] = tuple(source for source in sources if source)

        if spec is None or not spec.triggers:
            self.records.pop(key, None)
            return None

        record = self.records.get(key)
        if record and record.spec.uid == spec.uid:
            record.update_spec(spec)
        else:
            # A ScaledJob that was deleted and made again has a new uid, and starts afresh.
            record = ScaledJobRecord(spec, self._settings, now)
            self.records[key] = record
        return record

    def still_has(self, record: ScaledJobRecord, trigger: TriggerRecord) -> bool:
        """Return False if the ScaledJob was deleted or the trigger edited, as during a slow read."""
        return self.records.get(record.key) is record and trigger in record.triggers

    def parent_agents(self) -> set[str]:
        """Return the agents that any trigger names as its `parent`, even an invalid trigger."""
        return {
            value.strip().casefold()
            for record in self.records.values()
            for trigger in record.spec.triggers
            for key, value in trigger.metadata.items()
            if canonical_key(key) == "parent"
        }


@lru_cache(maxsize=1024)
def _parse_built_in(metadata: tuple[tuple[str, str], ...]) -> PipelinesSource | None:
    """Our trigger takes the keys of the built-in one, so our parser can read its metadata."""
    try:
        source = parse_trigger(dict(metadata), resolved=False).source
    except Failure:
        return None
    return source if isinstance(source, PipelinesSource) else None
