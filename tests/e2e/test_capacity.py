import json
from itertools import pairwise

from tests.rig.release import NAME
from tests.support.budgets import ROWS, config_of, path_of
from tests.support.waiting import until


async def test_endless_work_settles_at_the_fair_shares_within_the_budget(site):
    resources, leaves, _ = ROWS["weights"]
    await site.install(allowJobDeletion=True, config=config_of(resources, leaves))
    for share, _ in (leaves[1], leaves[0], leaves[2]):
        name = path_of(share).rpartition("/")[2]
        await site.add(name, site.queue(name, 10_000, share=path_of(share)), pod={"work": 4})
    await until(
        lambda: (
            min(site.created()[name] for name in ("side", "big", "little")) > 1
            and site.created()["side"] > 12
        ),
        seconds=90,
    )
    site.pods.frozen = True
    await site.settles(side=6, big=5, little=1)
    assert site.pods.most_at_once == 12
    assert not any(pod.killed for pod in site.pods.pods.values())


async def test_a_budget_of_two_jobs_runs_forty_builds_two_at_a_time(site):
    await site.install(config={"budgets": {"root": {"resources": {"jobs": 2}}}})
    for name in ("go", "java"):
        await site.add(
            name,
            site.agents(demands=name, share="root"),
            pod={"has": name, "work": 0.5, "start": 0},
        )
    builds = [site.pool.queue(name) for name in ("go", "java") * 20]
    await until(lambda: sum(build.result == "succeeded" for build in builds), 40, seconds=240)
    assert site.pods.most_at_once == 2


async def test_state_is_written_when_it_changes_and_survives_a_restart(site):
    await site.install(config={"budgets": {"root": {"resources": {"jobs": 1}}}})
    await site.add("workers", site.queue(waiting=2, share="root"))
    await site.settles(workers=1)
    stored = await site.api.get("ConfigMap", site.scaler.namespace, NAME)
    since = json.loads(stored["data"]["state.json"])["scaledJobs"][f"{site.namespace}/workers"][
        "waitingSince"
    ]
    (holder,) = await site.scaler.selected()
    holder.process.terminate()
    await until(lambda: site.scaler.log().count("holding the Lease"), 2)
    await site.settles(workers=1)
    assert await site.api.get("ConfigMap", site.scaler.namespace, NAME) == stored
    status = (await site.scaler.get("/status")).json()
    assert status["scaledJobs"][0]["wait"] == status["now"] - since


async def test_failing_pods_back_off_with_an_event(site):
    await site.install(config={"backoff": {"baseSeconds": 3, "limitCount": 3}})
    await site.add("workers", site.queue(waiting=1), pod={"fault": "crash"})

    def events():
        return site.events("BackOff")

    await until(events)
    assert (await site.report("workers"))["nextTrialAt"]
    expected = [
        "Jobs do not start: backing off after 1 failed start; "
        "the next retry comes in 3 s at the earliest",
        "Jobs do not start: backing off after 2 failed starts; "
        "the next retry comes in 6 s at the earliest",
        "Jobs do not start: off after 3 failed starts, until its spec changes",
    ]
    await until(events, expected, seconds=45)
    await site.settles()
    gaps = [later.seen_at - earlier.seen_at for earlier, later in pairwise(site.pods.pods.values())]
    assert [gap >= least for gap, least in zip(gaps, (3, 6), strict=True)] == [True, True]


async def test_a_build_whose_cheapest_scaled_job_cannot_pull_its_image_runs_on_the_next(site):
    await site.install(allowJobDeletion=True, config={"backoff": {"podsReadyTimeoutSeconds": 4}})
    await site.add("cheap", site.agents(cost=0), pod={"fault": "image"})
    await site.add("dear", site.agents(cost=1))
    build = site.pool.queue()
    await site.settles(dear=1)
    assert (build.agent.name[:5], site.created()) == ("dear-", {"cheap": 1, "dear": 1})
