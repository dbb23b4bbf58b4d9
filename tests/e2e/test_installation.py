"""Tests what a new user does first: install the package, run the demo and paste its commands.

The package is installed into a fresh virtual environment from the last commit, so a file that is
missing from the package makes a test fail. The CI workflow is checked here too.
"""

import asyncio
import json
import shlex
import shutil
import sys
from subprocess import PIPE

import pytest

from tests.support.commands import COMMAND, ROOT, run
from tests.support.trust import MACHINE_ENVIRONMENT


@pytest.mark.parametrize("source", ["wheel", "git"])
async def test_the_demo_runs_from_an_installed_package(tmp_path, source):
    async def run_outside_checkout(*argv):
        return await run(*argv, cwd=tmp_path, env=MACHINE_ENVIRONMENT)

    await run_outside_checkout(sys.executable, "-m", "venv", "venv")
    if source == "wheel":
        await run_outside_checkout("git", "clone", "--quiet", ROOT, "clone")
        await run_outside_checkout("venv/bin/pip", "wheel", "--no-deps", "./clone")
        shutil.rmtree(tmp_path / "clone")
        (package,) = tmp_path.glob("*.whl")
    else:
        package = f"git+file://{ROOT}"
    constraints = ROOT / "requirements.txt"
    await run_outside_checkout(
        "venv/bin/pip", "install", "--no-compile", "-c", constraints, package
    )

    output = await run_outside_checkout("venv/bin/keda-azure-scaler", "demo")

    # The demo shows how three ScaledJobs divide a budget of twelve Jobs.
    assert "6 + 5 + 1" in output


async def test_the_commands_that_the_demo_prints_work_as_pasted():
    demo = await asyncio.create_subprocess_exec(COMMAND, "demo", "--stay", stdout=PIPE)
    outputs = []
    try:
        # The demo prints three grpcurl commands and then an explain command.
        async for line in demo.stdout:
            if line.startswith(b"grpcurl"):
                outputs.append(await run("sh", "-c", line.decode()))
            elif b" explain " in line:
                outputs.append(await run(*shlex.split(line.decode())))
                break
    finally:
        demo.terminate()
    exit_code = await demo.wait()

    services, get_metrics_reply, is_active_reply, explanation = outputs
    assert "externalscaler.ExternalScaler" in services.split()
    assert json.loads(get_metrics_reply)["metricValues"][0]["metricValue"] == "3"
    assert json.loads(is_active_reply) == {"result": True}
    assert "wanted 5" in explanation
    assert exit_code == 0


async def test_the_workflow_passes_actionlint():
    output = await run("actionlint", ROOT / ".github/workflows/ci.yaml")

    assert output == ""
