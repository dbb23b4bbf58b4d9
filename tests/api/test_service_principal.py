"""Tests connections that sign in as a service principal, with the real azure-identity library.

The stand-in for Entra ID repeats the whole request in a refusal, and `Client.error` checks every
error message for secrets.
"""

import json
from datetime import UTC, datetime
from functools import cache
from typing import NamedTuple

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import (
    BestAvailableEncryption,
    Encoding,
    NoEncryption,
    PrivateFormat,
    pkcs12,
)

from scaler.config.file import parse_config
from tests.simulation.entra import Application, Entra
from tests.simulation.stand_ins.service_bus import Entity
from tests.simulation.stand_ins.stand_in import Fault
from tests.support.client import assert_no_secret
from tests.support.trust import AUTHORITY

BUILDS = {"connectionRef": "builds", "poolName": "builds"}
ORDERS = {"connectionRef": "orders", "queueName": "orders", "messageCount": "1"}
WAITING_BUILDS = 1
SESSIONS = {"a": 3, "b": 2}
WAITING_MESSAGES = 5
SECRET = b"client-secret-1"
NO_PASSWORD = NoEncryption()
PASSWORD = BestAvailableEncryption(b"password")


class KeyPair(NamedTuple):
    key: rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey
    certificate: x509.Certificate

    def key_pem(self, encryption=NO_PASSWORD):
        return self.key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, encryption)

    def certificate_pem(self):
        return self.certificate.public_bytes(Encoding.PEM)

    def pem(self):
        return self.key_pem() + self.certificate_pem()

    def pkcs12(self, encryption=NO_PASSWORD):
        return pkcs12.serialize_key_and_certificates(
            None, self.key, self.certificate, None, encryption
        )


@cache
def key_pair(name="first"):
    """Return a self-signed certificate. Its key is an RSA key, unless the name is "elliptic"."""
    if name == "elliptic":
        key = ec.generate_private_key(ec.SECP256R1())
    else:
        key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
    subject = x509.Name.from_rfc4514_string(f"CN={name}")
    builder = x509.CertificateBuilder(
        issuer_name=subject,
        subject_name=subject,
        public_key=key.public_key(),
        serial_number=1,
        not_valid_before=datetime(2020, 1, 1, tzinfo=UTC),
        not_valid_after=datetime(2120, 1, 1, tzinfo=UTC),
    )
    return KeyPair(key, builder.sign(key, hashes.SHA256()))


@pytest.fixture
def application(entra):
    registered = Application({SECRET.decode()}, [key_pair().certificate])
    entra.applications["tenant", "app"] = registered
    return registered


@pytest.fixture
def credential_file(tmp_path):
    return tmp_path / "credential"


@pytest.fixture
def serve_with(serve, application, credential_file, bus, pipelines, pool, monkeypatch):
    """Provide a function that runs a scaler whose two connections share a service principal."""
    # The cluster has no workload identity.
    monkeypatch.delenv("AZURE_FEDERATED_TOKEN_FILE")
    monkeypatch.delenv("AZURE_TENANT_ID")
    pool.queue()
    bus.queues["orders"] = Entity(sessions=SESSIONS)

    def serving(file_key, content, **ids):
        credential_file.write_bytes(content)
        principal = {"tenantId": "tenant", "clientId": "app", file_key: str(credential_file)}
        common = {"servicePrincipal": principal | ids, "namespaces": ["ci"]}
        connections = {
            "builds": common | {"organizationURL": pipelines.url},
            "orders": common | {"serviceBusNamespace": bus.host},
        }
        return serve(config=parse_config({"connections": connections}))

    return serving


async def errors_of_both_services(client, log):
    """Return the error that both services give, after checking all that it appears in for secrets."""
    code, message = await client.error(BUILDS)
    assert await client.error(ORDERS) == (code, message)

    status = await client.get("/status")
    metrics = await client.get("/metrics")
    shown = json.dumps([message, status.json(), metrics.text, log()])
    assert message in status.text
    assert message in json.dumps(log())
    assert_no_secret(shown)
    # Every signed assertion starts with "eyJ", and the lines of a PEM key are the key itself.
    assert "eyJ" not in shown
    for line in key_pair().key_pem().decode().splitlines():
        assert line not in shown
    return code, message


def as_saved_on_windows(content):
    return b"\xef\xbb\xbf" + content.replace(b"\n", b"\r\n")


WORKING_FILES = {
    "secret": ("clientSecretFile", lambda: SECRET),
    "secret from Windows": ("clientSecretFile", lambda: as_saved_on_windows(SECRET + b"\n")),
    "PEM": ("certificateFile", lambda: key_pair().pem()),
    "PEM with the key last": (
        "certificateFile",
        lambda: key_pair().certificate_pem() + key_pair().key_pem(),
    ),
    "PEM from Windows": ("certificateFile", lambda: as_saved_on_windows(key_pair().pem())),
    "PKCS #12": ("certificateFile", lambda: key_pair().pkcs12()),
}


@pytest.mark.parametrize(("file_key", "content"), WORKING_FILES.values(), ids=WORKING_FILES)
async def test_a_service_principal_reads_both_services_with_one_token_for_each(
    serve_with, clock, entra, file_key, content
):
    async with serve_with(file_key, content()) as client:
        for _ in range(2):
            assert await client.metric(BUILDS) == WAITING_BUILDS
            assert await client.metric(ORDERS) == WAITING_MESSAGES
            await clock.advance(1)

    assert list(entra.requests) == ["POST /tenant/oauth2/v2.0/token"] * 2


@pytest.mark.parametrize("kind", ["secret", "PEM"])
async def test_a_service_principal_counts_sessions(serve_with, amqp, kind):
    file_key, content = WORKING_FILES[kind]

    async with serve_with(file_key, content()) as client:
        jobs = await client.metric(ORDERS | {"sessionCount": "1"})

    assert jobs == len(SESSIONS)
    assert amqp.pages_served == 1


async def test_a_changed_secret_is_used_without_a_restart(
    serve_with, application, credential_file, clock, log
):
    async with serve_with("clientSecretFile", SECRET) as client:
        assert await client.metric(BUILDS) == WAITING_BUILDS
        assert await client.metric(ORDERS) == WAITING_MESSAGES

        # Entra ID does not know the new secret yet, so a refusal proves that it was sent.
        credential_file.write_text("client-secret-2")
        await clock.advance(1)
        _, message = await errors_of_both_services(client, log)
        assert "(AADSTS7000215): the client secret is wrong" in message

        application.client_secrets = {"client-secret-2"}
        await clock.advance(1)
        assert await client.metric(BUILDS) == WAITING_BUILDS
        assert await client.metric(ORDERS) == WAITING_MESSAGES


@pytest.mark.slow
async def test_a_changed_certificate_is_used_without_a_restart(
    serve_with, application, credential_file, clock, log
):
    async with serve_with("certificateFile", key_pair().pem()) as client:
        assert await client.metric(BUILDS) == WAITING_BUILDS
        assert await client.metric(ORDERS) == WAITING_MESSAGES

        credential_file.write_bytes(key_pair("second").pem())
        await clock.advance(1)
        _, message = await errors_of_both_services(client, log)
        assert "(AADSTS700027): the certificate is not valid" in message

        application.certificates = [key_pair("second").certificate]
        await clock.advance(1)
        assert await client.metric(BUILDS) == WAITING_BUILDS
        assert await client.metric(ORDERS) == WAITING_MESSAGES


UNUSABLE_CERTIFICATES = {
    "empty": lambda: b"",
    "a client secret": lambda: SECRET,
    "no certificate": lambda: key_pair().key_pem(),
    "no key": lambda: key_pair().certificate_pem(),
    "damaged key": lambda: key_pair().pem().replace(b"\nMII", b"\n!II", 1),
    "PEM that is cut off": lambda: key_pair().pem()[:-100],
    "PKCS #12 that is cut off": lambda: key_pair().pkcs12()[:-100],
    "PEM with a password": lambda: key_pair().key_pem(PASSWORD) + key_pair().certificate_pem(),
    "PKCS #12 with a password": lambda: key_pair().pkcs12(PASSWORD),
    "not RSA": lambda: key_pair("elliptic").pem(),
}


@pytest.mark.slow
@pytest.mark.parametrize("content", UNUSABLE_CERTIFICATES.values(), ids=UNUSABLE_CERTIFICATES)
async def test_an_unusable_certificate_is_explained_and_can_be_replaced(
    serve_with, credential_file, clock, log, content
):
    async with serve_with("certificateFile", content()) as client:
        _, message = await errors_of_both_services(client, log)
        assert "must hold a certificate and its RSA private key" in message

        credential_file.write_bytes(key_pair().pem())
        await clock.advance(1)
        assert await client.metric(BUILDS) == WAITING_BUILDS


async def test_a_key_in_the_secrets_file_is_not_sent(serve_with, entra, log):
    async with serve_with("clientSecretFile", key_pair().pem()) as client:
        _, message = await errors_of_both_services(client, log)

    assert "its clientSecretFile is empty, or contains characters" in message
    assert entra.request_count == 0


@pytest.mark.parametrize("wrong_id", [{"clientId": "other"}, {"tenantId": "other"}])
async def test_an_unknown_application_leads_to_the_two_ids(serve_with, log, wrong_id):
    async with serve_with("clientSecretFile", SECRET, **wrong_id) as client:
        code, message = await errors_of_both_services(client, log)

    assert code == "UNAUTHENTICATED"
    assert "(AADSTS700016)" in message
    assert "check the client id and the tenant id" in message


def json_fault(status, content):
    return Fault(status, json.dumps(content).encode(), {"Content-Type": "application/json"})


def refusal(error_code):
    description = f"{error_code}: {SECRET.decode()}"
    return json_fault(401, {"error": "invalid_client", "error_description": description})


REPLIES_WITH_THE_SECRET = {
    "expired secret": (refusal("AADSTS7000222"), "has expired; put a new one"),
    "unknown tenant": (refusal("AADSTS90002"), "check the tenant id"),
    "disabled": (refusal("AADSTS7000112"), "the application is disabled"),
    "other code": (refusal("AADSTS50000"), "(AADSTS50000): check its tenantId"),
    "outage": (json_fault(503, {"error": SECRET.decode()}), "Entra ID is failing (HTTP 503)"),
    "not JSON": (Fault(400, SECRET, {"Content-Type": "application/json"}), "no token"),
    "text": (Fault(200, SECRET, {"Content-Type": "text/plain"}), "Entra ID"),
    "no token": (json_fault(200, {"expires_in": 3600, "echo": SECRET.decode()}), "no token"),
    "bad expiry": (json_fault(200, {"expires_in": SECRET.decode()}), "no token"),
}


@pytest.mark.parametrize(
    ("fault", "expected"), REPLIES_WITH_THE_SECRET.values(), ids=REPLIES_WITH_THE_SECRET
)
async def test_a_reply_that_repeats_the_secret_is_explained_without_it(
    serve_with, entra, log, fault, expected
):
    entra.fault = fault

    async with serve_with("clientSecretFile", SECRET) as client:
        _, message = await errors_of_both_services(client, log)

    assert expected in message


async def test_the_secret_does_not_follow_a_redirect(serve_with, entra, clock):
    tls = AUTHORITY.issue("other").server_context()

    async with serve_with("clientSecretFile", SECRET) as client, Entra(clock, tls) as other_server:
        entra.fault = Fault(307, headers={"Location": other_server.url})
        await client.error(BUILDS)

    assert entra.request_count > 0
    assert other_server.request_count == 0


@pytest.mark.parametrize("pool_is_known", [False, True], ids=["through the SDK", "through httpx"])
async def test_an_identity_outside_the_organization_is_told_to_join_it(
    serve_with, pipelines, clock, pool_is_known
):
    azure_message = "TF401444: Please sign-in at least once as somebody in a web browser."

    async with serve_with("clientSecretFile", SECRET) as client:
        if pool_is_known:
            await client.metric(BUILDS)
            await clock.advance(1)
        pipelines.fault = json_fault(401, {"message": azure_message})
        code, message = await client.error(BUILDS)

    assert code == "UNAUTHENTICATED"
    assert "(TF401444); add the identity to the organization" in message
    assert "somebody" not in message
