"""Tests for loading the server's config file.

Most tests change one thing in a valid file. They then check either that the result is the same, or
that exactly one mistake is reported.
"""

import codecs
import re
import textwrap

import pytest
import yaml

from scaler.config import capacity, file
from scaler.config.file import SECTIONS, InvalidConfig, load_config
from scaler.config.quantity import quantity
from scaler.plan.policy import BackoffSettings
from tests.support.commands import ROOT

YAML_BLOCK = re.compile(r"```ya?ml\n(?P<text>.*?)^ *```", re.DOTALL | re.MULTILINE)

VALID_CONFIG = """\
connections:
  builds:
    organizationURL: https://dev.azure.com/acme
    personalAccessTokenFile: /secrets/token
    namespaces: [ci]
allowedHosts: [dev.azure.com, "*.servicebus.windows.net"]
budgets:
  root:
    resources: {cpu: "12", memory: 8Gi, jobs: "20"}
    shares:
      "no": {}
      dev: {namespaces: [ci, shop], shares: {big: {weight: "100", namespaces: [ci, other]}}}
priorityClasses:
  low: {base: 100, step: 10, everySeconds: 3600, max: 130, namespaces: [ci]}
backoff: {}
"""


def with_service_principal(keys):
    return VALID_CONFIG.replace(
        "personalAccessTokenFile: /secrets/token", f"servicePrincipal: {keys}"
    )


@pytest.fixture
def load(tmp_path):
    """Return a function that saves text or bytes as a config file, and loads that file."""

    def save_and_load(content):
        if isinstance(content, str):
            content = content.encode()
        path = tmp_path / "config.yaml"
        path.write_bytes(content)
        return load_config(path)

    return save_and_load


EQUIVALENT_FILES = {
    "Windows line endings": VALID_CONFIG.replace("\n", "\r\n"),
    "byte order mark": codecs.BOM_UTF8 + VALID_CONFIG.encode(),
    "numbers and no without quotes": re.sub(r'"(12|20|100|no)"', r"\1", VALID_CONFIG),
    "empty documents": f"---\n# nothing\n---\n{VALID_CONFIG}---\n",
    "short forms": VALID_CONFIG.replace("{}", "").replace("namespaces: [ci]\n", "namespaces: ci\n"),
    "merge key": VALID_CONFIG.replace("low: {base: 100,", "low: {<<: {base: 100, step: 1},"),
}


@pytest.mark.parametrize("variant", EQUIVALENT_FILES)
def test_the_way_a_file_is_written_or_saved_does_not_change_its_meaning(load, variant):
    assert load(EQUIVALENT_FILES[variant]) == load(VALID_CONFIG)


def test_a_file_without_a_backoff_section_has_no_backoff_settings(load):
    assert load("").policy.backoff is None


def test_an_empty_backoff_section_gives_the_defaults(load):
    config = load("backoff:")

    assert config.policy.backoff == BackoffSettings(
        pods_ready_timeout_seconds=900,
        base_seconds=10,
        max_seconds=600,
        limit_count=None,
        restarts_wait=True,
    )


@pytest.mark.parametrize(
    ("content", "expected_text"),
    [
        (
            VALID_CONFIG.replace("weight", "wieght"),
            "budgets.root.shares.dev.shares.big.wieght: unknown key; did you mean weight?",
        ),
        ("colour: red", "colour: unknown key; valid here: connections"),
        (
            VALID_CONFIG.replace("    namespaces: [ci]\n", ""),
            "connections.builds.namespaces: missing",
        ),
        (
            VALID_CONFIG.replace("personalAccessTokenFile", "connectionStringFile"),
            "connections.builds: give exactly one of",
        ),
        (
            with_service_principal("{clientId: c, clientSecretFile: /s}"),
            "connections.builds.servicePrincipal.tenantId: missing",
        ),
        (
            with_service_principal("{tenantId: t, clientId: a/b, clientSecretFile: /s}"),
            "servicePrincipal.clientId: is not an id",
        ),
        (
            with_service_principal("{tenantId: t, clientId: c}"),
            "servicePrincipal: give exactly one of: clientSecretFile; certificateFile",
        ),
        (
            with_service_principal(
                "{tenantId: t, clientId: c, clientSecretFile: /s, certificateFile: /c}"
            ),
            "servicePrincipal: give exactly one of",
        ),
        (
            with_service_principal(
                "{tenantId: t, clientId: c, certificateFile: /c, clientSecret: hunter2}"
            ),
            "servicePrincipal.clientSecret: unknown key",
        ),
        (
            with_service_principal(
                "{tenantId: t, clientId: c, certificateFile: /c}\n    workloadIdentity: {}"
            ),
            "connections.builds: give exactly one of",
        ),
        (
            VALID_CONFIG.replace("8Gi", "8GB"),
            'budgets.root.resources.memory: "8GB" is not a quantity',
        ),
        (VALID_CONFIG.replace("memory", "gpu"), "such as nvidia.com/gpu"),
        (VALID_CONFIG.replace('"20"', "1.5"), "jobs: must be a whole number"),
        (
            VALID_CONFIG.replace('"no": {}', "a: {max: {nvidia.com/gpu: 1}}"),
            "is not a resource of the budget",
        ),
        (VALID_CONFIG.replace('"100"', "0"), "of 1 or more"),
        (VALID_CONFIG.replace('"100"', "[1]"), "must be a single value"),
        (VALID_CONFIG.replace("max: 130", "max: 99"), "of 100 or more"),
        (VALID_CONFIG.replace('"no"', "a/b"), "a name cannot"),
        ("budgets: {root: {}}", "budgets.root.resources: missing"),
        (VALID_CONFIG.replace("[ci, other]", "[team-*]"), '"team-*" is not a namespace'),
        ("a: *hunter2", "line 1: is not valid YAML: a value starts with *; put it in quotes"),
        ("organizations: {acme: {parallelJobs: 2}}", "organizations: key 1 is not a URL"),
        ("organizations: {'https://dev.azure.com/a': {}}", "parallelJobs: missing"),
        ("organizations: {'https://dev.azure.com/a': {parallelJobs: 0}}", "of 1 or more"),
        (
            "organizations:\n  https://dev.azure.com/A/: {parallelJobs: 1}\n"
            "  https://a.visualstudio.com: {parallelJobs: 2}",
            "is given twice",
        ),
        ("backoff: false", "backoff: must be a mapping"),
        ("allowedHosts: [https://dev.azure.com]", "is not HOST"),
        ("- a", "the file: must be a mapping"),
        ("backoff: {}\nbackoff: {}", "line 2: the key 'backoff' is given twice"),
        ("backoff: {}\n---\nbudgets: {}", "holds 2 YAML documents"),
        ("budgets:\n\troot: {}", "line 2: is not valid YAML"),
        (VALID_CONFIG.encode("utf-16"), "save it as UTF-8"),
        ("a: &a [*a]", "a value starts with *"),
        ("[" * 200, "nested more than"),
        (b"#" * (8 * 2**20 + 1), "larger than 8 MiB"),
    ],
    # The content can be 8 MiB long, which is too much for the name of a test.
    ids=lambda value: str(value)[:30],
)
def test_a_mistake_gives_one_message_that_describes_it(load, content, expected_text):
    with pytest.raises(InvalidConfig) as caught:
        load(content)

    (problem,) = caught.value.problems
    assert expected_text in problem


def test_a_namespace_may_use_a_share_only_if_every_level_above_allows_it_too(load):
    # The share `dev` allows ci and shop. Its child `big` allows ci and other.
    config = load(VALID_CONFIG)

    assert config.reference_error("share", "root/dev/big", "ci") is None
    assert config.reference_error("share", "root/dev/big", "shop") is not None
    assert config.reference_error("share", "root/dev/big", "other") is not None


def test_naming_a_share_that_has_children_lists_the_shares_that_the_namespace_may_use(load):
    config = load(VALID_CONFIG)

    failure = config.reference_error("share", "root/dev", "shop")

    assert failure.message.endswith("valid here: root/no")


@pytest.mark.parametrize(
    ("text", "thousandths"),
    [("500m", 500), ("0.1", 100), ("1e3", 10**6), ("1Ki", 1_024_000), ("1n", 1)],
)
def test_a_quantity_is_read_as_thousandths_and_rounded_up(text, thousandths):
    assert quantity(text) == thousandths


def config_examples():
    """Yield a test parameter for each YAML block in the docs that holds a config file.

    Such a block is either the file itself, or chart values with the file under `config`. One known
    section is enough to recognize the file, so a typo in another section is found.
    """
    for page in sorted((ROOT / "docs").rglob("*.md")):
        markdown = page.read_text()
        for block in YAML_BLOCK.finditer(markdown):
            # A block inside a numbered step is indented.
            text = textwrap.dedent(block["text"])
            line = markdown.count("\n", 0, block.start()) + 1
            place = f"{page.relative_to(ROOT)}:{line}"

            top_level_keys = set(re.findall(r"^(\w+):", text, re.MULTILINE))
            if "config" in top_level_keys:
                yield pytest.param(text, True, id=place)
            elif top_level_keys.intersection(SECTIONS):
                yield pytest.param(text, False, id=place)


@pytest.mark.parametrize(("text", "is_chart_values"), list(config_examples()))
def test_a_config_file_in_the_docs_is_valid(load, text, is_chart_values):
    if is_chart_values:
        text = yaml.safe_dump(yaml.safe_load(text)["config"])

    config = load(text)

    assert config != load("")
    assert config.warnings == ()


def test_examples_are_found_both_as_files_and_as_chart_values():
    forms = {example.values[1] for example in config_examples()}

    assert forms == {True, False}


def test_the_reference_names_every_key_of_the_file():
    reference = (ROOT / "docs/reference/config-file.md").read_text()
    keys_in_first_columns = set(re.findall(r"^\| \[?`(\w+)`", reference, re.MULTILINE))

    keys = {
        *SECTIONS,
        *file._CONNECTION_KEYS,
        *file._SERVICE_PRINCIPAL_KEYS,
        *capacity._BUDGET_KEYS,
        *capacity._SHARE_KEYS,
        *capacity._PRIORITY_NUMBER_KEYS,
        *capacity._BACKOFF_KEYS,
        *capacity._ORGANIZATION_KEYS,
    }
    assert keys - keys_in_first_columns == set()
