"""Keeps the state that must survive a restart in a ConfigMap, as `state.json`.

The state says since when each ScaledJob has waited for its budget, how many strikes it has, and
which agents are being removed. Every write names the version that it replaces, so the scaler never
overwrites a state that it has not read. A state that cannot be decoded is left as it is, until
somebody fixes or deletes it.

The classes below are the stored format: their field names must not change.
"""

import asyncio
from collections.abc import Callable
from http import HTTPStatus
from typing import Annotated

import msgspec
import structlog
from msgspec import Meta, Struct

from scaler.cluster import wire
from scaler.cluster.kube import CONFIG_MAPS, NO_RESPONSE, KubeClient, KubeError
from scaler.failure import ErrorKind, Failure
from scaler.plan.backoff import Strikes
from scaler.plan.removal.steps import Step
from scaler.plan.scaled_job import Key

FORMAT = 1
DATA_KEY = "state.json"

_CONSEQUENCE = "so waits and strikes are not saved and no idle agent is removed"

log = structlog.get_logger()


class StoredScaledJob(Struct, frozen=True, rename="camel", omit_defaults=True):
    """What is stored about one ScaledJob."""

    uid: str
    generation: int
    waiting_since: float | None = None
    """Since when the ScaledJob has waited for its budget."""
    strikes: Strikes | None = None


class Removal(Struct, frozen=True, rename="camel"):
    """The removal of an idle agent, while it is under way.

    The agent may already be disabled, and its Job may already be deleted. After a restart, this
    record lets the next leader finish or undo the removal.
    """

    namespace: str
    job: str
    job_uid: str
    organization: str
    pool: int
    agent: int
    since: float
    """When `step` began."""
    step: Step = Step.DELETING
    """A removal that was stored without a step may have reached any step, even the deletion."""


class StoredState(Struct, frozen=True, rename="camel"):
    """The content of `state.json`."""

    format: Annotated[int, Meta(ge=1)]
    scaled_jobs: dict[str, StoredScaledJob] = {}
    """The keys have the form `namespace/name`."""
    removals: tuple[Removal, ...] = ()


class _Header(Struct):
    """The only part that every format has in common."""

    format: int


def decode_state(text: str) -> StoredState:
    """Return the state in the text. Raise ValueError if it is damaged or of a newer format."""
    try:
        stored_format = msgspec.json.decode(text, type=_Header).format
        if stored_format > FORMAT:
            raise ValueError(f"has format {stored_format}, and this version reads up to {FORMAT}")
        return msgspec.json.decode(text, type=StoredState)
    except msgspec.DecodeError as error:
        raise ValueError(f"is damaged ({error})") from None


class StateStore:
    """The ConfigMap that holds `state.json`."""

    def __init__(self, kube: KubeClient, key: Key) -> None:
        self._kube = kube
        self._key = key
        self._resource_version: str | None = None
        """The version that was last read or written, or None if there was no ConfigMap."""
        self._lock = asyncio.Lock()
        self._must_read_before_writing = True
        self.state = StoredState(FORMAT)
        """The state as it was last read or written."""
        self.read_count = 0
        """How often `state` was read. Each read can bring changes that somebody else made."""
        self.problem: str | None = None
        """Why the last read or write failed, or None if it worked."""

    async def load(self) -> bool:
        """Read `state` from the cluster, and return whether that worked. If not, see `problem`."""
        try:
            config_map = await self._kube.get(CONFIG_MAPS.path(*self._key), wire.ConfigMap)
            if config_map and config_map.data:
                self.state = decode_state(config_map.data.get(DATA_KEY, ""))
            else:
                self.state = StoredState(FORMAT)
        except KubeError as error:
            problem = f"the ConfigMap {self._key} cannot be read, {_CONSEQUENCE}: {error.message}"
            if problem != self.problem:
                log.warning("cannot read the stored state", why=error.message)
            self.problem = problem
            return False
        except ValueError as error:
            self._report_error(
                f"the ConfigMap {self._key} {error}. "
                f"It is left as it is, {_CONSEQUENCE}; delete it to start afresh"
            )
            return False

        self._resource_version = config_map.metadata.resource_version if config_map else None
        self._must_read_before_writing = False
        self.problem = None
        self.read_count += 1
        return True

    async def update(self, change: Callable[[StoredState], StoredState]) -> None:
        """Apply `change` to the stored state and save the result. Raise a Failure if that fails.

        After a conflict the state is first read again, so `change` may get a newer state than the
        caller has seen.
        """
        async with self._lock:
            if self._must_read_before_writing:
                is_loaded = await self.load()
                if not is_loaded:
                    raise Failure(ErrorKind.MISCONFIGURED, self.problem or "")
            new_state = change(self.state)
            if new_state != self.state:
                await self._write(new_state)

    async def _write(self, state: StoredState) -> None:
        if self._resource_version:
            method = "PATCH"
            path = CONFIG_MAPS.path(*self._key)
        else:
            method = "POST"
            path = CONFIG_MAPS.path(self._key.namespace)
        body = {
            "metadata": {"name": self._key.name, "resourceVersion": self._resource_version},
            "data": {DATA_KEY: msgspec.json.encode(state).decode()},
        }
        try:
            written = await self._kube.send(method, path, wire.ConfigMap, body)
        except KubeError as error:
            self._report_error(f"the state cannot be saved: {error.message}")
            # With 404 or 409, somebody else has changed the ConfigMap. With no response, this
            # write may have changed it. Either way it must be read before it is replaced.
            may_have_changed = (NO_RESPONSE, HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT)
            self._must_read_before_writing = error.status in may_have_changed
            raise
        self.state = state
        self._resource_version = written.metadata.resource_version
        self.problem = None

    def _report_error(self, problem: str) -> None:
        """Set `problem`, and log it unless it is unchanged."""
        if problem != self.problem:
            log.error("stored state", problem=problem)
        self.problem = problem
