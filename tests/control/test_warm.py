"""Warm agents through the real control layer. The simulation starts on a Friday at 08:00 UTC."""

import json
import random
from dataclasses import replace
from datetime import datetime

import pytest
from prometheus_client.parser import text_string_to_metric_families

from scaler.api.metrics import render_metrics
from scaler.cli.explain import render
from scaler.cluster import history_format
from scaler.cluster.kube import KubeError
from scaler.plan.warm.history import MOST_ARRIVALS, History, pack
from tests.simulation.workload import Program, ScaledJob

HOUR = 3600
SLOW = Program(node_seconds=(80, 80), register_seconds=(10, 10), work_seconds=(100, 100))
LEARNS = {"targetWaitSeconds": 10, "idleTimeoutSeconds": 300}
STORED = ("scaler", "keda-azure-scaler-history")


def steady(sim, seconds, *demands, every=40):
    builds, end = [], sim.elapsed + seconds
    while sim.elapsed < end:
        builds.append(sim.queue(*demands))
        sim.run(sim.random.expovariate(1 / every))
    return builds


def mean_wait(builds):
    waits = [build.assigned_at - build.queued_at for build in builds if build.agent]
    return sum(waits) / len(waits)


def history_of(sim, scaled_job):
    return sim.scaler.leader.groups.histories()[str(scaled_job.key)]


def test_a_window_opens_and_its_idle_agents_go_when_it_ends(simulate):
    keys = {
        "warmSchedule": "Fri 09:10-09:40 = 3",
        "timeZone": "Europe/Berlin",
        "idleTimeoutSeconds": 60,
    }
    agents = ScaledJob("a", keys)
    sim = simulate(agents)
    assert [sim.run(seconds).counts()[0] for seconds in (595, 10, 1790, 15)] == [0, 3, 3, 0]
    assert sim.totals() == [3]


def test_the_workers_of_a_window_that_has_ended_are_not_replaced(simulate):
    workers = ScaledJob("w", {"warmSchedule": "Fri 08:00-08:10 = 2"}, queue="q")
    sim = simulate(workers)
    assert "a window of warmSchedule is open, for 2 warm Jobs" in sim.run(590).notes(workers)
    sim.run(20).send(workers, 2)
    assert (sim.run(100).counts(), sim.totals()) == ([0], [2])


@pytest.mark.parametrize("strategy", ["buffer", "absorb"])
def test_it_learns_the_start_time_and_the_load_within_hours_and_says_why(simulate, strategy):
    agents = ScaledJob("a", LEARNS | {"warmStrategy": strategy}, SLOW)
    sim = simulate(agents)
    steady(sim, HOUR)
    assert 3 <= mean_wait(steady(sim, 3 * HOUR)) <= 18
    spares = sim.decision(agents).spares
    assert (spares.lead_seconds, 2 <= spares.builds <= 3.5, 3 <= spares.count <= 6) == (
        105,
        True,
        True,
    )
    why = f"{spares.count} spares: about {spares.builds:.0f} builds in 105 s at this hour; expected wait"
    assert any(line.strip().startswith(why) for line in render(sim.status()))
    text = render_metrics(sim.status()).decode()
    series = {
        s.name: s.value for family in text_string_to_metric_families(text) for s in family.samples
    }
    names = (
        "spares",
        "forecast_builds",
        "lead_seconds",
        "expected_wait_seconds",
        "target_wait_missed",
    )
    expected = [spares.count, spares.builds, 105, spares.expected_wait, 0]
    assert [series[f"keda_azure_scaler_{name}"] for name in names] == expected


def test_max_warm_jobs_caps_the_spares_and_a_target_that_cannot_be_met_says_so(simulate):
    agents = ScaledJob("a", LEARNS | {"maxWarmJobs": 1}, SLOW)
    sim = simulate(agents)
    steady(sim, HOUR)
    assert sim.decision(agents).spares.count == 1
    assert "targetWaitSeconds: 10 s cannot be met" in sim.notes(agents)


def test_spares_obey_a_budget_and_leave_room_for_other_work(simulate):
    agents = ScaledJob("a", LEARNS | {"share": "root"}, SLOW)
    workers = ScaledJob("w", {"share": "root"}, Program(work_seconds=(9999, 9999)), queue="q")
    sim = simulate(agents, workers, config={"budgets": {"root": {"resources": {"jobs": "4"}}}})
    steady(sim, HOUR, every=45)
    sim.run(900).send(workers, 9)
    assert sim.decision(agents).spares.count > 2
    assert sim.run(60).counts()[0] <= 2 <= sim.counts()[1]
    assert sum(sim.counts()) <= 4


def test_a_build_counts_for_the_scaled_job_that_would_get_it_and_not_for_whose_agent_took_it(
    simulate,
):
    gpu = ScaledJob("gpu", LEARNS | {"demands": "gpu", "warmJobs": 5}, replace(SLOW, has=["gpu"]))
    plain = ScaledJob("plain", LEARNS, SLOW)
    sim = simulate(gpu, plain).run(200)
    builds = steady(sim, 600, every=100)
    assert builds[0].agent.name.startswith("gpu-")
    assert [len(history_of(sim, each).arrivals) for each in (gpu, plain)] == [0, len(builds)]


def test_each_cluster_learns_only_its_own_builds(simulate):
    counts = []
    for name in ("east", "west"):
        agents = ScaledJob("a", LEARNS | {"clusters": "east,west"}, SLOW)
        sim = simulate(agents, cluster_name=name).run(5)
        sim.queue(count=40)
        counts.append(len(history_of(sim.run(60), agents).arrivals))
    assert (sum(counts), min(counts) > 10) == (40, True)


@pytest.mark.parametrize("crash", [False, True])
def test_the_history_survives_a_handover_and_is_written_every_ten_minutes(simulate, crash):
    agents, writes = ScaledJob("a", LEARNS, SLOW), []
    sim = simulate(agents).run(5)
    sim.api.delay = lambda method, path: (
        writes.extend([path] * (method == "PATCH" and path.endswith("-history"))) or 0
    )
    count = len(steady(sim, 2 * HOUR - 400, every=80))
    before = sim.run(2 * HOUR + 100 - sim.elapsed).decision(agents).spares
    # The first of the twelve saves creates the ConfigMap.
    assert (STORED in sim.api.objects["configmaps"], len(writes)) == (True, 11)
    sim.restart(crash=crash)
    assert len(history_of(sim.run(60), agents).arrivals) == count
    assert abs(sim.decision(agents).spares.count - before.count) <= 1 < before.count


def test_a_scaled_job_that_is_deleted_and_made_again_keeps_its_history(simulate):
    agents = ScaledJob("a", LEARNS, SLOW)
    sim = simulate(agents)
    sim.run(5).queue(count=3)
    sim.run(300).api.drop("scaledjobs", *agents.key)
    sim.run(HOUR).apply(agents)
    assert len(history_of(sim.run(60), agents).arrivals) == 3


def test_a_passing_lack_of_nodes_does_not_lengthen_the_lead(simulate):
    agents = ScaledJob("a", LEARNS, SLOW)
    sim = simulate(agents)
    steady(sim, 1000, every=100)
    agents.program = replace(SLOW, node_seconds=(1800, 1800))
    steady(sim, 600, every=100)
    assert sim.run(3000).decision(agents).spares.lead_seconds == 105


def test_a_kept_plan_ends_when_daylight_saving_time_opens_a_window(simulate):
    agents = ScaledJob("a", {"warmSchedule": "Sun 02:30-04:00 = 1", "timeZone": "Europe/Berlin"})
    sim = simulate(agents)
    sim.clock.shift(datetime.fromisoformat("2027-03-28T00:58:10Z").timestamp() - sim.clock.now())
    assert [sim.run(seconds).counts() for seconds in (105, 30)] == [[0], [1]]


def test_a_history_that_cannot_be_read_at_first_is_joined_to_the_new_builds(simulate):
    def refuse(_, path):
        if path.endswith("-history"):
            raise KubeError(500, path)
        return 0

    agents = ScaledJob("a", LEARNS, SLOW)
    sim = simulate(agents)
    sim.run(5).queue(count=3)
    sim.run(300).restart()
    sim.run(0.1).api.delay = refuse
    sim.run(60).queue(count=2)
    sim.run(60).api.delay = lambda *_: 0
    assert len(history_of(sim.run(400), agents).arrivals) == 5


def test_the_histories_of_a_thousand_scaled_jobs_fit_and_the_small_ones_stay_whole():
    draw, now = random.Random(1), 1_800_000_000

    def history(builds):
        arrivals = sorted(now - draw.randrange(21 * 86_400) for _ in range(builds))
        since = now - 21 * 86_400
        nights = [at for at in range(since, now, 900) if at % 86_400 < 8 * HOUR]
        return History(since, pack(arrivals), arrivals[-1], (90,) * 32, now, pack(nights))

    small, large, largest = history(50), history(1000), history(MOST_ARRIVALS)
    given = {f"{'n' * 30}/{'a' * 30}{n}": (small, large)[n % 2] for n in range(999)} | {
        "x/y": largest
    }
    text = history_format.encode(given)
    read = history_format.decode(text).histories
    assert (len(text) <= history_format.MAX_BYTES, json.loads(text)["format"], len(read)) == (
        True,
        1,
        1000,
    )
    for key, whole in given.items():
        assert read[key] == whole.from_time(read[key].since)
        assert read[key] == whole if whole is small else len(read[key].arrivals) > 100
