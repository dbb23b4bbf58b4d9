"""What must survive a restart, kept in one ConfigMap: waits, strikes and removals under way."""

import asyncio
from typing import Annotated

import msgspec
import structlog
from msgspec import Meta, Struct

from scaler.cluster import wire
from scaler.cluster.kube import CONFIG_MAPS, Kube, KubeError
from scaler.failure import Cause, Failure
from scaler.plan.backoff import Strikes
from scaler.plan.fleet import Key
from scaler.plan.upkeep.intents import Step

FORMAT = 1
DATA_KEY = "state.json"

log = structlog.get_logger()


class Kept(Struct, frozen=True, rename="camel", omit_defaults=True):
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


class State(Struct, frozen=True, rename="camel"):
    format: Annotated[int, Meta(ge=1)]
    scaled_jobs: dict[str, Kept] = {}
    removals: tuple[Removal, ...] = ()


class _Version(Struct):
    format: int


class _ConfigMap(wire.Object, frozen=True):
    data: dict[str, str] = {}


def decode_state(text: str) -> State:
    try:
        found = msgspec.json.decode(text, type=_Version).format
        if found > FORMAT:
            raise ValueError(f"has format {found}, and this version reads up to {FORMAT}")
        return msgspec.json.decode(text, type=State)
    except msgspec.DecodeError as error:
        raise ValueError(f"is damaged ({error})") from None


class Store:
    """A stored state that cannot be read is left as it is, until somebody deletes or mends it."""

    def __init__(self, kube: Kube, key: Key) -> None:
        self._kube = kube
        self._key = key
        self._version: str | None = None
        self._lock = asyncio.Lock()
        self._unreadable = False
        self.state = State(FORMAT)
        self.problem: str | None = None

    async def load(self) -> None:
        found = await self._kube.get(CONFIG_MAPS.path(*self._key), _ConfigMap)
        self._version = found.metadata.resource_version if found else None
        try:
            self.state = (
                decode_state(found.data.get(DATA_KEY, ""))
                if found and found.data
                else State(FORMAT)
            )
        except ValueError as error:
            self._unreadable = True
            self._report(
                f"the ConfigMap {self._key} {error}. It is left as it is, so waits and strikes are "
                "not saved and no idle agent is removed; delete it to start afresh"
            )
        else:
            self._unreadable, self.problem = False, None

    async def save(
        self,
        scaled_jobs: dict[str, Kept] | None = None,
        removals: tuple[Removal, ...] | None = None,
    ) -> None:
        """Replace the parts that are given, and write only if that changes anything."""
        async with self._lock:
            if self._unreadable:
                await self.load()
            if self._unreadable:
                raise Failure(Cause.UNFIT, self.problem or "")
            state = State(
                FORMAT,
                self.state.scaled_jobs if scaled_jobs is None else scaled_jobs,
                self.state.removals if removals is None else removals,
            )
            if state != self.state:
                await self._write(state)

    async def _write(self, state: State) -> None:
        meta = {"name": self._key.name, "resourceVersion": self._version}
        body = {"metadata": meta, "data": {DATA_KEY: msgspec.json.encode(state).decode()}}
        method, name = ("PATCH", self._key.name) if self._version else ("POST", None)
        try:
            written = await self._kube.send(
                method, CONFIG_MAPS.path(self._key.namespace, name), _ConfigMap, body
            )
        except KubeError as error:
            self._report(f"the state cannot be saved: {error.message}")
            # Somebody else changed it. What they wrote is read before anything replaces it.
            self._unreadable = error.status in (404, 409)
            raise
        self.state, self._version, self.problem = state, written.metadata.resource_version, None

    def _report(self, problem: str) -> None:
        if problem != self.problem:
            log.error("stored state", problem=problem)
        self.problem = problem
