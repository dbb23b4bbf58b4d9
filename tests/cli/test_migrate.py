"""These tests cover what `migrate` changes in a manifest, what it leaves, and what it reports."""

import codecs
import json
from pathlib import Path

import pytest
import yaml

from scaler.cli.migrate import DEFAULT_ADDRESS
from tests.support.commands import COMMAND, ROOT, run

BUILT_IN = (ROOT / "examples/built-in.yaml").read_text()
# The example has these lines in its spec. Tests replace them to put other keys there.
STRATEGY_LINES = "  scalingStrategy:\n    strategy: accurate\n"
# The new rollout becomes the first key of the spec, before maxReplicaCount.
PREPARED = BUILT_IN.replace("spec:\n  max", "spec:\n  rollout:\n    strategy: gradual\n  max")
MIGRATED = (
    PREPARED.replace(STRATEGY_LINES, "")
    .replace("type: azure-pipelines", "type: external")
    .replace("        # The pool", f"        scalerAddress: {DEFAULT_ADDRESS}\n        # The pool")
)


@pytest.fixture
def migrate(command):
    """Return a function that runs `migrate` on one file with the given text."""

    def run_migrate(text, *flags):
        return command("migrate", *flags, "a.yaml", files={"a.yaml": text})

    return run_migrate


@pytest.fixture
def migrated_text(migrate):
    """Return a function that migrates text, and also asserts that a second run changes nothing."""

    def migrate_twice(text, *flags):
        first_run = migrate(text, *flags)
        second_run = migrate(first_run.stdout, *flags)
        assert first_run.exit_code == 0
        assert second_run.stdout == first_run.stdout
        assert second_run.stderr.endswith("; unchanged\n")
        return first_run.stdout

    return migrate_twice


def assert_edit_is_refused(result):
    assert result.exit_code == 1
    assert result.stdout == ""
    assert "edit it by hand" in result.stderr


def test_comments_layout_and_other_documents_stay_as_they_are(migrated_text):
    secret = "# A Secret.\nkind: Secret\nstringData:   {a: 'b'}  # kept\n---\n"

    text = migrated_text(secret + BUILT_IN + "---\n")

    assert text == secret + MIGRATED + "---\n"


def test_windows_line_ends_are_kept(migrated_text):
    text = migrated_text(BUILT_IN.replace("\n", "\r\n"))

    assert text == MIGRATED.replace("\n", "\r\n")


@pytest.mark.parametrize(
    "rollout",
    [
        "rollout:",
        "rollout: {}",
        "rollout: ~",
        "rollout: {strategy: 'default'}",
        "rollout:\n    strategy:",
        'rollout: {strategy: ""}',
    ],
)
def test_every_form_of_rollout_becomes_gradual(migrated_text, rollout):
    text = migrated_text(BUILT_IN.replace(STRATEGY_LINES, f"  {rollout}\n"))

    assert yaml.safe_load(text)["spec"]["rollout"] == {"strategy": "gradual"}


def test_the_deprecated_rollout_field_is_changed_because_keda_prefers_it(migrated_text):
    text = migrated_text(BUILT_IN.replace(STRATEGY_LINES, "  rolloutStrategy: default\n"))

    spec = yaml.safe_load(text)["spec"]
    assert spec["rolloutStrategy"] == "gradual"
    assert "rollout" not in spec


def test_a_manifest_in_json_stays_json(migrated_text):
    as_json = json.dumps(yaml.safe_load(BUILT_IN), indent=2)

    text = migrated_text(as_json)

    assert json.loads(text) == yaml.safe_load(MIGRATED)


def test_list_items_that_share_their_spec_through_an_alias_are_all_migrated(migrated_text):
    scaled_job = yaml.safe_load(BUILT_IN)
    # A shallow copy shares its values with the original, so PyYAML writes them as aliases.
    as_list = yaml.safe_dump({"kind": "List", "items": [scaled_job, dict(scaled_job)]})
    assert "*id" in as_list

    text = migrated_text(as_list)

    expected = yaml.safe_load(MIGRATED)
    assert yaml.safe_load(text)["items"] == [expected, expected]


def test_a_scaled_object_gets_no_job_settings(migrate):
    metadata = "{queueName: q, connectionFromEnv: BUS}"
    trigger = f"{{type: azure-servicebus, metricType: Value, metadata: {metadata}}}"

    result = migrate(f"kind: ScaledObject\nspec:\n  triggers:\n  - {trigger}\n")

    assert yaml.safe_load(result.stdout)["spec"].keys() == {"triggers"}
    assert "counts replicas" in result.stderr


@pytest.mark.slow
async def test_a_byte_order_mark_on_standard_input_is_kept():
    stdin = codecs.BOM_UTF8 + BUILT_IN.encode()

    output = await run("sh", "-c", f"{COMMAND} migrate 2>/dev/null", stdin=stdin)

    assert output == "\ufeff" + MIGRATED


def test_in_place_nothing_is_written_unless_every_file_can_be_migrated(command):
    files = {"good.yaml": BUILT_IN, "bad.yaml": BUILT_IN.replace("demands", "demnds")}

    result = command("migrate", "-i", *files, files=files)

    assert result.exit_code == 1
    assert Path("good.yaml").read_text() == BUILT_IN
    expected = "bad.yaml: ScaledJob ci/agents: triggers[0].metadata: demnds: unknown key"
    assert expected in result.stderr


def test_in_place_the_file_is_rewritten(command):
    result = command("migrate", "-i", "good.yaml", files={"good.yaml": BUILT_IN})

    assert result.exit_code == 0
    assert Path("good.yaml").read_text() == MIGRATED


def test_an_edit_that_would_break_the_file_is_refused(migrate):
    # YAML accepts a lone carriage return as a line end, but the edits look for line feeds.
    result = migrate(BUILT_IN.replace("\n", "\r"))

    assert_edit_is_refused(result)


def test_prepare_sets_only_the_gradual_rollout(migrated_text):
    text = migrated_text(BUILT_IN, "--prepare")

    assert text == PREPARED


def test_prepare_is_advised_only_until_it_has_been_run(migrate):
    without_prepare = migrate(BUILT_IN)
    after_prepare = migrate(PREPARED)

    assert "--prepare" in without_prepare.stderr
    assert "--prepare" not in after_prepare.stderr


def test_the_result_is_the_same_with_and_without_prepare(migrated_text):
    without_prepare = migrated_text(BUILT_IN)
    after_prepare = migrated_text(PREPARED)

    assert after_prepare == without_prepare


@pytest.mark.parametrize(
    ("strategy_lines", "remaining_lines"),
    [
        ("  scalingStrategy: {strategy: eager}  # why\n", ""),
        ("  scalingStrategy:\n    # why\n    strategy: 'eager'\n", "    # why\n"),
        ("  scalingStrategy: {strategy: custom, a: b}\n", "  scalingStrategy: {a: b}\n"),
        ("  scalingStrategy: {a: b, strategy: custom}\n", "  scalingStrategy: {a: b}\n"),
        ("  scalingStrategy:\n    a: b\n    strategy: eager\n", "  scalingStrategy:\n    a: b\n"),
    ],
)
def test_a_strategy_that_adds_jobs_is_removed_in_every_form(
    migrate, migrated_text, strategy_lines, remaining_lines
):
    with_strategy = BUILT_IN.replace(STRATEGY_LINES, strategy_lines)
    expected = migrated_text(BUILT_IN.replace(STRATEGY_LINES, remaining_lines))

    text = migrated_text(with_strategy)
    messages = migrate(with_strategy).stderr

    assert text == expected
    # Some KEDA releases refuse the strategy `default`, so no message may suggest it.
    assert "default" not in messages


def test_a_strategy_that_adds_jobs_is_removed_if_the_trigger_is_already_external(migrated_text):
    text = migrated_text(MIGRATED + STRATEGY_LINES)

    assert text == MIGRATED


@pytest.mark.parametrize(
    ("scaling_strategy", "old_calculation"),
    [
        ("{}", "the max"),
        ("{multipleScalersCalculation: avg}", "the avg"),
        ("{multipleScalersCalculation: sum}", None),
    ],
)
def test_two_triggers_on_different_connections_pass_check_and_are_summed(
    migrate, check, scaling_strategy, old_calculation
):
    manifest = (
        "kind: ScaledJob\n"
        "spec:\n"
        f"  scalingStrategy: {scaling_strategy}\n"
        "  triggers:\n"
        "  - {type: azure-servicebus, metadata: {queueName: q, connectionFromEnv: EAST}}\n"
        "  - {type: azure-servicebus, metadata: {queueName: q, connectionFromEnv: WEST}}\n"
    )

    migration = migrate(manifest)
    checked = check(migration.stdout)

    assert checked.exit_code == 0
    assert checked.findings == []
    assert checked.summary == "2 triggers and 0 config files parsed; 0 errors, 0 warnings"
    notes = [line for line in migration.stderr.splitlines() if "the sum of their work" in line]
    if old_calculation is None:
        assert notes == []
    else:
        assert len(notes) == 1
        assert old_calculation in notes[0]


def test_the_chart_values_are_printed_once_and_pass_check(migrate, check):
    documents = [
        BUILT_IN.replace("dev.azure.com", "tfs.example"),
        BUILT_IN.replace("name: agents", "name: more"),
        "kind: TriggerAuthentication\n"
        "metadata: {name: azure-devops}\n"
        "spec: {podIdentity: {provider: azure-workload}}\n",
    ]

    migration = migrate("---\n".join(documents))
    _, _, values = migration.stderr.rpartition("chart values:\n")
    checked = check(migration.stdout, values)

    assert migration.stderr.count("triggerAuthentication") == 1
    assert checked.exit_code == 0
    assert checked.findings == []
    assert checked.summary == "2 triggers and 1 config file parsed; 0 errors, 0 warnings"


def test_an_alias_is_replaced_and_its_anchor_stays(migrated_text):
    manifest = BUILT_IN.replace("namespace: ci", "namespace: &ns default")
    manifest = manifest.replace(STRATEGY_LINES, "  rollout:\n    strategy: *ns\n")

    scaled_job = yaml.safe_load(migrated_text(manifest))

    assert scaled_job["metadata"]["namespace"] == "default"
    assert scaled_job["spec"]["rollout"] == {"strategy": "gradual"}


@pytest.mark.parametrize(
    "lines_with_alias",
    [
        "  rollout: {strategy: &s default}\n  other: *s\n",
        "  other: &r {propagationPolicy: foreground}\n  rollout: *r\n",
        "  other: &s {strategy: accurate}\n  scalingStrategy: {<<: *s}\n",
    ],
)
def test_an_edit_that_an_alias_would_carry_elsewhere_is_refused(migrate, lines_with_alias):
    result = migrate(BUILT_IN.replace(STRATEGY_LINES, lines_with_alias))

    assert_edit_is_refused(result)


def test_a_migrated_trigger_is_not_mistaken_for_another_vendors(migrate):
    # With an unknown key and an unusual address, only a label shows whose trigger this is.
    trigger = (
        "{type: azure-servicebus, authenticationRef: {name: a}, metadata: {queueName: q, old: a}}"
    )

    result = migrate(f"kind: ScaledJob\nspec: {{triggers: [{trigger}]}}", "--scaler-address", "a:1")

    assert result.stderr.endswith("enabled: true\n  secretNames:\n  - SECRET-NAME\n")
