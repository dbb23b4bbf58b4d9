"""Tests `manageAgents`, with which the scaler keeps the registrations in a pool in order.

Azure fails a build at once if no registered agent meets its demands, so the scaler adds a placeholder
for each trigger. It also deletes the registrations that dead pods leave behind, once they have been
offline for ten minutes. A deletion cannot be undone, so most tests are about what must stay.
"""

import pytest

from scaler.cluster.kube import KubeError
from scaler.control.answer import Scaler
from scaler.control.settings import Settings
from scaler.failure import ErrorKind, Failure
from tests.simulation.api_server import ApiServer, Connection
from tests.simulation.workload import Program, ScaledJob

MANAGED = {"manageAgents": "true"}
DEAD_AGENT = "agents-bcdfg-hjklm"
"""A name that a pod of the ScaledJob `agents` could have had."""


@pytest.fixture
def simulate_empty_pool(simulate):
    """Provide a function like `simulate`, whose pool lacks the usual hand-made placeholder."""

    def start(*scaled_jobs):
        sim = simulate(*scaled_jobs)
        sim.organization.pool.agents.clear()
        return sim

    return start


def agent_names(sim):
    """Return the names of the pool's agents, apart from placeholders."""
    return {agent.name for agent in sim.agents() if not agent.name.startswith("placeholder-")}


def placeholders(sim):
    return [agent for agent in sim.agents() if agent.name.startswith("placeholder-")]


def no_delay(*_):
    return 0


def test_a_placeholder_lets_a_new_scaled_job_scale_from_zero(simulate_empty_pool):
    keys = {"demands": "gpu, java=21", "capabilities": "npm"}
    agents = ScaledJob("agents", keys, Program(capabilities=["gpu", "npm"]))
    sim = simulate_empty_pool(agents)
    sim.run(60)
    build_without_placeholder = sim.queue("gpu")
    assert build_without_placeholder.result == "failed"

    sim.edit(agents, keys=keys | MANAGED)
    sim.run(35)
    build = sim.queue("gpu", "npm")
    sim.run(200)

    assert build.result == "succeeded"
    (placeholder,) = placeholders(sim)
    assert placeholder.can_run(["Java -gtVersion 17", "Agent.OS -equals Linux"])
    assert not placeholder.can_run(["zip"])


def test_a_placeholder_follows_an_edit_without_a_gap_and_returns_if_deleted(simulate_empty_pool):
    agents = ScaledJob("agents", MANAGED | {"demands": "go"})
    sim = simulate_empty_pool(agents)
    sim.run(5)
    # Writes are slow, so that a gap between the old and the new placeholder would show.
    sim.organization.delay = lambda request: 3 if request in ("add", "delete") else 0

    sim.edit(agents, keys=MANAGED | {"demands": "go, helm"})
    for _ in range(60):
        sim.run(1)
        assert any(agent.can_run(["go"]) for agent in sim.agents())
    (placeholder,) = placeholders(sim)
    assert placeholder.can_run(["helm"])

    sim.organization.pool.agents.clear()
    sim.run(60)
    assert len(placeholders(sim)) == 1

    # The start, the edit and the deletion have each added a placeholder. A restart adds none.
    sim.restart()
    sim.run(600)
    assert sim.organization.requests["add"] == 3


def test_two_clusters_with_different_specs_keep_each_others_placeholders(simulate_empty_pool):
    sim = simulate_empty_pool(ScaledJob("agents", MANAGED | {"demands": "go"}))
    west_agents = ScaledJob("agents", MANAGED | {"demands": "go, helm"})
    west_api = ApiServer(sim.clock)
    west_api.name = "west"
    west_api.put("scaledjobs", west_agents.manifest())
    west_scaler = Scaler(Settings(cluster_view=True), sim.clock, sim.azure, Connection(west_api))
    sim.spawn(west_scaler.run())

    # The simulated KEDA polls only in the first cluster, so the test polls in the second.
    for _ in range(40):
        sim.run(30)
        call = west_scaler.calls.of(*west_agents.key, *west_agents.triggers(resolved=True))
        sim.spawn(west_scaler.metric(call))

    assert len(placeholders(sim)) == 2
    assert sim.organization.requests["add"] == 2
    assert sim.organization.requests["delete"] == 0


@pytest.mark.parametrize("azure_shows_status_times", [True, False])
def test_only_the_registrations_of_the_scaled_jobs_dead_pods_are_deleted(
    simulate_empty_pool, azure_shows_status_times
):
    must_stay = {
        "of another ScaledJob": "agents-linux-bcdfg-hjklm",
        "a VM": "agents-linux-vm001",
        "a parent": "agents-ppppp-ppppp",
        "with a build": "agents-rrrrr-rrrrr",
        "online": "agents-nnnnn-nnnnn",
    }
    agents = ScaledJob("agents", MANAGED | {"warmJobs": 1, "demands": "go"})
    with_parent = ScaledJob("other", {"parent": must_stay["a parent"].upper()}, paused=True)
    sim = simulate_empty_pool(agents, with_parent)
    sim.organization.shows_status_times = azure_shows_status_times
    pool = sim.organization.pool
    registered = {}
    for name in (DEAD_AGENT, *must_stay.values()):
        registered[name] = pool.register(name, online=name == must_stay["online"])
    pool.start(pool.queue(), registered[must_stay["with a build"]])
    sim.run(10)
    agent_with_a_pod = sim.jobs[0].pods[0].agent
    agent_with_a_pod.online = False

    # After 590 s, the dead agent has not been offline for ten minutes yet.
    sim.run(580)
    assert DEAD_AGENT in agent_names(sim)

    sim.run(80)
    assert agent_names(sim) >= {*must_stay.values(), agent_with_a_pod.name}
    assert DEAD_AGENT not in agent_names(sim)

    sim.run(600)
    assert sim.organization.requests["delete"] == 1


@pytest.mark.parametrize(
    "team_b", ["is polled", "is paused", "cannot be watched", "is not watched"]
)
def test_nothing_is_deleted_if_another_namespace_may_have_a_scaled_job_of_the_same_name(
    simulate, team_b
):
    managed = ScaledJob("agents", MANAGED | {"demands": "go"}, namespace="team-a")
    same_name = ScaledJob("agents", {"demands": "gpu"}, namespace="team-b")
    # A paused ScaledJob makes no calls, so in a namespace that cannot be watched nothing shows it.
    same_name.paused = team_b in ("is paused", "cannot be watched")
    namespaces = ("team-a",) if team_b == "is not watched" else ("team-a", "team-b")
    sim = simulate(managed, same_name, namespaces=namespaces)
    if team_b == "cannot be watched":
        sim.api.forbid(["team-b"])
    # Team B may keep this registration of a dead pod as its placeholder.
    sim.organization.pool.register(DEAD_AGENT, {"gpu": ""}, online=False)

    sim.run(1800)

    assert DEAD_AGENT in agent_names(sim)
    if team_b != "cannot be watched":
        assert "team-b/agents has the same name" in sim.notes(managed)


def test_a_scaled_job_of_the_same_name_on_another_pool_does_not_stop_the_clean_up(simulate):
    same_name = ScaledJob("agents", {"poolName": "second"}, namespace="team-b")
    sim = simulate(ScaledJob("agents", MANAGED), same_name)
    sim.organization.pool.register(DEAD_AGENT, online=False)

    sim.run(1800)

    assert DEAD_AGENT not in agent_names(sim)


def test_nothing_is_deleted_until_the_placeholder_has_been_added(simulate_empty_pool):
    def refuse_to_add(request):
        if request == "add":
            raise Failure(ErrorKind.UNAUTHENTICATED, "Azure Pipelines refused the credential; ...")
        return 0

    agents = ScaledJob("agents", MANAGED)
    sim = simulate_empty_pool(agents)
    sim.organization.delay = refuse_to_add
    sim.organization.pool.register(DEAD_AGENT, online=False)

    # Only the dead agent's registration keeps Azure from failing this build.
    sim.run(1000)
    build = sim.queue()
    sim.run(100)
    assert build.result == "succeeded"
    assert agent_names(sim) == {DEAD_AGENT}
    (warning,) = sim.events("SettingIgnored")
    assert "Read & manage" in warning
    assert sim.notes(agents) == warning

    sim.organization.delay = no_delay
    sim.run(100)
    assert sim.notes(agents) == ""
    assert agent_names(sim) == set()


def test_a_parent_agent_serves_as_the_placeholder(simulate_empty_pool):
    agents = ScaledJob("agents", MANAGED | {"parent": "template"})
    sim = simulate_empty_pool(agents)
    sim.organization.pool.register(DEAD_AGENT, online=False)

    sim.run(700)
    assert 'the pool has no agent "template"' in sim.notes(agents)
    assert agent_names(sim) == {DEAD_AGENT}

    sim.organization.pool.register("Template", online=False)
    sim.run(700)
    assert [agent.name for agent in sim.agents()] == ["Template"]


def test_a_registration_stays_if_its_name_holds_only_part_of_the_scaled_jobs_name(
    simulate_empty_pool,
):
    """Kubernetes keeps 58 characters before the suffix, which other ScaledJobs may share."""
    sim = simulate_empty_pool(ScaledJob("a" * 60, MANAGED))
    shortened_name = "a" * 58 + "bcdfg"
    sim.organization.pool.register(shortened_name, online=False)

    sim.run(1000)

    assert agent_names(sim) == {shortened_name}


def test_a_registration_stays_if_its_shortened_name_fits_another_scaled_job_too(
    simulate_empty_pool,
):
    managed = ScaledJob("a" * 52, MANAGED)
    # This name is also a possible name for a Job of the first ScaledJob.
    longer = ScaledJob(managed.name + "-bcdfg")
    sim = simulate_empty_pool(managed, longer)
    fits_both = longer.name + "hjklm"
    fits_only_managed = managed.name + "-zzzzzhjklm"
    sim.organization.pool.register(fits_both, online=False)
    sim.organization.pool.register(fits_only_managed, online=False)

    sim.run(1000)

    assert agent_names(sim) == {fits_both}


def test_a_trigger_that_an_edit_has_broken_keeps_its_placeholder(simulate_empty_pool):
    agents = ScaledJob("agents", MANAGED, more_triggers=[MANAGED | {"demands": "go"}])
    sim = simulate_empty_pool(agents)
    sim.run(60)

    sim.edit(agents, more_triggers=[MANAGED | {"demnds": "go"}])
    sim.run(200)

    assert len(placeholders(sim)) == 2


def test_a_trigger_with_a_typo_in_manage_agents_keeps_its_placeholder(simulate_empty_pool):
    agents = ScaledJob(
        "agents", MANAGED | {"demands": "helm"}, more_triggers=[MANAGED | {"demands": "go"}]
    )
    sim = simulate_empty_pool(agents)
    sim.run(60)

    sim.edit(agents, more_triggers=[{"manageAgents": "ture", "demands": "go"}])
    sim.run(120)

    assert len(placeholders(sim)) == 2


def test_an_edit_that_is_reverted_during_a_check_keeps_the_first_placeholder(simulate_empty_pool):
    agents = ScaledJob("agents", MANAGED | {"demands": "go"}, interval=5)
    sim = simulate_empty_pool(agents)
    sim.run(5)
    (first_placeholder,) = placeholders(sim)
    requests = sim.organization.requests
    sim.organization.delay = lambda request: 20 if request == "add" else 0
    sim.edit(agents, keys=MANAGED | {"demands": "helm"})
    sim.run_until(lambda: requests["add"] == 2, at_most=100, step=1)
    assert requests["add"] == 2

    # The request that adds the second placeholder is still under way.
    sim.edit(agents, keys=MANAGED | {"demands": "go"})
    for _ in range(200):
        sim.run(1)
        assert any(agent is first_placeholder for agent in sim.agents())

    assert placeholders(sim) == [first_placeholder]


def test_nothing_is_deleted_while_the_pods_cannot_be_watched(simulate):
    sim = simulate(ScaledJob("agents", MANAGED), namespaces=("ci", "other"))
    sim.run(60)
    sim.api.forbid(["ci"])
    sim.organization.pool.register(DEAD_AGENT, online=False)

    sim.run(1000)

    assert DEAD_AGENT in agent_names(sim)


@pytest.mark.parametrize("write", ["add", "delete"])
def test_nothing_is_written_if_the_lease_expires_during_a_check(simulate_empty_pool, write):
    """The Lease expires within 7 s, while the scaler waits 8 s for the list of agents.

    The last attempt to renew the Lease hangs for more than 9 s, and background tasks keep running
    until then. So the check itself has to notice that the Lease has expired.
    """
    listing_times = []

    def list_agents_slowly(request):
        if request != "agents with builds":
            return 0
        listing_times.append(sim.elapsed)
        return 8

    def fail_renewals_and_then_hang(method, path):
        if not listing_times or "/leases/" not in path:
            return 0
        if sim.elapsed < listing_times[0] + 4:
            raise KubeError(500, f"{method} {path}")
        return 1000

    sim = simulate_empty_pool(ScaledJob("agents", MANAGED))
    sim.run(60)
    pool = sim.organization.pool
    if write == "add":
        pool.agents.clear()
    else:
        pool.register(placeholders(sim)[0].name + "-outdated", online=False)
    requests = sim.organization.requests
    earlier_writes = requests[write]

    sim.organization.delay = list_agents_slowly
    sim.api.delay = fail_renewals_and_then_hang
    sim.run(100)
    assert len(listing_times) == 1
    assert requests[write] == earlier_writes

    # The write follows once the scaler holds the Lease again.
    sim.organization.delay = no_delay
    sim.api.delay = no_delay
    sim.run(100)
    assert requests[write] == earlier_writes + 1


def test_without_manage_agents_nothing_is_added_or_deleted(simulate_empty_pool):
    sim = simulate_empty_pool(ScaledJob("agents"))
    sim.organization.pool.register(DEAD_AGENT, online=False)

    sim.run(1000)

    assert [agent.name for agent in sim.agents()] == [DEAD_AGENT]
