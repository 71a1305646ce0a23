"""The nodes that each role of a gang must stay off. The server is told them, so that repairs and plans stay off too."""

from collections import defaultdict
from collections.abc import Iterator

from rackfit.service.kube.affinity import Repulsion, affinity_of, repulsions_in
from rackfit.service.kube.gang import Gang, GangRole
from rackfit.service.kube.look import Look, Session
from rackfit.service.kube.memory import AVOID_S
from rackfit.service.kube.pod import HOSTNAME, ForeignPod, Pod
from rackfit.service.kube.template import Template


def needs_of(session: Session, namespace: str, template: Template) -> str:
    """What the Mirror tells suitable nodes by."""
    session.needs_in_use.add(needs := session.view.fleet.needs_of(namespace, template.constraints, template.demand))
    return needs


def exclusions(look: Look, gang: Gang) -> dict[str, frozenset[str]]:
    """By role."""
    mirror, memory, excluded = look.session.mirror, look.memory, {}
    for role in gang.roles:
        unsuited = (mirror.unsuited(needs_of(look.session, gang.namespace, one)) for one in role.templates)
        nodes = frozenset().union(*unsuited, _near_other_gangs(look, role), under_other_roles(look, gang, role))
        if unexplained := memory.inherited.pop(role.name, frozenset()) - nodes:
            memory.avoid(role.name, unexplained, AVOID_S)
            memory.failures = memory.failures or 1
        excluded[role.name] = nodes | mirror.known(memory.avoided_by(role.name))
    return excluded


def _repulsions(role: GangRole, namespace: str) -> Iterator[Repulsion]:
    for template in role.templates:
        yield from affinity_of(template, namespace).repulsions


def _near_other_gangs(look: Look, role: GangRole) -> set[str]:
    """The domains that hold a pod from outside the gang, if either's anti-affinity is against the other."""
    view, mirror = look.session.view, look.session.mirror
    rivals = defaultdict[str, list[Pod | ForeignPod]](list)  # by the label of the domains that are not to be shared
    for own in _repulsions(role, look.namespace):
        rivals[own.topology_key] += (
            pod for pod in view.pods_in(own.namespaces) if own.repels(pod.namespace, pod.labels)
        )
    for namespace, pod_affinity in view.affinities():
        for theirs in repulsions_in(pod_affinity, namespace):
            if any(theirs.repels(look.namespace, template.labels) for template in role.templates):
                rivals[theirs.topology_key] += view.pods_with((namespace, pod_affinity))
    nodes = set[str]()
    for label, pods in rivals.items():
        hosts = {pod.node for pod in pods if isinstance(pod, ForeignPod) or pod.member.gang != look.gang_id}
        nodes |= mirror.nodes_in(label, {domain for host in hosts if (domain := mirror.domain_of(host, label))})
    return nodes


def under_other_roles(look: Look, gang: Gang, role: GangRole) -> frozenset[str]:
    """The nodes of the gang's other roles, where either's anti-affinity keeps the two off one host."""

    def repels(one: GangRole, other: GangRole) -> bool:
        by_host = (repulsion for repulsion in _repulsions(one, gang.namespace) if repulsion.topology_key == HOSTNAME)
        return any(repulsion.repels(gang.namespace, other.templates[-1].labels) for repulsion in by_host)

    rivals = (other for other in gang.roles if other is not role and (repels(role, other) or repels(other, role)))
    return look.session.mirror.known([node for other in rivals for node in look.held.get(other.name, ())])
