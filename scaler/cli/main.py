"""The entry point of `keda-azure-scaler`, which parses the command line and runs one command.

Each command is a module with the functions `add_arguments` and `run`, and the first line of the
module's docstring is the command's summary in `--help`. A command imports slow libraries only when it
runs, so that the other commands start quickly.
"""

import argparse
import io
import os
import sys
from collections.abc import Sequence

from scaler.cli import check, convert, demo, explain, history, migrate, replay, serve
from scaler.failure import Failure
from scaler.version import VERSION

# A shell reports a process that a signal has ended as 128 plus the number of the signal.
_EXIT_CODE_FOR_SIGINT = 130
_EXIT_CODE_FOR_SIGPIPE = 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command that `argv` names, and return the exit code."""
    arguments = _build_parser().parse_args(argv)

    # A name that the terminal's encoding cannot show must not end the command.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")

    try:
        return int(arguments.run(arguments))
    except Failure as failure:
        print(failure.message, file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return _EXIT_CODE_FOR_SIGINT
    except BrokenPipeError:
        # The reader of the output has gone, as with `| head`. Python flushes stdout when it exits,
        # which would fail again unless stdout points elsewhere.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _EXIT_CODE_FOR_SIGPIPE


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="keda-azure-scaler",
        description="A KEDA external scaler for Azure Pipelines and Service Bus.",
    )
    parser.add_argument("--version", action="version", version=VERSION)
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for module in (serve, demo, explain, check, migrate, convert, history, replay):
        name = module.__name__.rpartition(".")[2]
        summary = (module.__doc__ or "").splitlines()[0]
        command = commands.add_parser(name, help=summary, description=summary)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser
