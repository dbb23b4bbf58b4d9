"""Azure's demand grammar: what a job demands, what an agent has, and when one meets the other.

Names and values are folded to one case when parsed, so everything else compares them plainly.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

_EQUALS = "-equals"
_AT_LEAST = "-gtversion"
# Nearly every job demands it, and a trigger does not say which version its agent has.
_IGNORED = "agent.version"
_VERSION = re.compile(r"[0-9]{1,18}(\.[0-9]{1,18})*")


class Demand(NamedTuple):
    """One demand of a job. The operator is empty for a bare name."""

    name: str
    operator: str = ""
    value: str = ""

    def __str__(self) -> str:
        operator = "-gtVersion" if self.operator == _AT_LEAST else self.operator
        return f"{self.name} {operator} {self.value}".strip()


class Capability(NamedTuple):
    """One thing that an agent has. The value is empty when the trigger gives none."""

    name: str
    value: str = ""

    def __str__(self) -> str:
        return f"{self.name}={self.value}" if self.value else self.name

    def satisfies(self, demand: Demand) -> bool:
        if self.name != demand.name:
            return False
        if demand.operator == _EQUALS:
            return self.value == demand.value
        if demand.operator == _AT_LEAST:
            has, needs = _version(self.value), _version(demand.value)
            return has is not None and needs is not None and has >= needs
        return not demand.operator

    def covers(self, other: "Capability") -> bool:
        """Whether an agent with this is at least as able as one with the other."""
        operators = (_EQUALS, _AT_LEAST) if other.value else ("",)
        return any(
            self.satisfies(Demand(other.name, operator, other.value)) for operator in operators
        )


class EntryError(ValueError):
    """An entry of a list that is outside the grammar."""

    def __init__(self, entry: str) -> None:
        super().__init__(entry)
        self.entry = entry


def parse_demands(lines: Iterable[str]) -> frozenset[Demand]:
    """Read a job's demands as Azure sends them. Nothing satisfies an unknown operator."""
    demands = (Demand(*line.strip().casefold().split(maxsplit=2)) for line in lines if line.strip())
    return frozenset(demand for demand in demands if demand.name != _IGNORED)


def parse_agent_version(lines: Iterable[str]) -> str:
    """Return the versions that a job demands of the agent, which `parse_demands` leaves out."""
    words = (line.casefold().split() for line in lines)
    return ",".join(sorted(demand[-1] for demand in words if demand[:1] == [_IGNORED]))


def parse_capabilities(entries: Iterable[str]) -> frozenset[Capability]:
    """Read the entries of a trigger's `demands` or `capabilities`."""
    return frozenset(has for has in map(_capability, entries) if has.name != _IGNORED)


def _capability(entry: str) -> Capability:
    text = entry.strip().casefold()
    match text.split(maxsplit=2):
        case [name, operator, value] if operator == _EQUALS:
            return _named(entry, name, value)
        case [name, operator, value] if operator == _AT_LEAST and _version(value) is not None:
            return _named(entry, name, value)
    name, sign, value = (part.strip() for part in text.partition("="))
    if len(name.split()) != 1 or (sign and (not value or value.startswith("="))):
        raise EntryError(entry)
    return _named(entry, name, value)


def _named(entry: str, name: str, value: str) -> Capability:
    """Another list syntax would pass for a name that no job demands, and start nothing."""
    if not set(name).isdisjoint(";|[]{}\"'"):
        raise EntryError(entry)
    return Capability(name, value)


def _version(text: str) -> tuple[int, ...] | None:
    number = text.partition("-")[0]
    if not _VERSION.fullmatch(number):
        return None
    parts = [int(part) for part in number.split(".")]
    while parts and parts[-1] == 0:
        parts.pop()
    return tuple(parts)
