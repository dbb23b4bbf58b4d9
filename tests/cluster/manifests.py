"""Builds small pods and Jobs for the tests, as the JSON that the API server would send.

All times are seconds since 1970, so that the tests can use small numbers.
"""

from datetime import UTC, datetime

import msgspec

from scaler.cluster import wire
from scaler.cluster.job_records import job_record, job_with_pods
from scaler.cluster.pod_records import pod_record


def at(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


def pod(phase, *container_statuses, created=1, init_statuses=(), spec=None):
    return {
        "metadata": {"creationTimestamp": at(created)},
        "spec": spec or {},
        "status": {
            "phase": phase,
            "containerStatuses": container_statuses,
            "initContainerStatuses": init_statuses,
        },
    }


def record_of(pod_manifest):
    return pod_record(msgspec.convert(pod_manifest, wire.Pod))


def job_with(*pod_manifests, job_manifest=None):
    """Return a Job that appeared at second 1 and has these pods."""
    job = msgspec.convert(job_manifest or {}, wire.Job)
    record = job_record(job, previous=None, now=1, from_list=False)
    return job_with_pods(record, [record_of(manifest) for manifest in pod_manifests])
