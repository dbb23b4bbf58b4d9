"""Jobs that look removable and are not. The fixture `site` fails a test in which a busy pod is killed."""

import asyncio

from tests.rig.site import QUIET_SECONDS
from tests.support.waiting import until

QUICK_BACKOFF = {"backoff": {"podsReadyTimeoutSeconds": 2}}


def deletions(site):
    return [event["requestURI"] for event in site.scaler.requests() if event["verb"] == "delete"]


async def idle_agents(site, **options):
    await site.add("agents", site.agents(idleTimeoutSeconds=1), **options)
    site.pods.frozen = True
    build = site.pool.queue()
    await until(lambda: site.pods.pods)
    site.pool.finish(build, "canceled")


async def test_a_worker_that_works_in_an_init_container(site):
    await site.install(allowJobDeletion=True, config=QUICK_BACKOFF)
    await site.add("workers", site.queue(waiting=1), pod={"init": 1, "work": 9})
    await until(site.created)
    await site.settles()
    assert (site.created(), deletions(site), await site.events("BackOff")) == (
        {"workers": 1},
        [],
        [],
    )


async def test_a_suspended_job(site):
    await site.install(allowJobDeletion=True, config=QUICK_BACKOFF)
    await site.add("agents", site.agents(idleTimeoutSeconds=1), job={"suspend": True})
    build = site.pool.queue()
    await site.settles(agents=1)
    await asyncio.sleep(QUIET_SECONDS)
    (job,) = await site.api.list("Job", site.namespace)
    await site.api.patch(
        "Job", site.namespace, job["metadata"]["name"], {"spec": {"suspend": False}}
    )
    await until(lambda: build.agent)
    assert (deletions(site), await site.events("BackOff")) == ([], [])


async def test_the_jobs_of_a_cron_trigger(site):
    await site.install(allowJobDeletion=True)
    window = {"timezone": "UTC", "start": "0 0 * * *", "end": "59 23 * * *", "desiredReplicas": "2"}
    await site.add(
        "agents", site.agents(idleTimeoutSeconds=1), {"type": "cron", "metadata": window}
    )
    await site.settles(agents=2)
    await asyncio.sleep(3 * QUIET_SECONDS)
    assert (site.created(), deletions(site)) == ({"agents": 2}, [])
    assert len(await site.events("SettingIgnored")) == 1


async def test_the_second_pod_of_a_job_that_registers_late(site):
    await site.install(allowJobDeletion=True)
    await idle_agents(site, job={"parallelism": 2})
    await until(lambda: len(site.pods.pods), 2)
    _, second = site.pods.pods.values()
    second.marks["start"] = 3600
    builds = []

    def register_and_take_a_build(request):
        if request.method == "PATCH" and not builds:
            second.marks["start"] = 0
            builds.append(site.pool.queue())

    site.pipelines.before_reply = register_and_take_a_build
    site.pods.frozen = False
    await asyncio.sleep(3 * QUIET_SECONDS)
    assert (builds, deletions(site), len(site.pool.agents)) == ([], [], 2)
    site.pipelines.before_reply, second.marks["start"] = None, 0
    await site.settles()
    assert len(site.pool.agents) == 1


async def test_a_job_whose_deletion_timed_out_and_lands_later(site, proxy):
    builds = []

    def hold_deletions(request):
        if request.method != "DELETE":
            return 0
        builds.append(site.pool.queue())
        return 9

    proxy.delay = hold_deletions
    await site.install(allowJobDeletion=True)
    await idle_agents(site)
    site.pods.frozen = False
    await until(lambda: "a removal failed" in site.scaler.log())
    first = next(iter(site.pods.pods.values()))
    await until(lambda: first.killed and builds[0].agent)
    assert (first.agent.enabled, builds[0].agent is first.agent) == (False, False)
