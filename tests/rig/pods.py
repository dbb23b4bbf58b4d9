"""Plays the kubelet and the programs in the Jobs' pods. The real Job controller follows.

A pod's annotations say what it is: `has` (an agent's capabilities) or `queue` (a worker), `agent`
(a prefix for a name of its own), `windows` (its host's name is cut), `start` and `work` (seconds),
`fault` (crash, image, hang, or exit, which is with 0), `sidecar` and `init` (where it works).
With `quits` (seconds), its agent comes online and exits with 0 that much later, without a build.
"""

import time
from dataclasses import dataclass
from datetime import UTC, datetime

from tests.rig.api import repeat
from tests.rig.keda import LABEL


@dataclass
class Pod:
    name: str
    owner: str
    job: str
    marks: dict
    seen_at: float
    started_at: float | None = None
    busy_at: float | None = None
    ended_at: float | None = None
    agent: object = None
    killed: bool = False


def _stamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class PodPlayer:
    def __init__(self, api, namespace, pool, bus):
        self._api, self._namespace, self._pool, self._bus = api, namespace, pool, bus
        self.pods = {}
        self.most_at_once = 0
        self.mended = False
        """While set, new pods have no fault."""
        self.frozen = False
        """While set, no pod starts and none finishes its work."""

    @property
    def alive(self):
        return [pod for pod in self.pods.values() if pod.ended_at is None]

    async def run(self):
        await repeat(self._step, 0.1)

    async def _step(self):
        selectors = {
            "labelSelector": LABEL,
            "fieldSelector": "status.phase!=Succeeded,status.phase!=Failed",
        }
        listed = [
            item["metadata"] for item in await self._api.list("Pod", self._namespace, **selectors)
        ]
        present = {meta["name"]: meta for meta in listed if "deletionTimestamp" not in meta}
        self.most_at_once = max(self.most_at_once, len(present))
        for name, meta in present.items():
            if name not in self.pods:
                labels, marks = meta["labels"], meta["annotations"]
                if self.mended:
                    marks.pop("fault", None)
                self.pods[name] = Pod(name, labels[LABEL], labels["job-name"], marks, time.time())
        for pod in self.alive:
            if pod.name not in present:
                pod.ended_at, pod.killed = time.time(), True
                if pod.agent:
                    pod.agent.online = False
            elif not self.frozen:
                await self._play(pod, time.time())

    async def _play(self, pod, now):
        marks = pod.marks
        if pod.started_at is None:
            if now - pod.seen_at < float(marks.get("start", 0.3)) or marks.get("fault") == "image":
                return
            if marks.get("fault") in ("crash", "exit"):
                await self._end(pod, now, code=int(marks["fault"] == "crash"))
                return
            await self._set(pod, "Running", {"running": {"startedAt": _stamp(now)}})
            pod.started_at = now
            if "has" in marks and marks.get("fault") != "hang":
                name = f"{marks['agent']}{len(self._pool.agents)}" if "agent" in marks else pod.name
                host = pod.name[:15].upper() if "windows" in marks else pod.name
                pod.agent = self._pool.register(
                    name, dict.fromkeys(marks["has"].split(), ""), host=host
                )
        if marks.get("fault") == "hang":
            return
        if "quits" in marks:
            if now - pod.started_at >= float(marks["quits"]):
                pod.agent.online = False
                await self._end(pod, now, code=0)
        elif pod.busy_at is None:
            pod.busy_at = now if self._take(pod) else None
        elif now - pod.busy_at >= float(marks.get("work", 3600)):
            if pod.agent and pod.agent.request:
                self._pool.finish(pod.agent.request)
            elif not pod.agent and "removes" not in marks:
                self._bus.queues[marks["queue"]].locked -= 1
            await self._end(pod, now, code=0)

    def _take(self, pod):
        if pod.agent:
            return pod.agent.request or self._pool.offer(pod.agent)
        queue = self._bus.queues[pod.marks["queue"]]
        if not queue.waiting:
            return False
        queue.waiting -= 1
        queue.locked += "removes" not in pod.marks
        return True

    async def _end(self, pod, now, code):
        run = {
            "startedAt": _stamp(pod.started_at or now),
            "finishedAt": _stamp(now),
            "exitCode": code,
        }
        await self._set(pod, "Failed" if code else "Succeeded", {"terminated": run})
        pod.ended_at = now

    async def _set(self, pod, phase, state):
        container = {
            "name": "main",
            "image": "main",
            "imageID": "",
            "ready": True,
            "restartCount": 0,
            "state": state,
        }
        status = {"phase": phase, "containerStatuses": [container]}
        if "sidecar" in pod.marks:
            running = {"running": {"startedAt": _stamp(pod.started_at or time.time())}}
            sidecar = container | {"name": "sidecar", "state": running}
            status = {"phase": "Running", "containerStatuses": [container, sidecar]}
        elif "init" in pod.marks:
            main = {"waiting": {"reason": "PodInitializing"}} if phase == "Running" else state
            status = {
                "phase": "Pending" if phase == "Running" else phase,
                "initContainerStatuses": [container | {"name": "init"}],
                "containerStatuses": [container | {"state": main}],
            }
        await self._api.patch("Pod", self._namespace, f"{pod.name}/status", {"status": status})
