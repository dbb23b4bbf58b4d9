"""`replay` takes an export from Azure, and every form of its report says what was left out."""

import json
from pathlib import Path

import pytest

MANIFEST = """
kind: ScaledJob
metadata: {name: agents}
spec:
  triggers: [{type: azure-pipelines, metadata: {poolName: linux, demands: go}}]
"""
EXPORT = """requestId,queueTime,assignTime,finishTime,result,demands
4,16.03.2026 08:30:00,,,,go
3,16.03.2026 08:20:00,,16.03.2026 08:21:00,canceled,go
2,16.03.2026 08:10:00,16.03.2026 08:10:50,16.03.2026 08:15:00,failed,go
1,16.03.2026 08:00:00,16.03.2026 08:00:30,16.03.2026 08:05:00,succeeded,go
"""
NOTES = ["1 cancelled build was left out.", "1 unfinished build was left out."]


@pytest.fixture
def replay(command):
    def run_command(*flags, export=EXPORT):
        files = {"export.csv": export.encode("utf-16"), "agents.yaml": MANIFEST}
        return command("replay", *files, "--try=warmJobs=1", *flags, files=files)

    return run_command


def test_the_json_has_the_recorded_waits_and_the_notes(replay):
    document = json.loads(replay("--json").stdout)

    recorded = document["rows"][0]
    # The two finished builds waited 30 s and 50 s.
    assert (recorded["name"], recorded["meanWait"]) == ("recorded", 40)
    assert set(NOTES) <= set(document["assumed"])


@pytest.mark.slow
def test_the_text_and_the_page_have_the_notes(replay):
    result = replay("--html=page.html")

    page = Path("page.html").read_text("utf-8")
    for note in NOTES:
        assert f"\n  {note}\n" in result.stdout
        assert f"<li>{note}</li>" in page


def test_a_refusal_names_the_file_and_the_line(replay):
    result = replay(export=EXPORT.replace("16.03.", "06.03."))

    assert result.exit_code != 0
    assert 'export.csv: line 2: queueTime: "06.03.2026 08:30:00" may be on' in result.stderr


def test_the_notes_are_shown_when_no_build_matches_a_trigger(replay):
    result = replay(export='queued,seconds,demands\n1773648000,60,"go,helm"\n')

    assert "no build matches a trigger" in result.stderr
    assert '"go,helm" was read as one demand' in result.stderr
