"""Plays the run of a pipeline, in which each stage is queued when the stage before it has ended.

A test that queues builds at fixed times cannot show how one wait delays the rest of a run. Here a
test describes the stages instead, and the run queues their builds as Azure would:

    build = Stage("build", seconds=600)
    tests = Stage("test", seconds=120, jobs=12, demands=["gpu"])
    run = sim.finish_run(build, tests)
    waits(run.builds["test"])
"""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

from tests.simulation.clock import SimClock
from tests.simulation.pipelines import Organization
from tests.simulation.stand_ins.agent_pool import Request

SECONDS_BETWEEN_STAGES = 3
"""How long Azure needs to queue the next stage. This is an assumption, and was not measured."""


@dataclass(frozen=True)
class Stage:
    """Jobs that are queued together, and that may run in parallel."""

    name: str
    seconds: float | Sequence[float]
    """How long each job runs. A sequence has one duration for each job."""
    jobs: int = 1
    demands: Sequence[str] = ()
    fails: bool = False
    """Whether the jobs fail at their end, so that the later stages are never queued."""
    needs_approval: bool = False
    """Whether the stage is queued only after `Run.approve` has been called."""

    @property
    def durations(self) -> Sequence[float]:
        if isinstance(self.seconds, Sequence):
            return self.seconds
        return [self.seconds] * self.jobs


class Run:
    def __init__(
        self, organization: Organization, clock: SimClock, pipeline: str, stages: Sequence[Stage]
    ) -> None:
        self._organization = organization
        self._clock = clock
        self._pipeline = pipeline
        self._stages = stages
        self._id = next(organization.run_ids)
        self._is_approved = asyncio.Event()
        self._is_cancelled = False
        self.builds: dict[str, list[Request]] = {}
        """The builds of each stage that has been queued, by the stage's name."""
        self.has_ended = False

    async def play(self) -> None:
        """Queue one stage after the other, until a build does not succeed."""
        for stage in self._stages:
            if stage.needs_approval:
                await self._is_approved.wait()
            if self._is_cancelled:
                break
            builds = self._queue(stage)
            for build in builds:
                await build.has_finished.wait()
            if any(build.result != "succeeded" for build in builds):
                break
            await self._clock.sleep(SECONDS_BETWEEN_STAGES)
        self.has_ended = True

    def approve(self) -> None:
        self._is_approved.set()

    def cancel(self) -> None:
        """End the run's waiting and running builds at once, and queue no further stage."""
        self._is_cancelled = True
        self._is_approved.set()
        for builds in self.builds.values():
            for build in builds:
                if build.result is None:
                    self._organization.finish(build, "canceled")

    def _queue(self, stage: Stage) -> list[Request]:
        builds = []
        for number, seconds in enumerate(stage.durations, start=1):
            build = self._organization.queue(
                *stage.demands,
                seconds=seconds,
                fails=stage.fails,
                pipeline=self._pipeline,
                run=f"20270115.{self._id}",
                run_id=self._id,
                job=f"{stage.name} {number}",
            )
            builds.append(build)
        self.builds[stage.name] = builds
        return builds
