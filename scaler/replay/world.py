"""Simulates an agent pool for a replay: its builds, its Jobs and their agents.

Time jumps from one event to the next: a build is queued, an agent comes online or a build finishes.
Every agent comes online the same number of seconds after its Job is created, and can run the builds
that its triggers match or have the capabilities for. A new build goes to the idle agent that registered
first, and an agent that becomes free takes the oldest waiting build that it can run.
"""

import heapq
import itertools
import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from matchers import Needs
from scaler.plan.job import Job
from scaler.plan.reading import Agent, FinishedBuild, RunningBuild, WaitingBuild
from scaler.replay.setups import Assumed


class Arrival(NamedTuple):
    """A recorded build. Its index among the arrivals serves as its id."""

    queued: float
    seconds: float
    """How long the build runs."""
    needs: Needs


@dataclass(eq=False, slots=True)
class Runner:
    """A Job with its pod and its agent. All three have the same name, which is a serial number."""

    kind: int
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
    runner: Runner


class World:
    """The pool and the cluster. A ScaledJob is identified by its index, which is called `kind`."""

    def __init__(
        self,
        arrivals: Sequence[Arrival],
        kinds: int,
        can_run: Callable[[int, Needs], bool],
        assumed: Assumed,
    ) -> None:
        """`kinds` is the number of ScaledJobs. `can_run` says whether one's agents can run a build."""
        self._arrivals = arrivals
        self._can_run = can_run
        self._assumed = assumed
        self._next_build_id = 0
        self._agent_events: list[_AgentEvent] = []
        """A heap, with the earliest event first."""
        self._serial_numbers = itertools.count(1)
        self._idle_runners: list[Runner] = []
        """In the order in which their agents registered."""
        self._finished_builds: list[FinishedBuild] = []

        self.now = arrivals[0].queued
        self.waiting: dict[Needs, deque[WaitingBuild]] = {}
        """The builds without an agent, grouped by what they need, oldest first."""
        self.runners: list[dict[str, Runner]] = [{} for _ in range(kinds)]
        """For each ScaledJob, its unfinished Jobs by name."""
        self.waits: dict[int, float] = {}
        """The seconds that each build waited, by its id. A build that still waits has no entry."""
        self.idle_spells: list[tuple[float, float]] = []
        """The start and the end of each period in which an agent was idle."""
        self.created: list[float] = []
        """The time at which each Job was created."""

    def next_event(self) -> float:
        """Return the time of the next event, or infinity if nothing more will happen."""
        next_time = math.inf
        if self._next_build_id < len(self._arrivals):
            next_time = self._arrivals[self._next_build_id].queued
        if self._agent_events:
            next_time = min(next_time, self._agent_events[0].at)
        return next_time

    def advance(self, until: float) -> bool:
        """Let time pass, and return whether any event happened."""
        anything_happened = False
        event_time = self.next_event()
        while event_time <= until:
            self.now = event_time
            # If an agent becomes free at the moment at which a build is queued, the agent goes first.
            if self._agent_events and self._agent_events[0].at == event_time:
                self._handle_agent_event(heapq.heappop(self._agent_events).runner)
            else:
                self._queue_next_build()
            anything_happened = True
            event_time = self.next_event()
        self.now = until
        return anything_happened

    def create(self, kind: int) -> None:
        """Create a Job, whose agent comes online after the assumed start time."""
        serial_number = next(self._serial_numbers)
        name = str(serial_number)
        runner = Runner(kind, Job(name, self.now, name, pods=(name,), pending_since=self.now))
        self.runners[kind][name] = runner
        self.created.append(self.now)

        online_at = self.now + self._assumed.start_seconds
        heapq.heappush(self._agent_events, _AgentEvent(online_at, serial_number, runner))

    def remove(self, kind: int, name: str) -> None:
        """Delete a Job whose agent is idle."""
        runner = self.runners[kind].pop(name)
        self._stop_idling(runner)

    def take_finished(self) -> tuple[FinishedBuild, ...]:
        """Return the builds that have finished since the last call."""
        finished = tuple(self._finished_builds)
        self._finished_builds.clear()
        return finished

    def close(self) -> None:
        """Record the idle time of the agents that are still idle when the replay ends."""
        self.idle_spells += [(runner.idle_since, self.now) for runner in self._idle_runners]

    def _queue_next_build(self) -> None:
        build = WaitingBuild(self.now, self._next_build_id)
        needs = self._arrivals[build.id].needs
        self._next_build_id += 1

        for runner in self._idle_runners:
            if self._can_run(runner.kind, needs):
                self._stop_idling(runner)
                self._start_build(runner, build)
                return
        self.waiting.setdefault(needs, deque()).append(build)

    def _handle_agent_event(self, runner: Runner) -> None:
        """An agent without a build has just come online. An agent with a build has finished it."""
        if runner.build is None:
            self._register_agent(runner)
        else:
            self._record_finished_build(runner.build, agent_name=runner.job.name)
            runner.build = None
            if not self._assumed.reuse_agents:
                del self.runners[runner.kind][runner.job.name]
                return

        build = self._take_oldest_waiting_build(runner.kind)
        if build is None:
            self._start_idling(runner)
        else:
            self._start_build(runner, build)

    def _register_agent(self, runner: Runner) -> None:
        name = runner.job.name
        runner.agent = Agent(int(name), name, status_since=self.now)
        runner.job = Job(
            name, runner.job.created_at, name, pods=(name,), started_at=self.now, any_started=True
        )

    def _record_finished_build(self, build: RunningBuild, agent_name: str) -> None:
        finished = FinishedBuild(
            build.id, build.needs, build.queued_at, self.now, build.assigned_at, agent_name
        )
        self._finished_builds.append(finished)

    def _take_oldest_waiting_build(self, kind: int) -> WaitingBuild | None:
        """Remove and return the oldest waiting build that this ScaledJob's agents can run."""
        runnable_needs = [needs for needs in self.waiting if self._can_run(kind, needs)]
        if not runnable_needs:
            return None

        oldest_needs = min(runnable_needs, key=lambda needs: self.waiting[needs][0])
        build = self.waiting[oldest_needs].popleft()
        if not self.waiting[oldest_needs]:
            del self.waiting[oldest_needs]
        return build

    def _start_build(self, runner: Runner, build: WaitingBuild) -> None:
        arrival = self._arrivals[build.id]
        runner.build = RunningBuild(
            build.id,
            arrival.needs,
            runner.job.name,
            queued_at=build.queued_at,
            assigned_at=self.now,
        )
        self.waits[build.id] = self.now - build.queued_at

        finish = _AgentEvent(self.now + arrival.seconds, next(self._serial_numbers), runner)
        heapq.heappush(self._agent_events, finish)

    def _start_idling(self, runner: Runner) -> None:
        runner.idle_since = self.now
        self._idle_runners.append(runner)
        self._idle_runners.sort(key=lambda idle_runner: int(idle_runner.job.name))

    def _stop_idling(self, runner: Runner) -> None:
        self._idle_runners.remove(runner)
        self.idle_spells.append((runner.idle_since, self.now))
