"""The agents and builds of a made-up agent pool, which the stand-in for Azure Pipelines serves.

The demo sets a pool up once, and the pool then stays as it is: no build starts or ends by itself.
Every agent can run every build.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from scaler.clock import Clock

AGENT_VERSION_DEMAND = "Agent.Version -gtVersion 2.182.1"
"""Azure adds a demand like this to every build."""


@dataclass(eq=False)
class Agent:
    id: int
    name: str
    online: bool = True
    request: "Request | None" = None
    """The build that the agent is running."""


@dataclass(eq=False)
class Request:
    """A build, which Azure's API calls a job request."""

    id: int
    demands: Sequence[str]
    queued_at: float
    agent: Agent | None = None
    assigned_at: float | None = None


@dataclass
class AgentPool:
    id: int
    name: str
    clock: Clock
    agents: dict[int, Agent] = field(default_factory=dict)
    requests: dict[int, Request] = field(default_factory=dict)
    """The unfinished builds by id, oldest first."""
    _request_ids: Iterator[int] = field(default_factory=lambda: itertools.count(1))
    _agent_ids: Iterator[int] = field(default_factory=lambda: itertools.count(1))

    @property
    def waiting(self) -> list[Request]:
        """The builds that have no agent yet, oldest first."""
        return [request for request in self.requests.values() if request.agent is None]

    def register(self, name: str, *, online: bool = True) -> Agent:
        """Add an agent to the pool."""
        agent = Agent(next(self._agent_ids), name, online)
        self.agents[agent.id] = agent
        return agent

    def queue(self, *demands: str) -> Request:
        """Add a build that waits for an agent."""
        all_demands = (*demands, AGENT_VERSION_DEMAND)
        request = Request(next(self._request_ids), all_demands, self.clock.now())
        self.requests[request.id] = request
        return request

    def start(self, request: Request, agent: Agent) -> Request:
        """Assign the build to the agent, and return the build."""
        request.agent = agent
        request.assigned_at = self.clock.now()
        agent.request = request
        return request
