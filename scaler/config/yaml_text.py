"""Reads the YAML of config files and manifests.

An ordinary YAML loader turns `no` into False, and forgets where each value was. This module returns
nodes instead, which keep the text of each value and its position in the file. Messages can then name
a line, and the `migrate` command can edit a file in place. `plain` turns a node into dicts, lists
and strings.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import yaml

from scaler.config.yaml_nodes import (
    MAX_DEPTH,
    TOO_DEEP_MESSAGE,
    Composer,
    YamlError,
    describe_no_break_space,
)

MAX_BYTES = 8 * 2**20

Tree: TypeAlias = Any
"""Nested dicts and lists of strings, with None for null."""

_NULL_TAG = "tag:yaml.org,2002:null"
_MERGE_TAG = "tag:yaml.org,2002:merge"


def decode(data: bytes) -> str:
    """Return a file's text without a byte order mark. Raise YamlError if too large or not UTF-8."""
    if len(data) > MAX_BYTES:
        raise YamlError(f"is larger than {MAX_BYTES // 2**20} MiB")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise YamlError("is not UTF-8 text; save it as UTF-8") from None


def documents(
    text: str, is_strict: Callable[[yaml.Node], bool] = lambda _: False
) -> list[yaml.Node]:
    """Return the root node of every document, and raise YamlError if the text is not valid YAML.

    A document for which `is_strict` returns true is also refused if it has a no-break space where an
    ordinary space was probably meant.
    """
    try:
        return Composer(text, is_strict).documents()
    except yaml.MarkedYAMLError as error:
        raise YamlError(_describe_syntax_error(error, text)) from None
    except yaml.YAMLError:
        raise YamlError("contains a control character; save it as plain UTF-8 text") from None


def _describe_syntax_error(error: yaml.MarkedYAMLError, text: str) -> str:
    message = f"is not valid YAML: {error.problem}"
    if error.problem_mark:
        message = f"line {error.problem_mark.line + 1}: {message}"

    # A no-break space is invisible, and may well be the cause of the error.
    no_break_space = describe_no_break_space(text)
    if no_break_space:
        message = f"{message}; {no_break_space}"
    return message


def pairs(node: yaml.Node | None) -> dict[str, tuple[yaml.Node, yaml.Node]]:
    """Return the key node and the value node of each key in a mapping, by the key's text.

    Keys that are merged in with `<<` are included, and the mapping's own keys win over them. A node
    that is not a mapping has no keys. Raise YamlError if a key is repeated or is not text.
    """
    nodes_by_key: dict[str, tuple[yaml.Node, yaml.Node]] = {}
    pending_mappings = [node]
    visited_ids = set()
    while pending_mappings:
        mapping = pending_mappings.pop(0)
        if not isinstance(mapping, yaml.MappingNode) or id(mapping) in visited_ids:
            continue
        visited_ids.add(id(mapping))

        keys_in_mapping = set()
        for key_node, value_node in mapping.value:
            line = key_node.start_mark.line + 1
            if key_node.tag == _MERGE_TAG:
                pending_mappings += _merged_mappings(value_node)
            elif not isinstance(key_node, yaml.ScalarNode):
                # YAML reads a template variable such as {{ name }} as a mapping used as a key.
                raise YamlError(f"line {line}: a key is not text; render templates first")
            elif key_node.value in keys_in_mapping:
                raise YamlError(f"line {line}: the key {key_node.value!r} is given twice")
            else:
                keys_in_mapping.add(key_node.value)
                nodes_by_key.setdefault(key_node.value, (key_node, value_node))
    return nodes_by_key


def _merged_mappings(merge_value: yaml.Node) -> list[yaml.Node]:
    """Return the mappings that a `<<` key merges in. Its value is one mapping or a list of them."""
    if isinstance(merge_value, yaml.SequenceNode):
        return list(merge_value.value)
    return [merge_value]


def plain(node: yaml.Node, depth: int = 0) -> Tree:
    """Return a node's content as dicts, lists and strings.

    Numbers and booleans stay strings, so it makes no difference whether the user quoted them.
    """
    if depth > MAX_DEPTH:
        raise YamlError(TOO_DEEP_MESSAGE)
    if isinstance(node, yaml.MappingNode):
        return {key: plain(value_node, depth + 1) for key, (_, value_node) in pairs(node).items()}
    if isinstance(node, yaml.SequenceNode):
        return [plain(item, depth + 1) for item in node.value]
    if node.tag == _NULL_TAG:
        return None
    return node.value
