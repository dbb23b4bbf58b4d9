import asyncio
from statistics import mean

import pytest

from scaler.cluster import history_format
from scaler.replay.builds import Build
from scaler.replay.engine import replay
from scaler.replay.setups import Assumptions, ReplayedScaledJob, Setup
from tests.rig.release import NAME
from tests.support.commands import ROOT, run
from tests.support.waiting import until

GAPS = (0, 0, 0, 3, 9, 0, 1, 1, 8, 0, 0, 2)


async def test_a_short_trace_agrees_with_its_replay_and_the_history_is_stored(site):
    await site.install()
    keys = {"warmJobs": "1", "targetWaitSeconds": "100"}
    await site.add("agents", site.agents(**keys), pod={"start": 6, "work": 3})
    await until(lambda: len(site.pool.agents), 2)
    builds = []
    for gap in GAPS:
        await asyncio.sleep(gap)
        builds.append(site.pool.queue())
    await until(lambda: all(build.result for build in builds))
    trace = [Build(build.queued_at, 3) for build in builds]
    replayed = replay(
        trace,
        Setup("", (ReplayedScaledJob("a", ({"poolID": "1"} | keys,), interval=1),)),
        Assumptions(6),
    )
    # The real cluster also needs a moment to create each Job and its pod.
    real = mean(build.assigned_at - build.queued_at for build in builds)
    assert real == pytest.approx(mean(replayed.waits), abs=1.5)
    assert site.created()["agents"] == len(replayed.created) == len(GAPS) + 1

    (await site.scaler.selected())[0].process.terminate()
    await until(lambda: site.scaler.log().count("holding the Lease"), 2)
    stored = await site.api.get("ConfigMap", site.scaler.namespace, f"{NAME}-history")
    (history,) = history_format.decode(stored["data"]["history.json"]).histories.values()
    assert len(history.arrivals) == len(GAPS)
    assert "stored history" not in site.scaler.log()


async def test_the_first_release_starts_beside_what_this_one_has_stored(site, tmp_path):
    await run("sh", "-c", f"git archive 9d52e48 scaler matchers | tar -x -C {tmp_path}", cwd=ROOT)
    await site.install(config={"budgets": {"root": {"resources": {"jobs": 1}}}})
    await site.add("agents", site.agents(targetWaitSeconds=100, share="root"))
    for _ in range(2):
        site.pool.queue()
    await site.settles(agents=1)
    site.scaler.source = tmp_path
    (await site.scaler.selected())[0].process.terminate()
    await until(lambda: "ignoring unknown keys" in site.scaler.log())
    await until(site.scaler.selected)
    assert await site.api.get("ConfigMap", site.scaler.namespace, f"{NAME}-history")
    status = (await site.scaler.get("/status")).json()
    assert (status["stateProblem"], status["scaledJobs"][0]["wait"] > 3) == (None, True)
