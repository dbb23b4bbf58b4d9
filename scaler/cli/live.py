"""`check --live`: asks Azure whether a trigger's pool or entity exists, and has a placeholder agent."""

import os
from collections.abc import Sequence

from prometheus_client import CollectorRegistry

from scaler.cli.findings import Checked, Finding, warning
from scaler.clock import Clock
from scaler.config.access import Secret
from scaler.config.credentials import Grant
from scaler.config.file import Config
from scaler.config.pipelines_trigger import PipelinesSource
from scaler.control.calls import Call
from scaler.control.reader import Reader
from scaler.failure import Failure
from scaler.plan.fleet import Key
from scaler.plan.work import Messages
from scaler.sources.azure import Azure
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
    azure = Azure(clock, Freshness(60, 60, 0), Traffic(CollectorRegistry()), lambda _: False)
    reader = Reader(clock, config, azure)
    try:
        return [finding for entry in checked for finding in await _check(entry, reader, config)]
    finally:
        await azure.close()


async def _check(checked: Checked, reader: Reader, config: Config) -> list[Finding]:
    where, scaled, trigger = checked
    given = {
        name: Secret(os.environ[variable])
        for name, variable in VARIABLES.items()
        if os.environ.get(variable)
    }
    parameter = (
        "personalAccessToken" if isinstance(trigger.source, PipelinesSource) else "connection"
    )
    if trigger.connection and trigger.connection not in config.connections:
        return [warning(where, "not checked live: give the config file that has its connectionRef")]
    if not trigger.connection and parameter not in given:
        return [warning(where, f"not checked live: set {VARIABLES[parameter]}")]

    async def grant(_: Call) -> Grant:
        return Grant(given)

    call = Call(Key(scaled.namespace or "", scaled.name), {}, frozenset(), trigger)
    try:
        work = (await reader.read(call, grant)).value
        if isinstance(work, Messages):
            return [warning(where, note) for note in work.notes]
        pools, source = await reader.pools(call, grant), trigger.source
        if isinstance(source, PipelinesSource) and not await pools.has_placeholder(
            work.id.number, source.rule.matcher
        ):
            why = "no offline placeholder agent matches, so at zero Jobs builds fail, not wait"
            return [Finding(where, why)]
    except Failure as failure:
        return [Finding(where, failure.message)]
    return []
