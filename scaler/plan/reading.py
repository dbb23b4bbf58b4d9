"""A reading of a pool or a queue, in the form that decisions need. Names are in folded case."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple, TypeAlias

from msgspec import Struct

from matchers import Demand, Needs

Requirements: TypeAlias = tuple[frozenset[Demand], str]
"""A build's demands and agent version. An agent that can run one such build can run them all."""


def requirements_of(needs: Needs) -> Requirements:
    return needs.demands, needs.agent_version


class PoolId(NamedTuple):
    organization: str
    number: int


class QueueId(NamedTuple):
    host: str
    items: Hashable
    """Which entities of that namespace are counted, and how."""
    trigger: Hashable | None
    """Set for a trigger that states no `cost`, and so counts every item for itself."""


SourceId: TypeAlias = PoolId | QueueId


class WaitingBuild(NamedTuple):
    """A build without an agent. These sort oldest first."""

    queued_at: float
    id: int
    name: str = ""
    """Its pipeline and run."""
    public: bool = False
    """It is of a public project, and needs no parallel job."""
    run_id: int = 0
    """The `buildId` in the URL of its run."""


class WaitingItems(Struct, frozen=True, gc=False):
    """Waiting items with equal needs. A queue's items are one class, which needs nothing."""

    needs: Needs
    count: int
    builds: tuple[WaitingBuild, ...] = ()
    """Oldest first."""


class RunningBuild(Struct, frozen=True, gc=False):
    """A build in progress."""

    id: int
    needs: Needs
    agent: str
    host: str = ""
    """The agent's `Agent.ComputerName`, where it was looked up."""
    queued_at: float = 0
    assigned_at: float = 0
    agent_id: int = 0
    agent_offline: bool = False
    name: str = ""
    public: bool = False
    run_id: int = 0


class FinishedBuild(Struct, frozen=True, gc=False):
    """A build that has ended. One that was cancelled while it waited never had an agent."""

    id: int
    needs: Needs
    queued_at: float
    finished_at: float
    assigned_at: float | None = None
    agent: str = ""


class Agent(Struct, frozen=True, gc=False):
    id: int
    name: str
    host: str = ""
    online: bool = True
    enabled: bool = True
    busy: bool = False
    status_since: float | None = None
    """When it last went online or offline, if Azure says."""
    of_a_pod: bool = False
    """It or its host has the name of some pod of the cluster view."""


class Reading(Struct, frozen=True):
    id: SourceId
    at: float
    """When it was asked for."""
    waiting: tuple[WaitingItems, ...] = ()
    running: tuple[RunningBuild, ...] = ()
    agents: tuple[Agent, ...] = ()
    """Those that are online. They are listed only while some Job runs without a build."""
    agents_at: float | None = None
    """When they were listed. None unless a Job that has none of them is sure to have no agent."""
    name: str = ""
    notes: tuple[str, ...] = ()
    """Why any messages were left out."""
    stale_because: str | None = None
    messages: int = 0
    """Where the items are sessions, the messages in them."""
    finished: tuple[FinishedBuild, ...] = ()
    """The latest finished builds, in pools that learn. The list is older than the rest of the
    reading and may be incomplete, so a build that is missing from it proves nothing."""


def build_label(build: WaitingBuild | RunningBuild) -> str:
    return f"build {build.id} ({build.name})" if build.name else f"build {build.id}"


def build_ids(pool: Reading) -> set[int]:
    """Return the ids of the builds that wait or run."""
    waiting = {build.id for items in pool.waiting for build in items.builds}
    return waiting.union(build.id for build in pool.running)


def classify(builds: Iterable[tuple[Needs, WaitingBuild]]) -> tuple[WaitingItems, ...]:
    """Group like builds. The class with the oldest build comes first."""
    groups: dict[Needs, list[WaitingBuild]] = defaultdict(list)
    for needs, build in builds:
        groups[needs].append(build)
    classes = [
        WaitingItems(needs, len(group), tuple(sorted(group))) for needs, group in groups.items()
    ]
    return tuple(sorted(classes, key=lambda items: items.builds[0]))


def queued(count: int) -> tuple[WaitingItems, ...]:
    return (WaitingItems(Needs(), count),) if count else ()
