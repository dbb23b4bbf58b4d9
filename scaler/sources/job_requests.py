"""The replies of Azure Pipelines: what each status means, and the list of job requests."""

import sys
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

import msgspec
from msgspec import Struct

from matchers import Needs, parse_agent_version, parse_demands
from scaler.failure import ErrorKind, Failure
from scaler.plan.reading import FinishedBuild, RunningBuild, WaitingBuild, WaitingItems, classify

_NEEDED = "the token needs the scope Agent Pools: Read, or Read & manage to change agents"
_LONGEST_NAME = 100


class Builds(NamedTuple):
    waiting: tuple[WaitingItems, ...]
    running: tuple[RunningBuild, ...]
    skipped: int = 0
    """Rows that could not be read."""


class _Agent(Struct, frozen=True, gc=False):
    id: int = 0
    name: str = ""


class _Reserved(_Agent, frozen=True):
    status: str | int | None = None


class _Named(Struct, gc=False):
    id: int | None = None
    name: str | None = None


class _Data(Struct, rename="pascal", gc=False):
    parallelism_tag: str | None = None


class _Request(Struct, rename="camel", gc=False):
    request_id: int
    queue_time: datetime
    assign_time: datetime | None = None
    finish_time: datetime | None = None
    demands: tuple[str, ...] | None = None
    matched_agents: tuple[_Agent, ...] | None = None
    matches_all_agents_in_pool: bool = False
    reserved_agent: _Reserved | None = None
    definition: _Named | None = None
    owner: _Named | None = None
    data: _Data | None = None
    result: str | None = None


class _Reply(Struct):
    value: list[msgspec.Raw]


_decode = msgspec.json.Decoder(_Reply).decode
_decode_row = msgspec.json.Decoder(_Request).decode


def check_status(status: int, content_type: str) -> None:
    if status == 203 or (status == 200 and "html" in content_type):
        why = f"answered with a sign-in page, so the token is wrong or has expired; {_NEEDED}"
        cause = ErrorKind.UNAUTHENTICATED
    elif 300 <= status < 400:
        why = f"answered with a redirect (HTTP {status}), so the token or the URL is wrong"
        cause = ErrorKind.UNAUTHENTICATED
    elif status in (401, 403):
        why = f"refused the credential (HTTP {status}), which may have expired; {_NEEDED}"
        cause = ErrorKind.UNAUTHENTICATED if status == 401 else ErrorKind.FORBIDDEN
    elif status == 404:
        why, cause = (
            "has no such organization (HTTP 404); check organizationURL",
            ErrorKind.NOT_FOUND,
        )
    elif status >= 400:
        why, cause = f"rejected the request (HTTP {status})", ErrorKind.UNFIT
    else:
        return
    raise Failure(cause, f"Azure Pipelines {why}")


def cut_off() -> Failure:
    return Failure(
        ErrorKind.UNAVAILABLE, "Azure Pipelines sent JSON that is cut off or not as expected"
    )


def parse_job_requests(body: bytes | bytearray) -> Builds:
    rows = _rows(body)
    known: dict[Needs, Needs] = {}
    waiting, running, skipped = [], [], 0
    for row in rows:
        try:
            request = _decode_row(row)
            queued_at = request.queue_time.timestamp()
            assigned_at = (request.assign_time or request.queue_time).timestamp()
        except (msgspec.DecodeError, ValueError):
            skipped += 1
            continue
        if request.result is not None:
            continue
        able = frozenset(
            [sys.intern(agent.name.casefold()) for agent in request.matched_agents or ()]
        )
        lines = request.demands or ()
        needs = Needs(_demands(lines), able, request.matches_all_agents_in_pool, _version(lines))
        needs, number = known.setdefault(needs, needs), request.request_id
        parts = (each.name for each in (request.definition, request.owner) if each and each.name)
        name = " #".join(part[:_LONGEST_NAME] for part in parts)
        public = request.data is not None and request.data.parallelism_tag == "Public"
        run_id = (request.owner.id if request.owner else None) or 0
        if agent := request.reserved_agent:
            running.append(
                RunningBuild(
                    id=number,
                    needs=needs,
                    agent=agent.name.casefold(),
                    queued_at=queued_at,
                    assigned_at=assigned_at,
                    agent_id=agent.id,
                    agent_offline=agent.status == "offline",
                    name=name,
                    public=public,
                    run_id=run_id,
                )
            )
        else:
            waiting.append((needs, WaitingBuild(queued_at, number, name, public, run_id)))
    # That would be a new format, and must not pass for a pool without builds.
    if skipped == len(rows) > 1:
        raise cut_off()
    return Builds(classify(waiting), tuple(running), skipped)


def parse_finished_builds(body: bytes | bytearray) -> tuple[FinishedBuild, ...]:
    """Rows of unfinished builds, and rows that cannot be read, are left out."""
    builds = []
    for row in _rows(body):
        with suppress(msgspec.DecodeError, ValueError):
            request = _decode_row(row)
            if request.finish_time is None:
                continue
            lines = request.demands or ()
            build = FinishedBuild(
                id=request.request_id,
                needs=Needs(_demands(lines), agent_version=_version(lines)),
                queued_at=request.queue_time.timestamp(),
                finished_at=request.finish_time.timestamp(),
                assigned_at=request.assign_time.timestamp() if request.assign_time else None,
                agent=request.reserved_agent.name.casefold() if request.reserved_agent else "",
            )
            builds.append(build)
    # Azure promises no order, and a reading that only looks different would cause a new plan.
    return tuple(sorted(builds, key=lambda build: build.id))


def _rows(body: bytes | bytearray) -> list[msgspec.Raw]:
    try:
        return _decode(body).value
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise cut_off() from None


_demands = lru_cache(maxsize=4096)(parse_demands)
_version = lru_cache(maxsize=4096)(parse_agent_version)
