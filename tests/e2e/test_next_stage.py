"""Tests `prewarmNextStage` with the real server, real Jobs and Azure's JSON over HTTP."""

from tests.support.real_runs import POD, TEST_JOBS, play_run


async def test_from_the_fourth_run_on_the_second_stage_finds_its_agents_online(site):
    await site.install(allowJobDeletion=True)
    await site.add("agents", site.agents(prewarmNextStage="true", idleTimeoutSeconds=60), pod=POD)

    # The spares aim to be online just when a fast run's build ends. The last two builds are slower
    # than that, so that the result does not depend on the exact moment of a poll.
    online_agents = [await play_run(site, build_seconds) for build_seconds in (6, 6, 6, 9, 9)]

    assert online_agents == [0, 0, 0, TEST_JOBS, TEST_JOBS]
    await site.assert_no_jobs_remain()
    assert site.created() == {"agents": 5 * (1 + TEST_JOBS)}
