"""A pod's resource requests must add up as they do for the Kubernetes scheduler.

Otherwise a budget would admit more Jobs, or fewer, than its resources can hold.
"""

import msgspec
import pytest

from scaler.cluster import wire
from scaler.cluster.resource_requests import pod_requests


def container(cpu):
    return {"resources": {"requests": {"cpu": cpu}}}


def sidecar(cpu):
    return container(cpu) | {"restartPolicy": "Always"}


CASES = {
    "containers add up": (
        {"containers": [container("1"), container("500m"), {}]},
        1000 + 500,
    ),
    "a limit stands in for a missing request": (
        {"containers": [{"resources": {"limits": {"cpu": 2}}}]},
        2000,
    ),
    "the largest init container counts if it exceeds the containers": (
        {"containers": [container("1")], "initContainers": [container("3"), container("2")]},
        3000,
    ),
    "a sidecar adds to an init container that comes after it": (
        {"containers": [container("1")], "initContainers": [sidecar("1"), container("3")]},
        1000 + 3000,
    ),
    "a sidecar adds to the containers": (
        {"containers": [container("3")], "initContainers": [container("3"), sidecar("1")]},
        3000 + 1000,
    ),
    "a pod-level request replaces the containers, and overhead comes on top": (
        {
            "containers": [container("1")],
            "resources": {"requests": {"cpu": "2"}},
            "overhead": {"cpu": "250m"},
        },
        2000 + 250,
    ),
}


@pytest.mark.parametrize(("spec", "millicores"), CASES.values(), ids=CASES)
def test_requests_are_counted_as_the_scheduler_counts_them(spec, millicores):
    requests = pod_requests(msgspec.convert(spec, wire.PodSpec))

    assert requests == {"cpu": millicores}
