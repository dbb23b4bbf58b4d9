"""What must survive a restart, kept in one ConfigMap: waits, strikes and removals under way."""

import asyncio
from collections.abc import Callable
from typing import Annotated

import msgspec
import structlog
from msgspec import Meta, Struct

from scaler.cluster import wire
from scaler.cluster.kube import CONFIG_MAPS, Kube, KubeError
from scaler.failure import ErrorKind, Failure
from scaler.plan.backoff import Strikes
from scaler.plan.removal.steps import Step
from scaler.plan.scaled_job import Key

FORMAT = 1
DATA_KEY = "state.json"

log = structlog.get_logger()


class StoredScaledJob(Struct, frozen=True, rename="camel", omit_defaults=True):
    """One ScaledJob's wait and strikes."""

    uid: str
    generation: int
    waiting_since: float | None = None
    strikes: Strikes | None = None


class Removal(Struct, frozen=True, rename="camel"):
    """An agent that may be disabled now, and whose Job may be deleted."""

    namespace: str
    job: str
    job_uid: str
    organization: str
    pool: int
    agent: int
    since: float
    """When `step` began."""
    step: Step = Step.DELETING
    """An intent that was stored without a step may have got as far as any."""


class StoredState(Struct, frozen=True, rename="camel"):
    format: Annotated[int, Meta(ge=1)]
    scaled_jobs: dict[str, StoredScaledJob] = {}
    removals: tuple[Removal, ...] = ()


class _Version(Struct):
    format: int


class _ConfigMap(wire.Object, frozen=True):
    data: dict[str, str] = {}


def decode_state(text: str) -> StoredState:
    try:
        found = msgspec.json.decode(text, type=_Version).format
        if found > FORMAT:
            raise ValueError(f"has format {found}, and this version reads up to {FORMAT}")
        return msgspec.json.decode(text, type=StoredState)
    except msgspec.DecodeError as error:
        raise ValueError(f"is damaged ({error})") from None


class Store:
    """A stored state that cannot be read is left as it is, until somebody deletes or mends it."""

    def __init__(self, kube: Kube, key: Key) -> None:
        self._kube = kube
        self._key = key
        self._version: str | None = None
        self._lock = asyncio.Lock()
        self._must_read = True
        self.state = StoredState(FORMAT)
        self.reads = 0
        """How often `state` was taken from the cluster, where another may have written it."""
        self.problem: str | None = None

    async def load(self) -> bool:
        """Returns whether it could be read. If not, `problem` says why."""
        loss = "so waits and strikes are not saved and no idle agent is removed"
        try:
            found = await self._kube.get(CONFIG_MAPS.path(*self._key), _ConfigMap)
            text = found.data.get(DATA_KEY, "") if found and found.data else None
            self.state = StoredState(FORMAT) if text is None else decode_state(text)
        except KubeError as error:
            problem = f"the ConfigMap {self._key} cannot be read, {loss}: {error.message}"
            if problem != self.problem:
                log.warning("cannot read the stored state", why=error.message)
            self.problem = problem
            return False
        except ValueError as error:
            self._report(
                f"the ConfigMap {self._key} {error}. It is left as it is, {loss}; delete it to start afresh"
            )
            return False
        self._version = found.metadata.resource_version if found else None
        self._must_read, self.problem, self.reads = False, None, self.reads + 1
        return True

    async def update(self, change: Callable[[StoredState], StoredState]) -> None:
        """`change` gets the state as it is stored, which a conflict may just have had read again."""
        async with self._lock:
            if self._must_read and not await self.load():
                raise Failure(ErrorKind.UNFIT, self.problem or "")
            state = change(self.state)
            if state != self.state:
                await self._write(state)

    async def _write(self, state: StoredState) -> None:
        meta = {"name": self._key.name, "resourceVersion": self._version}
        body = {"metadata": meta, "data": {DATA_KEY: msgspec.json.encode(state).decode()}}
        method, name = ("PATCH", self._key.name) if self._version else ("POST", None)
        try:
            written = await self._kube.send(
                method, CONFIG_MAPS.path(self._key.namespace, name), _ConfigMap, body
            )
        except KubeError as error:
            self._report(f"the state cannot be saved: {error.message}")
            # Somebody else has changed it, or this write may have. Nothing replaces it unread.
            self._must_read = error.status in (0, 404, 409)
            raise
        self.state, self._version, self.problem = state, written.metadata.resource_version, None

    def _report(self, problem: str) -> None:
        if problem != self.problem:
            log.error("stored state", problem=problem)
        self.problem = problem
