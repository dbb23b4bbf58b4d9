"""Stands in for the kubelet, and for the agents and workers in the pods of Jobs.

No container runs. `FakeKubelet` writes each pod's status, to which the real Job controller reacts,
and takes builds or messages from the stand-ins for Azure. A pod handles one item and then exits.
The annotations of a pod say how it behaves:

    has               It is an agent with these capabilities, separated by spaces.
    queue             It is a worker for this queue.
    start             The seconds that it takes to start. The default is 0.3.
    work              The seconds that its item takes. The default is an hour.
    fault             `image`: it stays pending. `hang`: it runs but never registers or works.
                      `crash`: it exits at once with code 1. `exit`: it exits at once with code 0.
    quitsAfter        Its agent comes online, takes no build, and exits with 0 after these seconds.
    agentPrefix       Its agent is named with this prefix and a number, instead of after the pod.
    windows           Its host name is cut to 15 upper-case characters, as on Windows.
    receiveAndDelete  Its worker deletes a message on receipt, instead of locking it.
    sidecar           It has a second container that never exits.
    init              It does its work in an init container.
"""

import time
from dataclasses import dataclass
from datetime import UTC, datetime

from tests.rig.api import reconcile_forever
from tests.rig.keda import SCALED_JOB_LABEL

_DEFAULT_START_SECONDS = 0.3
_DEFAULT_WORK_SECONDS = 3600
_EXIT_CODES_BY_FAULT = {"crash": 1, "exit": 0}
_WINDOWS_HOST_NAME_LENGTH = 15


@dataclass
class Pod:
    """What has happened to one pod. Times are seconds since the epoch."""

    name: str
    owner: str
    """The name of its ScaledJob."""
    job: str
    marks: dict
    """Its annotations. A test can change them to change what the pod does next."""
    appeared_at: float
    started_at: float | None = None
    busy_at: float | None = None
    """When it took a build or a message."""
    ended_at: float | None = None
    agent: object = None
    """Its registration in the pool, once it has one."""
    killed: bool = False
    """Whether it was deleted before it had exited."""


def _timestamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def _pod_status(pod, phase, state):
    """Return the status of a pod whose agent or worker has this container state."""
    container = {
        "name": "main",
        "image": "main",
        "imageID": "",
        "ready": True,
        "restartCount": 0,
        "state": state,
    }
    if "sidecar" in pod.marks:
        running = {"running": {"startedAt": _timestamp(pod.started_at or time.time())}}
        sidecar = container | {"name": "sidecar", "state": running}
        return {"phase": "Running", "containerStatuses": [container, sidecar]}

    status = {"phase": phase, "containerStatuses": [container]}
    if "init" in pod.marks:
        status["initContainerStatuses"] = [container | {"name": "init"}]
        if phase == "Running":
            # Kubernetes calls a pod pending for as long as an init container runs.
            waiting = {"waiting": {"reason": "PodInitializing"}}
            status["phase"] = "Pending"
            status["containerStatuses"] = [container | {"state": waiting}]
    return status


class FakeKubelet:
    def __init__(self, api, namespace, pool, bus):
        self._api = api
        self._namespace = namespace
        self._pool = pool
        self._bus = bus
        self.pods = {}
        """Every pod that has ever appeared, by name and in order of appearance."""
        self.most_at_once = 0
        """The largest number of unfinished pods that existed at the same time."""
        self.faults_fixed = False
        """While this is set, new pods ignore their `fault` annotation."""
        self.frozen = False
        """While this is set, no pod starts, takes an item or finishes."""

    async def run(self):
        await reconcile_forever(self._reconcile, 0.1)

    async def _reconcile(self):
        metadata_by_name = await self._list_unfinished_pods()
        self.most_at_once = max(self.most_at_once, len(metadata_by_name))
        for name, metadata in metadata_by_name.items():
            if name not in self.pods:
                self.pods[name] = self._new_pod(metadata)

        live_pods = [pod for pod in self.pods.values() if pod.ended_at is None]
        for pod in live_pods:
            if pod.name not in metadata_by_name:
                self._kill(pod)
            elif not self.frozen:
                await self._advance(pod, time.time())

    async def _list_unfinished_pods(self):
        """Return the metadata of the pods that have not exited and are not being deleted, by name."""
        manifests = await self._api.list(
            "Pod",
            self._namespace,
            labelSelector=SCALED_JOB_LABEL,
            fieldSelector="status.phase!=Succeeded,status.phase!=Failed",
        )
        return {
            manifest["metadata"]["name"]: manifest["metadata"]
            for manifest in manifests
            if "deletionTimestamp" not in manifest["metadata"]
        }

    def _new_pod(self, metadata):
        annotations = metadata["annotations"]
        if self.faults_fixed:
            annotations.pop("fault", None)
        return Pod(
            name=metadata["name"],
            owner=metadata["labels"][SCALED_JOB_LABEL],
            job=metadata["labels"]["job-name"],
            marks=annotations,
            appeared_at=time.time(),
        )

    def _kill(self, pod):
        pod.ended_at = time.time()
        pod.killed = True
        if pod.agent:
            pod.agent.online = False

    async def _advance(self, pod, now):
        """Take the steps in the life of a pod that are due."""
        fault = pod.marks.get("fault")
        if pod.started_at is None:
            start_seconds = float(pod.marks.get("start", _DEFAULT_START_SECONDS))
            if fault == "image" or now - pod.appeared_at < start_seconds:
                return
            if fault in _EXIT_CODES_BY_FAULT:
                await self._exit(pod, now, _EXIT_CODES_BY_FAULT[fault])
                return
            await self._write_status(pod, "Running", {"running": {"startedAt": _timestamp(now)}})
            pod.started_at = now
            if "has" in pod.marks and fault != "hang":
                pod.agent = self._register_agent(pod)

        if fault != "hang":
            await self._work(pod, now)

    def _register_agent(self, pod):
        name = pod.name
        if "agentPrefix" in pod.marks:
            name = f"{pod.marks['agentPrefix']}{len(self._pool.agents)}"
        host = pod.name
        if "windows" in pod.marks:
            host = pod.name[:_WINDOWS_HOST_NAME_LENGTH].upper()
        capabilities = dict.fromkeys(pod.marks["has"].split(), "")
        return self._pool.register(name, capabilities, host=host)

    async def _work(self, pod, now):
        if "quitsAfter" in pod.marks:
            if now - pod.started_at >= float(pod.marks["quitsAfter"]):
                pod.agent.online = False
                await self._exit(pod, now, exit_code=0)
        elif pod.busy_at is None:
            if self._take_item(pod):
                pod.busy_at = now
        elif now - pod.busy_at >= float(pod.marks.get("work", _DEFAULT_WORK_SECONDS)):
            self._finish_item(pod)
            await self._exit(pod, now, exit_code=0)

    def _take_item(self, pod):
        """Try to take a build or a message, and return whether the pod has one."""
        if pod.agent:
            return bool(pod.agent.request or self._pool.offer(pod.agent))

        queue = self._bus.queues[pod.marks["queue"]]
        if not queue.waiting:
            return False
        queue.waiting -= 1
        if "receiveAndDelete" not in pod.marks:
            queue.locked += 1
        return True

    def _finish_item(self, pod):
        if pod.agent:
            if pod.agent.request:
                self._pool.finish(pod.agent.request)
        elif "receiveAndDelete" not in pod.marks:
            self._bus.queues[pod.marks["queue"]].locked -= 1

    async def _exit(self, pod, now, exit_code):
        terminated = {
            "startedAt": _timestamp(pod.started_at or now),
            "finishedAt": _timestamp(now),
            "exitCode": exit_code,
        }
        phase = "Succeeded" if exit_code == 0 else "Failed"
        await self._write_status(pod, phase, {"terminated": terminated})
        pod.ended_at = now

    async def _write_status(self, pod, phase, state):
        change = {"status": _pod_status(pod, phase, state)}
        await self._api.patch("Pod", self._namespace, f"{pod.name}/status", change)
