"""This module checks one ScaledJob or ScaledObject on its own.

Each trigger of this scaler is parsed with the server's own parser, so `check` rejects what the
server would reject. Further checks cover what only the manifest shows, such as a number without
quotes. The last step checks the triggers of the object together.
"""

from collections.abc import Iterator, Mapping, Sequence

import msgspec
import yaml

from scaler.cluster import wire
from scaler.cluster.resource_requests import job_size, pod_requests, pods_at_once
from scaler.config import yaml_text
from scaler.config.credentials import check_connection, config_reference_errors
from scaler.config.fields import parse_whole_number
from scaler.config.file import Config
from scaler.config.keys import FROM_ENV, LABEL, canonical_key, from_env_hints, read_keys, signature
from scaler.config.pipelines_trigger import PipelinesSource
from scaler.config.scaled_job import (
    CLUSTER_KEYS,
    conflicts,
    merged_settings,
    removal_warning,
    shared_source_warnings,
    source_key,
)
from scaler.config.trigger import Trigger
from scaler.failure import Failure
from scaler.manifests import cron
from scaler.manifests.check_commas import comma_warnings
from scaler.manifests.check_pod import keeps_warm_jobs
from scaler.manifests.check_scaled_objects import check_unsafe_keys
from scaler.manifests.findings import Finding, ParsedTrigger, skipped_template_variables
from scaler.manifests.objects import (
    SCALER_ADDRESS,
    KedaObject,
    child,
    is_built_in,
    is_for_this_scaler,
    text_at,
    trigger_metadata,
)
from scaler.manifests.template_variables import (
    has_template_variable,
    keys_with_template_variables,
    parse_templated_trigger,
)
from scaler.plan.budget.shares import why_job_never_fits
from scaler.plan.policy import Resources, budget_of
from scaler.text import quoted

_SCALED_JOB_ONLY_KEYS = (
    *CLUSTER_KEYS,
    "idleTimeoutSeconds",
    "targetWaitSeconds",
    "prewarmNextStage",
    "manageAgents",
)


def check_object(
    scaled: KedaObject, config: Config | None
) -> tuple[list[ParsedTrigger], list[Finding]]:
    """Return the object's valid triggers of this scaler, and all findings about the object."""
    findings = list(_report_unchecked_triggers(scaled))
    if not any(is_for_this_scaler(node) for node in scaled.triggers):
        return [], findings

    parsed_triggers = []
    for index, node in enumerate(scaled.triggers):
        if not is_for_this_scaler(node):
            continue
        parsed, trigger_findings = _check_trigger(scaled, index, config)
        findings += trigger_findings
        if parsed is not None:
            parsed_triggers.append(parsed)

    if scaled.is_scaled_job:
        findings += _check_scaled_job(scaled, parsed_triggers, config)
    else:
        findings += _check_triggers_can_be_told_apart(scaled, parsed_triggers)
    return parsed_triggers, findings


def parse_built_in_triggers(scaled: KedaObject) -> tuple[list[ParsedTrigger], list[Finding]]:
    """Return the built-in Azure triggers that this scaler accepts, and warnings about the others."""
    parsed_triggers = []
    findings = []
    for index, node in enumerate(scaled.triggers):
        if not is_built_in(node):
            continue
        try:
            parsed_triggers.append(_parse(scaled, index))
        except Failure as failure:
            for line in failure.message.splitlines():
                message = f"{line} (migrate refuses this)"
                findings.append(Finding.warning(scaled.where_trigger(index), message))
    return parsed_triggers, findings


def job_requests(scaled_job: KedaObject) -> Resources:
    """Return the resources that one Job requests. Raise ValueError if `jobTargetRef` is malformed."""
    node = child(scaled_job.node, "spec", "jobTargetRef")
    tree = yaml_text.plain(node) if node else {}
    job_spec = msgspec.convert(tree, wire.JobSpec, strict=False)
    return job_size(pod_requests(job_spec.template.spec), pods_at_once(job_spec))


def _report_unchecked_triggers(scaled: KedaObject) -> Iterator[Finding]:
    if not scaled.triggers:
        message = "has no list of triggers; if it is a patch, check the rendered result"
        yield Finding.skipped(scaled.where, message)
    if any(is_built_in(node) for node in scaled.triggers):
        yield Finding.warning(scaled.where, "triggers: has a built-in Azure trigger; see migrate")

    for index, node in enumerate(scaled.triggers):
        trigger_type = text_at(node, "type")
        if trigger_type and not is_built_in(node) and not is_for_this_scaler(node):
            message = f"this {quoted(trigger_type)} trigger belongs to another scaler"
            yield Finding.skipped(scaled.where_trigger(index), message)


def _check_trigger(
    scaled: KedaObject, index: int, config: Config | None
) -> tuple[ParsedTrigger | None, list[Finding]]:
    """Return the parsed trigger, or None if the trigger is invalid, and the findings about it."""
    where = scaled.where_trigger(index)
    findings = list(_check_what_keda_needs(where, scaled.triggers[index]))
    try:
        parsed = _parse(scaled, index)
    except Failure as failure:
        findings += [Finding.error(where, line) for line in failure.message.splitlines()]
        return None, findings

    templated_keys = parsed.templated_keys
    findings += _check_keys(parsed)
    if config:
        findings += _check_against_config(parsed, config)

    if templated_keys:
        # The real value of such a key is unknown, so a finding about the key may well be wrong.
        findings = [finding for finding in findings if _key_of(finding) not in templated_keys]
        findings.append(skipped_template_variables(where, templated_keys))
    return parsed, findings


def _parse(scaled: KedaObject, index: int) -> ParsedTrigger:
    """Parse a trigger as KEDA would send it. Raise a Failure if the trigger is invalid."""
    node = scaled.triggers[index]
    metadata = trigger_metadata(node)
    trigger = parse_templated_trigger(metadata)

    dropped_keys = _keys_without_variable(metadata, scaled.environment)
    if dropped_keys:
        sent = {key: value for key, value in metadata.items() if key not in dropped_keys}
        trigger = parse_templated_trigger(sent)
    templated_keys = keys_with_template_variables(metadata)
    where = scaled.where_trigger(index)
    return ParsedTrigger(where, scaled, node, trigger, templated_keys, dropped_keys)


def _keys_without_variable(
    metadata: Mapping[str, str], environment: Mapping[str, str] | None
) -> tuple[str, ...]:
    """Return the known `FromEnv` keys whose variable the container is sure not to have."""
    if environment is None or any(has_template_variable(name) for name in environment):
        return ()
    return tuple(
        key
        for key, variable in metadata.items()
        if key.endswith(FROM_ENV)
        and canonical_key(key)
        and variable not in environment
        and not has_template_variable(variable)
    )


def _key_of(finding: Finding) -> str:
    """Return the key that a finding is about. Such a message has the form "key: problem"."""
    return finding.message.partition(":")[0]


def _check_what_keda_needs(where: str, node: yaml.Node) -> Iterator[Finding]:
    """Yield the mistakes that would keep the trigger's metadata from ever reaching the server."""
    address = text_at(node, "metadata", "scalerAddress")
    if not address:
        yield Finding.error(
            where, "scalerAddress: missing; KEDA needs it, in exactly this spelling"
        )
    elif not SCALER_ADDRESS.fullmatch(address):
        yield Finding.error(where, f"scalerAddress: {quoted(address)} is not HOST:PORT")

    for key, (_, value) in yaml_text.pairs(child(node, "metadata")).items():
        if not isinstance(value, yaml.ScalarNode):
            problem = "must be a single string; separate entries with commas"
        elif value.tag.endswith((":int", ":float", ":bool")):
            problem = "Kubernetes takes only a string here; put the value in quotes"
        else:
            continue
        yield Finding.error(where, f"{key}: {problem}")


def _check_keys(parsed: ParsedTrigger) -> Iterator[Finding]:
    for key in parsed.trigger.unknown_keys:
        message = f"{key}: unknown key, which is ignored{from_env_hints([key])}"
        yield Finding.warning(parsed.where, message)
    if {"poolName", "poolID"} <= parsed.trigger.keys:
        yield Finding.warning(parsed.where, _unused_pool_id_warning(parsed))
    for message in comma_warnings(trigger_metadata(parsed.node)):
        yield Finding.warning(parsed.where, message)

    if not parsed.owner.is_scaled_job:
        for key in _SCALED_JOB_ONLY_KEYS:
            if key in parsed.trigger.keys:
                yield Finding.error(parsed.where, f"{key}: works only in a ScaledJob")
        yield from check_unsafe_keys(parsed)


def _unused_pool_id_warning(parsed: ParsedTrigger) -> str:
    """The server never reads a `poolID` beside a `poolName`, so even a wrong one is no error."""
    fields, _ = read_keys(trigger_metadata(parsed.node))
    message = "is ignored, because poolName wins; remove one of the two"
    try:
        parse_whole_number(fields.values["poolID"], least=1)
    except ValueError as error:
        return f"poolID: {error}, and {message}"
    return f"poolID: {message}"


def _check_against_config(parsed: ParsedTrigger, config: Config) -> Iterator[Finding]:
    """Yield an error for each connection, share or priority class that the trigger cannot use."""
    trigger = parsed.trigger
    for refusal in config_reference_errors(trigger, parsed.owner.namespace, config):
        yield Finding.error(parsed.where, refusal.message)

    connection = config.connections.get(trigger.connection or "")
    address_is_known = {"organizationURL", "namespace"}.isdisjoint(parsed.templated_keys)
    if connection and address_is_known:
        try:
            check_connection(trigger.source, connection)
        except Failure as failure:
            yield Finding.error(parsed.where, failure.message)


def _check_triggers_can_be_told_apart(
    scaled_object: KedaObject, parsed_triggers: Sequence[ParsedTrigger]
) -> Iterator[Finding]:
    """Yield an error if two triggers have the same metadata but different `authenticationRef`s.

    A call from KEDA carries only the metadata, so the server could not tell which credential to use.
    """
    signatures = set()
    signatures_with_ref = set()
    for parsed in parsed_triggers:
        metadata_signature = signature(trigger_metadata(parsed.node))
        ref_name = text_at(parsed.node, "authenticationRef", "name")
        signatures.add(metadata_signature)
        signatures_with_ref.add((metadata_signature, ref_name))

    if len(signatures_with_ref) > len(signatures):
        message = f"triggers: two differ only in their credential; give each a {LABEL} of its own"
        yield Finding.error(scaled_object.where, message)


def _check_scaled_job(
    scaled_job: KedaObject, parsed_triggers: Sequence[ParsedTrigger], config: Config | None
) -> Iterator[Finding]:
    """Yield the findings about the ScaledJob as a whole."""
    where = scaled_job.where
    triggers = [parsed.trigger for parsed in parsed_triggers]
    signatures = [signature(trigger_metadata(parsed.node)) for parsed in parsed_triggers]
    for problem in conflicts(triggers, signatures, scaled_job.strategy):
        yield Finding.error(where, problem)

    if has_template_variable(scaled_job.strategy):
        yield skipped_template_variables(where, ["scalingStrategy.strategy"])
    if scaled_job.rollout_strategy != "gradual":
        message = "rollout.strategy: is not gradual, so any edit deletes the running Jobs"
        yield Finding.warning(where, message)

    for message in _incomplete_settings(scaled_job, triggers):
        yield Finding.warning(where, message)
    if config:
        yield from _check_job_fits_budget(scaled_job, triggers, config)
    for message in _trigger_combination_warnings(scaled_job, triggers):
        yield Finding.warning(where, message)


def _incomplete_settings(scaled_job: KedaObject, triggers: Sequence[Trigger]) -> Iterator[str]:
    """Yield a warning for each setting that should come with another setting, but does not."""
    settings = merged_settings(triggers)
    runs_only_agents = bool(triggers) and all(
        isinstance(trigger.source, PipelinesSource) for trigger in triggers
    )
    keeps_idle_agents = runs_only_agents and keeps_warm_jobs(scaled_job, triggers)

    if keeps_idle_agents and settings.idle_timeout_seconds is None:
        yield "idleTimeoutSeconds: is not set, so agents beyond the warm ones can idle for ever"
    if settings.max_warm_jobs is not None and not settings.learns:
        yield "maxWarmJobs: has no effect without targetWaitSeconds or prewarmNextStage"
    if settings.priority_class and not settings.share:
        yield "priorityClass: has no effect without share"


def _check_job_fits_budget(
    scaled_job: KedaObject, triggers: Sequence[Trigger], config: Config
) -> Iterator[Finding]:
    share = merged_settings(triggers).share
    # A share that the config does not have is reported for the trigger that names it.
    if not share or config.reference_error("share", share, None):
        return
    try:
        requests = job_requests(scaled_job)
    except ValueError as error:
        yield Finding.error(scaled_job.where, f"jobTargetRef: {error}")
        return

    budget = config.policy.budgets[budget_of(share)]
    problem = why_job_never_fits(requests, share, budget)
    if problem:
        yield Finding.error(scaled_job.where, f"share: {problem}")


def _trigger_combination_warnings(
    scaled_job: KedaObject, triggers: Sequence[Trigger]
) -> Iterator[str]:
    """Yield a warning for each way in which the ScaledJob's triggers get in each other's way."""
    sources = [source_key(trigger) for trigger in triggers]
    yield from shared_source_warnings(triggers, sources)

    has_foreign_trigger = not all(is_for_this_scaler(node) for node in scaled_job.triggers)
    # Whether the server may delete Jobs depends on the chart's values, and is checked with those.
    idle_timeout_warning = removal_warning(
        merged_settings(triggers), sources, may_delete=True, has_foreign_trigger=has_foreign_trigger
    )
    if idle_timeout_warning:
        yield idle_timeout_warning
    if has_foreign_trigger:
        yield _foreign_trigger_warning(scaled_job)


def _foreign_trigger_warning(scaled_job: KedaObject) -> str:
    message = "triggers: another scaler's trigger can override this scaler, and obeys no budget"
    cron_nodes = [node for node in scaled_job.triggers if text_at(node, "type") == "cron"]
    if not cron_nodes:
        return message
    advice = cron.advice([trigger_metadata(node) for node in cron_nodes])
    return f"{message}; {advice}"
