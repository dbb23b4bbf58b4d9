import msgspec
import pytest

from scaler.cluster import pod_reports, records, wire
from scaler.cluster.requests import pod_requests
from scaler.cluster.view import View
from scaler.plan.scaled_job import Key
from scaler.plan.states import Cause, trouble_of_pod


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


def job_with(*pods, job=None):
    record = records.job_record(msgspec.convert(job or {}, wire.Job), None, 1, listed=False)
    return records.with_pods(
        record, [records.pod_record(msgspec.convert(p, wire.Pod)) for p in pods]
    )


def with_init(*states, **spec):
    statuses = [{"name": "init", "state": state} for state in states]
    status = {"containerStatuses": [WAITING], "initContainerStatuses": statuses}
    return pod("Pending") | {"status": status, "spec": spec}


@pytest.mark.parametrize(
    ("pods", "cause"),
    [
        ([], Cause.NOT_STARTED),
        ([pod("Pending", WAITING)], Cause.NOT_STARTED),
        ([pod("Running", RUNNING | {"ready": False})], None),
        ([pod("Pending", RUNNING, WAITING)], Cause.NOT_STARTED),
        ([pod("Pending", WAITING, created=990)], Cause.PENDING),
        ([with_init({"terminated": {"finishedAt": at(990)}})], Cause.PENDING),
        ([pod("Pending") | {"spec": {"schedulingGates": [{"name": "kueue"}]}}], Cause.SUSPENDED),
        ([pod("Running", RUNNING | {"lastState": CRASH})], Cause.RESTARTING),
        ([pod("Failed", {"state": CRASH}), pod("Pending", WAITING, created=990)], Cause.RESTARTING),
    ],
)
def test_what_its_pods_say_of_a_job(pods, cause):
    assert trouble_of_pod(job_with(*pods), 900, 1000, ran_well=False) is cause


@pytest.mark.parametrize(
    ("given", "any_started", "in_init"),
    [
        (pod("Pending", WAITING), False, False),
        (pod("Pending", RUNNING, WAITING), True, False),
        (with_init(RUNNING["state"]), True, True),
        (with_init({"terminated": {}}), False, False),
        (
            with_init(
                RUNNING["state"], initContainers=[{"name": "init", "restartPolicy": "Always"}]
            ),
            True,
            False,
        ),
    ],
)
def test_any_container_that_runs_may_be_at_work(given, any_started, in_init):
    assert (job_with(given).any_started, job_with(given).in_init) == (any_started, in_init)


@pytest.mark.parametrize(
    ("spec", "hosts"),
    [
        ({}, ("windows-build-a",)),
        ({"hostname": "builder"}, ("builder",)),
        ({"hostNetwork": True, "nodeName": "node-1.example"}, ("node-1",)),
    ],
)
def test_the_other_host_names_of_a_pod(spec, hosts):
    assert job_with({"metadata": {"name": "windows-build-agents-x-y"}, "spec": spec}).hosts == hosts


def test_a_job_that_waits_only_for_its_pod_to_stop_is_ending():
    failing = {"status": {"conditions": [{"type": "FailureTarget", "status": "True"}]}}
    assert job_with(pod("Running", RUNNING), job=failing).ending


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


def test_what_could_hold_a_secret_is_left_out_of_kubernetes_words():
    message = 'GET "https://blobs.example/layer?sig=hunter2&se=1": 403'
    pulling = pod("Pending", {"state": {"waiting": {"reason": "ErrImagePull", "message": message}}})
    exited = pod("Failed", {"state": {"terminated": {"exitCode": 2, "message": "TOKEN=hunter2"}}})
    first, second = (records.pod_record(msgspec.convert(p, wire.Pod)) for p in (pulling, exited))
    assert first.obstacle.text == 'GET "https://blobs.example/layer?...": 403'
    assert second.end.text == "its container exited with code 2"


@pytest.mark.parametrize("state", ["state", "lastState"])
@pytest.mark.parametrize(
    ("agent", "text"),
    [
        ({"running": {}}, None),
        ({"terminated": {"exitCode": 1}}, 'its container "agent" exited with code 1'),
        ({"waiting": {}}, 'its container "init" was killed for lack of memory (exit code 137)'),
    ],
)
def test_a_native_sidecars_end_is_not_the_pods(state, agent, text):
    killed = {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}
    status = {
        "containerStatuses": [{"name": "agent", "state": agent}],
        "initContainerStatuses": [{"name": "init", state: killed}],
    }
    end = pod_reports.end(
        msgspec.convert({"metadata": {"name": "p"}, "spec": {}, "status": status}, wire.Pod)
    )
    assert (end and end.text) == text
