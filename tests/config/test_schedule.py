from datetime import datetime

import pytest

from scaler.config.trigger import parse_trigger
from scaler.failure import Failure
from scaler.manifests.cron import advice


def rule(schedule, **keys):
    return parse_trigger({"poolID": "1", "warmSchedule": schedule, **keys}).scaled_job_settings


def at(scaled_job, *moments):
    return [
        scaled_job.warm_jobs_at(datetime.fromisoformat(moment).timestamp()) for moment in moments
    ]


@pytest.mark.parametrize(
    "typed",
    [
        "mon-fri 8:00-18:00=4;sat,sun 22:00-2:00=1;",
        "MONDAY - FRIDAY  08:00 - 18:00 = 4\r\nSaturday, Sunday 22:00-02:00 = 1\r\n",
        " Mon,Tue-Thu,Fri\t08:00-18:00 = 04 ;; Sat-Sun 22:00-02:00 = 1",
    ],
)
def test_it_means_what_it_seems_to(typed):
    assert rule(typed) == rule("Mon-Fri 08:00-18:00 = 4; Sat,Sun 22:00-02:00 = 1")


def test_a_range_of_days_wraps():
    assert rule("Fri-Mon 08:00-24:00 = 1") == rule("Mon,Fri,Sat,Sun 08:00-00:00 = 1")


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("Mon-Fri 08:00-18:00", "is not a window"),
        ("08:00-18:00 = 4", "is not a window"),
        ("Mon 8-18 = 4", "is not a window"),
        ("Mon 08:60-18:00 = 4", "is not a window"),
        ("Mon 08:00-18:00 = -1", "is not a window"),
        ("Mon 08:00-24:01 = 4", "has a time after 24:00"),
        ("Mon 08:00-08:00 = 4", "ends when it starts"),
        ("Montag 08:00-18:00 = 4", '"montag", which is not a day'),
        ("Mon-Wed-Fri 08:00-18:00 = 4", "not a day or a range"),
    ],
)
def test_anything_else_gets_the_grammar(typed, cause):
    with pytest.raises(Failure, match=f"{cause}.*write DAYS HH:MM-HH:MM = JOBS"):
        rule(typed)


def test_a_zone_is_known_in_any_case_and_a_wrong_one_is_named():
    assert rule("", timeZone="europe/berlin").zone == rule("", timeZone="Europe/Berlin").zone
    with pytest.raises(Failure, match="did you mean Europe/Berlin"):
        rule("", timeZone="Europe/Berln")
    with pytest.raises(Failure, match="give an IANA name"):
        rule("", timeZone="../../etc/passwd")


def test_a_window_past_midnight_belongs_to_its_first_day_and_the_largest_replaces_warm_jobs():
    scaled_job = rule("Sun 22:00-02:00 = 1; Mon 01:00-01:30 = 5; Mon 03:00-04:00 = 0", warmJobs="2")
    sunday, monday = "2026-01-04T", "2026-01-05T"
    times = (
        f"{sunday}01:00Z",
        f"{sunday}22:00Z",
        f"{monday}00:30Z",
        f"{monday}01:00Z",
        f"{monday}02:00Z",
    )
    assert at(scaled_job, *times, f"{monday}03:00Z") == [2, 1, 1, 5, 2, 0]


def test_both_changes_of_daylight_saving_time():
    scaled_job = rule("Sun 02:30-03:30 = 1; Sat-Mon 08:00-09:00 = 4", timeZone="Europe/Berlin")
    assert at(scaled_job, "2026-03-28T07:00Z", "2026-03-29T06:00Z", "2026-03-29T07:00Z") == [
        4,
        4,
        0,
    ]
    assert at(scaled_job, "2026-03-29T00:59Z", "2026-03-29T01:00Z", "2026-03-29T01:30Z") == [
        0,
        1,
        0,
    ]
    autumn = (
        f"2026-10-25T{time}Z" for time in ("00:30", "01:00", "01:30", "02:30", "06:30", "07:00")
    )
    assert at(scaled_job, *autumn) == [1, 0, 1, 0, 0, 4]


@pytest.mark.parametrize(
    ("start", "end", "expected"),
    [
        ("0 8 * * 1-5", "30 18 * * 1-5", "Mon-Fri 08:00-18:30 = 4"),
        ("0 22 * * SAT,0", "0 2 * * *", "Sat-Sun 22:00-02:00 = 4"),
        (
            "0 8 * * mon",
            "0 18 * * fri",
            "Mon 08:00-24:00 = 4; Tue-Thu 00:00-24:00 = 4; Fri 00:00-18:00 = 4",
        ),
        ("0 8 1 * *", "0 18 1 * *", None),
        ("@daily", "", None),
    ],
)
def test_the_schedule_for_a_cron_trigger(start, end, expected):
    said = advice(
        [{"start": start, "end": end, "desiredReplicas": "4", "timezone": "Asia/Kolkata"}]
    )
    if expected:
        assert f'warmSchedule: "{expected}", timeZone: "Asia/Kolkata"' in said
        assert rule(expected).schedule
    else:
        assert said.startswith("use warmSchedule in its place")
