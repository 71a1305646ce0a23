import pytest

from rackfit.cluster import InputError
from rackfit.sim.tables import find_table

COLUMNS = {"id": (), "run_s": ()}


def test_a_point_that_may_stand_between_thousands_is_refused_beside_decimal_commas():
    with pytest.raises(InputError, match='line 3: run_s must be a number with nothing between thousands.*"3.600"'):
        find_table("id;run_s\na;90,5\nb;3.600\n", COLUMNS).read(COLUMNS)


def test_without_decimal_commas_a_point_is_for_decimals():
    rows, _, _ = find_table("id;run_s\na;90.5\nb;3.600\n", COLUMNS).read(COLUMNS)
    assert [row.number("run_s") for row in rows] == [90.5, 3.6]
