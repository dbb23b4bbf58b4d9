"""A trigger's metadata, parsed whole: either a frozen Trigger or every mistake in it."""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from scaler.config.bus_trigger import BusSource, read_bus
from scaler.config.fields import Fields, Problem
from scaler.config.file import Config
from scaler.config.keys import BUS_KEYS, PIPELINES_KEYS, check_size, proper_key, read_keys
from scaler.config.pipelines_trigger import PipelinesSource, read_pipelines
from scaler.config.schedule import time_zone, warm_schedule
from scaler.failure import ErrorKind, Failure
from scaler.plan.settings import ScaledJobSettings, WarmStrategy
from scaler.plan.warm.schedule import UTC

_OPTIONAL_KEYS = {
    "idleTimeoutSeconds": (),
    "manageAgents": (),
    "warmJobs": (),
    "warmSchedule": (),
    "timeZone": ("warmSchedule",),
    "targetWaitSeconds": (),
    "maxWarmJobs": ("targetWaitSeconds",),
}
"""Keys that the scaling can do without, each with those that must not be used without it."""


class Trigger(Struct, frozen=True):
    source: BusSource | PipelinesSource
    scaled_job_settings: ScaledJobSettings
    minimum: int
    connection: str | None
    keys: frozenset[str]
    """The known keys that are set."""
    unknown_keys: tuple[str, ...]
    optional_key_problems: tuple[str, ...] = ()
    """The mistakes in keys that were left out for that."""


class InvalidTrigger(Failure):
    def __init__(self, problems: list[Problem]) -> None:
        super().__init__(ErrorKind.INVALID, "\n".join(map(str, problems)))
        self.problems = problems
        self.wrong_keys = frozenset(problem.key for problem in problems)


def parse_trigger(metadata: Mapping[str, str], *, resolved: bool = True) -> Trigger:
    """Parse a call's metadata or, when not `resolved`, a manifest's.

    In a manifest a `FromEnv` value is a variable's name; in a call it is the variable's value.
    """
    check_size(metadata)
    fields, unknown = read_keys(metadata)
    source = _source(fields, resolved=resolved)
    scaled_job_settings = _scaled_job_settings(fields)
    minimum = fields.whole("minReplicaCount", 0)
    if source is None or fields.problems:
        raise InvalidTrigger(fields.problems)
    connection = fields.text("connectionRef")
    return Trigger(
        source, scaled_job_settings, minimum, connection, frozenset(fields.values), unknown
    )


def parse_ignoring_bad_optional_keys(metadata: Mapping[str, str], *, resolved: bool) -> Trigger:
    """A mistake in warmth, removal or upkeep costs that extra, and not the builds."""
    try:
        return parse_trigger(metadata, resolved=resolved)
    except InvalidTrigger as invalid:
        wrong = invalid.wrong_keys
        if not wrong <= _OPTIONAL_KEYS.keys():
            raise
        wrong = wrong.union(*(_OPTIONAL_KEYS[key] for key in wrong))
        rest = {key: value for key, value in metadata.items() if proper_key(key) not in wrong}
        return replace(
            parse_trigger(rest, resolved=resolved),
            optional_key_problems=tuple(map(str, invalid.problems)),
        )


def charged_share(metadata: Mapping[str, str], namespace: str, config: Config) -> str | None:
    """The share that a trigger's Jobs hold room in, even while its other keys are wrong."""
    stated = [item for item in metadata.items() if item[0].strip().casefold() == "share"]
    share = _scaled_job_settings(read_keys(dict(stated[:1]))[0]).share
    return share if share and config.refusal("share", share, namespace) is None else None


def _source(fields: Fields, *, resolved: bool) -> BusSource | PipelinesSource | None:
    bus = [key for key in BUS_KEYS if key in fields]
    pipelines = [key for key in PIPELINES_KEYS if key in fields]
    if not bus and not pipelines:
        fields.reject(
            "no source",
            "give queueName, or topicName with subscriptionName, for Service Bus; "
            "or poolName or poolID for Azure Pipelines",
        )
        return None
    if "poolName" in fields or "poolID" in fields or not bus:
        for key in bus:
            fields.reject(key, f"is a Service Bus key, but {pipelines[0]} means Azure Pipelines")
        return read_pipelines(fields, resolved=resolved)
    for key in pipelines:
        if key == "idleTimeoutSeconds":
            fields.reject(key, "Service Bus cannot prove a worker idle; let it exit by itself")
        else:
            fields.reject(key, f"is an Azure Pipelines key, but {bus[0]} means Service Bus")
    return read_bus(fields, resolved=resolved)


def _scaled_job_settings(fields: Fields) -> ScaledJobSettings:
    strategy = fields.choice("warmStrategy", tuple(WarmStrategy))
    steps = [step.strip() for step in fields.values.get("share", "").split("/")]
    return ScaledJobSettings(
        warm_strategy=WarmStrategy(strategy or WarmStrategy.BUFFER),
        warm_jobs=fields.whole("warmJobs", 0),
        schedule=fields.parsed("warmSchedule", warm_schedule) or (),
        zone=fields.parsed("timeZone", time_zone) or UTC,
        target_wait_seconds=fields.optional_whole("targetWaitSeconds", least=1),
        max_warm_jobs=fields.optional_whole("maxWarmJobs"),
        startup_seconds=fields.whole("startupSeconds", 20),
        agent_timeout_seconds=fields.optional_whole("agentTimeoutSeconds", least=1),
        idle_timeout_seconds=fields.optional_whole("idleTimeoutSeconds", least=1),
        share="/".join(filter(None, steps)) or None,
        priority_class=fields.text("priorityClass"),
    )
