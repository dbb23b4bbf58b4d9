"""Plays the runs of a two-stage pipeline for the tests on a real control plane.

Real time passes there, so the pipeline is short: an agent starts in 2 s, the build takes a few
seconds more, and each test takes 1 s. The pods of the tests' rig end a build after the seconds in
their `work` mark.
"""

import itertools

from tests.support.waiting import until

TEST_JOBS = 3
POD = {"start": 2}
_TEST_SECONDS = 1

_run_ids = itertools.count(1)


async def play_run(site, build_seconds=6):
    """Play one run, and return how many agents were online when its second stage was queued."""
    run_id = next(_run_ids)
    await _play_stage(site, run_id, ["build"], build_seconds)
    online_agents = sum(agent.is_free for agent in site.pool.agents.values())
    test_jobs = [f"test {number}" for number in range(TEST_JOBS)]
    await _play_stage(site, run_id, test_jobs, _TEST_SECONDS)
    return online_agents


async def _play_stage(site, run_id, jobs, seconds):
    builds = [
        site.pool.queue(pipeline="nightly", run=str(run_id), run_id=run_id, job=job) for job in jobs
    ]
    for build in builds:
        await until(lambda build=build: build.agent is not None)
        site.pods.pods[build.agent.name].marks["work"] = seconds
    for build in builds:
        await until(build.has_finished.is_set)
