"""Tests `prewarmNextStage` with the real server, real Jobs and Azure's JSON over HTTP."""

from tests.support.real_runs import POD, TEST_JOBS, play_run


async def test_from_the_fourth_run_on_the_second_stage_finds_its_agents_online(site):
    await site.install(allowJobDeletion=True)
    await site.add("agents", site.agents(prewarmNextStage="true", idleTimeoutSeconds=60), pod=POD)

    online_agents = [await play_run(site) for _ in range(5)]

    assert online_agents == [0, 0, 0, TEST_JOBS, TEST_JOBS]
    await site.assert_no_jobs_remain()
    assert site.created() == {"agents": 5 * (1 + TEST_JOBS)}
