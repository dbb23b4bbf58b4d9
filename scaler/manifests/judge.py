"""What `check` can tell of one ScaledJob or ScaledObject, without asking anybody."""

from collections.abc import Iterator, Sequence

import msgspec
import yaml

from scaler.cluster import wire
from scaler.cluster.requests import job_size, pod_requests, pods_at_once
from scaler.config import yaml_text
from scaler.config.credentials import check_connection, entry_refusals
from scaler.config.file import Config
from scaler.config.keys import FROM_ENV, LABEL, signature
from scaler.config.pipelines_trigger import PipelinesSource
from scaler.config.scaled_job import (
    CLUSTER_KEYS,
    conflicts,
    merged_settings,
    pool_warnings,
    removal_warning,
    stated_source,
)
from scaler.config.trigger import Trigger
from scaler.failure import Failure
from scaler.manifests import cron
from scaler.manifests.blanks import has_blank, parse_around_blanks, unjudged_keys
from scaler.manifests.commas import cut_values
from scaler.manifests.findings import Checked, Finding, skipped, warning
from scaler.manifests.objects import (
    SCALER_ADDRESS,
    Object,
    child,
    is_built_in,
    is_ours,
    text_at,
    trigger_metadata,
)
from scaler.manifests.scaled_objects import unsafe_keys
from scaler.plan.budget.allot import misfit
from scaler.plan.policy import Resources, budget_of
from scaler.text import quoted


def judge(scaled: Object, config: Config | None) -> tuple[list[Checked], list[Finding]]:
    findings = list(_not_ours(scaled.where, scaled))
    checked, signatures = [], []
    ours = {number: node for number, node in enumerate(scaled.triggers) if is_ours(node)}
    for number, node in ours.items():
        where, metadata = f"{scaled.where}: triggers[{number}]", trigger_metadata(node)
        found, unjudged = list(_as_written(where, node, scaled)), unjudged_keys(metadata)
        try:
            trigger = parse_around_blanks(metadata)
        except Failure as failure:
            findings += found + [Finding(where, line) for line in failure.message.splitlines()]
            continue
        checked.append(Checked(where, scaled, node, trigger, unjudged))
        signatures.append(signature(metadata))
        found += _trigger(checked[-1], config)
        findings += [each for each in found if each.message.partition(":")[0] not in unjudged]
        if unjudged:
            findings.append(
                skipped(where, f"{', '.join(unjudged)}: a value to be filled in is not judged")
            )
    if not scaled.is_job:
        refs = (text_at(each.node, "authenticationRef", "name") for each in checked)
        if len(set(zip(signatures, refs, strict=True))) > len(set(signatures)):
            alike = f"triggers: two differ only in their credential; give each a {LABEL} of its own"
            findings.append(Finding(scaled.where, alike))
    if ours and scaled.is_job:
        where, triggers = scaled.where, [entry.trigger for entry in checked]
        findings += [
            Finding(where, why) for why in conflicts(triggers, signatures, scaled.strategy)
        ]
        findings += _scaled_job(where, scaled, triggers, config)
        foreign, readings = len(ours) < len(scaled.triggers), list(map(stated_source, triggers))
        findings += [warning(where, problem) for problem in pool_warnings(triggers, readings)]
        rule = merged_settings(triggers)
        if why := removal_warning(rule, readings, may_delete=True, has_foreign_trigger=foreign):
            findings.append(warning(where, why))
        if foreign:
            why = "triggers: a foreign trigger's metric can win over ours, and obeys no budget"
            crons = [trigger_metadata(n) for n in scaled.triggers if text_at(n, "type") == "cron"]
            findings.append(warning(where, f"{why}; {cron.advice(crons)}" if crons else why))
    return checked, findings


def requested(scaled: Object) -> Resources:
    """By one Job. Raises a ValueError for a spec that cannot be read."""
    target = child(scaled.node, "spec", "jobTargetRef")
    spec = msgspec.convert(yaml_text.plain(target) if target else {}, wire.JobSpec, strict=False)
    return job_size(pod_requests(spec.template.spec), pods_at_once(spec))


def _not_ours(where: str, scaled: Object) -> Iterator[Finding]:
    if not scaled.triggers:
        yield skipped(where, "has no list of triggers; if it is a patch, check the rendered result")
    if any(map(is_built_in, scaled.triggers)):
        yield warning(where, "triggers: has a built-in Azure trigger; see migrate")
    for number, node in enumerate(scaled.triggers):
        if not is_built_in(node) and not is_ours(node) and (kind := text_at(node, "type")):
            yield skipped(
                f"{where}: triggers[{number}]", f"this {quoted(kind)} trigger is not ours"
            )


def _as_written(where: str, node: yaml.Node, scaled: Object) -> Iterator[Finding]:
    if not (address := text_at(node, "metadata", "scalerAddress")):
        yield Finding(where, "scalerAddress: missing; KEDA needs it, in exactly this spelling")
    elif not SCALER_ADDRESS.fullmatch(address):
        yield Finding(where, f"scalerAddress: {quoted(address)} is not HOST:PORT")
    variables = scaled.variables
    for key, (_, value) in yaml_text.pairs(child(node, "metadata")).items():
        if not isinstance(value, yaml.ScalarNode):
            yield Finding(where, f"{key}: must be one text; separate entries with commas")
        elif value.tag.endswith((":int", ":float", ":bool")):
            yield Finding(where, f"{key}: Kubernetes takes only text here; put the value in quotes")
        elif key.endswith(FROM_ENV) and variables is not None and value.value not in variables:
            yield Finding(
                where, f"{key}: the container has no such variable, so KEDA would drop the key"
            )


def _trigger(checked: Checked, config: Config | None) -> Iterator[Finding]:
    where, scaled, trigger = checked.where, checked.scaled, checked.trigger
    for key in trigger.unknown_keys:
        yield warning(where, f"{key}: unknown key, which is ignored")
    for problem in cut_values(trigger_metadata(checked.node)):
        yield warning(where, problem)
    if not scaled.is_job:
        yield from (
            Finding(where, f"{key}: works only in a ScaledJob")
            for key in (*CLUSTER_KEYS, "idleTimeoutSeconds", "targetWaitSeconds", "manageAgents")
            if key in trigger.keys
        )
        yield from unsafe_keys(checked)
    if config:
        refusals = entry_refusals(trigger, scaled.namespace, config)
        try:
            connection = config.connections.get(trigger.connection or "")
            if connection and not {"organizationURL", "namespace"} & set(checked.unjudged):
                check_connection(trigger.source, connection)
        except Failure as failure:
            refusals.append(failure)
        yield from (Finding(where, refusal.message) for refusal in refusals)


def _scaled_job(
    where: str, scaled: Object, triggers: Sequence[Trigger], config: Config | None
) -> Iterator[Finding]:
    rule = merged_settings(triggers)
    if has_blank(scaled.strategy):
        yield skipped(where, "scalingStrategy.strategy: a value to be filled in is not judged")
    if scaled.rollout != "gradual":
        yield warning(
            where, "rollout.strategy: is not gradual, so any edit deletes the running Jobs"
        )
    warm = bool(rule.warm_jobs or rule.schedule or rule.target_wait_seconds)
    warm = warm or text_at(scaled.node, "spec", "minReplicaCount") not in ("", "0")
    agents = triggers and all(isinstance(trigger.source, PipelinesSource) for trigger in triggers)
    if warm and agents and rule.idle_timeout_seconds is None:
        yield warning(
            where,
            "idleTimeoutSeconds: is not set, so agents beyond the warm ones can idle for ever",
        )
    if rule.max_warm_jobs is not None and not rule.target_wait_seconds:
        yield warning(where, "maxWarmJobs: has no effect without targetWaitSeconds")
    if rule.priority_class and not rule.share:
        yield warning(where, "priorityClass: has no effect without share")
    if config and rule.share and not config.refusal("share", rule.share, None):
        try:
            size = requested(scaled)
        except ValueError as error:
            yield Finding(where, f"jobTargetRef: {error}")
            return
        if problem := misfit(size, rule.share, config.policy.budgets[budget_of(rule.share)]):
            yield Finding(where, f"share: {problem}")
