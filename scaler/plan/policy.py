"""Holds the administrator's rules from the config file, in the form that a plan uses.

A trigger's settings concern one ScaledJob, whereas these rules apply to all ScaledJobs. They cover
the budgets and their shares, the priorities, the backoff, and the limits on Azure's parallel jobs.
`scaler/config/` parses and validates them.
"""

from collections.abc import Iterator, Mapping
from typing import TypeAlias

from msgspec import Struct

Resources: TypeAlias = Mapping[str, int]
"""Amounts by resource name. They are in thousandths, so that 500m of CPU is the whole number 500."""

JOBS = "jobs"
"""The name of the resource that counts Jobs, of which every Job requests one."""
ONE = 1000
"""One whole unit of a resource, such as one CPU or one Job."""
START_DEADLINE_SECONDS = 300


class Share(Struct, frozen=True):
    """A named part of a budget. Shares form a tree, and the limit of the root is the whole budget."""

    path: str
    """The names from the root to this share, such as `root/dev`."""
    weight: int = 1
    limit: Resources = {}
    children: tuple["Share", ...] = ()

    def walk(self) -> Iterator["Share"]:
        """Yield this share and all shares below it, each parent before its children."""
        yield self
        for child in self.children:
            yield from child.walk()


class PriorityClass(Struct, frozen=True):
    """A priority in a budget, which rises while a ScaledJob waits for capacity."""

    base: int = 0
    step: int = 0
    every_seconds: int = 3600
    maximum: int | None = None

    def priority_after(self, wait: float) -> int:
        """Return the priority after a wait of this many seconds.

        With a base of 100 and a step of 10 every hour, the priority is 120 after 2.5 hours.
        """
        steps = int(max(wait, 0) // self.every_seconds)
        priority = self.base + self.step * steps
        if self.maximum is None:
            return priority
        return min(self.maximum, priority)


class BackoffSettings(Struct, frozen=True):
    """The `backoff` section of the config file."""

    pods_ready_timeout_seconds: int = 900
    """A Job that is pending for this long has failed."""
    base_seconds: int = 10
    """The period before the first retry. Each further strike doubles it, up to `max_seconds`."""
    max_seconds: int = 600
    limit_count: int | None = None
    """After this many strikes, no more Jobs are added until the spec changes or a Job starts."""
    restarts_wait: bool = True
    """Whether a strike restarts the ScaledJob's wait for its budget, and so resets its priority."""


class ParallelJobs(Struct, frozen=True):
    """How many builds an organization may run at once."""

    count: int
    start_ahead: int | None = None
    """How many Jobs to start for builds that have no parallel job yet. None means an estimate."""


_DEFAULT_BACKOFF = BackoffSettings()


class Policy(Struct, frozen=True):
    """The parts of the config file that a plan uses."""

    budgets: Mapping[str, Share] = {}
    """The root share of each budget, by name."""
    priority_classes: Mapping[str, PriorityClass] = {}
    backoff: BackoffSettings | None = None
    """None if the config file has no `backoff` section."""
    cluster_name: str | None = None
    organizations: Mapping[str, ParallelJobs] = {}
    """The Azure DevOps organizations whose parallel jobs are limited."""
    start_deadline_seconds: int | None = None

    def priority(self, name: str | None) -> PriorityClass:
        """Return the priority class with this name, or the default class for no name."""
        return self.priority_classes[name] if name else PriorityClass()

    @property
    def backoff_or_default(self) -> BackoffSettings:
        """Return the backoff settings. Jobs time out and agents back off even without the section."""
        return self.backoff or _DEFAULT_BACKOFF

    @property
    def start_deadline(self) -> int:
        """Return the seconds that work waits for one ScaledJob before the next counts it too."""
        default = min(START_DEADLINE_SECONDS, self.backoff_or_default.pods_ready_timeout_seconds)
        return self.start_deadline_seconds or default


def budget_of(share: str) -> str:
    """Return the name of the budget that a share belongs to: `root` for `root/dev`."""
    return share.partition("/")[0]
