"""This module parses the list of a pool's agents.

The azure-devops SDK would need seconds and hundreds of MiB to parse the list of a large pool. The
scaler needs only a few fields of each agent, so it decodes the JSON itself.
"""

import sys
from datetime import datetime

import msgspec
from msgspec import Struct

from scaler.plan.reading import Agent
from scaler.sources.job_requests import malformed_reply


class _AssignedRequest(Struct, gc=False):
    """The build that an agent runs. Only its presence matters, so no field is decoded."""


class _AgentRow(Struct, rename="camel", gc=False):
    id: int
    name: str
    status: str = ""
    enabled: bool = False
    status_changed_on: datetime | None = None
    assigned_request: _AssignedRequest | None = None


class _Reply(Struct):
    value: list[_AgentRow]


_decode_reply = msgspec.json.Decoder(_Reply).decode


def parse_agents(body: bytes | bytearray) -> tuple[Agent, ...]:
    """Return the agents in a reply, or raise Failure if any row cannot be read.

    A bad row is not skipped, because it could be the agent of any Job. That Job would then seem to
    have no agent.
    """
    try:
        return tuple(_agent_from_row(row) for row in _decode_reply(body).value)
    except (msgspec.DecodeError, ValueError):
        raise malformed_reply() from None


def _agent_from_row(row: _AgentRow) -> Agent:
    return Agent(
        id=row.id,
        name=sys.intern(row.name.casefold()),
        online=row.status == "online",
        enabled=row.enabled,
        busy=row.assigned_request is not None,
        status_since=row.status_changed_on.timestamp() if row.status_changed_on else None,
    )
