"""This module warns where the agents of a ScaledJob would not each get a name of their own.

A pool holds one agent for each name, so an agent that registers under a taken name either fails or
replaces the other agent. These findings are not errors, because an image may add a suffix to the
name that it is given, or make up a name by itself.
"""

import re
from collections.abc import Iterator

import yaml

from scaler.manifests.objects import KedaObject, child, items_at, text_at
from scaler.manifests.pods import command_line

_NAME_VARIABLE = "AZP_AGENT_NAME"
_USE_THE_POD_NAME = f"give {_NAME_VARIABLE} valueFrom: {{fieldRef: {{fieldPath: metadata.name}}}}"
_FIELDS_THAT_PODS_SHARE = ("", "metadata.namespace", "spec.serviceAccountName")
_REFERENCE_TO_VARIABLE = re.compile(r"\$\(([\w.-]+)\)")
_WINDOWS_HOST_NAME_LENGTH = 15
_SUFFIXES_OF_A_POD_NAME = "-xxxxx-xxxxx"


def agent_name_warnings(scaled_job: KedaObject, agent: yaml.Node) -> Iterator[str]:
    """Yield a warning if the agent's name is fixed, or if Windows will cut it."""
    has_one_agent = text_at(scaled_job.node, "spec", "maxReplicaCount") == "1"
    command_sets_name = f"{_NAME_VARIABLE}=" in command_line(agent)
    if has_one_agent or command_sets_name:
        return

    pod_variables = _variables_that_differ_by_pod(agent)
    if _sets_name(agent) and _NAME_VARIABLE not in pod_variables:
        yield (
            f"{_NAME_VARIABLE}: is the same in every pod, and a pool holds one agent for each name, "
            f"so only one agent can work unless the image adds a suffix; {_USE_THE_POD_NAME}"
        )
    # A start script may pass any variable on as the name, so each one that differs will do.
    elif _runs_on_windows(scaled_job.pod_spec) and not pod_variables:
        yield from _cut_name_warnings(scaled_job.name)


def _sets_name(agent: yaml.Node) -> bool:
    return any(
        text_at(variable, "name") == _NAME_VARIABLE
        and (text_at(variable, "value") or child(variable, "valueFrom"))
        for variable in items_at(agent, "env")
    )


def _variables_that_differ_by_pod(container: yaml.Node) -> set[str]:
    """Return the variables that hold a field such as the pod's name, directly or through `$(NAME)`.

    Kubernetes expands `$(NAME)` only if NAME comes earlier in the list, so one pass is enough.
    """
    names: set[str] = set()
    for variable in items_at(container, "env"):
        field = text_at(variable, "valueFrom", "fieldRef", "fieldPath")
        references = _REFERENCE_TO_VARIABLE.findall(text_at(variable, "value"))
        if field not in _FIELDS_THAT_PODS_SHARE or not names.isdisjoint(references):
            names.add(text_at(variable, "name"))
    return names


def _runs_on_windows(pod: yaml.Node | None) -> bool:
    return "windows" in (
        text_at(pod, "os", "name"),
        text_at(pod, "nodeSelector", "kubernetes.io/os"),
        text_at(pod, "nodeSelector", "beta.kubernetes.io/os"),
    )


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
        f"{_NAME_VARIABLE}: is not set, and Windows cuts the default name to "
        f'{_WINDOWS_HOST_NAME_LENGTH} characters ("{pod_name[:_WINDOWS_HOST_NAME_LENGTH]}"), '
        f"so {effect}; {_USE_THE_POD_NAME}"
    )
