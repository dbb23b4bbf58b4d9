"""Plays KEDA's operator for the ScaledJobs of one namespace."""

import asyncio

import grpc

from scaler.demo.poll import poll_like_keda
from scaler.replay import keda
from tests.rig.api import repeat

LABEL = "scaledjob.keda.sh/name"
GENERATION = "scaledjob.keda.sh/generation"


def is_finished(job):
    return any(c["type"] in ("Complete", "Failed") for c in job["status"].get("conditions", []))


class KedaPlayer:
    def __init__(self, api, namespace, built_in):
        """`built_in` gives the metric of a trigger that is not external."""
        self._api, self._namespace, self._built_in = api, namespace, built_in
        self._loops, self._channels = {}, {}

    async def run(self):
        try:
            async with asyncio.TaskGroup() as self._group:
                await repeat(self._reconcile, 0.25)
        finally:
            for channel in self._channels.values():
                await channel.close()

    async def _reconcile(self):
        active = {
            (item["metadata"]["uid"], item["metadata"]["generation"]): item
            for item in await self._api.list("ScaledJob", self._namespace)
            if item["metadata"].get("annotations", {}).get("autoscaling.keda.sh/paused") != "true"
        }
        for key in self._loops.keys() - active.keys():
            self._loops.pop(key).cancel()
        for key in active.keys() - self._loops.keys():
            await self._roll_out(active[key])
            loop = repeat(
                lambda item=active[key]: self._poll(item), active[key]["spec"]["pollingInterval"]
            )
            self._loops[key] = self._group.create_task(loop)

    async def _roll_out(self, scaled):
        if scaled["spec"].get("rollout", {}).get("strategy") == "gradual":
            return
        selector = f"{LABEL}={scaled['metadata']['name']}"
        for job in await self._api.list("Job", self._namespace, labelSelector=selector):
            if job["metadata"]["annotations"][GENERATION] != str(scaled["metadata"]["generation"]):
                await self._api.delete("Job", self._namespace, job["metadata"]["name"])

    async def _poll(self, scaled):
        name, spec = scaled["metadata"]["name"], scaled["spec"]
        metrics = [
            metric
            for trigger in spec["triggers"]
            if (metric := await self._metric(scaled, trigger))
        ]
        jobs = await self._api.list("Job", self._namespace, labelSelector=f"{LABEL}={name}")
        count = keda.new_jobs(
            metrics,
            sum(not is_finished(job) for job in jobs),
            spec.get("minReplicaCount", 0),
            spec.get("maxReplicaCount"),
            spec.get("scalingStrategy", {}).get("multipleScalersCalculation", "max"),
        )
        template = spec["jobTargetRef"]["template"]
        template.setdefault("metadata", {})["labels"] = {LABEL: name}
        owner = {
            "apiVersion": "keda.sh/v1alpha1",
            "kind": "ScaledJob",
            "name": name,
            "uid": scaled["metadata"]["uid"],
        }
        meta = {
            "generateName": f"{name}-",
            "labels": {LABEL: name},
            "annotations": {GENERATION: str(scaled["metadata"]["generation"])},
            "ownerReferences": [owner],
        }
        for _ in range(count):
            await self._api.create(
                "Job", self._namespace, {"metadata": meta, "spec": spec["jobTargetRef"]}
            )

    async def _metric(self, scaled, trigger):
        if trigger["type"] != "external":
            return self._built_in(trigger)
        container = scaled["spec"]["jobTargetRef"]["template"]["spec"]["containers"][0]
        variables = {entry["name"]: entry["value"] for entry in container.get("env", [])}
        sent = {
            k: variables.get(v) if k.endswith("FromEnv") else v
            for k, v in trigger["metadata"].items()
        }
        address = sent["scalerAddress"]
        if address not in self._channels:
            self._channels[address] = grpc.aio.insecure_channel(address)
        metadata = {key: value for key, value in sent.items() if value is not None}
        try:
            return await poll_like_keda(
                self._channels[address], self._namespace, scaled["metadata"]["name"], metadata
            )
        except grpc.aio.AioRpcError:
            return None
