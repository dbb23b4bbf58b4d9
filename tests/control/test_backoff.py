"""Workers whose Jobs do not start. Those of agents are in test_stranding.py."""

from itertools import pairwise

import pytest

from tests.simulation.workload import Program, ScaledJob

CRASHES = Program(fault="exit", node_seconds=(0.7, 0.7))
NO_IMAGE = Program(fault="image")


@pytest.fixture
def start(simulate):
    def started(program, messages, backoff, share=None, **flags):
        keys = {"startupSeconds": 5} | ({"share": "root"} if share else {})
        workers = ScaledJob("a", keys, program, queue="q", interval=1)
        config = {} if backoff is None else {"backoff": backoff}
        config |= {"budgets": {"root": {"resources": {"jobs": "1"}}}}
        sim = simulate(workers, config=config, **flags)
        sim.send(workers, messages)
        return sim, workers

    return started


def test_pods_that_fail_at_once_are_retried_in_pairs_after_doubling_waits(start):
    sim, workers = start(CRASHES, 5, {"maxSeconds": "60"})
    sim.run(100).restart()
    times = sim.run(110).created(workers)
    # Each gap is the wait plus the second that the pod takes to fail.
    gaps = [round(later - earlier) - 1 for earlier, later in pairwise(sorted(set(times)))]
    assert gaps == [10, 20, 40, 60, 60]
    assert len(times) == 5 + 2 * len(gaps)
    assert sim.decision(workers).held_back_by == "backing off after 6 failed starts"


def test_without_the_section_workers_do_not_back_off(start):
    sim, _ = start(CRASHES, 1, None)
    assert sim.run(30).totals() == [30]


def test_one_good_start_clears_the_count(start):
    sim, workers = start(CRASHES, 5, {})
    sim.run(20)
    workers.program = Program()
    assert sim.run(17).counts() == [2]
    assert sim.run(5).counts() == [5]
    assert sim.stored().scaled_jobs == {}


def test_one_bad_message_among_healthy_jobs_causes_no_backoff(start):
    sim, _ = start(Program(), 5, {})
    sim.run(3).jobs[0].pods[0].kill()
    assert (sim.run(60).events("BackOff"), sim.azure.queues["q"].done, sim.totals()) == ([], 5, [6])


def test_at_the_limit_it_stays_off_until_its_spec_changes(start):
    sim, workers = start(CRASHES, 1, {"limitCount": "2"})
    assert sim.run(900).totals() == [2]
    assert "until its spec changes" in sim.decision(workers).held_back_by
    sim.edit(workers, program=Program())
    assert sim.run(2).counts() == [1]


@pytest.mark.parametrize(("timestamp", "waited"), [("Eviction", 9), ("Creation", 69)])
def test_a_strike_restarts_the_wait_or_keeps_it(start, timestamp, waited):
    backoff = {"podsReadyTimeoutSeconds": "60", "requeuingTimestamp": timestamp}
    sim, workers = start(NO_IMAGE, 1, backoff, share="root")
    assert sim.run(69.5).report(workers).wait == pytest.approx(waited)


def test_stuck_jobs_that_are_deleted_one_by_one_still_strike(start):
    sim, workers = start(NO_IMAGE, 1, {"podsReadyTimeoutSeconds": "60", "limitCount": "2"})
    sim.run(30).send(workers, 1)
    assert (sim.run(600).totals(), sim.counts()) == ([3], [0])


@pytest.mark.parametrize("phase", [0, 10, 20])
def test_a_trial_job_does_not_take_a_build_back_from_a_healthy_scaled_job(simulate, phase):
    kinds = ScaledJob("a", {}, NO_IMAGE, interval=1), ScaledJob("b", {"cost": 1}, phase=phase)
    sim = simulate(*kinds, config={"backoff": {"podsReadyTimeoutSeconds": "100"}})
    build = sim.queue()
    assert (sim.run(135).totals()[1], build.agent.name[:2]) == (1, "b-")
