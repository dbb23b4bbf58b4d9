"""Tests that the scaler reports a build whose agent dies while it runs the build.

Azure notices a dead agent only after minutes, and does not know why the agent died. The scaler sees
the pod, so `explain` names the cause. Each lost build must be counted once and cause one `BuildLost`
event, and a build that ends normally must cause none.
"""

from dataclasses import replace

import pytest

from tests.simulation.workload import Program, ScaledJob
from tests.support.explain_output import line_with

HEALTHY = Program(node_seconds=(60, 60), register_seconds=(10, 10), work_seconds=(3000, 3000))
NIGHTLY = {"pipeline": "nightly", "run": "20260105.3"}
BUILD = "build 1 (nightly #20260105.3)"
TWO_POLLS = 61
HOUR = 3600


def first_pod(sim):
    return sim.jobs[0].pods[0]


def run_out_of_memory(job):
    job.pods[0].run_out_of_memory()


def evict_pod(job):
    job.pods[0].evict()


def delete_job(job):
    job.delete()


@pytest.mark.slow
@pytest.mark.parametrize("sidecar", [False, True])
@pytest.mark.parametrize(
    ("kill_agent", "cause"),
    [
        (run_out_of_memory, "killed for lack of memory (exit code 137)"),
        (evict_pod, "evicted (EvictionByEvictionAPI)"),
        (delete_job, "its Job was deleted"),
    ],
)
def test_a_build_whose_agent_is_killed_is_reported_with_the_cause(
    simulate, sidecar, kill_agent, cause
):
    agents = ScaledJob("agents", {}, replace(HEALTHY, sidecar=sidecar))
    sim = simulate(agents)
    sim.queue(**NIGHTLY)
    sim.run(200)

    kill_agent(sim.jobs[0])
    sim.run(TWO_POLLS)

    # If one of two containers is killed, the scaler cannot be sure that it was the agent's.
    pod_still_runs = sidecar and kill_agent is run_out_of_memory
    outcome = "may be lost" if pod_still_runs else "is lost"
    assert line_with(sim.explain(), first_pod(sim).name, f"{BUILD} {outcome}", cause)
    assert line_with(sim.explain("nightly"), "ci/agents", f"it {outcome}", cause)

    sim.run(HOUR)
    assert len(sim.events("BuildLost")) == 1
    assert sim.report(agents).totals.lost_builds == 1
    assert "is lost" not in sim.explain()


@pytest.mark.parametrize(
    ("restart", "expected"),
    [
        (False, "was given to a dead agent"),
        # A new leader has never seen the pod, so all that it can go by is the agent's status.
        (True, "may be lost, as its agent has gone offline"),
    ],
)
def test_a_build_that_azure_assigns_to_a_dead_agent_is_reported(simulate, restart, expected):
    sim = simulate(ScaledJob("agents", {"warmJobs": 1}, HEALTHY))
    sim.run(200)
    pod = first_pod(sim)
    pod.evict()
    pod.agent.online = not restart
    if restart:
        sim.restart()
    sim.run(100)

    pool = sim.organization.pool
    pool.start(pool.queue(**NIGHTLY), pod.agent)
    sim.run(TWO_POLLS)

    assert line_with(sim.explain(), pod.name, f"{BUILD} {expected}")


@pytest.mark.slow
def test_agents_that_finish_or_are_removed_while_idle_lose_no_build(simulate):
    program = Program(node_seconds=(5, 90), work_seconds=(2, 200), helper=True)
    keys = {"idleTimeoutSeconds": 60, "warmSchedule": "Mon-Sun 08:00-08:30 = 3"}
    many_builds_each = ScaledJob("k0", keys, replace(program, once=False))
    one_build_each = ScaledJob("k1", keys, replace(program, once=True))
    sim = simulate(many_builds_each, one_build_each, lag=3)

    for _ in range(100):
        sim.run(sim.random.uniform(0, 120))
        sim.queue(count=2)
    sim.run(HOUR)

    assert sim.deletions
    assert sim.report(many_builds_each).totals.lost_builds == 0
    assert sim.report(one_build_each).totals.lost_builds == 0


@pytest.mark.parametrize(
    ("comes_back", "result", "lost_builds"), [(True, "succeeded", 0), (False, "failed", 1)]
)
def test_a_build_on_an_offline_agent_is_lost_only_if_the_agent_stays_offline(
    simulate, comes_back, result, lost_builds
):
    agents = ScaledJob("agents", {}, HEALTHY)
    sim = simulate(agents)
    build = sim.queue()
    sim.run(200)
    agent = first_pod(sim).agent

    agent.online = False
    sim.run(35)
    assert "may be lost, as its agent has gone offline" in sim.explain("1")

    agent.online = comes_back
    sim.run(300)
    is_still_reported = "may be lost" in sim.explain("1")
    assert is_still_reported is not comes_back

    sim.organization.finish(build, result)
    sim.run(100)
    assert len(sim.events("BuildLost")) == lost_builds
    assert sim.report(agents).totals.lost_builds == lost_builds


@pytest.mark.slow
def test_a_lost_build_is_not_reported_for_a_scaled_job_of_the_same_name_elsewhere(simulate):
    teams = [ScaledJob("agents", {}, HEALTHY, namespace=name) for name in ("team-a", "team-b")]
    sim = simulate(*teams)
    sim.queue()
    sim.run(200)

    first_pod(sim).evict()
    sim.run(HOUR)

    events = sim.api.objects["events"].values()
    assert {event["involvedObject"]["namespace"] for event in events} == {"team-a"}
    assert [sim.report(team).totals.lost_builds for team in teams] == [1, 0]


def test_a_new_leader_reports_a_lost_build_neither_again_nor_as_a_failed_start(simulate):
    agents = ScaledJob("agents", {}, HEALTHY)
    sim = simulate(agents)
    sim.queue()
    sim.run(200)
    first_pod(sim).run_out_of_memory()
    sim.run(TWO_POLLS)

    sim.restart()
    sim.run(120)
    assert sim.report(agents).unregistered == 0

    sim.run(HOUR)
    assert len(sim.events("BuildLost")) == 1
    assert sim.events("FailedStart") == []
