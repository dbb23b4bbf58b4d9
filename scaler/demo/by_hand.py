"""Lets the user call the demo's server by hand, which is what `demo --stay` is for.

The README has a `grpcurl` command that must work as it is pasted. So the server takes a fixed port
when that port is free. The commands that the demo prints always have the real address.
"""

import json
import shlex
import socket
import sys

from scaler.api.server import Server
from scaler.demo import calls
from scaler.demo.story import heading, paragraph

README_PORT = 19090
"""This is not the 9090 of `serve`, so that the demo can run beside a real server or a Prometheus."""


def port_if_free(port: int) -> int:
    """Return this port of 127.0.0.1 if nothing listens on it, or else 0, which means any free port."""
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return 0
    return port


def commands_to_try(server: Server) -> str:
    """Return commands that ask about the pool and the queue of the demo's first two cases."""
    agents = {
        "namespace": calls.NAMESPACE,
        "name": "agents",
        "scalerMetadata": calls.AGENTS_TRIGGER,
    }
    workers = {
        "namespace": calls.NAMESPACE,
        "name": "workers",
        "scalerMetadata": calls.WORKERS_TRIGGER,
    }
    commands_by_purpose = {
        "List the server's gRPC services.": f"grpcurl -plaintext {server.address} list",
        "Ask about case 1, as KEDA does. The answer counts the busy agents and the waiting build.": (
            _grpcurl_command(server, "GetMetrics", {"scaledObjectRef": agents})
        ),
        "Ask whether the queue of case 2 has work.": _grpcurl_command(server, "IsActive", workers),
        "Ask for the reasons behind the answers. This command needs no grpcurl.": (
            f"{_own_command()} explain --url http://{server.http_address}"
        ),
    }

    introduction = (
        f"The server listens on {server.address} until you press Ctrl-C. "
        "Paste these commands into another terminal."
    )
    if not server.address.endswith(f":{README_PORT}"):
        introduction += f" Port {README_PORT}, which the README uses, is taken by another program."

    parts = [heading("The server is still running"), paragraph(introduction)]
    for purpose, command in commands_by_purpose.items():
        parts.append(f"{purpose}\n{command}")
    return "\n\n".join(parts)


def _grpcurl_command(server: Server, method: str, request: object) -> str:
    data = shlex.quote(json.dumps(request))
    return f"grpcurl -plaintext -d {data} {server.address} externalscaler.ExternalScaler/{method}"


def _own_command() -> str:
    """Return a command that runs this program from any folder, with no virtual environment active."""
    return shlex.join([sys.executable, "-m", "scaler"])
