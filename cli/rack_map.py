"""Racks drawn in the terminal. Each state has its own character, so colour is only an aid."""

from itertools import groupby

import numpy as np
from rich.cells import cell_len, set_cell_size
from rich.text import Text

from rackfit.cli.output import console
from rackfit.cluster.arrays import Int64s, Ints
from rackfit.cluster.kernel.census import FREE, IS_DOWN, IS_STANDBY, NODE_STATES, SPARE
from rackfit.cluster.state import State
from rackfit.cluster.summary import node_states

MAX_RACKS = 120
_MARKS = ".s#+bv-!Scp"
_STYLES = ("dim", "cyan", "blue", "blue", "magenta", "yellow", "dim", "bold red", "cyan", "green", "yellow")
_MAX_BLOCK_ROWS = 32
_WIDEST_CELL = 72


def print_racks(state: State, racks: Int64s | None = None) -> None:
    """One character for each node, and as many racks to a line as fit."""
    topology, states = state.topology, node_states(state)
    shown = list(range(len(topology.racks))) if racks is None else racks.tolist()
    label = max((cell_len(topology.racks[rack].path[-1]) for rack in shown), default=0)
    width = min(max((int(topology.width[rack]) for rack in shown), default=0), _WIDEST_CELL)
    across = max(1, console.width // (label + width + 3))
    for parent, group in groupby(shown, key=lambda rack: topology.racks[rack].path[:-1]):
        if parent:
            console.print("/".join(parent), style="bold")
        cells = [
            _cell("" if start > topology.first_place[rack] else topology.racks[rack].path[-1], label, nodes, width)
            for rack in group
            for start in range(topology.first_place[rack], topology.first_place[rack + 1], width)
            for nodes in [states[start : min(start + width, topology.first_place[rack + 1])]]
        ]
        for first in range(0, len(cells), across):
            line = Text().join(cells[first : first + across])
            line.rstrip()
            console.print(line)
    seen = np.unique(states if racks is None else node_states(state, racks)).tolist()
    console.print("  " + "  ".join(f"{_MARKS[i]} {NODE_STATES[i]}" for i in seen), style="dim")


def _cell(name: str, label: int, states: Ints, width: int) -> Text:
    cell = Text(f"  {set_cell_size(name, label)} ")
    for state, run in groupby(states.tolist()):
        cell.append(_MARKS[state] * len(list(run)), _STYLES[state])
    return cell.append(" " * (width - len(states)))


def print_overview(state: State) -> None:
    """For a large cluster: one character for each rack, or for each run of racks, showing how full it is."""
    topology, states = state.topology, node_states(state)
    racks, across = len(topology.racks), 64
    step = -(-racks // (across * _MAX_BLOCK_ROWS))
    starts = topology.first_place[:-1:step]
    has_gpus = topology.gpus[topology.members] > 0
    nodes = np.add.reduceat(has_gpus, starts, dtype=np.intp)
    busy = np.add.reduceat(has_gpus & ~np.isin(states, (FREE, SPARE, IS_STANDBY)), starts, dtype=np.intp)
    down = np.add.reduceat(has_gpus & (states == IS_DOWN), starts, dtype=np.intp)
    marks = np.array(list(".123456789#!c"))
    shade = np.where(busy == nodes, 10, np.where(busy == 0, 0, np.clip(busy * 10 // nodes.clip(1), 1, 9)))
    shade[2 * down >= nodes] = 11
    shade[nodes == 0] = 12
    labels = ["/".join(topology.racks[first * step].path) for first in range(0, len(shade), across)]
    label = max(map(cell_len, labels))
    for row, name in enumerate(labels):
        print(f"  {set_cell_size(name, label)} {''.join(marks[shade[row * across : (row + 1) * across]])}")
    each = "a rack" if step == 1 else f"{step} racks"
    legend = ". empty, 1 to 9 tenths in use, # full, ! mostly down" + ("" if nodes.all() else ", c no GPUs")
    console.print(f"  Each mark is {each}: {legend}. --all draws every node.", style="dim")
