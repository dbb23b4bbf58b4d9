"""Reads and writes format 1 of `state.json` and `history.json`, with none of the product's code.

`history-1.json` and `state-1-with-step.json` were written by release 0.1.0, in its simulation.
`state-1.json` has the older form of format 1, in which a removal has no `step`. Never edit these
files. The tests move their times to the present, because the server drops what is too old.
"""

import base64
import json
import zlib
from itertools import accumulate, pairwise
from typing import NamedTuple

from tests.released.outputs import FOLDER

STATE_FILES = ["state-1.json", "state-1-with-step.json"]
_TIMES_IN_STATE = ("waitingSince", "struckAt", "trialAt", "jobCreatedAt", "since")


def released_state(name, now):
    """Load a state, moved so that the last thing that happened in it happened a second ago."""
    text = (FOLDER / name).read_text()
    last_event = max(removal["since"] for removal in json.loads(text)["removals"])
    seconds = round(now - 1 - last_event)

    def moved(entry):
        return entry | {key: entry[key] + seconds for key in _TIMES_IN_STATE if key in entry}

    return json.loads(text, object_hook=moved)


class History(NamedTuple):
    """The history of one ScaledJob. It is stored as an array in this order."""

    since: float
    newest: float
    starts: list[int]
    """How many seconds each of the latest Jobs took to bring an agent online."""
    arrivals: list[int]
    """When each build came. Stored as the gaps between them: JSON, then zlib, then base64."""

    def moved(self, seconds):
        arrivals = [arrival + seconds for arrival in self.arrivals]
        return History(self.since + seconds, self.newest + seconds, self.starts, arrivals)


def read_histories(text):
    stored = json.loads(text)
    assert stored["format"] == 1
    histories = {}
    for key, (since, newest, starts, packed, *_added_later) in stored["scaledJobs"].items():
        gaps = json.loads(zlib.decompress(base64.b64decode(packed)))
        histories[key] = History(since, newest, starts, list(accumulate(gaps)))
    return histories


def write_histories(histories):
    stored = {}
    for key, history in histories.items():
        gaps = [later - earlier for earlier, later in pairwise([0, *history.arrivals])]
        packed = base64.b64encode(zlib.compress(json.dumps(gaps).encode())).decode()
        stored[key] = [history.since, history.newest, history.starts, packed]
    return json.dumps({"format": 1, "scaledJobs": stored})


def released_histories(namespace, now):
    """Load the histories into a namespace, moved so that the last build came an hour ago."""
    histories = read_histories((FOLDER / "history-1.json").read_text())
    seconds = round(now - 3600 - max(history.newest for history in histories.values()))
    return {
        key.replace("ci/", f"{namespace}/"): history.moved(seconds)
        for key, history in histories.items()
    }
