"""Budgets, aging and backoff over time, in the simulation."""

import random
from dataclasses import replace

import pytest

from tests.simulation.workload import Program, ScaledJob
from tests.support.budgets import ROWS, config_of, path_of

ENDLESS = 10**6
FOR_LONG = Program(work_seconds=(10_000, 10_000))


def workers(name, share="root", program=FOR_LONG, keys=None, **fields):
    keys = {"share": share, "startupSeconds": 5} | (keys or {})
    return ScaledJob(name, keys, program, queue=name, **({"maximum": 300, "interval": 1} | fields))


def flood(sim, *scaled_jobs):
    for each in scaled_jobs or sim.scaled_jobs:
        sim.send(each, ENDLESS)
    return sim


def slots(count, **sections):
    return {"budgets": {"root": {"resources": {"jobs": str(count)}}}} | sections


def all_have_worked(sim):
    return all(sim.azure.queues[each.queue].done for each in sim.scaled_jobs)


def work_for_long(sim):
    for each in sim.scaled_jobs:
        each.program = replace(each.program, work_seconds=FOR_LONG.work_seconds)
    return sim


@pytest.mark.parametrize("row", ROWS)
def test_targets_hold_after_one_scaled_job_had_it_all_and_jobs_kept_ending(simulate, row):
    resources, leaves, expected = ROWS[row]
    brief = Program(work_seconds=(5, 15))
    kinds = [
        workers(f"k{n}", path_of(share), brief, requests=size, interval=3)
        for n, (share, size) in enumerate(leaves)
    ]
    sim = simulate(*kinds, config=config_of(resources, leaves))
    flood(flood(sim, kinds[0]).run(9)).run(45)
    assert work_for_long(sim).run(30).counts() == expected
    assert all_have_worked(sim)


def test_a_stored_wait_survives_a_restart_in_which_azure_answers_slowly(simulate):
    first = ScaledJob("a", {"share": "root", "poolName": "a"}, FOR_LONG)
    second = ScaledJob("b", {"share": "root", "poolName": "b"}, FOR_LONG, phase=1)
    sim = simulate(first, second, config=slots(1))
    sim.queue(pool="a")
    sim.run(40).queue(pool="b")
    waited = sim.run(600).report(second).wait

    sim.organization.delay = lambda request: 7 if request == "builds" else 0
    sim.restart()
    sim.run(100)

    assert sim.report(second).wait == pytest.approx(waited + 100)


def random_case(seed):
    draw = random.Random(seed)
    paths = [
        "/".join(["root", *(f"{draw.choice('ab')}{depth}" for depth in range(2))])
        for _ in range(draw.randint(2, 5))
    ]
    root = {"resources": {"cpu": str(draw.randint(4, 10)), "memory": str(draw.randint(4, 10))}}
    limits = {"root": {name: int(amount) for name, amount in root["resources"].items()}}
    for path in paths:
        node, steps = root, path.split("/")
        for depth in (1, 2):
            node = node.setdefault("shares", {}).setdefault(
                steps[depth], {"weight": str(draw.choice([1, 2, 50]))}
            )
            if draw.random() < 0.2:
                node["max"] = {"cpu": "4"}
                limits["/".join(steps[: depth + 1])] = {"cpu": 4}
    kinds = [
        workers(
            f"k{n}",
            path,
            Program(work_seconds=(2, 12)),
            requests={"cpu": draw.randint(1, 4), "memory": draw.randint(0, 4)},
            interval=draw.choice([2, 5, 11]),
            phase=draw.randint(0, 11),
            maximum=draw.choice([1, 300]),
        )
        for n, path in enumerate(paths)
    ]
    return draw, kinds, limits, {"budgets": {"root": root}}


def fits(sim, limits, extra=None):
    kinds = [each for each in sim.scaled_jobs for _ in sim.unfinished(each)] + (
        [extra] if extra else []
    )
    return all(
        sum(kind.requests[name] for kind in kinds if kind.keys["share"].startswith(path)) <= most
        for path, amounts in limits.items()
        for name, most in amounts.items()
    )


@pytest.mark.parametrize("seed", range(80))
def test_no_limit_is_exceeded_every_share_is_served_and_no_room_is_wasted(simulate, seed):
    draw, kinds, limits, config = random_case(seed)
    sim = flood(simulate(*kinds, config=config, seed=seed, lag=1))

    def run(seconds):
        assert not sim.run_until(lambda: not fits(sim, limits), seconds, step=1)

    for _ in range(3):
        run(draw.randint(20, 60))
        sim.restart()
    while not all_have_worked(sim) and sim.elapsed < 1500:
        run(20)
    assert all_have_worked(sim)
    work_for_long(sim)
    run(90)
    if any(len(sim.unfinished(k)) < k.maximum and fits(sim, limits, k) for k in kinds):
        targets = {share.path: share.target for share in sim.status().shares}
        held_back = [k for k in kinds if targets[k.keys["share"]] and sim.decision(k).held_back]
        assert any(not fits(sim, limits, kind) for kind in held_back)


@pytest.mark.parametrize(
    ("trouble", "expected"),
    [
        ({}, [4, 4]),
        ({"maximum": 1}, [1, 7]),
        ({"paused": True}, [0, 8]),
        ({"paused": True, "minimum": 4}, [0, 8]),
        ({"keys": {"connectionFromEnv": "wrong"}}, [0, 8]),
        ({"keda_fault": "silent"}, [0, 8]),
        ({"keda_fault": "quota"}, [0, 8]),
        ({"requests": {"cpu": "9"}}, [0, 8]),
        ({"requests": {"memory": "1Gi"}}, [0, 8]),
    ],
)
def test_a_scaled_job_in_trouble_takes_no_room_from_its_sibling(simulate, trouble, expected):
    config = config_of({"cpu": "8"}, [("root/a", None), ("root/b", None)])
    sim = simulate(workers("a", "root/a", **trouble), workers("b", "root/b"), config=config)
    sim.run(0.2).restart()
    assert flood(sim).run(60).counts() == expected


@pytest.mark.parametrize(
    ("requests", "message"),
    [
        ({"cpu": "9"}, "a Job can never fit: it requests 9 CPU, and root allows 8 CPU"),
        ({"memory": "1Gi"}, "its Jobs request none of the resources of the budget root (cpu)"),
    ],
)
def test_a_job_that_has_no_place_gets_a_clear_message(simulate, requests, message):
    kind = workers("a", requests=requests)
    sim = flood(simulate(kind, config=config_of({"cpu": "8"}, []))).run(1)
    assert (sim.report(kind).errors[0].startswith(message), sim.counts()) == (True, [0])


def test_idle_agents_beyond_their_target_give_way(simulate):
    agents = ScaledJob("a", {"share": "root", "warmJobs": 1, "idleTimeoutSeconds": 10}, interval=1)
    sim = simulate(agents, workers("w"), config=slots(2)).run(30)
    assert sim.counts() == [1, 0]
    assert flood(sim, sim.scaled_jobs[1]).run(20).counts() == [0, 2]


def test_trial_jobs_that_hang_leave_room_for_the_scaled_job_that_serves_the_builds(simulate):
    cheap = ScaledJob("a", {"share": "root"}, Program(fault="hang"))
    sim = simulate(cheap, ScaledJob("b", {"share": "root", "cost": 1}, phase=9), config=slots(2))
    builds = []
    for _ in range(8):
        builds.append(sim.queue())
        sim.run(600)
    assert ({build.result for build in builds}, sim.counts()) == ({"succeeded"}, [1, 0])


CLASSES = {
    "low": {"base": "100", "step": "10", "everySeconds": "3600", "max": "130"},
    "high": {"base": "125"},
}


@pytest.mark.parametrize("restart", [False, True])
def test_a_low_class_is_served_at_three_hours_and_not_before(simulate, restart):
    program = Program(work_seconds=(100, 100))
    high = workers("high", program=program, keys={"priorityClass": "high"}, interval=30)
    low = workers("low", program=program, keys={"priorityClass": "low"}, interval=30, phase=7)
    sim = simulate(high, low, config=slots(1, priorityClasses=CLASSES))
    flood(flood(sim, high).run(30), low).run(5400)
    if restart:
        sim.restart()
    (served,) = sim.run(6000).created(low)
    assert 3 * 3600 <= served - 30 <= 3 * 3600 + 180
    assert sim.created(high)[-1] > served


def test_a_stuck_job_stays_charged_to_its_budget(simulate):
    stuck, other = workers("a", program=Program(fault="image")), workers("b")
    config = slots(2, backoff={"podsReadyTimeoutSeconds": "10"})
    sim = simulate(stuck, other, config=config, allow_job_deletion=False)
    sim.send(stuck, 1)
    assert flood(sim.run(15), other).run(30).counts() == [1, 1]


def sized(cpu):
    return Program(work_seconds=(20, 20), requests={"cpu": str(cpu)})


def test_what_admission_adds_to_a_pod_is_remembered_between_bursts(simulate):
    kind = workers("a", program=sized(2))
    sim = simulate(kind, config=config_of({"cpu": "4"}, []))
    sim.send(kind, 1)
    assert sim.run(900).counts() == [0]
    assert flood(sim).run(3).counts() == [2]


@pytest.mark.parametrize("enlarged", [3, 9])
def test_a_size_that_was_learnt_from_one_enlarged_pod_shrinks_again(simulate, enlarged):
    kind = workers("a", program=sized(enlarged))
    sim = simulate(kind, config=config_of({"cpu": "4"}, []))
    sim.send(kind, 1)
    sim.run(900)
    kind.program = sized(1)
    assert flood(sim).run(10).counts() == [4]


def test_jobs_of_an_older_spec_hold_what_they_really_request(simulate):
    kind = workers("a", requests={"cpu": "3"})
    sim = simulate(kind, config=config_of({"cpu": "8"}, []))
    sim.send(kind, 2)
    sim.run(5).edit(kind, requests={"cpu": "1"})
    assert flood(sim).run(10).counts() == [4]
