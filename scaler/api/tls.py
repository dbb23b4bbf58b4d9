"""Server credentials that follow their files, so that certificates rotate without a restart."""

import ssl
from pathlib import Path

import grpc
import structlog

from scaler.failure import Cause, Failure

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
        raise Failure(Cause.UNFIT, why) from None
    return grpc.dynamic_ssl_server_credentials(
        first,  # type: ignore[arg-type]  # The first load always finds a change.
        reload,  # type: ignore[arg-type]  # The stubs leave out None, which means "unchanged".
        require_client_authentication=client_ca is not None,
    )
