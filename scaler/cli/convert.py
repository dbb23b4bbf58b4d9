"""Turn agents under a ScaledObject into a ScaledJob, which never ends a busy agent.

When a Deployment or a StatefulSet scales in, Kubernetes may remove a pod that runs a build. This
command prints a ScaledJob to use instead, and changes no file. All messages go to standard error.
If any ScaledObject cannot be converted, no manifest is printed. The conversion itself is in
`scaler.manifests.convert`.
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

from scaler.cli.migrate import add_scaler_address_argument
from scaler.failure import ErrorKind, Failure
from scaler.manifests.check_values import secret_names_advice, values_that_meet
from scaler.manifests.convert import convert
from scaler.manifests.files import STDIN, read_files
from scaler.manifests.review import Review
from scaler.text import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="*",
        metavar="FILE",
        help="the ScaledObject and its Deployment or StatefulSet; standard input if none",
    )
    add_scaler_address_argument(parser)


def run(arguments: argparse.Namespace) -> int:
    for name in arguments.files:
        # In a folder, only the files that mention KEDA are read, and a Deployment does not.
        if Path(name).is_dir():
            example = Path(name, "*.yaml")
            message = printable(f"{name}: is a folder; name its files, as in {example}")
            raise Failure(ErrorKind.INVALID, message)

    files = read_files(arguments.files or [STDIN])
    try:
        conversion = convert(files, arguments.scaler_address)
    except Failure as failure:
        raise Failure(ErrorKind.INVALID, f"{failure.message}\nnothing was converted") from None
    sys.stdout.buffer.write(conversion.text.encode())
    sys.stdout.buffer.flush()

    findings = [str(finding) for finding in conversion.review.findings]
    paragraphs = [
        "\n".join([*conversion.messages, *findings]),
        "\n".join(_what_the_result_needs(conversion.review)),
        *conversion.switch_over_steps,
    ]
    print("\n\n".join(paragraph for paragraph in paragraphs if paragraph), file=sys.stderr)
    return 0


def _what_the_result_needs(review: Review) -> Iterator[str]:
    """Yield the rights in Azure and the chart values that the ScaledJobs need."""
    yield (
        "The token needs the scope Agent Pools: Read & manage. "
        "Its owner, or the identity, needs the role Administrator on the pool."
    )
    requirements = review.unchecked_requirements
    if any(requirement.path.startswith("workloadIdentity") for requirement in requirements):
        yield "Each identity needs a federated credential for the scaler's service account."
    if any("personalAccessTokenFromEnv" in parsed.trigger.keys for parsed in review.triggers):
        yield "KEDA sends a FromEnv token over gRPC: turn on TLS, or use connectionRef."

    namespaces = sorted({parsed.owner.namespace or "" for parsed in review.triggers} - {""})
    if namespaces:
        yield printable(
            f"If the chart has a list of namespaces, it must hold {', '.join(namespaces)}."
        )
    yield from secret_names_advice(requirements)
    paths = ", ".join(sorted({requirement.path for requirement in requirements}))
    yield f"The result needs the chart values {paths}:"
    yield values_that_meet(requirements).rstrip()
