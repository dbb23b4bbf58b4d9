"""Runs a server that has access to a cluster: it watches, takes the Lease, and leads.

Two replicas that both answered would give the same free capacity away twice. So every replica keeps
its view of the cluster current, but only the one that holds the Lease has a planner, answers KEDA
and runs the background tasks. When it loses the Lease it drops the planner, and waits to lead again.
"""

import asyncio
import secrets
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import structlog

from scaler.clock import Clock
from scaler.cluster.histories import HistoryStore
from scaler.cluster.kube import KubeClient
from scaler.cluster.lease import Lease
from scaler.cluster.store import StateStore
from scaler.cluster.watcher import ClusterWatcher
from scaler.control.calls import Calls
from scaler.control.lookups import Lookups
from scaler.control.planner import Planner
from scaler.control.reader import Reader, TriggerId
from scaler.control.record import ScaledJobRecord
from scaler.control.settings import Settings
from scaler.control.tasks import events, housekeeping
from scaler.control.tasks.history_keeper import HistoryKeeper
from scaler.control.tasks.registrations import Registrations
from scaler.control.tasks.removals import Removals
from scaler.control.tasks.remover import Remover
from scaler.control.trigger_record import TriggerRecord
from scaler.failure import ErrorKind, Failure
from scaler.plan.reading import Reading
from scaler.plan.scaled_job import Key
from scaler.supervise import supervise

CLOCK_TOLERANCE_SECONDS = 10

log = structlog.get_logger()


class CallingTrigger(NamedTuple):
    """The trigger that a call comes from, with its ScaledJob and the planner that holds both."""

    planner: Planner
    record: ScaledJobRecord
    trigger: TriggerRecord


class Leader:
    def __init__(self, clock: Clock, settings: Settings, kube: KubeClient) -> None:
        self._clock = clock
        self._settings = settings
        self._kube = kube

        # The Lease and the ConfigMap with the stored state have the same name.
        self._lease_key = Key(settings.state_namespace or kube.namespace, settings.state_name)
        identity = f"{settings.pod_name or socket.gethostname()}_{secrets.token_hex(4)}"
        self._lease = Lease(kube.with_own_connections(), clock, self._lease_key, identity)
        self._kube_while_leading = kube.writing_only_while(lambda: self._lease.is_held)

        self.watcher = ClusterWatcher(kube, clock, settings.namespaces)
        self.lookups = Lookups(clock, kube, self.watcher, settings.keda_namespace)
        self.store = StateStore(self._kube_while_leading, self._lease_key)
        self.planner: Planner | None = None
        """Made anew each time that this replica takes the Lease. None while it does not lead."""

        history_key = Key(self._lease_key.namespace, f"{self._lease_key.name}-history")
        self._history_keeper = HistoryKeeper(
            clock, HistoryStore(self._kube_while_leading, history_key)
        )

    # Used while answering a call

    def why_not_leading(self) -> str | None:
        """Return why this replica may neither answer nor change anything now, or None if it may."""
        if self.watcher.problem:
            return self.watcher.problem
        if self.planner is None or not self._lease.is_held:
            return f"this replica does not hold the Lease {self._lease_key}"
        return None

    def planner_for(self, key: Key) -> Planner:
        """Return the planner. Raise a `Failure` if this replica may not answer for the object."""
        problem = self.why_not_leading() or self.watcher.problems.get(key.namespace)
        if problem or self.planner is None:
            raise Failure(ErrorKind.UNAVAILABLE, problem or "")
        return self.planner

    async def find_trigger(self, trigger_id: TriggerId) -> CallingTrigger | None:
        """Return the trigger that a call comes from, or None if no watched ScaledJob has it."""
        if calling := self._find_in_records(trigger_id):
            self.lookups.forget_lookup(trigger_id)
            return calling

        # KEDA may have seen a new or edited ScaledJob before our own watch has.
        await self.lookups.wait_until_view_shows(trigger_id)
        return self._find_in_records(trigger_id)

    def _find_in_records(self, trigger_id: TriggerId) -> CallingTrigger | None:
        planner = self.planner_for(trigger_id.key)
        record = planner.records.get(trigger_id.key)
        if record is None:
            return None
        trigger = record.find_trigger(trigger_id.signature)
        return CallingTrigger(planner, record, trigger) if trigger else None

    # Used by `scaler.sources`, which asks Azure for more only when some ScaledJob needs it

    def oldest_job_without_build(self, pool: Reading) -> float | None:
        """Return the creation time of the pool's oldest Job that runs without a build, if any."""
        busy_agents = {name for build in pool.running for name in (build.agent, build.host)}
        creation_times = []
        for record in self._readers_of(pool):
            # The Jobs come oldest first, so the first one that fits is enough.
            for job in self.watcher.view.jobs(record.key).unfinished:
                if job.any_started and not job.ending and busy_agents.isdisjoint(job.pods):
                    creation_times.append(job.created_at)
                    break
        return min(creation_times, default=None)

    def needs_finished_builds(self, pool: Reading) -> bool:
        """Return whether some ScaledJob learns its spares from the builds of this pool."""
        return any(record.learns and not record.spec.paused for record in self._readers_of(pool))

    def has_pod(self, name: str) -> bool:
        return self.watcher.view.has_pod(name)

    def runs_pod(self, name: str) -> bool:
        return self.watcher.view.runs_pod(name)

    def _readers_of(self, pool: Reading) -> list[ScaledJobRecord]:
        if self.planner is None:
            return []
        records = [self.planner.records[key] for key in self.planner.groups.possible_readers(pool)]
        return [record for record in records if record.reads(pool)]

    # The life of the replica

    async def run(self, reader: Reader, calls: Calls) -> None:
        await self._adopt_cluster_clock()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.watcher.run())
            while True:
                # A replica that cannot see the cluster leaves the Lease to one that can.
                while self.watcher.problem:
                    await self._clock.sleep(0.1)
                await self._lease.acquire()
                log.info("holding the Lease", lease=str(self._lease_key))
                leading = tasks.create_task(self._lead(reader, calls))

                # This returns only when the Lease is lost.
                await self._lease.renew_until_lost()
                if self.planner:
                    self._history_keeper.carry_over_from(self.planner)
                self.planner = None
                leading.cancel()
                log.warning("lost the Lease", lease=str(self._lease_key))

    def sweep(self) -> None:
        self.lookups.sweep()
        if not self.watcher.problem:
            self.watcher.view.sweep()
        if self.planner:
            self.planner.forget_unused_pools()

    async def close(self) -> None:
        """Stop answering, save what the next leader needs, and hand the Lease over."""
        planner = self.planner
        self.planner = None
        if planner and self._lease.is_held:
            try:
                await self.store.update(planner.state_to_store)
            except Failure as failure:
                log.warning("the state was not saved at the stop", why=failure.message)
            await self._history_keeper.save(planner)
        if self._lease.is_held:
            await self._lease.release()
        await self.lookups.close()
        await self._kube.close()

    async def _adopt_cluster_clock(self) -> None:
        """Timeouts start at times that Kubernetes has written, so its clock is the one to go by."""
        with suppress(Failure):
            seconds_behind = await self._kube.time() - self._clock.now()
            if abs(seconds_behind) > CLOCK_TOLERANCE_SECONDS:
                log.warning("going by the API server's clock", seconds_behind=round(seconds_behind))
                self._clock.shift(seconds_behind)

    async def _lead(self, reader: Reader, calls: Calls) -> None:
        # If the state cannot be read, the scaling goes on, and every attempt to save tries again.
        self.store = StateStore(self._kube_while_leading, self._lease_key)
        await self.store.load()

        planner = Planner(
            self._clock, self._settings, self.watcher, self.store, took_over=self._lease.had_leader
        )
        self._history_keeper.carry_over_to(planner)
        self.planner = planner

        async with asyncio.TaskGroup() as tasks:
            for name, task in self._background_tasks(planner, reader, calls).items():
                tasks.create_task(supervise(self._clock, name, task))

    def _background_tasks(
        self, planner: Planner, reader: Reader, calls: Calls
    ) -> dict[str, Callable[[], Awaitable[None]]]:
        clock = self._clock
        kube = self._kube_while_leading
        remover = Remover(clock, kube, self.store, may_delete=self._settings.allow_job_deletion)
        removals = Removals(clock, planner, reader, remover, self.why_not_leading)
        registrations = Registrations(
            clock, planner, reader, self.watcher, calls, self._lease.uid, self.why_not_leading
        )
        tasks: dict[str, Callable[[], Awaitable[None]]] = {
            "refresh plans": partial(
                housekeeping.refresh_plans, clock, planner, self.why_not_leading
            ),
            "save the state": partial(housekeeping.save_state, clock, planner, self.store),
            "keep the histories": partial(self._history_keeper.run, planner),
            "post events": partial(events.post_events, clock, planner, kube),
            "check conditions": partial(events.check_conditions, clock, planner, calls),
            "manage registrations": registrations.run,
            "remove Jobs": removals.run,
        }
        if self._settings.pod_name:
            pod = Key(self._lease_key.namespace, self._settings.pod_name)
            lease_name = self._lease_key.name
            tasks["label the pod"] = partial(housekeeping.label_pod, clock, kube, pod, lease_name)
        return tasks
