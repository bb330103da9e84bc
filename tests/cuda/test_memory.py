"""Memory follows the card. These tests need the stand-in, whose card can have any size."""

import gc
import warnings

import numpy as np
import pytest

import minis2s
from minis2s.backend import Recorder, cublas, free_memory, release_memory
from minis2s.errors import TooLargeError, TrainingWarning
from minis2s.model.budget import memory_budget
from tests.helpers import assert_close, sampled

KIB = 1 << 10
OPTIONS = {"preset": "tiny", "hidden": 16, "embedding": 8, "dropout": 0.2, "dtype": "float64"}
WORDS = [f"w{k}" for k in range(40)]


@pytest.fixture
def card(stand_in, monkeypatch):
    monkeypatch.setattr(cublas, "WORKSPACE_BYTES", 8 * KIB)  # in proportion to the small model
    return stand_in.card


@pytest.fixture
def train(tmp_path_factory):
    """Return the trained weights on the host, and what was said about graphs."""

    def train(device="cuda", valid_pairs=8, length=3, **options):
        rng = np.random.default_rng(0)
        words = rng.choice(WORDS, (64 + valid_pairs, 2, length))
        pairs = [(" ".join(source), " ".join(target)) for source, target in words]
        options = OPTIONS | {"tokenizer": "word", "batch_size": 16, "max_steps": 4} | options
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            folder = tmp_path_factory.mktemp("run")
            minis2s.train(pairs[:64], folder, valid=pairs[64:], device=device, **options)
        about_graphs = [str(one.message) for one in said if one.category is TrainingWarning]
        return minis2s.load(folder).model.params.flat, about_graphs

    return train


def held_by_graphs(pool):
    return sum(block.size for address, block in pool.blocks.items() if pool.stream[address])


def test_the_stand_ins_pools_keep_memory_as_cupys_do(stand_in, card):
    pool, card.size = stand_in.get_default_memory_pool(), 20 * KIB
    stand_in.empty(8 * KIB, np.uint8)
    small = stand_in.empty(KIB, np.uint8)[:1]
    pool.free_all_blocks()
    assert (card.used, pool.used_bytes()) == (8 * KIB, KIB)  # a live array holds its whole block
    del small

    other = stand_in.cuda.MemoryPool()
    other.malloc(8 * KIB)
    with pytest.raises(MemoryError):
        stand_in.empty(16 * KIB, np.uint8)
    assert card.used == 8 * KIB  # the pool that ran short has freed its own block alone
    del other
    gc.collect()
    assert card.used == 8 * KIB  # and a dropped pool frees nothing


def test_the_budget_is_half_of_what_new_arrays_can_get(stand_in, card):
    card.size = 100 * KIB
    kept = stand_in.empty(20 * KIB, np.uint8)
    stand_in.empty(30 * KIB, np.uint8)
    assert (free_memory(stand_in), memory_budget(stand_in)) == (80 * KIB, 40 * KIB)
    card.limit = kept.nbytes + 10 * KIB
    assert free_memory(stand_in) == 10 * KIB


def test_a_dropped_recorder_gives_back_even_memory_that_an_array_still_points_to(stand_in, card):
    x, leftovers = stand_in.ones(1024), []
    Recorder(stand_in).record(lambda: leftovers.append(x + 1))
    release_memory(stand_in)
    assert card.used == x.nbytes


def test_a_finished_run_holds_only_the_model_that_it_returns(card, numbers, tmp_path):
    translator = minis2s.train(numbers, tmp_path, device="cuda", max_steps=4, **OPTIONS)
    assert card.used == pytest.approx(translator.model.params.flat.nbytes, abs=2 * KIB)


def test_a_run_that_fails_gives_its_graphs_back(stand_in, card, train):
    def fail(step):
        raise KeyError

    with pytest.raises(KeyError) as _held:  # its traceback keeps the trainer alive
        train(callback=fail)
    assert held_by_graphs(card.default_pool) == 0
    assert stand_in.cuda.get_allocator() == stand_in.get_default_memory_pool().malloc


@pytest.mark.parametrize("kib", sampled([300, 500, 800, 1000], [300, 800]))
def test_a_small_card_trains_the_same_weights_and_says_if_it_lacks_graphs(card, counts, train, kib):
    card.size = kib * KIB
    weights, said = train(valid_pairs=100)  # their one batch needs more than any of these cards
    assert_close(weights, train("cpu", valid_pairs=100)[0], 1e-9)
    assert all("too little free memory" in message for message in said)
    assert bool(said) == (counts["replays"] < 4)


def test_cupys_memory_limit_counts_the_graphs_too(stand_in, card):
    card.limit, x = 200 * KIB, stand_in.ones(60 * KIB, np.uint8)
    recorder = Recorder(stand_in)
    recorder.record(lambda: x + x)
    assert free_memory(stand_in) == (200 - 60 - 60 - 8) * KIB
    with pytest.raises(MemoryError):
        stand_in.empty(80 * KIB, np.uint8)
    with pytest.raises(MemoryError):
        recorder.record(lambda: [x + x, x + x, x + x])
    assert card.peak <= card.limit
    recorder.close()
    assert stand_in.empty(130 * KIB, np.uint8).size == 130 * KIB


def test_a_large_card_replays_in_silence(card, counts, train):
    assert (train()[1], counts["replays"]) == ([], 4)


@pytest.mark.parametrize("step", sampled([1, 2, 4], [2]))
def test_graphs_are_dropped_for_any_array_that_needs_their_memory(stand_in, card, train, step):
    def take_the_graphs_memory(done):
        if done.step == step:
            pool = stand_in.get_default_memory_pool()
            pool.free_all_blocks()
            card.size = card.used  # another program has taken the rest
            stand_in.empty(held_by_graphs(pool) // 2, np.uint8)
            card.size = 8 << 30

    weights, (said,) = train(callback=take_the_graphs_memory)
    assert "too little free memory, so training goes on without CUDA graphs" in said
    assert_close(weights, train("cpu")[0], 1e-9)


def test_a_recording_that_does_not_fit_is_dropped(card, train, monkeypatch):
    monkeypatch.setattr("minis2s.training.replay.Shape.roomier", lambda s: type(s)(*np.add(s, 40)))
    card.size = 2000 * KIB
    weights, (said,) = train()
    assert "too little free memory, so training goes on without CUDA graphs" in said
    assert_close(weights, train("cpu")[0], 1e-9)


@pytest.mark.parametrize(
    ("kib", "options", "advice"),
    [
        (60, {}, "the model does not fit: lower --hidden"),
        (300, {"length": 90}, "even one pair does not fit.*shorten.*--device cpu"),
        (750, {"length": 20, "batch_size": 64, "layers": 2}, "lower --batch-size"),
    ],
)
def test_the_advice_names_what_did_not_fit(card, train, kib, options, advice):
    card.size = kib * KIB
    with pytest.raises(TooLargeError, match=advice):
        train(**options)
