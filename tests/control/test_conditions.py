"""Tests that `explain` says why a build waits, and which pod is involved.

Each cause of a wait is a condition. A condition must be visible within two polls, and if it lasts,
it must become exactly one Kubernetes event. The conditions for builds whose agent has died are
tested in test_lost_builds.py.
"""

import re
from dataclasses import replace

import pytest

from tests.simulation.workload import Program, ScaledJob
from tests.support.explain_output import line_with

HEALTHY = Program(node_seconds=(60, 60), register_seconds=(10, 10), work_seconds=(3000, 3000))
ONLINE_AT = 1 + 60 + 10
"""When the first agent is online: after the first poll, the wait for a node and the registration."""
NIGHTLY = {"pipeline": "nightly", "run": "20260105.3"}
BUILD = "build 1 (nightly #20260105.3)"
TWO_POLLS = 61
HOUR = 3600


def first_pod(sim):
    return sim.jobs[0].pods[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "visible_at", "build_text", "pod_text", "reason"),
    [
        pytest.param(
            {"fault": "node"},
            1,
            "cannot be scheduled",
            "3 Insufficient nvidia.com/gpu",
            "Unschedulable",
            id="no node",
        ),
        pytest.param(
            {"fault": "image"},
            1 + 60,  # The pull begins when the pod has a node.
            "cannot pull its image",
            'pulling image "agent:typo"',
            "ImageNotPulled",
            id="no image",
        ),
        pytest.param(
            {"fault": "hang"},
            1 + 60 + 300,  # The agent of a running pod has 300 s to come online.
            "its Job is",
            "no agent of its pod has come",
            "AgentNotRegistered",
            id="hangs",
        ),
        pytest.param(
            {"fault": "exit", "exit_code": 3},
            ONLINE_AT,
            "",
            "exited with code 3",
            "FailedStart",
            id="exits with an error",
        ),
        pytest.param(
            {"fault": "exit", "exit_code": 0},
            ONLINE_AT,
            "",
            "exited with code 0",
            "FailedStart",
            id="exits without an error",
        ),
    ],
)
def test_a_pod_whose_agent_never_comes_online_is_explained_and_causes_one_event(
    simulate, config, fault, visible_at, build_text, pod_text, reason
):
    sim = simulate(ScaledJob("agents", {}, replace(HEALTHY, **fault)), config=config)
    sim.queue(**NIGHTLY)

    sim.run(visible_at + TWO_POLLS)
    output = sim.explain()
    assert line_with(output, f"{BUILD} has waited", build_text)
    assert line_with(sim.explain("nightly"), pod_text)
    assert line_with(output, pod_text).startswith(f"  {first_pod(sim).name}  ")

    sim.run(3 * HOUR)
    (event,) = sim.events(reason)
    assert pod_text in event
    assert pod_text in sim.explain()


@pytest.mark.slow
def test_a_slow_but_healthy_start_is_explained_and_causes_no_event(simulate):
    sim = simulate(ScaledJob("agents", {}, replace(HEALTHY, node_seconds=(400, 400))))
    sim.queue(**NIGHTLY)

    sim.run(130)
    expected = f"{BUILD} has waited 2 min: its Job is starting"
    assert line_with(sim.explain(), expected, first_pod(sim).name)

    sim.run(2 * HOUR)
    assert sim.api.objects["events"] == {}


@pytest.mark.parametrize(
    ("keys_of_a", "keys_of_b", "names_the_parents"),
    [
        ({"demands": "go"}, {"demands": "go"}, False),
        ({"parent": "a"}, {"parent": "b"}, True),
    ],
    ids=["matched by demands", "matched by parent"],
)
def test_a_demand_that_no_scaled_job_meets_is_named(
    simulate, keys_of_a, keys_of_b, names_the_parents
):
    sim = simulate(ScaledJob("a", keys_of_a), ScaledJob("b", keys_of_b))
    for parent in ("a", "b"):
        sim.organization.pool.register(parent, {"go": ""}, online=False)
    sim.queue("go", "zip", **NIGHTLY)

    sim.run(TWO_POLLS)
    line = line_with(sim.explain(), f"{BUILD} matches no ScaledJob", '"zip"')
    assert ('("a", "b")' in line) == names_the_parents

    # Each ScaledJob of the pool gets one event.
    sim.run(HOUR)
    assert len(sim.events("BuildUnmatched")) == 2


def test_a_sidecar_that_outlives_its_agent_is_reported(simulate):
    sim = simulate(ScaledJob("agents", {}, replace(HEALTHY, sidecar=True)))
    build_seconds = 100
    sim.queue(seconds=build_seconds)

    sim.run(ONLINE_AT + build_seconds + TWO_POLLS)
    pod = first_pod(sim)
    assert line_with(sim.explain(), pod.name, "another container runs on", "exited with code 0")

    sim.run(HOUR)
    assert len(sim.events("SidecarRunsOn")) == 1


def test_an_agent_that_lacks_a_capability_which_its_trigger_claims_is_reported(simulate):
    sim = simulate(ScaledJob("agents", {"demands": "go"}, HEALTHY))
    sim.queue("go", **NIGHTLY)

    # The explanation appears within two polls, and is still there five minutes later.
    for seconds in (ONLINE_AT + TWO_POLLS, 300):
        sim.run(seconds)
        output = sim.explain("1")
        line = line_with(output, BUILD, 'it demands "go"', "check that the image really has")
        assert first_pod(sim).name in line

    sim.run(600)
    assert len(sim.events("AgentUnable")) == 1


def test_builds_that_wait_beside_idle_agents_are_blamed_on_parallel_jobs(simulate):
    sim = simulate(ScaledJob("agents", {}, HEALTHY))
    sim.organization.parallel_jobs = 2
    sim.queue(count=5)

    sim.run(ONLINE_AT + TWO_POLLS)
    line = line_with(sim.explain(), "build 3 has waited", "parallel jobs seem used up")
    assert re.search(r"runs 2 builds \(pod agents-\S+\)  \[and 2 more builds]", line)

    sim.run(HOUR / 2)
    assert len(sim.events("ParallelJobsUsedUp")) == 1


def test_a_refused_token_is_reported_as_possibly_expired(simulate):
    sim = simulate(ScaledJob("agents", token="old"))

    sim.run(5)

    assert "which may have expired" in sim.explain()


def test_a_full_budget_and_a_reached_maximum_are_each_named(simulate):
    keys = {"share": "root"}
    in_full_budget = ScaledJob("a", keys | {"demands": "a"}, replace(HEALTHY, capabilities=["a"]))
    at_maximum = ScaledJob(
        "b", keys | {"demands": "b"}, replace(HEALTHY, capabilities=["b"]), maximum=0
    )
    config = {"budgets": {"root": {"resources": {"cpu": "1"}}}}
    sim = simulate(in_full_budget, at_maximum, config=config)
    # The Job of the first build takes the only CPU.
    sim.queue("a", count=2)
    sim.queue("b")

    sim.run(200)

    output = sim.explain()
    assert line_with(output, "build 2 has waited 3 min: its Job is held back: root is 1 CPU short")
    assert line_with(output, "build 3 has waited 3 min", "maxReplicaCount of 0")
    assert "not waiting" not in output
    assert len(sim.events("NoRoom")) == 2


def test_the_counts_of_service_bus_workers_are_marked_as_estimates(simulate):
    workers = ScaledJob("workers", {}, HEALTHY, queue="orders")
    sim = simulate(workers)
    sim.send(workers, 2)

    sim.run(200)

    output = sim.explain()
    assert "(about 2 busy + 0 waiting)" in output
    assert line_with(output, "Jobs: 2 busy", "estimates")


def test_a_scaled_object_and_an_unwatched_namespace_are_explained_without_an_error(simulate):
    agents = ScaledJob("agents")
    sim = simulate(agents, namespaces=("ci",))
    sim.run(5)
    (metadata,) = agents.triggers(resolved=True)

    # No ScaledJob is named `deployed`, so in a watched namespace the caller is a ScaledObject.
    for namespace in ("ci", "other"):
        call = sim.scaler.calls.of(namespace, "deployed", metadata)
        sim.spawn(sim.scaler.metric(call))
    sim.run(1)

    # The first line is for `agents`. Each of the two callers has a heading and then a note.
    notes = sim.explain().splitlines()[2::2]
    assert notes == [
        "  a ScaledObject, so the number is its replicas, and no Jobs are looked at",
        "  its namespace is not watched, so its Jobs are not looked at",
    ]


@pytest.mark.slow
@pytest.mark.parametrize("exit_code", [0, 1])
def test_warm_agents_that_exit_at_once_are_reported_although_no_build_waits(simulate, exit_code):
    agents = ScaledJob("agents", {"warmJobs": 2}, Program(fault="exit", exit_code=exit_code))
    sim = simulate(agents)

    sim.run(HOUR)
    assert f"exited with code {exit_code}" in sim.explain()
    assert sim.report(agents).unregistered == 1
    assert len(sim.events("FailedStart")) == 1

    # The failed pods are forgotten some time after the last retry.
    sim.pause(agents)
    sim.run(HOUR)
    assert sim.report(agents).unregistered == 0


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"paused": True}, "it is paused"),
        ({"keda_fault": "silent"}, "KEDA has stopped polling it"),
        ({"keda_fault": "quota"}, "KEDA does not create the Jobs"),
    ],
)
def test_explain_says_why_keda_creates_no_job_for_a_build(simulate, change, expected):
    agents = ScaledJob("agents", {"demands": "go"}, HEALTHY)
    sim = simulate(agents, ScaledJob("other", {"demands": "zip"}))
    sim.run(60)
    sim.edit(agents, **change)
    sim.queue("go")

    sim.run_until(lambda: expected in sim.explain("1"), at_most=200)

    assert expected in sim.explain("1")


def test_an_unmatched_build_causes_no_event_for_another_organization(simulate):
    # Both ScaledJobs read a pool that is named `builds`.
    unrelated = ScaledJob("unrelated", url="https://dev.azure.com/other", namespace="shop")
    sim = simulate(ScaledJob("agents", {"demands": "go"}), unrelated)
    sim.queue("zip", **NIGHTLY)

    sim.run(300)

    events = sim.api.objects["events"].values()
    assert [event["involvedObject"]["name"] for event in events] == ["agents"]
