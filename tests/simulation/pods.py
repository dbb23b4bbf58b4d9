"""Simulates one pod, from waiting for a node until its containers have exited.

A pod runs an agent, or a worker if its ScaledJob has a queue. At each step the pod writes to the API
server the status that the scheduler or the kubelet would write. The pod's `Program` decides how long
each step takes and which step goes wrong.
"""

import asyncio

from scaler.cluster.wire import SCALED_JOB_LABEL
from tests.simulation.api_server import Object
from tests.simulation.stand_ins.agent_pool import Agent
from tests.simulation.workload import Program, ScaledJob
from tests.simulation.world import World

_SCHEDULER_RETRY_SECONDS = 10
_AGENT_UPDATE_SECONDS = 7
_POISON_MESSAGE_SECONDS = (2, 2)
_NATIVE_SIDECAR_STOP_SECONDS = 600
_OUT_OF_MEMORY_EXIT_CODE = 137
_WINDOWS_HOST_NAME_LENGTH = 15
_UNSCHEDULABLE = {
    "type": "PodScheduled",
    "status": "False",
    "reason": "Unschedulable",
    "message": "0/3 nodes are available: 3 Insufficient nvidia.com/gpu.",
}
_EVICTED = {"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI"}
_NOT_PULLED = {"reason": "ImagePullBackOff", "message": 'Back-off pulling image "agent:typo"'}


class Pod:
    def __init__(self, world: World, owner: ScaledJob, job_name: str, program: Program) -> None:
        self._world = world
        self._owner = owner
        self._job_name = job_name
        self._program = program
        self._organization = world.azure.organizations[owner.url]
        self._created_at = world.timestamp()
        self._is_out_of_memory = False
        self.name = world.generate_name(job_name)
        self.agent: Agent | None = None
        """The pod's agent, once the agent has registered."""
        self.busy = False
        """Whether the pod is working on a build or a message. Killing the pod does not reset this."""
        self.has_worked = False
        """Whether the pod has ever taken a build or a message."""
        self._write_status()
        self.task = world.clock.loop.create_task(self._run())
        """The task's result is whether the pod succeeded. Killing the pod cancels the task."""

    @property
    def phase(self) -> str:
        return self._last_status[0]

    def kill(self) -> None:
        """Delete the pod, as an eviction or the deletion of its Job does."""
        self._interrupt_program()
        self._world.api.drop("pods", self._owner.namespace, self.name)

    def evict(self) -> None:
        """Mark the pod as evicted and delete it, as draining its node does."""
        self._write_status(*self._last_status, conditions=[_EVICTED])
        self.kill()

    def run_out_of_memory(self) -> None:
        """End the agent's or worker's container with the reason OOMKilled."""
        self._is_out_of_memory = True
        self._interrupt_program()

    def _interrupt_program(self) -> None:
        self.task.cancel()
        if self.agent:
            self._organization.lose(self.agent)

    async def _run(self) -> bool:
        if self._program.fault == "node":
            self._write_status(conditions=[_UNSCHEDULABLE])
            await _wait_forever()

        self._owner.pods_wanting_node.append(self)
        try:
            await self._wait_for_free_node()
            await self._world.sleep(self._program.node_seconds)
            return await self._run_containers()
        finally:
            self._owner.pods_wanting_node.remove(self)

    async def _wait_for_free_node(self) -> None:
        if self._has_node():
            return
        self._write_status(conditions=[_UNSCHEDULABLE])
        while not self._has_node():
            await self._world.clock.sleep(_SCHEDULER_RETRY_SECONDS)
        self._write_status()

    def _has_node(self) -> bool:
        # The oldest pods get the nodes, so that the order of simultaneous timers decides nothing.
        owner = self._owner
        return owner.nodes is None or owner.pods_wanting_node.index(self) < owner.nodes

    async def _run_containers(self) -> bool:
        """Run the agent or worker beside the other containers, and return whether it succeeded."""
        program = self._program
        if program.fault == "image":
            self._write_status("Pending", [{"state": {"waiting": _NOT_PULLED}}])
            await _wait_forever()

        started = {"startedAt": self._world.timestamp()}
        running_main = _container_status("agent", "running", started)
        running_sidecar = _container_status("sidecar", "running", started)
        native_sidecars = [running_sidecar] if program.native_sidecar else []
        other_containers = [running_sidecar] if program.sidecar else []
        if program.helper:
            finished = {"finishedAt": self._world.timestamp()}
            other_containers.append(_container_status("helper", "terminated", started | finished))

        if program.in_init:
            self._write_status("Pending", containers=[{}], init_containers=[running_main])
        else:
            self._write_status("Running", [running_main, *other_containers], native_sidecars)

        exit_code = await self._run_until_exit()

        exited = {
            "exitCode": exit_code,
            "reason": "OOMKilled" if self._is_out_of_memory else "",
            "finishedAt": self._world.timestamp(),
        }
        containers = [_container_status("agent", "terminated", started | exited), *other_containers]
        if program.sidecar:
            self._write_status("Running", containers)
            await _wait_forever()
        if program.native_sidecar:
            self._write_status("Running", containers, native_sidecars)
            await self._world.clock.sleep(_NATIVE_SIDECAR_STOP_SECONDS)

        succeeded = exit_code == 0
        self._write_status("Succeeded" if succeeded else "Failed", containers)
        return succeeded

    async def _run_until_exit(self) -> int:
        """Return the program's exit code, also if the program runs out of memory."""
        try:
            return await self._run_program()
        except asyncio.CancelledError:
            if not self._is_out_of_memory:
                raise
            return _OUT_OF_MEMORY_EXIT_CODE

    async def _run_program(self) -> int:
        program = self._program
        await self._world.sleep(program.register_seconds)
        if program.fault == "hang":
            await _wait_forever()
        if program.fault == "exit":
            return program.exit_code
        if self._owner.queue:
            return await self._run_worker(self._owner.queue)
        return await self._run_agent()

    async def _run_worker(self, queue_name: str) -> int:
        """Wait for one message, handle it and return the exit code."""
        queue = self._world.azure.queues[queue_name]
        locks_message = self._owner.keys.get("receiveMode") != "receiveAndDelete"
        message = await queue.receive(lock=locks_message)
        self.busy = True
        self.has_worked = True

        seconds = _POISON_MESSAGE_SECONDS if message.poison else self._program.work_seconds
        is_completed = False
        try:
            await self._world.sleep(seconds)
            is_completed = not message.poison
        finally:
            # The lock is also released when the pod is killed.
            if locks_message:
                queue.locked -= 1
                if not is_completed:
                    queue.abandon(message)

        self.busy = False
        if not is_completed:
            return 1
        queue.done += 1
        return 0

    async def _run_agent(self) -> int:
        """Register an agent, run builds and return the exit code."""
        program = self._program
        organization = self._organization
        agent = self._register_agent()
        self.agent = agent
        if program.fault == "update":
            await self._world.clock.sleep(_AGENT_UPDATE_SECONDS)
            organization.lose(agent)
            return program.exit_code

        while True:
            build = await organization.next_build(agent)
            self.busy = True
            self.has_worked = True
            seconds = organization.seconds.get(build.id)
            if not seconds:
                seconds = self._world.random.uniform(*program.work_seconds)
            await organization.run_build(build, seconds)
            self.busy = False
            if program.once:
                return 0

    def _register_agent(self) -> Agent:
        program = self._program
        agent_name = self.name
        if program.has_random_agent_name:
            agent_name = f"Agent{self._world.random.getrandbits(40)}"
        host_names = {
            "pod": self.name,
            "windows": self.name[:_WINDOWS_HOST_NAME_LENGTH].upper(),
            "other": "some-host",
        }
        capabilities = dict.fromkeys(program.capabilities, "")
        pool = self._organization.named(str(self._owner.keys.get("poolName", "builds")))
        agent = pool.register(agent_name, capabilities, host=host_names[program.host])
        agent.once = program.once
        return agent

    def _write_status(
        self,
        phase: str = "Pending",
        containers: list[Object] | None = None,
        init_containers: list[Object] | None = None,
        conditions: list[Object] | None = None,
    ) -> None:
        """Write the pod to the API server with this status."""
        self._last_status = (phase, containers, init_containers)
        status = {
            "phase": phase,
            "conditions": conditions or [],
            "containerStatuses": containers or [],
            "initContainerStatuses": init_containers or [],
        }
        api = self._world.api
        api.put("pods", {"metadata": self._metadata(), "spec": self._spec(), "status": status})

        # The Job controller counts the pods that are ready, which gives the Job a new version.
        job = api.objects["jobs"].get((self._owner.namespace, self._job_name))
        if job and phase == "Running":
            job["status"] = {"ready": 1}
            api.put("jobs", job)

    def _metadata(self) -> Object:
        return {
            "name": self.name,
            "namespace": self._owner.namespace,
            "creationTimestamp": self._created_at,
            "labels": {SCALED_JOB_LABEL: self._owner.name, "job-name": self._job_name},
            "ownerReferences": [{"kind": "Job", "name": self._job_name}],
        }

    def _spec(self) -> Object:
        requests = dict(self._program.requests or self._owner.requests)
        spec: Object = {"containers": [{"name": "agent", "resources": {"requests": requests}}]}
        if self._program.native_sidecar:
            spec["initContainers"] = [{"name": "sidecar", "restartPolicy": "Always"}]
        return spec


def _container_status(name: str, state: str, details: Object) -> Object:
    return {"name": name, "state": {state: details}}


async def _wait_forever() -> None:
    await asyncio.Event().wait()
