import asyncio
import sys
from pathlib import Path
from subprocess import PIPE, STDOUT

ROOT = Path(__file__).parents[2]
COMMAND = str(Path(sys.executable).with_name("keda-azure-scaler"))


async def run(*argv, stdin=b"", expect=0, **options):
    """Run a program while the stand-ins keep serving, and return all that it printed."""
    process = await asyncio.create_subprocess_exec(
        *map(str, argv), stdin=PIPE, stdout=PIPE, stderr=STDOUT, **options
    )
    output = (await process.communicate(stdin))[0].decode()
    assert process.returncode == expect, output
    return output
