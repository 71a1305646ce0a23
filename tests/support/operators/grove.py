"""Grove 0.1.0-alpha.12. It puts its own gate in place of a template's, so rackfit's must come by admission."""

from support.operators.objects import POD, Kind, has_ended, is_terminating, labels, lowest_unused, name, stamped

KINDS = (
    CLIQUE_SET := Kind("grove.io/v1alpha1", "PodCliqueSet"),
    CLIQUE := Kind("grove.io/v1alpha1", "PodClique"),
    POD_GANG := Kind("scheduler.grove.io/v1alpha1", "PodGang"),
)
GATE, INDEX = {"name": "grove.io/podgang-pending-creation"}, "grove.io/podclique-pod-index"


def build(called, *cliques, scaling_groups=(), pack=None):
    """Of one replica. `pack` is a node label, which the real operator looks up by the name of a level."""
    template = {"cliques": list(cliques), "podCliqueScalingGroups": list(scaling_groups), **_packed(pack)}
    return CLIQUE_SET.new(called, {"replicas": 1, "template": template})


def clique(called, replicas, template, *, at_least=None, pack=None):
    spec = {"replicas": replicas, "minAvailable": at_least or replicas, "podSpec": template["spec"]}
    return {"name": called, "annotations": template["metadata"]["annotations"], "spec": spec, **_packed(pack)}


def scaling_group(called, cliques, replicas, *, at_least=1, pack=None):
    return {"name": called, "cliqueNames": cliques, "replicas": replicas, "minAvailable": at_least, **_packed(pack)}


def _packed(label):
    return {"topologyConstraint": {"packConstraint": {"required": label}}} if label else {}


def _constraint(one):
    return {key: value for key, value in one.items() if key == "topologyConstraint"}


def _gangs(clique_set):
    """The base gang and then the scaled ones, each with its cliques and its constraints."""
    template, base = clique_set["spec"]["template"], f"{name(clique_set)}-0"
    cliques, groups = {one["name"]: one for one in template["cliques"]}, template["podCliqueScalingGroups"]
    grouped = {called for group in groups for called in group["cliqueNames"]}
    members = {f"{base}-{called}": one for called, one in cliques.items() if called not in grouped}
    configs, scaled = [], {}
    for group in groups:
        stem = f"{base}-{group['name']}"
        for replica in range(group["replicas"]):
            marks = {"grove.io/podcliquescalinggroup": stem, "grove.io/podcliquescalinggroup-replica-index": replica}
            own = {f"{stem}-{replica}-{called}": cliques[called] | {"labels": marks} for called in group["cliqueNames"]}
            if replica >= group["minAvailable"]:
                scaled[f"{stem}-{replica - group['minAvailable']}"] = own, _constraint(group) or _constraint(template)
                continue
            members |= own
            if _constraint(group):
                configs.append({"name": f"{stem}-{replica}", "podGroupNames": list(own), **_constraint(group)})
    return {base: (members, _constraint(template) | {"topologyConstraintGroupConfigs": configs}), **scaled}


def reconcile(view, clique_set):
    gangs, existing = _gangs(clique_set), view.owned(POD_GANG, clique_set)
    base, is_base_bound = next(iter(gangs)), False
    for called, (members, constraints) in gangs.items():
        marks = {"grove.io/podgang": called} | ({} if called == base else {"grove.io/base-podgang": base})
        pods = {member: _keep_pods(view, clique_set, member, one, marks) for member, one in members.items()}
        groups = [
            {
                "name": member,
                "minReplicas": one["spec"]["minAvailable"],
                "podReferences": [{"namespace": "default", "name": name(pod)} for pod in pods[member]],
                **_constraint(one),
            }
            for member, one in members.items()
        ]
        spec = {"podgroups": groups, **constraints}
        gang = existing.get(called) or view.create(POD_GANG, POD_GANG.new(called, spec), clique_set)
        is_whole = all(len(pods[member]) == one["spec"]["replicas"] for member, one in members.items())
        was_whole = gang.get("status", {}).get("conditions") == _initialized(True)
        view.update(POD_GANG, gang, spec=spec, status={"conditions": _initialized(is_whole or was_whole)})
        if called == base:
            is_base_bound = all(
                sum("nodeName" in pod["spec"] for pod in pods[group["name"]]) >= group["minReplicas"]
                for group in groups
            )
        if called == base or is_base_bound:
            for pod in (
                pod for some in pods.values() for pod in some if GATE in pod["spec"].get("schedulingGates", ())
            ):
                lifted = {"spec": {"schedulingGates": [GATE | {"$patch": "delete"}]}}
                view.api.call("PATCH", f"{POD.path}/{name(pod)}", lifted)
    for called in existing.keys() - gangs.keys():
        for kind in (POD, CLIQUE):
            for one in view.labelled(kind, {"grove.io/podgang": called}):
                view.delete(kind, one)
        view.delete(POD_GANG, existing[called])


def _initialized(is_so):
    return [{"type": "Initialized", "status": str(is_so)}]


def _keep_pods(view, clique_set, called, one, marks):
    """Returns those that were there already."""
    owner = view.owned(CLIQUE, clique_set).get(called)
    owner = owner or view.create(CLIQUE, stamped(CLIQUE.new(called, one["spec"]), marks, name=called), clique_set)
    pods = [pod for pod in view.owned(POD, owner).values() if not is_terminating(pod) and not has_ended(pod)]
    for pod in pods[one["spec"]["replicas"] :]:
        view.delete(POD, pod)
    template = {"metadata": {}, "spec": one["spec"]["podSpec"] | {"schedulingGates": [GATE]}}
    for index in lowest_unused({int(labels(pod)[INDEX]) for pod in pods}, one["spec"]["replicas"] - len(pods)):
        own = {"grove.io/podclique": called, "grove.io/podcliqueset-replica-index": 0, INDEX: index}
        view.create(
            POD,
            stamped(template, marks | own | one.get("labels", {}), one["annotations"], generateName=f"{called}-"),
            owner,
        )
    return pods
