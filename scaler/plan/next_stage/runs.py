"""Follows the pipeline runs of a pool from one reading to the next.

A reading shows only the builds that wait or run, and some that have finished. To tell which build
followed which, the earlier builds of a run are needed too, so they are kept here until the run is over.

Azure may be slow to list a finished build, or may never list it. A build that has disappeared is
therefore taken to have ended between the two readings, until Azure gives the exact time.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, TypeAlias

from msgspec import Struct
from msgspec.structs import replace

from matchers import Needs
from scaler.plan.next_stage.steps import End, RunBuild, Step, find_steps, job_key
from scaler.plan.reading import Origin, Reading
from scaler.plan.scaled_job import Key

_KEPT_SECONDS = 600
"""A run is forgotten this long after its last build has ended, even if an approval may follow."""

_RunId: TypeAlias = tuple[str, str]
"""The ids of the pipeline and of the run."""

FindScaledJobs: TypeAlias = Callable[[Mapping[int, Needs]], Mapping[int, Key]]
"""Returns the ScaledJob that would get each build, by the build's id."""


class Run(Struct, frozen=True, gc=False):
    builds: Mapping[int, RunBuild]
    steps: tuple[Step, ...]
    ended_at: float | None
    """When the last build ended, or None while a build waits or runs."""


class Runs(Struct, frozen=True, gc=False):
    """The pipeline runs of one pool that are under way or have just ended."""

    read_at: float = 0
    by_id: Mapping[_RunId, Run] = {}


class _Listed(NamedTuple):
    """A build as one reading shows it."""

    origin: Origin
    needs: Needs
    name: str
    queued_at: float
    assigned_at: float | None = None
    end: End | None = None


def follow_runs(
    previous: Runs, pool: Reading, find_scaled_jobs: FindScaledJobs
) -> tuple[Runs, list[Run]]:
    """Return the pool's runs after this reading, and those of them that have changed."""
    if pool.at <= previous.read_at:
        return previous, []

    listed = dict(_listed_builds(pool))
    changes: dict[_RunId, dict[int, RunBuild]] = defaultdict(dict)
    for run_id, build in _new_and_changed_builds(previous, listed, find_scaled_jobs):
        changes[run_id][build.id] = build

    by_id = {}
    for run_id, run in previous.by_id.items():
        if run.ended_at is None or pool.at - run.ended_at <= _KEPT_SECONDS:
            by_id[run_id] = run
        for build in run.builds.values():
            if build.end is None and build.id not in listed:
                end = End(max(previous.read_at, build.queued_at), pool.at)
                changes[run_id][build.id] = replace(build, end=end)

    for run_id, changed_builds in changes.items():
        known_builds = by_id[run_id].builds if run_id in by_id else {}
        by_id[run_id] = _run({**known_builds, **changed_builds})
    return Runs(pool.at, by_id), [by_id[run_id] for run_id in changes]


def _listed_builds(pool: Reading) -> Iterator[tuple[int, _Listed]]:
    """Yield the builds whose run is known, each with its id. Finished builds come last."""
    for items in pool.waiting:
        for waiting in items.builds:
            if waiting.origin:
                listed = _Listed(waiting.origin, items.needs, waiting.name, waiting.queued_at)
                yield waiting.id, listed

    for running in pool.running:
        if running.origin:
            listed = _Listed(
                running.origin, running.needs, running.name, running.queued_at, running.assigned_at
            )
            yield running.id, listed

    for finished in pool.finished:
        if finished.origin and pool.at - finished.finished_at <= _KEPT_SECONDS:
            end = End(finished.finished_at, finished.finished_at)
            listed = _Listed(
                finished.origin, finished.needs, "", finished.queued_at, finished.assigned_at, end
            )
            yield finished.id, listed


def _new_and_changed_builds(
    previous: Runs, listed: Mapping[int, _Listed], find_scaled_jobs: FindScaledJobs
) -> Iterator[tuple[_RunId, RunBuild]]:
    new_builds = {}
    for build_id, build in listed.items():
        run_id = (build.origin.pipeline, build.origin.run)
        run = previous.by_id.get(run_id)
        known = run.builds.get(build_id) if run else None
        if known is None:
            new_builds[build_id] = build
        elif (known.assigned_at, known.end) != (build.assigned_at, build.end):
            yield run_id, replace(known, assigned_at=build.assigned_at, end=build.end)
    if not new_builds:
        return

    scaled_jobs = find_scaled_jobs({build_id: new.needs for build_id, new in new_builds.items()})
    for build_id, build in new_builds.items():
        run_build = RunBuild(
            id=build_id,
            key=job_key(build.origin),
            name=build.name,
            queued_at=build.queued_at,
            scaled_job=scaled_jobs.get(build_id),
            assigned_at=build.assigned_at,
            end=build.end,
        )
        yield (build.origin.pipeline, build.origin.run), run_build


def _run(builds: Mapping[int, RunBuild]) -> Run:
    end_times = [build.end.latest for build in builds.values() if build.end]
    ended_at = max(end_times) if len(end_times) == len(builds) else None
    return Run(builds, find_steps(builds.values()), ended_at)
