"""A pool, its builds and its agents, from one event to the next.

Every Job's agent is online after the same time, and can run what its trigger matches or claims.
Azure gives the oldest build to the free agent that registered first.
"""

import heapq
import itertools
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from matchers import Needs
from scaler.plan.job import Job
from scaler.plan.reading import Agent, FinishedBuild, RunningBuild, WaitingBuild
from scaler.replay.setups import Assumed


class Arrival(NamedTuple):
    queued: float
    seconds: float
    needs: Needs


@dataclass(eq=False, slots=True)
class Runner:
    """A Job with its pod and its agent."""

    kind: int
    job: Job
    agent: Agent | None = None
    build: RunningBuild | None = None
    idle_since: float = 0


class World:
    def __init__(
        self,
        arrivals: Sequence[Arrival],
        kinds: int,
        can_run: Callable[[int, Needs], bool],
        assumed: Assumed,
    ) -> None:
        self._arrivals = arrivals
        self._can_run = can_run
        self._assumed = assumed
        self._next_arrival = 0
        self._events: list[tuple[float, int, Runner]] = []
        self._numbers = itertools.count(1)
        self._idle: list[Runner] = []
        self._finished: list[FinishedBuild] = []
        self.now = arrivals[0].queued
        self.waiting: dict[Needs, deque[WaitingBuild]] = {}
        self.runners: list[dict[str, Runner]] = [{} for _ in range(kinds)]
        self.waits: dict[int, float] = {}
        """By the build's place among the arrivals."""
        self.idle_spells: list[tuple[float, float]] = []
        self.created: list[float] = []

    def next_event(self) -> float:
        has_more = self._next_arrival < len(self._arrivals)
        arrival = self._arrivals[self._next_arrival].queued if has_more else float("inf")
        return min(arrival, self._events[0][0]) if self._events else arrival

    def advance(self, until: float) -> bool:
        """Returns whether anything happened."""
        happened = False
        while (at := self.next_event()) <= until:
            self.now, happened = at, True
            if self._events and self._events[0][0] == at:
                self._become_free(heapq.heappop(self._events)[2])
            else:
                self._arrive(self._next_arrival)
                self._next_arrival += 1
        self.now = until
        return happened

    def create(self, kind: int) -> None:
        number = next(self._numbers)
        name = str(number)
        runner = Runner(kind, Job(name, self.now, name, pods=(name,), pending_since=self.now))
        self.runners[kind][name] = runner
        self.created.append(self.now)
        heapq.heappush(self._events, (self.now + self._assumed.start_seconds, number, runner))

    def remove(self, kind: int, name: str) -> None:
        self._stop_idling(self.runners[kind].pop(name))

    def take_finished(self) -> tuple[FinishedBuild, ...]:
        """Return the builds that have finished since the last call."""
        finished = tuple(self._finished)
        self._finished.clear()
        return finished

    def close(self) -> None:
        self.idle_spells += [(runner.idle_since, self.now) for runner in self._idle]

    def _arrive(self, number: int) -> None:
        needs, build = self._arrivals[number].needs, WaitingBuild(self.now, number)
        runner = next((each for each in self._idle if self._can_run(each.kind, needs)), None)
        if runner:
            self._stop_idling(runner)
            self._start(runner, build)
        else:
            self.waiting.setdefault(needs, deque()).append(build)

    def _become_free(self, runner: Runner) -> None:
        name = runner.job.name
        if build := runner.build:
            self._finished.append(
                FinishedBuild(
                    build.id, build.needs, build.queued_at, self.now, build.assigned_at, name
                )
            )
        if runner.agent is None:
            runner.agent = Agent(int(name), name, status_since=self.now)
            runner.job = Job(
                name,
                runner.job.created_at,
                name,
                pods=(name,),
                started_at=self.now,
                any_started=True,
            )
        elif not self._assumed.reuse_agents:
            del self.runners[runner.kind][name]
            return
        runner.build = None
        able = (needs for needs in self.waiting if self._can_run(runner.kind, needs))
        needs = min(able, key=lambda needs: self.waiting[needs][0], default=None)
        if needs is None:
            runner.idle_since = self.now
            self._idle.append(runner)
            self._idle.sort(key=lambda each: int(each.job.name))
            return
        self._start(runner, self.waiting[needs].popleft())
        if not self.waiting[needs]:
            del self.waiting[needs]

    def _start(self, runner: Runner, build: WaitingBuild) -> None:
        arrival = self._arrivals[build.id]
        runner.build = RunningBuild(
            build.id, arrival.needs, runner.job.name, "", build.queued_at, self.now
        )
        self.waits[build.id] = self.now - build.queued_at
        heapq.heappush(self._events, (self.now + arrival.seconds, next(self._numbers), runner))

    def _stop_idling(self, runner: Runner) -> None:
        self._idle.remove(runner)
        self.idle_spells.append((runner.idle_since, self.now))
