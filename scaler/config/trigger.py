"""Parses the whole metadata of a trigger.

The result is either an immutable `Trigger`, or an `InvalidTrigger` error that lists every mistake.
The keys that are set show whether the trigger is for Service Bus or for Azure Pipelines, and
`bus_trigger.py` or `pipelines_trigger.py` parses those keys. The keys that apply to the whole
ScaledJob are parsed here.
"""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from scaler.config.bus_trigger import BusSource, read_bus
from scaler.config.fields import Fields, Problem
from scaler.config.file import Config
from scaler.config.keys import (
    BUS_KEYS,
    PIPELINES_KEYS,
    canonical_key,
    check_size,
    from_env_hints,
    read_keys,
)
from scaler.config.pipelines_trigger import PipelinesSource, read_pipelines
from scaler.config.schedule import parse_time_zone, parse_warm_schedule
from scaler.failure import ErrorKind, Failure
from scaler.plan.settings import ScaledJobSettings, WarmStrategy
from scaler.plan.warm.schedule import UTC

_NO_SOURCE = "no source"
# The problem of a trigger that does not say what to read is filed under one of these.
_REQUIRED_KEYS = (_NO_SOURCE, "queueName", "subscriptionName", "poolName", "endpointSuffix")

# Scaling works without these keys, so a wrong value can be ignored. Each key maps to the keys that
# must then be ignored too: without its time zone a schedule would apply at the wrong hours, and
# without its cap a forecast could start too many Jobs.
_OPTIONAL_KEYS = {
    "idleTimeoutSeconds": (),
    "manageAgents": (),
    "warmJobs": (),
    "warmSchedule": (),
    "timeZone": ("warmSchedule",),
    "targetWaitSeconds": (),
    "prewarmNextStage": (),
    "maxWarmJobs": ("targetWaitSeconds", "prewarmNextStage"),
}


class Trigger(Struct, frozen=True):
    """The parsed metadata of one trigger."""

    source: BusSource | PipelinesSource
    scaled_job_settings: ScaledJobSettings
    minimum: int
    """The trigger's `minReplicaCount`, which repeats the ScaledJob's for a server that cannot see it."""
    connection: str | None
    """The `connectionRef`, which is the name of a connection in the config file."""
    keys: frozenset[str]
    """The known keys that are set, in their documented spelling."""
    unknown_keys: tuple[str, ...]
    optional_key_problems: tuple[str, ...] = ()
    """A message for each optional key that is ignored because its value is wrong."""


class InvalidTrigger(Failure):
    """The metadata has mistakes. The message has one line for each mistake."""

    def __init__(self, problems: list[Problem]) -> None:
        super().__init__(ErrorKind.INVALID, "\n".join(str(problem) for problem in problems))
        self.problems = problems
        self.wrong_keys = frozenset(problem.key for problem in problems)


def parse_trigger(metadata: Mapping[str, str], *, resolved: bool = True) -> Trigger:
    """Parse a trigger's metadata, and raise InvalidTrigger if it has mistakes.

    In a call from KEDA, a `FromEnv` key holds the value of an environment variable. In a manifest it
    holds only the variable's name, so pass `resolved=False` for metadata from a manifest.
    """
    check_size(metadata)
    fields, unknown_keys = read_keys(metadata)
    source = _source(fields, resolved=resolved)
    scaled_job_settings = _read_scaled_job_settings(fields)
    minimum = fields.whole_number("minReplicaCount", 0)
    if source is None or fields.problems:
        raise InvalidTrigger(_with_from_env_hints(fields, unknown_keys))
    return Trigger(
        source=source,
        scaled_job_settings=scaled_job_settings,
        minimum=minimum,
        connection=fields.text("connectionRef"),
        keys=frozenset(fields.values),
        unknown_keys=unknown_keys,
    )


def _with_from_env_hints(fields: Fields, unknown_keys: tuple[str, ...]) -> list[Problem]:
    """Return the problems. One about a missing key also names the keys that may be meant for it."""
    hints = from_env_hints(unknown_keys)
    problems = []
    for problem in fields.problems:
        is_missing_key = problem.key in _REQUIRED_KEYS and problem.key not in fields
        problems.append(Problem(problem.key, problem.text + hints) if is_missing_key else problem)
    return problems


def parse_ignoring_bad_optional_keys(metadata: Mapping[str, str], *, resolved: bool) -> Trigger:
    """Parse like `parse_trigger`, but leave out optional keys whose values are wrong.

    A mistake in the keys for warm Jobs, for removing idle Jobs or for managing registrations then
    turns off only that feature, and builds still get their agents.
    """
    try:
        return parse_trigger(metadata, resolved=resolved)
    except InvalidTrigger as error:
        if any(key not in _OPTIONAL_KEYS for key in error.wrong_keys):
            raise
        ignored_keys = set(error.wrong_keys)
        for key in error.wrong_keys:
            ignored_keys.update(_OPTIONAL_KEYS[key])
        remaining_metadata = {
            key: value for key, value in metadata.items() if canonical_key(key) not in ignored_keys
        }
        trigger = parse_trigger(remaining_metadata, resolved=resolved)
        messages = tuple(str(problem) for problem in error.problems)
        return replace(trigger, optional_key_problems=messages)


def charged_share(metadata: Mapping[str, str], namespace: str, config: Config) -> str | None:
    """Return the share that the trigger's Jobs count against, or None if it has no usable share.

    Only the `share` key is read. Jobs keep using resources while their trigger has a mistake in
    another key, so they must keep counting against the budget.
    """
    typed_key = next((key for key in metadata if canonical_key(key) == "share"), None)
    if typed_key is None:
        return None
    share = _normalize_share_path(metadata[typed_key])
    if share is None or config.reference_error("share", share, namespace) is not None:
        return None
    return share


def _source(fields: Fields, *, resolved: bool) -> BusSource | PipelinesSource | None:
    """Work out which service the trigger is for, and parse the keys of that service."""
    bus_keys = [key for key in BUS_KEYS if key in fields]
    pipelines_keys = [key for key in PIPELINES_KEYS if key in fields]
    if not bus_keys and not pipelines_keys:
        fields.reject(
            _NO_SOURCE,
            "give queueName, or topicName with subscriptionName, for Service Bus; "
            "or poolName or poolID for Azure Pipelines",
        )
        return None

    # If keys of both services are set, the trigger is for Azure Pipelines only if it names a pool.
    names_a_pool = "poolName" in fields or "poolID" in fields
    if names_a_pool or not bus_keys:
        for key in bus_keys:
            fields.reject(
                key, f"is a Service Bus key, but {pipelines_keys[0]} means Azure Pipelines"
            )
        return read_pipelines(fields, resolved=resolved)

    for key in pipelines_keys:
        if key == "idleTimeoutSeconds":
            fields.reject(
                key, "Service Bus does not show whether a worker is idle; let it exit by itself"
            )
        else:
            fields.reject(key, f"is an Azure Pipelines key, but {bus_keys[0]} means Service Bus")
    return read_bus(fields, resolved=resolved)


def _read_scaled_job_settings(fields: Fields) -> ScaledJobSettings:
    strategy = fields.choice("warmStrategy", tuple(WarmStrategy))
    return ScaledJobSettings(
        warm_strategy=WarmStrategy(strategy or WarmStrategy.BUFFER),
        warm_jobs=fields.whole_number("warmJobs", 0),
        schedule=fields.parsed("warmSchedule", parse_warm_schedule) or (),
        zone=fields.parsed("timeZone", parse_time_zone) or UTC,
        target_wait_seconds=fields.optional_whole_number("targetWaitSeconds", least=1),
        prewarm_next_stage=fields.flag("prewarmNextStage"),
        max_warm_jobs=fields.optional_whole_number("maxWarmJobs"),
        startup_seconds=fields.whole_number("startupSeconds", 20),
        agent_timeout_seconds=fields.optional_whole_number("agentTimeoutSeconds", least=1),
        idle_timeout_seconds=fields.optional_whole_number("idleTimeoutSeconds", least=1),
        share=fields.parsed("share", _normalize_share_path),
        priority_class=fields.text("priorityClass"),
    )


def _normalize_share_path(text: str) -> str | None:
    """Return the path without stray spaces and slashes, such as "root/dev" for "/root / dev/"."""
    names = [name.strip() for name in text.split("/") if name.strip()]
    return "/".join(names) or None
