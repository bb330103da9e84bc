"""Training by replayed graphs, on the stand-in or, under `--device cuda`, on the card."""

import numpy as np
import pytest
from safetensors.numpy import load_file

from minis2s import cells
from minis2s.backend import array_module, leaves
from minis2s.data.examples import Examples
from minis2s.errors import TrainingWarning
from minis2s.layers import LSTM, RNN, Cell, CellGradients, gpu_lstm
from minis2s.training import replay
from minis2s.training.recipe import Recipe
from minis2s.training.replay import Recording, Shape
from minis2s.training.step import Stepper, Team
from tests.helpers import assert_close, opinionated_model, sampled

pytestmark = pytest.mark.filterwarnings("error::minis2s.errors.TrainingWarning")  # no fallback


def run(device, steps=6, recipe=None, team=None, **options):
    """Take some steps on ragged batches of four pairs. Return the stepper and the losses."""
    rng = np.random.default_rng(0)
    sizes = rng.integers(1, 5, (4 * steps, 2))
    examples = Examples([rng.integers(4, 9, length) for length in lengths] for lengths in sizes)
    model = opinionated_model(device, **{"layers": 1, "dropout": 0.2} | options)
    model.params.flat[...] *= 0.5
    stepper = Stepper(model, Recipe(**{"lr": 0.01, "batch_size": 4} | (recipe or {})), examples)
    stepper.team = team or stepper.team
    batches = [range(4 * k, 4 * k + 4) for k in range(steps)]
    pairs = zip(batches, [*batches[1:], None], strict=True)
    return stepper, [stepper.step(*pair).loss for pair in pairs]


def assert_as_on_the_cpu(tolerance=1e-9, **settings):
    (gpu, losses), (cpu, expected) = run("cuda", **settings), run("cpu", **settings)
    assert_close(np.array(losses), np.array(expected), tolerance)
    assert_close(gpu.model.params.flat, cpu.model.params.flat, tolerance)
    return gpu.gradients


def test_thirty_replayed_steps_with_dropout_reach_the_cpus_weights(cupy):
    gradients = assert_as_on_the_cpu(steps=32, layers=2)
    assert (gradients.replays, gradients.fallback) == (30, None)  # and two that were checked
    assert len(gradients.recordings) < 10


@pytest.mark.parametrize(
    ("options", "recipe"),
    [
        ({"bidirectional": True, "attention": "additive"}, {"label_smoothing": 0.1}),
        ({"cell": "gru", "attention": "dot", "tie_weights": True}, {"teacher_forcing": 0}),
        ({"cell": "rnn", "bidirectional": True, "dropout": 0}, {"teacher_forcing": 1}),
        ({"attention": "dot"}, {"teacher_forcing": 1, "truncate": 2}),
    ],
    ids=str,
)
def test_every_kind_of_model_replays(cupy, options, recipe):
    gradients = assert_as_on_the_cpu(recipe=recipe, **options)
    assert (gradients.replays, gradients.fallback) == (4, None)


def test_float32_replays(cupy):
    recipe = {"optimizer": "sgd"}  # Adam would magnify the rounding of gradients near zero
    assert assert_as_on_the_cpu(1e-4, dtype="float32", recipe=recipe).replays == 4


def test_a_ranks_share_of_a_batch_replays(cupy):
    team = Team()
    team.rank, team.size = 1, 2
    assert assert_as_on_the_cpu(team=team).replays == 4


@pytest.fixture
def own_cell(monkeypatch):
    """Register a cell with a gain of its own. `extra(z)` is added to its z, and must be zero."""

    def register(extra):
        def forward(zx, zh, previous, gain):
            z = zx + zh + extra(zx)
            h = array_module(z).tanh(z * gain)
            return (h,), (z, h, gain)

        def backward(dstate, cache):
            z, h, gain = cache
            d = dstate[0] * (1 - h**2)
            return CellGradients(
                d * gain, d * gain, (None,), dweights={"gain": (d * z).sum(axis=0)}
            )

        def weights(hidden, rng):
            return {"gain": np.full(hidden, 0.1)}

        cell = Cell(RNN.gates, RNN.states, forward, backward, weights=weights)
        monkeypatch.setitem(cells.CELLS, "own", cell)

    return register


def test_a_users_cell_with_weights_replays(cupy, own_cell):
    own_cell(lambda z: 0)
    assert assert_as_on_the_cpu(cell="own").replays == 4


def test_a_cell_that_cannot_be_recorded_trains_eagerly(cupy, own_cell):
    own_cell(lambda z: 0 * float(z.sum()))
    with pytest.warns(TrainingWarning, match="cannot be recorded") as said:
        gradients = assert_as_on_the_cpu(cell="own")
    assert (gradients.replays, len(said)) == (0, 1)
    assert "\n" not in str(said[0].message)


def stale_integers(load):
    def stale(self, share):
        load(self, share)
        self.integers[...] = vars(self).setdefault("first", self.integers.copy())

    return stale


def stale_masks(load):
    def stale(self, share):
        first = vars(self).setdefault("first", leaves(self.inputs.masks(share.noise)))
        load(self, share)
        for kept, mask in zip(leaves(self.masks), first, strict=True):
            kept[...] = mask

    return stale


def no_launch(launch):
    return lambda self: self.loss


@pytest.mark.parametrize(
    ("method", "mistake", "check"),
    [
        ("load", stale_integers, "first reuse"),
        ("load", stale_masks, "first reuse"),
        ("launch", no_launch, "first replay"),
    ],
)
@pytest.mark.parametrize("teacher_forcing", sampled([0.5, 1], [0.5]))
def test_a_wrong_replay_is_noticed_and_never_used(
    cupy, monkeypatch, method, mistake, check, teacher_forcing
):
    monkeypatch.setattr(Recording, method, mistake(getattr(Recording, method)))
    monkeypatch.setattr(replay, "MAX_GRAPHS", 1)
    with pytest.warns(TrainingWarning, match=check) as said:
        gradients = assert_as_on_the_cpu(steps=10, recipe={"teacher_forcing": teacher_forcing})
    assert (gradients.replays, len(said)) == (0, 1)


def test_a_wrong_twin_is_named_and_the_plain_loop_takes_over(cupy, monkeypatch):
    right = gpu_lstm.backward_through_time

    def slightly_wrong(*arguments):
        dzx, dzh, dnext = right(*arguments)
        return dzx, dzh * (1 + 1e-6), dnext

    monkeypatch.setattr(gpu_lstm, "backward_through_time", slightly_wrong)
    with pytest.warns(TrainingWarning, match="the gradient of encoder.rnn.weight_hh_l0"):
        gradients = assert_as_on_the_cpu(recipe={"optimizer": "sgd", "lr": 0.5})
    assert gradients.replays == 0


def test_after_the_checks_the_twin_is_used_again(cupy):
    model = run("cuda")[0].model
    assert model.encoder.side.cell is model.decoder.side.cell is LSTM


def test_past_the_last_graph_a_batch_that_fits_none_runs_eagerly(cupy, monkeypatch):
    monkeypatch.setattr(replay, "MAX_GRAPHS", 1)
    monkeypatch.setattr(Shape, "roomier", lambda self: self)
    gradients = assert_as_on_the_cpu(steps=12)
    assert (len(gradients.recordings), gradients.fallback) == (1, None)
    assert gradients.replays < 10


def test_a_replayed_step_has_one_upload_and_one_wait(counts):
    stepper, _ = run("cuda")
    before = stepper.gradients.replays
    counts.clear()
    stepper.step(range(4))
    assert (stepper.gradients.replays - before, counts["uploads"], counts["waits"]) == (1, 1, 1)


def test_only_the_update_is_queued_between_the_wait_and_the_next_launch(counts, monkeypatch):
    from tests.cuda.standin.device import state

    def note_and_launch(self):
        queued.append(state.submitted - state.finished)
        return launch(self)

    launch, queued = Recording.launch, []
    monkeypatch.setattr(Recording, "launch", note_and_launch)
    run("cuda")
    assert queued[-3:] == [1, 1, 1]  # the launches that are checked come before these


def test_a_step_on_other_pairs_than_were_announced_is_right(cupy):
    def weights(device):
        stepper, _ = run(device)
        stepper.step(range(4), upcoming=range(4, 8))
        stepper.step(range(8, 12))
        stepper.step(range(4, 8))
        return stepper.model.params.flat

    assert_close(weights("cuda"), weights("cpu"), 1e-9)


@pytest.mark.parametrize("recipe", [{"graphs": False}, {"plant": "lost-repeated-id"}], ids=str)
def test_no_graphs_and_planted_bugs_run_eagerly(cupy, recipe):
    assert assert_as_on_the_cpu(steps=3, recipe=recipe).replays == 0


def test_a_replayed_run_resumes_and_may_change_its_mind_about_graphs(cupy, cli, numbers, tmp_path):
    options = "--preset tiny --hidden 4 --embedding 4 --batch-size 5 --epochs 2 --dtype float64"
    command = "train", numbers, *options.split(), "--resume", "--out"
    cli(*command, "cpu", "--device", "cpu")
    for more in (["--max-steps", 4], ["--max-steps", 9], ["--no-graphs"]):
        result = cli(*command, "gpu", "--device", "cuda", *more)
        assert (result.status, "warning: the" in result.err) == (0, False)
    ours, theirs = (load_file(tmp_path / name / "last.safetensors") for name in ("gpu", "cpu"))
    for name, tensor in ours.items():
        assert_close(tensor, theirs[name], 1e-9)
