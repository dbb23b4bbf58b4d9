"""Memory with a pool of 10,000 agents and 2,000 waiting builds, read with four credentials."""

import asyncio
import json
import random
from pathlib import Path

from aiohttp import web

from benchmarks import servers
from benchmarks.figures import markdown
from benchmarks.load import drive
from scaler.clock import Clock
from scaler.demo.calls import pool_trigger
from tests.simulation.stand_ins.pipelines import TOKENS, Pipelines

AGENTS, CAPABILITIES, BUILDS, LISTED, CREDENTIALS, INTERVAL, ROUNDS = (
    10_000,
    100,
    2000,
    50,
    4,
    10,
    4,
)


def _as_azure_writes_it(agent: dict) -> dict:
    """With the links and other fields that the stand-in leaves out."""
    link = f"https://dev.azure.com/acme/_apis/distributedtask/pools/1/agents/{agent['id']}"
    links = {"self": {"href": link}, "web": {"href": f"{link}?view=jobs"}}
    more = {
        "version": "4.260.0",
        "osDescription": "Ubuntu 24.04.2 LTS",
        "accessPoint": "CodexAccessMapping",
    }
    return agent | more | {"_links": links, "provisioningState": "Provisioned"}


def _serve_from_memory(pipelines: Pipelines, sizes: dict[str, int]) -> None:
    """Each reply is rendered once. A space at its end makes it a new one for the server."""
    render, replies, draw = pipelines.reply, {}, random.Random(1)
    agents = [
        _as_azure_writes_it({"id": a.id, "name": a.name})
        for a in pipelines.pools[1].agents.values()
    ]

    async def reply(request: web.BaseRequest) -> web.Response:
        route = request.path.rpartition("/")[2]
        if route not in ("agents", "jobrequests"):
            return await render(request)
        if request.path_qs not in replies:
            rows = json.loads((await render(request)).body)["value"]
            if route == "agents":
                rows = [_as_azure_writes_it(row) for row in rows]
            else:
                rows = [row | {"matchedAgents": draw.sample(agents, LISTED)} for row in rows]
            replies[request.path_qs] = json.dumps({"value": rows}).encode()
            sizes[route] = len(replies[request.path_qs])
        body = replies[request.path_qs] + b" " * pipelines.request_count
        return web.Response(body=body, content_type="application/json")

    pipelines.reply = reply


async def measure() -> str:
    async with Pipelines(Clock()) as pipelines, servers.bare_cluster() as api:
        pool, sizes, triggers = pipelines.add_pool("builds"), {}, {}
        has = {f"tool{n}": "/usr/local/bin/some/tool" for n in range(CAPABILITIES)}
        for number in range(AGENTS):
            pool.register(f"agent-{number}", has, online=number % 2 == 0).created_at -= 86_400
        for _ in range(BUILDS):
            pool.queue()
        for number in range(CREDENTIALS):
            TOKENS[f"team{number}"] = token = f"token-of-team-{number}"
            name = f"team{number}"
            triggers[name] = pool_trigger(pipelines, "builds") | {
                "personalAccessTokenFromEnv": token
            }
            await servers.add_scaled_job(api, name, triggers[name], INTERVAL)
            await servers.add_running_job(api, name, f"{name}-0")
        _serve_from_memory(pipelines, sizes)
        async with servers.scaler(api) as server:
            first = dict([next(iter(triggers.items()))])
            await drive(server.address, first, 1, 1, may_fail=True)
            await asyncio.sleep(INTERVAL)
            # Each in a process of its own, so that all four ask at the same moment.
            runs = [
                drive(server.address, {n: keys}, INTERVAL, ROUNDS) for n, keys in triggers.items()
            ]
            polls = [poll for run in await asyncio.gather(*runs) for poll in run]
            status = Path(f"/proc/{server.process.pid}/status").read_text()
    assert all(poll.metric for poll in polls)
    peak = int(status.partition("VmHWM:")[2].split()[0]) / 1024
    replies = [f"{sizes[route] / 2**20:.0f} MiB" for route in ("jobrequests", "agents")]
    slowest = max(poll.metrics_seconds for poll in polls)
    return markdown(
        ["Reply with the builds", "Reply with the agents", "Peak memory", "Slowest call"],
        [[*replies, f"{peak:.0f} MiB", f"{slowest:.1f} s"]],
    )
