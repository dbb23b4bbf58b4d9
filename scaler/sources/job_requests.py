"""Finds a pool's waiting, running and finished builds in the JSON that Azure Pipelines sends.

Azure's API calls a build a job request. The list of job requests is not a documented API, so the rows
are decoded one by one, and a row that cannot be read does not spoil the others.

`check_status` is here too. It turns a failed reply into an error that a user can act on.
"""

import sys
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

import msgspec
from msgspec import Struct

from matchers import Needs, parse_agent_version, parse_demands
from scaler.failure import ErrorKind, Failure
from scaler.plan.reading import (
    FinishedBuild,
    Origin,
    RunningBuild,
    WaitingBuild,
    WaitingItems,
    group_by_needs,
)

REFUSAL_STATUSES = (401, 403)
REFUSAL_BYTES = 4096
"""How much of the body of a refusal is read, to find Azure's error code."""

_SCOPE_HINT = (
    'the token needs the scope "Agent Pools: Read"; if the scaler is to add, disable or remove '
    'agents, it needs "Agent Pools: Read & manage". An identity or a login of the Azure CLI must '
    "instead be a user of the organization, from its tenant, with a role on the pool"
)
_MAX_NAME_LENGTH = 100

# Most builds of a pool have the same few lists of demands, poll after poll.
_parse_demands_cached = lru_cache(maxsize=4096)(parse_demands)
_parse_agent_version_cached = lru_cache(maxsize=4096)(parse_agent_version)


class Builds(NamedTuple):
    """The unfinished builds of a pool."""

    waiting: tuple[WaitingItems, ...]
    running: tuple[RunningBuild, ...]
    skipped: int = 0
    """The number of rows that could not be read."""


class _AgentReference(Struct, frozen=True, gc=False):
    id: int = 0
    name: str = ""


class _ReservedAgent(_AgentReference, frozen=True):
    status: str | int | None = None


class _Reference(Struct, gc=False):
    id: int | None = None
    name: str | None = None


class _RequestData(Struct, rename="pascal", gc=False):
    parallelism_tag: str | None = None
    """Which kind of parallel job the build uses. It is "Public" for a build of a public project,
    which does not count against the organization's limit."""


class RequestOfRun(Struct, rename="camel", kw_only=True, gc=False):
    """The fields of a job request that say which job of which pipeline run it is."""

    scope_id: str | None = None
    """The project."""
    plan_type: str | None = None
    """Either Build or Release. The pipelines of each type are numbered separately."""
    definition: _Reference | None = None
    """The pipeline."""
    plan_id: str | None = None
    """The run of the pipeline."""
    job_id: str | None = None

    @property
    def origin(self) -> Origin | None:
        """Return the build's pipeline, run and job, or None if Azure has left one of them out."""
        if self.definition is None or not self.plan_id or not self.job_id:
            return None
        pipeline = f"{self.scope_id}/{self.plan_type}/{self.definition.id}"
        return Origin(pipeline, self.plan_id, self.job_id)


class _JobRequest(RequestOfRun, rename="camel", gc=False):
    request_id: int
    queue_time: datetime
    assign_time: datetime | None = None
    finish_time: datetime | None = None
    demands: tuple[str, ...] | None = None
    matched_agents: tuple[_AgentReference, ...] | None = None
    """The registered agents that Azure says can run the build."""
    matches_all_agents_in_pool: bool = False
    reserved_agent: _ReservedAgent | None = None
    """The agent that the build was given to."""
    owner: _Reference | None = None
    """The run of the pipeline."""
    data: _RequestData | None = None
    result: str | None = None
    """Set once the build has finished."""


class _Reply(Struct):
    value: list[msgspec.Raw]


_decode_reply = msgspec.json.Decoder(_Reply).decode
_decode_row = msgspec.json.Decoder(_JobRequest).decode


def check_status(status: int, content_type: str, refusal_body: bytes = b"") -> None:
    """Raise Failure if a reply from Azure Pipelines is an error.

    Azure does not always answer a bad token with HTTP 401. It may send its sign-in page, or a
    redirect to that page. `refusal_body` is the start of the body of a reply with one of the
    `REFUSAL_STATUSES`. It is only searched, and is never repeated in a message.
    """
    if status == 203 or (status == 200 and "html" in content_type):
        kind = ErrorKind.UNAUTHENTICATED
        problem = (
            f"answered with a sign-in page, so the token is wrong or has expired; {_SCOPE_HINT}"
        )
    elif 300 <= status < 400:
        kind = ErrorKind.UNAUTHENTICATED
        problem = f"answered with a redirect (HTTP {status}), so the token or the URL is wrong"
    elif b"TF401444" in refusal_body:
        kind = ErrorKind.UNAUTHENTICATED
        problem = (
            "does not know the identity (TF401444); add the identity to the organization, under "
            "Organization settings, Users, and then give it a role on the pool"
        )
    elif status in REFUSAL_STATUSES:
        kind = ErrorKind.UNAUTHENTICATED if status == 401 else ErrorKind.FORBIDDEN
        problem = f"refused the credential (HTTP {status}), which may have expired; {_SCOPE_HINT}"
    elif status == 404:
        kind = ErrorKind.NOT_FOUND
        problem = "has no such organization (HTTP 404); check organizationURL"
    elif status >= 400:
        kind = ErrorKind.MISCONFIGURED
        problem = f"rejected the request (HTTP {status})"
    else:
        return
    raise Failure(kind, f"Azure Pipelines {problem}")


def malformed_reply() -> Failure:
    return Failure(
        ErrorKind.UNAVAILABLE, "Azure Pipelines sent JSON that is cut off or not as expected"
    )


def split_rows(body: bytes | bytearray) -> list[msgspec.Raw]:
    """Return the rows of a reply, each still as JSON.

    Azure sends a list as `{"value": [row, ...]}`. Raise Failure if the body has any other form.
    """
    try:
        return _decode_reply(body).value
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise malformed_reply() from None


def parse_job_requests(body: bytes | bytearray) -> Builds:
    """Return the waiting and the running builds in a list of job requests."""
    rows = split_rows(body)
    waiting: list[tuple[Needs, WaitingBuild]] = []
    running: list[RunningBuild] = []
    skipped = 0
    distinct_needs: dict[Needs, Needs] = {}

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

        # Builds with equal needs share one object, which saves memory in a long list.
        needs = _needs_of(request)
        needs = distinct_needs.setdefault(needs, needs)

        agent = request.reserved_agent
        if agent is None:
            waiting.append((needs, _waiting_build(request, queued_at)))
        else:
            running.append(_running_build(request, agent, needs, queued_at, assigned_at))

    # If there are several rows and none can be read, Azure has probably changed the format. That
    # must be an error, and must not look like a pool without builds.
    if len(rows) > 1 and skipped == len(rows):
        raise malformed_reply()
    return Builds(group_by_needs(waiting), tuple(running), skipped)


def parse_finished_builds(body: bytes | bytearray) -> tuple[FinishedBuild, ...]:
    """Return the finished builds in a list of job requests. Unreadable rows are left out."""
    builds = []
    for row in split_rows(body):
        with suppress(msgspec.DecodeError, ValueError):
            request = _decode_row(row)
            if request.finish_time is not None:
                builds.append(_finished_build(request, request.finish_time))
    # Azure guarantees no order, and a reading that differs only in order would cause a new plan.
    return tuple(sorted(builds, key=lambda build: build.id))


def _needs_of(request: _JobRequest) -> Needs:
    demands = request.demands or ()
    return Needs(
        demands=_parse_demands_cached(demands),
        agents=_agent_names(request.matched_agents or ()),
        any_agent=request.matches_all_agents_in_pool,
        agent_version=_parse_agent_version_cached(demands),
    )


def _agent_names(agents: Iterable[_AgentReference]) -> frozenset[str]:
    # Every build may list every agent of the pool, so each name is stored only once.
    return frozenset([sys.intern(agent.name.casefold()) for agent in agents])


def _waiting_build(request: _JobRequest, queued_at: float) -> WaitingBuild:
    return WaitingBuild(
        queued_at=queued_at,
        id=request.request_id,
        name=_display_name(request),
        public=_is_of_public_project(request),
        run_id=_run_id(request),
        origin=request.origin,
    )


def _running_build(
    request: _JobRequest, agent: _ReservedAgent, needs: Needs, queued_at: float, assigned_at: float
) -> RunningBuild:
    return RunningBuild(
        id=request.request_id,
        needs=needs,
        agent=agent.name.casefold(),
        queued_at=queued_at,
        assigned_at=assigned_at,
        agent_id=agent.id,
        agent_offline=agent.status == "offline",
        name=_display_name(request),
        public=_is_of_public_project(request),
        run_id=_run_id(request),
        origin=request.origin,
    )


def _finished_build(request: _JobRequest, finish_time: datetime) -> FinishedBuild:
    demands = request.demands or ()
    needs = Needs(
        demands=_parse_demands_cached(demands), agent_version=_parse_agent_version_cached(demands)
    )
    return FinishedBuild(
        id=request.request_id,
        needs=needs,
        queued_at=request.queue_time.timestamp(),
        finished_at=finish_time.timestamp(),
        assigned_at=request.assign_time.timestamp() if request.assign_time else None,
        agent=request.reserved_agent.name.casefold() if request.reserved_agent else "",
        origin=request.origin,
    )


def _display_name(request: _JobRequest) -> str:
    """Return the names of the pipeline and the run, such as "nightly #20260105.3"."""
    names = [
        reference.name[:_MAX_NAME_LENGTH]
        for reference in (request.definition, request.owner)
        if reference and reference.name
    ]
    return " #".join(names)


def _is_of_public_project(request: _JobRequest) -> bool:
    return request.data is not None and request.data.parallelism_tag == "Public"


def _run_id(request: _JobRequest) -> int:
    """Return the id of the pipeline's run, or 0 if Azure gives none."""
    if request.owner is None or request.owner.id is None:
        return 0
    return request.owner.id
