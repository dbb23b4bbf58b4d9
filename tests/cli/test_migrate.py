import codecs
import json

import pytest
import yaml

from scaler.cli.main import main
from scaler.cli.migrate import DEFAULT_ADDRESS, migrate
from tests.support.commands import COMMAND, ROOT, run

BUILT_IN = (ROOT / "examples/built-in.yaml").read_text()
STRATEGY = "  scalingStrategy:\n    strategy: accurate\n"


def migrated(text):
    result = migrate(text, DEFAULT_ADDRESS)[0]
    assert migrate(result, DEFAULT_ADDRESS) == (result, [])
    return result


def test_only_what_must_change_does():
    other = "# A Secret.\nkind: Secret\nstringData:   {a: 'b'}  # kept\n---\n"
    expected = (
        BUILT_IN.replace("spec:\n  max", "spec:\n  rollout:\n    strategy: gradual\n  max")
        .replace("accurate", "default")
        .replace("type: azure-pipelines", "type: external")
        .replace(
            "        # The pool", f"        scalerAddress: {DEFAULT_ADDRESS}\n        # The pool"
        )
    )
    assert migrated(other + BUILT_IN + "---\n") == other + expected + "---\n"
    assert migrated(BUILT_IN.replace("\n", "\r\n")) == expected.replace("\n", "\r\n")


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
def test_every_form_of_rollout_becomes_gradual(rollout):
    assert yaml.safe_load(migrated(BUILT_IN.replace(STRATEGY, f"  {rollout}\n")))["spec"][
        "rollout"
    ] == {"strategy": "gradual"}


def test_the_deprecated_field_is_changed_as_keda_prefers_it():
    spec = yaml.safe_load(migrated(BUILT_IN.replace(STRATEGY, "  rolloutStrategy: default\n")))[
        "spec"
    ]
    assert (spec["rolloutStrategy"], "rollout" in spec) == ("gradual", False)


def test_json_a_list_and_aliases_give_the_same_objects():
    item, clean = yaml.safe_load(BUILT_IN), yaml.safe_load(migrated(BUILT_IN))
    assert json.loads(migrated(json.dumps(item, indent=2))) == clean
    listed = yaml.safe_dump({"kind": "List", "items": [item, {**item}]})
    assert "*id" in listed
    assert yaml.safe_load(migrated(listed))["items"] == [clean, clean]


def test_a_scaled_object_gets_no_job_settings():
    trigger = "{type: azure-servicebus, metricType: Value, metadata: {queueName: q}}"
    text = f"kind: ScaledObject\nspec:\n  triggers:\n  - {trigger}\n"
    result, said = migrate(text, "scaler:9090")
    assert yaml.safe_load(result)["spec"].keys() == {"triggers"}
    assert "no credential" in said[1]
    assert "counts replicas" in said[2]


async def test_as_a_filter_it_keeps_the_byte_order_mark_and_says_what_the_credential_needs():
    output = await run(
        "sh", "-c", f"{COMMAND} migrate 2>/dev/null", stdin=codecs.BOM_UTF8 + BUILT_IN.encode()
    )
    assert output == "\ufeff" + migrated(BUILT_IN)
    assert "triggerAuthentication.enabled" in await run(
        "sh", "-c", f"{COMMAND} migrate >/dev/null", stdin=BUILT_IN.encode()
    )


def test_in_place_nothing_is_written_unless_every_file_can_be_migrated(tmp_path, capsys):
    good, bad = tmp_path / "good.yaml", tmp_path / "bad.yaml"
    good.write_text(BUILT_IN)
    bad.write_text(BUILT_IN.replace("demands", "demnds"))
    assert main(["migrate", "-i", str(good), str(bad)]) == 1
    assert (
        "bad.yaml: ScaledJob ci/agents: triggers[0].metadata: demnds: unknown key"
        in capsys.readouterr().err
    )
    assert good.read_text() == BUILT_IN
    assert main(["migrate", "-i", str(good)]) == 0
    assert good.read_text() == migrated(BUILT_IN)


def test_a_server_on_premises_is_said_to_need_allowed_hosts():
    _, said = migrate(BUILT_IN.replace("dev.azure.com", "tfs.example"), DEFAULT_ADDRESS)
    assert said[2].endswith('add "tfs.example" to the server\'s allowedHosts')


def test_an_edit_that_would_break_the_file_is_refused():
    with pytest.raises(ValueError, match="cannot be edited safely"):
        migrate(BUILT_IN.replace("\n", "\r"), DEFAULT_ADDRESS)
