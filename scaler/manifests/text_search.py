"""This module searches plain text for triggers and scaling strategies outside of manifests.

A trigger may be embedded in a Helm template, a Flux release, chart values, a Kustomize patch or
Terraform. Such a trigger can be neither parsed nor edited. Saying nothing would make a migration
look complete when it is not, so regular expressions find the lines and the commands report them.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator
from typing import NamedTuple

from scaler.config.scaled_job import ADDING_STRATEGIES
from scaler.manifests.files import File

RENDER_ADVICE = "render it (helm template, kustomize build) and give the result to this command"

_IGNORE_COMMENT = "keda-azure-scaler: ignore"
_MAX_MATCHES_PER_SEARCH = 20

# This matches everything between a key and its value, in YAML, JSON and Terraform.
_KEY_TO_VALUE = (
    r"""["'\\]*"""  # the closing quote of the key
    r"[ \t]*[:=][ \t]*"
    r"(&\S{1,80} )?"  # a YAML anchor
    r"(\{\{[^}\n]{0,200}?)?"  # a template up to its default, as in `{{ .type | default `
    r"""["'\\]*"""  # the opening quote of the value
)
_TYPE_KEY = r"(?i:\b(type|kind|default|(trigger|scaler|keda)_?(type)?))"
_BUILT_IN_TYPE = r"(?P<value>azure-(pipelines|servicebus))(?![\w./-])"
_ADDING_STRATEGY = rf"(?P<value>{'|'.join(ADDING_STRATEGIES)})(?![\w-])"

_BUILT_IN_TRIGGER = re.compile(_TYPE_KEY + _KEY_TO_VALUE + _BUILT_IN_TYPE)
# A JSON patch, or Terraform's `set`, has the path under one key and the type under the key `value`.
_PATCH_PATH_OF_TYPE = re.compile(r"triggers[/\[][0-9]+\]?[/.]type")
_BUILT_IN_TRIGGER_IN_PATCH = re.compile(rf"({_TYPE_KEY}|\bvalue){_KEY_TO_VALUE}{_BUILT_IN_TYPE}")
_STRATEGY = re.compile(rf"([sS]trategy|\bvalue){_KEY_TO_VALUE}{_ADDING_STRATEGY}")
_SCALER_ADDRESS_KEY = re.compile(r"(?P<value>scalerAddress)")

_WORDS_ABOUT_SCALING = re.compile(r"(?i:keda|trigger|scal)|poolName|queueName|- type:")
_SCALING_STRATEGY_KEY = re.compile(r"(?i)scaling_?strategy")
_AZURE_OR_EXTERNAL = re.compile(r"azure-(pipe|service)|external")
_START_OF_LABELS = re.compile(r"(?i)(labels|selector|annotations)[\"']?\s*[:=]")


class _Match(NamedTuple):
    line_number: int
    value: str


def lines_to_migrate_by_hand(file: File) -> list[str]:
    """Return a message for each line that a migration must change but `migrate` cannot edit."""
    messages = []
    for match in _built_in_triggers(file):
        subject = f"the built-in trigger {match.value}"
        edit = "set type: external and scalerAddress, with rollout.strategy: gradual in a ScaledJob"
        messages.append(_cannot_edit_message(match.line_number, subject, edit))
    for match in _adding_strategies(file):
        subject = f"the scaling strategy {match.value}"
        edit = "remove the strategy, which would add Jobs on every poll"
        messages.append(_cannot_edit_message(match.line_number, subject, edit))
    return messages


def embedded_external_triggers(file: File) -> list[str]:
    """Return a message for each external trigger that `check` cannot parse."""
    return [
        f"line {match.line_number}: this external trigger is not in a plain manifest; "
        f"to check it, {RENDER_ADVICE}"
        for match in _search(_SCALER_ADDRESS_KEY, file)
    ]


def unmigrated_lines(file: File) -> list[int]:
    """Return the numbers of the lines that `lines_to_migrate_by_hand` has a message for."""
    return [match.line_number for match in _built_in_triggers(file) + _adding_strategies(file)]


def external_trigger_lines(file: File) -> list[int]:
    """Return the numbers of the lines that `embedded_external_triggers` has a message for."""
    return [match.line_number for match in _search(_SCALER_ADDRESS_KEY, file)]


def _built_in_triggers(file: File) -> list[_Match]:
    # An application's own settings may say `Type: azure-servicebus` too.
    if not _WORDS_ABOUT_SCALING.search(file.text):
        return []
    if _PATCH_PATH_OF_TYPE.search(file.text):
        return _search(_BUILT_IN_TRIGGER_IN_PATCH, file)
    return _search(_BUILT_IN_TRIGGER, file)


def _adding_strategies(file: File) -> list[_Match]:
    """Return the scaling strategies with which KEDA would add Jobs on every poll of this scaler."""
    if not _SCALING_STRATEGY_KEY.search(file.text):
        return []
    has_only_other_scalers = "triggers" in file.text and not _AZURE_OR_EXTERNAL.search(file.text)
    if has_only_other_scalers:
        return []
    return _search(_STRATEGY, file)


def _cannot_edit_message(line_number: int, subject: str, manual_edit: str) -> str:
    return (
        f"line {line_number}: {subject} is not in a plain manifest, so migrate cannot edit it: "
        f"{RENDER_ADVICE}, or edit it by hand ({manual_edit}). "
        f'To keep it as it is, end its line with the comment "{_IGNORE_COMMENT}"'
    )


def _search(pattern: re.Pattern[str], file: File) -> list[_Match]:
    """Return the pattern's matches outside comments, labels and objects whose triggers were parsed."""
    if not pattern.search(file.text):
        return []

    lines = list(_searchable_lines(file.text))
    line_starts = [0]
    for line in lines:
        line_starts.append(line_starts[-1] + len(line) + 1)
    parsed_line_numbers = _parsed_line_numbers(file)

    matches = []
    for match in pattern.finditer("\n".join(lines)):
        line_number = bisect_right(line_starts, match.start("value"))
        if line_number not in parsed_line_numbers:
            matches.append(_Match(line_number, match["value"]))
        if len(matches) == _MAX_MATCHES_PER_SEARCH:
            break
    return matches


def _parsed_line_numbers(file: File) -> set[int]:
    """Return the lines of the objects that have a list of triggers, counted from 1."""
    line_numbers: set[int] = set()
    for keda_object in file.objects:
        if keda_object.triggers:
            first = keda_object.node.start_mark.line + 1
            last = keda_object.node.end_mark.line + 1
            line_numbers.update(range(first, last + 1))
    return line_numbers


def _searchable_lines(text: str) -> Iterator[str]:
    """Yield each line, or "" in place of a comment, a label or a line that is marked to be ignored.

    A label such as `type: azure-pipelines` looks like a trigger but is none. A block of labels lasts
    until the next line that is indented no deeper than the block's key.
    """
    labels_indent = None
    for line in text.split("\n"):
        content = line.lstrip(" \t-")
        if not content or content.startswith(("#", "//")):
            yield ""
            continue

        indent = len(line) - len(content)
        if labels_indent is not None and indent <= labels_indent:
            labels_indent = None
        if labels_indent is None and _START_OF_LABELS.search(line) and "triggers" not in line:
            labels_indent = indent

        is_label = labels_indent is not None
        yield "" if is_label or _IGNORE_COMMENT in line else line
