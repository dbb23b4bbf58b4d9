"""`manageAgents`: placeholders come and follow the spec, and dead registrations go."""

import pytest

from scaler.cluster.kube import KubeError
from scaler.control.answer import Scaler
from scaler.control.settings import Settings
from scaler.failure import ErrorKind, Failure
from tests.simulation.api_server import ApiServer, Connection
from tests.simulation.workload import Program, ScaledJob

MANAGED = {"manageAgents": "true"}
DEAD = "agents-bcdfg-hjklm"


@pytest.fixture
def empty(simulate):
    def start(*scaled_jobs):
        sim = simulate(*scaled_jobs)
        sim.organization.pool.agents.clear()
        return sim

    return start


def names(sim):
    return {agent.name for agent in sim.agents() if not agent.name.startswith("placeholder-")}


def placeholders(sim):
    return [agent for agent in sim.agents() if agent.name.startswith("placeholder-")]


def test_a_new_kind_scales_from_zero(empty):
    keys = {"demands": "gpu, java=21", "capabilities": "npm"}
    agents = ScaledJob("agents", keys, Program(has=["gpu", "npm"]))
    sim = empty(agents)
    assert sim.run(60).queue("gpu").result == "failed"
    sim.edit(agents, keys=keys | MANAGED)
    build = sim.run(35).queue("gpu", "npm")
    assert sim.run(200) and build.result == "succeeded"
    (placeholder,) = placeholders(sim)
    assert placeholder.can_run(["Java -gtVersion 17", "Agent.OS -equals Linux"])
    assert not placeholder.can_run(["zip"])


def test_it_follows_an_edit_with_no_gap_and_comes_back_if_deleted(empty):
    agents = ScaledJob("agents", MANAGED | {"demands": "go"})
    sim = empty(agents).run(5)
    sim.organization.delay = lambda name: 3 if name in ("add", "delete") else 0
    sim.edit(agents, keys=MANAGED | {"demands": "go, helm"})
    assert all(any(a.can_run(["go"]) for a in sim.run(1).agents()) for _ in range(60))
    assert [each.can_run(["helm"]) for each in placeholders(sim)] == [True]
    sim.organization.pool.agents.clear()
    assert len(placeholders(sim.run(60))) == 1
    sim.restart()
    assert sim.run(600).organization.requests["add"] == 3


def test_two_clusters_with_different_specs_do_not_fight(empty):
    sim = empty(ScaledJob("agents", MANAGED | {"demands": "go"}))
    west, there = ApiServer(sim.clock), ScaledJob("agents", MANAGED | {"demands": "go, helm"})
    west.name = "west"
    west.put("scaledjobs", there.manifest())
    other = Scaler(Settings(cluster_view=True), sim.clock, sim.azure, Connection(west))
    sim.spawn(other.run())
    for _ in range(40):
        sim.run(30).spawn(other.metric(other.calls.of(*there.key, *there.triggers(resolved=True))))
    assert (len(placeholders(sim)), sim.organization.requests["add"]) == (2, 2)
    assert sim.organization.requests["delete"] == 0


@pytest.mark.parametrize("azure_says_since_when", [True, False])
def test_only_its_own_dead_registrations_go(empty, azure_says_since_when):
    stay = {
        "another ScaledJob's": "agents-linux-bcdfg-hjklm",
        "a VM": "agents-linux-vm001",
        "a parent": "agents-ppppp-ppppp",
        "with a request": "agents-rrrrr-rrrrr",
        "online": "agents-nnnnn-nnnnn",
    }
    agents = ScaledJob("agents", MANAGED | {"warmJobs": 1, "demands": "go"})
    sim = empty(agents, ScaledJob("other", {"parent": stay["a parent"].upper()}, paused=True))
    sim.organization.shows_status_times, pool = azure_says_since_when, sim.organization.pool
    known = {n: pool.register(n, online=n == stay["online"]) for n in (DEAD, *stay.values())}
    pool.start(pool.queue(), known[stay["with a request"]])
    with_a_pod = sim.run(10).jobs[0].pods[0].agent
    with_a_pod.online = False
    assert DEAD in names(sim.run(580))
    assert names(sim.run(80)) >= {*stay.values(), with_a_pod.name}
    assert DEAD not in names(sim)
    assert sim.run(600).organization.requests["delete"] == 1


@pytest.mark.parametrize(
    "other_team", ["uses our trigger", "is paused", "cannot be watched", "is not watched"]
)
def test_the_placeholder_of_a_namesake_in_another_namespace_stays(simulate, other_team):
    ours = ScaledJob("agents", MANAGED | {"demands": "go"}, namespace="team-a")
    theirs = ScaledJob("agents", {"demands": "gpu"}, namespace="team-b")
    # A paused ScaledJob makes no calls, so in a namespace that cannot be watched nothing shows it.
    theirs.paused = other_team in ("is paused", "cannot be watched")
    watcher = ("team-a",) if other_team == "is not watched" else ("team-a", "team-b")
    sim = simulate(ours, theirs, namespaces=watcher)
    if other_team == "cannot be watched":
        sim.api.forbid(["team-b"])
    sim.organization.pool.register(DEAD, {"gpu": ""}, online=False)

    sim.run(1800)

    assert DEAD in names(sim)
    assert other_team == "cannot be watched" or "team-b/agents has the same name" in sim.notes(ours)


def test_a_namesake_on_another_pool_does_not_stop_the_cleaning(simulate):
    theirs = ScaledJob("agents", {"poolName": "second"}, namespace="team-b")
    sim = simulate(ScaledJob("agents", MANAGED), theirs)
    sim.organization.pool.register(DEAD, online=False)

    sim.run(1800)

    assert DEAD not in names(sim)


def test_nothing_goes_before_a_placeholder_is_there(empty):
    def refuse(name):
        if name == "add":
            raise Failure(ErrorKind.UNAUTHENTICATED, "Azure Pipelines refused the credential; ...")
        return 0

    agents = ScaledJob("agents", MANAGED)
    sim = empty(agents)
    sim.organization.delay = refuse
    sim.organization.pool.register(DEAD, online=False)
    build = sim.run(1000).queue()
    assert (sim.run(100) and build.result, names(sim)) == ("succeeded", {DEAD})
    (warning,) = sim.events("SettingIgnored")
    assert "Read & manage" in warning == sim.notes(agents)
    sim.organization.delay = lambda _: 0
    assert (sim.run(100).notes(agents), names(sim)) == ("", set())


def test_a_parent_is_the_placeholder(empty):
    agents = ScaledJob("agents", MANAGED | {"parent": "template"})
    sim = empty(agents)
    sim.organization.pool.register(DEAD, online=False)
    assert 'the pool has no agent "template"' in sim.run(700).notes(agents)
    assert names(sim) == {DEAD}
    sim.organization.pool.register("Template", online=False)
    assert [agent.name for agent in sim.run(700).agents()] == ["Template"]


def test_a_name_that_kubernetes_cuts_could_be_anothers(empty):
    sim = empty(ScaledJob("a" * 60, MANAGED))
    sim.organization.pool.register("a" * 58 + "bcdfg", online=False)
    assert len(names(sim.run(1000))) == 1


def test_so_could_one_whose_pods_names_are_cut(empty):
    longer = ScaledJob("a" * 52 + "-bcdfg")
    sim = empty(ScaledJob("a" * 52, MANAGED), longer)
    for name in (longer.name + "hjklm", "a" * 52 + "-zzzzzhjklm"):
        sim.organization.pool.register(name, online=False)
    assert names(sim.run(1000)) == {longer.name + "hjklm"}


def test_a_trigger_that_an_edit_has_broken_keeps_its_placeholder(empty):
    agents = ScaledJob("agents", MANAGED, more_triggers=[MANAGED | {"demands": "go"}])
    sim = empty(agents).run(60)
    sim.edit(agents, more_triggers=[MANAGED | {"demnds": "go"}])
    assert len(placeholders(sim.run(200))) == 2


def test_an_edit_that_is_taken_back_in_mid_check_deletes_nothing(empty):
    agents = ScaledJob("agents", MANAGED | {"demands": "go"}, interval=5)
    sim = empty(agents).run(5)
    (first,) = placeholders(sim)
    sim.organization.delay = lambda name: 20 if name == "add" else 0
    sim.edit(agents, keys=MANAGED | {"demands": "helm"})
    assert sim.run_until(lambda: sim.organization.requests["add"] == 2, 100, step=1)
    sim.edit(agents, keys=MANAGED | {"demands": "go"})
    assert not sim.run_until(lambda: all(a is not first for a in sim.agents()), 200, step=1)
    assert placeholders(sim) == [first]


def test_nothing_goes_while_its_pods_cannot_be_seen(simulate):
    sim = simulate(ScaledJob("agents", MANAGED), namespaces=("ci", "other")).run(60)
    sim.api.forbid(["ci"])
    sim.organization.pool.register(DEAD, online=False)
    assert DEAD in names(sim.run(1000))


@pytest.mark.parametrize("write", ["add", "delete"])
def test_nothing_is_written_once_the_lease_has_run_out_in_mid_check(empty, write):
    """The Lease ends within 7 s, but its last renewal hangs past 9 s, and till then the duties run."""
    listed_at = []

    def list_slowly(name):
        if name != "agents with builds":
            return 0
        listed_at.append(sim.elapsed)
        return 8

    def refuse_and_then_hang(method, path):
        if not listed_at or "/leases/" not in path:
            return 0
        if sim.elapsed < listed_at[0] + 4:
            raise KubeError(500, f"{method} {path}")
        return 1000

    sim = empty(ScaledJob("agents", MANAGED)).run(60)
    pool, requests = sim.organization.pool, sim.organization.requests
    if write == "add":
        pool.agents.clear()
    else:
        pool.register(placeholders(sim)[0].name + "-outdated", online=False)
    before = requests[write]
    sim.organization.delay, sim.api.delay = list_slowly, refuse_and_then_hang
    assert sim.run(100) and (len(listed_at), requests[write]) == (1, before)
    sim.api.delay = sim.organization.delay = lambda *_: 0
    assert sim.run(100) and requests[write] == before + 1


def test_without_the_key_nothing_is_touched(empty):
    sim = empty(ScaledJob("agents"))
    sim.organization.pool.register(DEAD, online=False)
    assert [agent.name for agent in sim.run(1000).agents()] == [DEAD]


def test_a_typo_in_the_key_costs_no_placeholder(empty):
    agents = ScaledJob(
        "agents", MANAGED | {"demands": "helm"}, more_triggers=[MANAGED | {"demands": "go"}]
    )
    sim = empty(agents).run(60)
    sim.edit(agents, more_triggers=[{"manageAgents": "ture", "demands": "go"}])
    assert len(placeholders(sim.run(120))) == 2
