"""Compare this scaler with KEDA's built-in triggers, without an Azure account or a cluster.

The command first replays two weeks of made-up builds. It then starts the real server against local
stand-ins for Azure, and tells how many Jobs each trigger starts in five typical cases.
"""

import argparse
import asyncio

from scaler.api import logs
from scaler.cli.signals import stop_event


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--stay",
        action="store_true",
        help="keep the server running, and print grpcurl commands to try",
    )


def run(arguments: argparse.Namespace) -> int:
    # These are imported here so that the other commands start quickly.
    from scaler.demo.fortnight import print_replay
    from scaler.demo.tour import tour

    async def run_tour() -> None:
        stop = stop_event() if arguments.stay else None
        await tour(stop)

    logs.configure("error")
    print_replay()
    asyncio.run(run_tour())
    return 0
