"""Decides which registrations `manageAgents` adds to a pool, and which it deletes.

Azure fails a build at once if no registered agent meets its demands, which is the normal state of a
pool that has scaled to zero. So each ScaledJob gets placeholders: offline agents with the
capabilities that its triggers state. Pods that are killed also leave their registrations behind,
and those are deleted once they have been offline for some time.
"""

import hashlib
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from typing import NamedTuple

from matchers import Capability, Matcher, Mode
from scaler.plan.evidence.job_agents import LONGEST_PREFIX, SUFFIX_CHARACTER, pod_name_pattern
from scaler.plan.reading import Agent
from scaler.plan.scaled_job import Key

OFFLINE_SECONDS = 600
"""How long the agent of a pod must have been offline before its registration is deleted."""
VERSION = "99.999.9"
"""The agent version of a placeholder. It is newer than any version that a task can demand."""


class Placeholder(NamedTuple):
    name: str
    capabilities: Mapping[str, str]


class PlaceholderNeeds(NamedTuple):
    """The registrations that one ScaledJob needs in one pool."""

    key: Key
    prefix: str
    """The names of all the ScaledJob's placeholders start with this, even those of earlier specs."""
    placeholders: tuple[Placeholder, ...]
    parents: tuple[str, ...]
    """The agents that triggers name as `parent`. Users register these, and the scaler does not."""


def placeholder_needs(
    key: Key, installation: str, matchers: Sequence[Matcher], *, windows: bool
) -> PlaceholderNeeds:
    """Return the placeholders and the parent agents that the triggers of a ScaledJob need."""
    # The names depend on the installation, so that two installations of the scaler which share a
    # pool do not delete each other's placeholders.
    owner_digest = _digest(f"{installation}/{key}")
    prefix = f"placeholder-{key.name[:30]}-{owner_digest}-"

    parents = []
    placeholders_by_name = {}
    for matcher in matchers:
        if matcher.mode is Mode.PARENT:
            parents.append(matcher.parent)
            continue
        # The name also depends on the capabilities, so triggers that state the same capabilities
        # share a placeholder, and changed capabilities give a new placeholder.
        capabilities = _capabilities(matcher, windows=windows)
        name = prefix + _digest(repr(sorted(capabilities.items())))
        placeholders_by_name[name] = Placeholder(name, capabilities)
    return PlaceholderNeeds(key, prefix, tuple(placeholders_by_name.values()), tuple(parents))


def _capabilities(matcher: Matcher, *, windows: bool) -> dict[str, str]:
    """Return the capabilities of the placeholder for one trigger."""
    # An agent has only one value for each name. Of several versions the highest is kept, because
    # it meets the most demands.
    values: dict[str, str] = {}
    for name, value in sorted(matcher.demands | matcher.capabilities):
        kept = Capability(name, values.get(name, ""))
        if not value or not kept.covers(Capability(name, value)):
            values[name] = value

    default_os = "Windows_NT" if windows else "Linux"
    agent_os = values.pop("agent.os", "") or default_os

    capabilities = {name: value or "present" for name, value in values.items()}
    capabilities["Agent.OS"] = agent_os
    capabilities["Agent.Version"] = VERSION
    return capabilities


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:6]


def missing(needs: PlaceholderNeeds, registered_names: Container[str]) -> list[Placeholder]:
    """Return the placeholders that the ScaledJob needs and the pool does not have."""
    return [
        placeholder
        for placeholder in needs.placeholders
        if placeholder.name not in registered_names
    ]


def outdated(needs: PlaceholderNeeds, agents: Iterable[Agent]) -> list[Agent]:
    """Return the placeholders that were registered for earlier specs of the ScaledJob."""
    needed_names = {placeholder.name for placeholder in needs.placeholders}
    return [
        agent
        for agent in agents
        if agent.name.startswith(needs.prefix) and agent.name not in needed_names
    ]


def dead(
    scaled_job_name: str, agents: Iterable[Agent], other_names: Collection[str], now: float
) -> list[Agent]:
    """Return the agents that are named like the ScaledJob's pods and have long had the same status.

    An agent whose name could also come from one of the ScaledJobs in `other_names` is left out.
    The caller must still ask `may_delete`, which checks among other things that an agent is offline.
    """
    # Kubernetes cuts so long a name short in the names of pods, which could then be anybody's.
    if len(scaled_job_name) >= LONGEST_PREFIX:
        return []

    pod_pattern = pod_name_pattern(scaled_job_name, SUFFIX_CHARACTER)
    other_pod_patterns = [
        pod_name_pattern(other_name)
        for other_name in other_names
        if other_name != scaled_job_name and other_name.startswith(scaled_job_name)
    ]

    dead_agents = []
    for agent in agents:
        if agent.status_since is None or now - agent.status_since < OFFLINE_SECONDS:
            continue
        if not pod_pattern.fullmatch(agent.name):
            continue
        if not any(pattern.fullmatch(agent.name) for pattern in other_pod_patterns):
            dead_agents.append(agent)
    return dead_agents


def may_delete(agent: Agent, parents: Container[str]) -> bool:
    """Return whether the agent is offline, has no build and no pod, and is no trigger's `parent`."""
    return not (agent.online or agent.busy or agent.is_named_like_a_pod or agent.name in parents)
