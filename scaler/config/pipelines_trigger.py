"""The Azure Pipelines keys of a trigger."""

from msgspec import Struct

from matchers import Capability, EntryError, Matcher, Mode, parse_capabilities
from scaler.config.access import Secret, organization_url, token
from scaler.config.fields import LARGEST_NUMBER, Fields, entries
from scaler.config.pattern import whole_name
from scaler.plan.settings import Load, TriggerSettings
from scaler.text import quoted

MAX_DEMANDS = 256
COMMA_ADVICE = (
    "A value cannot hold a comma: use one without, here and in the pipeline, or replace the list by "
    "parent, with the name of a registered agent that has this capability"
)


class PipelinesSource(Struct, frozen=True):
    settings: TriggerSettings
    pool: str | int
    """The pool's name in folded case, or its id."""
    pool_as_typed: str | int
    """For Azure, which does not take "grösse" for "Größe"."""
    url: str | None
    url_is_from_env: bool
    token: Secret | None


def read_pipelines(fields: Fields, *, resolved: bool) -> PipelinesSource:
    name = fields.text("poolName")
    if name is None and "poolID" not in fields:
        fields.reject("poolName", "missing; give poolName or poolID")
    if "clusters" in fields and "agentNamePattern" in fields:
        fields.reject("agentNamePattern", "cannot tell the agents of several clusters apart")
    matcher = _matcher(fields)
    rule = TriggerSettings(
        load=Load(
            fields.whole("targetPipelinesQueueLength", 1, least=1),
            fields.whole("activationTargetPipelinesQueueLength", 0, least=-LARGEST_NUMBER),
        ),
        matcher=matcher,
        cost=fields.whole("cost", len(matcher.demands | matcher.capabilities)),
        is_our_agent=fields.parsed("agentNamePattern", whole_name),
        clusters=tuple(sorted(set(entries(fields.values.get("clusters", "").casefold())))),
        takeover_seconds=fields.whole("takeoverSeconds", 120, least=1),
        manage_agents=fields.flag("manageAgents"),
    )
    url = fields.parsed("organizationURL", organization_url)
    if "organizationURLFromEnv" in fields:
        url = fields.parsed("organizationURLFromEnv", organization_url) if resolved else None
    pool = name or fields.whole("poolID", 0, least=1)
    return PipelinesSource(
        settings=rule,
        pool=name.casefold() if name else pool,
        pool_as_typed=pool,
        url=url,
        url_is_from_env="organizationURLFromEnv" in fields,
        token=fields.parsed("personalAccessTokenFromEnv", token) if resolved else None,
    )


def _matcher(fields: Fields) -> Matcher:
    demands = fields.parsed("demands", _capabilities) or frozenset()
    capabilities = fields.parsed("capabilities", _capabilities) or frozenset()
    stated = fields.choice("demandsMatch", (Mode.SUBSET, Mode.ALL, Mode.EXACT))
    exact, every = fields.flag("requireAllDemands"), fields.flag("requireAllDemandsAndIgnoreOthers")
    flagged = Mode.EXACT if exact else Mode.ALL if every else None
    if stated and flagged and stated != flagged:
        flag = "requireAllDemands" if exact else "requireAllDemandsAndIgnoreOthers"
        fields.reject("demandsMatch", f'"{stated}" contradicts {flag}, which means "{flagged}"')
    if parent := fields.text("parent"):
        return Matcher(Mode.PARENT, demands, capabilities, parent.casefold())
    if not (stated or "demands" in fields or "capabilities" in fields):
        return Matcher(Mode.ANY)
    return Matcher(Mode(stated or flagged or Mode.SUBSET), demands, capabilities)


def _capabilities(text: str) -> frozenset[Capability]:
    listed = entries(text)
    if len(listed) > MAX_DEMANDS:
        raise ValueError(f"has {len(listed)} entries; the limit is {MAX_DEMANDS}")
    try:
        return parse_capabilities(listed)
    except EntryError as error:
        raise ValueError(
            f"{quoted(error.entry)} is not NAME, NAME=VALUE, NAME -equals VALUE or "
            f"NAME -gtVersion VERSION; commas separate entries. {COMMA_ADVICE}"
        ) from None
