"""Rewrite built-in azure-pipelines and azure-servicebus triggers to this scaler's.

The manifests go to standard output, or back into their files, and all messages go to standard
error. If any file cannot be migrated, or a migrated trigger would have no credential, nothing is
written. `--prepare` cannot do harm, so it changes what it can and names the rest. The edits
themselves are in `scaler.manifests.migration`.
"""

import argparse
import codecs
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from scaler.config.keys import FROM_ENV
from scaler.config.yaml_nodes import YamlError
from scaler.failure import ErrorKind, Failure
from scaler.manifests.check_values import secret_names_advice, values_that_meet
from scaler.manifests.files import STDIN, File, read_files
from scaler.manifests.migration import migrate, prepare, unprepared_scaled_jobs
from scaler.manifests.migration_env import RelatedObjects
from scaler.manifests.objects import SCALER_ADDRESS, KedaObject, is_built_in, is_for_this_scaler
from scaler.manifests.passed_over import report_unmigrated
from scaler.manifests.review import Review, check_file, report_kustomizations, review_objects
from scaler.manifests.values import Installation
from scaler.text import printable, quoted

DEFAULT_ADDRESS = "keda-azure-scaler.keda-azure-scaler.svc:9090"

_FROM_ENV_CREDENTIAL_KEYS = {f"connection{FROM_ENV}", f"personalAccessToken{FROM_ENV}"}
_FIX_THE_CREDENTIAL = (
    "without a working credential no Job or pod would start. Correct the built-in trigger, or add "
    "connectionRef to its metadata, and run migrate again"
)
_PREPARE_FIRST = (
    "warning: reverting this change would remove rollout.strategy: gradual, and KEDA would then "
    "delete the running Jobs. Make and apply a commit with `migrate --prepare` first."
)


@dataclass
class _FileResult:
    """The outcome for one file, before anything is written."""

    original: File
    edited: File
    messages: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """These say why the file, or a part of it, could not be edited."""

    @property
    def is_changed(self) -> bool:
        return self.edited is not self.original


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="*", metavar="FILE", help="manifests or folders; standard input if none"
    )
    parser.add_argument(
        "--prepare",
        action="store_true",
        help="set only rollout.strategy: gradual, so that the migration can be reverted",
    )
    parser.add_argument(
        "-i", "--in-place", action="store_true", help="change the files instead of printing"
    )
    add_scaler_address_argument(parser)


def add_scaler_address_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--scaler-address",
        type=_parse_address,
        default=DEFAULT_ADDRESS,
        metavar="HOST:PORT",
        help="where KEDA reaches the scaler (%(default)s)",
    )


def run(arguments: argparse.Namespace) -> int:
    files = read_files(arguments.files or [STDIN])
    related = RelatedObjects.find(files)
    results = [_edit_file(file, related, arguments) for file in files]
    problems = [problem for result in results for problem in result.problems]
    notes = [str(finding) for finding in report_kustomizations(files)]
    unread_files = report_unmigrated(arguments.files, files)
    notes += [str(finding) for finding in unread_files]
    if not arguments.prepare:
        review = _review(results)
        problems += _credential_problems(files, review)
        if problems:
            raise Failure(ErrorKind.INVALID, "\n".join([*problems, *notes, "nothing was changed"]))
    _write_results(results, in_place=arguments.in_place)

    messages = list(notes)
    for result in results:
        messages += result.messages
    if problems:
        messages += problems
        messages.append("what is named above was not prepared; set rollout.strategy: gradual there")
    elif not any(result.is_changed for result in results):
        messages.append(_unchanged_message(arguments, has_unread_triggers=bool(unread_files)))
    elif not arguments.prepare:
        messages += _next_steps(results, review)
    print("\n".join(messages), file=sys.stderr)
    return 1 if problems else 0


def _edit_file(file: File, related: RelatedObjects, arguments: argparse.Namespace) -> _FileResult:
    """Prepare or migrate one file in memory."""
    result = _FileResult(original=file, edited=file)
    for finding in check_file(file):
        if finding.level == "error":
            result.problems.append(f"{finding.where}: {printable(finding.message)}")
        else:
            result.messages.append(str(finding))

    try:
        if arguments.prepare:
            result.edited, changes = prepare(file)
        else:
            result.edited, changes = migrate(file, arguments.scaler_address, related)
    except (YamlError, Failure) as error:
        result.problems += [f"{file.label}: {line}" for line in str(error).splitlines()]
    else:
        result.messages += [f"{file.label}: {printable(change)}" for change in changes]
    return result


def _write_results(results: Sequence[_FileResult], *, in_place: bool) -> None:
    has_printed = False
    for result in results:
        original = result.original
        if in_place and original.name != STDIN:
            if result.is_changed:
                _overwrite(result)
        elif original.given_by_name or result.is_changed:
            # The printed files form one YAML stream, so only the first may have a byte order mark.
            prefix = b"\n---\n" if has_printed else _byte_order_mark(original)
            sys.stdout.buffer.write(prefix + result.edited.text.encode())
            has_printed = True


def _overwrite(result: _FileResult) -> None:
    original = result.original
    try:
        Path(original.name).write_bytes(_byte_order_mark(original) + result.edited.data)
    except OSError as error:
        message = f"{original.label}: cannot be written: {error.strerror}"
        raise Failure(ErrorKind.MISCONFIGURED, message) from None


def _byte_order_mark(file: File) -> bytes:
    """Return the byte order mark that the file starts with, which parsing has dropped, or b""."""
    return codecs.BOM_UTF8 if file.data.startswith(codecs.BOM_UTF8) else b""


def _unchanged_message(arguments: argparse.Namespace, *, has_unread_triggers: bool) -> str:
    where = printable(", ".join(arguments.files)) or "standard input"
    if has_unread_triggers:
        return f"{where}: nothing was changed, but the files named above still need to be migrated"
    reason = "no ScaledJob to prepare" if arguments.prepare else "no built-in Azure trigger to edit"
    return f"{where}: {reason}; unchanged"


def _review(results: Sequence[_FileResult]) -> Review:
    """Return what `check` would find in the migrated files."""
    files = [result.edited for result in results]
    return review_objects(_objects_of_this_scaler(results), files, Installation())


def _objects_of_this_scaler(results: Sequence[_FileResult]) -> list[KedaObject]:
    objects = [scaled for result in results for scaled in result.edited.scaled_jobs_and_objects]
    return [scaled for scaled in objects if any(map(is_for_this_scaler, scaled.triggers))]


def _credential_problems(originals: Sequence[File], review: Review) -> list[str]:
    """Return why a trigger that this run migrates would be left without a working credential."""
    migrated_triggers = {
        scaled.where_trigger(index)
        for file in originals
        for scaled in file.scaled_jobs_and_objects
        for index, node in enumerate(scaled.triggers)
        if is_built_in(node)
    }
    problems = [
        printable(f"{finding.where}: {finding.message}")
        for finding in review.credential_errors
        if finding.where in migrated_triggers
    ]
    return [*problems, _FIX_THE_CREDENTIAL] if problems else []


def _next_steps(results: Sequence[_FileResult], review: Review) -> Iterator[str]:
    """Yield what `check` would find in the migrated files, and the chart values that they need."""
    objects = _objects_of_this_scaler(results)
    requirements = review.unchecked_requirements

    for finding in review.findings:
        # The migration itself has succeeded, so an error is shown as work that remains.
        if finding.level == "error":
            yield "to do" + str(finding).removeprefix("error")
        else:
            yield str(finding)

    if any(parsed.trigger.keys & _FROM_ENV_CREDENTIAL_KEYS for parsed in review.triggers):
        yield "KEDA now sends a FromEnv credential over gRPC: turn on TLS, or use connectionRef."
    if any(requirement.path.startswith("workloadIdentity") for requirement in requirements):
        yield "Each identity needs a federated credential for the scaler's service account."
    if any(unprepared_scaled_jobs(result.original) for result in results):
        yield _PREPARE_FIRST

    namespaces = {scaled.namespace for scaled in objects if scaled.namespace}
    if namespaces:
        names = printable(", ".join(sorted(namespaces)))
        yield f"If the chart has a list of namespaces, it must hold {names}."

    yield from secret_names_advice(requirements)
    values = values_that_meet(requirements).rstrip()
    if values:
        yield f"These manifests need the chart values:\n{values}"
    else:
        yield "These manifests need no chart values."


def _parse_address(text: str) -> str:
    address = text.strip()
    if not SCALER_ADDRESS.fullmatch(address):
        raise argparse.ArgumentTypeError(f"{quoted(text)} is not HOST:PORT")
    return address
