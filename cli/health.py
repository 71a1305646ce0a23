"""The commands that report nodes' health: `fail`, `drain` and `resume`."""

from collections.abc import Sequence

from rackfit.cli import output
from rackfit.cli.output import print_json, print_table
from rackfit.cli.source import Source
from rackfit.cluster import InputError
from rackfit.cluster.errors import some
from rackfit.engine import Repair


def _repair_row(repair: Repair) -> tuple[object, ...]:
    if repair.role:
        part, nodes = ("", output.repaired_part(repair)), output.pods_text(repair.nodes)
    else:
        part, nodes = (f"{repair.slice:,}", ""), output.as_hostlist(repair.nodes)
    return repair.job, *part, repair.action, nodes, output.victims(repair.evicts, repair.shrinks)


def _print_repairs(repairs: Sequence[Repair]) -> None:
    print_table(("job", "slice", "pods", "action", "nodes", "victims"), map(_repair_row, repairs))


def _refuse_empty(hostlist: str, which: str) -> None:
    if not hostlist.strip():
        raise InputError(f"HOSTLIST is empty. Name the nodes {which}.")


def fail(source: Source, hostlist: str, as_json: bool) -> int:
    _refuse_empty(hostlist, "that are down")
    with source.opened(changing=True) as scheduler:
        repairs = scheduler.report_nodes(down=hostlist)
    if as_json:
        print_json({"repairs": list(map(output.repair_json, repairs))})
    elif repairs:
        _print_repairs(repairs)
    else:
        print("No job was damaged.")
    return int(any(repair.action == "degraded" for repair in repairs))


def drain(source: Source, hostlist: str, as_json: bool) -> None:
    _refuse_empty(hostlist, "to drain")
    with source.opened(changing=True) as scheduler:
        nodes = scheduler.nodes(hostlist)
        scheduler.report_nodes(drained=hostlist)
    staying = list(dict.fromkeys(one.job for node in nodes for one in node.jobs))
    if as_json:
        print_json({"drained": output.as_hostlist([node.name for node in nodes]), "jobs": staying})
        return
    print(f"Drained {output.count(len(nodes), 'node')}.")
    if staying:
        print(f"Still there: {some(staying, 10, ', ')}. To plan their moves: rackfit defrag --empty-drained")


def resume(source: Source, hostlist: str, as_json: bool) -> int:
    _refuse_empty(hostlist, "to bring back")
    with source.opened(changing=True) as scheduler:
        were_out = [node.name for node in scheduler.nodes(hostlist, unhealthy=True)]
        repairs = scheduler.report_nodes(up=hostlist)
        still_out = dict.fromkeys(node.name for node in scheduler.nodes(hostlist, unhealthy=True))
    back, kept_out = [name for name in were_out if name not in still_out], output.as_hostlist(list(still_out))
    if as_json:
        mended = list(map(output.repair_json, repairs))
        print_json({"up": output.as_hostlist(back), "kept_out": kept_out, "repairs": mended})
    else:
        print(f"Resumed {output.count(len(back), 'node')}." if were_out else "No such node is down or drained.")
        if repairs:
            _print_repairs(repairs)
    if kept_out:
        output.note(f"{kept_out} failed too often, and must first stay up for timing.flap_hold_s")
    return int(bool(kept_out))
