"""Each PodGang of Grove's is a gang, with a role for each clique. It has topology constraints of its own."""

from typing import Any

from rackfit.service.kube.workloads.model import Kind, Member, Owner, PodMeta, PodSet, Roles, has_condition, owner_of


def member(pod: PodMeta) -> Member | None:
    if not (name := pod.labels.get("grove.io/podgang")):
        return None
    return Member(
        pod.gang(POD_GANG.folder, name),
        role=pod.labels.get("grove.io/podclique", ""),
        replica=pod.labels.get("grove.io/podclique-pod-index", ""),
        number="0",
        is_interchangeable=True,
    )


def _required_label(constrained: Any) -> str:
    return str(((constrained.get("topologyConstraint") or {}).get("packConstraint") or {}).get("required", ""))


def _read(item: Any) -> Owner:
    spec = item["spec"]
    group_of = {
        clique: (group["name"], label)
        for group in spec.get("topologyConstraintGroupConfigs") or ()
        if (label := _required_label(group))
        for clique in group["podGroupNames"]
    }
    sets = [
        PodSet(
            clique["name"],
            max(len(clique.get("podReferences") or ()), clique["minReplicas"]),
            within=_required_label(clique),
            group=group_of.get(clique["name"], ("", "")),
        )
        for clique in spec["podgroups"]
    ]
    owner = owner_of(POD_GANG, item, sets, Roles.APART)
    return owner._replace(within=_required_label(spec), is_settled=has_condition(item, "Initialized"))


POD_GANG = Kind("PodGang", "scheduler.grove.io/v1alpha1", "podgang", _read)
