"""What the requests to both Azure services share: throttling, size limits and counting."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime

from prometheus_client import CollectorRegistry, Counter

from scaler.clock import Clock
from scaler.failure import ErrorKind, Failure

LONGEST_RETRY_AFTER_SECONDS = 300
"""Azure counts requests over five minutes. A longer wait is a mistake, and would stop all scaling."""


class Traffic:
    def __init__(self, registry: CollectorRegistry) -> None:
        def counter(name: str, meaning: str, *labels: str) -> Counter:
            name = f"keda_azure_scaler_upstream_{name}"
            return Counter(name, meaning, ("upstream", *labels), registry=registry)

        self.requests = counter("requests", "Requests sent to Azure.")
        self.errors = counter("errors", "Requests to Azure that failed.", "cause")
        self.throttled = counter("throttled", "Replies in which Azure asked for fewer requests.")


class Upstream:
    """One credential's line to one service. Azure throttles by identity, not by pool or queue."""

    def __init__(self, name: str, clock: Clock, traffic: Traffic) -> None:
        self.name = name
        self._label = name.lower().replace(" ", "_")
        self._clock = clock
        self._traffic = traffic
        self._not_before = 0.0

    @property
    def throttled(self) -> bool:
        return self._clock.now() < self._not_before

    def check_not_throttled(self) -> None:
        if self.throttled:
            raise Failure(
                ErrorKind.THROTTLED, f"{self.name} is throttling; waiting for its Retry-After"
            )

    @contextmanager
    def exchange(self, *transport_errors: type[Exception]) -> Iterator[None]:
        """Wrap a request and its parsing. A library's message can hold a header, so none is kept."""
        self.check_not_throttled()
        self._traffic.requests.labels(self._label).inc()
        expected: tuple[type[Exception], ...] = (Failure, *transport_errors)
        try:
            yield
        except expected as error:
            failure = (
                error
                if isinstance(error, Failure)
                else Failure(
                    ErrorKind.UNAVAILABLE, f"{self.name} cannot be read: {why_unreachable(error)}"
                )
            )
            self._traffic.errors.labels(self._label, failure.kind.name.lower()).inc()
            if failure.kind is ErrorKind.THROTTLED:
                self._traffic.throttled.labels(self._label).inc()
            raise failure from None

    def replied(self, status: int, retry_after: str | None) -> None:
        """Note a `Retry-After`, which comes on good replies too, and raise for an overload."""
        if retry_after:
            latest = self._clock.now() + LONGEST_RETRY_AFTER_SECONDS
            self._not_before = max(self._not_before, min(latest, self._moment(retry_after)))
        if status in (429, 503):
            raise Failure(ErrorKind.THROTTLED, f"{self.name} is throttling (HTTP {status})")
        if retry_after:
            self._traffic.throttled.labels(self._label).inc()
        if status >= 500 or status == 408:
            raise Failure(ErrorKind.UNAVAILABLE, f"{self.name} is failing (HTTP {status})")

    def check_size(self, size: int, limit: int) -> None:
        if size > limit:
            raise Failure(ErrorKind.TOO_LARGE, f"{self.name} sent more than {limit // 2**20} MiB")

    def _moment(self, retry_after: str) -> float:
        if retry_after.replace(".", "", 1).isdecimal():
            return self._clock.now() + float(retry_after)
        with suppress(ValueError):
            return parsedate_to_datetime(retry_after).timestamp()
        return 0


def why_unreachable(error: BaseException) -> str:
    root = error
    while not isinstance(root, ssl.SSLCertVerificationError) and (
        inner := root.__cause__ or root.__context__
    ):
        root = inner
    if isinstance(root, ssl.SSLCertVerificationError):
        return "its certificate is not trusted; SSL_CERT_FILE names the authorities to trust"
    return f"the connection failed or was cut off ({type(root).__name__})"
