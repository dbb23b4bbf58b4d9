"""This module finds the chart's values and the server's config file among the input files.

Neither has a `kind`, so they are recognised by their keys. Most values files in a repository belong
to other charts, so a file in a folder needs clearer evidence than a file that was given by name.
Values can also be inside a Flux HelmRelease, an Argo CD Application or a parent chart's values.
"""

from collections.abc import Sequence
from typing import NamedTuple

import yaml

from scaler.config import yaml_text
from scaler.config.fields import nearest
from scaler.config.file import SECTIONS, Config, InvalidConfig, parse_config
from scaler.config.yaml_nodes import YamlError
from scaler.config.yaml_text import pairs, plain
from scaler.manifests.files import File
from scaler.manifests.findings import Finding
from scaler.manifests.objects import SCALER_NAME, child, is_null, text_at
from scaler.manifests.text_search import embedded_external_triggers, lines_to_migrate_by_hand
from scaler.manifests.values import TOP_LEVEL_KEYS, Installation, read_values

# Few other charts have these values, unlike `image` or `resources`.
_DISTINCTIVE_VALUES = {
    "allowJobDeletion",
    "clusterName",
    "namespaces",
    "triggerAuthentication",
    "workloadIdentity",
}
# The spec of a Flux HelmRelease or an Argo CD Application names its chart at one of these paths.
_CHART_NAME_PATHS = (
    ("chart", "spec", "chart"),
    ("chartRef", "name"),
    ("source", "chart"),
    ("source", "path"),
)


class InstallationFile(NamedTuple):
    """Values or a config file, together with the file in which they were found."""

    file: File
    installation: Installation


class _ValuesAreElsewhere(Exception):
    """A release of the chart takes some of its values from a place that `check` cannot read."""


def find_installations(files: Sequence[File]) -> tuple[list[InstallationFile], list[Finding]]:
    """Return all valid values and config files, and the findings about those that are not valid."""
    installation_files = []
    findings = []
    for file in files:
        if _holds_embedded_triggers(file):
            continue
        installations, file_findings = _read_file(file)
        installation_files += [InstallationFile(file, entry) for entry in installations]
        findings += file_findings
    return installation_files, findings


def choose_installation(
    installation_files: Sequence[InstallationFile],
) -> tuple[Installation, list[Finding]]:
    """Return the installation to check the manifests against, with a warning if that is ambiguous.

    The config and the values may come from two different files. Files that were given by name win
    over files that were found in a folder.
    """
    given_by_name = [entry for entry in installation_files if entry.file.given_by_name]
    candidates = given_by_name or installation_files
    with_config = [entry for entry in candidates if entry.installation.config]
    with_values = [entry for entry in candidates if entry.installation.values]

    for entries in (with_config, with_values):
        if len(entries) > 1:
            message = (
                "there are several config files or sets of values, so the manifests are checked "
                "against none of them; give only the right one by name"
            )
            return Installation(), [Finding.warning(entries[1].file.label, message)]

    config = with_config[0].installation.config if with_config else None
    values = with_values[0].installation.values if with_values else None
    if values and not config:
        # Values without `config` install a server that has the default config.
        config = Config()
    return Installation(config, values), []


def _holds_embedded_triggers(file: File) -> bool:
    """Return whether the file is a template for triggers, or the values of a chart of agents."""
    if lines_to_migrate_by_hand(file):
        return True
    return bool(embedded_external_triggers(file)) and not file.objects


def _read_file(file: File) -> tuple[list[Installation], list[Finding]]:
    documents = [document for document in file.documents if not is_null(document)]
    if file.given_by_name and not documents and not file.problem:
        return [], [Finding.error(file.label, "is empty")]

    installations = []
    has_standalone_document = False
    try:
        for document in documents:
            installation = _read_document(document, file)
            if installation is None:
                continue
            installations.append(installation)
            if not child(document, "kind"):
                has_standalone_document = True
    except _ValuesAreElsewhere:
        message = "this release also takes values from elsewhere, so its values are not used"
        return [], [Finding.skipped(file.label, message)]
    except YamlError as error:
        if not file.must_be_valid:
            return [], []
        return [], [Finding.error(file.label, str(error))]
    except InvalidConfig as error:
        return [], [Finding.error(file.label, problem) for problem in error.problems]

    if has_standalone_document and len(documents) > 1:
        message = "a config file must be one YAML document, but this file has several"
        return installations, [Finding.error(file.label, message)]
    return installations, []


def _read_document(document: yaml.Node, file: File) -> Installation | None:
    """Return the values or the config in a document, or None if the document is something else.

    Raise YamlError if the file was given by name and the document cannot be recognised at all.
    """
    if child(document, "kind"):
        return _read_release(child(document, "spec"), file)

    keys = set(pairs(document))
    config_sections = set(pairs(child(document, "config")))
    if "apiVersion" in keys:
        # A KEDA object without a kind is reported together with the other misspellings.
        if file.given_by_name and not text_at(document, "apiVersion").startswith("keda."):
            raise YamlError(f"line {document.start_mark.line + 1}: the object has no kind")
        return None

    subchart_values = child(document, SCALER_NAME)
    if isinstance(subchart_values, yaml.MappingNode):
        return read_values(plain(subchart_values), file.label)
    if _looks_like_values(document, config_sections, file):
        return read_values(plain(document), file.label)
    if _looks_like_config(keys, file):
        return Installation(parse_config(plain(document)))

    if not file.given_by_name:
        return None
    if isinstance(document, yaml.MappingNode) and not keys:
        return Installation(Config())
    raise YamlError(
        f"is not a manifest, values of this chart, or a config file ({', '.join(SECTIONS)})"
    )


def _looks_like_values(document: yaml.Node, config_sections: set[str], file: File) -> bool:
    keys = set(pairs(document))
    # A key that is close to a known key counts too, so that its typo is reported.
    has_only_chart_keys = bool(keys) and all(nearest(key, TOP_LEVEL_KEYS) for key in keys)
    has_our_config = bool(config_sections) and config_sections <= set(SECTIONS)
    is_distinctive = bool(keys & _DISTINCTIVE_VALUES) or has_our_config
    names_this_scaler = _names_this_scaler(document, file)

    if file.given_by_name:
        return has_only_chart_keys or is_distinctive or "config" in keys
    return has_only_chart_keys and (is_distinctive or names_this_scaler)


def _names_this_scaler(document: yaml.Node, file: File) -> bool:
    return SCALER_NAME in file.name or SCALER_NAME in text_at(document, "image", "repository")


def _looks_like_config(keys: set[str], file: File) -> bool:
    section_keys = {key for key in keys if nearest(key, SECTIONS)}
    if not section_keys:
        return False
    return file.given_by_name or section_keys == keys


def _read_release(spec: yaml.Node | None, file: File) -> Installation | None:
    """Return the values of a Flux or Argo CD release of this chart, or None for any other object."""
    if not any(text_at(spec, *path).endswith(SCALER_NAME) for path in _CHART_NAME_PATHS):
        return None

    argo_helm = child(spec, "source", "helm")
    if (
        child(spec, "valuesFrom")
        or child(argo_helm, "valueFiles")
        or child(argo_helm, "parameters")
    ):
        raise _ValuesAreElsewhere

    # Flux has the values in `values`. Argo CD has them either as an object or as a string of YAML.
    candidates = [child(spec, "values"), child(argo_helm, "valuesObject")]
    candidates += yaml_text.documents(text_at(argo_helm, "values"))
    for values in candidates:
        if values is not None:
            return read_values(plain(values), file.label)
    return read_values({}, file.label)
