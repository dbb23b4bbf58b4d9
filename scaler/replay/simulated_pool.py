"""Simulates an agent pool for a replay: its builds, its Jobs and their agents.

Time jumps from one event to the next: a build is queued, an agent comes online or a build finishes.
Every agent comes online the same number of seconds after its Job is created, and `abilities.py` says
which builds it can run. A new build goes to the idle agent that registered
first, and an agent that becomes free takes the oldest waiting build that it can run.
"""

import heapq
import itertools
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from matchers import Needs
from scaler.plan.job import Job
from scaler.plan.reading import Agent, FinishedBuild, RunningBuild, WaitingBuild
from scaler.replay.arrivals import Arrival, Arrivals
from scaler.replay.setups import Assumptions


@dataclass(eq=False, slots=True)
class AgentJob:
    """A Job with its pod and its agent. All three have the same name, which is a serial number."""

    index: int
    """The index of the Job's ScaledJob."""
    job: Job
    agent: Agent | None = None
    """None until the agent is online."""
    build: RunningBuild | None = None
    idle_since: float = 0


class _AgentEvent(NamedTuple):
    """The moment at which an agent comes online, or finishes its build."""

    at: float
    serial_number: int
    """Keeps events with the same time in the order in which they were scheduled."""
    agent_job: AgentJob


class SimulatedPool:
    """The pool and the cluster. A ScaledJob is identified by its index."""

    def __init__(
        self,
        arrivals: Arrivals,
        scaled_job_count: int,
        can_run: Callable[[int, Needs], bool],
        assumptions: Assumptions,
    ) -> None:
        """`can_run` says whether the agents of the ScaledJob with some index can run a build."""
        self._arrivals = arrivals
        self._can_run = can_run
        self._assumptions = assumptions
        self._queued: list[Arrival] = []
        """The builds in the order in which they were queued. A build's index here is its id."""
        self._agent_events: list[_AgentEvent] = []
        """A heap, with the earliest event first."""
        self._serial_numbers = itertools.count(1)
        self._idle_jobs: list[AgentJob] = []
        """In the order in which their agents registered."""
        self._finished_builds: list[FinishedBuild] = []

        self.now = arrivals.next_time()
        self.waiting: dict[Needs, deque[WaitingBuild]] = {}
        """The builds without an agent, grouped by what they need, oldest first."""
        self.jobs: list[dict[str, AgentJob]] = [{} for _ in range(scaled_job_count)]
        """For each ScaledJob, its unfinished Jobs by name."""
        self.waits: dict[int, float] = {}
        """The seconds that each build waited, by its position. A build that waits has no entry."""
        self.ends: dict[int, float] = {}
        """When each build that has got an agent ends, by its position."""
        self.ran_on: dict[int, int] = {}
        """The index of the ScaledJob that ran each build, by the build's position."""
        self.idle_periods: list[list[tuple[float, float]]] = [[] for _ in self.jobs]
        """For each ScaledJob, the start and the end of each period in which an agent was idle."""
        self.created: list[list[float]] = [[] for _ in self.jobs]
        """For each ScaledJob, the time at which each Job was created."""

    def next_event_time(self) -> float:
        """Return the time of the next event, or infinity if nothing more will happen."""
        next_time = self._arrivals.next_time()
        if self._agent_events:
            next_time = min(next_time, self._agent_events[0].at)
        return next_time

    def advance(self, until: float) -> bool:
        """Let time pass, and return whether any event happened."""
        anything_happened = False
        event_time = self.next_event_time()
        while event_time <= until:
            self.now = event_time
            # If an agent becomes free at the moment at which a build is queued, the agent goes first.
            if self._agent_events and self._agent_events[0].at == event_time:
                self._handle_agent_event(heapq.heappop(self._agent_events).agent_job)
            else:
                self._queue_next_build()
            anything_happened = True
            event_time = self.next_event_time()
        self.now = until
        return anything_happened

    def create_job(self, index: int) -> None:
        """Create a Job, whose agent comes online after the assumed start time."""
        serial_number = next(self._serial_numbers)
        name = str(serial_number)
        agent_job = AgentJob(index, Job(name, self.now, name, pods=(name,), pending_since=self.now))
        self.jobs[index][name] = agent_job
        self.created[index].append(self.now)

        online_at = self.now + self._assumptions.start_seconds
        heapq.heappush(self._agent_events, _AgentEvent(online_at, serial_number, agent_job))

    def remove_job(self, index: int, name: str) -> None:
        """Delete a Job whose agent is idle."""
        agent_job = self.jobs[index].pop(name)
        self._stop_idling(agent_job)

    def take_finished(self) -> tuple[FinishedBuild, ...]:
        """Return the builds that have finished since the last call."""
        finished = tuple(self._finished_builds)
        self._finished_builds.clear()
        return finished

    def close(self) -> None:
        """Record the idle time of the agents that are still idle when the replay ends."""
        for agent_job in list(self._idle_jobs):
            self._stop_idling(agent_job)

    def _queue_next_build(self) -> None:
        arrival = self._arrivals.take_next()
        build = WaitingBuild(self.now, len(self._queued), origin=arrival.origin)
        needs = arrival.needs
        self._queued.append(arrival)

        for agent_job in self._idle_jobs:
            if self._can_run(agent_job.index, needs):
                self._stop_idling(agent_job)
                self._start_build(agent_job, build)
                return
        self.waiting.setdefault(needs, deque()).append(build)

    def _handle_agent_event(self, agent_job: AgentJob) -> None:
        """An agent without a build has just come online. An agent with a build has finished it."""
        if agent_job.build is None:
            self._register_agent(agent_job)
        else:
            self._record_finished_build(agent_job.build, agent_name=agent_job.job.name)
            agent_job.build = None
            if not self._assumptions.reuse_agents:
                del self.jobs[agent_job.index][agent_job.job.name]
                return

        build = self._take_oldest_waiting_build(agent_job.index)
        if build is None:
            self._start_idling(agent_job)
        else:
            self._start_build(agent_job, build)

    def _register_agent(self, agent_job: AgentJob) -> None:
        name = agent_job.job.name
        agent_job.agent = Agent(int(name), name, status_since=self.now)
        agent_job.job = Job(
            name,
            agent_job.job.created_at,
            name,
            pods=(name,),
            started_at=self.now,
            any_started=True,
        )

    def _record_finished_build(self, build: RunningBuild, agent_name: str) -> None:
        finished = FinishedBuild(
            id=build.id,
            needs=build.needs,
            queued_at=build.queued_at,
            finished_at=self.now,
            assigned_at=build.assigned_at,
            agent=agent_name,
            origin=build.origin,
        )
        self._finished_builds.append(finished)
        self._arrivals.record_end(self._queued[build.id].position, self.now)

    def _take_oldest_waiting_build(self, index: int) -> WaitingBuild | None:
        """Remove and return the oldest waiting build that this ScaledJob's agents can run."""
        runnable_needs = [needs for needs in self.waiting if self._can_run(index, needs)]
        if not runnable_needs:
            return None

        oldest_needs = min(runnable_needs, key=lambda needs: self.waiting[needs][0])
        build = self.waiting[oldest_needs].popleft()
        if not self.waiting[oldest_needs]:
            del self.waiting[oldest_needs]
        return build

    def _start_build(self, agent_job: AgentJob, build: WaitingBuild) -> None:
        arrival = self._queued[build.id]
        agent_job.build = RunningBuild(
            build.id,
            arrival.needs,
            agent_job.job.name,
            queued_at=build.queued_at,
            assigned_at=self.now,
            origin=build.origin,
        )
        ends_at = self.now + arrival.seconds
        self.waits[arrival.position] = self.now - build.queued_at
        self.ends[arrival.position] = ends_at
        self.ran_on[arrival.position] = agent_job.index

        finish = _AgentEvent(ends_at, next(self._serial_numbers), agent_job)
        heapq.heappush(self._agent_events, finish)

    def _start_idling(self, agent_job: AgentJob) -> None:
        agent_job.idle_since = self.now
        self._idle_jobs.append(agent_job)
        self._idle_jobs.sort(key=lambda idle_job: int(idle_job.job.name))

    def _stop_idling(self, agent_job: AgentJob) -> None:
        self._idle_jobs.remove(agent_job)
        self.idle_periods[agent_job.index].append((agent_job.idle_since, self.now))
