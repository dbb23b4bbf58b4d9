"""Reads the nested mappings of the config file.

A `Section` wraps one YAML mapping and knows its path in the file. All sections of a file add their
mistakes to one shared list, with the full path of the key, as in
"budgets.root.shares.dev.wieght: unknown key; did you mean weight?".
"""

from collections.abc import Collection, Iterator

from scaler.config.fields import Fields, Problem, entries, nearest
from scaler.config.yaml_text import Tree
from scaler.text import printable


class Section(Fields):
    """One mapping of the config file.

    `raw_values` has the value of every valid key, including lists, mappings and null. The methods
    that are inherited from `Fields`, and the `in` operator, see only the non-empty text values.
    """

    def __init__(
        self, tree: Tree, path: str, problems: list[Problem], known_keys: Collection[str] | None
    ) -> None:
        """`known_keys` lists the valid keys. It is None if the keys are names that users choose."""
        prefix = f"{path}." if path else ""
        super().__init__({}, problems, prefix)
        self.path = path
        self.raw_values: dict[str, Tree] = {}
        if tree is None:
            return
        if not isinstance(tree, dict):
            problems.append(Problem(path or "the file", "must be a mapping of keys to values"))
            return

        for key, value in tree.items():
            if known_keys is not None and key not in known_keys:
                self._reject_unknown_key(key, known_keys)
                continue
            self.raw_values[key] = value
            if isinstance(value, str) and value.strip():
                self.values[key] = value.strip()

    def _reject_unknown_key(self, key: str, known_keys: Collection[str]) -> None:
        suggestion = nearest(key, known_keys)
        if suggestion:
            self.reject(printable(key), f"unknown key; did you mean {suggestion}?")
        else:
            self.reject(printable(key), f"unknown key; valid here: {', '.join(known_keys)}")

    def require_single_values(self, *keys: str) -> None:
        """Record a mistake for each of these keys that holds a list or a mapping."""
        for key in keys:
            if isinstance(self.raw_values.get(key), list | dict):
                self.reject(printable(key), "must be a single value")

    def section(self, key: str, known_keys: Collection[str] | None) -> "Section":
        """Return the mapping under the key. A key that is not set gives an empty section."""
        path = self._prefix + printable(key)
        return Section(self.raw_values.get(key), path, self.problems, known_keys)

    def named_sections(
        self, key: str, known_keys: Collection[str]
    ) -> Iterator[tuple[str, "Section"]]:
        """Yield the name and the section of each entry under a key such as `connections`."""
        parent = self.section(key, known_keys=None)
        for name in parent.raw_values:
            if not name or "/" in name or name != name.strip() or not name.isprintable():
                parent.reject(
                    printable(name),
                    "a name cannot be empty, contain a / or a control character, "
                    "or start or end with a space",
                )
            yield name, parent.section(name, known_keys)

    def lowercase_list(self, key: str) -> tuple[str, ...] | None:
        """Return a list of names in lower case, or None if the key is not set.

        The value can be a YAML list such as `[ci, shop]`, or text such as `ci, shop`.
        """
        value = self.raw_values.get(key)
        if value is None:
            return None
        items = value if isinstance(value, list) else [value]
        if any(isinstance(item, list | dict) for item in items):
            self.reject(key, "must be a list of names")
            return ()

        names = []
        for item in items:
            names += entries(item or "")
        return tuple(name.lower() for name in names)
