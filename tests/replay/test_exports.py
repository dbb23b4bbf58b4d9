"""An export of Azure's job requests gives the right builds, or a message that says what is wrong."""

import csv
import io
import json

import pytest

from scaler.plan.reading import Origin
from scaler.replay.builds import MAX_BYTES, Build
from scaler.replay.exports.read import read_build_file

VERSION_DEMAND = "Agent.Version -gtVersion 3.220.0"
EIGHT_O_CLOCK = 1773648000
"""2026-03-16T08:00:00Z"""


def job_request(request_id, hour, demands):
    """Return a build that waited 20 s and ran for 300 s, as Azure lists it."""
    return {
        "requestId": request_id,
        "queueTime": f"2026-03-16T{hour:02}:00:00Z",
        "assignTime": f"2026-03-16T{hour:02}:00:20.0000000Z",
        "receiveTime": f"2026-03-16T{hour:02}:00:23.1234567Z",
        "finishTime": f"2026-03-16T{hour:02}:05:20Z",
        "result": "succeeded",
        "demands": [*demands, VERSION_DEMAND],
        "definition": {"id": 8, "name": "Büro, nightly"},
        "poolId": 4,
    }


def without(request, *names):
    return {name: value for name, value in request.items() if name not in names}


def as_csv(requests, join="; ".join, **dialect):
    file = io.StringIO()
    writer = csv.DictWriter(file, requests[0], **dialect)
    writer.writeheader()
    writer.writerows({**request, "demands": join(request["demands"])} for request in requests)
    return file.getvalue()


def as_json(requests):
    return json.dumps({"count": len(requests), "value": requests})


def read(text):
    return read_build_file(text.encode())


# Azure lists the newest build first.
NEWER = job_request(12, hour=14, demands=["java -equals 21", "helm"])
OLDER = job_request(11, hour=8, demands=[])
REQUESTS = [NEWER, OLDER]
BUILDS = [
    Build(EIGHT_O_CLOCK, seconds=300, waited=20),
    Build(EIGHT_O_CLOCK + 6 * 3600, seconds=300, waited=20, demands=("java -equals 21", "helm")),
]
WAITING = without(job_request(13, 15, []), "assignTime", "receiveTime", "finishTime", "result")
RUNNING = without(job_request(14, 15, []), "finishTime", "result")
HEADING = "queueTime,assignTime,finishTime\n"

FORMS = {
    "Azure's reply": as_json(REQUESTS),
    "a bare list": json.dumps(REQUESTS, indent=2, ensure_ascii=False),
    "one object after another, from jq": "\n".join(map(json.dumps, REQUESTS)),
    "one reply after another": as_json([NEWER]) + as_json([OLDER]),
    "CSV": as_csv(REQUESTS),
    "CSV with JSON lists": as_csv(REQUESTS, join=json.dumps),
    "tabs": as_csv(REQUESTS, delimiter="\t", lineterminator="\n"),
    "Export-Csv": "#TYPE Selected.PSCustomObject\r\n" + as_csv(REQUESTS, quoting=csv.QUOTE_ALL),
    "Export-Csv -UseCulture": as_csv(REQUESTS, delimiter=";", quoting=csv.QUOTE_ALL),
    "a title and renamed columns": "Pool 4\n\n" + as_csv(REQUESTS).replace("Time", " Time"),
    "appended exports": as_csv([NEWER]) + as_csv([OLDER]),
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_builds_and_needs_no_note(form, encoding):
    assert read_build_file(FORMS[form].encode(encoding)) == (BUILDS, [])


@pytest.mark.parametrize("write", [as_json, as_csv])
def test_unfinished_and_cancelled_builds_are_left_out_and_counted(write):
    cancelled_while_running = {**job_request(15, 9, []), "result": "canceled"}
    finished_without_an_agent = without(
        job_request(16, 9, []), "assignTime", "receiveTime", "result"
    )
    others = [WAITING, RUNNING, cancelled_while_running, finished_without_an_agent]

    builds, notes = read(write(REQUESTS + others))

    assert builds == BUILDS
    assert notes == ["2 cancelled builds were left out.", "2 unfinished builds were left out."]


def test_the_word_null_from_jq_is_an_empty_cell():
    builds, notes = read(as_csv([*REQUESTS, {**RUNNING, "finishTime": "null"}]))

    assert builds == BUILDS
    assert notes == ["1 unfinished build was left out."]


def test_receive_time_stands_in_for_a_missing_assign_time():
    (build,), _ = read(as_json([without(OLDER, "assignTime")]))

    assert build.waited == pytest.approx(23.123, abs=0.001)


def test_a_build_in_overlapping_exports_is_counted_once_as_finished():
    still_running = without(NEWER, "finishTime", "result")

    builds, (note,) = read(as_json([still_running, OLDER, NEWER, OLDER, still_running]))

    assert builds == BUILDS
    assert note.startswith("The file has 3 repeated rows, and each build was counted once.")


def test_equal_rows_without_an_id_are_all_counted_with_a_note():
    builds, (note,) = read(as_csv([without(OLDER, "requestId")] * 2))

    assert builds == [BUILDS[0], BUILDS[0]]
    assert note.startswith("The file has 1 row with the times of another row")


@pytest.mark.parametrize(
    ("text", "expected_note"),
    [
        (as_csv(REQUESTS, join=lambda _: "System.Object[]"), '"System.Object[]" in place of'),
        (as_json([without(request, "demands") for request in REQUESTS]), "no column demands"),
    ],
    ids=["lost by Export-Csv", "not exported"],
)
def test_builds_whose_demands_are_missing_are_read_with_a_note(text, expected_note):
    builds, (note,) = read(text)

    assert builds == [build._replace(demands=()) for build in BUILDS]
    assert expected_note in note


@pytest.mark.parametrize("separator", [",", ", ", " ", "|", "\n"])
@pytest.mark.parametrize("demands", [["go"], ["java -equals 21", "helm"]])
def test_demands_that_are_not_joined_by_semicolons_are_refused(demands, separator):
    text = as_csv([job_request(1, 8, demands)], join=separator.join)

    with pytest.raises(ValueError, match=r"line 2: demands: .* join them with semicolons"):
        read(text)


@pytest.mark.parametrize(("write", "note_count"), [(as_csv, 1), (as_json, 0)])
def test_a_comma_in_a_value_is_kept_and_gets_a_note_unless_the_list_is_json(write, note_count):
    (build,), notes = read(write([job_request(1, 8, ["os -equals a,b"])]))

    assert build.demands == ("os -equals a,b",)
    assert len(notes) == note_count


@pytest.mark.parametrize(
    "time_format",
    [
        "3/16/2026 8:{} AM",
        "3/16/2026 8:{}\N{NARROW NO-BREAK SPACE}AM",
        "16/03/2026 8:{} a.m.",
        "3/16/26 8:{}",
        "16.03.2026 08:{}",
        "16. 3. 2026 8:{}",
        "16-03-2026 08:{},000",
        "2026/03/16 08:{}",
        "2026-03-16 08:{} UTC",
        "03/16/2026 1:{} PM +05:00",
        "Monday, March 16, 2026 8:{} AM",
        "16-Mar-26 08:{}",
    ],
)
def test_a_local_date_that_can_mean_only_one_day_is_read(time_format):
    cells = [time_format.format(minutes) for minutes in ("00:00", "00:20", "05:20")]

    builds, _ = read(HEADING + ",".join(f'"{cell}"' for cell in cells))

    assert builds == [BUILDS[0]]


def builds_on(*dates):
    return HEADING + "".join(f"{day} 08:00:00,{day} 08:00:20,{day} 08:05:20\n" for day in dates)


@pytest.mark.parametrize(
    ("later_date", "days_from_march_16", "order"),
    [("03/16/2026", -12, "month, day, year"), ("16/03/2026", 18, "day, month, year")],
)
def test_one_date_settles_the_order_for_the_whole_file(later_date, days_from_march_16, order):
    builds, notes = read(builds_on("03/04/2026", later_date))

    days = {(build.queued - EIGHT_O_CLOCK) / 86400 for build in builds}
    assert days == {0, days_from_march_16}
    assert f"Dates were read as {order}, the only order that fits them all." in notes


DAMAGED_FILES = {
    "line 2: queueTime: .* may be on 2026-03-04 or 2026-04-03": builds_on("03/04/2026"),
    "may be on 2016-03-26 or 2026-03-16": builds_on("16.03.26"),
    "line 3: queueTime: .* in another order": builds_on("03/16/2026", "17/03/2026"),
    '"30.02.2026 08:00:00" is neither': builds_on("30.02.2026"),
    '"March 2026 08:00:00" is neither': builds_on("March 2026"),
    '"March 16 08:00:00" is neither': builds_on("March 16"),
    'CET" is neither': builds_on("16.03.2026").replace(":00,", ":00 CET,"),
    '99:00" is neither': builds_on("16.03.2026").replace(":00,", ":00 +99:00,"),
    "has times without seconds": HEADING + "3/16/2026 8:00,3/16/2026 8:00,3/16/2026 8:05",
    "are not in this order": as_json([{**OLDER, "finishTime": "2026-03-16T07:05:20Z"}]),
    'several pools \\("4", "5"\\)': as_json([NEWER, {**OLDER, "poolId": 5}]),
    'entry 2: has the requestId "12" of entry 1': as_json([NEWER, {**OLDER, "requestId": 12}]),
    "entry 1: demands: .* -Depth 10": as_json([{**OLDER, "demands": f"go {VERSION_DEMAND}"}]),
    "is not a JSON list": as_csv([NEWER], join=repr),
    "line 1: the JSON is damaged or cut off": as_json(REQUESTS)[:-40],
    "is JSON that Azure did not write": "[" * 100_000,
    "has the column queuetime twice": "Queue Time," + HEADING,
    "line 3: repeats the heading": builds_on("16.03.2026") * 2,
    "line 2: is not valid CSV": HEADING + '"' + "a\n" * 100_000,
    "spans more than 400 days": builds_on("16.03.2024", "16.03.2026"),
}


@pytest.mark.parametrize("expected_error", DAMAGED_FILES)
def test_a_damaged_or_ambiguous_export_is_refused_with_the_reason(expected_error):
    with pytest.raises(ValueError, match=expected_error):
        read(DAMAGED_FILES[expected_error])


@pytest.mark.parametrize(
    ("text", "what_it_is"),
    [
        ("id,buildNumber,queueTime,startTime,finishTime\n1,2,3,4,5", "a list of whole runs"),
        (as_json([{"id": 1, "createdDate": "", "finishedDate": ""}]), "a list of whole runs"),
        ("PipelineRunId,QueuedDate,StartedDate,CompletedDate\n1,2,3,4", "a list of whole runs"),
        ("time,queued,running\n1773648000,3,5", "periodic snapshots"),
        ("SnapshotTime," + HEADING + "1,2,3,4", "periodic snapshots"),
        ('{"records": [{"workerName": "agent-1"}]}', "the timeline of a run"),
        (as_json([{"version": "4.1", "enabled": True, "status": "online"}]), "a list of agents"),
        (as_json([WAITING, RUNNING]), "a snapshot of the queue"),
        (as_json([{**RUNNING, "finishTime": None}]), "only unfinished or cancelled builds"),
        (as_csv(REQUESTS).partition("\n")[2], "has no heading"),
        (as_json(["@{requestId=1}"]), "entry 1: is not a JSON object"),
        (as_json([]), "has no builds"),
        (HEADING, "has no builds"),
        ("\n", "is empty"),
    ],
    ids=lambda value: value[:24],
)
def test_a_file_that_cannot_give_a_right_answer_is_named_and_points_to_history(text, what_it_is):
    with pytest.raises(ValueError, match=f"{what_it_is}.*`keda-azure-scaler history`"):
        read(text)


def test_a_file_is_read_up_to_the_size_limit_and_refused_beyond_it(monkeypatch):
    data = as_json(REQUESTS).encode()
    with pytest.raises(ValueError, match="is larger than 64 MiB"):
        read_build_file(data.ljust(MAX_BYTES + 1))

    monkeypatch.setattr("scaler.replay.exports.read.MAX_BYTES", len(data))
    assert read_build_file(data).builds == BUILDS


@pytest.mark.parametrize(
    ("file", "waits", "run_times", "demands"),
    [
        ("ado-jobrequests-finished.json", [0.79, 0.93], [48.83, 136.89], [("sqlpackage",), ()]),
        ("tfs2017-jobrequests-build-and-release.json", [0, 0], [98.37, 45.71], [(), ()]),
    ],
)
def test_a_real_reply_of_azure_is_read(recorded, file, waits, run_times, demands):
    builds, notes = read_build_file(recorded(file))

    assert [build.waited for build in builds] == pytest.approx(waits, abs=0.01)
    assert [build.seconds for build in builds] == pytest.approx(run_times, abs=0.01)
    assert [build.demands for build in builds] == demands
    assert notes == []


def test_a_real_reply_without_finished_builds_is_refused(recorded):
    with pytest.raises(ValueError, match="a snapshot of the queue"):
        read_build_file(recorded("ado-jobrequests-running-and-queued.json"))


REQUEST_OF_A_RUN = job_request(1, hour=8, demands=[]) | {
    "scopeId": "project",
    "planType": "Build",
    "planId": "run",
    "jobId": "job",
}


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(as_json([REQUEST_OF_A_RUN]), id="JSON"),
        pytest.param(
            as_csv([without(REQUEST_OF_A_RUN, "definition") | {"definitionId": 8}]),
            id="CSV with the pipeline's id",
        ),
        pytest.param(
            as_csv([REQUEST_OF_A_RUN | {"definition": "@{_links=; id=8; name=ci}"}]),
            id="CSV with an object from PowerShell",
        ),
    ],
)
def test_an_export_gives_the_pipeline_run_and_job_as_history_would(text):
    (build,) = read(text).builds

    assert build.origin == Origin("project/Build/8", "run", "job")


@pytest.mark.parametrize(
    "changes", [{"planId": None}, {"jobId": ""}, {"definition": None}, {"definition": "nightly"}]
)
def test_a_build_that_lacks_one_of_the_ids_is_read_without_a_run(changes):
    (build,) = read(as_json([REQUEST_OF_A_RUN | changes])).builds

    assert build.origin is None
