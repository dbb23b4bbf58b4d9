"""Tests that the leader does no harm when its Lease, its stored state or its clock is at fault.

Only the replica that holds the Lease may delete Jobs or write the ConfigMap with the stored state.
A slow API server or an unreadable ConfigMap must not stop that replica from answering KEDA, and a
wrong clock must not make it delete a healthy Job.
"""

import json

import msgspec
import pytest

from scaler.cluster.kube import KubeError
from scaler.failure import Failure
from tests.simulation.workload import Program, ScaledJob

SLOW_WORKER = Program(work_seconds=(10_000, 10_000))
"""Its message takes longer than any test here, so its Job never ends."""
BACKOFF = {"backoff": None}
"""An empty `backoff` section turns the backoff on with its defaults."""
FAR_FUTURE = 1.9e9


def test_the_lease_is_kept_and_calls_are_answered_when_each_request_takes_3_seconds(simulate, log):
    workers = ScaledJob("a", queue="a", interval=1)
    sim = simulate(workers)
    sim.api.delay = lambda *_: 3
    sim.run(30)

    stopped_answering = sim.run_until(sim.scaler.why_not_answering, 300, step=0.25)
    sim.send(workers, 2)
    sim.run(2)

    assert not stopped_answering
    assert sim.unfinished_counts() == [2]
    assert log("lost the Lease") == []


def test_a_replica_that_has_lost_the_lease_deletes_no_job_and_stores_nothing(simulate):
    job_reads = []

    def lose_the_lease_before_a_deletion(method, path):
        # The scaler reads a Job again just before it deletes the Job. From that moment, renewals
        # hang and reads are slow, so the Lease expires before the deletion.
        if method == "GET" and "/jobs/" in path:
            job_reads.append(path)
        if not job_reads:
            return 0
        if "leases" in path:
            return 1000
        return 4 if method == "GET" else 0

    def forget_scaled_jobs(state):
        return msgspec.structs.replace(state, scaled_jobs={})

    sim = simulate(ScaledJob("a", {}, Program(fault="image")), config=BACKOFF)
    sim.api.delay = lose_the_lease_before_a_deletion
    sim.queue()

    sim.run(1000)

    assert len(job_reads) == 1
    assert sim.deletions == []

    sim.spawn(sim.scaler.leader.store.update(forget_scaled_jobs))
    with pytest.raises(Failure, match="no longer holds the Lease"):
        sim.run(1)


def add_to_stored_state(sim, scaled_jobs, removals):
    """Change `state.json` in the ConfigMap, as another replica would."""
    config_map = sim.api.objects["configmaps"]["scaler", "keda-azure-scaler"]
    state = json.loads(config_map["data"]["state.json"])
    state["scaledJobs"].update(scaled_jobs)
    state["removals"] = removals
    sim.api.put("configmaps", config_map | {"data": {"state.json": json.dumps(state)}})


def test_state_that_another_replica_has_stored_is_merged_and_not_overwritten(simulate, log):
    failing = ScaledJob("a", {}, Program(fault="exit"), queue="a")
    healthy = ScaledJob("b", {}, SLOW_WORKER, queue="b")
    sim = simulate(failing, healthy, config=BACKOFF)
    # The failing ScaledJob keeps getting strikes, so the leader keeps writing its state.
    sim.send(failing, 1)
    sim.run(20)
    strikes = {
        "count": 7,
        "struckAt": FAR_FUTURE,
        "trialAt": FAR_FUTURE,
        "jobCreatedAt": FAR_FUTURE,
    }
    entry_of_b = {"uid": "ci/b", "generation": 1, "strikes": strikes}
    removal = {
        "namespace": "x",
        "job": "j",
        "jobUid": "u",
        "organization": "o",
        "pool": 1,
        "agent": 1,
        "since": FAR_FUTURE,
        "step": "disabling",
    }

    add_to_stored_state(sim, {"ci/b": entry_of_b}, [removal])
    sim.run(100)

    (conflict,) = log("stored state", forget=True)
    assert "HTTP 409" in conflict["problem"]
    state = msgspec.to_builtins(sim.stored())
    assert list(state["removals"]) == [removal]
    assert state["scaledJobs"]["ci/b"] == entry_of_b
    assert state["scaledJobs"]["ci/a"]["strikes"]["count"] > 1
    assert sim.report(healthy).strikes == 7


def test_a_leader_that_cannot_read_its_state_reports_that_and_keeps_scaling(simulate):
    def refuse_config_maps(method, path):
        if "configmaps" in path:
            raise KubeError(403, f"{method} {path}")
        return 0

    workers = ScaledJob("a", {}, SLOW_WORKER, queue="a")
    sim = simulate(workers)
    sim.api.delay = refuse_config_maps

    sim.send(workers, 2)
    sim.run(5)

    assert sim.unfinished_counts() == [2]
    assert "the ConfigMap scaler/keda-azure-scaler cannot be read" in sim.status().state_problem

    sim.api.delay = lambda *_: 0
    sim.run(30)

    assert sim.status().state_problem is None


@pytest.mark.parametrize("clock_ahead", [1000, -1000])
@pytest.mark.parametrize("knows_cluster_time", [True, False])
def test_a_leader_with_a_wrong_clock_deletes_no_job(simulate, clock_ahead, knows_cluster_time):
    def hide_cluster_time(_method, path):
        # The scaler learns the API server's time from the reply to this request.
        if path == "/version" and not knows_cluster_time:
            raise KubeError(0, path)
        return 0

    slow_agent = Program(node_seconds=(200, 200), register_seconds=(200, 200), helper=True)
    sim = simulate(ScaledJob("a", {"idleTimeoutSeconds": 30}, slow_agent), config=BACKOFF)
    sim.api.delay = hide_cluster_time
    build = sim.queue()
    sim.run(10)

    sim.restart(clock_ahead=clock_ahead)
    sim.run(450)

    assert sim.deletions == []
    assert build.result == "succeeded"
    if knows_cluster_time:
        # With the right time, the Job does not even appear to have timed out.
        assert sim.created_counts() == [1]
        assert sim.events("BackOff") == []
