"""Cells with weights of their own: the peephole and the LayerNorm LSTM of docs/cells.md."""

import numpy as np
import pytest
from safetensors.numpy import load_file

import minis2s
from minis2s import InputError
from minis2s.backend import to_host
from minis2s.layers import RNN, CellGradients, array_module, matmul
from tests.helpers import (
    SOURCES,
    TARGETS,
    assert_close,
    assert_same_as_pytorch,
    loss_and_gradients,
    make_model,
    normal,
)
from tests.model.own_cells import cell_options, own_cell
from tests.model.test_architectures import NARROW, assert_all_gradients
from tests.training.test_parallel import finish, launch  # noqa: F401

SMALL = {"preset": "tiny", "hidden": 4, "embedding": 4, "batch_size": 9, "epochs": 2}


@pytest.fixture(params=["peephole", "layernorm"])
def cell(request):
    own_cell(request.param)
    return request.param


def own(tensors):
    return {name: to_host(tensor) for name, tensor in tensors.items() if ".cell_" in name}


def varied_model(device, **changes):
    """Zeros and ones hide mistakes, so the cell's weights are drawn like all the others."""
    model, rng = make_model(device, **changes), np.random.default_rng(1)
    for name, tensor in own(model.params).items():
        model.params[name] = rng.uniform(-1, 1, tensor.shape)
    return model


@pytest.mark.parametrize("bidirectional", [False, True])
def test_every_tensor_matches_differences_along_a_random_direction(xp, device, cell, bidirectional):
    model = varied_model(device, cell=cell, bidirectional=bidirectional, dropout=0.2)
    batch, rng, step = model.batch(SOURCES, TARGETS), np.random.default_rng(0), 1e-6
    _, grads, replay = loss_and_gradients(model, batch, model.noise(batch, 0))
    for name, tensor in model.params.items():
        start, direction = tensor.copy(), normal(xp, rng, *tensor.shape)
        losses = []
        for shift in (step, -step):
            tensor[...] = start + shift * direction
            losses.append(model.forward(batch, replay)[0].mean)
        tensor[...] = start
        assert_close((grads[name] * direction).sum(), (losses[0] - losses[1]) / (2 * step), 2e-8)


@pytest.mark.parametrize("options", [{}, {"bidirectional": True, "attention": "dot"}])
@pytest.mark.parametrize("truncate", [0, 2])
def test_pytorch_gives_the_same_loss_and_gradients(device, torch, cell, options, truncate):
    from tests.model.stepwise import Stepwise

    model = varied_model(device, cell=cell, **options)
    loss, cache = model.forward(model.batch(SOURCES, TARGETS))
    grads, twin = model.backward(cache, truncate=truncate), Stepwise(model, truncate)
    assert_same_as_pytorch(loss, grads, twin.loss(SOURCES, TARGETS), twin)


def test_float32_stays_float32_and_agrees_with_float64(device, cell):
    found = {}
    for dtype in ("float32", "float64"):
        model = varied_model(device, cell=cell, dtype=dtype)
        batch = model.batch(SOURCES, TARGETS)
        found[dtype] = loss_and_gradients(model, batch)[1].flat
        gate = model.forward(batch)[1].decoder.side.steps[0][0].cell_cache[0]
        assert gate.dtype == found[dtype].dtype == dtype
    assert_close(found["float32"], found["float64"], 1e-4)


def test_each_layer_and_direction_draws_its_own_weights_from_the_seed(device):
    own_cell("peephole", '"p_i": np.zeros(hidden)', '"p_i": rng.normal(size=hidden)')
    first, again, other = (
        own(make_model(device, seed, cell="peephole", bidirectional=True).params)
        for seed in (0, 0, 1)
    )
    layers = ["l0", "l0_reverse", "l1", "l1_reverse"]
    names = [f"encoder.rnn.cell_p_i_{layer}" for layer in layers]
    names += ["decoder.rnn.cell_p_i_l0", "decoder.rnn.cell_p_i_l1"]
    assert [name for name in first if "p_i" in name] == names
    assert len({found[name].tobytes() for found in (first, other) for name in names}) == 12
    assert all((first[name] == again[name]).all() for name in first)


def test_the_weights_count_in_the_clipped_norm_and_take_their_share_of_the_step(
    device, cell, numbers, tmp_path
):
    options = SMALL | {"cell": cell, "device": device, "dtype": "float64", "optimizer": "sgd"}
    options |= {"lr": 1.0, "clip": 0.01, "schedule": "constant", "valid": numbers}
    before, after = (
        minis2s.train(numbers, tmp_path / f"{steps}", max_steps=steps, **options).model.params
        for steps in (0, 1)
    )
    assert all((own(after)[name] != tensor).all() for name, tensor in own(before).items())
    assert np.linalg.norm(to_host(after.flat - before.flat)) == pytest.approx(0.01, rel=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_resumed_run_equals_the_unbroken_one_and_loads(device, cell, dtype, numbers, tmp_path):
    options = SMALL | {"cell": cell, "device": device, "dtype": dtype, "valid": numbers}
    trained = minis2s.train(numbers, tmp_path / "whole", **options)
    minis2s.train(numbers, tmp_path / "parts", max_steps=2, **options)
    minis2s.train(numbers, tmp_path / "parts", resume=True, **options)
    whole, parts = (load_file(tmp_path / run / "last.safetensors") for run in ("whole", "parts"))
    assert len(own(whole)) == 3 * len(own(trained.model.params))  # with Adam's two moments
    # Only the CPU repeats a run bit for bit. A GPU may add the same numbers in another order.
    rounding = 0 if device == "cpu" else 100 * np.finfo(dtype).eps
    for name, tensor in whole.items():
        assert_close(parts[name], tensor, rounding)

    best = load_file(tmp_path / "whole/model.safetensors")
    for name, tensor in own(trained.model.params).items():
        assert tensor.dtype == dtype
        assert (tensor == best[name]).all()
    assert len(trained.translate(["One, two.", "five"], beam=2)) == 2


def test_two_ranks_that_pause_reach_the_weights_of_one_process(launch, cli, numbers, tmp_path):  # noqa: F811
    options = "--hidden 4 --embedding 4 --batch-size 9 --epochs 2 --clip 0.1 --dtype float64"
    command = ["train", str(numbers), "--valid", str(numbers), "--preset", "tiny", *options.split()]
    command += cell_options(tmp_path, "peephole")
    assert cli(*command, "--out", "one").status == 0
    for more in (["--max-steps", "2"], ["--resume"]):
        status, output = finish(launch(2, [*command, "--out", "two", *more]))
        assert status == 0, output
    one, two = (load_file(tmp_path / run / "last.safetensors") for run in ("one", "two"))
    assert all(tensor.any() for tensor in own(two).values())
    for name, tensor in one.items():
        assert_close(two[name], tensor, 1e-9)


def test_a_weight_may_be_one_number_or_a_matrix(device, numbers, tmp_path):
    def forward(zx, zh, previous, scale, mix):
        z = zx + zh
        h = array_module(z).tanh(scale * matmul(z, mix))
        return (h,), (z, h, scale, mix)

    def backward(dstate, cache):
        z, h, scale, mix = cache
        da = dstate[0] * (1 - h**2)
        dweights = {"scale": (da * matmul(z, mix)).sum(), "mix": scale * matmul(z.T, da)}
        dz = scale * matmul(da, mix.T)
        return CellGradients(dz, dz, (None,), dweights=dweights)

    def weights(hidden, rng):
        return {"scale": 2, "mix": np.eye(hidden).tolist()}

    minis2s.register_cell("odd", RNN._replace(forward=forward, backward=backward, weights=weights))
    assert_all_gradients(varied_model(device, cell="odd", layers=1, **NARROW))
    trained = minis2s.train(numbers, tmp_path, valid=numbers, cell="odd", device=device, **SMALL)
    scale = to_host(trained.model.params["decoder.rnn.cell_scale_l0"])
    assert scale.shape == ()
    assert 0 < abs(scale - 2) < 0.1


ZEROS = '"p_i": np.zeros(hidden)'
NOT_NUMBERS = "p_i must be a non-empty array of finite real numbers"
BAD_DECLARATIONS = [
    ("weights=weights", "weights=weights(3, None)", "must be a function of hidden and rng"),
    ("weights=weights", "weights=None", "must be a function of hidden and rng"),
    ("weights(hidden, rng)", "weights(hidden)", "must be a function of hidden and rng"),
    ("return {", "return [1.0] or {", "must return a dict of arrays"),
    ("return {", "{", "but it returns None"),
    ('"p_i"', '"p.i"', "a weight named 'p.i'"),
    ('"p_i"', "0", "a weight named 0"),
    ('"p_i"', '"p_x"', "forward must take the arguments (zx, zh, previous, p_x, p_f, p_o)"),
    (ZEROS, f'{ZEROS}, "zx": 1', "multiple values for argument 'zx'"),
    (", weights=weights", "", "forward must take the arguments (zx, zh, previous): missing"),
    (ZEROS, '"p_i": "zeros"', f"{NOT_NUMBERS}, not 'zeros'"),
    (ZEROS, '"p_i": None', f"{NOT_NUMBERS}, not None"),
    (ZEROS, '"p_i": [[1], [2, 3]]', f"{NOT_NUMBERS}, not [[1], [2, 3]]"),
    (ZEROS, '"p_i": np.ones(hidden) * 1j', f"{NOT_NUMBERS}, not array([0.+1.j"),
    (ZEROS, '"p_i": np.zeros(0)', f"{NOT_NUMBERS}, not array([]"),
    (ZEROS, '"p_i": np.full(hidden, np.nan)', f"{NOT_NUMBERS}, not array([nan"),
    (ZEROS, '"p_i": np.zeros(rng.integers(1, 999))', "same names and shapes at every call"),
]


@pytest.mark.parametrize(("old", "new", "message"), BAD_DECLARATIONS)
def test_a_bad_declaration_is_named(cli, tmp_path, numbers, old, new, message):
    options = cell_options(tmp_path, "peephole", old, new)
    for command in (["gradcheck"], ["train", numbers, "--preset", "tiny", "--out", "run"]):
        result = cli(*command, *options)
        assert result.status == 2
        assert message in result.err
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"p_i": [0.0], "p_f": [0.0], "p_o": [0.0]}, r"cell_p_i_l0 has .* model needs \(1,\)"),
        ({"p_i": [0.0] * 4, "p_f": [0.0] * 4}, "has no decoder.rnn.cell_p_o_l0"),
        ({"p_new": [0.0]}, "lack encoder.rnn.cell_p_new_l0"),
    ],
)
def test_a_cell_whose_weights_changed_cannot_load_or_resume(numbers, tmp_path, weights, message):
    saved = own_cell("peephole")
    options = SMALL | {"cell": "peephole", "valid": numbers}
    minis2s.train(numbers, tmp_path, max_steps=1, **options)
    files = {path: path.read_bytes() for path in tmp_path.glob("*.*")}

    changed = saved._replace(weights=lambda hidden, rng: weights, forward=lambda *_, **__: None)
    minis2s.register_cell("peephole", changed)
    message += ".*Register the cell 'peephole' as it was when the model was saved"
    with pytest.raises(InputError, match=message):
        minis2s.load(tmp_path)
    with pytest.raises(InputError, match=message):
        minis2s.train(numbers, tmp_path, resume=True, **options)
    assert files == {path: path.read_bytes() for path in tmp_path.glob("*.*")}
