"""The server's certificate, which rotates without a restart, and the callers', which do not."""

import math
import ssl
from collections.abc import Iterable
from pathlib import Path

import grpc
import structlog
from cryptography import x509
from prometheus_client import CollectorRegistry, Gauge

from scaler.clock import Clock
from scaler.failure import ErrorKind, Failure
from scaler.recent import Recent

log = structlog.get_logger()


def rotating_credentials(cert: Path, key: Path, client_ca: Path | None) -> grpc.ServerCredentials:
    loaded: tuple[bytes, bytes, bytes | None] | None = None

    def load() -> grpc.ServerCertificateConfiguration | None:
        nonlocal loaded
        content = (
            key.read_bytes(),
            cert.read_bytes(),
            client_ca.read_bytes() if client_ca else None,
        )
        if content == loaded:
            return None
        # The files may be caught halfway through a change, which gRPC would not survive well.
        check = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        check.load_cert_chain(cert, key, password="")
        if client_ca:
            check.load_verify_locations(client_ca)
        loaded = content
        return grpc.ssl_server_certificate_configuration([content[:2]], content[2])

    def reload() -> grpc.ServerCertificateConfiguration | None:
        """gRPC calls this for each new connection, off the event loop."""
        try:
            return load()
        except OSError as error:
            log.warning("keeping the old certificate", why=str(error))
            return None

    try:
        first = load()
    except OSError as error:
        why = f"the TLS files must be readable PEM, with a key that fits the certificate: {error}"
        raise Failure(ErrorKind.UNFIT, why) from None
    return grpc.dynamic_ssl_server_credentials(
        first,  # type: ignore[arg-type]  # The first load always finds a change.
        reload,  # type: ignore[arg-type]  # The stubs leave out None, which means "unchanged".
        require_client_authentication=client_ca is not None,
    )


class ClientCertificates:
    """When the certificates that callers present will end. KEDA keeps one past its end, even if renewed."""

    def __init__(self, clock: Clock, registry: CollectorRegistry) -> None:
        self._ends: Recent[bytes, float] = Recent(clock)
        self._earliest = math.nan
        Gauge(
            "keda_azure_scaler_client_certificate_end_timestamp_seconds",
            "The earliest end among the certificates of recent callers.",
            registry=registry,
        ).set_function(self._end)

    def note(self, certificates: Iterable[bytes]) -> None:
        for pem in certificates:
            self._ends.use(pem, _end_of)

    def _end(self) -> float:
        """Once a certificate has ended its calls stop, and the last value says why."""
        self._earliest = min(self._ends, default=self._earliest)
        self._ends.sweep()
        return self._earliest


def _end_of(pem: bytes) -> float:
    return x509.load_pem_x509_certificate(pem).not_valid_after_utc.timestamp()
