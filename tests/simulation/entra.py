"""A stand-in for Entra ID's token endpoint, which trades a federated token for an access token."""

import secrets
import ssl

from aiohttp import web

from scaler.clock import Clock
from tests.simulation.stand_ins.stand_in import StandIn


class Entra(StandIn):
    def __init__(self, clock: Clock, tls: ssl.SSLContext) -> None:
        super().__init__(clock, tls)
        self.trusted: set[tuple[str, str, str]] = set()
        """Tenant, client and federated token."""
        self._scopes: dict[str, str] = {}

    @property
    def url(self) -> str:
        return f"https://127.0.0.1:{self.port}"

    def accepts(self, authorization: str, scope: str) -> bool:
        return self._scopes.get(authorization) == scope

    async def reply(self, request: web.BaseRequest) -> web.Response:
        form = await request.post()
        tenant = request.path.removesuffix("/oauth2/v2.0/token").strip("/")
        if (tenant, form.get("client_id"), form.get("client_assertion")) not in self.trusted:
            why = "AADSTS700213: No matching federated identity record found."
            return web.json_response(
                {"error": "invalid_client", "error_description": why}, status=401
            )
        token = f"entra-{secrets.token_hex(8)}"
        self._scopes[f"Bearer {token}"] = str(form["scope"])
        return web.json_response(
            {"access_token": token, "expires_in": 3600, "token_type": "Bearer"}
        )
