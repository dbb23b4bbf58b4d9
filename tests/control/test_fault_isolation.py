"""Tests that a fault in one place does not stop the scaling of everybody else.

One scaler serves many teams. A namespace that it may not read, a ScaledJob with extreme settings, or
a bug in a plan or a background task must affect as few ScaledJobs as possible.
"""

import pytest

from scaler.config import keys as trigger_keys
from scaler.control import after_plan, planner
from scaler.control.tasks import events
from scaler.plan.budget import fill
from tests.simulation.workload import Program, ScaledJob

SLOW_WORKER = Program(work_seconds=(10_000, 10_000))
"""Its message takes longer than any test here, so its Job never ends."""
EXITS = Program(fault="exit")


def workers(name, share=None, *, keys=None, program=SLOW_WORKER, **fields):
    """Return a ScaledJob of workers, which reads the queue of the same name."""
    keys = dict(keys or {})
    if share:
        keys["share"] = share
    return ScaledJob(name, keys, program, queue=name, **fields)


def send_to_every_queue(sim, count):
    for scaled_job in sim.scaled_jobs:
        sim.send(scaled_job, count)


@pytest.mark.parametrize("forbidden_after", [0, 40])
def test_a_forbidden_namespace_stops_only_itself_and_the_budgets_that_it_may_use(
    simulate, forbidden_after
):
    budgets = {
        "root": {"resources": {"jobs": "2"}},
        "ci-only": {"resources": {"jobs": "2"}, "namespaces": ["ci"]},
    }
    in_forbidden_namespace = workers("forbidden", namespace="ml")
    in_shared_budget = workers("a", "root")
    in_ci_budget = workers("b", "ci-only")
    without_budget = workers("c")
    sim = simulate(
        in_forbidden_namespace,
        in_shared_budget,
        in_ci_budget,
        without_budget,
        config={"budgets": budgets},
        namespaces=("ci", "ml"),
    )
    sim.run(forbidden_after)

    sim.api.forbid(["ml"])
    send_to_every_queue(sim, 3)
    sim.run(60)

    assert sim.unfinished_counts() == [0, 0, 2, 3]
    assert "lacks that right" in sim.status().namespace_problems["ml"]
    held_back_by = sim.decision(in_shared_budget).held_back_by
    assert held_back_by.startswith("the namespace ml may hold a part of it")
    assert sim.scaler.why_not_ready() is None

    sim.api.forbid([])
    sim.run(40)

    assert sim.unfinished_counts() == [3, 2, 2, 3]
    assert sim.status().namespace_problems == {}


def test_the_jobs_of_a_forbidden_namespace_count_for_no_build(simulate):
    forbidden = ScaledJob("a", {"warmJobs": 1}, Program(node_seconds=(800, 800)), namespace="ml")
    sim = simulate(forbidden, ScaledJob("b", {"cost": 1}), namespaces=("ci", "ml"))
    sim.run(40)
    sim.api.forbid(["ml"])

    build = sim.queue()
    sim.run(30)

    assert build.agent.name.startswith("b-")


def test_the_strikes_of_a_forbidden_namespace_survive_a_restart(simulate):
    failing = workers("a", program=EXITS, namespace="ml")
    sim = simulate(failing, config={"backoff": {"limitCount": "1"}}, namespaces=("ci", "ml"))
    sim.send(failing, 1)
    sim.run(60)

    sim.api.forbid(["ml"])
    sim.restart()
    sim.run(60)
    sim.api.forbid([])
    sim.run(60)

    assert sim.report(failing).strikes == 1
    assert sim.created_counts() == [1]


def triggers_for_regions(count):
    """Return the keys of `count` triggers that differ only in their region."""
    return [{"region": index} for index in range(count)]


EXTREME_SETTINGS = {
    "40,000 keys": {"keys": {f"warmJob{index}": "1" for index in range(40_000)}},
    "a negative parallelism": {"parallelism": -1, "maximum": 2**31 - 1, "keys": {"warmJobs": 1}},
    "half a byte of memory": {
        "requests": {"memory": "512m"},
        "maximum": 10**6,
        "keys": {"warmJobs": 10**6},
    },
    "a negative maximum": {"maximum": -1},
    "5,000 triggers": {"more_triggers": triggers_for_regions(5000)},
}


def record_calls(monkeypatch, owner, name):
    """Return a list that gets an entry for each call of the function `name` of a class or module."""
    calls = []
    real_function = getattr(owner, name)

    def record(*arguments):
        calls.append(name)
        return real_function(*arguments)

    monkeypatch.setattr(owner, name, record)
    return calls


@pytest.mark.parametrize("fields", EXTREME_SETTINGS.values(), ids=EXTREME_SETTINGS)
def test_a_scaled_job_with_extreme_settings_costs_a_bounded_number_of_steps(
    simulate, monkeypatch, fields
):
    # Unlike a limit on the time, a count of the expensive steps does not depend on the machine.
    budget_steps = record_calls(monkeypatch, fill.Filling, "_charge")
    typo_searches = record_calls(monkeypatch, trigger_keys, "nearest")
    extreme = workers("extreme", "root", keda_fault="silent", **fields)
    plain = workers(
        "plain", "root", requests={"cpu": "1", "memory": "1Gi"}, maximum=3, keys={"warmJobs": 1}
    )
    config = {"budgets": {"root": {"resources": {"cpu": "100", "memory": "100Gi"}}}}
    sim = simulate(extreme, plain, config=config)

    send_to_every_queue(sim, 1000)
    sim.run(1)

    assert sim.unfinished_counts() == [0, 3]
    assert len(budget_steps) + len(typo_searches) < 10_000


@pytest.mark.slow
def test_more_than_200_triggers_are_refused(simulate):
    scaled_job = workers("a", more_triggers=triggers_for_regions(200))
    sim = simulate(scaled_job)

    sim.run(1)

    assert "at most 200" in sim.report(scaled_job).errors[0]


def test_triggers_after_the_first_ten_count_once_keda_has_called_them(simulate):
    scaled_job = workers("a", more_triggers=triggers_for_regions(11), program=Program(fault="hang"))
    sim = simulate(scaled_job)

    sim.send(scaled_job, 1)
    sim.run(40)

    # Each of the twelve triggers counts the message.
    assert sim.unfinished_counts() == [12]


def test_a_plan_that_raises_an_exception_stops_only_its_own_group(simulate, monkeypatch, log):
    real_plan = planner.plan

    def fail_for_a(snapshot, memory):
        if snapshot.scaled_jobs[0].key.name == "a":
            raise ZeroDivisionError
        return real_plan(snapshot, memory)

    monkeypatch.setattr(planner, "plan", fail_for_a)
    affected = workers("a")
    sim = simulate(affected, workers("b"))
    send_to_every_queue(sim, 2)

    sim.run(100)

    assert sim.unfinished_counts() == [0, 2]
    assert "ZeroDivisionError" in sim.report(affected).errors[0]
    logged_errors = log("a plan failed unexpectedly", forget=True)
    assert len(logged_errors) == 1

    monkeypatch.undo()
    sim.run(30)

    assert sim.unfinished_counts() == [2, 2]


@pytest.mark.parametrize(
    ("broken_function", "broken_step"),
    [
        ("log_decision", "log decisions"),
        ("conditions_of_scaled_job", "find urgent events"),
        ("index_running_builds", "count builds and Jobs"),
        ("count", "count builds and Jobs"),
    ],
)
def test_a_bug_in_one_step_after_a_plan_stops_neither_the_other_steps_nor_the_scaling(
    simulate, monkeypatch, log, broken_function, broken_step
):
    def fail(*_):
        raise ZeroDivisionError

    monkeypatch.setattr(after_plan, broken_function, fail)
    agents = ScaledJob("agents", {}, SLOW_WORKER)
    sim = simulate(agents)
    sim.queue()

    sim.run(100)

    has_logged_decisions = bool(log("decision"))
    has_counted_the_job = sim.report(agents).totals.new_jobs == 1
    logged_errors = log("the accounts failed unexpectedly", forget=True)
    assert sim.unfinished_counts() == [1]
    assert {line["step"] for line in logged_errors} == {broken_step}
    assert has_logged_decisions == (broken_step != "log decisions")
    assert has_counted_the_job == (broken_step != "count builds and Jobs")


def test_a_background_task_that_raises_an_exception_is_started_again(simulate, monkeypatch, log):
    errors_to_raise = [ValueError()]
    posted_reasons = []

    async def fail_once(_kube, _scaled_job, reason, *_):
        if errors_to_raise:
            raise errors_to_raise.pop()
        posted_reasons.append(reason)

    monkeypatch.setattr(events.actions, "post_warning", fail_once)
    failing = workers("a", program=EXITS)
    sim = simulate(failing, config={"backoff": None})
    sim.send(failing, 1)

    sim.run(200)

    logged_errors = log("a duty failed unexpectedly", forget=True)
    assert [line["duty"] for line in logged_errors] == ["post events"]
    # Only the event for the first strike is lost.
    strikes = sim.report(failing).strikes
    assert strikes > 1
    assert posted_reasons.count("BackOff") == strikes - 1
