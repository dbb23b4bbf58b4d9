"""What is known of one ScaledJob between plans: its triggers, their readings and its promises."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from scaler.cluster.records import Declared, ScaledJob
from scaler.cluster.view import Jobs
from scaler.config.access import organization_of
from scaler.config.bus_trigger import BusSource
from scaler.config.file import Config
from scaler.config.keys import FROM_ENV, Signature
from scaler.config.pipelines_trigger import PipelinesSource
from scaler.config.scaled_job import conflicts, fleet_rule
from scaler.config.trigger import Trigger, charged_share
from scaler.control.calls import Call, Work, admitted
from scaler.control.promises import Promises
from scaler.failure import Failure
from scaler.plan.decision import Decision
from scaler.plan.fleet import Fleet, PoolTrigger, QueueTrigger
from scaler.plan.policy import Resources, budget_of
from scaler.plan.snapshot import Memory, Outcome
from scaler.plan.work import Messages, Pool

SILENT_POLLS = 3


@dataclass(slots=True, eq=False)
class Slot:
    """One external trigger. Until it calls, the metadata that it declares stands in."""

    declared: Declared
    trigger: Trigger | None
    work: Work | None = None
    failure: Failure | None = None
    answered_at: float | None = None


class Member:
    def __init__(self, spec: ScaledJob, config: Config, memory: Memory, now: float) -> None:
        self._config = config
        self._environment: dict[str, str] = {}
        self.memory = memory
        self.outcome: Outcome | None = None
        self.logged: Decision | None = None
        self.promises = Promises()
        self.heard_at = now
        self.unheard = True
        self.slots: list[Slot] = []
        self.spec, self._size = spec, spec.size
        self.declare(spec)

    def declare(self, spec: ScaledJob) -> None:
        if spec.generation != self.spec.generation:
            self._size = spec.size
        self.spec, namespace, before = spec, spec.key.namespace, self.slots
        self.slots = []
        for declared in spec.triggers:
            slot = next((slot for slot in before if slot.declared == declared), None)
            if slot is None:
                parsed = admitted(declared.metadata, namespace, self._config, resolved=False)
                slot = Slot(declared, parsed if isinstance(parsed, Trigger) else None)
            self.slots.append(slot)
        triggers = [slot.trigger for slot in self.slots if slot.trigger]
        signatures = [slot.declared.signature for slot in self.slots if slot.trigger]
        self.conflicts = conflicts(triggers, signatures, spec.strategy)
        self.rule = fleet_rule(triggers)
        for slot in self.slots:
            if self.rule.share is None and slot.trigger is None:
                self.rule = replace(
                    self.rule, share=charged_share(slot.declared.metadata, namespace, self._config)
                )

    @property
    def is_ours(self) -> bool:
        """An external trigger may be another scaler's."""
        return not self.unheard or bool(self.rule.share) or any(slot.trigger for slot in self.slots)

    def slot(self, signature: Signature) -> Slot | None:
        return next((slot for slot in self.slots if slot.declared.signature == signature), None)

    def hear(self, slot: Slot, call: Call, now: float) -> None:
        self.heard_at, self.unheard = now, False
        if isinstance(call.parsed, Trigger):
            slot.trigger = call.parsed
        if len(self.slots) > 1:
            for key, variable in slot.declared.metadata.items():
                if key.endswith(FROM_ENV) and key in call.metadata:
                    self._environment[variable] = call.metadata[key]

    def siblings(self, caller: Slot) -> Iterable[tuple[Slot, dict[str, str]]]:
        """Our other triggers, with the metadata that they will call with, where that is known."""
        address = caller.declared.metadata.get("scalerAddress")
        for slot in self.slots:
            declared = slot.declared.metadata
            same_server = slot.answered_at is not None or declared.get("scalerAddress") == address
            variables = {key: name for key, name in declared.items() if key.endswith(FROM_ENV)}
            known = all(name in self._environment for name in variables.values())
            if slot is not caller and slot.trigger and same_server and known:
                values = {key: self._environment[name] for key, name in variables.items()}
                yield slot, {**declared, **values}

    def reports(self, caller: Slot, now: float) -> bool:
        """Whether no healthy trigger comes before this one."""
        earlier = self.slots[: self.slots.index(caller)]
        return not any(
            s.answered_at is not None and not self._silent(s.answered_at, now) for s in earlier
        )

    def links(self) -> frozenset[object]:
        """ScaledJobs with a link in common are planned together. A needless link costs only time."""
        links: set[object] = {("budget", budget_of(self.rule.share))} if self.rule.share else set()
        for slot in self.slots:
            if slot.trigger and isinstance(slot.trigger.source, PipelinesSource):
                links.add(slot.trigger.source.pool)
            if slot.work and isinstance(slot.work.value, Pool):
                links |= {slot.work.value.id.number, slot.work.value.name.casefold()}
        return frozenset(links)

    def is_silent(self, now: float) -> bool:
        return not self.spec.paused and self._silent(self.heard_at, now)

    def blocked(self, seen: int, now: float) -> str | None:
        if self.spec.paused:
            return "it is paused"
        healthy = any(slot.trigger and not slot.failure for slot in self.slots)
        if self.conflicts or not healthy:
            return "its triggers fail"
        if self.is_silent(now):
            return "KEDA has stopped polling it"
        if self.promises.broken(seen, now):
            return "KEDA does not create the Jobs that it is asked for; see the ScaledJob's events"
        return None

    def fleet(self, jobs: Jobs, seen: int, pools: Iterable[Pool], now: float) -> Fleet:
        spec, blocked = self.spec, self.blocked(seen, now)
        in_pools, queues = [], []
        for slot in self.slots:
            # The spare Jobs of a ScaledJob in error still cover work; one failing trigger adds none.
            source = slot.trigger.source if slot.trigger and (blocked or not slot.failure) else None
            if isinstance(source, BusSource):
                if slot.work and isinstance(slot.work.value, Messages):
                    queues.append(QueueTrigger(source.rule, slot.work.value, slot.work.at))
            elif source and (pool := self._pool_of(slot, source, pools)):
                in_pools.append(PoolTrigger(source.rule, pool.id))
        return Fleet(
            key=spec.key,
            generation=spec.generation,
            minimum=min(spec.minimum, len(jobs.unfinished)) if spec.paused else spec.minimum,
            maximum=spec.maximum,
            polling_interval=spec.polling_interval,
            rule=self.rule,
            size=self._learn_size(jobs),
            pools=tuple(in_pools),
            queues=tuple(queues),
            jobs=jobs.unfinished,
            finished=jobs.finished,
            promised=self.promises.outstanding(seen, now),
            refill_to=self.promises.refill_to(now),
            unheard=self.unheard,
            blocked=blocked,
        )

    def _learn_size(self, jobs: Jobs) -> Resources:
        """Admission can enlarge pods. What they show is remembered, for the next burst from zero."""
        for job in jobs.unfinished if self.rule.share else ():
            if job.generation in (self.spec.generation, 0) and job.size != self._size:
                self._size = Counter(self._size) | Counter(job.size)
        return self._size

    def _pool_of(self, slot: Slot, source: PipelinesSource, pools: Iterable[Pool]) -> Pool | None:
        if slot.work and isinstance(slot.work.value, Pool):
            return slot.work.value
        connection = slot.trigger and self._config.connections.get(slot.trigger.connection or "")
        url = source.url or (connection.url if connection else None)
        for pool in pools:
            named = source.pool in (pool.id.number, pool.name.casefold())
            if named and (url is None or organization_of(url) == pool.id.organization):
                return pool
        return None

    def _silent(self, since: float, now: float) -> bool:
        return now - since > SILENT_POLLS * max(1, self.spec.polling_interval)
