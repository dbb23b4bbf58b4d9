"""Answers a call that matches no ScaledJob that the server can see.

That happens in three cases: the call comes from a ScaledObject, its namespace is not watched, or the
server has no access to a cluster. The scaler then knows nothing about the caller's pods, and sizes it
from its pool or queue only. The arithmetic is in `plan/without_cluster_state.py`.
"""

from dataclasses import dataclass, field

from scaler.clock import Clock
from scaler.config.scaled_job import CLUSTER_KEYS
from scaler.config.trigger import Trigger
from scaler.control.calls import Call
from scaler.control.decision_log import log_decision
from scaler.control.leader import Leader
from scaler.control.reader import Reader
from scaler.expiring_cache import ExpiringCache
from scaler.failure import ErrorKind, Failure
from scaler.plan.decision import Decision
from scaler.plan.reading import Reading, SourceId
from scaler.plan.scale_target import ScaleTarget
from scaler.plan.scaled_job import Key
from scaler.plan.scaled_object_waits import BuildWaits, count_new_builds
from scaler.plan.without_cluster_state import decide_without_cluster_state


@dataclass(slots=True)
class _ScaledObjectWaits:
    """All triggers of one ScaledObject share this, so that each build is counted once."""

    totals: BuildWaits = field(default_factory=BuildWaits)
    last_readings: dict[SourceId, Reading] = field(default_factory=dict)


class WithoutClusterState:
    def __init__(self, clock: Clock, reader: Reader, leader: Leader | None) -> None:
        self._clock = clock
        self._reader = reader
        self._leader = leader
        self._waits: ExpiringCache[Key, _ScaledObjectWaits] = ExpiringCache(clock)

    async def decide(self, call: Call) -> Decision:
        trigger = call.trigger
        self._check_keys(trigger)
        target = await self._scale_target(call)
        reading = await self._reader.read(call.id, trigger, call.caller)
        if self._leader and self._leader.planner:
            self._leader.planner.note_scaled_object_reading(reading)

        # Apart from a schedule, the decision depends only on the reading.
        if call.decision and call.reading is reading and not trigger.scaled_job_settings.schedule:
            return call.decision

        if target and not trigger.source.settings.workers:
            call.build_waits = self._count_waits(call, reading, target)
        decision = decide_without_cluster_state(
            call.key.name,
            trigger.source.settings,
            trigger.scaled_job_settings,
            trigger.minimum,
            reading,
            self._clock.now(),
            target,
        )
        log_decision(call.key, call.decision, decision)
        call.decision = decision
        call.reading = reading
        return decision

    def sweep(self) -> None:
        self._waits.remove_unused()

    def _check_keys(self, trigger: Trigger) -> None:
        if trigger.optional_key_problems:
            # There is no ScaledJob to post a warning on, so only an error would reach the user.
            raise Failure(ErrorKind.INVALID, "\n".join(trigger.optional_key_problems))

        if self._leader:
            problem = (
                "works only in a trigger of a ScaledJob that the server watches, and this call "
                "matches none"
            )
        else:
            problem = "needs a cluster view; run the server in a pod or with --kubeconfig"
        problems = [f"{key}: {problem}" for key in CLUSTER_KEYS if key in trigger.keys]
        if problems:
            raise Failure(ErrorKind.MISCONFIGURED, "\n".join(problems))

    async def _scale_target(self, call: Call) -> ScaleTarget | None:
        """Return the workload that the caller scales, or None if the caller may be a ScaledJob.

        In a watched namespace we see every ScaledJob, so any other caller is a ScaledObject.
        """
        if self._leader is None or not self._leader.watcher.covers(call.key.namespace):
            return None
        if call.trigger.source.settings.workers:
            # Service Bus does not say who has a message, so the names of the pods are of no use.
            return ScaleTarget(call.key.name)
        return await self._leader.lookups.scale_target(call.key)

    def _count_waits(self, call: Call, pool: Reading, target: ScaleTarget) -> BuildWaits:
        waits = self._waits.get_or_create(call.key, lambda _: _ScaledObjectWaits())
        previous = waits.last_readings.get(pool.id, pool)

        # Triggers with different credentials read separately, so readings can come out of order.
        if pool.at >= previous.at:
            settings = call.trigger.source.settings
            waits.totals = count_new_builds(waits.totals, previous, pool, target, settings)
            waits.last_readings[pool.id] = pool
        return waits.totals
