import pytest
from hypothesis import given
from hypothesis import strategies as st

from rackfit.cluster import InputError
from rackfit.cluster.hostlist import compress, count, expand


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("n[1,4-6]", "n1 n4 n5 n6"),
        ("n[08-10]", "n08 n09 n10"),
        ("n[8-10]", "n8 n9 n10"),
        ("r[1-2]n[1-2]", "r1n1 r1n2 r2n1 r2n2"),
        ("n[1-2]-ib", "n1-ib n2-ib"),
        (" b,a  c,\n", "b a c"),
        ("n[3,1]", "n3 n1"),
        (["a", "b[0]"], "a b0"),
        ("", ""),
    ],
)
def test_expands_as_slurm_does(text, names):
    assert expand(text) == names.split()
    assert count(text) == len(names.split())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("n[5-1]", "falls"),
        ("n[a-c]", "not a number"),
        ("n[]", "not a number"),
        ("n[1-2", "not closed"),
        ("n[1[2]]", "not closed"),
        ("n1-2]", "not opened"),
        ("n[0-99999999999]", "limit of 65,536"),
        ("a[0-60000]b[0-60000]", "limit is 4,194,304"),
        ("n" * 300, "253 characters"),
        ("n\u200b1", "invisible"),
        (7, "neither a hostlist nor a list"),
    ],
)
def test_refuses_with_the_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        expand(text)


def test_compressing_keeps_rank_order():
    assert compress(expand("r1n[00-02],r1n16,r1n[04-15]")) == "r1n[00-02,16,04-15]"


def test_a_long_run_is_cut_into_ranges_that_can_be_read_back():
    names = [f"n{i}" for i in range(70_000)]
    assert expand(compress(names)) == names


NUMBERS = ["", *(zeros + number for zeros in ("", "0", "00") for number in ("8", "9", "10", "11", "99", "100"))]
NAMES = [start + number + end for start in ("a", "a1b", "") for number in NUMBERS for end in ("", "-x")]


@given(st.lists(st.sampled_from([name for name in NAMES if name])))
def test_compressing_and_expanding_gives_the_same_names(names):
    assert expand(compress(names)) == names
