"""Decides whether a trigger matches a build, and whether its agent is sure to be able to run it.

Most modes depend on two questions. The agent *can run* a build if the trigger's `demands` and
`capabilities` together satisfy every demand of the build. The build *asks for* the agent if the
build demands every entry of the trigger's `demands`. For example, an agent with `demands: go,helm`
can run a build that demands only `go`, but that build does not ask for the agent.
"""

from dataclasses import dataclass
from enum import IntEnum, StrEnum
from functools import cached_property
from typing import NamedTuple

from matchers.demands import Capability, Demand


class Mode(StrEnum):
    """The rule by which a trigger chooses its builds."""

    SUBSET = "subset"
    """Match the builds that the agent can run."""
    ALL = "all"
    """Match the builds that ask for the agent, whatever else they demand."""
    EXACT = "exact"
    """Match the builds that ask for the agent and that the agent can run."""
    PARENT = "parent"
    """Match the builds that, according to Azure, the registered agent named `parent` can run."""
    ANY = "any"
    """Match every build."""


class Fit(IntEnum):
    """How well a trigger matches a build. Only NONE is false in a condition."""

    NONE = 0
    """The trigger does not match the build."""
    GUESS = 1
    """The trigger matches, but nothing shows that its agent can run the build."""
    KNOWN = 2
    """The trigger matches, and its agent can run the build."""


class Needs(NamedTuple):
    """What a build requires of an agent. For matching, builds with equal needs are the same."""

    demands: frozenset[Demand] = frozenset()
    agents: frozenset[str] = frozenset()
    """The case-folded names of the registered agents that Azure says can run the build."""
    any_agent: bool = False
    """Azure says that every agent in the pool can run the build."""
    agent_version: str = ""
    """The `Agent.Version` that the build demands. Matching ignores it, but Azure does not."""


@dataclass(frozen=True)
class Matcher:
    """What a trigger says about its agent, and the rule by which the trigger chooses builds."""

    mode: Mode = Mode.ANY
    demands: frozenset[Capability] = frozenset()
    """What the agent has, and what a build must demand in the modes ALL and EXACT."""
    capabilities: frozenset[Capability] = frozenset()
    """What else the agent has. A build may demand these, but does not have to."""
    parent: str = ""
    """The case-folded name of a registered agent, for the mode PARENT."""

    @cached_property
    def has(self) -> dict[str, list[Capability]]:
        """Return the entries of both `demands` and `capabilities`, grouped by name."""
        by_name: dict[str, list[Capability]] = {}
        for capability in self.demands | self.capabilities:
            by_name.setdefault(capability.name, []).append(capability)
        return by_name

    def fit(self, job: Needs) -> Fit:
        """Return how well this trigger matches a waiting build."""
        if self.mode is Mode.PARENT:
            parent_can_run_it = job.any_agent or self.parent in job.agents
            return Fit.KNOWN if parent_can_run_it else Fit.NONE
        if self.mode in (Mode.ALL, Mode.EXACT) and self._not_demanded_by(job):
            return Fit.NONE
        for demand in job.demands:
            if not self._satisfies(demand):
                return Fit.GUESS if self.mode in (Mode.ALL, Mode.ANY) else Fit.NONE
        return Fit.KNOWN

    def could_match_running(self, job: Needs) -> bool:
        """Return whether a build that is already running could belong to this trigger.

        Once a build runs, Azure stops listing the agents that can run it. A trigger with `parent`
        therefore cannot rule out any running build.
        """
        return self.mode is Mode.PARENT or self.fit(job) is not Fit.NONE

    def unmet(self, job: Needs) -> list[Demand]:
        """Return the build's demands that the agent does not satisfy, in sorted order."""
        return sorted(demand for demand in job.demands if not self._satisfies(demand))

    def refusal(self, job: Needs) -> str | None:
        """Return why the build does not match, or None if it matches.

        The text is meant to follow a mention of the build, which the text calls "it".
        """
        if self.fit(job) is not Fit.NONE:
            return None
        if self.mode is Mode.PARENT:
            return f'Azure does not list the agent "{self.parent}" for it'
        if self.mode is not Mode.ALL:
            unmet_demands = self.unmet(job)
            if unmet_demands:
                return f'it demands "{unmet_demands[0]}"'
        return f'it does not demand "{min(self._not_demanded_by(job))}"'

    def _satisfies(self, demand: Demand) -> bool:
        capabilities = self.has.get(demand.name)
        if capabilities is None:
            return False
        return any(capability.satisfies(demand) for capability in capabilities)

    def _not_demanded_by(self, needs: Needs) -> list[Capability]:
        """Return the entries of the trigger's `demands` that satisfy none of the build's demands."""
        return [
            capability
            for capability in self.demands
            if not any(capability.satisfies(demand) for demand in needs.demands)
        ]
