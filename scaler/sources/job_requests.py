"""The replies of Azure Pipelines: what each status means, and the list of job requests."""

from datetime import datetime
from typing import NamedTuple

import msgspec
from msgspec import Struct

from matchers import Needs, parse_demands
from scaler.failure import Cause, Failure
from scaler.plan.backlog import ItemClass, Running, Waiting, classify

_NEEDED = "the token needs the scope Agent Pools: Read, or Read & manage to remove agents"


class Builds(NamedTuple):
    waiting: tuple[ItemClass, ...]
    running: tuple[Running, ...]


class _Agent(Struct, frozen=True, gc=False):
    id: int = 0
    name: str = ""


class _Request(Struct, rename="camel", gc=False):
    request_id: int
    queue_time: datetime
    assign_time: datetime | None = None
    demands: tuple[str, ...] | None = None
    matched_agents: tuple[_Agent, ...] | None = None
    matches_all_agents_in_pool: bool = False
    reserved_agent: _Agent | None = None
    result: str | None = None


class _Reply(Struct):
    value: list[_Request]


_decode = msgspec.json.Decoder(_Reply).decode


def check_status(status: int, content_type: str) -> None:
    if status == 203 or (status == 200 and "html" in content_type):
        why = f"answered with a sign-in page, so the token is wrong or has expired; {_NEEDED}"
        cause = Cause.UNAUTHENTICATED
    elif 300 <= status < 400:
        why = f"answered with a redirect (HTTP {status}), so the token or the URL is wrong"
        cause = Cause.UNAUTHENTICATED
    elif status in (401, 403):
        why = f"refused the credential (HTTP {status}); {_NEEDED}"
        cause = Cause.UNAUTHENTICATED if status == 401 else Cause.FORBIDDEN
    elif status == 404:
        why, cause = "has no such organization (HTTP 404); check organizationURL", Cause.NOT_FOUND
    elif status >= 400:
        why, cause = f"rejected the request (HTTP {status})", Cause.UNFIT
    else:
        return
    raise Failure(cause, f"Azure Pipelines {why}")


def cut_off() -> Failure:
    return Failure(
        Cause.UNAVAILABLE, "Azure Pipelines sent JSON that is cut off or not as expected"
    )


def parse_job_requests(body: bytes) -> Builds:
    try:
        requests = _decode(body).value
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise cut_off() from None
    known: dict[object, Needs] = {}
    waiting, running = [], []
    for request in requests:
        if request.result is not None:
            continue
        raw = (request.demands, request.matched_agents, request.matches_all_agents_in_pool)
        needs = known.get(raw)
        if needs is None:
            agents = frozenset(agent.name.casefold() for agent in raw[1] or ())
            needs = known[raw] = Needs(parse_demands(raw[0] or ()), agents, raw[2])
        number, queued_at = request.request_id, request.queue_time.timestamp()
        if request.reserved_agent is None:
            waiting.append((needs, Waiting(queued_at, number)))
        else:
            agent, name = request.reserved_agent.id, request.reserved_agent.name.casefold()
            assigned_at = (request.assign_time or request.queue_time).timestamp()
            running.append(Running(number, needs, name, "", queued_at, assigned_at, agent))
    return Builds(classify(waiting), tuple(running))
