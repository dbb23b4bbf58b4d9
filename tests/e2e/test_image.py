"""The Dockerfile, built and run without an engine. A Debian made on the spot is its base."""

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

PATH = "/usr/local/bin:/usr/bin:/bin"
TRUSTED = MACHINE_ENVIRONMENT.get("PIP_CERT") or "/etc/ssl/certs/ca-certificates.crt"

pytestmark = pytest.mark.skipif(
    os.geteuid() != 0 or not (shutil.which("buildah") and shutil.which("mmdebstrap")),
    reason="needs root, buildah and mmdebstrap",
)


async def make_base(buildah, folder):
    """With this machine's package sources and authorities, so that it installs what the machine can."""
    files = [path for path in Path("/etc/apt").rglob("*") if path.suffix in (".list", ".sources")]
    suite = platform.freedesktop_os_release()["VERSION_CODENAME"]
    archive, outside = folder / "base.tar", {"env": MACHINE_ENVIRONMENT}
    packages = "--include=python3,python3-venv,ca-certificates"
    await run("mmdebstrap", "--variant=apt", packages, suite, archive, *files, **outside)
    base = (await run(*buildah, "from", "scratch")).split()[-1]
    await run(*buildah, "add", base, archive, "/")
    await run(*buildah, "add", base, TRUSTED, "/trusted.pem")
    await run(*buildah, "config", "--env=PIP_CERT=/trusted.pem", f"--env=PATH={PATH}", base)
    await run(*buildah, "commit", "--rm", base, "base")


async def test_the_image_serves_and_runs_the_demo_as_its_user(tmp_path, pipelines, pool):
    storage = tmp_path / "storage"
    buildah = ["buildah", "--storage-driver=vfs", f"--root={storage}", f"--runroot={storage}/run"]
    try:
        await make_base(buildah, tmp_path)
        build = ["bud", "--isolation=chroot", "--pull-never", "--build-arg=BASE=localhost/base"]
        await run(*buildah, *build, "--tag=scaler", ROOT, env=MACHINE_ENVIRONMENT)
        image = json.loads(await run(*buildah, "inspect", "--type=image", "scaler"))["OCIv1"][
            "config"
        ]
        container = (await run(*buildah, "from", "--pull-never", "scaler")).split()[-1]
        inside = [*buildah, "run", "--isolation=chroot", container, "--"]

        assert await run(*inside, "id", "-u") == "65532\n"
        assert "6 + 5 + 1" in await run(*inside, *image["Entrypoint"], "demo")

        # The chart's root file system is read-only, and its user has no home.
        bare = ["sh", "-c", 'echo $$; HOME=/nonexistent TMPDIR=/nonexistent exec "$@"', "-"]
        on_loopback = [re.sub(r"=:\d+", "=127.0.0.1:0", each) for each in image["Cmd"]]
        server = await asyncio.create_subprocess_exec(
            *inside, *bare, *image["Entrypoint"], *on_loopback, stdout=PIPE, stderr=PIPE
        )
        pid = int(await server.stdout.readline())
        try:
            pool.queue()
            address = json.loads(await server.stderr.readline())["grpc"]
            async with grpc.aio.insecure_channel(address) as channel:
                metric = await poll_like_keda(
                    channel, "ci", "agents", pool_trigger(pipelines, "builds")
                )
        finally:
            os.kill(pid, signal.SIGTERM)
        assert (metric.value, await server.wait()) == (1, 0)
    finally:
        shutil.rmtree(storage, ignore_errors=True)
