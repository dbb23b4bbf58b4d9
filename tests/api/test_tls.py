import math
import re

import grpc
import pytest
from cryptography import x509

from scaler.demo.certificates import CertificateAuthority
from scaler.demo.poll import poll_like_keda
from scaler.failure import Failure
from tests.simulation.stand_ins.service_bus import Entity


async def reaches(client, authority, pair=None):
    own = (pair.key.read_bytes(), pair.cert.read_bytes()) if pair else ()
    credentials = grpc.ssl_channel_credentials(authority.cert.read_bytes(), *own)
    async with grpc.aio.secure_channel(
        client.server.address, credentials, [("grpc.use_local_subchannel_pool", 1)]
    ) as channel:
        try:
            return (await poll_like_keda(channel, "ci", "workers", client.queue())).value == 1
        except grpc.aio.AioRpcError:
            return False


@pytest.fixture
def authorities(tmp_path, bus):
    bus.queues["orders"] = Entity(waiting=1)
    return CertificateAuthority(tmp_path / "ours"), CertificateAuthority(tmp_path / "other")


async def test_mutual_tls_admits_only_clients_with_a_certificate_from_its_authority(
    serve, authorities
):
    ours, other = authorities
    cert, key = ours.issue("server")
    async with serve(tls_cert=cert, tls_key=key, tls_client_ca=ours.cert) as client:
        pairs = (ours.issue("keda"), None, other.issue("stranger"))
        assert [await reaches(client, ours, pair) for pair in pairs] == [True, False, False]


async def test_the_end_of_a_callers_certificate_is_a_metric_even_once_its_calls_stop(
    serve, authorities, clock
):
    ours, _ = authorities
    (cert, key), own = ours.issue("server"), ours.issue("keda")
    end = x509.load_pem_x509_certificate(own.cert.read_bytes()).not_valid_after_utc.timestamp()

    async def metric():
        text = (await client.get("/metrics")).text
        return float(
            re.search(r"^\w+_client_certificate_end_timestamp_seconds (.+)", text, re.MULTILINE)[1]
        )

    async with serve(tls_cert=cert, tls_key=key, tls_client_ca=ours.cert) as client:
        assert math.isnan(await metric())
        assert await reaches(client, ours, own)
        await clock.advance(600)
        assert [await metric(), await metric()] == [end, end]


async def test_certificates_rotate_and_a_half_written_pair_is_not_used(serve, authorities):
    old, new = authorities
    (cert, key), renewed = old.issue("server"), new.issue("server")
    async with serve(tls_cert=cert, tls_key=key) as client:
        cert.write_bytes(renewed.cert.read_bytes())
        assert [await reaches(client, each) for each in (old, new)] == [True, False]
        key.write_bytes(renewed.key.read_bytes())
        assert [await reaches(client, each) for each in (old, new)] == [False, True]


async def test_a_key_that_does_not_fit_stops_the_start(serve, authorities):
    with pytest.raises(Failure, match="fits the certificate"):
        async with serve(
            tls_cert=authorities[0].issue("a").cert, tls_key=authorities[0].issue("b").key
        ):
            pass
