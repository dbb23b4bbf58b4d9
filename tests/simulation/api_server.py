"""Simulates as much of Kubernetes' API server as the scaler uses: objects, lists and watches.

The scaler talks to `ApiServer` through a `Connection`, which replaces the HTTP client. The simulated
KEDA, Job controller and kubelet call `put` and `drop` directly. A test can delay or refuse requests,
and can make watches lag behind.
"""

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
"""A Kubernetes object, in the shape of its JSON."""

_WATCHED_PLURALS = ("scaledjobs", "jobs", "pods")


class _Change(NamedTuple):
    """One event of a watch."""

    version: int
    visible_at: float
    """When the event reaches the watches."""
    namespace: str
    line: bytes


class ApiServer:
    def __init__(self, clock: SimClock) -> None:
        self.clock = clock
        self.name = "cluster"
        """The cluster's name, which keeps the uids of two simulated clusters apart."""
        self.objects: dict[str, dict[tuple[str, str], Object]] = defaultdict(dict)
        """All objects by plural, such as `jobs`, and then by namespace and name."""
        self.lag: Callable[[], float] = lambda: 0
        """Returns how many seconds a change takes to reach the watches."""
        self.delay: Callable[[str, str], float] = lambda _method, _path: 0
        """Returns how many seconds a request takes, or raises a `KubeError` to refuse the request."""
        self.on_delete: Callable[[str], None] = lambda _name: None
        """Is called with the name of an object that a request deletes, and must drop the object."""
        self._changes: dict[str, list[_Change]] = defaultdict(list)
        self._changed: dict[str, asyncio.Event] = defaultdict(asyncio.Event)
        self._forbidden_namespaces: Collection[str] = ()
        self._version = 0
        self._name_suffixes = itertools.count()

    def forbid(self, namespaces: Collection[str]) -> None:
        """Refuse all requests and watches in these namespaces, and allow them in all others."""
        self._forbidden_namespaces = namespaces
        for plural in self._changed:
            self._wake_watches(plural)

    def put(self, plural: str, resource: Object) -> Object:
        """Create or replace an object, and give it a new resourceVersion."""
        metadata = resource["metadata"]
        self.objects[plural][metadata["namespace"], metadata["name"]] = resource
        self._record_change(plural, "MODIFIED", resource)
        return resource

    def drop(self, plural: str, namespace: str, name: str) -> None:
        """Delete an object if it exists."""
        resource = self.objects[plural].pop((namespace, name), None)
        if resource:
            self._record_change(plural, "DELETED", resource)

    def handle(self, method: str, path: str, body: Any, params: Mapping[str, str]) -> Object:
        """Carry out a request and return the reply, or raise a `KubeError` with the HTTP status."""
        plural, namespace, name = _parse_path(path)
        request = f"{method} {path}"
        if namespace in self._forbidden_namespaces:
            raise KubeError(403, request)
        if method == "POST":
            return self._create(plural, namespace, body, request)
        if not name:
            return self._list(plural, namespace, params.get("labelSelector", ""))

        resource = self.objects[plural].get((namespace, name))
        if resource is None:
            raise KubeError(404, request)
        if method == "PATCH":
            return self._patch(plural, resource, body, request)
        if method == "DELETE":
            required_version = body["preconditions"].get("resourceVersion")
            if required_version not in (None, resource["metadata"]["resourceVersion"]):
                raise KubeError(409, request)
            self.on_delete(name)
        return resource

    async def changes(self, path: str, version: int) -> AsyncIterator[bytes]:
        """Yield the lines of a watch that starts after the given resourceVersion."""
        plural, namespace, _ = _parse_path(path)
        changes = self._changes[plural]
        index = bisect.bisect(changes, version, key=lambda change: change.version)
        while True:
            while index == len(changes) and namespace not in self._forbidden_namespaces:
                await self._changed[plural].wait()
            if namespace in self._forbidden_namespaces:
                raise KubeError(403, f"watching {path}")

            change = changes[index]
            index += 1
            if change.visible_at > self.clock.now():
                await self.clock.sleep(change.visible_at - self.clock.now())
            if namespace in ("", change.namespace):
                yield change.line

    def _create(self, plural: str, namespace: str, body: Object, request: str) -> Object:
        name = body["metadata"].get("name")
        if not name:
            name = f"{body['metadata']['generateName']}{next(self._name_suffixes)}"
        if (namespace, name) in self.objects[plural]:
            raise KubeError(409, request)
        metadata = {"name": name, "namespace": namespace, "uid": f"{self.name}/{name}"}
        return self.put(plural, body | {"metadata": metadata})

    def _list(self, plural: str, namespace: str, label_selector: str) -> Object:
        """List objects. A selector other than a single `label=value` matches every object."""
        label, _, value = label_selector.partition("=")
        items = []
        for (resource_namespace, _), resource in self.objects[plural].items():
            if namespace not in ("", resource_namespace):
                continue
            if value and resource["metadata"].get("labels", {}).get(label) != value:
                continue
            items.append(resource)
        return {"metadata": {"resourceVersion": str(self._version)}, "items": items}

    def _patch(self, plural: str, resource: Object, patch: Object, request: str) -> Object:
        """Merge a patch into an object, one level below `metadata`, `spec` and the like."""
        version = resource["metadata"]["resourceVersion"]
        if patch["metadata"].get("resourceVersion", version) != version:
            raise KubeError(409, request)
        merged = {section: resource.get(section, {}) | fields for section, fields in patch.items()}
        return self.put(plural, resource | merged)

    def _record_change(self, plural: str, event_type: str, resource: Object) -> None:
        self._version += 1
        resource["metadata"]["resourceVersion"] = str(self._version)
        if plural not in _WATCHED_PLURALS:
            return
        change = _Change(
            version=self._version,
            visible_at=self.clock.now() + self.lag(),
            namespace=resource["metadata"]["namespace"],
            line=msgspec.json.encode({"type": event_type, "object": resource}),
        )
        self._changes[plural].append(change)
        self._wake_watches(plural)

    def _wake_watches(self, plural: str) -> None:
        self._changed[plural].set()
        self._changed[plural].clear()


class Connection(KubeClient):
    """Connects one replica of the scaler to the simulated API server, in place of the HTTP client."""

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
            # Status 0 means that no reply arrived.
            raise KubeError(0, f"{method} {path}") from None
        return msgspec.json.decode(reply, type=shape)

    async def watch(self, path: str, params: Mapping[str, str]) -> AsyncIterator[bytes]:
        async for line in self._server.changes(path, int(params["resourceVersion"])):
            yield line

    async def close(self) -> None:
        self._closed.set()


def _parse_path(path: str) -> tuple[str, str, str]:
    """Return the plural, the namespace and the name in a path. A missing part is empty.

    For example, `/api/v1/namespaces/ci/pods/a` gives ("pods", "ci", "a"), and `/api/v1/pods` gives
    ("pods", "", "").
    """
    _, _, namespaced_path = path.partition("/namespaces/")
    if not namespaced_path:
        return path.rpartition("/")[2], "", ""
    namespace, plural, *name = namespaced_path.split("/")
    return plural, namespace, "".join(name)
