"""Keeps a ScaledJob's history of builds while the ScaledJob itself comes and goes.

A history takes weeks to collect, and normally lives in the ScaledJob's record. But some tools change
a ScaledJob by deleting it and making it again, and a stored history can be loaded before its
ScaledJob is visible. Such a history waits here, under the ScaledJob's name, until a record claims it.
"""

from collections.abc import Mapping

from msgspec.structs import replace

from scaler.control.record import ScaledJobRecord
from scaler.plan.scaled_job import Key
from scaler.plan.warm.forecast_state import ForecastState
from scaler.plan.warm.history import History


class LearntHistories:
    def __init__(self, records: Mapping[Key, ScaledJobRecord]) -> None:
        self._records = records
        self._without_record: dict[str, History] = {}

    def all(self, now: float) -> dict[str, History]:
        """Return every history that is worth saving, by `namespace/name`."""
        self._without_record = {
            name: history
            for name, history in self._without_record.items()
            if not history.is_expired(now)
        }
        histories = dict(self._without_record)
        for key, record in self._records.items():
            if history := record.memory.forecast_state.history:
                histories[str(key)] = history
        return histories

    def merge(self, histories: Mapping[str, History]) -> None:
        """Merge in histories that were stored, or that were kept while another replica led."""
        for name, history in histories.items():
            # The builds up to this time are in the history, and must not be learnt a second time.
            inherited = replace(history, inherited_until=history.observed_until)
            waiting = self._without_record.get(name)
            self._without_record[name] = waiting.merged_with(inherited) if waiting else inherited
        for record in self._records.values():
            self.give_to(record)

    def give_to(self, record: ScaledJobRecord) -> None:
        """Move the history that waits under this ScaledJob's name, if any, into its record."""
        history = self._without_record.pop(str(record.key), None)
        if history is None:
            return
        if already_learnt := record.memory.forecast_state.history:
            history = already_learnt.merged_with(history)
        record.memory = replace(record.memory, forecast_state=ForecastState(history))

    def keep_from(self, deleted: ScaledJobRecord) -> None:
        if history := deleted.memory.forecast_state.history:
            self._without_record[str(deleted.key)] = history


def note_pool_was_read(record: ScaledJobRecord, read_at: float) -> bool:
    """Note in the history that the pool was being watched. Return whether that ended an outage.

    Time without readings must not be learnt as time without builds.
    """
    forecast_state = record.memory.forecast_state
    previous = forecast_state.history
    if previous is None:
        return False

    history = previous.with_reading(read_at, record.spec.polling_interval)
    ends_outage = history.packed_unobserved != previous.packed_unobserved
    if ends_outage:
        # The forecast was made without knowing of the outage, so it is dropped.
        forecast_state = ForecastState()
    forecast_state = replace(forecast_state, history=history)
    record.memory = replace(record.memory, forecast_state=forecast_state)
    return ends_outage
