"""Runs setups and keeps their figures."""

import json
import statistics
import sys
import time
from collections import defaultdict
from contextlib import ExitStack

from .groups import Column, Group
from .running import Running, SetupFailed

# Some peers slow down as one connection ages: nginx to a third in ten seconds.
ROUNDS_A_START = 3


class Results:
    def __init__(self) -> None:
        self.failures: list[str] = []
        self._samples: dict[tuple[str, str, str, str], list[float]] = defaultdict(list)

    def samples(self, group: str, setup: str, column: Column) -> list[float]:
        """One for each round."""
        return self._samples.get((group, setup, column.load, column.figure), [])

    def median(self, group: str, setup: str, column: Column) -> float | None:
        samples = self.samples(group, setup, column)
        return statistics.median(samples) if samples else None

    def measure(self, name: str, group: Group, rounds: int) -> None:
        began = time.monotonic()
        try:
            if group.paced:
                for done in range(0, rounds, ROUNDS_A_START):
                    self._alternate(name, group, min(ROUNDS_A_START, rounds - done))
            else:
                self._repeat(name, group, min(rounds, 3))
        except SetupFailed as failure:
            self.failures.append(f"{name}: {failure}")
        print(f"{name}: {time.monotonic() - began:.0f} s", file=sys.stderr)

    def _alternate(self, name: str, group: Group, rounds: int) -> None:
        """All setups stay up, so that the windows that are compared lie moments apart."""
        with ExitStack() as stack:
            setups = [stack.enter_context(Running(*setup)) for setup in group.setups.items()]
            # Round 0 only warms up.
            for number in range(rounds + 1):
                for load in dict.fromkeys(column.load for column in group.columns):
                    for setup in setups[:: -1 if number % 2 else 1]:
                        line = setup.measure(load)
                        if number:
                            self._record(name, setup.name, line)

    def _repeat(self, name: str, group: Group, rounds: int) -> None:
        for number in range(rounds):
            for setup, command in list(group.setups.items())[:: -1 if number % 2 else 1]:
                with Running(setup, command) as running:
                    for line in running.finish():
                        self._record(name, setup, line)

    def _record(self, group: str, setup: str, line: str) -> None:
        figures = json.loads(line)
        load = figures.pop("load")
        for figure, value in figures.items():
            self._samples[group, setup, load, figure].append(value)
