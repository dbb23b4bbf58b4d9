"""One ScaledJob on its way through a cycle: what its Jobs are good for, and what it may add."""

from typing import NamedTuple

from scaler.plan import backoff
from scaler.plan.assign import Portion, Seat, idled_beside
from scaler.plan.clusters import Owed, Turns, owed_agents
from scaler.plan.fleet import Fleet, Job, State, state_without_item
from scaler.plan.ownership import Owned
from scaler.plan.policy import Policy
from scaler.plan.rules import AgentRule
from scaler.plan.sizing import jobs_for, jobs_wanted
from scaler.plan.snapshot import Memory, PoolReading
from scaler.plan.work import PoolId
from scaler.plan.workers import size_workers


class Sizes(NamedTuple):
    """In Jobs, within the ScaledJob's maximum."""

    for_items: int
    wanted: int
    """With the warm spares."""
    made_up: int
    """How many of these stand for Jobs that exist but can take no work."""


class Standing:
    """A scratch pad that lives for one cycle. The fleet and its earlier memory stay untouched."""

    def __init__(
        self, fleet: Fleet, before: Memory, owned: Owned, read_at: float, policy: Policy, now: float
    ) -> None:
        if before.generation != fleet.generation:
            before = Memory(
                fleet.generation,
                before.waiting_since,
                idle_since=before.idle_since,
                worked=before.worked,
            )
        self.fleet = fleet
        self.before = before
        self.read_at = read_at
        self.in_progress = owned.in_progress
        self._requests = owned.requests
        self._newest_taken = owned.newest_taken
        self.rules: dict[PoolId, list[AgentRule]] = {}
        for trigger in fleet.pools:
            self.rules.setdefault(trigger.pool, []).append(trigger.rule)
        self.portions: dict[PoolId, Portion] = {}
        self.workers = size_workers(fleet, before.rounds, now)
        self.outdated: list[Job] = []
        """Idle Jobs of an older generation that have left a job waiting."""
        self.misfit: str | None = None
        self.matches_waiting = False
        self._sort_jobs(owned, policy.stuck_after, now)
        self.good_at, self.strikes, self.on_trial = before.good_at, None, False
        if policy.backoff:
            self.good_at = max(self.good_at, backoff.last_good_start(fleet, owned.jobs, now))
            self.strikes = backoff.judge(fleet, before.strikes, self.good_at, policy.backoff, now)
            self.on_trial = bool(
                self.strikes and backoff.may_try(fleet, self.strikes, policy.backoff, now)
            )

    def _sort_jobs(self, owned: Owned, stuck_after: float, now: float) -> None:
        fleet, startup = self.fleet, self.fleet.rule.startup_seconds
        self.states = [fleet.promised, 0, 0, 0]
        """Jobs by `State`."""
        self.stuck: list[Job] = []
        self.idle_since: dict[str, float] = {}
        self.exited = 0
        """Agents' Jobs whose agent has exited, though KEDA still counts them."""
        workers, seen = self.workers.busy, self.before.worked | owned.jobs
        for job in fleet.jobs:
            if job.name in owned.jobs:
                self.states[State.BUSY] += 1
                continue
            state = state_without_item(job, now, startup, stuck_after)
            if state is State.STUCK:
                self.stuck.append(job)
            elif job.ending or (job.partly_exited and job.name in seen):
                self.exited += not fleet.queues
            elif job.running_since is not None:
                if workers:
                    state, workers = State.BUSY, workers - 1
                elif state is State.IDLE and self.rules:
                    first_seen = max(self.read_at, job.running_since + startup)
                    self.idle_since[job.name] = self.before.idle_since.get(job.name, first_seen)
            self.states[state] += 1
        self.worked = frozenset(j.name for j in fleet.jobs + fleet.finished if j.name in seen)
        # Such a Job took a job that the reading still shows as waiting.
        self.done_unseen = sum(
            job.succeeded and (job.finished_at or 0) > self.read_at and job.name not in seen
            for job in fleet.finished
        )

    def note_waiting(self, queued_at: float) -> None:
        """Take in the age of the oldest waiting job that this ScaledJob matches."""
        startup, self.matches_waiting = self.fleet.rule.startup_seconds, True
        self.outdated = [
            job
            for job in self.fleet.jobs
            if not self.fleet.is_current(job)
            and idled_beside(self.idle_since.get(job.name), queued_at, self.read_at, startup)
        ]

    @property
    def is_halted(self) -> bool:
        """Whether it gets no new Job, however much room there is."""
        return bool(self.fleet.blocked or self.misfit or (self.strikes and not self.on_trial))

    @property
    def may_add(self) -> int:
        fleet = self.fleet
        if self.is_halted:
            return 0
        return max(0, min(fleet.maximum - fleet.count, 1 if self.strikes else fleet.maximum))

    @property
    def usable(self) -> int:
        return self.fleet.count - len(self.stuck) - len(self.outdated) - self.exited

    @property
    def failing(self) -> int:
        """Stuck Jobs of the present spec. Making up for these would have no end."""
        return sum(self.fleet.is_current(job) for job in self.stuck)

    def cost(self, pool: PoolId) -> int:
        return min(rule.cost for rule in self.rules[pool])

    def seat(self, reading: PoolReading, cluster: str | None) -> Seat:
        pool = reading.pool.id
        rules, fleet, turns, owed = self.rules[pool], self.fleet, None, Owed()
        if cluster and cluster in rules[0].clusters:
            turns = Turns(rules[0].clusters, cluster, rules[0].takeover_seconds)
            owed = owed_agents(
                turns, reading.pool.running, self._requests, fleet.polling_interval, reading.at
            )
        free = self.usable + self.done_unseen - (self.need - self._need_in(pool))
        # Beside a stuck Job that is not made up for, one more item would start no Job.
        addable = 0 if self.failing else self.may_add
        spare, total = (
            max(0, jobs * rules[0].load.items_per_job - self.in_progress[pool])
            for jobs in (free, free + addable)
        )
        if self.strikes:
            # No build is made to wait for a trial that has so far always failed.
            spare = total = 0
        current = (self.idle_since.get(j.name) for j in fleet.jobs if fleet.is_current(j))
        return Seat(
            spare=spare,
            room=total - spare,
            idle_since=min((since for since in current if since is not None), default=None),
            newest_taken=self._newest_taken,
            startup_seconds=fleet.rule.startup_seconds,
            tried=self.before.tried.get(pool, {}),
            turns=turns,
            owed=owed,
        )

    @property
    def need(self) -> int:
        return self.workers.need + sum(map(self._need_in, self.rules))

    def is_dormant(self, pool: PoolId, waiting: int) -> bool:
        return 0 < waiting <= self.rules[pool][0].load.activation - self.in_progress[pool]

    def waiting_in(self, pool: PoolId) -> int:
        portion = self.portions.get(pool)
        return max(0, portion.jobs - self.done_unseen) if portion else 0

    def _need_in(self, pool: PoolId) -> int:
        return jobs_for(self.in_progress[pool] + self.waiting_in(pool), self.rules[pool][0].load)

    def sizes(self) -> Sizes:
        fleet, need = self.fleet, self.need
        wanted = jobs_wanted(need, fleet.minimum, fleet.rule)
        # Only where a Job is missing: should a useless one end first, KEDA would add one too many.
        counted = self.usable + self.failing
        made_up = fleet.count - counted if wanted > counted else 0
        for_items = max(fleet.minimum, need + made_up * (need > counted))
        if self.on_trial and self.matches_waiting and not self.failing:
            for_items = max(for_items, fleet.count + 1)
        wanted = max(wanted + made_up, for_items)
        return Sizes(min(for_items, fleet.maximum), min(wanted, fleet.maximum), made_up)
