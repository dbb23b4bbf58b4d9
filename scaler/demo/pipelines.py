"""A stand-in for the pools, agents and job requests of an Azure DevOps organization."""

import base64
import re
from typing import Any

import msgspec
from aiohttp import web

from scaler.clock import Clock
from scaler.demo.agent_pool import Agent, AgentPool, Request
from scaler.demo.stand_in import StandIn, TokenIssuer, azure_time

TOKENS = {"manage": "manage-token-of-the-stand-in", "read": "read-token-of-the-stand-in"}
"""By scope. Only the first may change agents."""
AGENT_SECRET = "a-secret-in-the-agents-environment"  # noqa: S105 - made up

_SCOPE = "499b84ac-1321-427f-aa17-267ca6975798/.default"
_ROUTE = re.compile(
    r"/_apis/distributedtask/pools(?:/(\d+)(?:/(agents|jobrequests)(?:/(\d+))?)?)?/?"
)
_LOCATIONS = {
    "a8c47e17-4d56-4a56-92bb-de7ea7dc65be": ("pools", "_apis/{area}/{resource}/{poolId}"),
    "e298ef32-5878-4cab-993c-043836571f42": (
        "agents",
        "_apis/{area}/pools/{poolId}/{resource}/{agentId}",
    ),
}
_QUOTA_SECONDS = 300
_TOP_LIMIT = 200


class Pipelines(StandIn):
    def __init__(self, clock: Clock, entra: TokenIssuer | None = None, path: str = "/acme") -> None:
        super().__init__(clock)
        self._entra = entra
        self._path = path
        self.pools: dict[int, AgentPool] = {}
        self.api_version = 7.1
        """An on-premises server may have as little as 5.0."""
        self.refuses_with = "401"
        """How a bad token is answered: "401", "json", "203" or "302"."""
        self.quota: int | None = None
        """Requests in five minutes before delays begin. Twice as many bring 429."""
        self.receive_seconds = 2.0

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}{self._path}"

    def add_pool(self, name: str, *, placeholder: bool = True) -> AgentPool:
        number = max(self.pools, default=0) + 1
        pool = self.pools[number] = AgentPool(number, name, self.clock)
        if placeholder:
            pool.register("placeholder", online=False)
        return pool

    async def reply(self, request: web.BaseRequest) -> web.Response:
        if not request.path.lower().startswith(f"{self._path.lower()}/"):
            return _problem(404, "The organization does not exist.")
        scope = self._scope(request.headers.get("Authorization", ""))
        if scope is None or (scope == "read" and request.method in ("POST", "PATCH", "DELETE")):
            return self._refusal()
        asked = re.search(r"api-version=(\d+\.\d)", request.headers.get("Accept", ""))
        if asked and float(asked[1]) > self.api_version:
            return _problem(400, "The requested REST API version is out of range for this server.")
        over = self.spend(_QUOTA_SECONDS) - self.quota if self.quota else 0
        if self.quota and over > self.quota:
            return web.Response(status=429, headers={"Retry-After": "60"})
        if over > 0:
            await self.clock.sleep(min(30, over))
        response = await self._route(request, request.path[len(self._path) :].lower())
        if over > 0:
            response.headers["Retry-After"] = str(min(30, over))
        return response

    def _scope(self, authorization: str) -> str | None:
        for scope, token in TOKENS.items():
            if authorization == f"Basic {base64.b64encode(f':{token}'.encode()).decode()}":
                return scope
        return "manage" if self._entra and self._entra.accepts(authorization, _SCOPE) else None

    def _refusal(self) -> web.Response:
        page = "<html><title>Azure DevOps Services | Sign In</title></html>"
        return {
            "203": web.Response(status=203, text=page, content_type="text/html"),
            "302": web.Response(status=302, headers={"Location": f"{self.url}/_signin"}),
            "json": _problem(401, "TF400813: The user is not authorized to access this resource."),
            "401": web.Response(status=401),
        }[self.refuses_with]

    async def _route(self, request: web.BaseRequest, path: str) -> web.Response:
        if request.method == "OPTIONS" and path == "/_apis":
            return _collection([self._location(id_, *entry) for id_, entry in _LOCATIONS.items()])
        route = _ROUTE.fullmatch(path)
        if route is None:
            return _problem(404, "No such route.")
        if route[1] is None:
            name = request.query.get("poolName", "").lower()
            return _collection(
                [_pool(p) for p in self.pools.values() if name in ("", p.name.lower())]
            )
        pool = self.pools.get(int(route[1]))
        if route[2] == "jobrequests":
            return _collection(self._job_requests(pool, request) if pool else [])
        if pool is None:
            return _problem(404, f"No agent pool found with identifier {route[1]}.")
        return await self._agents(pool, route[3], request) if route[2] else _json(_pool(pool))

    def _location(self, id_: str, resource: str, template: str) -> dict[str, object]:
        versions = {"minVersion": 1.0, "maxVersion": self.api_version, "releasedVersion": "5.0"}
        names = {"id": id_, "area": "distributedtask", "resourceName": resource}
        return names | versions | {"routeTemplate": template, "resourceVersion": 1}

    def _job_requests(self, pool: AgentPool, request: web.BaseRequest) -> list[dict[str, Any]]:
        top = request.query.get("$top")
        rows = list(reversed(pool.requests.values()))
        count = None if top else request.query.get("completedRequestCount")
        rows += pool.history[::-1][: int(count) if count else None]
        able: dict[object, list[Agent]] = {}
        for demands in {tuple(row.demands) for row in rows if not (top or row.agent or row.result)}:
            able[demands] = [agent for agent in pool.agents.values() if agent.can_run(demands)]
        shown = rows[: min(int(top), _TOP_LIMIT)] if top else rows
        return [self._request(pool, row, able.get(tuple(row.demands))) for row in shown]

    def _request(
        self, pool: AgentPool, request: Request, able: list[Agent] | None
    ) -> dict[str, Any]:
        row: dict[str, Any] = {
            "requestId": request.id,
            "queueTime": azure_time(request.queued_at),
            "poolId": pool.id,
        }
        if request.pipeline:
            row |= {
                "definition": {"name": request.pipeline},
                "owner": {"id": request.run_id, "name": request.run},
            }
        row["data"] = {"ParallelismTag": "Public" if request.public else "Private"}
        if request.demands:
            row["demands"] = request.demands
        if request.agent and request.assigned_at is not None:
            row |= {
                "assignTime": azure_time(request.assigned_at),
                "reservedAgent": _brief(request.agent),
            }
            if self.clock.now() >= (received := request.assigned_at + self.receive_seconds):
                row["receiveTime"] = azure_time(received)
        elif able is not None and all(d.startswith("Agent.Version") for d in request.demands):
            row["matchesAllAgentsInPool"] = True
        elif able is not None:
            row["matchedAgents"] = [_brief(agent) for agent in able]
        ended = {"result": request.result, "finishTime": azure_time(request.finished_at)}
        return row | ended if request.result else row

    async def _agents(
        self, pool: AgentPool, number: str | None, request: web.BaseRequest
    ) -> web.Response:
        def full(agent: Agent) -> dict[str, Any]:
            times = {"createdOn": agent.created_at, "statusChangedOn": agent.status_since}
            row = _brief(agent) | {name: azure_time(at) for name, at in times.items()}
            row["maxParallelism"] = agent.max_parallelism
            if request.query.get("includeCapabilities") == "true":
                own = {"Agent.ComputerName": agent.host, "AZP_TOKEN": AGENT_SECRET}
                row["systemCapabilities"] = own | dict(agent.capabilities or {})
            if request.query.get("includeAssignedRequest") == "true" and agent.request:
                row["assignedRequest"] = self._request(pool, agent.request, None)
            return row

        if request.method == "POST":
            new = await request.json()
            if any(agent.name.lower() == new["name"].lower() for agent in pool.agents.values()):
                return _problem(409, "The pool already has an agent with this name.")
            if len(new["name"]) > 64 or not new.get("version"):
                return _problem(400, "The agent's name or version is not valid.")
            added = pool.register(new["name"], new["systemCapabilities"], online=False)
            added.max_parallelism = new.get("maxParallelism", 0)
            return _json(full(added))
        if number is None:
            name = request.query.get("agentName", "").lower()
            return _collection(
                [full(a) for a in pool.agents.values() if name in ("", a.name.lower())]
            )
        change = await request.json() if request.method == "PATCH" else {}
        agent = pool.agents.get(int(number))
        if agent is None:
            return _problem(404, f"No agent found with identifier {number}.")
        if request.method == "DELETE" and agent.request:
            return _problem(400, "The agent is running a job, and cannot be deleted.")
        if request.method == "DELETE":
            del pool.agents[agent.id]
            return web.Response(status=204)
        agent.enabled = change.get("enabled", agent.enabled)
        if request.method == "PATCH":
            agent.max_parallelism = change.get("maxParallelism", 0)
        return _json(full(agent))


def _pool(pool: AgentPool) -> dict[str, object]:
    return {"id": pool.id, "name": pool.name}


def _brief(agent: Agent) -> dict[str, Any]:
    status = "online" if agent.online else "offline"
    return {"id": agent.id, "name": agent.name, "enabled": agent.enabled, "status": status}


def _json(content: object, status: int = 200) -> web.Response:
    return web.Response(
        body=msgspec.json.encode(content), status=status, content_type="application/json"
    )


def _collection(rows: list[dict[str, Any]]) -> web.Response:
    return _json({"count": len(rows), "value": rows})


def _problem(status: int, message: str) -> web.Response:
    return _json({"$id": "1", "message": message, "errorCode": 0}, status)
