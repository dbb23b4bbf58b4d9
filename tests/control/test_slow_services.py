"""Tests that scaling stays correct while the cluster or Azure is slow.

When new Jobs appear late, the scaler must not give their part of a budget away a second time. When
Azure replies after the deadline of KEDA's call, builds must still get their Jobs.
"""

import pytest

from scaler.failure import ErrorKind, Failure
from tests.simulation.workload import Program, ScaledJob

NEVER_FINISHES = (10_000, 10_000)
"""Work that takes this many seconds outlasts every test here."""
CALL_DEADLINE = 9
"""The scaler answers each call from KEDA within this many seconds, with an error if need be."""


def workers_in_budget(name, **fields):
    """Return a ScaledJob of workers in the budget `root`, which reads the queue of the same name."""
    program = Program(work_seconds=NEVER_FINISHES)
    return ScaledJob(name, {"share": "root"}, program, queue=name, **fields)


def budget_of_jobs(count):
    return {"budgets": {"root": {"resources": {"jobs": str(count)}}}}


@pytest.mark.parametrize("interval", [pytest.param(1, marks=pytest.mark.slow), 5, 30])
@pytest.mark.parametrize("seconds_per_job", [1, 10])
def test_a_budget_is_not_exceeded_while_admission_is_slow(simulate, interval, seconds_per_job):
    slow = workers_in_budget("a", create_seconds=seconds_per_job, interval=interval)
    fast = workers_in_budget("b", interval=interval)
    sim = simulate(slow, fast, config=budget_of_jobs(30))
    # The slow ScaledJob is given the whole budget before the other queue has a message.
    sim.send(slow, 1000)
    sim.run(1)

    sim.send(slow, 1000)
    sim.send(fast, 1000)
    sim.run(400)

    assert sim.unfinished_counts() == [30, 0]


@pytest.mark.parametrize("interval", [1, 5, 30])
def test_a_budget_is_not_exceeded_while_the_watch_stalls(simulate, interval):
    first = workers_in_budget("a", interval=interval)
    second = workers_in_budget("b", interval=interval, phase=0.5)
    sim = simulate(first, second, config=budget_of_jobs(4))
    sim.run(29.9)
    # The stall is just shorter than the 25 s after which the scaler would notice it.
    stall_ends_at = 30 + 24.9
    sim.api.lag = lambda: max(0, stall_ends_at - sim.elapsed)
    # KEDA polls the first ScaledJob at 30.5 s, and the second at 31 s.
    sim.send(first, 1000)
    sim.run(0.8)

    sim.send(first, 1000)
    sim.send(second, 1000)
    sim.run(100)

    assert sim.unfinished_counts() == [4, 0]


@pytest.mark.parametrize(("reply_seconds", "longest_wait"), [(CALL_DEADLINE, 100), (30, 220)])
def test_while_azure_is_slow_jobs_are_started_and_none_is_removed(
    simulate, reply_seconds, longest_wait
):
    sim = simulate(ScaledJob("a", {"idleTimeoutSeconds": 30}, Program(once=False)))
    sim.organization.delay = lambda _: reply_seconds
    builds = sim.queue(count=3)

    all_have_agents = sim.run_until(lambda: all(build.agent for build in builds), longest_wait)
    sim.run(1000)

    assert all_have_agents
    assert sim.created_counts() == [3]
    assert sim.deletions == []

    # The idle Jobs are removed once Azure is fast again.
    sim.organization.delay = lambda _: 0
    sim.run(200)

    assert sim.unfinished_counts() == [0]


@pytest.mark.parametrize(("interval", "reply_seconds"), [(1, 4), (1, 7.9), (2, 7.9)])
def test_a_call_that_lasts_longer_than_three_polls_starts_jobs(simulate, interval, reply_seconds):
    sim = simulate(ScaledJob("a", interval=interval))
    sim.organization.delay = lambda request: reply_seconds if request == "builds" else 0
    sim.queue(count=3, seconds=1000)

    sim.run(CALL_DEADLINE)

    assert sim.created_counts() == [3]


def test_only_the_first_trigger_reports_the_jobs_although_the_second_is_slow(simulate):
    # The test calls the triggers in place of KEDA.
    second_pool = {"poolName": "second"}
    agents = ScaledJob("a", more_triggers=[second_pool], interval=1, keda_fault="silent")
    sim = simulate(agents).run(5)
    sim.organization.delay = lambda request: 4 if request == "builds" else 0
    sim.queue(count=3)

    async def poll():
        calls = [sim.scaler.calls.of(*agents.key, each) for each in agents.triggers(resolved=True)]
        return [await sim.scaler.metric(call) for call in calls]

    answers = sim.spawn(poll())
    sim.run(2 * CALL_DEADLINE)

    assert answers.result() == [3, 0]


@pytest.mark.parametrize("reply_seconds", [CALL_DEADLINE, 30])
def test_a_late_reply_is_kept_for_a_poll_that_comes_minutes_later(simulate, reply_seconds):
    sim = simulate(ScaledJob("a", interval=300))
    sim.organization.delay = lambda _: reply_seconds
    sim.queue(count=3, seconds=2000)

    sim.run(1000)

    assert sim.created_counts() == [3]


def test_builds_get_jobs_while_requests_for_agents_are_throttled(simulate):
    def throttle_requests_for_agents(request):
        if request in ("agents", "agent"):
            raise Failure(ErrorKind.THROTTLED, "waiting for its Retry-After")
        return 0

    program = Program(work_seconds=NEVER_FINISHES, has_random_agent_name=True)
    sim = simulate(ScaledJob("a", {"warmJobs": 1}, program))
    sim.run(100)
    sim.organization.delay = throttle_requests_for_agents

    sim.queue(count=3)
    sim.run(30)

    # There is one Job for each build, and one warm Job.
    assert sim.unfinished_counts() == [4]


def test_a_late_reply_is_used_only_once_and_only_by_the_scaled_job_that_asked(simulate):
    first = ScaledJob("a", interval=100)
    second = ScaledJob("b", {"demands": "x"}, interval=1000, phase=250)
    sim = simulate(first, second)
    sim.run(50)
    # The next list of builds just misses the deadline, and no later list arrives during the test.
    delays = iter([CALL_DEADLINE])
    sim.organization.delay = lambda request: next(delays, 1000) if request == "builds" else 0
    sim.queue(seconds=1000)

    # The poll at 100 s misses the reply, and the poll at 200 s uses it.
    sim.run_to(150)
    assert sim.created_counts() == [0, 0]
    sim.run_to(250)
    assert sim.created_counts() == [1, 0]

    # Neither the other ScaledJob's poll at 250 s nor the poll at 300 s may use that reply.
    sim.run_to(270)
    assert "did not answer" in sim.report(second).errors[0]
    sim.run_to(320)
    assert "did not answer" in sim.report(first).errors[0]
