"""On a GPU, find a step's gradients by replaying a recorded CUDA graph.

Python takes far longer to launch a step's kernels than a GPU takes to run them. A graph replays
them all with one call. To run the step launch by launch, as on a CPU, is to run it eagerly.

A graph repeats its launches on the same arrays. So all that differs between two batches must be
data in those arrays: the ids, the index arrays of the packing, the coins and the dropout masks.
"""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from minis2s.backend import Array, Recorder, free_memory, leaves, release_memory, to_device, to_host
from minis2s.backend.arrays import as_views, joined
from minis2s.backend.cublas import uses_tf32
from minis2s.errors import CheckFailedError, TrainingWarning, warn
from minis2s.model.batch import Batch, pack_batch
from minis2s.model.budget import bytes_needed
from minis2s.model.config import ModelConfig
from minis2s.model.noise import Noise, rows_without_spares
from minis2s.model.seq2seq import Seq2Seq
from minis2s.training.gradients import Gradients, Share
from minis2s.training.recipe import Recipe

MAX_GRAPHS = 64  # the presets need fewer than this on Multi30k
ROWS_PER_STEP = 50  # a time step's launches take about as long as the arithmetic of this many rows
MOST_WASTE = 0.3  # a shape may cost this share more than the batch that it holds

# How far two computations of a gradient may differ, relative to its norm. They add up their
# products in different orders, so each limit is well above the rounding of its precision.
TOLERANCES = {"float64": 1e-9, "float32": 1e-3, "tf32": 3e-2}
SMALL_TENSOR = 1e-3  # a smaller gradient is judged as if it had this share of the whole norm
# Rounding can flip an argmax between two near ties, and then the two steps cannot be compared.
MAX_FLIPS = 5
NO_MEMORY = "the GPU has too little free memory"


def results_on_host(loss: Array, grads: Mapping[str, Array]) -> dict[str, Array]:
    named = {"the loss": loss} | {f"the gradient of {name}": grads[name] for name in grads}
    return {name: to_host(result) for name, result in named.items()}


def require_agreement(
    what: str, found: dict[str, Array], expected: dict[str, Array]
) -> dict[str, float]:
    """Compare two `results_on_host`. Return the largest difference, and the limit that it kept."""
    dtype = expected["the loss"].dtype.name
    tolerance = TOLERANCES["tf32" if dtype == "float32" and uses_tf32() else dtype]
    norms = {name: float(np.linalg.norm(result)) for name, result in expected.items()}
    # A loss near zero, like a sum of attention's gradients that nearly cancel, is mostly rounding.
    least = SMALL_TENSOR * math.hypot(*(norms[name] for name in norms if name != "the loss"))
    norms["the loss"] = max(1, norms["the loss"])
    largest = 0.0
    for name, result in expected.items():
        error, scale = float(np.linalg.norm(found[name] - result)), max(norms[name], least)
        if not error <= tolerance * scale:  # NaN fails too
            raise CheckFailedError(f"{what} differ by more than {tolerance:.0e} in {name}")
        largest = max(largest, error and error / scale)
    return {"difference": largest, "tolerance": tolerance}


class Shape(NamedTuple):
    """The rows for the longest sentence of each side, for the second longest, and so on."""

    source: Array  # (B,)
    target: Array  # (B,)

    def roomier(self) -> "Shape":
        """Each sentence gets the room of a somewhat longer one, and one more row."""
        longer = np.arange(len(self.source)) * 3 // 4  # sentence 8 gets the room of sentence 6
        return Shape(self.source[longer] + 1, self.target[longer] + 1)

    def holds(self, other: "Shape") -> bool:
        if len(self.source) != len(other.source):
            return False
        return bool((self.source >= other.source).all() and (self.target >= other.target).all())

    def cost(self) -> int:
        """An estimate of a step's time, in rows."""
        return sum(int(room.sum()) + ROWS_PER_STEP * int(room[0]) for room in self)


class Inputs(NamedTuple):
    """All the integers of one step. They travel to the device in one buffer."""

    batch: Batch  # with spare rows
    mask_rows: tuple[Array, Array]  # the row of the dropout masks that each packed row uses
    free: Array  # (T,) the coins: 1 where a step is fed an argmax
    tokens: Array  # (1,) the loss is the mean over this many

    def masks(self, noise: Noise) -> Noise:
        """They were drawn for the real rows alone, so that a seed gives the CPU's masks."""
        return noise._replace(free_steps=()).select_rows(*self.mask_rows)


def pack_inputs(share: Share, shape: Shape, config: ModelConfig) -> Inputs:
    """This runs on the host."""
    batch = pack_batch(share.sources, share.targets, config, shape.source, shape.target)
    mask_rows = rows_without_spares(batch.source.packing), rows_without_spares(batch.packing)
    free = np.array([t in share.noise.free_steps for t in range(len(batch.packing.sizes))], int)
    return Inputs(batch, mask_rows, free, np.array([share.tokens]))


class Recording:
    """The forward and backward passes for one shape, and the arrays that they read and write."""

    def __init__(self, owner: "ReplayedGradients", shape: Shape, example: Share) -> None:
        self.xp, self.config, self.shape = owner.xp, owner.model.config, shape
        inputs = pack_inputs(example, shape, self.config)
        self.integers = self.xp.asarray(joined(inputs))
        self.inputs = as_views(inputs, self.integers)
        self.masks = owner.shared_arrays_like(self.inputs.masks(example.noise))
        self.loss: Array = self.xp.zeros((), self.config.dtype)
        self.fed = self.xp.zeros_like(self.inputs.batch.inputs)  # for the check
        self.launches = 0
        owner.recorder = owner.recorder or Recorder(self.xp)
        self.graph = owner.recorder.record(lambda: self._work(owner))

    def load(self, share: Share) -> None:
        """Queue the writes behind the graph that is running now. The host does not wait for it."""
        on_host = pack_inputs(share, self.shape, self.config)
        self.is_real = on_host.batch.packing.real == 1
        self.integers[...] = self.xp.asarray(joined(on_host))
        drawn = self.inputs.masks(share.noise)
        for kept, mask in zip(leaves(self.masks), leaves(drawn), strict=True):
            kept[...] = mask

    def launch(self) -> Array:
        self.graph.launch()
        self.launches += 1
        return self.loss

    def _work(self, gradients: Gradients) -> None:
        inputs, noise = self.inputs, self.masks
        if gradients.recipe.teacher_forcing < 1:
            noise = noise._replace(free_steps=inputs.free != 0)
        weight = (1 / inputs.tokens).astype(self.loss.dtype)
        loss, fed = gradients.forward_and_backward(inputs.batch, noise, weight)
        self.loss[...] = loss
        self.fed[...] = fed


class ReplayedGradients(Gradients):
    def __init__(self, model: Seq2Seq, recipe: Recipe) -> None:
        super().__init__(model, recipe)
        self.unchecked = {"first replay", "first reuse"}
        self.argmax_flips = 0
        self.was_short_of_memory = False
        self.recorder: Recorder | None = None
        self.recordings: list[Recording] = []  # the cheapest first
        self.loaded: tuple[Share, Recording] | None = None  # the batch in that graph's arrays
        self.mask_buffer: Array | None = None

    def prepare(self, share: Share) -> None:
        """Do all that a replay needs but its launch."""
        self.loaded = None
        if self.fallback:
            return
        try:
            if recording := self._recording_for(share):
                recording.load(share)
                self.loaded = share, recording
        except MemoryError:
            self._fall_back(NO_MEMORY)
        except Exception as error:  # if the model itself is at fault, the eager step raises it
            cause = str(error).strip().partition("\n")[0]
            self._fall_back(f"the step cannot be recorded ({type(error).__name__}: {cause})")
        if self.fallback:  # memory can run short in any line above
            self._drop_graphs()

    def compute(self, share: Share) -> Array:
        if self.loaded is None or self.loaded[0] is not share:
            return super().compute(share)
        recording = self.loaded[1]
        check = "first reuse" if recording.launches else "first replay"
        if check in self.unchecked:
            return self._checked(check, share, recording)
        self.replays += 1
        return recording.launch()

    @contextmanager
    def holding_memory(self) -> Iterator[None]:
        """CuPy's pool, when it runs short, cannot free the blocks that it has lent to graphs."""
        allocate = self.xp.cuda.get_allocator()

        def allocate_or_drop_graphs(size: int) -> Any:
            try:
                return allocate(size)
            except MemoryError:
                if self.recorder is None:
                    raise
            self._fall_back(NO_MEMORY)
            return allocate(size)

        try:
            with self.xp.cuda.using_allocator(allocate_or_drop_graphs):
                yield
        finally:
            self._drop_graphs()
            release_memory(self.xp)

    def shared_arrays_like(self, masks: Noise) -> Noise:
        """Only one graph runs at a time, so they can read their masks from the same buffer."""
        size = sum(mask.size for mask in leaves(masks))
        buffer = self.mask_buffer
        if buffer is None or buffer.size < size:  # the earlier graphs keep the smaller one
            buffer = self.mask_buffer = self.xp.empty(size, self.model.config.dtype)
        return as_views(masks, buffer)

    def _recording_for(self, share: Share) -> Recording | None:
        """The cheapest graph that holds the batch without much waste, or else a new one."""
        needed = Shape(np.sort(share.source_lengths)[::-1], np.sort(share.target_lengths)[::-1])
        cheapest = next((known for known in self.recordings if known.shape.holds(needed)), None)
        cost = cheapest.shape.cost() if cheapest else math.inf
        is_good = cost <= max((1 + MOST_WASTE) * needed.cost(), needed.roomier().cost())
        if is_good or len(self.recordings) >= MAX_GRAPHS:
            return cheapest

        # The graphs may take one half of the memory that was free. Eager work keeps the other.
        fits = bytes_needed(self.model.config, share.sources, share.targets) <= self.budget
        if fits and free_memory(self.xp) > self.budget:
            recording = Recording(self, needed.roomier(), share)
            self.recordings.append(recording)
            self.recordings.sort(key=lambda known: known.shape.cost())
            return recording
        if cheapest is None and not self.was_short_of_memory:
            self.was_short_of_memory = True
            advice = "so some steps are slower. A lower --batch-size would need less"
            warn(f"{NO_MEMORY} to record a CUDA graph for every batch, {advice}", TrainingWarning)
        return cheapest

    def _checked(self, check: str, share: Share, recording: Recording) -> Array:
        """Take the step both ways and compare. The result is always that of the plain loop."""
        self.grads.flat.fill(np.nan)  # a gradient that the graph does not write must not pass
        replayed = results_on_host(recording.launch(), self.grads)
        replayed_fed = to_host(recording.fed)[recording.is_real]

        # Only the built-in LSTM itself takes its twin, so a copy of the cell takes the plain loop.
        # If the check fails, the twin may be at fault, and the copies stay for the rest of the run.
        encoder, decoder = self.model.encoder.side, self.model.decoder.side
        cells = encoder.cell, decoder.cell
        encoder.cell, decoder.cell = (cell._replace() for cell in cells)
        batch = to_device(self.xp, pack_batch(share.sources, share.targets, self.model.config))
        loss, fed = self.forward_and_backward(batch, share.noise, 1 / share.tokens)

        if not np.array_equal(replayed_fed, to_host(fed)):
            self.argmax_flips += 1
            if self.argmax_flips > MAX_FLIPS or not len(share.noise.free_steps):
                self._fall_back(f"the {check} of a graph feeds the decoder other tokens")
        else:
            try:
                eager = results_on_host(loss, self.grads)
                require_agreement(f"a graph's {check} and the eager step", replayed, eager)
                self.unchecked.remove(check)
            except CheckFailedError as error:
                self._fall_back(str(error))
        if self.fallback in (None, NO_MEMORY):
            encoder.cell, decoder.cell = cells
        return loss

    def _fall_back(self, reason: str) -> None:
        self._drop_graphs()
        if self.fallback != reason:
            self.fallback = reason
            message = f"{reason}, so training goes on without CUDA graphs, which is slower"
            warn(message, TrainingWarning)

    def _drop_graphs(self) -> None:
        if self.recorder:
            self.recorder.close()
        self.recorder, self.recordings, self.loaded, self.mask_buffer = None, [], None, None
