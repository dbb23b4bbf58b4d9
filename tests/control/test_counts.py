"""Tests that the scaler starts no more Jobs, and sends no more requests to Azure, than it needs to.

A build can keep waiting although its Job exists, for example because nodes are slow or parallel jobs
are used up. Such a build must not get a new Job at every poll. A trigger without `demands` matches
every build, so for a build with demands the scaler has to try which ScaledJob's agents can run it.
Among ScaledJobs of equal cost, the first by name is the first choice.
"""

from dataclasses import replace

import pytest

from tests.simulation.workload import Program, ScaledJob

REALISTIC = Program(node_seconds=(120, 600), register_seconds=(5, 60), work_seconds=(120, 600))
HOUR = 3600


def all_succeeded(builds):
    return all(build.result == "succeeded" for build in builds)


def run_until_succeeded(sim, builds, at_most=3 * HOUR):
    sim.run_until(lambda: all_succeeded(builds), at_most, step=60)


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys", [{}, {"idleTimeoutSeconds": 60}], ids=["no idle timeout", "idle timeout"]
)
@pytest.mark.parametrize("demands", [(), ("npm",)], ids=["no demands", "an undeclared demand"])
def test_builds_that_wait_for_a_parallel_job_get_one_job_each(simulate, config, keys, demands):
    program = replace(REALISTIC, capabilities=demands)
    # KEDA polls the first choice, which is a, last.
    scaled_jobs = [ScaledJob(name, keys, program, phase=index) for index, name in enumerate("cba")]
    sim = simulate(*scaled_jobs, config=config)
    sim.organization.parallel_jobs = 2
    builds = sim.queue(*demands, count=20)

    run_until_succeeded(sim, builds)

    assert all_succeeded(builds)
    assert sim.created_counts() == [0, 0, len(builds)]
    assert sim.deletions == []


@pytest.mark.slow
@pytest.mark.parametrize("has_random_agent_name", [False, True])
@pytest.mark.parametrize(
    ("deadline_setting", "max_unneeded_jobs"),
    # The slowest nodes take 600 s, so by default some builds pass one deadline, or even two.
    [({}, 15), ({"startDeadlineSeconds": "700"}, 0)],
    ids=["default deadline", "long deadline"],
)
def test_agents_that_take_a_minute_to_register_cause_few_unneeded_jobs(
    simulate, config, has_random_agent_name, deadline_setting, max_unneeded_jobs
):
    program = replace(
        REALISTIC,
        capabilities=["npm"],
        register_seconds=(60, 60),
        has_random_agent_name=has_random_agent_name,
    )
    scaled_jobs = [ScaledJob(name, {}, program) for name in "abc"]
    sim = simulate(*scaled_jobs, config=(config or {}) | deadline_setting)
    builds = sim.queue("npm", count=40)

    run_until_succeeded(sim, builds)

    assert all_succeeded(builds)
    assert sim.created_counts()[0] == len(builds)
    assert sim.events("BackOff") == []
    assert sum(sim.created_counts()) <= len(builds) + max_unneeded_jobs


def test_a_job_that_ends_between_two_polls_while_builds_wait_is_no_failed_start(simulate, config):
    quick = ScaledJob("a", {}, Program(node_seconds=(5, 5), work_seconds=(5, 5)), maximum=2)
    unused = ScaledJob("b", {"demands": "x", "cost": 9}, maximum=0)
    sim = simulate(quick, unused, config=config)
    builds = sim.queue(count=40)

    # At two Jobs a poll, the builds need 20 polls of 30 s if no backoff delays them.
    run_until_succeeded(sim, builds, at_most=20 * 30)

    assert all_succeeded(builds)
    assert sim.created_counts() == [len(builds), 0]
    assert sim.events("BackOff") == []


@pytest.mark.slow
def test_a_killed_pod_that_its_job_replaces_is_no_failed_start(simulate, config):
    sim = simulate(ScaledJob("a", {"warmJobs": 1}, REALISTIC, backoff_limit=3), config=config)
    sim.run(700)

    sim.jobs[0].pods[0].kill()
    sim.run(60 + HOUR)

    assert sim.created_counts() == [1]
    # The registration of the killed pod stays beside that of the new pod.
    assert len(sim.agents()) == 2
    assert sim.events("BackOff") == []


@pytest.mark.slow
def test_pods_that_wait_long_for_a_node_are_not_all_replaced(simulate, config):
    agents = ScaledJob("a", {}, replace(REALISTIC, node_seconds=(2000, 2000)))
    sim = simulate(agents, config=config, allow_job_deletion=False)
    builds = sim.queue(count=10)

    run_until_succeeded(sim, builds)

    assert all_succeeded(builds)
    # Only two retries are added to the Job of each build.
    assert sim.created_counts() == [len(builds) + 2]


@pytest.mark.slow
@pytest.mark.parametrize("once", [True, False])
def test_warm_agents_that_cannot_be_matched_to_their_pods_are_at_most_doubled(
    simulate, config, once
):
    warm_jobs = 3
    unmatched = replace(REALISTIC, has_random_agent_name=True, host="other", once=once)
    sim = simulate(ScaledJob("a", {"warmJobs": warm_jobs}, unmatched), config=config)

    for _ in range(5):
        sim.run(HOUR)
        sim.queue(seconds=100)
    sim.run(HOUR)

    assert sim.unfinished_counts() == [2 * warm_jobs]


def test_each_scaled_job_is_tried_once_until_an_agent_can_run_the_build(simulate):
    keys = {"idleTimeoutSeconds": 60}
    with_gpu = ScaledJob("c", {}, Program(capabilities=["gpu"]))
    sim = simulate(ScaledJob("a", keys), ScaledJob("b", keys), with_gpu)
    build = sim.queue("gpu")

    run_until_succeeded(sim, [build])
    assert build.result == "succeeded"

    sim.run(100)
    assert sim.created_counts() == [1, 1, 1]
    assert sim.unfinished_counts() == [0, 0, 0]


@pytest.mark.slow
def test_builds_that_no_agent_can_run_are_retried_at_growing_intervals(simulate):
    agents = ScaledJob("a", interval=60)
    sim = simulate(agents)
    sim.queue("gpu", count=3)

    sim.run(5 * HOUR)

    # Each build gets a Job at first. Single retries follow, and the pause between them doubles.
    minutes = [round(second / 60) for second in sim.created(agents)]
    assert minutes == [0, 0, 0, 15, 31, 63, 127, 255]
    assert "3 builds that no ScaledJob's agent was able to run" in sim.notes(agents)


def test_a_build_moves_on_although_the_agents_that_cannot_run_it_are_never_idle(simulate):
    sim = simulate(ScaledJob("a"), ScaledJob("b", {}, Program(capabilities=["gpu"])))
    gpu_build = sim.queue("gpu")

    # Builds without demands take each agent of a as soon as it is online.
    for _ in range(6):
        sim.run(1)
        sim.queue(seconds=100)
        sim.run(15)

    assert gpu_build.agent.name.startswith("b-")


def test_an_idle_job_of_an_older_spec_that_cannot_run_a_build_is_replaced(simulate):
    keys = {"demands": "go", "warmStrategy": "absorb", "warmJobs": 1, "idleTimeoutSeconds": 300}
    agents = ScaledJob("a", keys, Program(capabilities=["go"]))
    sim = simulate(agents)
    sim.run(60)
    sim.edit(agents, keys=keys | {"demands": "go,zip"}, program=Program(capabilities=["go", "zip"]))
    build = sim.queue("zip", seconds=1000)

    sim.run(100)
    assert sim.created_counts() == [2]
    assert build.agent is not None

    # The older Job is removed after its idle timeout.
    sim.run(300)
    assert sim.unfinished_counts() == [1]
    assert sim.deleted_busy_jobs() == []


def test_at_the_maximum_an_idle_job_that_cannot_run_a_build_is_replaced(simulate):
    keys = {"warmStrategy": "absorb", "warmJobs": 1, "idleTimeoutSeconds": 60}
    agents = ScaledJob("a", keys, maximum=1)
    sim = simulate(agents)
    sim.run(600)
    sim.edit(agents, program=Program(capabilities=["zip"]))
    build = sim.queue("zip")

    run_until_succeeded(sim, [build], at_most=240)

    assert build.result == "succeeded"


def test_a_build_moves_on_when_keda_cannot_create_jobs_for_the_first_choice(simulate):
    first_choice = ScaledJob("a", keda_fault="quota")
    sim = simulate(first_choice, ScaledJob("b", {"cost": 1}, phase=5))
    build = sim.queue()

    sim.run(50)

    assert sim.created_counts() == [0, 1]
    assert build.agent.name.startswith("b-")
    assert "KEDA does not create the Jobs" in sim.notes(first_choice)


@pytest.mark.parametrize("seed", range(20))
def test_no_build_gets_two_jobs_while_the_watch_lags(simulate, seed):
    program = Program(node_seconds=(20, 20))
    scaled_jobs = [
        ScaledJob(name, {"cost": cost}, program, maximum=3, interval=1)
        for cost, name in enumerate("abc")
    ]
    sim = simulate(*scaled_jobs, seed=seed, lag=5)
    sim.queue(count=7)

    # The run ends just before the first pod has a node.
    sim.run(19)

    # The two cheaper ScaledJobs are at their maximum, which leaves one build for the third.
    assert sim.unfinished_counts() == [3, 3, 1]


@pytest.mark.slow
@pytest.mark.parametrize("has_random_agent_name", [False, True])
def test_fifty_scaled_jobs_on_one_pool_cause_about_one_request_a_second(
    simulate, has_random_agent_name
):
    program = Program(has_random_agent_name=has_random_agent_name)
    scaled_jobs = [
        ScaledJob(f"k{index}", {"warmJobs": 1}, program, interval=5, phase=index / 10)
        for index in range(50)
    ]
    sim = simulate(*scaled_jobs)
    sim.organization.pool.register("vm-1")
    sim.run(40)
    requests_during_start = sim.organization.requests.copy()

    sim.run(60)

    # The builds are read every second, the agents every 5 s, and the pool's id once a minute.
    requests = sim.organization.requests - requests_during_start
    assert requests == {"builds": 60, "agents": 12, "pool": 1}


def test_the_agents_are_not_listed_while_every_job_has_a_build(simulate):
    sim = simulate(ScaledJob("a"))
    builds = sim.queue(count=3, seconds=HOUR)

    sim.run(600)

    assert sim.organization.requests["agents"] == 0
    assert sim.unfinished_counts() == [len(builds)]
