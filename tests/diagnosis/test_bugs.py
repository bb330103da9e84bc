"""A planted bug is the mistake that its description says."""

import pytest

from minis2s.diagnosis.bugs import BUGS
from minis2s.diagnosis.frozen import freeze_batch
from tests.helpers import SOURCES, TARGETS, assert_close, loss_and_gradients, make_model


@pytest.mark.parametrize("cell", ["gru", "rnn"])
def test_overwritten_dh_passes_nothing_back_and_still_gives_the_gradient_of_w_hh(cell):
    """With h as the only state, each decoder step is then on its own, as in chunks of one step."""
    model = make_model(cell=cell)
    batch = model.batch(SOURCES, TARGETS)
    one_step = model.backward(model.forward(batch)[1], truncate=1)
    BUGS["overwritten-dh"].plant(model)
    _, planted, _ = loss_and_gradients(model, batch)
    assert abs(planted["decoder.rnn.weight_hh_l0"]).min() > 0
    for name in planted:
        if name.startswith("decoder"):
            assert_close(planted[name], one_step[name])


def test_overwritten_dh_leaves_the_lstm_its_dc():
    model = make_model(layers=1)
    BUGS["overwritten-dh"].plant(model)
    frozen = freeze_batch(model, teacher_forcing=1, seed=0)
    assert frozen.gradients()["decoder.rnn.weight_hh_l0"].all()
    dh, dc_next = frozen.record()["encoder", 0, False][0].arriving
    assert dc_next.all()
    assert not dh.any()  # nothing comes from above there either
