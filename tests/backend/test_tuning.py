import numpy as np
import pytest

from minis2s.backend import for_products, in_blocks, matmul, scatter_add, to_device
from minis2s.backend.tuning import CACHE_BYTES, FEW_IDS
from tests.helpers import assert_close


@pytest.mark.parametrize("rows", [1, 3, 4, 64, 65])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("features", [5, CACHE_BYTES // 8 // 100 + 1])
def test_every_path_of_matmul_is_the_plain_product(rng, rows, order, features):
    x = rng.standard_normal((rows, 100))
    weight = np.asarray(rng.standard_normal((features, 100)), order=order)
    out = np.full((rows, features), np.nan)
    assert matmul(x, weight.T, out) is out
    assert_close(out, x @ weight.T)
    assert_close(matmul(x, weight.T), x @ weight.T)


@pytest.mark.parametrize("shape", [(3, 2), (1001, 300), (2, CACHE_BYTES // 4)])
def test_in_blocks_visits_each_row_once(rng, shape):
    def work(table, shifts):
        table += shifts[:, None]

    table, shifts = rng.random(shape), rng.random(shape[0])
    expected = table + shifts[:, None]
    in_blocks(work, table, shifts)
    assert_close(table, expected, 0)


def test_indices_that_travel_together_arrive_apart(xp):
    parts = to_device(xp, [np.array([3, 1], np.int32), np.array([7]), np.array([0, 2, 4])])
    assert [part.tolist() for part in parts] == [[3, 1], [7], [0, 2, 4]]


@pytest.mark.parametrize("count", [1, 100])
def test_a_weight_laid_out_for_products_has_the_same_values(rng, count):
    weight = rng.standard_normal((6, 3))
    assert_close(for_products(weight, count), weight, 0)


@pytest.mark.parametrize("tokens", [FEW_IDS, FEW_IDS + 1])
@pytest.mark.parametrize("order", ["C", "F"])
def test_every_path_of_scatter_add_counts_a_repeated_id_each_time(rng, tokens, order):
    table = np.asarray(rng.standard_normal((tokens, 3)), order=order)
    ids, rows, expected = np.array([tokens - 1, 0, tokens - 1]), rng.random((3, 3)), table.copy()
    np.add.at(expected, ids, rows)
    scatter_add(table, ids, rows)
    assert_close(table, expected)
