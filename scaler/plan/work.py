"""The work that Azure reports, in the form that decisions need."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct

from matchers import Needs


class Waiting(NamedTuple):
    """A pipeline job without an agent. These sort oldest first."""

    queued_at: float
    id: int


class JobClass(Struct, frozen=True, gc=False):
    """Waiting pipeline jobs with equal needs, oldest first."""

    needs: Needs
    jobs: tuple[Waiting, ...]


class Running(Struct, frozen=True, gc=False):
    """A pipeline job in progress. Names are in folded case."""

    id: int
    needs: Needs
    agent: str
    host: str = ""
    """The agent's `Agent.ComputerName`, where it was looked up."""
    queued_at: float = 0
    assigned_at: float = 0


class PoolId(NamedTuple):
    organization: str
    number: int


class Pool(Struct, frozen=True):
    """The unfinished jobs of an agent pool."""

    id: PoolId
    name: str
    waiting: tuple[JobClass, ...] = ()
    running: tuple[Running, ...] = ()


class Messages(Struct, frozen=True):
    """The messages that a Service Bus trigger counts, and why any were left out."""

    count: int
    notes: tuple[str, ...] = ()


def classify(jobs: Iterable[tuple[Needs, Waiting]]) -> tuple[JobClass, ...]:
    """Group like jobs. The class with the oldest job comes first."""
    groups: dict[Needs, list[Waiting]] = defaultdict(list)
    for needs, job in jobs:
        groups[needs].append(job)
    classes = [JobClass(needs, tuple(sorted(group))) for needs, group in groups.items()]
    return tuple(sorted(classes, key=lambda job_class: job_class.jobs[0]))
