import csv
import io

import pytest

from scaler.replay.builds import COLUMNS, Build, as_row, read_builds

CLEAN = 'queued,seconds,waited,demands\n2026-01-05T08:00:00Z,60.5,3,"go; os -equals a,b"\n1767600100,5,,\n'
EXPECTED = [Build(1767600000, 60.5, 3, ("go", "os -equals a,b")), Build(1767600100, 5)]


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n") + ",,,\r\n\r\n",
        CLEAN.replace("\n", "\r").replace("60.5", "6.05E+01"),
        "sep=;\nQueued; Seconds ;waited;demands;\n"
        '2026-01-05 8:00;60,5;3;"go; os -equals a,b"\n1767600100;5\n',
        "note\tseconds\tqueued\twaited\tdemands\nx\t5\t1767600100\n"
        "\t60.5\t2026-01-05T09:00+01:00\t3\tgo;os -equals a,b",
        '"queued","seconds","waited","demands"\n"1767600000","60.5","3","go; os -equals a,b"\n1767600100, 5',
    ],
)
def test_csv_as_a_spreadsheet_saves_it_reads_the_same(saved):
    assert read_builds(saved.encode()) == EXPECTED


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("1.7676E+09,5", "line 2: queued: .* was rounded by a spreadsheet"),
        ("01/05/2026 08:00,5", "line 2: queued: .* is neither Unix seconds nor a time"),
        ("1767600100000,5", "is neither Unix seconds"),
        ("46027.33,5", "is neither Unix seconds"),
        ("2026-01-05,5", "is neither Unix seconds"),
        ("1767600100,-5", "seconds: .* is not a number of seconds"),
        ("1767600100,nan", "is not a number of seconds"),
        ("1767600100", 'seconds: "" is not'),
        ('1767600100,"1,200"', "decimals or a thousands separator"),
        ("1767600100,5,1,go,5", "more cells than the heading"),
        ("1767600100,5,,#NAME?", "is a spreadsheet's error for a formula"),
        ("1767600100,5\n1867600100,5", "spans more than 400 days"),
        ("", "has no builds"),
    ],
)
def test_what_is_ambiguous_is_named(row, cause):
    with pytest.raises(ValueError, match=cause):
        read_builds(f"{','.join(COLUMNS)}\n{row}\n".encode())


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (CLEAN.encode("utf-16"), "CSV UTF-8"),
        (b"queued;seconds\n1767600100;1.200", "thousands"),
        (b"when,seconds\n1,2", "has no heading"),
    ],
)
def test_a_file_that_is_something_else(data, cause):
    with pytest.raises(ValueError, match=cause):
        read_builds(data)


@pytest.mark.parametrize(
    "demand", ["=1+1", "+a", "-a", "@a", "'a", "#a", 'path -equals "a;b"', "größe"]
)
def test_a_demand_stays_text_and_comes_back_the_same(demand):
    build, text = Build(1767600000, 60, 3, (demand, "go")), io.StringIO()
    csv.writer(text).writerows([COLUMNS, as_row(build)])
    assert as_row(build)[3][0] not in "=+-@"
    assert read_builds(text.getvalue().encode()) == [build]
