"""The first step of a cycle: one state for each Job, with its cause."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from scaler.plan.capacity import Capacity, find_capacity
from scaler.plan.evidence.departures import Departures, Exit
from scaler.plan.evidence.message_count import MessageCount, follow_count
from scaler.plan.evidence.pools import PoolEvidence, gather, with_exit, with_ties
from scaler.plan.evidence.workers import BusyWorkers, count_busy
from scaler.plan.job import Job
from scaler.plan.memory import Memory, ScaledJobMemory
from scaler.plan.reading import PoolId, Reading, SourceId
from scaler.plan.scaled_job import BY_NAME, ScaledJob
from scaler.plan.snapshot import Snapshot
from scaler.plan.states import Cause, ObservedJob, trouble_of_pod
from scaler.plan.verdicts import verdict_of_agent, verdict_of_worker

# What the list of agents has shown stands while the list cannot be read.
_FROM_THE_LIST = (
    Cause.DONE,
    Cause.OFFLINE,
    Cause.DISABLED,
    Cause.NOT_REGISTERED,
    Cause.EXITED_UNSEEN,
)


class Observation(Struct, frozen=True):
    """One ScaledJob after the first step."""

    scaled_job: ScaledJob
    previous: ScaledJobMemory
    jobs: tuple[ObservedJob, ...]
    finished: tuple[ObservedJob, ...]
    messages: MessageCount | None
    workers: BusyWorkers
    capacity: Capacity

    @property
    def count(self) -> int:
        """Its Jobs as KEDA counts them, the promised ones included."""
        return len(self.jobs) + self.capacity.expected_jobs

    @property
    def has_seen_agent(self) -> bool:
        """Whether any agent has been matched to one of its pods since its spec last changed."""
        return self.previous.has_seen_agent or any(
            job.online_since is not None for job in self.jobs
        )

    def in_progress(self, backlog: SourceId) -> int:
        return sum(
            len(job.in_pools[backlog].builds) for job in self.jobs if backlog in job.in_pools
        )

    def done_since(self, backlog: Reading) -> int:
        """Count the Jobs that may have done an item which this reading still shows as waiting."""
        rule = self.scaled_job.triggers[backlog.id][0]
        if rule.receive_and_delete:
            return 0
        return sum(
            observed.cause in (Cause.ENDING, Cause.EXITED, Cause.WORKER_EXITED)
            and not observed.worked
            and observed.job.may_have_ended_after(backlog.at)
            # The message of a worker that has failed is delivered again.
            and (observed.job.exited_with_zero or not rule.workers)
            for observed in self.jobs + self.finished
        )


def observe(
    snapshot: Snapshot, memory: Memory
) -> tuple[tuple[Observation, ...], Mapping[SourceId, Departures]]:
    scaled_jobs = sorted(snapshot.scaled_jobs, key=lambda scaled_job: BY_NAME(scaled_job.key))
    pools = {
        pool.id: gather(
            pool,
            [f for f in scaled_jobs if pool.id in f.triggers],
            memory.of_pool(pool.id).departures,
        )
        for pool in snapshot.readings.values()
        if isinstance(pool.id, PoolId)
    }
    observations = tuple(
        _observe(
            replace(scaled_job, minimum=min(scaled_job.minimum, len(scaled_job.jobs)))
            if scaled_job.paused
            else scaled_job,
            memory.of(scaled_job.key, scaled_job.generation),
            [pools[pool] for pool in scaled_job.triggers if pool in pools],
            snapshot,
        )
        for scaled_job in scaled_jobs
    )
    return observations, {pool: evidence.departures for pool, evidence in pools.items()}


def _observe(
    scaled_job: ScaledJob,
    before: ScaledJobMemory,
    pools: Sequence[PoolEvidence],
    snapshot: Snapshot,
) -> Observation:
    read_at = min((pool.reading.at for pool in pools), default=None)
    lists = [pool.reading.agents_at for pool in pools if pool.reading.agents_at is not None]
    agents_at = min(lists) if pools and len(lists) == len(pools) else None

    queues = [
        snapshot.readings[queue] for queue in scaled_job.triggers if not isinstance(queue, PoolId)
    ]
    has_new_job = any(
        job.created_at > before.newest_job_at for job in scaled_job.jobs + scaled_job.finished
    )
    messages = follow_count(before.messages, queues, has_new_job=has_new_job)

    def judged(seen: ObservedJob) -> ObservedJob:
        job = seen.job
        if scaled_job.workers and not seen.in_pools and not seen.online:
            cause, at = _cause_of_worker(scaled_job, job, snapshot), snapshot.now
            verdict = verdict_of_worker(scaled_job, job, cause, messages, snapshot.now)
        else:
            cause = _cause_of_agent(scaled_job, seen, read_at, agents_at, snapshot)
            at = read_at or snapshot.now
            verdict = verdict_of_agent(scaled_job, seen, cause, agents_at, snapshot.now)
        since = seen.since if cause is seen.cause and seen.since else at
        return replace(seen, cause=cause, since=since, verdict=verdict)

    tied = [
        with_ties(before.jobs.get(job.name), job, scaled_job, pools, snapshot.now)
        for job in scaled_job.jobs + scaled_job.finished
    ]
    evidence = [with_exit(observed, scaled_job, pools) for observed in tied]
    jobs = tuple(map(judged, evidence[: len(scaled_job.jobs)]))
    finished = tuple(map(judged, evidence[len(scaled_job.jobs) :]))
    workers = BusyWorkers()
    if scaled_job.workers:
        workers = _busy_workers(scaled_job, jobs, before, snapshot)
        jobs = tuple(_with_messages(jobs, workers.locking + workers.receivers))
    room = find_capacity(scaled_job, jobs, finished, before, messages, snapshot)
    return Observation(scaled_job, before, jobs, finished, messages, workers, room)


def _cause_of_agent(
    scaled_job: ScaledJob,
    seen: ObservedJob,
    read_at: float | None,
    agents_at: float | None,
    snapshot: Snapshot,
) -> Cause:
    """The table of states in docs/sizing.md. `seen` still has the cause of the last cycle."""
    job, in_pools, last = seen.job, seen.in_pools.values(), seen.cause
    if job.finished_at is None and any(tie.builds for tie in in_pools):
        return Cause.BUILD
    if job.ending or job.finished_at is not None:
        return Cause.ENDING
    if job.uid in scaled_job.removing:
        return Cause.REMOVING
    if not job.suspended and (agents := [agent for tie in in_pools for agent in tie.agents]):
        return Cause.ONLINE if any(agent.enabled for agent in agents) else Cause.DISABLED

    def was_online(started_at: float) -> bool:
        return seen.online is not None and seen.online[1] >= started_at

    started_at = job.started_at or 0
    if job.exited_at is None or job.suspended:
        crashed_online = job.crash is not None and was_online(job.crash.at - job.crash.ran)
        ran_well = crashed_online and seen.verdict.has_started
        timeout = snapshot.policy.backoff_or_default.pods_ready_timeout_seconds
        if trouble := trouble_of_pod(job, timeout, snapshot.now, ran_well=ran_well):
            return trouble
    elif was_online(started_at) or seen.worked or seen.exit in (Exit.DEPARTURE, Exit.UNWATCHED):
        return Cause.EXITED
    elif scaled_job.is_waiting_for_azure and scaled_job.main_container in job.exits:
        # Without Azure, the container is all that shows whether a warm agent is still there.
        return Cause.EXITED
    if agents_at is None:
        if last in _FROM_THE_LIST or (read_at is None and last is Cause.BUILD):
            return last
        is_up = (read_at or snapshot.now) - started_at >= scaled_job.settings.startup_seconds
        return Cause.TIMER if is_up else Cause.WARMING_UP
    if was_online(started_at):
        return Cause.DONE if seen.worked else Cause.OFFLINE
    if agents_at - started_at < scaled_job.settings.agent_timeout:
        return Cause.WARMING_UP
    return Cause.NOT_REGISTERED if job.exited_at is None else Cause.EXITED_UNSEEN


def _cause_of_worker(scaled_job: ScaledJob, job: Job, snapshot: Snapshot) -> Cause:
    if job.ending or job.finished_at is not None:
        return Cause.ENDING
    if scaled_job.main_container in job.exits:
        return Cause.WORKER_EXITED
    startup, now = scaled_job.settings.startup_seconds, snapshot.now
    if job.running_since is not None and now - job.running_since >= startup and not job.suspended:
        return Cause.TIMER
    ran_well = job.crash is not None and job.crash.ran >= startup and job.exited_at is None
    trouble = trouble_of_pod(
        job, snapshot.policy.backoff_or_default.pods_ready_timeout_seconds, now, ran_well=ran_well
    )
    # Some workers do their work in an init container, and nothing tells those from slow ones.
    if trouble is Cause.NOT_STARTED and job.in_init and not job.crash:
        return Cause.TIMER
    return trouble or Cause.WARMING_UP


def _runs(worker: ObservedJob) -> bool:
    return worker.cause in (Cause.TIMER, Cause.WARMING_UP)


def _busy_workers(
    scaled_job: ScaledJob,
    jobs: tuple[ObservedJob, ...],
    before: ScaledJobMemory,
    snapshot: Snapshot,
) -> BusyWorkers:
    queues = [
        (own[0], snapshot.readings[q]) for q, own in scaled_job.triggers.items() if own[0].workers
    ]
    running_for = {
        each.job.name: snapshot.now - (each.job.started_at or each.job.created_at)
        if _runs(each)
        else None
        for each in jobs
    }
    return count_busy(queues, running_for, scaled_job.settings.startup_seconds, before.rounds)


def _with_messages(jobs: tuple[ObservedJob, ...], busy: int) -> Iterator[ObservedJob]:
    """The oldest workers that run are taken for the busy ones."""
    for job in jobs:
        has_message = busy > 0 and _runs(job)
        busy -= has_message
        yield replace(job, cause=Cause.MESSAGE) if has_message else job
