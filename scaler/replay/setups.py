"""Describes what a replay runs the builds on.

A replay compares several setups, and prints one row for each. A setup is the ScaledJobs of one pool,
scaled either by this scaler or by KEDA's built-in trigger. Everything here is plain text and numbers,
because each setup is sent to a process of its own.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from scaler.config.fields import parse_whole_number
from scaler.config.keys import canonical_key


class _SpecField(NamedTuple):
    attribute: str
    """The attribute of `ReplayedScaledJob` that holds the value."""
    lowest_value: int


SPEC_FIELDS = {
    "minReplicaCount": _SpecField("minimum", lowest_value=0),
    "maxReplicaCount": _SpecField("maximum", lowest_value=0),
    "pollingInterval": _SpecField("interval", lowest_value=1),
}
"""The fields of a ScaledJob's spec that a replay uses, and that `--try` can set."""


@dataclass(frozen=True)
class ReplayedScaledJob:
    """The settings of one ScaledJob, which runs one kind of agent."""

    name: str
    triggers: tuple[Mapping[str, str], ...]
    """The metadata of each Azure Pipelines trigger."""
    minimum: int = 0
    maximum: int | None = None
    interval: int = 30
    """`pollingInterval`, in seconds."""
    strategy: str = "default"
    """The name of the `scalingStrategy`. It applies only with the built-in trigger."""
    has_built_in_trigger: bool = False
    """Whether the manifest still uses KEDA's own trigger."""
    scaled_object_minimum: int | None = None
    """Set if the manifest is a ScaledObject, to its `minReplicaCount`."""
    price: float | None = None
    """What one Job costs for an hour."""
    changed_keys: tuple[tuple[str, str], ...] = ()
    """The keys and values by which this differs from the manifest, once that is migrated."""

    def with_keys(self, keys: Mapping[str, str]) -> "ReplayedScaledJob":
        """Return a copy with these keys set: fields of the spec there, and others in every trigger.

        Raise ValueError if a field of the spec gets a value that it cannot have.
        """
        spec_changes: dict[str, Any] = {}
        for key, field in SPEC_FIELDS.items():
            if key in keys:
                spec_changes[field.attribute] = parse_whole_number(keys[key], field.lowest_value)

        trigger_changes = {key: value for key, value in keys.items() if key not in SPEC_FIELDS}
        triggers = tuple(
            _with_proper_keys(metadata) | trigger_changes for metadata in self.triggers
        )
        return replace(self, triggers=triggers, changed_keys=tuple(keys.items()), **spec_changes)


@dataclass(frozen=True)
class Setup:
    """What one row of a replay runs on."""

    name: str
    scaled_jobs: tuple[ReplayedScaledJob, ...]
    trigger: Literal["ours", "built-in"] = "ours"
    """Whether this scaler or KEDA's built-in trigger scales the ScaledJobs."""


@dataclass(frozen=True)
class Assumptions:
    """The assumptions that all rows of a replay share."""

    start_seconds: float = 60
    """The time from the creation of a Job until its agent is online."""
    learn_days: float = 0
    """The first days are replayed but left out of the figures, so that a forecast has time to learn."""
    reuse_agents: bool = False
    """Whether an agent stays for further builds, or exits after its first."""


def _with_proper_keys(metadata: Mapping[str, str]) -> dict[str, str]:
    """Spell each known key as the docs do, so that one key cannot appear in two spellings."""
    return {canonical_key(key) or key: value for key, value in metadata.items()}
