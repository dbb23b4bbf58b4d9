"""The chart, installed. Its pods run here as processes, with its arguments and its service account."""

import asyncio
import base64
import contextlib
import json
import os
import signal
from dataclasses import dataclass

import httpx
import yaml

from tests.rig.api import repeat
from tests.rig.control_plane import free_port
from tests.support.commands import COMMAND, ROOT, run

CHART = ROOT / "charts/keda-azure-scaler"
NAME = "keda-azure-scaler"


async def render(namespace, values, *flags, expect=0):
    values = json.dumps({"image": {"repository": "scaler"}} | values).encode()
    text = await run(
        "helm",
        "template",
        NAME,
        CHART,
        "-n",
        namespace,
        *flags,
        "-f",
        "-",
        stdin=values,
        expect=expect,
    )
    return text if expect else [item for item in yaml.load_all(text, yaml.CSafeLoader) if item]


@dataclass
class Replica:
    process: asyncio.subprocess.Process
    grpc_port: int
    http_port: int
    ready: bool = False


class Release:
    def __init__(self, api, namespace):
        self._api, self.namespace = api, namespace
        self.folder = api.plane.folder / namespace
        self.folder.mkdir()
        self.replicas, self._leaving = {}, []
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        """The Service: each connection goes to a ready pod that its selector picks."""
        self.stopped = False
        self.source = None
        """A folder with another version's code, for the replicas that start from now on."""
        self.api_url = api.plane.url
        self._http = httpx.AsyncClient()

    async def install(self, values):
        for item in await render(self.namespace, values):
            await self._api.apply(item)

    async def selected(self):
        selector = (await self._api.get("Service", self.namespace, NAME))["spec"]["selector"]
        pods = await self._api.list(
            "Pod", self.namespace, labelSelector=",".join(map("=".join, selector.items()))
        )
        found = (self.replicas.get(pod["metadata"]["name"]) for pod in pods)
        return [replica for replica in found if replica and replica.ready]

    async def get(self, path):
        return await self._http.get(f"{await self.url()}{path}")

    async def url(self):
        return f"http://127.0.0.1:{(await self.selected())[0].http_port}"

    def log(self):
        return "".join(path.read_text() for path in sorted(self.folder.glob("*.log")))

    def requests(self):
        """What its service account has asked of the API server."""
        events = map(
            json.loads, self._api.plane.audit_log.read_text().rpartition("\n")[0].splitlines()
        )
        return [event for event in events if f":{self.namespace}:" in event["user"]["username"]]

    async def run(self):
        service = await asyncio.start_server(self._forward, "127.0.0.1", self.port)
        try:
            await repeat(self._step, 0.2)
        finally:
            service.close()
            await self._http.aclose()
            for replica in [*self.replicas.values(), *self._leaving]:
                if replica.process.returncode is None:
                    replica.process.kill()
                await replica.process.wait()

    async def _step(self):
        pods = {pod["metadata"]["name"]: pod for pod in await self._api.list("Pod", self.namespace)}
        for name in self.replicas.keys() - pods.keys():
            self._leaving.append(self.replicas.pop(name))
            with contextlib.suppress(ProcessLookupError):
                self._leaving[-1].process.send_signal(signal.SIGTERM)
        for name, pod in pods.items():
            if not self.stopped and (
                name not in self.replicas or self.replicas[name].process.returncode is not None
            ):
                self.replicas[name] = await self._start(pod)
            if replica := self.replicas.get(name):
                await self._probe(pod, replica)

    async def is_ready(self, replica, path="/readyz"):
        try:
            return (await self._http.get(f"http://127.0.0.1:{replica.http_port}{path}")).is_success
        except httpx.TransportError:
            return False

    async def _probe(self, pod, replica):
        probe = pod["spec"]["containers"][0]["readinessProbe"]
        replica.ready = await self.is_ready(replica, probe["httpGet"]["path"])
        conditions = [{"type": "Ready", "status": str(replica.ready)}]
        if [c["status"] for c in pod["status"].get("conditions", [])] != [str(replica.ready)]:
            change = {"status": {"phase": "Running", "conditions": conditions}}
            await self._api.patch(
                "Pod", self.namespace, f"{pod['metadata']['name']}/status", change
            )

    async def _start(self, pod):
        name, spec = pod["metadata"]["name"], pod["spec"]
        await self._mount(spec)
        request = {"spec": {"expirationSeconds": 3600}}
        token = await self._api.create(
            "ServiceAccount", self.namespace, request, f"{spec['serviceAccountName']}/token"
        )
        kubeconfig = self._api.plane.kubeconfig(name, token["status"]["token"], self.namespace)
        kubeconfig.write_text(kubeconfig.read_text().replace(self._api.plane.url, self.api_url))
        ports = {":9090": free_port(), ":8080": free_port()}
        argv = [
            arg.replace("$(POD_NAME)", name).replace("=/", f"={self.folder}/")
            for arg in spec["containers"][0]["args"]
        ]
        for inside, outside in ports.items():
            argv = [arg.replace(f"={inside}", f"=127.0.0.1:{outside}") for arg in argv]
        # Azure's webhook gives these variables only to a pod with its label.
        identity = pod["metadata"]["labels"].get("azure.workload.identity/use")
        environment = {
            key: value
            for key, value in os.environ.items()
            if identity or not key.startswith("AZURE_")
        }
        environment |= {"PYTHONPATH": str(self.source)} if self.source else {}
        with (self.folder / f"{name}.log").open("ab") as log:
            process = await asyncio.create_subprocess_exec(
                COMMAND, *argv, f"--kubeconfig={kubeconfig}", stderr=log, env=environment
            )
        return Replica(process, *ports.values())

    async def _mount(self, spec):
        volumes = {volume["name"]: volume for volume in spec["volumes"]}
        for mount in spec["containers"][0]["volumeMounts"]:
            volume, folder = volumes[mount["name"]], self.folder / mount["mountPath"].lstrip("/")
            folder.mkdir(parents=True, exist_ok=True)
            if "secret" in volume:
                data = (
                    await self._api.get("Secret", self.namespace, volume["secret"]["secretName"])
                )["data"]
                files = {key: base64.b64decode(value).decode() for key, value in data.items()}
            else:
                data = (
                    await self._api.get("ConfigMap", self.namespace, volume["configMap"]["name"])
                )["data"]
                files = {
                    key: value.replace(" /secrets/", f" {self.folder}/secrets/")
                    for key, value in data.items()
                }
            for key, content in files.items():
                (folder / f".{key}").write_text(content)
                (folder / f".{key}").replace(folder / key)

    async def _forward(self, reader, writer):
        async def copy(source, sink):
            with contextlib.closing(sink), contextlib.suppress(OSError):
                while data := await source.read(65536):
                    sink.write(data)

        with (
            contextlib.closing(writer),
            contextlib.suppress(OSError, IndexError, httpx.HTTPError, asyncio.CancelledError),
        ):
            back = await asyncio.open_connection("127.0.0.1", (await self.selected())[0].grpc_port)
            await asyncio.gather(copy(reader, back[1]), copy(back[0], writer))
