"""Split one training step into its phases, and hold each against the limits of the device.

The layers hold no timing code. Their functions are wrapped from outside, and a clock is read
before and after each call. The time between two readings belongs to the phase that was running.

Shapes: N tokens on each side, H hidden units.
"""

import re
from collections import defaultdict
from collections.abc import Callable
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from minis2s import layers
from minis2s.backend import Array, Recorder, device_module, matmul, release_memory, to_host
from minis2s.bench import machine
from minis2s.bench.suite import Case, Plan, Result, TrainingStep, Work, begin
from minis2s.model import context, noise, readout
from minis2s.model.seq2seq import Seq2Seq
from minis2s.training import optimizers

IDLE_CALLS = 100  # of a function that does nothing, to find what it costs to read the clock
# A GPU has a clock of its own. This kernel reads it in its turn, between the step's kernels.
READ_CLOCK = """\
extern "C" __global__ void read_clock(unsigned long long* nanoseconds) {
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(*nanoseconds));
}
"""
PARTS: dict[str, list[Any]] = {  # and the functions that do each
    "embeddings": [layers.embedding_forward, layers.embedding_backward],
    "dropout": [noise.draw_masks, layers.dropout_forward, layers.dropout_backward],
    "per-step products": [],
    "large products": [],
    "cell": [layers.recurrent_forward, layers.recurrent_backward],  # all but the loop's products
    "bridge": [context.bridge_forward, context.bridge_backward],
    "attention": [
        context.memory_forward,
        context.memory_backward,
        readout.readout_forward,
        readout.readout_backward,
    ],
    "output layer": [layers.linear_forward, layers.linear_backward],  # unless in another part
    "loss": [layers.cross_entropy_forward, layers.cross_entropy_backward],
    "clipping": [optimizers.global_norm],
    "optimizer": [optimizers.Optimizer.step],
    "other": [matmul],  # a product belongs to the part that calls it
}
PART_OF = {function: part for part, functions in PARTS.items() for function in functions}


class Phase(NamedTuple):
    stage: str  # forward, backward or update
    part: str
    loop: str = ""  # which time loop, such as "encoder layer 0"


def run_profile(plan: Plan, device: str, announce: Callable[[str], None]) -> Result:
    case = plan.main_case()
    result: Result = begin(plan, device, announce) | {"size": case.size, "profiles": {}}
    for name, limits in result["devices"].items():
        announce(f"{name}: memory, and then the phases")
        limits["memory_gbps"] = machine.memory_gbps(name, case.recipe.dtype, plan.seconds)
        try:
            result["profiles"][name] = profile(case, name, plan.seconds, limits)
        except (MemoryError, RuntimeError) as error:  # such as a cell that cannot be recorded
            if name == "cpu":
                raise
            result["absent"][name] = f"the step cannot be timed as a graph ({error})"
        release_memory(device_module(name))
    return result


def profile(case: Case, device: str, seconds: float, limits: Result) -> Result:
    model, xp = case.model(device), device_module(device)
    step = TrainingStep(case, model) if xp is np else step_without_the_host(case, model)
    step()  # the first step differs, since no step before it has drawn its noise
    timeline, costs = trace(step, case, model)

    # These three take turns, so that a machine whose speed drifts affects them alike.
    recorder = None if xp is np else Recorder(xp)
    watches = [stopwatch(step, functions, recorder) for functions in ({}, PART_OF)]
    watches.append(stopwatch(_idle, [_nothing], recorder))
    wholes, rounds = [], []

    def take_turns() -> None:
        whole, intervals, idle = (watch() for watch in watches)
        reading = np.median(idle[1:] + idle[:-1]) / 2  # each interval holds the cost of one
        wholes.append(whole - reading)
        rounds.append(intervals - reading)

    machine.repeated(take_turns, xp, seconds)
    times: dict[Phase, float] = defaultdict(float)
    for phase, time in zip(timeline, _typical(rounds).tolist(), strict=True):
        times[phase] += time
    rows = [_row(phase, max(time, 0), costs[phase], limits) for phase, time in times.items()]
    return {"seconds": _typical(wholes).item(), "repeats": len(wholes), "phases": rows}


def _typical(rounds: list[Array]) -> Array:
    """The mean of the middle half of the rounds. Medians of the phases would not add up."""
    rounds, quarter = sorted(rounds, key=np.sum), len(rounds) // 4
    mean: Array = np.mean(rounds[quarter : len(rounds) - quarter], axis=0)
    return mean


def _row(phase: Phase, seconds: float, cost: Array, limits: Result) -> Result:
    """The roofline model: a phase needs the time of its arithmetic or that of its memory."""
    operations, size = cost.tolist()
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


def trace(step: Work, case: Case, model: Seq2Seq) -> tuple[list[Phase], dict[Phase, Array]]:
    """Take one step. Return the phase between each two readings, and each one's cost."""
    names = {id(tensor): name for name, tensor in model.params.items()}
    running, timeline = [Phase("", "other")], [Phase("", "other")]
    costs: dict[Phase, Array] = defaultdict(lambda: np.zeros(2, np.int64))  # operations, entries
    one_step: list[tuple[int, int]] = []  # the shapes of h_prev and of dz in the running loop

    def enter(function: Any, *arguments: Any) -> None:
        caller, part = running[-1], PART_OF[function]
        stage = "backward" if function.__name__.endswith("backward") else "forward"
        phase = Phase("update" if part in ("clipping", "optimizer") else stage, part)
        if part == "cell":
            rows, W_hh = arguments[0], arguments[3].hh.weight
            one_step[:] = [(len(rows) // case.length, size) for size in W_hh.shape]
            loop = re.sub(r"\..*_l", " layer ", names[id(W_hh)])  # from encoder.rnn.weight_hh_l0
            phase = phase._replace(loop=loop.replace("_", " "))
        elif caller.part == "cell":
            size = "per-step" if arguments[0].shape in one_step else "large"
            phase = caller._replace(part=f"{size} products")
        elif part == "other" or (part == "output layer" and caller.stage):
            phase = caller
        if part == "other":  # a @ b reads both, and writes the result
            a, b = arguments[:2]
            columns = b.shape[-1] if b.ndim > 1 else 1
            costs[phase] += 2 * a.size * columns, a.size + b.size + a.size // a.shape[-1] * columns
        running.append(phase)
        timeline.append(phase)

    def leave() -> None:
        running.pop()
        timeline.append(running[-1])

    with machine.watching(PART_OF, enter, leave):
        step()
    elementwise = elementwise_work(case, model)
    for phase in set(timeline):
        costs[phase] += elementwise.get((phase.stage, phase.part), 0)
        costs[phase][1] *= model.params.flat.itemsize  # from entries to bytes
    return timeline, costs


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
    masked = masked if config.dropout else 0
    scores = N * case.length * (H if config.attention == "additive" else 1)
    logits, weights = N * config.target_vocab_size, model.params.flat.size
    adam, sgd = (12 * weights, 7 * weights), (2 * weights, 3 * weights)  # Adam also has m and v
    return {
        ("forward", "embeddings"): (0, 2 * embedded),
        ("backward", "embeddings"): (embedded, 3 * embedded + tables),
        ("forward", "dropout"): (3 * masked, 3 * masked),  # x in; the mask and y out
        ("backward", "dropout"): (masked, 3 * masked),
        ("forward", "cell"): (3 * gates, 3 * gates + 2 * states),  # zx and zh in; the gates out
        ("backward", "cell"): (5 * gates, 2 * gates + 3 * states),  # the gates in; dz out
        ("forward", "attention"): (3 * scores, 2 * scores),
        ("backward", "attention"): (4 * scores, 2 * scores),
        ("forward", "loss"): (5 * logits, 2 * logits),
        ("backward", "loss"): (logits, 2 * logits),
        ("update", "clipping"): (2 * weights, weights),
        ("update", "optimizer"): adam if case.recipe.optimizer == "adam" else sgd,
    }


def stopwatch(work: Work, functions: Any, recorder: Recorder | None) -> Callable[[], Array]:
    """Each call of the result does the work, and returns the seconds between the readings."""

    def with_readings(read: Callable[..., None]) -> None:
        with machine.watching(functions, before=read, after=read):
            read()
            work()
            read()

    def on_the_host() -> Array:
        readings: list[float] = []
        with_readings(lambda *_: readings.append(perf_counter()))
        return np.diff(readings)

    if recorder is None:
        return on_the_host

    # On a GPU, the work and the readings are one graph, so Python delays neither.
    kernel = recorder.xp.RawKernel(READ_CLOCK, "read_clock")
    readings = recorder.xp.zeros((len(on_the_host()) + 1, 1), np.int64)
    places = iter(readings)
    graph = recorder.record(lambda: with_readings(lambda *_: kernel((1,), (1,), (next(places),))))

    def on_the_card() -> Array:
        graph.launch()
        nanoseconds = np.diff(to_host(readings)[:, 0])
        if not nanoseconds.any():
            raise RuntimeError("the card's clock stands still")
        return nanoseconds / 1e9

    return on_the_card


def _nothing(*_: object) -> None:
    pass


def _idle() -> None:
    for _ in range(IDLE_CALLS):
        _nothing(None, None)
