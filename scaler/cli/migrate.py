"""Rewrite built-in azure-pipelines and azure-servicebus triggers to this scaler's."""

import argparse
import codecs
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from scaler.config.keys import FROM_ENV
from scaler.config.yaml_nodes import YamlError
from scaler.failure import ErrorKind, Failure
from scaler.manifests.files import STDIN, File, read_files
from scaler.manifests.fit import as_values
from scaler.manifests.migration import migrate, prepare, unprepared
from scaler.manifests.objects import SCALER_ADDRESS, is_ours
from scaler.manifests.review import kustomizations, obstacles, review
from scaler.manifests.values import Installation
from scaler.text import printable, quoted

DEFAULT_ADDRESS = "keda-azure-scaler.keda-azure-scaler.svc:9090"
_PREPARE_FIRST = (
    "warning: a revert of this change would take gradual away, and KEDA would then delete the "
    "running Jobs. Make and apply a commit with `migrate --prepare` first."
)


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
    parser.add_argument(
        "--scaler-address",
        type=_address,
        default=DEFAULT_ADDRESS,
        metavar="HOST:PORT",
        help="where KEDA reaches the scaler (%(default)s)",
    )


def run(arguments: argparse.Namespace) -> int:
    """A migration is made whole or not at all. `--prepare` does no harm, so it does what it can."""
    files = read_files(arguments.files or [STDIN])
    results, said, problems = [], [str(each) for each in kustomizations(files)], []
    for file in files:
        found = obstacles(file)
        problems += [f"{f.where}: {printable(f.message)}" for f in found if f.level == "error"]
        said += [str(each) for each in found if each.level != "error"]
        try:
            result, changes = (
                prepare(file) if arguments.prepare else migrate(file, arguments.scaler_address)
            )
        except (YamlError, Failure) as error:
            problems += [f"{file.label}: {line}" for line in str(error).splitlines()]
            result, changes = file, []
        results.append(result)
        said += [f"{file.label}: {printable(change)}" for change in changes]
    if problems and not arguments.prepare:
        raise Failure(ErrorKind.INVALID, "\n".join([*problems, "nothing was changed"]))
    _write(list(zip(files, results, strict=True)), in_place=arguments.in_place)
    if problems:
        said += [
            *problems,
            "what is named above was not prepared; set rollout.strategy: gradual there",
        ]
    elif all(result is file for file, result in zip(files, results, strict=True)):
        nothing = "no ScaledJob to prepare" if arguments.prepare else "no built-in Azure trigger"
        said.append(
            f"{printable(', '.join(arguments.files)) or 'standard input'}: {nothing}; unchanged"
        )
    elif not arguments.prepare:
        said += _what_next(files, results)
    print(*said, sep="\n", file=sys.stderr)
    return 1 if problems else 0


def _write(pairs: Sequence[tuple[File, File]], *, in_place: bool) -> None:
    printed = False
    for file, result in pairs:
        has_mark = file.data.startswith(codecs.BOM_UTF8)
        if file.name == STDIN or (not in_place and (file.named or result is not file)):
            start = b"\n---\n" if printed else codecs.BOM_UTF8 * has_mark
            sys.stdout.buffer.write(start + result.text.encode())
            printed = True
        elif result is not file:
            try:
                Path(file.name).write_bytes(codecs.BOM_UTF8 * has_mark + result.data)
            except OSError as error:
                why = f"{file.label}: cannot be written: {error.strerror}"
                raise Failure(ErrorKind.UNFIT, why) from None


def _what_next(files: Sequence[File], results: Sequence[File]) -> Iterator[str]:
    """What `check` would say of the result, and the values that it would look for."""
    objects = [
        scaled
        for result in results
        for scaled in result.scaled
        if any(map(is_ours, scaled.triggers))
    ]
    reviewed = review(objects, results, Installation())
    yield from (re.sub("^error", "to do", str(each)) for each in reviewed.findings)
    secrets = {f"connection{FROM_ENV}", f"personalAccessToken{FROM_ENV}"}
    if any(entry.trigger.keys & secrets for entry in reviewed.checked):
        yield "A FromEnv credential now crosses gRPC: turn on TLS, or use connectionRef."
    if any(need.value.startswith("workloadIdentity") for need in reviewed.needs):
        yield "Each identity needs a federated credential for the scaler's service account."
    if any(map(unprepared, files)):
        yield _PREPARE_FIRST
    if namespaces := sorted({scaled.namespace for scaled in objects if scaled.namespace}):
        yield f"If the chart has a list of namespaces, it must hold {printable(', '.join(namespaces))}."
    values = as_values(reviewed.needs).rstrip()
    yield (
        f"These manifests need the chart values:\n{values}"
        if values
        else "These manifests need no chart values."
    )


def _address(text: str) -> str:
    if not SCALER_ADDRESS.fullmatch(text.strip()):
        raise argparse.ArgumentTypeError(f"{quoted(text)} is not HOST:PORT")
    return text.strip()
