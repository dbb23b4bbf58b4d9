"""These fixtures run a command in this process, inside a temporary folder of input files."""

from pathlib import Path
from typing import NamedTuple

import pytest
import yaml

from scaler.cli.main import main


class CommandResult(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str

    @property
    def output(self):
        """Return both streams, as `check` reports on stdout and `migrate` reports on stderr."""
        return self.stdout + self.stderr


class CheckResult(NamedTuple):
    exit_code: int
    findings: list[str]
    """These are the errors and warnings. The lines that start with "skipped" are left out."""
    summary: str

    @property
    def only_finding(self):
        """Return the finding, and fail the test unless there is exactly one."""
        assert len(self.findings) == 1, self.findings
        return self.findings[0]


@pytest.fixture
def command(tmp_path, capsysbinary, monkeypatch):
    """Return a function that writes `files`, a dict of contents by path, and then runs a command.

    Files stay in the folder for the later commands of the same test.
    """
    monkeypatch.chdir(tmp_path)

    def run_command(*argv, files=()):
        for name, content in dict(files).items():
            path = Path(name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        exit_code = main(argv)
        captured = capsysbinary.readouterr()
        return CommandResult(exit_code, captured.out.decode(), captured.err.decode())

    return run_command


@pytest.fixture
def check(command):
    """Return a function that saves its arguments as 0.yaml, 1.yaml and so on, and checks them."""

    def run_check(*contents):
        files = {f"{index}.yaml": content for index, content in enumerate(contents)}
        result = command("check", *files, files=files)
        *lines, summary = result.stdout.splitlines()
        findings = [line for line in lines if not line.startswith("skipped: ")]
        return CheckResult(result.exit_code, findings, summary)

    return run_check


@pytest.fixture
def convert(command):
    """Return a function that saves each argument in a file of its own, and converts the files."""

    def run_convert(*manifests):
        files = {
            f"{index}.yaml": manifest if isinstance(manifest, str) else yaml.safe_dump(manifest)
            for index, manifest in enumerate(manifests)
        }
        return command("convert", *files, files=files)

    return run_convert
