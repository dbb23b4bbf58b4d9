"""Stands in for KEDA's operator, for the ScaledJobs of one namespace.

Like KEDA, it polls the triggers of each ScaledJob and creates real Jobs. When a ScaledJob changes,
it deletes the older Jobs unless the rollout strategy is `gradual`. It ignores ScaledObjects.
"""

import asyncio
from functools import partial

import grpc

from scaler.demo.poll import poll_like_keda
from scaler.replay import keda
from tests.rig.api import reconcile_forever

SCALED_JOB_LABEL = "scaledjob.keda.sh/name"
PAUSED_ANNOTATION = "autoscaling.keda.sh/paused"
_GENERATION_ANNOTATION = "scaledjob.keda.sh/generation"


def is_finished(job):
    conditions = job["status"].get("conditions", [])
    return any(condition["type"] in ("Complete", "Failed") for condition in conditions)


def _new_job(scaled_job):
    """Return the manifest of a Job, with the labels and the owner that KEDA gives it."""
    metadata = scaled_job["metadata"]
    labels = {SCALED_JOB_LABEL: metadata["name"]}
    job_spec = scaled_job["spec"]["jobTargetRef"]
    job_spec["template"].setdefault("metadata", {})["labels"] = labels
    owner = {
        "apiVersion": "keda.sh/v1alpha1",
        "kind": "ScaledJob",
        "name": metadata["name"],
        "uid": metadata["uid"],
    }
    return {
        "metadata": {
            "generateName": f"{metadata['name']}-",
            "labels": labels,
            "annotations": {_GENERATION_ANNOTATION: str(metadata["generation"])},
            "ownerReferences": [owner],
        },
        "spec": job_spec,
    }


def _resolved_metadata(scaled_job, trigger):
    """Return the metadata that KEDA sends for a trigger.

    A `FromEnv` key gets the value of that variable in the Job's first container. The key is left
    out if the container has no such variable.
    """
    container = scaled_job["spec"]["jobTargetRef"]["template"]["spec"]["containers"][0]
    variables = {variable["name"]: variable["value"] for variable in container.get("env", [])}
    metadata = {}
    for key, value in trigger["metadata"].items():
        if not key.endswith("FromEnv"):
            metadata[key] = value
        elif value in variables:
            metadata[key] = variables[value]
    return metadata


class FakeKeda:
    """`built_in_metric` is a function that returns the metric of a trigger that is not external."""

    def __init__(self, api, namespace, built_in_metric):
        self._api = api
        self._namespace = namespace
        self._built_in_metric = built_in_metric
        self._poll_tasks = {}
        """The keys are (uid, generation), so a changed ScaledJob gets a new task."""
        self._channels_by_address = {}

    async def run(self):
        try:
            async with asyncio.TaskGroup() as task_group:
                await reconcile_forever(partial(self._reconcile, task_group), 0.25)
        finally:
            for channel in self._channels_by_address.values():
                await channel.close()

    async def _reconcile(self, task_group):
        """Keep one polling task running for each ScaledJob that is not paused."""
        active = {}
        for scaled_job in await self._api.list("ScaledJob", self._namespace):
            metadata = scaled_job["metadata"]
            if metadata.get("annotations", {}).get(PAUSED_ANNOTATION) != "true":
                active[metadata["uid"], metadata["generation"]] = scaled_job

        for key in self._poll_tasks.keys() - active.keys():
            self._poll_tasks.pop(key).cancel()

        for key in active.keys() - self._poll_tasks.keys():
            scaled_job = active[key]
            await self._roll_out(scaled_job)
            interval = scaled_job["spec"]["pollingInterval"]
            polling = reconcile_forever(partial(self._poll, scaled_job), interval)
            self._poll_tasks[key] = task_group.create_task(polling)

    async def _jobs_of(self, scaled_job):
        selector = f"{SCALED_JOB_LABEL}={scaled_job['metadata']['name']}"
        return await self._api.list("Job", self._namespace, labelSelector=selector)

    async def _roll_out(self, scaled_job):
        """Delete the Jobs of earlier generations, unless the rollout strategy is `gradual`."""
        if scaled_job["spec"].get("rollout", {}).get("strategy") == "gradual":
            return
        generation = str(scaled_job["metadata"]["generation"])
        for job in await self._jobs_of(scaled_job):
            if job["metadata"]["annotations"][_GENERATION_ANNOTATION] != generation:
                await self._api.delete("Job", self._namespace, job["metadata"]["name"])

    async def _poll(self, scaled_job):
        spec = scaled_job["spec"]
        metrics = []
        for trigger in spec["triggers"]:
            metric = await self._metric(scaled_job, trigger)
            if metric is not None:
                metrics.append(metric)

        jobs = await self._jobs_of(scaled_job)
        new_job_count = keda.new_jobs(
            metrics,
            unfinished=sum(not is_finished(job) for job in jobs),
            minimum=spec.get("minReplicaCount", 0),
            maximum=spec.get("maxReplicaCount"),
            combine=spec.get("scalingStrategy", {}).get("multipleScalersCalculation", "max"),
        )
        for _ in range(new_job_count):
            await self._api.create("Job", self._namespace, _new_job(scaled_job))

    async def _metric(self, scaled_job, trigger):
        """Return the metric of a trigger, or None if the call to the scaler fails."""
        if trigger["type"] != "external":
            return self._built_in_metric(trigger)

        metadata = _resolved_metadata(scaled_job, trigger)
        address = metadata["scalerAddress"]
        if address not in self._channels_by_address:
            self._channels_by_address[address] = grpc.aio.insecure_channel(address)
        channel = self._channels_by_address[address]
        name = scaled_job["metadata"]["name"]
        try:
            return await poll_like_keda(channel, self._namespace, name, metadata)
        except grpc.aio.AioRpcError:
            return None
