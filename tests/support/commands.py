"""Runs the installed `keda-azure-scaler` command, and other programs, from a test.

The stand-ins for Azure run on the test's event loop. A blocking `subprocess.run` would keep them
from answering the program, so these helpers are asynchronous.
"""

import asyncio
import json
import shlex
import sys
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT

ROOT = Path(__file__).parents[2]
"""The root of the repository."""
COMMAND = str(Path(sys.executable).with_name("keda-azure-scaler"))


async def run(*argv, stdin=b"", expect=0, **options):
    """Run a program, assert that its exit code is `expect`, and return its stdout and stderr."""
    # A program that needs no input may exit at once, and writing to its pipe would then fail.
    process = await asyncio.create_subprocess_exec(
        *map(str, argv), stdin=PIPE if stdin else DEVNULL, stdout=PIPE, stderr=STDOUT, **options
    )
    output_bytes, _ = await process.communicate(stdin or None)
    output = output_bytes.decode()
    assert process.returncode == expect, output
    return output


async def migrated(manifest, *flags):
    """Pipe a manifest through the `migrate` command, and return the resulting object."""
    command_line = shlex.join([COMMAND, "migrate", *flags])
    # `run` would mix the command's notes on stderr into the JSON.
    output = await run(
        "sh", "-c", f"{command_line} 2>/dev/null", stdin=json.dumps(manifest).encode()
    )
    return json.loads(output)
