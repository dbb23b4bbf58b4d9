"""Tests that budgets and backoff limit the Jobs that KEDA really creates.

The rules themselves are tested in simulations. These tests show that they also hold with the delays
of a real API server and Job controller.
"""

import json
from itertools import pairwise

from tests.rig.release import NAME
from tests.support.budgets import ROWS, config_of
from tests.support.waiting import until


async def test_endless_work_settles_at_the_fair_shares_within_the_budget(site):
    # Of 12 CPU, `alt` and `dev` get 6 each. Within `dev`, `little` gets one despite its low weight.
    example = ROWS["weights"]
    config = config_of(example.resources, example.scaled_jobs)
    await site.install(allowJobDeletion=True, config=config)
    # `big` comes first and fills the budget, so the others get their shares only as its Jobs end.
    shares = {"big": "root/dev/big", "side": "root/alt/side", "little": "root/dev/little"}
    for name, share in shares.items():
        await site.add(name, site.queue(name, waiting=10_000, share=share), pod={"work": 4})

    def every_share_has_replaced_its_jobs():
        created = site.created()
        return created["side"] > 12 and created["big"] > 1 and created["little"] > 1

    await until(every_share_has_replaced_its_jobs, seconds=90)
    site.pods.frozen = True

    await site.assert_jobs_settle_at(side=6, big=5, little=1)
    assert site.pods.most_at_once == 12
    assert not any(pod.killed for pod in site.pods.pods.values())


async def test_a_budget_of_two_jobs_runs_forty_builds_two_at_a_time(site):
    await site.install(config={"budgets": {"root": {"resources": {"jobs": 2}}}})
    for language in ("go", "java"):
        trigger = site.agents(demands=language, share="root")
        await site.add(language, trigger, pod={"has": language, "work": 0.5, "start": 0})

    builds = [site.pool.queue(language) for language in ("go", "java") * 20]
    await until(lambda: sum(build.result == "succeeded" for build in builds), 40, seconds=240)

    assert site.pods.most_at_once == 2


async def test_the_wait_for_a_budget_survives_a_restart_without_being_written_again(site):
    await site.install(config={"budgets": {"root": {"resources": {"jobs": 1}}}})
    await site.add("workers", site.queue(waiting=2, share="root"))
    await site.assert_jobs_settle_at(workers=1)
    config_map = await site.api.get("ConfigMap", site.scaler.namespace, NAME)
    state = json.loads(config_map["data"]["state.json"])
    waiting_since = state["scaledJobs"][f"{site.namespace}/workers"]["waitingSince"]

    leader = await site.scaler.leader()
    leader.process.terminate()
    await until(lambda: site.scaler.log().count("holding the Lease"), 2)

    await site.assert_jobs_settle_at(workers=1)
    assert await site.api.get("ConfigMap", site.scaler.namespace, NAME) == config_map
    status = await site.scaler.status()
    assert status["scaledJobs"][0]["wait"] == status["now"] - waiting_since


async def test_failing_pods_back_off_with_an_event_for_each_strike(site):
    await site.install(config={"backoff": {"baseSeconds": 3, "limitCount": 3}})
    await site.add("workers", site.queue(waiting=1), pod={"fault": "crash"})

    await until(lambda: site.event_messages("BackOff"))
    report = await site.report("workers")
    assert report["nextTrialAt"]

    expected_messages = [
        "Jobs do not start: backing off after 1 failed start; "
        "the next retry comes in 3 s at the earliest",
        "Jobs do not start: backing off after 2 failed starts; "
        "the next retry comes in 6 s at the earliest",
        "Jobs do not start: off after 3 failed starts, until its spec changes",
    ]
    await until(lambda: site.event_messages("BackOff"), expected_messages, seconds=45)
    await site.assert_no_jobs_remain()

    appearances = [pod.appeared_at for pod in site.pods.pods.values()]
    first_pause, second_pause = [later - earlier for earlier, later in pairwise(appearances)]
    assert first_pause >= 3
    assert second_pause >= 6


async def test_a_build_whose_cheapest_scaled_job_cannot_pull_its_image_runs_on_the_next(site):
    await site.install(allowJobDeletion=True, config={"backoff": {"podsReadyTimeoutSeconds": 4}})
    await site.add("cheap", site.agents(cost=0), pod={"fault": "image"})
    await site.add("expensive", site.agents(cost=1))

    build = site.pool.queue()

    await site.assert_jobs_settle_at(expensive=1)
    assert build.agent.name.startswith("expensive-")
    assert site.created() == {"cheap": 1, "expensive": 1}
