"""`check --live`: asks Azure whether a trigger's pool or entity exists, and has a placeholder agent."""

import os
from collections.abc import Container, Mapping, Sequence
from difflib import get_close_matches

from prometheus_client import CollectorRegistry

from matchers import Capability, Mode
from scaler.clock import Clock
from scaler.config.access import PipelinesAccess, Secret
from scaler.config.credentials import Grant, credential_parameter
from scaler.config.file import Config
from scaler.config.trigger import Trigger
from scaler.control.reader import Reader, TriggerId
from scaler.failure import Failure
from scaler.manifests.findings import Checked, Finding, verified, warning
from scaler.manifests.objects import child, text_at
from scaler.plan.reading import PoolId
from scaler.plan.scaled_job import Key
from scaler.sources.azure import Azure
from scaler.sources.clients import Network
from scaler.sources.shared import Freshness
from scaler.sources.upstream import Traffic
from scaler.text import counted, listed, quoted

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
            if entry.unjudged:
                findings.append(
                    warning(entry.where, "not checked live: it has a value to be filled in")
                )
            elif why := _not_checked(entry.trigger, given, config):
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
    parameter = credential_parameter(trigger.source)
    return None if parameter in given else f"set {VARIABLES[parameter]}"


async def _check(checked: Checked, reader: Reader, network: Network) -> list[Finding]:
    where, scaled, trigger = checked.where, checked.scaled, checked.trigger
    whose = TriggerId(Key(scaled.namespace or "", scaled.name), frozenset())
    try:
        backlog = await reader.read(whose, trigger)
        access = (await reader.accesses(whose, trigger))[0]
        waiting = sum(items.count for items in backlog.waiting)
        found = [warning(where, note) for note in backlog.notes]
        if not isinstance(backlog.id, PoolId) or not isinstance(access, PipelinesAccess):
            return [verified(where, f"Service Bus can be read, and counts {waiting}"), *found]
        pools, matcher = network.pools(access), trigger.source.settings.matcher
        try:
            agents = await pools.capabilities(backlog.id.number, matcher.has)
        finally:
            await pools.close()
    except Failure as failure:
        return [Finding(where, failure.message)]
    read = (
        f"the pool {quoted(backlog.name)} can be read, and has {counted(waiting, 'waiting build')}"
    )
    return [verified(where, read), *found, _placeholder(checked, agents)]


def _placeholder(checked: Checked, agents: Mapping[str, Mapping[str, str] | None]) -> Finding:
    where, scaled, trigger = checked.where, checked.scaled, checked.trigger
    rule = trigger.source.settings
    matcher = rule.matcher
    if matcher.mode is Mode.PARENT:
        if matcher.parent in agents:
            return verified(where, f"its parent {quoted(matcher.parent)} is registered")
        meant = get_close_matches(matcher.parent, list(agents), n=1)
        hint = f"; did you mean {quoted(meant[0])}?" if meant else ""
        return Finding(where, f"parent: the pool has no agent {quoted(matcher.parent)}{hint}")
    entries = sorted(matcher.demands | matcher.capabilities)
    lacks = {
        name: [
            str(entry)
            for entry in entries
            if entry.name not in has or not Capability(entry.name, has[entry.name]).covers(entry)
        ]
        for name, has in agents.items()
        if has is not None
    }
    closest = min(lacks, key=lambda name: (len(lacks[name]), name), default=None)
    if closest is not None and not lacks[closest]:
        return verified(where, f"the offline agent {quoted(closest)} is its placeholder")
    if rule.manage_agents and scaled.is_job:
        return verified(
            where, "manageAgents will add its placeholder, if the token may; that was not tried"
        )
    if _stays_above_zero(checked):
        return verified(where, "it needs no placeholder, as it never scales to zero")
    why = (
        f"the closest, {quoted(closest)}, lacks {listed(lacks[closest], 10)}"
        if closest
        else "no agent is offline"
    )
    remedy = "register one" + ", or set manageAgents" * scaled.is_job
    return Finding(
        where,
        f"no offline placeholder agent matches, so at zero Jobs builds fail, not wait: {why}; {remedy}",
    )


def _stays_above_zero(checked: Checked) -> bool:
    spec, rule = child(checked.scaled.node, "spec"), checked.trigger.scaled_job_settings
    fewest = text_at(spec, "idleReplicaCount") or text_at(spec, "minReplicaCount")
    is_warm = rule.warm_jobs > 0 and all(window.jobs for window in rule.schedule)
    return is_warm or (fewest.isdecimal() and int(fewest) > 0)
