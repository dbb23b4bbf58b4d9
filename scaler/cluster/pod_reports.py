"""Explains, in Kubernetes' own words, why a pod does not start or how it ended.

These texts are shown to users, so they must not hold secrets. A container's termination message is
never read, because it can be the end of the container's log. Query strings are cut from URLs.
"""

import re
from typing import NamedTuple

from scaler.cluster import wire
from scaler.plan.job import Obstacle, PodEnd
from scaler.text import quoted

_MAX_MESSAGE_LENGTH = 400
_URL_QUERY = re.compile(r"\?[^\s\"]+")
_ORDINARY_WAITING_REASONS = ("", "ContainerCreating", "PodInitializing", "CrashLoopBackOff")
"""With these reasons, nothing keeps a container from starting. Crashes are reported as exits."""


class _Exit(NamedTuple):
    at: float
    container: str
    run: wire.ContainerRun


def start_obstacle(pod: wire.Pod) -> Obstacle | None:
    """Return what keeps the pod from starting, or None if Kubernetes reports nothing."""
    name = pod.metadata.name
    for condition in pod.status.conditions:
        is_unscheduled = condition.type == "PodScheduled" and condition.status == "False"
        if is_unscheduled and condition.reason == "Unschedulable":
            return Obstacle(name, "Unschedulable", _sanitize(condition.message or condition.reason))

    for container in pod.status.init_container_statuses + pod.status.container_statuses:
        waiting = container.state.waiting
        if waiting and waiting.reason not in _ORDINARY_WAITING_REASONS:
            reason = "ImageNotPulled" if "Image" in waiting.reason else "ContainerNotCreated"
            return Obstacle(name, reason, _sanitize(waiting.message or waiting.reason))
    return None


def pod_end(pod: wire.Pod) -> PodEnd | None:
    """Describe the most serious exit of the pod's containers, or else the failure of the pod.

    Return None if no container has exited and the pod has not failed.
    """
    name = pod.metadata.name
    disruption = _disruption(pod)
    exits = _container_exits(pod)
    if not exits:
        if pod.status.phase != "Failed":
            return None
        if disruption:
            return PodEnd(name, _last_change_time(pod), disruption, killed=True)
        return PodEnd(name, _last_change_time(pod), "it failed")

    worst = max(exits, key=_seriousness)
    exit_code = worst.run.exit_code
    if exit_code != 0 and disruption:
        return PodEnd(name, worst.at, disruption, killed=True)

    subject = f"its container {quoted(worst.container)}" if worst.container else "its container"
    if worst.run.reason == "OOMKilled":
        text = f"{subject} was killed for lack of memory (exit code {exit_code})"
        return PodEnd(name, worst.at, text, out_of_memory=True)
    return PodEnd(name, worst.at, f"{subject} exited with code {exit_code}")


def deletion_reason(pod: wire.Pod) -> str:
    """Return the explanation to give if the pod disappears before it has ended."""
    return _disruption(pod) or "it was deleted"


def _container_exits(pod: wire.Pod) -> list[_Exit]:
    """Return the last exit of each main container, and of each init container that failed."""
    main_containers = pod.status.container_statuses
    containers = list(main_containers)

    # Once the main containers have started, an init container that exits is a native sidecar.
    # Its exit says nothing about how the pod ended.
    has_started = any(main.state.running or main.state.terminated for main in main_containers)
    if not has_started:
        containers += pod.status.init_container_statuses

    exits = []
    for container in containers:
        run = container.last_termination
        if run and (run.exit_code != 0 or container in main_containers):
            at = run.finished_at.timestamp() if run.finished_at else _last_change_time(pod)
            exits.append(_Exit(at, container.name, run))
    return exits


def _seriousness(container_exit: _Exit) -> tuple[bool, bool, float]:
    """Rank a lack of memory first, then any other failure, and among equals the latest exit."""
    run = container_exit.run
    return run.reason == "OOMKilled", run.exit_code != 0, container_exit.at


def _last_change_time(pod: wire.Pod) -> float:
    """Return when the pod was created or one of its conditions last changed."""
    times = [condition.last_transition_time for condition in pod.status.conditions]
    times.append(pod.metadata.creation_timestamp)
    return max((time.timestamp() for time in times if time), default=0)


def _disruption(pod: wire.Pod) -> str | None:
    """Return how the pod was stopped from outside, or None if it was not."""
    if pod.status.reason:
        return _with_details(f"it was stopped ({pod.status.reason})", pod.status.message)
    for condition in pod.status.conditions:
        if condition.type == "DisruptionTarget" and condition.status == "True":
            return _with_details(f"it was evicted ({condition.reason})", condition.message)
    if pod.metadata.deletion_timestamp:
        return "it was deleted"
    return None


def _with_details(summary: str, details: str) -> str:
    return _sanitize(f"{summary}: {details}".rstrip(": "))


def _sanitize(message: str) -> str:
    """Return the message as one short line, without the query strings of any URLs.

    A failed image pull can quote the signed URL of a layer, whose query string is a credential.
    """
    # The first cut only bounds the work. The message gets shorter in the next two steps.
    message = message[: 10 * _MAX_MESSAGE_LENGTH]
    message = _URL_QUERY.sub("?...", message)
    message = " ".join(message.split())
    return message[:_MAX_MESSAGE_LENGTH]
