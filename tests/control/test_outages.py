"""Tests that the scaler keeps replacing warm Jobs while it cannot read from Azure.

During an outage of Azure's API, agents often still get builds and workers still get messages. The
scaler cannot see what is waiting, but as long as it replaces each warm Job that ends, work goes on.
Every other call from KEDA fails, so that the outage is visible.
"""

from dataclasses import replace

import pytest

from scaler.failure import Failure
from tests.simulation.workload import Program, ScaledJob
from tests.support.simulations import message_waits, waits

AGENT = Program(node_seconds=(90, 90), register_seconds=(15, 15))
WARM_JOBS = 2
WARM = {"warmJobs": WARM_JOBS}
HOUR = 3600


def in_an_outage(simulate, scaled_job, **options):
    """Return a simulation whose warm Jobs are online, and in which Azure has been down for 90 s."""
    sim = simulate(scaled_job, **options)
    sim.run(300)
    sim.azure.is_down = True
    sim.run(90)
    return sim


def run_six_builds(sim):
    """Queue a short build every five minutes, let all six finish, and return them."""
    builds = []
    for _ in range(6):
        sim.run(300)
        builds.append(sim.queue(seconds=100))
    sim.run(600)
    return builds


@pytest.mark.parametrize("strategy", ["buffer", "absorb"])
@pytest.mark.parametrize(
    "pod", [{}, {"sidecar": True}, {"native_sidecar": True}, {"helper": True}], ids=str
)
@pytest.mark.slow
def test_every_build_in_an_outage_finds_a_warm_agent(simulate, strategy, pod):
    agents = ScaledJob("agents", WARM | {"warmStrategy": strategy}, replace(AGENT, **pod))
    sim = in_an_outage(simulate, agents)

    builds = run_six_builds(sim)

    assert waits(builds) == [0] * 6
    assert sim.created_counts() == [WARM_JOBS + len(builds)]
    assert "HTTP 503" in sim.report(agents).errors[0]
    assert "only its warm Jobs are kept up" in sim.explain()


def test_every_message_in_an_outage_finds_a_warm_worker(simulate):
    workers = ScaledJob("workers", WARM, AGENT, queue="q")
    sim = in_an_outage(simulate, workers)

    messages = []
    for _ in range(6):
        sim.run(300)
        messages += sim.send(workers, 1)
    sim.run(600)

    assert message_waits(messages) == [0] * 6


def test_agents_that_were_busy_when_the_outage_began_do_not_count_as_warm(simulate):
    sim = simulate(ScaledJob("agents", WARM, AGENT))
    sim.queue(count=3, seconds=3 * HOUR)
    sim.run(300)
    sim.azure.is_down = True

    builds = run_six_builds(sim)

    assert waits(builds) == [0] * 6


def test_warm_jobs_stay_within_their_budget(simulate):
    agents = ScaledJob("agents", {"warmJobs": 5, "share": "root"}, AGENT)
    budget = {"budgets": {"root": {"resources": {"jobs": "2"}}}}
    sim = in_an_outage(simulate, agents, config=budget)

    for _ in range(4):
        sim.queue(seconds=100)
        sim.run(300)

    # The budget allows two Jobs at a time, and each of the four builds uses one up.
    assert sim.unfinished_counts() == [2]
    assert sim.created_counts() == [2 + 4]


@pytest.mark.slow
def test_warm_jobs_that_crash_in_an_outage_back_off(simulate):
    agents = ScaledJob("agents", WARM, AGENT)
    sim = in_an_outage(simulate, agents)
    agents.program = replace(AGENT, fault="exit")
    sim.queue(count=2, seconds=10)

    sim.run(2 * HOUR)

    # Without backoff, two Jobs would start every two minutes.
    assert sim.created_counts()[0] <= 20


def test_warm_jobs_are_not_replaced_while_the_token_is_refused(simulate):
    agents = ScaledJob("agents", WARM, AGENT)
    sim = simulate(agents)
    sim.run(300)
    agents.token = "expired"
    sim.run(60)
    sim.queue(count=2, seconds=10)

    sim.run(HOUR)

    assert sim.created_counts() == [WARM_JOBS]


@pytest.mark.parametrize(
    ("namespace", "name"),
    [("ci", "agents"), ("ci", "a-scaled-object"), ("not-watched", "agents")],
    ids=["no warm Job is missing", "a ScaledObject", "a ScaledJob that the server cannot see"],
)
def test_a_call_that_replaces_no_warm_job_fails_in_an_outage(simulate, namespace, name):
    agents = ScaledJob("agents", WARM, AGENT)
    sim = in_an_outage(simulate, agents, namespaces=("ci",))
    call = sim.scaler.calls.of(namespace, name, *agents.triggers(resolved=True))

    sim.spawn(sim.scaler.metric(call))

    with pytest.raises(Failure, match="HTTP 503"):
        sim.run(10)


def test_only_one_of_several_triggers_asks_for_the_warm_jobs(simulate):
    agents = ScaledJob("agents", WARM, AGENT, more_triggers=[{"poolName": "second"}])
    sim = in_an_outage(simulate, agents)
    # The test calls the triggers in place of KEDA, while one warm Job is missing.
    agents.keda_fault = "silent"
    sim.jobs[0].delete()
    first_call, second_call = (
        sim.scaler.calls.of("ci", "agents", metadata) for metadata in agents.triggers(resolved=True)
    )

    async def call_both_triggers():
        with pytest.raises(Failure):
            await sim.scaler.metric(second_call)
        return await sim.scaler.metric(first_call)

    sim.run(5)
    poll = sim.spawn(call_both_triggers())
    sim.run(10)

    assert poll.done()
    assert poll.result() == WARM_JOBS
