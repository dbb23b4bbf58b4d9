"""Rewrite built-in azure-pipelines and azure-servicebus triggers to this scaler's."""

import argparse
import codecs
import sys
from collections.abc import Iterator
from pathlib import Path

import yaml

from scaler.cli import manifests
from scaler.cli.edits import Edits
from scaler.cli.manifests import (
    BUILT_IN,
    SCALER_ADDRESS,
    STDIN,
    Scaled,
    child,
    text_at,
    trigger_metadata,
)
from scaler.config import yaml_text
from scaler.config.credentials import check_address, stated_url
from scaler.config.keys import FROM_ENV, signature
from scaler.config.scaled_job import ADDING_STRATEGIES, conflicts
from scaler.config.trigger import Trigger, parse_trigger
from scaler.failure import Cause, Failure
from scaler.text import printable, quoted

DEFAULT_ADDRESS = "keda-azure-scaler.keda-azure-scaler.svc:9090"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="*", metavar="FILE", help="manifests; standard input if none"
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
    """Nothing is written unless every file can be migrated."""
    results, said, problems = [], [], []
    for name in arguments.files or [STDIN]:
        label = "standard input" if name == STDIN else printable(name)
        try:
            data = manifests.read_file(name)
            text, changes = migrate(yaml_text.decode(data), arguments.scaler_address)
        except (yaml_text.YamlError, Failure) as error:
            problems += [f"{label}: {line}" for line in str(error).splitlines()]
            continue
        results.append((name, data, text))
        said += [
            f"{label}: {change}" for change in changes or ["no built-in Azure trigger; unchanged"]
        ]
    if problems:
        raise Failure(Cause.INVALID, "\n".join([*problems, "nothing was changed"]))
    printed = False
    for name, data, text in results:
        output = (
            codecs.BOM_UTF8 * (data.startswith(codecs.BOM_UTF8) and not printed) + text.encode()
        )
        if name == STDIN or not arguments.in_place:
            sys.stdout.buffer.write(b"\n---\n" * printed + output)
            printed = True
        elif output != data:
            try:
                Path(name).write_bytes(output)
            except OSError as error:
                raise Failure(
                    Cause.UNFIT, f"{printable(name)}: cannot be written: {error.strerror}"
                ) from None
    print(*said, sep="\n", file=sys.stderr)
    return 0


def migrate(text: str, address: str) -> tuple[str, list[str]]:
    """The new text, and what a user should know of the change."""
    edits, said, problems = Edits(text), [], []
    for scaled in manifests.scaled_objects(yaml_text.documents(text)):
        built_in = {
            n: node for n, node in enumerate(scaled.triggers) if text_at(node, "type") in BUILT_IN
        }
        triggers = []
        for number, node in built_in.items():
            where = f"{scaled}: triggers[{number}]"
            try:
                triggers.append(parse_trigger(trigger_metadata(node), resolved=False))
            except Failure as failure:
                problems += [f"{where}.metadata: {line}" for line in failure.message.splitlines()]
                continue
            edits.set(node, ["type"], "external")
            edits.set(node, ["metadata", "scalerAddress"], address)
            said.append(f"{where}: {text_at(node, 'type')} is now external, at {address}")
            said += [f"{where}: {need}" for need in _needs(node, triggers[-1], scaled)]
        if built_in and scaled.is_job:
            signatures = [signature(trigger_metadata(node)) for node in built_in.values()]
            problems += [
                f"{scaled}: {problem}" for problem in conflicts(triggers, signatures, "default")
            ]
            said += [f"{scaled}: {change}" for change in _prepare(scaled, edits)]
            if len(built_in) < len(scaled.triggers):
                said.append(
                    f"{scaled}: has other triggers, whose larger metric can win over this one"
                )
    if problems:
        raise Failure(Cause.INVALID, "\n".join(problems))
    return edits.result(), said


def _prepare(scaled: Scaled, edits: Edits) -> Iterator[str]:
    if scaled.rollout != "gradual":
        old = text_at(scaled.node, "spec", "rolloutStrategy")
        path = ["spec", "rolloutStrategy"] if old else ["spec", "rollout", "strategy"]
        edits.set(scaled.node, path, "gradual")
        yield f"{'.'.join(path[1:])} is now gradual, so that this edit keeps the running Jobs"
    path = ["spec", "scalingStrategy", "strategy"]
    if (strategy := text_at(scaled.node, *path)) in ADDING_STRATEGIES:
        edits.set(scaled.node, path, "default")
        yield f"scalingStrategy.strategy is now default, as {strategy} would add Jobs on every poll"


def _needs(node: yaml.Node, trigger: Trigger, scaled: Scaled) -> Iterator[str]:
    if any(key.endswith(FROM_ENV) and key != "organizationURLFromEnv" for key in trigger.keys):
        yield "its FromEnv credential works as it is, but crosses gRPC: turn on TLS, or use connectionRef"
    elif child(node, "authenticationRef"):
        yield (
            f"its authenticationRef {quoted(text_at(node, 'authenticationRef', 'name'))} needs the chart's "
            "triggerAuthentication.enabled; with azure-workload also workloadIdentity.enabled, and a "
            "federated credential for the scaler's service account. Only secretTargetRef and "
            "azure-workload work; for any other source use connectionRef"
        )
        try:
            if url := stated_url(trigger.source):
                check_address(url, None, granted=True)
        except Failure as failure:
            yield failure.message
    else:
        yield "it has no credential: add connectionRef"
    if not scaled.is_job and (
        text_at(node, "metricType") == "Value"
        or child(scaled.node, "spec", "advanced", "scalingModifiers")
    ):
        yield "its metric now counts replicas, not items: review metricType and scalingModifiers"


def _address(text: str) -> str:
    if not SCALER_ADDRESS.fullmatch(text.strip()):
        raise argparse.ArgumentTypeError(f"{quoted(text)} is not HOST:PORT")
    return text.strip()
