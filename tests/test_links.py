"""Checks that no link in the docs, and no page that the code names, leads nowhere.

Pages get moved and headings get reworded, and nothing else notices what that breaks. Links to other
sites are not checked, because the tests use no network.
"""

import re
import subprocess
from collections import Counter
from functools import cache
from urllib.parse import unquote, urlsplit

import pytest

from tests.support.commands import ROOT

FENCED_BLOCK = re.compile(r"^ *```.*?^ *```$", re.DOTALL | re.MULTILINE)
INLINE_CODE = re.compile(r"`[^`]*`")
INLINE_LINK = re.compile(r"\]\(([^)\s]+)")
LINK_DEFINITION = re.compile(r"^\[[^\]]+\]: +(\S+)", re.MULTILINE)
HEADING = re.compile(r"^#+ +(.*)", re.MULTILINE)
PAGE_IN_CODE = re.compile(r"\bdocs/[\w/-]+\.md(?:#[\w-]+)?")


def tracked_files(*patterns):
    command = ["git", "ls-files", "-z", "--", *patterns]
    listing = subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True).stdout
    return [ROOT / name for name in listing.split("\0") if name]


def links_in(markdown):
    prose = INLINE_CODE.sub("", FENCED_BLOCK.sub("", markdown))
    return INLINE_LINK.findall(prose) + LINK_DEFINITION.findall(prose)


@cache
def anchors_in(markdown):
    """Return the anchors that GitHub gives the headings. A repeated heading gets a number."""
    anchors = set()
    times_seen = Counter()
    for heading in HEADING.findall(FENCED_BLOCK.sub("", markdown)):
        words = re.sub(r"\]\([^)]*\)", "", heading).strip().lower()
        anchor = re.sub(r"[^\w -]", "", words).replace(" ", "-")
        anchors.add(f"{anchor}-{times_seen[anchor]}" if times_seen[anchor] else anchor)
        times_seen[anchor] += 1
    return anchors


def is_broken(link, page):
    """Return whether a link on this page names a file or a heading that does not exist."""
    parts = urlsplit(link)
    if parts.scheme:
        return False

    target = page.parent / unquote(parts.path) if parts.path else page
    if not target.exists():
        return True
    if parts.fragment and target.suffix == ".md":
        return unquote(parts.fragment) not in anchors_in(target.read_text())
    return False


@pytest.fixture
def checkout():
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout, so the tracked files are unknown")


def test_every_relative_link_leads_to_a_file_and_a_heading(checkout):
    links = [(page, link) for page in tracked_files("*.md") for link in links_in(page.read_text())]

    broken = [f"{page.relative_to(ROOT)}: {link}" for page, link in links if is_broken(link, page)]

    assert links
    assert not broken, "\n".join(broken)


def test_every_page_that_the_code_names_exists(checkout):
    files = tracked_files("scaler", "charts", "examples")
    mentions = [(file, page) for file in files for page in PAGE_IN_CODE.findall(file.read_text())]

    # These paths start at the root of the repository, like a link in the README.
    broken = [
        f"{file.relative_to(ROOT)}: {page}"
        for file, page in mentions
        if is_broken(page, ROOT / "README.md")
    ]

    assert mentions
    assert not broken, "\n".join(broken)


@pytest.mark.parametrize(
    ("markdown", "expected"),
    [
        ("[a](other.md#--once-or-not), [b](other.md#notes-1), [c](https://example.com/x)", []),
        ("[a link over\ntwo lines](missing.md)", ["missing.md"]),
        ("![a chart](missing.svg)", ["missing.svg"]),
        ("[name]: missing.md", ["missing.md"]),
        ("[a](other.md#a-comment), [b](#notes)", ["other.md#a-comment", "#notes"]),
        ("`[a](missing.md)`\n```\n[b](missing.md)\n```", []),
    ],
)
def test_the_check_finds_broken_links_and_only_those(tmp_path, markdown, expected):
    other_page = "# `--once`, or not\n## Notes\n## Notes\n```sh\n# A comment\n```\n"
    (tmp_path / "other.md").write_text(other_page)
    page = tmp_path / "page.md"
    page.write_text(markdown)

    broken = [link for link in links_in(markdown) if is_broken(link, page)]

    assert broken == expected
