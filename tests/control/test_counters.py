"""Tests the counters of builds, waits and Job time, which feed the metrics.

The scaler sees the pool and the cluster only from time to time, so it has to piece the totals
together. The simulation knows the exact times, and these tests compare the two.
"""

import pytest

from scaler.plan.counters import WAIT_BOUNDS
from tests.simulation.workload import Program, ScaledJob
from tests.support.simulations import waits

PROGRAM = Program(node_seconds=(80, 80), register_seconds=(10, 10), work_seconds=(100, 900))
WARM_SECONDS = 10
"""A build that is assigned within this time has found a warm agent."""


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_the_counters_match_what_happened_in_the_simulation(simulate, seed):
    agents = ScaledJob("agents", {"warmJobs": 1}, PROGRAM)
    sim = simulate(agents, seed=seed)
    build_count = 60

    # Builds arrive at random. The idle time is sampled while the warm agent takes each of them.
    builds = []
    idle_samples = []
    for _ in range(build_count):
        sim.run(sim.random.expovariate(1 / 200))
        builds.append(sim.queue())
        for _ in range(8):
            sim.run(5)
            idle_samples.append(sim.report(agents).totals.job_seconds["idle"])
    sim.run(1500)

    # Prometheus would take a counter that falls for a restart.
    assert idle_samples == sorted(idle_samples)

    totals = sim.report(agents).totals
    assert sum(totals.waits) == build_count
    assert totals.new_jobs == len(sim.jobs)

    true_waits = waits(builds)
    buckets_up_to_a_minute = totals.waits[: WAIT_BOUNDS.index(60) + 1]
    assert totals.wait_seconds == pytest.approx(sum(true_waits))
    assert sum(buckets_up_to_a_minute) == sum(wait <= 60 for wait in true_waits)
    assert totals.warm_builds == sum(wait <= WARM_SECONDS for wait in true_waits)
    assert 0 < totals.warm_builds < build_count

    busy_seconds = sum(build.finished_at - build.assigned_at for build in builds)
    idle_before_builds = sum(build.assigned_at - build.agent.created_at for build in builds)
    idle_at_the_end = sum(sim.clock.now() - agent.created_at for agent in sim.agents())
    idle_seconds = idle_before_builds + idle_at_the_end
    assert totals.job_seconds["busy"] == pytest.approx(busy_seconds, rel=0.03)
    assert totals.job_seconds["idle"] == pytest.approx(idle_seconds, rel=0.03)


def test_a_new_leader_does_not_count_earlier_builds_and_jobs_again(simulate):
    agents = ScaledJob("agents", {}, PROGRAM)
    sim = simulate(agents)
    sim.queue(count=3, seconds=1000)
    sim.run(200)

    sim.restart()
    sim.run(100)
    sim.queue()
    sim.run(200)

    totals = sim.report(agents).totals
    assert sum(totals.waits) == 1
    assert totals.new_jobs == 1
