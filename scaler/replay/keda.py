"""Reproduces the arithmetic of KEDA 2.20, so that a replay, the demo and the tests can run without KEDA.

`new_jobs` says how many Jobs KEDA creates for the answers of a ScaledJob's triggers. `built_in_count`
says what KEDA's own `azure-pipelines` trigger would answer. Both follow KEDA even where its result is
surprising, because their purpose is to show what KEDA really does.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

_DEFAULT_MAX_REPLICA_COUNT = 100


class Metric(NamedTuple):
    """The answer of one trigger."""

    value: float
    active: bool
    """KEDA ignores the value of a trigger that is not active."""
    target: float = 1
    """How much of the value one Job handles. A value of 10 with a target of 2 asks for 5 Jobs."""


class _Request(NamedTuple):
    """What one trigger asks for, or all triggers together. These sort by their value."""

    value: float
    jobs: float


def new_jobs(
    metrics: Sequence[Metric],
    unfinished: int,
    minimum: int = 0,
    maximum: int | None = None,
    combine: str = "max",
    pending: int | None = None,
) -> int:
    """Return how many Jobs KEDA creates in one poll of a ScaledJob that has `unfinished` Jobs.

    The triggers ask for Jobs on top of `minReplicaCount`. With a minimum of 2, a value of 5 and 3
    unfinished Jobs, KEDA creates 2 + 5 - 3 = 4 Jobs.

    `combine` is the ScaledJob's `multipleScalersCalculation`. Pass `pending`, the number of Jobs that
    have not started yet, to get the scaling strategy `accurate` in place of the default one.
    """
    max_above_minimum = _max_jobs_above_minimum(minimum, maximum)
    if maximum is not None:
        minimum = min(minimum, maximum)

    # A poll that has to restore the minimum does nothing else.
    if unfinished < minimum:
        return minimum - unfinished

    requests = [
        _Request(metric.value, jobs=min(metric.value / metric.target, max_above_minimum))
        for metric in metrics
        if metric.active
    ]
    if not requests:
        return 0

    request = _combine_requests(requests, combine)
    wanted = math.ceil(min(request.jobs, max_above_minimum))
    above_minimum = unfinished - minimum
    if pending is None:
        to_create = wanted - above_minimum
    elif wanted + above_minimum - pending > max_above_minimum:
        to_create = max_above_minimum - above_minimum
    else:
        # `accurate` assumes that the value leaves out the items of Jobs that have started.
        to_create = wanted - pending

    # One poll never creates more Jobs than the value.
    return max(0, min(math.ceil(request.value), to_create))


def built_in_count(waiting: Sequence[Sequence[str]], metadata: Mapping[str, str]) -> int:
    """Return the value of KEDA's own `azure-pipelines` trigger, given each waiting build's demands."""
    if not metadata.get("demands"):
        return len(waiting)
    return sum(_built_in_matches(build_demands, metadata) for build_demands in waiting)


def _max_jobs_above_minimum(minimum: int, maximum: int | None) -> int:
    if maximum is None:
        return _DEFAULT_MAX_REPLICA_COUNT
    if minimum > maximum:
        return maximum
    return maximum - minimum


def _combine_requests(requests: Sequence[_Request], calculation: str) -> _Request:
    if calculation == "min":
        return min(requests)
    if calculation not in ("sum", "avg"):
        return max(requests)

    total_value = sum(request.value for request in requests)
    total_jobs = sum(request.jobs for request in requests)
    if calculation == "avg":
        return _Request(total_value / len(requests), total_jobs / len(requests))
    return _Request(total_value, total_jobs)


def _built_in_matches(build_demands: Sequence[str], metadata: Mapping[str, str]) -> bool:
    """Compare demands as KEDA does: as plain text, in which case and spaces matter."""
    trigger_demands = metadata["demands"].split(",")
    demands = [demand for demand in build_demands if not demand.startswith("Agent.Version")]
    matches = sum(trigger_demands.count(demand) for demand in demands)

    if metadata.get("requireAllDemands") == "true":
        return matches == len(demands) == len(trigger_demands)
    if metadata.get("requireAllDemandsAndIgnoreOthers") == "true":
        return matches == len(trigger_demands)
    return matches == len(demands)
