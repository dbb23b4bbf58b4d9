"""An HTTPS server that stands in for Entra ID's token endpoint, to test identities.

The scaler sends a federated token, a client secret or an assertion that it has signed with a
certificate's key, and gets an access token. The stand-ins for Azure Pipelines and Service Bus then
ask this server whether an access token is valid for them.
"""

import base64
import secrets
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field

from aiohttp import web
from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from scaler.clock import Clock
from tests.simulation.stand_ins.stand_in import StandIn


@dataclass
class Application:
    """A registered application, with what its service principal may sign in with."""

    client_secrets: set[str] = field(default_factory=set)
    certificates: list[x509.Certificate] = field(default_factory=list)


class Entra(StandIn):
    def __init__(self, clock: Clock, tls: ssl.SSLContext) -> None:
        super().__init__(clock, tls)
        self.trusted: set[tuple[str, str, str]] = set()
        """The combinations of tenant, client id and federated token that get an access token."""
        self.applications: dict[tuple[str, str], Application] = {}
        """The applications that use secrets or certificates, by tenant and client id."""
        self._scope_by_authorization: dict[str, str] = {}

    @property
    def url(self) -> str:
        return f"https://127.0.0.1:{self.port}"

    def accepts(self, authorization: str, scope: str) -> bool:
        """Return whether an Authorization header holds a token that was issued for this scope."""
        return self._scope_by_authorization.get(authorization) == scope

    def issue(self, scope: str) -> str:
        """Return a new access token for the scope."""
        token = f"entra-{secrets.token_hex(8)}"
        self._scope_by_authorization[f"Bearer {token}"] = scope
        return token

    async def reply(self, request: web.BaseRequest) -> web.Response:
        form = {key: str(value) for key, value in (await request.post()).items()}
        tenant = request.path.removesuffix("/oauth2/v2.0/token").strip("/")
        error_code = self._error_code(tenant, form)
        if error_code:
            # A refusal repeats the whole request, so that a test fails if the scaler shows it.
            refusal = {"error": "invalid_client", "error_description": f"{error_code}: {form}"}
            return web.json_response(refusal, status=401)

        token = self.issue(form["scope"])
        return web.json_response(
            {"access_token": token, "expires_in": 3600, "token_type": "Bearer"}
        )

    def _error_code(self, tenant: str, form: Mapping[str, str]) -> str | None:
        """Return the code with which Entra ID refuses the request, or None if it is accepted."""
        application = self.applications.get((tenant, form["client_id"]))
        if "client_secret" in form:
            if application is None:
                return "AADSTS700016"
            return None if form["client_secret"] in application.client_secrets else "AADSTS7000215"

        assertion = form["client_assertion"]
        if application is None:
            is_trusted = (tenant, form["client_id"], assertion) in self.trusted
            return None if is_trusted else "AADSTS700213"
        is_signed = any(_has_signed(entry, assertion) for entry in application.certificates)
        return None if is_signed else "AADSTS700027"


def _has_signed(certificate: x509.Certificate, assertion: str) -> bool:
    """Return whether the certificate's key has signed a JSON Web Token, with the algorithm PS256."""
    content, _, signature = assertion.rpartition(".")
    key = certificate.public_key()
    assert isinstance(key, rsa.RSAPublicKey)
    scheme = padding.PSS(padding.MGF1(hashes.SHA256()), padding.PSS.DIGEST_LENGTH)
    try:
        key.verify(base64.urlsafe_b64decode(signature), content.encode(), scheme, hashes.SHA256())
    except InvalidSignature:
        return False
    return True
