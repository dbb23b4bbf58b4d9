"""What a Job requests, as the scheduler counts it."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache

from scaler.cluster import wire
from scaler.config.quantity import quantity
from scaler.plan.policy import JOBS, ONE, Resources


def pod_requests(spec: wire.PodSpec) -> Resources:
    """The containers with the sidecars, or the hungriest init step if that is more, plus overhead."""
    total: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for container in spec.init_containers:
        for name, amount in _requested(container.resources).items():
            if container.restart_policy == "Always":
                total[name] += amount
            else:
                peak[name] = max(peak[name], total[name] + amount)
    for container in spec.containers:
        total.update(_requested(container.resources))
    total |= peak
    if whole_pod := spec.resources:
        total = Counter({**_amounts(whole_pod.limits), **total, **_amounts(whole_pod.requests)})
    return _shared(frozenset((total + _amounts(spec.overhead)).items()))


def pods_at_once(spec: wire.JobSpec) -> int:
    parallelism = 1 if spec.parallelism is None else spec.parallelism
    # A ScaledJob may have numbers that Kubernetes refuses only in a Job.
    return max(0, parallelism if spec.completions is None else min(parallelism, spec.completions))


def job_size(pod: Resources, pods: int) -> Resources:
    return _shared(
        frozenset([(JOBS, ONE), *((name, amount * pods) for name, amount in pod.items())])
    )


def _requested(resources: wire.Requirements | None) -> Counter[str]:
    """A limit without a request is the request too."""
    if resources is None:
        return Counter()
    return _amounts({**(resources.limits or {}), **(resources.requests or {})})


def _amounts(listed: Mapping[str, str | float] | None) -> Counter[str]:
    amounts: Counter[str] = Counter()
    for name, text in (listed or {}).items():
        # Kubernetes refuses a Job with a bad quantity, so there is nothing to count.
        with suppress(ValueError):
            amounts[name] = quantity(str(text))
    return amounts


@lru_cache(maxsize=4096)
def _shared(amounts: frozenset[tuple[str, int]]) -> Resources:
    """Thousands of Jobs have a handful of sizes."""
    return dict(amounts)
