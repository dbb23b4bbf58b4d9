"""The changes that the scaler makes in the cluster, apart from its Lease and its ConfigMaps.

The scaler deletes Jobs, posts warning events on ScaledJobs and labels the leader's pod. The watches
can lag behind the cluster, so this module also reads a Job directly, to check it before a deletion.
"""

from datetime import UTC, datetime
from http import HTTPStatus
from typing import NamedTuple

from scaler.cluster import wire
from scaler.cluster.job_records import job_record, job_with_pods
from scaler.cluster.kube import EVENTS, JOBS, PODS, KubeClient, KubeError
from scaler.cluster.pod_records import pod_record
from scaler.cluster.scaled_jobs import ScaledJobSpec
from scaler.plan.job import Job
from scaler.plan.scaled_job import Key

LEADER_LABEL = "keda-azure-scaler/holder"
"""Only the leader's pod has this label. The Service selects it, so KEDA's calls reach the leader.

The label's value is the name of the Lease. "Holder" is Kubernetes' word for the owner of a Lease.
"""

_IgnoredReply = wire.Wire
"""`kube.send` decodes the reply into the type that it is given. This type has no fields to fill."""


class LiveJob(NamedTuple):
    """A Job as the API server has it now, rather than as the watch last reported it."""

    job: Job
    resource_version: str
    """Pass this to `delete_job`, so that the Job is deleted only if it has not changed since."""


async def delete_job(
    kube: KubeClient, job: Key, uid: str, resource_version: str | None = None
) -> bool:
    """Delete the Job with this uid, and its pods.

    Return False if the Job is already gone, or if it has changed since `resource_version`.
    """
    preconditions = {"uid": uid, "resourceVersion": resource_version}
    body = {"propagationPolicy": "Background", "preconditions": preconditions}
    try:
        await kube.send("DELETE", JOBS.path(*job), _IgnoredReply, body)
    except KubeError as error:
        if error.status in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
            return False
        raise
    return True


async def job_exists(kube: KubeClient, job: Key, uid: str) -> bool:
    """Return whether the Job with this uid exists and is not being deleted."""
    current = await kube.get(JOBS.path(*job), wire.Object)
    if current is None or current.metadata.uid != uid:
        return False
    return current.metadata.deletion_timestamp is None


async def read_job_with_pods(kube: KubeClient, job: Key, uid: str, now: float) -> LiveJob | None:
    """Read the Job with this uid and its pods from the API server. Return None if it is gone."""
    current = await kube.get(JOBS.path(*job), wire.Job)
    if current is None or current.metadata.uid != uid:
        return None

    selector = {"labelSelector": f"job-name={job.name}"}
    page = await kube.send("GET", PODS.path(job.namespace), wire.Page[wire.Pod], params=selector)

    # This is a direct read and not a watch event, so the Job may have changed long before `now`. As
    # for a Job from a list, the record must use the times that Kubernetes has stored.
    record = job_record(current, previous=None, now=now, from_list=True)
    pods = [pod_record(pod) for pod in page.items]
    return LiveJob(job_with_pods(record, pods), current.metadata.resource_version)


async def post_warning(
    kube: KubeClient, scaled_job: ScaledJobSpec, reason: str, message: str, now: float
) -> None:
    """Create a Kubernetes event of type Warning about the ScaledJob."""
    namespace, name = scaled_job.key
    timestamp = datetime.fromtimestamp(int(now), UTC)
    event = {
        "metadata": {"generateName": f"{name}-"},
        "involvedObject": {
            "apiVersion": "keda.sh/v1alpha1",
            "kind": "ScaledJob",
            "namespace": namespace,
            "name": name,
            "uid": scaled_job.uid,
        },
        "type": "Warning",
        "reason": reason,
        "message": message,
        "source": {"component": "keda-azure-scaler"},
        "firstTimestamp": timestamp,
        "lastTimestamp": timestamp,
        "count": 1,
    }
    await kube.send("POST", EVENTS.path(namespace), _IgnoredReply, event)


async def label_leader(kube: KubeClient, pod: Key, lease: str) -> None:
    """Put the leader's label on this pod, and take it off every other pod.

    A leader that has died cannot remove its own label, so the next leader removes it.
    """
    selector = {"labelSelector": f"{LEADER_LABEL}={lease}"}
    page = await kube.send("GET", PODS.path(pod.namespace), wire.Page[wire.Object], params=selector)
    labelled_names = {labelled.metadata.name for labelled in page.items}

    if pod.name not in labelled_names:
        await _set_leader_label(kube, pod, lease)
    for name in labelled_names - {pod.name}:
        await _set_leader_label(kube, Key(pod.namespace, name), None)


async def _set_leader_label(kube: KubeClient, pod: Key, value: str | None) -> None:
    """Set the label on the pod, or remove the label if the value is None."""
    body = {"metadata": {"labels": {LEADER_LABEL: value}}}
    await kube.send("PATCH", PODS.path(*pod), _IgnoredReply, body)
