"""The server's life with a cluster view: watch, take the Lease, serve a term, and start over."""

import asyncio
import secrets
import socket

import structlog
from msgspec.structs import replace

from scaler.clock import Clock
from scaler.cluster import actions
from scaler.cluster.kube import Kube
from scaler.cluster.lease import Lease
from scaler.cluster.store import Store
from scaler.cluster.watched import Watched
from scaler.control.calls import Answer, Call, Calls
from scaler.control.lookups import Lookups
from scaler.control.planner import Planner
from scaler.control.promises import PROMISE_SECONDS
from scaler.control.reader import Reader
from scaler.control.removals import Removals
from scaler.control.remover import Remover
from scaler.control.settings import Settings
from scaler.control.term import Term
from scaler.failure import Cause, Failure
from scaler.plan.fleet import Key

_LABEL_CHECK_SECONDS = 30

log = structlog.get_logger()


class Coordinator:
    def __init__(
        self,
        clock: Clock,
        settings: Settings,
        kube: Kube,
        watched: Watched,
        calls: Calls,
        reader: Reader,
    ) -> None:
        self._clock = clock
        self._settings = settings
        self._kube = kube
        self._calls = calls
        self._reader = reader
        self._key = Key(settings.state_namespace or kube.namespace, settings.state_name)
        identity = f"{settings.pod_name or socket.gethostname()}_{secrets.token_hex(4)}"
        self._lease = Lease(kube, clock, self._key, identity)
        self._lookups = Lookups(clock, kube, watched, settings.keda_namespace)
        self.watched = watched
        self.granter = self._lookups.grant if settings.trigger_authentication else None
        self.term: Term | None = None

    def problem(self) -> str | None:
        """Why this replica does not answer now."""
        if self.term is None or not self._lease.held:
            return self.watched.problem or f"this replica does not hold the Lease {self._key}"
        return self.watched.problem

    async def answer(self, call: Call, *, binding: bool) -> Answer | None:
        """None for a call that agrees with no ScaledJob of the cluster."""
        self._current_term()
        await self._lookups.catch_up(call)
        term = self._current_term()
        member = term.planner.members.get(call.key)
        slot = member and member.slot(call.signature)
        call.in_cluster = slot is not None
        return await term.answer(member, slot, call, binding=binding) if member and slot else None

    def sweep(self) -> None:
        self._lookups.sweep()
        if not self.watched.problem:
            self.watched.view.sweep()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self.watched.run())
            while True:
                while self.watched.problem:
                    await self._clock.sleep(0.1)
                await self._lease.acquire()
                log.info("holding the Lease", lease=str(self._key))
                serving = group.create_task(self._serve_term())
                await self._lease.keep()
                self.term = None
                serving.cancel()
                log.warning("lost the Lease", lease=str(self._key))

    async def close(self) -> None:
        term, self.term = self.term, None
        if term and self._lease.held:
            try:
                await term.store.save(scaled_jobs=term.planner.kept())
            except Failure as failure:
                log.warning("the state was not saved at the stop", why=failure.message)
        if self._lease.held:
            await self._lease.release()
        await self._lookups.close()
        await self._kube.close()

    def _current_term(self) -> Term:
        problem = self.problem()
        if problem or self.term is None:
            raise Failure(Cause.UNAVAILABLE, problem or "")
        return self.term

    async def _serve_term(self) -> None:
        settings, store = self._settings, Store(self._kube, self._key)
        admit_from = self._clock.now() + PROMISE_SECONDS * self._lease.had_holder
        while True:
            try:
                await store.load()
                break
            except Failure as failure:
                log.warning("cannot read the stored state", why=failure.message)
                await self._clock.sleep(2)
        config = replace(
            settings.config,
            policy=replace(settings.config.policy, cluster_name=settings.cluster_name),
        )
        planner = Planner(
            self._clock, config, self.watched.view, store.state.scaled_jobs, admit_from
        )
        remover = Remover(self._clock, self._kube, store, may_delete=settings.allow_job_deletion)
        self.term = Term(
            clock=self._clock,
            settings=settings,
            kube=self._kube,
            store=store,
            planner=planner,
            removals=Removals(
                self._clock, remover, planner, self._reader, self.granter, self.problem
            ),
            calls=self._calls,
            reader=self._reader,
            granter=self.granter,
            problem=self.problem,
        )
        async with asyncio.TaskGroup() as group:
            group.create_task(self.term.run_upkeep())
            group.create_task(self.term.removals.run())
            if settings.pod_name:
                group.create_task(self._keep_label(Key(self._key.namespace, settings.pod_name)))

    async def _keep_label(self, pod: Key) -> None:
        while True:
            try:
                await actions.mark_holder(self._kube, pod, self._key.name)
            except Failure as failure:
                log.warning("cannot label this pod as the holder", why=failure.message)
                await self._clock.sleep(2)
            else:
                await self._clock.sleep(_LABEL_CHECK_SECONDS)
