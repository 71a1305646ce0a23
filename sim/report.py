"""A sweep as one HTML page that needs no other file: the answer first, and then what it rests on."""

import math
import re
from collections import Counter, defaultdict
from html import escape
from itertools import islice
from pathlib import Path
from typing import Any, get_args

from rackfit.cluster.errors import counted
from rackfit.cluster.formats.text import write_text
from rackfit.sim import plots
from rackfit.sim.answers import answer_for, dollars_text, faults_in_all, gpus_of, yearly_worth
from rackfit.sim.comparisons import (
    CASE_FIELDS,
    POLICY_FIELDS,
    Case,
    Policies,
    grouped,
    interval,
    mean_of,
    paired,
    ranked,
    reference_of,
    setting_text,
    settings_text,
)
from rackfit.sim.fault_traces import DAY_S
from rackfit.sim.result_files import write_csv
from rackfit.sim.scenario import Part

REPORT_FILES = ("report.html", "value.svg", "goodput.svg", "differences.csv")
_MOST_PLOTTED = 24  # cases
_MAIN_SHARES = {"value": "value, %", "largest_ettr": "effective training time, %"}
_OTHER_SHARES = {
    "largest_degraded": "degraded, %",
    "goodput": "goodput, %",
    "lent": "lent, %",
    "idle_reserved": "held idle, %",
}
_TERMS = {
    "value": "The work that was kept, as a share of all GPU-hours, with borrowers' work counted at borrower_worth. "
    "Policies are ranked by it.",
    "goodput": "The same with borrowers' work in full. Borrowers fill every spare, so it hardly tells policies apart.",
    "borrower, lent": "A job that runs on GPUs that would be idle, spares too, and leaves on demand; and its kept "
    "work. With no lending, none is run.",
    "effective training time": "The largest jobs' kept work, over their time since they first started. They are those "
    "of at least half the largest size.",
    "degraded": "The share of their time that those jobs were short of nodes after a fault, or queued after that. In "
    "the bars, the GPUs that any such job held.",
    "point": "One percent of all GPU-hours, or of the largest jobs' time.",
    "dollars a year": "A difference in value, times the cluster's GPU-hours in a year, times the price of one.",
    "seed": "One draw of the jobs and the faults. Every policy gets the same ones.",
    "paired difference": "One policy's figure less another's, seed by seed, so that the luck that they share cancels.",
    "± and error bars": "A 95% confidence interval over seeds, by Student's t. It covers luck, but not errors in the "
    "settings or the model.",
    "inconclusive": "The interval of the leader's lead over some policy includes 0, or there were too few seeds or "
    "faults. More days narrow it, and so do the seeds that --precision adds.",
    "none, per-rack:N": "No spares; and N nodes held back in every rack.",
    "pooled, pooled:N": "Whole slots held back as standbys for all racks: as many as the target needs, or N.",
    "auto": "Spares and standbys held only where they are expected to pay.",
    "slice, slot": "The part of a job that must sit in one rack; and room for one.",
    "no defrag": "No job is moved to make room or to refill a pool.",
    "swap only": "A slice is repaired within its rack, or its job queues again.",
    "useful, lost, checkpointing": "Ordinary jobs' kept work; restarts, handovers and work that was not saved; and "
    "writing checkpoints.",
    "held idle, held back": "Spares and standbys that nobody borrowed.",
    "stranded, fragmented": "Idle while jobs waited: left over beside whole slices in any rack; and the rest.",
    "down, no demand, reserved": "Failed or drained; idle with no job waiting; and idle in a reservation.",
    "MTBF": "The mean time from a repair to the next fault.",
}
_STYLE = """body { font: 15px/1.5 system-ui, sans-serif; max-width: 70em; margin: 2em auto; padding: 0 1em }
h2 { margin-top: 1.8em } h3 { margin-bottom: .3em } p, li, dd, h3 { overflow-wrap: anywhere }
.answer { border-left: 4px solid #009e73; background: #f3faf7; padding: .1em 1em; margin: .8em 0 }
.answer.inconclusive { border-color: #e69f00; background: #fdf8ec } .answer h3 { margin: .6em 0 0; font-size: 1em }
.answer p { margin: .3em 0 .6em } .wide { overflow-x: auto } .wide svg { min-width: 44em; width: 100%; height: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; font-size: .93em; margin-bottom: 1em }
td, th { padding: .2em .6em; border-bottom: 1px solid #ddd; text-align: right } td { white-space: nowrap }
th { vertical-align: bottom } td:first-child, th:first-child { text-align: left } dt { font-weight: 600 }
dl { display: grid; grid-template-columns: fit-content(35%) 1fr; gap: .2em 1.5em } dd { margin: 0 }"""


def write_report(
    rows: list[dict[str, Any]],
    warnings: Counter[str],
    notes: list[str],
    folder: Path,
    against: str | None,
    price: float,
) -> None:
    """The REPORT_FILES. `warnings` counts the runs that gave each, and `notes` are the sweep's own."""
    cases = grouped(rows)
    references = {case: reference_of(runs, against) or ranked(runs, "value")[0] for case, runs in cases.items()}
    plotted = dict(islice(cases.items(), _MOST_PLOTTED))
    marks = plots.marks_for(policy for policies in cases.values() for policy in policies)
    with plots.style():
        value_plot = plots.differences(plotted, references, marks, price)
        goodput_plot = plots.goodput_against_idle(plotted, marks)
        bucket_plots = {case: plots.buckets(policies) for case, policies in plotted.items()}
    only_some = f" The plots have only the first {len(plotted)} cases." if len(plotted) < len(cases) else ""
    parts = [
        f'<!doctype html>\n<html lang="en"><meta charset="utf-8"><title>rackfit sweep</title><style>{_STYLE}</style>',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        "<h1>The answer</h1>",
        *(_answer(case, policies, against, price) for case, policies in cases.items()),
        f"<p>From {counted(len(rows), 'simulation')} of {gpus_of(next(iter(cases.values()))):,.0f} GPUs, at "
        f'${price:,.2f} a GPU-hour. The <a href="#terms">terms</a> are explained at the end.</p>',
        _warnings(warnings, notes),
        f"<h2>Paired differences</h2>\n<p>Further right is better. Dollars are for a year.{only_some}</p>",
        _wide(value_plot),
        "<h2>Each case</h2>",
        *(
            _case(case, runs, references[case], price) + _wide(bucket_plots.get(case, ""))
            for case, runs in cases.items()
        ),
        f"<h2>Goodput against GPUs held idle</h2>\n{_wide(goodput_plot)}",
        f"<h2>Settings</h2>\n{_definitions(_settings(rows))}",
        f'<h2 id="terms">Terms</h2>\n{_definitions(_TERMS)}</html>\n',
    ]
    page, value, goodput, table = (folder / name for name in REPORT_FILES)
    write_text(page, "\n".join(parts))
    write_text(value, value_plot)
    write_text(goodput, goodput_plot)
    differences = [
        dict(case) | _difference(policies, policy, references[case], price)
        for case, policies in cases.items()
        for policy in ranked(policies, "value")
    ]
    write_csv(table, differences[0], differences)


def _answer(case: Case, policies: Policies, against: str | None, price: float) -> str:
    answer = answer_for(policies, against, price)
    first, *rest = map(escape, answer.sentences)
    return (
        f'<section class="answer{"" if answer.conclusive else " inconclusive"}"><h3>{escape(settings_text(case))}</h3>'
        f"<p><strong>{first}</strong> {' '.join(rest)}</p></section>"
    )


def _warnings(warnings: Counter[str], notes: list[str]) -> str:
    """Those that differ only in their figures are folded under the first."""
    kinds: dict[str, list[str]] = defaultdict(list)
    for text, runs in warnings.items():
        kinds[re.sub(r"\d[\d,.]*", "", text)].append(f"In {counted(runs, 'run')}: {escape(text)}")
    items = list(map(escape, notes))
    for first, *rest in kinds.values():
        folded = f"<details><summary>and {len(rest):,} like it</summary>{_list(rest)}</details>" if rest else ""
        items.append(first + folded)
    return f"<h2>Warnings</h2>\n{_list(items)}" if items else "<p>No run gave a warning.</p>"


def _difference(policies: Policies, policy: str, reference: str, price: float) -> dict[str, Any]:
    """A row of differences.csv."""
    runs, others = policies[policy], policies[reference]
    row: dict[str, Any] = {"policy": policy, "against": reference, "seeds": len(paired(runs, others, "value"))}
    for measure in ("value", "largest_ettr"):
        row[measure] = mean_of(runs, measure)
        row[f"{measure}_difference"], row[f"{measure}_half_width"] = interval(paired(runs, others, measure))
    return row | {"dollars_a_year": row["value_difference"] * yearly_worth(policies, price)}


def _case(case: Case, policies: Policies, reference: str, price: float) -> str:
    titles = ["policy", f"value against {reference}, points", "dollars a year"]
    titles += [*_MAIN_SHARES.values(), *_OTHER_SHARES.values(), "median wait, h"]
    lines = ["".join(f"<th>{escape(title)}</th>" for title in titles)]
    for policy in ranked(policies, "value"):
        runs = policies[policy]
        mean, half = interval(paired(runs, policies[reference], "value"))
        cells = [escape(policy), "", ""]
        if policy != reference and not math.isnan(mean):
            cells[1:] = _figure(100 * mean, 100 * half, "+"), dollars_text(mean * yearly_worth(policies, price))
        cells += (_figure(*interval([100 * run[name] for run in runs])) for name in _MAIN_SHARES)
        cells += (f"{100 * mean_of(runs, name):.2f}" for name in _OTHER_SHARES)
        cells.append(f"{mean_of(runs, 'wait_p50_s') / 3600:,.1f}")
        lines.append("".join(f"<td>{cell}</td>" for cell in cells))
    table = "<table>" + "".join(f"<tr>{line}</tr>\n" for line in lines) + "</table>"
    return f"<h3>{escape(settings_text(case))}</h3>\n{_evidence(policies)}\n{_wide(table)}"


def _evidence(policies: Policies) -> str:
    """The seeds, the days and the faults: once, or for each policy if they differ."""
    texts = {}
    for policy, runs in policies.items():
        seen = [counted(count, f"{part} fault") for part in get_args(Part) if (count := faults_in_all(runs, part))]
        text = f"{counted(len(runs), 'seed')} of {mean_of(runs, 'days_simulated'):,.1f} days"
        text += (
            f", with {', '.join(seen) or 'no faults'} in all. The rate is {mean_of(runs, 'faults_a_day'):,.2f} a day"
        )
        if mtbf_s := runs[0]["implied_mtbf_s"]:
            text += f", and a node's MTBF {mtbf_s / DAY_S:,.1f} days"
        texts[policy] = text + "."
    if len(set(texts.values())) == 1:
        return f"<p>{texts.popitem()[1]}</p>"
    return _list([f"{escape(policy)}: {text}" for policy, text in texts.items()])


def _settings(rows: list[dict[str, Any]]) -> dict[str, str]:
    values = {name: dict.fromkeys(row[name] for row in rows) for name in (*POLICY_FIELDS, *CASE_FIELDS)}
    if not any(values["down_fraction"]):  # 0 only says that it was not given
        del values["down_fraction"]
    return {name: "; ".join(map(setting_text, seen)) for name, seen in values.items() if list(seen) != [None]}


def _figure(mean: float, half: float, sign: str = "") -> str:
    return f"{mean:{sign}.2f}".replace("-", "−") + ("" if math.isnan(half) else f" ± {half:.2f}")


def _wide(markup: str) -> str:
    """It scrolls on a narrow screen."""
    return f'<div class="wide">{markup}</div>'


def _list(items: list[str]) -> str:
    return "<ul>" + "".join(f"<li>{item}</li>\n" for item in items) + "</ul>"


def _definitions(meanings: dict[str, str]) -> str:
    return "<dl>" + "".join(f"<dt>{term}</dt><dd>{escape(text)}</dd>\n" for term, text in meanings.items()) + "</dl>"
