"""Which registrations `manageAgents` adds to a pool, and which it deletes."""

import hashlib
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from typing import NamedTuple

from matchers import Capability, Matcher, Mode
from scaler.plan.evidence.job_agents import LONGEST_PREFIX, SUFFIX_LETTER, pods_of
from scaler.plan.reading import Agent
from scaler.plan.scaled_job import Key

DEAD_SECONDS = 600
VERSION = "99.999.9"
"""Newer than any that a task demands."""


class Placeholder(NamedTuple):
    name: str
    capabilities: Mapping[str, str]


class PlaceholderNeeds(NamedTuple):
    """What one ScaledJob needs of one pool."""

    key: Key
    prefix: str
    """Of the names of its placeholders, old ones included."""
    placeholders: tuple[Placeholder, ...]
    parents: tuple[str, ...]


def placeholder_needs(
    key: Key, installation: str, matchers: Sequence[Matcher], *, windows: bool
) -> PlaceholderNeeds:
    """Each installation names its placeholders apart, so that none deletes what another needs."""
    prefix = f"placeholder-{key.name[:30]}-{_digest(f'{installation}/{key}')}-"
    placeholders = {}
    for matcher in matchers:
        if matcher.mode is not Mode.PARENT:
            has = _capabilities(matcher, windows=windows)
            name = prefix + _digest(repr(sorted(has.items())))
            placeholders[name] = Placeholder(name, has)
    parents = tuple(matcher.parent for matcher in matchers if matcher.mode is Mode.PARENT)
    return PlaceholderNeeds(key, prefix, tuple(placeholders.values()), parents)


def _capabilities(matcher: Matcher, *, windows: bool) -> dict[str, str]:
    values: dict[str, str] = {}
    for name, value in sorted(matcher.demands | matcher.capabilities):
        # An agent has one value for a name. Of several versions, the highest meets the most demands.
        if not Capability(name, values.get(name, "")).covers(Capability(name, value)) or not value:
            values[name] = value
    system = values.pop("agent.os", "") or ("Windows_NT" if windows else "Linux")
    stated = {name: value or "present" for name, value in values.items()}
    return {**stated, "Agent.OS": system, "Agent.Version": VERSION}


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:6]


def missing(upkeep: PlaceholderNeeds, names: Container[str]) -> list[Placeholder]:
    return [each for each in upkeep.placeholders if each.name not in names]


def outdated(upkeep: PlaceholderNeeds, agents: Iterable[Agent]) -> list[Agent]:
    """The placeholders of its earlier specs."""
    wanted = {each.name for each in upkeep.placeholders}
    return [a for a in agents if a.name.startswith(upkeep.prefix) and a.name not in wanted]


def dead(
    name: str, agents: Iterable[Agent], other_names: Collection[str], now: float
) -> list[Agent]:
    """Those that are named like this ScaledJob's pods and no other's, and have long been offline."""
    if len(name) >= LONGEST_PREFIX:
        return []
    own = pods_of(name, SUFFIX_LETTER)
    longer = [pods_of(other) for other in other_names if other != name and other.startswith(name)]
    return [
        agent
        for agent in agents
        if agent.status_since is not None and now - agent.status_since >= DEAD_SECONDS
        if own.fullmatch(agent.name) and not any(pods.fullmatch(agent.name) for pods in longer)
    ]


def may_delete(agent: Agent, parents: Container[str]) -> bool:
    return not (agent.online or agent.busy or agent.of_a_pod or agent.name in parents)
