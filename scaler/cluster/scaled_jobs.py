"""Reduces a ScaledJob to the settings that the scaler needs.

A ScaledJob may leave fields out, or hold values that make no sense, such as a minimum above its
maximum. This module applies KEDA's defaults and limits, so that the scaler and KEDA agree on what
the ScaledJob means.
"""

from collections.abc import Mapping

from msgspec import Struct

from scaler.cluster import wire
from scaler.cluster.resource_requests import job_size, pod_requests, pods_at_once
from scaler.config.keys import Signature, signature
from scaler.plan.policy import Resources
from scaler.plan.scaled_job import Key

_KEDA_DEFAULT_MAXIMUM = 100
_MAX_POLLING_INTERVAL = 24 * 60 * 60
_FALSE_VALUES = ("0", "f", "F", "false", "False", "FALSE")


class DeclaredTrigger(Struct, frozen=True):
    """An external trigger, as it is written in its ScaledJob or ScaledObject."""

    metadata: Mapping[str, str]
    signature: Signature
    """Derived from the metadata. It tells which of the triggers a call from KEDA belongs to."""
    authentication: wire.AuthenticationRef | None


class ScaledJobSpec(Struct, frozen=True):
    """The settings of a ScaledJob, with KEDA's defaults filled in."""

    key: Key
    uid: str = ""
    generation: int = 1
    minimum: int = 0
    maximum: int = _KEDA_DEFAULT_MAXIMUM
    polling_interval: int = 30
    paused: bool = False
    strategy: str = "default"
    """The value of `scalingStrategy.strategy`."""
    size: Resources = {}
    """What one Job requests, according to the Job template."""
    triggers: tuple[DeclaredTrigger, ...] = ()
    """The external triggers only."""
    has_built_in_trigger: bool = False
    built_in_pipelines: tuple[tuple[tuple[str, str], ...], ...] = ()
    """The metadata of each built-in `azure-pipelines` trigger, as pairs of key and value."""
    windows: bool = False
    """Whether the pods run on Windows."""
    main_container: str = ""
    """The container that `envSourceContainerName` names, or else the first container."""


def declared(scaled: wire.ScaledResource) -> tuple[DeclaredTrigger, ...]:
    """Return the external triggers of a ScaledJob or ScaledObject."""
    return tuple(
        DeclaredTrigger(trigger.metadata, signature(trigger.metadata), trigger.authentication_ref)
        for trigger in scaled.spec.triggers
        if trigger.type in ("external", "external-push")
    )


def scaled_job_spec(scaled_job: wire.ScaledResource) -> ScaledJobSpec:
    """Return the settings of the ScaledJob as KEDA applies them."""
    metadata = scaled_job.metadata
    spec = scaled_job.spec
    pod_spec = spec.job_target_ref.template.spec
    minimum, maximum = _replica_limits(spec)
    external_triggers = declared(scaled_job)
    built_in_pipelines = tuple(
        tuple(trigger.metadata.items())
        for trigger in spec.triggers
        if trigger.type == "azure-pipelines"
    )
    first_container = pod_spec.containers[0].name if pod_spec.containers else ""
    return ScaledJobSpec(
        key=Key(metadata.namespace, metadata.name),
        uid=metadata.uid,
        generation=metadata.generation,
        minimum=minimum,
        maximum=maximum,
        polling_interval=min(max(1, spec.polling_interval), _MAX_POLLING_INTERVAL),
        paused=_is_paused(metadata.annotations),
        strategy=spec.scaling_strategy.strategy or "default",
        size=job_size(pod_requests(pod_spec), pods_at_once(spec.job_target_ref)),
        triggers=external_triggers,
        has_built_in_trigger=len(external_triggers) < len(spec.triggers),
        built_in_pipelines=built_in_pipelines,
        windows=_runs_on_windows(pod_spec),
        main_container=spec.env_source_container_name or first_container,
    )


def _replica_limits(spec: wire.ScaledSpec) -> tuple[int, int]:
    """Return the minimum and the maximum number of Jobs.

    Without a maximum, KEDA allows 100 Jobs on top of the minimum, so a minimum of 2 gives (2, 102).
    The maximum wins over the minimum, so a minimum of 5 with a maximum of 3 gives (3, 3).
    """
    minimum = max(0, spec.min_replica_count)
    if spec.max_replica_count is None:
        return minimum, minimum + _KEDA_DEFAULT_MAXIMUM
    maximum = max(0, spec.max_replica_count)
    return min(minimum, maximum), maximum


def _is_paused(annotations: wire.Annotations) -> bool:
    # KEDA takes any value as true that it cannot read as false.
    return annotations.paused is not None and annotations.paused not in _FALSE_VALUES


def _runs_on_windows(pod_spec: wire.PodSpec) -> bool:
    if pod_spec.os and pod_spec.os.name == "windows":
        return True
    return pod_spec.node_selector is not None and pod_spec.node_selector.os == "windows"
