"""Finds the settings that can make a ScaledObject remove a busy agent.

A server without access to the ScaledObject's namespace cannot tell its calls from a ScaledJob's, and
must answer as for a ScaledJob. With some keys that answer is lower than the number of busy agents.
`check` sees the kind in the manifest, so it is the place to catch them.
"""

from collections.abc import Iterator, Sequence

from matchers import Mode
from scaler.config import yaml_text
from scaler.config.keys import signature
from scaler.manifests.findings import Checked, Finding, warning
from scaler.manifests.objects import child

_WHEN = "on a server that does not watch this namespace"


def unsafe_keys(checked: Checked) -> Iterator[Finding]:
    """These are errors wherever the server runs, so that a change to the server cannot end builds."""
    where = checked.where
    rule = checked.trigger.source.settings
    if checked.trigger.minimum > 0:
        yield Finding(
            where,
            f"minReplicaCount: is subtracted from the replicas {_WHEN}, which ends busy pods; "
            "remove this key, and use the ScaledObject's spec.minReplicaCount",
        )
    if rule.workers:
        return

    if rule.load.threshold > 0:
        yield Finding(
            where,
            "activationTargetPipelinesQueueLength: lets KEDA scale to zero while agents are busy, "
            f"{_WHEN}; remove this key, or use a ScaledJob",
        )
    if rule.load.items_per_job > 1:
        yield Finding(
            where,
            f"targetPipelinesQueueLength: gives fewer replicas than there are busy agents {_WHEN}; "
            "remove this key, or use a ScaledJob",
        )


def taken_for_scaled_jobs(checked: Sequence[Checked]) -> Iterator[Finding]:
    """A call has only a namespace, a name and metadata, so the server cannot tell such twins apart."""

    def identity(entry: Checked) -> object:
        metadata = yaml_text.plain(child(entry.node, "metadata") or entry.node)
        keys = (
            {key: str(value) for key, value in metadata.items()}
            if isinstance(metadata, dict)
            else {}
        )
        return entry.scaled.stated_namespace, entry.scaled.name, signature(keys)

    of_scaled_jobs = {identity(entry) for entry in checked if entry.scaled.is_job}
    for entry in checked:
        if not entry.scaled.is_job and identity(entry) in of_scaled_jobs:
            yield Finding(
                entry.where,
                "a ScaledJob has the same name and trigger, so this ScaledObject would get that "
                "one's metric and could lose its busy pods; give the ScaledJob another name",
            )


def unrecognised_agents(checked: Checked) -> Iterator[Finding]:
    """Without the cluster, a busy agent counts only if its build matches or its name is stated."""
    rule = checked.trigger.source.settings
    counts_every_running_build = rule.matcher.mode in (Mode.ANY, Mode.PARENT)
    if checked.scaled.is_job or counts_every_running_build or rule.is_our_agent:
        return
    yield warning(
        checked.where,
        f"agentNamePattern: is not set, so {_WHEN}, an agent is not counted while it runs a build "
        "that this trigger does not match; set it to a regular expression for the agents' names",
    )
