"""The administrator's rules for scarce capacity."""

from collections.abc import Iterator, Mapping
from typing import TypeAlias

from msgspec import Struct

Resources: TypeAlias = Mapping[str, int]
"""Amounts by resource name, in thousandths so that CPUs stay whole numbers."""

JOBS = "jobs"
ONE = 1000
START_DEADLINE_SECONDS = 300


class Share(Struct, frozen=True):
    """A node of a budget's tree. The root's limit is the budget itself."""

    path: str
    weight: int = 1
    limit: Resources = {}
    children: tuple["Share", ...] = ()

    def walk(self) -> Iterator["Share"]:
        yield self
        for child in self.children:
            yield from child.walk()


class PriorityClass(Struct, frozen=True):
    base: int = 0
    step: int = 0
    every_seconds: int = 3600
    maximum: int | None = None

    def after(self, wait: float) -> int:
        aged = self.base + self.step * int(max(wait, 0) // self.every_seconds)
        return aged if self.maximum is None else min(self.maximum, aged)


class BackoffSettings(Struct, frozen=True):
    pods_ready_timeout_seconds: int = 900
    base_seconds: int = 10
    max_seconds: int = 600
    limit_count: int | None = None
    restarts_wait: bool = True


class ParallelJobs(Struct, frozen=True):
    """How many builds an organization may run at once."""

    count: int
    start_ahead: int | None = None


_DEFAULT_PACE = BackoffSettings()


class Policy(Struct, frozen=True):
    budgets: Mapping[str, Share] = {}
    priority_classes: Mapping[str, PriorityClass] = {}
    backoff: BackoffSettings | None = None
    cluster_name: str | None = None
    organizations: Mapping[str, ParallelJobs] = {}
    start_deadline_seconds: int | None = None

    def priority(self, name: str | None) -> PriorityClass:
        return self.priority_classes[name] if name else PriorityClass()

    @property
    def backoff_or_default(self) -> BackoffSettings:
        """Jobs get stuck, and agents back off, even without the config file's section."""
        return self.backoff or _DEFAULT_PACE

    @property
    def start_deadline(self) -> int:
        """How long work waits for one ScaledJob before the next one counts it too."""
        default = min(START_DEADLINE_SECONDS, self.backoff_or_default.pods_ready_timeout_seconds)
        return self.start_deadline_seconds or default


def budget_of(share: str) -> str:
    return share.partition("/")[0]
