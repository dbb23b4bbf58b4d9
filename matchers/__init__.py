"""Decides which kind of agent can take which Azure Pipelines build.

A build has demands, such as `docker` or `java -equals 21`, and a trigger says which capabilities
its agent has. A `Matcher` compares the two by Azure's rules, and a `MatcherIndex` does so for many
triggers at once. Parameters that are named `job` hold the needs of a build (which Azure calls a job
request), and have nothing to do with Kubernetes Jobs. The names in this package are public, and it
uses only the standard library.
"""

from matchers.demands import (
    Capability,
    Demand,
    EntryError,
    parse_agent_version,
    parse_capabilities,
    parse_demands,
)
from matchers.index import MatcherIndex
from matchers.rules import Fit, Matcher, Mode, Needs

__all__ = [
    "Capability",
    "Demand",
    "EntryError",
    "Fit",
    "Matcher",
    "MatcherIndex",
    "Mode",
    "Needs",
    "parse_agent_version",
    "parse_capabilities",
    "parse_demands",
]
