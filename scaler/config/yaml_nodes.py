"""Builds trees of YAML nodes from text that may be malformed or hostile.

The text is parsed by libyaml, which treats tabs as kubectl does. This module turns the parser's
events into nodes itself, for three reasons. It limits how deep a file is nested and how much its
aliases expand. It gives every alias its own position in the text. And it finds no-break spaces,
which come along when YAML is copied from a web page.
"""

import re
from collections.abc import Callable, Iterator
from copy import copy
from typing import Any, NamedTuple

import yaml
from yaml.resolver import Resolver

MAX_ALIASED_VALUES = 200_000
"""The most values that a file's aliases may expand to. Without a limit, a few kB can hold billions."""
MAX_DEPTH = 100
TOO_DEEP_MESSAGE = f"is nested more than {MAX_DEPTH} levels deep"

# For MAX_ALIASED_VALUES, a long text counts as one more value for every 64 characters.
_CHARACTERS_PER_VALUE = 64

_NO_BREAK_SPACE = "[\u00a0\u2007\u202f]"
_NO_BREAK_SPACE_IN_SYNTAX = re.compile(
    f"^-?{_NO_BREAK_SPACE}"  # As indentation, or after the dash of a list item.
    f"|[: ]{_NO_BREAK_SPACE}"  # After a colon or an ordinary space.
    f"|{_NO_BREAK_SPACE}(#|$)"  # Before a comment, or at the end of the value.
)

# JSON writes an emoji as two escaped UTF-16 surrogates, which libyaml refuses. No setting
# needs such a character, so each is replaced by an escape of the same length.
ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]\w\w")
_ESCAPED_REPLACEMENT_CHARACTER = r"\\ufffd"

_TAG_RESOLVER = Resolver()


class YamlError(ValueError):
    """The text is not usable YAML.

    The message says where the mistake is. It never quotes a value, as a manifest may hold a Secret.
    """


def describe_no_break_space(text: str, start: int = 0) -> str | None:
    """Return a message about the first no-break space from `start` on, or None if there is none."""
    match = re.compile(_NO_BREAK_SPACE).search(text, start)
    if match is None:
        return None
    line = text.count("\n", 0, match.start()) + 1
    return (
        f"line {line}: has a no-break space, which YAML does not treat as a space; "
        "replace it with an ordinary space"
    )


class _Anchor(NamedTuple):
    node: yaml.Node
    value_count: int
    """The number of values that an alias of this anchor expands to."""


class Composer:
    """Turns the YAML parser's events into one tree of nodes for each document.

    `is_strict` is asked about a document that has a no-break space where a space was probably meant.
    If it returns true, the document is refused.
    """

    def __init__(self, text: str, is_strict: Callable[[yaml.Node], bool]) -> None:
        self._text = text
        self._is_strict = is_strict
        parsable_text = ESCAPED_SURROGATE.sub(_ESCAPED_REPLACEMENT_CHARACTER, text)
        self._events: Iterator[Any] = yaml.parse(parsable_text, yaml.CSafeLoader)

        # These two describe the current document.
        self._anchors: dict[str, _Anchor] = {}
        self._no_break_space_position: int | None = None

        # These two count over the whole file, as if every alias were written out.
        self._value_count = 0
        self._aliased_value_count = 0

    def documents(self) -> list[yaml.Node]:
        """Return the root node of every document."""
        roots = []
        for event in self._events:
            if not isinstance(event, yaml.NodeEvent):
                continue
            self._anchors = {}
            self._no_break_space_position = None
            root = self._compose_node(event, depth=0)
            if self._no_break_space_position is not None and self._is_strict(root):
                raise YamlError(describe_no_break_space(self._text, self._no_break_space_position))
            roots.append(root)
        return roots

    def _compose_node(self, event: Any, depth: int) -> yaml.Node:
        if isinstance(event, yaml.AliasEvent):
            return self._compose_alias(event)
        if depth > MAX_DEPTH:
            raise YamlError(TOO_DEEP_MESSAGE)

        count_at_start = self._value_count
        if isinstance(event, yaml.ScalarEvent):
            node = self._compose_scalar(event)
        else:
            node = self._compose_collection(event, depth)
        self._value_count += 1
        if event.anchor:
            self._anchors[event.anchor] = _Anchor(node, self._value_count - count_at_start)
        return node

    def _compose_scalar(self, event: Any) -> yaml.Node:
        self._value_count += len(event.value) // _CHARACTERS_PER_VALUE

        # Inside quotes or a block of text, a no-break space is ordinary content.
        is_unquoted = not event.style
        if (
            self._no_break_space_position is None
            and is_unquoted
            and _NO_BREAK_SPACE_IN_SYNTAX.search(event.value)
        ):
            self._no_break_space_position = event.start_mark.index

        tag = event.tag
        if not tag:
            tag = _TAG_RESOLVER.resolve(yaml.ScalarNode, event.value, event.implicit)  # type: ignore[no-untyped-call]
        return yaml.ScalarNode(tag, event.value, event.start_mark, event.end_mark)

    def _compose_collection(self, start_event: Any, depth: int) -> yaml.Node:
        """Return the mapping or list that begins with `start_event`, reading up to its end event."""
        children = []
        event = next(self._events)
        while isinstance(event, yaml.NodeEvent):
            children.append(self._compose_node(event, depth + 1))
            event = next(self._events)
        start_mark = start_event.start_mark
        end_mark = event.end_mark

        if isinstance(start_event, yaml.MappingStartEvent):
            # In a mapping, keys and values alternate.
            pairs = list(zip(children[::2], children[1::2], strict=True))
            return yaml.MappingNode("", pairs, start_mark, end_mark, start_event.flow_style)
        return yaml.SequenceNode("", children, start_mark, end_mark)

    def _compose_alias(self, event: Any) -> yaml.Node:
        """Return a node that has the alias's position in the text and shares the anchor's children."""
        line = event.start_mark.line + 1
        anchor = self._anchors.get(event.anchor)
        if anchor is None:
            raise YamlError(
                f"line {line}: is not valid YAML: a value starts with *; put it in quotes"
            )

        self._value_count += anchor.value_count
        self._aliased_value_count += anchor.value_count
        if self._aliased_value_count > MAX_ALIASED_VALUES:
            raise YamlError(
                f"line {line}: the file's YAML aliases (*name) expand to more than "
                f"{MAX_ALIASED_VALUES} values, which is the limit; use fewer aliases, or split the file"
            )

        node = copy(anchor.node)
        node.start_mark = event.start_mark
        node.end_mark = event.end_mark
        return node
