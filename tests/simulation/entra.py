"""An HTTPS server that stands in for Entra ID's token endpoint, to test workload identity.

The scaler sends its pod's federated token here and gets an access token. The stand-ins for Azure
Pipelines and Service Bus then ask this server whether an access token is valid for them.
"""

import secrets
import ssl

from aiohttp import web

from scaler.clock import Clock
from tests.simulation.stand_ins.stand_in import StandIn

_NOT_TRUSTED = {
    "error": "invalid_client",
    "error_description": "AADSTS700213: No matching federated identity record found.",
}


class Entra(StandIn):
    def __init__(self, clock: Clock, tls: ssl.SSLContext) -> None:
        super().__init__(clock, tls)
        self.trusted: set[tuple[str, str, str]] = set()
        """The combinations of tenant, client id and federated token that get an access token."""
        self._scope_by_authorization: dict[str, str] = {}

    @property
    def url(self) -> str:
        return f"https://127.0.0.1:{self.port}"

    def accepts(self, authorization: str, scope: str) -> bool:
        """Return whether an Authorization header holds a token that was issued for this scope."""
        return self._scope_by_authorization.get(authorization) == scope

    async def reply(self, request: web.BaseRequest) -> web.Response:
        form = await request.post()
        tenant = request.path.removesuffix("/oauth2/v2.0/token").strip("/")
        if (tenant, form.get("client_id"), form.get("client_assertion")) not in self.trusted:
            return web.json_response(_NOT_TRUSTED, status=401)

        token = f"entra-{secrets.token_hex(8)}"
        self._scope_by_authorization[f"Bearer {token}"] = str(form["scope"])
        return web.json_response(
            {"access_token": token, "expires_in": 3600, "token_type": "Bearer"}
        )
