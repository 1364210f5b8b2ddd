"""The targets. Each compares figures of one group."""

import operator
import statistics
from collections.abc import Callable
from dataclasses import dataclass

from . import groups as g
from .results import Results

Figure = tuple[str, g.Column]
RELATIONS = {"at most": operator.le, "under": operator.lt, "at least": operator.ge}


@dataclass(frozen=True)
class Target:
    work: str
    group: str
    figures: list[Figure]
    combine: Callable[..., float]
    # One of RELATIONS, or empty for a figure that is only reported.
    relation: str = ""
    bound: float = 0
    unit: str = "\N{MULTIPLICATION SIGN}"
    over_rounds: Callable[[list[float]], float] = statistics.median

    def value(self, results: Results) -> float | None:
        values = self.rounds(results)
        return self.over_rounds(values) if values else None

    def rounds(self, results: Results) -> list[float]:
        """Each compares the figures of one round, since the machine's speed drifts."""
        samples = [results.samples(self.group, *figure) for figure in self.figures]
        return list(map(self.combine, *samples))

    def is_met(self, value: float) -> bool:
        return RELATIONS[self.relation](value, self.bound)


def ratio(work, group, column, ours, theirs, relation="", bound=0.0) -> Target:
    figures = [(ours, column), (theirs, column)]
    return Target(f"{work}, against {theirs}", group, figures, operator.truediv, relation, bound)


def absolute(work, group, column, setup, relation, bound, unit) -> Target:
    return Target(work, group, [(setup, column)], float, relation, bound, unit)


def python_targets(work: str, ours: str, median: float, rate: float) -> list[Target]:
    return [
        ratio(f"{work}: median", "python", g.MEDIAN, ours, g.TOOL_NODE, "under", median),
        ratio(f"{work}: turns/s", "python", g.RATE, ours, g.TOOL_NODE, "at least", rate),
        ratio(f"{work}: median", "python", g.MEDIAN, ours, g.MCP, "at most", 1 / 3),
        ratio(f"{work}: turns/s", "python", g.RATE, ours, g.MCP, "at least", 20),
        ratio(f"{work}: server CPU a call", "python", g.CPU, ours, g.RESTATE, "under", 1 / 50),
    ]


WAIT = "Wait after the model's last token"
TARGETS = [
    ratio(f"{WAIT}, slowest first", "feed", g.SLOWEST_FIRST, g.TOOLFAN, g.GATHER, "at most", 0.5),
    ratio(f"{WAIT}, slowest last", "feed", g.SLOWEST_LAST, g.TOOLFAN, g.GATHER),
    ratio("Hedged reads: 99th percentile", "hedge", g.TAIL, g.TOOLFAN, g.GATHER, "at most", 0.33),
    absolute("Hedged reads: extra calls", "hedge", g.EXTRA_CALLS, g.TOOLFAN, "under", 10, "%"),
    ratio("Turns/s", "relays", g.RATE, g.TOOLFAN, g.NGINX, "at least", 3),
    ratio("Turns/s", "relays", g.RATE, g.TOOLFAN, g.PER_CALL, "at least", 1.5),
    ratio("Turns/s, multiplexed", "relays", g.RATE, g.MULTIPLEXED, g.NATS, "at least", 1.2),
    ratio("Turns/s, 64 calls", "relays", g.WIDE_RATE, g.TOOLFAN, g.NATS, "at least", 2),
    ratio(
        "Turns/s, 64 calls, multiplexed",
        "relays",
        g.WIDE_RATE,
        g.MULTIPLEXED,
        g.NATS,
        "at least",
        2,
    ),
    ratio("Median", "relays", g.MEDIAN, g.TOOLFAN, g.DIAL_IN, "at most", 1.3),
    *python_targets("Python", g.TOOLFAN, 0.8, 10),
    *python_targets("Python, multiplexed", g.MULTIPLEXED, 0.7, 20),
    ratio("Python, sync: median", "python", g.MEDIAN, g.BLOCKING, g.TOOLFAN, "at most", 1),
    ratio("Durable writes: turns/s", "durable", g.RATE, g.WRITES, g.RESTATE, "at least", 10),
    ratio("Durable writes: median", "durable", g.MEDIAN, g.WRITES, g.RESTATE, "under", 1 / 3),
    Target(
        "Time that durable writes add to a turn of reads, against one bare sync",
        "durable",
        [(g.WRITES, g.MEDIAN), (g.READS, g.MEDIAN), (g.SYNC, g.MEDIAN)],
        lambda writes, reads, sync: (writes - reads) / sync,
        "at most",
        2,
    ),
    absolute("Memory of a waiting turn", "memory", g.MEMORY, g.TOOLFAN, "under", 20, " KiB"),
    Target(
        "CPU a call with resource keys, 1,024 calls against 64",
        "keys",
        [(g.TOOLFAN, g.KEYS_1024), (g.TOOLFAN, g.KEYS_64)],
        operator.truediv,
        "at most",
        1.5,
    ),
    Target(
        "Median with every span exported, against none",
        "tracing",
        [(g.TRACED, g.MEDIAN), (g.TOOLFAN, g.MEDIAN)],
        operator.truediv,
        "at most",
        1.15,
    ),
    Target(
        "Spans that reached the collector, in the worst round",
        "tracing",
        [(g.TRACED, g.EXPORTED)],
        lambda share: share * 100,
        "at least",
        100,
        "%",
        min,
    ),
    Target(
        "Time that the MCP bridge adds to a direct call",
        "bridge",
        [(g.TOOLFAN, g.ONE_CALL), (g.DIRECT, g.ONE_CALL)],
        operator.sub,
        "at most",
        500,
        " µs",
    ),
    Target(
        "Time that crossing replicas adds, against a bare NATS request",
        "replicas",
        [(g.OTHER_REPLICA, g.ONE_CALL), (g.SAME_REPLICA, g.ONE_CALL), (g.NATS, g.ONE_CALL)],
        lambda other, same, bare: (other - same) / bare,
        "at most",
        2,
    ),
]
