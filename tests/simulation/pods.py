"""One pod: the kubelet's reports, and the agent or worker that runs in it."""

import asyncio
from datetime import UTC, datetime
from random import Random
from typing import NamedTuple

from scaler.cluster.wire import SCALED_JOB_LABEL
from tests.simulation.api_server import ApiServer, Object
from tests.simulation.azure import Azure
from tests.simulation.clock import SimClock
from tests.simulation.stand_ins.agent_pool import Agent
from tests.simulation.workload import Program, ScaledJob, Seconds

_SUFFIX_LETTERS = "bcdfghjklmnpqrstvwxz2456789"
_SCHEDULER_RETRY_SECONDS = 10
_UPDATE_SECONDS = 7
_POISON_SECONDS = (2, 2)
_NATIVE_SIDECAR_STOP_SECONDS = 600
_UNSCHEDULABLE = {
    "type": "PodScheduled",
    "status": "False",
    "reason": "Unschedulable",
    "message": "0/3 nodes are available: 3 Insufficient nvidia.com/gpu.",
}
_DRAINED = {"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI"}
_NOT_PULLED = {"reason": "ImagePullBackOff", "message": 'Back-off pulling image "agent:typo"'}


class World(NamedTuple):
    clock: SimClock
    random: Random
    api: ApiServer
    azure: Azure

    def suffixed(self, name: str) -> str:
        return f"{name}-{''.join(self.random.choices(_SUFFIX_LETTERS, k=5))}"

    def stamp(self) -> datetime:
        return datetime.fromtimestamp(int(self.clock.now()), UTC)

    async def sleep(self, seconds: Seconds) -> None:
        await self.clock.sleep(self.random.uniform(*seconds))


class Pod:
    def __init__(self, world: World, owner: ScaledJob, job: str, program: Program) -> None:
        self._world = world
        self._owner = owner
        self._job = job
        self._program = program
        self._organization = world.azure.organizations[owner.url]
        self._created = world.stamp()
        self.name = world.suffixed(job)
        self.agent: Agent | None = None
        self.busy = self._out_of_memory = False
        self.has_worked = False
        """It has taken a build or a message."""
        self._report()
        self.task = world.clock.loop.create_task(self._run())
        """Its result is whether the pod succeeded."""

    def kill(self) -> None:
        """Delete it, as an eviction or the deletion of its Job does."""
        self.task.cancel()
        if self.agent:
            self._organization.lose(self.agent)
        self._world.api.drop("pods", self._owner.namespace, self.name)

    def evict(self) -> None:
        self._report(*self._reported, conditions=[_DRAINED])
        self.kill()

    def run_out_of_memory(self) -> None:
        self._out_of_memory = True
        self.task.cancel()
        if self.agent:
            self._organization.lose(self.agent)

    async def _run(self) -> bool:
        owner = self._owner
        if self._program.fault == "node":
            self._report(conditions=[_UNSCHEDULABLE])
            await _for_ever()
        owner.pods_wanting_node.append(self)
        try:
            if not self._has_node():
                self._report(conditions=[_UNSCHEDULABLE])
                while not self._has_node():
                    await self._world.clock.sleep(_SCHEDULER_RETRY_SECONDS)
                self._report()
            return await self._run_containers()
        finally:
            owner.pods_wanting_node.remove(self)

    def _has_node(self) -> bool:
        """The oldest pods get the nodes, so that the order of equal timers decides nothing."""
        owner = self._owner
        return owner.nodes is None or owner.pods_wanting_node.index(self) < owner.nodes

    async def _run_containers(self) -> bool:
        program, world = self._program, self._world
        await world.sleep(program.node_seconds)
        if program.fault == "image":
            self._report("Pending", [{"state": {"waiting": _NOT_PULLED}}])
            await _for_ever()
        run = {"startedAt": world.stamp()}
        sidecar: Object = {"name": "sidecar", "state": {"running": run}}
        helper = {"name": "helper", "state": {"terminated": run | {"finishedAt": world.stamp()}}}
        others = [sidecar] * program.sidecar + [helper] * program.helper
        native_sidecars = [sidecar] * program.native_sidecar
        own: list[Object] = [{"name": "agent", "state": {"running": run}}]
        if program.in_init:
            self._report("Pending", [{}], own)
        else:
            self._report("Running", own + others, native_sidecars)
        try:
            code = await self._main()
        except asyncio.CancelledError:
            if not self._out_of_memory:
                raise
            code = 137
        end = {"exitCode": code, "reason": "OOMKilled" if self._out_of_memory else ""}
        own = [
            {"name": "agent", "state": {"terminated": run | end | {"finishedAt": world.stamp()}}}
        ]
        if program.sidecar:
            self._report("Running", own + others)
            await _for_ever()
        if program.native_sidecar:
            self._report("Running", own + others, native_sidecars)
            await world.clock.sleep(_NATIVE_SIDECAR_STOP_SECONDS)
        self._report("Failed" if code else "Succeeded", own + others)
        return not code

    async def _main(self) -> int:
        program = self._program
        await self._world.sleep(program.register_seconds)
        if program.fault == "hang":
            await _for_ever()
        if program.fault == "exit":
            return program.exit_code
        if self._owner.queue:
            return await self._work(self._owner.queue)
        return await self._build()

    async def _work(self, name: str) -> int:
        queue = self._world.azure.queues[name]
        lock = self._owner.keys.get("receiveMode") != "receiveAndDelete"
        message = await queue.receive(lock=lock)
        self.busy = self.has_worked = True
        is_done = False
        try:
            await self._world.sleep(
                _POISON_SECONDS if message.poison else self._program.work_seconds
            )
            is_done = not message.poison
        finally:
            queue.locked -= lock
            if lock and not is_done:
                queue.abandon(message)
        self.busy = False
        queue.done += is_done
        return 0 if is_done else 1

    async def _build(self) -> int:
        program, organization, random = self._program, self._organization, self._world.random
        hosts = {"pod": self.name, "windows": self.name[:15].upper(), "other": "some-host"}
        name = f"Agent{random.getrandbits(40)}" if program.own_name else self.name
        capabilities = dict.fromkeys(program.has, "")
        pool = organization.named(str(self._owner.keys.get("poolName", "builds")))
        agent = self.agent = pool.register(name, capabilities, host=hosts[program.host])
        agent.once = program.once
        if program.fault == "update":
            await self._world.clock.sleep(_UPDATE_SECONDS)
            organization.lose(agent)
            return program.exit_code
        while True:
            build = await organization.next_build(agent)
            self.busy = self.has_worked = True
            seconds = organization.seconds.get(build.id) or random.uniform(*program.work_seconds)
            await self._world.clock.sleep(seconds)
            self.busy = False
            organization.finish(build)
            if program.once:
                return 0

    def _report(
        self,
        phase: str = "Pending",
        main: list[Object] | None = None,
        init: list[Object] | None = None,
        conditions: list[Object] | None = None,
    ) -> None:
        self._reported = (phase, main, init)
        requests = dict(self._program.requests or self._owner.requests)
        meta = {
            "name": self.name,
            "namespace": self._owner.namespace,
            "creationTimestamp": self._created,
            "labels": {SCALED_JOB_LABEL: self._owner.name, "job-name": self._job},
            "ownerReferences": [{"kind": "Job", "name": self._job}],
        }
        status = {
            "phase": phase,
            "conditions": conditions or [],
            "containerStatuses": main or [],
            "initContainerStatuses": init or [],
        }
        spec: Object = {"containers": [{"name": "agent", "resources": {"requests": requests}}]}
        if self._program.native_sidecar:
            spec["initContainers"] = [{"name": "sidecar", "restartPolicy": "Always"}]
        api = self._world.api
        api.put("pods", {"metadata": meta, "spec": spec, "status": status})

        # The Job controller counts the pods that are ready, which gives the Job a new version.
        job = api.objects["jobs"].get((self._owner.namespace, self._job))
        if job and phase == "Running":
            job["status"] = {"ready": 1}
            api.put("jobs", job)


async def _for_ever() -> None:
    await asyncio.Event().wait()
