"""Write a pool's finished builds as CSV, for `replay`.

The command asks Azure once for the builds that it still has, and prints them to stdout. Azure may
forget the builds of agents that are gone, so with `--follow` the command keeps reading the pool and
prints each further build when it finishes.
"""

import argparse
import asyncio
import csv
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from prometheus_client import CollectorRegistry

from scaler.api import logs
from scaler.cli.signals import stop_event
from scaler.clock import Clock
from scaler.config.access import PipelinesAccess, organization_url, token
from scaler.config.credentials import access_from_azure_cli
from scaler.config.fields import parse_whole_number
from scaler.failure import ErrorKind, Failure
from scaler.replay.builds import COLUMNS, Build, as_row
from scaler.text import counted

if TYPE_CHECKING:
    from scaler.sources.build_history import HistoryRow

# With `--follow`, the command asks for the last 200 finished builds every 10 seconds.
_FOLLOW_INTERVAL_SECONDS = 10
_FOLLOW_COUNT = 200


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "The token comes from AZP_TOKEN, and needs only Agent Pools: Read. "
        "Without AZP_TOKEN, the command uses the login of the Azure CLI (az login)."
    )
    parser.add_argument(
        "pool", nargs="?", metavar="POOL", help="the pool's name or id (default: AZP_POOL)"
    )
    parser.add_argument("--url", help="the organization's URL (default: AZP_URL)")
    parser.add_argument(
        "--count",
        default="5000",
        metavar="N",
        help="how many finished builds to ask for (default: %(default)s)",
    )
    parser.add_argument(
        "--follow",
        action="store_true",
        help="keep running until Ctrl-C, and write each build when it finishes",
    )


def run(arguments: argparse.Namespace) -> int:
    pool = (arguments.pool or os.environ.get("AZP_POOL", "")).strip()
    url = (arguments.url or os.environ.get("AZP_URL", "")).strip()
    token_text = os.environ.get("AZP_TOKEN", "").strip()

    required = {"POOL or AZP_POOL": pool, "--url or AZP_URL": url}
    missing = [name for name, value in required.items() if not value]
    if missing:
        raise Failure(ErrorKind.INVALID, f"missing: {', '.join(missing)}")

    with _parsing("--count"):
        count = parse_whole_number(arguments.count.strip(), 1)
    with _parsing("the organization's URL"):
        organization = organization_url(url)
    if token_text:
        with _parsing("AZP_TOKEN"):
            access = PipelinesAccess(organization, token(token_text))
    else:
        access = access_from_azure_cli(organization)

    async def write() -> None:
        stop = stop_event() if arguments.follow else None
        await write_history(Clock(), access, pool, count, stop)

    logs.configure("error")
    asyncio.run(write())
    return 0


async def write_history(
    clock: Clock, access: PipelinesAccess, pool: str, count: int, stop: asyncio.Event | None
) -> None:
    """Print the pool's last `count` finished builds.

    If `stop` is None, that is all. With `--follow`, `stop` is an event that Ctrl-C sets, and until
    then this function keeps printing further builds as they finish.
    """
    # These are imported here so that the other commands start quickly.
    from scaler.sources.build_history import Follower
    from scaler.sources.clients import AzureClients
    from scaler.sources.upstream import RequestMetrics

    pools = AzureClients(clock, RequestMetrics(CollectorRegistry())).pools(access)
    follower = Follower()
    try:
        is_id = pool.isascii() and pool.isdecimal()
        pool_id, _ = await pools.find(int(pool) if is_id else pool)

        assigned = await pools.assigned_builds(pool_id, count)
        builds = follower.newly_finished(assigned, clock.now())
        _print_rows([COLUMNS])
        _print_builds(builds)
        print(f"Azure still had {counted(len(builds), 'finished build')}", file=sys.stderr)

        # The pool is read once more after `stop` is set, so that the last builds are not lost.
        while stop is not None and not stop.is_set():
            await _wait_for_next_reading(clock, stop)
            try:
                assigned = await pools.assigned_builds(pool_id, _FOLLOW_COUNT)
            except Failure as failure:
                # The command may run for weeks, so a short outage of Azure must not end it.
                if not failure.kind.is_transient:
                    raise
                print(failure.message, file=sys.stderr)
                continue
            builds = follower.newly_finished(assigned, clock.now())
            _print_builds(builds)
    finally:
        await pools.close()


@contextmanager
def _parsing(input_name: str) -> Iterator[None]:
    """Turn a ValueError into a Failure that says which input is wrong."""
    try:
        yield
    except ValueError as error:
        raise Failure(ErrorKind.INVALID, f"{input_name}: {error}") from None


async def _wait_for_next_reading(clock: Clock, stop: asyncio.Event) -> None:
    """Wait for one interval, or until `stop` is set."""
    with suppress(TimeoutError):
        async with clock.timeout(_FOLLOW_INTERVAL_SECONDS):
            await stop.wait()


def _print_builds(rows: Iterable["HistoryRow"]) -> None:
    builds = (
        Build(
            queued=row.queued_at,
            seconds=row.run_seconds,
            waited=row.waited_seconds,
            demands=row.demands,
            origin=row.origin,
        )
        for row in rows
    )
    _print_rows(as_row(build) for build in builds)


def _print_rows(rows: Iterable[Iterable[str]]) -> None:
    csv.writer(sys.stdout, lineterminator="\n").writerows(rows)
    sys.stdout.flush()
