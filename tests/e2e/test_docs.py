"""Runs the shell commands of the docs against a real API server, exactly as they are written.

The pages run in the order in which a user would follow them, from the installation to a migrated
ScaledJob. Blocks that need the container image are left out.
"""

import os
import re
from pathlib import Path

import pytest

from tests.rig.control_plane import OPERATOR
from tests.support.commands import COMMAND, ROOT, run

PAGES = ("tasks/install.md", "tasks/migrate.md", "tasks/monitor.md", "troubleshooting.md")
COMMANDS_THAT_NEED_THE_IMAGE = ("docker ", " exec ")


def runnable_blocks(page):
    text = (ROOT / "docs" / page).read_text()
    for block in re.findall(r"```sh\n(.*?)```", text, re.DOTALL):
        if not any(command in block for command in COMMANDS_THAT_NEED_THE_IMAGE):
            yield block


@pytest.mark.skipif(bool(OPERATOR), reason="KEDA would call the scaler's address in a real cluster")
async def test_the_commands_in_the_docs_run_as_written(plane, tmp_path):
    for folder in ("charts", "examples"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    environment = os.environ | {
        "KUBECONFIG": str(plane.admin),
        "PATH": f"{Path(COMMAND).parent}:{os.environ['PATH']}",
        "HOME": str(tmp_path),
    }

    async def shell(script):
        return await run("bash", "-eo", "pipefail", "-c", script, cwd=tmp_path, env=environment)

    await shell("kubectl create namespace ci")

    for page in PAGES:
        for block in runnable_blocks(page):
            await shell(block)

    scaled_job = await shell("kubectl -n ci get scaledjob agents -o yaml")
    assert "type: external" in scaled_job

    # Later tests use the same control plane.
    await shell("kubectl -n ci delete scaledjob agents")
    await shell("helm -n keda-azure-scaler uninstall keda-azure-scaler")
