"""Finds the settings that can make a ScaledObject remove a busy agent.

A server without access to the ScaledObject's namespace cannot tell its calls from a ScaledJob's, and
must answer as for a ScaledJob. With some keys that answer is lower than the number of busy agents.
`check` sees the kind in the manifest, so it is the place to catch them.
"""

from collections.abc import Iterator

from matchers import Mode
from scaler.manifests.findings import Checked, Finding, warning

_WHEN = "on a server that does not watch this namespace"


def unsafe_keys(checked: Checked) -> Iterator[Finding]:
    """These are errors wherever the server runs, so that a change to the server cannot end builds."""
    where = checked.where
    rule = checked.trigger.source.rule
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


def unrecognised_agents(checked: Checked) -> Iterator[Finding]:
    """Without the cluster, a busy agent counts only if its build matches or its name is stated."""
    rule = checked.trigger.source.rule
    counts_every_running_build = rule.matcher.mode in (Mode.ANY, Mode.PARENT)
    if checked.scaled.is_job or counts_every_running_build or rule.is_our_agent:
        return
    yield warning(
        checked.where,
        f"agentNamePattern: is not set, so {_WHEN}, an agent is not counted while it runs a build "
        "that this trigger does not match; set it to a regular expression for the agents' names",
    )
