"""Each PodGang of Grove's is a gang, with a role for each clique. It has topology constraints of its own."""

from typing import Any

from rackfit.service.kube.workloads.model import Kind, Member, Owner, PodMeta, PodSet, Roles, owner_of

_SCALING_GROUP = "grove.io/podcliquescalinggroup"


def member(pod: PodMeta) -> Member | None:
    """A clique that stands alone scales by pods. Those of a scaling group are of one size, and come and go together."""
    if not (name := pod.labels.get("grove.io/podgang")):
        return None
    instance = ""
    if scaling_group := pod.labels.get(_SCALING_GROUP):
        instance = f"{scaling_group}-{pod.labels.get(f'{_SCALING_GROUP}-replica-index', '')}"
    return Member(
        pod.gang(POD_GANG.folder, name),
        role=pod.labels.get("grove.io/podclique", ""),
        replica=pod.labels.get("grove.io/podclique-pod-index", ""),
        number="0",
        is_interchangeable=not instance,
        instance=instance,
    )


def _required_label(constrained: Any) -> str:
    return str(((constrained.get("topologyConstraint") or {}).get("packConstraint") or {}).get("required", ""))


def _is_settled(item: Any) -> bool:
    """Before 0.1.0-alpha.8 there is no such condition: Grove then made a PodGang only once it had all of its pods."""
    conditions = item.get("status", {}).get("conditions") or ()
    return all(one["status"] == "True" for one in conditions if one["type"] == "Initialized")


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
    return owner._replace(within=_required_label(spec), is_settled=_is_settled(item))


POD_GANG = Kind("PodGang", "scheduler.grove.io/v1alpha1", "podgang", _read)
