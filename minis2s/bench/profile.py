"""Split one training step into its phases, by reading a clock around each call of a layer."""

import math
import re
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from minis2s import backend, layers
from minis2s.backend import Array, Recorder, device_module, matmul, to_host
from minis2s.bench import machine
from minis2s.bench.suite import Case, Plan, Result, TrainingStep, Work, begin
from minis2s.cells import BUILT_IN
from minis2s.model import noise
from minis2s.model.context import bridge_backward, bridge_forward, memory_backward, memory_forward
from minis2s.model.readout import readout_backward, readout_forward
from minis2s.model.seq2seq import Seq2Seq
from minis2s.training import optimizers

IDLE_CALLS = 100  # of a function that does nothing, to find what it costs to read the clock
PASSES = 3  # plain array code moves about this many times the fewest possible bytes
CLEAR_SHARE = 0.25  # calls that explain this much of a phase's time limit it, whatever they compute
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
    "bridge": [bridge_forward, bridge_backward],
    "attention": [memory_forward, memory_backward, readout_forward, readout_backward],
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
        except (MemoryError, RuntimeError, ValueError) as error:  # as from an unrecordable cell
            if name == "cpu":
                raise
            result["absent"][name] = f"the step cannot be timed as a graph ({error})"
        backend.release_memory(device_module(name))
    return result


def profile(case: Case, device: str, seconds: float, limits: Result) -> Result:
    model, xp = case.model(device), device_module(device)
    step = TrainingStep(case, model) if xp is np else step_without_the_host(case, model)
    step()  # the first step differs, since no step before it has drawn its noise
    timeline, costs = trace(step, case, model)

    def idle() -> None:
        for _ in range(IDLE_CALLS):
            backend.synchronize(np)  # which does nothing

    # These three take turns, so that a machine whose speed drifts affects them alike.
    jobs = (step, ()), (step, PART_OF), (idle, [backend.synchronize])
    if xp is np:
        watches: Any = [partial(on_the_host, perf_counter, *job) for job in jobs]
        calls = numpy_calls(case)
    else:
        recorder = Recorder(xp)
        watches, (_, calls, _) = zip(*(on_the_card(recorder, *job) for job in jobs), strict=True)
    wholes, rounds, readings = [], [], []

    def take_turns() -> None:
        whole, intervals, empty = (watch() for watch in watches)
        readings.append(np.median(empty[1:] + empty[:-1]) / 2)  # each interval holds one's cost
        wholes.append(whole - readings[-1])
        rounds.append(intervals - readings[-1])

    machine.repeated(take_turns, xp, seconds)
    # On a GPU, a reading is itself a node of the graph with next to nothing to do.
    limits["call_seconds"] = machine.call_seconds(seconds) if xp is np else float(min(readings))
    sums: dict[Phase, Array] = defaultdict(lambda: np.zeros(2))
    for phase, *time_and_calls in zip(timeline, _typical(rounds), calls, strict=True):
        sums[phase] += time_and_calls
    rows = [_row(phase, sums[phase], costs[phase], limits) for phase in sums]
    return {"seconds": _typical(wholes).item(), "repeats": len(wholes), "phases": rows}


def numpy_calls(case: Case) -> Array:
    """The calls between each two readings, from a model of its own and a clock that counts them."""
    with machine.counting():
        step = TrainingStep(case, case.model("cpu"))
        step()
        return on_the_host(lambda: machine.Counted.calls, step, PART_OF)


def _typical(rounds: list[Array]) -> Array:
    """The mean of the middle half of the rounds. Medians of the phases would not add up."""
    rounds, quarter = sorted(rounds, key=np.sum), len(rounds) // 4
    mean: Array = np.mean(rounds[quarter : len(rounds) - quarter], axis=0)
    return mean


def _row(phase: Phase, measured: Array, cost: Array, limits: Result) -> Result:
    """A phase needs the time of its arithmetic, that of its memory, and that of its calls."""
    (seconds, calls), (operations, size) = measured.clip(0).tolist(), cost.tolist()
    least = {
        "overhead": calls * limits["call_seconds"],
        "arithmetic": operations / limits["matmul_gflops"] / 1e9,
        "memory": size / limits["memory_gbps"] / 1e9,
    }
    limit: str | None = max(least, key=least.__getitem__)
    if limit == "overhead" and least["overhead"] < PASSES * least["memory"]:
        limit = "memory"
    if not size > 0:  # its work is not known, so only the calls can explain its time
        limit = "overhead" if least["overhead"] > CLEAR_SHARE * seconds else None
    share = least[limit] / seconds if limit and seconds else None
    counts = {"operations": operations, "bytes": size, "calls": calls}
    figures = {name: None if math.isnan(n) else round(n) for name, n in counts.items()}
    return {**phase._asdict(), "seconds": seconds, **figures, "limit": limit, "share": share}


def step_without_the_host(case: Case, model: Seq2Seq) -> Work:
    """All that a GPU computes in a step. Nothing here uploads or waits, so it can be recorded."""
    stepper, batch = TrainingStep(case, model).stepper, model.batch(*case.pairs())

    def step() -> None:
        masks = model.noise(batch, 0, teacher_forcing=1)
        stepper.gradients.forward_and_backward(batch, masks, 1 / case.tokens)
        optimizers.global_norm(stepper.gradients.grads)
        stepper.optimizer.step(stepper.gradients.grads, check_finite=False)

    return step


def trace(step: Work, case: Case, model: Seq2Seq) -> tuple[list[Phase], dict[Phase, Array]]:
    """Take one step. Return the phase between each two readings, and each one's cost."""
    names = {id(tensor): name for name, tensor in model.params.items()}
    running, timeline = [Phase("", "other")], [Phase("", "other")]
    costs: dict[Phase, Array] = defaultdict(lambda: np.zeros(2))  # operations, entries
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


def elementwise_work(case: Case, model: Seq2Seq) -> dict[tuple[str, str], tuple[float, float]]:
    """Each part's operations beside its products, and the fewest entries that it must move."""
    # exp and tanh count as one operation. NaN marks a cell or a score that is not known here.
    config, N, H = model.config, case.tokens, model.config.hidden
    embedded = N * (config.source_embedding + config.target_embedding)
    tables = config.source_vocab_size * config.source_embedding  # backward fills these with zeros
    tables += 0 if config.tie_weights else config.target_vocab_size * config.target_embedding
    units = N * H if config.cell in BUILT_IN else math.nan
    gates, states = units * len(model.cell.gates), units * len(model.cell.states)
    masked = embedded + N * H * (config.layers - 1) * (config.directions("encoder") + 1)
    masked += 0 if config.attention == "none" else N * config.features
    masked = masked if config.dropout else 0
    scores = N * case.length * {"dot": 1, "additive": H}.get(config.attention, math.nan)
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


def with_readings(read: Callable[..., None], work: Work, functions: Any) -> None:
    with machine.watching(functions, before=read, after=read):
        read()
        work()
        read()


def on_the_host(clock: Callable[[], float], work: Work, functions: Any) -> Array:
    """Do the work, and return the clock's advance between each two readings."""
    readings: list[float] = []
    with_readings(lambda *_: readings.append(clock()), work, functions)
    return np.diff(readings)


def on_the_card(recorder: Recorder, work: Work, functions: Any) -> tuple[Work, Array]:
    """A function like `on_the_host`, and the number of nodes between each two readings."""
    # The work and the readings are one graph, so Python delays neither.
    kernel = recorder.xp.RawKernel(READ_CLOCK, "read_clock")
    readings = recorder.xp.zeros((len(on_the_host(perf_counter, work, functions)) + 1, 1), np.int64)
    places = iter(readings)
    graph = recorder.record(
        lambda: with_readings(lambda *_: kernel((1,), (1,), (next(places),)), work, functions)
    )

    def intervals() -> Array:
        graph.launch()
        nanoseconds = np.diff(to_host(readings)[:, 0])
        if not nanoseconds.any():
            raise RuntimeError("the card's clock stands still")
        return nanoseconds / 1e9

    nodes = graph.recorded.debug_dot_str().split('"[')[1:]  # in the order of recording
    return intervals, np.diff([k for k, node in enumerate(nodes) if "read_clock" in node]) - 1
