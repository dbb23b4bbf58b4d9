"""The first step of a plan: finds out what each Job of each ScaledJob is doing.

Kubernetes shows whether a Job's pod runs, and Azure shows whether an agent is online or has a
build. This step combines the two with what earlier plans saw. Each Job gets a state with a cause
(`job_causes.py`) and a start result (`start_results.py`), and each ScaledJob gets its free capacity
(`capacity.py`).
"""

from collections.abc import Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from scaler.plan.capacity import Capacity, find_capacity
from scaler.plan.evidence.departures import Departures
from scaler.plan.evidence.message_count import MessageCount, follow_message_count
from scaler.plan.evidence.pools import PoolEvidence, gather, with_agents, with_exit
from scaler.plan.evidence.workers import BusyWorkers, count_busy_workers
from scaler.plan.job import Job
from scaler.plan.job_causes import cause_of_agent, cause_of_worker
from scaler.plan.memory import Memory, ScaledJobMemory
from scaler.plan.reading import PoolId, Reading, SourceId
from scaler.plan.scaled_job import BY_NAME, ScaledJob
from scaler.plan.snapshot import Snapshot
from scaler.plan.start_results import start_result_of_agent, start_result_of_worker
from scaler.plan.states import Cause, ObservedJob


class Observation(Struct, frozen=True):
    """What is known about one ScaledJob after the first step of a plan."""

    scaled_job: ScaledJob
    previous: ScaledJobMemory
    """What the previous plan left for this ScaledJob."""
    jobs: tuple[ObservedJob, ...]
    """The unfinished Jobs, oldest first."""
    finished: tuple[ObservedJob, ...]
    """The Jobs that finished in the last few minutes."""
    messages: MessageCount | None
    """The messages in the ScaledJob's queues. None if no queue has been read."""
    workers: BusyWorkers
    capacity: Capacity

    @property
    def job_count(self) -> int:
        """Return the number of unfinished Jobs, including those that are not visible yet."""
        return len(self.jobs) + self.capacity.expected_jobs

    @property
    def has_seen_agent(self) -> bool:
        """Return whether an agent has been matched to a pod since the spec last changed."""
        if self.previous.has_seen_agent:
            return True
        return any(observed.online_since is not None for observed in self.jobs)

    def in_progress(self, source_id: SourceId) -> int:
        """Count the builds of this pool that run on the ScaledJob's agents."""
        return sum(
            len(observed.in_pools[source_id].builds)
            for observed in self.jobs
            if source_id in observed.in_pools
        )

    def jobs_ended_since(self, reading: Reading) -> int:
        """Count the Jobs that may have finished an item which this reading still shows as waiting."""
        trigger = self.scaled_job.triggers[reading.id][0]
        if trigger.receive_and_delete:
            return 0

        count = 0
        for observed in self.jobs + self.finished:
            has_ended = observed.cause in (Cause.ENDING, Cause.EXITED, Cause.WORKER_EXITED)
            if not has_ended or observed.had_build:
                continue
            if trigger.workers and not observed.job.exited_with_zero:
                # The message of a worker that has failed is delivered again.
                continue
            if observed.job.may_have_ended_after(reading.at):
                count += 1
        return count


def observe(
    snapshot: Snapshot, memory: Memory
) -> tuple[tuple[Observation, ...], Mapping[SourceId, Departures]]:
    """Return an observation of each ScaledJob, sorted by name, and the builds that left each pool."""
    scaled_jobs = sorted(snapshot.scaled_jobs, key=lambda scaled_job: BY_NAME(scaled_job.key))
    evidence_by_pool = _gather_pool_evidence(scaled_jobs, snapshot, memory)

    observations = []
    for scaled_job in scaled_jobs:
        if scaled_job.paused:
            # KEDA does not fill a paused ScaledJob up to its minReplicaCount.
            scaled_job = replace(scaled_job, minimum=min(scaled_job.minimum, len(scaled_job.jobs)))
        previous = memory.of(scaled_job.key, scaled_job.generation)
        pools = [
            evidence_by_pool[source_id]
            for source_id in scaled_job.triggers
            if source_id in evidence_by_pool
        ]
        observations.append(_observe_scaled_job(scaled_job, previous, pools, snapshot))

    departures = {pool_id: evidence.departures for pool_id, evidence in evidence_by_pool.items()}
    return tuple(observations), departures


def _gather_pool_evidence(
    scaled_jobs: Sequence[ScaledJob], snapshot: Snapshot, memory: Memory
) -> dict[SourceId, PoolEvidence]:
    """Match the agents and the builds of each pool to the Jobs of the ScaledJobs on that pool."""
    evidence: dict[SourceId, PoolEvidence] = {}
    for reading in snapshot.readings.values():
        pool_id = reading.id
        if isinstance(pool_id, PoolId):
            on_pool = [scaled_job for scaled_job in scaled_jobs if pool_id in scaled_job.triggers]
            evidence[pool_id] = gather(reading, on_pool, memory.of_pool(pool_id).departures)
    return evidence


def _observe_scaled_job(
    scaled_job: ScaledJob,
    previous: ScaledJobMemory,
    pools: Sequence[PoolEvidence],
    snapshot: Snapshot,
) -> Observation:
    now = snapshot.now
    pools_read_at = min((pool.reading.at for pool in pools), default=None)
    agents_listed_at = _agents_listed_at(pools)
    messages = _count_messages(scaled_job, previous, snapshot)

    def observe_job(job: Job) -> ObservedJob:
        observed = with_agents(previous.jobs.get(job.name), job, scaled_job, pools, now)
        observed = with_exit(observed, scaled_job, pools)

        # A ScaledJob can read both queues and pools. Its Job is a worker until an agent shows up.
        if scaled_job.has_workers and not observed.in_pools and not observed.last_online:
            cause = cause_of_worker(scaled_job, job, snapshot)
            result = start_result_of_worker(scaled_job, job, cause, messages, now)
            since = now
        else:
            cause = cause_of_agent(scaled_job, observed, pools_read_at, agents_listed_at, snapshot)
            result = start_result_of_agent(scaled_job, observed, cause, agents_listed_at, now)
            since = pools_read_at or now

        if cause is observed.cause and observed.since:
            since = observed.since
        return replace(observed, cause=cause, since=since, start_result=result)

    jobs = tuple(map(observe_job, scaled_job.jobs))
    finished = tuple(map(observe_job, scaled_job.finished))
    workers = BusyWorkers()
    if scaled_job.has_workers:
        workers = _count_busy_workers(scaled_job, jobs, previous, snapshot)
        jobs = _mark_busy_workers(jobs, workers.with_locked_message + workers.with_deleted_message)
    capacity = find_capacity(scaled_job, jobs, finished, previous, messages, snapshot)
    return Observation(scaled_job, previous, jobs, finished, messages, workers, capacity)


def _agents_listed_at(pools: Sequence[PoolEvidence]) -> float | None:
    """Return the time of the oldest list of agents, or None unless every pool has such a list."""
    times = []
    for pool in pools:
        if pool.reading.agents_at is None:
            return None
        times.append(pool.reading.agents_at)
    return min(times, default=None)


def _count_messages(
    scaled_job: ScaledJob, previous: ScaledJobMemory, snapshot: Snapshot
) -> MessageCount | None:
    """Return the count of messages in the ScaledJob's queues, and how that count has changed."""
    queues = [
        snapshot.readings[source_id]
        for source_id in scaled_job.triggers
        if not isinstance(source_id, PoolId)
    ]
    all_jobs = scaled_job.jobs + scaled_job.finished
    has_new_job = any(job.created_at > previous.newest_job_at for job in all_jobs)
    return follow_message_count(previous.messages, queues, has_new_job=has_new_job)


def _is_running(worker: ObservedJob) -> bool:
    return worker.cause in (Cause.PAST_STARTUP, Cause.WARMING_UP)


def _count_busy_workers(
    scaled_job: ScaledJob,
    jobs: tuple[ObservedJob, ...],
    previous: ScaledJobMemory,
    snapshot: Snapshot,
) -> BusyWorkers:
    """Estimate how many of the ScaledJob's workers have a message."""
    queues = [
        (triggers[0], snapshot.readings[source_id])
        for source_id, triggers in scaled_job.triggers.items()
        if triggers[0].workers
    ]
    running_seconds: dict[str, float | None] = {}
    for observed in jobs:
        job = observed.job
        started_at = job.started_at or job.created_at
        running_seconds[job.name] = snapshot.now - started_at if _is_running(observed) else None
    return count_busy_workers(
        queues, running_seconds, scaled_job.settings.startup_seconds, previous.rounds
    )


def _mark_busy_workers(jobs: tuple[ObservedJob, ...], busy_count: int) -> tuple[ObservedJob, ...]:
    """Mark the oldest running workers as busy, since a queue does not say which have a message."""
    marked = []
    for observed in jobs:
        if busy_count > 0 and _is_running(observed):
            marked.append(replace(observed, cause=Cause.MESSAGE))
            busy_count -= 1
        else:
            marked.append(observed)
    return tuple(marked)
