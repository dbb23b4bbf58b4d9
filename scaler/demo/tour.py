"""The demo's second table, which compares the Jobs that this scaler and KEDA's own trigger start.

The tour runs the real server and the stand-ins for Azure in one process, on free ports of
127.0.0.1. It goes through the cases in `calls.py` and `plans.py`, and prints a row for each. With
`--stay` the servers then keep running, so that the user can call them by hand.
"""

import asyncio
import json
import os
import shlex
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import grpc

from scaler.api.server import Server, running
from scaler.clock import Clock
from scaler.control.settings import Settings
from scaler.demo import calls, plans
from scaler.demo.certificates import CertificateAuthority
from scaler.demo.pipelines import Pipelines
from scaler.demo.service_bus import ServiceBus
from scaler.table import table

_LEGEND = """\
absorb: warm Jobs take the first items. buffer: they stay idle. exact: a build must ask for all
of the agent's demands. A sum has one number for each ScaledJob. dev/big is a share within dev.

* The planning code on a made-up cluster. The rest are gRPC calls to the real server,
  which reads local stand-ins for Service Bus and Azure Pipelines."""


async def tour(stop: asyncio.Event | None) -> None:
    """Print the table. If `stop` is given, keep the servers running until it is set."""
    clock = Clock()
    with tempfile.TemporaryDirectory() as folder:
        certificate_authority = CertificateAuthority(Path(folder))
        bus_tls = certificate_authority.issue("bus").server_context()
        # The server must trust the stand-in's certificate, and must not reach it through a proxy.
        os.environ["SSL_CERT_FILE"] = str(certificate_authority.cert)
        os.environ["no_proxy"] = "127.0.0.1"
        os.environ["NO_PROXY"] = "127.0.0.1"

        async with (
            ServiceBus(clock, bus_tls) as bus,
            Pipelines(clock) as pipelines,
            running(Settings("127.0.0.1:0", "127.0.0.1:0"), clock) as server,
            grpc.aio.insecure_channel(server.address) as channel,
        ):
            sections = {
                "Warm Jobs (minReplicaCount: 2)": await calls.warm_jobs(channel, bus, pipelines),
                "Matching (one build waits)": await calls.matching(channel, pipelines),
                "One build, one agent *": plans.one_build_one_agent(),
                "A shared budget of 12 CPU, Jobs of 1 CPU *": plans.shared_budget(),
            }
            _print_table(sections)
            if stop:
                _print_commands_to_try(server, bus, pipelines)
                await stop.wait()


def _print_table(sections: Mapping[str, Sequence[calls.Row]]) -> None:
    rows: list[tuple[object, ...]] = [("New Jobs started by", "KEDA 2.20's rule", "this scaler")]
    for title, section in sections.items():
        rows.append(("", "", ""))
        rows.append((title, "", ""))
        rows.extend((f"  {row.case}", row.built_in, row.this_scaler) for row in section)
    print(*table(rows), "", _LEGEND, sep="\n", flush=True)


def _print_commands_to_try(server: Server, bus: ServiceBus, pipelines: Pipelines) -> None:
    """Print commands that ask about a queue and a pool which the cases have set up."""
    workers = {
        "namespace": "demo",
        "name": "workers",
        "scalerMetadata": calls.bus_trigger(bus, "orders-5", "absorb"),
    }
    agents = {
        "namespace": "demo",
        "name": "agents",
        "scalerMetadata": calls.pool_trigger(pipelines, "warm"),
    }
    commands = [
        f"grpcurl -plaintext {server.address} list",
        _grpcurl_command(server, "GetMetrics", {"scaledObjectRef": workers}),
        _grpcurl_command(server, "IsActive", agents),
        f"{shlex.quote(sys.argv[0])} explain --url http://{server.http_address}",
    ]
    print("\nStill running; stop with Ctrl-C. Try these, the first three with grpcurl:\n")
    print(*commands, sep="\n\n", flush=True)


def _grpcurl_command(server: Server, method: str, request: object) -> str:
    data = shlex.quote(json.dumps(request))
    return f"grpcurl -plaintext -d {data} {server.address} externalscaler.ExternalScaler/{method}"
