"""Reads a file of builds in any of the forms that `replay` takes, and applies the limits on size."""

import json

from scaler.replay.builds import MAX_BYTES, MAX_DAYS, BuildFile, days_spanned
from scaler.replay.exports.azure_columns import read_job_requests
from scaler.replay.exports.history_columns import read_history
from scaler.replay.exports.kinds import USE_HISTORY, is_from_history, require_usable
from scaler.replay.exports.records import read_table


def read_build_file(data: bytes) -> BuildFile:
    """Return the builds of a file, oldest first, with notes on how the file was read.

    Raise ValueError if the file cannot be used. The message is meant to follow the file's name.
    """
    if len(data) > MAX_BYTES:
        raise ValueError(
            f"is larger than {MAX_BYTES // 2**20} MiB; remove the oldest builds, or {USE_HISTORY}"
        )

    try:
        # Despite its module, this function tells UTF-8 from UTF-16 in any text, not only in JSON.
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise ValueError(
            'is neither UTF-8 nor UTF-16; in a spreadsheet, save it as "CSV UTF-8"'
        ) from None
    if not text.strip():
        raise ValueError(f"is empty; {USE_HISTORY}")

    table = read_table(text)
    require_usable(table.columns)
    file = read_history(table) if is_from_history(table.columns) else read_job_requests(table)
    if not file.builds:
        raise ValueError(f"has no builds; {USE_HISTORY}")

    file.builds.sort(key=lambda build: build.queued)
    if days_spanned(file.builds) > MAX_DAYS:
        raise ValueError(f"spans more than {MAX_DAYS} days; remove the oldest builds")
    return file
