"""Service Bus's ATOM replies, read down to names and counts. Bodies can hold keys: none is kept."""

from typing import NamedTuple
from xml.etree import ElementTree

from scaler.config.bus_trigger import Entities
from scaler.failure import ErrorKind, Failure

ATOM = "{http://www.w3.org/2005/Atom}"
BUS = "{http://schemas.microsoft.com/netservices/2010/10/servicebus/connect}"
_ACTIVE = "{http://schemas.microsoft.com/netservices/2011/06/servicebus}ActiveMessageCount"
_CLOSED = ("Disabled", "ReceiveDisabled")


class Entity(NamedTuple):
    name: str
    active: int
    closed: str | None
    """Its status, when that keeps workers from receiving."""
    requires_session: bool = False


class Page(NamedTuple):
    entities: list[Entity]
    next_link: str | None


def parse_page(body: bytes, asked: Entities) -> Page:
    try:
        root = ElementTree.fromstring(body)  # noqa: S314 - expat bounds entity expansion
    except ElementTree.ParseError:
        raise Failure(
            ErrorKind.UNAVAILABLE, "Service Bus sent XML that is cut off or invalid"
        ) from None
    if root.tag not in (f"{ATOM}feed", f"{ATOM}entry"):
        raise Failure(
            ErrorKind.UNAVAILABLE, "the reply is not from Service Bus: it is no ATOM document"
        )
    is_feed = root.tag == f"{ATOM}feed"
    title = " ".join(root.findtext(f"{ATOM}title", "").split())
    if is_feed and (asked.name or title == "Publicly Listed Services"):
        raise missing(asked)
    link = root.find(f"{ATOM}link[@rel='next']")
    return Page(
        [_entity(entry, asked) for entry in (root.iterfind(f"{ATOM}entry") if is_feed else [root])],
        None if link is None else link.get("href"),
    )


def missing(asked: Entities) -> Failure:
    return Failure(ErrorKind.NOT_FOUND, f"{asked} does not exist in the Service Bus namespace")


def _entity(entry: ElementTree.Element, asked: Entities) -> Entity:
    kind = "SubscriptionDescription" if asked.topic else "QueueDescription"
    description = entry.find(f"{ATOM}content/{BUS}{kind}")
    if description is None:
        if entry.find(f"{ATOM}content/{BUS}TopicDescription") is not None:
            raise Failure(
                ErrorKind.INVALID, f"{asked} is a topic; give topicName and subscriptionName"
            )
        raise missing(asked)
    count = description.findtext(f"{BUS}CountDetails/{_ACTIVE}", "").strip()
    if not count.isdecimal() or len(count) > 15:
        raise Failure(
            ErrorKind.THROTTLED, "Service Bus answered without counts, as it does when throttling"
        )
    status = description.findtext(f"{BUS}Status")
    return Entity(
        name=entry.findtext(f"{ATOM}title", ""),
        active=int(count),
        closed=status if status in _CLOSED else None,
        requires_session=description.findtext(f"{BUS}RequiresSession", "").strip() == "true",
    )
