"""Idle and stuck Jobs go, and a busy one never does."""

from dataclasses import replace

import pytest

from scaler.cluster.kube import KubeError
from scaler.failure import ErrorKind, Failure
from tests.simulation.workload import Program, ScaledJob

TIMEOUT = {"idleTimeoutSeconds": 60}
LONG = Program(work_seconds=(1000, 1000))
BACKOFF = {"backoff": None}


def idle(simulate, program=LONG, count=1, keys=TIMEOUT, config=None, **fields):
    """A simulation in which builds were cancelled once their Jobs had been created."""
    sim = simulate(ScaledJob("agents", keys, program, **fields), config=config)
    builds = sim.queue(count=count)
    sim.run(1)
    for build in builds:
        sim.organization.finish(build, "canceled")
    return sim


def on_request(sim, name, nth, act):
    """Act just before Azure answers the nth request of this name."""

    def delay(asked):
        if asked == name and sim.organization.requests[name] == nth:
            act()
        return 0.2

    sim.organization.delay = delay


def is_clean(sim):
    return sim.stored().removals == () and all(agent.enabled for agent in sim.agents())


@pytest.mark.parametrize("own_name", [False, True])
def test_idle_agents_beyond_the_warm_ones_go_with_their_registrations(simulate, own_name):
    keys = TIMEOUT | {"warmJobs": 1, "warmStrategy": "absorb"}
    sim = idle(simulate, replace(LONG, own_name=own_name), 4, keys)
    assert sim.run(85).counts() == [4]
    assert (sim.run(15).counts(), len(sim.agents())) == ([1], 1)
    assert (sim.run(900).totals(), is_clean(sim)) == ([4], True)


def test_an_agent_that_runs_many_builds_goes_once_it_has_idled(simulate):
    sim = simulate(ScaledJob("agents", TIMEOUT, Program(once=False, work_seconds=(40, 40))))
    builds = []
    for _ in range(10):
        builds.append(sim.queue())
        sim.run(75)
    assert {build.result for build in builds} == {"succeeded"}
    assert (sim.totals(), sim.run(120).counts()) == ([1], [0])


@pytest.mark.parametrize(
    ("name", "nth"),
    [("agents with builds", 1), ("disable", 1), ("agent", 1), ("agents with builds", 2)],
)
def test_a_build_that_arrives_at_any_step_is_finished(simulate, name, nth):
    sim, builds = idle(simulate), []
    sim.organization.assign_seconds = 1.5
    on_request(sim, name, nth, lambda: builds.append(sim.queue()))
    sim.run(1500)
    assert ([build.result for build in builds], sim.killed()) == (["succeeded"], [])
    assert is_clean(sim)


@pytest.mark.parametrize("lands_after", [6, 40, 100])
def test_an_agent_stays_disabled_while_a_delete_that_timed_out_may_land(simulate, lands_after):
    sim, sent = idle(simulate), []

    def delay(method, _):
        return sent.append(method) or lands_after if method == "DELETE" else 0

    sim.api.delay = delay
    assert sim.run_until(lambda: sent, 200, step=1)
    build = sim.queue()
    if lands_after > 6:
        sim.run(10).restart(crash=True)
    sim.run(1500)
    assert (build.result, len(sim.deletions), sim.killed()) == ("succeeded", 1, [])
    assert (sim.agents(), is_clean(sim)) == ([], True)


@pytest.mark.parametrize(("status", "disabled_for"), [(0, 120), (403, 0)])
def test_it_is_enabled_again_once_the_delete_cannot_land(simulate, status, disabled_for):
    sim, sent = idle(simulate), []

    def refuse(method, path):
        if method == "DELETE":
            sent.append(sim.elapsed)
            raise KubeError(status, path)
        return 0

    sim.api.delay = refuse
    assert sim.run_until(lambda: sent, 200, step=1)
    assert sim.run_until(lambda: is_clean(sim), 200, step=1)
    assert disabled_for <= sim.elapsed - sent[0] <= disabled_for + 30


def test_a_job_stays_while_one_of_its_pods_has_no_agent(simulate):
    sim = idle(simulate, replace(LONG, node_seconds=(5, 5)), parallelism=2)
    sim.jobs[0].program = replace(LONG, node_seconds=(600, 600))
    sim.scaled_jobs[0].backoff_limit = 1
    sim.jobs[0].pods[1].kill()
    assert (sim.run(600).deletions, sim.organization.requests["disable"]) == ([], 0)
    assert (len(sim.run(100).deletions), sim.agents()) == (1, [])


def test_a_pod_that_registers_during_a_removal_keeps_its_job(simulate):
    sim, builds = idle(simulate, replace(LONG, node_seconds=(2, 2)), backoff_limit=1), []
    sim.api.lag = lambda: 20 * bool(builds)
    sim.organization.delay = lambda name: 6 * bool(builds)

    def replace_pod():
        if not builds:
            # The agent of a pod that was killed can show as online for minutes.
            (agent,) = sim.agents()
            sim.jobs[0].pods[0].kill()
            agent.online = True
            builds.append(sim.queue())

    assert sim.run_until(lambda: sim.organization.requests["disable"], 200, step=0.1)
    replace_pod()
    sim.run(60)
    assert (sim.jobs[0].busy, sim.deletions) == (True, [])


@pytest.mark.parametrize("name", ["disable", "agent", "delete"])
def test_a_crash_at_any_step_leaves_no_agent_disabled(simulate, name):
    sim = idle(simulate)
    on_request(sim, name, 1, lambda: sim.clock.loop.call_soon(lambda: sim.restart(crash=True)))
    assert (sim.run(600).counts(), sim.agents(), sim.stored().removals) == ([0], [], ())


def test_a_removal_is_undone_without_a_poll(simulate):
    sim = idle(simulate)
    on_request(sim, "agent", 1, lambda: sim.pause(sim.scaled_jobs[0]))
    assert (sim.run(200).counts(), sim.organization.requests["enable"]) == ([1], 1)
    assert is_clean(sim)


def test_a_token_that_may_only_read_costs_the_removal_and_no_more(simulate, log):
    def refuse(name):
        if name == "disable":
            raise Failure(ErrorKind.UNAUTHENTICATED, "refused")
        return 0

    sim = idle(simulate)
    sim.organization.delay = refuse
    build = sim.run(300).queue()
    assert (sim.run(60).totals(), build.agent is not None, is_clean(sim)) == ([1], True, True)
    assert log("a removal failed")[0]["why"] == "refused"


def test_a_stuck_job_goes_with_backoff_and_stays_without(simulate, config):
    workers = ScaledJob("w", {}, Program(fault="image"), queue="q")
    sim = simulate(workers, config=config)
    sim.send(workers, 1)
    assert [len(sim.run(seconds).deletions) for seconds in (890, 60)] == [0, 1 if config else 0]


@pytest.mark.parametrize("lag", [0, 30])
def test_a_worker_that_works_in_an_init_container_is_kept(simulate, lag):
    program = Program(in_init=True, node_seconds=(895, 895), work_seconds=(2000, 2000))
    workers = ScaledJob("w", {}, program, queue="q")
    sim = simulate(workers, config=BACKOFF)
    sim.send(workers, 1)
    sim.run(10).api.lag = lambda: lag
    assert (sim.run(3000).azure.queues["q"].done, sim.killed()) == (1, [])
    assert lag or (sim.totals(), sim.events("BackOff")) == ([1], [])


@pytest.mark.parametrize("queue", [None, "q"])
def test_a_suspended_job_is_kept_earns_no_strike_and_gets_the_full_time_later(simulate, queue):
    program = Program(node_seconds=(600, 600))
    kueued = ScaledJob("a", {} if queue else TIMEOUT, program, queue=queue, suspend=True)
    sim = simulate(kueued, config=BACKOFF)
    sim.send(kueued, 1) if queue else sim.queue()
    assert "min: it is suspended" in sim.run(2000).explain()
    sim.jobs[0].resume()
    assert (sim.run(700).counts(), sim.totals()) == ([0], [1])
    assert (sim.deletions, sim.events("BackOff")) == ([], [])


@pytest.mark.parametrize("program", [LONG, Program(fault="image")], ids=["idle", "stuck"])
@pytest.mark.parametrize(
    "foreign",
    [{"cron": 2}, {"more_triggers": [{"scalerAddress": "other:1", "queueName": "x"}]}],
    ids=["built in", "external"],
)
def test_nothing_is_removed_beside_a_foreign_trigger(simulate, program, foreign, monkeypatch):
    agents = ScaledJob("agents", TIMEOUT, program, **foreign)
    declared = agents.triggers
    monkeypatch.setattr(
        agents, "triggers", lambda resolved: declared(resolved=resolved)[: 2 - resolved]
    )
    sim = simulate(agents, config=BACKOFF)
    builds = sim.queue(count=2)
    sim.run(1)
    for build in builds:
        sim.organization.finish(build, "canceled")
    assert (sim.run(1500).totals(), sim.deletions) == ([2], [])
    (warning,) = sim.events("SettingIgnored")
    assert "another scaler's trigger may have started any Job" in warning


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(
    "naming",
    [
        {},
        {"own_name": True},
        {"own_name": True, "host": "windows"},
        {"own_name": True, "host": "other"},
    ],
    ids=str,
)
def test_a_container_that_exits_beside_a_busy_agent_removes_nothing(simulate, naming, restart):
    sim = simulate(ScaledJob("agents", TIMEOUT, replace(LONG, helper=True, **naming)))
    build = sim.queue()
    if restart:
        sim.run(100).restart()
    assert (sim.run(1100).killed(), build.result) == ([], "succeeded")


def test_a_vm_that_was_online_before_does_not_keep_a_sidecars_job(simulate):
    sim = simulate(ScaledJob("agents", TIMEOUT, Program(sidecar=True, work_seconds=(5, 5))))
    sim.organization.pool.register("vm-1", {})
    sim.run(100).queue()
    assert (sim.run(290).counts(), sim.run(100).counts()) == ([1], [0])


def test_a_job_of_an_older_spec_may_be_at_work_in_another_pool(simulate):
    agents = ScaledJob("agents", TIMEOUT, replace(LONG, helper=True))
    sim = simulate(agents)
    build = sim.queue()
    sim.run(100).edit(agents, url="https://dev.azure.com/other")
    assert (sim.run(1000).killed(), build.result) == ([], "succeeded")


@pytest.mark.parametrize("change", ["a Secret changes", "it is made again"])
def test_a_busy_job_stays_when_its_trigger_comes_to_read_another_pool(simulate, change):
    agents = ScaledJob("agents", TIMEOUT, replace(LONG, helper=True))
    sim = simulate(agents)
    build = sim.queue(seconds=7200)
    sim.run(600)

    if change == "a Secret changes":
        agents.url = "https://dev.azure.com/other"
    else:
        sim.api.drop("scaledjobs", *agents.key)
        agents.keys = TIMEOUT | {"poolName": "new"}
        sim.run(5).apply(agents)
    sim.run(3600)

    assert sim.deletions == []
    assert "never seen in this pool" in sim.explain()
    assert sum(each.requests["finished builds"] for each in sim.azure.organizations.values()) == 1
    sim.run(3600)
    assert build.result == "succeeded"


def test_a_job_whose_agent_left_an_offline_registration_goes(simulate):
    exits = Program(fault="update", sidecar=True)
    agents = ScaledJob("agents", TIMEOUT, exits)
    sim = simulate(agents)
    cancelled = sim.queue()
    sim.run(20).organization.finish(cancelled, "canceled")

    sim.run(600)

    assert (sim.counts(), sim.agents()) == ([0], [])


def test_nothing_is_removed_on_a_stale_reading(simulate):
    def fail(name):
        if name == "builds":
            raise Failure(ErrorKind.UNAVAILABLE, "failing")
        return 0

    sim = simulate(
        ScaledJob("w", {}, Program(fault="image")), config=BACKOFF, max_stale_seconds=10_000
    )
    sim.queue()
    sim.run(10).organization.delay = fail
    assert sim.run(1500).deletions == []
    sim.organization.delay = lambda _: 0
    assert len(sim.run(60).deletions) == 1
