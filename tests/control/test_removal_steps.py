"""Tests that the removal of an idle agent is safe at each of its steps.

A removal disables the agent, checks that the agent has no build, deletes the Job, and then deletes
the registration. A build can arrive, a request can fail and the scaler can crash between any two
steps. No build may be killed, and no agent may be left disabled. Which Jobs are removed at all is
tested in test_removal.py.
"""

from dataclasses import replace

import pytest

from scaler.cluster.kube import KubeError
from scaler.failure import ErrorKind, Failure
from tests.support.removals import LONG_BUILDS, no_removal_is_under_way, with_idle_agents

MAX_WRITE_DELAY = 120
"""A request that got no answer may still take effect for this many seconds."""


def on_request(sim, request, occurrence, action):
    """Call `action` just before Azure answers a request. `occurrence` is 1 for the first of its kind."""

    def delay(current_request):
        if current_request == request and sim.organization.requests[request] == occurrence:
            action()
        return 0.2

    sim.organization.delay = delay


@pytest.mark.parametrize(
    ("azure_request", "occurrence"),
    [("agents with builds", 1), ("disable", 1), ("agent", 1), ("agents with builds", 2)],
)
def test_a_build_that_arrives_at_any_step_succeeds(simulate, azure_request, occurrence):
    sim = with_idle_agents(simulate)
    sim.organization.assign_seconds = 1.5
    builds = []
    on_request(sim, azure_request, occurrence, lambda: builds.append(sim.queue()))

    sim.run(1500)

    assert [build.result for build in builds] == ["succeeded"]
    assert sim.deleted_busy_jobs() == []
    assert no_removal_is_under_way(sim)


@pytest.mark.parametrize(("delete_seconds", "crash"), [(6, False), (40, True), (100, True)])
def test_an_agent_stays_disabled_while_a_delete_that_timed_out_may_take_effect(
    simulate, delete_seconds, crash
):
    sim = with_idle_agents(simulate)
    deletes = []

    def delay_deletes(method, path):
        if method != "DELETE":
            return 0
        deletes.append(path)
        return delete_seconds

    sim.api.delay = delay_deletes
    sim.run_until(lambda: deletes, at_most=200, step=1)
    assert deletes

    # If the agent were enabled again, it would take this build and then be killed.
    build = sim.queue()
    if crash:
        sim.run(10)
        sim.restart(crash=True)
    sim.run(1500)

    assert build.result == "succeeded"
    assert len(sim.deletions) == 1
    assert sim.deleted_busy_jobs() == []
    assert sim.agents() == []
    assert no_removal_is_under_way(sim)


@pytest.mark.parametrize(
    ("http_status", "disabled_seconds"),
    [(0, MAX_WRITE_DELAY), (403, 0)],
    ids=["no answer", "refused"],
)
def test_an_agent_is_enabled_again_once_a_failed_delete_cannot_take_effect(
    simulate, http_status, disabled_seconds
):
    sim = with_idle_agents(simulate)
    delete_times = []

    def fail_deletes(method, path):
        if method == "DELETE":
            delete_times.append(sim.elapsed)
            raise KubeError(http_status, path)
        return 0

    sim.api.delay = fail_deletes
    sim.run_until(lambda: delete_times, at_most=200, step=1)
    assert delete_times

    sim.run_until(lambda: no_removal_is_under_way(sim), at_most=200, step=1)

    assert no_removal_is_under_way(sim)
    seconds_since_delete = sim.elapsed - delete_times[0]
    assert disabled_seconds <= seconds_since_delete <= disabled_seconds + 30


def test_a_job_stays_if_a_new_pod_of_it_registers_during_the_removal(simulate):
    sim = with_idle_agents(simulate, replace(LONG_BUILDS, node_seconds=(2, 2)), backoff_limit=1)
    sim.run_until(lambda: sim.organization.requests["disable"], at_most=200, step=0.1)
    assert sim.organization.requests["disable"]

    # The Job replaces its killed pod, whose agent can show as online for minutes.
    (agent,) = sim.agents()
    sim.jobs[0].pods[0].kill()
    agent.online = True
    sim.queue()
    # The new pod takes the build while Azure is slow, and before the watch shows that pod running.
    sim.api.lag = lambda: 20
    sim.organization.delay = lambda _: 6
    sim.run(60)

    assert sim.jobs[0].busy
    assert sim.deletions == []


@pytest.mark.parametrize("azure_request", ["disable", "agent", "delete"])
def test_a_new_leader_finishes_a_removal_after_a_crash_at_any_step(simulate, azure_request):
    sim = with_idle_agents(simulate)

    def crash_soon():
        sim.clock.loop.call_soon(lambda: sim.restart(crash=True))

    on_request(sim, azure_request, 1, crash_soon)

    sim.run(600)

    assert sim.unfinished_counts() == [0]
    assert sim.agents() == []
    assert sim.stored().removals == ()


def test_a_removal_is_undone_when_the_scaled_job_is_paused_and_polls_stop(simulate):
    sim = with_idle_agents(simulate)
    on_request(sim, "agent", 1, lambda: sim.pause(sim.scaled_jobs[0]))

    sim.run(200)

    assert sim.unfinished_counts() == [1]
    assert sim.organization.requests["enable"] == 1
    assert no_removal_is_under_way(sim)


def test_with_a_read_only_token_an_idle_agent_stays_and_takes_the_next_build(simulate, log):
    def refuse_to_disable(request):
        if request == "disable":
            raise Failure(ErrorKind.UNAUTHENTICATED, "refused")
        return 0

    sim = with_idle_agents(simulate)
    sim.organization.delay = refuse_to_disable
    sim.run(300)

    build = sim.queue()
    sim.run(60)

    assert sim.created_counts() == [1]
    assert build.agent is not None
    assert no_removal_is_under_way(sim)
    assert log("a removal failed")[0]["why"] == "refused"
