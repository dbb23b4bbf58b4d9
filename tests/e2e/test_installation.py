"""The package as users get it, outside the checkout."""

import asyncio
import json
import os
import re
import shlex
import shutil
import sys
import tempfile
from pathlib import Path
from subprocess import PIPE

import grpc
import pytest

from scaler.demo import keda
from scaler.demo.calls import pool_trigger
from tests.support.commands import COMMAND, ROOT, run
from tests.support.trust import MACHINE_ENVIRONMENT

NOBODY = 65532


@pytest.mark.parametrize("source", ["wheel", "git"])
async def test_the_demo_runs_from_an_installed_package(tmp_path, source):
    outside = {"cwd": tmp_path, "env": MACHINE_ENVIRONMENT}
    await run(sys.executable, "-m", "venv", "venv", **outside)
    target = f"git+file://{ROOT}"
    if source == "wheel":
        await run("git", "clone", "--quiet", ROOT, "clone", **outside)
        await run("venv/bin/pip", "wheel", "--no-deps", "./clone", **outside)
        shutil.rmtree(tmp_path / "clone")
        (target,) = tmp_path.glob("*.whl")
    await run(
        "venv/bin/pip",
        "install",
        "--no-compile",
        "-c",
        ROOT / "requirements.txt",
        target,
        **outside,
    )
    assert "6 + 5 + 1" in await run("venv/bin/keda-azure-scaler", "demo", **outside)


def base_python():
    """This Python, unless it lies in a home folder that other users cannot enter."""
    own = Path(sys.executable).resolve()
    is_open = all(folder.stat().st_mode & 0o001 for folder in own.parents)
    return str(own) if is_open or os.geteuid() != 0 else "/usr/bin/python3"


@pytest.fixture
def image():
    """A folder that stands for the image's root, and that any user can read."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)


async def test_the_dockerfiles_steps_give_a_server_for_a_user_without_a_home(
    image, pipelines, pool
):
    lines = [
        line.split(maxsplit=1) for line in (ROOT / "Dockerfile").read_text().splitlines() if line
    ]
    context = re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    (work := image / "src").mkdir()
    for verb, rest in lines:
        if verb == "COPY" and not rest.startswith("--from"):
            *sources, target = rest.split()
            assert set(sources) <= set(context)
            await run("cp", "-r", *sources, work / target, cwd=ROOT)
        elif verb == "RUN":
            command = rest.replace("/opt/", f"{image}/opt/").replace("python3", base_python())
            await run("sh", "-c", command, cwd=work, env=MACHINE_ENVIRONMENT)
    shutil.rmtree(work)
    found = dict(lines)
    assert found["USER"] == f"{NOBODY}:{NOBODY}"
    argv = [
        re.sub(r"=:\d+", "=127.0.0.1:0", arg)
        for verb in ("ENTRYPOINT", "CMD")
        for arg in json.loads(found[verb])
    ]
    environment = {
        "PATH": f"{image}/opt/scaler/bin",
        "HOME": "/nonexistent",
        "TMPDIR": "/nonexistent",
    }
    user = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if os.geteuid() == 0 else {}
    process = await asyncio.create_subprocess_exec(
        *argv, env=environment, cwd="/", stderr=PIPE, **user
    )
    try:
        pool.queue()
        async with grpc.aio.insecure_channel(
            json.loads(await process.stderr.readline())["grpc"]
        ) as channel:
            assert (
                await keda.poll(channel, "ci", "agents", pool_trigger(pipelines, "builds"))
            ).value == 1
    finally:
        process.terminate()
    assert await process.wait() == 0


async def test_the_commands_that_the_demo_prints_work_as_pasted():
    demo = await asyncio.create_subprocess_exec(COMMAND, "demo", "--stay", stdout=PIPE)
    outputs = []
    try:
        async for line in demo.stdout:
            if line.startswith(b"grpcurl"):
                outputs.append(await run("sh", "-c", line.decode()))
            elif b" explain " in line:
                outputs.append(await run(*shlex.split(line.decode())))
                break
    finally:
        demo.terminate()
    listed, metric, active, explained = outputs
    assert "externalscaler.ExternalScaler" in listed.split()
    assert json.loads(metric)["metricValues"][0]["metricValue"] == "3"
    assert json.loads(active) == {"result": True}
    assert "wanted 5" in explained
    assert await demo.wait() == 0
