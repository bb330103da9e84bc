"""Split one training step into its phases, and hold each against the limits of the device.

The layers hold no timing code. Their functions are wrapped from outside, and a clock is read
before and after each call. The time between two readings belongs to the phase that was running.

Shapes: N tokens on each side, H hidden units.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Container
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from minis2s import layers
from minis2s.backend import (
    Array,
    Recorder,
    array_module,
    device_module,
    matmul,
    release_memory,
    to_host,
)
from minis2s.bench import machine
from minis2s.bench.suite import Announce, Plan, Result, begin
from minis2s.bench.workloads import Case, TrainingStep, Work, product_cost, watching
from minis2s.model import context, noise, readout
from minis2s.model.seq2seq import Seq2Seq
from minis2s.training import optimizers

CELL, PER_STEP, LARGE = "cell", "per-step products", "large products"
IDLE_CALLS = 100  # of a function that does nothing, to find what it costs to read the clock
# A GPU has a clock of its own. This kernel reads it in its turn, between the step's kernels.
READ_CLOCK = """\
extern "C" __global__ void read_clock(unsigned long long* nanoseconds) {
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(*nanoseconds));
}
"""


class Phase(NamedTuple):
    stage: str  # forward, backward or update
    part: str
    loop: str = ""  # which time loop, such as "encoder layer 0"


OTHER = Phase("", "other")
PHASES: dict[Any, Phase | None] = {
    noise.draw_masks: Phase("forward", "dropout"),
    layers.embedding_forward: Phase("forward", "embeddings"),
    layers.dropout_forward: Phase("forward", "dropout"),
    layers.recurrent_forward: Phase("forward", CELL),  # all in the loop that is not a product
    context.bridge_forward: Phase("forward", "bridge"),
    context.memory_forward: Phase("forward", "attention"),
    readout.readout_forward: Phase("forward", "attention"),
    layers.linear_forward: Phase("forward", "output layer"),  # unless another phase calls it
    layers.cross_entropy_forward: Phase("forward", "loss"),
    layers.cross_entropy_backward: Phase("backward", "loss"),
    layers.linear_backward: Phase("backward", "output layer"),
    readout.readout_backward: Phase("backward", "attention"),
    context.memory_backward: Phase("backward", "attention"),
    context.bridge_backward: Phase("backward", "bridge"),
    layers.recurrent_backward: Phase("backward", CELL),
    layers.dropout_backward: Phase("backward", "dropout"),
    layers.embedding_backward: Phase("backward", "embeddings"),
    optimizers.global_norm: Phase("update", "clipping"),
    optimizers.Optimizer.step: Phase("update", "optimizer"),
    matmul: None,  # a product belongs to the phase that calls it
}
PRODUCTS = (matmul, layers.linear_forward, layers.linear_backward)


def run_profile(plan: Plan, device: str, announce: Announce) -> Result:
    case = plan.main_case()
    result = begin(plan, device, announce)
    result.update(size=case.size, profiles={})
    for name, limits in result["devices"].items():
        announce(f"{name}: memory, and then the phases")
        limits["memory_gbps"] = machine.memory_gbps(name, case.recipe.dtype, plan.seconds)
        try:
            result["profiles"][name] = profile(case, name, plan.seconds, limits)
        except (MemoryError, RuntimeError) as error:  # such as a cell that cannot be recorded
            if name == "cpu":
                raise
            result["absent"][name] = f"the step cannot be timed as a graph ({error})"
        if name == "cuda":
            release_memory(device_module(name))
    return result


def profile(case: Case, device: str, seconds: float, limits: Result) -> Result:
    model = case.model(device)
    step = TrainingStep(case, model) if device == "cpu" else step_without_the_host(case, model)
    stopwatch = host_stopwatch if device == "cpu" else CardStopwatch(device_module(device))
    trace = Trace(case, model)
    step()  # the first step differs, since no step before it has drawn its noise
    with watching(PHASES, trace.enter, trace.leave):
        step()

    # These three take turns, so that a machine whose speed drifts affects them alike.
    watches = [stopwatch(step, []), stopwatch(step, PHASES), stopwatch(_idle, [_nothing])]
    wholes, rounds = [], []

    def take_turns() -> None:
        whole, intervals, idle = (watch() for watch in watches)
        reading = np.median(idle[1:] + idle[:-1]) / 2  # each interval holds the cost of one
        wholes.append(whole - reading)
        rounds.append(intervals - reading)

    machine.repeated(take_turns, array_module(model.params.flat), seconds)

    times: dict[Phase, float] = defaultdict(float)
    for phase, time in zip(trace.timeline, _typical(rounds).tolist(), strict=True):
        times[phase] += time
    times[OTHER] = times.pop(OTHER)  # it goes last
    if not case.recipe.dropout:  # its functions were called, and had nothing to do
        times = {phase: time for phase, time in times.items() if phase.part != "dropout"}
    rows = [_row(phase, max(time, 0), *trace.cost(phase), limits) for phase, time in times.items()]
    return {"seconds": _typical(wholes).item(), "repeats": len(wholes), "phases": rows}


def _typical(rounds: list[Array]) -> Array:
    """The mean of the middle half of the rounds. Medians of the phases would not add up."""
    rounds, quarter = sorted(rounds, key=np.sum), len(rounds) // 4
    mean: Array = np.mean(rounds[quarter : len(rounds) - quarter], axis=0)
    return mean


def _row(phase: Phase, seconds: float, operations: int, size: int, limits: Result) -> Result:
    """The roofline model: a phase needs the time of its arithmetic or that of its memory."""
    least = {
        "arithmetic": operations / limits["matmul_gflops"] / 1e9,
        "memory": size / limits["memory_gbps"] / 1e9,
    }
    limit = max(least, key=least.__getitem__) if size else None
    share = least[limit] / seconds if limit and seconds else None
    figures = {"seconds": seconds, "operations": operations, "bytes": size}
    return {**phase._asdict(), **figures, "limit": limit, "share": share}


def step_without_the_host(case: Case, model: Seq2Seq) -> Work:
    """All that a GPU computes in a step. Nothing here uploads or waits, so it can be recorded."""
    recipe, batch, grads = case.recipe, model.batch(*case.pairs()), model.params.zeros_like()
    optimizer = optimizers.OPTIMIZERS[recipe.optimizer](model.params, recipe.lr)

    def step() -> None:
        masks = model.noise(batch, 0, teacher_forcing=1)
        _, cache = model.forward(batch, masks, label_smoothing=recipe.label_smoothing)
        model.backward(cache, grads)
        optimizers.global_norm(grads)
        optimizer.step(grads)

    return step


class Trace:
    """Follows one step, to learn the phase between each two readings, and each phase's work."""

    def __init__(self, case: Case, model: Seq2Seq) -> None:
        self.names = {id(tensor): name for name, tensor in model.params.items()}
        self.itemsize = model.params.flat.itemsize
        self.elementwise = elementwise_work(case, model)
        self.length = case.length
        self.shapes_of_one_step: list[tuple[int, int]] = []  # those of h_prev and of dz
        self.running, self.timeline = [OTHER], [OTHER]
        self.operations: Counter[Phase] = Counter()  # of the products
        self.bytes: Counter[Phase] = Counter()

    def enter(self, function: Any, *arguments: Any) -> None:
        caller, phase = self.running[-1], PHASES[function]
        if function in PRODUCTS and caller.part == CELL:
            is_one_step = arguments[0].shape in self.shapes_of_one_step
            phase = caller._replace(part=PER_STEP if is_one_step else LARGE)
        elif phase is None or (function in PRODUCTS and caller != OTHER):
            phase = caller
        elif phase.part == CELL:
            rows, W_hh = arguments[0], arguments[3].hh.weight
            self.shapes_of_one_step = [(len(rows) // self.length, size) for size in W_hh.shape]
            name = self.names[id(W_hh)]  # such as encoder.rnn.weight_hh_l0
            phase = phase._replace(loop=re.sub(r"\..*_l", " layer ", name).replace("_", " "))
        if PHASES[function] is None:  # matmul
            operations, size = product_cost(*arguments[:2])
            self.operations[phase] += operations
            self.bytes[phase] += size
        self.running.append(phase)
        self.timeline.append(phase)

    def leave(self) -> None:
        self.running.pop()
        self.timeline.append(self.running[-1])

    def cost(self, phase: Phase) -> tuple[int, int]:
        """The phase's operations and bytes."""
        operations, entries = self.elementwise.get((phase.stage, phase.part), (0, 0))
        return self.operations[phase] + operations, self.bytes[phase] + entries * self.itemsize


def elementwise_work(case: Case, model: Seq2Seq) -> dict[tuple[str, str], tuple[int, int]]:
    """What each part does beside its products: its operations, and the entries that it moves.

    The operations are rounded from the equations, with exp and tanh as one each. The entries are
    the fewest possible, as if each input were read once and each result were written once.
    """
    config, N, H = model.config, case.tokens, model.config.hidden
    embedded = N * (config.source_embedding + config.target_embedding)
    tables = config.source_vocab_size * config.source_embedding  # backward fills these with zeros
    tables += 0 if config.tie_weights else config.target_vocab_size * config.target_embedding
    gates, states = N * H * len(model.cell.gates), N * H * len(model.cell.states)
    masked = embedded + N * H * (config.layers - 1) * (config.directions("encoder") + 1)
    masked += 0 if config.attention == "none" else N * config.features
    scores = N * case.length * (H if config.attention == "additive" else 1)
    logits, weights = N * config.target_vocab_size, model.params.flat.size
    adam, sgd = (12 * weights, 7 * weights), (2 * weights, 3 * weights)  # Adam also has m and v
    return {
        ("forward", "embeddings"): (0, 2 * embedded),
        ("backward", "embeddings"): (embedded, 3 * embedded + tables),
        ("forward", "dropout"): (3 * masked, 3 * masked),  # x in; the mask and y out
        ("backward", "dropout"): (masked, 3 * masked),
        ("forward", CELL): (3 * gates, 3 * gates + 2 * states),  # zx and zh in; the gates out
        ("backward", CELL): (5 * gates, 2 * gates + 3 * states),  # the gates in; dz out
        ("forward", "attention"): (3 * scores, 2 * scores),
        ("backward", "attention"): (4 * scores, 2 * scores),
        ("forward", "loss"): (5 * logits, 2 * logits),
        ("backward", "loss"): (logits, 2 * logits),
        ("update", "clipping"): (2 * weights, weights),
        ("update", "optimizer"): adam if case.recipe.optimizer == "adam" else sgd,
    }


def with_readings(work: Work, functions: Container[Any], read: Callable[..., None]) -> None:
    """Read the clock at both ends of the work, and of each call of one of these functions."""
    with watching(functions, before=read, after=read):
        read()
        work()
        read()


def host_stopwatch(work: Work, functions: Container[Any]) -> Callable[[], Array]:
    """Each call of the result does the work, and returns the seconds between the readings."""

    def intervals() -> Array:
        readings: list[float] = []
        with_readings(work, functions, lambda *_: readings.append(perf_counter()))
        return np.diff(readings)

    return intervals


class CardStopwatch:
    """The same on a GPU. The work and the readings are one graph, so Python delays neither."""

    def __init__(self, cupy: Any) -> None:
        self.cupy, self.recorder = cupy, Recorder(cupy)
        self.kernel = cupy.RawKernel(READ_CLOCK, "read_clock")

    def __call__(self, work: Work, functions: Container[Any]) -> Callable[[], Array]:
        count = len(host_stopwatch(work, functions)()) + 1
        readings = self.cupy.zeros((count, 1), np.int64)
        places = iter(readings)

        def read(*_: object) -> None:
            self.kernel((1,), (1,), (next(places),))

        graph = self.recorder.record(partial(with_readings, work, functions, read))

        def intervals() -> Array:
            graph.launch()
            nanoseconds = to_host(readings)[:, 0]
            if nanoseconds[-1] <= nanoseconds[0]:
                raise RuntimeError("the card's clock stands still")
            return np.diff(nanoseconds) / 1e9

        return intervals


def _nothing(*_: object) -> None:
    pass


def _idle() -> None:
    for _ in range(IDLE_CALLS):
        _nothing(None, None)
