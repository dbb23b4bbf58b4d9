"""What users read from a running server: `/status`, the metrics, the events and the log.

Each table lists released names, grouped by the situation in which a test makes them appear. The
functions describe real output in the same form, so a test can subtract one set from the other and
name exactly what is missing. Whatever a later release adds is ignored.
"""

import json
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

FOLDER = Path(__file__).parent

_JSON_TYPES = {
    dict: "object",
    list: "array",
    str: "string",
    bool: "boolean",
    int: "number",
    float: "number",
    type(None): "null",
}


def fields(value, path=""):
    """Describe each field of a JSON value by path and type, as `.shares[].weight: number`."""
    found = {f"{path}: {_JSON_TYPES[type(value)]}"}
    if isinstance(value, dict):
        for key, child in value.items():
            found |= fields(child, f"{path}.{key}")
    elif isinstance(value, list):
        for child in value:
            found |= fields(child, f"{path}[]")
    return found


def released_part(released, current):
    """Return `current` without the fields that were added since the release."""
    if isinstance(released, dict):
        return {key: released_part(value, current[key]) for key, value in released.items()}
    if isinstance(released, list):
        return [released_part(*pair) for pair in zip(released, current, strict=True)]
    return current


# Only the names and the types in this file count. A null says that the field is served as null
# when it has no value, and is not left out.
STATUS_FIELDS = fields(json.loads((FOLDER / "status.json").read_text()))


def samples(text):
    """Parse `/metrics` into rows of the name without its prefix, the type, labels and value."""
    return [
        (sample.name.removeprefix("keda_azure_scaler_"), family.type, sample.labels, sample.value)
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.name.startswith("keda_azure_scaler_")
    ]


def series(text):
    """Describe each series by type, name and labels, as `gauge share_jobs share state=held`.

    Queries select by the values of some labels, so those values are part of the description.
    """
    with_fixed_values = ("state", "upstream", "cause", "method")
    found = set()
    for name, kind, labels, _ in samples(text):
        words = [f"{key}={labels[key]}" if key in with_fixed_values else key for key in labels]
        found.add(" ".join([kind, name, *sorted(words)]))
    return found


def value_of(text, name, **labels):
    """Return the value of the one series that has this name and these labels."""
    (value,) = (
        value
        for sample_name, _, sample_labels, value in samples(text)
        if sample_name == name and labels.items() <= sample_labels.items()
    )
    return value


SCALED_JOB = "scaledjob scaledjob_namespace"
JOB_STATES = ("starting", "idle", "busy", "spent", "stuck")

TRAFFIC_SERIES = {
    "counter upstream_requests_total upstream=azure_pipelines",
    "counter upstream_requests_total upstream=service_bus",
    "counter upstream_throttled_total upstream=service_bus",
    "counter upstream_errors_total cause=throttled upstream=service_bus",
    "counter upstream_errors_total cause=unauthenticated upstream=azure_pipelines",
    "counter upstream_errors_total cause=not_found upstream=service_bus",
    "histogram call_seconds_bucket le method=GetMetrics",
    "histogram call_seconds_bucket le method=IsActive",
    "histogram call_seconds_sum method=GetMetrics",
    "histogram call_seconds_count method=GetMetrics",
    "gauge client_certificate_end_timestamp_seconds",
}

CLUSTER_SERIES = {
    "gauge answering",
    "gauge state_problem",
    "gauge unmatched_jobs pool",
    f"gauge items {SCALED_JOB} state=waiting",
    f"gauge items {SCALED_JOB} state=in_progress",
    *(f"gauge jobs {SCALED_JOB} state={state}" for state in JOB_STATES),
    f"gauge jobs_wanted {SCALED_JOB}",
    f"gauge jobs_held_back {SCALED_JOB}",
    f"gauge jobs_warm {SCALED_JOB}",
    f"gauge spares {SCALED_JOB}",
    f"gauge forecast_builds {SCALED_JOB}",
    f"gauge lead_seconds {SCALED_JOB}",
    f"gauge expected_wait_seconds {SCALED_JOB}",
    f"gauge target_wait_missed {SCALED_JOB}",
    f"gauge oldest_item_age_seconds {SCALED_JOB}",
    f"histogram build_wait_seconds_bucket le {SCALED_JOB}",
    f"histogram build_wait_seconds_sum {SCALED_JOB}",
    f"histogram build_wait_seconds_count {SCALED_JOB}",
    f"counter builds_total {SCALED_JOB}",
    f"counter warm_builds_total {SCALED_JOB}",
    f"counter lost_builds_total {SCALED_JOB}",
    f"counter new_jobs_total {SCALED_JOB}",
    *(f"counter job_seconds_total {SCALED_JOB} state={state}" for state in JOB_STATES),
    f"gauge unregistered_pods {SCALED_JOB}",
    f"gauge failing {SCALED_JOB}",
    f"gauge silent {SCALED_JOB}",
    f"gauge reading_age_seconds {SCALED_JOB}",
    f"gauge priority {SCALED_JOB}",
    f"gauge wait_seconds {SCALED_JOB}",
    f"gauge strikes {SCALED_JOB}",
    f"gauge next_trial_timestamp_seconds {SCALED_JOB}",
    *(f"gauge share_jobs share state={state}" for state in ("target", "held", "waiting")),
    "gauge share_held resource share",
    "gauge share_limit resource share",
}

TROUBLE_SERIES = {"gauge namespace_problem scaledjob_namespace"}

EVENT_REASONS = {
    "Unschedulable",
    "ImageNotPulled",
    "ContainerNotCreated",
    "PodNotStarted",
    "AgentNotRegistered",
    "FailedStart",
    "AgentOffline",
    "AgentDisabled",
    "SidecarRunsOn",
    "AgentUnable",
    "BuildUnmatched",
    "NoRoom",
    "ParallelJobsUsedUp",
    "BuildInDoubt",
    "BuildLost",
    "BackOff",
    "SettingIgnored",
}


def missing_from_log(lines, released):
    """Name the released events for which no line has all the fields, with `level` and `time`."""
    missing = set()
    for event, names in released.items():
        needed = {"level", "time", *names.split()}
        if not any(line["event"] == event and needed <= line.keys() for line in lines):
            missing.add(f"{event} ({names})")
    return missing


LOG_WITHOUT_CLUSTER = {
    "listening": "grpc http cluster_view",
    "decision": "scaled_job why metric notes",
    "cannot answer": "scaled_job why",
    "ignoring unknown keys": "scaled_job keys",
    "stopped": "",
}

LOG_OF_TLS = {"keeping the old certificate": "why"}

LOG_OF_CLUSTER = {
    "holding the Lease": "lease",
    "decision": "scaled_job why metric notes",
    "backoff": "scaled_job why",
    "ignoring a setting": "scaled_job why",
    "a lasting cause": "scaled_job reason why",
    "a job matches no ScaledJob": "pool job why",
    "cannot list the agents": "pool why",
}

LOG_OF_REMOVALS = {
    "removed an idle Job": "job",
    "removed a stuck Job": "job",
    "a removal failed": "scaled_job why",
    "added a placeholder": "scaled_job agent",
    "deleted a registration": "scaled_job agent",
}

LOG_OF_TROUBLE = {
    "stored state": "problem",
    "stored history": "config_map why",
    "the cluster view is stale; listing again": "why",
    "cannot post an event": "why",
    "the state was not saved at the stop": "why",
    "cannot read the stored state": "why",
    "cannot label this pod as the holder": "why",
    "cannot take or renew the Lease": "why",
    "lost the Lease": "lease",
}

LOG_OF_MALFORMED_OBJECT = {"ignoring an object that cannot be read": "object why"}

# No test provokes these. They take a bug in the server, a wrong clock on this machine, or a port
# beyond loopback. So they are pinned weakly: each text must still be in the installed package, and
# their fields are not checked.
LOG_NOT_PROVOKED = [
    "a call failed unexpectedly",
    "a duty failed unexpectedly",
    "a plan failed unexpectedly",
    "fetch failed unexpectedly",
    "the accounts failed unexpectedly",
    "going by the API server's clock",
    "gRPC listens beyond loopback without TLS",
]
