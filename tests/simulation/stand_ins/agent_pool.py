"""How an Azure agent pool behaves, apart from HTTP.

The demo's pool never changes. This pool matches demands with capabilities, hands builds to agents
and finishes them. The matching shares no code with the scaler's, so that a mistake in the scaler
cannot hide behind the same mistake here.
"""

import asyncio
import uuid
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from scaler.demo import agent_pool as demo

_DEFAULT_AGENT_VERSION = "4.260.0"
_PROJECT_ID = "6ce954b1-ce1f-45d1-b94d-e6bf2464ba2c"


@dataclass(eq=False, kw_only=True)
class Agent(demo.Agent):
    capabilities: Mapping[str, str] | None
    """None stands for an agent that meets every demand."""
    host: str
    created_at: float
    enabled: bool = True
    once: bool = True
    """Whether the agent leaves the pool after one build."""
    offline_at: float | None = None
    max_parallelism: int = 1
    """A write that leaves this out sets it to 0, as was reported of Azure DevOps Server 2019."""

    @property
    def is_free(self) -> bool:
        """Whether Azure would give the agent a build now."""
        return self.online and self.enabled and self.max_parallelism > 0 and not self.request

    @property
    def status_since(self) -> float:
        """When the agent last went online or offline."""
        if not self.online and self.offline_at:
            return self.offline_at
        return self.created_at

    def can_run(self, demands: Sequence[str]) -> bool:
        if self.capabilities is None:
            return True
        capabilities = {"agent.version": _DEFAULT_AGENT_VERSION}
        for name, value in self.capabilities.items():
            capabilities[name.lower()] = value.lower()
        return all(_meets(capabilities, demand.lower()) for demand in demands)


class RunIds(NamedTuple):
    """The ids with which Azure says which job of which pipeline run a build is."""

    scope_id: str
    plan_type: str
    definition_id: int
    plan_id: str
    job_id: str
    """Azure derives this from the job's name, so two pipelines can have a job with the same id."""


@dataclass(eq=False, kw_only=True)
class Request(demo.Request):
    result: str | None = None
    """The result is None until the build has finished."""
    finished_at: float = 0
    pipeline: str = ""
    run: str = ""
    """The name of the pipeline run, such as 20260105.3."""
    run_id: int = 0
    job: str = ""
    """The name of the job in its pipeline. Azure's API shows only an id that stands for the name."""
    public: bool = False
    """Whether the build belongs to a public project."""
    has_finished: asyncio.Event = field(default_factory=asyncio.Event, repr=False)

    @cached_property
    def ids(self) -> RunIds | None:
        """The ids of the build's pipeline, run and job, or None if the test has named no job."""
        if not self.job:
            return None
        return RunIds(
            scope_id=_PROJECT_ID,
            plan_type="Build",
            definition_id=zlib.crc32(self.pipeline.encode()),
            plan_id=_guid(f"run {self.run_id} of {self.pipeline}"),
            job_id=_guid(f"job {self.job}"),
        )


@dataclass
class AgentPool(demo.AgentPool):
    history: list[Request] = field(default_factory=list)
    """The finished builds, in the order in which they finished."""

    def register(
        self,
        name: str,
        capabilities: Mapping[str, str] | None = None,
        *,
        host: str = "",
        online: bool = True,
    ) -> Agent:
        agent = Agent(
            id=next(self._agent_ids),
            name=name,
            online=online,
            capabilities=capabilities,
            host=host or name,
            created_at=self.clock.now(),
        )
        self.agents[agent.id] = agent
        return agent

    def queue(
        self,
        *demands: str,
        pipeline: str = "",
        run: str = "",
        run_id: int = 0,
        job: str = "",
        public: bool = False,
    ) -> Request:
        """Add a build. As in Azure, the build fails at once if no registered agent matches it."""
        request = Request(
            id=next(self._request_ids),
            demands=(*demands, demo.AGENT_VERSION_DEMAND),
            queued_at=self.clock.now(),
            pipeline=pipeline,
            run=run,
            run_id=run_id,
            job=job,
            public=public,
        )
        self.requests[request.id] = request
        if not any(agent.can_run(request.demands) for agent in self.agents.values()):
            self.finish(request, "failed")
        return request

    def offer(self, agent: Agent) -> Request | None:
        """If the agent is free, start and return the oldest waiting build that it can run."""
        if not agent.is_free or agent.id not in self.agents:
            return None
        for request in self.waiting:
            if agent.can_run(request.demands):
                return self.start(request, agent)
        return None

    def finish(self, request: Request, result: str = "succeeded") -> None:
        request.result = result
        request.finished_at = self.clock.now()
        self.history.append(self.requests.pop(request.id))
        request.has_finished.set()
        agent = request.agent
        if agent:
            agent.request = None
            if agent.once:
                self.agents.pop(agent.id, None)


def _guid(name: str) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_OID, name))


def _meets(capabilities: Mapping[str, str], demand: str) -> bool:
    """Return whether the capabilities meet a demand such as `go` or `java -equals 21`."""
    words = demand.split(maxsplit=2)
    name, operator, value = words + [""] * (3 - len(words))
    if name not in capabilities:
        return False
    if operator == "-equals":
        return capabilities[name] == value
    if operator == "-gtversion":
        # Despite the operator's name, an equal version is enough.
        return _version_numbers(capabilities[name]) >= _version_numbers(value)
    return True


def _version_numbers(version: str) -> list[int]:
    """Return numbers by which versions can be compared: `8.1-beta` gives [8, 1, 0, 0]."""
    release, _, _suffix = version.partition("-")
    numbers = [int(part) if part.isdecimal() else -1 for part in release.split(".")]
    return numbers + [0] * (4 - len(numbers))
