"""A build that followed another job of its run follows that job in a replay too.

An agent takes 90 s to start, and KEDA polls every 10 s, half a second after each multiple of that.
"""

import pytest

from scaler.demo.fortnight import MONDAY
from scaler.plan.reading import Origin
from scaler.replay.builds import Build
from scaler.replay.engine import replay
from scaler.replay.rows import recorded_result, result_of
from scaler.replay.setups import Assumptions, ReplayedScaledJob, Setup
from scaler.replay.stages import Follower, find_followers

ASSUMPTIONS = Assumptions(start_seconds=90)
DAY = 86_400


def build(job, queued, seconds, waited=0, run="1", demands=()):
    return Build(MONDAY + queued, seconds, waited, demands, Origin("ci", run, job))


def scaled_job(name="agents", maximum=None, **keys):
    return ReplayedScaledJob(name, ({"poolID": "1", **keys},), maximum=maximum, interval=10)


def replay_builds(builds, *scaled_jobs, assumptions=ASSUMPTIONS):
    """Return the time at which each build was queued in the replay, and the row."""
    run = replay(builds, Setup("", scaled_jobs or (scaled_job(),)), assumptions)
    queue_times = [
        None if wait is None else end - recorded.seconds - wait - MONDAY
        for recorded, wait, end in zip(builds, run.waits, run.ends, strict=True)
    ]
    return queue_times, result_of("", run, builds, assumptions).row


@pytest.mark.parametrize(
    ("second_build", "expected"),
    [
        pytest.param(build("b", 135, 60), {1: Follower((0,), gap=15)}, id="15 s after the end"),
        pytest.param(build("b", 136, 60), {}, id="16 s after the end"),
        pytest.param(build("b", 118, 60), {1: Follower((0,), gap=0)}, id="early by rounding"),
        pytest.param(build("b", 117, 60), {}, id="while the first build runs"),
        pytest.param(build("b", 121, 60, run="2"), {}, id="of another run"),
        pytest.param(Build(MONDAY + 121, 60), {}, id="without a run"),
    ],
)
def test_a_build_follows_a_job_of_its_run_that_has_just_ended(second_build, expected):
    ends_at_120 = build("a", queued=0, waited=20, seconds=100)

    assert find_followers([ends_at_120, second_build]) == expected


def test_a_build_without_a_recorded_wait_is_taken_to_have_started_at_once():
    builds = [build("a", 0, 100, waited=None), build("b", 103, 60, waited=None)]

    assert find_followers(builds) == {1: Follower((0,), gap=3)}


def test_builds_that_take_no_time_do_not_wait_for_each_other():
    builds = [build("a", 0, 0), build("b", 0, 0), build("c", 1, 0), build("d", 1, 0)]

    _, row = replay_builds(builds)

    assert find_followers(builds) == {2: Follower((0, 1), gap=1), 3: Follower((0, 1), gap=1)}
    assert row.never_ran == 0


def test_the_follower_of_a_short_job_does_not_wait_for_a_longer_parallel_job():
    builds = [build("short", 0, 100), build("long", 0, 900), build("next", 102, 60)]

    assert find_followers(builds) == {2: Follower((0,), gap=2)}


def test_each_stage_adds_its_wait_to_the_run():
    builds = [build("build", 0, 100), build("test", 102, 100), build("deploy", 204, 100)]

    queue_times, row = replay_builds(builds)

    # The first job starts at 90.5 s and ends at 190.5 s. The second gets its Job at 200.5 s.
    assert queue_times == [0, 192.5, 392.5]
    assert row.mean_run_delay == 90.5 + 98 + 98


def test_a_follower_comes_earlier_if_the_job_before_it_waits_less_than_it_really_did():
    builds = [build("build", 0, 100, waited=500), build("test", 602, 100, waited=40)]

    queue_times, row = replay_builds(builds, scaled_job(warmJobs="2"))

    assert queue_times == [0, 102]
    assert row.mean_run_delay == 0
    assert recorded_result(builds, ASSUMPTIONS).row.mean_run_delay == 500 + 40


def test_a_stage_waits_for_all_parallel_jobs_even_if_another_one_is_the_last_in_the_replay():
    builds = [
        build("build", 0, 100),
        build("cpu test", 101, 300),
        build("gpu test", 101, 280, demands=("gpu",)),
        build("deploy", 402, 60),
    ]
    cpu = scaled_job("cpu", warmJobs="2")
    gpu = scaled_job("gpu", demands="gpu", requireAllDemands="true")

    queue_times, _ = replay_builds(builds, cpu, gpu)

    # Only the GPU test waits for an agent. It starts at 200.5 s, and ends at 480.5 s.
    assert queue_times == [0, 101, 101, 481.5]


def test_a_stage_after_an_approval_keeps_its_recorded_time():
    builds = [build("build", 0, 100), build("deploy", 5000, 100), build("verify", 5101, 100)]

    queue_times, _ = replay_builds(builds)

    assert queue_times == [0, 5000, 5191.5]


def test_the_follower_of_a_build_that_never_runs_never_runs_either():
    builds = [build("build", 0, 100), build("test", 102, 100)]
    polled_rarely = ReplayedScaledJob("agents", ({"poolID": "1"},), maximum=0, interval=3600)

    _, row = replay_builds(builds, polled_rarely)

    assert row.never_ran == 2


def test_the_recorded_time_decides_whether_a_build_falls_into_the_days_for_learning():
    builds = [
        build("build", 0, 700),
        # This is recorded within the first 864 s, but without warm Jobs it is queued after them.
        build("test", 701, 100),
        build("deploy", 802, 100),
        build("build", 2000, 100, run="2"),
    ]
    assumptions = Assumptions(start_seconds=90, learn_days=864 / DAY)

    queue_times, row = replay_builds(builds, assumptions=assumptions)

    assert queue_times[2] > 864
    assert row.builds == 1
    assert row.mean_run_delay == 90.5


def test_a_file_without_runs_has_no_run_delay():
    builds = [Build(MONDAY, 100, waited=0), Build(MONDAY + 102, 100, waited=0)]

    queue_times, row = replay_builds(builds)

    assert queue_times == [0, 102]
    assert row.mean_run_delay is None
    assert recorded_result(builds, ASSUMPTIONS).row.mean_run_delay is None
