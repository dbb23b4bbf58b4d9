"""The totals for a month's report, against what the simulation knows."""

import pytest

from scaler.plan.counters import WAIT_BOUNDS
from tests.simulation.workload import Program, ScaledJob

PROGRAM = Program(node_seconds=(80, 80), register_seconds=(10, 10), work_seconds=(100, 900))


@pytest.mark.parametrize("seed", range(3))
def test_builds_waits_jobs_and_their_time(simulate, seed):
    agents = ScaledJob("agents", {"warmJobs": 1}, PROGRAM)
    sim = simulate(agents, seed=seed)
    builds, idle_so_far = [], []
    for _ in range(60):
        builds.append(sim.run(sim.random.expovariate(1 / 200)).queue())
        idle_so_far += [sim.run(5).report(agents).totals.job_seconds["idle"] for _ in range(8)]
    assert idle_so_far == sorted(idle_so_far)
    tally = sim.run(1500).report(agents).totals
    waits = [build.assigned_at - build.queued_at for build in builds]
    assert (sum(tally.waits), tally.new_jobs) == (60, len(sim.jobs))
    assert tally.wait_seconds == pytest.approx(sum(waits))
    assert sum(tally.waits[: WAIT_BOUNDS.index(60) + 1]) == sum(wait <= 60 for wait in waits)
    assert 0 < tally.warm_builds == sum(wait <= 10 for wait in waits) < 60
    busy = sum(build.finished_at - build.assigned_at for build in builds)
    now = sim.clock.now()
    idle = sum(build.assigned_at - build.agent.created_at for build in builds)
    idle += sum(now - agent.created_at for agent in sim.agents())
    assert tally.job_seconds["busy"] == pytest.approx(busy, rel=0.03)
    assert tally.job_seconds["idle"] == pytest.approx(idle, rel=0.03)


def test_a_new_holder_counts_nothing_again(simulate):
    agents = ScaledJob("agents", {}, PROGRAM)
    sim = simulate(agents)
    sim.queue(count=3, seconds=1000)
    sim.run(200).restart()
    sim.run(100).queue()
    tally = sim.run(200).report(agents).totals
    assert (sum(tally.waits), tally.new_jobs) == (1, 1)
