"""How an Azure agent pool behaves, apart from HTTP. It shares no code with the scaler's matching."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from scaler.clock import Clock


@dataclass(eq=False)
class Agent:
    id: int
    name: str
    capabilities: Mapping[str, str] | None
    """None stands for an agent that has everything."""
    host: str
    created_at: float
    online: bool = True
    enabled: bool = True
    once: bool = True
    request: "Request | None" = None
    offline_at: float | None = None
    max_parallelism: int = 1
    """A write that leaves this out sets it to 0, as was reported of Azure DevOps Server 2019."""

    @property
    def is_free(self) -> bool:
        """Whether Azure would give it a build now."""
        return self.online and self.enabled and self.max_parallelism > 0 and not self.request

    @property
    def status_since(self) -> float:
        return self.created_at if self.online else self.offline_at or self.created_at

    def can_run(self, demands: Sequence[str]) -> bool:
        if self.capabilities is None:
            return True
        has = {"agent.version": "4.260.0"} | {
            k.lower(): v.lower() for k, v in self.capabilities.items()
        }
        for demand in demands:
            name, operator, value = [*demand.lower().split(maxsplit=2), "", ""][:3]
            if name not in has or (operator == "-equals" and has[name] != value):
                return False
            if operator == "-gtversion" and _parts(has[name]) < _parts(value):
                return False
        return True


@dataclass(eq=False)
class Request:
    id: int
    demands: Sequence[str]
    queued_at: float
    agent: Agent | None = None
    assigned_at: float | None = None
    result: str | None = None
    finished_at: float = 0
    pipeline: str = ""
    run: str = ""
    run_id: int = 0
    public: bool = False


@dataclass
class AgentPool:
    id: int
    name: str
    clock: Clock
    agents: dict[int, Agent] = field(default_factory=dict)
    requests: dict[int, Request] = field(default_factory=dict)
    """The unfinished ones, oldest first."""
    history: list[Request] = field(default_factory=list)
    _ids: Iterator[int] = field(default_factory=lambda: itertools.count(1))
    _agent_ids: Iterator[int] = field(default_factory=lambda: itertools.count(1))

    def register(
        self,
        name: str,
        capabilities: Mapping[str, str] | None = None,
        *,
        host: str = "",
        online: bool = True,
    ) -> Agent:
        agent = Agent(
            next(self._agent_ids), name, capabilities, host or name, self.clock.now(), online
        )
        self.agents[agent.id] = agent
        return agent

    def queue(
        self,
        *demands: str,
        pipeline: str = "",
        run: str = "",
        run_id: int = 0,
        public: bool = False,
    ) -> Request:
        """A job that no registered agent matches fails instead of waiting."""
        request = Request(
            next(self._ids), (*demands, "Agent.Version -gtVersion 2.182.1"), self.clock.now()
        )
        request.pipeline, request.run, request.public = pipeline, run, public
        request.run_id = run_id
        self.requests[request.id] = request
        if not any(agent.can_run(request.demands) for agent in self.agents.values()):
            self.finish(request, "failed")
        return request

    @property
    def waiting(self) -> list[Request]:
        return [request for request in self.requests.values() if request.agent is None]

    def offer(self, agent: Agent) -> Request | None:
        """Give the agent the oldest job that it can run, if it is free."""
        if not agent.is_free or agent.id not in self.agents:
            return None
        request = next(
            (request for request in self.waiting if agent.can_run(request.demands)), None
        )
        return self.start(request, agent) if request else None

    def start(self, request: Request, agent: Agent) -> Request:
        request.agent, request.assigned_at, agent.request = agent, self.clock.now(), request
        return request

    def finish(self, request: Request, result: str = "succeeded") -> None:
        request.result, request.finished_at = result, self.clock.now()
        self.history.append(self.requests.pop(request.id))
        if agent := request.agent:
            agent.request = None
            if agent.once:
                self.agents.pop(agent.id, None)


def _parts(version: str) -> list[int]:
    parts = [int(part) if part.isdecimal() else -1 for part in version.partition("-")[0].split(".")]
    return parts + [0] * (4 - len(parts))
