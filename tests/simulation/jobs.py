"""One Job, and what Kubernetes' Job controller does for it."""

import asyncio

from scaler.cluster.wire import SCALED_JOB_LABEL
from tests.simulation.api_server import Object
from tests.simulation.pods import Pod, World
from tests.simulation.workload import ScaledJob

_RETRY_SECONDS = 10


class Job:
    def __init__(self, world: World, owner: ScaledJob) -> None:
        self._world = world
        self._resumed = asyncio.Event()
        self._failures = 0
        self.owner = owner
        self.program = owner.program
        self.name = world.suffixed(owner.name)
        self.created_at = world.clock.loop.time()
        self.pods: list[Pod] = []
        self.unfinished = True
        self._object: Object = {
            "metadata": {
                "name": self.name,
                "namespace": owner.namespace,
                "uid": self.name,
                "creationTimestamp": world.stamp(),
                "labels": {SCALED_JOB_LABEL: owner.name},
                "annotations": {"scaledjob.keda.sh/generation": str(owner.generation)},
            },
            "spec": owner.job_spec(),
        }
        world.api.put("jobs", self._object)
        self._task = world.clock.loop.create_task(self._run(owner.parallelism))

    @property
    def busy(self) -> bool:
        return any(pod.busy and not pod.task.done() for pod in self.pods)

    @property
    def has_worked(self) -> bool:
        return any(pod.has_worked for pod in self.pods)

    def resume(self) -> None:
        self._object["spec"]["suspend"] = False
        self._world.api.put("jobs", self._object)
        self._resumed.set()

    def delete(self) -> None:
        self.unfinished = False
        self._task.cancel()
        self._world.api.drop("jobs", self.owner.namespace, self.name)
        self._kill_pods()

    async def _run(self, parallelism: int) -> None:
        if self._object["spec"]["suspend"]:
            await self._resumed.wait()
        succeeded = all(await asyncio.gather(*(self._run_pods() for _ in range(parallelism))))
        self.unfinished = False
        end = {"type": "Complete" if succeeded else "Failed", "status": "True"}
        self._object["status"] = {"conditions": [end | {"lastTransitionTime": self._world.stamp()}]}
        self._world.api.put("jobs", self._object)

    async def _run_pods(self) -> bool:
        """One after another, until one succeeds or too many have failed."""
        while True:
            pod = Pod(self._world, self.owner, self.name, self.program)
            self.pods.append(pod)
            await asyncio.wait([pod.task])
            if not pod.task.cancelled() and pod.task.result():
                return True
            self._failures += 1
            if self._failures > self.owner.backoff_limit:
                return False
            await self._world.clock.sleep(_RETRY_SECONDS << (self._failures - 1))

    def _kill_pods(self) -> None:
        for pod in self.pods:
            if not pod.task.done():
                pod.kill()
