"""Budgets, aging and backoff over time, in the simulation."""

import random
from itertools import pairwise

import pytest

from tests.support.budgets import ROWS, config_of, path_of
from tests.support.simulation import Kind, Simulation

ENDLESS = 10**6


def endless(name, share="root", **fields):
    keys = {"share": share} | fields.pop("keys", {})
    return Kind(name, keys, **({"messages": ENDLESS, "maximum": 300} | fields))


def slots(count, **sections):
    return {"budgets": {"root": {"resources": {"jobs": str(count)}}}} | sections


@pytest.mark.parametrize("row", ROWS)
def test_targets_hold_after_one_scaled_job_had_it_all_and_jobs_kept_ending(row):
    resources, leaves, expected = ROWS[row]
    kinds = [
        endless(
            f"k{n}",
            path_of(share),
            requests=size,
            work_seconds=(5, 15),
            messages=ENDLESS * (n == 0),
            interval=3,
        )
        for n, (share, size) in enumerate(leaves)
    ]
    simulation = Simulation(kinds, config_of(resources, leaves)).run(9)
    for kind in kinds:
        kind.messages = ENDLESS
    simulation.run(45)
    for kind in kinds:
        kind.work_seconds = (1000, 1000)
    assert simulation.run(30).counts() == expected
    assert all(kind.done for kind in kinds)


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
        endless(
            f"k{n}",
            path,
            requests={"cpu": draw.randint(1, 4), "memory": draw.randint(0, 4)},
            interval=draw.choice([2, 5, 11]),
            phase=draw.randint(0, 11),
            maximum=draw.choice([1, 300]),
            work_seconds=(2, 12),
        )
        for n, path in enumerate(paths)
    ]
    return draw, kinds, limits, Simulation(kinds, {"budgets": {"root": root}}, seed, lag=1)


def fits(simulation, limits, extra=None):
    kinds = [job.kind for job in simulation.jobs.values()] + ([extra] if extra else [])
    return all(
        sum(kind.requests[name] for kind in kinds if kind.keys["share"].startswith(path)) <= most
        for path, amounts in limits.items()
        for name, most in amounts.items()
    )


@pytest.mark.parametrize("seed", range(80))
def test_no_limit_is_exceeded_every_share_is_served_and_no_room_is_wasted(seed):
    draw, kinds, limits, simulation = random_case(seed)

    def check():
        assert fits(simulation, limits)

    for _ in range(3):
        simulation.run(draw.randint(20, 60), check)
        simulation.restart()
    while not all(kind.done for kind in kinds) and simulation.elapsed < 1500:
        simulation.run(20, check)
    assert all(kind.done for kind in kinds)
    for kind in kinds:
        kind.work_seconds = (10_000, 10_000)
    simulation.run(90, check)
    if any(
        len(simulation.fleet(kind)) < kind.maximum and fits(simulation, limits, kind)
        for kind in kinds
    ):
        shares = simulation.planner.shares
        owed = [
            k
            for k in kinds
            if shares[k.keys["share"]].target > 0 and simulation.decision(k).held_back
        ]
        assert any(not fits(simulation, limits, kind) for kind in owed)


@pytest.mark.parametrize(
    ("trouble", "expected"),
    [
        ({}, [4, 4]),
        ({"maximum": 1}, [1, 7]),
        ({"paused": True}, [0, 8]),
        ({"paused": True, "minimum": 4}, [0, 8]),
        ({"fault": "azure"}, [0, 8]),
        ({"fault": "silent"}, [0, 8]),
        ({"fault": "quota"}, [0, 8]),
        ({"requests": {"cpu": "9"}}, [0, 8]),
        ({"requests": {"memory": "1Gi"}}, [0, 8]),
    ],
)
def test_a_scaled_job_in_trouble_takes_no_room_from_its_sibling(trouble, expected):
    kinds = [
        endless("a", "root/a", work_seconds=(999, 999), **trouble),
        endless("b", "root/b", work_seconds=(999, 999)),
    ]
    config = config_of({"cpu": "8"}, [("root/a", None), ("root/b", None)])
    simulation = Simulation(kinds, config)
    simulation.restart()
    assert simulation.run(60).counts() == expected


@pytest.mark.parametrize(
    ("requests", "message"),
    [
        ({"cpu": "9"}, "a Job can never fit: it requests 9 CPU, and root allows 8 CPU"),
        ({"memory": "1Gi"}, "its Jobs request none of the resources of the budget root (cpu)"),
    ],
)
def test_a_job_that_has_no_place_gets_a_clear_message(requests, message):
    simulation = Simulation([endless("a", requests=requests)], config_of({"cpu": "8"}, [])).run(1)
    assert simulation.errors["a"].startswith(message)


def test_idle_agents_beyond_their_target_give_way():
    agents = Kind("a", {"share": "root", "warmJobs": 1, "idleTimeoutSeconds": 10})
    workers = endless("w", messages=0)
    simulation = Simulation([agents, workers], slots(2)).run(30)
    assert simulation.counts() == [1, 0]
    workers.messages = ENDLESS
    assert simulation.run(20).counts() == [0, 2]


CLASSES = {
    "low": {"base": "100", "step": "10", "everySeconds": "3600", "max": "130"},
    "high": {"base": "125"},
}


@pytest.mark.parametrize("restart", [False, True])
def test_a_low_class_is_served_at_three_hours_and_not_before(restart):
    high = endless("high", keys={"priorityClass": "high"}, interval=30, work_seconds=(100, 100))
    low = endless("low", keys={"priorityClass": "low"}, interval=30, phase=7, messages=0)
    simulation = Simulation([high, low], slots(1, priorityClasses=CLASSES)).run(30)
    low.messages = ENDLESS
    simulation.run(5400)
    if restart:
        simulation.restart()
    simulation.run(6000)
    (served,) = low.created
    assert 3 * 3600 <= served - 30 <= 3 * 3600 + 180
    assert high.created[-1] > served


def gaps(kind):
    return [later - earlier for earlier, later in pairwise(sorted(set(kind.created)))]


def test_pods_that_fail_at_once_get_one_trial_after_doubling_waits():
    kind = Kind("a", messages=5, fault="crash")
    simulation = Simulation([kind], {"backoff": {"maxSeconds": "60"}}).run(100)
    simulation.restart()
    simulation.run(110)
    # Each gap is the wait plus the second that the pod takes to fail.
    assert ([gap - 1 for gap in gaps(kind)], len(kind.created)) == ([10, 20, 40, 60, 60], 10)
    assert simulation.decision(kind).held_back_by == "backing off after 6 failed starts"


def test_without_the_section_there_is_no_backoff():
    kind = Kind("a", messages=1, fault="crash")
    Simulation([kind]).run(30)
    assert len(kind.created) == 30


def test_one_good_start_clears_the_count():
    kind = Kind("a", messages=5, fault="crash")
    simulation = Simulation([kind], {"backoff": None}).run(20)
    kind.fault = None
    assert simulation.run(17).counts() == [1]
    assert simulation.run(5).counts() == [5]
    assert simulation.planner.kept() == {}


def test_one_bad_message_among_healthy_jobs_causes_no_backoff():
    kind = Kind("a", messages=5)
    simulation = Simulation([kind], {"backoff": None}).run(1)
    simulation.fleet(kind)[0].fault = "crash"
    simulation.run(60)
    assert (simulation.planner.struck, kind.done, len(kind.created)) == (set(), 5, 6)


def test_at_the_limit_it_stays_off_until_its_spec_changes():
    kind = Kind("a", messages=1, fault="crash")
    simulation = Simulation([kind], {"backoff": {"limitCount": "2"}}).run(900)
    assert len(kind.created) == 2
    assert "until its spec changes" in simulation.decision(kind).held_back_by
    kind.generation, kind.fault = 2, None
    simulation.apply(kind)
    assert simulation.run(2).counts() == [1]


@pytest.mark.parametrize(("timestamp", "waited"), [("Eviction", 10), ("Creation", 69)])
def test_a_strike_restarts_the_wait_or_keeps_it(timestamp, waited):
    kind = endless("a", fault="image", messages=1)
    backoff = {"podsReadyTimeoutSeconds": "60", "requeuingTimestamp": timestamp}
    simulation = Simulation([kind], slots(1, backoff=backoff)).run(71)
    assert simulation.now() - simulation.planner.kept()["ci/a"].waiting_since == waited
    assert len(simulation.planner.outcome(kind.key).stuck_to_remove) == 1


def test_a_stuck_job_stays_charged_to_its_budget():
    kinds = [endless("a", fault="image", messages=1), endless("b", messages=0)]
    simulation = Simulation(kinds, slots(2, backoff={"podsReadyTimeoutSeconds": "10"})).run(30)
    kinds[1].messages = ENDLESS
    assert simulation.run(10).counts() == [1, 1]


def test_stuck_jobs_that_are_deleted_one_by_one_still_strike():
    kind = Kind("a", messages=1, fault="image")
    simulation = Simulation(
        [kind], {"backoff": {"podsReadyTimeoutSeconds": "60", "limitCount": "2"}}
    )
    simulation.run(30)
    kind.messages = 2
    simulation.run(600, simulation.delete_stuck)
    assert (len(kind.created), simulation.counts()) == (3, [0])


@pytest.mark.parametrize("phase", [0, 10, 20])
def test_a_trial_job_does_not_take_a_build_back_from_a_healthy_scaled_job(phase):
    kinds = [Kind("a", fault="image"), Kind("b", {"cost": 1}, interval=30, phase=phase)]
    simulation = Simulation(kinds, {"backoff": {"podsReadyTimeoutSeconds": "100"}})
    build = simulation.pool.queue()
    simulation.run(135, simulation.delete_stuck)
    assert build.agent.name.startswith("b-")


def test_what_admission_adds_to_a_pod_is_remembered_between_bursts():
    kind = endless("a", messages=1, admitted={"cpu": "2"}, work_seconds=(5, 5))
    simulation = Simulation([kind], config_of({"cpu": "4"}, [])).run(20)
    assert simulation.counts() == [0]
    kind.messages = ENDLESS
    assert simulation.run(2).counts() == [2]
