"""Gives one test a namespace for its ScaledJobs, with everything that they need around them.

That set-up is called a site, and it plays the part of one cluster: KEDA, the pods of the Jobs and an
installation of the scaler. Many sites can share one control plane. A typical test reads:

    await site.install()                       # Install the chart.
    await site.add("agents", site.agents())    # Apply a ScaledJob with one trigger.
    site.pool.queue()                          # Queue a build.
    await site.assert_jobs_settle_at(agents=1)
"""

import asyncio
import secrets
from collections import Counter

import grpc

from scaler.demo.poll import poll_like_keda
from scaler.replay import keda
from tests.rig.api import Api
from tests.rig.control_plane import OPERATOR
from tests.rig.keda import SCALED_JOB_LABEL, FakeKeda, is_finished
from tests.rig.pods import FakeKubelet
from tests.rig.release import Release
from tests.simulation.stand_ins.pipelines import TOKENS
from tests.simulation.stand_ins.service_bus import Entity
from tests.support.waiting import until

THREE_POLLS_SECONDS = 3.5
"""KEDA polls every second here. A number that stays the same for this long counts as settled."""


class Site:
    """Runs the stand-ins for KEDA and the kubelet while its `async with` block lasts."""

    def __init__(self, plane, pipelines, pool, bus):
        self.api = Api(plane)
        self.pipelines = pipelines
        """The stand-in for an Azure DevOps organization."""
        self.pool = pool
        """The pool `builds` of that organization, in which the pods register their agents."""
        self.bus = bus
        """The stand-in for a Service Bus namespace."""
        self.namespace = f"ci-{secrets.token_hex(3)}"
        self.pods = FakeKubelet(self.api, self.namespace, pool, bus)
        self.scaler = Release(self.api, f"{self.namespace}-scaler")
        self._tasks = []

    async def __aenter__(self):
        for name in (self.namespace, self.scaler.namespace):
            await self.api.create("Namespace", None, {"metadata": {"name": name}})
        stand_ins = [self.pods, self.scaler]
        if not OPERATOR:
            stand_ins.append(FakeKeda(self.api, self.namespace, self._built_in_metric))
        self._tasks = [asyncio.create_task(stand_in.run()) for stand_in in stand_ins]
        return self

    async def __aexit__(self, *_):
        for task in self._tasks:
            task.cancel()
        results = await asyncio.gather(*self._tasks, return_exceptions=True)

        for kind in ("ScaledJob", "ScaledObject", "Job"):
            await self.api.delete(kind, self.namespace)
        await self.api.delete("Deployment", self.scaler.namespace)
        await self.api.http.aclose()

        # A stand-in that has crashed makes the test fail. Cancellation is not an Exception.
        for result in results:
            if isinstance(result, Exception):
                raise result

    async def install(self, **values):
        """Install or upgrade the chart with these values, and wait until a leader is ready."""
        await self.scaler.install({"namespaces": [self.namespace]} | values)
        await until(self.scaler.selected, seconds=60)

    def agents(self, **keys):
        """Return a trigger for the site's pool. A key with the value None is left out."""
        defaults = {
            "organizationURL": self.pipelines.url,
            "personalAccessTokenFromEnv": "TOKEN",
            "poolName": "builds",
        }
        return self._external_trigger(defaults | keys)

    def queue(self, name="orders", waiting=0, **keys):
        """Create a queue if needed, add `waiting` messages to it, and return a trigger for it."""
        queue = self.bus.queues.setdefault(name, Entity())
        queue.waiting += waiting
        defaults = {"queueName": name, "connectionFromEnv": "CONNECTION", "messageCount": 1}
        return self._external_trigger(defaults | keys)

    def _external_trigger(self, keys):
        metadata = {"scalerAddress": self.scaler.address} | keys
        return {
            "type": "external",
            "metadata": {key: str(value) for key, value in metadata.items() if value is not None},
        }

    def manifest(self, name, *triggers, pod=None, job=None, **spec):
        """Return a ScaledJob that KEDA polls every second, and whose Jobs request 1 CPU each.

        Its pods are workers if the first trigger reads a queue, and agents otherwise. `pod` adds
        the annotations that `tests.rig.pods` describes. `job` adds fields to the spec of the Jobs,
        and other keywords add fields to the spec of the ScaledJob.
        """
        queue_name = triggers[0]["metadata"].get("queueName")
        annotations = {"queue": queue_name} if queue_name else {"has": ""}
        template = self._pod_template(annotations | (pod or {}))
        default_spec = {
            "pollingInterval": 1,
            "rollout": {"strategy": "gradual"},
            "triggers": triggers,
            "jobTargetRef": {"backoffLimit": 0, "template": template} | (job or {}),
        }
        return {
            "apiVersion": "keda.sh/v1alpha1",
            "kind": "ScaledJob",
            "metadata": {"name": name, "namespace": self.namespace},
            "spec": default_spec | spec,
        }

    def _pod_template(self, annotations):
        # A trigger chooses its credential by naming one of these variables in a FromEnv key.
        variables = {
            "TOKEN": TOKENS["manage"],
            "READ": TOKENS["read"],
            "WRONG": "wrong",
            "CONNECTION": self.bus.connection_string(),
        }
        container = {
            "name": "main",
            "image": "main",
            "env": [{"name": name, "value": value} for name, value in variables.items()],
            "resources": {"requests": {"cpu": "1"}},
        }
        spec = {"restartPolicy": "Never", "containers": [container]}
        if "sidecar" in annotations:
            spec["containers"].append({"name": "sidecar", "image": "sidecar"})
        if "init" in annotations:
            spec["initContainers"] = [{"name": "init", "image": "init"}]
        return {
            "metadata": {"annotations": {key: str(value) for key, value in annotations.items()}},
            "spec": spec,
        }

    async def add(self, name, *triggers, **options):
        """Create or update a ScaledJob, and wait until KEDA has called the scaler for that name.

        The arguments are those of `manifest`.
        """
        await self.api.apply(self.manifest(name, *triggers, **options))
        await self.wait_for_log(f'"{self.namespace}/{name}"')

    async def apply_secret(self, namespace, name, data):
        metadata = {"name": name, "namespace": namespace}
        await self.api.apply(
            {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}
        )

    async def apply_config_map(self, namespace, name, data):
        metadata = {"name": name, "namespace": namespace}
        await self.api.apply(
            {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}
        )

    async def unfinished_jobs(self):
        """Return the number of unfinished Jobs, by the name of their ScaledJob."""
        jobs = await self.api.list("Job", self.namespace)
        unfinished = [job for job in jobs if not is_finished(job)]
        return Counter(job["metadata"]["labels"][SCALED_JOB_LABEL] for job in unfinished)

    def created(self):
        """Return the number of Jobs that have ever had a pod, by the name of their ScaledJob."""
        owners_by_job = {pod.job: pod.owner for pod in self.pods.pods.values()}
        return Counter(owners_by_job.values())

    async def assert_jobs_settle_at(self, seconds=30, **counts):
        """Wait for these numbers of unfinished Jobs, and check them again three polls later.

        The keywords are the names of ScaledJobs. A ScaledJob that is not named must have no Job.
        """
        await until(self.unfinished_jobs, counts, seconds)
        await asyncio.sleep(THREE_POLLS_SECONDS)
        settled_counts = await self.unfinished_jobs()
        assert settled_counts == counts, f"the Jobs changed from {counts} to {settled_counts}"

    async def assert_no_jobs_remain(self, seconds=30):
        """Wait until no Job is unfinished, and check that again three polls later."""
        await self.assert_jobs_settle_at(seconds)

    async def report(self, name):
        """Return the entry of a ScaledJob in the scaler's `/status`, or None if it has none."""
        status = await self.scaler.status()
        for report in status["scaledJobs"]:
            if report["namespace"] == self.namespace and report["name"] == name:
                return report
        return None

    async def event_messages(self, reason):
        """Return the sorted messages of the Kubernetes events that have this reason."""
        events = await self.api.list("Event", self.namespace, fieldSelector=f"reason={reason}")
        return sorted(event["message"] for event in events)

    async def wait_for_log(self, text):
        await until(lambda: text in self.scaler.log())

    async def wait_for_error(self, name):
        """Wait until `/status` shows an error for a ScaledJob, and return the first."""

        async def current_errors():
            report = await self.report(name)
            return report["errors"]

        errors = await until(current_errors)
        return errors[0]

    async def poll(self, name, trigger, address=None, **overrides):
        """Call the scaler directly, and return the metric, or an error as `CODE: message`.

        Nothing resolves the `FromEnv` keys here, so pass their values in `overrides`.
        """
        metadata = trigger["metadata"] | overrides
        # Without this option, gRPC would reuse KEDA's connection, which may lead to an old leader.
        options = [("grpc.use_local_subchannel_pool", 1)]
        async with grpc.aio.insecure_channel(address or self.scaler.address, options) as channel:
            try:
                metric = await poll_like_keda(channel, self.namespace, name, metadata)
            except grpc.aio.AioRpcError as error:
                return f"{error.code().name}: {error.details()}"
        return metric.value

    def _built_in_metric(self, trigger):
        """Return what KEDA's own scaler would report, and count its one request to Azure."""
        metadata = trigger["metadata"]
        if trigger["type"] == "cron":
            return keda.Metric(int(metadata["desiredReplicas"]), True)

        if trigger["type"] == "azure-servicebus":
            self.bus.request_count += 1
            queue = self.bus.queues[metadata["queueName"]]
            count = queue.waiting + queue.locked
            return keda.Metric(count, count > 0, int(metadata["messageCount"]))

        # KEDA counts a build until its agent has received it, a moment after the assignment.
        self.pipelines.request_count += 1
        received_until = self.pipelines.clock.now() - self.pipelines.receive_seconds
        demands_of_builds = [
            build.demands
            for build in self.pool.requests.values()
            if not build.agent or build.assigned_at > received_until
        ]
        count = keda.built_in_count(demands_of_builds, metadata)
        return keda.Metric(count, count > 0)
