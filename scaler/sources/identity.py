"""This module gets access tokens from Entra ID for a workload identity.

Only the SDK's workload identity credential is used. The SDK's default chain of credentials would
also call the cloud's metadata address, and could then act with the identity of the node.
"""

import re

from azure.core.credentials import AccessToken
from azure.core.exceptions import AzureError, ClientAuthenticationError
from azure.identity.aio import WorkloadIdentityCredential

from scaler.clock import Clock
from scaler.config.access import Identity
from scaler.failure import ErrorKind, Failure

_RENEW_BEFORE_EXPIRY_SECONDS = 300


class EntraTokens:
    """Keeps a token for one identity and scope, and renews it shortly before it expires."""

    def __init__(self, identity: Identity, scope: str, clock: Clock) -> None:
        self._clock = clock
        self._token = AccessToken("", expires_on=0)
        self._scope = scope
        try:
            self._credential = WorkloadIdentityCredential(
                client_id=identity.client_id,
                tenant_id=identity.tenant_id,
                authority=identity.login_host,
                retry_total=0,
            )
        except ValueError:
            raise Failure(
                ErrorKind.MISCONFIGURED,
                "workload identity needs a client id, a tenant id and AZURE_FEDERATED_TOKEN_FILE in "
                "the scaler's pod; set the chart's workloadIdentity.enabled",
            ) from None

    async def header(self) -> str:
        """Return the value of an Authorization header."""
        if self._token.expires_on - self._clock.now() < _RENEW_BEFORE_EXPIRY_SECONDS:
            self._token = await self._fetch_token()
        return f"Bearer {self._token.token}"

    async def close(self) -> None:
        await self._credential.close()

    async def _fetch_token(self) -> AccessToken:
        try:
            return await self._credential.get_token(self._scope)
        except ClientAuthenticationError as error:
            raise _failure_from(error) from None
        except (AzureError, OSError) as error:
            raise Failure(
                ErrorKind.UNAVAILABLE, f"no token from Entra ID ({type(error).__name__})"
            ) from None


def _failure_from(error: ClientAuthenticationError) -> Failure:
    """Tell an outage from a refusal, because the SDK raises the same error for both."""
    status = error.status_code or 400
    if status == 429 or status >= 500:
        return Failure(ErrorKind.UNAVAILABLE, f"Entra ID is failing (HTTP {status})")

    # The SDK's message repeats Entra ID's reply, so only the error code is passed on.
    error_code = re.search(r"AADSTS\d+", str(error))
    detail = f" ({error_code[0]})" if error_code else ""
    return Failure(
        ErrorKind.UNAUTHENTICATED,
        f"Entra ID refused the workload identity{detail}; its federated credential must name the "
        "scaler's service account",
    )
