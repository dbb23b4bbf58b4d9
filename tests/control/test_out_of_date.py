"""Tests the replacement of idle agents that are out of date, in the simulation.

An idle agent is out of date after an edit of its ScaledJob, or once its Job has used half of its
`activeDeadlineSeconds`. Replacing it must not leave builds without agents, even if the edit is
broken. Most tests first run for 300 s, so that two warm agents are online.
"""

from dataclasses import replace

import pytest

from scaler.api.metrics import render_metrics
from tests.simulation.workload import Program, ScaledJob

OLD_IMAGE = Program(node_seconds=(90, 90), register_seconds=(15, 15))
NEW_IMAGE = replace(OLD_IMAGE, capabilities=["new"])
WARM = {"warmJobs": 2, "idleTimeoutSeconds": 3000}
BUDGET_OF_TWO = {"budgets": {"root": {"resources": {"jobs": "2"}}}}
HOUR = 3600


def usable_agents(sim):
    return [agent for agent in sim.agents() if agent.online and agent.enabled]


def run_and_count_agents(sim, seconds):
    """Let time pass, and return the fewest and the most usable agents at any second."""
    counts = []
    for _ in range(seconds):
        sim.run(1)
        counts.append(len(usable_agents(sim)))
    return min(counts), max(counts)


@pytest.mark.parametrize(
    "warm_setting",
    [{"keys": WARM}, {"keys": {"idleTimeoutSeconds": 3000}, "minimum": 2}],
    ids=["warmJobs", "minReplicaCount"],
)
def test_after_an_edit_the_new_agents_come_online_before_the_old_ones_go(simulate, warm_setting):
    agents = ScaledJob("agents", program=OLD_IMAGE, **warm_setting)
    sim = simulate(agents).run(300)

    sim.edit(agents, program=NEW_IMAGE)
    fewest, _ = run_and_count_agents(sim, 300)

    assert fewest == 2
    assert [agent.can_run(["new"]) for agent in sim.agents()] == [True, True]

    # The two old Jobs and their two replacements remain the only Jobs.
    sim.run(HOUR)
    assert sim.created_counts() == [4]


def test_a_busy_agent_of_the_older_spec_finishes_its_build(simulate):
    agents = ScaledJob("agents", WARM, OLD_IMAGE)
    sim = simulate(agents).run(300)
    build = sim.queue(seconds=1000)

    sim.edit(agents, program=NEW_IMAGE)
    sim.run(HOUR)

    assert build.result == "succeeded"
    assert sim.deleted_busy_jobs() == []


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["image", "exit", "hang", "update"])
def test_the_old_agents_stay_if_the_new_ones_do_not_start(simulate, fault):
    agents = ScaledJob("agents", WARM, OLD_IMAGE, interval=5)
    sim = simulate(agents).run(300)

    sim.edit(agents, program=replace(NEW_IMAGE, fault=fault))
    sim.run(HOUR)

    assert sim.deletions == []
    assert sim.events("BackOff")


limited_to_two_jobs = pytest.mark.parametrize(
    ("limit", "config"),
    [({"keys": WARM, "maximum": 2}, None), ({"keys": WARM | {"share": "root"}}, BUDGET_OF_TWO)],
    ids=["maximum", "budget"],
)


@limited_to_two_jobs
def test_at_the_job_limit_old_agents_are_replaced_one_at_a_time(simulate, limit, config):
    agents = ScaledJob("agents", program=OLD_IMAGE, **limit)
    sim = simulate(agents, config=config).run(300)

    sim.edit(agents, program=NEW_IMAGE)
    fewest, most = run_and_count_agents(sim, 700)

    assert fewest == 1
    assert most == 2
    assert [agent.can_run(["new"]) for agent in sim.agents()] == [True, True]


@pytest.mark.slow
@limited_to_two_jobs
@pytest.mark.parametrize("fault", ["exit", "hang"])
def test_at_the_job_limit_a_broken_image_costs_only_one_old_agent(simulate, limit, config, fault):
    agents = ScaledJob("agents", program=OLD_IMAGE, **limit)
    sim = simulate(agents, config=config).run(300)

    sim.edit(agents, program=replace(NEW_IMAGE, fault=fault))
    sim.run(3 * HOUR)

    assert len(usable_agents(sim)) == 1


def test_a_second_broken_edit_does_not_cost_the_last_old_agent(simulate):
    agents = ScaledJob("agents", WARM, OLD_IMAGE, maximum=2)
    sim = simulate(agents).run(300)

    for _ in range(2):
        sim.edit(agents, program=replace(NEW_IMAGE, fault="hang"))
        sim.run(HOUR)

    assert len(usable_agents(sim)) == 1


def test_old_agents_stay_while_new_jobs_could_never_fit_the_budget(simulate):
    agents = ScaledJob("agents", WARM | {"share": "root"}, OLD_IMAGE)
    sim = simulate(agents, config={"budgets": {"root": {"resources": {"cpu": "2"}}}}).run(300)

    sim.edit(agents, requests={"cpu": "4"})
    sim.run(1800)

    assert len(usable_agents(sim)) == 2


def test_old_agents_stay_while_the_budget_admits_no_new_jobs(simulate):
    agents = ScaledJob("agents", WARM | {"share": "root"}, OLD_IMAGE)
    config = {"budgets": {"root": {"resources": {"jobs": "10"}}}}
    sim = simulate(agents, config=config, namespaces=("ci", "other")).run(300)

    # A namespace that cannot be watched may use a part of the budget, so no new Job is admitted.
    sim.api.forbid(["other"])
    sim.run(60)
    sim.edit(agents, program=NEW_IMAGE)
    sim.run(1800)

    assert sim.created_counts() == [2]
    assert len(usable_agents(sim)) == 2


def test_old_agents_stay_until_the_idle_timeout_if_fewer_new_jobs_fit_the_budget(simulate):
    agents = ScaledJob("agents", WARM | {"warmJobs": 3, "share": "root"}, OLD_IMAGE)
    sim = simulate(agents, config={"budgets": {"root": {"resources": {"cpu": "3"}}}}).run(300)

    sim.edit(agents, requests={"cpu": "2"})
    fewest, _ = run_and_count_agents(sim, 600)

    assert fewest == 3


def test_agents_are_replaced_after_a_restart_if_azure_does_not_say_when_they_came_online(simulate):
    sim = simulate(ScaledJob("agents", WARM, OLD_IMAGE, active_deadline=HOUR))
    sim.organization.shows_status_times = False

    sim.run(1500)
    sim.restart()
    sim.run(900)

    assert len(sim.deletions) == 2


def test_an_idle_agent_is_replaced_at_half_of_its_deadline(simulate):
    sim = simulate(ScaledJob("agents", WARM, OLD_IMAGE, active_deadline=HOUR)).run(300)

    sim.run_to(HOUR / 2 - 60)
    assert sim.created_counts() == [2]

    fewest, _ = run_and_count_agents(sim, 400)

    assert fewest == 2
    deleted_jobs = {deletion.job for deletion in sim.deletions}
    assert deleted_jobs == set(sim.jobs[:2])


def test_a_deadline_of_less_than_four_starts_gets_a_warning_and_no_replacement(simulate):
    # A start takes 90 s for the node and 15 s to register, so four starts take 420 s.
    agents = ScaledJob("agents", WARM, OLD_IMAGE, active_deadline=400)
    sim = simulate(agents)

    sim.run(390)

    assert sim.created_counts() == [2]
    assert "a start takes over a quarter" in sim.notes(agents)


@pytest.mark.parametrize(
    ("keys", "may_delete"),
    [
        pytest.param({"warmJobs": 2}, True, id="without idleTimeoutSeconds"),
        pytest.param(WARM, False, id="without --allow-job-deletion"),
    ],
)
def test_without_removal_out_of_date_agents_stay_and_are_reported(simulate, keys, may_delete):
    agents = ScaledJob("agents", keys, OLD_IMAGE)
    sim = simulate(agents, allow_job_deletion=may_delete).run(300)
    assert "out of date" not in sim.explain()

    sim.edit(agents, program=NEW_IMAGE)
    sim.run(HOUR)

    assert sim.created_counts() == [2]
    assert sim.deletions == []
    assert "2 idle Jobs out of date" in sim.explain()
    series = 'keda_azure_scaler_jobs_out_of_date{scaledjob="agents",scaledjob_namespace="ci"} 2.0\n'
    assert series in render_metrics(sim.status()).decode()
