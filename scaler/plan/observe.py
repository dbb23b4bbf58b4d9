"""The first step of a cycle: one state for each Job, with its cause."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from scaler.plan.backlog import Backlog, BacklogId, PoolId
from scaler.plan.evidence.departures import Departures, Exit
from scaler.plan.evidence.message_count import MessageCount, follow_count
from scaler.plan.evidence.pools import PoolEvidence, gather, with_exit, with_ties
from scaler.plan.evidence.workers import BusyWorkers, count_busy
from scaler.plan.fleet import BY_NAME, Fleet, Job
from scaler.plan.memory import FleetMemory, Memory
from scaler.plan.room import Room, find_room
from scaler.plan.snapshot import Snapshot
from scaler.plan.states import Cause, Observed, trouble_of_pod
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

    fleet: Fleet
    before: FleetMemory
    jobs: tuple[Observed, ...]
    finished: tuple[Observed, ...]
    messages: MessageCount | None
    workers: BusyWorkers
    room: Room

    @property
    def count(self) -> int:
        """Its Jobs as KEDA counts them, the promised ones included."""
        return len(self.jobs) + self.room.promised

    @property
    def has_seen_agent(self) -> bool:
        """Whether any agent has been matched to one of its pods since its spec last changed."""
        return self.before.has_seen_agent or any(job.online_since is not None for job in self.jobs)

    def in_progress(self, backlog: BacklogId) -> int:
        return sum(len(job.ties[backlog].builds) for job in self.jobs if backlog in job.ties)

    def done_since(self, backlog: Backlog) -> int:
        """Count the Jobs that may have done an item which this reading still shows as waiting."""
        rule = self.fleet.rules[backlog.id][0]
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
) -> tuple[tuple[Observation, ...], Mapping[BacklogId, Departures]]:
    fleets = sorted(snapshot.fleets, key=lambda fleet: BY_NAME(fleet.key))
    pools = {
        pool.id: gather(
            pool, [f for f in fleets if pool.id in f.rules], memory.of_pool(pool.id).departures
        )
        for pool in snapshot.backlogs.values()
        if isinstance(pool.id, PoolId)
    }
    observations = tuple(
        _observe(
            replace(fleet, minimum=min(fleet.minimum, len(fleet.jobs))) if fleet.paused else fleet,
            memory.of(fleet.key, fleet.generation),
            [pools[pool] for pool in fleet.rules if pool in pools],
            snapshot,
        )
        for fleet in fleets
    )
    return observations, {pool: evidence.departures for pool, evidence in pools.items()}


def _observe(
    fleet: Fleet, before: FleetMemory, pools: Sequence[PoolEvidence], snapshot: Snapshot
) -> Observation:
    read_at = min((pool.reading.at for pool in pools), default=None)
    lists = [pool.reading.agents_at for pool in pools if pool.reading.agents_at is not None]
    agents_at = min(lists) if pools and len(lists) == len(pools) else None

    queues = [snapshot.backlogs[queue] for queue in fleet.rules if not isinstance(queue, PoolId)]
    has_new_job = any(job.created_at > before.newest_job_at for job in fleet.jobs + fleet.finished)
    messages = follow_count(before.messages, queues, has_new_job=has_new_job)

    def judged(seen: Observed) -> Observed:
        job = seen.job
        if fleet.workers and not seen.ties and not seen.online:
            cause, at = _cause_of_worker(fleet, job, snapshot), snapshot.now
            verdict = verdict_of_worker(fleet, job, cause, messages, snapshot.now)
        else:
            cause = _cause_of_agent(fleet, seen, read_at, agents_at, snapshot)
            at = read_at or snapshot.now
            verdict = verdict_of_agent(fleet, seen, cause, agents_at, snapshot.now)
        since = seen.since if cause is seen.cause and seen.since else at
        return replace(seen, cause=cause, since=since, verdict=verdict)

    tied = [
        with_ties(before.jobs.get(job.name), job, fleet, pools, snapshot.now)
        for job in fleet.jobs + fleet.finished
    ]
    evidence = [with_exit(observed, fleet, pools) for observed in tied]
    jobs = tuple(map(judged, evidence[: len(fleet.jobs)]))
    finished = tuple(map(judged, evidence[len(fleet.jobs) :]))
    workers = BusyWorkers()
    if fleet.workers:
        workers = _busy_workers(fleet, jobs, before, snapshot)
        jobs = tuple(_with_messages(jobs, workers.locking + workers.receivers))
    room = find_room(fleet, jobs, finished, before, messages, snapshot)
    return Observation(fleet, before, jobs, finished, messages, workers, room)


def _cause_of_agent(
    fleet: Fleet, seen: Observed, read_at: float | None, agents_at: float | None, snapshot: Snapshot
) -> Cause:
    """The table of states in docs/sizing.md. `seen` still has the cause of the last cycle."""
    job, ties, last = seen.job, seen.ties.values(), seen.cause
    if job.finished_at is None and any(tie.builds for tie in ties):
        return Cause.BUILD
    if job.ending or job.finished_at is not None:
        return Cause.ENDING
    if job.uid in fleet.removing:
        return Cause.REMOVING
    if not job.suspended and (agents := [agent for tie in ties for agent in tie.agents]):
        return Cause.ONLINE if any(agent.enabled for agent in agents) else Cause.DISABLED

    def was_online(started_at: float) -> bool:
        return seen.online is not None and seen.online[1] >= started_at

    started_at = job.started_at or 0
    if job.exited_at is None or job.suspended:
        crashed_online = job.crash is not None and was_online(job.crash.at - job.crash.ran)
        ran_well = crashed_online and seen.verdict.has_started
        timeout = snapshot.policy.pace.pods_ready_timeout_seconds
        if trouble := trouble_of_pod(job, timeout, snapshot.now, ran_well=ran_well):
            return trouble
    elif was_online(started_at) or seen.worked or seen.exit in (Exit.DEPARTURE, Exit.UNWATCHED):
        return Cause.EXITED
    elif fleet.is_waiting_for_azure and fleet.main_container in job.exits:
        # Without Azure, the container is all that shows whether a warm agent is still there.
        return Cause.EXITED
    if agents_at is None:
        if last in _FROM_THE_LIST or (read_at is None and last is Cause.BUILD):
            return last
        is_up = (read_at or snapshot.now) - started_at >= fleet.rule.startup_seconds
        return Cause.TIMER if is_up else Cause.WARMING_UP
    if was_online(started_at):
        return Cause.DONE if seen.worked else Cause.OFFLINE
    if agents_at - started_at < fleet.rule.agent_timeout:
        return Cause.WARMING_UP
    return Cause.NOT_REGISTERED if job.exited_at is None else Cause.EXITED_UNSEEN


def _cause_of_worker(fleet: Fleet, job: Job, snapshot: Snapshot) -> Cause:
    if job.ending or job.finished_at is not None:
        return Cause.ENDING
    if fleet.main_container in job.exits:
        return Cause.WORKER_EXITED
    startup, now = fleet.rule.startup_seconds, snapshot.now
    if job.running_since is not None and now - job.running_since >= startup and not job.suspended:
        return Cause.TIMER
    ran_well = job.crash is not None and job.crash.ran >= startup and job.exited_at is None
    trouble = trouble_of_pod(
        job, snapshot.policy.pace.pods_ready_timeout_seconds, now, ran_well=ran_well
    )
    # Some workers do their work in an init container, and nothing tells those from slow ones.
    if trouble is Cause.NOT_STARTED and job.in_init and not job.crash:
        return Cause.TIMER
    return trouble or Cause.WARMING_UP


def _runs(worker: Observed) -> bool:
    return worker.cause in (Cause.TIMER, Cause.WARMING_UP)


def _busy_workers(
    fleet: Fleet, jobs: tuple[Observed, ...], before: FleetMemory, snapshot: Snapshot
) -> BusyWorkers:
    queues = [(own[0], snapshot.backlogs[q]) for q, own in fleet.rules.items() if own[0].workers]
    running_for = {
        each.job.name: snapshot.now - (each.job.started_at or each.job.created_at)
        if _runs(each)
        else None
        for each in jobs
    }
    return count_busy(queues, running_for, fleet.rule.startup_seconds, before.rounds)


def _with_messages(jobs: tuple[Observed, ...], busy: int) -> Iterator[Observed]:
    """The oldest workers that run are taken for the busy ones."""
    for job in jobs:
        has_message = busy > 0 and _runs(job)
        busy -= has_message
        yield replace(job, cause=Cause.MESSAGE) if has_message else job
