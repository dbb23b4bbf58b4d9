"""Changes to YAML text that leave every other character, and so every comment, as it is."""

import json
from collections.abc import Sequence

import yaml

from scaler.config.yaml_text import YamlError, documents, pairs


class Edits:
    def __init__(self, text: str) -> None:
        self._text = text
        self._newline = "\r\n" if "\r\n" in text else "\n"
        # A node that several aliases share is reached several times, and must change once.
        self._changes: dict[tuple[int, int, str], None] = {}

    def set(self, node: yaml.Node, path: Sequence[str], value: str) -> None:
        """Set the text at a path below a mapping, adding the keys that are missing."""
        start, end = node.start_mark.index, node.end_mark.index
        if isinstance(node, yaml.MappingNode) and path:
            if path[0] in (own := pairs(node)):
                self.set(own[path[0]][1], path[1:], value)
            else:
                self._insert(node, path, value)
        elif isinstance(node, yaml.ScalarNode) and node.tag.endswith(":null"):
            self._changes[start, end, " " * (start == end) + _flow(path, value)] = None
        elif isinstance(node, yaml.ScalarNode) and not path and node.value in self._text[start:end]:
            # The span holds quotes and anchors too, which stay.
            at = self._text.rindex(node.value, start, end) if node.value else end - 1
            self._changes[at, at + len(node.value), value] = None
        else:
            raise YamlError(
                f"line {node.start_mark.line + 1}: this value has a form that cannot be edited"
            )

    def result(self) -> str:
        parts, done = [], 0
        for start, end, text in sorted(self._changes):
            parts += [self._text[done:start], text]
            done = end
        result = "".join([*parts, self._text[done:]])
        try:
            if self._changes:
                documents(result)
        except YamlError:
            raise YamlError(
                "its layout or line ends cannot be edited safely; edit it by hand"
            ) from None
        return result

    def _insert(self, mapping: yaml.MappingNode, path: Sequence[str], value: str) -> None:
        if mapping.flow_style:
            at = (
                mapping.value[0][0].start_mark.index
                if mapping.value
                else mapping.end_mark.index - 1
            )
            self._changes[at, at, _flow(path, value)[1:-1] + ", " * bool(mapping.value)] = None
            return
        first = mapping.value[0][0].start_mark
        at = self._text.rfind("\n", 0, first.index) + 1
        indent = " " * (first.index - at)
        # Comments above the first key are about that key, so the new one goes above them.
        while at and self._text[
            (above := self._text.rfind("\n", 0, at - 1) + 1) : at
        ].lstrip().startswith("#"):
            at = above
        lines = [f"{indent}{'  ' * depth}{key}:" for depth, key in enumerate(path)]
        lines[-1] += f" {value if value[0].isalpha() else json.dumps(value)}"
        self._changes[at, at, self._newline.join([*lines, ""])] = None


def _flow(path: Sequence[str], value: str) -> str:
    """As JSON, so that a manifest in JSON stays one."""
    nested: object = value
    for key in reversed(path):
        nested = {key: nested}
    return json.dumps(nested)
