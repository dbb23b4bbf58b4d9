"""KEDA's own arithmetic, as of 2.20: how many Jobs it creates for the answer of a trigger."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple


class Metric(NamedTuple):
    value: float
    active: bool
    target: float = 1


def new_jobs(
    metrics: Sequence[Metric],
    unfinished: int,
    minimum: int = 0,
    maximum: int | None = None,
    combine: str = "max",
    pending: int | None = None,
) -> int:
    """The Jobs that one poll creates. Given the `pending` ones, under the strategy `accurate`."""
    most = 100 if maximum is None else maximum if minimum > maximum else maximum - minimum
    minimum = minimum if maximum is None else min(minimum, maximum)
    if unfinished < minimum:
        return minimum - unfinished
    pairs = [
        (metric.value, min(metric.value / metric.target, most))
        for metric in metrics
        if metric.active
    ]
    if not pairs:
        return 0
    if combine in ("sum", "avg"):
        value, jobs = (
            sum(column) / (len(pairs) if combine == "avg" else 1)
            for column in zip(*pairs, strict=True)
        )
    else:
        value, jobs = min(pairs) if combine == "min" else max(pairs)
    wanted, running = math.ceil(min(jobs, most)), unfinished - minimum
    new = wanted - running
    if pending is not None:
        new = most - running if wanted + running - pending > most else wanted - pending
    return max(0, min(math.ceil(value), new))


def built_in_count(waiting: Sequence[Sequence[str]], metadata: Mapping[str, str]) -> int:
    """The metric of the built-in Pipelines trigger, which compares demands as plain text."""
    if not metadata.get("demands"):
        return len(waiting)
    own, count = metadata["demands"].split(","), 0
    for demands in waiting:
        asked = [demand for demand in demands if not demand.startswith("Agent.Version")]
        hits = sum(own.count(demand) for demand in asked)
        if metadata.get("requireAllDemands") == "true":
            count += hits == len(asked) == len(own)
        else:
            count += hits == len(
                own if metadata.get("requireAllDemandsAndIgnoreOthers") == "true" else asked
            )
    return count
