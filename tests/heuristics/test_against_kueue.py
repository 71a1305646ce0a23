"""The cases of Kueue's own placement tests, from shared/cases beside the checkout."""

import json
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
from support import brute_roles
from support.pods import Site, engine_with

from rackfit.cluster import InputError, Job, Nodes

FILE = Path(__file__).parents[3] / "shared" / "cases" / "kueue.json"
CASES = json.loads(FILE.read_text())["cases"] if FILE.exists() else []


def each_case(*kinds):
    cases = [pytest.param(case, id=case["id"]) for case in CASES if case["kind"] in kinds]
    absent = pytest.param(None, marks=pytest.mark.skip("Kueue's cases are not beside the checkout"))
    return pytest.mark.parametrize("case", cases or [absent])


def level_of(name):
    return "node" if name == "host" else name


def levels_of(case):
    return [level for level in case["levels"] if level != "host"] or ["cluster"]


def nodes_of(case):
    depth = len([level for level in case["levels"] if level != "host"])
    return [
        Nodes(
            names=node["name"],
            path=node["path"][:depth] or ["all"],
            gpus=node["capacity"].get("gpu", 0),
            labels=node.get("labels", {}),
            resources={name: amount for name, amount in node["capacity"].items() if name != "gpu"},
            used={"gpus" if name == "gpu" else name: amount for name, amount in node.get("used", {}).items()},
        )
        for node in case["nodes"]
        if node["path"]
    ]


def role_of(case, pod_set):
    """Kueue needs no slice size of a group's leader. rackfit has no preferences, so `prefer` is left out."""
    tolerated = set(pod_set.get("tolerates", ()))
    slices = [one for one in pod_set.get("slices", ()) if one["size"] or "group" not in pod_set]
    return {
        "name": pod_set["name"],
        "pods": pod_set["pods"],
        "gpus": pod_set["each"].get("gpu", 0),
        "resources": {name: amount for name, amount in pod_set["each"].items() if name != "gpu"},
        "layers": [{"level": level_of(one["level"]), "size": one["size"]} for one in slices],
        "within": level_of(pod_set["level"]) if pod_set["mode"] == "required" else "",
        "group": pod_set.get("group", ""),
        "balanced": case.get("balanced", False),
        "selector": pod_set.get("selector", {}),
        "exclude": [node["name"] for node in case["nodes"] if node["path"] and set(node.get("taints", ())) - tolerated],
    }


def report_health(engine, case):
    marked = [node for node in case["nodes"] if node["path"] and "state" in node]
    engine.report_nodes(**{mark: [n["name"] for n in marked if n["state"] == mark] for mark in ("down", "drained")})


def check_domains(site, case, pod_sets, told):
    if len(pod_sets) == 1:
        nodes, kueue = told.roles[pod_sets[0]["name"]], pod_sets[0]["expect"]["domains"]
        ours = [len(site.domains(nodes, site.depth(level_of(level)))) for level in case["levels"]]
        assert ours <= [kueue[level] for level in case["levels"]]


@each_case("place")
def test_what_kueue_places_is_placed_in_no_more_domains(case):
    nodes, pod_sets = nodes_of(case), case["pod_sets"]
    engine = engine_with(levels_of(case), nodes)
    report_health(engine, case)
    site = Site(engine, nodes)
    job = Job(id="all", roles=[role_of(case, one) for one in pod_sets])
    if any(one["expect"]["verdict"] == "invalid" for one in pod_sets):
        with pytest.raises(InputError):
            engine.place(job)
        return
    told = engine.place(job, dry_run=True)
    assert (told.status == "placed") == brute_roles.fits(site, job), told.reason
    if told.status == "placed":
        site.check_placement(told)
    if fitting := [one for one in pod_sets if one["expect"]["verdict"] == "fit"]:
        told = engine.place(Job(id="fitting", roles=[role_of(case, one) for one in fitting]))
        assert told.status == "placed", told.reason
        site.check_placement(told)
        check_domains(site, case, fitting, told)


def start_as_it_runs(case):
    """At first the nodes have room for just the pods that run there, and labels that say which roles those are."""
    running = {one["name"]: Counter({at["path"][-1]: at["pods"] for at in one["running"]}) for one in case["pod_sets"]}
    pods, nodes = sum(running.values(), Counter()), nodes_of(case)
    gone = sorted(set(pods) - {node.names for node in nodes})
    first = [
        replace(
            node,
            labels={**node.labels, **{role: "yes" for role in running if running[role][node.names]}},
            resources={**node.resources, "pods": pods[node.names]},
            used={},
        )
        for node in [*nodes, *(replace(nodes[0], names=name) for name in gone)]
    ]
    roles = [role_of(case, one) for one in case["pod_sets"]]
    for role in roles:
        role |= {"pods": running[role["name"]].total(), "selector": role["selector"] | {role["name"]: "yes"}}
    engine = engine_with(levels_of(case), first)
    told = engine.place(Job(id="job", roles=roles))
    assert {role: Counter(names) for role, names in told.roles.items()} == running, told.reason
    nodes = [replace(node, labels={**node.labels, **dict.fromkeys(running, "yes")}) for node in nodes]
    engine.update_nodes(nodes, remove=gone)
    return engine, nodes, told


@each_case("replace", "resize")
def test_what_kueue_repairs_or_resizes_is_done_without_moving_other_pods(case):
    engine, nodes, before = start_as_it_runs(case)
    report_health(engine, case)
    engine.report_nodes(down=[case["failed"]] if "failed" in case else [])
    for one in case["pod_sets"]:
        told = engine.resize("job", one["pods"], role=one["name"])
        told = engine.vacate("job", told.generation)
    site = Site(engine, nodes).without({"job"})
    site.check_shape(told)
    if all(one["expect"]["verdict"] == "fit" for one in case["pod_sets"]):
        assert told.status == "placed", told.reason
        site.check_placement(told)
        check_domains(site, case, case["pod_sets"], told)
        healthy = site.open_nodes(told.request)
        for one in case["pod_sets"]:
            was, now = before.roles[one["name"]], told.roles[one["name"]]
            assert len(now) == one["pods"]
            assert all(old == new for old, new in zip(was, now, strict=False) if old in healthy)
