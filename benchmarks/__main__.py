"""This is the command that runs the benchmarks and prints their figures as Markdown tables.

With `--write`, the command also replaces the tables and the charts of docs/benchmarks.md, so that
nobody has to copy figures by hand.
"""

import argparse
import asyncio
import os
import platform
import re
from pathlib import Path

import psutil

# This import must come first, because aiohttp reads the trusted certificates when it is imported.
import tests.support.trust  # noqa: F401

# isort: split
from benchmarks import (
    cpu,
    faults,
    large_pool,
    neighbours,
    next_stage,
    outcomes,
    planning,
    scale,
    search,
    soak,
    waits,
)

PAGE = Path(__file__).parents[1] / "docs/benchmarks.md"
PARTS = {
    "waits": waits.measure,
    "next-stage": next_stage.measure,
    "search": search.measure,
    "outcomes": outcomes.measure,
    "faults": faults.measure,
    "cpu": cpu.measure,
    "planning": planning.measure,
    "scale": scale.measure,
    "large-pool": large_pool.measure,
    "neighbours": neighbours.measure,
    "soak": soak.measure,
}
CHART_FILES = {
    "outcomes": PAGE.with_name("benchmarks.svg"),
    "waits": PAGE.with_name("waits.svg"),
}


def main() -> None:
    arguments = _parse_arguments()
    for part in arguments.parts or PARTS:
        tables = _run_part(part, write_chart=arguments.write)
        if not tables:
            continue
        text = f"{tables}\n\nMachine: {_describe_machine()}"
        print(f"\n## {part}\n\n{text}", flush=True)
        if arguments.write:
            _write_to_page(part, text)


def _parse_arguments() -> argparse.Namespace:
    part_names = ", ".join(PARTS)
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"the parts to run (default: all): {part_names}"
    )
    parser.add_argument(
        "--write", action="store_true", help="also write the tables and the charts to docs/"
    )
    arguments = parser.parse_args()

    unknown_parts = set(arguments.parts) - PARTS.keys()
    if unknown_parts:
        parser.error(f"no such part: {', '.join(unknown_parts)}. Choose from: {part_names}")
    return arguments


def _run_part(part: str, *, write_chart: bool) -> str | None:
    """Run one benchmark and return its tables, or None if the benchmark was skipped."""
    measure = PARTS[part]
    if part not in CHART_FILES:
        return asyncio.run(measure())
    chart_file = CHART_FILES[part] if write_chart else None
    return asyncio.run(measure(chart_file))


def _write_to_page(part: str, text: str) -> None:
    """Replace what the page has between `<!-- PART -->` and `<!-- end -->` with the text."""
    section = re.compile(rf"(<!-- {part} -->\n).*?(<!-- end -->)", re.DOTALL)
    page = PAGE.read_text()
    if not section.search(page):
        raise SystemExit(f"{PAGE} has no place for these figures: add <!-- {part} --> to it")
    new_page = section.sub(lambda match: f"{match[1]}{text}\n{match[2]}", page)
    PAGE.write_text(new_page)


def _describe_machine() -> str:
    memory_gib = psutil.virtual_memory().total / 2**30
    return (
        f"{_processor_model()}, {os.cpu_count()} cores, {memory_gib:.0f} GiB, "
        f"{platform.system()}, Python {platform.python_version()}."
    )


def _processor_model() -> str:
    cpu_info = Path("/proc/cpuinfo")
    if cpu_info.exists():
        match = re.search(r"model name\s*: (.+)", cpu_info.read_text())
        if match:
            return match[1]
    return platform.machine()


if __name__ == "__main__":
    main()
