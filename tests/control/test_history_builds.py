"""Every build must be learnt exactly once, and for the right ScaledJob.

A short build can start and finish between two polls, so the scaler also asks Azure for the pool's
finished builds. These tests check that such builds are learnt, that none is counted again after a
restart, and that the additional request never holds up scaling.
"""

from dataclasses import replace

import pytest

from scaler.failure import ErrorKind, Failure
from tests.simulation.clock import START
from tests.simulation.workload import ScaledJob
from tests.support.histories import (
    DAY,
    HOUR,
    LEARNING_KEYS,
    MINUTE,
    SHORT_BUILDS,
    accept_requests,
    learnt_times,
    queue_regularly,
    queue_times,
    refuse_lease_requests,
)

GPU_AGENT = replace(SHORT_BUILDS, capabilities=["gpu"])


def run_build_between_polls(sim, *demands):
    """Run a build on an idle agent, from 5 s to 10 s after one of the polls, which are 30 s apart."""
    sim.run(35 - sim.elapsed % 30)
    build = sim.queue(*demands)
    sim.run(10)
    assert build.result == "succeeded"
    return build


def delay_finished_builds(sim, seconds):
    """Make Azure slow to answer requests for finished builds, and no other requests."""
    sim.organization.delay = lambda request: seconds if request == "finished builds" else 0


# Each build is learnt once


@pytest.mark.slow
def test_builds_between_two_polls_are_learnt_once_each(simulate):
    agents = ScaledJob("a", LEARNING_KEYS | {"warmJobs": 3}, SHORT_BUILDS)
    sim = simulate(agents).run(2 * MINUTE)

    # A poll sees each long build before the earlier short one is known. Later, both are listed
    # among the finished builds.
    builds = []
    for _ in range(3):
        builds.append(run_build_between_polls(sim))
        builds.append(sim.queue(seconds=100))
        sim.run(MINUTE)
    sim.run(5 * MINUTE)

    assert learnt_times(sim, agents) == queue_times(builds)

    sim.restart()
    sim.run(2 * HOUR)

    assert learnt_times(sim, agents) == queue_times(builds)


def test_a_build_between_two_polls_that_are_ten_minutes_apart_is_learnt(simulate):
    agents = ScaledJob("a", LEARNING_KEYS | {"warmJobs": 1}, SHORT_BUILDS, interval=10 * MINUTE)
    sim = simulate(agents).run(2 * MINUTE)

    build = run_build_between_polls(sim)
    sim.run(20 * MINUTE)

    assert learnt_times(sim, agents) == queue_times([build])


def test_builds_are_not_counted_again_when_their_scaled_job_is_absent_at_a_restart(simulate):
    plain = ScaledJob("a", LEARNING_KEYS, SHORT_BUILDS)
    arm = ScaledJob(
        "b", LEARNING_KEYS | {"demands": "arm"}, replace(SHORT_BUILDS, capabilities=["arm"])
    )
    sim = simulate(plain, arm).run(MINUTE)
    arm_build = sim.queue("arm")
    sim.run(MINUTE)
    plain_builds = queue_regularly(sim, 10 * MINUTE)

    # The typo makes the whole trigger invalid, so the new leader at first plans only for `arm`.
    sim.edit(plain, keys=LEARNING_KEYS | {"cost": "1O"})
    sim.restart()
    sim.run(5 * MINUTE)
    sim.edit(plain, keys=LEARNING_KEYS)
    sim.run(10 * MINUTE)

    assert learnt_times(sim, plain) == queue_times(plain_builds)
    assert learnt_times(sim, arm) == queue_times([arm_build])


def test_builds_that_are_queued_while_no_replica_leads_are_learnt(simulate):
    agents = ScaledJob("agents", LEARNING_KEYS, SHORT_BUILDS)
    sim = simulate(agents).run(5)
    builds = queue_regularly(sim, 5 * MINUTE)

    refuse_lease_requests(sim)
    sim.run(20)
    builds += sim.queue(count=3)
    sim.run(20)
    accept_requests(sim)
    sim.run(5 * MINUTE)

    assert learnt_times(sim, agents) == queue_times(builds)


def test_finished_builds_are_not_counted_again_after_a_restart_with_a_typo(simulate):
    correct_keys = LEARNING_KEYS | {"demands": "gpu"}
    gpu = ScaledJob("gpu", correct_keys, GPU_AGENT)
    sim = simulate(gpu, ScaledJob("plain", LEARNING_KEYS)).run(5)
    build = sim.queue("gpu")
    sim.run(2 * MINUTE)

    # The new leader gets the finished builds only after the typo has been corrected.
    sim.edit(gpu, keys=correct_keys | {"maxWarmJobs": "1O"})
    delay_finished_builds(sim, HOUR)
    sim.restart()
    sim.run(MINUTE)
    sim.edit(gpu, keys=correct_keys)
    delay_finished_builds(sim, 0)
    sim.run(10 * MINUTE)

    assert learnt_times(sim, gpu) == queue_times([build])


# Which ScaledJob learns a build


def test_a_build_between_two_polls_counts_for_the_scaled_job_that_would_get_it(simulate):
    gpu = ScaledJob("gpu", LEARNING_KEYS | {"demands": "gpu", "warmJobs": 2}, GPU_AGENT)
    plain = ScaledJob("plain", LEARNING_KEYS, SHORT_BUILDS)
    sim = simulate(gpu, plain).run(2 * MINUTE)

    gpu_build = run_build_between_polls(sim, "gpu")
    plain_build = run_build_between_polls(sim)
    sim.run(3 * MINUTE)

    assert learnt_times(sim, gpu) == queue_times([gpu_build])
    assert learnt_times(sim, plain) == queue_times([plain_build])


def test_a_build_between_two_polls_counts_for_the_parent_trigger_whose_agent_ran_it(simulate):
    keys = LEARNING_KEYS | {"parent": "placeholder", "warmJobs": 1}
    agents = ScaledJob("a", keys, replace(SHORT_BUILDS, capabilities=["go"]))
    sim = simulate(agents).run(2 * MINUTE)

    build = run_build_between_polls(sim, "go")
    sim.run(3 * MINUTE)

    assert learnt_times(sim, agents) == queue_times([build])


# The request for finished builds


def test_a_finished_build_with_a_time_far_in_the_future_is_ignored(simulate):
    agents = ScaledJob("a", LEARNING_KEYS)
    sim = simulate(agents).run(5)
    future_build = sim.queue()
    sim.organization.finish(future_build, "canceled")
    future_build.queued_at += 1000 * 365 * DAY
    sim.run(3 * MINUTE)

    build = sim.queue()
    sim.run(2 * MINUTE)

    assert build.result == "succeeded"
    assert learnt_times(sim, agents) == queue_times([build])


def test_finished_builds_are_read_once_a_minute_and_only_in_pools_that_learn(simulate):
    learning = ScaledJob("a", LEARNING_KEYS | {"poolName": "other"}, interval=5)
    sim = simulate(learning, ScaledJob("b", interval=5))

    sim.run(10 * MINUTE)

    requests_while_learning = sim.organization.requests["finished builds"]
    assert 10 <= requests_while_learning <= 11

    sim.edit(learning, keys={"poolName": "other"})
    sim.run(10 * MINUTE)

    assert sim.organization.requests["finished builds"] == requests_while_learning


@pytest.mark.parametrize(
    ("problem", "expected_warnings"), [("is slow", 0), ("hangs", 1), ("fails", 1)]
)
def test_a_problem_with_the_request_for_finished_builds_delays_no_job(
    simulate, log, problem, expected_warnings
):
    def delay_or_fail(request):
        if request != "finished builds":
            return 0
        if problem == "fails":
            raise Failure(ErrorKind.UNAVAILABLE, "Azure Pipelines is failing (HTTP 500)")
        return 30 if problem == "is slow" else HOUR

    agents = ScaledJob("a", LEARNING_KEYS | {"maxWarmJobs": 0})
    sim = simulate(agents)
    sim.organization.delay = delay_or_fail

    builds = queue_regularly(sim, 10 * MINUTE)

    # Each build is queued half a second before a poll.
    next_polls = [build.queued_at - START + 0.5 for build in builds]
    assert sim.created(agents) == pytest.approx(next_polls, abs=0.1)
    # The first build is older than the history, which begins with the first poll.
    assert learnt_times(sim, agents) == queue_times(builds[1:])
    assert len(log("cannot read the finished builds")) == expected_warnings


def test_requests_for_finished_builds_that_hang_hold_only_four_connections(simulate):
    scaled_jobs = [
        ScaledJob(f"a{index}", LEARNING_KEYS | {"poolName": f"pool{index}"}) for index in range(10)
    ]
    sim = simulate(*scaled_jobs)
    delay_finished_builds(sim, HOUR)

    sim.run(35)

    assert sim.organization.requests["finished builds"] == 4
