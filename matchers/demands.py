"""Parses the demands of builds and the capabilities of agents, and compares them as Azure does.

A build's demand has one of three forms: `docker`, `java -equals 21` or `sdk -gtVersion 8.0`.

A trigger's `demands` key, despite its name, describes the trigger's agent: `demands: docker` says
"this agent can run builds that demand docker". So its entries are parsed as capabilities, like those
of the `capabilities` key. Both keys accept the three forms above, and also `java=21`.

Azure ignores case, so the parsers case-fold names and values, and all other code compares them with
`==`.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

_EQUALS = "-equals"
# Despite its name, Azure's -gtVersion means "this version or a later one".
_AT_LEAST = "-gtversion"

# Azure adds a demand such as `Agent.Version -gtVersion 2.163.1` to nearly every build. It refers to
# the version of the agent program, which a trigger does not state. Matching therefore ignores this
# demand, or hardly any build would match.
_AGENT_VERSION = "agent.version"

_VERSION = re.compile(r"[0-9]{1,18}(\.[0-9]{1,18})*")

# A trigger's entries are separated by commas. One of these characters in a name shows that the user
# wrote the list in another way, such as `go;helm` or `["go", "helm"]`.
_WRONG_LIST_PUNCTUATION = frozenset(";|[]{}\"'")


class Demand(NamedTuple):
    """Something that a build requires. A demand such as `docker` has no operator and no value."""

    name: str
    operator: str = ""
    value: str = ""

    def __str__(self) -> str:
        operator = "-gtVersion" if self.operator == _AT_LEAST else self.operator
        return f"{self.name} {operator} {self.value}".strip()


class Capability(NamedTuple):
    """Something that an agent has. The value is empty if the trigger gives only a name."""

    name: str
    value: str = ""

    def __str__(self) -> str:
        return f"{self.name}={self.value}" if self.value else self.name

    def satisfies(self, demand: Demand) -> bool:
        """Return whether this capability meets the demand. An unknown operator is never met."""
        if self.name != demand.name:
            return False
        if demand.operator == _EQUALS:
            return self.value == demand.value
        if demand.operator == _AT_LEAST:
            version = _parse_version(self.value)
            minimum = _parse_version(demand.value)
            return version is not None and minimum is not None and version >= minimum
        return not demand.operator

    def covers(self, other: "Capability") -> bool:
        """Return whether this capability has the name of `other`, and its value or a later version.

        This compares two capabilities, such as what an agent really has and what its trigger claims.
        `satisfies` compares a capability with a build's demand. If `other` has no value, any will do.

        For example, `sdk=9` covers `sdk`, `sdk=9` and `sdk=8`, but not `sdk=10`.
        """
        if not other.value:
            return self.satisfies(Demand(other.name))
        same_value = Demand(other.name, _EQUALS, other.value)
        same_or_later_version = Demand(other.name, _AT_LEAST, other.value)
        return self.satisfies(same_value) or self.satisfies(same_or_later_version)


class EntryError(ValueError):
    """An entry in a trigger's `demands` or `capabilities` is malformed."""

    def __init__(self, entry: str) -> None:
        super().__init__(entry)
        self.entry = entry


def parse_demands(lines: Iterable[str]) -> frozenset[Demand]:
    """Parse a build's demands as Azure sends them, leaving out `Agent.Version`.

    A demand with an unknown operator is kept, and no capability satisfies it.
    """
    demands = []
    for line in lines:
        words = line.strip().casefold().split(maxsplit=2)
        if words and words[0] != _AGENT_VERSION:
            demands.append(Demand(*words))
    return frozenset(demands)


def parse_agent_version(lines: Iterable[str]) -> str:
    """Return the `Agent.Version` that a build demands, or "" if it demands none.

    The result is never compared as a version. It only tells builds apart, because Azure may refuse an
    agent for one build and accept it for another whose other demands are the same. If a build demands
    several versions, they are sorted as text and joined with commas.
    """
    versions = []
    for line in lines:
        words = line.casefold().split()
        if words and words[0] == _AGENT_VERSION:
            versions.append(words[-1])
    return ",".join(sorted(versions))


def parse_capabilities(entries: Iterable[str]) -> frozenset[Capability]:
    """Parse the entries of a trigger's `demands` or `capabilities`, leaving out `Agent.Version`.

    Raise EntryError for the first malformed entry.
    """
    capabilities = []
    for entry in entries:
        capability = _parse_capability(entry)
        # Without this check, `go;helm` would pass for one name that no build demands, and the
        # trigger would silently start nothing.
        if not _WRONG_LIST_PUNCTUATION.isdisjoint(capability.name):
            raise EntryError(entry)
        if capability.name != _AGENT_VERSION:
            capabilities.append(capability)
    return frozenset(capabilities)


def _parse_capability(entry: str) -> Capability:
    text = entry.strip().casefold()

    words = text.split(maxsplit=2)
    if len(words) == 3:
        name, operator, value = words
        if operator == _EQUALS:
            return Capability(name, value)
        if operator == _AT_LEAST and _parse_version(value) is not None:
            return Capability(name, value)

    # The remaining forms are NAME and NAME=VALUE.
    name, equals_sign, value = text.partition("=")
    name = name.strip()
    value = value.strip()
    if len(name.split()) != 1:
        raise EntryError(entry)
    if equals_sign and (not value or value.startswith("=")):
        raise EntryError(entry)
    return Capability(name, value)


def _parse_version(text: str) -> tuple[int, ...] | None:
    """Return a version as numbers that can be compared, or None if the text is not a version.

    A suffix and trailing zeros are dropped, so "8.1", "8.1.0" and "8.1-preview" all give (8, 1).
    """
    without_suffix = text.partition("-")[0]
    if not _VERSION.fullmatch(without_suffix):
        return None
    parts = [int(part) for part in without_suffix.split(".")]
    while parts and parts[-1] == 0:
        parts.pop()
    return tuple(parts)


def without_agent_version(demands: Iterable[str]) -> tuple[str, ...]:
    """Return a build's demands as they are written, less the one for `Agent.Version`."""
    prefix = f"{_AGENT_VERSION} "
    return tuple(demand for demand in demands if not demand.casefold().startswith(prefix))
