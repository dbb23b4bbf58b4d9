"""Tests which Jobs the scaler removes: idle and stuck Jobs, but never a Job that may be busy.

Deleting a busy Job kills a build, so a Job stays whenever the evidence is incomplete or out of date.
Idle Jobs are removed only with `idleTimeoutSeconds`, and Jobs that never start only with a `backoff`
section. The steps of a single removal are tested in test_removal_steps.py.
"""

from dataclasses import replace

import pytest

from scaler.failure import ErrorKind, Failure
from tests.simulation.workload import Program, ScaledJob
from tests.support.removals import (
    IDLE_TIMEOUT,
    LONG_BUILDS,
    no_removal_is_under_way,
    with_idle_agents,
)

BACKOFF = {"backoff": None}
"""A config file with an empty `backoff` section. A Job then has 900 s to start."""
NO_IMAGE = Program(fault="image")
WITH_EXITED_CONTAINER = replace(LONG_BUILDS, helper=True)
"""Its pod looks just like a pod whose agent has exited and whose sidecar runs on."""
OTHER_ORGANIZATION = "https://dev.azure.com/other"
HOUR = 3600


@pytest.mark.parametrize("has_random_agent_name", [False, True])
def test_idle_agents_beyond_the_warm_jobs_are_removed_with_their_registrations(
    simulate, has_random_agent_name
):
    keys = IDLE_TIMEOUT | {"warmJobs": 1, "warmStrategy": "absorb"}
    sim = with_idle_agents(
        simulate,
        replace(LONG_BUILDS, has_random_agent_name=has_random_agent_name),
        count=4,
        keys=keys,
    )

    # The idle timeout of 60 s runs from the second poll, which is the first to see idle agents.
    sim.run(85)
    assert sim.unfinished_counts() == [4]

    sim.run(15)
    assert sim.unfinished_counts() == [1]
    assert len(sim.agents()) == 1

    sim.run(900)
    assert sim.created_counts() == [4]
    assert no_removal_is_under_way(sim)


def test_an_agent_that_runs_many_builds_is_removed_only_after_its_last_build(simulate):
    sim = simulate(ScaledJob("agents", IDLE_TIMEOUT, Program(once=False, work_seconds=(40, 40))))

    # The agent is idle for 35 s between two builds, which is less than the timeout.
    builds = []
    for _ in range(10):
        builds.append(sim.queue())
        sim.run(75)
    assert {build.result for build in builds} == {"succeeded"}
    assert sim.created_counts() == [1]

    sim.run(120)
    assert sim.unfinished_counts() == [0]


def test_a_job_stays_while_one_of_its_pods_has_no_agent(simulate):
    sim = with_idle_agents(simulate, replace(LONG_BUILDS, node_seconds=(5, 5)), parallelism=2)
    # The second pod is replaced by a pod that needs 600 s to get a node.
    job = sim.jobs[0]
    job.program = replace(LONG_BUILDS, node_seconds=(600, 600))
    sim.scaled_jobs[0].backoff_limit = 1
    job.pods[1].kill()

    sim.run(600)
    assert sim.deletions == []
    assert sim.organization.requests["disable"] == 0

    sim.run(100)
    assert len(sim.deletions) == 1
    assert sim.agents() == []


def test_a_job_that_never_starts_is_deleted_only_with_a_backoff_section(simulate, config):
    workers = ScaledJob("w", {}, NO_IMAGE, queue="q")
    sim = simulate(workers, config=config)
    sim.send(workers, 1)

    sim.run(890)
    assert sim.deletions == []

    sim.run(60)
    expected_deletions = 1 if config else 0
    assert len(sim.deletions) == expected_deletions


@pytest.mark.parametrize("watch_lag", [0, 30])
def test_a_worker_that_works_in_an_init_container_is_kept(simulate, watch_lag):
    # The pod starts 5 s before its time is up, so a watch that lags shows the start too late.
    program = Program(in_init=True, node_seconds=(895, 895), work_seconds=(2000, 2000))
    workers = ScaledJob("w", {}, program, queue="q")
    sim = simulate(workers, config=BACKOFF)
    sim.send(workers, 1)
    sim.run(10)
    sim.api.lag = lambda: watch_lag

    sim.run(3000)

    assert sim.azure.queues["q"].done == 1
    assert sim.deleted_busy_jobs() == []
    if watch_lag == 0:
        assert sim.created_counts() == [1]
        assert sim.events("BackOff") == []


@pytest.mark.parametrize("source", ["pool", "queue"])
def test_a_suspended_job_is_kept_and_gets_its_full_time_to_start_when_resumed(simulate, source):
    """Kueue suspends Jobs in this way until there is quota for them."""
    program = Program(node_seconds=(600, 600))
    if source == "queue":
        workers = ScaledJob("a", {}, program, queue="q", suspend=True)
        sim = simulate(workers, config=BACKOFF)
        sim.send(workers, 1)
    else:
        sim = simulate(ScaledJob("a", IDLE_TIMEOUT, program, suspend=True), config=BACKOFF)
        sim.queue()

    sim.run(2000)
    assert "min: it is suspended" in sim.explain()

    sim.jobs[0].resume()
    sim.run(700)
    assert sim.unfinished_counts() == [0]
    assert sim.created_counts() == [1]
    assert sim.deletions == []
    assert sim.events("BackOff") == []


@pytest.mark.parametrize("program", [LONG_BUILDS, NO_IMAGE], ids=["idle", "stuck"])
@pytest.mark.parametrize(
    "other_trigger",
    [{"cron": 2}, {"more_triggers": [{"scalerAddress": "other:1", "queueName": "x"}]}],
    ids=["built in", "external"],
)
def test_nothing_is_removed_from_a_scaled_job_that_has_another_scalers_trigger(
    simulate, program, other_trigger, monkeypatch
):
    agents = ScaledJob("agents", IDLE_TIMEOUT, program, **other_trigger)
    all_triggers = agents.triggers

    def triggers(resolved):
        """Show every trigger in the manifest, but let KEDA send only the first to this scaler."""
        metadata = all_triggers(resolved=resolved)
        return metadata[:1] if resolved else metadata

    monkeypatch.setattr(agents, "triggers", triggers)
    sim = simulate(agents, config=BACKOFF)
    builds = sim.queue(count=2)
    sim.run(1)
    for build in builds:
        sim.organization.finish(build, "canceled")

    sim.run(1500)

    assert sim.created_counts() == [len(builds)]
    assert sim.deletions == []
    (warning,) = sim.events("SettingIgnored")
    assert "another scaler's trigger may have started any Job" in warning


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(
    "naming",
    [
        {},
        {"has_random_agent_name": True},
        {"has_random_agent_name": True, "host": "windows"},
        {"has_random_agent_name": True, "host": "other"},
    ],
    ids=["named after its pod", "pod's host name", "Windows host name", "unrelated host name"],
)
def test_a_job_stays_when_a_container_exits_beside_its_busy_agent(simulate, naming, restart):
    sim = simulate(ScaledJob("agents", IDLE_TIMEOUT, replace(WITH_EXITED_CONTAINER, **naming)))
    build = sim.queue()
    if restart:
        sim.run(100)
        sim.restart()

    sim.run(1100)

    assert sim.deleted_busy_jobs() == []
    assert build.result == "succeeded"


def test_a_vm_that_was_online_earlier_is_not_taken_for_the_agent_of_a_spent_job(simulate):
    sim = simulate(ScaledJob("agents", IDLE_TIMEOUT, Program(sidecar=True, work_seconds=(5, 5))))
    sim.organization.pool.register("vm-1", {})
    sim.run(100)
    sim.queue()

    # The scaler never sees this Job's agent, so it waits 300 s for the agent to come online.
    sim.run(290)
    assert sim.unfinished_counts() == [1]

    sim.run(100)
    assert sim.unfinished_counts() == [0]


def test_a_job_of_an_older_spec_stays_because_it_may_be_busy_in_another_pool(simulate):
    agents = ScaledJob("agents", IDLE_TIMEOUT, WITH_EXITED_CONTAINER)
    sim = simulate(agents)
    build = sim.queue()
    sim.run(100)

    sim.edit(agents, url=OTHER_ORGANIZATION)
    sim.run(1000)

    assert sim.deleted_busy_jobs() == []
    assert build.result == "succeeded"


@pytest.mark.slow
@pytest.mark.parametrize("change", ["a Secret changes", "the ScaledJob is created again"])
def test_a_busy_job_stays_when_the_pool_changes_without_a_new_generation(simulate, change):
    agents = ScaledJob("agents", IDLE_TIMEOUT, WITH_EXITED_CONTAINER)
    sim = simulate(agents)
    build = sim.queue(seconds=2 * HOUR)
    sim.run(600)

    if change == "a Secret changes":
        agents.url = OTHER_ORGANIZATION
    else:
        sim.api.drop("scaledjobs", *agents.key)
        agents.keys = IDLE_TIMEOUT | {"poolName": "new"}
        sim.run(5)
        sim.apply(agents)
    sim.run(HOUR)

    assert sim.deletions == []
    assert "never seen in this pool" in sim.explain()
    # The scaler looks for the Job's agent among the finished builds once, not at every poll.
    organizations = sim.azure.organizations.values()
    assert sum(organization.requests["finished builds"] for organization in organizations) == 1

    sim.run(HOUR)
    assert build.result == "succeeded"


def test_a_job_whose_agent_exited_and_left_an_offline_registration_is_removed(simulate):
    sim = simulate(ScaledJob("agents", IDLE_TIMEOUT, Program(fault="update", sidecar=True)))
    build = sim.queue()
    sim.run(20)
    sim.organization.finish(build, "canceled")

    sim.run(600)

    assert sim.unfinished_counts() == [0]
    assert sim.agents() == []


def test_nothing_is_removed_while_the_reading_is_stale(simulate):
    def fail_to_list_builds(request):
        if request == "builds":
            raise Failure(ErrorKind.UNAVAILABLE, "failing")
        return 0

    sim = simulate(ScaledJob("w", {}, NO_IMAGE), config=BACKOFF, max_stale_seconds=10_000)
    sim.queue()
    sim.run(10)

    sim.organization.delay = fail_to_list_builds
    sim.run(1500)
    assert sim.deletions == []

    sim.organization.delay = lambda _: 0
    sim.run(60)
    assert len(sim.deletions) == 1
