"""When a plan is made, for which ScaledJobs, and that keeping the other parts changes no answer."""

import random
from collections import Counter

import pytest

from scaler.control import groups
from scaler.plan.cycle import plan
from tests.simulation.workload import Program, ScaledJob

HOUR = 3600
SHARES = ["root/a", "root/b", "other"]
FOR_LONG = Program(work_seconds=(HOUR, HOUR))


@pytest.fixture
def planned(monkeypatch):
    """How many ScaledJobs each plan was for."""
    sizes, real = [], groups.plan
    monkeypatch.setattr(
        groups, "plan", lambda s, memory: sizes.append(len(s.scaled_jobs)) or real(s, memory)
    )
    return sizes


def test_the_plan_runs_once_per_change_and_not_once_per_call(simulate, planned):
    kinds = [
        ScaledJob(f"k{n}", interval=2, **({} if n % 9 else {"token": "wrong"})) for n in range(50)
    ]
    sim = simulate(*kinds).run(4)
    planned.clear()
    assert (sim.run(40).organization.requests["builds"], planned) == (22, [])
    sim.queue("zip")
    sim.run(1)
    assert planned == [50]


def test_idle_agents_that_azure_lists_cause_no_plan_as_time_passes(simulate, planned):
    sim = simulate(ScaledJob("a", interval=5))
    sim.organization.parallel_jobs = 1
    sim.queue(count=3, seconds=HOUR)
    sim.run(30)
    planned.clear()
    assert (sim.run(200).counts(), planned) == ([3], [])


def test_a_pod_whose_agent_is_awaited_causes_no_plan_at_startup_seconds(simulate, planned):
    sim = simulate(ScaledJob("a", program=Program(register_seconds=(200, 200)), interval=1))
    sim.queue()
    sim.run(10)
    planned.clear()
    assert (sim.run(180).decision(sim.scaled_jobs[0]).jobs.starting, planned) == (1, [])


def test_scaled_jobs_that_share_nothing_are_planned_apart(simulate, planned):
    simulate(*(ScaledJob(f"k{n}", queue="q") for n in range(5))).run(2)
    assert set(planned) == {1}


def test_first_calls_after_a_restart_do_not_each_cause_a_plan(simulate, planned):
    simulate(*(ScaledJob(f"k{n}") for n in range(50))).run(1)
    assert planned == [50]


@pytest.mark.parametrize(
    ("changes_a_second", "plans", "longest_wait"), [(3, (30, 31), 0), (100, (49, 58), 0.2)]
)
def test_callers_wait_for_a_plan_only_in_a_flood_of_changes(
    simulate, monkeypatch, changes_a_second, plans, longest_wait
):
    """Each plan takes 50 ms here, and planning may have a quarter of the time."""
    kind = ScaledJob("a", keda_fault="silent")
    sim, took, waits = simulate(kind).run(5), [], []
    call = sim.scaler.calls.of(*kind.key, kind.triggers(resolved=True)[0])

    def slow(*given):
        took.append(0.05)
        sim.clock.loop._skipping.elapsed += took[-1]
        return plan(*given)

    async def change_and_ask(after):
        await sim.clock.sleep(after)
        sim.scaler.leader.groups.changed(kind.key)
        waits.append(sim.scaler.leader.groups.rest(kind.key))
        await sim.scaler.is_active_now(call)

    monkeypatch.setattr(groups, "plan", slow)
    for second in range(10):
        for number in range(changes_a_second):
            sim.spawn(change_and_ask(second + number * 0.06 % 1))
    sim.run(11)
    assert plans[0] <= len(took) <= plans[1]
    assert max(waits) <= longest_wait


def in_one_budget(simulate, cpus, **sections):
    """Six workers with a Job each, which KEDA polls in the order of their names."""
    kinds = [
        ScaledJob(f"k{n}", {"share": "root"}, FOR_LONG, queue=f"q{n}", phase=n) for n in range(6)
    ]
    sim = simulate(*kinds, config={"budgets": {"root": {"resources": {"cpu": cpus}}}} | sections)
    for each in kinds:
        sim.send(each, 1)
    assert sim.run(140).counts() == [1] * 6
    return sim, kinds


def test_in_a_budget_with_room_only_the_scaled_job_that_changed_is_planned(simulate, planned):
    sim, kinds = in_one_budget(simulate, "10")
    planned.clear()
    sim.send(kinds[2], 2)
    assert (sim.run(60).counts(), set(planned)) == ([1, 1, 3, 1, 1, 1], {1})


def test_where_parallel_jobs_are_limited_a_budget_is_planned_whole(simulate, planned):
    limits = {"https://dev.azure.com/acme": {"parallelJobs": "2"}}
    sim, kinds = in_one_budget(simulate, "10", organizations=limits)
    planned.clear()
    sim.send(kinds[2], 2)
    assert (sim.run(60).counts(), set(planned)) == ([1, 1, 3, 1, 1, 1], {6})


@pytest.mark.parametrize("how", ["its Job is deleted", "it is deleted", "it leaves the budget"])
def test_room_that_one_part_gives_up_goes_to_another_at_its_next_poll(simulate, how):
    sim, (first, *_, last) = in_one_budget(simulate, "6")
    sim.send(first, 1)
    assert sim.run(150).decision(first).held_back == 1
    last.keda_fault = "silent"
    if how == "its Job is deleted":
        sim.azure.queues[last.queue].messages.clear()
        sim.pause(last)
        sim.unfinished(last)[0].delete()
    elif how == "it is deleted":
        sim.api.drop("scaledjobs", *last.key)
    else:
        sim.edit(last, keys={})
    assert sim.run(12).counts()[0] == 2


@pytest.mark.parametrize(("unasked", "expected"), [(None, [1, 2]), (2, [2, 1])])
def test_room_that_one_part_takes_unasked_is_lost_to_another_at_once(simulate, unasked, expected):
    sim, (first, second, *_) = in_one_budget(simulate, "7")
    first.cron = unasked
    sim.send(second, 1)
    assert sim.run(12).counts()[:2] == expected


def test_a_part_is_planned_again_once_keda_has_stopped_polling_it(simulate):
    sim, (first, *_, last) = in_one_budget(simulate, "7")
    last.keda_fault = "silent"
    assert not sim.run(70).decision(last).notes
    assert "KEDA has stopped polling it" in sim.run(12).notes(last)
    assert not sim.decision(first).notes


def test_parts_that_a_renamed_pool_joins_are_planned_as_one(simulate, planned):
    by_name = ScaledJob("a", {"share": "root", "poolName": "new"}, interval=100)
    by_id = ScaledJob("b", {"share": "root", "poolName": "", "poolID": 1}, interval=5)
    sim = simulate(by_name, by_id, config={"budgets": {"root": {"resources": {"cpu": "4"}}}})
    sim.run(5).organization.pool.name = "new"
    sim.run(65).queue(seconds=HOUR)
    planned.clear()
    assert (sum(sim.run(15).counts()), set(planned)) == (1, {2})


def test_in_a_budget_a_first_call_is_not_answered_from_a_plan_that_guessed_its_claim(simulate):
    kinds = [ScaledJob(name, {"share": "root"}, phase=n / 10) for n, name in enumerate("ab")]
    sim = simulate(*kinds, config={"budgets": {"root": {"resources": {"cpu": "4"}}}}).run(0.9)
    outcomes = sim.scaler.leader.groups.outcomes
    assert [outcomes[each.key].observation.scaled_job.has_called for each in kinds] == [True, True]


def mixed_cluster(simulate, seed):
    """Agents and workers of mixed sizes in two budgets, which are full at some times and not at others."""
    draw = random.Random(seed)

    def kind(number, queue, **own):
        keys = {"share": draw.choice(SHARES), "warmJobs": draw.choice([0, 0, 1])} | own
        keys |= draw.choice([{}, {"priorityClass": "aging"}])
        program = Program(
            node_seconds=draw.choice([(2, 20), (60, 240)]),
            work_seconds=(5, 600),
            fault=draw.choice([None] * 8 + ["exit", "image"]),
        )
        return ScaledJob(
            f"{draw.choice('xyz')}{number}",
            keys,
            program,
            queue,
            namespace=draw.choice(["ci", "ci", "qa"]),
            requests={"cpu": str(draw.randint(1, 3))},
            minimum=draw.choice([0, 0, 0, 1]),
            phase=draw.uniform(0, 30),
        )

    kinds = [kind(n, None, idleTimeoutSeconds=60) for n in range(2)]
    kinds += [kind(n, "shared", cost=1) for n in range(2, 4)]
    kinds += [kind(n, f"q{n}") for n in range(4, 10)]
    config = {
        "budgets": {
            "root": {"resources": {"cpu": "16"}, "shares": {"a": {"weight": "3"}, "b": {}}},
            "other": {"resources": {"cpu": "9"}},
        },
        "priorityClasses": {"aging": {"base": "0", "step": "1", "everySeconds": "120"}},
        "backoff": None,
    }
    return simulate(*kinds, config=config, seed=seed, lag=2, namespaces=("ci", "qa"))


def change_something(sim):
    draw = sim.random
    kind, what = draw.choice(sim.scaled_jobs), draw.randrange(30)
    if what < 2:
        kind.keda_fault = draw.choice([None, "silent", "quota"])
    elif what == 2:
        sim.edit(kind, requests={"cpu": str(draw.randint(1, 3))})
    elif what == 3:
        sim.edit(kind, keys=kind.keys | {"share": draw.choice(SHARES)})
    elif what == 4:
        sim.api.drop("scaledjobs", *kind.key)
        sim.run(40).apply(kind)
    elif what == 5:
        sim.restart(crash=draw.random() < 0.5)
    elif what == 6:
        sim.api.forbid(["qa"])
        sim.run(50).api.forbid([])
    elif kind.queue:
        sim.send(kind, draw.randint(1, 3))
    else:
        sim.queue(seconds=draw.choice([5, 100, 900]))


def test_a_plan_of_the_parts_that_changed_says_what_a_plan_of_all_would(simulate, monkeypatch):
    real, seen, differences = groups.Groups._plan_changes, Counter(), []

    def said(outcome):
        return outcome.decision, {each.job.name for each in outcome.removable}

    def compared(self, group, now):
        everything = [self._snapshots.part(keys, now) for keys in group]
        whole, _ = plan(self._snapshots.of(everything, {}, now), self.memories.whole)
        held = sum(self._part_that_holds(keys, now) is not None for keys in group)
        parts = real(self, group, now)
        kept = sum(part.made_at < now for part in parts)
        seen.update(kept=kept > 0, moved=0 < kept < held)
        pairs = [(said(each), said(self.outcomes[key])) for key, each in whole.scaled_jobs.items()]
        pairs += [(share, self._shares[share.path]) for share in whole.shares]
        differences.extend(pair for pair in pairs if pair[0] != pair[1])
        return parts

    monkeypatch.setattr(groups.Groups, "_plan_changes", compared)
    for seed in range(8):
        sim = mixed_cluster(simulate, seed)
        while sim.elapsed < 1500:
            change_something(sim)
            sim.run(sim.random.choice([1, 20, 90]))
        assert differences[:1] == [], seed
    assert min(seen["kept"], seen["moved"]) > 100
