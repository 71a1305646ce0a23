"""A plan as a document. Each step, and the whole, carries a checksum: against slips, not against an attacker."""

import json
import re
import zlib
from collections.abc import Sequence
from typing import Any

from rackfit.cluster import hostlist
from rackfit.cluster.errors import InputError, quote
from rackfit.cluster.formats.schema import ApplyingEntry, PlanFile, ScoreEntry, StepEntry, check_version, validated
from rackfit.cluster.plan import Applying, Plan, Reserve, Score, Step

VERSION = 2  # a plan that version 1 can say is still written as that


def _checksum(*values: object) -> str:
    return f"{zlib.crc32(json.dumps(values).encode()):08x}"


def step_entry(step: Step) -> dict[str, Any]:
    entry = {"job": step.job, "cost": float(step.cost), "before": list(step.before), "slices": list(step.slices)}
    indices = [list(map(int, row)) for row in step.gpu_indices]
    more = {"gpu_indices": indices, "clears": list(map(list, step.clears)), "exchange": int(step.exchange)}
    return entry | {key: value for key, value in more.items() if value}


def _step_of(entry: StepEntry) -> Step:
    fields: dict[str, Any] = {key: value for key, value in entry.items() if key != "check"}
    return Step(**fields)


def _reserve_entries(reserves: Sequence[Reserve] | None) -> list[dict[str, Any]] | None:
    if reserves is None:
        return None
    return [vars(one) | {"path": list(one.path), "nodes": int(one.nodes), "pool": list(one.pool)} for one in reserves]


def score_entry(score: Score | None) -> dict[str, Any] | None:
    usual = Score._field_defaults
    return score and {key: value for key, value in score._asdict().items() if value != usual.get(key)}


def score_of(entry: ScoreEntry | None) -> Score | None:
    return Score(**entry) if entry else None


def applying_entry(applying: Applying) -> dict[str, Any]:
    since_version_1 = {
        "score": score_entry(applying.score),
        "opened": [[list(path), slots] for path, slots in applying.opened.items()],
        "waiting": list(map(list, applying.waiting.items())),
        "empties": list(map(list, applying.empties)),
    }
    return {
        "pending": list(map(step_entry, applying.pending)),
        "moving": list(map(step_entry, applying.moving)),
        "for_jobs": list(applying.for_jobs),
        "waits_for": list(applying.waits_for),
        "keeps": list(map(list, applying.keeps)),
        "reserves": _reserve_entries(applying.reserves),
    } | {key: value for key, value in since_version_1.items() if value}


def applying_of(entry: ApplyingEntry) -> Applying:
    return Applying(
        tuple(map(_step_of, entry.get("pending", ()))),
        tuple(map(_step_of, entry.get("moving", ()))),
        tuple(entry.get("for_jobs", ())),
        tuple(entry.get("waits_for", ())),
        tuple(entry.get("keeps", ())),
        tuple(Reserve(**one) for one in entry["reserves"]) if "reserves" in entry else None,
        score_of(entry.get("score")),
        dict(entry.get("opened", ())),
        dict(entry.get("waiting", ())),
        tuple(entry.get("empties", ())),
    )


def has_pods(step: Step) -> bool:
    """Whether it shows its job to have roles: ranks share a node, or have unlike numbers of GPUs or none."""
    if not len(step.gpu_indices):
        return False
    try:
        names = hostlist.expand(step.slices)
    except InputError:  # it is for the check of the plan to say so
        return False
    return len(set(names)) < len(names) or set(map(len, step.gpu_indices)) != {len(step.gpu_indices[0]) or 1}


def document_of(plan: Plan) -> dict[str, Any]:
    figures = {key: value for key, value in vars(plan).items() if key not in ("steps", "empties")}
    empties = {"empties": list(map(list, plan.empties))} if plan.empties else {}
    figures |= {
        key: float(figures[key]) for key in ("cost", "held_cost", "greedy_cost", "bound") if figures[key] is not None
    }
    figures |= {
        "waits_for": list(plan.waits_for),
        "for_jobs": list(plan.for_jobs),
        "keeps": list(map(list, plan.keeps)),
    }
    figures["reserves"] = _reserve_entries(plan.reserves)
    steps = [entry | {"check": _checksum(i, entry)} for i, entry in enumerate(map(step_entry, plan.steps))]
    # What version 1 acts on, by name, so that a later field leaves old checksums valid.
    check = _checksum(
        len(steps),
        *(figures[key] for key in ("cost", "slice", "slots_after", "waits_for", "for_jobs", "keeps", "reserves")),
        *empties.values(),
    )
    version = VERSION if empties or any(step.exchange or not step.moves or has_pods(step) for step in plan.steps) else 1
    return {"version": version, "step_count": len(steps), **figures, **empties, "steps": steps, "check": check}


def plan_of(document: Any) -> Plan:
    if not isinstance(document, dict) or "step_count" not in document:
        raise InputError("this is not a plan. Make one with: rackfit defrag CLUSTER --plan FILE")
    check_version(document, "plan", VERSION)
    fields: dict[str, Any] = dict(validated(PlanFile, document))
    entries, count, check = fields.pop("steps", []), fields.pop("step_count"), fields.pop("check", None)
    del fields["version"]
    if "reserves" in fields:
        fields["reserves"] = [Reserve(**one) for one in fields["reserves"]]
    plan = Plan(steps=list(map(_step_of, entries)), **fields)
    expected = document_of(plan)
    for i, (entry, right) in enumerate(zip(entries, expected["steps"], strict=True)):
        if entry.get("check") != right["check"]:
            raise InputError(
                f"step {i} (job {quote(entry['job'])}) was edited or is out of order. Plan again.", "steps", i
            )
    if len(entries) < count or check is None:
        raise InputError(f"the plan is cut off before step {len(entries)}: it should have {count} steps and a check")
    if len(entries) > count or check != expected["check"]:
        raise InputError("the plan's figures were edited. Plan again.")
    return plan


def unreadable(text: str, error: InputError) -> InputError:
    if "step_count" not in text:
        return error
    whole_steps = len(re.findall(r'"check": "\w{8}"\}', text))
    return InputError(f"the plan is cut off or damaged, perhaps at step {whole_steps}: {error}")
