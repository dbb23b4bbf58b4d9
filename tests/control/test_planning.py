"""When a plan is made, for which ScaledJobs, and that keeping the other parts changes no answer."""


import pytest

from scaler.control import groups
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


def test_scaled_jobs_that_share_nothing_are_planned_apart(simulate, planned):
    simulate(*(ScaledJob(f"k{n}", queue="q") for n in range(5))).run(2)
    assert set(planned) == {1}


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
    assert "KEDA has stopped polling it" in sim.run(20).notes(last)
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
