"""Validate manifests, the chart's values and the config file.

A mistake in a trigger otherwise shows only in the cluster, when builds or messages wait. This
command prints one line for each finding and then a summary. It exits with 1 if any finding is an
error, so it can run in CI.
"""

import argparse
import asyncio
from collections import Counter
from collections.abc import Sequence

from scaler.api import logs
from scaler.config.file import Config
from scaler.manifests.check_priority_classes import check_priority_classes
from scaler.manifests.files import File, read_files
from scaler.manifests.findings import Finding, ParsedTrigger
from scaler.manifests.installations import choose_installation, find_installations
from scaler.manifests.passed_over import report_unread
from scaler.manifests.review import Review, check_file, report_kustomizations, review_objects
from scaler.manifests.text_search import embedded_external_triggers
from scaler.manifests.values import Installation
from scaler.text import counted

_KEYS_THAT_REFER_TO_THE_CONFIG = {"connectionRef", "share", "priorityClass"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="+",
        metavar="FILE",
        help="manifests, chart values, a config file, or folders of them; - for standard input",
    )
    parser.add_argument(
        "--live",
        action="store_true",
        help="also ask Azure, through connectionRef or with AZP_TOKEN, AZP_URL and "
        "SERVICEBUS_CONNECTION; without AZP_TOKEN, the login of the Azure CLI is used",
    )


def run(arguments: argparse.Namespace) -> int:
    files = read_files(arguments.files)
    installation_files, findings = find_installations(files)
    installation, ambiguity_warnings = choose_installation(installation_files)
    findings += _check_files(files)
    findings += report_unread(arguments.files, files)

    objects = [scaled for file in files for scaled in file.scaled_jobs_and_objects]
    if objects:
        findings += ambiguity_warnings
        findings += report_kustomizations(files)
    review = review_objects(objects, files, installation)
    findings += review.findings
    findings += _report_missing_values(review, installation)

    # A run that checked nothing must not look like a clean result.
    only_skipped = all(finding.level == "skipped" for finding in findings)
    if only_skipped and not review.triggers and not installation_files:
        where = ", ".join(arguments.files)
        findings.append(Finding.warning(where, "no trigger of this scaler was found"))

    # If no single config was chosen, it is unknown which config's classes the triggers use.
    triggers_of_config = review.triggers if installation.config else []
    for entry in installation_files:
        config = entry.installation.config
        if config:
            findings += [Finding.warning(entry.file.label, text) for text in config.warnings]
            findings += check_priority_classes(entry.file.label, config, triggers_of_config)

    if arguments.live:
        findings += _ask_azure(review.triggers, installation.config or Config())

    for finding in findings:
        print(finding)
    print(_summary(findings, len(review.triggers), len(installation_files)))
    has_errors = any(finding.level == "error" for finding in findings)
    return 1 if has_errors else 0


def _check_files(files: Sequence[File]) -> list[Finding]:
    """Return the findings about files and triggers that cannot be parsed."""
    findings = []
    for file in files:
        findings += check_file(file)
        if not file.problem:
            messages = embedded_external_triggers(file)
            findings += [Finding.skipped(file.label, message) for message in messages]
    return findings


def _report_missing_values(review: Review, installation: Installation) -> list[Finding]:
    """Return a note on what the triggers require of values and a config that were not given."""
    if installation.values or not review.triggers:
        return []
    parts = ["give them too, to check the triggers against them"]

    required_values = {requirement.path for requirement in review.unchecked_requirements}
    if required_values:
        parts.append(f"they must set {', '.join(sorted(required_values))}")

    used_keys = {key for parsed in review.triggers for key in parsed.trigger.keys}
    config_keys = used_keys & _KEYS_THAT_REFER_TO_THE_CONFIG
    if config_keys and not installation.config:
        parts.append(f"their config must have each {', '.join(sorted(config_keys))}")
    return [Finding.skipped("the chart's values", "; ".join(parts))]


def _ask_azure(triggers: Sequence[ParsedTrigger], config: Config) -> list[Finding]:
    # The Azure SDKs are slow to import, so they are loaded only for --live.
    from scaler.cli.live import check_live

    logs.configure("error")
    return asyncio.run(check_live(triggers, config))


def _summary(findings: Sequence[Finding], trigger_count: int, config_count: int) -> str:
    levels = Counter(finding.level for finding in findings)
    return (
        f"{counted(trigger_count, 'trigger')} and {counted(config_count, 'config file')} parsed; "
        f"{counted(levels['error'], 'error')}, {counted(levels['warning'], 'warning')}"
    )
