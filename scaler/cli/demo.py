"""Show the scaler beside KEDA's own rule, with no Azure account and no cluster."""

import argparse
import asyncio

from scaler.api import logs
from scaler.cli.signals import stop_event


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--stay", action="store_true", help="stay up, and print grpcurl commands to try"
    )


def run(arguments: argparse.Namespace) -> int:
    from scaler.demo.fortnight import demo_lines
    from scaler.demo.tour import tour

    async def show() -> None:
        await tour(stop_event() if arguments.stay else None)

    logs.configure("error")
    print(*demo_lines(), "", "", sep="\n", flush=True)
    asyncio.run(show())
    return 0
