"""This module runs the checks over a set of files, for both `check` and `migrate`.

`check_file` reports what keeps the commands from seeing a file's triggers at all. `review_objects`
checks the objects that were found: each on its own, then against the chart's values, and then
against each other. The checks themselves are in the modules whose names start with `check_`.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from scaler.manifests.authentication_refs import authentications_by_name, resolve_authentication_ref
from scaler.manifests.check_costs import check_costs
from scaler.manifests.check_deployments import check_builds_counted_twice, check_scale_in
from scaler.manifests.check_object import check_object, parse_built_in_triggers
from scaler.manifests.check_pod import check_pod
from scaler.manifests.check_scaled_objects import check_agent_name_pattern, check_name_clashes
from scaler.manifests.check_urls import check_urls
from scaler.manifests.check_values import check_requirement, check_trigger_against_values
from scaler.manifests.files import File
from scaler.manifests.findings import Finding, ParsedTrigger
from scaler.manifests.objects import KedaObject, is_built_in, is_for_this_scaler, misspellings
from scaler.manifests.pods import Workloads, find_workloads, pod_spec_of
from scaler.manifests.requirements import Requirement, check_dropped_keys, trigger_requirements
from scaler.manifests.text_search import RENDER_ADVICE, lines_to_migrate_by_hand
from scaler.manifests.values import Installation
from scaler.text import listed

_KUSTOMIZE_KEYS_THAT_EDIT = re.compile(
    r"^(namespace|patches|replacements|components|transformers)", re.MULTILINE
)


@dataclass
class Review:
    """The result of checking some ScaledJobs and ScaledObjects."""

    triggers: list[ParsedTrigger] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    unchecked_requirements: list[Requirement] = field(default_factory=list)
    """These could not be checked, because the chart's values are not among the files."""
    credential_errors: list[Finding] = field(default_factory=list)
    """These are the findings which say that a trigger has no credential that the server can use."""


def check_file(file: File) -> list[Finding]:
    """Return what keeps `check` and `migrate` from seeing all of the file's triggers."""
    findings = [Finding.error(file.label, message) for message in lines_to_migrate_by_hand(file)]
    for keda_object in file.objects:
        messages = misspellings(keda_object)
        findings += [Finding.error(keda_object.where, message) for message in messages]
    if not file.problem:
        return findings

    if not file.must_be_valid and not findings:
        return []
    if not file.is_template:
        # A typo in a plain manifest hides its triggers too. The typo is then the thing to fix, so
        # the advice to render the file is left out.
        return [Finding.error(file.label, file.problem)]
    if findings:
        return findings

    message = f"is a template; {RENDER_ADVICE}"
    if file.given_by_name:
        return [Finding.error(file.label, message)]
    return [Finding.skipped(file.label, message)]


def report_kustomizations(files: Sequence[File]) -> list[Finding]:
    """Return a note if Kustomize changes the manifests, as only its output shows such changes."""
    labels = [file.label for file in files if _is_kustomization_that_edits(file)]
    if not labels:
        return []
    message = f"Kustomize may change the manifests; to check those changes, {RENDER_ADVICE}"
    return [Finding.skipped(listed(labels), message)]


def _is_kustomization_that_edits(file: File) -> bool:
    is_kustomization = Path(file.name).stem.lower() == "kustomization"
    return is_kustomization and bool(_KUSTOMIZE_KEYS_THAT_EDIT.search(file.text))


def review_objects(
    objects: Sequence[KedaObject], files: Sequence[File], installation: Installation
) -> Review:
    """Check ScaledJobs and ScaledObjects. Their TriggerAuthentications are looked up in `files`."""
    review = Review()
    authentications = authentications_by_name(files)
    workloads = find_workloads(files)
    may_be_patched = any(_is_kustomization_that_edits(file) for file in files)
    # A patch may add variables to a target, so only an unpatched target shows that one is missing.
    if not may_be_patched:
        objects = [
            replace(scaled, target_pod_spec=pod_spec_of(scaled, workloads)) for scaled in objects
        ]

    all_azure_triggers = []
    for scaled in objects:
        parsed_triggers, findings = check_object(scaled, installation.config)
        review.triggers += parsed_triggers
        review.findings += findings
        for parsed in parsed_triggers:
            _check_against_installation(parsed, authentications, installation, review)

        built_in_triggers, findings = parse_built_in_triggers(scaled)
        review.findings += findings
        for parsed in built_in_triggers:
            review.findings += check_dropped_keys(parsed)

        # A mistake in the pods does the same harm under KEDA's built-in triggers as under ours.
        azure_triggers = parsed_triggers + built_in_triggers
        all_azure_triggers += azure_triggers
        review.findings += _check_pods(
            scaled, azure_triggers, workloads, may_be_patched=may_be_patched
        )

    review.findings += check_costs(review.triggers)
    review.findings += check_name_clashes(review.triggers)
    review.findings += check_builds_counted_twice(all_azure_triggers)
    return review


def _check_pods(
    scaled: KedaObject,
    parsed_triggers: Sequence[ParsedTrigger],
    workloads: Workloads,
    *,
    may_be_patched: bool,
) -> Iterator[Finding]:
    """Yield the findings about the pods that an object scales, unless it has no Azure trigger."""
    if not any(is_built_in(node) or is_for_this_scaler(node) for node in scaled.triggers):
        return
    pod = pod_spec_of(scaled, workloads)
    for parsed in parsed_triggers:
        yield from check_urls(parsed, pod)

    if scaled.is_scaled_job:
        triggers = [parsed.trigger for parsed in parsed_triggers]
        yield from check_pod(scaled, triggers, may_be_patched=may_be_patched)
    else:
        yield from check_scale_in(scaled, parsed_triggers)


def _check_against_installation(
    parsed: ParsedTrigger,
    authentications: Mapping[str, list[KedaObject]],
    installation: Installation,
    review: Review,
) -> None:
    """Add to the review whether the installed server can serve the trigger."""
    values = installation.values
    ref = resolve_authentication_ref(parsed, authentications)
    for result in trigger_requirements(parsed, ref, installation.config):
        if isinstance(result, Finding):
            review.findings.append(result)
            if result.level == "error":
                review.credential_errors.append(result)
        elif values is None:
            review.unchecked_requirements.append(result)
        else:
            review.findings += check_requirement(result, values)

    if values is None:
        # Without the chart's values, nothing says that the server watches this namespace.
        review.findings += check_agent_name_pattern(parsed)
    else:
        review.findings += check_trigger_against_values(parsed, ref, values)
