import msgspec
import pytest

from scaler.cluster import records, wire
from scaler.cluster.requests import pod_requests
from scaler.cluster.view import View
from scaler.plan.fleet import Key, state_without_item
from scaler.plan.fleet import State as JobState


def cpu(amount, kind="requests", **more):
    return {"resources": {kind: {"cpu": amount}}, **more}


@pytest.mark.parametrize(
    ("spec", "millis"),
    [
        ({"containers": [cpu("1"), cpu("500m"), {}]}, 1500),
        ({"containers": [cpu(2, "limits")]}, 2000),
        ({"containers": [cpu("1")], "initContainers": [cpu("3"), cpu("2")]}, 3000),
        (
            {
                "containers": [cpu("1")],
                "initContainers": [cpu("1", restartPolicy="Always"), cpu("3")],
            },
            4000,
        ),
        (
            {
                "containers": [cpu("3")],
                "initContainers": [cpu("3"), cpu("1", restartPolicy="Always")],
            },
            4000,
        ),
        ({"containers": [cpu("1")], "overhead": {"cpu": "250m"}, **cpu("2")}, 2250),
    ],
)
def test_requests_are_counted_as_the_scheduler_does(spec, millis):
    assert pod_requests(msgspec.convert(spec, wire.PodSpec)) == {"cpu": millis}


def at(seconds):
    return f"1970-01-01T00:{seconds // 60:02}:{seconds % 60:02}Z"


def pod(phase, *containers, created=1):
    return {
        "metadata": {"creationTimestamp": at(created)},
        "status": {"phase": phase, "containerStatuses": containers},
    }


WAITING = {"state": {"waiting": {"reason": "ImagePullBackOff"}}}
RUNNING = {"state": {"running": {"startedAt": at(10)}}}
CRASH = {"terminated": {"startedAt": at(5), "finishedAt": at(6), "exitCode": 1}}


@pytest.mark.parametrize(
    ("pods", "state", "timed_out"),
    [
        ([], JobState.STUCK, True),
        ([pod("Pending", WAITING)], JobState.STUCK, True),
        ([pod("Running", RUNNING | {"ready": False})], JobState.IDLE, False),
        ([pod("Pending", RUNNING, WAITING)], JobState.STUCK, True),
        ([pod("Pending", WAITING, created=990)], JobState.STARTING, False),
        ([pod("Running", WAITING | {"lastState": CRASH})], JobState.STUCK, False),
        ([pod("Running", RUNNING | {"lastState": CRASH})], JobState.IDLE, False),
        (
            [pod("Failed", {"state": CRASH}), pod("Pending", WAITING, created=990)],
            JobState.STUCK,
            False,
        ),
        ([pod("Succeeded")], JobState.IDLE, False),
    ],
)
def test_what_its_pods_say_of_a_job(pods, state, timed_out):
    record = records.job_record(wire.Job(), None, 1)
    job = records.with_pods(
        record, [records.pod_record(msgspec.convert(each, wire.Pod)) for each in pods]
    )
    assert state_without_item(job, 1000, 20, 900) is state
    assert (job.pending_since == 1) is timed_out


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, (0, 100)),
        ({"minReplicaCount": 2}, (2, 102)),
        ({"minReplicaCount": 5, "maxReplicaCount": 3}, (3, 3)),
    ],
)
def test_replica_counts_follow_keda(given, expected):
    scaled = records.scaled_job(msgspec.convert({"spec": given}, wire.Scaled))
    assert (scaled.minimum, scaled.maximum) == expected


def test_a_pod_with_one_running_container_counts_as_started_for_deletion():
    assert records.pod_record(
        msgspec.convert(pod("Pending", RUNNING, WAITING), wire.Pod)
    ).any_started


def test_a_slow_init_container_that_fails_is_no_good_start():
    slow = {"state": {"terminated": CRASH["terminated"] | {"finishedAt": at(500)}}}
    failed = {"status": {"phase": "Failed", "initContainerStatuses": [slow]}}
    assert records.pod_record(msgspec.convert(failed, wire.Pod)).crash.ran == 0


def test_a_job_whose_pod_was_evicted_gets_the_full_time_for_the_next(clock):
    view, key = View(clock), Key("ci", "a-1")
    view.put_job(key, wire.Job(metadata=wire.Meta(name="a-1", labels=wire.Labels(scaled_job="a"))))
    owned = wire.Meta(name="p", owner_references=(wire.Owner(kind="Job", name="a-1"),))
    view.put_pod(Key("ci", "p"), wire.Pod(metadata=owned, status=wire.PodStatus(phase="Running")))
    clock.time += 5000
    view.put_pod(Key("ci", "p"), None)
    assert view.jobs(Key("ci", "a")).unfinished[0].pending_since == clock.now()
