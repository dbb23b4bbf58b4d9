"""While Azure's API is unavailable, agents still get builds, so warm Jobs are kept up."""

from dataclasses import replace

import pytest

from scaler.failure import Failure
from tests.simulation.workload import Program, ScaledJob
from tests.support.simulations import message_waits, waits

AGENT = Program(node_seconds=(90, 90), register_seconds=(15, 15))
WARM = {"warmJobs": 2}
HOUR = 3600


def in_an_outage(simulate, *scaled_jobs, **options):
    sim = simulate(*scaled_jobs, **options).run(300)
    sim.azure.is_down = True
    return sim.run(90)


@pytest.mark.parametrize("strategy", ["buffer", "absorb"])
@pytest.mark.parametrize(
    "pod", [{}, {"sidecar": True}, {"native_sidecar": True}, {"helper": True}], ids=str
)
def test_six_builds_in_a_row_are_all_served(simulate, strategy, pod):
    agents = ScaledJob("agents", WARM | {"warmStrategy": strategy}, replace(AGENT, **pod))
    sim = in_an_outage(simulate, agents)

    builds = [sim.run(300).queue(seconds=100) for _ in range(6)]
    sim.run(600)

    assert waits(builds) == [0] * 6
    assert sim.totals() == [2 + 6]
    assert "HTTP 503" in sim.report(agents).errors[0]
    assert "only its warm Jobs are kept up" in sim.explain()


def test_warm_workers_are_kept_up_too(simulate):
    workers = ScaledJob("workers", WARM, AGENT, queue="q")
    sim = in_an_outage(simulate, workers)

    messages = [sim.run(300).send(workers, 1)[0] for _ in range(6)]
    sim.run(600)

    assert message_waits(messages) == [0] * 6


def test_agents_that_were_busy_when_the_outage_began_are_no_warm_jobs(simulate):
    sim = simulate(ScaledJob("agents", WARM, AGENT))
    sim.queue(count=3, seconds=3 * HOUR)
    sim.run(300).azure.is_down = True

    builds = [sim.run(300).queue(seconds=100) for _ in range(6)]
    sim.run(600)

    assert waits(builds) == [0] * 6


def test_warm_jobs_stay_within_their_budget(simulate):
    agents = ScaledJob("agents", {"warmJobs": 5, "share": "root"}, AGENT)
    budget = {"budgets": {"root": {"resources": {"jobs": "2"}}}}
    sim = in_an_outage(simulate, agents, config=budget)

    for _ in range(4):
        sim.queue(seconds=100)
        sim.run(300)

    assert (sim.counts(), sim.totals()) == ([2], [2 + 4])


def test_warm_jobs_that_crash_in_an_outage_back_off(simulate):
    agents = ScaledJob("agents", WARM, AGENT)
    sim = in_an_outage(simulate, agents)
    agents.program = replace(AGENT, fault="exit")
    sim.queue(count=2, seconds=10)

    sim.run(2 * HOUR)

    # Without backoff, two Jobs would start every two minutes.
    assert sim.totals()[0] <= 20


def test_a_refused_token_is_no_outage(simulate):
    agents = ScaledJob("agents", WARM, AGENT)
    sim = simulate(agents).run(300)
    agents.token = "expired"
    sim.run(60).queue(count=2, seconds=10)

    sim.run(HOUR)

    assert sim.totals() == [2]


@pytest.mark.parametrize(
    ("namespace", "name"),
    [("ci", "agents"), ("ci", "a-scaled-object"), ("not-watched", "agents")],
    ids=["no warm Job is missing", "a ScaledObject", "a ScaledJob that the server cannot see"],
)
def test_every_other_call_fails(simulate, namespace, name):
    agents = ScaledJob("agents", WARM, AGENT)
    sim = in_an_outage(simulate, agents, namespaces=("ci",))
    call = sim.scaler.calls.of(namespace, name, *agents.triggers(resolved=True))

    sim.spawn(sim.scaler.metric(call))

    with pytest.raises(Failure, match="HTTP 503"):
        sim.run(10)


def test_only_one_of_several_triggers_asks_for_the_warm_jobs(simulate):
    agents = ScaledJob("agents", WARM, AGENT, more_triggers=[{"poolName": "second"}])
    sim = in_an_outage(simulate, agents)
    agents.keda_fault = "silent"
    sim.jobs[0].delete()
    first, second = (sim.scaler.calls.of("ci", "agents", m) for m in agents.triggers(resolved=True))

    async def ask_both():
        with pytest.raises(Failure):
            await sim.scaler.metric(second)
        assert await sim.scaler.metric(first) == 2

    asking = sim.run(5).spawn(ask_both())
    sim.run(10)

    assert asking.done()
