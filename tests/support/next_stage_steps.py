"""Makes the inputs for the tests of `prewarmNextStage` that call its pure functions."""

from scaler.plan.next_stage.followers import StepRun
from scaler.plan.next_stage.steps import End, RunBuild
from scaler.plan.scaled_job import Key

AGENTS = Key("ci", "agents")


def runs_with(*follower_counts, seconds=600):
    """Return one run of a step for each of these numbers of followers."""
    return tuple(StepRun(at, seconds, count) for at, count in enumerate(follower_counts))


def build(number, key, queued_at, ended_at=None, *, waits=False, scaled_job=AGENTS):
    """Return a build that got its agent at once, unless it `waits`."""
    end = None if ended_at is None else End(ended_at, ended_at)
    assigned_at = None if waits else queued_at
    return RunBuild(number, key, "nightly", queued_at, scaled_job, assigned_at, end)
