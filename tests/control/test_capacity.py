"""Tests how budgets and priorities divide Jobs over time, in the simulation.

Most tests give several ScaledJobs more messages than they can ever handle, let KEDA poll for a
while, and then count the Jobs of each. The division of a budget at a single moment is tested in
tests/plan/test_budget.py.
"""

import random
from dataclasses import replace

import pytest

from tests.simulation.workload import Program, ScaledJob
from tests.support.budgets import ROWS, config_of, path_of

HOUR = 3600
ENDLESS = 10**6
LONG_WORK = Program(work_seconds=(10_000, 10_000))


def workers(name, share="root", program=LONG_WORK, keys=None, **fields):
    """Return a ScaledJob with a queue of its own. By default each of its Jobs requests 1 CPU."""
    keys = {"share": share, "startupSeconds": 5} | (keys or {})
    fields = {"maximum": 300, "interval": 1} | fields
    return ScaledJob(name, keys, program, queue=name, **fields)


def budget_of_jobs(count, **other_sections):
    return {"budgets": {"root": {"resources": {"jobs": str(count)}}}} | other_sections


def budget_of_cpus(count):
    return {"budgets": {"root": {"resources": {"cpu": str(count)}}}}


def send_endless_work(sim, *scaled_jobs):
    for scaled_job in scaled_jobs:
        sim.send(scaled_job, ENDLESS)


def all_have_finished_a_message(sim):
    return all(sim.azure.queues[scaled_job.queue].done for scaled_job in sim.scaled_jobs)


def make_new_jobs_run_long(sim):
    """Keep new Jobs from ending, so that the numbers of Jobs settle and can be compared."""
    for scaled_job in sim.scaled_jobs:
        scaled_job.program = replace(scaled_job.program, work_seconds=LONG_WORK.work_seconds)


@pytest.mark.slow
@pytest.mark.parametrize("name", ROWS)
def test_the_fair_targets_are_reached_although_one_scaled_job_had_a_head_start(simulate, name):
    example = ROWS[name]
    short_work = Program(work_seconds=(5, 15))
    scaled_jobs = [
        workers(f"workers{index}", path_of(share), short_work, requests=requests, interval=3)
        for index, (share, requests) in enumerate(example.scaled_jobs)
    ]
    sim = simulate(*scaled_jobs, config=config_of(example.resources, example.scaled_jobs))
    send_endless_work(sim, scaled_jobs[0])
    sim.run(9)

    send_endless_work(sim, *scaled_jobs)
    sim.run(45)
    make_new_jobs_run_long(sim)
    sim.run(30)

    assert sim.unfinished_counts() == example.targets
    assert all_have_finished_a_message(sim)


def test_a_wait_survives_a_restart_after_which_azure_answers_slowly(simulate):
    running = ScaledJob("a", {"share": "root", "poolName": "a"}, LONG_WORK)
    waiting = ScaledJob("b", {"share": "root", "poolName": "b"}, LONG_WORK, phase=1)
    sim = simulate(running, waiting, config=budget_of_jobs(1))
    sim.queue(pool="a")
    sim.run(40)
    sim.queue(pool="b")
    sim.run(600)
    wait_before_restart = sim.report(waiting).wait

    sim.organization.delay = lambda request: 7 if request == "builds" else 0
    sim.restart()
    sim.run(100)

    assert sim.report(waiting).wait == pytest.approx(wait_before_restart + 100)


def random_share_path(rng):
    """Return a path two levels below the root, such as `root/a0/b1`."""
    return f"root/{rng.choice('ab')}0/{rng.choice('ab')}1"


def random_budget(rng, share_paths):
    """Return a config with these shares, and the limits that the config sets, by path."""
    totals = {"cpu": rng.randint(4, 10), "memory": rng.randint(4, 10)}
    root = {"resources": {resource: str(total) for resource, total in totals.items()}}
    limits = {"root": totals}
    for share_path in share_paths:
        share = root
        path = "root"
        for name in share_path.split("/")[1:]:
            path = f"{path}/{name}"
            weight = rng.choice([1, 2, 50])
            children = share.setdefault("shares", {})
            share = children.setdefault(name, {"weight": str(weight)})
            if rng.random() < 0.2:
                share["max"] = {"cpu": "4"}
                limits[path] = {"cpu": 4}
    return {"budgets": {"root": root}}, limits


def random_workers(rng, name, share_path):
    return workers(
        name,
        share_path,
        Program(work_seconds=(2, 12)),
        requests={"cpu": rng.randint(1, 4), "memory": rng.randint(0, 4)},
        interval=rng.choice([2, 5, 11]),
        phase=rng.randint(0, 11),
        maximum=rng.choice([1, 300]),
    )


def is_within_limits(sim, limits, with_another_job_of=None):
    """Return whether the unfinished Jobs, and perhaps one more, stay within all limits."""
    job_counts = dict(zip(sim.scaled_jobs, sim.unfinished_counts(), strict=True))
    if with_another_job_of:
        job_counts[with_another_job_of] += 1

    for path, share_limits in limits.items():
        for resource, limit in share_limits.items():
            used = sum(
                scaled_job.requests[resource] * job_count
                for scaled_job, job_count in job_counts.items()
                if scaled_job.keys["share"].startswith(path)
            )
            if used > limit:
                return False
    return True


def run_and_check_limits_every_second(sim, limits, seconds):
    was_exceeded = sim.run_until(lambda: not is_within_limits(sim, limits), seconds, step=1)
    assert not was_exceeded


def could_start_another_job(sim, limits):
    for scaled_job in sim.scaled_jobs:
        is_below_maximum = len(sim.unfinished(scaled_job)) < scaled_job.maximum
        if is_below_maximum and is_within_limits(sim, limits, with_another_job_of=scaled_job):
            return True
    return False


def is_saving_up_for_a_larger_job(sim, limits):
    """Return whether a ScaledJob whose share has a target is held back, and its Job does not fit."""
    targets = {share.path: share.target for share in sim.status().shares}
    for scaled_job in sim.scaled_jobs:
        is_waiting = targets[scaled_job.keys["share"]] and sim.decision(scaled_job).held_back
        if is_waiting and not is_within_limits(sim, limits, with_another_job_of=scaled_job):
            return True
    return False


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(80))
def test_a_random_budget_keeps_its_limits_serves_every_share_and_wastes_nothing(simulate, seed):
    rng = random.Random(seed)
    share_paths = [random_share_path(rng) for _ in range(rng.randint(2, 5))]
    config, limits = random_budget(rng, share_paths)
    scaled_jobs = [
        random_workers(rng, f"workers{index}", path) for index, path in enumerate(share_paths)
    ]
    sim = simulate(*scaled_jobs, config=config, seed=seed, lag=1)
    send_endless_work(sim, *scaled_jobs)

    for _ in range(3):
        run_and_check_limits_every_second(sim, limits, rng.randint(20, 60))
        sim.restart()
    while not all_have_finished_a_message(sim) and sim.elapsed < 1500:
        run_and_check_limits_every_second(sim, limits, 20)
    assert all_have_finished_a_message(sim)

    make_new_jobs_run_long(sim)
    run_and_check_limits_every_second(sim, limits, 90)
    if could_start_another_job(sim, limits):
        assert is_saving_up_for_a_larger_job(sim, limits)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("problem", "expected_jobs"),
    [
        pytest.param({}, [4, 4], id="no problem"),
        pytest.param({"maximum": 1}, [1, 7], id="low maxReplicaCount"),
        pytest.param({"paused": True}, [0, 8], id="paused"),
        pytest.param({"paused": True, "minimum": 4}, [0, 8], id="paused with minReplicaCount"),
        pytest.param({"keys": {"connectionFromEnv": "wrong"}}, [0, 8], id="trigger fails"),
        pytest.param({"keda_fault": "silent"}, [0, 8], id="KEDA does not poll"),
        pytest.param({"keda_fault": "quota"}, [0, 8], id="KEDA cannot create Jobs"),
        pytest.param({"requests": {"cpu": "9"}}, [0, 8], id="Job larger than the budget"),
        pytest.param({"requests": {"memory": "1Gi"}}, [0, 8], id="Job requests no CPU"),
    ],
)
def test_what_a_scaled_job_cannot_use_goes_to_its_sibling(simulate, problem, expected_jobs):
    with_problem = workers("a", "root/a", **problem)
    sibling = workers("b", "root/b")
    config = config_of({"cpu": "8"}, [("root/a", None), ("root/b", None)])
    sim = simulate(with_problem, sibling, config=config)
    sim.run(0.2)
    sim.restart()

    send_endless_work(sim, with_problem, sibling)
    sim.run(60)

    assert sim.unfinished_counts() == expected_jobs


@pytest.mark.slow
@pytest.mark.parametrize(
    ("requests", "message"),
    [
        ({"cpu": "9"}, "a Job can never fit: it requests 9 CPU, and root allows 8 CPU"),
        ({"memory": "1Gi"}, "its Jobs request none of the resources of the budget root (cpu)"),
    ],
)
def test_a_job_that_the_budget_can_never_admit_gets_an_error(simulate, requests, message):
    scaled_job = workers("a", requests=requests)
    sim = simulate(scaled_job, config=budget_of_cpus(8))

    send_endless_work(sim, scaled_job)
    sim.run(1)

    assert sim.report(scaled_job).errors[0].startswith(message)
    assert sim.unfinished_counts() == [0]


@pytest.mark.slow
def test_a_warm_agent_is_removed_when_another_scaled_job_has_work_for_the_whole_budget(simulate):
    agents = ScaledJob("a", {"share": "root", "warmJobs": 1, "idleTimeoutSeconds": 10}, interval=1)
    busy_workers = workers("w")
    sim = simulate(agents, busy_workers, config=budget_of_jobs(2))
    sim.run(30)
    assert sim.unfinished_counts() == [1, 0]

    send_endless_work(sim, busy_workers)
    sim.run(20)

    assert sim.unfinished_counts() == [0, 2]


@pytest.mark.slow
def test_retries_that_hang_do_not_take_the_budget_from_the_scaled_job_that_works(simulate):
    hanging = ScaledJob("a", {"share": "root"}, Program(fault="hang"))
    working = ScaledJob("b", {"share": "root", "cost": 1}, phase=9)
    sim = simulate(hanging, working, config=budget_of_jobs(2))

    builds = []
    for _ in range(8):
        builds.append(sim.queue())
        sim.run(600)

    assert {build.result for build in builds} == {"succeeded"}
    # The hanging ScaledJob stays within its fair share, which is 1 of the 2 Jobs.
    assert sim.unfinished_counts() == [1, 0]


@pytest.mark.slow
@pytest.mark.parametrize("restart", [False, True])
def test_a_low_priority_gets_a_job_once_waiting_has_raised_it_above_the_high_one(simulate, restart):
    # The low priority passes 125 after three hours, when it reaches 130.
    classes = {
        "low": {"base": "100", "step": "10", "everySeconds": "3600", "max": "130"},
        "high": {"base": "125"},
    }
    program = Program(work_seconds=(100, 100))
    high = workers("high", program=program, keys={"priorityClass": "high"}, interval=30)
    low = workers("low", program=program, keys={"priorityClass": "low"}, interval=30, phase=7)
    sim = simulate(high, low, config=budget_of_jobs(1, priorityClasses=classes))
    head_start = 30
    send_endless_work(sim, high)
    sim.run(head_start)

    send_endless_work(sim, low)
    sim.run(5400)
    if restart:
        sim.restart()
    sim.run(6000)

    (low_job_created_at,) = sim.created(low)
    # The running Job must end first, and KEDA must poll, which together take up to 180 s.
    assert 3 * HOUR <= low_job_created_at - head_start <= 3 * HOUR + 180
    assert sim.created(high)[-1] > low_job_created_at


@pytest.mark.slow
def test_a_stuck_job_stays_charged_to_its_budget(simulate):
    stuck = workers("a", program=Program(fault="image"))
    other = workers("b")
    config = budget_of_jobs(2, backoff={"podsReadyTimeoutSeconds": "10"})
    sim = simulate(stuck, other, config=config, allow_job_deletion=False)
    sim.send(stuck, 1)
    sim.run(15)

    send_endless_work(sim, other)
    sim.run(30)

    assert sim.unfinished_counts() == [1, 1]


def pods_that_request(cpus):
    """Return a program whose pods an admission webhook sets to this size, whatever the template says."""
    return Program(work_seconds=(20, 20), requests={"cpu": str(cpus)})


@pytest.mark.slow
def test_the_size_that_a_webhook_gives_pods_is_remembered_while_no_job_exists(simulate):
    scaled_job = workers("a", program=pods_that_request(cpus=2))
    sim = simulate(scaled_job, config=budget_of_cpus(4))
    sim.send(scaled_job, 1)
    sim.run(900)
    assert sim.unfinished_counts() == [0]

    send_endless_work(sim, scaled_job)
    sim.run(3)

    # By the template's 1 CPU, 4 Jobs would have fitted.
    assert sim.unfinished_counts() == [2]


@pytest.mark.slow
@pytest.mark.parametrize("enlarged_cpus", [3, 9])
def test_a_size_that_was_learnt_from_one_enlarged_pod_shrinks_again(simulate, enlarged_cpus):
    scaled_job = workers("a", program=pods_that_request(enlarged_cpus))
    sim = simulate(scaled_job, config=budget_of_cpus(4))
    sim.send(scaled_job, 1)
    sim.run(900)

    scaled_job.program = pods_that_request(cpus=1)
    send_endless_work(sim, scaled_job)
    sim.run(10)

    assert sim.unfinished_counts() == [4]


@pytest.mark.slow
def test_jobs_of_an_older_spec_are_charged_what_they_really_request(simulate):
    scaled_job = workers("a", requests={"cpu": "3"})
    sim = simulate(scaled_job, config=budget_of_cpus(8))
    sim.send(scaled_job, 2)
    sim.run(5)

    sim.edit(scaled_job, requests={"cpu": "1"})
    send_endless_work(sim, scaled_job)
    sim.run(10)

    # The 2 old Jobs use 6 of the 8 CPU, which leaves enough for 2 new Jobs.
    assert sim.unfinished_counts() == [4]
