"""The replay against what can be worked out by hand, and the forecast over weeks."""

import math
from statistics import mean

import pytest

from scaler.control.settings import Settings
from scaler.demo.fortnight import MONDAY, office_builds
from scaler.replay.builds import Build
from scaler.replay.engine import replay
from scaler.replay.rows import result_of
from scaler.replay.setups import Assumptions, ReplayedScaledJob, Setup
from tests.simulation.clock import START
from tests.simulation.simulation import Simulation
from tests.simulation.workload import Program, ScaledJob

DAY = 86_400
ASSUMED = Assumptions(start_seconds=90)


def run(builds, assumed=ASSUMED, trigger="ours", fields=None, **keys):
    keys = {
        key: str(value) for key, value in {"poolID": 1, "idleTimeoutSeconds": 300, **keys}.items()
    }
    return replay(
        builds,
        Setup("", (ReplayedScaledJob("a", (keys,), interval=10, **fields or {}),), trigger),
        assumed,
    )


def row(builds, assumed=ASSUMED, **keys):
    return result_of("", run(builds, assumed, **keys), builds, assumed).row


def wait_on(builds, ran, *days):
    pairs = zip(builds, ran.waits, strict=True)
    return mean(wait for build, wait in pairs if (build.queued - MONDAY) // DAY in days)


@pytest.mark.parametrize("warm", [0, 1, 3])
def test_with_fixed_warm_jobs_a_build_gets_the_agent_that_was_ordered_so_many_builds_before(warm):
    builds = office_builds(2, 20)
    ordered = [-math.inf] * warm + [math.ceil((b.queued - 0.5) / 10) * 10 + 0.5 for b in builds]
    expected = [max(0, at + 90 - build.queued) for build, at in zip(builds, ordered, strict=False)]
    assert run(builds, warmJobs=warm).waits == expected


@pytest.mark.parametrize(
    "keys", [{"warmJobs": 2, "warmStrategy": "absorb"}, {"targetWaitSeconds": 20}]
)
@pytest.mark.parametrize("reuse", [False, True])
def test_it_agrees_with_the_real_control_layer_which_skips_no_poll(keys, reuse):
    office = office_builds(1, 20)[:150]
    builds = [b._replace(queued=b.queued - office[0].queued + 120 + START) for b in office]
    program = Program(node_seconds=(90, 90), once=not reuse)
    agents = ScaledJob("a", keys | {"idleTimeoutSeconds": 300}, program, interval=10)
    with Simulation([agents], Settings(cluster_view=True, allow_job_deletion=True)) as sim:
        real = [
            sim.run(build.queued - sim.clock.now()).organization.queue(seconds=build.seconds)
            for build in builds
        ]
        sim.run(600)
    replayed = run(builds, Assumptions(90, reuse_agents=reuse), **keys)
    assert mean(replayed.waits) == pytest.approx(
        mean(b.assigned_at - b.queued_at for b in real), rel=0.15
    )
    assert len(replayed.created) == pytest.approx(len(sim.jobs), rel=0.1)


def test_agents_that_run_many_builds_keep_waits_low_with_few_jobs():
    builds = office_builds(2, 20)
    once, reused = row(builds), row(builds, Assumptions(90, reuse_agents=True))
    assert (reused.mean_wait < once.mean_wait / 2, reused.jobs < once.jobs / 2) == (True, True)
    assert once.idle_hours == 0 < reused.idle_hours


def test_the_built_in_trigger_starves_a_second_wave_and_accurate_does_not():
    builds = [Build(MONDAY, 1000), Build(MONDAY + 200, 10)]
    assert run(builds, trigger="built-in").waits == [90.5, 980.5]
    assert run(builds, trigger="built-in", fields={"strategy": "accurate"}).waits == [90.5, 90.5]


def test_a_build_that_never_gets_an_agent_is_counted():
    assert row([Build(MONDAY, 10)], activationTargetPipelinesQueueLength=1).never_ran == 1


def test_the_target_is_met_from_the_first_day_for_less_than_a_fixed_count_costs():
    builds = office_builds(10, 10)
    learnt = run(builds, targetWaitSeconds=20)
    assert wait_on(builds, learnt, 0) < 40
    assert 15 <= wait_on(builds, learnt, 7, 8, 9) <= 25
    second_week = Assumptions(90, learn_days=7)
    fixed = row(builds, second_week, warmJobs=2)
    assert fixed.mean_wait > 20
    assert result_of("", learnt, builds, second_week).row.idle_hours < 0.7 * fixed.idle_hours


def test_it_follows_a_doubling_of_the_load_within_days():
    later = [b for b in office_builds(19, 16, seed=2) if b.queued > MONDAY + 14 * DAY]
    builds = office_builds(14, 8) + later
    assert wait_on(builds, run(builds, targetWaitSeconds=20), 16, 17, 18) <= 25
    fixed = run(builds, warmJobs=2)
    assert wait_on(builds, fixed, 7, 8, 9, 10, 11) < 25 < wait_on(builds, fixed, 16, 17, 18)


def test_it_falls_to_nothing_when_the_work_stops():
    builds = [*office_builds(4, 10), Build(MONDAY + 18 * DAY, 60)]
    ran = run(builds, targetWaitSeconds=20)
    stopped = builds[-2].queued
    assert (
        stopped
        < max(end for _, end in ran.idle_periods if end < builds[-1].queued)
        < stopped + 2 * DAY
    )
    assert [at for at in ran.created if stopped + 2 * DAY < at < builds[-1].queued] == []
