"""What `minis2s bench --profile` reports. The clocks count work, so no test depends on speed."""

import json
import sys
from collections import Counter

import numpy as np
import pytest

from minis2s import layers
from minis2s.backend import tuning
from minis2s.bench import machine, profile
from tests.cuda import host
from tests.devices import real_cupy

B, T, E, H, V = 3, 4, 5, 6, 12
SIZES = f"--batch-size {B} --length {T} --embedding {E} --hidden {H} --vocabulary {V} --seconds 0"
ATTENTION = "--attention additive --bidirectional --cell gru"
READING = 7  # what it costs to read either clock


@pytest.fixture(autouse=True)
def _small_limits(monkeypatch):
    monkeypatch.setattr(machine, "MATMUL_SIZES", {"cpu": 100, "cuda": 100})
    monkeypatch.setattr(machine, "UNCACHED_BYTES", 4000)
    monkeypatch.setattr(machine, "FEWEST_REPEATS", 1)


@pytest.fixture(autouse=True)
def _clocks(monkeypatch):
    """On the CPU, an operation of a product takes a second. On the stand-in, a kernel does."""
    now, multiply, launch = Counter(), tuning.cpu_matmul, host.launch

    def cpu_matmul(a, b, out=None):
        product = multiply(a, b, out)
        now["cpu"] += 2 * product.size * a.shape[-1]
        return product

    def perf_counter():
        now["cpu"] += READING
        return now["cpu"]

    def launch_kernel(source, name, blocks, threads, arguments):
        if name != "read_clock":
            now["cuda"] += 1
            return launch(source, name, blocks, threads, arguments)
        now["cuda"] += READING
        store = 'extern "C" __global__ void store(long long* to, long long n) { *to = n; }'
        return launch(store, "store", 1, 1, [*arguments, np.int64(now["cuda"] * 10**9).tobytes()])

    monkeypatch.setattr(tuning, "cpu_matmul", cpu_matmul)
    monkeypatch.setattr(profile, "perf_counter", perf_counter)
    monkeypatch.setattr(host, "launch", launch_kernel)


@pytest.fixture
def profiled(cli):
    def profiled(options="", device="cpu"):
        printed = cli(
            "bench", "--profile", "--json", *f"{SIZES} {options} --device {device}".split()
        )
        assert printed.status == 0, printed.err
        return json.loads(printed.out)

    return profiled


def phases(result, device="cpu"):
    rows = result["profiles"][device]["phases"]
    return {(row["stage"], row["loop"], row["part"]): row for row in rows}


# In the last two, a step has as many rows as dzᵀ, and there are as many tokens as hidden units.
@pytest.mark.parametrize(("B", "T"), [(B, T), (4 * H, T), (H // 3, 3)])
def test_each_product_is_timed_and_counted_in_its_own_phase(profiled, B, T):
    N, expected = B * T, {}
    for side in ("encoder", "decoder"):
        for layer, inputs in enumerate([E, H]):
            loop, hh, ih = f"{side} layer {layer}", 2 * N * 4 * H * H, 2 * N * 4 * H * inputs
            expected["forward", loop, "per-step products"] = hh
            expected["forward", loop, "large products"] = ih
            expected["backward", loop, "per-step products"] = hh
            expected["backward", loop, "large products"] = hh + 2 * ih + 2 * (2 * N * 4 * H)
    expected["forward", "", "output layer"] = 2 * N * H * V
    expected["backward", "", "output layer"] = 2 * (2 * N * H * V) + 2 * N * V

    found = phases(profiled(f"--batch-size {B} --length {T}"))
    assert {phase: row["seconds"] for phase, row in found.items() if row["seconds"]} == expected
    assert {phase: found[phase]["operations"] for phase in expected} == expected


@pytest.mark.parametrize("options", ["", ATTENTION, "--attention dot --cell rnn --layers 1"])
def test_the_phases_add_up_to_the_step_and_none_of_the_products_is_left_over(profiled, options):
    result = profiled(options)
    found = phases(result)
    assert sum(row["seconds"] for row in found.values()) == result["profiles"]["cpu"]["seconds"]
    assert found.pop(("", "", "other"))["seconds"] == 0
    assert all(row["bytes"] > 0 for row in found.values())
    for row in found.values():  # both layers add to the bridge's gradient, and each counts once
        assert row["part"] != "bridge" or row["operations"] == row["seconds"] > 0


def test_a_batch_that_is_taken_in_parts_has_the_same_products(profiled, monkeypatch):
    whole = phases(profiled())
    monkeypatch.setattr("minis2s.model.budget.CPU_BUDGET", 0)
    for phase, row in phases(profiled()).items():
        assert row["seconds"] == whole[phase]["seconds"]


def test_every_part_of_the_model_has_a_phase_in_each_direction(profiled):
    found = phases(profiled(ATTENTION + " --layers 1"))
    loops = ["encoder layer 0", "encoder layer 0 reverse", "decoder layer 0"]
    outside = ["embeddings", "dropout", "bridge", "attention", "output layer", "loss"]
    parts = [("", part) for part in outside]
    parts += [
        (loop, part) for loop in loops for part in ("per-step products", "cell", "large products")
    ]
    expected = {(stage, *part) for part in parts for stage in ("forward", "backward")}
    expected |= {("update", "", "clipping"), ("update", "", "optimizer"), ("", "", "other")}
    assert found.keys() == expected


@pytest.mark.parametrize(("gflops", "gbps", "limit"), [(1, 100, "arithmetic"), (100, 1, "memory")])
def test_the_share_is_against_the_tighter_limit(profiled, monkeypatch, gflops, gbps, limit):
    monkeypatch.setattr(machine, "matmul_gflops", lambda *_: gflops)
    monkeypatch.setattr(machine, "memory_gbps", lambda *_: gbps)
    row, N = phases(profiled())["forward", "", "output layer"], B * T
    assert row["bytes"] == 4 * (N * H + H * V + N * V)
    work = row["operations" if limit == "arithmetic" else "bytes"]
    assert (row["limit"], row["share"]) == (limit, pytest.approx(work / 1e9 / row["seconds"]))


def test_the_layers_are_left_as_they_were_even_after_an_error():
    plain = layers.linear_forward
    with pytest.raises(ZeroDivisionError):
        profile.stopwatch(lambda: 1 / (layers.linear_forward is plain), profile.PART_OF, None)()
    assert layers.linear_forward is plain


@pytest.mark.parametrize("options", ["--layers 1", ATTENTION + " --layers 1"])
def test_a_gpu_has_the_same_phases_and_operations(cupy, profiled, options):
    result = profiled(options, "cuda")
    cpu, gpu = (
        {k: row["operations"] for k, row in phases(result, on).items()} for on in ("cpu", "cuda")
    )
    assert gpu == cpu


def test_a_gpu_is_timed_by_its_own_clock_inside_a_graph(stand_in, counts, profiled):
    result = profiled("--layers 1", "cuda")
    found = phases(result, "cuda")
    assert counts["replays"] == 3  # the whole step, its phases, and the clock alone
    assert (
        found["update", "", "optimizer"]["seconds"] == found["forward", "", "loss"]["seconds"] == 1
    )
    assert sum(row["seconds"] for row in found.values()) == result["profiles"]["cuda"]["seconds"]


def test_a_step_that_cannot_be_recorded_gives_the_reason_and_the_cpus_profile(
    stand_in, cli, monkeypatch
):
    monkeypatch.setattr("minis2s.training.optimizers.global_norm", lambda g: float(g.flat[0]))
    table = cli("bench", "--profile", *SIZES.split()).out
    assert table.count("The phases add up") == 1
    assert "nothing was timed on cuda: the step cannot be timed as a graph" in table


def test_nvrtc_compiles_the_clock():
    nvrtc = real_cupy().cuda.nvrtc
    program = nvrtc.createProgram(profile.READ_CLOCK, "clock.cu", [], [])
    nvrtc.compileProgram(program, ["-arch=sm_90"])
    assert b"read_clock" in nvrtc.getCUBIN(program)


def test_the_table_and_the_picture_name_the_model_and_its_phases(cli, tmp_path, monkeypatch):
    pytest.importorskip("matplotlib", reason="matplotlib is not installed: no tests of --plot")
    monkeypatch.setitem(sys.modules, "cupy", None)
    table = cli("bench", "--profile", *SIZES.split(), "--plot", "profile.svg").out
    assert "size: hidden 6, batch 3, length 4" in table
    assert "decoder layer 1: per-step products" in table
    assert " ms (100%).\n\nnothing was timed on cuda: CuPy is not installed" in table
    picture = (tmp_path / "profile.svg").read_text()
    for text in ["backward, outside the loops", "large products", "operations for each byte"]:
        assert f"<!-- {text} -->" in picture


@pytest.mark.parametrize(
    ("options", "cause"),
    [("--hidden 4 8", "--hidden takes one value"), ("--compare a", "no option but --plot")],
)
def test_a_profile_is_of_one_step_on_this_machine(cli, options, cause):
    result = cli("bench", "--profile", *options.split())
    assert (result.status, result.out) == (2, "")
    assert cause in result.err
