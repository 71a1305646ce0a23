"""A plan as a shell script of `scontrol` commands.

A job is steered to its new nodes by a reservation. `ReqNodeList` would be simpler, but Slurm lets nobody clear it once
the job runs, so every later requeue would wait for those same nodes. A running job can leave a reservation.
"""

import re
import shlex

from rackfit.cluster import hostlist
from rackfit.cluster.errors import InputError, inside, quote
from rackfit.cluster.formats.plan_file import has_pods
from rackfit.cluster.formats.slurm_blocks import Blocks
from rackfit.cluster.formats.slurm_writer import slurm_hostlist
from rackfit.cluster.formats.switches import Warn
from rackfit.cluster.plan import Plan, Step
from rackfit.cluster.topology import Topology

_START = r"""#!/bin/sh
set -eu
# A user's own defaults would hide jobs, or show them twice.
unset SQUEUE_ACCOUNT SQUEUE_LICENSES SQUEUE_NAMES SQUEUE_PARTITION SQUEUE_QOS SQUEUE_STATES SQUEUE_USERS
unset SQUEUE_PRIORITY SQUEUE_SIB SQUEUE_SIBLING
job='' reservation='' held=''

stop() {
    echo "$*" >&2
    exit 1
}

show() {
    squeue --all --noheader --jobs="$job" "$@"
}

# Sets $job to Slurm's full name for job $1. One task of an array has the number that also means the whole array.
find_job() {
    job=$1
    job=$(show --states=RUNNING --format='%A %i' | awk -v id="$1" '$1 == id || $2 == id { print $2 }')
    case $job in
        '') stop "job $1 is not running. Plan again." ;;
        *+*) stop "job $1 is a part of a heterogeneous job, which can't be requeued alone. Plan again." ;;
    esac
}

# Waits until the command that follows succeeds, for ten minutes at most. $1 says what is wrong until then.
await() {
    trouble=$1
    shift
    for _ in $(seq 600); do
        "$@" && return
        sleep 1
    done
    stop "$trouble"
}

is() {
    [ "$(show --format=%T)" = "$1" ]
}

has_to_itself() {
    jobs_there=$(squeue --all --noheader --nodelist="$1" --format=%i) || return
    [ -z "$jobs_there" ] || [ "$jobs_there" = "$job" ]
}

# Leaves the job tied to nothing. It also runs when the script stops early, so it goes on after a failure.
untie() {
    untied=yes
    if [ -n "$reservation" ]; then
        scontrol update JobId="$job" ReservationName= || untied=''
        scontrol delete ReservationName="$reservation" || untied=''
    fi
    if [ -n "$held" ]; then
        scontrol release "$job" || untied=''
    fi
    [ -n "$untied" ] || echo "job $job may be held, and reservation $reservation may be left. Look at both." >&2
    reservation='' held=''
    [ -n "$untied" ]
}
trap untie EXIT
trap 'exit 1' HUP INT PIPE TERM

# Moves job $1 to the nodes $2. $3 is "whole" or "shared".
move() {
    find_job "$1"
    reservation=rackfit-$job-$$
    scontrol create reservation ReservationName="$reservation" Nodes="$2" Users="$(show --format=%u)" \
        StartTime=now Duration=infinite Flags=IGNORE_JOBS,PURGE_COMP=15:00 || {
        reservation=''
        stop "$2 can't be reserved, so job $job stays where it is"
    }
    if [ "$3" = whole ]; then
        await "other jobs run on $2, so job $job stays where it is" has_to_itself "$2"
    fi
    held=yes
    scontrol requeuehold "$job"
    await "job $job has not stopped" is PENDING
    scontrol update JobId="$job" ReqNodeList= ReservationName="$reservation" StartTime=now
    scontrol release "$job"
    held=''
    await "job $job has not started on $2, and is left to start anywhere" is RUNNING
    untie
}
"""

_CHECK_SEGMENT = r"""
# Stops unless job $1, of $2 nodes, has one of the segment sizes in $3. Slurm can't change the size of a job's segments.
check_segment() {
    find_job "$1"
    segment=$(show --Format=SegmentSize 2>/dev/null | tr -cd 0-9)
    [ -n "$segment" ] && [ "$segment" -lt "$2" ] || segment=$2
    case " $3 " in
        *" $segment "*) ;;
        *) stop "job $job is in segments of $segment nodes, but its new nodes allow only: $3. Nothing was requeued." ;;
    esac
    if [ "$segment" -lt "$2" ] && scontrol show job "$job" | grep -Eq '(Spread|Consolidate)Segments=Yes'; then
        stop "job $job spreads or consolidates its segments, which the plan does not heed. Nothing was requeued."
    fi
}
"""

_CHECK_NO_BLOCKS = r"""
# A job that spans racks can't have just any nodes under the block plugin.
if scontrol show topology 2>/dev/null | grep -q '^BlockName='; then
    stop "Slurm has blocks. Print this script again with --cluster SNAPSHOT. Nothing was requeued."
fi
"""


def plan_script(plan: Plan, topology: Topology | None, warn: Warn) -> str:
    """First every job is checked. Then each is requeued, and runs again before the next is touched.

    `topology` is that of the cluster for which the plan was made, if it is known.
    """
    blocks = Blocks.of(topology) if topology else None
    checks, moves = [], []
    for index, step in enumerate(plan.steps):
        with inside(f"step {index}"):
            _check_id(step.job)
            _check_is_a_plain_move(step)
            nodes = hostlist.expand(step.slices)
            if topology:
                topology.nodes_named(nodes)  # refuses the plan of another cluster
            moves.append(f"\n# Step {index}: from {slurm_hostlist(hostlist.expand(step.before))}\n{_move(step, nodes)}")
        if blocks is None:
            checks.append(f"find_job {step.job}")
            continue
        segments = blocks.segments_that_fit(nodes)
        checks.append(shlex.join(["check_segment", step.job, str(len(nodes)), " ".join(map(str, segments))]))
        if len(nodes) not in segments:
            warn(
                f"step {index}: Slurm gives job {step.job} its new nodes only if it was submitted with one of these "
                f"as --segment: {', '.join(map(str, segments))}. The script checks that before it requeues any job."
            )
    if plan.empties:
        before_step, command = _drain(plan, topology)
        moves.insert(before_step, command)
    parts = [_START]
    if blocks:
        parts.append(_CHECK_SEGMENT)
    elif topology is None and any(len(step.slices) > 1 for step in plan.steps):
        parts.append(_CHECK_NO_BLOCKS)
    return "".join(parts) + "\n".join(["", *checks, *moves, ""])


def _drain(plan: Plan, topology: Topology | None) -> tuple[int, str]:
    """The command, and how many steps come before it: as few as can, or Slurm would fill the racks again."""
    if topology is None:
        raise InputError("the plan drains racks, so the script needs their nodes. Give --cluster SNAPSHOT.")
    names = list[str]()
    for path in plan.empties:
        if (rack := topology.rack_at(path)) is None:
            raise InputError(f"there is no rack {quote('/'.join(path))}")
        names += topology.racks[rack].names
    drained = set(names)
    passing_through = (
        i for i, step in enumerate(plan.steps, 1) if not drained.isdisjoint(hostlist.expand(step.slices))
    )
    command = ["scontrol", "update", f"NodeName={slurm_hostlist(names)}", "State=DRAIN", "Reason=emptied by rackfit"]
    return max(passing_through, default=0), f"\n# The racks that the plan empties\n{shlex.join(command)}"


def _check_id(job: str) -> None:
    if re.fullmatch(r"[0-9]+\+[0-9]+", job):
        raise InputError(f"job {job} is a part of a heterogeneous job, which Slurm can't requeue alone")
    if not re.fullmatch(r"[0-9]+(_[0-9]+)?", job):
        raise InputError(f"{quote(job)} is not the id of a Slurm job. Plan on: rackfit slurm snapshot")


def _check_is_a_plain_move(step: Step) -> None:
    if step.exchange:
        raise InputError(
            f"job {step.job} is in exchange {step.exchange}, and the script moves one job at a time. "
            "Plan without --exchanges."
        )
    if not step.moves:
        verb = "shrinks" if step.slices else "evicts"
        raise InputError(f"it {verb} job {step.job}, and the script can only move jobs. Plan with --keep {step.job}.")
    if has_pods(step):
        raise InputError(f"job {step.job} has roles, and the script can't place pods. Plan with --keep {step.job}.")


def _move(step: Step, nodes: list[str]) -> str:
    return shlex.join(["move", step.job, slurm_hostlist(nodes), "shared" if step.gpu_indices else "whole"])
