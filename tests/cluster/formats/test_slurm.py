import pytest

from rackfit.cluster import InputError, load
from rackfit.cluster.hostlist import compress


def layout(path, **options):
    """Each rack's path and nodes, and the warnings."""
    warnings = []
    topology = load(path, warn=warnings.append, **options).topology
    return {"/".join(rack.path): compress(rack.names) for rack in topology.racks}, " ".join(warnings)


@pytest.mark.parametrize(
    ("name", "nodes", "racks", "levels"),
    [
        ("azure-nvl72.conf", 54, 3, 1),
        ("topograph-blocks.conf", 96, 12, 3),
        ("topograph-tree.conf", 96, 12, 3),
        ("hpc2010.conf", 512, 32, 2),
        ("buffalo.conf", 979, 17, 1),
        ("circe.conf", 79, 5, 1),
        ("tara.conf", 10, 4, 2),
        ("slurm-uneven.conf", 10_000, 500, 4),
        ("aws-gb200-nodes.yaml", 2, 1, 2),
    ],
)
def test_real_files_load(public_data, name, nodes, racks, levels):
    topology = load(public_data / "topologies" / name, warn=print).topology
    assert (topology.size, len(topology.racks), len(topology.levels)) == (nodes, racks, levels)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("azure-no-blocks.conf", "no blocks"),
        ("azure-loop.conf", "cycle.*ibsw47"),
        ("alibaba-nodes.yaml", "no topology labels"),
    ],
)
def test_real_files_are_refused_for_their_cause(public_data, name, cause):
    with pytest.raises(InputError, match=cause):
        load(public_data / "topologies" / name)


TREE = "SwitchName=s1 Nodes=n[1-2]\nSwitchName=s2 Nodes=n[3-4]\nSwitchName=top Switches=s[1-2]\n"


@pytest.mark.parametrize(
    "text",
    [
        TREE,
        TREE.replace("\n", "\r\n").encode("utf-8-sig"),
        TREE.encode("utf-16"),
        TREE.replace("\n", "\r"),
        "# café\n" + TREE,
        'switchname = top\tSWITCHES="s1 s2" LinkSpeed=9 # core\n\n'
        "SwitchName=s2 \\\n Nodes=n3,\\\n  n4\nSwitchName=s1 Nodes=n[1-2]",
        "SwitchName=s1 Level=0 LinkSpeed=1 Nodes=n[1-2]\nSwitchName=s2 Level=0 LinkSpeed=1 Nodes=n[3-4]\n"
        "SwitchName=top Level=1 LinkSpeed=1 Nodes=n[1-4] Switches=s[1-2]\n",
        TREE + "SwitchName=empty\nSwitchName=top2 Switches=s[1-2],empty\n",
        TREE + "SwitchName=s1b Nodes=n[2,1]\nSwitchName=toprail Switches=s1b\n",
        "- {topology: f, flat: true, cluster_default: true}\n- topology: t\n  tree:\n    switches:\n"
        "    - {switch: top, children: 's[1-2]'}\n    - {switch: s1, nodes: 'n[1-2]'}\n"
        "    - {switch: s2, nodes: 'n3,n4'}\n",
    ],
)
def test_one_tree_however_it_is_written(write, text):
    assert layout(write(text)) == ({"top/s1": "n[1-2]", "top/s2": "n[3-4]"}, "")


def test_an_include_is_read_from_the_same_folder(write):
    write(TREE, "more.conf")
    assert len(layout(write("include more.conf\n"))[0]) == 2


def test_a_short_branch_repeats_the_switch_above_its_rack(write):
    text = TREE + "SwitchName=s3 Nodes=n5\nSwitchName=root Switches=top,s3\nSwitchName=lone Nodes=n6"
    racks, warnings = layout(write(text), levels=["a", "b", "c"])
    assert list(racks) == ["lone/lone/lone", "root/root/s3", "root/top/s1", "root/top/s2"]
    assert "needs `within`" in warnings


def test_the_first_leaf_keeps_a_node_that_two_list(write):
    racks, warnings = layout(write(TREE.replace("n[3-4]", "n[2-4]")))
    assert racks["top/s2"] == "n[3-4]"
    assert "n2 is under both s1 and s2" in warnings


BLOCKS = (
    "BlockName=z Nodes=a[1-3]\nBlockName=gap\nBlockName=y Nodes=b1\nBlockName=x Nodes=c[1-2]\nBlockName=w Nodes=d1\n"
)


def test_block_sizes_group_blocks_in_file_order_with_placeholders(write):
    assert list(layout(write(BLOCKS + "BlockSizes=2,4"))[0]) == ["g0x4/z", "g1x4/x", "g1x4/y", "g2x4/w"]


@pytest.mark.parametrize(("sizes", "levels"), [("", 4), ("BlockSizes=2", 1), ("BlockSizes=2,16,32,64", 2)])
def test_sizes_beyond_the_one_that_spans_all_blocks_are_dropped(write, sizes, levels):
    assert len(load(write(BLOCKS + sizes)).topology.levels) == levels


@pytest.mark.parametrize(
    ("used", "unused"),
    [
        ("block: {block_sizes: [4], blocks: [{block: x, nodes: 'n[1-4]'}]}", "tree: {}"),
        ("tree: {switches: [{switch: x, children: '', nodes: 'n[1-4]'}]}", "block: {}"),
        ("tree: {switches: [{switch: x, nodes: 'n[1-4]'}]}", "block: {block_sizes: [], blocks: []}"),
    ],
)
def test_the_empty_kinds_that_scontrol_prints_are_not_in_use(write, used, unused):
    flat = "- {topology: f, cluster_default: true, block: {}, flat: true, ring: {}, torus3d: {}, tree: {}}\n"
    text = f"- {{topology: t, cluster_default: false, {used}, flat: {{}}, ring: {{}}, torus3d: {{}}, {unused}}}\n"
    assert layout(write(flat + text)) == ({"x": "n[1-4]"}, "")
    with pytest.raises(InputError, match="no topology is a tree or blocks"):
        load(write(flat))


TWO = (
    "- {topology: a, block: {blocks: [{block: '007', nodes: n1}]}}\n"
    "- {topology: b, tree: {switches: [{switch: no, nodes: n1}]}}"
)


def test_a_topology_is_chosen_by_name_or_as_the_default(write):
    assert layout(write(TWO), topology="a")[0] == {"007": "n1"}
    assert layout(write(TWO.replace("topology: b", "topology: b, cluster_default: yes")))[0] == {"no": "n1"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TREE + "SwitchName=s1 Nodes=n9", 'line 4: switch "s1": the name is taken already, on line 1'),
        (TREE + "SwitchName=x Nodes=n9 Switches=s1", "line 4: .*both Nodes and Switches"),
        (TREE + "SwitchName=x Switches=topp", 'line 4: .*"topp", which is not defined. Did you mean "top"'),
        (TREE + "SwitchName=x Switches=y\nSwitchName=y Switches=x", "cycle: . > . > ."),
        (TREE + "SwitchName=x Nodez=n9", 'line 4: unknown key "Nodez". Did you mean "Nodes"'),
        (TREE + "SwitchName=x Nodes=n8, n9", 'line 4: "n9" is not Key=value'),
        (TREE + "SwitchName=x Nodes=m[0-99999999999]", "line 4: .*over the limit"),
        (TREE + "BlockName=b Nodes=m1", "both switches and blocks"),
        ("RingName=r0 Nodes=n[1-4]", 'ring "r0": rings are not supported'),
        (BLOCKS + "BlockSizes=0", "line 6: block size 0 is under 1"),
        (BLOCKS + "BlockSizes=2,6", "line 6: block size 6 is not the first size, 2, times a power of two"),
        ("Include file", "includes itself"),
        ("Include missing.conf", "line 1: Include .*No such file"),
        ("# only a comment", "nothing in it"),
        (TWO, "several topologies: a, b. Choose one with --topology"),
        ("- {topology: t, flat: true}", "no topology is a tree or blocks"),
        ("- topology: t\n  tree:\n    switchs: []", 'line 3: .*unknown key "switchs". Did you mean "switches"'),
    ],
)
def test_bad_files_name_the_place_and_the_cause(write, text, message):
    with pytest.raises(InputError, match=f"file: .*{message}"):
        load(write(text))
