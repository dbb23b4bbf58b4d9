"""One mapping of the config file, which reports every mistake with its path."""

from collections.abc import Collection, Iterator

from scaler.config.fields import Fields, Problem, entries, nearest
from scaler.config.yaml_text import Tree
from scaler.text import printable


class Section(Fields):
    def __init__(
        self, tree: Tree, path: str, problems: list[Problem], known: Collection[str] | None
    ) -> None:
        """`known` lists the valid keys; None means that the keys are names of the user's choice."""
        super().__init__({}, problems, f"{path}." if path else "")
        self.path = path
        self.trees: dict[str, Tree] = {}
        if tree is not None and not isinstance(tree, dict):
            problems.append(Problem(path or "the file", "must be a mapping of keys to values"))
            return
        for key, value in (tree or {}).items():
            if known is not None and key not in known:
                meant = nearest(key, known)
                hint = f"did you mean {meant}?" if meant else f"valid here: {', '.join(known)}"
                self.reject(printable(key), f"unknown key; {hint}")
                continue
            self.trees[key] = value
            if isinstance(value, str) and value.strip():
                self.values[key] = value.strip()

    def scalars(self, *keys: str) -> None:
        """Report those of the keys that hold a list or a mapping."""
        for key in keys:
            if isinstance(self.trees.get(key), list | dict):
                self.reject(printable(key), "must be a single value")

    def section(self, key: str, known: Collection[str] | None) -> "Section":
        return Section(self.trees.get(key), self._prefix + printable(key), self.problems, known)

    def named(self, key: str, known: Collection[str]) -> Iterator[tuple[str, "Section"]]:
        """The entries of a mapping from names to sections."""
        parent = self.section(key, None)
        for name in parent.trees:
            if not name or "/" in name or name != name.strip() or not name.isprintable():
                parent.reject(printable(name), "a name cannot be empty, hold a / or end in a space")
            yield name, parent.section(name, known)

    def strings(self, key: str) -> tuple[str, ...] | None:
        value = self.trees.get(key)
        if value is None:
            return None
        items = value if isinstance(value, list) else [value]
        if any(isinstance(item, list | dict) for item in items):
            self.reject(key, "must be a list of names")
            return ()
        return tuple(entry.lower() for item in items for entry in entries(item or ""))
