"""Builds the Dockerfile and runs the image, without a container engine or a registry.

buildah builds and runs the image in a chroot. The base image is a minimal Debian that mmdebstrap
makes during the test, so nothing has to be pulled.
"""

import asyncio
import json
import os
import platform
import re
import shutil
import signal
from pathlib import Path
from subprocess import PIPE

import grpc
import pytest

from scaler.demo.calls import pool_trigger
from scaler.demo.poll import poll_like_keda
from tests.support.commands import ROOT, run
from tests.support.trust import MACHINE_ENVIRONMENT

PATH_IN_IMAGE = "/usr/local/bin:/usr/bin:/bin"
CA_BUNDLE = MACHINE_ENVIRONMENT.get("PIP_CERT") or "/etc/ssl/certs/ca-certificates.crt"
NON_ROOT_USER_ID = 65532

pytestmark = pytest.mark.skipif(
    os.geteuid() != 0 or not (shutil.which("buildah") and shutil.which("mmdebstrap")),
    reason="needs root, buildah and mmdebstrap",
)


@pytest.fixture
def buildah(tmp_path):
    """The start of a buildah command that keeps its images in a temporary folder."""
    storage = tmp_path / "storage"
    yield ["buildah", "--storage-driver=vfs", f"--root={storage}", f"--runroot={storage}/run"]
    shutil.rmtree(storage, ignore_errors=True)


async def create_container(buildah, *arguments):
    """Run `buildah from`, and return the name of the new container."""
    output = await run(*buildah, "from", *arguments)
    return output.split()[-1]


async def build_base_image(buildah, folder):
    """Build the image `base`.

    It gets the package sources and the certificate authorities of the host, so that it can install
    whatever the host can.
    """
    sources = [path for path in Path("/etc/apt").rglob("*") if path.suffix in (".list", ".sources")]
    suite = platform.freedesktop_os_release()["VERSION_CODENAME"]
    archive = folder / "base.tar"
    options = ["--variant=apt", "--include=python3,python3-venv,ca-certificates"]
    await run("mmdebstrap", *options, suite, archive, *sources, env=MACHINE_ENVIRONMENT)

    container = await create_container(buildah, "scratch")
    await run(*buildah, "add", container, archive, "/")
    await run(*buildah, "add", container, CA_BUNDLE, "/trusted.pem")
    variables = ["--env=PIP_CERT=/trusted.pem", f"--env=PATH={PATH_IN_IMAGE}"]
    await run(*buildah, "config", *variables, container)
    await run(*buildah, "commit", "--rm", container, "base")


async def build_scaler_image(buildah):
    """Build the image `scaler` from the Dockerfile, and return its OCI configuration."""
    options = ["--isolation=chroot", "--pull-never", "--build-arg=BASE=localhost/base"]
    await run(*buildah, "bud", *options, "--tag=scaler", ROOT, env=MACHINE_ENVIRONMENT)
    description = json.loads(await run(*buildah, "inspect", "--type=image", "scaler"))
    return description["OCIv1"]["config"]


async def start_server(in_container, config):
    """Start the image's default command. Return buildah's process and the id of the server's."""
    # The chart's root file system is read-only, and its user has no home.
    without_folders = ["sh", "-c", 'echo $$; HOME=/nonexistent TMPDIR=/nonexistent exec "$@"', "-"]
    arguments = [re.sub(r"=:\d+", "=127.0.0.1:0", argument) for argument in config["Cmd"]]
    process = await asyncio.create_subprocess_exec(
        *in_container, *without_folders, *config["Entrypoint"], *arguments, stdout=PIPE, stderr=PIPE
    )
    server_pid = int(await process.stdout.readline())
    return process, server_pid


async def test_the_image_serves_and_runs_the_demo_as_its_user(buildah, tmp_path, pipelines, pool):
    await build_base_image(buildah, tmp_path)
    config = await build_scaler_image(buildah)
    container = await create_container(buildah, "--pull-never", "scaler")
    in_container = [*buildah, "run", "--isolation=chroot", container, "--"]

    user_id = await run(*in_container, "id", "-u")
    assert user_id == f"{NON_ROOT_USER_ID}\n"

    # The demo shows how three ScaledJobs divide a budget of twelve Jobs.
    demo_output = await run(*in_container, *config["Entrypoint"], "demo")
    assert "6 + 5 + 1" in demo_output

    process, server_pid = await start_server(in_container, config)
    try:
        pool.queue()
        first_log_line = json.loads(await process.stderr.readline())
        async with grpc.aio.insecure_channel(first_log_line["grpc"]) as channel:
            metric = await poll_like_keda(
                channel, "ci", "agents", pool_trigger(pipelines, "builds")
            )
    finally:
        os.kill(server_pid, signal.SIGTERM)
    exit_code = await process.wait()
    assert metric.value == 1
    assert exit_code == 0
