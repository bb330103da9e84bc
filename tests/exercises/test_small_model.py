import re

import pytest

from minis2s import check_gradients
from minis2s.exercises import small_model
from tests.exercises.answers import edit


def test_the_small_models_gradients_agree_with_finite_differences(solved, rng):
    mine, weights = small_model.load_answers(solved), small_model.initial_weights(rng)
    batch = small_model.make_batch(["abc", "z", "hello"])
    _, _, caches = small_model.forward(mine, weights, *batch)
    grads = small_model.backward(mine, caches)

    def loss(_):
        return small_model.forward(mine, weights, *batch)[0]

    assert check_gradients(loss, weights, grads, max_entries=5).ok


@pytest.mark.usefixtures("quickly")
def test_the_students_own_bptt_trains_a_model(cli, solved):
    result = cli("exercises", "work", "--train")
    assert result.status == 0
    reversed_rightly = int(re.search(r"It reverses (\d+) of 500", result.out)[1])
    assert reversed_rightly > 400  # untrained, it is about 0


def test_every_step_calls_the_students_loop(solved, rng, capsys):
    edit(solved / "backward.py", {"T, B, H = dy.shape": "T, B, H = dy.shape; print('mine')"})
    mine, weights = small_model.load_answers(solved), small_model.initial_weights(rng)
    assert len(list(small_model.train(mine, weights, rng, steps=3))) == 3
    assert capsys.readouterr().out == "mine\n" * 3
