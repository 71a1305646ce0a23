"""A sweep as one HTML page, with its plots inside it."""

import dataclasses
import html
import io
from collections import defaultdict
from pathlib import Path
from typing import Any, cast

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from rackfit.cluster.formats.text import write_text
from rackfit.sim.accounts import BUCKETS
from rackfit.sim.comparisons import interval
from rackfit.sim.scenario import Scenario

Row = dict[str, Any]
_POLICY = ("spares", "swap_only", "lending", "defrag")
_SETTING = tuple(f.name for f in dataclasses.fields(Scenario) if f.name not in (*_POLICY, "seed"))
_COLOURS = ("#0072b2", "#56b4e9", "#d55e00", "#000000", "#e69f00", "#cc79a7", "#009e73", "#777777", "#dddddd")
_BUCKET_COLOURS = (*_COLOURS, "#f0e442", "#8c564b")
_FIGURES = {
    "goodput": "goodput, %",
    "lent": "of it borrowers'",
    "idle_reserved": "held idle, %",
    "largest_degraded": "largest jobs degraded, %",
}
_STYLE = """body { font: 15px/1.5 system-ui, sans-serif; max-width: 70em; margin: 2em auto; padding: 0 1em }
table { border-collapse: collapse } td, th { padding: .2em .8em; border-bottom: 1px solid #ddd; text-align: right }
td:first-child, th:first-child { text-align: left } svg { max-width: 100%; height: auto }"""


def _policy(row: Row) -> str:
    return cast(str, str(row["spares"]) + ", swap only" * row["swap_only"])


def _grouped(rows: list[Row]) -> dict[str, dict[str, list[Row]]]:
    """By the settings that vary, and then by policy: the runs of all seeds."""
    varying = [name for name in _SETTING if name == "jobs" or len({row[name] for row in rows}) > 1]
    groups: dict[str, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        label = _policy(row) + ", lending" * row["lending"] + ", defrag" * row["defrag"]
        groups[", ".join(f"{name}: {row[name]}" for name in varying)][label].append(row)
    return groups


def _percent(runs: list[Row], name: str) -> tuple[float, float]:
    return interval([100 * run[name] for run in runs])


def _svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None})
    return text.getvalue()[text.getvalue().index("<svg") :]


def _trade_off(groups: dict[str, dict[str, list[Row]]]) -> str:
    across = min(len(groups), 2)
    down = -(-len(groups) // across)
    figure, colours = Figure((5.2 * across, 3.8 * down + 0.8), layout="constrained"), dict[str, str]()
    for i, (title, policies) in enumerate(groups.items()):
        axes = figure.add_subplot(down, across, i + 1, title=title, xlabel="GPUs held idle, %", ylabel="goodput, %")
        axes.grid(alpha=0.3)
        for runs in policies.values():
            colour = colours.setdefault(
                _policy(runs[0]), _COLOURS[::2][len(colours) % 4] if len(colours) < 4 else "#cc79a7"
            )
            (x, dx), (y, dy) = _percent(runs, "idle_reserved"), _percent(runs, "goodput")
            marker, face = "^" if runs[0]["lending"] else "o", colour if runs[0]["defrag"] else "white"
            axes.errorbar(x, y, dy, dx, marker=marker, color=colour, markerfacecolor=face, markersize=8, linewidth=0.8)
    first = figure.axes[0]
    keys = [first.plot([], [], "s", color=colour, label=policy)[0] for policy, colour in colours.items()]
    for marker, face, label in (
        ("o", "gray", "no lending"),
        ("^", "gray", "lending"),
        ("o", "white", "hollow: no defrag"),
    ):
        keys += first.plot([], [], marker, color="gray", markerfacecolor=face, label=label)
    figure.legend(handles=keys, loc="outside lower center", ncols=2 * across, frameon=False)
    return _svg(figure)


def _buckets(policies: dict[str, list[Row]]) -> str:
    figure = Figure((10, 1.4 + 0.3 * len(policies)), layout="constrained")
    axes = figure.add_subplot(xlabel="GPU-hours, %", xlim=(0, 100))
    hours = np.array(
        [[sum(run[f"gpu_hours_{name}"] for run in runs) for name in BUCKETS] for runs in policies.values()]
    )
    shares = 100 * hours / np.maximum(hours.sum(axis=1, keepdims=True), 1e-9)
    for i, name in enumerate(BUCKETS):
        axes.barh(
            list(policies),
            shares[:, i],
            left=shares[:, :i].sum(axis=1),
            color=_BUCKET_COLOURS[i],
            label=name.replace("_", " "),
        )
    axes.invert_yaxis()
    figure.legend(loc="outside upper center", ncols=len(BUCKETS), frameon=False, columnspacing=0.8, handlelength=1)
    return _svg(figure)


def _table(policies: dict[str, list[Row]]) -> str:
    def cell(mean: float, half: float) -> str:
        return f"<td>{mean:.2f}{'' if np.isnan(half) else f' ± {half:.2f}'}</td>"

    head = "".join(f"<th>{title}</th>" for title in ("policy", "seeds", *_FIGURES.values(), "median wait, hours"))
    body = "".join(
        f"<tr><td>{html.escape(label)}</td><td>{len(runs)}</td>"
        + "".join(cell(*_percent(runs, name)) for name in _FIGURES)
        + cell(*interval([run["wait_p50_s"] / 3600 for run in runs]))
        + "</tr>\n"
        for label, runs in policies.items()
    )
    return f"<table><tr>{head}</tr>\n{body}</table>"


def write_report(rows: list[Row], gpus: int, folder: Path) -> None:
    """`report.html`, and its main plot as `goodput.svg`."""
    groups = _grouped(rows)
    fixed = [f"{name} {rows[0][name]}" for name in _SETTING if {row[name] for row in rows} == {rows[0][name]} != {None}]
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "rackfit", "text.parse_math": False}):
        main = _trade_off(groups)
        sections = [
            f"<h2>{html.escape(title)}</h2>\n{_table(runs)}\n{_buckets(runs)}" for title, runs in groups.items()
        ]
    intro = (
        f"{len(rows):,} simulations of {gpus:,} GPUs, with {', '.join(fixed)}. Figures are means over seeds; "
        "bars and ± are 95% confidence intervals. Goodput is the work kept, borrowers' too, over all GPU-hours."
    )
    page = (
        f'<!doctype html>\n<html lang="en"><meta charset="utf-8"><title>rackfit sweep</title><style>{_STYLE}</style>\n'
        f"<h1>Goodput against idle reserve</h1>\n<p>{html.escape(intro)}</p>\n{main}\n{''.join(sections)}</html>\n"
    )
    write_text(folder / "report.html", page)
    write_text(folder / "goodput.svg", main)
