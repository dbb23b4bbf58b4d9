"""No build waits behind a Job that cannot run it. KEDA polls every 30 s, and nodes take minutes."""

from dataclasses import replace
from itertools import pairwise

import pytest

from scaler.failure import ErrorKind, Failure
from tests.simulation.workload import Program, ScaledJob

HEALTHY = Program(node_seconds=(120, 120), register_seconds=(10, 10))
HANGS = replace(HEALTHY, fault="hang")
SIDECAR = replace(HEALTHY, sidecar=True)
HOUR = 3600


def wait_of(sim, build, at_most=HOUR):
    assert sim.run_until(lambda: build.agent, at_most), sim.status()
    return build.assigned_at - build.queued_at


def test_a_pod_that_never_registers_gives_way_to_an_able_scaled_job(simulate, config):
    cheap, dear = ScaledJob("cheap", {}, HANGS), ScaledJob("dear", {"cost": 1}, HEALTHY)
    sim = simulate(cheap, dear, config=config)
    build = sim.queue()
    assert wait_of(sim, build) <= 120 + 300 + 60 + 130
    assert build.agent.name.startswith("dear-")
    assert "name it after its pod or set agentNamePattern" in sim.explain()
    assert wait_of(sim, sim.run(HOUR).queue()) <= 30 + 130
    assert sim.deletions == []


@pytest.mark.parametrize("sidecar", [False, True])
def test_alone_it_gets_a_trial_job_and_an_agent_that_registers_restores_it(
    simulate, config, sidecar
):
    broken = replace(SIDECAR, fault="exit") if sidecar else HANGS
    agents = ScaledJob("agents", {}, broken)
    sim = simulate(agents, config=config)
    build = sim.queue(seconds=100)
    sim.run(10)
    agents.program = HEALTHY
    assert wait_of(sim, build) <= 120 + 300 + 60 + 130
    assert sim.run(HOUR).report(agents).strikes == 0
    assert max(wait_of(sim, build) for build in sim.queue(count=5)) <= 30 + 130
    assert sim.totals() == [7]


def test_agent_timeout_seconds_says_how_long_an_agent_may_take(simulate):
    slow = replace(HEALTHY, register_seconds=(500, 500))
    kinds = [
        ScaledJob(name, {"demands": name, **keys}, replace(slow, has=[name]))
        for name, keys in (
            ("a", {}),
            ("b", {"agentTimeoutSeconds": 600}),
            ("c", {"startupSeconds": 600}),
        )
    ]
    sim = simulate(*kinds)
    for name in "abc":
        sim.queue(name)
    assert sim.run(HOUR).totals() == [2, 1, 1]


EXITS = pytest.mark.parametrize(("code", "after"), [(1, 5), (1, 45), (0, 5), (0, 45)])


def exits(code, after):
    return replace(HEALTHY, fault="exit", exit_code=code, register_seconds=(after, after))


@EXITS
@pytest.mark.parametrize("demands", [(), ("npm",)], ids=["known", "guessed"])
def test_a_pod_that_exits_unregistered_gives_way(simulate, config, code, after, demands):
    dear = ScaledJob("dear", {"cost": 1}, replace(HEALTHY, has=demands), phase=11)
    sim = simulate(ScaledJob("cheap", {}, exits(code, after)), dear, config=config)
    builds = sim.queue(*demands, count=3)
    assert max(wait_of(sim, build) for build in builds) <= 120 + after + 60 + 130
    assert sim.run(HOUR).totals() == [4, 3]


@EXITS
def test_with_no_other_scaled_job_the_tries_slow_down(simulate, config, code, after):
    agents = ScaledJob("agents", {}, replace(exits(code, after), node_seconds=(1, 1)))
    sim = simulate(agents, config=config)
    build = sim.queue()
    sim.run(HOUR).restart()
    gaps = [later - earlier for earlier, later in pairwise(sim.run(HOUR).created(agents))]
    assert gaps[0] <= 90 and all(600 <= gap <= 700 for gap in gaps[6:]) and len(gaps) > 10
    agents.program = HEALTHY
    assert wait_of(sim, build) <= 2 * HOUR + 700 + 130


def test_a_failed_start_is_found_at_a_long_polling_interval(simulate):
    cheap = ScaledJob("cheap", {}, exits(0, 5), interval=600)
    sim = simulate(cheap, ScaledJob("dear", {"cost": 1}, HEALTHY, interval=600, phase=599))
    assert wait_of(sim, sim.queue()) <= 1200 + 130


@pytest.mark.parametrize("timeout", [None, 60])
@pytest.mark.parametrize("case", ["seen", "short build", "restart"])
def test_an_agent_that_has_exited_beside_a_sidecar_covers_nothing(simulate, config, case, timeout):
    agents = ScaledJob("agents", {"idleTimeoutSeconds": timeout} if timeout else {}, SIDECAR)
    sim = simulate(agents, config=config)
    first = sim.queue(seconds=5 if case == "short build" else 100)
    assert sim.run_until(lambda: first.result, HOUR, step=1)
    if case == "restart":
        sim.restart()
    assert wait_of(sim, sim.run(1).queue()) <= 30 + 130
    assert sim.run(HOUR).counts() == [0 if timeout else 2]
    assert (sim.totals(), sim.killed(), sim.events("BackOff")) == ([2], [], [])


def test_an_agent_that_was_disabled_by_hand_is_made_up_for_and_kept(simulate, config):
    keys = {"warmJobs": 1, "warmStrategy": "absorb", "idleTimeoutSeconds": 60}
    sim = simulate(ScaledJob("agents", keys, HEALTHY), config=config).run(200)
    (agent,) = sim.agents()
    agent.enabled = False
    assert sim.run(HOUR).totals() == [2]
    assert wait_of(sim, sim.queue()) == 0
    sim.run(HOUR)
    assert (agent in sim.agents(), agent.enabled, sim.deletions) == (True, False, [])


def test_an_agent_that_goes_offline_covers_nothing(simulate, config):
    agents = ScaledJob("agents", {"warmJobs": 1, "warmStrategy": "absorb"}, HEALTHY)
    sim = simulate(agents, config=config).run(200)
    sim.agents()[0].online = False
    assert wait_of(sim, sim.queue()) <= 30 + 130
    assert ": its agent has gone offline" in sim.explain()


CLAIMS_GPU = {"demands": "gpu", "warmJobs": 1, "warmStrategy": "absorb"}
HAS_GPU = replace(HEALTHY, has=["gpu"])


def test_an_agent_that_lacks_what_its_trigger_claims_gives_way(simulate, config):
    cheap = ScaledJob("cheap", CLAIMS_GPU, HEALTHY)
    sim = simulate(cheap, ScaledJob("dear", {"demands": "gpu", "cost": 5}, HAS_GPU), config=config)
    assert wait_of(sim, sim.run(200).queue("gpu")) <= 60 + 30 + 130
    assert wait_of(sim, sim.run(300).queue("gpu")) <= 30 + 130
    assert sim.run(HOUR).totals() == [1, 2]


def test_alone_it_gets_one_more_pod_which_may_have_it(simulate, config):
    agents = ScaledJob("agents", CLAIMS_GPU, HEALTHY)
    sim = simulate(agents, config=config).run(200)
    agents.program = HAS_GPU
    assert wait_of(sim, sim.queue("gpu")) <= 60 + 30 + 130


@pytest.mark.parametrize("keys", [{}, {"agentNamePattern": "agent.*"}], ids=["windows", "pattern"])
def test_a_build_on_an_agent_that_fits_several_pods_makes_one_busy(simulate, config, keys):
    program = replace(HEALTHY, own_name=True, host="other" if keys else "windows")
    agents = ScaledJob("windows-build-agents", keys | {"idleTimeoutSeconds": 60}, program)
    sim = simulate(agents, config=config)
    for _ in range(3):
        assert wait_of(sim, sim.queue(seconds=2 * HOUR)) <= 30 + 130
    assert keys or {agent.host for agent in sim.agents()} == {"WINDOWS-BUILD-A"}
    cancelled = sim.queue()
    sim.run(120).organization.finish(cancelled, "canceled")
    jobs = sim.run(HOUR).decision(agents).jobs
    assert (jobs.busy, jobs.idle, sim.totals(), sim.deletions) == (3, 1, [4], [])


@pytest.mark.parametrize("comes_after", [1, 11, 45, 200])
@pytest.mark.parametrize("takes", [10, 70])
def test_a_request_that_disables_an_agent_late_leaves_none_disabled(
    simulate, config, comes_after, takes
):
    sim = simulate(ScaledJob("agents", {"idleTimeoutSeconds": 60}, HEALTHY), config=config)
    sim.organization.delay = lambda name: takes if name == "disable" else 0
    cancelled = sim.queue()
    sim.run(110).organization.finish(cancelled, "canceled")
    assert sim.run_until(lambda: sim.organization.requests["disable"], HOUR, step=0.5)
    assert wait_of(sim, sim.run(comes_after).queue()) <= 30 + 130
    assert (sim.run(HOUR).counts(), sim.agents(), sim.stored().removals) == ([0], [], ())
    assert sim.killed() == []


def test_one_that_states_another_organization_is_not_even_taken_to_read_this_pool(simulate):
    elsewhere = {"organizationURLFromEnv": "", "organizationURL": "https://dev.azure.com/other"}
    other = ScaledJob("a", elsewhere | {"warmJobs": 1}, Program(node_seconds=(800, 800)))
    sim = simulate(other, ScaledJob("b", {}, HEALTHY)).run(10)
    sim.pause(other)
    sim.restart()
    assert wait_of(sim, sim.queue()) <= 30 + 130


def test_a_paused_scaled_job_of_another_organization_covers_nothing(simulate, config):
    other = ScaledJob("a", {"warmJobs": 1}, HEALTHY, url="https://dev.azure.com/other")
    sim = simulate(other, ScaledJob("b", {}, HEALTHY), config=config).run(HOUR)
    sim.pause(other)
    sim.restart()
    assert wait_of(sim, sim.queue()) <= 30 + 130
    assert sim.report(other).strikes == 0


def test_a_catch_all_that_cannot_run_its_builds_leaves_the_budget_to_one_that_can(simulate, config):
    keys = {"share": "root", "idleTimeoutSeconds": 300}
    catch_all = ScaledJob("any", keys, HEALTHY)
    gpu = ScaledJob("gpu", keys | {"demands": "gpu"}, HAS_GPU)
    budget = {"budgets": {"root": {"resources": {"jobs": "2"}}}}
    sim = simulate(catch_all, gpu, config=budget | (config or {}))
    sim.queue("zip", count=3)
    assert sim.run(300).counts() == [2, 0]
    assert sim.decision(catch_all).waiting == 3
    for _ in range(5):
        assert wait_of(sim, sim.queue("gpu")) <= 130 + 300 + 60 + 130
        sim.run(700)


def test_work_within_two_thresholds_goes_to_a_scaled_job_without_one(simulate, config):
    threshold = {"activationTargetPipelinesQueueLength": 2}
    kinds = [
        ScaledJob(name, keys, HEALTHY)
        for name, keys in zip("abc", (threshold, threshold, {}), strict=True)
    ]
    sim = simulate(*kinds, config=config)
    assert (wait_of(sim, sim.queue()) <= 30 + 130, sim.totals()) == (True, [0, 0, 1])


def test_the_builds_still_count_while_the_agents_cannot_be_listed(simulate, log):
    def refuse(name):
        if name == "agents":
            raise Failure(ErrorKind.FORBIDDEN, "refused")
        return 0

    agents = ScaledJob("agents", {"warmJobs": 1}, HEALTHY)
    sim = simulate(agents)
    sim.organization.delay = refuse
    assert max(wait_of(sim, build) for build in sim.run(HOUR).queue(count=3)) <= 30 + 130
    assert (sim.run(HOUR).decision(agents).jobs.idle, sim.totals()) == (1, [4])
    assert "its agents cannot be listed" in sim.notes(agents)
    assert len(log("cannot list the agents")) == 1


def test_a_list_of_agents_that_hangs_delays_no_build(simulate):
    sim = simulate(ScaledJob("agents", {"warmJobs": 1}, HEALTHY))
    sim.organization.delay = lambda name: 60 if name == "agents" else 0
    assert max(wait_of(sim, build) for build in sim.run(600).queue(count=3)) <= 30 + 130 + 5
