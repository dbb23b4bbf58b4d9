"""Tests that `replay` predicts what happens in a real cluster, and that the history is stored.

The same builds run once on the control plane and once through the replay's simulation. The waits
and the numbers of Jobs must agree.
"""

import asyncio
from statistics import mean

import pytest

from scaler.cluster import history_format
from scaler.replay.builds import Build
from scaler.replay.engine import replay
from scaler.replay.setups import Assumptions, ReplayedScaledJob, Setup
from tests.rig.release import NAME
from tests.support.waiting import until

SECONDS_BEFORE_EACH_BUILD = (0, 0, 0, 3, 9, 0, 1, 1, 8, 0, 0, 2)
START_SECONDS = 6
BUILD_SECONDS = 3
TRIGGER_KEYS = {"warmJobs": "1", "targetWaitSeconds": "100"}


async def run_in_cluster(site):
    """Queue the builds once the warm agent is online, and return them when all have finished."""
    annotations = {"start": START_SECONDS, "work": BUILD_SECONDS}
    await site.add("agents", site.agents(**TRIGGER_KEYS), pod=annotations)
    await until(lambda: len(site.pool.agents), 2)  # The placeholder and the warm agent.

    builds = []
    for seconds in SECONDS_BEFORE_EACH_BUILD:
        await asyncio.sleep(seconds)
        builds.append(site.pool.queue())
    await until(lambda: all(build.result for build in builds))
    return builds


def run_in_replay(builds):
    trace = [Build(build.queued_at, BUILD_SECONDS) for build in builds]
    trigger = {"poolID": "1"} | TRIGGER_KEYS
    scaled_job = ReplayedScaledJob("agents", (trigger,), interval=1)
    return replay(trace, Setup("", (scaled_job,)), Assumptions(start_seconds=START_SECONDS))


async def test_real_builds_agree_with_their_replay_and_are_stored_in_the_history(site):
    await site.install()

    builds = await run_in_cluster(site)
    replayed = run_in_replay(builds)

    # The real cluster also needs a moment to create each Job and its pod.
    mean_wait = mean(build.assigned_at - build.queued_at for build in builds)
    assert mean_wait == pytest.approx(mean(replayed.waits), abs=1.5)
    expected_jobs = len(builds) + 1  # One warm Job is left at the end.
    assert site.created()["agents"] == expected_jobs
    assert len(replayed.scaled_jobs[0].created) == expected_jobs

    # The scaler writes the history when it stops.
    leader = await site.scaler.leader()
    leader.process.terminate()
    await until(lambda: site.scaler.log().count("holding the Lease"), 2)

    config_map = await site.api.get("ConfigMap", site.scaler.namespace, f"{NAME}-history")
    (history,) = history_format.decode(config_map["data"]["history.json"]).histories.values()
    assert len(history.arrivals) == len(builds)
    # These words appear only in warnings about the history.
    assert "stored history" not in site.scaler.log()
