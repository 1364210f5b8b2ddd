"""Measures toolfan beside its peers. A full run also rewrites the manual's figures and chart."""

import argparse
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from support.certificates import write_certificates
from support.process import ROOT

from . import chart, report
from .groups import groups
from .results import Results


def main(certificates: Path) -> str | None:
    parser = argparse.ArgumentParser(prog="tests/bench/run", description=__doc__)
    names = ",".join(groups(0, certificates))
    parser.add_argument("--only", default=names, metavar="NAME,...", help=f"of {names}")
    parser.add_argument("--quick", action="store_true", help="one round")
    parser.add_argument("--rounds", type=int, default=12, help="windows of each setup and load")
    parser.add_argument("--seconds", type=float, default=0.2, help="length of a window in Rust")
    parser.add_argument("--docs", type=Path, help="rewrite the benchmark.md of this folder")
    options = parser.parse_args()
    rounds = 1 if options.quick else options.rounds
    known, wanted = groups(options.seconds, certificates), options.only.split(",")
    if unknown := set(wanted) - known.keys():
        parser.error(f"no group is called {', '.join(unknown)}; there are {names}")
    chosen = {name: known[name] for name in wanted}
    is_whole = len(chosen) == len(known)
    if options.docs and not is_whole:
        parser.error("--docs needs every group, since the page is of one run")

    write_certificates(certificates)
    results = Results()
    for name, group in chosen.items():
        results.measure(name, group, rounds)
    sections = {
        "figures": report.figures(chosen, results),
        "targets": report.targets(chosen, results),
        "machine": report.machine(rounds),
    }
    print(*sections.values(), sep="\n\n")
    if results.failures:
        return "\n".join(["These setups failed:", *results.failures])
    if options.docs or (is_whole and not options.quick):
        docs = options.docs or ROOT / "docs"
        report.rewrite(docs / "benchmark.md", sections)
        chart.draw(chosen, results, docs / "benchmark.svg")
    return None


with TemporaryDirectory() as folder:
    sys.exit(main(Path(folder)))
