"""No more Jobs start than the work needs, and no more requests are made."""

from dataclasses import replace

import pytest

from tests.simulation.workload import Program, ScaledJob

REAL = Program(node_seconds=(120, 600), register_seconds=(5, 60), work_seconds=(120, 600))
HOUR = 3600


def all_succeed(sim, builds, at_most=3 * HOUR):
    return sim.run_until(lambda: all(b.result == "succeeded" for b in builds), at_most, step=60)


@pytest.mark.parametrize("keys", [{}, {"idleTimeoutSeconds": 60}], ids=["kept", "removed"])
@pytest.mark.parametrize("demands", [(), ("npm",)], ids=["known", "guessed"])
def test_builds_that_wait_for_a_parallel_job_get_one_job_each(simulate, config, keys, demands):
    program = replace(REAL, has=demands)
    sim = simulate(
        *(ScaledJob(n, keys, program, phase=p) for p, n in enumerate("cba")), config=config
    )
    sim.organization.parallel_jobs = 2
    assert all_succeed(sim, sim.queue(*demands, count=20))
    assert (sim.totals(), sim.deletions) == ([0, 0, 20], [])


@pytest.mark.parametrize("own_name", [False, True])
@pytest.mark.parametrize(
    ("deadline", "spare_jobs"),
    # The slowest nodes take 600 s, so by default some builds pass one deadline, or even two.
    [(None, 15), ("700", 0)],
)
def test_agents_that_take_a_minute_to_register_start_one_each(
    simulate, config, own_name, deadline, spare_jobs
):
    program = replace(REAL, has=["npm"], register_seconds=(60, 60), own_name=own_name)
    config = (config or {}) | ({"startDeadlineSeconds": deadline} if deadline else {})
    sim = simulate(*(ScaledJob(name, {}, program) for name in "abc"), config=config)
    assert all_succeed(sim, sim.queue("npm", count=40))
    assert (sim.totals()[0], sim.events("BackOff")) == (40, [])
    assert sum(sim.totals()) <= 40 + spare_jobs


def test_a_short_build_under_a_long_backlog_is_no_failed_start(simulate, config):
    short = Program(node_seconds=(5, 5), work_seconds=(5, 5))
    kinds = (
        ScaledJob("a", {}, short, maximum=2),
        ScaledJob("b", {"demands": "x", "cost": 9}, maximum=0),
    )
    sim = simulate(*kinds, config=config)
    assert all_succeed(sim, sim.queue(count=40), at_most=20 * 30)
    assert (sim.totals(), sim.events("BackOff")) == ([40, 0], [])


def test_an_eviction_is_no_failed_start(simulate, config):
    sim = simulate(ScaledJob("a", {"warmJobs": 1}, REAL, backoff_limit=3), config=config).run(700)
    sim.jobs[0].pods[0].kill()
    sim.run(60)
    assert (sim.run(HOUR).totals(), len(sim.agents()), sim.events("BackOff")) == ([1], 2, [])


def test_pods_that_wait_for_a_node_are_not_all_doubled(simulate, config):
    agents = ScaledJob("a", {}, replace(REAL, node_seconds=(2000, 2000)))
    sim = simulate(agents, config=config, allow_job_deletion=False)
    assert all_succeed(sim, sim.queue(count=10))
    assert sim.totals() == [12]


@pytest.mark.parametrize("once", [True, False])
def test_warm_agents_that_cannot_be_matched_to_their_pods_are_at_most_doubled(
    simulate, config, once
):
    unmatched = replace(REAL, own_name=True, host="other", once=once)
    sim = simulate(ScaledJob("a", {"warmJobs": 3}, unmatched), config=config)

    for _ in range(5):
        sim.run(HOUR).queue(seconds=100)
    sim.run(HOUR)

    assert sim.counts() == [2 * 3]


def test_each_guess_is_tried_once_until_one_can_run_the_build(simulate):
    keys = {"idleTimeoutSeconds": 60}
    sim = simulate(
        ScaledJob("a", keys), ScaledJob("b", keys), ScaledJob("c", {}, Program(has=["gpu"]))
    )
    assert all_succeed(sim, [sim.queue("gpu")])
    assert (sim.run(100).totals(), sim.counts()) == ([1, 1, 1], [0, 0, 0])


def test_a_build_that_nobody_can_run_is_tried_ever_more_rarely(simulate):
    agents = ScaledJob("a", interval=60)
    sim = simulate(agents)
    sim.queue("gpu", count=3)
    minutes = [round(at / 60) for at in sim.run(5 * HOUR).created(agents)]
    assert minutes == [0, 0, 0, 15, 31, 63, 127, 255]
    assert "3 builds that no ScaledJob's agent was able to run" in sim.notes(agents)


def test_a_wrong_guess_is_found_though_its_agents_are_never_idle(simulate):
    sim = simulate(ScaledJob("a"), ScaledJob("b", {}, Program(has=["gpu"])))
    build = sim.queue("gpu")
    for _ in range(6):
        sim.run(1).queue(seconds=100)
        sim.run(15)
    assert build.agent.name.startswith("b-")


def test_an_idle_job_of_an_older_spec_is_made_up_for_and_then_removed(simulate):
    keys = {"demands": "go", "warmStrategy": "absorb", "warmJobs": 1, "idleTimeoutSeconds": 300}
    agents = ScaledJob("a", keys, Program(has=["go"]))
    sim = simulate(agents).run(60)
    sim.edit(agents, keys=keys | {"demands": "go,zip"}, program=Program(has=["go", "zip"]))
    build = sim.queue("zip", seconds=1000)
    assert (sim.run(100).totals(), build.agent is not None) == ([2], True)
    assert (sim.run(300).counts(), sim.killed()) == ([1], [])


def test_at_its_maximum_an_unable_job_makes_way(simulate):
    keys = {"warmStrategy": "absorb", "warmJobs": 1, "idleTimeoutSeconds": 60}
    agents = ScaledJob("a", keys, maximum=1)
    sim = simulate(agents).run(600)
    sim.edit(agents, program=Program(has=["zip"]))
    assert all_succeed(sim, [sim.queue("zip")], at_most=240)


def test_work_moves_on_when_keda_cannot_create_jobs(simulate):
    cheap = ScaledJob("a", keda_fault="quota")
    sim = simulate(cheap, ScaledJob("b", {"cost": 1}, phase=5))
    build = sim.queue()
    assert (sim.run(50).totals(), build.agent.name[:2]) == ([0, 1], "b-")
    assert "KEDA does not create the Jobs" in sim.notes(cheap)


@pytest.mark.parametrize("seed", range(20))
def test_nothing_is_given_twice_while_the_watch_lags(simulate, seed):
    program = Program(node_seconds=(20, 20))
    kinds = [ScaledJob(n, {"cost": c}, program, maximum=3, interval=1) for c, n in enumerate("abc")]
    sim = simulate(*kinds, seed=seed, lag=5)
    sim.queue(count=7)
    assert sim.run(19).counts() == [3, 3, 1]


@pytest.mark.parametrize("own_name", [False, True])
def test_fifty_scaled_jobs_on_one_pool_cause_about_one_request_a_second(simulate, own_name):
    program = Program(own_name=own_name)
    kinds = [
        ScaledJob(f"k{n}", {"warmJobs": 1}, program, interval=5, phase=n / 10) for n in range(50)
    ]
    sim = simulate(*kinds)
    sim.organization.pool.register("vm-1")
    before = sim.run(40).organization.requests.copy()
    assert sim.run(60).organization.requests - before == {"builds": 60, "agents": 12, "pool": 1}


def test_the_agents_are_not_listed_while_every_job_has_a_build(simulate):
    sim = simulate(ScaledJob("a"))
    sim.queue(count=3, seconds=HOUR)
    assert (sim.run(600).organization.requests["agents"], sim.counts()) == (0, [3])
