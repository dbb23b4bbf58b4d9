"""A stand-in for an Azure DevOps organization, with everything that the tests need from one.

The demo's stand-in is read-only. This one also lets a caller add, change and delete agents. It has
tokens of two scopes, Entra ID tokens, a request quota and a history of finished builds.
"""

import re
from collections.abc import Sequence

from aiohttp import web

from scaler.clock import Clock
from scaler.demo import pipelines as demo
from scaler.demo.pipelines import JsonObject, error_response, json_response
from scaler.demo.stand_in import azure_time
from tests.simulation.stand_ins.agent_pool import Agent, AgentPool, Request
from tests.simulation.stand_ins.stand_in import StandIn, TokenIssuer

TOKENS = {"manage": "manage-token-of-the-stand-in", "read": demo.READ_TOKEN}
"""The personal access tokens, by scope. Only `manage` may change agents."""
AGENT_SECRET = "a-secret-in-the-agents-environment"
"""Azure lists an agent's environment variables as capabilities, and these can hold secrets."""

_ENTRA_SCOPE = "499b84ac-1321-427f-aa17-267ca6975798/.default"
_QUOTA_WINDOW_SECONDS = 300
_MAX_DELAY_SECONDS = 30
_MAX_TOP = 200
_MAX_AGENT_NAME_LENGTH = 64


class Pipelines(StandIn, demo.Pipelines):
    def __init__(self, clock: Clock, entra: TokenIssuer | None = None, path: str = "/acme") -> None:
        super().__init__(clock)
        self._entra = entra
        self.organization_path = path
        self.refuses_with = "401"
        """How a bad token is answered: "401", "json", "203" or "302"."""
        self.quota: int | None = None
        """How many requests in five minutes are not delayed. Beyond twice as many, they get 429."""
        self.receive_seconds = 2.0
        """How long an agent takes to receive a build that was assigned to it."""

    def add_pool(self, name: str, *, placeholder: bool = True) -> AgentPool:
        pool = AgentPool(max(self.pools, default=0) + 1, name, self.clock)
        self.pools[pool.id] = pool
        if placeholder:
            pool.register("placeholder", online=False)
        return pool

    def _refusal(self, request: web.BaseRequest) -> web.Response | None:
        scope = self._scope_of(request.headers.get("Authorization", ""))
        is_write = request.method in ("POST", "PATCH", "DELETE")
        if scope is None or (scope == "read" and is_write):
            return self._bad_token_response()

        # An on-premises server may offer no more than version 5.0.
        version = re.search(r"api-version=(\d+\.\d)", request.headers.get("Accept", ""))
        if version and float(version[1]) > self.api_version:
            message = "The requested REST API version is out of range for this server."
            return error_response(400, message)
        return None

    def _scope_of(self, authorization: str) -> str | None:
        for scope, token in TOKENS.items():
            if authorization == demo.basic_authorization(token):
                return scope
        if self._entra and self._entra.accepts(authorization, _ENTRA_SCOPE):
            return "manage"
        return None

    def _bad_token_response(self) -> web.Response:
        sign_in_page = "<html><title>Azure DevOps Services | Sign In</title></html>"
        message = "TF400813: The user is not authorized to access this resource."
        responses = {
            "203": web.Response(status=203, text=sign_in_page, content_type="text/html"),
            "302": web.Response(status=302, headers={"Location": f"{self.url}/_signin"}),
            "json": error_response(401, message),
            "401": web.Response(status=401),
        }
        return responses[self.refuses_with]

    async def _route(self, request: web.BaseRequest) -> web.Response:
        """Apply the quota. With a quota of 10, request 13 takes 3 s, and request 21 gets 429."""
        if not self.quota:
            return await super()._route(request)
        over_quota = self._count_against_quota(_QUOTA_WINDOW_SECONDS) - self.quota
        if over_quota <= 0:
            return await super()._route(request)
        if over_quota > self.quota:
            return web.Response(status=429, headers={"Retry-After": "60"})

        delay = min(_MAX_DELAY_SECONDS, over_quota)
        await self.clock.sleep(delay)
        response = await super()._route(request)
        response.headers["Retry-After"] = str(delay)
        return response

    def _job_requests(self, pool: AgentPool, request: web.BaseRequest) -> list[JsonObject]:
        """Return the unfinished builds and then the finished builds, both newest first."""
        unfinished = list(reversed(pool.requests.values()))
        finished = pool.history[::-1]

        # With `$top`, Azure ignores `completedRequestCount` and leaves out the matched agents.
        top = request.query.get("$top")
        if top:
            builds = (unfinished + finished)[: min(int(top), _MAX_TOP)]
            return [self._build_json(pool, build, None) for build in builds]

        finished_count = request.query.get("completedRequestCount")
        if finished_count:
            finished = finished[: int(finished_count)]
        agents_by_demands = {}
        for demands in {tuple(build.demands) for build in pool.waiting}:
            agents = [agent for agent in pool.agents.values() if agent.can_run(demands)]
            agents_by_demands[demands] = agents
        return [
            self._build_json(pool, build, agents_by_demands.get(tuple(build.demands)))
            for build in unfinished + finished
        ]

    def _build_json(
        self, pool: AgentPool, build: Request, matched_agents: Sequence[Agent] | None
    ) -> JsonObject:
        row = super()._build_json(pool, build, matched_agents)
        row["data"] = {"ParallelismTag": "Public" if build.public else "Private"}
        if build.pipeline:
            row["definition"] = {"name": build.pipeline}
            row["owner"] = {"id": build.run_id, "name": build.run}
        if build.ids:
            row["scopeId"] = build.ids.scope_id
            row["planType"] = build.ids.plan_type
            row["definition"] = {"id": build.ids.definition_id, "name": build.pipeline}
            row["planId"] = build.ids.plan_id
            row["jobId"] = build.ids.job_id
        if "assignTime" in row:
            received_at = build.assigned_at + self.receive_seconds
            if self.clock.now() >= received_at:
                row["receiveTime"] = azure_time(received_at)
        if build.result:
            row["result"] = build.result
            row["finishTime"] = azure_time(build.finished_at)
        return row

    async def _agents(
        self, pool: AgentPool, agent_id: str | None, request: web.BaseRequest
    ) -> web.Response:
        if request.method == "POST":
            return await self._add_agent(pool, request)

        # The body is read first, so that the agent cannot vanish between look-up and change.
        change = await request.json() if request.method == "PATCH" else {}
        agent = pool.agents.get(int(agent_id)) if agent_id else None
        if agent and request.method == "DELETE":
            return self._delete_agent(pool, agent)
        if agent and request.method == "PATCH":
            agent.enabled = change.get("enabled", agent.enabled)
            agent.max_parallelism = change.get("maxParallelism", 0)
        return await super()._agents(pool, agent_id, request)

    async def _add_agent(self, pool: AgentPool, request: web.BaseRequest) -> web.Response:
        body = await request.json()
        name = body["name"]
        if any(agent.name.lower() == name.lower() for agent in pool.agents.values()):
            return error_response(409, "The pool already has an agent with this name.")
        if len(name) > _MAX_AGENT_NAME_LENGTH or not body.get("version"):
            return error_response(400, "The agent's name or version is not valid.")
        agent = pool.register(name, body["systemCapabilities"], online=False)
        agent.max_parallelism = body.get("maxParallelism", 0)
        return json_response(self._agent_json(pool, agent, request))

    def _delete_agent(self, pool: AgentPool, agent: Agent) -> web.Response:
        if agent.request:
            return error_response(400, "The agent is running a job, and cannot be deleted.")
        del pool.agents[agent.id]
        return web.Response(status=204)

    def _agent_json(self, pool: AgentPool, agent: Agent, request: web.BaseRequest) -> JsonObject:
        row = super()._agent_json(pool, agent, request)
        row["createdOn"] = azure_time(agent.created_at)
        row["statusChangedOn"] = azure_time(agent.status_since)
        row["maxParallelism"] = agent.max_parallelism
        if request.query.get("includeCapabilities") == "true":
            environment = {"Agent.ComputerName": agent.host, "AZP_TOKEN": AGENT_SECRET}
            row["systemCapabilities"] = environment | dict(agent.capabilities or {})
        return row

    def _agent_summary(self, agent: Agent) -> JsonObject:
        row = super()._agent_summary(agent)
        row["enabled"] = agent.enabled
        return row
