"""Time the code that training runs, on random tokens. The result is what `--json` prints."""

import platform
from collections.abc import Callable
from functools import cache, partial
from itertools import product
from statistics import median_high
from typing import Any, NamedTuple

import numpy as np

from minis2s import backend
from minis2s.backend import Array, array_module, device_module, matmul, to_host
from minis2s.bench import machine
from minis2s.bench.machine import allocated, repeated, timed, watching
from minis2s.data.examples import Examples
from minis2s.layers import cross_entropy_backward, cross_entropy_forward
from minis2s.model.search import greedy_search
from minis2s.model.seq2seq import Seq2Seq
from minis2s.symbols import EOS, SPECIALS
from minis2s.training.recipe import Recipe
from minis2s.training.replay import require_agreement, results_on_host
from minis2s.training.step import Stepper
from minis2s.version import __version__

REPLAYED = "cuda replayed"
GPU_HIDDEN, GPU_BATCH_SIZE = 2048, 512  # together, these fill a large card
# A row takes seven steps or more. So that the sizes meant for the GPU do not add minutes, the CPU
# takes only those whose products alone would need less than this many seconds a step.
LONGEST_CPU_STEP = 0.25
CHECKED_STEPS = 2  # the first steps with a graph are also taken without it, to check it

Result = dict[str, Any]
Work = Callable[[], object]


class LeftOutError(Exception):
    """There is no row for this size. The message says why."""


class Case(NamedTuple):
    recipe: Recipe
    vocabularies: tuple[int, int]  # the sizes of the source's and the target's
    length: int  # the steps of the encoder, and of the decoder

    @property
    def size(self) -> dict[str, int]:
        recipe = self.recipe
        return {"hidden": recipe.hidden, "batch_size": recipe.batch_size, "length": self.length}

    @property
    def tokens(self) -> int:
        """The number of tokens on each side."""
        return self.recipe.batch_size * self.length

    def with_options(self, **options: Any) -> "Case":
        return self._replace(recipe=self.recipe.with_options(options))

    def model(self, device: str) -> Seq2Seq:
        return Seq2Seq(self.recipe.model_config(*self.vocabularies), device=device)

    def pairs(self) -> tuple[list[Array], list[Array]]:
        rng, shape = np.random.default_rng(0), (self.recipe.batch_size, self.length)
        sources, targets = (rng.integers(len(SPECIALS), size, shape) for size in self.vocabularies)
        return list(sources[:, 2:]), list(targets[:, 1:])  # room for <sos> and <eos>


def encoder_forward(case: Case, model: Seq2Seq) -> Work:
    source = model.batch(*case.pairs()).source
    return lambda: model.encoder.forward(source)


def encoder_bptt(case: Case, model: Seq2Seq) -> Work:
    source, grads = model.batch(*case.pairs()).source, model.params.zeros_like()
    context, cache = model.encoder.forward(source)  # the context also serves as a dcontext
    return lambda: model.encoder.backward(context, cache, grads.tree.encoder)


def softmax(case: Case, model: Seq2Seq) -> Work:
    xp, config = array_module(model.params.flat), model.config
    targets, dlosses = model.batch(*case.pairs()).targets, xp.ones(case.tokens, config.dtype)
    # The gradient overwrites the logits, and so serves as the logits of the next call.
    logits = xp.zeros((case.tokens, config.target_vocab_size), config.dtype)
    forward = partial(cross_entropy_forward, logits, targets, reuse=True)
    return lambda: cross_entropy_backward(dlosses, forward()[1])


class TrainingStep:
    """The step that `train` takes, which also packs the batch. Each call takes the same pairs."""

    def __init__(self, case: Case, model: Seq2Seq) -> None:
        examples = Examples(zip(*case.pairs(), strict=True))
        self.stepper = Stepper(model, case.recipe, examples)
        self.batch = range(len(examples))

    def __call__(self) -> None:
        self.stepper.step(self.batch, upcoming=self.batch)


def decode(case: Case, model: Seq2Seq) -> Work:
    model.params["decoder.fc_out.bias"][EOS] = -1e4  # so every sentence takes all its steps
    sources = case.pairs()[0]
    return lambda: greedy_search(model, sources, [case.length] * len(sources))


def workloads(cell: str) -> dict[str, Callable[[Case, Seq2Seq], Work]]:
    of_the_encoder = {f"{cell}_forward": encoder_forward, f"{cell}_bptt": encoder_bptt}
    return {**of_the_encoder, "softmax": softmax, "train_step": TrainingStep, "decode": decode}


@cache
def gflop(work: str, case: Case) -> float:
    """The billions of operations in a workload's products, counted as one pair runs on the CPU."""
    one_pair = case.with_options(batch_size=1)
    counts, run = [], workloads(case.recipe.cell)[work](one_pair, one_pair.model("cpu"))

    def count(_function: object, a: Array, b: Array, *_: object) -> None:
        if a.ndim > 1 and b.ndim > 1:  # a product with a vector only sums rows or columns
            counts.append(2 * a.size * b.shape[-1])

    with watching([matmul], before=count, after=lambda: None):
        run()
    return case.recipe.batch_size * sum(counts) / 1e9


class Plan(NamedTuple):
    recipe: Recipe
    vocabularies: tuple[int, int]
    sizes: dict[str, list[int]]  # hidden, batch_size and length, each sorted
    seconds: float  # on each row, beyond its first five repeats
    half_embeddings: bool  # whether the embeddings are always half as wide as the hidden state
    fill_the_gpu: bool  # whether the sweep goes on to larger sizes, if there is a GPU

    def case(self, hidden: int, batch_size: int, length: int) -> Case:
        options = {"hidden": hidden, "batch_size": batch_size}
        if self.half_embeddings:
            options["embedding"] = max(1, hidden // 2)
        return Case(self.recipe.with_options(options), self.vocabularies, length)

    def main_case(self) -> Case:
        """The one size at which the parts of a step are timed."""
        hidden, batch_size, length = self.sizes.values()
        return self.case(median_high(hidden), max(batch_size), median_high(length))


def begin(plan: Plan, device: str, announce: Callable[[str], None]) -> Result:
    """Describe the model and the devices: the CPU, and the GPU too unless `device` is "cpu"."""
    backend.keep_freed_memory()
    recipe, lengths = plan.recipe, plan.sizes["length"]
    names = ["cell", "layers", "bidirectional", "attention", "tie_weights"]
    names += ["dropout", "label_smoothing", "optimizer"]
    model = {name: getattr(recipe, name) for name in names}
    model["steps"] = lengths[0] if len(lengths) == 1 else None
    widths = f"{recipe.source_embedding} and {recipe.target_embedding}"
    model["embeddings"] = "half of hidden" if plan.half_embeddings else widths
    model["source_vocabulary"], model["vocabulary"] = plan.vocabularies
    result: Result = {
        "minis2s": __version__,
        "python": platform.python_version(),
        "system": platform.platform(),
        "dtype": recipe.dtype,
        "model": model,
        "devices": {"cpu": machine.describe_cpu()},
        "absent": {},
        "agreement": None,
    }
    if backend.resolve_device(device) == "cuda":
        result["devices"]["cuda"] = machine.describe_gpu(device_module("cuda"))
        announce("checking that both devices compute the same")
        result["agreement"] = check_agreement(plan.main_case())
    else:
        reason = "left out by --device cpu" if device == "cpu" else backend.cuda_obstacle()
        result["absent"]["cuda"] = reason

    for name, description in result["devices"].items():
        announce(f"{name}: matmul")
        description["matmul_gflops"] = machine.matmul_gflops(name, recipe.dtype, plan.seconds)
    return result


def run_suite(plan: Plan, device: str, announce: Callable[[str], None]) -> Result:
    """The training step at every size, and the other workloads at one size."""
    cases = [plan.case(*size) for size in product(*plan.sizes.values())]  # this checks the sizes
    result: Result = begin(plan, device, announce) | {"results": [], "replayed": [], "left_out": []}
    has_gpu, main, larger = "cuda" in result["devices"], plan.main_case(), []
    if has_gpu and plan.fill_the_gpu:
        sizes = [(hidden, GPU_BATCH_SIZE) for hidden in plan.sizes["hidden"]]
        sizes += [(GPU_HIDDEN, main.recipe.batch_size), (GPU_HIDDEN, GPU_BATCH_SIZE)]
        larger = [plan.case(*size, main.length) for size in sizes]
    jobs = [(work, main) for work in workloads(plan.recipe.cell)]
    jobs += [("train_step", case) for case in cases + larger if case != main]

    for column, (work, case) in product(["cpu", "cuda", REPLAYED] if has_gpu else ["cpu"], jobs):
        if column == REPLAYED and work != "train_step":
            continue
        announce(f"{column}: {work}, {describe_size(case.size)}")
        device = "cpu" if column == "cpu" else "cuda"
        peak = result["devices"][device]["matmul_gflops"]
        try:
            if column == "cpu" and case in larger and gflop(work, case) / peak > LONGEST_CPU_STEP:
                raise LeftOutError("too slow for the default sweep; give your own sizes to time it")
            case = case.with_options(graphs=column == REPLAYED)
            row = measure(work, case, device, plan.seconds, peak)
            result["replayed" if column == REPLAYED else "results"].append(row)
        except (LeftOutError, MemoryError) as error:
            reason = "out of memory" if isinstance(error, MemoryError) else str(error)
            result["left_out"].append({"column": column, **case.size, "reason": reason})
        backend.release_memory(device_module(device))
    if not result["results"]:
        raise MemoryError("no size fits")
    return result


def describe_size(size: Result) -> str:
    return f"hidden {size['hidden']}, batch {size['batch_size']}, length {size['length']}"


def measure(work: str, case: Case, device: str, seconds: float, peak: float) -> Result:
    """One row. `peak` is the device's GFLOP/s on a large product."""
    xp, prepare = device_module(device), workloads(case.recipe.cell)[work]
    model, weights, _ = allocated(lambda: case.model(device), xp)
    run, held, _ = allocated(lambda: prepare(case, model), xp)
    warm_up = [timed(run, xp) for _ in range(CHECKED_STEPS if case.recipe.graphs else 1)]
    _, _, working = allocated(run, xp)  # this warms up once more
    times = repeated(run, xp, seconds)
    if case.recipe.graphs and isinstance(run, TrainingStep):
        replay: Any = run.stepper.gradients
        if replay.fallback or replay.replays <= len(times):  # so these are the times of eager steps
            reason = replay.fallback or "a graph would need too much memory"
            raise LeftOutError(f"NOT REPLAYED, since {reason}")
        working += replay.recorder.pool_bytes
    inputs = [to_host(model.params.flat), *map(np.stack, case.pairs())]
    transfer = 0.0 if xp is np else timed(lambda: [xp.asarray(part) for part in inputs], xp)
    low, median, high = np.quantile(times, [0.25, 0.5, 0.75]).tolist()
    gflops = gflop(work, case) / median or None
    return {
        "device": device,
        "work": work,
        **case.size,
        "tokens_per_second": case.tokens / median,
        "seconds": median,
        "quartile_seconds": [low, high],
        "repeats": len(times),
        "gflops": gflops,
        "matmul_share": gflops and gflops / peak,
        "peak_bytes": weights + held + working,
        "first_call_seconds": warm_up[0],
        "transfer_seconds": transfer,
    }


def check_agreement(case: Case) -> dict[str, float]:
    """Compare one loss and its gradients, with dropout. The first pass compiles the kernels."""

    def compute(device: str) -> Result:
        model = case.model(device)
        batch = model.batch(*case.pairs())
        loss, cache = model.forward(batch, model.noise(batch, 0, teacher_forcing=1))
        return results_on_host(loss.total, model.backward(cache))

    cupy = device_module("cuda")
    first, later = (timed(lambda: compute("cuda"), cupy) for _ in range(2))
    agreement = require_agreement("the CPU and the GPU", compute("cuda"), compute("cpu"))
    return agreement | {"compile_seconds": max(0.0, first - later)}
