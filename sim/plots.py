"""The plots of a sweep's report, as SVG."""

import io
import textwrap
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator

from rackfit.sim.accounts import BUCKETS
from rackfit.sim.answers import dollars_text, yearly_worth
from rackfit.sim.comparisons import Case, Policies, interval, paired, ranked, settings_text

Marks = dict[str, dict[str, Any]]  # by policy: its colour and marker

# Okabe and Ito's colours, which colour-blind people can tell apart. With 7 and 11, the first 77 pairs all differ.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_MARKERS = "os^DvP*X<>p"
_BUCKET_COLOURS = {
    "useful": "#0072b2", "lent": "#56b4e9", "lost": "#d55e00", "degraded": "#000000", "held_back": "#e69f00",
    "stranded": "#cc79a7", "fragmented": "#009e73", "down": "#777777", "no_demand": "#dddddd", "reserved": "#f0e442",
    "checkpointing": "#8c564b",
}  # fmt: skip
_WIDTH = 10.5  # inches
_MEASURES = {"value": "value", "largest_ettr": "largest jobs' effective training time"}


def style() -> AbstractContextManager[None]:
    """Text stays text, and the same runs give the same file."""
    return matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "rackfit", "text.parse_math": False})


def marks_for(policies: Iterable[str]) -> Marks:
    return {
        policy: {"color": _COLOURS[i % len(_COLOURS)], "marker": _MARKERS[i % len(_MARKERS)], "markersize": 7}
        for i, policy in enumerate(dict.fromkeys(policies))
    }


def differences(cases: dict[Case, Policies], references: dict[Case, str], marks: Marks, price: float) -> str:
    """For each case, each policy's paired difference from the reference, in value and in effective training time."""
    heights = [1.6 + 0.24 * len(policies) for policies in cases.values()]
    figure = Figure((_WIDTH, sum(heights)), layout="constrained")
    ratios = [len(policies) + 1 for policies in cases.values()]
    grid = figure.add_gridspec(len(cases), 2, height_ratios=ratios, hspace=0.1)
    for i, (case, policies) in enumerate(cases.items()):
        order, reference = ranked(policies, "value"), references[case]
        panels = [figure.add_subplot(grid[i, column], ylim=(len(order) - 0.4, -0.6)) for column in (0, 1)]
        for axes, (measure, words) in zip(panels, _MEASURES.items(), strict=True):
            axes.axvline(0, color="#777777", linewidth=0.8)
            axes.grid(axis="x", alpha=0.3)
            axes.set_xlabel(f"{words}, points")
            for y, policy in enumerate(order):
                mean, half = interval(paired(policies[policy], policies[reference], measure))
                axes.errorbar(100 * mean, y, xerr=100 * half, capsize=3, linewidth=1.2, **marks[policy])
        panels[0].set_yticks(range(len(order)), [_short(policy) for policy in order])
        panels[1].set_yticks([])
        title = f"{settings_text(case)}; against {reference}"
        panels[0].set_title(textwrap.fill(title, 90), loc="left", fontsize=11, fontweight="bold")
        if per_point := yearly_worth(policies, price) / 100:
            top = panels[0].twiny()
            top.set_xlim(*(points * per_point for points in panels[0].get_xlim()))
            top.xaxis.set_major_locator(MaxNLocator(5))
            top.xaxis.set_major_formatter(FuncFormatter(lambda dollars, _: dollars_text(dollars)))
    return _svg(figure)


def goodput_against_idle(cases: dict[Case, Policies], marks: Marks) -> str:
    across = min(len(cases), 2)
    down = -(-len(cases) // across)
    figure = Figure((_WIDTH, 3.6 * down + 0.25 * -(-len(marks) // 3)), layout="constrained")
    for i, (case, policies) in enumerate(cases.items()):
        axes = figure.add_subplot(down, across, i + 1, xlabel="GPUs held idle, %", ylabel="goodput, %")
        axes.set_title(textwrap.fill(settings_text(case), 55), fontsize=11)
        axes.grid(alpha=0.3)
        for policy, runs in policies.items():
            (x, dx), (y, dy) = (interval([100 * run[name] for run in runs]) for name in ("idle_reserved", "goodput"))
            axes.errorbar(x, y, dy, dx, linewidth=0.8, **marks[policy])
    keys = [Line2D([], [], linestyle="", **mark) for mark in marks.values()]
    figure.legend(keys, [_short(policy) for policy in marks], loc="outside lower center", ncols=3, frameon=False)
    return _svg(figure)


def buckets(policies: Policies) -> str:
    order = ranked(policies, "value")
    figure = Figure((_WIDTH, 1.2 + 0.26 * len(order)), layout="constrained")
    axes = figure.add_subplot(xlabel="GPU-hours, %", xlim=(0, 100))
    hours = np.array([[sum(run[f"gpu_hours_{name}"] for run in policies[one]) for name in BUCKETS] for one in order])
    shares = 100 * hours / np.maximum(hours.sum(axis=1, keepdims=True), 1e-9)
    for i, name in enumerate(BUCKETS):
        left, label = shares[:, :i].sum(axis=1), name.replace("_", " ")
        axes.barh(range(len(order)), shares[:, i], left=left, color=_BUCKET_COLOURS[name], label=label)
    axes.set_yticks(range(len(order)), [_short(policy) for policy in order])
    axes.invert_yaxis()
    figure.legend(loc="outside upper center", ncols=6, frameon=False, handlelength=1)
    return _svg(figure)


def _short(policy: str) -> str:
    """With its middle cut out, since names that are alike differ at an end."""
    return policy if len(policy) <= 50 else f"{policy[:22]}…{policy[-27:]}"


def _svg(figure: Figure) -> str:
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None})
    return text.getvalue()[text.getvalue().index("<svg") :]
