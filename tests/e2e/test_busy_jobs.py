"""Tests that the scaler does not delete Jobs that only look idle or stuck.

The scaler may delete Jobs in all of these tests. Besides their own assertions, the fixture `site`
fails any test in which a busy pod is killed.
"""

import asyncio

from tests.rig.site import THREE_POLLS_SECONDS
from tests.support.waiting import until

TWO_SECOND_START_DEADLINE = {"backoff": {"podsReadyTimeoutSeconds": 2}}


async def create_job_for_a_cancelled_build(site, **options):
    """Create a Job that will have nothing to do. Its pods wait until the test unfreezes them."""
    await site.add("agents", site.agents(idleTimeoutSeconds=1), **options)
    site.pods.frozen = True
    build = site.pool.queue()
    await until(lambda: site.pods.pods)
    site.pool.finish(build, "canceled")


async def test_a_worker_that_works_in_an_init_container_is_not_stuck(site):
    await site.install(allowJobDeletion=True, config=TWO_SECOND_START_DEADLINE)
    await site.add("workers", site.queue(waiting=1), pod={"init": True, "work": 9})

    await until(site.created)
    await site.assert_no_jobs_remain()

    assert site.created() == {"workers": 1}
    assert site.scaler.deletions() == []
    assert await site.event_messages("BackOff") == []


async def test_a_suspended_job_is_not_stuck(site):
    await site.install(allowJobDeletion=True, config=TWO_SECOND_START_DEADLINE)
    await site.add("agents", site.agents(idleTimeoutSeconds=1), job={"suspend": True})
    build = site.pool.queue()
    await site.assert_jobs_settle_at(agents=1)

    await asyncio.sleep(THREE_POLLS_SECONDS)
    (job,) = await site.api.list("Job", site.namespace)
    resume = {"spec": {"suspend": False}}
    await site.api.patch("Job", site.namespace, job["metadata"]["name"], resume)
    await until(lambda: build.agent)

    assert site.scaler.deletions() == []
    assert await site.event_messages("BackOff") == []


async def test_idle_jobs_that_a_cron_trigger_asks_for_are_kept(site):
    await site.install(allowJobDeletion=True)
    all_day = {"timezone": "UTC", "start": "0 0 * * *", "end": "59 23 * * *"}
    cron_trigger = {"type": "cron", "metadata": all_day | {"desiredReplicas": "2"}}
    await site.add("agents", site.agents(idleTimeoutSeconds=1), cron_trigger)

    await site.assert_jobs_settle_at(agents=2)
    await asyncio.sleep(3 * THREE_POLLS_SECONDS)

    assert site.created() == {"agents": 2}
    assert site.scaler.deletions() == []
    assert len(await site.event_messages("SettingIgnored")) == 1


async def test_a_job_is_not_removed_until_its_second_pod_has_registered(site):
    await site.install(allowJobDeletion=True)
    await create_job_for_a_cancelled_build(site, job={"parallelism": 2})
    await until(lambda: len(site.pods.pods), 2)
    _, second_pod = site.pods.pods.values()
    second_pod.marks["start"] = 3600
    builds = []

    # If the scaler disabled the first agent too early, the second would take a build and be killed.
    def start_second_pod_when_an_agent_is_disabled(request):
        if request.method == "PATCH" and not builds:
            second_pod.marks["start"] = 0
            builds.append(site.pool.queue())

    site.pipelines.before_reply = start_second_pod_when_an_agent_is_disabled
    site.pods.frozen = False
    await asyncio.sleep(3 * THREE_POLLS_SECONDS)

    assert builds == []
    assert site.scaler.deletions() == []
    assert len(site.pool.agents) == 2  # The placeholder and the agent of the first pod.

    site.pipelines.before_reply = None
    second_pod.marks["start"] = 0

    await site.assert_no_jobs_remain()
    assert len(site.pool.agents) == 1  # Only the placeholder is left.


async def test_an_agent_stays_disabled_when_the_deletion_of_its_job_times_out(site, proxy):
    """The deletion can still take effect later, so the agent must not get a build meanwhile."""
    builds = []

    def delay_deletions_and_queue_a_build(request):
        if request.method != "DELETE":
            return 0
        builds.append(site.pool.queue())
        return 9  # Longer than the scaler waits for a reply.

    proxy.delay = delay_deletions_and_queue_a_build
    await site.install(allowJobDeletion=True)
    await create_job_for_a_cancelled_build(site)

    site.pods.frozen = False
    await site.wait_for_log("a removal failed")
    first_pod = next(iter(site.pods.pods.values()))
    await until(lambda: first_pod.killed and builds[0].agent)

    assert first_pod.agent.enabled is False
    assert builds[0].agent is not first_pod.agent
