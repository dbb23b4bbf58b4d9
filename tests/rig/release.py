"""Installs the Helm chart and runs the scaler's pods as local processes.

The chart's objects go to the real API server, and the real Deployment controller creates the pods.
`Release` then does the work of the kubelet and of the Service. Each process gets the arguments, the
volumes and the service account of its pod, so a wrong flag or a missing right in the chart makes a
test fail.
"""

import asyncio
import base64
import contextlib
import json
import os
import signal
from dataclasses import dataclass

import httpx
import yaml

from tests.rig.api import reconcile_forever
from tests.rig.control_plane import free_port
from tests.rig.proxy import relay
from tests.support.commands import COMMAND, ROOT, run

CHART = ROOT / "charts/keda-azure-scaler"
NAME = "keda-azure-scaler"
"""The name of the Helm release, and of its Deployment, Service, Lease and state ConfigMap."""


def values_file(values):
    """Return the content of a values file with these values and the image that the chart requires."""
    return json.dumps({"image": {"repository": "scaler"}} | values).encode()


async def helm_template(namespace, values, expect=0):
    """Return what `helm template` prints. `expect` is the exit code that it must have."""
    command = ("helm", "template", NAME, CHART, "-n", namespace, "-f", "-")
    return await run(*command, stdin=values_file(values), expect=expect)


async def render(namespace, values):
    """Return the objects that the chart makes from these values."""
    documents = yaml.load_all(await helm_template(namespace, values), yaml.CSafeLoader)
    return [document for document in documents if document]


@dataclass
class Replica:
    """The process that stands in for one pod of the scaler."""

    process: asyncio.subprocess.Process
    grpc_port: int
    http_port: int
    ready: bool = False
    """The result of the latest readiness probe."""

    @property
    def grpc_address(self):
        """The address that reaches this replica directly, without the Service."""
        return f"127.0.0.1:{self.grpc_port}"

    @property
    def has_exited(self):
        return self.process.returncode is not None


class Release:
    """One installation of the chart, in a namespace of its own."""

    def __init__(self, api, namespace):
        self.namespace = namespace
        self.replicas = {}
        """The replicas by the names of their pods."""
        self.stopped = False
        """While this is set, no process is started or restarted."""
        self.source_folder = None
        """A folder with another version's code, for the replicas that start from then on."""
        self.api_url = api.plane.url
        """The API server's address, for the replicas that start from then on."""
        self._service_port = free_port()
        self.address = f"127.0.0.1:{self._service_port}"
        """The gRPC address of the Service."""

        self._api = api
        self._http = httpx.AsyncClient()
        self._terminating = []
        self._folder = api.plane.folder / namespace
        """Holds the logs of the replicas, and stands in for their root file system."""
        self._folder.mkdir()

    async def install(self, values):
        """Install or upgrade the chart, without waiting for its pods."""
        for manifest in await render(self.namespace, values):
            await self._api.apply(manifest)

    async def selected(self):
        """Return the ready replicas that the Service selects. Normally that is only the leader."""
        service = await self._api.get("Service", self.namespace, NAME)
        selector = ",".join(f"{key}={value}" for key, value in service["spec"]["selector"].items())
        pods = await self._api.list("Pod", self.namespace, labelSelector=selector)
        replicas = [self.replicas.get(pod["metadata"]["name"]) for pod in pods]
        return [replica for replica in replicas if replica and replica.ready]

    async def leader(self):
        """Return the leader, and fail unless the Service selects exactly one replica."""
        (replica,) = await self.selected()
        return replica

    async def url(self):
        """Return the HTTP address of the replica that the Service selects."""
        replicas = await self.selected()
        return f"http://127.0.0.1:{replicas[0].http_port}"

    async def get(self, path):
        return await self._http.get(f"{await self.url()}{path}")

    async def status(self):
        return (await self.get("/status")).json()

    async def metrics(self):
        return (await self.get("/metrics")).text

    async def is_ready(self, replica, path="/readyz"):
        try:
            reply = await self._http.get(f"http://127.0.0.1:{replica.http_port}{path}")
        except httpx.TransportError:
            return False
        return reply.is_success

    def log(self):
        """Return all that the replicas have logged, including those that have exited."""
        return "".join(path.read_text() for path in sorted(self._folder.glob("*.log")))

    def api_requests(self):
        """Return the audit events for the requests that the scaler has sent to the API server."""
        # The API server may be in the middle of writing the last line.
        complete_lines, _, _ = self._api.plane.audit_log.read_text().rpartition("\n")
        events = [json.loads(line) for line in complete_lines.splitlines()]
        return [event for event in events if f":{self.namespace}:" in event["user"]["username"]]

    def deletions(self):
        """Return the paths of the objects that the scaler has asked the API server to delete."""
        return [event["requestURI"] for event in self.api_requests() if event["verb"] == "delete"]

    async def run(self):
        """Act as the kubelet and the Service until cancelled, and then kill the replicas."""
        service = await asyncio.start_server(self._forward, "127.0.0.1", self._service_port)
        try:
            await reconcile_forever(self._reconcile, 0.2)
        finally:
            service.close()
            await self._http.aclose()
            for replica in [*self.replicas.values(), *self._terminating]:
                if not replica.has_exited:
                    replica.process.kill()
                await replica.process.wait()

    async def _forward(self, reader, writer):
        """Pass a connection on to a selected replica, or close it if there is none."""
        with (
            contextlib.closing(writer),
            contextlib.suppress(OSError, httpx.HTTPError, asyncio.CancelledError),
        ):
            replicas = await self.selected()
            if replicas:
                await relay(reader, writer, replicas[0].grpc_port)

    async def _reconcile(self):
        pods = {pod["metadata"]["name"]: pod for pod in await self._api.list("Pod", self.namespace)}
        for name in self.replicas.keys() - pods.keys():
            replica = self.replicas.pop(name)
            self._terminating.append(replica)
            with contextlib.suppress(ProcessLookupError):
                replica.process.send_signal(signal.SIGTERM)

        for name, pod in pods.items():
            needs_process = name not in self.replicas or self.replicas[name].has_exited
            if needs_process and not self.stopped:
                self.replicas[name] = await self._start(pod)
            if name in self.replicas:
                await self._probe(pod, self.replicas[name])

    async def _probe(self, pod, replica):
        """Run the pod's readiness probe, and write the result to its status if it has changed."""
        probe = pod["spec"]["containers"][0]["readinessProbe"]
        replica.ready = await self.is_ready(replica, probe["httpGet"]["path"])

        ready = str(replica.ready)
        stored = [condition["status"] for condition in pod["status"].get("conditions", [])]
        if stored != [ready]:
            status = {"phase": "Running", "conditions": [{"type": "Ready", "status": ready}]}
            name = pod["metadata"]["name"]
            await self._api.patch("Pod", self.namespace, f"{name}/status", {"status": status})

    async def _start(self, pod):
        await self._mount_volumes(pod["spec"])
        kubeconfig = await self._write_kubeconfig(pod)
        grpc_port = free_port()
        http_port = free_port()
        with (self._folder / f"{pod['metadata']['name']}.log").open("ab") as log:
            process = await asyncio.create_subprocess_exec(
                COMMAND,
                *self._arguments(pod, grpc_port, http_port),
                f"--kubeconfig={kubeconfig}",
                stderr=log,
                env=self._environment(pod),
            )
        return Replica(process, grpc_port, http_port)

    async def _write_kubeconfig(self, pod):
        """Return the path of a new kubeconfig with a token of the pod's service account."""
        account = pod["spec"]["serviceAccountName"]
        request = {"spec": {"expirationSeconds": 3600}}
        reply = await self._api.create(
            "ServiceAccount", self.namespace, request, f"{account}/token"
        )
        return self._api.plane.write_kubeconfig(
            pod["metadata"]["name"], reply["status"]["token"], self.namespace, self.api_url
        )

    def _arguments(self, pod, grpc_port, http_port):
        """Return the container's arguments, with local paths and ports in place of the pod's."""
        replacements = {
            "$(POD_NAME)": pod["metadata"]["name"],
            "=/": f"={self._folder}/",
            "=:9090": f"=127.0.0.1:{grpc_port}",
            "=:8080": f"=127.0.0.1:{http_port}",
        }
        arguments = pod["spec"]["containers"][0]["args"]
        for in_pod, local in replacements.items():
            arguments = [argument.replace(in_pod, local) for argument in arguments]
        return arguments

    def _environment(self, pod):
        environment = dict(os.environ)
        # Azure's webhook gives the AZURE_ variables only to a pod that has its label.
        if not pod["metadata"]["labels"].get("azure.workload.identity/use"):
            for name in os.environ:
                if name.startswith("AZURE_"):
                    del environment[name]
        if self.source_folder:
            environment["PYTHONPATH"] = str(self.source_folder)
        return environment

    async def _mount_volumes(self, pod_spec):
        volumes = {volume["name"]: volume for volume in pod_spec["volumes"]}
        for mount in pod_spec["containers"][0]["volumeMounts"]:
            folder = self._folder / mount["mountPath"].lstrip("/")
            folder.mkdir(parents=True, exist_ok=True)
            files = await self._files_of(volumes[mount["name"]])
            for name, content in files.items():
                # Replicas share the folder, so a running one must never see half a file.
                temporary = folder / f".{name}"
                temporary.write_text(content)
                temporary.replace(folder / name)

    async def _files_of(self, volume):
        """Return the text of each file in a Secret or ConfigMap volume, by name."""
        if "secret" in volume:
            secret = await self._api.get("Secret", self.namespace, volume["secret"]["secretName"])
            return {name: base64.b64decode(data).decode() for name, data in secret["data"].items()}

        # The config file refers to mounted Secrets by their paths in the pod.
        config_map = await self._api.get("ConfigMap", self.namespace, volume["configMap"]["name"])
        return {
            name: text.replace(" /secrets/", f" {self._folder}/secrets/")
            for name, text in config_map["data"].items()
        }
