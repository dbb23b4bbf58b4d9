"""As much of Kubernetes' API server as the scaler uses: objects with versions, lists and watches."""

import asyncio
import bisect
import itertools
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar

import msgspec

from scaler.cluster import wire
from scaler.cluster.kube import REQUEST_SECONDS, KubeClient, KubeError
from tests.simulation.clock import SimClock

T = TypeVar("T")
Object: TypeAlias = dict[str, Any]


class _Change(NamedTuple):
    version: int
    shown_at: float
    namespace: str
    line: bytes


class ApiServer:
    def __init__(self, clock: SimClock) -> None:
        self.clock = clock
        self.name = "cluster"
        self.objects: dict[str, dict[tuple[str, str], Object]] = defaultdict(dict)
        """By plural, then by namespace and name."""
        self.lag: Callable[[], float] = lambda: 0
        """How long a change takes to reach the watches."""
        self.delay: Callable[[str, str], float] = lambda _method, _path: 0
        """How long a request takes. It may also raise a `KubeError`, to refuse it."""
        self.on_delete: Callable[[str], None] = lambda _: None
        self._changes: dict[str, list[_Change]] = defaultdict(list)
        self._changed: dict[str, asyncio.Event] = defaultdict(asyncio.Event)
        self._forbidden: Collection[str] = ()
        self._version = 0
        self._names = itertools.count()

    def forbid(self, namespaces: Collection[str]) -> None:
        """Refuse every request for these, and for no others."""
        self._forbidden = namespaces
        for changed in self._changed.values():
            changed.set()
            changed.clear()

    def put(self, plural: str, item: Object) -> Object:
        meta = item["metadata"]
        self.objects[plural][meta["namespace"], meta["name"]] = item
        self._announce(plural, "MODIFIED", item)
        return item

    def drop(self, plural: str, namespace: str, name: str) -> None:
        if item := self.objects[plural].pop((namespace, name), None):
            self._announce(plural, "DELETED", item)

    def handle(self, method: str, path: str, body: Any, params: Mapping[str, str]) -> Object:
        plural, namespace, name = _parts(path)
        if namespace in self._forbidden:
            raise KubeError(403, f"{method} {path}")
        if method == "POST":
            meta = body["metadata"]
            name = meta.get("name") or f"{meta['generateName']}{next(self._names)}"
            if (namespace, name) in self.objects[plural]:
                raise KubeError(409, f"{method} {path}")
            return self.put(
                plural,
                body
                | {
                    "metadata": {"name": name, "namespace": namespace, "uid": f"{self.name}/{name}"}
                },
            )
        if not name:
            label, _, value = params.get("labelSelector", "").partition("=")
            items = [
                item
                for (where, _), item in self.objects[plural].items()
                if namespace in ("", where)
                and (not value or item["metadata"].get("labels", {}).get(label) == value)
            ]
            return {"metadata": {"resourceVersion": str(self._version)}, "items": items}
        item = self.objects[plural].get((namespace, name))
        if item is None:
            raise KubeError(404, f"{method} {path}")
        if method == "PATCH":
            version = item["metadata"]["resourceVersion"]
            if body["metadata"].get("resourceVersion", version) != version:
                raise KubeError(409, f"{method} {path}")
            parts = {key: item.get(key, {}) | part for key, part in body.items()}
            return self.put(plural, item | parts)
        if method == "DELETE":
            version = body["preconditions"].get("resourceVersion")
            if version not in (None, item["metadata"]["resourceVersion"]):
                raise KubeError(409, f"{method} {path}")
            self.on_delete(name)
        return item

    async def changes(self, path: str, version: int) -> AsyncIterator[bytes]:
        plural, namespace, _ = _parts(path)
        changes = self._changes[plural]
        at = bisect.bisect(changes, version, key=lambda change: change.version)
        while True:
            while at == len(changes) and namespace not in self._forbidden:
                await self._changed[plural].wait()
            if namespace in self._forbidden:
                raise KubeError(403, f"watching {path}")
            change, at = changes[at], at + 1
            if change.shown_at > self.clock.now():
                await self.clock.sleep(change.shown_at - self.clock.now())
            if namespace in ("", change.namespace):
                yield change.line

    def _announce(self, plural: str, kind: str, item: Object) -> None:
        self._version += 1
        item["metadata"]["resourceVersion"] = str(self._version)
        if plural in ("scaledjobs", "jobs", "pods"):
            line = msgspec.json.encode({"type": kind, "object": item})
            shown_at, namespace = self.clock.now() + self.lag(), item["metadata"]["namespace"]
            self._changes[plural].append(_Change(self._version, shown_at, namespace, line))
            self._changed[plural].set()
            self._changed[plural].clear()


class Connection(KubeClient):
    """One replica's line to the API server, in place of the HTTP client."""

    def __init__(self, server: ApiServer) -> None:
        self._server = server
        self._closed = asyncio.Event()
        self.namespace = "scaler"

    def with_own_connections(self) -> Self:
        return self

    async def time(self) -> float:
        await self.send("GET", "/version", wire.Wire)
        return self._server.clock.now()

    async def send(
        self,
        method: str,
        path: str,
        shape: type[T],
        body: object = None,
        params: Mapping[str, str] | None = None,
        seconds: float = REQUEST_SECONDS,
    ) -> T:
        server = self._server
        if method != "GET":
            self.check_may_write()

        def apply() -> bytes:
            return msgspec.json.encode(server.handle(method, path, body, params or {}))

        try:
            if self._closed.is_set():
                raise TimeoutError
            reply = await server.clock.request(server.delay(method, path), seconds, apply)
        except TimeoutError:
            raise KubeError(0, f"{method} {path}") from None
        return msgspec.json.decode(reply, type=shape)

    async def watch(self, path: str, params: Mapping[str, str]) -> AsyncIterator[bytes]:
        async for line in self._server.changes(path, int(params["resourceVersion"])):
            yield line

    async def close(self) -> None:
        self._closed.set()


def _parts(path: str) -> tuple[str, str, str]:
    """The plural, the namespace and the name."""
    before, _, after = path.partition("/namespaces/")
    if not after:
        return before.rpartition("/")[2], "", ""
    namespace, plural, *name = after.split("/")
    return plural, namespace, "".join(name)
