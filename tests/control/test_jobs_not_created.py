"""Tests what is reported while KEDA is asked for Jobs and creates none, as under a ResourceQuota.

The plan gives KEDA another try every minute or two. The report must name the failure during those
tries too, and must stop naming it as soon as a Job appears.
"""

import pytest

from tests.simulation.workload import Program, ScaledJob

NOT_CREATED = "KEDA does not create the Jobs"


def samples(sim, read):
    """Return what `read` gives every 10 s for five minutes, which covers a whole round of tries."""
    texts = []
    for _ in range(30):
        sim.run(10)
        texts.append(read())
    return texts


@pytest.mark.parametrize("interval", [5, 30, 120])
def test_every_waiting_build_names_the_failure_for_as_long_as_it_lasts(simulate, interval):
    sim = simulate(ScaledJob("agents", keda_fault="quota", interval=interval, maximum=1))
    sim.queue(pipeline="nightly")
    sim.queue(pipeline="nightly")
    sim.run(2 * interval + 60)

    outputs = samples(sim, lambda: sim.explain("nightly"))

    assert [output for output in outputs if output.count(NOT_CREATED) != 2] == []


def test_the_failure_becomes_one_event(simulate):
    sim = simulate(ScaledJob("agents", keda_fault="quota"))
    sim.queue()

    sim.run(300)

    [event] = sim.events("NoRoom")
    assert NOT_CREATED in event


def test_a_missing_warm_job_names_the_failure_for_as_long_as_it_lasts(simulate):
    agents = ScaledJob("agents", {"warmJobs": 1}, keda_fault="quota")
    sim = simulate(agents).run(120)

    notes = samples(sim, lambda: sim.notes(agents))

    assert [text for text in notes if text.count(NOT_CREATED) != 1] == []


def test_the_failure_is_not_named_before_keda_has_had_time(simulate):
    sim = simulate(ScaledJob("agents", keda_fault="quota"))
    sim.queue()

    sim.run(20)

    assert "KEDA is told to start a Job for it" in sim.explain("1")


def test_the_failure_is_over_when_a_job_appears(simulate):
    agents = ScaledJob("agents", program=Program(fault="node"), keda_fault="quota")
    sim = simulate(agents)
    sim.queue()
    sim.run(300)
    agents.keda_fault = None

    sim.run_until(lambda: sim.jobs, at_most=120)
    sim.run(30)

    assert len(sim.jobs) == 1
    assert NOT_CREATED not in sim.explain()


def test_the_failure_is_over_when_no_job_is_wanted(simulate):
    sim = simulate(ScaledJob("agents", keda_fault="quota"))
    build = sim.queue()
    sim.run(300)
    sim.organization.pool.finish(build, "canceled")

    sim.run(150)

    assert NOT_CREATED not in sim.explain()
