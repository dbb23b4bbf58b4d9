"""One namespace of ScaledJobs with everything around it: KEDA, the pods, Azure and the scaler."""

import asyncio
import secrets
from collections import Counter

import grpc

from scaler.demo.poll import poll_like_keda
from scaler.replay import keda
from tests.rig.api import Api
from tests.rig.control_plane import OPERATOR
from tests.rig.keda import LABEL, KedaPlayer, is_finished
from tests.rig.pods import PodPlayer
from tests.rig.release import Release
from tests.simulation.stand_ins.pipelines import TOKENS
from tests.simulation.stand_ins.service_bus import Entity
from tests.support.waiting import until

QUIET_SECONDS = 3.5
"""Three polls, in which a number that is settled must not move."""


class Site:
    def __init__(self, plane, pipelines, pool, bus):
        self.api, self.pipelines, self.pool, self.bus = Api(plane), pipelines, pool, bus
        self.namespace = f"ci-{secrets.token_hex(3)}"
        self.pods = PodPlayer(self.api, self.namespace, pool, bus)
        self.scaler = Release(self.api, f"{self.namespace}-scaler")
        self._tasks = []

    async def __aenter__(self):
        for name in (self.namespace, self.scaler.namespace):
            await self.api.create("Namespace", None, {"metadata": {"name": name}})
        players = [self.pods, self.scaler] + (
            [] if OPERATOR else [KedaPlayer(self.api, self.namespace, self._built_in)]
        )
        self._tasks = [asyncio.create_task(player.run()) for player in players]
        return self

    async def __aexit__(self, *_):
        for task in self._tasks:
            task.cancel()
        results = await asyncio.gather(*self._tasks, return_exceptions=True)
        for kind in ("ScaledJob", "ScaledObject", "Job"):
            await self.api.delete(kind, self.namespace)
        await self.api.delete("Deployment", self.scaler.namespace)
        await self.api.http.aclose()
        for result in results:
            if isinstance(result, Exception):
                raise result

    async def install(self, **values):
        await self.scaler.install({"namespaces": [self.namespace]} | values)
        await until(self.scaler.selected, seconds=60)

    def agents(self, **keys):
        return self._trigger(
            {
                "organizationURL": self.pipelines.url,
                "personalAccessTokenFromEnv": "TOKEN",
                "poolName": "builds",
            }
            | keys
        )

    def queue(self, name="orders", waiting=0, **keys):
        self.bus.queues.setdefault(name, Entity()).waiting += waiting
        return self._trigger(
            {"queueName": name, "connectionFromEnv": "CONNECTION", "messageCount": 1} | keys
        )

    def _trigger(self, keys):
        metadata = {"scalerAddress": self.scaler.address} | keys
        return {
            "type": "external",
            "metadata": {key: str(value) for key, value in metadata.items() if value is not None},
        }

    def manifest(self, name, *triggers, pod=None, job=None, **spec):
        queue = triggers[0]["metadata"].get("queueName")
        marks = ({"queue": queue} if queue else {"has": ""}) | (pod or {})
        variables = {
            "TOKEN": TOKENS["manage"],
            "READ": TOKENS["read"],
            "WRONG": "wrong",
            "CONNECTION": self.bus.connection_string(),
        }
        container = {
            "name": "main",
            "image": "main",
            "env": [{"name": key, "value": value} for key, value in variables.items()],
            "resources": {"requests": {"cpu": "1"}},
        }
        template = {
            "metadata": {"annotations": {key: str(value) for key, value in marks.items()}},
            "spec": {"restartPolicy": "Never", "containers": [container]},
        }
        if "sidecar" in marks:
            template["spec"]["containers"].append({"name": "sidecar", "image": "sidecar"})
        if "init" in marks:
            template["spec"]["initContainers"] = [{"name": "init", "image": "init"}]
        target = {"backoffLimit": 0, "template": template} | (job or {})
        fixed = {"pollingInterval": 1, "rollout": {"strategy": "gradual"}, "triggers": triggers}
        return {
            "apiVersion": "keda.sh/v1alpha1",
            "kind": "ScaledJob",
            "metadata": {"name": name, "namespace": self.namespace},
            "spec": fixed | {"jobTargetRef": target} | spec,
        }

    async def add(self, name, *triggers, **options):
        """Apply a ScaledJob, and wait until KEDA has called the scaler for it."""
        await self.api.apply(self.manifest(name, *triggers, **options))
        await until(lambda: f'"{self.namespace}/{name}"' in self.scaler.log())

    async def secret(self, namespace, name, **data):
        meta = {"name": name, "namespace": namespace}
        await self.api.apply(
            {"apiVersion": "v1", "kind": "Secret", "metadata": meta, "stringData": data}
        )

    async def jobs(self):
        """Unfinished Jobs by ScaledJob."""
        jobs = await self.api.list("Job", self.namespace)
        return Counter(job["metadata"]["labels"][LABEL] for job in jobs if not is_finished(job))

    def created(self):
        return Counter(
            owner for owner, _ in {(pod.owner, pod.job) for pod in self.pods.pods.values()}
        )

    async def settles(self, seconds=30, **expected):
        await until(self.jobs, expected, seconds)
        await asyncio.sleep(QUIET_SECONDS)
        assert await self.jobs() == expected

    async def report(self, name):
        reports = (await self.scaler.get("/status")).json()["scaledJobs"]
        return next(
            (r for r in reports if (r["namespace"], r["name"]) == (self.namespace, name)), None
        )

    async def events(self, reason):
        listed = await self.api.list("Event", self.namespace, fieldSelector=f"reason={reason}")
        return sorted(event["message"] for event in listed)

    async def error(self, name):
        async def errors():
            return (await self.report(name))["errors"]

        return (await until(errors))[0]

    async def ask(self, name, trigger, address=None, **values):
        """Call the scaler as anybody who can reach it could. Gives the metric or the error."""
        async with grpc.aio.insecure_channel(
            address or self.scaler.address, [("grpc.use_local_subchannel_pool", 1)]
        ) as channel:
            try:
                return (
                    await poll_like_keda(
                        channel, self.namespace, name, trigger["metadata"] | values
                    )
                ).value
            except grpc.aio.AioRpcError as error:
                return f"{error.code().name}: {error.details()}"

    def _built_in(self, trigger):
        """KEDA's own rule, for when there is no operator. Each poll would be one request."""
        metadata = trigger["metadata"]
        if trigger["type"] == "cron":
            return keda.Metric(int(metadata["desiredReplicas"]), True)
        if trigger["type"] == "azure-servicebus":
            self.bus.request_count += 1
            queue = self.bus.queues[metadata["queueName"]]
            count = queue.waiting + queue.locked
            return keda.Metric(count, count > 0, int(metadata["messageCount"]))
        self.pipelines.request_count += 1
        received = self.pipelines.clock.now() - self.pipelines.receive_seconds
        queued = [
            r.demands
            for r in self.pool.requests.values()
            if not r.agent or r.assigned_at > received
        ]
        count = keda.built_in_count(queued, metadata)
        return keda.Metric(count, count > 0)
