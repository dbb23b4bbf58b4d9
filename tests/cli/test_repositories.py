"""These tests run `migrate` and `check` on what real repositories hold.

A repository has folders, unrelated files, templates, and variables that a deployment tool fills in.
The commands must leave unrelated files alone, and must never pass over a trigger in silence.
"""

import os
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support.commands import COMMAND, ROOT, run

BUILT_IN = (ROOT / "examples/built-in.yaml").read_text()

both_commands = pytest.mark.parametrize("command_name", ["check", "migrate"])


def line_number(text, part):
    return text[: text.index(part)].count("\n") + 1


# Each of these files resembles something that the commands look for, but must be left alone.
UNRELATED_FILES = {
    ".git/a.yaml": BUILT_IN,
    "README.md": BUILT_IN,
    "azure-pipelines.yml": "trigger: [main]\npool: ${{ parameters.pool }}\n",
    "web/values.yaml": "replicaCount: 2\nconfig: {backoff: 3, color: red}\n",
    "web/broken.yaml": "namespaces: [",
    "web/pods.yaml": (
        "kind: Pod\nmetadata:\n  labels:\n    type: azure-pipelines\n"
        "spec:\n  env: [{name: POOL, value: azure-pipelines}]\n# type: azure-pipelines\n"
    ),
    "web/rabbit.tf": 'triggers = [{type = "rabbitmq"}]\nscalingStrategy = {strategy = "accurate"}',
    "web/settings.json": '{"Bus": {"Type": "azure-servicebus"}, "Face": "\\ud83d\\ude00"}',
    "web/bus.yaml": (
        "kind: ConfigMap\ndata:\n  transportType: azure-servicebus\n  a: b\u00a0\n"
        '---\nkind: ScaledObject\nspec: {triggers: [{type: cpu}], a: "\\ud83d\\ude00"}'
    ),
    "web/kept.tf": 'trigger = "azure-pipelines" # keda-azure-scaler: ignore',
}


class Uneditable(NamedTuple):
    text: str
    line: int
    """This line holds the built-in trigger's type, or the scaling strategy that must go."""


# The example has its trigger's type on line 19. A template's first line moves that to line 20.
UNEDITABLE_FILES = {
    "templates/job.yaml": Uneditable("{{- if .Values.on }}\n" + BUILT_IN + "{{- end }}", line=20),
    "templates/name.yaml": Uneditable(
        BUILT_IN.replace("name: agents", "name: {{ .Release.Name }}"), line=19
    ),
    "templates/type.tpl": Uneditable(
        '- type: {{ .Values.type | default "azure-servicebus" }}', line=1
    ),
    "release.yaml": Uneditable(
        "kind: HelmRelease\nspec:\n  values:\n    triggers:\n      - type: azure-pipelines\n",
        line=5,
    ),
    "values.yaml": Uneditable("keda:\n  triggerType: 'azure-servicebus'\n", line=2),
    "strategy.yaml": Uneditable(
        "kind: ScaledJob\nspec:\n  scalingStrategy:\n    strategy: eager\n", line=4
    ),
    "kustomization.yaml": Uneditable(
        "kind: Kustomization\npatches:\n- patch: |\n    - op: add\n"
        "      path: /spec/scalingStrategy/strategy\n      value: accurate\n",
        line=6,
    ),
    "patch.json": Uneditable(
        '[{"op": "add", "path": "/spec/triggers/0/type", "value": "azure-pipelines"}]', line=1
    ),
    "job.yaml.tftpl": Uneditable("%{ if on }\n" + BUILT_IN + "%{ endif }", line=20),
    "pools.yaml": Uneditable(
        "pools:\n- nodeSelector: {a: b}\n  triggers:\n  - type: &t azure-pipelines\n", line=4
    ),
    "late.yaml": Uneditable(
        "- op: add\n  value: eager\n  path: /spec/scalingStrategy/strategy\n", line=2
    ),
    "main.tf": Uneditable(
        'manifest = {\n  triggers = [{\n    "type" = "azure-pipelines"\n  }]\n}\n', line=3
    ),
}


def test_a_folder_is_migrated_and_checked_and_its_other_files_are_left_alone(command):
    files = UNRELATED_FILES | {"ci/deep/agents.yml": BUILT_IN}

    printed = command("migrate", ".", files=files)
    # The manifest is reached through both folders, and must be migrated once.
    in_place = command("migrate", "-i", ".", "ci")
    checked = command("check", ".")

    assert printed.exit_code == 0
    assert in_place.exit_code == 0
    contents = {name: Path(name).read_text() for name in files}
    assert contents == UNRELATED_FILES | {"ci/deep/agents.yml": printed.stdout}
    assert checked.stdout.endswith("\n1 trigger and 0 config files parsed; 0 errors, 0 warnings\n")


@both_commands
@pytest.mark.parametrize("given", ["by name", "in a folder"])
@pytest.mark.parametrize("file_name", UNEDITABLE_FILES)
def test_a_line_that_cannot_be_edited_is_an_error_that_says_what_to_do(
    command, command_name, given, file_name
):
    uneditable = UNEDITABLE_FILES[file_name]
    argument = file_name if given == "by name" else "."

    result = command(command_name, argument, files={file_name: uneditable.text})

    position = f"{file_name}: line {uneditable.line}: the "
    messages = [line for line in result.output.splitlines() if position in line]
    assert result.exit_code == 1
    assert "render it" in messages[0]
    assert "edit it by hand" in messages[0]
    assert "unchanged" not in result.stderr


@both_commands
def test_a_template_that_was_migrated_by_hand_is_only_skipped(command, command_name):
    text = "{{- if .Values.on }}\nkind: ScaledJob\nspec: {triggers: [{type: external}]}\n{{- end }}"

    result = command(command_name, ".", files={"job.yaml": text})

    assert result.exit_code == 0
    assert "skipped: job.yaml: is a template; render it" in result.output


@both_commands
def test_utf16_in_a_folder_is_refused_and_not_passed_over(command, command_name):
    result = command(command_name, ".", files={"a.yaml": BUILT_IN.encode("utf-16")})

    assert result.exit_code == 1
    assert "a.yaml: is not UTF-8" in result.output


@pytest.mark.parametrize(
    "variable",
    ["${X}", "$(X)", "$QUEUE", '"{{ .Values.x }}"', "#{X}#", "__X__", "<your queue>", "a-${X}"],
)
@pytest.mark.parametrize(
    ("trigger_type", "keys"),
    [
        ("azure-servicebus", ["queueName", "namespace", "messageCount", "useRegex"]),
        (
            "azure-pipelines",
            ["poolID", "organizationURL", "targetPipelinesQueueLength", "connectionRef"],
        ),
    ],
)
def test_template_variables_are_kept_by_migrate_and_skipped_by_check(
    command, trigger_type, keys, variable
):
    metadata = "".join(f"      {key}: {variable}\n" for key in keys)
    manifest = (
        "kind: ScaledJob\n"
        "metadata:\n"
        f"  namespace: {variable}\n"
        "spec:\n"
        "  triggers:\n"
        f"  - type: {trigger_type}\n"
        "    authenticationRef: {name: a}\n"
        "    metadata:\n"
        f"{metadata}"
    )
    values = "namespaces: [ci]\ntriggerAuthentication: {enabled: true}"

    migration = command("migrate", "-i", "a.yaml", files={"a.yaml": manifest})
    checked = command("check", ".", files={"values.yaml": values})

    assert migration.exit_code == 0
    assert Path("a.yaml").read_text().endswith(f"svc:9090\n{metadata}")
    assert checked.exit_code == 0
    assert f"{', '.join(keys)}: a template variable cannot be checked" in checked.stdout


def test_a_typo_beside_a_template_variable_is_still_reported(command):
    text = BUILT_IN.replace("poolName: linux", "poolID: ${POOL}").replace("demands", "demnds")

    result = command("migrate", "a.yaml", files={"a.yaml": text})

    assert "did you mean demands?" in result.stderr


@both_commands
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("kind: ScaledJob", "kind:\u00a0ScaledJob"),
        ("kind: ScaledJob", "kind: ScaledJob\u00a0"),
        ("  triggers:", " \u00a0triggers:"),
        ("- type:", "-\u00a0type:"),
        ("        poolName", "\u00a0" * 8 + "poolName"),
        ("azure-pipelines", "azure-pipelines\u00a0# agents"),
    ],
)
def test_a_no_break_space_is_an_error_with_its_line(command, command_name, old, new):
    result = command(command_name, ".", files={"a.yaml": BUILT_IN.replace(old, new)})

    assert result.exit_code == 1
    assert f"line {line_number(BUILT_IN, old)}: has a no-break space" in result.output


@both_commands
def test_a_list_of_many_aliases_of_a_large_object_is_refused(command, command_name):
    # Each of four levels holds ten aliases of the level below, so the object has 10,000 values.
    # That is below the limit, but the list holds the object 1,000 times.
    lines = ["kind: List", "l0: &l0 a"]
    for level in range(1, 5):
        aliases = ", ".join([f"*l{level - 1}"] * 10)
        lines.append(f"l{level}: &l{level} [{aliases}]")
    lines.append("x: &x {kind: ScaledJob, a: *l4}")
    lines.append(f"items: [{'*x,' * 1000}]")

    result = command(command_name, "a.yaml", files={"a.yaml": "\n".join(lines)})

    assert result.exit_code == 1
    assert "YAML aliases (*name) expand to more than 200000 values" in result.output


def test_folders_that_link_to_each_other_are_read_once(command):
    Path("repo").mkdir()
    Path("shared").mkdir()
    Path("repo/base").symlink_to("../shared")
    Path("shared/back").symlink_to("../repo")

    result = command("migrate", "repo", files={"shared/a.yaml": BUILT_IN})

    assert result.stdout.count("type: external") == 1


def test_prepare_changes_what_it_can_and_names_the_rest(command):
    template = UNEDITABLE_FILES["templates/job.yaml"]
    # The comment must not pass for the setting. It moves the trigger down by one line.
    files = {"a.yaml": BUILT_IN, "b.yaml": "# gradual\n" + template.text}

    result = command("migrate", "--prepare", "-i", ".", files=files)

    assert result.exit_code == 1
    assert "gradual" in Path("a.yaml").read_text()
    assert f"b.yaml: line {template.line + 1}" in result.stderr


@both_commands
def test_a_kustomization_that_changes_manifests_is_named(command, command_name):
    files = {"a.yaml": BUILT_IN, "kustomization.yaml": "resources: [a.yaml]\nnamespace: prod\n"}

    result = command(command_name, ".", files=files)

    assert 'skipped: "kustomization.yaml": Kustomize may change' in result.output


@both_commands
def test_a_misspelt_kind_is_not_taken_for_a_template(command, command_name):
    text = BUILT_IN.replace("kind: ScaledJob", "kind: Scaledjob")

    result = command(command_name, "a.yaml", files={"a.yaml": text})

    assert result.exit_code == 1
    assert "did you mean ScaledJob?" in result.output
    assert "render it" not in result.output


@pytest.mark.slow
async def test_a_name_that_the_terminal_cannot_show_is_escaped():
    manifest = BUILT_IN.replace("name: agents", "name: größe").encode()
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}

    output = await run(COMMAND, "check", "-", stdin=manifest, env=ascii_only)

    assert r"ci/gr\xf6\xdfe: triggers" in output


@pytest.mark.parametrize("flags", [[], ["--prepare"]])
@pytest.mark.parametrize("path", ["repo/.charts/agents.yaml", "repo/deploy.sh"])
def test_migrate_does_not_end_as_if_done_when_only_unread_files_have_triggers(command, path, flags):
    manifest = "kind: ScaledJob\nspec:\n  triggers:\n    - type: azure-pipelines\n"

    result = command("migrate", *flags, "repo", files={path: manifest})

    warning, last_line = result.stderr.splitlines()
    assert path in warning
    assert last_line.endswith("the files named above still need to be migrated")
