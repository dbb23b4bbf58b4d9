"""This module holds the two records that all checks share.

A Finding is one line of the output of `check`. A ParsedTrigger is a trigger of this scaler that was
parsed successfully, and is the input of most checks.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import yaml

from scaler.config.trigger import Trigger
from scaler.manifests.objects import KedaObject
from scaler.text import printable

Level = Literal["error", "warning", "skipped", "ok"]


class Finding(NamedTuple):
    """One line of output. Only the level "error" makes `check` fail."""

    level: Level
    where: str
    """This is the file, followed by the object and the trigger if the finding is about those."""
    message: str

    @classmethod
    def error(cls, where: str, message: str) -> "Finding":
        return cls("error", where, message)

    @classmethod
    def warning(cls, where: str, message: str) -> "Finding":
        return cls("warning", where, message)

    @classmethod
    def skipped(cls, where: str, message: str) -> "Finding":
        """Return a note about something that could not be checked."""
        return cls("skipped", where, message)

    @classmethod
    def ok(cls, where: str, message: str) -> "Finding":
        """Return a note about something that `check --live` has confirmed with Azure."""
        return cls("ok", where, message)

    def __str__(self) -> str:
        return printable(f"{self.level}: {self.where}: {self.message}")


class ParsedTrigger(NamedTuple):
    """A valid Azure trigger, together with its place in the manifests."""

    where: str
    """This names the trigger in findings, as in "a.yaml: ScaledJob ci/linux: triggers[0]"."""
    owner: KedaObject
    """This is the ScaledJob or ScaledObject that has the trigger."""
    node: yaml.Node
    trigger: Trigger
    templated_keys: list[str]
    """These keys hold a template variable, so their values in `trigger` are not the real ones."""
    dropped_keys: tuple[str, ...] = ()
    """KEDA drops these `FromEnv` keys, as their variables do not exist. `trigger` lacks them too."""


def skipped_template_variables(where: str, keys: Sequence[str]) -> Finding:
    return Finding.skipped(where, f"{', '.join(keys)}: a template variable cannot be checked")
