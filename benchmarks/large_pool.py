"""This benchmark measures the scaler's peak memory while it reads a very large pool.

The pool has 10,000 agents and 2,000 waiting builds, so Azure's replies are tens of megabytes long.
Four triggers with different credentials read the pool at the same moment.
"""

import asyncio
import json
import random
from pathlib import Path
from typing import Any

from aiohttp import web

from benchmarks import servers
from benchmarks.figures import markdown_table
from benchmarks.load import Poll, Triggers, run_polls
from scaler.clock import Clock
from scaler.demo.calls import pool_trigger
from tests.rig.api import Api
from tests.simulation.stand_ins.pipelines import TOKENS, Pipelines

AGENTS = 10_000
CAPABILITIES_PER_AGENT = 100
BUILDS = 2000
MATCHED_AGENTS_PER_BUILD = 50
CREDENTIALS = 4
INTERVAL_SECONDS = 10
ROUNDS = 4
DAY_SECONDS = 86_400


async def measure() -> str:
    async with Pipelines(Clock()) as pipelines, servers.cluster_without_controllers() as api:
        _add_large_pool(pipelines)
        triggers = await _add_scaled_jobs(pipelines, api)
        reply_sizes = _serve_realistic_replies(pipelines)
        async with servers.scaler(api) as server:
            await _warm_up(server, triggers)
            polls = await _poll_at_the_same_moment(server, triggers)
            peak_mib = _peak_memory_mib(server)
    assert all(poll.metric for poll in polls)

    slowest_seconds = max(poll.metrics_seconds for poll in polls)
    heading = ["Reply with the builds", "Reply with the agents", "Peak memory", "Slowest call"]
    row = [
        f"{reply_sizes['jobrequests'] / 2**20:.0f} MiB",
        f"{reply_sizes['agents'] / 2**20:.0f} MiB",
        f"{peak_mib:.0f} MiB",
        f"{slowest_seconds:.1f} s",
    ]
    return markdown_table(heading, [row])


def _add_large_pool(pipelines: Pipelines) -> None:
    pool = pipelines.add_pool("builds")
    capabilities = {
        f"tool{index}": "/usr/local/bin/some/tool" for index in range(CAPABILITIES_PER_AGENT)
    }
    for index in range(AGENTS):
        agent = pool.register(f"agent-{index}", capabilities, online=index % 2 == 0)
        agent.created_at -= DAY_SECONDS
    for _ in range(BUILDS):
        pool.queue()


async def _add_scaled_jobs(pipelines: Pipelines, api: Api) -> Triggers:
    """Create a ScaledJob with one running Job for each credential, and return the triggers."""
    triggers = {}
    for index in range(CREDENTIALS):
        name = f"team{index}"
        token = f"token-of-team-{index}"
        TOKENS[name] = token
        triggers[name] = pool_trigger(pipelines, "builds") | {"personalAccessTokenFromEnv": token}
        await servers.add_scaled_job(api, name, triggers[name], INTERVAL_SECONDS)
        await servers.add_running_job(api, name, f"{name}-0")
    return triggers


def _serve_realistic_replies(pipelines: Pipelines) -> dict[str, int]:
    """Make the stand-in's lists of agents and builds as long as Azure's, and render each only once.

    The returned dictionary receives the size in bytes of each list, by route, once it is rendered.
    """
    original_reply = pipelines.reply
    bodies_by_url: dict[str, bytes] = {}
    reply_sizes: dict[str, int] = {}
    generator = random.Random(1)
    agent_summaries = [
        _with_azure_fields({"id": agent.id, "name": agent.name})
        for agent in pipelines.pools[1].agents.values()
    ]

    async def render(request: web.BaseRequest, route: str) -> bytes:
        response = await original_reply(request)
        rows = json.loads(response.body)["value"]
        if route == "agents":
            rows = [_with_azure_fields(agent) for agent in rows]
        else:
            for build in rows:
                build["matchedAgents"] = generator.sample(agent_summaries, MATCHED_AGENTS_PER_BUILD)
        return json.dumps({"value": rows}).encode()

    async def reply(request: web.BaseRequest) -> web.Response:
        route = request.path.rpartition("/")[2]
        if route not in ("agents", "jobrequests"):
            return await original_reply(request)

        url = request.path_qs
        if url not in bodies_by_url:
            bodies_by_url[url] = await render(request, route)
            reply_sizes[route] = len(bodies_by_url[url])
        # Trailing spaces make every reply differ from the last, so the scaler has to parse it.
        body = bodies_by_url[url] + b" " * pipelines.request_count
        return web.Response(body=body, content_type="application/json")

    pipelines.reply = reply
    return reply_sizes


def _with_azure_fields(agent: dict[str, Any]) -> dict[str, Any]:
    """Return the agent with the links and other fields that Azure sends and the stand-in omits."""
    link = f"https://dev.azure.com/acme/_apis/distributedtask/pools/1/agents/{agent['id']}"
    return agent | {
        "version": "4.260.0",
        "osDescription": "Ubuntu 24.04.2 LTS",
        "accessPoint": "CodexAccessMapping",
        "_links": {"self": {"href": link}, "web": {"href": f"{link}?view=jobs"}},
        "provisioningState": "Provisioned",
    }


async def _warm_up(server: servers.Server, triggers: Triggers) -> None:
    """Poll one trigger, so that the stand-in renders its replies. That poll may time out."""
    name = next(iter(triggers))
    first_trigger = {name: triggers[name]}
    await run_polls(server.grpc_address, first_trigger, interval=1, rounds=1, may_fail=True)
    await asyncio.sleep(INTERVAL_SECONDS)


async def _poll_at_the_same_moment(server: servers.Server, triggers: Triggers) -> list[Poll]:
    # One process would spread the triggers over the interval, so each trigger gets its own.
    pollers = [
        run_polls(server.grpc_address, {name: metadata}, interval=INTERVAL_SECONDS, rounds=ROUNDS)
        for name, metadata in triggers.items()
    ]
    polls = []
    for trigger_polls in await asyncio.gather(*pollers):
        polls += trigger_polls
    return polls


def _peak_memory_mib(server: servers.Server) -> float:
    """Return the most resident memory that the server has ever had, which Linux calls VmHWM."""
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    peak_kib = status.partition("VmHWM:")[2].split()[0]
    return int(peak_kib) / 1024
