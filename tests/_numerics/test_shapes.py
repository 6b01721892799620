import numpy as np
import pytest

from bmmjax._numerics.shapes import map_blocks


@pytest.mark.parametrize("n_rows", [1, 4, 11])
@pytest.mark.parametrize("axis", [0, -1])
def test_blocks_have_one_size_and_give_every_row_once(n_rows, axis):
    table, sizes = np.random.default_rng(0).normal(size=(n_rows, 3)), set()

    def work(rows):
        sizes.add(len(rows))
        return np.moveaxis(table[rows], 0, axis)

    np.testing.assert_array_equal(map_blocks(work, n_rows, 4, axis), np.moveaxis(table, 0, axis))
    assert sizes == {4}
