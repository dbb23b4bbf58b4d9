"""Tests that no build waits behind a running Job whose agent cannot take that build.

The agent may have exited, be offline, disabled or busy, lack a capability, or belong to another
organization. Its Job looks healthy to Kubernetes, but the build needs a new Job. KEDA polls every
30 s, a node takes 120 s and registering takes 10 s, unless a test says otherwise.
"""

from dataclasses import replace

import pytest

from scaler.failure import ErrorKind, Failure
from tests.simulation.workload import Program, ScaledJob
from tests.support.simulations import run_until_assigned

START_SECONDS = 120 + 10
POLL_SECONDS = 30
POLL_AND_START = POLL_SECONDS + START_SECONDS
UNLISTED_SECONDS = 60
"""How long the scaler gives Azure to list an agent as one that can run a build."""
HOUR = 3600

HEALTHY = Program(node_seconds=(120, 120), register_seconds=(10, 10))
WITH_SIDECAR = replace(HEALTHY, sidecar=True)
HAS_GPU = replace(HEALTHY, capabilities=["gpu"])
ONE_WARM_JOB = {"warmJobs": 1, "warmStrategy": "absorb"}
CLAIMS_GPU = {"demands": "gpu"} | ONE_WARM_JOB
OTHER_ORGANIZATION = "https://dev.azure.com/other"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "remaining_jobs"),
    # A sidecar keeps its Job running, unless the idle timeout removes the Job.
    [({}, 2), ({"idleTimeoutSeconds": 60}, 0)],
    ids=["no idle timeout", "idle timeout"],
)
@pytest.mark.parametrize(
    ("build_seconds", "scaler_restarts"),
    [(100, False), (5, False), (100, True)],
    ids=["a build that a poll sees", "a build between two polls", "restart"],
)
def test_a_build_gets_a_new_job_when_an_agent_has_exited_beside_its_sidecar(
    simulate, config, build_seconds, scaler_restarts, keys, remaining_jobs
):
    sim = simulate(ScaledJob("agents", keys, WITH_SIDECAR), config=config)
    first_build = sim.queue(seconds=build_seconds)
    has_finished = sim.run_until(lambda: first_build.result, HOUR, step=1)
    assert has_finished
    if scaler_restarts:
        sim.restart()
    sim.run(1)

    wait = run_until_assigned(sim, sim.queue())
    sim.run(HOUR)

    assert wait <= POLL_AND_START
    assert sim.unfinished_counts() == [remaining_jobs]
    assert sim.created_counts() == [2]
    assert sim.deleted_busy_jobs() == []
    assert sim.events("BackOff") == []


@pytest.mark.slow
def test_an_agent_that_was_disabled_by_hand_is_kept_and_another_job_starts(simulate, config):
    agents = ScaledJob("agents", ONE_WARM_JOB | {"idleTimeoutSeconds": 60}, HEALTHY)
    sim = simulate(agents, config=config)
    sim.run(200)
    (agent,) = sim.agents()

    agent.enabled = False
    sim.run(HOUR)
    assert sim.created_counts() == [2]

    wait = run_until_assigned(sim, sim.queue())
    sim.run(HOUR)

    assert wait == 0
    assert agent in sim.agents()
    assert agent.enabled is False
    assert sim.deletions == []


def test_a_build_gets_a_new_job_when_the_warm_agent_has_gone_offline(simulate, config):
    sim = simulate(ScaledJob("agents", ONE_WARM_JOB, HEALTHY), config=config)
    sim.run(200)
    sim.agents()[0].online = False

    wait = run_until_assigned(sim, sim.queue())

    assert wait <= POLL_AND_START
    assert ": its agent has gone offline" in sim.explain()


@pytest.mark.slow
def test_builds_move_on_when_an_agent_lacks_a_capability_that_its_trigger_claims(simulate, config):
    cheap = ScaledJob("cheap", CLAIMS_GPU, HEALTHY)
    expensive = ScaledJob("expensive", {"demands": "gpu", "cost": 5}, HAS_GPU)
    sim = simulate(cheap, expensive, config=config)
    sim.run(200)

    first_wait = run_until_assigned(sim, sim.queue("gpu"))
    sim.run(300)
    second_wait = run_until_assigned(sim, sim.queue("gpu"))
    sim.run(HOUR)

    assert first_wait <= UNLISTED_SECONDS + POLL_AND_START
    # The scaler remembers that the cheap agent could not run the first build.
    assert second_wait <= POLL_AND_START
    assert sim.created_counts() == [1, 2]


def test_the_only_scaled_job_gets_another_job_in_case_its_image_has_gained_the_capability(
    simulate, config
):
    agents = ScaledJob("agents", CLAIMS_GPU, HEALTHY)
    sim = simulate(agents, config=config)
    sim.run(200)
    agents.program = HAS_GPU

    wait = run_until_assigned(sim, sim.queue("gpu"))

    assert wait <= UNLISTED_SECONDS + POLL_AND_START


@pytest.mark.slow
@pytest.mark.parametrize(
    ("host", "keys"),
    [("windows", {}), ("other", {"agentNamePattern": "agent.*"})],
    ids=["a host name that Windows cuts", "agentNamePattern"],
)
def test_a_build_on_an_agent_that_fits_several_pods_makes_one_job_busy(
    simulate, config, host, keys
):
    program = replace(HEALTHY, has_random_agent_name=True, host=host)
    agents = ScaledJob("windows-build-agents", keys | {"idleTimeoutSeconds": 60}, program)
    sim = simulate(agents, config=config)

    for _ in range(3):
        wait = run_until_assigned(sim, sim.queue(seconds=2 * HOUR))
        assert wait <= POLL_AND_START
    if host == "windows":
        # Windows cuts a host name to 15 characters, so all three pods have the same host name.
        assert {agent.host for agent in sim.agents()} == {"WINDOWS-BUILD-A"}

    cancelled_build = sim.queue()
    sim.run(120)
    sim.organization.finish(cancelled_build, "canceled")
    sim.run(HOUR)

    # One of the four Jobs is idle. The scaler cannot tell which, so it must delete none.
    jobs = sim.decision(agents).jobs
    assert jobs.busy == 3
    assert jobs.idle == 1
    assert sim.created_counts() == [4]
    assert sim.deletions == []


@pytest.mark.slow
@pytest.mark.parametrize("build_comes_after", [1, 11, 45, 200])
@pytest.mark.parametrize("request_seconds", [10, 70])
def test_a_slow_request_to_disable_an_agent_leaves_no_agent_disabled(
    simulate, config, build_comes_after, request_seconds
):
    sim = simulate(ScaledJob("agents", {"idleTimeoutSeconds": 60}, HEALTHY), config=config)
    sim.organization.delay = lambda request: request_seconds if request == "disable" else 0
    # A cancelled build leaves an idle agent, which the scaler disables before it deletes the Job.
    cancelled_build = sim.queue()
    sim.run(110)
    sim.organization.finish(cancelled_build, "canceled")
    is_disabling = sim.run_until(lambda: sim.organization.requests["disable"], HOUR, step=0.5)
    assert is_disabling

    sim.run(build_comes_after)
    wait = run_until_assigned(sim, sim.queue())
    sim.run(HOUR)

    assert wait <= POLL_AND_START
    assert sim.unfinished_counts() == [0]
    assert sim.agents() == []
    assert sim.stored().removals == ()
    assert sim.deleted_busy_jobs() == []


def test_a_starting_job_whose_manifest_names_another_organization_counts_for_no_build(simulate):
    keys = {"organizationURLFromEnv": "", "organizationURL": OTHER_ORGANIZATION, "warmJobs": 1}
    other = ScaledJob("a", keys, Program(node_seconds=(800, 800)))
    sim = simulate(other, ScaledJob("b", {}, HEALTHY))
    sim.run(10)
    # KEDA does not call for a paused ScaledJob, so the new scaler knows only the manifest.
    sim.pause(other)
    sim.restart()

    wait = run_until_assigned(sim, sim.queue())

    assert wait <= POLL_AND_START


@pytest.mark.slow
def test_the_agent_of_a_paused_scaled_job_in_another_organization_counts_for_no_build(
    simulate, config
):
    other = ScaledJob("a", {"warmJobs": 1}, HEALTHY, url=OTHER_ORGANIZATION)
    sim = simulate(other, ScaledJob("b", {}, HEALTHY), config=config)
    sim.run(HOUR)
    sim.pause(other)
    sim.restart()

    wait = run_until_assigned(sim, sim.queue())

    assert wait <= POLL_AND_START
    assert sim.report(other).strikes == 0


@pytest.mark.slow
def test_agents_that_cannot_run_their_builds_leave_the_budget_to_another_scaled_job(
    simulate, config
):
    keys = {"share": "root", "idleTimeoutSeconds": 300}
    catch_all = ScaledJob("any", keys, HEALTHY)
    gpu = ScaledJob("gpu", keys | {"demands": "gpu"}, HAS_GPU)
    budget = {"budgets": {"root": {"resources": {"jobs": "2"}}}}
    sim = simulate(catch_all, gpu, config=budget | (config or {}))
    # A trigger without demands matches these builds, but no agent has zip.
    sim.queue("zip", count=3)
    sim.run(300)
    assert sim.unfinished_counts() == [2, 0]
    assert sim.decision(catch_all).waiting == 3

    # At worst, a useless Job starts and reaches its idle timeout before the right Job can start.
    longest_wait = START_SECONDS + 300 + 2 * POLL_SECONDS + START_SECONDS
    for _ in range(5):
        wait = run_until_assigned(sim, sim.queue("gpu"))
        assert wait <= longest_wait
        sim.run(700)


def test_a_build_under_two_activation_thresholds_goes_to_a_scaled_job_without_a_threshold(
    simulate, config
):
    threshold = {"activationTargetPipelinesQueueLength": 2}
    sim = simulate(
        ScaledJob("a", threshold, HEALTHY),
        ScaledJob("b", threshold, HEALTHY),
        ScaledJob("c", {}, HEALTHY),
        config=config,
    )

    wait = run_until_assigned(sim, sim.queue())

    assert wait <= POLL_AND_START
    assert sim.created_counts() == [0, 0, 1]


@pytest.mark.slow
def test_builds_get_jobs_while_azure_refuses_to_list_the_agents(simulate, log):
    def refuse_agent_lists(request):
        if request == "agents":
            raise Failure(ErrorKind.FORBIDDEN, "refused")
        return 0

    agents = ScaledJob("agents", {"warmJobs": 1}, HEALTHY)
    sim = simulate(agents)
    sim.organization.delay = refuse_agent_lists
    sim.run(HOUR)

    longest_wait = run_until_assigned(sim, *sim.queue(count=3))
    sim.run(HOUR)

    assert longest_wait <= POLL_AND_START
    assert sim.decision(agents).jobs.idle == 1
    # There was one Job for each build, and one warm Job.
    assert sim.created_counts() == [4]
    assert "its agents cannot be listed" in sim.notes(agents)
    assert len(log("cannot list the agents")) == 1


def test_builds_get_jobs_while_the_request_to_list_the_agents_hangs(simulate):
    sim = simulate(ScaledJob("agents", {"warmJobs": 1}, HEALTHY))
    sim.organization.delay = lambda request: 60 if request == "agents" else 0
    sim.run(600)

    longest_wait = run_until_assigned(sim, *sim.queue(count=3))

    # A poll may wait a few seconds for the list before it is answered.
    assert longest_wait <= POLL_AND_START + 5
