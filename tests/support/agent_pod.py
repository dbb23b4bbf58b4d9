"""Runs the start scripts of docs/tasks/agent-pod.md in a real shell, as their containers would.

The agent's programs are the stand-ins in tests/support/agent. A test controls those by creating
files, such as `queued-build` or `crash`, and they append what happens to the file `events`.
"""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess

import yaml

from tests.support.commands import ROOT
from tests.support.trust import AUTHORITY
from tests.support.waiting import until

POD_NAME = "linux-docker-x7k2p-9fz4m"
TOKEN = "the-personal-access-token"
DEVOPS_SCOPE = "499b84ac-1321-427f-aa17-267ca6975798/.default"


class Example:
    """One manifest from the page, and its parts."""

    def __init__(self, manifest):
        self.manifest = manifest
        *_, scaled_job = yaml.safe_load_all(manifest)
        self.job = scaled_job["spec"]["jobTargetRef"]
        self.pod = self.job["template"]["spec"]
        (self.container,) = self.pod["containers"]


_PAGE = (ROOT / "docs/tasks/agent-pod.md").read_text()
WITH_TOKEN, WITH_IDENTITY = map(Example, re.findall(r"```yaml\n(.*?)```", _PAGE, re.DOTALL))


class Container:
    """Runs the command of the agent's container, with the environment that the manifest gives it."""

    def __init__(self, folder, example):
        self.example = example
        self.injected_variables = {}
        """The variables that the pod gets without listing them, such as those of a webhook."""
        self.folder = folder
        self.process = None
        shutil.copytree(ROOT / "tests/support/agent", folder)
        self.create("events")
        self.create("valid-token", TOKEN)
        self.tokens = [TOKEN]
        """Every token that the script may have seen."""

    def start(self, once=True):
        command = self.example.container["command"]
        if not once:
            command = [part.replace(" --once", "") for part in command]

        from_references = {"POD_NAME": POD_NAME, "AZP_TOKEN": TOKEN}
        environment = {"PATH": f"{self.folder}{os.pathsep}{os.environ['PATH']}"}
        for variable in self.example.container["env"]:
            name = variable["name"]
            environment[name] = variable.get("value") or from_references[name]
        environment |= self.injected_variables

        with (self.folder / "log").open("w") as log:
            self.process = subprocess.Popen(
                command,
                cwd=self.folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def send_sigterm(self):
        """Like the kubelet, signal only the container's first process."""
        self.process.send_signal(signal.SIGTERM)

    def kill(self):
        """Like a container runtime, kill every process that is left."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def create(self, name, text=""):
        (self.folder / name).write_text(text)

    def delete(self, name):
        (self.folder / name).unlink()

    def read(self, name):
        return (self.folder / name).read_text()

    @property
    def events(self):
        return self.read("events").splitlines()

    @property
    def is_registered(self):
        return (self.folder / "registration").exists()

    async def wait_for(self, event, times=1):
        """Wait until the event has happened so many times. The script must not exit before that."""
        await until(lambda: self.process.poll() is not None or self.events.count(event) >= times)
        assert self.events.count(event) >= times, f"the script exited after {self.events}"

    async def start_build(self):
        earlier_builds = self.events.count("build started")
        self.create("queued-build")
        await self.wait_for("build started", times=earlier_builds + 1)

    async def terminate_during_build(self):
        """Send SIGTERM, and end the build once the script is waiting for it. Return the exit code."""
        self.send_sigterm()
        await self.wait_for("removal refused", times=3)
        self.create("finish-build")
        return await self.wait_for_exit()

    async def wait_for_exit(self):
        await until(lambda: self.process.poll() is not None)
        return self.process.returncode


@contextlib.contextmanager
def running_container(folder, example, entra):
    """Yield a container that is ready to start, and fail the test if it logs a token."""
    container = Container(folder, example)
    if example is WITH_IDENTITY:
        _give_identity(container, entra)
    try:
        yield container
    finally:
        container.kill()
    log = container.read("log")
    assert not any(token in log for token in [*container.tokens, "federated-token"])


def _give_identity(container, entra):
    """Act as Azure's webhook, and have the agent's programs accept only Entra's newest token."""
    container.create("federated", "federated-token-1")
    container.injected_variables = {
        # The webhook's value ends in a slash.
        "AZURE_AUTHORITY_HOST": f"{entra.url}/",
        "AZURE_TENANT_ID": "tenant",
        "AZURE_CLIENT_ID": "client",
        "AZURE_FEDERATED_TOKEN_FILE": str(container.folder / "federated"),
        "CURL_CA_BUNDLE": str(AUTHORITY.cert),
    }
    issue_token = entra.reply

    async def issue_and_accept_token(request):
        response = await issue_token(request)
        token = json.loads(response.body).get("access_token")
        if entra.accepts(f"Bearer {token}", DEVOPS_SCOPE):
            container.tokens.append(token)
            container.create("valid-token", token)
        return response

    entra.reply = issue_and_accept_token
