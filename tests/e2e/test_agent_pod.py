"""Tests the example in docs/agent-pod.md, which users copy: its manifest and its start script.

The script must let a running build finish when the pod is stopped, and must remove the agent's
registration. It runs here in a real shell, against the stand-ins for the agent's programs in
tests/support/agent. A test controls those by creating files, such as `queued-build` or `crash`, and
they append what happens to the file `events`.
"""

import contextlib
import os
import re
import shutil
import signal
import subprocess

import pytest
import yaml

from tests.support.commands import COMMAND, ROOT, run
from tests.support.waiting import until

(MANIFEST,) = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/agent-pod.md").read_text(), re.DOTALL)
JOB = yaml.safe_load(MANIFEST)["spec"]["jobTargetRef"]
POD = JOB["template"]["spec"]
(CONTAINER,) = POD["containers"]

POD_NAME = "linux-docker-x7k2p-9fz4m"
TOKEN = "the-personal-access-token"
DEFAULT_BUILD_TIMEOUT_SECONDS = 60 * 60

with_and_without_once = pytest.mark.parametrize("once", [True, False], ids=["once", "reused"])


class Container:
    """Runs the command of the agent's container, with the environment that the manifest gives it."""

    def __init__(self, folder):
        self.folder = folder
        self.process = None
        shutil.copytree(ROOT / "tests/support/agent", folder)
        self.create("events")
        self.create("valid-token", TOKEN)

    def start(self, once=True):
        command = CONTAINER["command"]
        if not once:
            command = [part.replace(" --once", "") for part in command]

        from_references = {"POD_NAME": POD_NAME, "AZP_TOKEN": TOKEN}
        environment = {"PATH": f"{self.folder}{os.pathsep}{os.environ['PATH']}"}
        for variable in CONTAINER["env"]:
            name = variable["name"]
            environment[name] = variable.get("value") or from_references[name]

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

    async def wait_for_exit(self):
        await until(lambda: self.process.poll() is not None)
        return self.process.returncode


@pytest.fixture
def container(tmp_path):
    created = Container(tmp_path / "azp")
    yield created
    created.kill()
    assert TOKEN not in created.read("log")


async def test_check_and_the_api_server_accept_the_manifest(api):
    output = await run(COMMAND, "check", "-", stdin=MANIFEST.encode())
    assert "0 errors, 0 warnings" in output

    metadata = {"name": "agent", "namespace": "default"}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": JOB}
    accepted_job = await api.apply(job, dryRun="All")
    pod = accepted_job["spec"]["template"]["spec"]
    assert pod["initContainers"][0]["restartPolicy"] == "Always"


def test_the_grace_period_is_longer_than_a_build():
    assert POD["terminationGracePeriodSeconds"] > DEFAULT_BUILD_TIMEOUT_SECONDS


def test_no_variable_is_named_docker():
    """The agent would overwrite it with the capability that it detects."""
    assert "docker" not in [variable["name"].lower() for variable in CONTAINER["env"]]
    assert not re.search(r"\bdocker=", CONTAINER["command"][-1], re.IGNORECASE)


def test_kubernetes_passes_the_script_on_unchanged():
    """In a command, Kubernetes replaces `$(NAME)` and `$$`. The tests below do not."""
    assert not re.search(r"\$\(\w+\)|\$\$", CONTAINER["command"][-1])


async def test_the_agent_is_named_after_its_pod(container):
    container.start()
    await container.wait_for("registered")

    assert f"--agent {POD_NAME} " in container.read("registration")


async def test_the_token_is_not_in_the_capabilities_or_in_the_environment_of_builds(container):
    container.start()
    await container.wait_for("online")

    for name in ("capabilities", "build-environment"):
        assert "DOCKER_HOST=" in container.read(name)
        assert TOKEN not in container.read(name)


async def test_a_once_agent_runs_one_build_and_is_removed(container):
    container.start()
    await container.start_build()
    container.create("queued-build")
    container.create("finish-build")
    exit_code = await container.wait_for_exit()

    assert exit_code == 0
    assert container.events.count("build started") == 1
    assert not container.is_registered


async def test_a_failed_registration_fails_the_container(container):
    container.create("registration-fails")
    container.start()
    exit_code = await container.wait_for_exit()

    assert exit_code == 1
    assert "online" not in container.events


@with_and_without_once
async def test_an_agent_that_crashes_is_removed_and_fails_the_container(container, once):
    container.create("crash")
    container.start(once)
    exit_code = await container.wait_for_exit()

    assert exit_code == 1
    assert container.events == ["registering", "registered", "online", "removed"]


async def test_a_refused_removal_does_not_keep_or_fail_a_finished_container(container):
    """Azure can assign a second build to a `--once` agent just before the agent exits."""
    container.start()
    await container.start_build()
    container.create("assign-second-build")
    container.create("finish-build")
    exit_code = await container.wait_for_exit()

    assert exit_code == 0
    assert container.events[-2:] == ["build finished", "removal refused"]


@with_and_without_once
async def test_sigterm_lets_a_running_build_finish(container, once):
    container.start(once)
    await container.start_build()

    container.send_sigterm()
    await container.wait_for("removal refused", times=3)
    container.create("finish-build")
    exit_code = await container.wait_for_exit()

    assert exit_code == 0
    assert "build finished" in container.events
    assert "cancelled by SIGTERM" not in container.events
    assert not container.is_registered


async def test_the_script_pauses_between_attempts_to_remove_the_agent(container):
    container.start()
    await container.start_build()

    container.send_sigterm()
    await container.wait_for("removal refused", times=2)

    # The stand-ins themselves only ever ask for 1 second.
    assert "5" in container.read("pauses").split()


async def test_a_second_sigterm_does_not_end_the_build(container):
    container.start()
    await container.start_build()
    container.send_sigterm()
    await container.wait_for("removal refused")

    container.send_sigterm()
    refusals = container.events.count("removal refused")
    await container.wait_for("removal refused", times=refusals + 3)
    container.create("finish-build")
    await container.wait_for_exit()

    assert "build finished" in container.events
    assert not container.is_registered


async def test_sigterm_lets_a_build_finish_although_the_token_has_expired(container):
    container.start()
    await container.start_build()
    container.create("valid-token", "a-newer-token")

    container.send_sigterm()
    await container.wait_for("token refused", times=3)
    container.create("finish-build")
    exit_code = await container.wait_for_exit()

    assert exit_code == 0
    assert "build finished" in container.events


@with_and_without_once
async def test_sigterm_removes_an_idle_agent(container, once):
    container.start(once)
    await container.wait_for("online")

    container.send_sigterm()
    exit_code = await container.wait_for_exit()

    assert exit_code == 0
    assert container.events == ["registering", "registered", "online", "removed"]


async def test_sigterm_during_registration_removes_the_agent_without_starting_it(container):
    container.create("registration-is-slow")
    container.start()
    await container.wait_for("registering")

    container.send_sigterm()
    container.delete("registration-is-slow")
    exit_code = await container.wait_for_exit()

    assert exit_code == 0
    assert container.events == ["registering", "registered", "removed"]


async def test_sigterm_does_not_hide_a_failed_registration(container):
    container.create("registration-is-slow")
    container.create("registration-fails")
    container.start()
    await container.wait_for("registering")

    container.send_sigterm()
    container.delete("registration-is-slow")
    exit_code = await container.wait_for_exit()

    assert exit_code == 1


@pytest.mark.parametrize("updates", [1, 2])
async def test_a_once_agent_survives_updates_and_still_runs_only_one_build(container, updates):
    container.start()
    await container.wait_for("online")
    for finished_updates in range(1, updates + 1):
        container.create("update")
        await container.wait_for("online", times=1 + finished_updates)

    await container.start_build()
    container.create("queued-build")
    container.create("finish-build")
    exit_code = await container.wait_for_exit()

    assert exit_code == 0
    assert container.events.count("build started") == 1
    assert not container.is_registered


async def test_a_reused_agent_survives_an_update_and_runs_more_builds(container):
    container.start(once=False)
    await container.wait_for("online")
    container.create("update")
    await container.wait_for("online", times=2)

    await container.start_build()
    container.create("finish-build")
    await container.start_build()

    assert container.events.count("build started") == 2
    assert container.events.count("registered") == 1


@with_and_without_once
async def test_sigterm_lets_a_build_finish_after_an_update(container, once):
    container.start(once)
    container.create("update")
    await container.wait_for("online", times=2)
    await container.start_build()

    container.send_sigterm()
    await container.wait_for("removal refused", times=3)
    container.create("finish-build")
    await container.wait_for_exit()

    assert "build finished" in container.events
    assert not container.is_registered
