"""Which agent may take which pipeline job, by Azure's rules for demands."""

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
