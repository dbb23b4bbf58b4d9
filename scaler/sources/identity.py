"""This module gets access tokens from Entra ID, and explains why Entra ID gave none.

Each kind of identity uses exactly one credential of the SDK. The SDK's default chain of credentials
would also call the cloud's metadata address, and could then act with the identity of the node.
The SDK's messages repeat the replies of Entra ID and the output of the Azure CLI, which can hold a
secret. Only the error code is taken from them.
"""

import re
import shutil

from azure.core.credentials import AccessToken
from azure.core.credentials_async import AsyncTokenCredential
from azure.core.exceptions import AzureError, ClientAuthenticationError
from azure.identity.aio import (
    AzureCliCredential,
    CertificateCredential,
    ClientSecretCredential,
    WorkloadIdentityCredential,
)
from cryptography.exceptions import UnsupportedAlgorithm

from scaler.clock import Clock
from scaler.config.access import AzureCliLogin, EntraIdentity, Identity, Secret, ServicePrincipal
from scaler.failure import ErrorKind, Failure

_RENEW_BEFORE_EXPIRY_SECONDS = 300
_AZURE_CLI_SECONDS = 30
_ERROR_CODE = re.compile(r"AADSTS[0-9]{1,9}")
_ADVICE_BY_ERROR_CODE = {
    "AADSTS90002": "the tenant does not exist; check the tenant id",
    "AADSTS700016": "the tenant has no such application; check the client id and the tenant id",
    "AADSTS700027": (
        "the certificate is not valid for the application; check that it has been uploaded to the "
        "application and has not expired"
    ),
    "AADSTS7000112": "the application is disabled; enable it in Entra ID",
    "AADSTS7000215": (
        "the client secret is wrong; clientSecretFile must hold the secret's value, and not its id"
    ),
    "AADSTS7000222": "the client secret has expired; put a new one in clientSecretFile",
}
# The SDK does not validate a successful reply, so a malformed one causes one of these errors.
_MALFORMED_REPLY_ERRORS = (AttributeError, KeyError, TypeError, ValueError)


class EntraTokens:
    """Keeps a token for one identity and scope, and renews it shortly before it expires.

    A service principal includes its secret. When the secret's file changes, the trigger therefore
    gets a new client with a new instance of this class.
    """

    def __init__(self, identity: EntraIdentity, scope: str, clock: Clock) -> None:
        self._identity = identity
        self._clock = clock
        self._token = AccessToken("", expires_on=0)
        self._scope = scope
        # Loading a private key is slow, so a failure is kept instead of being found at every poll.
        self._credential: AsyncTokenCredential | Failure
        try:
            self._credential = _sdk_credential(identity)
        except Failure as failure:
            self._credential = failure.copy()

    async def header(self) -> str:
        """Return the value of an Authorization header."""
        if self._token.expires_on - self._clock.now() < _RENEW_BEFORE_EXPIRY_SECONDS:
            self._token = await self._fetch_token()
        return f"Bearer {self._token.token}"

    async def close(self) -> None:
        if not isinstance(self._credential, Failure):
            await self._credential.close()

    async def _fetch_token(self) -> AccessToken:
        if isinstance(self._credential, Failure):
            raise self._credential.copy()
        try:
            return await self._credential.get_token(self._scope)
        except ClientAuthenticationError as error:
            if isinstance(self._identity, AzureCliLogin):
                raise _azure_cli_failure(error) from None
            raise _entra_failure(error, self._identity) from None
        except (AzureError, OSError, *_MALFORMED_REPLY_ERRORS) as error:
            raise Failure(
                ErrorKind.UNAVAILABLE, f"no token from Entra ID ({type(error).__name__})"
            ) from None


def _sdk_credential(identity: EntraIdentity) -> AsyncTokenCredential:
    match identity:
        case Identity():
            return _workload_identity_credential(identity)
        case ServicePrincipal():
            return _service_principal_credential(identity)
        case AzureCliLogin():
            return AzureCliCredential(process_timeout=_AZURE_CLI_SECONDS)


def _workload_identity_credential(identity: Identity) -> AsyncTokenCredential:
    try:
        return WorkloadIdentityCredential(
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


def _service_principal_credential(principal: ServicePrincipal) -> AsyncTokenCredential:
    secret = principal.secret
    if isinstance(secret, Secret):
        return ClientSecretCredential(
            principal.tenant_id, principal.client_id, secret.value, retry_total=0
        )
    try:
        return CertificateCredential(
            principal.tenant_id, principal.client_id, certificate_data=secret.data, retry_total=0
        )
    # A PEM key that needs a password causes a TypeError.
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise Failure(
            ErrorKind.MISCONFIGURED,
            "connectionRef: its certificateFile cannot be used; it must hold a certificate and its "
            "RSA private key, as PEM or PKCS #12, without a password",
        ) from None


def _entra_failure(
    error: ClientAuthenticationError, identity: Identity | ServicePrincipal
) -> Failure:
    """Tell an outage from a refusal, because the SDK raises the same error for both."""
    status = error.status_code or 400
    if status == 429 or status >= 500:
        return Failure(ErrorKind.UNAVAILABLE, f"Entra ID is failing (HTTP {status})")

    if isinstance(identity, Identity):
        name = "workload identity"
        general_advice = "its federated credential must name the scaler's service account"
    else:
        name = "service principal"
        general_advice = "check its tenantId, its clientId and its secret or certificate"

    code = _error_code(error)
    detail = f" ({code})" if code else ""
    advice = _ADVICE_BY_ERROR_CODE.get(code, general_advice)
    return Failure(ErrorKind.UNAUTHENTICATED, f"Entra ID refused the {name}{detail}: {advice}")


def _azure_cli_failure(error: ClientAuthenticationError) -> Failure:
    """Say why `az` gave no token. Only `history` and `check --live` run it, without AZP_TOKEN."""
    if shutil.which("az") is None:
        return Failure(
            ErrorKind.UNAUTHENTICATED,
            "the Azure CLI (az) is not installed; install it and run `az login`, or set AZP_TOKEN",
        )
    code = _error_code(error)
    if code:
        return Failure(
            ErrorKind.UNAUTHENTICATED,
            f"Entra ID refused the Azure CLI's login ({code}); run `az login` again, or set "
            "AZP_TOKEN",
        )
    if "az login" in str(error):
        return Failure(
            ErrorKind.UNAUTHENTICATED,
            "the Azure CLI is not logged in; run `az login`, or set AZP_TOKEN",
        )
    # The cause may be a short outage of the network, which must not end `history --follow`.
    return Failure(
        ErrorKind.UNAVAILABLE,
        "the Azure CLI gave no token; run `az account get-access-token --output none` to see why, "
        "or set AZP_TOKEN",
    )


def _error_code(error: ClientAuthenticationError) -> str:
    """Return Entra ID's error code, such as AADSTS700016, or "" if the error has none."""
    match = _ERROR_CODE.search(str(error))
    return match[0] if match else ""
