"""Runs the real control layer against a made-up cluster, KEDA and Azure."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from random import Random
from typing import Any, NamedTuple, Self

from scaler.control.answer import Scaler
from scaler.control.settings import Settings
from scaler.control.status.gather import gather_status
from scaler.control.status.report import Report, Status
from scaler.failure import Failure
from scaler.replay import keda
from tests.simulation.api_server import ApiServer, Connection
from tests.simulation.azure import URL, Azure
from tests.simulation.clock import SimClock, SkippingLoop
from tests.simulation.jobs import Job
from tests.simulation.pods import World
from tests.simulation.workload import ScaledJob


class Deletion(NamedTuple):
    """Of a Job, by the scaler."""

    job: Job
    was_busy: bool


class _Replica(NamedTuple):
    scaler: Scaler
    connection: Connection
    task: asyncio.Task[None]


class Simulation:
    """Time passes only in `run`. Between runs, the caller may change anything."""

    def __init__(self, scaled_jobs: Sequence[ScaledJob], settings: Settings, seed: int = 0) -> None:
        self._settings = settings
        self._loop = SkippingLoop()
        self._errors: list[BaseException] = []
        self._loop.set_exception_handler(self._note_error)
        self.clock = SimClock(self._loop)
        self.random = Random(seed)
        self.api, self.azure = ApiServer(self.clock), Azure(self.clock)
        self.organization = self.azure.organizations[URL]
        self.scaled_jobs = list(scaled_jobs)
        self.jobs: list[Job] = []
        """All that were ever created."""
        self.deletions: list[Deletion] = []
        self._world = World(self.clock, self.random, self.api, self.azure)
        self._unfinished: dict[ScaledJob, list[Job]] = {each: [] for each in scaled_jobs}
        self._tasks: list[asyncio.Task[None]] = []
        self.api.on_delete = self._delete
        for each in scaled_jobs:
            self.apply(each)
        self._replica = self._start_replica()
        for each in scaled_jobs:
            self.spawn(self._poll_for_ever(each))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while tasks := asyncio.all_tasks(self._loop):
            for task in tasks:
                task.cancel()
            self._loop.run_until_complete(asyncio.wait(tasks))
        self._loop.run_until_complete(self._loop.shutdown_asyncgens())
        self._loop.close()

    @property
    def elapsed(self) -> float:
        return self._loop.time()

    @property
    def scaler(self) -> Scaler:
        return self._replica.scaler

    def run(self, seconds: float) -> Self:
        """Whatever a task of the scaler or of the simulation has raised is raised here."""
        self._loop.run_until_complete(self.clock.sleep(seconds))
        for task in self._tasks:
            if task.done() and not task.cancelled():
                task.result()
        if self._errors:
            raise self._errors[0]
        return self

    def run_until(self, done: Callable[[], object], at_most: float, step: float = 10) -> bool:
        end = self.elapsed + at_most
        while not done() and self.elapsed < end:
            self.run(step)
        return bool(done())

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.append(self._loop.create_task(work))
        return self._tasks[-1]

    def apply(self, scaled_job: ScaledJob) -> None:
        self.api.put("scaledjobs", scaled_job.manifest())

    def restart(self, *, crash: bool = False, clock_ahead: float = 0) -> None:
        """Replace the server by one that knows only the cluster and the stored state."""

        async def stop(old: _Replica) -> None:
            if crash:
                await old.connection.close()
            await old.scaler.close()

        self._replica.task.cancel()
        self.spawn(stop(self._replica))
        self._replica = self._start_replica(clock_ahead)

    def unfinished(self, scaled_job: ScaledJob) -> list[Job]:
        self._unfinished[scaled_job] = [
            job for job in self._unfinished[scaled_job] if job.unfinished
        ]
        return list(self._unfinished[scaled_job])

    def status(self, build: str | None = None) -> Status:
        return gather_status(self.scaler, build)

    def report(self, scaled_job: ScaledJob) -> Report:
        return next(r for r in self.status().scaled_jobs if (r.namespace, r.name) == scaled_job.key)

    def _start_replica(self, clock_ahead: float = 0) -> _Replica:
        connection = Connection(self.api)
        scaler = Scaler(self._settings, SimClock(self._loop, clock_ahead), self.azure, connection)
        return _Replica(scaler, connection, self.spawn(scaler.run()))

    async def _poll_for_ever(self, scaled_job: ScaledJob) -> None:
        """KEDA's loop for one ScaledJob. The first poll leaves the server a moment to start."""
        await self.clock.sleep(0.5 + scaled_job.phase)
        while True:
            began = self.elapsed
            if not scaled_job.paused and scaled_job.keda_fault != "silent":
                await self._poll(scaled_job)
            await self.clock.sleep(began + scaled_job.interval - self.elapsed)

    async def _metrics(self, scaled_job: ScaledJob) -> list[keda.Metric]:
        """What the ScaledJob's triggers answer. A trigger that fails is left out, as in KEDA."""
        metrics = [keda.Metric(scaled_job.cron, active=True)] if scaled_job.cron else []
        for metadata in scaled_job.triggers(resolved=True):
            scaler = self.scaler
            try:
                call = scaler.calls.of(*scaled_job.key, metadata)
                try:
                    value = await scaler.metric(call)
                except Failure:
                    value = await scaler.metric(call)  # KEDA tries once more.
                metric = keda.Metric(value, await scaler.is_active(call))
            except Failure:
                continue
            if scaler is self.scaler:
                metrics.append(metric)
        return metrics

    async def _poll(self, scaled_job: ScaledJob) -> None:
        metrics = await self._metrics(scaled_job)
        count = len(self.unfinished(scaled_job))
        for _ in range(keda.new_jobs(metrics, count, scaled_job.minimum, scaled_job.maximum)):
            if scaled_job.create_seconds:
                await self.clock.sleep(scaled_job.create_seconds)
            if scaled_job.keda_fault != "quota":
                self.jobs.append(Job(self._world, scaled_job))
                self._unfinished[scaled_job].append(self.jobs[-1])

    def _delete(self, name: str) -> None:
        job = next(job for job in self.jobs if job.name == name)
        self.deletions.append(Deletion(job, job.busy))
        job.delete()

    def _note_error(self, _: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        self._errors.append(context.get("exception") or RuntimeError(context["message"]))
