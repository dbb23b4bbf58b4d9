"""This module names the triggers in the files of a folder that `check` and `migrate` do not read.

A hidden folder may hold a backup just as well as the real chart, and a script is not a manifest, so
neither is checked or edited. Saying nothing about them would make a migration look complete when it
is not. Their text is therefore searched, and each file with a trigger gets a warning.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

from scaler.manifests.files import SCRIPT_SUFFIXES, STDIN, File, is_candidate, read_text, walk
from scaler.manifests.findings import Finding
from scaler.manifests.text_search import external_trigger_lines, unmigrated_lines

# Tools keep their own data and their downloads in these folders.
_FOLDERS_OF_TOOLS = (".git", ".hg", ".svn", ".terraform", ".terragrunt-cache", ".venv", ".cache")


def report_unmigrated(names: Sequence[str], files: Sequence[File]) -> list[Finding]:
    """Return a warning for each file that was not read, although it has something to migrate."""
    return [finding for finding in report_unread(names, files) if finding.level == "warning"]


def report_unread(names: Sequence[str], files: Sequence[File]) -> Iterator[Finding]:
    """Yield a finding for each file below the folders in `names` that has an unread trigger."""
    for path in _unread_paths(names, files):
        file = read_text(str(path))
        if is_candidate(path.name):
            place = "hidden files and folders are not read"
            advice = "give the file or its folder by name"
        else:
            place = "a script is not read"
            advice = "edit it by hand, or pipe the manifest that it writes through this command"

        if lines := unmigrated_lines(file):
            message = f"line {lines[0]}: has a built-in trigger or a scaling strategy to migrate"
            yield Finding.warning(file.label, f"{message}, but {place}; {advice}")
        elif lines := external_trigger_lines(file):
            message = f"line {lines[0]}: has an external trigger, but {place}"
            yield Finding.skipped(file.label, message)


def _unread_paths(names: Sequence[str], files: Sequence[File]) -> Iterator[Path]:
    """Yield each script and each hidden manifest once, unless it is among the files that were read."""
    seen = {Path(file.name).resolve() for file in files}
    folders = [name for name in names if name != STDIN and Path(name).is_dir()]
    for folder in folders:
        for path in walk(folder, skips_folder=lambda name: name in _FOLDERS_OF_TOOLS):
            is_hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
            # A Makefile has no suffix, and many shell scripts have none either.
            may_be_script = path.suffix.lower() in ("", *SCRIPT_SUFFIXES)
            is_wanted = is_hidden if is_candidate(path.name) else may_be_script
            if is_wanted and path.resolve() not in seen:
                seen.add(path.resolve())
                yield path
