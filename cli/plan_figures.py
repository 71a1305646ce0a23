"""The figures of a plan's page, as HTML with SVG inside: the rack maps, and the curve of cost against slots."""

import io
from html import escape

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from rackfit.cli.output import count
from rackfit.cli.plan_rehearsal import Rehearsal
from rackfit.cluster import Plan
from rackfit.cluster.kernel.census import NODE_STATES
from rackfit.cluster.state import State
from rackfit.cluster.summary import node_states, occupants

WHOLE_CLUSTER_RACKS = 32  # up to here, the racks that don't change are drawn too
MAX_RACKS = 100
MAX_NODES = 2000  # in all the racks that are drawn
MAX_RACK_NODES = 576
_ROW_NODES = 24
_PITCH = 16  # pixels from one node to the next
_MAX_DOTS = 60

_BLUE, _ORANGE, _RED, _GREY = "#0072b2", "#e69f00", "#c23b00", "#b4bac2"
# Words, fill, and a path to draw on top. No two differ in hue alone, so a grey print can be read.
_LOOKS = {
    "free": ("free", "#fff", ""),
    "used": ("in use", _GREY, ""),
    "moved": ("its job moves away", _ORANGE, "M7 11V3M4 6l3-3 3 3"),
    "entered": ("a job has moved in", _BLUE, "M7 3v8M4 8l3 3 3-3"),
    "evicted": ("its borrower is evicted", _RED, "M4 4l6 6M10 4l-6 6"),
    "shrunk": ("given up by a job that shrinks", "#f0e442", "M3 7h8"),
    "ending": ("its job is waited for", "#9fdcc8", "M7 3v4h4"),
    "shared": ("partly in use", "#dfe3e8", "M1 13L13 1"),
    "borrowed": ("borrowed", "#e3bfd5", "M5 3v8h4V7H5"),
    "vacating": ("its job has notice", _GREY, "M4 3l3 8 3-8"),
    "promised": ("kept for a job that moves", "#fff", "M4 11l3-8 3 8"),
    "spare": ("spare", "#d6ecfa", "M6 6h2v2H6z"),
    "standby": ("standby", "#d6ecfa", "M4 4h6v6H4z"),
    "drained": ("drained", "#fff", "M3 5h8M3 9h8"),
    "down": ("down", "#222", "M7 3v5M7 9v2"),
    "cpu": ("no GPUs", "#fff", "M10 4H4v6h6"),
}
_DARK = ("entered", "evicted", "down")


def rack_maps(rehearsal: Rehearsal, plan: Plan) -> str:
    """A row for each rack, with its nodes before and after."""
    before, topology = rehearsal.before, rehearsal.before.topology
    racks, which = _racks_to_draw(rehearsal)
    waited = (before.jobs[job].held for job in plan.waits_for if job in before.jobs)
    ending = {node: "ending" for held in waited if held for node in held.nodes.tolist()}
    sides = (before, ending | rehearsal.left), (rehearsal.after, ending | dict.fromkeys(rehearsal.entered, "entered"))
    rows, seen, to_drain = [], set[str](), set(topology.racks_at(plan.empties).tolist())
    for rack in racks:
        slots = rehearsal.slots_before.item(rack), rehearsal.slots_after.item(rack)
        cells = [
            f"<td>{_rack(state, rack, marks, has_slot=number > 0, seen=seen)}</td>"
            for (state, marks), number in zip(sides, slots, strict=True)
        ]
        change = f"<b>{slots[0]:,} → {slots[1]:,}</b>" if slots[0] != slots[1] else f"{slots[0]:,}"
        name = escape("/".join(topology.racks[rack].path)) + (", to be drained" if rack in to_drain else "")
        rows.append(f'<tr><td class="name">{name}</td>{"".join(cells)}<td class="n">{change}</td></tr>')
    looks = [look for look in _LOOKS if look in seen]
    keys = [f'<li><svg width="14" height="14"><use href="#{look}"/></svg> {_LOOKS[look][0]}</li>' for look in looks]
    keys.append('<li><svg class="rack slot" width="22" height="10"></svg> the rack has a slot</li>')
    return (
        f'<p>{which} Each square is a node.</p>\n<svg class="shapes"><defs>{"".join(map(_shape, looks))}</defs></svg>\n'
        f'<ul class="legend">{"".join(keys)}</ul>\n<table class="maps"><thead><tr><th>rack</th><th>before</th>'
        '<th>after</th><th class="n">slots</th></tr></thead>\n' + "\n".join(rows) + "</table>"
    )


def _racks_to_draw(rehearsal: Rehearsal) -> tuple[list[int], str]:
    """And a sentence that says which they are."""
    topology, changing = rehearsal.before.topology, rehearsal.racks
    widths, total = topology.width.clip(max=MAX_RACK_NODES), len(topology.racks)
    if total <= WHOLE_CLUSTER_RACKS and widths.sum() <= MAX_NODES:
        return list(range(total)), f"The whole cluster. The plan touches {len(changing):,} of {count(total, 'rack')}."
    racks = changing[: min(MAX_RACKS, int(np.count_nonzero(widths[changing].cumsum() <= MAX_NODES)))]
    words = f"Only the racks that the plan touches: {len(changing):,} of {total:,}."
    if len(racks) < len(changing):
        words = (
            f"The plan touches {len(changing):,} of {count(total, 'rack')}. These are the first {len(racks):,} that "
            f"its steps reach: the page draws at most {MAX_RACKS} racks and {MAX_NODES:,} nodes."
        )
    gain = rehearsal.slots_after - rehearsal.slots_before
    return sorted(racks, key=lambda rack: (-gain.item(rack), rack)), f"{words} Those that gain slots come first."


def _shape(look: str) -> str:
    _, fill, path = _LOOKS[look]
    ink = "#fff" if look in _DARK else "#222"
    square = f'<rect x=".5" y=".5" width="13" height="13" rx="2" fill="{fill}" stroke="#0005"/>'
    mark = f'<path d="{path}" fill="none" stroke="{ink}" stroke-width="1.4"/>' if path else ""
    return f'<g id="{look}">{square}{mark}</g>'


def _rack(state: State, rack: int, marks: dict[int, str], *, has_slot: bool, seen: set[str]) -> str:
    """`marks` overrides the look of some nodes, by id. The looks that are drawn are added to `seen`."""
    every = state.topology.nodes_of(rack)
    nodes, states = every[:MAX_RACK_NODES], node_states(state, np.array([rack])).tolist()
    squares = []
    for index, (node, number) in enumerate(zip(nodes.tolist(), occupants(state, nodes).tolist(), strict=True)):
        seen.add(look := marks.get(node, NODE_STATES[states[index]]))
        tip = escape(f"{state.topology.names[node]}: {state.record(number).id if number else _LOOKS[look][0]}")
        row, column = divmod(index, _ROW_NODES)
        squares.append(f'<use href="#{look}" x="{column * _PITCH}" y="{row * _PITCH}"><title>{tip}</title></use>')
    width, height = min(len(nodes), _ROW_NODES) * _PITCH - 2, -(-len(nodes) // _ROW_NODES) * _PITCH - 2
    style = "rack slot" if has_slot else "rack"
    rest = f"<br>and {count(len(every) - len(nodes), 'more node')}" if len(every) > len(nodes) else ""
    return f'<svg class="{style}" width="{width}" viewBox="0 0 {width} {height}">{"".join(squares)}</svg>{rest}'


def cost_curve(rehearsal: Rehearsal, plan: Plan, price: float) -> str:
    """A point for each place at which the plan could stop."""
    points = dict.fromkeys(
        [(int(rehearsal.slots_before.sum()), 0.0), *((e.slots, e.cost_so_far) for e in rehearsal.steps)]
    )
    slots, hours = [point[0] for point in points], [point[1] / 3600 for point in points]
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "rackfit", "text.parse_math": False}):
        figure = Figure((9, 3.6), layout="constrained")
        axes = figure.add_subplot(xlabel=f"slots of {count(rehearsal.slice, 'node')}", ylabel="cost so far, GPU-hours")
        dots = "o" if len(points) <= _MAX_DOTS else ""
        axes.plot(slots, hours, color=_BLUE, drawstyle="steps-pre", marker=dots, markersize=4, label="this plan")
        if plan.reached and not plan.held_cost:  # otherwise these are not costs of the same thing
            for cost, marker, colour, label in (
                (plan.greedy_cost, "^", _ORANGE, "greedy plan"),
                (plan.bound, "_", "#000", "bound"),
            ):
                if cost:
                    axes.plot(
                        slots[-1], cost / 3600, marker, color=colour, markersize=12, fillstyle="none", label=label
                    )
        margin = max((max(slots) - min(slots)) * 0.03, 0.3)
        axes.set_xlim(min(slots) - margin, max(slots) + margin)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(FuncFormatter(_tick))
        if price:
            dollars = axes.secondary_yaxis(
                "right", functions=(lambda y: np.multiply(y, price), lambda y: np.divide(y, price))
            )
            dollars.set_ylabel("dollars")
            dollars.yaxis.set_major_formatter(FuncFormatter(_tick))
        axes.grid(alpha=0.3)
        figure.legend(loc="outside upper center", ncols=3, frameon=False)
        figure.savefig(
            text := io.StringIO(), format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
        )
    return f"<figure>{text.getvalue()[text.getvalue().index('<svg') :]}</figure>"


def _tick(value: float, _: int) -> str:
    return f"{value:,.10g}"
