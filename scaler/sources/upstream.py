"""This module holds what the requests to Azure Pipelines and to Service Bus have in common.

Both services throttle a caller that sends too much, and say with a Retry-After header how long to
wait. `Upstream` obeys that header, limits the size of replies, counts requests for the metrics and
turns the errors of HTTP libraries into a Failure that holds no secret.
"""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from email.utils import parsedate_to_datetime

from prometheus_client import CollectorRegistry, Counter

from scaler.clock import Clock
from scaler.failure import ErrorKind, Failure

_MAX_RETRY_AFTER_SECONDS = 300
"""Azure counts requests over five minutes. A longer wait is a mistake, and would stop all scaling."""


class RequestMetrics:
    """The Prometheus counters of the requests to Azure."""

    def __init__(self, registry: CollectorRegistry) -> None:
        self.requests = Counter(
            "keda_azure_scaler_upstream_requests",
            "Requests sent to Azure.",
            ("upstream",),
            registry=registry,
        )
        self.errors = Counter(
            "keda_azure_scaler_upstream_errors",
            "Requests to Azure that failed.",
            ("upstream", "cause"),
            registry=registry,
        )
        self.throttled = Counter(
            "keda_azure_scaler_upstream_throttled",
            "Replies in which Azure asked for fewer requests.",
            ("upstream",),
            registry=registry,
        )


class Upstream:
    """Tracks the requests that one credential makes to one Azure service.

    Azure throttles an identity and not a pool or a queue, so a Retry-After holds back all of them.
    """

    def __init__(self, service_name: str, clock: Clock, traffic: RequestMetrics) -> None:
        self._service_name = service_name
        self._metric_label = service_name.lower().replace(" ", "_")
        self._clock = clock
        self._traffic = traffic
        self._throttled_until = 0.0

    @property
    def throttled(self) -> bool:
        """Whether a Retry-After is still in force."""
        return self._clock.now() < self._throttled_until

    def check_not_throttled(self) -> None:
        if self.throttled:
            raise Failure(
                ErrorKind.THROTTLED,
                f"{self._service_name} is throttling; waiting for its Retry-After",
            )

    @contextmanager
    def request(self, *connection_errors: type[Exception]) -> Iterator[None]:
        """Wrap one request and the parsing of its reply. Raise Failure at once while throttled.

        Any of the `connection_errors` becomes a Failure. The library's own message is dropped,
        because it can hold a header of the request.
        """
        self.check_not_throttled()
        self._traffic.requests.labels(self._metric_label).inc()
        try:
            yield
        except Failure as failure:
            self._count_failure(failure)
            raise failure from None
        except connection_errors as error:
            connection_failure = Failure(
                ErrorKind.UNAVAILABLE,
                f"{self._service_name} cannot be read: {describe_connection_error(error)}",
            )
            self._count_failure(connection_failure)
            raise connection_failure from None

    def check_reply(self, status: int, retry_after: str | None) -> None:
        """Record a Retry-After, and raise Failure if the service is throttling or failing."""
        if retry_after:
            latest_allowed = self._clock.now() + _MAX_RETRY_AFTER_SECONDS
            retry_at = min(self._parse_retry_after(retry_after), latest_allowed)
            self._throttled_until = max(self._throttled_until, retry_at)
        if status in (429, 503):
            raise Failure(
                ErrorKind.THROTTLED, f"{self._service_name} is throttling (HTTP {status})"
            )
        # Azure also sends a Retry-After with good replies. `request` counts the two statuses above.
        if retry_after:
            self._traffic.throttled.labels(self._metric_label).inc()
        if status >= 500 or status == 408:
            raise Failure(ErrorKind.UNAVAILABLE, f"{self._service_name} is failing (HTTP {status})")

    def check_size(self, size: int, max_bytes: int) -> None:
        if size > max_bytes:
            raise Failure(
                ErrorKind.TOO_LARGE, f"{self._service_name} sent more than {max_bytes // 2**20} MiB"
            )

    def _count_failure(self, failure: Failure) -> None:
        self._traffic.errors.labels(self._metric_label, failure.kind.name.lower()).inc()
        if failure.kind is ErrorKind.THROTTLED:
            self._traffic.throttled.labels(self._metric_label).inc()

    def _parse_retry_after(self, header: str) -> float:
        """Return the time that a header of seconds or an HTTP date names, or 0 if it is neither."""
        is_seconds = header.replace(".", "", 1).isdecimal()
        if is_seconds:
            return self._clock.now() + float(header)
        try:
            return parsedate_to_datetime(header).timestamp()
        except ValueError:
            return 0


def describe_connection_error(error: BaseException) -> str:
    """Say why a connection failed, without repeating the message of any exception."""
    # Libraries wrap the error of the socket in several of their own, so follow the chain.
    cause = error
    while not isinstance(cause, ssl.SSLCertVerificationError):
        inner = cause.__cause__ or cause.__context__
        if inner is None:
            return f"the connection failed or was cut off ({type(cause).__name__})"
        cause = inner
    return (
        "its certificate is not trusted; SSL_CERT_FILE names the file of certificate authorities "
        "to trust"
    )
