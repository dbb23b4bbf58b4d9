"""Parses the Service Bus keys of a trigger.

The keys say which queue or subscription to count, in which namespace, and how many messages or
sessions a Job handles. Keys that KEDA's built-in `azure-servicebus` trigger also has keep their
names and defaults. "Entity" is Azure's word for a queue, a topic or a subscription.
"""

import re
from collections.abc import Callable, Hashable

from msgspec import Struct

from scaler.config.access import BUS_SUFFIXES, BusAccess, bus_host, connection_string
from scaler.config.fields import NO_MINIMUM, Fields
from scaler.config.pattern import compile_name_pattern
from scaler.plan.settings import Load, TriggerSettings
from scaler.text import quoted

_ENTITY_NAME = re.compile(r"[\w$~-][\w.$~/-]{0,259}", re.ASCII)
_SUFFIX_BY_CLOUD = BUS_SUFFIXES | {
    "AzureCloud": BUS_SUFFIXES["AzurePublicCloud"],
    "AzureUSGovernment": BUS_SUFFIXES["AzureUSGovernmentCloud"],
}


class Entities(Struct, frozen=True):
    """The queues or subscriptions to read from a namespace."""

    topic: str | None
    """The topic whose subscriptions are read, or None to read queues."""
    name: str | None
    """The name of the queue or subscription, or None to read all of them."""

    def __str__(self) -> str:
        if self.topic is None:
            return f"queue {quoted(self.name)}" if self.name else "the list of queues"
        topic = f"topic {quoted(self.topic)}"
        return f"subscription {quoted(self.name)} of {topic}" if self.name else topic


class BusSource(Struct, frozen=True):
    """The Service Bus part of a parsed trigger."""

    settings: TriggerSettings
    entities: Entities
    selects: Callable[[str], bool] | None
    """With `useRegex`, this tests whether an entity's name matches the regular expression."""
    operation: str
    """How the counts of several matching entities are combined: sum, max or avg."""
    by_session: bool
    """The trigger counts sessions instead of messages."""
    items: Hashable
    """Identifies what is counted. In one namespace, triggers with equal values count the same items."""
    host: str | None
    """The host that the `namespace` key names, if that key is set."""
    access: BusAccess | None
    """The connection string from `connectionFromEnv`. Only a call from KEDA carries its value."""


def read_bus(fields: Fields, *, resolved: bool) -> BusSource:
    """Parse the Service Bus keys, and record any mistakes in `fields`.

    `resolved` says whether KEDA has replaced the `FromEnv` variable names with their values.
    """
    _check_entity_keys(fields)
    name_key = "queueName" if "queueName" in fields else "subscriptionName"
    use_regex = fields.flag("useRegex")
    messages_per_job = fields.whole_number("messageCount", 5, least=1)
    sessions_per_job = fields.optional_whole_number("sessionCount", least=1)
    by_session = sessions_per_job is not None
    if use_regex and by_session:
        fields.reject(
            "sessionCount",
            "cannot be used together with useRegex, because counting sessions needs a connection to "
            "every queue or subscription that matches; remove useRegex, and give each queue or "
            "subscription a trigger of its own",
        )
    receive_mode = fields.choice("receiveMode", ("peekLock", "receiveAndDelete"))

    topic = fields.parsed("topicName", _parse_entity_name)
    name = None if use_regex else fields.parsed(name_key, _parse_entity_name)
    entities = Entities(topic, name)
    operation = fields.choice("operation", ("sum", "max", "avg")) or "sum"

    threshold = fields.whole_number("activationMessageCount", 0, least=NO_MINIMUM)
    settings = TriggerSettings(
        load=Load(sessions_per_job or messages_per_job, threshold),
        cost=fields.whole_number("cost", 0),
        workers=True,
        receive_and_delete=receive_mode == "receiveAndDelete",
        shares_queue="cost" in fields,
    )

    counted_items: Hashable
    if use_regex:
        name_matches = fields.parsed(name_key, compile_name_pattern)
        counted_items = (entities, (fields.text(name_key), operation))
    else:
        name_matches = None
        counted_items = (entities, by_session)

    return BusSource(
        settings=settings,
        entities=entities,
        selects=name_matches,
        operation=operation,
        by_session=by_session,
        items=counted_items,
        host=_read_namespace_host(fields),
        access=fields.parsed("connectionFromEnv", connection_string) if resolved else None,
    )


def _check_entity_keys(fields: Fields) -> None:
    """Record a mistake unless the trigger names either a queue, or a topic and a subscription."""
    has_topic = "topicName" in fields
    has_subscription = "subscriptionName" in fields
    if "queueName" in fields:
        if has_topic or has_subscription:
            fields.reject("queueName", "cannot be used together with topicName or subscriptionName")
    elif not (has_topic and has_subscription):
        missing_key = "subscriptionName" if has_topic else "queueName"
        fields.reject(missing_key, "missing; give queueName, or topicName with subscriptionName")


def _parse_entity_name(text: str) -> str:
    name = text.strip("/").lower()

    # The next error quotes the text, so a connection string in the wrong key is caught first.
    if "sharedaccess" in name and "=" in name:
        raise ValueError("contains a connection string; give only the name of the entity")

    # The name becomes part of a URL, where a segment such as ".." would lead somewhere else.
    has_bad_segment = any(segment in ("", ".", "..") for segment in name.split("/"))
    if has_bad_segment or not _ENTITY_NAME.fullmatch(name):
        raise ValueError(
            f"{quoted(text)} is not a name of letters, digits and . - _ /; "
            "for a regular expression set useRegex"
        )
    return name


def _read_namespace_host(fields: Fields) -> str | None:
    """Return the host for the `namespace` key. A bare name gets the domain of the `cloud`."""
    cloud = fields.choice("cloud", (*_SUFFIX_BY_CLOUD, "Private")) or "AzurePublicCloud"
    suffix = fields.text("endpointSuffix") if cloud == "Private" else _SUFFIX_BY_CLOUD[cloud]
    if suffix is None:
        fields.reject("endpointSuffix", "missing; it is required when cloud is Private")
        return None
    domain = suffix.lower().strip("./")
    return fields.parsed("namespace", lambda text: bus_host(text, domain))
