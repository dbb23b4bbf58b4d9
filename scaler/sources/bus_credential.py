"""One Service Bus credential, as HTTP and AMQP each want it."""

import base64
import hmac
from functools import lru_cache
from urllib.parse import quote_plus, urlencode

from azure.core.credentials import AccessToken

from scaler.clock import Clock
from scaler.config.access import Identity, Secret, SharedKey
from scaler.sources.identity import Tokens

_SCOPE = "https://servicebus.azure.net/.default"
_SIGNATURE_SECONDS = 3600
_REUSE_SECONDS = 300


class BusCredential:
    def __init__(self, given: SharedKey | Secret | Identity, clock: Clock) -> None:
        self._clock = clock
        self._given = Tokens(given, _SCOPE, clock) if isinstance(given, Identity) else given
        self._signature = lru_cache(maxsize=1024)(_signature)
        self.token_type = (
            b"jwt" if isinstance(given, Identity) else b"servicebus.windows.net:sastoken"
        )
        """With that of a signature, the SDK passes the entity's address to `get_token`."""

    async def header(self, url: str) -> str:
        """A key signs for the URL itself, as an entity's own key is not valid for its namespace."""
        match self._given:
            case Tokens() as tokens:
                return await tokens.header()
            case Secret(signature):
                return signature
            case SharedKey() as key:
                return self._signature(key, url, self._expiry())

    async def get_token(self, *scopes: str, **_: object) -> AccessToken:
        """For the SDK, which needs the expiry only to renew a token on a long connection."""
        return AccessToken((await self.header(scopes[0])).removeprefix("Bearer "), self._expiry())

    async def close(self) -> None:
        if isinstance(self._given, Tokens):
            await self._given.close()

    def _expiry(self) -> int:
        return int(self._clock.now()) // _REUSE_SECONDS * _REUSE_SECONDS + _SIGNATURE_SECONDS


def _signature(key: SharedKey, url: str, expiry: int) -> str:
    signed = f"{quote_plus(url)}\n{expiry}".encode()
    digest = base64.b64encode(hmac.digest(key.key.value.encode(), signed, "sha256"))
    parts = {"sr": url, "sig": digest, "se": expiry, "skn": key.name}
    return f"SharedAccessSignature {urlencode(parts)}"
