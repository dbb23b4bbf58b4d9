"""This module finds the settings that can make a ScaledObject remove a busy agent.

A server without access to the ScaledObject's namespace cannot tell its calls from a ScaledJob's, and
must answer as for a ScaledJob. With some keys that answer is lower than the number of busy agents.
`check` sees the kind in the manifest, so `check` is the place to catch those keys.
"""

from collections.abc import Hashable, Iterator, Sequence

from matchers import Mode
from scaler.config import yaml_text
from scaler.config.keys import signature
from scaler.manifests.findings import Finding, ParsedTrigger
from scaler.manifests.objects import child

_IF_NOT_WATCHED = "on a server that does not watch this namespace"


def check_unsafe_keys(parsed: ParsedTrigger) -> Iterator[Finding]:
    """Yield an error for each key that can take a ScaledObject below its number of busy pods.

    The keys are errors even if the server watches the namespace, so that a later change to the
    server cannot end builds.
    """
    settings = parsed.trigger.source.settings
    if parsed.trigger.minimum > 0:
        yield Finding.error(
            parsed.where,
            f"minReplicaCount: is subtracted from the replicas {_IF_NOT_WATCHED}, which ends busy "
            "pods; remove this key, and use the ScaledObject's spec.minReplicaCount",
        )

    # The remaining keys exist only for Azure Pipelines.
    if settings.workers:
        return
    if settings.load.threshold > 0:
        yield Finding.error(
            parsed.where,
            "activationTargetPipelinesQueueLength: lets KEDA scale to zero while agents are busy, "
            f"{_IF_NOT_WATCHED}; remove this key, or use a ScaledJob",
        )
    if settings.load.items_per_job > 1:
        yield Finding.error(
            parsed.where,
            "targetPipelinesQueueLength: gives fewer replicas than there are busy agents "
            f"{_IF_NOT_WATCHED}; remove this key, or use a ScaledJob",
        )


def check_name_clashes(parsed_triggers: Sequence[ParsedTrigger]) -> Iterator[Finding]:
    """Yield an error for each trigger of a ScaledObject that the server would take for a ScaledJob's."""
    scaled_job_calls = {
        _call_identity(parsed) for parsed in parsed_triggers if parsed.owner.is_scaled_job
    }
    for parsed in parsed_triggers:
        if not parsed.owner.is_scaled_job and _call_identity(parsed) in scaled_job_calls:
            yield Finding.error(
                parsed.where,
                "a ScaledJob has the same name and trigger, so this ScaledObject would get the "
                "ScaledJob's metric and could lose its busy pods; give the ScaledJob another name",
            )


def _call_identity(parsed: ParsedTrigger) -> Hashable:
    """Return all that a call from KEDA says about its sender: a namespace, a name and metadata."""
    tree = yaml_text.plain(child(parsed.node, "metadata") or parsed.node)
    metadata = {key: str(value) for key, value in tree.items()}
    return parsed.owner.stated_namespace, parsed.owner.name, signature(metadata)


def check_agent_name_pattern(parsed: ParsedTrigger) -> Iterator[Finding]:
    """Yield a warning if the server may overlook a busy agent of a ScaledObject.

    Without access to the cluster, the server counts a busy agent only if the agent's build matches
    the trigger or the agent's name matches `agentNamePattern`.
    """
    settings = parsed.trigger.source.settings
    counts_every_running_build = settings.matcher.mode in (Mode.ANY, Mode.PARENT)
    if parsed.owner.is_scaled_job or counts_every_running_build or settings.is_our_agent:
        return
    yield Finding.warning(
        parsed.where,
        f"agentNamePattern: is not set, so {_IF_NOT_WATCHED}, an agent is not counted while it runs "
        "a build that this trigger does not match; set it to a regular expression for the agents' names",
    )
