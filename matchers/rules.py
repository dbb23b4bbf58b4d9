"""The rules that say whether a trigger's agent is meant for a job, and how sure that is."""

from dataclasses import dataclass
from enum import IntEnum, StrEnum
from functools import cached_property
from typing import NamedTuple

from matchers.demands import Capability, Demand


class Mode(StrEnum):
    SUBSET = "subset"
    ALL = "all"
    EXACT = "exact"
    PARENT = "parent"
    ANY = "any"


class Fit(IntEnum):
    NONE = 0
    GUESS = 1
    """The trigger matches, but nothing shows that its agent can run the job."""
    KNOWN = 2


class Needs(NamedTuple):
    """All that matching knows of a job. Jobs with equal needs are interchangeable."""

    demands: frozenset[Demand] = frozenset()
    agents: frozenset[str] = frozenset()
    """The registered agents that Azure lists as able, in folded case."""
    any_agent: bool = False
    agent_version: str = ""
    """The `Agent.Version` that the job demands. Matching ignores it, but Azure does not."""


@dataclass(frozen=True)
class Matcher:
    """What one trigger says about its agent."""

    mode: Mode = Mode.ANY
    demands: frozenset[Capability] = frozenset()
    capabilities: frozenset[Capability] = frozenset()
    parent: str = ""

    @cached_property
    def has(self) -> dict[str, list[Capability]]:
        """Everything that the agent has, by name."""
        by_name: dict[str, list[Capability]] = {}
        for entry in self.demands | self.capabilities:
            by_name.setdefault(entry.name, []).append(entry)
        return by_name

    def fit(self, job: Needs) -> Fit:
        if self.mode is Mode.PARENT:
            return Fit.KNOWN if job.any_agent or self.parent in job.agents else Fit.NONE
        if self.mode in (Mode.ALL, Mode.EXACT) and self._unasked(job):
            return Fit.NONE
        for demand in job.demands:
            if not self._meets(demand):
                return Fit.GUESS if self.mode in (Mode.ALL, Mode.ANY) else Fit.NONE
        return Fit.KNOWN

    def could_match_running(self, job: Needs) -> bool:
        """Azure drops the list of able agents from a running job, so `parent` cannot refuse one."""
        return self.mode is Mode.PARENT or self.fit(job) is not Fit.NONE

    def unmet(self, job: Needs) -> list[Demand]:
        """The job's demands that the agent does not satisfy."""
        return sorted(demand for demand in job.demands if not self._meets(demand))

    def refusal(self, job: Needs) -> str | None:
        """Why the job does not match, or None when it does."""
        if self.fit(job):
            return None
        if self.mode is Mode.PARENT:
            return f'Azure does not list the agent "{self.parent}" for it'
        if self.mode is not Mode.ALL and (unmet := self.unmet(job)):
            return f'it demands "{unmet[0]}"'
        return f'it does not demand "{min(self._unasked(job))}"'

    def _meets(self, demand: Demand) -> bool:
        entries = self.has.get(demand.name)
        return entries is not None and any(entry.satisfies(demand) for entry in entries)

    def _unasked(self, job: Needs) -> list[Capability]:
        return [entry for entry in self.demands if not any(map(entry.satisfies, job.demands))]
