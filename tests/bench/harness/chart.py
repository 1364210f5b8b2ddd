"""The chart for the README."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from . import groups as g
from .report import number
from .results import Results

OURS, THEIRS, INK = "#2563eb", "#a8b0bd", "#1f2430"
PANELS = [
    ("Wait after the model's last token, ms\n(less is better)", "feed", g.SLOWEST_FIRST),
    ("99th percentile of 8 hedged reads, ms\n(less is better)", "hedge", g.TAIL),
    ("Python, turns of 3 calls a second\n(more is better)", "python", g.RATE),
    ("Rust, turns of 3 calls a second\n(more is better)", "relays", g.RATE),
]


def draw(groups: dict[str, g.Group], results: Results, path: Path) -> None:
    # The fixed salt and the missing date make the same figures give the same file.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "toolfan", "font.size": 9})
    figure = Figure(figsize=(10, 4.8), layout="constrained")
    panels = figure.subplots(2, 2, height_ratios=[2, 8])
    for axes, (title, name, column) in zip(panels.flat, PANELS, strict=True):
        medians = {setup: results.median(name, setup, column) for setup in groups[name].setups}
        shown = sorted((value, setup) for setup, value in medians.items() if value is not None)
        values, setups = zip(*shown, strict=True)
        colours = [OURS if setup.startswith(g.TOOLFAN) else THEIRS for setup in setups]
        bars = axes.barh(setups, values, color=colours, height=0.68)
        axes.bar_label(bars, [number(value) for value in values], padding=3, color=INK)
        axes.set_title(title, loc="left", fontsize=9, fontweight="bold", color=INK)
        axes.set(xticks=[], xlim=(0, max(values) * 1.2), frame_on=False)
        axes.tick_params(length=0, labelcolor=INK)
    figure.savefig(path, facecolor="white", metadata={"Date": None})
