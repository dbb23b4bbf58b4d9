"""Keeps the plan's memory between cycles, and its waits, strikes and histories between processes."""

from collections.abc import Collection, Container, Mapping

from msgspec.structs import replace

from scaler.cluster.store import Store, StoredScaledJob, StoredState
from scaler.control.registry import Registry
from scaler.plan.account.ledger import Ledger
from scaler.plan.memory import Memory, PoolMemory, ScaledJobMemory
from scaler.plan.reading import SourceId
from scaler.plan.scaled_job import Key
from scaler.plan.warm.forecast_state import ForecastState
from scaler.plan.warm.history import History


class Memories:
    def __init__(self, registry: Registry, store: Store) -> None:
        self._registry = registry
        self._store = store
        self._reads = store.reads
        self._pools: dict[SourceId, PoolMemory] = {}
        self._unclaimed: dict[str, History] = {}
        self.scaled_jobs: dict[Key, ScaledJobMemory] = {}
        self.ledgers: dict[Key, Ledger] = {}

    @property
    def whole(self) -> Memory:
        return Memory(self.scaled_jobs, self._pools)

    def update(self, memory: Memory) -> None:
        self.scaled_jobs.update(memory.scaled_jobs)
        self._pools.update(memory.pools)

    def begin(self, key: Key) -> None:
        """For a ScaledJob that is new to the registry."""
        self.scaled_jobs[key] = ScaledJobMemory()
        self._restore(key)
        self._claim_history(key)

    def adopt(self, histories: Mapping[str, History]) -> None:
        """Merge these histories into the ones in memory."""
        for name, inherited in histories.items():
            history = replace(inherited, inherited_until=inherited.observed_until)
            known = self._unclaimed.get(name)
            self._unclaimed[name] = known.merged_with(history) if known else history
        for key in self.scaled_jobs:
            self._claim_history(key)

    def note_reading(self, key: Key, at: float, polling_interval: int) -> bool:
        """Note that a poll has read the ScaledJob's pool. Return whether that ended an outage."""
        memory = self.scaled_jobs[key]
        before = memory.forecast_state.history
        if before is None:
            return False
        history = before.with_reading(at, polling_interval)
        ends_outage = history.packed_unobserved != before.packed_unobserved
        # A forecast that was made without knowing of the outage is dropped.
        forecast_state = (
            ForecastState(history)
            if ends_outage
            else replace(memory.forecast_state, history=history)
        )
        self.scaled_jobs[key] = replace(memory, forecast_state=forecast_state)
        return ends_outage

    def end(self, key: Key) -> None:
        """A ScaledJob that is deleted and made again, as some tools do to change one, keeps its history."""
        memory = self.scaled_jobs.pop(key, None)
        self.ledgers.pop(key, None)
        if memory and memory.forecast_state.history:
            self._unclaimed[str(key)] = memory.forecast_state.history

    def histories(self, now: float) -> dict[str, History]:
        self._unclaimed = {
            name: history
            for name, history in self._unclaimed.items()
            if not history.is_expired(now)
        }
        claimed = {
            str(k): m.forecast_state.history
            for k, m in self.scaled_jobs.items()
            if m.forecast_state.history
        }
        return self._unclaimed | claimed

    def keep_pools(self, pools: Container[SourceId]) -> None:
        self._pools = {pool: memory for pool, memory in self._pools.items() if pool in pools}

    def catch_up(self) -> bool:
        """Take in a stored state that was read late, or again after a conflict. Returns whether one was."""
        if self._reads == self._store.reads:
            return False
        self._reads = self._store.reads
        for key in self.scaled_jobs:
            self._restore(key)
        return True

    def stored(self, state: StoredState, unseen: Collection[str]) -> StoredState:
        """The state with the present waits and strikes. Those of `unseen` namespaces are not gone."""
        known = self._registry.scaled_jobs
        kept = {k: each for k, each in state.scaled_jobs.items() if k.partition("/")[0] in unseen}
        kept |= {
            str(key): StoredScaledJob(
                known[key].spec.uid, each.generation, each.waiting_since, each.strikes
            )
            for key, each in self.scaled_jobs.items()
            if each.strikes or each.waiting_since is not None
        }
        return replace(state, scaled_jobs=kept)

    def _claim_history(self, key: Key) -> None:
        if stored := self._unclaimed.pop(str(key), None):
            memory = self.scaled_jobs[key]
            known = memory.forecast_state.history
            history = known.merged_with(stored) if known else stored
            self.scaled_jobs[key] = replace(memory, forecast_state=ForecastState(history))

    def _restore(self, key: Key) -> None:
        """What this process has found out itself comes first."""
        kept, spec = (
            self._store.state.scaled_jobs.get(str(key)),
            self._registry.scaled_jobs[key].spec,
        )
        if kept and kept.uid == spec.uid:
            memory = self.scaled_jobs[key].of_spec(spec.generation)
            strikes = memory.strikes or (
                kept.strikes if kept.generation == spec.generation else None
            )
            waiting_since = memory.waiting_since or kept.waiting_since
            self.scaled_jobs[key] = replace(memory, waiting_since=waiting_since, strikes=strikes)
