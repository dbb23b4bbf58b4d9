"""Pipelines over time, in the simulation."""

import random

import pytest

from scaler.control import planner
from tests.support.simulation import Kind, Simulation

TOOLS = ("go", "gpu", "zip")


def random_kind(draw, name):
    has = tuple(draw.sample(TOOLS, draw.randint(0, 3)))
    keys = draw.choice(
        [
            {},
            {"demands": ",".join(has), "demandsMatch": "subset"},
            {"demands": ",".join(has[:1]), "demandsMatch": "all"},
            {
                "demands": ",".join(has[:1]),
                "capabilities": ",".join(has[1:]),
                "demandsMatch": "exact",
            },
        ]
    )
    keys |= {"warmStrategy": draw.choice(["absorb", "buffer"]), "warmJobs": draw.choice([0, 0, 1])}
    keys |= draw.choice([{}, {"idleTimeoutSeconds": draw.randint(1, 20)}])
    return Kind(
        name,
        keys,
        has,
        minimum=draw.choice([0, 0, 1]),
        maximum=draw.randint(1, 5),
        interval=draw.choice([3, 7, 20]),
        phase=draw.randint(0, 20),
        start_delay=(1, 12),
        work_seconds=(1, 25),
    )


def can_run(simulation, kind, request):
    matcher = simulation.calls.of(*kind.key, kind.metadata).trigger.source.rule.matcher
    demands = request.demands[:-1]
    return set(demands) <= set(kind.has) and matcher.fit(simulation.needs(request))


@pytest.mark.parametrize("seed", range(300))
def test_every_runnable_job_runs_no_busy_job_is_deleted_and_creation_ends(seed):
    draw = random.Random(seed)
    kinds = [random_kind(draw, name) for name in "abcd"[: draw.randint(1, 4)]]
    simulation = Simulation(kinds, seed=seed, lag=2)
    pool, builds = simulation.pool, draw.randint(1, 10)
    for _ in range(builds):
        pool.queue(*draw.sample(TOOLS, draw.choice([0, 1, 1, 2])))
        simulation.run(draw.choice([0, 0, 3, 15]))
        if pool.waiting and draw.random() < 0.2:
            pool.finish(draw.choice(pool.waiting), "canceled")
        if draw.random() < 0.1:
            simulation.restart()

    def runnable():
        return [
            r for r in pool.requests.values() if any(can_run(simulation, kind, r) for kind in kinds)
        ]

    while runnable() and simulation.elapsed < 800:
        simulation.run(10)
    assert runnable() == []
    simulation.run(120)
    created = sum(len(kind.created) for kind in kinds)
    simulation.run(60)
    assert sum(len(kind.created) for kind in kinds) == created <= (builds + 1) * len(kinds) * 2
    assert [job.name for job in simulation.deleted if job.ends_at is not None] == []
    assert all(agent.enabled for agent in pool.agents.values())


def test_each_guess_is_tried_once_until_one_can_run_the_job():
    kinds = [
        Kind("a", {"idleTimeoutSeconds": 10}),
        Kind("b", {"idleTimeoutSeconds": 10}),
        Kind("c", has=("gpu",)),
    ]
    simulation = Simulation(kinds)
    build = simulation.pool.queue("gpu")
    simulation.run(200)
    assert (build.result, [len(kind.created) for kind in kinds], simulation.counts()) == (
        "succeeded",
        [1, 1, 1],
        [0, 0, 0],
    )


def test_a_job_that_no_guess_can_run_costs_one_job_each_and_says_so():
    simulation = Simulation([Kind("a"), Kind("b")])
    simulation.pool.queue("gpu")
    simulation.run(2000)
    assert simulation.counts() == [1, 1]
    assert (
        "its agents did not take 1 kind of waiting job"
        in simulation.decision(simulation.kinds[0]).notes
    )


def test_an_idle_job_of_an_older_spec_is_made_up_for_and_then_removed():
    kind = Kind(
        "a",
        {"demands": "go", "warmStrategy": "absorb", "warmJobs": 1, "idleTimeoutSeconds": 60},
        ("go",),
    )
    simulation = Simulation([kind]).run(20)
    kind.generation, kind.has, kind.keys["demands"] = 2, ("go", "zip"), "go,zip"
    simulation.apply(kind)
    build = simulation.pool.queue("zip")
    simulation.run(10)
    assert (build.agent is not None, len(kind.created)) == (True, 2)
    simulation.run(200)
    assert build.result == "succeeded"
    assert simulation.counts() == [1]


def test_work_moves_on_when_keda_cannot_create_jobs():
    simulation = Simulation([Kind("a", fault="quota"), Kind("b", {"cost": 1})])
    build = simulation.pool.queue()
    simulation.run(25)
    assert build.agent.name.startswith("b-")
    assert "KEDA does not create the Jobs" in simulation.decision(simulation.kinds[0]).notes[0]


def test_nothing_is_given_twice_while_the_watch_lags():
    for seed in range(20):
        kinds = [
            Kind(name, {"cost": cost}, maximum=3, start_delay=(20, 20))
            for cost, name in enumerate("abc")
        ]
        simulation = Simulation(kinds, seed=seed, lag=5)
        for _ in range(7):
            simulation.pool.queue()
        assert simulation.run(19).counts() == [3, 3, 1]


def test_the_plan_runs_once_per_change_and_not_once_per_call(monkeypatch):
    plans, real = [], planner.plan
    monkeypatch.setattr(planner, "plan", lambda snapshot: plans.append(snapshot) or real(snapshot))
    simulation = Simulation(
        [Kind(f"k{n}", fault=None if n % 9 else "azure") for n in range(50)]
    ).run(2)
    plans.clear()
    simulation.run(3)
    assert [len(snapshot.fleets) for snapshot in plans] == [50, 50, 50]


def test_scaled_jobs_that_share_nothing_are_planned_apart(monkeypatch):
    sizes, real = set(), planner.plan
    monkeypatch.setattr(
        planner, "plan", lambda snapshot: sizes.add(len(snapshot.fleets)) or real(snapshot)
    )
    Simulation([Kind(f"k{n}", messages=1) for n in range(5)]).run(2)
    assert sizes == {1}


def test_a_wrong_guess_is_found_though_its_agents_are_never_idle():
    simulation = Simulation([Kind("a"), Kind("b", has=("gpu",))])
    build = simulation.pool.queue("gpu")
    for _ in range(5):
        simulation.pool.queue()
        simulation.run(4)
    assert build.agent.name.startswith("b-")


def test_first_calls_after_a_restart_do_not_each_cause_a_plan(monkeypatch):
    plans, real = [], planner.plan
    monkeypatch.setattr(planner, "plan", lambda snapshot: plans.append(snapshot) or real(snapshot))
    Simulation([Kind(f"k{n}") for n in range(50)]).run(1)
    assert len(plans) == 1
