"""These tests cover what `check` finds in a single ScaledJob, and how it reads its files.

Most tests take a valid example, make one mistake in it, and expect exactly one finding.
"""

import textwrap

import pytest

from tests.support.commands import ROOT

VALID = (ROOT / "examples/two-clusters/scaledjob.yaml").read_text()
VALUES = (ROOT / "examples/two-clusters/values.yaml").read_text()
EXAMPLE_FOLDERS = sorted(path.parent for path in ROOT.glob("examples/*/values.yaml"))

# The example ends with its list of triggers, so appending this line adds a trigger.
CRON_TRIGGER = "    - {type: cron, metadata: {}}\n"
# The example is valid without this line, so tests replace the line to add another key.
OPTIONAL_LINE = 'idleTimeoutSeconds: "300"'


@pytest.mark.parametrize("folder", EXAMPLE_FOLDERS, ids=lambda path: path.name)
def test_every_example_passes(folder, command):
    result = command("check", str(folder))

    # The summary is the only line, and starts with a number of triggers that differs by example.
    _, _, after_trigger_count = result.stdout.partition(" and ")
    assert result.exit_code == 0
    assert after_trigger_count == "1 config file parsed; 0 errors, 0 warnings\n"


SAVED_FORMS = {
    "crlf": VALID.replace("\n", "\r\n"),
    "byte order mark": "\ufeff" + VALID,
    "empty documents": f"---\n---\n# nothing\n---\n{VALID}---\n",
    "list": "kind: List\nitems:\n-\n" + textwrap.indent(VALID, "  "),
    "tabs": VALID.replace("\n", "\t# a\u00a0comment\n").replace("kind: ", "kind:\t"),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_a_valid_manifest_passes_however_it_was_saved(check, form):
    result = check(SAVED_FORMS[form], VALUES)

    assert result.exit_code == 0
    assert result.findings == []
    assert result.summary == "1 trigger and 1 config file parsed; 0 errors, 0 warnings"


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (
            "takeoverSeconds",
            "takeoverSecond",
            "triggers[0]: takeoverSecond: unknown key; did you mean takeoverSeconds?",
        ),
        (
            '"120"',
            "120",
            "takeoverSeconds: Kubernetes takes only a string here; put the value in quotes",
        ),
        (
            OPTIONAL_LINE,
            "requireAllDemands: true",
            "requireAllDemands: Kubernetes takes only a string",
        ),
        ("east, west", "[east, west]", "clusters: must be a single string"),
        ("scalerAddress", "scaleraddress", "scalerAddress: missing"),
        (": keda-azure", ": http://keda-azure", "is not HOST:PORT"),
        (
            OPTIONAL_LINE,
            "organizationURL: https://dev.azure.com/other",
            "not the address of the connectionRef",
        ),
        ("connectionRef: builds", "", "no credential"),
        ("connectionRef: builds", "connectionRef: bild", "did you mean builds?"),
        ("connectionRef: builds", "personalAccessTokenFromEnv: TOKEN", "has no such variable"),
        (
            "  rollout:",
            "  scalingStrategy: {strategy: accurate}\n  rollout:",
            "remove scalingStrategy.strategy",
        ),
    ],
)
def test_an_error_names_the_file_the_object_and_the_key(check, old, new, expected):
    result = check(VALID.replace(old, new), VALUES)

    assert result.exit_code == 1
    assert result.only_finding.startswith("error: 0.yaml: ScaledJob ci/linux: ")
    assert expected in result.only_finding


WARNINGS = {
    "rollout is not gradual": (
        VALID.replace("gradual", "default"),
        "rollout.strategy: is not gradual",
    ),
    "equal costs": (
        VALID + "---\n" + VALID.replace("name: linux", "name: other"),
        "cost: ties with ScaledJob ci/linux",
    ),
    "trigger of another scaler": (
        VALID.replace(OPTIONAL_LINE, "") + CRON_TRIGGER,
        "another scaler's trigger can override this scaler",
    ),
    "warm agents without a timeout": (
        VALID.replace(OPTIONAL_LINE, 'warmJobs: "1"'),
        "idleTimeoutSeconds: is not set",
    ),
    "unknown key": (VALID.replace(OPTIONAL_LINE, 'queueLength: "1"'), "queueLength: unknown key"),
    "built-in trigger": ((ROOT / "examples/built-in.yaml").read_text(), "see migrate"),
    "priority class that can starve": (
        "priorityClasses: {low: {base: 1, step: 1, max: 4}, high: {base: 5}}",
        'priorityClasses.low: never gets past 4, below the base 5 of "high"',
    ),
}


@pytest.mark.parametrize("case", WARNINGS)
def test_a_warning_does_not_fail_the_check(check, case):
    text, expected = WARNINGS[case]

    result = check(text)

    assert result.exit_code == 0
    assert result.only_finding.startswith("warning: 0.yaml: ")
    assert expected in result.only_finding


def test_settings_that_the_server_will_ignore_get_a_warning(check):
    first_trigger = VALID[VALID.index("    - type: external") :]
    second_trigger = first_trigger.replace(OPTIONAL_LINE, 'targetPipelinesQueueLength: "2"')

    result = check(VALID + second_trigger + CRON_TRIGGER)

    assert result.exit_code == 0
    assert "targetPipelinesQueueLength: triggers on one pool cannot each keep" in result.findings[0]
    assert "idleTimeoutSeconds: has no effect, as another scaler's trigger" in result.findings[1]


def test_a_cron_trigger_gets_the_warm_schedule_that_replaces_it(check):
    hours = "{timezone: Europe/Paris, start: 0 8 * * 1-5, end: 0 18 * * 1-5, desiredReplicas: '4'}"

    result = check(VALID.replace(OPTIONAL_LINE, "") + CRON_TRIGGER.replace("{}", hours))

    expected = 'warmSchedule: "Mon-Fri 08:00-18:00 = 4", timeZone: "Europe/Paris"'
    assert expected in result.only_finding


def test_another_vendors_external_trigger_is_not_checked(check):
    trigger = "{type: external, metadata: {scalerAddress: 'mq:1', queueName: q, brokerHost: b}}"

    result = check(f"kind: ScaledJob\nspec:\n  triggers: [{trigger}]\n")

    assert result.exit_code == 0
    assert result.only_finding == "warning: 0.yaml: no trigger of this scaler was found"


def test_a_job_that_is_larger_than_its_budget_is_reported(check):
    values = VALUES + "  budgets: {root: {resources: {cpu: 500m}}}\n"

    result = check(VALID.replace(OPTIONAL_LINE, "share: root"), values)

    assert "a Job can never fit" in result.findings[0]


def test_invalid_yaml_is_an_error_with_its_line(check):
    result = check("kind: Secret\ndata: {a: hunter2: b}")

    assert result.findings[0].startswith("error: 0.yaml: line 2: is not valid YAML")


def test_an_empty_file_is_an_error(check):
    result = check("# nothing\n")

    assert result.findings[0] == "error: 0.yaml: is empty"


def test_a_config_file_with_two_documents_is_reported(check):
    result = check("backoff: {}\n---\nbudgets: {}")

    assert "one YAML document" in result.findings[0]


def test_a_missing_file_is_an_error(command):
    result = command("check", "missing.yaml")

    assert result.exit_code == 1
    assert "missing.yaml: cannot be read" in result.stdout


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (
            "kind: ScaledJob",
            "kind: Scaledjob",
            'kind: KEDA has no "Scaledjob"; did you mean ScaledJob?',
        ),
        ("kind: ScaledJob", "kind: Job", 'kind: KEDA has no "Job"; did you mean ScaledJob or'),
        ("kind: ScaledJob", "Kind: ScaledJob", "the object has no kind"),
        ("type: external", "type: External", 'KEDA has no "External"; did you mean external?'),
        ("type: external", "type: azure-pipeline", "did you mean azure-pipelines?"),
        ("type: external", "typ: external", "triggers[0]: type: missing"),
    ],
)
@pytest.mark.parametrize("command_name", ["check", "migrate"])
def test_a_misspelt_kind_or_type_is_an_error(command, command_name, old, new, expected):
    result = command(command_name, ".", files={"a.yaml": VALID.replace(old, new)})

    assert result.exit_code == 1
    assert expected in result.output


SKIPPED = {
    "trigger of another scaler": (
        VALID + CRON_TRIGGER,
        'triggers[1]: this "cron" trigger belongs to another scaler',
    ),
    "no triggers": (VALID.replace("triggers:", "trigger:"), "has no list of triggers"),
    "no chart values": (
        VALID,
        "the chart's values: give them too, to check the triggers against them; they must",
    ),
    "trigger inside a Flux release": (
        "kind: HelmRelease\nspec: {values: {scalerAddress: 'a:1'}}",
        "line 2: this external trigger",
    ),
}


@pytest.mark.parametrize("case", SKIPPED)
def test_what_cannot_be_checked_is_reported_as_skipped(command, case):
    manifest, expected = SKIPPED[case]

    result = command("check", "a.yaml", files={"a.yaml": manifest})

    skipped_lines = [line for line in result.stdout.splitlines() if line.startswith("skipped: ")]
    assert any(expected in line for line in skipped_lines)
