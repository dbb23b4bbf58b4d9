"""Pending Jobs that nobody needs go after `idleTimeoutSeconds`, and never once they have started."""

from dataclasses import replace

import pytest

from tests.simulation.workload import Program, ScaledJob

TIMEOUT = {"idleTimeoutSeconds": 300}
AGENT = Program(node_seconds=(90, 90), work_seconds=(1000, 1000))
HOUR = 3600


def cancel(sim, builds):
    for build in builds:
        sim.organization.finish(build, "canceled")


@pytest.mark.parametrize("cancelled_after", [60, 600, HOUR])
def test_the_pending_jobs_of_cancelled_builds_go_after_the_timeout(simulate, cancelled_after):
    sim = simulate(ScaledJob("gpu", TIMEOUT, AGENT, nodes=0))
    builds = sim.queue(count=3)
    cancel(sim.run(cancelled_after), builds)

    sim.run(290)
    assert sim.counts()[0] >= 3
    # A retry stays until it has timed out too.
    sim.run(10 + 2 * 30 + 900 * (cancelled_after > 600))
    assert sim.counts() == [0]


def test_pending_jobs_that_builds_or_warmth_need_stay(simulate):
    sim = simulate(ScaledJob("gpu", TIMEOUT | {"warmJobs": 1}, AGENT, nodes=0))
    builds = sim.queue(count=3)

    cancel(sim.run(60), builds[:2])
    sim.run(700)

    assert (sim.counts(), sim.totals()) == ([2], [4])


def test_a_warm_job_on_very_slow_nodes_is_not_deleted_again_and_again(simulate):
    slow = replace(AGENT, node_seconds=(1500, 1500))
    sim = simulate(ScaledJob("gpu", TIMEOUT | {"warmJobs": 1}, slow))

    sim.run(3 * HOUR)

    assert (len(sim.agents()), sim.totals()) == (1, [2])


def test_a_retry_that_times_out_too_does_not_push_out_the_first_job(simulate):
    # The first Job times out after 900 s and its retry after 1800 s. The node comes after 2400 s.
    slow = replace(AGENT, node_seconds=(2400, 2400))
    sim = simulate(ScaledJob("gpu", TIMEOUT | {"warmJobs": 1}, slow))

    sim.run(2500)

    assert [agent.name for agent in sim.agents()] == [sim.jobs[0].pods[0].name]


def test_the_retry_of_a_failing_scaled_job_stays_until_it_can_end_the_backoff(simulate):
    slow = replace(AGENT, node_seconds=(240, 240))
    cheap = ScaledJob("a", {"idleTimeoutSeconds": 60}, replace(slow, fault="exit"))
    sim = simulate(cheap, ScaledJob("b", {}, replace(AGENT, node_seconds=(20, 20))))
    sim.queue()
    sim.run(60)
    cheap.program = slow

    for _ in range(4):
        sim.run(600).queue()
    sim.run(600)

    assert sim.events("BackOff")
    assert sim.report(cheap).strikes == 0


def test_without_the_key_pending_jobs_stay(simulate):
    sim = simulate(ScaledJob("gpu", {}, AGENT, nodes=0))
    builds = sim.queue(count=3)

    cancel(sim.run(60), builds)
    sim.run(HOUR)

    assert sim.counts() == [3]


def test_a_pending_job_goes_before_an_idle_agent(simulate):
    keys = TIMEOUT | {"warmJobs": 1, "warmStrategy": "absorb"}
    sim = simulate(ScaledJob("gpu", keys, AGENT, nodes=1))
    builds = sim.queue(count=2)

    cancel(sim.run(30), builds)
    sim.run(HOUR)

    assert [deletion.job for deletion in sim.deletions] == [sim.jobs[1]]


def test_a_job_whose_init_container_runs_stays(simulate):
    program = replace(AGENT, in_init=True, fault="hang")
    sim = simulate(ScaledJob("gpu", TIMEOUT, program))
    builds = sim.queue()

    cancel(sim.run(30), [builds])
    sim.run(HOUR)

    assert sim.deletions == []


def test_a_job_that_starts_while_its_deletion_is_on_the_way_keeps_its_build(simulate):
    agents = ScaledJob("gpu", TIMEOUT, replace(AGENT, node_seconds=(5, 5)), nodes=0)
    sim = simulate(agents)
    cancelled = sim.queue()
    cancel(sim.run(30), [cancelled])
    late_builds = []

    def delay_deletion(method, _):
        if method != "DELETE":
            return 0
        agents.nodes = None
        late_builds.append(sim.queue())
        return 40

    sim.api.delay = delay_deletion
    sim.run(1500)

    assert sim.killed() == []
    assert late_builds[0].result == "succeeded"


def test_slow_removals_in_one_pool_do_not_delay_those_in_another(simulate):
    slow = ScaledJob("a", TIMEOUT, AGENT, url="https://dev.azure.com/slow")
    quick = ScaledJob("b", TIMEOUT, AGENT, phase=10)
    sim = simulate(slow, quick)
    slow_organization = sim.azure.organizations[slow.url]
    slow_organization.delay = lambda request: 7 if request in ("disable", "agent") else 0
    slow_builds = [slow_organization.queue() for _ in range(30)]
    build = sim.queue()
    sim.run(30)
    cancel(sim, [build])
    for slow_build in slow_builds:
        slow_organization.finish(slow_build, "canceled")

    # The agents are online after 100 s, and are seen as idle at the next poll.
    sim.run_to(130 + 300 + 60)

    assert sim.counts() == [30, 0]
