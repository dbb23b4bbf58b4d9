"""This module warns where the agents of a ScaledJob would not each get a name of their own.

These findings are not errors, because an image may add a suffix to the name that it is given, or
make up a name by itself.
"""

from collections.abc import Iterator

import yaml

from scaler.manifests.agent_name import (
    NAME_VARIABLE,
    USE_THE_POD_NAME,
    may_avoid_the_host_name,
    source_of_shared_name,
)
from scaler.manifests.objects import KedaObject, child, items_at, text_at

_OS_LABELS = ("kubernetes.io/os", "beta.kubernetes.io/os")
_WINDOWS_HOST_NAME_LENGTH = 15
_SUFFIXES_OF_A_POD_NAME = "-xxxxx-xxxxx"


def agent_name_warnings(scaled_job: KedaObject, agent: yaml.Node) -> Iterator[str]:
    """Yield a warning if pods share the agent's name, or if Windows will cut it."""
    if text_at(scaled_job.node, "spec", "maxReplicaCount") == "1":
        return

    source = source_of_shared_name(scaled_job.pod_spec, agent)
    if source:
        yield (
            f"{source}: gives several pods the same agent name, and a pool holds one agent for each "
            f"name, so only one agent can work unless the image adds a suffix; {USE_THE_POD_NAME}"
        )
    elif _runs_on_windows(scaled_job.pod_spec) and not may_avoid_the_host_name(agent):
        yield from _cut_name_warnings(scaled_job.name)


def _runs_on_windows(pod: yaml.Node | None) -> bool:
    systems = [text_at(pod, "os", "name")]
    systems += [text_at(pod, "nodeSelector", label) for label in _OS_LABELS]

    affinity = child(pod, "affinity", "nodeAffinity")
    required = child(affinity, "requiredDuringSchedulingIgnoredDuringExecution")
    for term in items_at(required, "nodeSelectorTerms"):
        for expression in items_at(term, "matchExpressions"):
            if text_at(expression, "key") in _OS_LABELS and text_at(expression, "operator") == "In":
                systems += [text_at(value) for value in items_at(expression, "values")]
    return "windows" in systems


def _cut_name_warnings(scaled_job_name: str) -> Iterator[str]:
    pod_name = scaled_job_name + _SUFFIXES_OF_A_POD_NAME
    if len(pod_name) <= _WINDOWS_HOST_NAME_LENGTH:
        return

    random_part_is_lost = len(f"{scaled_job_name}-") >= _WINDOWS_HOST_NAME_LENGTH
    if random_part_is_lost:
        effect = "every agent gets the same name and only one can work"
    else:
        effect = "agents can get the same name"
    yield (
        f"{NAME_VARIABLE}: is not set, and Windows cuts the default name to "
        f'{_WINDOWS_HOST_NAME_LENGTH} characters ("{pod_name[:_WINDOWS_HOST_NAME_LENGTH]}"), '
        f"so {effect}; {USE_THE_POD_NAME}"
    )
