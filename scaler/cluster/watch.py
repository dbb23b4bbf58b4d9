"""Lists and watches one kind of Kubernetes object, and knows when the result cannot be trusted.

A `Watch` lists all objects once, and then follows their changes. After any error it pauses and
lists them again. Until that list is complete, changes may have been missed, and `problem` says so.
The scaler must not size a ScaledJob from a copy that may lack some of its Jobs.
"""

from collections.abc import Callable, Mapping
from typing import Generic, Protocol, TypeVar

import msgspec
import structlog

from scaler.clock import Clock
from scaler.cluster import wire
from scaler.cluster.kube import LIST_SECONDS, NO_RESPONSE, KubeClient, KubeError
from scaler.plan.scaled_job import Key

_PAGE_SIZE = 200
_FIRST_RETRY_SECONDS = 0.25
_MAX_RETRY_SECONDS = 5
_MIN_WATCH_SECONDS = 1
"""A watch request that ends sooner counts as failed. Otherwise it could repeat in a tight loop."""

T = TypeVar("T", bound=wire.Object)
T_contra = TypeVar("T_contra", bound=wire.Object, contravariant=True)

log = structlog.get_logger()


class ChangeHandler(Protocol[T_contra]):
    def __call__(self, key: Key, current: T_contra | None, /, *, from_list: bool) -> None:
        """Take the current version of an object, or None if the object is gone.

        `from_list` is true if a list showed the change, which may then have happened long ago.
        """


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


class _ErrorStatus(msgspec.Struct):
    """The object in an event of type ERROR."""

    code: int = 0


class _Identity(wire.Wire, frozen=True):
    """The few fields of the metadata that can be read even from a malformed object."""

    name: str = ""
    namespace: str = ""
    resource_version: str = ""


class _AnyObject(msgspec.Struct):
    metadata: _Identity = _Identity()


class Watch(Generic[T]):
    """Passes each object at `path`, decoded as `shape`, to `on_change` whenever it changes."""

    def __init__(
        self,
        kube: KubeClient,
        path: str,
        params: Mapping[str, str],
        shape: type[T],
        on_change: ChangeHandler[T],
        *,
        clock: Clock,
        on_problem_change: Callable[[], None],
    ) -> None:
        self._kube = kube
        self._clock = clock
        self._path = path
        self._params = params
        self._decoder = msgspec.json.Decoder(shape)
        self._on_change = on_change
        self._on_problem_change = on_problem_change
        self._known_keys: set[Key] = set()
        self.problem: str | None = f"{path} has not been listed yet"
        """Why changes may have been missed, or None while the watch is current."""
        self.has_tried_listing = False
        """Whether the first list has either succeeded or failed."""

    async def run(self) -> None:
        """List and watch until cancelled."""
        retry_seconds = _FIRST_RETRY_SECONDS
        while True:
            try:
                resource_version = await self._list()
                self._set_problem(None)
                while True:
                    resource_version = await self._watch_from(resource_version)
                    retry_seconds = _FIRST_RETRY_SECONDS
            except KubeError as error:
                if error.message != self.problem:
                    log.warning("the cluster view is stale; listing again", why=error.message)
                self._set_problem(error.message)
            await self._clock.sleep(retry_seconds)
            retry_seconds = min(_MAX_RETRY_SECONDS, retry_seconds * 2)

    def _set_problem(self, problem: str | None) -> None:
        if problem != self.problem:
            self.problem = problem
            self.has_tried_listing = True
            self._on_problem_change()

    async def _list(self) -> str:
        """Report every object that exists or has vanished, and return the list's version."""
        vanished_keys = set(self._known_keys)
        continue_token = ""
        while True:
            params = {**self._params, "limit": str(_PAGE_SIZE), "continue": continue_token}
            page = await self._kube.send(
                "GET", self._path, wire.Page[msgspec.Raw], params=params, seconds=LIST_SECONDS
            )
            for raw_object in page.items:
                key, _ = self._put(raw_object, from_list=True)
                vanished_keys.discard(key)
            continue_token = page.metadata.continue_token
            if not continue_token:
                break

        for key in vanished_keys:
            self._remove(key, from_list=True)
        return page.metadata.resource_version

    async def _watch_from(self, resource_version: str) -> str:
        """Handle the events of one watch request, and return the version to go on from."""
        started_at = self._clock.now()
        params = {**self._params, "resourceVersion": resource_version}
        async for line in self._kube.watch(self._path, params):
            resource_version = self._handle_event(line)
        if self._clock.now() - started_at < _MIN_WATCH_SECONDS:
            raise self._watch_error(NO_RESPONSE)
        return resource_version

    def _handle_event(self, line: bytes) -> str:
        """Apply one event, and return its resource version."""
        try:
            event = msgspec.json.decode(line, type=_Event)
        except msgspec.DecodeError:
            raise self._watch_error(NO_RESPONSE) from None

        if event.type == "ERROR":
            status = msgspec.json.decode(event.object, type=_ErrorStatus)
            raise self._watch_error(status.code)
        if event.type in ("ADDED", "MODIFIED"):
            _, resource_version = self._put(event.object, from_list=False)
            return resource_version

        # The event is DELETED or BOOKMARK. A bookmark names no object, so it removes nothing.
        key, resource_version = _key_and_version(event.object)
        self._remove(key, from_list=False)
        return resource_version

    def _watch_error(self, status: int) -> KubeError:
        return KubeError(status, f"watching {self._path}")

    def _put(self, raw_object: msgspec.Raw, *, from_list: bool) -> tuple[Key, str]:
        """Pass the object on, and return its key and its resource version."""
        try:
            decoded = self._decoder.decode(raw_object)
            key = Key(decoded.metadata.namespace, decoded.metadata.name)
            self._known_keys.add(key)
            self._on_change(key, decoded, from_list=from_list)
        except Exception as error:
            # One malformed object must not hide all the others, so it is treated as deleted.
            key, resource_version = _key_and_version(raw_object)
            is_invalid = isinstance(error, msgspec.ValidationError)
            reason = str(error) if is_invalid else type(error).__name__
            log.warning("ignoring an object that cannot be read", object=str(key), why=reason)
            self._remove(key, from_list=from_list)
            return key, resource_version
        return key, decoded.metadata.resource_version

    def _remove(self, key: Key, *, from_list: bool) -> None:
        if key in self._known_keys:
            self._known_keys.remove(key)
            self._on_change(key, None, from_list=from_list)


def _key_and_version(raw_object: msgspec.Raw) -> tuple[Key, str]:
    metadata = msgspec.json.decode(raw_object, type=_AnyObject).metadata
    return Key(metadata.namespace, metadata.name), metadata.resource_version
