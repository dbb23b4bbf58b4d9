"""Requests to the Kubernetes API server.

lightkube supplies the kubeconfig, TLS and authentication. Its typed client is passed over: it
hides a watch's bookmarks and reconnections, which staleness depends on, has no delete
preconditions, and decodes every field of every pod.
"""

import copy
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import contextmanager
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import NamedTuple, Self, TypeVar
from urllib.parse import quote

import httpx2
import msgspec
from lightkube import ConfigError, KubeConfig
from lightkube.config import client_adapter

from scaler.failure import ErrorKind, Failure
from scaler.proxy import proxy_for

REQUEST_SECONDS = 5
LIST_SECONDS = 30
WATCH_SECONDS = 20
"""The server ends each watch after this long, so a watch that stays silent for longer is dead."""

T = TypeVar("T")


class Kind(NamedTuple):
    group: str
    plural: str

    def path(self, namespace: str | None, name: str | None = None) -> str:
        scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
        return f"/{self.group}{scope}/{self.plural}{'/' + quote(name, safe='') if name else ''}"


PODS = Kind("api/v1", "pods")
SECRETS = Kind("api/v1", "secrets")
CONFIG_MAPS = Kind("api/v1", "configmaps")
EVENTS = Kind("api/v1", "events")
JOBS = Kind("apis/batch/v1", "jobs")
LEASES = Kind("apis/coordination.k8s.io/v1", "leases")
SCALED_JOBS = Kind("apis/keda.sh/v1alpha1", "scaledjobs")
SCALED_OBJECTS = Kind("apis/keda.sh/v1alpha1", "scaledobjects")
AUTHENTICATIONS = Kind("apis/keda.sh/v1alpha1", "triggerauthentications")
CLUSTER_AUTHENTICATIONS = Kind("apis/keda.sh/v1alpha1", "clustertriggerauthentications")


class KubeError(Failure):
    """`status` is 0 when there was no usable reply."""

    def __init__(self, status: int, what: str) -> None:
        hint = {403: "; the scaler's service account lacks that right"}.get(status, "")
        outcome = f"got HTTP {status}{hint}" if status else "got no usable answer"
        super().__init__(
            ErrorKind.UNFIT if status == 403 else ErrorKind.UNAVAILABLE,
            f"Kubernetes: {what} {outcome}",
        )
        self.status = status


class Kube:
    _holds_lease: Callable[[], bool] | None = None

    def __init__(self, kubeconfig: Path | None) -> None:
        """Without a kubeconfig, the pod's service account is used."""
        try:
            found = (
                KubeConfig.from_file(kubeconfig)
                if kubeconfig
                else KubeConfig.from_service_account()
            )
            config = found.get()
            if config is None or config.user is None:
                raise ConfigError("no current context with a user")
            timeout = httpx2.Timeout(REQUEST_SECONDS)
            self._options = client_adapter.ConnectionParams(timeout).httpx_params(config)
            # A pod's own API server is never behind its proxy.
            proxy = proxy_for(config.cluster.server) if kubeconfig else None
            self._options |= {"trust_env": False, "proxy": proxy}
            self._http = httpx2.AsyncClient(**self._options)
        except Exception as error:
            # A parser's message can quote the file, tokens and all.
            why = str(error) if isinstance(error, ConfigError) else type(error).__name__
            source = kubeconfig or "the pod's service account"
            raise Failure(ErrorKind.UNFIT, f"cannot use {source}: {why}") from None
        self.namespace: str = config.namespace
        self._clients = [self._http]

    def apart(self) -> Self:
        """With connections of its own, so that hundreds of watches leave the Lease its turn."""
        other = copy.copy(self)
        other._http = httpx2.AsyncClient(**self._options)
        self._clients.append(other._http)
        return other

    def only_while(self, holds_lease: Callable[[], bool]) -> Self:
        """One that sends no write once the Lease may be another replica's."""
        other = copy.copy(self)
        other._holds_lease = holds_lease
        return other

    def check_may_write(self) -> None:
        if self._holds_lease and not self._holds_lease():
            raise Failure(ErrorKind.UNAVAILABLE, "this replica no longer holds the Lease")

    async def time(self) -> float:
        """By the API server's clock, to a second."""
        with _translated("GET /version"):
            date = (await self._http.get("/version")).headers.get("Date", "")
        try:
            return parsedate_to_datetime(date).timestamp()
        except ValueError:
            raise KubeError(0, "GET /version") from None

    async def get(self, path: str, shape: type[T]) -> T | None:
        try:
            return await self.send("GET", path, shape)
        except KubeError as error:
            if error.status == 404:
                return None
            raise

    async def send(
        self,
        method: str,
        path: str,
        shape: type[T],
        body: object = None,
        params: Mapping[str, str] | None = None,
        seconds: float = REQUEST_SECONDS,
    ) -> T:
        if method != "GET":
            self.check_may_write()
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        content = None if body is None else msgspec.json.encode(body)
        with _translated(f"{method} {path}"):
            reply = await self._http.request(
                method,
                path,
                content=content,
                params=params,
                headers={"Content-Type": kind},
                timeout=seconds,
            )
            reply.raise_for_status()
            return msgspec.json.decode(reply.content, type=shape)

    async def watch(self, path: str, params: Mapping[str, str]) -> AsyncIterator[bytes]:
        """The events of one watch. Lines are split as bytes: text has line ends that JSON allows."""
        query = {
            **params,
            "watch": "1",
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(WATCH_SECONDS),
        }
        timeout = httpx2.Timeout(REQUEST_SECONDS, read=WATCH_SECONDS + REQUEST_SECONDS)
        with _translated(f"watching {path}"):
            async with self._http.stream("GET", path, params=query, timeout=timeout) as reply:
                reply.raise_for_status()
                rest = b""
                async for chunk in reply.aiter_bytes():
                    *lines, rest = (rest + chunk).split(b"\n")
                    for line in lines:
                        yield line

    async def close(self) -> None:
        for client in self._clients:
            await client.aclose()


@contextmanager
def _translated(what: str) -> Iterator[None]:
    try:
        yield
    except httpx2.HTTPStatusError as error:
        raise KubeError(error.response.status_code, what) from None
    except (httpx2.HTTPError, msgspec.DecodeError, ConfigError, OSError):
        raise KubeError(0, what) from None
