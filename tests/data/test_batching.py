import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from minis2s.data.examples import shuffled_batches


@pytest.mark.parametrize("similar", [False, True])
@given(count=st.integers(1, 400), size=st.integers(1, 7))
def test_an_epoch_holds_each_pair_once_in_the_fewest_batches(similar, count, size):
    lengths = [k % 11 for k in range(count)]
    batches = shuffled_batches(lengths, size, np.random.default_rng(0), similar)
    assert sorted(k for batch in batches for k in batch) == list(range(count))
    assert len(batches) == -(-count // size)
    assert max(map(len, batches)) <= size


def test_similar_lengths_are_batched_together_in_no_order(rng):
    lengths = rng.integers(1, 30, 2000)
    batches = shuffled_batches(lengths, 20, rng, similar_lengths=True)
    assert max(np.ptp(lengths[batch]) for batch in batches) <= 2
    assert np.abs(np.diff([lengths[batch[0]] for batch in batches])).mean() > 5
