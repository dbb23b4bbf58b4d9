"""The server's life with a cluster view: watch, take the Lease, run the duties, and start over."""

import asyncio
import secrets
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import structlog

from scaler.clock import Clock
from scaler.cluster.histories import Histories
from scaler.cluster.kube import Kube
from scaler.cluster.lease import Lease
from scaler.cluster.store import Store
from scaler.cluster.watched import Watched
from scaler.control.calls import Calls
from scaler.control.groups import Groups
from scaler.control.lookups import Lookups
from scaler.control.reader import Reader, TriggerId
from scaler.control.registry import KnownScaledJob, KnownTrigger
from scaler.control.settings import Settings
from scaler.control.tasks import events, housekeeping
from scaler.control.tasks.history_keeper import HistoryKeeper
from scaler.control.tasks.registrations import Registrations
from scaler.control.tasks.removals import Removals
from scaler.control.tasks.remover import Remover
from scaler.failure import ErrorKind, Failure
from scaler.plan.reading import Reading
from scaler.plan.scaled_job import Key
from scaler.supervise import supervise

CLOCK_TOLERANCE_SECONDS = 10

log = structlog.get_logger()


class Leader:
    def __init__(self, clock: Clock, settings: Settings, kube: Kube) -> None:
        self._clock = clock
        self._settings = settings
        self._kube = kube
        self._key = Key(settings.state_namespace or kube.namespace, settings.state_name)
        identity = f"{settings.pod_name or socket.gethostname()}_{secrets.token_hex(4)}"
        self._lease = Lease(kube.apart(), clock, self._key, identity)
        self.watched = Watched(kube, clock, settings.namespaces)
        self.lookups = Lookups(clock, kube, self.watched, settings.keda_namespace)
        self.store = Store(kube, self._key)
        history_key = Key(self._key.namespace, f"{self._key.name}-history")
        histories = Histories(kube.only_while(lambda: self._lease.held), history_key)
        self._history_keeper = HistoryKeeper(clock, histories)
        self.groups: Groups | None = None
        """Made anew each time that the Lease is taken, from the view and the stored state."""

    def problem(self) -> str | None:
        """Why this replica may neither answer nor act now."""
        if self.groups is None or not self._lease.held:
            return self.watched.problem or f"this replica does not hold the Lease {self._key}"
        return self.watched.problem

    def groups_for(self, key: Key) -> Groups:
        problem = self.problem() or self.watched.problems.get(key.namespace)
        if problem or self.groups is None:
            raise Failure(ErrorKind.UNAVAILABLE, problem or "")
        return self.groups

    async def find(self, caller: TriggerId) -> tuple[Groups, KnownScaledJob, KnownTrigger] | None:
        """None for a call that agrees with no ScaledJob of the cluster."""
        if found := self._in_registry(caller):
            self.lookups.forget(caller)
            return found
        await self.lookups.catch_up(caller)
        return self._in_registry(caller)

    def _in_registry(self, caller: TriggerId) -> tuple[Groups, KnownScaledJob, KnownTrigger] | None:
        groups = self.groups_for(caller.key)
        known = groups.registry.scaled_jobs.get(caller.key)
        trigger = known.trigger(caller.signature) if known else None
        return (groups, known, trigger) if known and trigger else None

    def oldest_without_build(self, pool: Reading) -> float | None:
        return self.groups.oldest_without_build(pool) if self.groups else None

    def needs_finished_builds(self, pool: Reading) -> bool:
        return self.groups is not None and self.groups.learns_from(pool)

    def has_pod(self, name: str) -> bool:
        return self.watched.view.has_pod(name)

    def runs_pod(self, name: str) -> bool:
        return self.watched.view.runs_pod(name)

    def sweep(self) -> None:
        self.lookups.sweep()
        if not self.watched.problem:
            self.watched.view.sweep()
        if self.groups:
            self.groups.sweep()

    async def run(self, reader: Reader, calls: Calls) -> None:
        await self._set_clock()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.watched.run())
            while True:
                while self.watched.problem:
                    await self._clock.sleep(0.1)
                await self._lease.acquire()
                log.info("holding the Lease", lease=str(self._key))
                leading = tasks.create_task(self._lead(reader, calls))
                await self._lease.keep()
                if self.groups:
                    self._history_keeper.carry_over_from(self.groups)
                self.groups = None
                leading.cancel()
                log.warning("lost the Lease", lease=str(self._key))

    async def close(self) -> None:
        groups, self.groups = self.groups, None
        if groups and self._lease.held:
            try:
                await self.store.update(groups.stored)
            except Failure as failure:
                log.warning("the state was not saved at the stop", why=failure.message)
            await self._history_keeper.save(groups)
        if self._lease.held:
            await self._lease.release()
        await self.lookups.close()
        await self._kube.close()

    async def _set_clock(self) -> None:
        """Timeouts start at the times in Kubernetes' objects, so the cluster's clock is the one to go by."""
        with suppress(Failure):
            behind = await self._kube.time() - self._clock.now()
            if abs(behind) > CLOCK_TOLERANCE_SECONDS:
                log.warning("going by the API server's clock", seconds_behind=round(behind))
                self._clock.shift(behind)

    async def _lead(self, reader: Reader, calls: Calls) -> None:
        clock, settings = self._clock, self._settings
        kube = self._kube.only_while(lambda: self._lease.held)
        self.store = store = Store(kube, self._key)
        # If it cannot be read the scaling goes on, and every attempt to save tries again.
        await store.load()
        groups = Groups(clock, settings, self.watched, store, took_over=self._lease.had_leader)
        self._history_keeper.carry_over_to(groups)
        self.groups = groups
        remover = Remover(clock, kube, store, may_delete=settings.allow_job_deletion)
        duties: dict[str, Callable[[], Awaitable[None]]] = {
            "replan": partial(housekeeping.replan, clock, groups, self.problem),
            "save the state": partial(housekeeping.save_state, clock, groups, store),
            "keep the histories": partial(self._history_keeper.run, groups),
            "post events": partial(events.post, clock, groups, kube),
            "tell lasting causes": partial(events.tell_lasting_causes, clock, groups, calls),
            "look after the pools": Registrations(
                clock, groups, reader, self.watched, calls, self._lease.uid, self.problem
            ).run,
            "remove Jobs": Removals(clock, groups, reader, remover, self.problem).run,
        }
        if settings.pod_name:
            pod = Key(self._key.namespace, settings.pod_name)
            duties["label the pod"] = partial(
                housekeeping.label_pod, clock, kube, pod, self._key.name
            )
        async with asyncio.TaskGroup() as tasks:
            for name, duty in duties.items():
                tasks.create_task(supervise(clock, name, duty))
