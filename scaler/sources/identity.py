"""Entra tokens for a workload identity.

Only the workload identity credential is used: the default chain would call the cloud's metadata
address, and could act as the node.
"""

import re

from azure.core.credentials import AccessToken
from azure.core.exceptions import AzureError, ClientAuthenticationError
from azure.identity.aio import WorkloadIdentityCredential

from scaler.clock import Clock
from scaler.config.access import Identity
from scaler.failure import ErrorKind, Failure

_RENEW_SECONDS = 300


class Tokens:
    def __init__(self, identity: Identity, scope: str, clock: Clock) -> None:
        self._clock = clock
        self._token = AccessToken("", 0)
        self._scope = scope
        try:
            self._credential = WorkloadIdentityCredential(
                client_id=identity.client_id,
                tenant_id=identity.tenant_id,
                authority=identity.authority,
                retry_total=0,
            )
        except ValueError:
            raise Failure(
                ErrorKind.UNFIT,
                "workload identity needs a client id, a tenant id and AZURE_FEDERATED_TOKEN_FILE in "
                "the scaler's pod; set the chart's workloadIdentity.enabled",
            ) from None

    async def header(self) -> str:
        if self._token.expires_on - self._clock.now() < _RENEW_SECONDS:
            self._token = await self._fetch()
        return f"Bearer {self._token.token}"

    async def _fetch(self) -> AccessToken:
        try:
            return await self._credential.get_token(self._scope)
        except ClientAuthenticationError as error:
            status = error.status_code or 400
            if status == 429 or status >= 500:
                raise Failure(
                    ErrorKind.UNAVAILABLE, f"Entra ID is failing (HTTP {status})"
                ) from None
            code = re.search(r"AADSTS\d+", str(error))
            raise Failure(
                ErrorKind.UNAUTHENTICATED,
                f"Entra ID refused the workload identity{f' ({code[0]})' if code else ''}; its "
                "federated credential must name the scaler's service account",
            ) from None
        except (AzureError, OSError) as error:
            raise Failure(
                ErrorKind.UNAVAILABLE, f"no token from Entra ID ({type(error).__name__})"
            ) from None

    async def close(self) -> None:
        await self._credential.close()
