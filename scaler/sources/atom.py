"""This module parses the ATOM (XML) replies of Service Bus's management API.

Azure calls a queue or a subscription an entity. A reply can hold an entity's access keys, so only
names, counts and statuses are kept, and no error message repeats any part of the body.
"""

from typing import NamedTuple
from xml.etree import ElementTree

from scaler.config.bus_trigger import Entities
from scaler.failure import ErrorKind, Failure

# ElementTree writes the XML namespace of a tag in braces before its name.
ATOM = "{http://www.w3.org/2005/Atom}"
_BUS = "{http://schemas.microsoft.com/netservices/2010/10/servicebus/connect}"
_COUNTS = "{http://schemas.microsoft.com/netservices/2011/06/servicebus}"

_STATUSES_THAT_BLOCK_WORKERS = ("Disabled", "ReceiveDisabled")
_MAX_COUNT_DIGITS = 15


class Entity(NamedTuple):
    """A queue or a subscription."""

    name: str
    active_messages: int
    blocking_status: str | None
    """The entity's status if that keeps workers from receiving, and otherwise None."""
    requires_session: bool = False


class Page(NamedTuple):
    entities: list[Entity]
    next_link: str | None
    """The URL of the next page, or None on the last page."""


def parse_page(body: bytes, requested: Entities) -> Page:
    """Parse a reply that holds either one entity (an entry) or a page of a list (a feed)."""
    root = _parse_atom(body)
    if root.tag == f"{ATOM}feed":
        # Service Bus can answer a request for a missing entity with HTTP 200 and a feed.
        title = " ".join(root.findtext(f"{ATOM}title", "").split())
        if requested.name or title == "Publicly Listed Services":
            raise not_found(requested)
        entries = root.findall(f"{ATOM}entry")
    else:
        entries = [root]

    entities = [_parse_entity(entry, requested) for entry in entries]
    link = root.find(f"{ATOM}link[@rel='next']")
    next_link = None if link is None else link.get("href")
    return Page(entities, next_link)


def not_found(requested: Entities) -> Failure:
    return Failure(ErrorKind.NOT_FOUND, f"{requested} does not exist in the Service Bus namespace")


def _parse_atom(body: bytes) -> ElementTree.Element:
    try:
        root = ElementTree.fromstring(body)  # noqa: S314 - expat bounds entity expansion
    except ElementTree.ParseError:
        raise Failure(
            ErrorKind.UNAVAILABLE, "Service Bus sent XML that is cut off or invalid"
        ) from None
    if root.tag not in (f"{ATOM}feed", f"{ATOM}entry"):
        raise Failure(
            ErrorKind.UNAVAILABLE,
            "the reply is not from Service Bus, because it is not an ATOM document; check the "
            "namespace's address and any proxy in between",
        )
    return root


def _parse_entity(entry: ElementTree.Element, requested: Entities) -> Entity:
    tag = "SubscriptionDescription" if requested.topic else "QueueDescription"
    description = entry.find(f"{ATOM}content/{_BUS}{tag}")
    if description is None:
        if entry.find(f"{ATOM}content/{_BUS}TopicDescription") is not None:
            raise Failure(
                ErrorKind.INVALID, f"{requested} is a topic; give topicName and subscriptionName"
            )
        raise not_found(requested)

    count = description.findtext(f"{_BUS}CountDetails/{_COUNTS}ActiveMessageCount", "").strip()
    if not count.isdecimal() or len(count) > _MAX_COUNT_DIGITS:
        raise Failure(
            ErrorKind.THROTTLED,
            "Service Bus answered without message counts, which it does when it is throttling",
        )

    status = description.findtext(f"{_BUS}Status")
    return Entity(
        name=entry.findtext(f"{ATOM}title", ""),
        active_messages=int(count),
        blocking_status=status if status in _STATUSES_THAT_BLOCK_WORKERS else None,
        requires_session=description.findtext(f"{_BUS}RequiresSession", "").strip() == "true",
    )
