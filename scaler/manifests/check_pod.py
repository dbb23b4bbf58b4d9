"""This module finds the mistakes in a ScaledJob's pod that keep its Jobs from starting or ending.

Kubernetes accepts the ScaledJob with any of these mistakes, so they show only when work arrives. A
mistake is an error if Kubernetes is sure to refuse the Job. It is a warning if the outcome depends on
what the image does, which a manifest does not show.
"""

import re
from collections.abc import Iterator, Sequence

import yaml

from scaler.config.pipelines_trigger import PipelinesSource
from scaler.config.scaled_job import merged_settings
from scaler.config.trigger import Trigger
from scaler.manifests.check_agent_name import agent_name_warnings
from scaler.manifests.findings import Finding
from scaler.manifests.objects import KedaObject, child, items_at, text_at
from scaler.manifests.pods import command_line, main_container
from scaler.manifests.template_variables import has_template_variable
from scaler.text import listed, quoted

_AGENT_START_SCRIPT = re.compile(r"\b(run|run-docker|runsvc)\.(sh|cmd)\b")


def check_pod(
    scaled_job: KedaObject, triggers: Sequence[Trigger], *, may_be_patched: bool
) -> Iterator[Finding]:
    """Yield the findings about the pod. `triggers` are the ScaledJob's valid Azure triggers.

    `may_be_patched` says that Kustomize may still change the pod, so that no mistake is certain.
    """
    where = scaled_job.where
    pod = scaled_job.pod_spec
    for message in _reasons_to_refuse_the_job(pod):
        if may_be_patched:
            yield Finding.warning(where, f"{message}, unless a Kustomize patch does that")
        else:
            yield Finding.error(where, message)

    container = main_container(scaled_job)
    if container is None:
        return
    warnings = list(_sidecar_warnings(pod))
    if any(isinstance(trigger.source, PipelinesSource) for trigger in triggers):
        warnings += agent_name_warnings(scaled_job, container)
        warnings += _deadline_warnings(scaled_job, container, triggers)
    for message in warnings:
        yield Finding.warning(where, message)


def keeps_warm_jobs(scaled_job: KedaObject, triggers: Sequence[Trigger]) -> bool:
    """Return whether the ScaledJob starts Jobs before there is work for them."""
    settings = merged_settings(triggers)
    has_warm_keys = bool(settings.warm_jobs or settings.schedule or settings.learns)
    return has_warm_keys or scaled_job.has_minimum


def _reasons_to_refuse_the_job(pod: yaml.Node | None) -> Iterator[str]:
    # A missing restartPolicy is no mistake, because KEDA then sets OnFailure.
    if text_at(pod, "restartPolicy") == "Always":
        yield "restartPolicy: Kubernetes refuses a Job with Always, so none would start; set Never"

    volumes = {text_at(volume, "name") for volume in items_at(pod, "volumes")}
    if any(has_template_variable(volume) for volume in volumes):
        return
    for container in items_at(pod, "initContainers") + items_at(pod, "containers"):
        for key in ("volumeMounts", "volumeDevices"):
            for mount in items_at(container, key):
                volume = text_at(mount, "name")
                if volume not in volumes and not has_template_variable(volume):
                    yield (
                        f"{key}: the container {quoted(text_at(container, 'name'))} mounts "
                        f"{quoted(volume)}, but the pod has no such volume, so Kubernetes refuses "
                        "the Job; add it to volumes, or remove the mount"
                    )


def _sidecar_warnings(pod: yaml.Node | None) -> Iterator[str]:
    # The message does not say which container is the sidecar, as a manifest often does not show it.
    names = [text_at(container, "name") for container in items_at(pod, "containers")]
    if len(names) > 1:
        yield (
            f"containers: the Job finishes only when all of {listed(names)} have exited, and a "
            "sidecar usually runs on; move each sidecar to initContainers, and give it "
            "restartPolicy: Always"
        )


def _deadline_warnings(
    scaled_job: KedaObject, agent: yaml.Node, triggers: Sequence[Trigger]
) -> Iterator[str]:
    """Yield a warning if a build can start when much of the Job's time is already used up."""
    job_spec = child(scaled_job.node, "spec", "jobTargetRef")
    specs = (job_spec, scaled_job.pod_spec)
    if not any(text_at(spec, "activeDeadlineSeconds") for spec in specs):
        return

    command = command_line(agent)
    removes_idle_agents = merged_settings(triggers).idle_timeout_seconds is not None
    # Where the image starts the agent, an idle timeout is the only sign that it may be reused.
    may_be_reused = "--once" not in command and (
        removes_idle_agents or bool(_AGENT_START_SCRIPT.search(command))
    )
    if keeps_warm_jobs(scaled_job, triggers):
        used_time = "a warm agent's idle time"
    elif may_be_reused:
        used_time = "the earlier builds of an agent that is reused (no --once)"
    else:
        return

    if removes_idle_agents:
        alternative = "make sure that it is at least twice your longest build"
    else:
        alternative = "set idleTimeoutSeconds and a deadline of at least twice your longest build"
    yield (
        f"activeDeadlineSeconds: also counts {used_time}, so Kubernetes can kill a build that has "
        f"only just started; remove it and use the pipeline's timeoutInMinutes, or {alternative}"
    )
