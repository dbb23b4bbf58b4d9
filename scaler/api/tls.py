"""Keeps TLS on the gRPC port working while certificates are renewed.

The server reads its own certificate again for each new connection, so it needs no restart. KEDA does
not do the same: it keeps using its client certificate even after that has expired. So a metric shows
when the callers' certificates expire, and an alert can ask for a restart of KEDA in time.
"""

import math
import ssl
from collections.abc import Iterable
from pathlib import Path

import grpc
import structlog
from cryptography import x509
from prometheus_client import CollectorRegistry, Gauge

from scaler.clock import Clock
from scaler.expiring_cache import ExpiringCache
from scaler.failure import ErrorKind, Failure

log = structlog.get_logger()


def rotating_credentials(cert: Path, key: Path, client_ca: Path | None) -> grpc.ServerCredentials:
    """Return credentials that follow the files. With `client_ca`, callers need a certificate."""
    last_loaded: tuple[bytes, bytes, bytes | None] | None = None

    def load_if_changed() -> grpc.ServerCertificateConfiguration | None:
        nonlocal last_loaded
        key_pem = key.read_bytes()
        cert_pem = cert.read_bytes()
        client_ca_pem = client_ca.read_bytes() if client_ca else None
        if (key_pem, cert_pem, client_ca_pem) == last_loaded:
            return None

        # The files may be caught halfway through a change. gRPC handles bad files poorly, so
        # Python's ssl checks them first, and raises an OSError.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(cert, key, password="")
        if client_ca:
            context.load_verify_locations(client_ca)
        last_loaded = (key_pem, cert_pem, client_ca_pem)
        return grpc.ssl_server_certificate_configuration([(key_pem, cert_pem)], client_ca_pem)

    def reload() -> grpc.ServerCertificateConfiguration | None:
        """gRPC calls this for each new connection, off the event loop."""
        try:
            return load_if_changed()
        except OSError as error:
            log.warning("keeping the old certificate", why=str(error))
            return None

    try:
        first = load_if_changed()
    except OSError as error:
        message = (
            f"the TLS files must be readable PEM, with a key that fits the certificate: {error}"
        )
        raise Failure(ErrorKind.MISCONFIGURED, message) from None
    return grpc.dynamic_ssl_server_credentials(
        first,  # type: ignore[arg-type]  # The first load always finds a change.
        reload,  # type: ignore[arg-type]  # The stubs leave out None, which means "unchanged".
        require_client_authentication=client_ca is not None,
    )


class ClientCertificates:
    """Exports the earliest expiry among the certificates of recent callers."""

    def __init__(self, clock: Clock, metrics: CollectorRegistry) -> None:
        self._expiry_times: ExpiringCache[bytes, float] = ExpiringCache(clock)
        self._earliest = math.nan
        gauge = Gauge(
            "keda_azure_scaler_client_certificate_end_timestamp_seconds",
            "The earliest end among the certificates of recent callers.",
            registry=metrics,
        )
        gauge.set_function(self._earliest_expiry)

    def note(self, certificates: Iterable[bytes]) -> None:
        for pem in certificates:
            self._expiry_times.get_or_create(pem, _expiry_of)

    def _earliest_expiry(self) -> float:
        # Once a certificate has expired, its calls stop. The metric keeps its value, to show why.
        self._earliest = min(self._expiry_times, default=self._earliest)
        self._expiry_times.remove_unused()
        return self._earliest


def _expiry_of(pem: bytes) -> float:
    return x509.load_pem_x509_certificate(pem).not_valid_after_utc.timestamp()
