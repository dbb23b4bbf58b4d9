"""`check --live`: asks Azure whether a trigger's pool or entity exists, and has a placeholder agent."""

import os
from collections.abc import Container, Sequence

from prometheus_client import CollectorRegistry

from scaler.cli.findings import Checked, Finding, warning
from scaler.clock import Clock
from scaler.config.access import PipelinesAccess, Secret
from scaler.config.credentials import Grant
from scaler.config.file import Config
from scaler.config.trigger import Trigger
from scaler.control.reader import Reader, TriggerId
from scaler.failure import Failure
from scaler.plan.backlog import PoolId
from scaler.plan.fleet import Key
from scaler.sources.azure import Azure
from scaler.sources.clients import Network
from scaler.sources.shared import Freshness
from scaler.sources.upstream import Traffic

# Fixed names: a manifest must not choose which of the user's variables is sent somewhere.
VARIABLES = {
    "personalAccessToken": "AZP_TOKEN",
    "organizationURL": "AZP_URL",
    "connection": "SERVICEBUS_CONNECTION",
}


async def check_live(checked: Sequence[Checked], config: Config) -> list[Finding]:
    clock = Clock()
    given = {
        name: Secret(os.environ[variable])
        for name, variable in VARIABLES.items()
        if os.environ.get(variable)
    }

    async def grant(_: TriggerId) -> Grant:
        return Grant(given)

    network = Network(clock, Traffic(CollectorRegistry()))
    reader = Reader(clock, config, Azure(clock, Freshness(60, 60, 0), network, None), grant)
    findings = []
    try:
        for entry in checked:
            if why := _not_checked(entry.trigger, given, config):
                findings.append(warning(entry.where, f"not checked live: {why}"))
            else:
                findings += await _check(entry, reader, network)
    finally:
        await reader.azure.close()
    return findings


def _not_checked(trigger: Trigger, given: Container[str], config: Config) -> str | None:
    if trigger.connection:
        is_known = trigger.connection in config.connections
        return None if is_known else "give the config file that has its connectionRef"
    parameter = "connection" if trigger.source.rule.workers else "personalAccessToken"
    return None if parameter in given else f"set {VARIABLES[parameter]}"


async def _check(checked: Checked, reader: Reader, network: Network) -> list[Finding]:
    where, scaled, trigger = checked
    whose = TriggerId(Key(scaled.namespace or "", scaled.name), frozenset())
    try:
        backlog, access = await reader.read(whose, trigger), await reader.access(whose, trigger)
        if isinstance(backlog.id, PoolId) and isinstance(access, PipelinesAccess):
            pools = network.pools(access)
            try:
                found = await pools.has_placeholder(backlog.id.number, trigger.source.rule.matcher)
            finally:
                await pools.close()
            why = "no offline placeholder agent matches, so at zero Jobs builds fail, not wait"
            return [] if found else [Finding(where, why)]
    except Failure as failure:
        return [Finding(where, failure.message)]
    return [warning(where, note) for note in backlog.notes]
