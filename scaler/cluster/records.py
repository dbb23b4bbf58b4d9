"""Kubernetes objects, boiled down to what the plan needs."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime

from msgspec import Struct

from scaler.cluster import pod_reports, wire
from scaler.cluster.requests import job_size, pod_requests, pods_at_once
from scaler.config.keys import Signature, signature
from scaler.plan.job import Crash, Deadline, Job, Obstacle, PodEnd
from scaler.plan.policy import Resources
from scaler.plan.scaled_job import Key

_KEDAS_DEFAULT_MAXIMUM = 100
_WINDOWS_HOST_LENGTH = 15
_DAY_SECONDS = 86_400
_ABOUT_TO_FINISH = ("FailureTarget", "SuccessCriteriaMet")


class DeclaredTrigger(Struct, frozen=True):
    """An external trigger as its object states it."""

    metadata: Mapping[str, str]
    signature: Signature
    authentication: wire.AuthenticationRef | None


class ScaledJobSpec(Struct, frozen=True):
    key: Key
    uid: str = ""
    generation: int = 1
    minimum: int = 0
    maximum: int = _KEDAS_DEFAULT_MAXIMUM
    polling_interval: int = 30
    paused: bool = False
    strategy: str = "default"
    size: Resources = {}
    triggers: tuple[DeclaredTrigger, ...] = ()
    has_built_in_trigger: bool = False
    built_in_pipelines: tuple[tuple[tuple[str, str], ...], ...] = ()
    """The metadata of its `azure-pipelines` triggers."""
    windows: bool = False
    main_container: str = ""


class PodRecord(Struct, frozen=True, gc=False):
    """Its fields mean what those of `Job` do."""

    name: str
    hosts: tuple[str, ...]
    requests: Resources
    phase: str
    deleting: bool
    gated: bool
    """Kueue holds single pods back with a scheduling gate, as it suspends Jobs."""
    created_at: float
    pending_since: float | None
    started_at: float | None
    in_init: bool
    any_started: bool
    exited_at: float | None
    exits: Mapping[str, float]
    crash: Crash | None
    obstacle: Obstacle | None
    end: PodEnd | None
    farewell: str

    @property
    def has_ended(self) -> bool:
        return self.phase in ("Succeeded", "Failed")


class JobRecord(Struct, frozen=True, gc=False):
    name: str
    uid: str
    generation: int
    created_at: float
    changed_at: float
    """When it was created or resumed, or last lost a pod."""
    pod_requests: Resources
    pods_at_once: int
    suspended: bool
    ending: bool
    finished_at: float | None
    succeeded: bool
    deadline: Deadline | None
    lost_pod: PodEnd | None = None
    """Of the last pod that has disappeared."""


def declared(scaled: wire.Scaled) -> tuple[DeclaredTrigger, ...]:
    return tuple(
        DeclaredTrigger(trigger.metadata, signature(trigger.metadata), trigger.authentication_ref)
        for trigger in scaled.spec.triggers
        if trigger.type in ("external", "external-push")
    )


def scaled_job(scaled: wire.Scaled) -> ScaledJobSpec:
    meta, spec = scaled.metadata, scaled.spec
    minimum, maximum = max(0, spec.min_replica_count), spec.max_replica_count
    if maximum is None:
        maximum = minimum + _KEDAS_DEFAULT_MAXIMUM
    maximum = max(0, maximum)
    paused, external = meta.annotations.paused, declared(scaled)
    pod = spec.job_target_ref.template.spec
    first_container = pod.containers[0].name if pod.containers else ""
    return ScaledJobSpec(
        key=Key(meta.namespace, meta.name),
        uid=meta.uid,
        generation=meta.generation,
        minimum=min(minimum, maximum),
        maximum=maximum,
        polling_interval=min(max(1, spec.polling_interval), _DAY_SECONDS),
        # KEDA takes any value as true that it cannot read as false.
        paused=paused is not None and paused not in ("0", "f", "F", "false", "False", "FALSE"),
        strategy=spec.scaling_strategy.strategy or "default",
        size=job_size(pod_requests(pod), pods_at_once(spec.job_target_ref)),
        triggers=external,
        has_built_in_trigger=len(external) < len(spec.triggers),
        built_in_pipelines=tuple(
            tuple(trigger.metadata.items())
            for trigger in spec.triggers
            if trigger.type == "azure-pipelines"
        ),
        windows="windows" in (pod.os and pod.os.name, pod.node_selector and pod.node_selector.os),
        main_container=spec.env_source_container_name or first_container,
    )


def job_record(job: wire.Job, known: JobRecord | None, now: float, *, listed: bool) -> JobRecord:
    """The time of a watch event is finer than Kubernetes' whole seconds. That of a list says nothing."""
    meta, seen_at = job.metadata, None if listed else now
    holding = {condition.type for condition in job.status.conditions if condition.status == "True"}
    ends = [
        c for c in job.status.conditions if c.type in ("Complete", "Failed") and c.status == "True"
    ]
    finished_at = known.finished_at if known else None
    if ends and finished_at is None:
        finished_at = seen_at or _seconds(ends[0].last_transition_time or meta.creation_timestamp)
    generation = meta.annotations.generation
    created_at = known.created_at if known else seen_at or _seconds(meta.creation_timestamp)
    if known is None:
        changed_at = max(created_at, _seconds(job.status.start_time))
    elif known.suspended and not job.spec.suspend:
        changed_at = now
    else:
        changed_at = known.changed_at
    return JobRecord(
        name=meta.name,
        uid=meta.uid,
        generation=int(generation) if generation.isdecimal() and len(generation) < 19 else 0,
        created_at=created_at,
        changed_at=changed_at,
        pod_requests=pod_requests(job.spec.template.spec),
        pods_at_once=pods_at_once(job.spec),
        suspended=job.spec.suspend,
        ending=meta.deletion_timestamp is not None or not holding.isdisjoint(_ABOUT_TO_FINISH),
        finished_at=finished_at,
        succeeded=any(end.type == "Complete" for end in ends),
        deadline=_deadline(job, created_at),
        lost_pod=known.lost_pod if known else None,
    )


def _deadline(job: wire.Job, created_at: float) -> Deadline | None:
    """The Job and its pod template can each have one. A Job that is resumed starts its own anew."""
    stated = (job.spec.active_deadline_seconds, job.spec.template.spec.active_deadline_seconds)
    seconds = min(filter(None, stated), default=None)
    if seconds is None:
        return None
    return Deadline(_seconds(job.status.start_time) or created_at, seconds)


def pod_record(pod: wire.Pod) -> PodRecord:
    status, created_at = pod.status, _seconds(pod.metadata.creation_timestamp)
    main, inits = status.container_statuses, status.init_container_statuses
    runs = [s.state.running or s.state.terminated or s.last_state.terminated for s in main]
    started_at = max((_seconds(run.started_at) or created_at for run in runs if run), default=None)
    if started_at is None and status.phase in ("Running", "Succeeded"):
        started_at = _seconds(status.start_time) or created_at
    crashes, waits = [], []
    for number, container in enumerate(main + inits):
        ended = container.state.terminated or container.last_state.terminated
        if ended and ended.exit_code:
            at = _seconds(ended.finished_at) or created_at
            # However long an init container ran, the Job had not started by then.
            ran = at - (_seconds(ended.started_at) or at) if number < len(main) else 0
            crashes.append(Crash(at, ran))
            if container.state.running is None:
                waits.append(at)
    if started_at is None or not all(runs):
        # Each init container that succeeds gives the next one the full time.
        steps = (s.state.terminated for s in inits)
        waits = [created_at, *(_seconds(s.finished_at) for s in steps if s and not s.exit_code)]
    sidecars = {each.name for each in pod.spec.init_containers if each.restart_policy == "Always"}
    exits = {
        container.name: _seconds(container.state.terminated.finished_at) or created_at
        for container in main
        if container.state.terminated
    }
    # A native sidecar keeps the pod running until it has stopped, which can take minutes.
    others = [*main, *(container for container in inits if container.name in sidecars)]
    if status.phase != "Succeeded" and not any(container.state.running for container in others):
        exits = {}
    return PodRecord(
        name=pod.metadata.name,
        hosts=_hosts(pod),
        requests=pod_requests(pod.spec),
        phase=status.phase,
        deleting=pod.metadata.deletion_timestamp is not None,
        gated=bool(pod.spec.scheduling_gates),
        created_at=created_at,
        pending_since=max(waits, default=None),
        started_at=started_at if all(runs) else None,
        in_init=any(s.state.running and s.name not in sidecars for s in inits),
        any_started=started_at is not None or any(s.state.running for s in inits),
        exited_at=max(exits.values(), default=None),
        exits=exits,
        crash=max(crashes, key=lambda crash: crash.at, default=None),
        obstacle=pod_reports.obstacle(pod),
        end=pod_reports.end(pod),
        farewell=pod_reports.farewell(pod),
    )


def _hosts(pod: wire.Pod) -> tuple[str, ...]:
    name, spec = pod.metadata.name, pod.spec
    host = (spec.node_name if spec.host_network else spec.hostname or name).partition(".")[0]
    return tuple(sorted({host, host[:_WINDOWS_HOST_LENGTH]} - {name, ""}))


def with_pods(record: JobRecord, pods: Collection[PodRecord]) -> Job:
    unfinished = record.finished_at is None
    live = [pod for pod in pods if unfinished and not pod.has_ended and not pod.deleting]
    done = [pod for pod in pods if pod.phase == "Succeeded"]
    crashes = [pod.crash for pod in pods if pod.crash and pod.phase != "Succeeded"]
    waits = [pod.pending_since for pod in live if pod.pending_since is not None]
    last = live or done
    exits = [pod.exited_at for pod in last if pod.exited_at is not None]
    pending_since = None
    if unfinished and not done and len(waits) == len(live):
        # A pod that replaces another gets the full time to start.
        no_pod_since = max((crash.at for crash in crashes), default=0)
        pending_since = max(record.changed_at, min(waits, default=no_pod_since))
    ends = (record.lost_pod, *(pod.end for pod in pods))
    starts = (pod.started_at for pod in (live if unfinished else pods))
    return Job(
        name=record.name,
        uid=record.uid,
        generation=record.generation,
        created_at=record.created_at,
        # A pod shows what admission added to the template, such as default requests and sidecars.
        size=job_size(
            next((pod.requests for pod in live or pods), record.pod_requests), record.pods_at_once
        ),
        pods=tuple(pod.name for pod in live),
        ended_pods=tuple(pod.name for pod in pods if pod not in live),
        hosts=tuple(host for pod in live for host in pod.hosts),
        lacks_pods=len(live) + len(done) < record.pods_at_once,
        suspended=record.suspended or (bool(live) and all(pod.gated for pod in live)),
        pending_since=pending_since,
        started_at=max((at for at in starts if at is not None), default=None),
        in_init=any(pod.in_init for pod in live),
        any_started=any(pod.any_started and pod.phase != "Failed" for pod in pods),
        exited_at=max(exits) if exits and len(exits) == len(last) else None,
        exits=_exited_in_all(last),
        crash=max(crashes, key=lambda crash: crash.at, default=None),
        ending=unfinished and (record.ending or bool(done and not live)),
        finished_at=record.finished_at,
        succeeded=record.succeeded,
        deadline=record.deadline,
        obstacle=next((pod.obstacle for pod in live if pod.obstacle), None),
        end=max(filter(None, ends), key=lambda end: end.at, default=None),
    )


def _exited_in_all(pods: Sequence[PodRecord]) -> dict[str, float]:
    names = pods[0].exits if pods else ()
    return {
        name: max(pod.exits[name] for pod in pods)
        for name in names
        if all(name in pod.exits for pod in pods)
    }


def _seconds(moment: datetime | None) -> float:
    return moment.timestamp() if moment else 0
