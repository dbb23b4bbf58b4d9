"""This module copies parts of manifests into a new one, so that kubectl reads the same values.

PyYAML and kubectl disagree about some unquoted values. To kubectl `y` is a boolean and `1e3` is a
number, whereas PyYAML takes both for strings and would print them without quotes. So a number or a
boolean keeps the exact text that it had, and a string is quoted unless it is plainly a word.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import yaml

from scaler.config.yaml_text import pairs
from scaler.manifests.objects import is_null

Manifest: TypeAlias = dict[str, Any]

_STRING_TAG = "tag:yaml.org,2002:str"
# PyYAML itself quotes longer words with a special meaning, such as `no` and `null`.
_WORD = re.compile(r"[A-Za-z/].+|--[a-z].*")
_NO_LINE_WRAPPING = 2**30


def copy_of(node: yaml.Node) -> Any:
    """Return a node's content as dicts, lists and strings. Numbers and booleans remain nodes."""
    if isinstance(node, yaml.MappingNode):
        return {key: copy_of(value) for key, (_, value) in pairs(node).items()}
    if isinstance(node, yaml.SequenceNode):
        return [copy_of(item) for item in node.value]
    if is_null(node):
        return None
    return node.value if node.tag == _STRING_TAG else node


def scalars_in(node: yaml.Node | None) -> Iterator[yaml.Node]:
    """Yield every single value in a node, at any depth."""
    if isinstance(node, yaml.MappingNode):
        for _, value in pairs(node).values():
            yield from scalars_in(value)
    elif isinstance(node, yaml.SequenceNode):
        for item in node.value:
            yield from scalars_in(item)
    elif node is not None:
        yield node


def to_yaml(manifests: Sequence[Manifest]) -> str:
    return yaml.dump_all(
        manifests, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=_NO_LINE_WRAPPING
    )


class _Dumper(yaml.SafeDumper):
    """This class holds the representers below, so that other users of PyYAML do not get them."""


def _represent_string(_: _Dumper, text: str) -> yaml.Node:
    if "\n" in text:
        return yaml.ScalarNode(_STRING_TAG, text, style="|")
    return yaml.ScalarNode(_STRING_TAG, text, style=None if _WORD.fullmatch(text) else '"')


def _represent_scalar_node(_: _Dumper, node: yaml.ScalarNode) -> yaml.Node:
    return yaml.ScalarNode(node.tag, node.value)


_Dumper.add_representer(str, _represent_string)
_Dumper.add_representer(yaml.ScalarNode, _represent_scalar_node)
