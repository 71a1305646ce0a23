"""The worst day on 1M GPUs, beside the first release. worst_day_cases.py runs one case alone, or profiles it."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import mean, median

import released
from clusters import RACKS_1M, RACKS_TENTH
from harness import duration, row
from mode import QUICK
from trial import Measure
from worst_day_cases import CASES
from worst_day_clusters import Fleet

MOST_GROWTH = 12  # from a tenth of the fleet to all of it


@dataclass(frozen=True)
class Target:
    title: str
    times_faster: float  # than the release, at least


TARGETS = {
    "storm": Target("95% full, 5% of nodes fail in one report", 15),
    "storm-vacate": Target("each `Vacate` after that", 200),
    "storm-release": Target("each `Release` after that", 200),
    "gang-slice-16": Target("1% of a giant gang fails, with slice 16", 15),
    "gang-slice-1": Target("1% of a giant gang fails, with slice 1", 15),
    "node-add": Target("add one node, then place", 300),
    "node-relabel": Target("relabel one node, then place", 300),
    "node-move": Target("move one node, then place", 300),
    "node-remove": Target("remove one node, then place", 300),
    "queue-selectors": Target("a release, with 1,000 jobs queued that each have their own selector", 300),
    "queue-excludes": Target("a release, with 1,000 jobs queued that each have their own `exclude`", 50),
    "queue-priorities": Target("a release, with 1,000 jobs queued in 300 priorities", 50),
    "queue-tenants": Target("a release, with 150 tenants over quota queued", 200),
    "new-selector": Target("a new selector, when every node has its own hostname label", 100),
    "new-shape": Target("a new job shape, when every node has its own hostname label", 100),
    "exclude-most": Target("a job that excludes nearly the whole fleet", 20),
    "preempt-slice": Target("preempting for one slice", 4),
    "preempt-gang": Target("preempting for a giant gang", 2),
    "victims-vacate": Target("all victims of that gang vacate, one call each", 20),
    "reading": Target("the slowest `Place` or `Release` beside `GetSnapshot` and `ListJobs`", 20),
    "place-slice": Target("placing one slice", 1),
    "place-gang": Target("placing a giant gang", 1),
    "place-sandboxes": Target("placing a batch of 1,000 sandboxes", 1),
    "swap": Target("a swap", 1),
    "simulating": Target("simulating a tenth of this fleet", 2),
}


def _measures(case: str, fleet: Fleet, environment: Mapping[str, str]) -> dict[str, Measure]:
    """Runs a case in a process of its own, whose environment decides the version."""
    script, output = Path(__file__).with_name("worst_day_cases.py"), fleet.folder / "measures.json"
    command = [sys.executable, script, case, "--racks", str(fleet.racks), "--folder", fleet.folder, "--json", output]
    subprocess.run(command, env=environment, check=True)
    return {name: Measure(**fields) for name, fields in json.loads(output.read_text()).items()}


def _heading(title: str, measured: str) -> None:
    print(f"\n### {title}\n\n| measure | {measured} | beside | result | target | |\n|---|---|---|---|---|---|")


def _noted(text: str, measure: Measure) -> str:
    return f"{text} ({measure.note})" if measure.note else text


def _speed_row(target: Target, present: Measure, release: Measure) -> None:
    ratio, least = median(release.seconds) / median(present.seconds), target.times_faster
    measured = _noted(f"{duration(median(present.seconds))} / {duration(max(present.seconds))}", present)
    beside = _noted(f"{released.COMMIT}, {duration(median(release.seconds))}", release)
    goal = "no slower" if least == 1 else f"≥ {least:g}×"
    row(target.title, measured, beside, f"{ratio:,.1f}× faster", goal, ratio >= least)


def _victims_row(target: Target, present: Measure, release: Measure) -> None:
    lost, lost_before = mean(present.victims_gpu_s), mean(release.victims_gpu_s)
    title, beside = f"{target.title}: what its victims lose, on average", f"{released.COMMIT}, {lost_before:,.0f} GPU-s"
    row(title, f"{lost:,.0f} GPU-s", beside, f"{lost / lost_before:.3f}×", "no more", lost <= lost_before)


def _growth_row(target: Target, whole: Measure, tenth: Measure) -> None:
    whole_s, tenth_s = median(whole.seconds), median(tenth.seconds)
    ratio, beside = whole_s / tenth_s, f"a tenth of the fleet, {duration(tenth_s)}"
    row(target.title, duration(whole_s), beside, f"{ratio:.1f}×", f"≤ {MOST_GROWTH}×", ratio <= MOST_GROWTH)


def _beside_the_release(fleet: Fleet) -> dict[str, Measure]:
    """Returns the measures of the present code. The release runs first, so it is the one that builds the clusters."""
    _heading(f"The worst day, on {fleet.racks:,} racks, with giant gangs of {fleet.gang_nodes:,} nodes", "p50 / worst")
    environment, present = released.install(fleet.folder / "release"), {}
    for case in CASES:
        release = _measures(case, fleet, environment)
        present |= _measures(case, fleet, os.environ)
        for name in release:
            _speed_row(TARGETS[name], present[name], release[name])
            if release[name].victims_gpu_s:
                _victims_row(TARGETS[name], present[name], release[name])
    return present


def _growth(whole: dict[str, Measure], tenth: Fleet) -> None:
    _heading("From a tenth of the fleet to all of it", "p50")
    for case in CASES:
        for name, measure in _measures(case, tenth, os.environ).items():
            _growth_row(TARGETS[name], whole[name], measure)


def run() -> None:
    with tempfile.TemporaryDirectory() as folder:
        tenth = Fleet(RACKS_TENTH, Path(folder))
        if QUICK:
            _beside_the_release(tenth)
        else:
            _growth(_beside_the_release(Fleet(RACKS_1M, Path(folder))), tenth)
