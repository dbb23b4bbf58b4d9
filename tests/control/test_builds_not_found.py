"""Tests what `explain --build` says when it finds no build.

The scaler reads a pool only when KEDA calls for it. A build may wait in a pool that nobody reads, so
the answer must name every ScaledJob whose builds cannot be seen, and no other.
"""

import argparse

import pytest
from msgspec.structs import replace

from scaler.cli import explain
from scaler.failure import Failure
from tests.simulation.workload import ScaledJob

NOT_READ = "ci/agents may not see it, because its pool is not being read: "
NOT_FOUND = "no build that waits or runs has the id"
THREE_MISSED_POLLS = 100


@pytest.fixture
def search(monkeypatch):
    """Provide a function that runs `explain --build nightly`, and returns the lines of its error."""

    def run(status):
        monkeypatch.setattr(explain, "_fetch", lambda _url, _build: status)
        parser = argparse.ArgumentParser()
        explain.add_arguments(parser)
        with pytest.raises(Failure) as raised:
            explain.run(parser.parse_args(["--build", "nightly"]))
        return raised.value.message.splitlines()

    return run


@pytest.mark.parametrize(
    ("change", "reason"),
    [({"paused": True}, "it is paused"), ({"keda_fault": "silent"}, "KEDA has stopped polling it")],
)
def test_a_scaled_job_that_is_polled_no_more_is_named(simulate, search, change, reason):
    agents = ScaledJob("agents")
    sim = simulate(agents).run(60)
    sim.edit(agents, **change)
    sim.queue(pipeline="nightly")
    sim.run(THREE_MISSED_POLLS)

    cause, conclusion = search(sim.status("nightly"))

    assert cause == NOT_READ + reason
    assert conclusion.startswith(NOT_FOUND)
    assert "unless it is in a pool of the ScaledJobs above" in conclusion


@pytest.mark.parametrize("seconds", [10, 600])
@pytest.mark.parametrize(
    ("state", "reason"),
    [
        ({"paused": True}, "it is paused"),
        ({"keda_fault": "silent"}, "KEDA has not polled it since this replica became the leader"),
    ],
)
def test_a_scaled_job_that_was_never_polled_is_named(simulate, search, state, reason, seconds):
    sim = simulate(ScaledJob("agents", **state))
    sim.queue(pipeline="nightly")
    sim.run(seconds)

    cause, _ = search(sim.status("nightly"))

    assert cause == NOT_READ + reason


def test_a_paused_scaled_job_is_not_named_if_another_reads_its_pool(simulate, search):
    agents = ScaledJob("agents")
    sim = simulate(agents, ScaledJob("other")).run(60)
    sim.pause(agents)
    sim.run(60)

    [line] = search(sim.status("nightly"))

    assert "; it may have finished" in line


def test_a_paused_scaled_job_is_named_if_only_another_organization_is_read(simulate, search):
    other = ScaledJob("other", url="https://dev.azure.com/other")
    sim = simulate(ScaledJob("agents", paused=True), other).run(60)

    cause, _ = search(sim.status("nightly"))

    # KEDA has never sent the URL of `agents`, and both pools have the same name.
    assert cause.startswith(NOT_READ + "it is paused (")
    assert "may be another organization's" in cause


def test_a_failing_trigger_is_named_with_its_error(simulate, search):
    sim = simulate(ScaledJob("agents", token="expired")).run(60)

    cause, _ = search(sim.status("nightly"))

    assert cause.startswith("ci/agents is failing, and may not see it: ")
    assert "refused the credential" in cause


def test_a_long_list_of_scaled_jobs_says_that_it_is_cut_short(simulate, search):
    sim = simulate(*(ScaledJob(f"agents-{number}", paused=True) for number in range(7))).run(10)

    *causes, others, _ = search(sim.status("nightly"))

    assert len(causes) == 5
    assert others == "2 more ScaledJobs may not see it either; run explain without --build"


def test_a_scaler_that_nobody_has_called_says_that_it_reads_no_pool(simulate, search):
    sim = simulate().run(10)

    [line] = search(sim.status("nightly"))

    assert line.endswith("no ScaledJob has called yet, so no pool is being read")


def test_a_paused_scaled_job_of_workers_is_not_named(simulate, search):
    sim = simulate(ScaledJob("workers", queue="orders", paused=True)).run(60)

    [line] = search(sim.status("nightly"))

    assert line.startswith(NOT_FOUND)


def test_a_namespace_that_cannot_be_watched_is_the_reason_for_missed_polls(simulate, search):
    sim = simulate(ScaledJob("agents", keda_fault="silent")).run(THREE_MISSED_POLLS)
    status = replace(sim.status("nightly"), namespace_problems={"ci": "the watch is forbidden"})

    cause, _ = search(status)

    assert cause == NOT_READ + "namespace ci: the watch is forbidden"


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"stale_because": "Azure is throttling"}, "Azure is throttling"),
        ({"without_cluster_state": True}, "KEDA has not polled it since"),
    ],
)
def test_an_old_reading_is_named_with_its_age(simulate, search, change, reason):
    status = simulate(ScaledJob("agents")).run(60).status("nightly")
    report = replace(status.scaled_jobs[0], reading_age=180, **change)

    cause, _ = search(replace(status, scaled_jobs=(report,)))

    assert cause == f"ci/agents may not see it, because its pool was last read 3 min ago: {reason}"
