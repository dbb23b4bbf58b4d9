"""This module turns a Service Bus credential into what HTTP and AMQP requests need.

The credential is a shared access key, a ready-made shared access signature or an Entra identity.
Message counts are read over HTTP, which needs an Authorization header. Sessions are listed over
AMQP, where the SDK asks for a token.
"""

import base64
import hmac
from functools import lru_cache
from urllib.parse import quote_plus, urlencode

from azure.core.credentials import AccessToken

from scaler.clock import Clock
from scaler.config.access import EntraIdentity, Secret, SharedKey
from scaler.sources.identity import EntraTokens

_ENTRA_SCOPE = "https://servicebus.azure.net/.default"
_SIGNATURE_LIFETIME_SECONDS = 3600
_SIGNATURE_REUSE_SECONDS = 300


class BusCredential:
    def __init__(self, credential: SharedKey | Secret | EntraIdentity, clock: Clock) -> None:
        self._clock = clock
        self._sign_cached = lru_cache(maxsize=1024)(_sign)

        # The SDK reads `token_type`. If that is the type of a signature, the SDK passes the entity's
        # address to `get_token` in place of a scope.
        self._credential: SharedKey | Secret | EntraTokens
        if isinstance(credential, EntraIdentity):
            self._credential = EntraTokens(credential, _ENTRA_SCOPE, clock)
            self.token_type = b"jwt"
        else:
            self._credential = credential
            self.token_type = b"servicebus.windows.net:sastoken"

    async def header(self, url: str) -> str:
        """Return the Authorization header for a request to `url`."""
        match self._credential:
            case EntraTokens() as tokens:
                return await tokens.header()
            case Secret(signature):
                return signature
            case SharedKey() as key:
                # The signature is for this URL and not for the whole namespace, because a key that
                # belongs to one queue or topic is not valid for the namespace.
                return self._sign_cached(key, url, self._expiry())

    async def get_token(self, *scopes: str, **_: object) -> AccessToken:
        """Return a token for the SDK's AMQP client.

        The expiry need not be the token's real one. The SDK uses it only to renew the token on a
        long-lived connection, and the scaler's connections are short.
        """
        header = await self.header(scopes[0])
        return AccessToken(header.removeprefix("Bearer "), self._expiry())

    async def close(self) -> None:
        if isinstance(self._credential, EntraTokens):
            await self._credential.close()

    def _expiry(self) -> int:
        """Return when a new signature expires.

        The time is rounded down so that signatures can be cached. For example, all requests from
        10:00:00 to 10:04:59 use a signature that expires at 11:00.
        """
        now = int(self._clock.now())
        period_start = now - now % _SIGNATURE_REUSE_SECONDS
        return period_start + _SIGNATURE_LIFETIME_SECONDS


def _sign(key: SharedKey, url: str, expiry: int) -> str:
    """Return a shared access signature for `url`."""
    text_to_sign = f"{quote_plus(url)}\n{expiry}".encode()
    digest = hmac.digest(key.key.value.encode(), text_to_sign, "sha256")
    fields = {"sr": url, "sig": base64.b64encode(digest), "se": expiry, "skn": key.name}
    return f"SharedAccessSignature {urlencode(fields)}"
