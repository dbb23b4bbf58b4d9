"""Warm Jobs follow `warmSchedule`, or are learnt from the builds for `targetWaitSeconds`.

These tests run the real control layer in the simulation, which starts on a Friday at 08:00 UTC. The
`test_history_*.py` files cover what is remembered for the learning.
"""

from dataclasses import replace
from datetime import datetime

import pytest
from prometheus_client.parser import text_string_to_metric_families

from scaler.api.metrics import render_metrics
from tests.simulation.workload import Program, ScaledJob
from tests.support.histories import HISTORY_CONFIG_MAP, HOUR, MINUTE, history_in_memory

LEARNING_KEYS = {"targetWaitSeconds": 10, "idleTimeoutSeconds": 300}
SLOW_START = Program(node_seconds=(80, 80), register_seconds=(10, 10), work_seconds=(100, 100))

LEAD_SECONDS = 105
"""80 s to get a node, 10 s to register, and half of the polling interval of 30 s."""


def queue_randomly(sim, seconds, mean_gap=40):
    """Let at least `seconds` pass while builds are queued at random times, and return the builds."""
    builds = []
    end = sim.elapsed + seconds
    while sim.elapsed < end:
        builds.append(sim.queue())
        sim.run(sim.random.expovariate(1 / mean_gap))
    return builds


def mean_wait(builds):
    waits = [build.assigned_at - build.queued_at for build in builds if build.agent]
    return sum(waits) / len(waits)


def learnt_count(sim, scaled_job):
    return len(history_in_memory(sim, scaled_job).arrivals)


def metric_values(sim):
    """Return the value of each metric, by its name."""
    text = render_metrics(sim.status()).decode()
    return {
        sample.name: sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


# On a schedule


def test_warm_agents_start_when_a_window_opens_and_are_removed_when_it_closes(simulate):
    keys = {
        "warmSchedule": "Fri 09:10-09:40 = 3",
        "timeZone": "Europe/Berlin",
        "idleTimeoutSeconds": 60,
    }
    sim = simulate(ScaledJob("a", keys))
    # The simulation starts at 09:00 in Berlin.
    opens_at = 10 * MINUTE
    closes_at = 40 * MINUTE

    sim.run_to(opens_at - 5)
    assert sim.unfinished_counts() == [0]

    sim.run_to(opens_at + 5)
    assert sim.unfinished_counts() == [3]

    sim.run_to(closes_at - 5)
    assert sim.unfinished_counts() == [3]

    sim.run_to(closes_at + 10)
    assert sim.unfinished_counts() == [0]
    assert sim.created_counts() == [3]


def test_warm_workers_are_not_replaced_after_their_window_has_closed(simulate):
    workers = ScaledJob("w", {"warmSchedule": "Fri 08:00-08:10 = 2"}, queue="q")
    sim = simulate(workers)
    closes_at = 10 * MINUTE

    sim.run_to(closes_at - 10)
    assert "a window of warmSchedule is open, for 2 warm Jobs" in sim.notes(workers)

    sim.run_to(closes_at + 10)
    sim.send(workers, 2)
    sim.run(100)

    assert sim.unfinished_counts() == [0]
    assert sim.created_counts() == [2]


def test_a_window_opens_when_daylight_saving_time_skips_its_start(simulate):
    agents = ScaledJob("a", {"warmSchedule": "Sun 02:30-04:00 = 1", "timeZone": "Europe/Berlin"})
    sim = simulate(agents)
    # At 01:00 UTC, which is 110 s after this time, the clocks in Berlin jump from 02:00 to 03:00.
    start = datetime.fromisoformat("2027-03-28T00:58:10Z").timestamp()
    sim.clock.shift(start - sim.clock.now())

    sim.run(105)
    assert sim.unfinished_counts() == [0]

    sim.run(30)
    assert sim.unfinished_counts() == [1]


# Learnt


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["buffer", "absorb"])
def test_spares_are_learnt_within_hours_and_shown_in_explain_and_the_metrics(simulate, strategy):
    agents = ScaledJob("a", LEARNING_KEYS | {"warmStrategy": strategy}, SLOW_START)
    sim = simulate(agents)
    queue_randomly(sim, HOUR)

    builds = queue_randomly(sim, 3 * HOUR)

    # The target is 10 s. One build every 40 s is about 2.6 builds within a lead.
    spares = sim.decision(agents).spares
    assert 3 <= mean_wait(builds) <= 18
    assert spares.lead_seconds == LEAD_SECONDS
    assert 2 <= spares.builds <= 3.5
    assert 3 <= spares.count <= 6

    reason = (
        f"{spares.count} spares: about {spares.builds:.0f} builds in 105 s at this hour; "
        "expected wait"
    )
    assert any(line.strip().startswith(reason) for line in sim.explain().splitlines())

    metrics = metric_values(sim)
    assert metrics["keda_azure_scaler_spares"] == spares.count
    assert metrics["keda_azure_scaler_forecast_builds"] == spares.builds
    assert metrics["keda_azure_scaler_lead_seconds"] == LEAD_SECONDS
    assert metrics["keda_azure_scaler_expected_wait_seconds"] == spares.expected_wait
    assert metrics["keda_azure_scaler_target_wait_missed"] == 0


def test_max_warm_jobs_limits_the_spares_and_a_note_says_that_the_target_is_missed(simulate):
    agents = ScaledJob("a", LEARNING_KEYS | {"maxWarmJobs": 1}, SLOW_START)
    sim = simulate(agents)

    queue_randomly(sim, HOUR)

    assert sim.decision(agents).spares.count == 1
    assert "targetWaitSeconds: 10 s cannot be met" in sim.notes(agents)


@pytest.mark.slow
def test_spares_stay_within_a_budget_and_give_way_to_other_work(simulate):
    agents = ScaledJob("a", LEARNING_KEYS | {"share": "root"}, SLOW_START)
    workers = ScaledJob("w", {"share": "root"}, Program(work_seconds=(9999, 9999)), queue="q")
    sim = simulate(agents, workers, config={"budgets": {"root": {"resources": {"jobs": "4"}}}})
    queue_randomly(sim, HOUR, mean_gap=45)
    sim.run(15 * MINUTE)
    # The forecast asks for more than the agents' half of the four Jobs.
    assert sim.decision(agents).spares.count > 2

    sim.send(workers, 9)
    sim.run(MINUTE)

    agent_jobs, worker_jobs = sim.unfinished_counts()
    assert agent_jobs <= 2
    assert worker_jobs >= 2
    assert agent_jobs + worker_jobs <= 4


def test_a_plain_build_that_a_gpu_agent_runs_is_learnt_by_the_plain_scaled_job(simulate):
    gpu_keys = LEARNING_KEYS | {"demands": "gpu", "warmJobs": 5}
    gpu = ScaledJob("gpu", gpu_keys, replace(SLOW_START, capabilities=["gpu"]))
    plain = ScaledJob("plain", LEARNING_KEYS, SLOW_START)
    sim = simulate(gpu, plain).run(200)

    builds = queue_randomly(sim, 10 * MINUTE, mean_gap=100)

    assert builds[0].agent.name.startswith("gpu-")
    assert learnt_count(sim, gpu) == 0
    assert learnt_count(sim, plain) == len(builds)


def test_each_cluster_learns_only_the_builds_for_which_its_turn_is_first(simulate):
    # Both simulations give their 40 builds the same ids, as if they shared one pool.
    learnt_counts = []
    for cluster_name in ("east", "west"):
        agents = ScaledJob("a", LEARNING_KEYS | {"clusters": "east,west"}, SLOW_START)
        sim = simulate(agents, cluster_name=cluster_name).run(5)
        sim.queue(count=40)
        sim.run(MINUTE)
        learnt_counts.append(learnt_count(sim, agents))

    assert sum(learnt_counts) == 40
    assert min(learnt_counts) > 10


@pytest.mark.slow
@pytest.mark.parametrize("crash", [False, True])
def test_the_history_is_saved_every_ten_minutes_and_the_spares_survive_a_restart(simulate, crash):
    history_updates = []

    def record_history_updates(method, path):
        if method == "PATCH" and path.endswith("-history"):
            history_updates.append(path)
        return 0

    agents = ScaledJob("a", LEARNING_KEYS, SLOW_START)
    sim = simulate(agents).run(5)
    sim.api.delay = record_history_updates
    builds = queue_randomly(sim, 2 * HOUR - 400, mean_gap=80)
    sim.run_to(2 * HOUR + 100)
    spares_before_restart = sim.decision(agents).spares.count

    # The first of the twelve saves creates the ConfigMap, and the others update it.
    assert HISTORY_CONFIG_MAP in sim.api.objects["configmaps"]
    assert len(history_updates) == 11

    sim.restart(crash=crash)
    sim.run(MINUTE)

    assert learnt_count(sim, agents) == len(builds)
    assert spares_before_restart > 1
    assert abs(sim.decision(agents).spares.count - spares_before_restart) <= 1


def test_a_temporary_lack_of_nodes_does_not_lengthen_the_lead(simulate):
    agents = ScaledJob("a", LEARNING_KEYS, SLOW_START)
    sim = simulate(agents)
    queue_randomly(sim, 1000, mean_gap=100)

    agents.program = replace(SLOW_START, node_seconds=(1800, 1800))
    queue_randomly(sim, 600, mean_gap=100)
    sim.run(3000)

    assert sim.decision(agents).spares.lead_seconds == LEAD_SECONDS
