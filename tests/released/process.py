"""Runs `keda-azure-scaler serve` as a process on loopback, and reads its log."""

import asyncio
import contextlib
import json
import os
from dataclasses import dataclass
from pathlib import Path

from tests.support.commands import COMMAND
from tests.support.waiting import until


def log_lines(text):
    """Parse a log. The last line is left out while the server is still writing it."""
    return [json.loads(line) for line in text.split("\n")[:-1] if line.startswith("{")]


@dataclass
class Server:
    process: asyncio.subprocess.Process
    log_file: Path
    address: str = ""
    http_address: str = ""

    def log(self, event=None):
        lines = log_lines(self.log_file.read_text())
        return [line for line in lines if event in (None, line["event"])]

    async def stop(self):
        """Send SIGTERM, as Kubernetes does, and return the exit code."""
        if self.process.returncode is None:
            self.process.terminate()
        return await self.process.wait()


@contextlib.asynccontextmanager
async def serving(folder, options, given_as="flags"):
    """Start the server on free ports. The options are `given_as` "flags" or as "variables"."""
    options = {"listen": "127.0.0.1:0", "http-listen": "127.0.0.1:0"} | options
    flags = []
    environment = dict(os.environ)
    for name, value in options.items():
        if given_as == "flags":
            flags.append(f"--{name}={value}")
        else:
            environment[f"KEDA_AZURE_SCALER_{name.upper().replace('-', '_')}"] = str(value)

    log_file = folder / "serve.log"
    with log_file.open("wb") as log:
        process = await asyncio.create_subprocess_exec(
            COMMAND, "serve", *flags, stderr=log, env=environment
        )
    server = Server(process, log_file)
    try:
        await until(lambda: server.log("listening") or process.returncode is not None, seconds=60)
        assert process.returncode is None, log_file.read_text()
        (listening,) = server.log("listening")
        server.address = listening["grpc"]
        server.http_address = listening["http"]
        yield server
    finally:
        await server.stop()
