"""What the scaler concludes about a Job from the status of its pods.

These facts decide whether a Job counts as starting, running or stuck, and whether it may be at work
and so must not be deleted.
"""

import pytest

from scaler.cluster import wire
from scaler.cluster.view import ClusterView
from scaler.plan.scaled_job import Key
from scaler.plan.states import Cause, why_pod_is_not_running
from tests.cluster.manifests import at, job_with, pod, record_of

NOW = 1000
START_TIMEOUT = 900
JUST_NOW = NOW - 10

WAITING = {"state": {"waiting": {"reason": "ImagePullBackOff"}}}
RUNNING = {"state": {"running": {"startedAt": at(10)}}}
CRASHED_STATE = {"terminated": {"startedAt": at(5), "finishedAt": at(6), "exitCode": 1}}


def pod_with_init_container(state, spec=None):
    """Return a pod whose main container waits, and whose init container is in this state."""
    return pod("Pending", WAITING, init_statuses=[{"name": "init", "state": state}], spec=spec)


# Unless a case says otherwise, the Job and its pods were created at second 1, so their time to
# start is over.
CAUSES = {
    "no pod": ([], Cause.NOT_STARTED),
    "a container that still waits": ([pod("Pending", WAITING)], Cause.NOT_STARTED),
    "a container that runs but is not ready": ([pod("Running", RUNNING | {"ready": False})], None),
    "one of two containers still waits": ([pod("Pending", RUNNING, WAITING)], Cause.NOT_STARTED),
    "a new pod": ([pod("Pending", WAITING, created=JUST_NOW)], Cause.PENDING),
    "an init container that has just succeeded": (
        [pod_with_init_container({"terminated": {"finishedAt": at(JUST_NOW)}})],
        Cause.PENDING,
    ),
    "a scheduling gate": (
        [pod("Pending", spec={"schedulingGates": [{"name": "kueue"}]})],
        Cause.SUSPENDED,
    ),
    "a container that runs again after a crash": (
        [pod("Running", RUNNING | {"lastState": CRASHED_STATE})],
        Cause.RESTARTING,
    ),
    "a new pod that replaces a failed pod": (
        [pod("Failed", {"state": CRASHED_STATE}), pod("Pending", WAITING, created=JUST_NOW)],
        Cause.RESTARTING,
    ),
}


@pytest.mark.parametrize(("pods", "expected_cause"), CAUSES.values(), ids=CAUSES)
def test_the_pods_show_why_a_job_is_not_running(pods, expected_cause):
    job = job_with(*pods)

    cause = why_pod_is_not_running(job, START_TIMEOUT, NOW, ran_well=False)

    assert cause is expected_cause


SIDECAR_SPEC = {"initContainers": [{"name": "init", "restartPolicy": "Always"}]}
RUNNING_CONTAINERS = {
    "no container runs": (pod("Pending", WAITING), False, False),
    "one of two containers runs": (pod("Pending", RUNNING, WAITING), True, False),
    "an init container runs": (pod_with_init_container(RUNNING["state"]), True, True),
    "an init container has finished": (pod_with_init_container({"terminated": {}}), False, False),
    "a sidecar runs": (pod_with_init_container(RUNNING["state"], SIDECAR_SPEC), True, False),
}


@pytest.mark.parametrize(
    ("manifest", "any_started", "in_init"), RUNNING_CONTAINERS.values(), ids=RUNNING_CONTAINERS
)
def test_any_running_container_counts_as_started(manifest, any_started, in_init):
    job = job_with(manifest)

    assert job.any_started == any_started
    assert job.in_init == in_init


HOST_NAMES = {
    "the pod's name as Windows cuts it": ({}, "windows-build-a"),
    "the hostname in the spec": ({"hostname": "builder"}, "builder"),
    "the node on the host network": ({"hostNetwork": True, "nodeName": "node-1.example"}, "node-1"),
}


@pytest.mark.parametrize(("spec", "host_name"), HOST_NAMES.values(), ids=HOST_NAMES)
def test_a_job_lists_the_other_host_names_of_its_pod(spec, host_name):
    job = job_with({"metadata": {"name": "windows-build-agents-x-y"}, "spec": spec})

    assert job.hosts == (host_name,)


def test_a_job_that_waits_only_for_its_pod_to_stop_is_ending():
    about_to_fail = {"status": {"conditions": [{"type": "FailureTarget", "status": "True"}]}}

    job = job_with(pod("Running", RUNNING), job_manifest=about_to_fail)

    assert job.ending


def test_the_time_that_a_failed_init_container_ran_does_not_count_as_running():
    slow_failure = {"terminated": {"startedAt": at(5), "finishedAt": at(500), "exitCode": 1}}

    record = record_of(pod("Failed", init_statuses=[{"state": slow_failure}]))

    assert record.crash.ran_seconds == 0


def test_a_job_whose_pod_was_evicted_gets_the_full_time_to_start_the_next(clock):
    view = ClusterView(clock)
    job_metadata = wire.ObjectMeta(name="agents-1", labels=wire.Labels(scaled_job="agents"))
    view.put_job(Key("ci", "agents-1"), wire.Job(metadata=job_metadata))
    owner = wire.OwnerReference(kind="Job", name="agents-1")
    running_pod = wire.Pod(
        metadata=wire.ObjectMeta(name="pod", owner_references=(owner,)),
        status=wire.PodStatus(phase="Running"),
    )
    view.put_pod(Key("ci", "pod"), running_pod)

    clock.time += 5000
    view.put_pod(Key("ci", "pod"), None)

    job = view.jobs(Key("ci", "agents")).unfinished[0]
    assert job.pending_since == clock.now()
