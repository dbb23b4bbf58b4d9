"""A throwaway certificate authority for servers on this machine.

The scaler talks to Service Bus only over HTTPS, so the stand-in needs a certificate that the scaler
trusts. The demo creates a certificate authority in a temporary folder and trusts it for one run.
The authority's private key is never written to disk.
"""

import ipaddress
import secrets
import ssl
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

_PEM = serialization.Encoding.PEM
_MAY_SIGN_CERTIFICATES = x509.KeyUsage(
    digital_signature=False,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    key_cert_sign=True,
    crl_sign=True,
    encipher_only=False,
    decipher_only=False,
)
_LOOPBACK_NAMES = x509.SubjectAlternativeName(
    [x509.DNSName("localhost"), x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]
)


class CertificateFiles(NamedTuple):
    """The PEM files of a certificate and of its private key."""

    cert: Path
    key: Path

    def server_context(self) -> ssl.SSLContext:
        """Return the TLS settings for a server that presents this certificate."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.cert, self.key)
        return context


class CertificateAuthority:
    """Issues certificates into a folder. A client trusts them by trusting the file `cert`."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = f"stand-in authority {secrets.token_hex(4)}"
        self.cert = folder / "ca.crt"
        self.cert.write_bytes(self._sign(self._name, self._key, _MAY_SIGN_CERTIFICATES))

    def issue(self, name: str) -> CertificateFiles:
        """Write a certificate for localhost and 127.0.0.1, which a client can present as well."""
        key = ec.generate_private_key(ec.SECP256R1())
        key_pem = key.private_bytes(
            _PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        files = CertificateFiles(self._folder / f"{name}.crt", self._folder / f"{name}.key")
        files.cert.write_bytes(self._sign(name, key, _LOOPBACK_NAMES))
        files.key.write_bytes(key_pem)
        return files

    def _sign(
        self, name: str, key: ec.EllipticCurvePrivateKey, extension: x509.ExtensionType
    ) -> bytes:
        """Return a certificate for the key in PEM, valid for 30 days, with one more extension."""
        now = datetime.now(UTC)
        is_self_signed = key is self._key
        subject_key_id = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
        issuer_key_id = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        builder = (
            x509.CertificateBuilder()
            .subject_name(x509.Name.from_rfc4514_string(f"CN={name}"))
            .issuer_name(x509.Name.from_rfc4514_string(f"CN={self._name}"))
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - timedelta(hours=1))
            .not_valid_after(now + timedelta(days=30))
            .add_extension(x509.BasicConstraints(is_self_signed, path_length=None), critical=True)
            .add_extension(extension, critical=is_self_signed)
            .add_extension(subject_key_id, critical=False)
            .add_extension(issuer_key_id, critical=False)
        )
        return builder.sign(self._key, hashes.SHA256()).public_bytes(_PEM)
