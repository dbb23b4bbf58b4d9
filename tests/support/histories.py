"""Shared steps for the tests of what a ScaledJob with `targetWaitSeconds` remembers.

The leader keeps a history of builds for each such ScaledJob, and saves the histories in a ConfigMap.
These functions read and replace both copies in a simulation, and make the API server refuse requests.
"""

from scaler.cluster.kube import KubeError
from tests.released import stored
from tests.simulation.workload import Program

MINUTE = 60
HOUR = 3600
DAY = 24 * HOUR

LEARNING_KEYS = {"targetWaitSeconds": 10, "maxWarmJobs": 10}
KEYS_WITH_TYPO = LEARNING_KEYS | {"maxWarmJobs": "1O"}
"""The letter O in place of a zero switches the learning off, but the trigger still works."""

SHORT_BUILDS = Program(work_seconds=(5, 5))
HISTORY_CONFIG_MAP = ("scaler", "keda-azure-scaler-history")


def history_in_memory(sim, scaled_job):
    return sim.scaler.leader.planner.histories().get(str(scaled_job.key))


def learnt_times(sim, scaled_job):
    """Return the queue times of the builds that the leader remembers for the ScaledJob."""
    history = history_in_memory(sim, scaled_job)
    return list(history.arrivals) if history else []


def queue_times(builds):
    """Return the builds' queue times in whole seconds, as a history holds them."""
    return [int(build.queued_at) for build in builds]


def queue_regularly(sim, seconds, every=MINUTE):
    """Let `seconds` pass while builds are queued at regular intervals, and return the builds."""
    builds = []
    for _ in range(seconds // every):
        builds.append(sim.queue())
        sim.run(every)
    return builds


def store_text(sim, text):
    """Replace the content of the history's ConfigMap."""
    namespace, name = HISTORY_CONFIG_MAP
    metadata = {"namespace": namespace, "name": name}
    sim.api.put("configmaps", {"metadata": metadata, "data": {"history.json": text}})


def store_histories(sim, histories):
    store_text(sim, stored.write_histories(histories))


def refuse_requests(sim, is_refused):
    """Make the API server answer 503 to each request for which `is_refused(method, path)` holds."""

    def refuse_or_accept(method, path):
        if is_refused(method, path):
            raise KubeError(503, path)
        return 0

    sim.api.delay = refuse_or_accept


def accept_requests(sim):
    refuse_requests(sim, lambda method, path: False)


def refuse_lease_requests(sim):
    refuse_requests(sim, lambda method, path: "/leases" in path)


def lose_the_lease(sim, seconds=10):
    """Keep the scaler from holding the Lease for so many seconds."""
    refuse_lease_requests(sim)
    sim.run(seconds)
    assert sim.scaler.leader.planner is None
    accept_requests(sim)
