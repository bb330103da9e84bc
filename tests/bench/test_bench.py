"""What `minis2s bench` reports. The clock is fake: no test depends on real speed."""

import itertools
import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest

from minis2s.backend import array_module
from minis2s.bench import machine, suite
from minis2s.cli import bench
from minis2s.errors import CheckFailedError
from minis2s.model.seq2seq import Seq2Seq
from minis2s.training import replay
from minis2s.training.recipe import Recipe
from tests.helpers import sampled

LARGEST = "hidden 64, batch 3, length 4"
HERE = Path(__file__).parent
SMALL = ["--hidden", 2, 4, "--batch-size", 1, 3, "--seconds", 0]


@pytest.fixture(autouse=True)
def _fake_clock_and_small_work(monkeypatch):
    monkeypatch.setattr(machine, "perf_counter", itertools.count(0, 0.5).__next__)
    monkeypatch.setattr(machine, "MATMUL_SIZES", {"cpu": 100, "cuda": 100})
    monkeypatch.setattr(machine, "FEWEST_REPEATS", 2)
    monkeypatch.setattr(bench, "VOCABULARY", 12)
    monkeypatch.setitem(bench.SWEEP, "length", [4])


@pytest.fixture
def saved(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    return json.loads(cli("bench", *SMALL, "--json").out)


def test_without_a_gpu_there_are_only_cpu_rows_and_the_reason(cli, saved):
    assert {row["device"] for row in saved["results"]} == {"cpu"}
    assert {row["work"] for row in saved["results"]} == {
        "lstm_forward",
        "lstm_bptt",
        "softmax",
        "train_step",
        "decode",
    }
    assert "nothing was timed on cuda: CuPy is not installed" in cli("bench", *SMALL).out
    assert cli("bench", "--device", "cuda").status == 2


def test_rates_follow_from_the_clock(saved):
    steps = [row for row in saved["results"] if row["work"] == "train_step"]
    assert sorted((row["hidden"], row["batch_size"]) for row in steps) == [
        *itertools.product([2, 4], [1, 3])
    ]
    assert saved["devices"]["cpu"]["matmul_gflops"] == 0.004
    for row in steps:
        assert (row["seconds"], row["repeats"]) == (0.5, 2)
        assert row["tokens_per_second"] == 8 * row["batch_size"]
        assert row["matmul_share"] == pytest.approx(row["gflops"] / 0.004)


def test_the_operations_that_are_counted_equal_the_textbook_formula():
    (B, T, E, H, V) = 3, 4, 5, 6, 12
    recipe = Recipe().with_options({"batch_size": B, "embedding": E, "hidden": H})
    side = 2 * B * T * 4 * H * ((E + H) + (H + H))
    forward = 2 * side + 2 * B * T * H * V
    expected = {"lstm_forward": side, "lstm_bptt": 2 * side, "softmax": 0}
    expected |= {"decode": forward, "train_step": 3 * forward}
    for work, flops in expected.items():
        found = suite.gflop(work, suite.Case(recipe, (V, V), T))
        assert found * 1e9 == pytest.approx(flops), work


def test_the_options_choose_the_model_that_is_timed_and_the_table_states_it(cli, monkeypatch):
    configs, build = [], suite.Case.model

    def model(case, device):
        built = build(case, device)
        configs.append(built.config)
        return built

    monkeypatch.setattr(suite.Case, "model", model)
    options = "--cell gru --layers 3 --attention additive --vocabulary 9 --length 5 3"
    table = cli("bench", *SMALL, *options.split(), "--device", "cpu").out
    assert {(c.cell, c.layers, c.attention, c.target_vocab_size) for c in configs} == {
        ("gru", 3, "additive", 9)
    }
    assert (
        "model: cell gru, layers 3, attention additive, dropout 0.5, optimizer adam, embed" in table
    )
    rows = [line.split()[2:8] for line in table.splitlines() if line.startswith("train_step")]
    assert len(rows) == 8
    assert rows[-1] == ["4", "3", "5", "500.00", "0%", "30"]
    assert "gru_bptt" in table


def test_a_preset_gives_the_model_and_the_batch_size_and_an_option_overrides_it(cli):
    options = "--preset attention --hidden 4 --seconds 0 --device cpu --json"
    result = json.loads(cli("bench", *options.split()).out)
    assert {(row["hidden"], row["batch_size"]) for row in result["results"]} == {(4, 64)}
    expected = {"layers": 1, "attention": "dot", "bidirectional": True, "embeddings": "256 and 256"}
    assert expected.items() <= result["model"].items()


def test_a_run_gives_its_model_and_sizes_and_a_weight_file_only_its_model(cli):
    run, options = HERE.parent / "training/format-1", ["--seconds", 0, "--device", "cpu", "--json"]
    result = json.loads(cli("bench", run, *options).out)
    assert (result["model"]["source_vocabulary"], result["model"]["vocabulary"]) == (9, 40)
    # Its first epoch had 540 target tokens in 108 pairs.
    assert {(r["hidden"], r["batch_size"], r["length"]) for r in result["results"]} == {(10, 2, 5)}
    rows = json.loads(cli("bench", run / "model.safetensors", *options).out)["results"]
    assert {(row["hidden"], row["batch_size"]) for row in rows} == {(10, 1), (10, 16), (10, 96)}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--length 2", "length must be from 3 to 1,000"),
        ("--length 8 1001", "length must be from 3 to 1,000"),
        ("--vocabulary 4", "vocabulary must be at least 5"),
        ("--batch-size 0 4", "batch_size must be at least 1"),
        ("--layers 0", "layers must be at least 1"),
        ("--cell peephole", "there is no cell"),
        ("nowhere", "nowhere does not exist"),
        ("run --preset tiny", "either a RUN or --preset"),
        ("--compare a.json --layers 3", "goes with no option but --plot"),
    ],
)
def test_a_bad_option_is_refused_before_anything_is_timed(cli, options, cause):
    result = cli("bench", *options.split())
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)
    assert cause in result.err


def test_peak_memory_counts_what_was_freed_again():
    kept, held, peak = machine.allocated(lambda: np.ones(10**6)[:1000].copy(), np)
    assert kept.nbytes <= held < 10**5
    assert 8 * 10**6 <= peak < 9 * 10**6


def test_both_devices_are_checked_and_then_timed(cupy, cli):
    result = json.loads(cli("bench", *SMALL, "--layers", 1, "--json").out)
    assert 0 < result["agreement"]["difference"] < 1e-4
    assert result["devices"]["cuda"]["tf32"] is False
    assert [row["device"] for row in result["results"]] == ["cpu"] * 8 + ["cuda"] * 8
    assert [(row["hidden"], row["batch_size"]) for row in result["replayed"]] == [
        (row["hidden"], row["batch_size"])
        for row in result["results"]
        if (row["device"], row["work"]) == ("cuda", "train_step")
    ]
    assert result["replayed"][0].keys() == result["results"][0].keys()
    assert result["left_out"] == []


@pytest.mark.parametrize("attention", sampled(["dot", "additive"], ["additive"]))
def test_the_devices_agree_on_a_model_with_attention(cupy, attention):
    options = {"attention": attention, "bidirectional": True, "cell": "gru", "batch_size": 3}
    recipe = Recipe().with_options(options | {"hidden": 16, "embedding": 8})
    assert suite.check_agreement(suite.Case(recipe, (12, 12), 8))["difference"] < 1e-4


@pytest.mark.parametrize("name", ["the loss", "the gradient of small", "the gradient of large"])
@pytest.mark.parametrize("error", [1e-2, np.nan])
def test_a_comparison_names_the_result_that_differs(name, error):
    grads = {"small": np.full(4, 1e-6, "float32"), "large": np.ones(4, "float32")}
    right = replay.results_on_host(np.float32(1e-6), grads)
    nearly = {key: value + np.float32(1e-7) for key, value in right.items()}
    assert 0 < replay.require_agreement("they", nearly, right)["difference"] < 1e-3
    with pytest.raises(CheckFailedError, match=f"they differ by more than 1e-03 in {name}"):
        replay.require_agreement("they", right | {name: right[name] + error}, right)


def test_a_timing_waits_for_the_device_before_and_after(stand_in, counts):
    waits = []
    machine.timed(lambda: waits.append(counts["waits"]), stand_in)
    assert (waits, counts["waits"]) == ([1], 2)


def test_devices_that_disagree_are_not_timed(cupy, cli, monkeypatch):
    backward = Seq2Seq.backward

    def one_percent_off(model, cache):
        grads = backward(model, cache)
        grads.flat *= 1 if array_module(grads.flat) is np else 1.01
        return grads

    monkeypatch.setattr(Seq2Seq, "backward", one_percent_off)
    result = cli("bench", *SMALL)
    assert (result.status, result.out) == (1, "")
    assert "the CPU and the GPU differ" in result.err


def test_two_machines_are_compared_in_one_table(cli, saved, tmp_path):
    (tmp_path / "laptop.json").write_text(json.dumps(saved), "utf-16")  # as PowerShell does
    for row in saved["results"]:
        row["tokens_per_second"] *= 3 if (row["hidden"], row["batch_size"]) == (4, 3) else 0.5
    (tmp_path / "server.json").write_text(json.dumps(saved))
    table = cli("bench", "--compare", "laptop.json", "server.json").out
    assert (table.count("3.00x"), table.count("0.50x")) == (5, 3)
    assert (
        "server cpu trains at 0.50 to 3.00 times the speed of laptop cpu.\n"
        "  hidden 2, length 4, by batch size: slower at 1, 3.\n"
        "  hidden 4, length 4, by batch size: slower at 1; faster at 3. "
        "The crossover is between 1 and 3.\nms is"
    ) in table


@pytest.fixture
def compare(cli, tmp_path):
    """Compare made-up steps, given as (milliseconds, spread) at each batch size or hidden size."""

    def write(name, size, timings):
        result = json.loads((HERE / "released.json").read_text())
        (step,) = (row for row in result["results"] if row["work"] == "train_step")
        result["results"] = [
            step
            | {size: value, "seconds": ms / 1e3, "tokens_per_second": 1e3 / ms}
            | {"quartile_seconds": [ms * (1 - spread) / 1e3, ms * (1 + spread) / 1e3]}
            for value, (ms, spread) in timings.items()
        ]
        (tmp_path / name).write_text(json.dumps(result))

    def compare(base, other, size="batch_size"):
        write("a.json", size, base)
        write("b.json", size, other)
        return cli("bench", "--compare", "a.json", "b.json").out

    return compare


@pytest.mark.parametrize(
    ("first", "second", "outcome", "mirrored"),
    [
        ((22.2, 0.17), (21.1, 0.14), "a tie", "a tie"),
        ((22.2, 0.01), (21.1, 0.01), "faster", "slower"),
        ((20, 0.4), (13, 0), "a tie", "a tie"),
        ((20, 0.3), (13, 0), "faster", "slower"),
        ((20, 0), (19.99, 0), "a tie", "a tie"),  # it would be shown as 1.00
        ((1000, 0.05), (1, 0.05), "faster", "slower"),
    ],
)
def test_a_difference_within_the_spreads_is_a_tie(compare, first, second, outcome, mirrored):
    for base, other, expected in [(first, second, outcome), (second, first, mirrored)]:
        table = compare({1: base}, {1: other})
        assert f"times the speed of a cpu. It is {expected} at every size" in table
        assert re.search(rf"\d\.\d\dx +{expected}\n", table)


@pytest.mark.parametrize(
    ("milliseconds", "sentences"),
    [
        (
            [20, 10.5, 9.5, 5],
            "slower at 2; a tie at 4, 8; faster at 16. The crossover is between 2 and 16.",
        ),
        ([5, 5, 20, 20], "faster at 2, 4; slower at 8, 16. The crossover is between 4 and 8."),
        ([10.5, 9.5, 5, 5], "a tie at 2, 4; faster at 8, 16."),
        ([20, 20, 20, 9.5], "slower at 2, 4, 8; a tie at 16."),
        ([5, 10, 5, 5], "faster at 2; a tie at 4; faster at 8, 16."),
    ],
)
def test_the_crossover_lies_between_a_clear_loss_and_a_clear_win(compare, milliseconds, sentences):
    base = dict.fromkeys([16, 2, 4, 8], (10, 0.1))
    other = {size: (ms, 0.1) for size, ms in zip(sorted(base), milliseconds, strict=True)}
    assert f"  hidden 8, length 16, by batch size: {sentences}\n" in compare(base, other)
    assert f"  batch size 1, length 16, by hidden: {sentences}\n" in compare(base, other, "hidden")


def test_a_released_file_is_compared_with_a_new_one_of_the_same_size_and_model(cli, tmp_path):
    def compared(*options):
        same = "--hidden 8 --batch-size 1 --length 16 --vocabulary 4000 --seconds 0 --device cpu"
        (tmp_path / "new.json").write_text(cli("bench", *same.split(), *options, "--json").out)
        return cli("bench", "--compare", HERE / "released.json", "new.json").out

    old = json.loads((HERE / "released.json").read_text())
    assert "times the speed of released cpu. It is" in compared()
    new = json.loads((tmp_path / "new.json").read_text())
    assert old["model"].items() <= new["model"].items()
    for before, now in zip(old["results"], new["results"], strict=True):
        assert before.keys() <= now.keys()
        flops = [(row["gflops"] or 0) * row["seconds"] for row in (before, now)]
        assert (before["work"], flops[0]) == (now["work"], pytest.approx(flops[1]))
    assert "model: layers 2, vocabulary 4000\nreleased cpu: " in compared("--layers", 1)
    assert "have no size in common" in compared("--length", 3)


@pytest.mark.parametrize("field", ["seconds", "tokens_per_second", "peak_bytes", "hidden"])
@pytest.mark.parametrize("value", [None, "many"])
def test_a_damaged_file_is_named(cli, tmp_path, field, value):
    result = json.loads((HERE / "released.json").read_text())
    result["results"][0][field] = value
    (tmp_path / "a.json").write_text(json.dumps(result))
    assert "a.json is not the output of" in cli("bench", "--compare", "a.json").err


def test_a_pinned_blas_kernel_is_pointed_out(cli, saved, tmp_path):
    saved["devices"]["cpu"]["pinned_kernel"] = "Nehalem"
    (tmp_path / "saved").write_text(json.dumps(saved))
    assert "OPENBLAS_CORETYPE=Nehalem pins" in cli("bench", "--compare", "saved").out


PLOTS = [
    ("--hidden 2 4 --batch-size 3 --length 3 4 5", "length", ["hidden 2", "hidden 4"]),
    ("--hidden 2 4 --batch-size 1 3", "batch size", ["hidden 2", "hidden 4"]),
    ("--hidden 2 4 --batch-size 3", "hidden", ["batch size 3"]),
]


@pytest.mark.parametrize(("sizes", "x", "lines"), sampled(PLOTS, PLOTS[:1]))
def test_the_plot_runs_along_the_size_with_the_most_values(cli, tmp_path, sizes, x, lines):
    pytest.importorskip("matplotlib", reason="matplotlib is not installed: no tests of --plot")
    assert cli("bench", *sizes.split(), "--device", "cpu", "--plot", "sweep.svg").status == 0
    picture = (tmp_path / "sweep.svg").read_text()
    assert f"<!-- {x} -->" in picture
    assert all(f", {line}" in picture for line in lines)


@pytest.fixture
def small_default_sweep(monkeypatch):
    monkeypatch.setattr(bench, "SWEEP", {"hidden": [2], "batch_size": [1], "length": [4]})
    monkeypatch.setitem(bench.PLAIN_TRAINING, "layers", 1)
    monkeypatch.setattr(machine, "FEWEST_REPEATS", 1)
    monkeypatch.setattr(suite, "GPU_HIDDEN", 64)
    monkeypatch.setattr(suite, "GPU_BATCH_SIZE", 3)


def sizes(rows, device):
    steps = (row for row in rows if (row["device"], row["work"]) == (device, "train_step"))
    return [(row["hidden"], row["batch_size"]) for row in steps]


def test_a_gpu_goes_on_to_larger_sizes_and_the_cpu_says_which_it_leaves_out(
    cupy, cli, small_default_sweep, tmp_path
):
    printed = cli("bench", "--json")
    result, everything = json.loads(printed.out), [(2, 1), (2, 3), (64, 1), (64, 3)]
    assert sizes(result["results"], "cuda") == sizes(result["replayed"], "cuda") == everything
    assert sizes(result["results"], "cpu") == [(2, 1), (2, 3)]
    assert f"cpu: no row for {LARGEST}: too slow" in printed.err

    for row in result["replayed"]:
        row["tokens_per_second"] *= 2 if row["batch_size"] == 3 else 0.5
    (tmp_path / "a.json").write_text(json.dumps(result))
    table = cli("bench", "--compare", "a.json").out
    assert "a cuda trains at 1.00 times the speed of a cpu. It is a tie at every" in table
    assert "a cuda replayed trains at 0.50 to 2.00 times the speed of a cpu.\n  hidden 2" in table

    del result["replayed"], result["left_out"]  # as the first release wrote it
    (tmp_path / "a.json").write_text(json.dumps(result))
    table = cli("bench", "--compare", "a.json").out
    assert "a cuda trains" in table
    assert "replayed" not in table


def test_the_larger_sizes_need_a_gpu_and_no_sizes_of_ones_own(cupy, cli, small_default_sweep):
    for options in (["--device", "cpu"], ["--hidden", 2]):
        rows = json.loads(cli("bench", "--json", *options).out)["results"]
        assert {(row["hidden"], row["batch_size"]) for row in rows} == {(2, 1)}


def test_a_larger_size_that_does_not_fit_the_card_is_named(
    cupy, cli, small_default_sweep, monkeypatch
):
    build = suite.Case.model

    def model(case, device):
        if (case.recipe.hidden, device) == (64, "cuda"):
            raise MemoryError
        return build(case, device)

    monkeypatch.setattr(suite.Case, "model", model)
    assert cli("bench").out.count(f"{LARGEST}: out of memory") == 2


def test_if_no_size_fits_the_error_names_the_options_to_lower(cli, monkeypatch):
    monkeypatch.setattr(suite.Case, "pairs", lambda case: np.empty(1 << 55))
    result = cli("bench", *SMALL, "--device", "cpu")
    assert (bool(result.status), result.out) == (True, "")
    assert "out of memory: lower --batch-size, --length" in result.err


def eager_product(a, b, out=None, add=False):
    return array_module(a).matmul(a, b, out=out)


@pytest.mark.filterwarnings("ignore:the step cannot be recorded")
@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [
        ("minis2s.layers.feedforward.matmul", eager_product, "the step cannot be recorded"),
        ("minis2s.training.replay.MAX_GRAPHS", 0, "a graph would need too much memory"),
    ],
)
def test_a_step_that_was_not_replayed_is_never_shown_as_replayed(
    cupy, cli, monkeypatch, name, value, reason
):
    monkeypatch.setattr(name, value)
    printed = cli("bench", "--hidden", 2, "--batch-size", 1, "--layers", 1, "--json")
    assert json.loads(printed.out)["replayed"] == []
    assert f"hidden 2, batch 1, length 4: NOT REPLAYED, since {reason}" in printed.err


@pytest.mark.parametrize("options", [[], ["--profile"]])
def test_each_row_gives_its_memory_back_to_the_card(stand_in, counts, cli, monkeypatch, options):
    held = []
    monkeypatch.setattr(machine, "UNCACHED_BYTES", 4000)
    monkeypatch.setattr(bench, "say", lambda message: held.append((message, stand_in.card.used)))
    assert cli("bench", "--hidden", 2, "--batch-size", 1, "--layers", 1, *options).status == 0
    assert not any(used for message, used in held if message.startswith("cuda replayed"))
    assert (stand_in.card.used, counts["replays"] > 0) == (0, True)
