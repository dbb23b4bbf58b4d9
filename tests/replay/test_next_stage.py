"""A replay shows what `prewarmNextStage` gains. An agent takes 85 s to start, and KEDA polls every 10 s."""

import pytest

from scaler.demo.fortnight import MONDAY, office_builds
from scaler.plan.reading import Origin
from scaler.replay.builds import Build
from scaler.replay.engine import replay
from scaler.replay.rows import result_of
from scaler.replay.setups import Assumptions, ReplayedScaledJob, Setup
from tests.support.made_up_runs import made_up_runs

ASSUMPTIONS = Assumptions(start_seconds=85)


def replay_builds(builds, kinds=("cpu",), **keys):
    """Replay the builds on one ScaledJob for each kind of agent."""
    common_keys = {"poolID": "1", "idleTimeoutSeconds": "300", **keys}
    scaled_jobs = tuple(
        ReplayedScaledJob(kind, ({"demands": kind, **common_keys},), interval=10) for kind in kinds
    )
    return replay(builds, Setup("", scaled_jobs), ASSUMPTIONS)


def two_stage_runs(first_job_seconds, count=10):
    """Return runs of one job and then one more. Each run begins in another second of the minute."""
    builds = []
    for run in range(count):
        queued = MONDAY + run * 1207
        builds.append(Build(queued, first_job_seconds, 0, origin=Origin("ci", str(run), "build")))
        queued += first_job_seconds + 2
        builds.append(Build(queued, 30, 0, origin=Origin("ci", str(run), "test")))
    return builds


@pytest.mark.slow
def test_the_key_lowers_the_wait_and_the_run_delay_of_pipelines_with_long_stages():
    builds = made_up_runs(days=2, runs_a_day=8)
    assumptions = Assumptions(start_seconds=85, learn_days=0.9)

    without_key = replay_builds(builds, kinds=("cpu", "gpu"))
    with_key = replay_builds(builds, kinds=("cpu", "gpu"), prewarmNextStage="true")

    before = result_of("", without_key, builds, assumptions).row
    after = result_of("", with_key, builds, assumptions).row
    assert after.mean_wait < before.mean_wait / 2
    assert after.mean_run_delay < 0.75 * before.mean_run_delay
    # Every GPU build follows a build of the other ScaledJob.
    _, gpu = after.scaled_jobs
    assert gpu.mean_wait < before.mean_wait / 2


def test_the_replay_polls_when_spares_are_due_and_not_up_to_a_minute_later():
    run = replay_builds(two_stage_runs(first_job_seconds=400), prewarmNextStage="true")

    waits_of_last_five_followers = run.waits[11::2]
    assert max(waits_of_last_five_followers) <= 10


def test_the_followers_of_a_short_job_get_their_spares_one_poll_after_that_job_gets_its_own():
    run = replay_builds(two_stage_runs(first_job_seconds=5), prewarmNextStage="true")

    waits_of_last_five_followers = run.waits[11::2]
    assert max(waits_of_last_five_followers) <= 10


@pytest.mark.slow
@pytest.mark.parametrize("other_keys", [{}, {"warmJobs": "1"}, {"targetWaitSeconds": "20"}])
def test_the_key_changes_nothing_for_a_file_without_runs(other_keys):
    builds = office_builds(days=2, pushes_an_hour=5)

    without_key = replay_builds(builds, **other_keys)
    with_key = replay_builds(builds, prewarmNextStage="true", **other_keys)

    assert with_key.waits == without_key.waits
    assert with_key.scaled_jobs[0].created == without_key.scaled_jobs[0].created
    assert with_key.scaled_jobs[0].idle_periods == without_key.scaled_jobs[0].idle_periods
