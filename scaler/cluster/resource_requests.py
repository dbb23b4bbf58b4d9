"""Works out which resources a Job requests, in the way that the Kubernetes scheduler counts them.

A budget limits the resources of several ScaledJobs together, so the scaler must know the size of
each Job. That is more than a sum over containers: init containers, sidecars, pod-level resources
and the pod's overhead each have a rule of their own.
"""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache

from scaler.cluster import wire
from scaler.config.quantity import quantity
from scaler.plan.policy import JOBS, ONE, Resources


def pod_requests(spec: wire.PodSpec) -> Resources:
    """Return the resources that the scheduler reserves for one pod.

    A pod needs enough for its containers and sidecars together, or for its largest init container
    if that is more. For example, containers of 1 and 0.5 CPU need 1.5 CPU, but with an init
    container of 3 CPU the pod needs 3. The pod's overhead comes on top.
    """
    sidecars: Counter[str] = Counter()
    init_peak: Counter[str] = Counter()
    for container in spec.init_containers:
        for resource, amount in _container_requests(container).items():
            if container.is_sidecar:
                sidecars[resource] += amount
            else:
                # An init container runs alongside the sidecars that are listed before it.
                init_peak[resource] = max(init_peak[resource], sidecars[resource] + amount)

    total = sidecars.copy()
    for container in spec.containers:
        total.update(_container_requests(container))
    # The union of two Counters takes the larger amount of each resource.
    total |= init_peak

    if spec.resources:
        # A pod-level request replaces the total of the containers. A pod-level limit counts only
        # for a resource that nothing requests.
        pod_limits = _parse_amounts(spec.resources.limits)
        pod_level_requests = _parse_amounts(spec.resources.requests)
        total = Counter({**pod_limits, **total, **pod_level_requests})

    total += _parse_amounts(spec.overhead)
    return _interned(frozenset(total.items()))


def pods_at_once(spec: wire.JobSpec) -> int:
    """Return how many pods the Job runs at the same time."""
    pod_count = 1 if spec.parallelism is None else spec.parallelism
    if spec.completions is not None:
        pod_count = min(pod_count, spec.completions)
    # Kubernetes refuses negative numbers in a Job, but not in a ScaledJob's template.
    return max(0, pod_count)


def job_size(requests_per_pod: Resources, pod_count: int) -> Resources:
    """Return what the Job takes from a budget: the requests of its pods, and one of `jobs`."""
    amounts = [(resource, amount * pod_count) for resource, amount in requests_per_pod.items()]
    return _interned(frozenset([(JOBS, ONE), *amounts]))


def _container_requests(container: wire.Container) -> Counter[str]:
    """Return the container's requests. As in Kubernetes, a missing request defaults to the limit."""
    if container.resources is None:
        return Counter()
    limits = container.resources.limits or {}
    requests = container.resources.requests or {}
    return _parse_amounts(limits | requests)


def _parse_amounts(quantities: Mapping[str, str | float] | None) -> Counter[str]:
    amounts: Counter[str] = Counter()
    for resource, text in (quantities or {}).items():
        # Kubernetes refuses a Job with a bad quantity, so there is nothing to count.
        with suppress(ValueError):
            amounts[resource] = quantity(str(text))
    return amounts


@lru_cache(maxsize=4096)
def _interned(amounts: frozenset[tuple[str, int]]) -> Resources:
    """Return the same dict for equal amounts. Thousands of Jobs have only a handful of sizes."""
    return dict(amounts)
