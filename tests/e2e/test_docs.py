import os
import re
from pathlib import Path

import pytest

from tests.rig.control_plane import OPERATOR
from tests.support.commands import COMMAND, ROOT, run

NEED_AN_IMAGE = ("docker ", " exec ")


@pytest.mark.skipif(bool(OPERATOR), reason="KEDA would call the scaler's address in a real cluster")
async def test_the_manuals_commands_run_as_written(plane, tmp_path):
    for name in ("charts", "examples"):
        (tmp_path / name).symlink_to(ROOT / name)
    path = f"{Path(COMMAND).parent}:{os.environ['PATH']}"
    options = {
        "cwd": tmp_path,
        "env": os.environ | {"KUBECONFIG": str(plane.admin), "PATH": path, "HOME": str(tmp_path)},
    }
    await run("kubectl", "create", "namespace", "ci", **options)
    pages = [
        ROOT / f"docs/{name}.md" for name in ("install", "migrate", "operate", "troubleshooting")
    ]
    blocks = [
        block
        for page in pages
        for block in re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)
    ]
    for block in blocks:
        if not any(word in block for word in NEED_AN_IMAGE):
            await run("bash", "-eo", "pipefail", "-c", block, **options)
    applied = await run(
        "kubectl", "-n", "ci", "get", "scaledjob", "agents", "-o", "yaml", **options
    )
    assert "type: external" in applied
    await run("kubectl", "-n", "ci", "delete", "scaledjob", "agents", **options)
    await run("helm", "-n", "keda-azure-scaler", "uninstall", "keda-azure-scaler", **options)
