"""Tests that the scaler can be rolled back to an earlier release.

An earlier release does not know the newer trigger keys, nor all that the current version stores. It
must still start, read what it knows, and scale. Its code comes from the git history.
"""

from scaler.cluster import history_format
from tests.rig.release import NAME
from tests.support.commands import ROOT, run
from tests.support.real_runs import POD, play_run
from tests.support.waiting import until

FIRST_RELEASE_COMMIT = "9d52e48"
RELEASE_0_1_0_COMMIT = "92c3478"


async def extract_source(commit, folder):
    await run("sh", "-c", f"git archive {commit} scaler matchers | tar -x -C {folder}", cwd=ROOT)


async def test_the_first_release_reads_the_state_that_this_version_has_stored(site, tmp_path):
    await extract_source(FIRST_RELEASE_COMMIT, tmp_path)
    await site.install(config={"budgets": {"root": {"resources": {"jobs": 1}}}})
    await site.add("agents", site.agents(targetWaitSeconds=100, share="root"))
    for _ in range(2):
        site.pool.queue()
    await site.assert_jobs_settle_at(agents=1)

    site.scaler.source_folder = tmp_path
    leader = await site.scaler.leader()
    leader.process.terminate()
    # Only the first release logs this, because it does not know `targetWaitSeconds`.
    await site.wait_for_log("ignoring unknown keys")
    await until(site.scaler.selected)

    assert await site.api.get("ConfigMap", site.scaler.namespace, f"{NAME}-history")
    status = await site.scaler.status()
    assert status["stateProblem"] is None
    # The second build began to wait for the budget at least three polls before the rollback.
    assert status["scaledJobs"][0]["wait"] > 3


async def test_release_0_1_0_scales_with_prewarm_next_stage_and_its_stored_followers(
    site, tmp_path
):
    await extract_source(RELEASE_0_1_0_COMMIT, tmp_path)
    await site.install()
    # The target makes the old release read the history. It is so high that it needs no spares.
    await site.add("agents", site.agents(prewarmNextStage="true", targetWaitSeconds=100), pod=POD)
    await play_run(site)

    site.scaler.source_folder = tmp_path
    leader = await site.scaler.leader()
    leader.process.terminate()
    # Only the old release logs this, because it does not know `prewarmNextStage`.
    await site.wait_for_log("ignoring unknown keys")
    await until(site.scaler.selected)

    config_map = await site.api.get("ConfigMap", site.scaler.namespace, f"{NAME}-history")
    (history,) = history_format.decode(config_map["data"]["history.json"]).histories.values()
    assert history.followers

    for _ in range(2):
        site.pool.queue()
    await site.assert_jobs_settle_at(agents=2)
    report = await site.report("agents")
    assert report["errors"] == []
    # Without the stored start times, the old release would assume a lead of 60 s.
    assert report["decision"]["spares"]["leadSeconds"] < 30
