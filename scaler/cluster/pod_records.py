"""Reduces a pod to the facts that the scaler needs.

Kubernetes reports the state of each container. The scaler wants to know about the pod as a whole:
whether it is still waiting to start, whether it has crashed, and whether its work is over. This
module works that out, and `job_records.py` combines the pods of a Job.
"""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec import Struct

from scaler.cluster import pod_reports, wire
from scaler.cluster.resource_requests import pod_requests
from scaler.cluster.wire import timestamp
from scaler.plan.job import Crash, Obstacle, PodEnd
from scaler.plan.policy import Resources

_WINDOWS_HOST_NAME_LENGTH = 15


class PodRecord(Struct, frozen=True, gc=False):
    """What the scaler remembers of a pod. A main container is one that is not an init container."""

    name: str
    hosts: tuple[str, ...]
    """The host names, other than the pod's name, that an agent in the pod may report."""
    requests: Resources
    phase: str
    deleting: bool
    gated: bool
    """Whether the pod has a scheduling gate. Kueue holds pods back that way, as it suspends Jobs."""
    created_at: float
    pending_since: float | None
    """Since when the pod has waited for a container to start or restart, if it is waiting."""
    started_at: float | None
    """When the last main container started, or None until all of them have started."""
    in_init: bool
    """Whether an init container is running that is not a sidecar."""
    any_started: bool
    """Whether a main container has ever started, or an init container is running."""
    exits: Mapping[str, float]
    """When each main container exited, by name, if the pod has succeeded or still runs another."""
    crash: Crash | None
    """The latest exit of any container with a code other than 0."""
    obstacle: Obstacle | None
    end: PodEnd | None
    deletion_reason: str
    """The explanation to give if the pod disappears before it has ended."""

    @property
    def has_ended(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def exited_at(self) -> float | None:
        """The latest time in `exits`, or None if there is none."""
        return max(self.exits.values(), default=None)


class _Start(NamedTuple):
    """How far the main containers of a pod have got."""

    any_started: bool
    all_started_at: float | None


def pod_record(pod: wire.Pod) -> PodRecord:
    """Return the facts about the pod. A time that Kubernetes left out counts as its creation."""
    created_at = timestamp(pod.metadata.creation_timestamp)
    start = _main_container_start(pod.status, created_at)
    if start.all_started_at is None:
        pending_since: float | None = _waiting_to_start_since(pod.status, created_at)
    else:
        pending_since = _waiting_to_restart_since(pod.status, created_at)

    sidecars = {container.name for container in pod.spec.init_containers if container.is_sidecar}
    running_init_containers = {
        container.name
        for container in pod.status.init_container_statuses
        if container.state.running
    }
    is_sidecar_running = bool(running_init_containers & sidecars)
    return PodRecord(
        name=pod.metadata.name,
        hosts=_other_host_names(pod),
        requests=pod_requests(pod.spec),
        phase=pod.status.phase,
        deleting=pod.metadata.deletion_timestamp is not None,
        gated=bool(pod.spec.scheduling_gates),
        created_at=created_at,
        pending_since=pending_since,
        started_at=start.all_started_at,
        in_init=bool(running_init_containers - sidecars),
        any_started=start.any_started or bool(running_init_containers),
        exits=_main_container_exits(pod.status, created_at, is_sidecar_running=is_sidecar_running),
        crash=_latest_crash(pod.status, created_at),
        obstacle=pod_reports.start_obstacle(pod),
        end=pod_reports.pod_end(pod),
        deletion_reason=pod_reports.deletion_reason(pod),
    )


def _main_container_start(status: wire.PodStatus, created_at: float) -> _Start:
    start_times = []
    for container in status.container_statuses:
        run = container.state.running or container.last_termination
        if run:
            start_times.append(timestamp(run.started_at) or created_at)
    all_have_run = len(start_times) == len(status.container_statuses)

    # The phase can show that the pod has started although no container status does.
    if not start_times and status.phase in ("Running", "Succeeded"):
        start_times.append(timestamp(status.start_time) or created_at)

    if not start_times:
        return _Start(any_started=False, all_started_at=None)
    return _Start(any_started=True, all_started_at=max(start_times) if all_have_run else None)


def _waiting_to_start_since(status: wire.PodStatus, created_at: float) -> float:
    """Return when the pod was created, or when an init container last succeeded.

    Each init container that succeeds gives the next container the full time to start.
    """
    since = created_at
    for container in status.init_container_statuses:
        run = container.state.terminated
        if run and run.exit_code == 0:
            since = max(since, timestamp(run.finished_at))
    return since


def _waiting_to_restart_since(status: wire.PodStatus, created_at: float) -> float | None:
    """Return the latest crash time of the containers that are not running again, if any."""
    crash_times = []
    for container in status.container_statuses + status.init_container_statuses:
        crash = _crash_of(container, created_at)
        if crash and container.state.running is None:
            crash_times.append(crash.at)
    return max(crash_times, default=None)


def _latest_crash(status: wire.PodStatus, created_at: float) -> Crash | None:
    crashes = []
    for container in status.container_statuses:
        crash = _crash_of(container, created_at)
        if crash:
            crashes.append(crash)
    for container in status.init_container_statuses:
        crash = _crash_of(container, created_at)
        if crash:
            # However long an init container ran, the Job had not started by then.
            crashes.append(Crash(crash.at, 0))
    return max(crashes, key=lambda crash: crash.at, default=None)


def _crash_of(container: wire.ContainerStatus, created_at: float) -> Crash | None:
    """Return the container's last exit, if its exit code was not 0."""
    run = container.last_termination
    if run is None or run.exit_code == 0:
        return None
    crashed_at = timestamp(run.finished_at) or created_at
    started_at = timestamp(run.started_at) or crashed_at
    return Crash(crashed_at, crashed_at - started_at)


def _main_container_exits(
    status: wire.PodStatus, created_at: float, *, is_sidecar_running: bool
) -> dict[str, float]:
    """Return when each main container exited, if the pod has succeeded or still runs another."""
    # A native sidecar keeps the pod running until the sidecar has stopped, which can take minutes.
    is_main_running = any(container.state.running for container in status.container_statuses)
    if status.phase != "Succeeded" and not is_main_running and not is_sidecar_running:
        return {}

    exits = {}
    for container in status.container_statuses:
        if container.state.terminated:
            exits[container.name] = timestamp(container.state.terminated.finished_at) or created_at
    return exits


def _other_host_names(pod: wire.Pod) -> tuple[str, ...]:
    """Return the names, other than the pod's own, that the pod's host may go by."""
    full_name = pod.spec.hostname or pod.metadata.name
    if pod.spec.host_network:
        full_name = pod.spec.node_name
    host_name, _, _domain = full_name.partition(".")
    # Windows cuts a computer's name to 15 characters.
    names = {host_name, host_name[:_WINDOWS_HOST_NAME_LENGTH]}
    return tuple(sorted(names - {pod.metadata.name, ""}))
