"""A cluster, KEDA and Azure in one-second steps, around the real view, planner and remover."""

import itertools
import random
import types
from collections import deque
from dataclasses import dataclass, field
from datetime import UTC, datetime

import msgspec

from matchers import Needs, parse_demands
from scaler.cluster import wire
from scaler.cluster.store import FORMAT, State, decode_state
from scaler.cluster.view import View
from scaler.config.file import parse_config
from scaler.control.calls import Calls
from scaler.control.planner import Planner
from scaler.control.promises import PROMISE_SECONDS
from scaler.control.remover import Remover
from scaler.demo import keda
from scaler.demo.agent_pool import AgentPool
from scaler.failure import Cause, Failure
from scaler.plan.fleet import Key
from scaler.plan.work import Messages, Pool, PoolId, Running, Waiting, classify
from scaler.sources.pools import Agent
from scaler.sources.shared import Reading

START = 1_800_000_000
POOL = PoolId("https://dev.azure.com/acme", 1)


@dataclass(eq=False)
class Kind:
    """A ScaledJob. It runs agents with the capabilities `has`, or workers if it has `messages`."""

    name: str
    keys: dict = field(default_factory=dict)
    has: tuple = ()
    messages: int | None = None
    minimum: int = 0
    maximum: int = 100
    interval: int = 1
    phase: int = 0
    requests: dict = field(default_factory=lambda: {"cpu": "1"})
    admitted: dict | None = None
    """What its pods request, where admission changes that."""
    start_delay: tuple = (1, 1)
    work_seconds: tuple = (30, 30)
    fault: str | None = None
    """crash, image, deaf (takes no work), quota (KEDA cannot create Jobs), azure or silent."""
    paused: bool = False
    generation: int = 1
    created: list = field(default_factory=list)
    done: int = 0

    @property
    def key(self):
        return Key("ci", self.name)

    @property
    def metadata(self):
        source = (
            {"poolID": "1"} if self.messages is None else {"queueName": "q", "messageCount": "1"}
        )
        return (
            source | {"startupSeconds": "5"} | {key: str(value) for key, value in self.keys.items()}
        )


@dataclass(eq=False)
class SimJob:
    name: str
    kind: Kind
    generation: int
    has: tuple
    fault: str | None
    starts_at: float
    started: bool = False
    agent: object = None
    ends_at: float | None = None


class Simulation:
    def __init__(self, kinds, config=None, seed=0, lag=0):
        self.random = random.Random(seed)
        self.time, self.lag = float(START), lag
        self.kinds, self.config = kinds, parse_config(config)
        self.pool = AgentPool(1, "builds", self)
        self.pool.register("placeholder", online=False)
        self.jobs, self.errors, self.deleted = {}, {}, []
        self.state = State(FORMAT)
        self.view, self.calls = View(self), Calls(self, self.config)
        self._news, self._numbers, self._removal = deque(), itertools.count(), None
        self.planner = Planner(self, self.config, self.view, {}, 0)
        for kind in kinds:
            self.apply(kind)

    def now(self):
        return self.time

    @property
    def elapsed(self):
        return self.time - START

    def fleet(self, kind):
        return [job for job in self.jobs.values() if job.kind is kind]

    def counts(self):
        return [len(self.fleet(kind)) for kind in self.kinds]

    def needs(self, request):
        return Needs(parse_demands(request.demands))

    def decision(self, kind):
        return self.planner.outcome(kind.key).decision

    def apply(self, kind):
        paused = wire.Annotations(paused="true" if kind.paused else None)
        meta = wire.Meta(
            name=kind.name,
            namespace="ci",
            uid=kind.name,
            generation=kind.generation,
            annotations=paused,
        )
        spec = wire.ScaledSpec(
            job_target_ref=_job_spec(kind.requests),
            polling_interval=kind.interval,
            min_replica_count=kind.minimum,
            max_replica_count=kind.maximum,
            triggers=(wire.Trigger(type="external", metadata=kind.metadata),),
        )
        self.view.put_scaled_job(kind.key, wire.Scaled(metadata=meta, spec=spec))

    def restart(self):
        """A new Lease holder, which knows only the stored state."""
        stored = decode_state(msgspec.json.encode(State(FORMAT, self.planner.kept())).decode())
        self.planner = Planner(
            self, self.config, self.view, stored.scaled_jobs, self.time + PROMISE_SECONDS
        )
        self._removal = None

    def run(self, seconds, check=None):
        for _ in range(seconds):
            self.time += 1
            for job in self.random.sample(list(self.jobs.values()), len(self.jobs)):
                self._step(job)
            if self._removal and next(self._removal, "done") == "done":
                self._removal = None
            for kind in self.random.sample(self.kinds, len(self.kinds)):
                while self._news and self._news[0][0] <= self.time:
                    self._news.popleft()[1]()
                if (
                    (self.elapsed + kind.phase) % kind.interval == 0
                    and not kind.paused
                    and kind.fault != "silent"
                ):
                    self._poll(kind)
            if check:
                check()
        return self

    def _poll(self, kind):
        member = self.planner.members[kind.key]
        slot, metrics = member.slots[0], []
        self.planner.hear(member, slot, self.calls.of(*kind.key, kind.metadata))
        if kind.fault == "azure":
            self.planner.record(member, slot, Failure(Cause.UNAUTHENTICATED, "refused"))
        else:
            self.planner.record(member, slot, Reading(self._work(kind), self.time))
            try:
                metrics.append(keda.Metric(*self.planner.answer(member, slot, binding=True)))
            except Failure as failure:
                self.errors[kind.name] = failure.message
        for _ in range(keda.new_jobs(metrics, len(self.fleet(kind)), kind.minimum, kind.maximum)):
            if kind.fault != "quota":
                self._create(kind)
        if (
            metrics
            and self._removal is None
            and (member.outcome.idle_to_remove or self.state.removals)
        ):
            self._removal = self._remove(kind).__await__()

    def delete_stuck(self):
        for kind in self.kinds:
            for job in self.planner.outcome(kind.key).stuck_to_remove:
                del self.jobs[job.name]
                self.view.put_job(Key("ci", job.name), None)

    def _work(self, kind):
        if kind.messages is not None:
            removed = kind.keys.get("receiveMode") == "receiveAndDelete"
            return Messages(
                kind.messages
                + (0 if removed else sum(j.ends_at is not None for j in self.fleet(kind)))
            )
        rows = [(request, self.needs(request)) for request in self.pool.requests.values()]
        waiting = classify((needs, Waiting(r.queued_at, r.id)) for r, needs in rows if not r.agent)
        return Pool(
            POOL,
            "builds",
            waiting,
            tuple(
                Running(r.id, needs, r.agent.name, queued_at=r.queued_at)
                for r, needs in rows
                if r.agent
            ),
        )

    def _create(self, kind):
        name = f"{kind.name}-{next(self._numbers)}"
        starts_at = self.time + self.random.randint(*kind.start_delay)
        job = self.jobs[name] = SimJob(name, kind, kind.generation, kind.has, kind.fault, starts_at)
        kind.created.append(self.elapsed)
        self._report(job, wire.PodStatus())

    def _step(self, job):
        kind = job.kind
        if not job.started:
            if self.time < job.starts_at or job.fault == "image":
                return
            if job.fault == "crash":
                self.end(job, "Failed")
                return
            job.started = True
            self._report(job, _status("Running", running=wire.Run(started_at=_moment(self.time))))
            if kind.messages is None:
                job.agent = self.pool.register(f"{job.name}-pod", dict.fromkeys(job.has, ""))
        if job.ends_at is None and job.fault != "deaf":
            if self.pool.offer(job.agent) if job.agent else kind.messages:
                job.ends_at = self.time + self.random.randint(*kind.work_seconds)
                if not job.agent:
                    kind.messages -= 1
        elif job.ends_at is not None and self.time >= job.ends_at:
            if job.agent:
                self.pool.finish(job.agent.request)
            kind.done += 1
            self.end(job, "Complete")

    def end(self, job, condition):
        del self.jobs[job.name]
        failed = condition == "Failed"
        run = wire.Run(
            started_at=_moment(job.starts_at), finished_at=_moment(self.time), exit_code=int(failed)
        )
        ended = wire.Condition(
            type=condition, status="True", last_transition_time=_moment(self.time)
        )
        self._report(job, _status("Failed" if failed else "Succeeded", terminated=run), (ended,))

    def _report(self, job, status, conditions=()):
        labels, marks = (
            wire.Labels(scaled_job=job.kind.name),
            wire.Annotations(generation=str(job.generation)),
        )
        meta = wire.Meta(name=job.name, uid=job.name, labels=labels, annotations=marks)
        spec = _job_spec(job.kind.requests)
        item = wire.Job(metadata=meta, spec=spec, status=wire.JobStatus(conditions=conditions))
        owner = (wire.Owner(kind="Job", name=job.name),)
        pod_meta = wire.Meta(
            name=f"{job.name}-pod", owner_references=owner, creation_timestamp=_moment(self.time)
        )
        pod = wire.Pod(
            metadata=pod_meta,
            spec=_job_spec(job.kind.admitted or job.kind.requests).template.spec,
            status=status,
        )
        self._tell(lambda: self.view.put_pod(Key("ci", pod_meta.name), pod))
        self._tell(lambda: self.view.put_job(Key("ci", job.name), item))

    def _tell(self, event):
        self._news.append((self.time + self.random.randint(0, self.lag), event))

    async def _remove(self, kind):
        def surplus():
            return self.planner.outcome(kind.key).idle_to_remove

        remover = Remover(self, self, self, may_delete=True)
        await remover.finish(POOL, self)
        await remover.remove_idle("ci", surplus(), POOL, self, lambda job: job in surplus())

    # What the remover uses of the clock, the store, the API server and Azure. Each takes a step.

    @types.coroutine
    def sleep(self, seconds=1):
        for _ in range(seconds):
            yield

    async def save(self, removals):
        await self.sleep()
        self.state = State(FORMAT, removals=removals)

    async def get(self, path, _shape):
        name = path.rpartition("/")[2]
        return wire.Object(metadata=wire.Meta(uid=name)) if name in self.jobs else None

    async def send(self, _method, path, *_):
        await self.sleep()
        if job := self.jobs.pop(path.rpartition("/")[2], None):
            job.agent.online = False
            self.deleted.append(job)
            self._tell(lambda: self.view.put_job(Key("ci", job.name), None))

    async def agents(self, _pool):
        return [
            Agent(a.id, a.name, a.host, a.enabled, bool(a.request))
            for a in self.pool.agents.values()
        ]

    async def is_busy(self, _pool, agent):
        await self.sleep()
        return agent in self.pool.agents and bool(self.pool.agents[agent].request)

    async def set_enabled(self, _pool, agent, *, enabled):
        await self.sleep()
        if agent in self.pool.agents:
            self.pool.agents[agent].enabled = enabled

    async def delete(self, _pool, agent):
        self.pool.agents.pop(agent, None)


def _moment(seconds):
    return datetime.fromtimestamp(seconds, UTC)


def _job_spec(requests):
    container = wire.Container(resources=wire.Requirements(requests=requests))
    return wire.JobSpec(template=wire.Template(spec=wire.PodSpec(containers=(container,))))


def _status(phase, **state):
    return wire.PodStatus(
        phase=phase, container_statuses=(wire.ContainerStatus(state=wire.ContainerState(**state)),)
    )
