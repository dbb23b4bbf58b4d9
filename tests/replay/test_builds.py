"""The CSV file of builds must survive a spreadsheet, and damaged values must be refused by name."""

import csv
import io

import pytest

from scaler.plan.reading import Origin
from scaler.replay.builds import COLUMNS, Build, as_row
from scaler.replay.exports.read import read_build_file

PLAIN_CSV = (
    "queued,seconds,waited,demands\n"
    '2026-01-05T08:00:00Z,60.5,3,"go; os -equals a,b"\n'
    "1767600100,5,,\n"
)
EXPECTED_BUILDS = [
    Build(queued=1767600000, seconds=60.5, waited=3, demands=("go", "os -equals a,b")),
    Build(queued=1767600100, seconds=5),
]


@pytest.mark.parametrize(
    "text",
    [
        pytest.param(PLAIN_CSV, id="plain"),
        pytest.param(
            "\ufeff" + PLAIN_CSV.replace("\n", "\r\n") + ",,,\r\n\r\n",
            id="byte order mark, Windows line ends and empty rows",
        ),
        pytest.param(
            PLAIN_CSV.replace("\n", "\r").replace("60.5", "6.05E+01"),
            id="old Mac line ends and scientific notation",
        ),
        pytest.param(
            "sep=;\n"
            "Queued; Seconds ;waited;demands;\n"
            '2026-01-05 8:00;60,5;3;"go; os -equals a,b"\n'
            "1767600100;5\n",
            id="semicolons and a decimal comma",
        ),
        pytest.param(
            "note\tseconds\tqueued\twaited\tdemands\n"
            "x\t5\t1767600100\n"
            "\t60.5\t2026-01-05T09:00+01:00\t3\tgo;os -equals a,b",
            id="tabs, another column, another order and a time zone",
        ),
        pytest.param(
            '"queued","seconds","waited","demands"\n'
            '"1767600000","60.5","3","go; os -equals a,b"\n'
            "1767600100, 5",
            id="quoted cells",
        ),
        pytest.param(
            "queued,seconds,waited,demands,result,result,poolId\n"
            '2026-W02-1T08:00:00,60.5,3,"go; os -equals a,b" ,canceled,,1\n'
            "20260105T08:01:40Z,5,,,,,2",
            id="rare ISO forms, a space after a quote, and other columns with Azure's names",
        ),
    ],
)
def test_a_file_gives_the_same_builds_however_a_spreadsheet_has_saved_it(text):
    assert read_build_file(text.encode()).builds == EXPECTED_BUILDS


@pytest.mark.parametrize(
    ("rows", "expected_error"),
    [
        ("1.7676E+09,5", "line 2: queued: .* was rounded by a spreadsheet"),
        ("01/05/2026 08:00,5", "line 2: queued: .* may be on 2026-01-05 or 2026-05-01"),
        ("1767600100000,5", "is neither Unix seconds"),  # Milliseconds.
        ("46027.33,5", "is neither Unix seconds"),  # A spreadsheet's days since 1900.
        ("2026-01-05,5", "is neither Unix seconds"),
        ("1767600100,-5", "seconds: .* is not a number of seconds"),
        ("1767600100,nan", "is not a number of seconds"),
        ("1767600100", 'seconds: "" is not'),
        ('1767600100,"1,200"', "decimals or a thousands separator"),
        ("1767600100,5,1,go,p1,r1,j1,5", "more cells than the heading"),
        ("1767600100,5,,#NAME?", "is a spreadsheet's error for a formula"),
        ("1767600100,5\n1867600100,5", "spans more than 400 days"),
        ('1767600100,5,,"go\n1767600200,5', "line 2: has a quote that is never closed"),
        ("1767600100,5\n" + ",".join(COLUMNS), "line 3: repeats the heading"),
        ("", "has no builds"),
    ],
)
def test_damaged_or_ambiguous_rows_are_refused_with_the_reason(rows, expected_error):
    text = f"{','.join(COLUMNS)}\n{rows}\n"

    with pytest.raises(ValueError, match=expected_error):
        read_build_file(text.encode())


@pytest.mark.parametrize(
    ("data", "expected_error"),
    [
        pytest.param(
            PLAIN_CSV.replace("go", "größe").encode("cp1252"), "CSV UTF-8", id="Windows-1252"
        ),
        pytest.param(b"queued;seconds\n1767600100;1.200", "thousands", id="point in thousands"),
        pytest.param(b"when,seconds\n1,2", "has no heading", id="other columns"),
    ],
)
def test_a_file_in_another_format_is_refused_with_the_reason(data, expected_error):
    with pytest.raises(ValueError, match=expected_error):
        read_build_file(data)


@pytest.mark.parametrize(
    "demand", ["=1+1", "+a", "-a", "@a", "'a", "#a", 'path -equals "a;b"', "größe"]
)
def test_a_demand_is_never_written_as_a_formula_and_is_read_back_unchanged(demand):
    build = Build(queued=1767600000, seconds=60, waited=3, demands=(demand, "go"))

    row = as_row(build)
    file = io.StringIO()
    csv.writer(file).writerows([COLUMNS, row])

    demands_cell = row[COLUMNS.index("demands")]
    assert not demands_cell.startswith(("=", "+", "-", "@"))
    assert read_build_file(file.getvalue().encode()).builds == [build]


@pytest.mark.parametrize("demand", ["go,helm", "Visual Studio", "os -equals a,b", '["go"]'])
def test_a_demand_that_looks_like_a_list_is_read_back_unchanged_with_a_note(demand):
    build = Build(queued=1767600000, seconds=60, waited=3, demands=(demand,))
    file = io.StringIO()
    csv.writer(file).writerows([COLUMNS, as_row(build)])

    builds, notes = read_build_file(file.getvalue().encode())

    assert builds == [build]
    assert notes == [
        f'"{demand}" was read as one demand. If it is a list, join the demands with semicolons.'
    ]


@pytest.mark.parametrize("name", ["=1+1", "+a", "-a", "@a", "'a", "#a"])
def test_a_pipeline_run_or_job_is_never_written_as_a_formula_and_is_read_back_unchanged(name):
    build = Build(queued=1767600000, seconds=60, waited=3, origin=Origin(name, name, name))

    row = as_row(build)
    file = io.StringIO()
    csv.writer(file).writerows([COLUMNS, row])

    assert row[-3:] == (f"'{name}",) * 3
    assert read_build_file(file.getvalue().encode()).builds == [build]


def test_a_build_has_a_run_only_if_its_pipeline_run_and_job_are_all_given():
    text = "queued,seconds,pipeline,run,job\n1767600000,5,p,r,j\n1767600001,5,p,,j\n"

    builds = read_build_file(text.encode()).builds

    assert [build.origin for build in builds] == [Origin("p", "r", "j"), None]
