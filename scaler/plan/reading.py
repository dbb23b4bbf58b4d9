"""Describes what a pool or a queue held at one moment, in the form that a plan needs.

The clients in `scaler/sources/` turn Azure's replies into these records, so a plan treats builds
and messages alike wherever it can. Names that are compared, such as those of agents and hosts, are
case-folded. All times are in seconds since the Unix epoch.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple, Protocol, TypeAlias

from msgspec import Struct

from matchers import Demand, Needs

Requirements: TypeAlias = tuple[frozenset[Demand], str]
"""A build's demands and agent version. An agent that can run one such build can run all of them."""


def requirements_of(needs: Needs) -> Requirements:
    return needs.demands, needs.agent_version


class PoolId(NamedTuple):
    """Identifies an agent pool of Azure Pipelines."""

    organization: str
    number: int


class QueueId(NamedTuple):
    """Identifies what a Service Bus trigger counts. Triggers with equal ids share the messages."""

    host: str
    items: Hashable
    """Which queues or subscriptions of the Service Bus namespace are counted, and how."""
    trigger: Hashable | None
    """Makes the id unique for a trigger that has no `cost`, and so counts every item for itself."""


SourceId: TypeAlias = PoolId | QueueId


class Origin(NamedTuple):
    """Says which job of which pipeline run a build is. The ids are only compared with each other."""

    pipeline: str
    run: str
    job: str
    """The same in every run of the pipeline."""


class WaitingBuild(NamedTuple):
    """A build that has no agent yet. Waiting builds sort oldest first."""

    queued_at: float
    id: int
    name: str = ""
    """The names of the pipeline and the run."""
    public: bool = False
    """Whether the build belongs to a public project, and so needs no parallel job."""
    run_id: int = 0
    """The `buildId` in the URL of the pipeline run."""
    origin: Origin | None = None


class WaitingItems(Struct, frozen=True, gc=False):
    """Waiting items with equal needs. Messages need nothing, so a queue has one such record."""

    needs: Needs
    count: int
    builds: tuple[WaitingBuild, ...] = ()
    """The builds, oldest first. This is empty for messages."""


class RunningBuild(Struct, frozen=True, gc=False):
    """A build in progress."""

    id: int
    needs: Needs
    agent: str
    host: str = ""
    """The agent's `Agent.ComputerName`, if it was looked up."""
    queued_at: float = 0
    assigned_at: float = 0
    agent_id: int = 0
    agent_offline: bool = False
    name: str = ""
    public: bool = False
    run_id: int = 0
    origin: Origin | None = None


class FinishedBuild(Struct, frozen=True, gc=False):
    """A build that has ended. A build that was cancelled while it waited has no agent."""

    id: int
    needs: Needs
    queued_at: float
    finished_at: float
    assigned_at: float | None = None
    agent: str = ""
    origin: Origin | None = None


class Agent(Struct, frozen=True, gc=False):
    """An agent's registration in a pool."""

    id: int
    name: str
    host: str = ""
    online: bool = True
    enabled: bool = True
    busy: bool = False
    status_since: float | None = None
    """When the agent last went online or offline, if Azure says."""
    is_named_like_a_pod: bool = False
    """Whether the agent or its host has the name of a pod that the scaler watches."""


class Reading(Struct, frozen=True):
    """What one pool or queue held at one moment."""

    id: SourceId
    at: float
    """When the request was sent to Azure."""
    waiting: tuple[WaitingItems, ...] = ()
    running: tuple[RunningBuild, ...] = ()
    agents: tuple[Agent, ...] = ()
    """The online agents. They are listed only while some Job runs without a build."""
    agents_at: float | None = None
    """When the agents were listed. None if the list cannot prove that a Job has no agent."""
    name: str = ""
    notes: tuple[str, ...] = ()
    """Explanations for users of why any messages were not counted."""
    stale_because: str | None = None
    """The error, if this is an earlier reading that stands in for a failed one."""
    messages: int = 0
    """If the items are sessions, the number of messages in those sessions. Otherwise 0."""
    finished: tuple[FinishedBuild, ...] = ()
    """The latest finished builds, if a ScaledJob learns from the pool. The list is older than the rest
    of the reading and may be incomplete, so a build that is missing from the list proves nothing."""


class _NamedBuild(Protocol):
    @property
    def id(self) -> int: ...

    @property
    def name(self) -> str: ...


def build_label(build: _NamedBuild) -> str:
    """Return how messages to users name a build, such as `build 4181 (nightly #20260105.3)`."""
    return f"build {build.id} ({build.name})" if build.name else f"build {build.id}"


def build_ids(pool: Reading) -> set[int]:
    """Return the ids of the builds that wait or run."""
    waiting = {build.id for items in pool.waiting for build in items.builds}
    return waiting.union(build.id for build in pool.running)


def group_by_needs(builds: Iterable[tuple[Needs, WaitingBuild]]) -> tuple[WaitingItems, ...]:
    """Group the builds that have equal needs. The group with the oldest build comes first."""
    builds_by_needs: dict[Needs, list[WaitingBuild]] = defaultdict(list)
    for needs, build in builds:
        builds_by_needs[needs].append(build)
    groups = [
        WaitingItems(needs, len(group), tuple(sorted(group)))
        for needs, group in builds_by_needs.items()
    ]
    return tuple(sorted(groups, key=lambda items: items.builds[0]))


def queued(count: int) -> tuple[WaitingItems, ...]:
    """Return the waiting items of a queue that has this many messages."""
    if count == 0:
        return ()
    return (WaitingItems(Needs(), count),)
