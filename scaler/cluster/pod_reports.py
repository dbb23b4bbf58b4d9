"""What Kubernetes says of a pod that does not start or has ended, in its own words.

A container's termination message is never read, as it can be the end of its log.
"""

import re

from scaler.cluster import wire
from scaler.plan.job import Obstacle, PodEnd
from scaler.text import quoted

_LONGEST = 400
_ON_ITS_WAY = ("", "ContainerCreating", "PodInitializing", "CrashLoopBackOff")


def obstacle(pod: wire.Pod) -> Obstacle | None:
    name, status = pod.metadata.name, pod.status
    for each in status.conditions:
        if (each.type, each.status, each.reason) == ("PodScheduled", "False", "Unschedulable"):
            return Obstacle(name, "Unschedulable", _words(each.message or each.reason))
    for container in status.init_container_statuses + status.container_statuses:
        if (waiting := container.state.waiting) and waiting.reason not in _ON_ITS_WAY:
            reason = "ImageNotPulled" if "Image" in waiting.reason else "ContainerNotCreated"
            return Obstacle(name, reason, _words(waiting.message or waiting.reason))
    return None


def end(pod: wire.Pod) -> PodEnd | None:
    """The last exit that was not planned, or else the pod's own end."""
    name, status = pod.metadata.name, pod.status
    times = (pod.metadata.creation_timestamp, *(c.last_transition_time for c in status.conditions))
    changed_at = max((at.timestamp() for at in times if at), default=0)
    # Once the pod's own containers have started, an init container that exits is a native sidecar.
    has_started = any(c.state.running or c.state.terminated for c in status.container_statuses)
    inits = () if has_started else status.init_container_statuses
    exits = [
        (run.finished_at.timestamp() if run.finished_at else changed_at, container.name, run)
        for container in status.container_statuses + inits
        if (run := container.state.terminated or container.last_state.terminated)
        if run.exit_code or container in status.container_statuses
    ]
    if not exits and status.phase != "Failed":
        return None
    at, container, run = max(
        exits,
        key=lambda each: (each[2].reason == "OOMKilled", each[2].exit_code != 0, each[0]),
        default=(changed_at, "", wire.Run(exit_code=1)),
    )
    if run.exit_code and (why := _disruption(pod)):
        return PodEnd(name, at, why, killed=True)
    which = f"its container {quoted(container)}" if container else "its container"
    if run.reason == "OOMKilled":
        text = f"{which} was killed for lack of memory (exit code {run.exit_code})"
        return PodEnd(name, at, text, out_of_memory=True)
    return PodEnd(name, at, f"{which} exited with code {run.exit_code}" if exits else "it failed")


def _disruption(pod: wire.Pod) -> str | None:
    status = pod.status
    if status.reason:
        return _words(f"it was stopped ({status.reason}): {status.message}".rstrip(": "))
    for each in status.conditions:
        if (each.type, each.status) == ("DisruptionTarget", "True"):
            return _words(f"it was evicted ({each.reason}): {each.message}".rstrip(": "))
    return "it was deleted" if pod.metadata.deletion_timestamp else None


def farewell(pod: wire.Pod) -> str:
    """What to say if it disappears with no exit to show."""
    return _disruption(pod) or "it was deleted"


def _words(message: str) -> str:
    """A failed pull can quote the signed URL of a layer, so queries are dropped."""
    return " ".join(re.sub(r"\?[^\s\"]+", "?...", message[: 10 * _LONGEST]).split())[:_LONGEST]
