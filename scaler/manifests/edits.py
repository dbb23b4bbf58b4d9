"""This module changes values in YAML text and leaves every other character as it is.

Loading a manifest and dumping it again would lose its comments and its layout, so the text is
edited directly. Text edits can go wrong, for example when an alias shares the edited value. Each
edit is therefore also made to the parsed data, and the new text must parse to exactly that data.
"""

import json
from collections.abc import Sequence
from typing import NamedTuple

import yaml

from scaler.config.yaml_nodes import YamlError
from scaler.config.yaml_text import Tree, pairs, plain
from scaler.manifests.files import File, parse_file
from scaler.manifests.objects import Location, is_null


class _Replacement(NamedTuple):
    """New text for the characters from `start` up to `end` of the original text."""

    start: int
    end: int
    text: str


class Edits:
    """The edits to one file. A method raises YamlError if an edit has to be made by hand."""

    def __init__(self, file: File) -> None:
        self._file = file
        self._text = file.text
        self._newline = "\r\n" if "\r\n" in file.text else "\n"
        # This is a set because a node that several aliases share is reached several times, and
        # must change only once.
        self._replacements: set[_Replacement] = set()
        # This holds what each edited document must parse to, by the document's index in the file.
        self._expected_documents: dict[int, Tree] = {}

    def set(self, location: Location, path: Sequence[str], value: str) -> None:
        """Set the value at `path` below the mapping at `location`, and add any missing keys."""
        node, expected = self._find(location)
        self._set_in_text(node, path, value)
        for key in path[:-1]:
            expected[key] = expected.get(key) or {}
            expected = expected[key]
        expected[path[-1]] = value

    def remove(self, location: Location, key: str) -> None:
        """Remove a key from the mapping at `location`.

        The key's value must be a scalar, or a mapping that holds a single scalar.
        """
        mapping, expected = self._find(location)
        del expected[key]

        key_node, value_node = pairs(mapping)[key]
        if (key_node, value_node) not in mapping.value:
            raise _edit_by_hand(mapping, "this mapping takes a key from an anchor")
        if isinstance(mapping, yaml.MappingNode) and mapping.flow_style:
            self._remove_from_flow_mapping(mapping, mapping.value.index((key_node, value_node)))
        elif self._is_block_mapping(value_node):
            # The two keys are removed separately, so that a comment between them stays.
            inner_key, inner_value = value_node.value[0]
            self._remove_lines(key_node, key_node)
            self._remove_lines(inner_key, inner_value)
        else:
            self._remove_lines(key_node, value_node)

    def result(self) -> File:
        """Return the edited file, or the original File object if there was no edit."""
        if not self._replacements:
            return self._file

        data = self._edited_text().encode()
        edited = parse_file(File(self._file.name, self._file.given_by_name, data))
        has_all_documents = len(edited.documents) == len(self._file.documents)
        for index, expected in self._expected_documents.items():
            if not has_all_documents or plain(edited.documents[index]) != expected:
                raise _edit_by_hand(
                    self._file.documents[index],
                    "an edit here would also change what an alias shares, or break the layout",
                )
        return edited

    def _edited_text(self) -> str:
        parts = []
        position = 0
        for replacement in sorted(self._replacements):
            parts.append(self._text[position : replacement.start])
            parts.append(replacement.text)
            position = replacement.end
        parts.append(self._text[position:])
        return "".join(parts)

    def _find(self, location: Location) -> tuple[yaml.Node, Tree]:
        """Return the node at a location, and the matching part of the expected document."""
        document_index = int(location[0])
        node = self._file.documents[document_index]
        if document_index not in self._expected_documents:
            self._expected_documents[document_index] = plain(node)
        expected = self._expected_documents[document_index]

        for step in location[1:]:
            if isinstance(step, int):
                node = node.value[step]
            else:
                _, node = pairs(node)[step]
            expected = expected[step]
        return node, expected

    def _set_in_text(self, node: yaml.Node, path: Sequence[str], value: str) -> None:
        if isinstance(node, yaml.MappingNode) and path:
            entries = pairs(node)
            if path[0] in entries:
                _, value_node = entries[path[0]]
                self._set_in_text(value_node, path[1:], value)
            elif node.flow_style:
                self._insert_into_flow_mapping(node, path, value)
            else:
                self._insert_into_block_mapping(node, path, value)
            return

        start = node.start_mark.index
        end = node.end_mark.index
        is_target_scalar = isinstance(node, yaml.ScalarNode) and not path
        if is_null(node) or (is_target_scalar and self._is_alias(node)):
            # A key without a value, such as `rollout:`, has no space after its colon yet.
            space = " " if start == end else ""
            self._replace(start, end, space + _as_json(path, value))
        elif is_target_scalar and node.value in self._text[start:end]:
            self._replace_scalar(node, value)
        else:
            raise _edit_by_hand(node, "this value has a form that cannot be edited")

    def _replace_scalar(self, node: yaml.Node, value: str) -> None:
        """Replace only the scalar's own characters, so that its quotes and its anchor stay."""
        if node.value:
            start = self._text.rindex(node.value, node.start_mark.index, node.end_mark.index)
        else:
            # The scalar is "" or '', so the value goes before the closing quote.
            start = node.end_mark.index - 1
        self._replace(start, start + len(node.value), value)

    def _insert_into_flow_mapping(
        self, mapping: yaml.MappingNode, path: Sequence[str], value: str
    ) -> None:
        """Add a first entry to a mapping that is written as `{a: b}`."""
        entry = _as_json(path, value).removeprefix("{").removesuffix("}")
        if mapping.value:
            first_key, _ = mapping.value[0]
            self._insert(first_key.start_mark.index, f"{entry}, ")
        else:
            closing_brace = mapping.end_mark.index - 1
            self._insert(closing_brace, entry)

    def _insert_into_block_mapping(
        self, mapping: yaml.MappingNode, path: Sequence[str], value: str
    ) -> None:
        """Add a first entry to a mapping that is written with one key on each line."""
        first_key, _ = mapping.value[0]
        position = self._start_of_line(first_key.start_mark.index)
        indent = " " * (first_key.start_mark.index - position)

        # Comments above the first key are about that key, so the new key goes above them.
        while position > 0:
            previous_line_start = self._start_of_line(position - 1)
            previous_line = self._text[previous_line_start:position]
            if not previous_line.lstrip().startswith("#"):
                break
            position = previous_line_start

        lines = [f"{indent}{'  ' * depth}{key}:" for depth, key in enumerate(path)]
        # A value such as `[::1]:9090` needs quotes, or YAML would not read it as a string.
        written_value = value if value[0].isalpha() else json.dumps(value)
        lines[-1] += f" {written_value}"
        self._insert(position, self._newline.join(lines) + self._newline)

    def _remove_lines(self, first: yaml.Node, last: yaml.Node) -> None:
        """Remove the whole lines from the start of one node to the end of another."""
        start = self._start_of_line(first.start_mark.index)
        line_break = self._text.find("\n", last.end_mark.index - 1)
        end = len(self._text) if line_break == -1 else line_break + 1
        self._replace(start, end, "")

    def _remove_from_flow_mapping(self, mapping: yaml.MappingNode, index: int) -> None:
        """Remove an entry of `{a: b, c: d}`, together with the comma after or before the entry."""
        key_node, value_node = mapping.value[index]
        start = key_node.start_mark.index
        end = value_node.end_mark.index
        if index + 1 < len(mapping.value):
            next_key, _ = mapping.value[index + 1]
            end = next_key.start_mark.index
        elif index > 0:
            _, previous_value = mapping.value[index - 1]
            start = previous_value.end_mark.index
        self._replace(start, end, "")

    def _replace(self, start: int, end: int, text: str) -> None:
        self._replacements.add(_Replacement(start, end, text))

    def _insert(self, position: int, text: str) -> None:
        self._replace(position, position, text)

    def _start_of_line(self, position: int) -> int:
        return self._text.rfind("\n", 0, position) + 1

    def _is_alias(self, node: yaml.Node) -> bool:
        return self._text.startswith("*", node.start_mark.index)

    def _is_block_mapping(self, node: yaml.Node) -> bool:
        if not isinstance(node, yaml.MappingNode):
            return False
        return not node.flow_style and not self._is_alias(node)


def _edit_by_hand(node: yaml.Node, reason: str) -> YamlError:
    return YamlError(f"line {node.start_mark.line + 1}: {reason}; edit it by hand")


def _as_json(path: Sequence[str], value: str) -> str:
    """Return the value nested under the keys of `path`, such as `{"a": {"b": "value"}}`.

    JSON is also valid YAML, and using it keeps a manifest valid that is written in JSON.
    """
    nested: object = value
    for key in reversed(path):
        nested = {key: nested}
    return json.dumps(nested)
