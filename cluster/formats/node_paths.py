"""From Kubernetes nodes' labels to their paths, such that no rack holds two NVLink cliques.

A path is the values of the levels' labels. But the GPUs report their clique themselves, while a vendor's label may
stand for a whole cabinet or reservation, or be a placeholder. So where the two disagree, the clique counts.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rackfit.cluster.errors import quote
from rackfit.cluster.formats.node_labels import CLIQUE, Labels, is_known
from rackfit.cluster.formats.node_status import gpu_type_of

Path = tuple[str, ...]


class Paths(NamedTuple):
    of_node: dict[str, Path]
    left_out: dict[str, str]  # for each other node, words to follow "it has", such as "no label x"
    warnings: list[str]


def find_paths(nodes: Mapping[str, Labels], keys: Sequence[str], in_use: Mapping[str, Path] | None = None) -> Paths:
    """`nodes` has the labels of each node, `keys` the levels' labels from the top, and `in_use` a server's paths."""
    paths = Paths({}, {}, [])
    cliques = {name: labels[CLIQUE] for name, labels in nodes.items() if is_known(labels.get(CLIQUE, ""))}
    in_clique: dict[str, list[Labels]] = defaultdict(list)
    for name, clique in cliques.items():
        in_clique[clique].append(nodes[name])
    agreed = {clique: _agreed_values(members, keys) for clique, members in in_clique.items()}
    racks: dict[Path, list[str]] = defaultdict(list)
    for name, labels in nodes.items():
        if missing := [key for key in keys if not labels.get(key)]:
            paths.left_out[name] = f"no label {missing[0]}"
        elif name not in cliques and not is_known(labels[keys[-1]]):
            paths.left_out[name] = f"the placeholder {quote(labels[keys[-1]])} for {keys[-1]}"
        else:
            racks[_filled_path(labels, keys, agreed[cliques[name]] if name in cliques else {})].append(name)
    split = []
    for path, members in racks.items():
        rack_names = _rack_names(path, {name: cliques[name] for name in members if name in cliques}, in_use or {})
        types_in_cliques = {gpu_type_of(nodes[name]) for name in members if name in cliques}
        for name in members:
            if name in cliques:
                paths.of_node[name] = (*path[:-1], rack_names[cliques[name]])
            elif gpu_type_of(nodes[name]) in types_in_cliques:  # its NVLink is not up, so its clique may be any
                paths.left_out[name] = f"no label {CLIQUE}, unlike others in the same rack"
            else:
                paths.of_node[name] = path
        if len(rack_names) > 1:
            split.append(path[-1])
    if split:
        paths.warnings.append(
            f"{keys[-1]} is coarser than {CLIQUE} in {quote(', '.join(split))}, so each clique there is a rack"
        )
    return paths


def _agreed_values(clique: Sequence[Labels], keys: Sequence[str]) -> dict[str, str]:
    """The labels for which the nodes of a clique give one value, placeholders aside."""
    agreed = {}
    for key in keys:
        values = set(filter(is_known, {labels.get(key, "") for labels in clique}))
        if len(values) == 1:
            agreed[key] = values.pop()
    return agreed


def _filled_path(labels: Labels, keys: Sequence[str], agreed: Labels) -> Path:
    """A placeholder gives way to what the node's clique agrees on, or else to the name of the domain under it.

    Either way, nodes are never taken to be near each other just because they have the same placeholder.
    """
    path = []
    name = labels.get(CLIQUE, "")
    for key in reversed(keys):
        name = labels[key] if is_known(labels[key]) else agreed.get(key, name)
        path.append(name)
    return tuple(reversed(path))


def _rack_names(path: Path, cliques: Mapping[str, str], in_use: Mapping[str, Path]) -> dict[str, str]:
    """The name of the rack of each clique at `path`. `cliques` has the clique of each node there.

    Several cliques are named after themselves. But if a server already has the rack, the clique with most nodes in it
    keeps its name, so that one node's change of clique moves only that node.
    """
    names = {clique: clique for clique in sorted(set(cliques.values()))}
    if len(names) == 1:
        return dict.fromkeys(names, path[-1])
    sizes = Counter(clique for name, clique in cliques.items() if in_use.get(name) == path)
    if sizes:
        names[max(names, key=lambda clique: sizes[clique])] = path[-1]
    return names
