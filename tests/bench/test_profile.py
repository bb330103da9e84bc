"""What `minis2s bench --profile` reports. The clocks count work, so no test depends on speed."""

import json
import re
import sys
from collections import Counter

import numpy as np
import pytest

from minis2s import layers
from minis2s.backend import tuning
from minis2s.bench import display, machine, profile
from minis2s.cells import CELLS
from tests.cuda import host
from tests.devices import real_cupy
from tests.helpers import sampled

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


@pytest.fixture
def set_limits(monkeypatch):
    def set_limits(gflops, gbps, call_seconds):
        monkeypatch.setattr(machine, "matmul_gflops", lambda *_: gflops)
        monkeypatch.setattr(machine, "memory_gbps", lambda *_: gbps)
        monkeypatch.setattr(machine, "call_seconds", lambda *_: call_seconds)

    return set_limits


@pytest.mark.parametrize(
    ("rates", "limit", "count"),
    [
        ((1, 100, 1e-9), "arithmetic", "operations"),
        ((100, 1, 1e-9), "memory", "bytes"),
        ((1e5, 1e5, 1e-9), "overhead", "calls"),
    ],
)
def test_the_share_is_against_the_tightest_limit(profiled, set_limits, rates, limit, count):
    set_limits(*rates)
    row, N = phases(profiled())["forward", "", "output layer"], B * T
    assert (row["bytes"], row["calls"]) == (4 * (N * H + H * V + N * V), 2)  # a product, and + b
    assert (row["limit"], row["share"]) == (limit, pytest.approx(row[count] / 1e9 / row["seconds"]))


@pytest.mark.parametrize(
    ("size", "limit"),
    [("--hidden 8 --batch-size 1", "overhead"), ("--hidden 128 --batch-size 96", "memory")],
)
def test_on_a_usual_cpu_calls_limit_only_a_small_cell(profiled, set_limits, size, limit):
    set_limits(gflops=100, gbps=35, call_seconds=5e-7)
    rows = phases(profiled(f"{size} --layers 1")).values()
    assert [row["limit"] for row in rows if row["part"] == "cell"] == [limit] * 4


def test_each_call_that_computes_or_copies_counts_once_and_a_view_is_free():
    with machine.counting():
        a, before = np.ones((4, 4)), machine.Counted.calls
        view = a.reshape(2, 8).T[1:].swapaxes(0, 1)
        assert machine.Counted.calls == before
        joined = np.concatenate([np.tanh(view), 1 - view])
        a[0] = joined.copy()[[0, 1]].sum()
    assert machine.Counted.calls - before == 7
    assert a[0].tolist() == pytest.approx([14 * np.tanh(1)] * 4)
    assert type(np.ones(1)) is type(np.asarray([1])) is np.ndarray


@pytest.fixture
def own_cell():
    """Register the RNN's cell as one's own, with so many more calls in its forward pass."""

    def register(more_calls):
        def forward(zx, zh, previous):
            for _ in range(more_calls):
                zx = zx * 1
            return layers.RNN.forward(zx, zh, previous)

        CELLS["own"] = layers.RNN._replace(forward=forward)
        return "--cell own --layers 1"

    return register


def test_a_cell_of_ones_own_has_its_calls_counted_but_no_operations(profiled, own_cell, cli):
    built_in, own = phases(profiled("--cell rnn --layers 1")), phases(profiled(own_cell(3)))
    for phase, row in own.items():
        stage, _, part = phase
        assert row["calls"] - built_in[phase]["calls"] == 3 * T * (
            (stage, part) == ("forward", "cell")
        )
        for count in ("operations", "bytes"):
            assert row[count] == (None if part == "cell" else built_in[phase][count])
    table = cli("bench", "--profile", *f"{SIZES} {own_cell(3)} --device cpu".split()).out
    assert len(re.findall(r": cell .* \d+ +- +- +-\n", table)) == 4


@pytest.mark.parametrize(("seconds", "limit"), [(150, "overhead"), (5000, None)])
def test_unknown_work_gets_a_limit_only_if_its_calls_explain_its_time(seconds, limit):
    limits = {"matmul_gflops": 1, "memory_gbps": 1, "call_seconds": 1}
    measured, unknown = np.array([seconds, 100]), np.full(2, np.nan)
    row = profile._row(profile.Phase("forward", "cell"), measured, unknown, limits)
    assert (row["limit"], row["share"]) == (limit, limit and 100 / seconds)


def test_the_profile_opens_with_the_shares_of_the_limits_and_the_places(profiled):
    result = profiled("--layers 1")
    for row in (found := phases(result)).values():
        row.update(seconds=0, calls=10)
    found["forward", "encoder layer 0", "cell"].update(seconds=0.004, limit="overhead")
    found["backward", "decoder layer 0", "large products"].update(seconds=0.002, limit="arithmetic")
    found["forward", "", "loss"].update(seconds=0.0025, limit="overhead")
    found["update", "", "optimizer"].update(seconds=0.001, limit="memory")
    found["", "", "other"].update(seconds=0.0005, limit=None)
    result["profiles"]["cpu"]["seconds"] = 0.01
    assert display.profile_table(result).splitlines()[4:8] == [
        f"A step takes 10.00 ms, and makes {10 * len(found)} calls.",
        "Its time by limit: overhead 65%, arithmetic 20%, memory 10%, unknown 5%.",
        "Its time by place: the time loops 60%, the output layer and its loss 25%, "
        "the update 10%, all else 5%.",
        f"To be faster, it needs {display.ADVICE['overhead']}.",
    ]


def test_the_layers_are_left_as_they_were_even_after_an_error():
    plain = layers.linear_forward
    with pytest.raises(ZeroDivisionError):
        profile.on_the_host(int, lambda: 1 / (layers.linear_forward is plain), profile.PART_OF)
    assert layers.linear_forward is plain


@pytest.mark.parametrize("options", sampled(["", ATTENTION], [ATTENTION]))
def test_a_gpu_has_the_same_phases_and_operations(cupy, profiled, options):
    result = profiled(f"{options} --layers 1", "cuda")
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
    assert result["devices"]["cuda"]["call_seconds"] == READING
    assert found["update", "", "optimizer"]["calls"] == 1
    assert found["forward", "encoder layer 0", "per-step products"]["calls"] == T


def test_a_step_that_cannot_be_recorded_gives_the_reason_and_the_cpus_profile(
    stand_in, cli, monkeypatch
):
    monkeypatch.setattr("minis2s.training.optimizers.global_norm", lambda g: float(g.flat[0]))
    table = cli("bench", "--profile", *SIZES.split()).out
    assert table.count("They add up") == 1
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
    assert "100% of the step, which is timed apart.\n\nnothing was timed on cuda: CuPy is" in table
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
