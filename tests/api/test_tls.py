"""Tests TLS on the gRPC port, over which KEDA sends the credentials of its triggers.

With a client CA, the scaler must admit only callers with a certificate from that CA. Certificates
expire, so the scaler must also pick up renewed files without a restart.
"""

import math
import re

import grpc
import pytest
from cryptography import x509

from scaler.demo.certificates import CertificateAuthority
from scaler.demo.poll import poll_like_keda
from scaler.failure import Failure
from tests.simulation.stand_ins.service_bus import Entity

WAITING_MESSAGES = 1


@pytest.fixture(autouse=True)
def orders_queue(bus):
    bus.queues["orders"] = Entity(waiting=WAITING_MESSAGES)


@pytest.fixture
def ca(tmp_path):
    return CertificateAuthority(tmp_path / "ours")


@pytest.fixture
def other_ca(tmp_path):
    return CertificateAuthority(tmp_path / "other")


async def can_poll(client, trusted_ca, client_pair=None):
    """Return whether a caller gets the right metric over a new TLS connection."""
    credentials = grpc.ssl_channel_credentials(
        root_certificates=trusted_ca.cert.read_bytes(),
        private_key=client_pair.key.read_bytes() if client_pair else None,
        certificate_chain=client_pair.cert.read_bytes() if client_pair else None,
    )
    # Without this option, gRPC could reuse the connection of an earlier call.
    options = [("grpc.use_local_subchannel_pool", 1)]
    async with grpc.aio.secure_channel(client.server.address, credentials, options) as channel:
        try:
            answer = await poll_like_keda(channel, "ci", "workers", client.queue())
        except grpc.aio.AioRpcError:
            return False
    return answer.value == WAITING_MESSAGES


async def client_certificate_expiry_metric(client):
    reply = await client.get("/metrics")
    pattern = r"^\w+_client_certificate_end_timestamp_seconds (.+)"
    return float(re.search(pattern, reply.text, re.MULTILINE)[1])


async def test_mutual_tls_admits_only_clients_with_a_certificate_from_its_ca(serve, ca, other_ca):
    cert, key = ca.issue("server")

    async with serve(tls_cert=cert, tls_key=key, tls_client_ca=ca.cert) as client:
        assert await can_poll(client, ca, client_pair=ca.issue("keda"))
        assert not await can_poll(client, ca, client_pair=None)
        assert not await can_poll(client, ca, client_pair=other_ca.issue("stranger"))


async def test_the_expiry_of_a_callers_certificate_stays_a_metric_after_its_calls_stop(
    serve, ca, clock
):
    cert, key = ca.issue("server")
    keda_pair = ca.issue("keda")
    keda_certificate = x509.load_pem_x509_certificate(keda_pair.cert.read_bytes())
    expires_at = keda_certificate.not_valid_after_utc.timestamp()

    async with serve(tls_cert=cert, tls_key=key, tls_client_ca=ca.cert) as client:
        assert math.isnan(await client_certificate_expiry_metric(client))
        assert await can_poll(client, ca, keda_pair)

        await clock.advance(600)

        # The second scrape shows that a scrape does not reset the metric.
        assert await client_certificate_expiry_metric(client) == expires_at
        assert await client_certificate_expiry_metric(client) == expires_at


async def test_a_renewed_certificate_is_used_only_once_its_key_is_written_too(serve, ca, other_ca):
    cert, key = ca.issue("server")
    renewed = other_ca.issue("server")

    async with serve(tls_cert=cert, tls_key=key) as client:
        cert.write_bytes(renewed.cert.read_bytes())
        assert await can_poll(client, ca)
        assert not await can_poll(client, other_ca)

        key.write_bytes(renewed.key.read_bytes())
        assert not await can_poll(client, ca)
        assert await can_poll(client, other_ca)


async def test_the_scaler_does_not_start_with_the_key_of_another_certificate(serve, ca):
    cert = ca.issue("a").cert
    wrong_key = ca.issue("b").key

    with pytest.raises(Failure, match="fits the certificate"):
        async with serve(tls_cert=cert, tls_key=wrong_key):
            pass
