"""Tests what a new user does first: install the package, run its commands, and call the demo by hand.

The package is installed into a fresh virtual environment from the last commit, so a file that is
missing from the package makes a test fail. The CI workflow is checked here too.
"""

import asyncio
import json
import os
import re
import shutil
import sys
import tomllib
from subprocess import PIPE

import grpc
import httpx
import pytest

from scaler.demo.calls import pool_trigger
from scaler.demo.poll import poll_like_keda
from tests.support.commands import COMMAND, ROOT, run
from tests.support.trust import MACHINE_ENVIRONMENT

FREE_PORT = "127.0.0.1:0"
VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
THREE_BUILDS = """\
queued,seconds,demands
2026-01-05T09:00:00Z,300,go
2026-01-05T09:10:00Z,300,go
2026-01-05T09:20:00Z,300,go
"""


def without_python_path(environment):
    """Return the environment without the variable through which Python could find the checkout."""
    return {name: value for name, value in environment.items() if name != "PYTHONPATH"}


async def install(source, folder):
    """Install the package into a new virtual environment in the folder, and return its command."""

    async def run_in_folder(*argv):
        await run(*argv, cwd=folder, env=without_python_path(MACHINE_ENVIRONMENT))

    await run_in_folder(sys.executable, "-m", "venv", "venv")
    if source == "wheel":
        await run_in_folder("git", "clone", "--quiet", ROOT, "clone")
        await run_in_folder("venv/bin/pip", "wheel", "--no-deps", "./clone")
        shutil.rmtree(folder / "clone")
        (package,) = folder.glob("*.whl")
    else:
        package = f"git+file://{ROOT}"
    constraints = ROOT / "requirements.txt"
    await run_in_folder("venv/bin/pip", "install", "--no-compile", "-c", constraints, package)
    return folder / "venv/bin/keda-azure-scaler"


async def serve_one_poll(command, trigger, **options):
    """Start `serve`, poll and scrape it once, and stop it. Return the answer and the metrics."""
    argv = ("serve", "--alone", "--listen", FREE_PORT, "--http-listen", FREE_PORT)
    server = await asyncio.create_subprocess_exec(command, *argv, stderr=PIPE, **options)
    try:
        addresses = json.loads(await server.stderr.readline())
        async with grpc.aio.insecure_channel(addresses["grpc"]) as channel:
            answer = await poll_like_keda(channel, "ci", "agents", trigger)
        async with httpx.AsyncClient() as http:
            metrics = await http.get(f"http://{addresses['http']}/metrics")
    finally:
        server.terminate()
        await server.communicate()
    assert server.returncode == 0
    return answer, metrics.text


@pytest.mark.parametrize("source", ["wheel", "git"])
async def test_demo_replay_and_serve_run_from_an_installed_package(
    tmp_path, source, pipelines, pool
):
    command = await install(source, tmp_path)
    outside_checkout = {"cwd": tmp_path, "env": without_python_path(os.environ)}
    (tmp_path / "builds.csv").write_text(THREE_BUILDS)
    shutil.copy(ROOT / "examples/built-in.yaml", tmp_path / "agents.yaml")
    pool.queue()

    version = await run(command, "--version", **outside_checkout)
    demo = await run(command, "demo", **outside_checkout)
    replay = await run(command, "replay", "builds.csv", "agents.yaml", **outside_checkout)
    trigger = pool_trigger(pipelines, pool.name)
    answer, metrics = await serve_one_poll(command, trigger, **outside_checkout)

    assert version.strip() == VERSION
    # The demo shows how three ScaledJobs divide a budget of twelve Jobs.
    assert "6 + 5 + 1" in demo
    assert "3 builds" in replay
    assert "Today (built-in): a build waits" in replay
    # One build waits in the pool.
    assert answer.value == 1
    assert f'keda_azure_scaler_build_info{{version="{VERSION}"}} 1.0' in metrics


def readme_recipe():
    """Return the README's grpcurl command, and the reply that the README shows for it."""
    readme = (ROOT / "README.md").read_text()
    match = re.search(r"```sh\n(grpcurl .*?)```\s*```json\n(.*?)```", readme, re.DOTALL)
    return match[1], json.loads(match[2])


async def test_the_commands_of_the_demo_and_of_the_readme_work_as_pasted():
    """One test checks both, because two demos at the same time cannot both have the README's port."""
    recipe, reply_in_readme = readme_recipe()
    demo = await asyncio.create_subprocess_exec(COMMAND, "demo", "--stay", stdout=PIPE)
    try:
        # The demo prints three grpcurl commands, and an explain command as its last line.
        printed = (await demo.stdout.readuntil(b" explain --url ")).decode()
        printed += (await demo.stdout.readline()).decode()
        commands = re.findall(r"^(?:grpcurl |.* explain --url ).*", printed, re.MULTILINE)
        outputs = [await run("sh", "-c", command) for command in commands]

        services, get_metrics_reply, is_active_reply, explanation = outputs
        assert "externalscaler.ExternalScaler" in services.split()
        # Two agents are busy, and one build waits.
        assert json.loads(get_metrics_reply)["metricValues"][0]["metricValue"] == "3"
        assert json.loads(is_active_reply) == {"result": True}
        assert "wanted 3  (2 busy + 1 waiting)" in explanation

        # The recipe must reach this demo, and never another program on the same port.
        if "is taken by another program" in " ".join(printed.split()):
            pytest.skip("another program listens on the README's port")
        address = re.search(r"The server listens on (\S+)", printed)[1]
        assert address in recipe.split()
        assert json.loads(await run("sh", "-c", recipe)) == reply_in_readme
    finally:
        demo.terminate()
        exit_code = await demo.wait()

    assert exit_code == 0


async def test_the_workflow_passes_actionlint():
    output = await run("actionlint", ROOT / ".github/workflows/ci.yaml")

    assert output == ""
