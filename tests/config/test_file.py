import codecs
import re

import pytest

from scaler.config.file import InvalidConfig, load_config
from scaler.config.quantity import quantity
from scaler.plan.policy import BackoffSettings
from tests.support.commands import ROOT

CLEAN = """\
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


@pytest.fixture
def load(tmp_path):
    def loaded(content):
        (tmp_path / "config.yaml").write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
        return load_config(tmp_path / "config.yaml")

    return loaded


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n"),
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.replace('"12"', "12")
        .replace('"20"', "20")
        .replace('"100"', "100")
        .replace('"no"', "no"),
        f"---\n# nothing\n---\n{CLEAN}---\n",
        CLEAN.replace("{}", "").replace("namespaces: [ci]\n", "namespaces: ci\n"),
        CLEAN.replace("low: {base: 100,", "low: {<<: {base: 100, step: 1},"),
    ],
    ids=["crlf", "bom", "unquoted", "empty documents", "short forms", "merge key"],
)
def test_the_file_as_people_save_it_gives_the_clean_result(load, saved):
    assert load(saved) == load(CLEAN)


def test_backoff_is_off_without_its_section_and_has_defaults_with_it(load):
    assert load("").policy.backoff is None
    assert load("backoff:").policy.backoff == BackoffSettings(
        900, 10, 600, None, restarts_wait=True
    )


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (
            CLEAN.replace("weight", "wieght"),
            "budgets.root.shares.dev.shares.big.wieght: unknown key; did you mean weight?",
        ),
        ("colour: red", "colour: unknown key; valid here: connections"),
        (CLEAN.replace("    namespaces: [ci]\n", ""), "connections.builds.namespaces: missing"),
        (
            CLEAN.replace("personalAccessTokenFile", "connectionStringFile"),
            "connections.builds: give exactly one of",
        ),
        (CLEAN.replace("8Gi", "8GB"), 'budgets.root.resources.memory: "8GB" is not a quantity'),
        (CLEAN.replace("memory", "gpu"), "such as nvidia.com/gpu"),
        (CLEAN.replace('"20"', "1.5"), "jobs: must be a whole number"),
        (
            CLEAN.replace('"no": {}', "a: {max: {nvidia.com/gpu: 1}}"),
            "is not a resource of the budget",
        ),
        (CLEAN.replace('"100"', "0"), "of 1 or more"),
        (CLEAN.replace('"100"', "[1]"), "must be a single value"),
        (CLEAN.replace("max: 130", "max: 99"), "of 100 or more"),
        (CLEAN.replace('"no"', "a/b"), "a name cannot"),
        ("budgets: {root: {}}", "budgets.root.resources: missing"),
        (CLEAN.replace("[ci, other]", "[team-*]"), '"team-*" is not a namespace'),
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
        (CLEAN.encode("utf-16"), "save it as UTF-8"),
        ("a: &a [*a]", "a value starts with *"),
        ("[" * 200, "nested more than"),
        (b"#" * (8 * 2**20 + 1), "larger than 8 MiB"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_mistake_is_named_with_its_path(load, content, expected):
    with pytest.raises(InvalidConfig) as caught:
        load(content)
    (problem,) = caught.value.problems
    assert expected in problem


def test_a_share_admits_only_the_namespaces_that_every_level_above_admits(load):
    config = load(CLEAN)
    assert [
        config.refusal("share", "root/dev/big", name) is None for name in ("ci", "shop", "other")
    ] == [True, False, False]
    assert config.refusal("share", "root/dev", "shop").message.endswith("valid here: root/no")


@pytest.mark.parametrize(
    ("text", "thousandths"),
    [("500m", 500), ("0.1", 100), ("1e3", 10**6), ("1Ki", 1_024_000), ("1n", 1)],
)
def test_quantities(text, thousandths):
    assert quantity(text) == thousandths


@pytest.mark.parametrize("page", ["capacity", "security"])
def test_the_manuals_config_files_are_valid(load, page):
    (block,) = re.findall(r"```yaml\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.DOTALL)
    assert any(load(block).users.values())
