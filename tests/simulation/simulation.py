"""Runs the scaler's real control layer against a simulated cluster, KEDA and Azure.

A test describes some ScaledJobs, adds builds or messages, and lets time pass. Meanwhile the simulated
KEDA polls the scaler and creates Jobs, whose pods take the work. The test can then compare what really
happened with what the scaler reports. Most tests get a simulation from the `simulate` fixture, which
adds the helpers of `tests/support/simulations.py`.
"""

import asyncio
from collections.abc import Callable, Coroutine, Mapping, Sequence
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
from tests.simulation.workload import ScaledJob
from tests.simulation.world import World

_FIRST_POLL_SECONDS = 0.5
"""KEDA's first poll leaves the scaler a moment to start."""


class Deletion(NamedTuple):
    """A Job that the scaler has deleted."""

    job: Job
    was_busy: bool
    """Whether the deletion interrupted a build or a message."""


class _Replica(NamedTuple):
    """One running instance of the scaler."""

    scaler: Scaler
    connection: Connection
    task: asyncio.Task[None]


class Simulation:
    """Time passes only in `run`. Between two runs, a test may change anything.

    Use the simulation as a context manager, so that its tasks are stopped at the end.
    """

    def __init__(
        self,
        scaled_jobs: Sequence[ScaledJob],
        settings: Settings,
        seed: int = 0,
        beside: Self | None = None,
    ) -> None:
        """With `beside`, this is a second cluster, which shares time and Azure with that one.

        Only the first cluster's simulation is then run, and used as a context manager.
        """
        self._settings = settings
        self._loop = beside._loop if beside else SkippingLoop()
        self._errors: list[BaseException] = beside._errors if beside else []
        self._loop.set_exception_handler(self._record_error)
        self.clock = SimClock(self._loop)
        self.random = Random(seed)
        self.api = ApiServer(self.clock)
        self.azure = beside.azure if beside else Azure(self.clock)
        self.organization = self.azure.organizations[URL]
        """The organization that ScaledJobs use unless they have another `url`."""
        self.scaled_jobs = list(scaled_jobs)
        self.jobs: list[Job] = []
        """Every Job that KEDA has created, oldest first, including finished and deleted Jobs."""
        self.deletions: list[Deletion] = []
        self._world = World(self.clock, self.random, self.api, self.azure)
        self._unfinished: dict[ScaledJob, list[Job]] = {
            scaled_job: [] for scaled_job in scaled_jobs
        }
        self._tasks: list[asyncio.Task[None]] = beside._tasks if beside else []
        self.api.on_delete = self._delete_job

        for scaled_job in scaled_jobs:
            self.apply(scaled_job)
        self._replica = self._start_replica()
        for scaled_job in scaled_jobs:
            self.spawn(self._poll_forever(scaled_job))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # A task may start further tasks while it is being cancelled.
        while tasks := asyncio.all_tasks(self._loop):
            for task in tasks:
                task.cancel()
            self._loop.run_until_complete(asyncio.wait(tasks))
        self._loop.run_until_complete(self._loop.shutdown_asyncgens())
        self._loop.close()

    @property
    def elapsed(self) -> float:
        """The simulated seconds since the start."""
        return self._loop.time()

    @property
    def scaler(self) -> Scaler:
        """The scaler that is running. A restart replaces it."""
        return self._replica.scaler

    def run(self, seconds: float) -> Self:
        """Let time pass, and then raise any error of the scaler's or the simulation's tasks."""
        self._loop.run_until_complete(self.clock.sleep(seconds))
        for task in self._tasks:
            if task.done() and not task.cancelled():
                task.result()
        if self._errors:
            raise self._errors[0]
        return self

    def run_until(self, done: Callable[[], object], at_most: float, step: float = 10) -> bool:
        """Check `done` every `step` seconds, and return whether it became true within `at_most`."""
        end = self.elapsed + at_most
        while not done() and self.elapsed < end:
            self.run(step)
        return bool(done())

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Add a task to the simulation. The task makes progress only during `run`."""
        task = self._loop.create_task(work)
        self._tasks.append(task)
        return task

    def apply(self, scaled_job: ScaledJob) -> None:
        """Write the ScaledJob's manifest to the cluster, as `kubectl apply` does."""
        self.api.put("scaledjobs", scaled_job.manifest())

    def restart(self, *, crash: bool = False, clock_ahead: float = 0) -> None:
        """Replace the scaler with a new one, which knows only the cluster and the stored state.

        With `crash`, the old scaler cannot reach the API server while it shuts down. The new
        scaler's clock is `clock_ahead` seconds ahead of the cluster's.
        """

        async def stop(replica: _Replica) -> None:
            if crash:
                await replica.connection.close()
            await replica.scaler.close()

        self._replica.task.cancel()
        self.spawn(stop(self._replica))
        self._replica = self._start_replica(clock_ahead)

    def unfinished(self, scaled_job: ScaledJob) -> list[Job]:
        """Return the ScaledJob's Jobs that have neither finished nor been deleted."""
        jobs = [job for job in self._unfinished[scaled_job] if job.unfinished]
        self._unfinished[scaled_job] = jobs
        return list(jobs)

    def status(self, build: str | None = None) -> Status:
        """Return what the scaler would serve at `/status`."""
        return gather_status(self.scaler, build)

    def report(self, scaled_job: ScaledJob) -> Report:
        """Return the ScaledJob's part of `/status`."""
        reports = self.status().scaled_jobs
        return next(
            report for report in reports if (report.namespace, report.name) == scaled_job.key
        )

    def _start_replica(self, clock_ahead: float = 0) -> _Replica:
        connection = Connection(self.api)
        scaler = Scaler(self._settings, SimClock(self._loop, clock_ahead), self.azure, connection)
        return _Replica(scaler, connection, self.spawn(scaler.run()))

    async def _poll_forever(self, scaled_job: ScaledJob) -> None:
        """Run KEDA's loop for one ScaledJob."""
        await self.clock.sleep(_FIRST_POLL_SECONDS + scaled_job.phase)
        while True:
            poll_started_at = self.elapsed
            if not scaled_job.paused and scaled_job.keda_fault != "silent":
                await self._poll(scaled_job)
            await self.clock.sleep(poll_started_at + scaled_job.interval - self.elapsed)

    async def _poll(self, scaled_job: ScaledJob) -> None:
        """Ask the ScaledJob's triggers, and create as many Jobs as KEDA would."""
        metrics = await self._metrics(scaled_job)
        unfinished = len(self.unfinished(scaled_job))
        pending = self._pending_jobs(scaled_job)
        new_jobs = keda.new_jobs(
            metrics, unfinished, scaled_job.minimum, scaled_job.maximum, pending=pending
        )
        for _ in range(new_jobs):
            if scaled_job.create_seconds:
                await self.clock.sleep(scaled_job.create_seconds)
            if scaled_job.keda_fault != "quota":
                job = Job(self._world, scaled_job)
                self.jobs.append(job)
                self._unfinished[scaled_job].append(job)

    def _pending_jobs(self, _scaled_job: ScaledJob) -> int | None:
        """Return None, because KEDA's `default` scaling strategy does not count pending Jobs."""
        return None

    async def _metrics(self, scaled_job: ScaledJob) -> list[keda.Metric]:
        """Return the answers of the ScaledJob's triggers. As in KEDA, a failed trigger is left out."""
        metrics = []
        if scaled_job.cron:
            metrics.append(keda.Metric(scaled_job.cron, active=True))
        for metadata in scaled_job.triggers(resolved=True):
            scaler = self.scaler
            try:
                metric = await _ask_trigger(scaler, scaled_job, metadata)
            except Failure:
                continue
            # The answer never reaches KEDA if the scaler was restarted during the call.
            if scaler is self.scaler:
                metrics.append(metric)
        return metrics

    def _delete_job(self, name: str) -> None:
        job = next(job for job in self.jobs if job.name == name)
        self.deletions.append(Deletion(job, job.busy))
        job.delete()

    def _record_error(self, _: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        self._errors.append(context.get("exception") or RuntimeError(context["message"]))


async def _ask_trigger(
    scaler: Scaler, scaled_job: ScaledJob, metadata: Mapping[str, str]
) -> keda.Metric:
    call = scaler.calls.of(*scaled_job.key, metadata)
    try:
        value = await scaler.metric(call)
    except Failure:
        # KEDA tries once more.
        value = await scaler.metric(call)
    return keda.Metric(value, await scaler.is_active(call))
