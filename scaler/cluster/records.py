"""Kubernetes objects, boiled down to what the plan needs."""

from collections.abc import Collection, Mapping
from datetime import datetime

from msgspec import Struct

from scaler.cluster import wire
from scaler.cluster.requests import job_size, pod_requests, pods_at_once
from scaler.config.keys import Signature, signature
from scaler.plan.fleet import Crash, Job, Key
from scaler.plan.policy import Resources

_KEDAS_DEFAULT_MAXIMUM = 100


class Declared(Struct, frozen=True):
    """An external trigger as its object states it."""

    metadata: Mapping[str, str]
    signature: Signature
    authentication: wire.AuthenticationRef | None


class ScaledJob(Struct, frozen=True):
    key: Key
    uid: str = ""
    generation: int = 1
    minimum: int = 0
    maximum: int = _KEDAS_DEFAULT_MAXIMUM
    polling_interval: int = 30
    paused: bool = False
    strategy: str = "default"
    size: Resources = {}
    triggers: tuple[Declared, ...] = ()


class PodRecord(Struct, frozen=True, gc=False):
    name: str
    created_at: float
    requests: Resources
    phase: str
    started_at: float | None
    """When the last of its containers started, once all have."""
    any_started: bool
    any_exited: bool
    crash: Crash | None
    restarting: bool


class JobRecord(Struct, frozen=True, gc=False):
    name: str
    uid: str
    generation: int
    created_at: float
    changed_at: float
    """When it was created, or last lost a pod."""
    pod_requests: Resources
    pods_at_once: int
    deleting: bool
    finished_at: float | None
    succeeded: bool


def declared(scaled: wire.Scaled) -> tuple[Declared, ...]:
    return tuple(
        Declared(trigger.metadata, signature(trigger.metadata), trigger.authentication_ref)
        for trigger in scaled.spec.triggers
        if trigger.type in ("external", "external-push")
    )


def scaled_job(scaled: wire.Scaled) -> ScaledJob:
    meta, spec = scaled.metadata, scaled.spec
    minimum, maximum = max(0, spec.min_replica_count), spec.max_replica_count
    if maximum is None:
        maximum = minimum + _KEDAS_DEFAULT_MAXIMUM
    paused = meta.annotations.paused
    return ScaledJob(
        key=Key(meta.namespace, meta.name),
        uid=meta.uid,
        generation=meta.generation,
        minimum=min(minimum, maximum),
        maximum=maximum,
        polling_interval=spec.polling_interval,
        # KEDA takes any value as true that it cannot read as false.
        paused=paused is not None and paused not in ("0", "f", "F", "false", "False", "FALSE"),
        strategy=spec.scaling_strategy.strategy or "default",
        size=job_size(
            pod_requests(spec.job_target_ref.template.spec), pods_at_once(spec.job_target_ref)
        ),
        triggers=declared(scaled),
    )


def job_record(job: wire.Job, known: JobRecord | None, seen_at: float | None) -> JobRecord:
    """`seen_at` is the time of a watch event, which is finer than Kubernetes' whole seconds."""
    meta = job.metadata
    ends = [
        c for c in job.status.conditions if c.type in ("Complete", "Failed") and c.status == "True"
    ]
    finished_at = known.finished_at if known else None
    if ends and finished_at is None:
        finished_at = seen_at or _seconds(ends[0].last_transition_time or meta.creation_timestamp)
    generation = meta.annotations.generation
    created_at = known.created_at if known else seen_at or _seconds(meta.creation_timestamp)
    return JobRecord(
        name=meta.name,
        uid=meta.uid,
        generation=int(generation) if generation.isdecimal() and len(generation) < 19 else 0,
        created_at=created_at,
        changed_at=known.changed_at if known else created_at,
        pod_requests=pod_requests(job.spec.template.spec),
        pods_at_once=pods_at_once(job.spec),
        deleting=meta.deletion_timestamp is not None,
        finished_at=finished_at,
        succeeded=any(end.type == "Complete" for end in ends),
    )


def pod_record(pod: wire.Pod) -> PodRecord:
    status, created_at = pod.status, _seconds(pod.metadata.creation_timestamp)
    main = status.container_statuses
    runs = [s.state.running or s.state.terminated or s.last_state.terminated for s in main]
    started_at = max((_seconds(run.started_at) or created_at for run in runs if run), default=None)
    if started_at is None and status.phase in ("Running", "Succeeded"):
        started_at = _seconds(status.start_time) or created_at
    crashes, restarting = [], False
    for number, container in enumerate(main + status.init_container_statuses):
        ended = container.state.terminated or container.last_state.terminated
        if ended and ended.exit_code:
            at = _seconds(ended.finished_at) or created_at
            # However long an init container ran, the Job had not started by then.
            ran = at - (_seconds(ended.started_at) or at) if number < len(main) else 0
            crashes.append(Crash(at, ran))
            restarting |= container.state.running is None
    return PodRecord(
        name=pod.metadata.name,
        created_at=created_at,
        requests=pod_requests(pod.spec),
        phase=status.phase,
        started_at=started_at if all(runs) else None,
        any_started=started_at is not None,
        any_exited=any(s.state.terminated and not s.state.terminated.exit_code for s in main),
        crash=max(crashes, key=lambda crash: crash.at, default=None),
        restarting=restarting,
    )


def with_pods(record: JobRecord, pods: Collection[PodRecord]) -> Job:
    live = [pod for pod in pods if pod.phase not in ("Succeeded", "Failed")]
    done = [pod for pod in pods if pod.phase == "Succeeded"]
    unfinished = record.finished_at is None
    running = [pod for pod in live if not pod.restarting] if unfinished else pods
    crashes = [pod.crash for pod in pods if pod.crash and pod.phase != "Succeeded"]
    pending_since = None
    if unfinished and not done and all(pod.started_at is None for pod in live):
        # A pod that replaces another gets the full time to start.
        no_pod_since = max([record.changed_at, *(crash.at for crash in crashes)])
        pending_since = min((pod.created_at for pod in live), default=no_pod_since)
    return Job(
        name=record.name,
        uid=record.uid,
        generation=record.generation,
        created_at=record.created_at,
        # A pod shows what admission added to the template, such as default requests and sidecars.
        size=job_size(live[0].requests if live else record.pod_requests, record.pods_at_once),
        pods=tuple(pod.name for pod in pods),
        pending_since=pending_since,
        running_since=max(
            (p.started_at for p in running if p.started_at is not None), default=None
        ),
        crash=max(crashes, key=lambda crash: crash.at, default=None),
        finished_at=record.finished_at,
        succeeded=record.succeeded,
        ending=unfinished and (record.deleting or bool(done and not live)),
        partly_exited=any(pod.any_exited for pod in live),
    )


def _seconds(moment: datetime | None) -> float:
    return moment.timestamp() if moment else 0
