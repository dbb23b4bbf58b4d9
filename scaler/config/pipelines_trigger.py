"""Parses the Azure Pipelines keys of a trigger.

The keys say which pool to read, in which organization, and which of the pool's builds are meant for
this trigger's agents. Keys that KEDA's built-in `azure-pipelines` trigger also has keep their names
and defaults.
"""

from msgspec import Struct

from matchers import Capability, EntryError, Matcher, Mode, parse_capabilities
from scaler.config.access import Secret, organization_url, token
from scaler.config.fields import NO_MINIMUM, Fields, entries
from scaler.config.pattern import compile_name_pattern
from scaler.plan.settings import Load, TriggerSettings
from scaler.text import quoted

MAX_DEMANDS = 256
COMMA_ADVICE = (
    "A value cannot hold a comma: use one without, here and in the pipeline, or replace the list by "
    "parent, with the name of a registered agent that has this capability"
)


class PipelinesSource(Struct, frozen=True):
    """The Azure Pipelines part of a parsed trigger."""

    settings: TriggerSettings
    pool: str | int
    """The pool's ID, or its case-folded name. Use this to compare the pools of triggers."""
    pool_as_typed: str | int
    """The pool to ask Azure for. Folding turns "Größe" into "grösse", which Azure would not find."""
    url: str | None
    """The organization's URL, or None if the trigger's own keys do not give it."""
    url_is_from_env: bool
    token: Secret | None
    """The token from `personalAccessTokenFromEnv`. Only a call from KEDA carries its value."""


def read_pipelines(fields: Fields, *, resolved: bool) -> PipelinesSource:
    """Parse the Azure Pipelines keys, and record any mistakes in `fields`.

    `resolved` says whether KEDA has replaced the `FromEnv` variable names with their values.
    """
    if "poolName" not in fields and "poolID" not in fields:
        fields.reject("poolName", "missing; give poolName or poolID")
    if "clusters" in fields and "agentNamePattern" in fields:
        fields.reject(
            "agentNamePattern",
            "cannot tell the agents of several clusters apart; remove either it or clusters",
        )
    settings = _read_settings(fields)

    # As in KEDA, the environment variable wins over organizationURL, and poolName over poolID.
    url = fields.parsed("organizationURL", organization_url)
    url_is_from_env = "organizationURLFromEnv" in fields
    if url_is_from_env:
        url = fields.parsed("organizationURLFromEnv", organization_url) if resolved else None
    pool_name = fields.text("poolName")
    pool_as_typed = pool_name or fields.whole_number("poolID", 0, least=1)

    return PipelinesSource(
        settings=settings,
        pool=pool_name.casefold() if pool_name else pool_as_typed,
        pool_as_typed=pool_as_typed,
        url=url,
        url_is_from_env=url_is_from_env,
        token=fields.parsed("personalAccessTokenFromEnv", token) if resolved else None,
    )


def _read_settings(fields: Fields) -> TriggerSettings:
    matcher = _matcher(fields)
    builds_per_job = fields.whole_number("targetPipelinesQueueLength", 1, least=1)
    threshold = fields.whole_number("activationTargetPipelinesQueueLength", 0, least=NO_MINIMUM)
    # By default an agent with more capabilities costs more, so a build goes to the simplest agent.
    default_cost = len(matcher.demands | matcher.capabilities)
    cluster_names = entries(fields.values.get("clusters", "").casefold())
    return TriggerSettings(
        load=Load(builds_per_job, threshold),
        matcher=matcher,
        cost=fields.whole_number("cost", default_cost),
        is_our_agent=fields.parsed("agentNamePattern", compile_name_pattern),
        clusters=tuple(sorted(set(cluster_names))),
        takeover_seconds=fields.whole_number("takeoverSeconds", 120, least=1),
        manage_agents=fields.flag("manageAgents"),
    )


def _matcher(fields: Fields) -> Matcher:
    """Return the rule that decides which builds are meant for this trigger."""
    demands = fields.parsed("demands", _parse_capability_list) or frozenset()
    capabilities = fields.parsed("capabilities", _parse_capability_list) or frozenset()
    demands_match = fields.choice("demandsMatch", (Mode.SUBSET, Mode.ALL, Mode.EXACT))
    mode_from_flags = _read_mode_flags(fields, demands_match)

    parent = fields.text("parent")
    if parent:
        return Matcher(Mode.PARENT, demands, capabilities, parent.casefold())
    if demands_match is None and "demands" not in fields and "capabilities" not in fields:
        return Matcher(Mode.ANY)
    mode = Mode(demands_match or mode_from_flags or Mode.SUBSET)
    return Matcher(mode, demands, capabilities)


def _read_mode_flags(fields: Fields, demands_match: str | None) -> Mode | None:
    """Return the mode that the built-in trigger's two `requireAllDemands` flags select, if any.

    Record a mistake if the value of `demandsMatch` selects a different mode.
    """
    requires_exact = fields.flag("requireAllDemands")
    requires_all = fields.flag("requireAllDemandsAndIgnoreOthers")
    if requires_exact:
        flag_key = "requireAllDemands"
        mode = Mode.EXACT
    elif requires_all:
        flag_key = "requireAllDemandsAndIgnoreOthers"
        mode = Mode.ALL
    else:
        return None

    if demands_match is not None and demands_match != mode:
        fields.reject(
            "demandsMatch", f'"{demands_match}" contradicts {flag_key}, which means "{mode}"'
        )
    return mode


def _parse_capability_list(text: str) -> frozenset[Capability]:
    list_entries = entries(text)
    if len(list_entries) > MAX_DEMANDS:
        raise ValueError(f"has {len(list_entries)} entries; the limit is {MAX_DEMANDS}")
    try:
        return parse_capabilities(list_entries)
    except EntryError as error:
        raise ValueError(
            f"{quoted(error.entry)} is not NAME, NAME=VALUE, NAME -equals VALUE or "
            f"NAME -gtVersion VERSION; commas separate entries. {COMMA_ADVICE}"
        ) from None
