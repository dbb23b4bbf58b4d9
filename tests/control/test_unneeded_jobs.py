"""Tests the removal of pending Jobs that are not needed, in the simulation.

When a build is cancelled while its Job waits for a node, that Job should be deleted after
`idleTimeoutSeconds`. A pending Job that is still needed must stay, and so must a Job in which a
container has started. With `nodes=0`, no pod of a ScaledJob ever gets a node.
"""

from dataclasses import replace

import pytest

from tests.simulation.workload import Program, ScaledJob

WITH_IDLE_TIMEOUT = {"idleTimeoutSeconds": 300}
AGENT = Program(node_seconds=(90, 90), work_seconds=(1000, 1000))
HOUR = 3600


def cancel(sim, builds):
    for build in builds:
        sim.organization.finish(build, "canceled")


@pytest.mark.parametrize(
    ("cancelled_after", "retry_seconds"),
    [
        (60, 0),
        (600, 0),
        # After an hour the Jobs have timed out, and a retry stays for its own timeout of 900 s.
        (HOUR, 900),
    ],
)
def test_the_pending_jobs_of_cancelled_builds_go_after_the_timeout(
    simulate, cancelled_after, retry_seconds
):
    sim = simulate(ScaledJob("gpu", WITH_IDLE_TIMEOUT, AGENT, nodes=0))
    builds = sim.queue(count=3)
    sim.run(cancelled_after)
    cancel(sim, builds)

    sim.run(290)
    assert sim.unfinished_counts()[0] >= 3

    rest_of_idle_timeout = 10
    two_polls = 2 * 30
    sim.run(rest_of_idle_timeout + two_polls + retry_seconds)
    assert sim.unfinished_counts() == [0]


def test_pending_jobs_stay_if_they_are_needed_for_a_build_or_as_warm_jobs(simulate):
    sim = simulate(ScaledJob("gpu", WITH_IDLE_TIMEOUT | {"warmJobs": 1}, AGENT, nodes=0))
    builds = sim.queue(count=3)

    sim.run(60)
    cancel(sim, builds[:2])
    sim.run(700)

    # Of the four Jobs, one stays for the remaining build and one as the warm Job.
    assert sim.unfinished_counts() == [2]
    assert sim.created_counts() == [4]


@pytest.mark.slow
def test_a_warm_job_on_very_slow_nodes_is_not_deleted_again_and_again(simulate):
    slow = replace(AGENT, node_seconds=(1500, 1500))
    sim = simulate(ScaledJob("gpu", WITH_IDLE_TIMEOUT | {"warmJobs": 1}, slow))

    sim.run(3 * HOUR)

    assert len(sim.agents()) == 1
    # The first Job timed out after 900 s, which caused a single retry.
    assert sim.created_counts() == [2]


def test_a_retry_that_times_out_too_does_not_push_out_the_first_job(simulate):
    # The first Job times out after 900 s and its retry after 1800 s. The node comes after 2400 s.
    slow = replace(AGENT, node_seconds=(2400, 2400))
    sim = simulate(ScaledJob("gpu", WITH_IDLE_TIMEOUT | {"warmJobs": 1}, slow))

    sim.run(2500)

    first_pod = sim.jobs[0].pods[0]
    assert [agent.name for agent in sim.agents()] == [first_pod.name]


def test_the_retry_of_a_failing_scaled_job_stays_until_it_can_end_the_backoff(simulate):
    slow = replace(AGENT, node_seconds=(240, 240))
    failing = ScaledJob("a", {"idleTimeoutSeconds": 60}, replace(slow, fault="exit"))
    fast = ScaledJob("b", {}, replace(AGENT, node_seconds=(20, 20)))
    sim = simulate(failing, fast)
    sim.queue()
    sim.run(60)

    # The fault is fixed. The fast ScaledJob takes each build, so a retry is pending without work
    # for longer than the idle timeout.
    failing.program = slow
    for _ in range(4):
        sim.run(600)
        sim.queue()
    sim.run(600)

    assert sim.events("BackOff")
    assert sim.report(failing).strikes == 0


def test_without_an_idle_timeout_pending_jobs_stay(simulate):
    sim = simulate(ScaledJob("gpu", {}, AGENT, nodes=0))
    builds = sim.queue(count=3)

    sim.run(60)
    cancel(sim, builds)
    sim.run(HOUR)

    assert sim.unfinished_counts() == [3]


def test_a_pending_job_goes_before_an_idle_agent(simulate):
    keys = WITH_IDLE_TIMEOUT | {"warmJobs": 1, "warmStrategy": "absorb"}
    sim = simulate(ScaledJob("gpu", keys, AGENT, nodes=1))
    builds = sim.queue(count=2)

    sim.run(30)
    cancel(sim, builds)
    sim.run(HOUR)

    # The first Job got the only node, and stays as the warm Job.
    pending_job = sim.jobs[1]
    assert [deletion.job for deletion in sim.deletions] == [pending_job]


def test_a_job_whose_init_container_runs_stays(simulate):
    program = replace(AGENT, in_init=True, fault="hang")
    sim = simulate(ScaledJob("gpu", WITH_IDLE_TIMEOUT, program))
    build = sim.queue()

    sim.run(30)
    cancel(sim, [build])
    sim.run(HOUR)

    assert sim.deletions == []


def test_a_job_that_starts_while_its_deletion_is_on_the_way_keeps_its_build(simulate):
    agents = ScaledJob("gpu", WITH_IDLE_TIMEOUT, replace(AGENT, node_seconds=(5, 5)), nodes=0)
    sim = simulate(agents)
    cancelled = sim.queue()
    sim.run(30)
    cancel(sim, [cancelled])
    late_builds = []

    def delay_deletion(method, _):
        """Hold a deletion for 40 s, during which nodes become free and a new build arrives."""
        if method != "DELETE":
            return 0
        agents.nodes = None
        late_builds.append(sim.queue())
        return 40

    sim.api.delay = delay_deletion
    sim.run(1500)

    assert sim.deleted_busy_jobs() == []
    assert late_builds[0].result == "succeeded"


def test_slow_removals_in_one_pool_do_not_delay_those_in_another(simulate):
    slow = ScaledJob("a", WITH_IDLE_TIMEOUT, AGENT, url="https://dev.azure.com/slow")
    quick = ScaledJob("b", WITH_IDLE_TIMEOUT, AGENT, phase=10)
    sim = simulate(slow, quick)
    slow_organization = sim.azure.organizations[slow.url]
    slow_organization.delay = lambda request: 7 if request in ("disable", "agent") else 0
    slow_builds = [slow_organization.queue() for _ in range(30)]
    build = sim.queue()
    sim.run(30)
    cancel(sim, [build])
    for slow_build in slow_builds:
        slow_organization.finish(slow_build, "canceled")

    # The agents are online after 100 s, and are seen as idle at the next poll, by 130 s. The idle
    # timeout of 300 s follows, and then 60 s are allowed for the removal.
    sim.run_to(130 + 300 + 60)

    assert sim.unfinished_counts() == [30, 0]
