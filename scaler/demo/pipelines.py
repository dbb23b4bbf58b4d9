"""A read-only stand-in for an Azure DevOps organization.

It serves the parts of the REST API that the scaler reads: the pools, their agents and their job
requests. It accepts one made-up personal access token.
"""

import base64
import re
from collections.abc import Sequence
from typing import Any

import msgspec
from aiohttp import web

from scaler.clock import Clock
from scaler.demo.agent_pool import Agent, AgentPool, Request
from scaler.demo.stand_in import StandIn, azure_time

READ_TOKEN = "read-token-of-the-stand-in"  # noqa: S105 - made up

JsonObject = dict[str, Any]

_POOLS_ROUTE = re.compile(
    r"/_apis/distributedtask/pools"
    r"(?:/(?P<pool_id>\d+)(?:/(?P<resource>agents|jobrequests)(?:/(?P<agent_id>\d+))?)?)?/?"
)
# Microsoft's SDK knows each resource by a fixed id, and asks the server for the resource's route.
_RESOURCE_LOCATIONS = (
    {
        "id": "a8c47e17-4d56-4a56-92bb-de7ea7dc65be",
        "resourceName": "pools",
        "routeTemplate": "_apis/{area}/{resource}/{poolId}",
    },
    {
        "id": "e298ef32-5878-4cab-993c-043836571f42",
        "resourceName": "agents",
        "routeTemplate": "_apis/{area}/pools/{poolId}/{resource}/{agentId}",
    },
)


class Pipelines(StandIn):
    organization_path = "/acme"
    api_version = 7.1
    """The newest version of the REST API that the server offers."""

    def __init__(self, clock: Clock) -> None:
        super().__init__(clock)
        self.pools: dict[int, AgentPool] = {}

    @property
    def url(self) -> str:
        """The value for a trigger's `organizationURL`."""
        return f"http://127.0.0.1:{self.port}{self.organization_path}"

    def add_pool(self, name: str) -> AgentPool:
        """Add a pool whose only agent is an offline placeholder."""
        pool = AgentPool(len(self.pools) + 1, name, self.clock)
        pool.register("placeholder", online=False)
        self.pools[pool.id] = pool
        return pool

    async def reply(self, request: web.BaseRequest) -> web.Response:
        if not request.path.lower().startswith(f"{self.organization_path.lower()}/"):
            return error_response(404, "The organization does not exist.")
        refusal = self._refusal(request)
        if refusal is not None:
            return refusal
        return await self._route(request)

    def _refusal(self, request: web.BaseRequest) -> web.Response | None:
        """Return the response that refuses the request, or None if the request is allowed."""
        has_token = request.headers.get("Authorization") == basic_authorization(READ_TOKEN)
        if has_token and request.method in ("GET", "OPTIONS"):
            return None
        return web.Response(status=401)

    async def _route(self, request: web.BaseRequest) -> web.Response:
        path = request.path[len(self.organization_path) :].lower()
        if request.method == "OPTIONS" and path == "/_apis":
            return self._list_resource_locations()
        route = _POOLS_ROUTE.fullmatch(path)
        if route is None:
            return error_response(404, "No such route.")
        if route["pool_id"] is None:
            return self._list_pools(request)

        pool = self.pools.get(int(route["pool_id"]))
        if route["resource"] == "jobrequests":
            # For a pool that does not exist, Azure answers with an empty list and not with 404.
            return list_response(self._job_requests(pool, request) if pool else [])
        if pool is None:
            return error_response(404, f"No agent pool found with identifier {route['pool_id']}.")
        if route["resource"] == "agents":
            return await self._agents(pool, route["agent_id"], request)
        return json_response(_pool_json(pool))

    def _list_resource_locations(self) -> web.Response:
        common_fields = {
            "area": "distributedtask",
            "minVersion": 1.0,
            "maxVersion": self.api_version,
            "releasedVersion": "5.0",
            "resourceVersion": 1,
        }
        return list_response([{**location, **common_fields} for location in _RESOURCE_LOCATIONS])

    def _list_pools(self, request: web.BaseRequest) -> web.Response:
        pools = list(self.pools.values())
        wanted_name = request.query.get("poolName", "").lower()
        if wanted_name:
            pools = [pool for pool in pools if pool.name.lower() == wanted_name]
        return list_response([_pool_json(pool) for pool in pools])

    def _job_requests(self, pool: AgentPool, request: web.BaseRequest) -> list[JsonObject]:
        """Return the pool's builds, newest first."""
        agents = list(pool.agents.values())
        return [self._build_json(pool, build, agents) for build in reversed(pool.requests.values())]

    def _build_json(
        self, pool: AgentPool, build: Request, matched_agents: Sequence[Agent] | None
    ) -> JsonObject:
        """Describe a build. With `matched_agents`, also say which agents could run it."""
        row: JsonObject = {
            "requestId": build.id,
            "queueTime": azure_time(build.queued_at),
            "poolId": pool.id,
        }
        if build.demands:
            row["demands"] = build.demands
        if build.agent and build.assigned_at is not None:
            row["assignTime"] = azure_time(build.assigned_at)
            row["reservedAgent"] = self._agent_summary(build.agent)
        elif matched_agents is not None:
            if all(demand.startswith("Agent.Version") for demand in build.demands):
                row["matchesAllAgentsInPool"] = True
            else:
                row["matchedAgents"] = [self._agent_summary(agent) for agent in matched_agents]
        return row

    async def _agents(
        self, pool: AgentPool, agent_id: str | None, request: web.BaseRequest
    ) -> web.Response:
        """Answer a request for all agents of the pool, or for the agent with the given id."""
        if agent_id is None:
            agents = list(pool.agents.values())
            wanted_name = request.query.get("agentName", "").lower()
            if wanted_name:
                agents = [agent for agent in agents if agent.name.lower() == wanted_name]
            return list_response([self._agent_json(pool, agent, request) for agent in agents])

        agent = pool.agents.get(int(agent_id))
        if agent is None:
            return error_response(404, f"No agent found with identifier {agent_id}.")
        return json_response(self._agent_json(pool, agent, request))

    def _agent_json(self, pool: AgentPool, agent: Agent, request: web.BaseRequest) -> JsonObject:
        row = self._agent_summary(agent)
        if request.query.get("includeAssignedRequest") == "true" and agent.request:
            row["assignedRequest"] = self._build_json(pool, agent.request, None)
        return row

    def _agent_summary(self, agent: Agent) -> JsonObject:
        """Return the short form of an agent, which Azure embeds in a job request."""
        status = "online" if agent.online else "offline"
        return {"id": agent.id, "name": agent.name, "enabled": True, "status": status}


def basic_authorization(token: str) -> str:
    """Return the Authorization header that carries a personal access token."""
    credentials = base64.b64encode(f":{token}".encode()).decode()
    return f"Basic {credentials}"


def json_response(content: object, status: int = 200) -> web.Response:
    body = msgspec.json.encode(content)
    return web.Response(body=body, status=status, content_type="application/json")


def list_response(rows: list[JsonObject]) -> web.Response:
    return json_response({"count": len(rows), "value": rows})


def error_response(status: int, message: str) -> web.Response:
    return json_response({"$id": "1", "message": message, "errorCode": 0}, status)


def _pool_json(pool: AgentPool) -> JsonObject:
    return {"id": pool.id, "name": pool.name}
