"""This module makes the azure-devops SDK safe to call from the scaler.

The SDK blocks, writes a cache to disk, follows redirects, retries, reads replies of any size and
repeats their bodies in its errors. `SdkRunner` runs each call in a thread and turns all the rest
off. Import the SDK's classes from here, because the import itself needs a workaround.
"""

import asyncio
import os
import ssl
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeVar

import requests
from msrest.authentication import Authentication
from msrest.exceptions import ClientException, ClientRequestError

from scaler.failure import ErrorKind, Failure
from scaler.sources.job_requests import (
    REFUSAL_BYTES,
    REFUSAL_STATUSES,
    check_status,
    malformed_reply,
)
from scaler.sources.upstream import Upstream

# The SDK creates a cache folder when it is imported, which fails on a read-only root file system.
# So the SDK is pointed at a folder that exists, and is then told to keep its cache in memory.
os.environ["AZURE_DEVOPS_CACHE_DIR"] = os.sep
from azure.devops.client import OPTIONS_FILE_CACHE
from azure.devops.v7_1.task_agent import TaskAgent, TaskAgentClient

OPTIONS_FILE_CACHE.file_name = ""

__all__ = ["SdkRunner", "TaskAgent", "TaskAgentClient"]

_THREADS = 8

T = TypeVar("T")


class SdkRunner:
    """Holds the SDK's client for one organization, and runs calls to it."""

    def __init__(
        self, url: str, upstream: Upstream, timeout_seconds: float, max_reply_bytes: int
    ) -> None:
        self._upstream = upstream
        self._max_reply_bytes = max_reply_bytes
        # Each organization has its own threads, so that one that hangs does not hold up the others.
        self._threads = ThreadPoolExecutor(_THREADS, "azure-devops")
        self._authentication = _HeaderAuthentication()
        self.client = TaskAgentClient(url, self._authentication)

        config = self.client.config
        config.connection.timeout = timeout_seconds
        config.connection.verify = ssl.get_default_verify_paths().cafile or True
        config.redirect_policy.allow = False
        config.retry_policy.retries = 0
        config.retry_policy.policy.status_forcelist = []
        config.retry_policy.policy.respect_retry_after_header = False
        config.hooks.append(self._check_response)

    async def run(self, call: Callable[[], T], authorization: str, if_missing: T | None) -> T:
        """Run a function that uses `client` in a thread, and return its result or raise Failure.

        If Azure answers HTTP 404, the result is `if_missing`. If that is None, a 404 is a Failure.
        """
        self._authentication.header = authorization
        with self._upstream.request(ClientRequestError, requests.RequestException):
            try:
                return await asyncio.get_running_loop().run_in_executor(self._threads, call)
            except _NotFound:
                if if_missing is None:
                    raise Failure(ErrorKind.NOT_FOUND, "the agent or its pool is gone") from None
                return if_missing
            except ClientRequestError:
                # This subclass of ClientException is a connection error, which `request` reports.
                raise
            except (ClientException, ValueError, TypeError, AttributeError):
                raise malformed_reply() from None

    def close(self) -> None:
        self._threads.shutdown(wait=False)

    def _check_response(self, response: requests.Response, **_: object) -> None:
        """Raise for a bad reply before the SDK does, because the SDK's errors repeat the body."""
        status = response.status_code
        headers = response.headers
        try:
            self._upstream.check_reply(status, headers.get("Retry-After"))
            # The SDK first asks for the organization's routes with OPTIONS. A 404 for that request
            # means that the organization is missing, which `check_status` reports.
            if status == 404 and response.request.method != "OPTIONS":
                raise _NotFound
            check_status(status, headers.get("Content-Type", ""), _refusal_body(response))
            self._upstream.check_size(int(headers.get("Content-Length", 0)), self._max_reply_bytes)
        except Exception:
            response.close()
            raise
        response.raw = _SizeLimitedStream(response.raw, self._upstream, self._max_reply_bytes)


def _refusal_body(response: requests.Response) -> bytes:
    """Return the start of the body if the reply is a refusal. One that is cut off still counts."""
    body = b""
    if response.status_code in REFUSAL_STATUSES:
        with suppress(requests.RequestException):
            for chunk in response.iter_content(REFUSAL_BYTES):
                body += chunk
                if len(body) >= REFUSAL_BYTES:
                    break
    return body


class _NotFound(Exception):
    """Azure answered HTTP 404 for a pool or an agent."""


class _HeaderAuthentication(Authentication):
    """Sends `header` as the Authorization header. It is set before each call, as tokens expire."""

    header = ""

    def signed_session(self, session: requests.Session | None = None) -> requests.Session:
        session = session or requests.Session()
        session.auth = self._add_header
        return session

    def _add_header(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = self.header
        return request


class _SizeLimitedStream:
    """Wraps the stream of a reply, and raises Failure once it has given more than `max_bytes`.

    Checking Content-Length is not enough, because a reply may be compressed or lack that header.
    """

    def __init__(self, raw: Any, upstream: Upstream, max_bytes: int) -> None:
        self._raw = raw
        self._upstream = upstream
        self._max_bytes = max_bytes

    def __getattr__(self, name: str) -> Any:
        return getattr(self._raw, name)

    def stream(self, *args: object, **kwargs: object) -> Iterator[bytes]:
        size = 0
        for chunk in self._raw.stream(*args, **kwargs):
            size += len(chunk)
            self._upstream.check_size(size, self._max_bytes)
            yield chunk
