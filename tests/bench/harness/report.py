"""The figures as Markdown."""

import os
import re
import subprocess
from importlib.metadata import version
from pathlib import Path

import psutil

from .groups import Group
from .results import Results
from .targets import TARGETS, Target


def number(value: float | None) -> str:
    """Three significant digits."""
    if value is None:
        return ""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if abs(rounded) >= 100 else f"{rounded:g}"


def table(titles: list[str], rows: list[list[str]]) -> str:
    rule = ["---"] + ["--:"] * (len(titles) - 1)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [titles, rule, *rows])


def target_row(target: Target, results: Results) -> list[str]:
    goal = f"{target.relation} {number(target.bound)}{target.unit}" if target.relation else "none"
    if (value := target.value(results)) is None:
        return [target.work, "", "", goal, "not measured"]
    verdict = "" if not target.relation else "met" if target.is_met(value) else "**not met**"
    rounds = sorted(target.rounds(results))
    low, high = rounds[len(rounds) // 4], rounds[-1 - len(rounds) // 4]
    return [
        target.work,
        number(value) + target.unit,
        f"{number(low)} to {number(high)}",
        goal,
        verdict,
    ]


def targets(groups: dict[str, Group], results: Results) -> str:
    rows = [target_row(target, results) for target in TARGETS if target.group in groups]
    return table(["Work", "Measured", "Middle half", "Target", "Result"], rows)


def figures(groups: dict[str, Group], results: Results) -> str:
    def section(name: str, group: Group) -> str:
        rows = [
            [setup, *(number(results.median(name, setup, column)) for column in group.columns)]
            for setup in group.setups
        ]
        titles = ["Setup", *(column.title for column in group.columns)]
        return f"### {group.title}\n\n`tests/bench/run --only {name}`\n\n{table(titles, rows)}"

    return "\n\n".join(section(name, group) for name, group in groups.items())


def machine(rounds: int) -> str:
    def program_version(*command: str) -> str:
        printed = subprocess.check_output(command, stderr=subprocess.STDOUT, text=True)
        # Temporal prints its command line's version before its server's.
        return f"{command[0]} {re.findall(r'[0-9]+[.][0-9.]+', printed.split('Server')[-1])[0]}"

    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores, memory = len(os.sched_getaffinity(0)), psutil.virtual_memory().total / 2**30
    peers = [program_version(name, "-v") for name in ("nats-server", "nginx")]
    peers += [program_version(name, "--version") for name in ("restate-server", "temporal")]
    peers += [f"{name} {version(name)}" for name in ("langgraph", "mcp")]
    return (
        f"Medians of {rounds} rounds on {cores} cores ({models[0] if models else 'unknown'}) and "
        f"{memory:.0f} GiB, which all processes share.\nPeers: {', '.join(peers)}."
    )


def rewrite(page: Path, sections: dict[str, str]) -> None:
    """Replaces what stands between `<!-- NAME -->` and `<!-- /NAME -->`."""
    text = page.read_text()
    for name, content in sections.items():
        opening, closing = f"<!-- {name} -->", f"<!-- /{name} -->"
        before, after = text[: text.index(opening)], text[text.index(closing) :]
        text = f"{before}{opening}\n{content}\n{after}"
    page.write_text(text)
