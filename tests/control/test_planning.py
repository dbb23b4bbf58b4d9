"""When a group is planned again, and which ScaledJobs are planned together."""

import pytest

from scaler.control import planner
from scaler.plan.cycle import plan
from tests.simulation.workload import Program, ScaledJob

HOUR = 3600
WORKS_FOR_AN_HOUR = Program(work_seconds=(HOUR, HOUR))


@pytest.fixture
def plan_sizes(monkeypatch):
    """A list that gets, for each plan, the number of ScaledJobs in it."""
    sizes = []

    def counting_plan(snapshot, memory):
        sizes.append(len(snapshot.scaled_jobs))
        return plan(snapshot, memory)

    monkeypatch.setattr(planner, "plan", counting_plan)
    return sizes


def fifty_in_one_pool(simulate, interval):
    scaled_jobs = [ScaledJob(f"k{number}", interval=interval) for number in range(50)]
    return simulate(*scaled_jobs).run(20)


@pytest.mark.slow
@pytest.mark.parametrize(("interval", "plans"), [(2, 30), (5, 12), (30, 6)])
def test_callers_share_a_plan_while_nothing_changes(simulate, plan_sizes, interval, plans):
    """One plan for each round of polls. With rare polls, the status is refreshed every 10 s."""
    sim = fifty_in_one_pool(simulate, interval)
    plan_sizes.clear()

    sim.run(60)

    assert plan_sizes == [50] * plans


def test_a_plan_is_used_for_five_seconds_and_no_longer(simulate, plan_sizes):
    # One ScaledJob polls in each second, and each of them only every 30 s.
    scaled_jobs = [ScaledJob(f"k{second}", phase=second) for second in range(30)]
    sim = simulate(*scaled_jobs).run(60)
    plan_sizes.clear()

    sim.run(60)

    assert len(plan_sizes) == 60 / 5


def test_a_new_build_is_planned_at_the_next_poll_although_the_plan_is_fresh(simulate):
    first = ScaledJob("a", {"demands": "other"})
    second = ScaledJob("b", {"demands": "zip"}, phase=2)
    sim = simulate(first, second).run(31)  # `a` has just caused a plan.

    sim.queue("zip")
    sim.run(2)

    assert sim.unfinished_counts() == [0, 1]


def test_scaled_jobs_that_share_nothing_are_planned_apart(simulate, plan_sizes):
    scaled_jobs = [ScaledJob(f"k{number}", queue="q") for number in range(5)]

    simulate(*scaled_jobs).run(2)

    assert set(plan_sizes) == {1}


@pytest.mark.parametrize(
    ("changes_per_second", "most_plans", "longest_wait"),
    [
        (3, 30, 0),  # Each change gets its own plan, and nobody waits for the pause.
        (100, 51, 0.2),  # A plan and its pause take 0.2 s, so 10 s have room for 50 plans.
    ],
)
def test_callers_wait_and_share_a_plan_only_in_a_flood_of_changes(
    simulate, monkeypatch, changes_per_second, most_plans, longest_wait
):
    scaled_job = ScaledJob("a", keda_fault="silent")
    sim = simulate(scaled_job).run(5)
    call = sim.scaler.calls.of(*scaled_job.key, scaled_job.triggers(resolved=True)[0])
    plan_seconds = 0.05
    plans = []
    waits = []

    def slow_plan(snapshot, memory):
        plans.append(snapshot.now)
        sim.clock.loop._skipping_selector.elapsed += plan_seconds
        return plan(snapshot, memory)

    async def change_and_ask(at):
        await sim.clock.sleep(at)
        sim.scaler.leader.planner.note_cluster_change(scaled_job.key)
        asked_at = sim.clock.now()
        await sim.scaler.is_active_now(call)
        assert plans[-1] >= asked_at, "the answer must come from a plan made after the change"
        waits.append(sim.clock.now() - asked_at - plan_seconds)

    monkeypatch.setattr(planner, "plan", slow_plan)
    for number in range(10 * changes_per_second):
        sim.spawn(change_and_ask(number / changes_per_second))
    sim.run(11)

    assert len(waits) == 10 * changes_per_second
    assert len(plans) <= most_plans
    assert max(waits) <= longest_wait + 0.001


def six_workers_in_a_budget(simulate, cpus):
    """Start six ScaledJobs with one busy Job each. KEDA polls them in the order of their names."""
    scaled_jobs = [
        ScaledJob(f"k{number}", {"share": "root"}, WORKS_FOR_AN_HOUR, f"q{number}", phase=number)
        for number in range(6)
    ]
    sim = simulate(*scaled_jobs, config={"budgets": {"root": {"resources": {"cpu": cpus}}}})
    for scaled_job in scaled_jobs:
        sim.send(scaled_job, 1)
    sim.run(140)
    assert sim.unfinished_counts() == [1] * 6
    return sim, scaled_jobs


def test_scaled_jobs_that_share_only_a_budget_are_planned_together(simulate, plan_sizes):
    sim, scaled_jobs = six_workers_in_a_budget(simulate, cpus="10")
    plan_sizes.clear()

    sim.send(scaled_jobs[2], 2)
    sim.run(60)

    assert sim.unfinished_counts() == [1, 1, 3, 1, 1, 1]
    assert set(plan_sizes) == {6}


@pytest.mark.parametrize("change", ["its Job is deleted", "it is deleted", "it leaves the budget"])
def test_capacity_that_one_scaled_job_gives_up_goes_to_another_at_its_next_poll(simulate, change):
    sim, (first, *_, last) = six_workers_in_a_budget(simulate, cpus="6")
    sim.send(first, 1)
    sim.run(150)
    assert sim.decision(first).held_back == 1

    # KEDA stops polling `last`, so only the watch can show the change.
    last.keda_fault = "silent"
    if change == "its Job is deleted":
        sim.azure.queues[last.queue].messages.clear()
        sim.pause(last)
        sim.unfinished(last)[0].delete()
    elif change == "it is deleted":
        sim.api.drop("scaledjobs", *last.key)
    else:
        sim.edit(last, keys={})
    sim.run(12)

    assert len(sim.unfinished(first)) == 2


@pytest.mark.parametrize(("cron_jobs", "expected"), [(None, [1, 2]), (2, [2, 1])])
def test_capacity_that_another_trigger_takes_is_not_given_out_again(simulate, cron_jobs, expected):
    sim, (first, second, *_) = six_workers_in_a_budget(simulate, cpus="7")

    first.cron = cron_jobs
    sim.send(second, 1)
    sim.run(12)

    assert sim.unfinished_counts()[:2] == expected


def test_the_plan_notices_that_keda_has_stopped_polling(simulate):
    sim, (first, *_, last) = six_workers_in_a_budget(simulate, cpus="7")
    last.keda_fault = "silent"

    sim.run(70)
    assert not sim.decision(last).notes

    sim.run(20)  # Three polls of 30 s have now been missed.
    assert "KEDA has stopped polling it" in sim.notes(last)
    assert not sim.decision(first).notes


def test_scaled_jobs_that_a_renamed_pool_joins_start_one_job_for_one_build(simulate, plan_sizes):
    by_name = ScaledJob("a", {"poolName": "new"}, interval=100)
    by_id = ScaledJob("b", {"poolName": "", "poolID": 1}, interval=5)
    sim = simulate(by_name, by_id).run(5)
    sim.organization.pool.name = "new"
    sim.run(65)
    plan_sizes.clear()

    sim.queue(seconds=HOUR)
    sim.run(15)

    assert sum(sim.unfinished_counts()) == 1
    assert set(plan_sizes) == {2}


def test_a_first_call_is_not_answered_from_a_plan_that_guessed_its_work(simulate):
    first = ScaledJob("a", {"share": "root"})
    second = ScaledJob("b", {"share": "root"}, phase=0.1)
    sim = simulate(first, second, config={"budgets": {"root": {"resources": {"cpu": "4"}}}})

    sim.run(0.9)

    records = sim.scaler.leader.planner.records.values()
    assert [record.plan.observation.scaled_job.has_called for record in records] == [True, True]
