"""Reads the files and folders that a command is given."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from scaler.config import yaml_text
from scaler.config.yaml_nodes import YamlError
from scaler.manifests.blanks import uncommented
from scaler.manifests.objects import NAME, SCALED_KINDS, Object, is_bystander, keda_objects
from scaler.text import printable

STDIN = "-"

_YAML = (".yaml", ".yml", ".json")
_TERRAFORM = (".tf", ".tfvars", ".hcl")
_TEMPLATES = (*_TERRAFORM, "tpl", "tmpl", ".template", ".j2", "sonnet")
_OF_KEDA = re.compile(rb"(?i)keda\.sh/v1|Scaled(Job|Object)|scalerAddress|scaling_?Strategy")
_OF_AZURE = re.compile(rb"azure-(pipelines|servicebus)")
_OF_OURS = re.compile(
    rb"TriggerAuthentication|triggerAuthentication|workloadIdentity|allowJobDeletion|clusterName"
    rb"|namespaces|connections|allowedHosts|budgets|priorityClasses|backoff|organizations"
    rb"|startDeadlineSeconds"
    rb"|keda-azure-scaler"
)


@dataclass
class File:
    name: str
    named: bool = True
    """It was given by name, and not found in a folder."""
    data: bytes = b""
    text: str = ""
    documents: list[yaml.Node] = field(default_factory=list)
    objects: list[Object] = field(default_factory=list)
    problem: str | None = None
    """Why it has no documents."""

    @property
    def label(self) -> str:
        return "standard input" if self.name == STDIN else printable(self.name)

    @property
    def scaled(self) -> list[Object]:
        return [each for each in self.objects if each.kind in SCALED_KINDS]

    @property
    def is_template(self) -> bool:
        """Some tool must render it before it is a manifest."""
        has_marks = bool(re.search(r"\{\{|\{%|%\{", self.text))
        return self.problem is not None and (has_marks or self.name.endswith(_TEMPLATES))

    @property
    def matters(self) -> bool:
        """A folder also holds files that have nothing to do with KEDA. They need not be valid."""
        return self.named or not self.data or bool(_OF_KEDA.search(self.data.replace(b"\0", b"")))


def read_files(names: Sequence[str]) -> list[File]:
    files: dict[Path, File] = {}
    for name in names:
        if name != STDIN and Path(name).is_dir():
            for path in _below(name):
                if path.resolve() not in files and (file := _read(str(path), named=False)):
                    files[path.resolve()] = file
        elif file := _read(name, named=True):
            files[Path(name).resolve()] = file
    return list(files.values())


def parse(file: File) -> File:
    """Fills in what its data holds."""
    try:
        file.text = yaml_text.decode(file.data)
        if file.name.endswith(_TERRAFORM):
            raise YamlError("is Terraform, and no manifest")
        documents = yaml_text.documents(uncommented(file.text), lambda it: not is_bystander(it))
        file.objects, file.documents = list(keda_objects(documents, file.label)), documents
    except YamlError as error:
        file.problem = str(error)
    return file


def _below(folder: str) -> Iterator[Path]:
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        seen.add(Path(parent).resolve())
        folders[:] = sorted(
            n for n in folders if n[0] != "." and Path(parent, n).resolve() not in seen
        )
        for name in sorted(names):
            path = Path(parent, name)
            if name.lower().endswith(_YAML + _TEMPLATES) and name[0] != "." and path.is_file():
                yield path


def _read(name: str, *, named: bool) -> File | None:
    try:
        if name == STDIN:
            data = sys.stdin.buffer.read(yaml_text.MAX_BYTES + 1)
        else:
            with Path(name).open("rb") as opened:
                data = opened.read(yaml_text.MAX_BYTES + 1)
    except OSError as error:
        return File(name, named, problem=f"cannot be read: {error.strerror}")
    # Without its zero bytes UTF-16 shows its words too, and so is refused and not passed over.
    letters = data.replace(b"\0", b"")
    is_telling = NAME in name or "kustomization" in name.lower()
    if (
        named
        or is_telling
        or any(words.search(letters) for words in (_OF_KEDA, _OF_AZURE, _OF_OURS))
    ):
        return parse(File(name, named, data))
    return None
