"""The Service Bus keys of a trigger."""

import re
from collections.abc import Callable, Hashable

from msgspec import Struct

from scaler.config.access import BUS_SUFFIXES, BusAccess, bus_host, connection_string
from scaler.config.fields import LARGEST_NUMBER, Fields
from scaler.config.pattern import whole_name
from scaler.plan.settings import Load, TriggerSettings
from scaler.text import quoted

_NAME = re.compile(r"[\w$~-][\w.$~/-]{0,259}", re.ASCII)
_CLOUDS = BUS_SUFFIXES | {
    "AzureCloud": BUS_SUFFIXES["AzurePublicCloud"],
    "AzureUSGovernment": BUS_SUFFIXES["AzureUSGovernmentCloud"],
}


class Entities(Struct, frozen=True):
    """What to read: a queue, or a subscription of a topic. Without a name, all of them."""

    topic: str | None
    name: str | None

    def __str__(self) -> str:
        if self.topic is None:
            return f"queue {quoted(self.name)}" if self.name else "the list of queues"
        topic = f"topic {quoted(self.topic)}"
        return f"subscription {quoted(self.name)} of {topic}" if self.name else topic


class BusSource(Struct, frozen=True):
    settings: TriggerSettings
    entities: Entities
    selects: Callable[[str], bool] | None
    operation: str
    by_session: bool
    items: Hashable
    """Equal for the triggers that count the same things, if their namespace is the same."""
    host: str | None
    access: BusAccess | None


def read_bus(fields: Fields, *, resolved: bool) -> BusSource:
    queue, topic = "queueName" in fields, "topicName" in fields
    if queue and (topic or "subscriptionName" in fields):
        fields.reject("queueName", "cannot stand beside topicName or subscriptionName")
    elif not queue and not (topic and "subscriptionName" in fields):
        fields.reject(
            "subscriptionName" if topic else "queueName",
            "missing; give queueName, or topicName with subscriptionName",
        )
    key = "queueName" if queue else "subscriptionName"
    regex = fields.flag("useRegex")
    messages, sessions = (
        fields.whole("messageCount", 5, least=1),
        fields.optional_whole("sessionCount", least=1),
    )
    if regex and sessions:
        fields.reject(
            "sessionCount",
            "cannot stand beside useRegex, as listing sessions takes a connection for each entity; "
            "give each entity a trigger of its own",
        )
    mode = fields.choice("receiveMode", ("peekLock", "receiveAndDelete"))
    entities = Entities(
        fields.parsed("topicName", _name), None if regex else fields.parsed(key, _name)
    )
    operation = fields.choice("operation", ("sum", "max", "avg")) or "sum"
    return BusSource(
        settings=TriggerSettings(
            Load(
                sessions or messages,
                fields.whole("activationMessageCount", 0, least=-LARGEST_NUMBER),
            ),
            cost=fields.whole("cost", 0),
            workers=True,
            receive_and_delete=mode == "receiveAndDelete",
            shares_queue="cost" in fields,
        ),
        entities=entities,
        selects=fields.parsed(key, whole_name) if regex else None,
        operation=operation,
        by_session=bool(sessions),
        items=(entities, (fields.text(key), operation) if regex else bool(sessions)),
        host=_host(fields),
        access=fields.parsed("connectionFromEnv", connection_string) if resolved else None,
    )


def _name(text: str) -> str:
    name = text.strip("/").lower()
    if "sharedaccess" in name and "=" in name:
        raise ValueError("holds a connection string, where an entity's name belongs")
    if not _NAME.fullmatch(name) or {"", ".", ".."} & set(name.split("/")):
        raise ValueError(
            f"{quoted(text)} is not a name of letters, digits and . - _ /; "
            "for a regular expression set useRegex"
        )
    return name


def _host(fields: Fields) -> str | None:
    cloud = fields.choice("cloud", (*_CLOUDS, "Private")) or "AzurePublicCloud"
    suffix = _CLOUDS.get(cloud) or fields.text("endpointSuffix")
    if suffix is None:
        fields.reject("endpointSuffix", "missing; cloud: Private needs it")
        return None
    return fields.parsed("namespace", lambda text: bus_host(text, suffix.lower().strip("./")))
