"""This module implements `check --live`, which asks Azure what the files cannot show.

It reads each trigger's pool or queue with the server's own code, which proves that the source exists
and that the credential works. For a pool it also looks for a placeholder. Without such an offline
agent, Azure fails a build when no agent is registered, and does not let the build wait for one.
"""

import os
from collections.abc import Callable, Mapping, Sequence
from difflib import get_close_matches
from typing import TypeAlias

from prometheus_client import CollectorRegistry

from matchers import Capability, Matcher, Mode
from scaler.clock import Clock
from scaler.config.access import AzureCliLogin, PipelinesAccess, Secret
from scaler.config.credentials import (
    AuthenticationValues,
    access_from_authentication,
    credential_parameter,
)
from scaler.config.file import Config
from scaler.config.pipelines_trigger import PipelinesSource
from scaler.control.reader import Reader, TriggerId
from scaler.failure import Failure
from scaler.manifests.findings import Finding, ParsedTrigger
from scaler.manifests.objects import child, text_at
from scaler.plan.reading import PoolId
from scaler.plan.scaled_job import Key
from scaler.sources.azure import Azure
from scaler.sources.clients import AzureClients
from scaler.sources.identity import EntraTokens
from scaler.sources.pools import ENTRA_SCOPE, Pools
from scaler.sources.shared import Freshness
from scaler.sources.upstream import RequestMetrics
from scaler.text import counted, listed, quoted

# The names are fixed, because a manifest must not choose which of the user's variables is sent out.
_VARIABLE_BY_PARAMETER = {
    "personalAccessToken": "AZP_TOKEN",
    "organizationURL": "AZP_URL",
    "connection": "SERVICEBUS_CONNECTION",
}
_MAX_LISTED_CAPABILITIES = 10

_Agents: TypeAlias = Mapping[str, Mapping[str, str] | None]
"""A pool's agents by name, each with its capabilities, or with None if it is online or disabled."""


async def check_live(parsed_triggers: Sequence[ParsedTrigger], config: Config) -> list[Finding]:
    """Read the source of each trigger, and return what was confirmed and what went wrong."""
    credentials = AuthenticationValues(_parameters_from_environment(), use_azure_cli=True)

    async def grant(_: TriggerId) -> AuthenticationValues:
        """Give every trigger the environment's credentials, in place of a TriggerAuthentication."""
        return credentials

    clock = Clock()
    network = AzureClients(clock, RequestMetrics(CollectorRegistry()))
    azure = Azure(
        clock, Freshness(refresh_seconds=60, retry_seconds=60, max_stale_seconds=0), network, None
    )
    reader = Reader(clock, config, azure, grant)

    azure_cli = _AzureCli(clock)
    # Triggers share these clients, because each new one would run `az` again.
    pools_by_access: dict[PipelinesAccess, Pools] = {}

    def pools_for(access: PipelinesAccess) -> Pools:
        if access not in pools_by_access:
            pools_by_access[access] = network.pools(access)
        return pools_by_access[access]

    findings = []
    try:
        for parsed in parsed_triggers:
            reason = await _reason_to_skip(parsed, credentials, config, azure_cli)
            if reason:
                findings.append(Finding.warning(parsed.where, f"not checked live: {reason}"))
                continue
            try:
                findings += await _check_source(parsed, reader, pools_for)
            except Failure as failure:
                findings.append(Finding.error(parsed.where, failure.message))
    finally:
        await azure.close()
        for pools in pools_by_access.values():
            await pools.close()
    return findings


class _AzureCli:
    """Finds out whether the Azure CLI has a login. It runs `az` once, and only when asked."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._was_asked = False
        self._problem: str | None = None

    async def problem(self) -> str | None:
        """Return why the Azure CLI gives no token, or None if it gives one."""
        if not self._was_asked:
            self._was_asked = True
            tokens = EntraTokens(AzureCliLogin(), ENTRA_SCOPE, self._clock)
            try:
                await tokens.header()
            except Failure as failure:
                self._problem = failure.message
            finally:
                await tokens.close()
        return self._problem


def _parameters_from_environment() -> dict[str, Secret]:
    parameters = {}
    for parameter, variable in _VARIABLE_BY_PARAMETER.items():
        value = os.environ.get(variable, "").strip()
        if value:
            parameters[parameter] = Secret(value)
    return parameters


async def _reason_to_skip(
    parsed: ParsedTrigger, credentials: AuthenticationValues, config: Config, azure_cli: _AzureCli
) -> str | None:
    """Return why Azure cannot be asked about the trigger, or None if Azure can be asked."""
    trigger = parsed.trigger
    if parsed.templated_keys:
        return "the trigger holds a template variable"
    if trigger.connection:
        if trigger.connection not in config.connections:
            return "give the config file that has its connectionRef"
        return None
    parameter = credential_parameter(trigger.source)
    if parameter in credentials.parameters:
        return None
    if not isinstance(trigger.source, PipelinesSource):
        return f"set {_VARIABLE_BY_PARAMETER[parameter]}"

    # The user did not ask for the Azure CLI's login, so it is no error if that cannot be used.
    if trigger.source.url is None and "organizationURL" not in credentials.parameters:
        return "set AZP_URL"
    try:
        access_from_authentication(trigger.source, credentials, config.allowed_hosts)
    except Failure as failure:
        return failure.message
    return await azure_cli.problem()


async def _check_source(
    parsed: ParsedTrigger, reader: Reader, pools_for: Callable[[PipelinesAccess], Pools]
) -> list[Finding]:
    """Read the trigger's pool or queue. Raise a Failure if the source cannot be read."""
    owner_key = Key(parsed.owner.namespace or "", parsed.owner.name)
    trigger_id = TriggerId(owner_key, frozenset())
    reading = await reader.read(trigger_id, parsed.trigger)
    accesses = await reader.accesses(trigger_id, parsed.trigger)
    access = accesses[0]
    waiting = sum(items.count for items in reading.waiting)
    warnings = [Finding.warning(parsed.where, note) for note in reading.notes]

    if not isinstance(reading.id, PoolId) or not isinstance(access, PipelinesAccess):
        message = f"Service Bus can be read, and counts {waiting}"
        return [Finding.ok(parsed.where, message), *warnings]

    matcher = parsed.trigger.source.settings.matcher
    agents = await pools_for(access).capabilities(reading.id.number, matcher.has)

    if matcher.mode is Mode.PARENT:
        agent_finding = _check_parent(parsed.where, matcher.parent, agents)
    else:
        agent_finding = _check_placeholder(parsed, agents)
    builds = counted(waiting, "waiting build")
    message = f"the pool {quoted(reading.name)} can be read, and has {builds}"
    return [Finding.ok(parsed.where, message), *warnings, agent_finding]


def _check_parent(where: str, parent: str, agents: _Agents) -> Finding:
    if parent in agents:
        return Finding.ok(where, f"its parent {quoted(parent)} is registered")
    similar_names = get_close_matches(parent, list(agents), n=1)
    hint = f"; did you mean {quoted(similar_names[0])}?" if similar_names else ""
    return Finding.error(where, f"parent: the pool has no agent {quoted(parent)}{hint}")


def _check_placeholder(parsed: ParsedTrigger, agents: _Agents) -> Finding:
    """Return a finding that says whether the trigger has a placeholder, needs none, or lacks one."""
    where = parsed.where
    settings = parsed.trigger.source.settings
    missing_by_agent = {
        name: _missing_capabilities(settings.matcher, capabilities)
        for name, capabilities in agents.items()
        if capabilities is not None
    }
    closest_agent = min(
        missing_by_agent, key=lambda name: (len(missing_by_agent[name]), name), default=None
    )

    if closest_agent is not None and not missing_by_agent[closest_agent]:
        return Finding.ok(where, f"the offline agent {quoted(closest_agent)} is its placeholder")
    if settings.manage_agents and parsed.owner.is_scaled_job:
        message = (
            "manageAgents will add its placeholder if the token allows it, which was not tested"
        )
        return Finding.ok(where, message)
    if _never_scales_to_zero(parsed):
        return Finding.ok(where, "it needs no placeholder, as it never scales to zero")

    if closest_agent:
        missing = listed(missing_by_agent[closest_agent], _MAX_LISTED_CAPABILITIES)
        detail = f"the closest, {quoted(closest_agent)}, lacks {missing}"
    else:
        detail = "no agent is offline"
    advice = "register one, or set manageAgents" if parsed.owner.is_scaled_job else "register one"
    return Finding.error(
        where,
        "no offline placeholder agent matches, so at zero Jobs builds fail instead of waiting: "
        f"{detail}; {advice}",
    )


def _missing_capabilities(matcher: Matcher, agent_capabilities: Mapping[str, str]) -> list[str]:
    """Return the entries of the trigger's `demands` and `capabilities` that an agent does not have."""
    missing = []
    for required in sorted(matcher.demands | matcher.capabilities):
        value = agent_capabilities.get(required.name)
        if value is None or not Capability(required.name, value).covers(required):
            missing.append(str(required))
    return missing


def _never_scales_to_zero(parsed: ParsedTrigger) -> bool:
    settings = parsed.trigger.scaled_job_settings
    always_has_warm_jobs = settings.warm_jobs > 0 and all(
        window.jobs for window in settings.schedule
    )
    if always_has_warm_jobs:
        return True
    # While there is no work, KEDA uses idleReplicaCount in place of minReplicaCount.
    spec = child(parsed.owner.node, "spec")
    fewest_replicas = text_at(spec, "idleReplicaCount") or text_at(spec, "minReplicaCount")
    return fewest_replicas.isdecimal() and int(fewest_replicas) > 0
