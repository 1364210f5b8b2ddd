"""Runs setups and keeps their figures."""

import json
import os
import signal
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import suppress

from .groups import Column, Command, Group

SETUP_TIMEOUT = 300


class Results:
    def __init__(self) -> None:
        self.failures: list[str] = []
        self._samples: dict[tuple[str, str, str, str], list[float]] = defaultdict(list)

    def median(self, group: str, setup: str, column: Column) -> float | None:
        samples = self._samples.get((group, setup, column.load, column.figure))
        return statistics.median(samples) if samples else None

    def measure(self, name: str, group: Group, repeats: int) -> None:
        setups = list(group.setups.items())
        for repeat in range(repeats):
            for setup, command in setups[:: -1 if repeat % 2 else 1]:
                began = time.monotonic()
                try:
                    self._record(name, setup, run(command))
                except subprocess.SubprocessError as error:
                    self.failures.append(f"{name}: {setup}: {error}")
                    print(self.failures[-1], error.stderr or "", sep="\n", file=sys.stderr)
                print(f"{name}: {setup}: {time.monotonic() - began:.1f} s", file=sys.stderr)

    def _record(self, group: str, setup: str, output: str) -> None:
        for figures in map(json.loads, output.splitlines()):
            load = figures.pop("load")
            for figure, value in figures.items():
                self._samples[group, setup, load, figure].append(value)


def run(command: Command) -> str:
    """Runs a setup in a process group of its own, so that nothing of it outlives it."""
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True, process_group=0) as process:
        try:
            output, errors = process.communicate(timeout=SETUP_TIMEOUT)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command, stderr=errors)
    return output
