"""Runs the shell commands of the docs as they are written, so that a reader can paste them.

The commands run in a copy of the repository, against a real API server, the real scaler and a
stand-in for Azure. The test changes a command in only three ways:

- It fills in the reader's own organization and token, with those of the stand-in.
- It runs `explain` locally where a page runs it with `kubectl exec`, because there is no kubelet.
- It leaves out the commands in `CANNOT_RUN`. Any other command has to succeed.
"""

import asyncio
import re
import shutil
import textwrap
from pathlib import Path

import grpc
import pytest

from scaler.demo.fortnight import office_builds
from scaler.replay.keda import Metric
from tests.rig.control_plane import OPERATOR
from tests.rig.keda import FakeKeda
from tests.rig.pods import FakeKubelet
from tests.rig.release import NAME, Release
from tests.simulation.stand_ins.pipelines import TOKENS
from tests.support import convert_inputs
from tests.support.commands import COMMAND, ROOT, run
from tests.support.trust import MACHINE_ENVIRONMENT
from tests.support.waiting import until

GETTING_STARTED = "getting-started.md"
PAGES_ABOUT_A_BUILD = ("tasks/monitor.md", "troubleshooting.md")
"""These pages run after the first build has started, and look at it."""
UPGRADING = "upgrading.md"
OTHER_PAGES = ("tasks/install.md", "tasks/migrate.md", "tasks/convert.md", "reference/commands.md")
"""These pages run in this order, because each needs what the earlier ones have set up."""

CANNOT_RUN = {
    # These need a container engine and a registry. test_image.py builds the image with buildah.
    "docker build -t registry.example.com/keda-azure-scaler:0.2.0 .",
    "docker push registry.example.com/keda-azure-scaler:0.2.0",
}

ORGANIZATION = "https://dev.azure.com/acme"
SERVICE_ADDRESS = f"{NAME}.{NAME}.svc:9090"
IN_THE_POD = f"kubectl -n {NAME} exec svc/{NAME} -- "
ALLOW_THE_STAND_IN = "--set 'config.allowedHosts={127.0.0.1}'"
"""By default, the scaler sends the token of a TriggerAuthentication only to Azure's domains."""
BUILD_ID_IN_THE_DOCS = 4181
PREVIOUS_RELEASE_COMMIT = "92c3478"
COMMAND_TIMEOUT_SECONDS = 600

needs_fake_keda = pytest.mark.skipif(
    bool(OPERATOR), reason="KEDA would call the scaler's address in a real cluster"
)


def read_page(page):
    return (ROOT / "docs" / page).read_text()


def code_blocks(text):
    """Return the language and the content of each fenced block, also inside a numbered step."""
    blocks = re.findall(r"^ *```(\w*)\n(.*?)^ *```$", text, re.DOTALL | re.MULTILINE)
    return [(language, textwrap.dedent(content)) for language, content in blocks]


def commands_in(text):
    """Return the commands of the `sh` blocks. A line that ends in a backslash is continued."""
    commands = []
    for language, content in code_blocks(text):
        if language == "sh":
            commands += re.split(r"(?<!\\)\n", content.strip())
    return commands


class Shell:
    """The reader's terminal. Variables that one command exports are there for the next."""

    def __init__(self, folder, plane, pipelines, scaler):
        self.folder = folder
        self.outputs = {}
        """What each command has printed when it last ran."""
        self._pipelines = pipelines
        self._scaler = scaler
        # pip needs the machine's own certificate authorities.
        self._environment = MACHINE_ENVIRONMENT | {
            "KUBECONFIG": str(plane.admin),
            "KUBECACHEDIR": str(folder / ".kube"),
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
            "PIP_COMPILE": "false",
        }

    def add_to_path(self, folder):
        self._environment["PATH"] = f"{folder}:{self._environment['PATH']}"

    def fill_in(self, text):
        text = text.replace(ORGANIZATION, self._pipelines.url)
        return text.replace("YOUR-TOKEN", TOKENS["manage"])

    async def follow(self, text):
        for command in commands_in(text):
            if command not in CANNOT_RUN:
                self.outputs[command] = await self.run(command)

    async def run(self, command):
        command = self.fill_in(command)
        if command.startswith(IN_THE_POD):
            command = command.removeprefix(IN_THE_POD)
            if " explain" in command:
                await until(self._scaler.selected, seconds=60)
                command = command.replace(" explain", f" explain --url {await self._scaler.url()}")

        script = f"{command}\nenv -0 > .environment"
        bash = ("timeout", COMMAND_TIMEOUT_SECONDS, "bash", "-eo", "pipefail", "-c", script)
        output = await run(*bash, cwd=self.folder, env=self._environment)
        # pytest shows this only if the test fails.
        print(f"$ {command}\n{output}")

        variables = (self.folder / ".environment").read_text().rstrip("\0").split("\0")
        self._environment = dict(variable.split("=", 1) for variable in variables)
        return output

    def output_of(self, words):
        """Return what the one command with these words has printed."""
        [output] = [output for command, output in self.outputs.items() if words in command]
        return output


class KedaInTheCluster(FakeKeda):
    """Reaches the scaler under the name of its Service. A built-in trigger never finds a build."""

    def __init__(self, api, scaler):
        super().__init__(api, "ci", lambda _trigger: Metric(0, False))
        self._channels_by_address[SERVICE_ADDRESS] = grpc.aio.insecure_channel(scaler.address)


class AgentKubelet(FakeKubelet):
    """Runs every pod as an agent. The manifests in the docs lack the annotation that says so."""

    def _new_pod(self, metadata):
        return super()._new_pod(metadata | {"annotations": {"has": ""}})


@pytest.fixture
async def start():
    """Provide a function that runs a stand-in until the test ends."""
    tasks = []
    yield lambda stand_in: tasks.append(asyncio.create_task(stand_in.run()))

    for task in tasks:
        task.cancel()
    for result in await asyncio.gather(*tasks, return_exceptions=True):
        if isinstance(result, Exception):
            raise result


@pytest.fixture
def scaler(api, plane):
    """Runs the pods of the release that the docs install."""
    shutil.rmtree(plane.folder / NAME, ignore_errors=True)
    return Release(api, NAME)


@pytest.fixture
async def shell(api, plane, pipelines, scaler, start, tmp_path):
    """A terminal in a copy of the repository, with a cluster in which a team already has agents."""
    folder = tmp_path / "clone"
    for name in ("charts", "examples", "matchers", "scaler"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "requirements.txt"):
        shutil.copy(ROOT / name, folder)
    shell = Shell(folder, plane, pipelines, scaler)
    for path in (folder / "examples").rglob("*.yaml"):
        path.write_text(shell.fill_in(path.read_text()))

    await api.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "ci"}})
    secret = {"metadata": {"name": "azure-devops"}, "stringData": {"token": TOKENS["manage"]}}
    await api.create("Secret", "ci", secret)
    await add_agents_in_a_deployment(api, pipelines)
    start(scaler)

    yield shell

    # Later tests use the same control plane, which cannot delete a namespace.
    await shell.run(f"helm -n {NAME} uninstall {NAME} --ignore-not-found")
    for kind in ("ScaledJob", "ScaledObject", "TriggerAuthentication", "Deployment", "Job"):
        await api.delete(kind, "ci")
    for kind in ("Secret", "ConfigMap", "Lease"):
        await api.delete(kind, "ci")
        await api.delete(kind, NAME)


async def add_agents_in_a_deployment(api, pipelines):
    """Create the Deployment and the ScaledObject `builders`, which the docs convert."""
    pipelines.add_pool("builders")
    variables = [
        {"name": "AZP_URL", "value": pipelines.url},
        {"name": "AZP_TOKEN", "value": TOKENS["manage"]},
    ]
    names = {"name": "builders", "namespace": "ci"}
    selector = {"matchLabels": {"app": "linux"}}
    deployment = convert_inputs.target(
        convert_inputs.agent(env=variables), selector=selector, replicas=0, **names
    )
    scaled_object = convert_inputs.scaled_object({"name": "builders"}, pollingInterval=5, **names)
    await api.apply(deployment | {"apiVersion": "apps/v1"})
    await api.apply(scaled_object | {"apiVersion": "keda.sh/v1alpha1"})


async def allow_the_stand_in(shell):
    upgrade = f"helm upgrade {NAME} charts/{NAME} --namespace {NAME} --reuse-values"
    await shell.run(f"{upgrade} {ALLOW_THE_STAND_IN}")


def add_finished_builds(pool):
    """Give the pool nine days of builds. There are few, so that the replay is quick."""
    for past_build in office_builds(days=9, pushes_an_hour=0.5):
        build = pool.start(pool.queue(), pool.register("old-agent"))
        pool.finish(build)
        build.queued_at = past_build.queued
        build.assigned_at = build.queued_at + 90
        build.finished_at = build.assigned_at + past_build.seconds


@needs_fake_keda
async def test_getting_started_leads_to_a_first_build(shell, api, pipelines, scaler, start):
    page = read_page(GETTING_STARTED)
    up_to_the_installation, the_move, the_first_build = re.split(r"\n## [45]\. ", page)
    [manifests] = [content for language, content in code_blocks(page) if language == "yaml"]
    (shell.folder / "agents.yaml").write_text(shell.fill_in(manifests))
    pool = pipelines.add_pool("linux")
    add_finished_builds(pool)
    start(KedaInTheCluster(api, scaler))
    start(AgentKubelet(api, "ci", pool, bus=None))

    await shell.follow(up_to_the_installation)
    await allow_the_stand_in(shell)
    await shell.follow(the_move)

    assert "Recommended" in shell.output_of("replay builds.csv")
    assert "0 errors" in shell.output_of("check agents.yaml")
    assert await api.get("ScaledJob", "ci", "builders")

    # The warm agent takes the build, and only the scaler can have asked for the next warm agent.
    build = pool.queue(pipeline="nightly", run="20260105.3", run_id=BUILD_ID_IN_THE_DOCS)
    await until(lambda: build.agent, seconds=60)
    [shown] = [content for language, content in code_blocks(the_first_build) if language == "text"]
    [explain] = commands_in(the_first_build)
    await until(lambda: shell.run(explain), shown, seconds=60)

    for later_page in PAGES_ABOUT_A_BUILD:
        await shell.follow(read_page(later_page))


@needs_fake_keda
async def test_the_commands_of_the_other_pages_run_as_written(shell, api):
    shell.add_to_path(Path(COMMAND).parent)
    await shell.run("export AZP_TOKEN=YOUR-TOKEN")
    installation, *later_pages = OTHER_PAGES

    await shell.follow(read_page(installation))
    await allow_the_stand_in(shell)
    for page in later_pages:
        await shell.follow(read_page(page))

    for name in ("agents", "builders"):
        scaled_job = await api.get("ScaledJob", "ci", name)
        assert scaled_job["spec"]["triggers"][0]["type"] == "external"
    assert await api.list("ScaledObject", "ci") == []


@needs_fake_keda
async def test_the_previous_release_is_upgraded_and_rolled_back(shell, scaler, tmp_path):
    the_upgrade, the_rollback = read_page(UPGRADING).split("\n## Roll back\n")
    extract = f"git archive {PREVIOUS_RELEASE_COMMIT} charts matchers scaler | tar -x -C {tmp_path}"
    await run("sh", "-c", extract, cwd=ROOT)
    shell.add_to_path(Path(COMMAND).parent)
    await shell.run("keda-azure-scaler migrate < examples/built-in.yaml > agents.yaml")

    async def runs_the_new_version():
        await until(scaler.selected, seconds=60)
        return 'build_info{version="0.2.0"} 1' in await scaler.metrics()

    scaler.source_folder = tmp_path
    await shell.run(
        f"helm install {NAME} {tmp_path}/charts/{NAME} --namespace {NAME} --create-namespace "
        f"--set image.repository=scaler --set triggerAuthentication.enabled=true {ALLOW_THE_STAND_IN}"
    )
    assert not await runs_the_new_version()

    scaler.source_folder = None
    await shell.follow(the_upgrade)
    assert await runs_the_new_version()

    scaler.source_folder = tmp_path
    await shell.follow(the_rollback)
    assert not await runs_the_new_version()


def test_no_command_is_left_out_unnoticed():
    pages = (GETTING_STARTED, *PAGES_ABOUT_A_BUILD, UPGRADING, *OTHER_PAGES)
    text = "\n".join(read_page(page) for page in pages)
    languages = [language for language, _ in code_blocks(text)]

    # A command in a block such as `bash` or `console`, or in one without a language, would not run.
    assert set(languages) <= {"sh", "text", "yaml", "json", "diff", "promql"}
    assert text.count("```") == 2 * len(languages)
    assert CANNOT_RUN.issubset(commands_in(text))
