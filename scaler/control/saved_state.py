"""Copies waits and strikes between the records and the stored state, so that they survive a restart.

Without this, a restart would end every backoff, and a ScaledJob that has waited an hour for its
budget would lose its place. `cluster/store.py` does the reading and writing.
"""

from collections.abc import Collection, Iterable

from msgspec.structs import replace

from scaler.cluster.store import StoredScaledJob, StoredState
from scaler.control.record import ScaledJobRecord


def restore(record: ScaledJobRecord, state: StoredState) -> None:
    """Fill in the record's wait and strikes. What this process has found out itself comes first."""
    stored = state.scaled_jobs.get(str(record.key))
    if stored is None or stored.uid != record.spec.uid:
        return

    memory = record.memory.of_spec(record.spec.generation)
    strikes = memory.strikes
    if strikes is None and stored.generation == record.spec.generation:
        # The strikes of an older spec do not count, because the edit may have fixed the fault.
        strikes = stored.strikes
    waiting_since = memory.waiting_since or stored.waiting_since
    record.memory = replace(memory, waiting_since=waiting_since, strikes=strikes)


def with_records(
    state: StoredState, records: Iterable[ScaledJobRecord], unwatched_namespaces: Collection[str]
) -> StoredState:
    """Return the state with the records' present waits and strikes."""
    # A ScaledJob in a namespace that cannot be watched has no record, but it may well still exist.
    scaled_jobs = {
        name: stored
        for name, stored in state.scaled_jobs.items()
        if name.partition("/")[0] in unwatched_namespaces
    }
    for record in records:
        memory = record.memory
        if memory.strikes or memory.waiting_since is not None:
            scaled_jobs[str(record.key)] = StoredScaledJob(
                record.spec.uid, memory.generation, memory.waiting_since, memory.strikes
            )
    return replace(state, scaled_jobs=scaled_jobs)
