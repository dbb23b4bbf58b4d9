"""Shared steps for the stories about `prewarmNextStage`.

Most stories use one pipeline: a build of five minutes, and then twelve tests of one minute each.
An agent needs 90 seconds to come online, so without the key each stage waits at least that long.
"""

from tests.simulation.runs import Stage
from tests.simulation.workload import Program, ScaledJob
from tests.support.simulations import waits

MINUTE = 60
HOUR = 3600

START_SECONDS = 90
IDLE_TIMEOUT_SECONDS = 300
REMOVAL_SECONDS = IDLE_TIMEOUT_SECONDS + 2 * MINUTE
"""An agent that is not needed is gone after this long. The removal itself takes a few polls."""
WARM_SECONDS = 5
"""A build that gets an agent within this time has found the agent online."""
RUNS_TO_LEARN = 3

TEST_JOBS = 12
BUILD = Stage("build", seconds=5 * MINUTE)
TESTS = Stage("test", seconds=MINUTE, jobs=TEST_JOBS)
BUILD_ENDS_SOON_SECONDS = 6 * MINUTE + 15
"""This long after a run has started, its spares exist and its build still runs."""

KEYS = {"prewarmNextStage": "true", "idleTimeoutSeconds": IDLE_TIMEOUT_SECONDS}


def agents_with(name="agents", *, start_seconds=START_SECONDS, interval=30, **keys):
    """Return a ScaledJob with `prewarmNextStage`. Its agents have what its trigger's `demands` name."""
    capabilities = [keys["demands"]] if "demands" in keys else []
    program = Program(
        capabilities=capabilities,
        node_seconds=(start_seconds - 10, start_seconds - 10),
        register_seconds=(10, 10),
    )
    return ScaledJob(name, KEYS | keys, program, interval=interval)


def teach(sim, *stages, runs=RUNS_TO_LEARN, pipeline="nightly"):
    """Play runs of a pipeline one after the other, and return them."""
    finished_runs = []
    for _ in range(runs):
        # The pause is no multiple of a polling interval, so each run meets other moments to poll.
        sim.run(77)
        finished_runs.append(sim.finish_run(*stages, pipeline=pipeline))
    sim.run(77)
    return finished_runs


def warm_count(run, stage="test"):
    """Return how many builds of the stage found an agent online."""
    return sum(wait <= WARM_SECONDS for wait in waits(run.builds[stage]))


def unused_jobs(sim):
    """Return the Jobs, including the removed ones, that have never had a build."""
    return [job for job in sim.jobs if not job.has_worked]


def highest_during(sim, seconds, measure):
    """Let time pass, and return the highest value that `measure` had at any tenth second."""
    highest = measure()
    for _ in range(int(seconds) // 10):
        sim.run(10)
        highest = max(highest, measure())
    return highest
