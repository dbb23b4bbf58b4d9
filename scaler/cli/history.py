"""Write a pool's builds as CSV, for `replay`."""

import argparse
import asyncio
import csv
import os
import sys
from collections.abc import Iterable

from prometheus_client import CollectorRegistry

from scaler.api import logs
from scaler.cli.signals import stop_event
from scaler.clock import Clock
from scaler.config.access import PipelinesAccess, organization_url, token
from scaler.config.fields import whole
from scaler.failure import ErrorKind, Failure
from scaler.replay.builds import COLUMNS, Build, as_row
from scaler.text import counted

FOLLOW_SECONDS = 10
_FOLLOWED_COUNT = 200


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The token comes from AZP_TOKEN, and needs only Agent Pools: Read."
    parser.add_argument(
        "pool", nargs="?", metavar="POOL", help="its name or its id; AZP_POOL if not given"
    )
    parser.add_argument("--url", help="the organization; AZP_URL if not given")
    parser.add_argument(
        "--count",
        default="5000",
        metavar="N",
        help="how many finished builds to ask for (%(default)s)",
    )
    parser.add_argument(
        "--follow", action="store_true", help="go on, and write builds as they finish"
    )


def run(arguments: argparse.Namespace) -> int:
    given = {
        "POOL or AZP_POOL": arguments.pool or os.environ.get("AZP_POOL", ""),
        "--url or AZP_URL": arguments.url or os.environ.get("AZP_URL", ""),
        "AZP_TOKEN": os.environ.get("AZP_TOKEN", ""),
    }
    if missing := [name for name, value in given.items() if not value.strip()]:
        raise Failure(ErrorKind.INVALID, f"missing: {', '.join(missing)}")
    pool, url, secret = (value.strip() for value in given.values())
    where = "--count"
    try:
        count, where = whole(arguments.count.strip(), 1), "the organization's URL"
        address, where = organization_url(url), "AZP_TOKEN"
        access = PipelinesAccess(address, token(secret))
    except ValueError as error:
        raise Failure(ErrorKind.INVALID, f"{where}: {error}") from None

    async def write() -> None:
        await write_history(
            Clock(), access, pool, count, stop_event() if arguments.follow else None
        )

    logs.configure("error")
    asyncio.run(write())
    return 0


async def write_history(
    clock: Clock, access: PipelinesAccess, pool: str, count: int, stop: asyncio.Event | None
) -> None:
    """With `stop`, it follows the pool until that is set."""
    from scaler.sources.clients import Network
    from scaler.sources.finished import Follower
    from scaler.sources.upstream import Traffic

    pools, follower = Network(clock, Traffic(CollectorRegistry())).pools(access), Follower()
    try:
        number, _ = await pools.find(int(pool) if pool.isascii() and pool.isdecimal() else pool)
        first = follower.new(await pools.runs(number, count), clock.now())
        _write([COLUMNS, *(as_row(Build(*run)) for run in first)])
        print(f"Azure still had {counted(len(first), 'finished build')}", file=sys.stderr)
        while stop and not stop.is_set():
            try:
                async with clock.timeout(FOLLOW_SECONDS):
                    await stop.wait()
            except TimeoutError:
                pass
            try:
                runs = await pools.runs(number, _FOLLOWED_COUNT)
            except Failure as failure:
                if not failure.kind.is_transient:
                    raise
                print(failure.message, file=sys.stderr)
            else:
                _write(as_row(Build(*run)) for run in follower.new(runs, clock.now()))
    finally:
        await pools.close()


def _write(rows: Iterable[Iterable[str]]) -> None:
    csv.writer(sys.stdout, lineterminator="\n").writerows(rows)
    sys.stdout.flush()
