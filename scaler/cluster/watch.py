"""List and watch one kind of object, and know when the copy cannot be trusted."""

from collections.abc import Callable, Mapping
from typing import Generic, Protocol, TypeVar

import msgspec
import structlog

from scaler.clock import Clock
from scaler.cluster import wire
from scaler.cluster.kube import LIST_SECONDS, Kube, KubeError
from scaler.plan.scaled_job import Key

PAGE_SIZE = 200
_LONGEST_PAUSE = 5

T = TypeVar("T", bound=wire.Object)
T_contra = TypeVar("T_contra", bound=wire.Object, contravariant=True)

log = structlog.get_logger()


class Sink(Protocol[T_contra]):
    def __call__(self, key: Key, item: T_contra | None, /, *, listed: bool) -> None:
        """Take an object, or None for one that is gone. `listed` means that the news may be old."""


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


class _Name(wire.Wire, frozen=True):
    name: str = ""
    namespace: str = ""
    resource_version: str = ""


class _Named(msgspec.Struct):
    metadata: _Name = _Name()


class _Status(msgspec.Struct):
    code: int = 0


class Watch(Generic[T]):
    def __init__(
        self,
        kube: Kube,
        path: str,
        params: Mapping[str, str],
        shape: type[T],
        sink: Sink[T],
        *,
        clock: Clock,
        on_problem: Callable[[], None],
    ) -> None:
        self._kube = kube
        self._clock = clock
        self._path = path
        self._params = params
        self._decoder = msgspec.json.Decoder(shape)
        self._sink = sink
        self._keys: set[Key] = set()
        self._on_problem = on_problem
        self.problem: str | None = f"{path} has not been listed yet"
        self.tried = False

    async def run(self) -> None:
        pause = 0.25
        while True:
            try:
                version = await self._list()
                self._report(None)
                while True:
                    version = await self._follow(version)
                    pause = 0.25
            except KubeError as error:
                if error.message != self.problem:
                    log.warning("the cluster view is stale; listing again", why=error.message)
                self._report(error.message)
            await self._clock.sleep(pause)
            pause = min(_LONGEST_PAUSE, pause * 2)

    def _report(self, problem: str | None) -> None:
        if problem != self.problem:
            self.problem, self.tried = problem, True
            self._on_problem()

    async def _list(self) -> str:
        gone, more = set(self._keys), ""
        while True:
            params = {**self._params, "limit": str(PAGE_SIZE), "continue": more}
            page = await self._kube.send(
                "GET", self._path, wire.Page[msgspec.Raw], params=params, seconds=LIST_SECONDS
            )
            for raw in page.items:
                gone.discard(self._put(raw, listed=True)[0])
            if not (more := page.metadata.more):
                break
        for key in gone:
            self._drop(key, listed=True)
        return page.metadata.resource_version

    async def _follow(self, version: str) -> str:
        began = self._clock.now()
        async for line in self._kube.watch(
            self._path, {**self._params, "resourceVersion": version}
        ):
            try:
                event = msgspec.json.decode(line, type=_Event)
            except msgspec.DecodeError:
                raise KubeError(0, f"watching {self._path}") from None
            if event.type == "ERROR":
                code = msgspec.json.decode(event.object, type=_Status).code
                raise KubeError(code, f"watching {self._path}")
            if event.type in ("ADDED", "MODIFIED"):
                _, version = self._put(event.object, listed=False)
            else:
                key, version = _identify(event.object)
                self._drop(key, listed=False)
        if self._clock.now() - began < 1:
            raise KubeError(0, f"watching {self._path}")
        return version

    def _put(self, raw: msgspec.Raw, *, listed: bool) -> tuple[Key, str]:
        try:
            item = self._decoder.decode(raw)
            key = Key(item.metadata.namespace, item.metadata.name)
            self._keys.add(key)
            self._sink(key, item, listed=listed)
        except Exception as error:
            # One odd custom resource must not blind the server to all the others.
            key, version = _identify(raw)
            why = str(error) if isinstance(error, msgspec.ValidationError) else type(error).__name__
            log.warning("ignoring an object that cannot be read", object=str(key), why=why)
            self._drop(key, listed=listed)
            return key, version
        return key, item.metadata.resource_version

    def _drop(self, key: Key, *, listed: bool) -> None:
        if key in self._keys:
            self._keys.remove(key)
            self._sink(key, None, listed=listed)


def _identify(raw: msgspec.Raw) -> tuple[Key, str]:
    meta = msgspec.json.decode(raw, type=_Named).metadata
    return Key(meta.namespace, meta.name), meta.resource_version
