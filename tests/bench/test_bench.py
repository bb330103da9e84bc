"""What `minis2s bench` reports. The clock is fake: no test depends on real speed."""

import itertools
import json
import sys

import numpy as np
import pytest

from minis2s.backend import array_module
from minis2s.bench import plan, suite, timing, workloads
from minis2s.layers import lstm

SMALL = ["--hidden", 2, 4, "--batch-size", 1, 3, "--seconds", 0]


@pytest.fixture(autouse=True)
def _fake_clock_and_small_work(monkeypatch):
    monkeypatch.setattr(timing, "perf_counter", itertools.count(0, 0.5).__next__)
    monkeypatch.setattr(suite, "MATMUL_SIZES", {"cpu": 100, "cuda": 100})
    monkeypatch.setattr(workloads, "VOCABULARY", 12)
    monkeypatch.setattr(workloads, "STEPS", 4)


@pytest.fixture
def saved(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    return json.loads(cli("bench", *SMALL, "--json").out)


def test_without_a_gpu_there_are_only_cpu_rows_and_the_reason(cli, saved):
    assert {row["device"] for row in saved["results"]} == {"cpu"}
    assert {row["work"] for row in saved["results"]} == set(workloads.WORKLOADS)
    assert "no cuda column: CuPy is not installed" in cli("bench", *SMALL).out
    assert cli("bench", "--device", "cuda").status == 2


def test_rates_follow_from_the_clock(saved):
    steps = [row for row in saved["results"] if row["work"] == "train_step"]
    assert sorted((row["hidden"], row["batch_size"]) for row in steps) == [
        *itertools.product([2, 4], [1, 3])
    ]
    assert saved["devices"]["cpu"]["matmul_gflops"] == 0.004
    for row in steps:
        assert (row["seconds"], row["repeats"]) == (0.5, 5)
        assert row["tokens_per_second"] == 8 * row["batch_size"]
        assert row["matmul_share"] == pytest.approx(row["gflops"] / 0.004)


@pytest.mark.parametrize("work", ["lstm_forward", "lstm_bptt", "train_step", "decode"])
def test_the_flops_claimed_are_those_of_the_products_that_run(monkeypatch, work):
    case, flops, matmul = workloads.Case(6, 3, "float32"), [], np.matmul
    workload = workloads.WORKLOADS[work](case, case.model("cpu"))

    def counting(a, b, out):
        flops.append(2 * a.size * b.shape[1] if a.ndim == 2 else 0)
        return matmul(a, b, out=out)

    monkeypatch.setattr(np, "matmul", counting)
    workload.run()
    assert sum(flops) == workload.flops


def test_peak_memory_counts_what_was_freed_again():
    kept, held, peak = timing.allocated(lambda: np.ones(10**6)[:1000].copy(), np)
    assert kept.nbytes <= held < 10**5
    assert 8 * 10**6 <= peak < 9 * 10**6


def test_both_devices_are_checked_and_then_timed(cupy, cli):
    result = json.loads(cli("bench", *SMALL, "--json").out)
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


def test_a_timing_waits_for_the_device_before_and_after(stand_in, counts):
    waits = []
    timing.timed(lambda: waits.append(counts["waits"]), stand_in)
    assert (waits, counts["waits"]) == ([1], 2)


def test_devices_that_disagree_are_not_timed(cupy, cli, monkeypatch):
    launch = lstm.BACKWARD.over_entries
    monkeypatch.setattr(
        lstm.BACKWARD, "over_entries", lambda count, dh, *rest: launch(count, 1.01 * dh, *rest)
    )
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
        "server cpu trains faster than laptop cpu: "
        "at hidden 2 not at the largest batch, at hidden 4 from batch 3." in table
    )


def test_a_pinned_blas_kernel_is_pointed_out(cli, saved, tmp_path):
    saved["devices"]["cpu"]["pinned_kernel"] = "Nehalem"
    (tmp_path / "saved").write_text(json.dumps(saved))
    assert "OPENBLAS_CORETYPE=Nehalem pins" in cli("bench", "--compare", "saved").out


def test_the_plot_has_a_panel_for_each_hidden_size(cli, tmp_path):
    pytest.importorskip("matplotlib", reason="matplotlib is not installed: no tests of --plot")
    assert cli("bench", *SMALL, "--device", "cpu", "--plot", "sweep.svg").status == 0
    assert all(f"hidden {size}" in (tmp_path / "sweep.svg").read_text() for size in (2, 4))


@pytest.fixture
def small_default_sweep(monkeypatch):
    monkeypatch.setattr(plan.Plan.__new__, "__defaults__", ((2,), (1,), "float32", 0, False))
    monkeypatch.setattr(plan, "GPU_HIDDEN", 48)
    monkeypatch.setattr(timing, "FEWEST_REPEATS", 1)
    monkeypatch.setattr(plan, "GPU_BATCH_SIZE", 3)


def sizes(rows, device):
    steps = (row for row in rows if (row["device"], row["work"]) == (device, "train_step"))
    return [(row["hidden"], row["batch_size"]) for row in steps]


def test_a_gpu_goes_on_to_larger_sizes_and_the_cpu_says_which_it_leaves_out(
    cupy, cli, small_default_sweep, tmp_path
):
    printed = cli("bench", "--json")
    result, everything = json.loads(printed.out), [(2, 1), (2, 3), (48, 1), (48, 3)]
    assert sizes(result["results"], "cuda") == sizes(result["replayed"], "cuda") == everything
    assert sizes(result["results"], "cpu") == [(2, 1), (2, 3)]
    assert "cpu: no row for hidden x batch 48 x 1, 48 x 3: too slow" in printed.err

    for row in result["replayed"]:
        row["tokens_per_second"] *= 2 if row["batch_size"] == 3 else 0.5
    (tmp_path / "a.json").write_text(json.dumps(result))
    table = cli("bench", "--compare", "a.json").out
    assert "a cuda trains faster than a cpu: at hidden 2 not at the largest batch." in table
    assert "a cuda replayed trains faster than a cpu: at hidden 2 from batch 3." in table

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
    build = workloads.Case.model

    def model(case, device):
        if case.hidden == 48:
            raise MemoryError
        return build(case, device)

    monkeypatch.setattr(workloads.Case, "model", model)
    assert cli("bench").out.count("48 x 1, 48 x 3: out of memory") == 2


def eager_product(a, b, out=None):
    return array_module(a).matmul(a, b, out=out)


@pytest.mark.filterwarnings("ignore:the step cannot be recorded")
@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [
        ("minis2s.layers.bptt.matmul", eager_product, "the step cannot be recorded"),
        ("minis2s.training.graphs.replay.MAX_GRAPHS", 0, "the batch needs too much memory"),
    ],
)
def test_a_step_that_was_not_replayed_is_never_shown_as_replayed(
    cupy, cli, monkeypatch, name, value, reason
):
    monkeypatch.setattr(name, value)
    printed = cli("bench", "--hidden", 2, "--batch-size", 1, "--seconds", 0, "--json")
    assert json.loads(printed.out)["replayed"] == []
    assert f"2 x 1: NOT REPLAYED, since {reason}" in printed.err
