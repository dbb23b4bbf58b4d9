"""`demo`: the stand-ins and the real server in one process, and a table of what each side starts."""

import asyncio
import json
import os
import shlex
import sys
import tempfile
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
absorb: warm Jobs take the first items. buffer: they stay spare. exact: a build must ask for all
of the agent's demands. A sum has one number for each ScaledJob. dev/big is a share within dev.

* The planning code on a made-up cluster. The rest are gRPC calls to the real server,
  which reads local stand-ins for Service Bus and Azure Pipelines."""


async def tour(stop: asyncio.Event | None) -> None:
    """With an event, the servers stay up until it is set."""
    clock = Clock()
    with tempfile.TemporaryDirectory() as folder:
        authority = CertificateAuthority(Path(folder))
        os.environ.update(
            SSL_CERT_FILE=str(authority.cert), no_proxy="127.0.0.1", NO_PROXY="127.0.0.1"
        )
        async with (
            ServiceBus(clock, authority.issue("bus").server_context()) as bus,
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
            rows: list[tuple[object, ...]] = [
                ("New Jobs started by", "KEDA 2.20's rule", "this scaler")
            ]
            for title, section in sections.items():
                rows += [
                    ("", "", ""),
                    (title, "", ""),
                    *((f"  {row.case}", *row[1:]) for row in section),
                ]
            print(*table(rows), "", _LEGEND, sep="\n", flush=True)
            if stop:
                print(
                    "\nStill running; stop with Ctrl-C. Try these, the first three with grpcurl:\n"
                )
                print(*_commands(server, bus, pipelines), sep="\n\n", flush=True)
                await stop.wait()


def _commands(server: Server, bus: ServiceBus, pipelines: Pipelines) -> list[str]:
    def call(method: str, request: object) -> str:
        data = shlex.quote(json.dumps(request))
        return (
            f"grpcurl -plaintext -d {data} {server.address} externalscaler.ExternalScaler/{method}"
        )

    demo = {"namespace": "demo"}
    workers = demo | {
        "name": "workers",
        "scalerMetadata": calls.bus_trigger(bus, "orders-5", "absorb"),
    }
    agents = demo | {"name": "agents", "scalerMetadata": calls.pool_trigger(pipelines, "warm")}
    return [
        f"grpcurl -plaintext {server.address} list",
        call("GetMetrics", {"scaledObjectRef": workers}),
        call("IsActive", agents),
        f"{shlex.quote(sys.argv[0])} explain --url http://{server.http_address}",
    ]
