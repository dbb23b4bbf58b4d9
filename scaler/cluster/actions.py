"""The few things that the server changes in the cluster, apart from its Lease and its state."""

from datetime import UTC, datetime
from typing import NamedTuple

from scaler.cluster import wire
from scaler.cluster.kube import EVENTS, JOBS, PODS, Kube, KubeError
from scaler.cluster.records import ScaledJobSpec, job_record, pod_record, with_pods
from scaler.plan.job import Job
from scaler.plan.scaled_job import Key

HOLDER_LABEL = "keda-azure-scaler/holder"


class LiveJob(NamedTuple):
    job: Job
    resource_version: str


async def delete_job(kube: Kube, job: Key, uid: str, resource_version: str | None = None) -> bool:
    """Delete exactly this Job with its pods. Return False if it is gone, or has another version."""
    preconditions = {"uid": uid, "resourceVersion": resource_version}
    body = {"propagationPolicy": "Background", "preconditions": preconditions}
    try:
        await kube.send("DELETE", JOBS.path(*job), wire.Wire, body)
    except KubeError as error:
        if error.status not in (404, 409):
            raise
        return False
    return True


async def job_exists(kube: Kube, job: Key, uid: str) -> bool:
    found = await kube.get(JOBS.path(*job), wire.Object)
    return found is not None and found.metadata.uid == uid and not found.metadata.deletion_timestamp


async def live_job(kube: Kube, job: Key, uid: str, now: float) -> LiveJob | None:
    """The Job with its pods as they are now, and not as the watches last showed them."""
    found = await kube.get(JOBS.path(*job), wire.Job)
    if found is None or found.metadata.uid != uid:
        return None
    selector = {"labelSelector": f"job-name={job.name}"}
    page = await kube.send("GET", PODS.path(job.namespace), wire.Page[wire.Pod], params=selector)
    record = job_record(found, None, now, listed=True)
    pods = [pod_record(pod) for pod in page.items]
    return LiveJob(with_pods(record, pods), found.metadata.resource_version)


async def post_warning(
    kube: Kube, scaled_job: ScaledJobSpec, reason: str, message: str, now: float
) -> None:
    namespace, name = scaled_job.key
    at = datetime.fromtimestamp(int(now), UTC)
    subject = {
        "apiVersion": "keda.sh/v1alpha1",
        "kind": "ScaledJobSpec",
        "namespace": namespace,
        "name": name,
    }
    event = {
        "metadata": {"generateName": f"{name}-"},
        "involvedObject": subject | {"uid": scaled_job.uid},
        "type": "Warning",
        "reason": reason,
        "message": message,
        "source": {"component": "keda-azure-scaler"},
        "firstTimestamp": at,
        "lastTimestamp": at,
        "count": 1,
    }
    await kube.send("POST", EVENTS.path(namespace), wire.Wire, event)


async def label_leader(kube: Kube, pod: Key, lease: str) -> None:
    """Move the label that the Service selects to this pod. A dead holder cannot shed its own."""
    selector = {"labelSelector": f"{HOLDER_LABEL}={lease}"}
    page = await kube.send("GET", PODS.path(pod.namespace), wire.Page[wire.Object], params=selector)
    marked = {item.metadata.name for item in page.items}
    changes = ({} if pod.name in marked else {pod.name: lease}) | dict.fromkeys(marked - {pod.name})
    for name, value in changes.items():
        body = {"metadata": {"labels": {HOLDER_LABEL: value}}}
        await kube.send("PATCH", PODS.path(pod.namespace, name), wire.Wire, body)
