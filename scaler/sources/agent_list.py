"""The list of a pool's agents. The SDK would need seconds and hundreds of MiB for a large one."""

import sys
from datetime import datetime

import msgspec
from msgspec import Struct

from scaler.plan.reading import Agent
from scaler.sources.job_requests import cut_off


class _Request(Struct, gc=False):
    pass


class _Agent(Struct, rename="camel", gc=False):
    id: int
    name: str
    status: str = ""
    enabled: bool = False
    status_changed_on: datetime | None = None
    assigned_request: _Request | None = None


class _Reply(Struct):
    value: list[_Agent]


_decode = msgspec.json.Decoder(_Reply).decode


def parse_agents(body: bytes | bytearray) -> tuple[Agent, ...]:
    """A list with a row that cannot be read is refused whole: that agent could be any Job's."""
    try:
        return tuple(
            Agent(
                id=row.id,
                name=sys.intern(row.name.casefold()),
                online=row.status == "online",
                enabled=row.enabled,
                busy=row.assigned_request is not None,
                status_since=row.status_changed_on.timestamp() if row.status_changed_on else None,
            )
            for row in _decode(body).value
        )
    except (msgspec.DecodeError, ValueError):
        raise cut_off() from None
