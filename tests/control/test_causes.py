"""`explain` names the cause of a wait and its pod, and one that lasts becomes an event, once."""

import re
from dataclasses import replace

import pytest

from scaler.cli import explain
from tests.simulation.workload import Program, ScaledJob

HEALTHY = Program(node_seconds=(60, 60), register_seconds=(10, 10), work_seconds=(3000, 3000))
NIGHTLY = {"pipeline": "nightly", "run": "20260105.3"}
BUILD = "build 1 (nightly #20260105.3)"
TWO_POLLS, HOUR = 61, 3600


def line_with(text, *parts):
    (line,) = (line for line in text.splitlines() if all(part in line for part in parts))
    return line


def first_pod(sim):
    return sim.jobs[0].pods[0]


@pytest.mark.parametrize(
    ("changes", "evidence_at", "of_build", "of_pod", "reason"),
    [
        (
            {"fault": "node"},
            1,
            "cannot be scheduled",
            "3 Insufficient nvidia.com/gpu",
            "Unschedulable",
        ),
        (
            {"fault": "image"},
            61,
            "cannot pull its image",
            'pulling image "agent:typo"',
            "ImageNotPulled",
        ),
        (
            {"fault": "hang"},
            361,
            "its Job is",
            "no agent of its pod has come",
            "AgentNotRegistered",
        ),
        ({"fault": "exit", "exit_code": 3}, 71, "", "exited with code 3", "FailedStart"),
        ({"fault": "exit", "exit_code": 0}, 71, "", "exited with code 0", "FailedStart"),
    ],
)
def test_a_pod_that_gives_no_agent(
    simulate, config, changes, evidence_at, of_build, of_pod, reason
):
    sim = simulate(ScaledJob("agents", {}, replace(HEALTHY, **changes)), config=config)
    sim.queue(**NIGHTLY)
    text = sim.run(evidence_at + TWO_POLLS).explain()
    assert line_with(text, f"{BUILD} has waited", of_build)
    assert line_with(sim.explain("nightly"), of_pod)
    assert line_with(text, of_pod).startswith(f"  {first_pod(sim).name}  ")
    (event,) = sim.run(3 * HOUR).events(reason)
    assert of_pod in event
    assert of_pod in sim.explain()


def test_a_healthy_start_is_told_and_is_no_event(simulate):
    sim = simulate(ScaledJob("agents", {}, replace(HEALTHY, node_seconds=(400, 400))))
    sim.queue(**NIGHTLY)
    text = sim.run(130).explain()
    assert line_with(text, f"{BUILD} has waited 2 min: its Job is starting", first_pod(sim).name)
    assert sim.run(2 * HOUR).api.objects["events"] == {}


@pytest.mark.parametrize("keys", [{"demands": "go"}, {"parent": "a"}])
def test_a_demand_that_nobody_has(simulate, keys):
    sim = simulate(
        ScaledJob("a", keys), ScaledJob("b", {"parent": "b"} if "parent" in keys else keys)
    )
    for name in "ab":
        sim.organization.pool.register(name, {"go": ""}, online=False)
    sim.queue("go", "zip", **NIGHTLY)
    line = line_with(sim.run(TWO_POLLS).explain(), f"{BUILD} matches no ScaledJob", '"zip"')
    assert ('("a", "b")' in line) == ("parent" in keys)
    assert len(sim.run(HOUR).events("BuildUnmatched")) == 2


@pytest.mark.parametrize("sidecar", [False, True])
@pytest.mark.parametrize(
    ("blow", "words"),
    [
        (lambda job: job.pods[0].run_out_of_memory(), "killed for lack of memory (exit code 137)"),
        (lambda job: job.pods[0].evict(), "evicted (EvictionByEvictionAPI)"),
        (lambda job: job.delete(), "its Job was deleted"),
    ],
)
def test_an_agent_that_is_killed_in_mid_build(simulate, sidecar, blow, words):
    agents = ScaledJob("agents", {}, replace(HEALTHY, sidecar=sidecar))
    sim = simulate(agents)
    sim.queue(**NIGHTLY)
    blow(sim.run(200).jobs[0])
    lost = "may be lost" if sidecar and "memory" in words else "is lost"
    assert line_with(sim.run(TWO_POLLS).explain(), first_pod(sim).name, f"{BUILD} {lost}", words)
    assert line_with(sim.explain("nightly"), "ci/agents", f"it {lost}", words)
    assert len(sim.run(HOUR).events("BuildLost")) == sim.report(agents).totals.lost_builds == 1
    assert "is lost" not in sim.explain()


@pytest.mark.parametrize("restart", [False, True])
def test_a_build_that_was_assigned_to_a_dead_agent(simulate, restart):
    sim = simulate(ScaledJob("agents", {"warmJobs": 1}, HEALTHY))
    pod = first_pod(sim.run(200))
    pod.evict()
    pod.agent.online = not restart
    if restart:
        sim.restart()
    pool = sim.run(100).organization.pool
    pool.start(pool.queue(**NIGHTLY), pod.agent)
    words = "may be lost, as its agent has gone offline" if restart else "was given to a dead agent"
    assert line_with(sim.run(TWO_POLLS).explain(), pod.name, f"{BUILD} {words}")


def test_no_build_is_lost_where_agents_finish_and_idle_ones_are_removed(simulate):
    program = Program(node_seconds=(5, 90), work_seconds=(2, 200), helper=True)
    keys = {"idleTimeoutSeconds": 60, "warmSchedule": "Mon-Sun 08:00-08:30 = 3"}
    kinds = [ScaledJob(f"k{n}", keys, replace(program, once=bool(n))) for n in (0, 1)]
    sim = simulate(*kinds, lag=3)
    for _ in range(100):
        sim.run(sim.random.uniform(0, 120)).queue(count=2)
    assert sim.run(HOUR).deletions
    assert [sim.report(each).totals.lost_builds for each in kinds] == [0, 0]


def test_an_exited_agent_beside_a_sidecar(simulate):
    sim = simulate(ScaledJob("agents", {}, replace(HEALTHY, sidecar=True)))
    sim.queue(seconds=100)
    text = sim.run(171 + TWO_POLLS).explain()
    assert line_with(text, first_pod(sim).name, "another container runs on", "exited with code 0")
    assert len(sim.run(HOUR).events("SidecarRunsOn")) == 1


def test_an_agent_that_lacks_what_its_trigger_claims(simulate):
    sim = simulate(ScaledJob("agents", {"demands": "go"}, HEALTHY))
    sim.queue("go", **NIGHTLY)
    for seconds in (71 + TWO_POLLS, 300):
        line = line_with(
            sim.run(seconds).explain("1"),
            BUILD,
            'it demands "go"',
            "check that the image really has",
        )
        assert first_pod(sim).name in line
    assert len(sim.run(600).events("AgentUnable")) == 1


def test_parallel_jobs_that_seem_used_up(simulate):
    sim = simulate(ScaledJob("agents", {}, HEALTHY))
    sim.organization.parallel_jobs = 2
    sim.queue(count=5)
    line = line_with(
        sim.run(71 + TWO_POLLS).explain(), "build 3 has waited", "parallel jobs seem used up"
    )
    assert re.search(r"runs 2 builds \(pod agents-\S+\)  \[and 2 more builds]", line)
    assert len(sim.run(HOUR / 2).events("ParallelJobsUsedUp")) == 1


def test_a_refused_token(simulate):
    sim = simulate(ScaledJob("agents", token="old"))
    assert "which may have expired" in sim.run(5).explain()


def test_a_budget_and_the_maximum(simulate):
    kinds = [ScaledJob(n, {"demands": n, "share": "root"}, replace(HEALTHY, has=[n])) for n in "ab"]
    kinds[1].maximum = 0
    sim = simulate(*kinds, config={"budgets": {"root": {"resources": {"cpu": "1"}}}})
    for demand in "aab":
        sim.queue(demand)
    text = sim.run(200).explain()
    assert line_with(text, "build 2 has waited 3 min: its Job is held back: root is 1 CPU short")
    assert line_with(text, "build 3 has waited 3 min", "maxReplicaCount of 0")
    assert "not waiting" not in text
    assert len(sim.events("NoRoom")) == 2


def test_service_bus_estimates_are_marked(simulate):
    workers = ScaledJob("workers", {}, HEALTHY, queue="orders")
    sim = simulate(workers)
    sim.send(workers, 2)
    text = sim.run(200).explain()
    assert "(about 2 busy + 0 waiting)" in text
    assert line_with(text, "Jobs: 2 busy", "estimates")


def test_a_scaled_object_is_no_error(simulate):
    sim = simulate(ScaledJob("agents"), namespaces=("ci",))
    (metadata,) = sim.run(5).scaled_jobs[0].triggers(resolved=True)
    for namespace in ("ci", "other"):
        sim.spawn(sim.scaler.metric(sim.scaler.calls.of(namespace, "deployed", metadata)))
    assert sim.run(1).explain().splitlines()[2::2] == [
        "  a ScaledObject, so the number is its replicas, and no Jobs are looked at",
        "  its namespace is not watched, so its Jobs are not looked at",
    ]


def test_a_build_is_found_by_id_pipeline_or_run_and_output_stays_short(simulate):
    sim = simulate(ScaledJob("agents", {"demands": "go"}, replace(HEALTHY, has=["go"]), maximum=1))
    sim.queue("go", **NIGHTLY)
    for number in range(3000):
        sim.queue(f"tool{number}" if number % 2 else "go", pipeline="pr", run=f"r{number}x")
    sim.run(140)
    for text in ("1", " NIGHTLY ", "20260105.3", "nightly #20260105.3", "#20260105.3", "build 1"):
        assert (
            sim.explain(text)
            == f"ci/agents  {BUILD} was assigned 1 min ago: it runs on {first_pod(sim).name}"
        )
    assert sim.explain("r2998x").endswith("2 min: its ScaledJob is at its maxReplicaCount of 1")
    assert sim.explain("3001").endswith('it matches no ScaledJob: it demands "tool2999"')
    assert sim.explain("pr").splitlines()[20:] == [
        "the list is cut short, and 2980 more fit the search; give an id or a run"
    ]
    assert len(sim.explain().splitlines()) <= 15


@pytest.mark.parametrize("comes_back", [True, False])
def test_a_build_on_an_offline_agent_is_lost_only_if_that_stays_so(simulate, comes_back):
    agents = ScaledJob("agents", {}, HEALTHY)
    sim = simulate(agents)
    build = sim.queue()
    agent = first_pod(sim.run(200)).agent
    agent.online = False
    assert "may be lost, as its agent has gone offline" in sim.run(35).explain("1")
    agent.online = comes_back
    assert ("may be lost" in sim.run(300).explain("1")) is not comes_back
    sim.organization.finish(build, "succeeded" if comes_back else "failed")
    assert (
        len(sim.run(100).events("BuildLost"))
        == sim.report(agents).totals.lost_builds
        == 1 - comes_back
    )


def test_a_lost_build_is_not_posted_on_a_namesake_in_another_namespace(simulate):
    teams = [ScaledJob("agents", {}, HEALTHY, namespace=name) for name in ("team-a", "team-b")]
    sim = simulate(*teams)
    sim.queue()

    first_pod(sim.run(200)).evict()
    sim.run(HOUR)

    events = sim.api.objects["events"].values()
    assert {event["involvedObject"]["namespace"] for event in events} == {"team-a"}
    assert [sim.report(team).totals.lost_builds for team in teams] == [1, 0]


def test_a_loss_is_told_once_across_a_restart_and_is_no_failed_start(simulate):
    agents = ScaledJob("agents", {}, HEALTHY)
    sim = simulate(agents)
    sim.queue()
    first_pod(sim.run(200)).run_out_of_memory()
    sim.run(TWO_POLLS).restart()
    assert sim.run(120).report(agents).unregistered == 0
    assert (len(sim.run(HOUR).events("BuildLost")), sim.events("FailedStart")) == (1, [])


@pytest.mark.parametrize("code", [0, 1])
def test_warm_agents_that_exit_at_once_are_told_though_no_build_waits(simulate, code):
    agents = ScaledJob("agents", {"warmJobs": 2}, Program(fault="exit", exit_code=code))
    sim = simulate(agents).run(HOUR)
    assert f"exited with code {code}" in sim.explain()
    assert (sim.report(agents).unregistered, len(sim.events("FailedStart"))) == (1, 1)
    sim.pause(agents)
    assert sim.run(HOUR).report(agents).unregistered == 0


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"paused": True}, "it is paused"),
        ({"keda_fault": "silent"}, "KEDA has stopped polling it"),
        ({"keda_fault": "quota"}, "KEDA does not create the Jobs"),
    ],
)
def test_a_scaled_job_that_gets_no_jobs(simulate, change, words):
    agents = ScaledJob("agents", {"demands": "go"}, HEALTHY)
    sim = simulate(agents, ScaledJob("other", {"demands": "zip"})).run(60)
    sim.edit(agents, **change)
    sim.queue("go")
    assert sim.run_until(lambda: words in sim.explain("1"), 200)


def test_a_pool_of_the_same_name_in_another_organization_hears_nothing(simulate):
    stranger = ScaledJob("stranger", url="https://dev.azure.com/other", namespace="shop")
    sim = simulate(ScaledJob("agents", {"demands": "go"}), stranger)
    sim.queue("zip", **NIGHTLY)
    assert [e["involvedObject"]["name"] for e in sim.run(300).api.objects["events"].values()] == [
        "agents"
    ]


def test_a_build_that_is_not_found_may_be_behind_a_refused_token(simulate):
    sim = simulate(
        ScaledJob("a", {"demands": "a"}, HEALTHY), ScaledJob("b", {"demands": "b"}, token="old")
    )
    sim.queue("a", **NIGHTLY)
    status = explain._only_scaled_job(sim.run(40).status("nightly"), "ci/b")
    assert (status.builds, status.builds_found) == ((), 0)
    assert line_with(
        explain._build_not_found("nightly", status), "ci/b is failing", "may have expired"
    )
