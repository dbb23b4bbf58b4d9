"""Tells one case of the demo in plain words, for a reader who has never seen this scaler.

Every case is told in the same order: what was queued, what each trigger started, and which number
is right. The numbers of Jobs are worked out when the demo runs. Only the words around them are fixed.
"""

import textwrap
from typing import NamedTuple

from scaler.table import table

_LINE_WIDTH = 88
_INDENT = "   "


class Story(NamedTuple):
    title: str
    situation: str
    """What was running and what was queued."""
    built_in_jobs: tuple[int, ...]
    """The Jobs that KEDA starts with its built-in trigger, with one number for each ScaledJob."""
    scaler_jobs: tuple[int, ...]
    """The Jobs that KEDA starts with this scaler."""
    verdict: str
    """Which number is right, and why."""


def story_text(number: int, story: Story) -> str:
    """Return the story under a numbered heading."""
    result_lines = table(
        [
            ("New Jobs with the built-in trigger:", _as_sum(story.built_in_jobs)),
            ("New Jobs with this scaler:", _as_sum(story.scaler_jobs)),
        ]
    )
    parts = [
        f"{number}. {story.title}",
        paragraph(story.situation, _INDENT),
        textwrap.indent("\n".join(result_lines), _INDENT * 2),
        paragraph(story.verdict, _INDENT),
    ]
    return "\n\n".join(parts)


def heading(title: str) -> str:
    return f"{title}\n{'=' * len(title)}"


def paragraph(text: str, indent: str = "") -> str:
    """Return the text in lines that fit a terminal."""
    return textwrap.fill(
        text, _LINE_WIDTH, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False
    )


def _as_sum(job_counts: tuple[int, ...]) -> str:
    """Return `3` for one ScaledJob, and `6 + 5 + 1 = 12` for several."""
    terms = " + ".join(str(count) for count in job_counts)
    if len(job_counts) == 1:
        return terms
    return f"{terms} = {sum(job_counts)}"
