"""Tests for the trigger keys `warmSchedule` and `timeZone`.

They cover the syntax, the number of warm Jobs that a schedule gives at each moment, and the schedule
that is suggested as a replacement for a cron trigger.
"""

from datetime import datetime

import pytest

from scaler.config.trigger import parse_trigger
from scaler.failure import Failure
from scaler.manifests.cron import advice


def parse_settings(schedule, **other_keys):
    """Return the ScaledJob settings of a trigger that has this `warmSchedule`."""
    trigger = parse_trigger({"poolID": "1", "warmSchedule": schedule, **other_keys})
    return trigger.scaled_job_settings


def warm_jobs_at(settings, iso_time):
    return settings.warm_jobs_at(datetime.fromisoformat(iso_time).timestamp())


@pytest.mark.parametrize(
    "schedule",
    [
        "mon-fri 8:00-18:00=4;sat,sun 22:00-2:00=1;",
        "MONDAY - FRIDAY  08:00 - 18:00 = 4\r\nSaturday, Sunday 22:00-02:00 = 1\r\n",
        " Mon,Tue-Thu,Fri\t08:00-18:00 = 04 ;; Sat-Sun 22:00-02:00 = 1",
    ],
)
def test_case_spacing_and_the_spelling_of_days_do_not_change_a_schedule(schedule):
    expected = parse_settings("Mon-Fri 08:00-18:00 = 4; Sat,Sun 22:00-02:00 = 1")

    assert parse_settings(schedule) == expected


def test_a_range_of_days_can_run_past_the_end_of_the_week():
    expected = parse_settings("Mon,Fri,Sat,Sun 08:00-00:00 = 1")

    assert parse_settings("Fri-Mon 08:00-24:00 = 1") == expected


@pytest.mark.parametrize(
    ("schedule", "cause"),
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
def test_the_error_for_a_malformed_schedule_gives_the_cause_and_the_syntax(schedule, cause):
    with pytest.raises(Failure, match=f"{cause}.*write DAYS HH:MM-HH:MM = JOBS"):
        parse_settings(schedule)


def test_the_case_of_a_time_zone_does_not_matter():
    lower_case = parse_settings("", timeZone="europe/berlin")
    usual_case = parse_settings("", timeZone="Europe/Berlin")

    assert lower_case.zone == usual_case.zone


@pytest.mark.parametrize(
    ("time_zone", "hint"),
    [("Europe/Berln", "did you mean Europe/Berlin"), ("../../etc/passwd", "give an IANA name")],
)
def test_an_unknown_time_zone_is_refused_with_a_hint(time_zone, hint):
    with pytest.raises(Failure, match=hint):
        parse_settings("", timeZone=time_zone)


def test_the_largest_open_window_replaces_warm_jobs():
    settings = parse_settings(
        "Sun 22:00-02:00 = 1; Mon 01:00-01:30 = 5; Mon 03:00-04:00 = 0", warmJobs="2"
    )
    sunday = "2026-01-04"
    monday = "2026-01-05"

    # Sunday's window starts on Sunday evening and runs into Monday. Before that, warmJobs applies.
    assert warm_jobs_at(settings, f"{sunday}T01:00Z") == 2
    assert warm_jobs_at(settings, f"{sunday}T22:00Z") == 1
    assert warm_jobs_at(settings, f"{monday}T00:30Z") == 1
    # Two windows are open at 01:00, and none at 02:00.
    assert warm_jobs_at(settings, f"{monday}T01:00Z") == 5
    assert warm_jobs_at(settings, f"{monday}T02:00Z") == 2
    # A window applies even if its number is lower than warmJobs.
    assert warm_jobs_at(settings, f"{monday}T03:00Z") == 0


@pytest.fixture
def berlin_settings():
    """Return a schedule whose first window starts in the hour that daylight saving time affects."""
    return parse_settings("Sun 02:30-03:30 = 1; Sat-Mon 08:00-09:00 = 4", timeZone="Europe/Berlin")


def test_windows_follow_the_local_time_when_the_clocks_go_forward(berlin_settings):
    # On Sunday 29 March 2026, Berlin's clocks jump from 02:00 to 03:00. The comments give local time.
    assert warm_jobs_at(berlin_settings, "2026-03-28T07:00Z") == 4  # Saturday 08:00
    assert warm_jobs_at(berlin_settings, "2026-03-29T00:59Z") == 0  # 01:59
    assert warm_jobs_at(berlin_settings, "2026-03-29T01:00Z") == 1  # 03:00
    assert warm_jobs_at(berlin_settings, "2026-03-29T01:30Z") == 0  # 03:30
    assert warm_jobs_at(berlin_settings, "2026-03-29T06:00Z") == 4  # 08:00
    assert warm_jobs_at(berlin_settings, "2026-03-29T07:00Z") == 0  # 09:00


def test_windows_follow_the_local_time_when_the_clocks_go_back(berlin_settings):
    # On Sunday 25 October 2026, Berlin's clocks go from 03:00 back to 02:00.
    assert warm_jobs_at(berlin_settings, "2026-10-25T00:30Z") == 1  # 02:30, for the first time
    assert warm_jobs_at(berlin_settings, "2026-10-25T01:00Z") == 0  # 02:00, for the second time
    assert warm_jobs_at(berlin_settings, "2026-10-25T01:30Z") == 1  # 02:30, for the second time
    assert warm_jobs_at(berlin_settings, "2026-10-25T02:30Z") == 0  # 03:30
    assert warm_jobs_at(berlin_settings, "2026-10-25T06:30Z") == 0  # 07:30
    assert warm_jobs_at(berlin_settings, "2026-10-25T07:00Z") == 4  # 08:00


def advice_for_cron_trigger(start, end):
    metadata = {"start": start, "end": end, "desiredReplicas": "4", "timezone": "Asia/Kolkata"}
    return advice([metadata])


@pytest.mark.parametrize(
    ("start", "end", "schedule"),
    [
        ("0 8 * * 1-5", "30 18 * * 1-5", "Mon-Fri 08:00-18:30 = 4"),
        ("0 22 * * SAT,0", "0 2 * * *", "Sat-Sun 22:00-02:00 = 4"),
        (
            "0 8 * * mon",
            "0 18 * * fri",
            "Mon 08:00-24:00 = 4; Tue-Thu 00:00-24:00 = 4; Fri 00:00-18:00 = 4",
        ),
    ],
)
def test_the_advice_for_a_weekly_cron_trigger_gives_a_valid_schedule(start, end, schedule):
    message = advice_for_cron_trigger(start, end)

    assert f'warmSchedule: "{schedule}", timeZone: "Asia/Kolkata"' in message
    assert parse_settings(schedule).schedule


@pytest.mark.parametrize(
    ("start", "end"), [("0 8 1 * *", "0 18 1 * *"), ("@daily", ""), ("0 8 * * *", "*/-1 18 * * *")]
)
def test_a_cron_trigger_that_cannot_be_converted_gets_general_advice(start, end):
    message = advice_for_cron_trigger(start, end)

    assert message.startswith("use warmSchedule in its place")
