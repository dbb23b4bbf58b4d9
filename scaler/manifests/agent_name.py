"""This module tells from a pod's manifest whether each of its agents gets a name of its own.

A pool holds one agent for each name, so an agent that registers under a taken name either fails or
replaces the other agent. `check` warns of such a name, and `convert` refuses it.
"""

import re

import yaml

from scaler.manifests.objects import child, items_at, text_at
from scaler.manifests.pods import command_line
from scaler.text import quoted

NAME_VARIABLE = "AZP_AGENT_NAME"
USE_THE_POD_NAME = f"give {NAME_VARIABLE} valueFrom: {{fieldRef: {{fieldPath: metadata.name}}}}"

_FIELD_THAT_DIFFERS_BY_JOB = re.compile(
    r"metadata\.(name|uid)|status\.podIPs?|metadata\.labels\[.*(job-name|controller-uid)'\]"
)
_VARIABLE_REFERENCE = re.compile(r"\$\(([\w.-]+)\)")
_NAME_FLAG = re.compile(r"(?<!\S)--agent[\s=]+(\S+)")
_NAME_ASSIGNMENT = re.compile(rf"\b{NAME_VARIABLE} ?= ?(\S+)")


def source_of_shared_name(pod: yaml.Node | None, agent: yaml.Node) -> str | None:
    """Return the setting that gives the agents of several pods the same name, if there is one.

    The settings are tried in the order in which they override each other.
    """
    command = command_line(agent)
    flag = _NAME_FLAG.search(command)
    if flag and not _is_computed(flag[1]):
        return f"--agent {quoted(flag[1])}"

    assignment = _NAME_ASSIGNMENT.search(command)
    if assignment:
        return None if _is_computed(assignment[1]) else f"{NAME_VARIABLE} in the command"

    differs_by_pod = _variables_that_differ_by_pod(agent)
    if NAME_VARIABLE in differs_by_pod:
        return None if differs_by_pod[NAME_VARIABLE] else NAME_VARIABLE

    # Without a name of its own, an agent takes that of its host.
    if not flag and text_at(pod, "hostname"):
        return "hostname"
    return None


def shows_agent_name(agent: yaml.Node) -> bool:
    """Return whether the manifest gives the agent a name."""
    command = command_line(agent)
    if _NAME_FLAG.search(command) or _NAME_ASSIGNMENT.search(command):
        return True
    return NAME_VARIABLE in _variables_that_differ_by_pod(agent)


def may_avoid_the_host_name(agent: yaml.Node) -> bool:
    """Return whether the agent has something other than the host name to take a unique name from.

    A start script may pass any variable on as the name, so each one that differs will do.
    """
    if _NAME_ASSIGNMENT.search(command_line(agent)):
        return True
    return any(_variables_that_differ_by_pod(agent).values())


def _is_computed(word: str) -> bool:
    """Return whether a shell computes the word, as it does for `"$POD"` or `%COMPUTERNAME%`."""
    return any(character in word for character in "$%`(")


def _variables_that_differ_by_pod(container: yaml.Node) -> dict[str, bool]:
    """Return, for each variable that has a value, whether no two pods get the same value.

    Kubernetes replaces `$(NAME)` in a value only if NAME is defined earlier in the list.
    """
    differs: dict[str, bool] = {}
    for variable in items_at(container, "env"):
        value = text_at(variable, "value")
        if not value and child(variable, "valueFrom") is None:
            continue
        field = text_at(variable, "valueFrom", "fieldRef", "fieldPath")
        field_differs = bool(_FIELD_THAT_DIFFERS_BY_JOB.fullmatch(field))
        reference_differs = any(differs.get(name) for name in _VARIABLE_REFERENCE.findall(value))
        differs[text_at(variable, "name")] = field_differs or reference_differs
    return differs
