"""Simulates one Job, and what Kubernetes' Job controller does for it.

A Job creates its pods, replaces failed pods up to its `backoffLimit`, and is then marked Complete or
Failed. Tests use a `Job` to see what really happened, whatever the scaler believes.
"""

import asyncio

from scaler.cluster.wire import SCALED_JOB_LABEL
from tests.simulation.api_server import Object
from tests.simulation.pods import Pod
from tests.simulation.workload import ScaledJob
from tests.simulation.world import World

_FIRST_RETRY_SECONDS = 10


class Job:
    def __init__(self, world: World, owner: ScaledJob) -> None:
        self._world = world
        self._resumed = asyncio.Event()
        self._failed_pods = 0
        self.owner = owner
        self.program = owner.program
        """The Job keeps this program even if a test changes the ScaledJob afterwards."""
        self.name = world.generate_name(owner.name)
        self.created_at = world.clock.loop.time()
        """The seconds from the start of the simulation until the Job was created."""
        self.pods: list[Pod] = []
        """Every pod that the Job has had, oldest first."""
        self.unfinished = True
        """This turns False when the Job completes, fails or is deleted."""
        self._object: Object = {
            "metadata": {
                "name": self.name,
                "namespace": owner.namespace,
                "uid": self.name,
                "creationTimestamp": world.timestamp(),
                "labels": {SCALED_JOB_LABEL: owner.name},
                "annotations": {"scaledjob.keda.sh/generation": str(owner.generation)},
            },
            "spec": owner.job_spec(),
        }
        world.api.put("jobs", self._object)
        self._task = world.clock.loop.create_task(self._run(owner.parallelism))

    @property
    def busy(self) -> bool:
        """Whether one of the Job's pods is working on a build or a message."""
        return any(pod.busy and not pod.task.done() for pod in self.pods)

    @property
    def has_worked(self) -> bool:
        """Whether one of the Job's pods has ever taken a build or a message."""
        return any(pod.has_worked for pod in self.pods)

    def resume(self) -> None:
        """Let a suspended Job create its pods."""
        self._object["spec"]["suspend"] = False
        self._world.api.put("jobs", self._object)
        self._resumed.set()

    def delete(self) -> None:
        """Delete the Job and kill its running pods."""
        self.unfinished = False
        self._task.cancel()
        self._world.api.drop("jobs", self.owner.namespace, self.name)
        for pod in self.pods:
            if not pod.task.done():
                pod.kill()

    async def _run(self, parallelism: int) -> None:
        if self._object["spec"]["suspend"]:
            await self._resumed.wait()
        successes = await asyncio.gather(*(self._run_with_retries() for _ in range(parallelism)))

        self.unfinished = False
        condition = {
            "type": "Complete" if all(successes) else "Failed",
            "status": "True",
            "lastTransitionTime": self._world.timestamp(),
        }
        self._object["status"] = {"conditions": [condition]}
        self._world.api.put("jobs", self._object)

    async def _run_with_retries(self) -> bool:
        """Run one pod after another. Return True when one succeeds, or False if too many fail."""
        while True:
            pod = Pod(self._world, self.owner, self.name, self.program)
            self.pods.append(pod)
            await asyncio.wait([pod.task])
            if not pod.task.cancelled() and pod.task.result():
                return True

            self._failed_pods += 1
            if self._failed_pods > self.owner.backoff_limit:
                return False
            # As in Kubernetes, the pause doubles with each failure: 10 s, 20 s, 40 s and so on.
            await self._world.clock.sleep(_FIRST_RETRY_SECONDS * 2 ** (self._failed_pods - 1))
