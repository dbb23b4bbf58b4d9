"""This module reads the files and folders that a command is given.

A file that is given by name is always parsed. A folder may be a whole repository, so a file in a
folder is parsed only if its name or its text suggests that it concerns KEDA or this scaler. A file
that cannot be read or parsed raises no exception: the reason is kept in `File.problem`.
"""

import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from scaler.config import yaml_text
from scaler.config.yaml_nodes import YamlError
from scaler.manifests.objects import (
    SCALED_KINDS,
    SCALER_NAME,
    KedaObject,
    is_core_kubernetes_object,
    keda_objects,
)
from scaler.manifests.template_variables import protect_hash_variables
from scaler.text import printable

STDIN = "-"
SCRIPT_SUFFIXES = (".sh", ".bash", ".zsh", ".ps1", ".psm1", ".cmd", ".bat", ".mk")

_YAML_SUFFIXES = (".yaml", ".yml", ".json")
_TERRAFORM_SUFFIXES = (".tf", ".tfvars", ".hcl")
# The suffixes without a dot also match longer ones, such as .tftpl, .gotmpl and .jsonnet.
_TEMPLATE_SUFFIXES = (*_TERRAFORM_SUFFIXES, "tpl", "tmpl", ".template", ".j2", "sonnet")
_TEMPLATE_SYNTAX = re.compile(r"\{\{|\{%|%\{")

_KEDA_WORDS = re.compile(rb"(?i)keda\.sh/v1|Scaled(Job|Object)|scalerAddress|scaling_?Strategy")
_AZURE_TRIGGER_WORDS = re.compile(rb"azure-(pipelines|servicebus)")
_AGENT_WORDS = re.compile(rb"AZP_URL")
_INSTALLATION_WORDS = re.compile(
    rb"TriggerAuthentication|triggerAuthentication|workloadIdentity|allowJobDeletion|clusterName"
    rb"|namespaces|connections|allowedHosts|budgets|priorityClasses|backoff|organizations"
    rb"|startDeadlineSeconds"
    rb"|keda-azure-scaler"
)


@dataclass
class File:
    """One input file. `parse_file` fills in the fields after `data`."""

    name: str
    given_by_name: bool = True
    """This is false for a file that was found in a folder."""
    data: bytes = b""
    text: str = ""
    documents: list[yaml.Node] = field(default_factory=list)
    objects: list[KedaObject] = field(default_factory=list)
    """These are the KEDA objects among the documents."""
    problem: str | None = None
    """This says why the file could not be read or parsed. Such a file has no documents."""

    @property
    def label(self) -> str:
        """Return the name of the file as messages show it."""
        return "standard input" if self.name == STDIN else printable(self.name)

    @property
    def scaled_jobs_and_objects(self) -> list[KedaObject]:
        """Return the ScaledJobs and ScaledObjects in the file."""
        return [keda_object for keda_object in self.objects if keda_object.kind in SCALED_KINDS]

    @property
    def is_template(self) -> bool:
        """Return whether the file becomes a manifest only after some tool has rendered it."""
        if self.problem is None:
            return False
        has_template_suffix = self.name.endswith(_TEMPLATE_SUFFIXES + SCRIPT_SUFFIXES)
        return has_template_suffix or bool(_TEMPLATE_SYNTAX.search(self.text))

    @property
    def must_be_valid(self) -> bool:
        """Return whether a problem with this file must be reported.

        A folder also holds files that have nothing to do with KEDA, and those need not be valid.
        A file without data may be unreadable, so nothing shows that it is unrelated.
        """
        return self.given_by_name or not self.data or _mentions(_KEDA_WORDS, self.data)


def read_files(names: Sequence[str]) -> list[File]:
    """Read files, folders and standard input. A file that is reached twice is returned once."""
    files_by_path: dict[Path, File] = {}
    for name in names:
        is_folder = name != STDIN and Path(name).is_dir()
        if not is_folder:
            files_by_path[Path(name).resolve()] = _read_named_file(name)
            continue
        for path in _candidate_paths(name):
            if path.resolve() in files_by_path:
                continue
            file = _read_file_in_folder(str(path))
            if file is not None:
                files_by_path[path.resolve()] = file
    return list(files_by_path.values())


def parse_file(file: File) -> File:
    """Fill in the file's text, documents and objects from its data, and return the same File."""
    try:
        file.text = yaml_text.decode(file.data)
        if file.name.endswith(_TERRAFORM_SUFFIXES):
            raise YamlError("is a Terraform file, not a manifest")
        if file.name.endswith(SCRIPT_SUFFIXES):
            raise YamlError("is a script, not a manifest")
        documents = yaml_text.documents(protect_hash_variables(file.text), _forbids_no_break_spaces)
        file.objects = list(keda_objects(documents, file.label))
        file.documents = documents
    except YamlError as error:
        file.problem = str(error)
    return file


def _forbids_no_break_spaces(document: yaml.Node) -> bool:
    """Return False for an object such as a ConfigMap, where a no-break space hides no trigger."""
    return not is_core_kubernetes_object(document)


def _candidate_paths(folder: str) -> Iterator[Path]:
    """Yield the YAML, JSON and template files below a folder, apart from hidden ones."""
    for path in walk(folder, skips_folder=lambda name: name.startswith(".")):
        if is_candidate(path.name) and not path.name.startswith("."):
            yield path


def is_candidate(file_name: str) -> bool:
    """Return whether the name is that of a YAML, JSON or template file."""
    return file_name.lower().endswith(_YAML_SUFFIXES + _TEMPLATE_SUFFIXES)


def walk(folder: str, skips_folder: Callable[[str], bool]) -> Iterator[Path]:
    """Yield the regular files below a folder. `skips_folder` is given the name of each subfolder."""
    visited_folders = set()
    for parent, subfolders, file_names in os.walk(folder, followlinks=True):
        visited_folders.add(Path(parent).resolve())
        # os.walk enters only the folders that stay in this list. Leaving out the visited ones
        # ends a loop of symbolic links.
        subfolders[:] = sorted(
            name
            for name in subfolders
            if not skips_folder(name) and Path(parent, name).resolve() not in visited_folders
        )
        for name in sorted(file_names):
            path = Path(parent, name)
            # Unlike Path.is_file, this does not raise for a file that the user may not look at.
            if os.path.isfile(path):  # noqa: PTH113
                yield path


def read_text(name: str) -> File:
    """Return a file whose text can be searched for triggers. The file is not parsed."""
    file = _read(name, given_by_name=False)
    if _mentions(_KEDA_WORDS, file.data) or _mentions(_AZURE_TRIGGER_WORDS, file.data):
        # The words to search for are ASCII, so the file's encoding does not matter.
        file.text = file.data.replace(b"\0", b"").decode("ascii", errors="ignore")
    return file


def _read_named_file(name: str) -> File:
    file = _read(name, given_by_name=True)
    return file if file.problem else parse_file(file)


def _read_file_in_folder(name: str) -> File | None:
    """Return the parsed file, or None if the file has nothing to do with KEDA or this scaler."""
    file = _read(name, given_by_name=False)
    if file.problem:
        return file
    if SCALER_NAME in name or "kustomization" in name.lower():
        return parse_file(file)
    for words in (_KEDA_WORDS, _AZURE_TRIGGER_WORDS, _AGENT_WORDS, _INSTALLATION_WORDS):
        if _mentions(words, file.data):
            return parse_file(file)
    return None


def _read(name: str, *, given_by_name: bool) -> File:
    # One byte beyond the limit is enough for parsing to notice that the file is too large.
    limit = yaml_text.MAX_BYTES + 1
    try:
        if name == STDIN:
            data = sys.stdin.buffer.read(limit)
        else:
            with Path(name).open("rb") as stream:
                data = stream.read(limit)
    except OSError as error:
        return File(name, given_by_name, problem=f"cannot be read: {error.strerror}")
    return File(name, given_by_name, data)


def _mentions(words: re.Pattern[bytes], data: bytes) -> bool:
    # Dropping the zero bytes makes the words of a UTF-16 file visible too. Such a file is then
    # refused with a message, and not silently passed over.
    return bool(words.search(data.replace(b"\0", b"")))
