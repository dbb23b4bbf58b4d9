"""Sends requests to the Kubernetes API server.

lightkube supplies the kubeconfig, TLS and authentication, but its typed client is not used. That
client hides a watch's bookmarks and reconnections, which the scaler needs in order to know whether
its view is stale. It also has no preconditions for a delete, and decodes every field of every pod.
"""

import copy
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import contextmanager
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar
from urllib.parse import quote

import httpx2
import msgspec
from lightkube import ConfigError, KubeConfig, SingleConfig
from lightkube.config import client_adapter

from scaler.failure import ErrorKind, Failure
from scaler.proxy import proxy_for

REQUEST_SECONDS = 5
LIST_SECONDS = 30
WATCH_SECONDS = 20
"""The API server ends each watch after this long, so a watch that is silent for longer is dead."""

NO_RESPONSE = 0
"""The status of a KubeError when the request failed or timed out, or the reply made no sense."""

T = TypeVar("T")


class Kind(NamedTuple):
    """A type of Kubernetes object, as it appears in the paths of the API."""

    api_path: str
    plural: str

    def path(self, namespace: str | None, name: str | None = None) -> str:
        """Return the path of one object, or of the whole collection if there is no name.

        Without a namespace, the path covers the whole cluster.
        """
        path = f"/{self.api_path}"
        if namespace:
            path += f"/namespaces/{quote(namespace, safe='')}"
        path += f"/{self.plural}"
        if name:
            path += f"/{quote(name, safe='')}"
        return path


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
    """A request to the API server failed. `status` is the HTTP status, or NO_RESPONSE."""

    def __init__(self, status: int, request: str) -> None:
        if status == HTTPStatus.FORBIDDEN:
            kind = ErrorKind.MISCONFIGURED
            outcome = "got HTTP 403; the scaler's service account lacks that right"
        elif status == NO_RESPONSE:
            kind = ErrorKind.UNAVAILABLE
            outcome = "got no usable answer"
        else:
            kind = ErrorKind.UNAVAILABLE
            outcome = f"got HTTP {status}"
        super().__init__(kind, f"Kubernetes: {request} {outcome}")
        self.status = status


class KubeClient:
    """A client for the API server. A request that fails raises KubeError."""

    _holds_lease: Callable[[], bool] | None = None

    def __init__(self, kubeconfig: Path | None) -> None:
        """Use the kubeconfig file, or the pod's service account if there is none."""
        try:
            config = _load_config(kubeconfig)
            # Inside a pod, the API server is never behind the pod's HTTP proxy.
            proxy = proxy_for(config.cluster.server) if kubeconfig else None
            self._client_options = _client_options(config, proxy)
            self._http = httpx2.AsyncClient(**self._client_options)
        except Exception as error:
            # A parser's message can quote the file with its tokens, so only its type is shown.
            reason = str(error) if isinstance(error, ConfigError) else type(error).__name__
            source = kubeconfig or "the pod's service account"
            raise Failure(ErrorKind.MISCONFIGURED, f"cannot use {source}: {reason}") from None
        self.namespace: str = config.namespace
        self._http_clients = [self._http]
        """Every copy of this client shares the list, so that `close` closes them all."""

    def with_own_connections(self) -> Self:
        """Return a copy of this client that has a connection pool of its own.

        Each watch occupies a connection. In a shared pool, hundreds of watches would leave no
        connection for renewing the Lease.
        """
        client = copy.copy(self)
        client._http = httpx2.AsyncClient(**self._client_options)
        self._http_clients.append(client._http)
        return client

    def writing_only_while(self, holds_lease: Callable[[], bool]) -> Self:
        """Return a copy of this client that refuses to write while `holds_lease()` is false."""
        client = copy.copy(self)
        client._holds_lease = holds_lease
        return client

    def check_may_write(self) -> None:
        """Raise a Failure if another replica may have become the leader."""
        if self._holds_lease and not self._holds_lease():
            raise Failure(ErrorKind.UNAVAILABLE, "this replica no longer holds the Lease")

    async def time(self) -> float:
        """Return the time on the API server's clock, in whole seconds."""
        with _as_kube_error("GET /version"):
            response = await self._http.get("/version")
        try:
            return parsedate_to_datetime(response.headers.get("Date", "")).timestamp()
        except ValueError:
            raise KubeError(NO_RESPONSE, "GET /version") from None

    async def get(self, path: str, shape: type[T]) -> T | None:
        """Return the object at the path, decoded as `shape`, or None if it does not exist."""
        try:
            return await self.send("GET", path, shape)
        except KubeError as error:
            if error.status == HTTPStatus.NOT_FOUND:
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
        """Send one request, and return the reply decoded as `shape`. `seconds` is the timeout."""
        if method != "GET":
            self.check_may_write()
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        content = None if body is None else msgspec.json.encode(body)
        with _as_kube_error(f"{method} {path}"):
            response = await self._http.request(
                method,
                path,
                content=content,
                params=params,
                headers={"Content-Type": content_type},
                timeout=seconds,
            )
            response.raise_for_status()
            return msgspec.json.decode(response.content, type=shape)

    async def watch(self, path: str, params: Mapping[str, str]) -> AsyncIterator[bytes]:
        """Yield each event of one watch request as a line of JSON, until the request ends."""
        query = {
            **params,
            "watch": "1",
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(WATCH_SECONDS),
        }
        timeout = httpx2.Timeout(REQUEST_SECONDS, read=WATCH_SECONDS + REQUEST_SECONDS)
        with _as_kube_error(f"watching {path}"):
            async with self._http.stream("GET", path, params=query, timeout=timeout) as response:
                response.raise_for_status()
                # The stream is split as bytes. As text it would also be split at Unicode line
                # separators, which JSON allows inside a string.
                partial_line = b""
                async for chunk in response.aiter_bytes():
                    *lines, partial_line = (partial_line + chunk).split(b"\n")
                    for line in lines:
                        yield line

    async def close(self) -> None:
        """Close the connections of this client and of all its copies."""
        for http_client in self._http_clients:
            await http_client.aclose()


def _load_config(kubeconfig: Path | None) -> SingleConfig:
    """Return the cluster and the user of the current context."""
    contexts = KubeConfig.from_file(kubeconfig) if kubeconfig else KubeConfig.from_service_account()
    config = contexts.get()
    if config is None or config.user is None:
        raise ConfigError("no current context with a user")
    return config


def _client_options(config: SingleConfig, proxy: str | None) -> dict[str, Any]:
    timeout = httpx2.Timeout(REQUEST_SECONDS)
    options = client_adapter.ConnectionParams(timeout).httpx_params(config)
    return {**options, "trust_env": False, "proxy": proxy}


@contextmanager
def _as_kube_error(request: str) -> Iterator[None]:
    """Turn any failure of the described request into a KubeError."""
    try:
        yield
    except httpx2.HTTPStatusError as error:
        raise KubeError(error.response.status_code, request) from None
    except (httpx2.HTTPError, msgspec.DecodeError, ConfigError, OSError):
        raise KubeError(NO_RESPONSE, request) from None
