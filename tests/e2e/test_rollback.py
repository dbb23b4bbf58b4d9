"""Tests that the scaler can be rolled back to its first release.

The first release knows neither the history's ConfigMap nor the newer trigger keys. It must still
start, and read the state that the current version has stored. Its code comes from the git history.
"""

from tests.rig.release import NAME
from tests.support.commands import ROOT, run
from tests.support.waiting import until

FIRST_RELEASE_COMMIT = "9d52e48"


async def test_the_first_release_reads_the_state_that_this_version_has_stored(site, tmp_path):
    extract = f"git archive {FIRST_RELEASE_COMMIT} scaler matchers | tar -x -C {tmp_path}"
    await run("sh", "-c", extract, cwd=ROOT)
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
