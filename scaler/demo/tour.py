"""The demo's second part, which compares the Jobs that this scaler and KEDA's own trigger start.

The tour runs the real server and the stand-ins for Azure in one process, on 127.0.0.1. It goes
through the cases in `calls.py` and `plans.py`, tells the story of each, and ends with the user's next
step. With `--stay` the servers then keep running, so that the user can call them by hand.
"""

import asyncio
import os
import tempfile
from pathlib import Path

import grpc

from scaler.api.server import running
from scaler.clock import Clock
from scaler.config.file import Config, parse_config
from scaler.control.settings import Settings
from scaler.demo import by_hand, calls, plans
from scaler.demo.certificates import CertificateAuthority
from scaler.demo.pipelines import READ_TOKEN, Pipelines
from scaler.demo.service_bus import ServiceBus
from scaler.demo.story import Story, heading, paragraph, story_text

_INTRODUCTION = (
    "KEDA asks the trigger of a ScaledJob how much work there is, and then starts Kubernetes Jobs. "
    "Each Job runs one agent or one worker. Cases 1 to 3 ask the real server, which reads local "
    "stand-ins for Azure. Cases 4 and 5 run the server's planning code on a made-up cluster. KEDA "
    "itself does not run here: the demo follows the rules of KEDA 2.20 with its default strategy."
)
_NEXT_STEP = """\
Replay your own builds, to see what this scaler would save you. That needs no cluster,
and changes nothing in Azure. Give the name of your pool, and your ScaledJob's manifest:

   export AZP_URL=https://dev.azure.com/YOUR-ORGANIZATION
   az login   # or set AZP_TOKEN to a personal access token
   keda-azure-scaler history YOUR-POOL > builds.csv
   keda-azure-scaler replay builds.csv YOUR-SCALEDJOB.yaml

After `make demo`, `. .venv/bin/activate` gives you the command keda-azure-scaler.
docs/getting-started.md leads from this replay to the first build in your cluster."""


async def tour(stop: asyncio.Event | None) -> None:
    """Tell the stories. If `stop` is given, keep the servers running until it is set."""
    clock = Clock()
    with tempfile.TemporaryDirectory() as folder_name:
        folder = Path(folder_name)
        certificate_authority = CertificateAuthority(folder)
        bus_tls = certificate_authority.issue("bus").server_context()
        # The server must trust the stand-in's certificate, and must not reach it through a proxy.
        os.environ["SSL_CERT_FILE"] = str(certificate_authority.cert)
        os.environ["no_proxy"] = "127.0.0.1"
        os.environ["NO_PROXY"] = "127.0.0.1"

        async with ServiceBus(clock, bus_tls) as bus, Pipelines(clock) as pipelines:
            config = _config_with_connections(folder, bus, pipelines)
            port = by_hand.port_if_free(by_hand.README_PORT) if stop else 0
            settings = Settings(f"127.0.0.1:{port}", "127.0.0.1:0", config=config)

            async with running(settings, clock) as server:
                _print_stories(await _run_cases(server.address, bus, pipelines))
                if stop:
                    print(f"\n\n{by_hand.commands_to_try(server)}", flush=True)
                    await stop.wait()


def _config_with_connections(folder: Path, bus: ServiceBus, pipelines: Pipelines) -> Config:
    """Write the made-up credentials into the folder, and return a config that uses them."""
    token_file = folder / "token"
    token_file.write_text(READ_TOKEN)
    connection_string_file = folder / "connection-string"
    connection_string_file.write_text(bus.connection_string())

    connections = {
        calls.PIPELINES_CONNECTION: {
            "organizationURL": pipelines.url,
            "personalAccessTokenFile": str(token_file),
            "namespaces": ["*"],
        },
        calls.BUS_CONNECTION: {
            "connectionStringFile": str(connection_string_file),
            "namespaces": ["*"],
        },
    }
    return parse_config({"connections": connections})


async def _run_cases(address: str, bus: ServiceBus, pipelines: Pipelines) -> list[Story]:
    async with grpc.aio.insecure_channel(address) as channel:
        return [
            await calls.busy_agents(channel, pipelines),
            await calls.warm_workers(channel, bus),
            await calls.version_demand(channel, pipelines),
            plans.overlapping_scaled_jobs(),
            plans.shared_budget(),
        ]


def _print_stories(stories: list[Story]) -> None:
    print(heading("Part 2: How many Jobs should start?"), end="\n\n")
    print(paragraph(_INTRODUCTION), end="\n\n")
    for number, story in enumerate(stories, start=1):
        print(story_text(number, story), end="\n\n\n")
    print(heading("Next step"), end="\n\n")
    print(_NEXT_STEP, flush=True)
