"""On a GPU, find a step's gradients by replaying a recorded graph.

Python takes far longer to launch a step's kernels than a GPU takes to run them. A graph replays
them all with one call. To run the step launch by launch, as on a CPU, is to run it eagerly.
"""

import math
import warnings
from typing import NamedTuple

import numpy as np

from minis2s.backend import Array, Recorder, to_device, to_host
from minis2s.backend.arrays import joined
from minis2s.backend.cublas import precision_of_products
from minis2s.errors import TrainingWarning
from minis2s.model.batch import pack_batch
from minis2s.model.budget import bytes_needed
from minis2s.model.noise import Noise
from minis2s.model.params import Parameters
from minis2s.model.seq2seq import Seq2Seq
from minis2s.training.gradients import Gradients, Share
from minis2s.training.graphs.recording import Inputs, Recording, pack_inputs
from minis2s.training.graphs.shapes import MOST_WASTE, Shape
from minis2s.training.recipe import Recipe

MAX_GRAPHS = 64  # the presets need fewer than this on Multi30k
MAX_GRAPH_BYTES = 4 << 30  # once the graphs hold this much, no more are recorded

# How far a replayed gradient may be from the eager one, relative to its norm. The two add up their
# products in different orders, so each limit is well above the rounding of its precision.
TOLERANCES = {"float64": 1e-9, "float32": 1e-3, "tf32": 3e-2}
SMALL_TENSOR = 1e-3  # a smaller gradient is judged as if it had this share of the whole norm
# Rounding can flip an argmax between two near ties, and then the two steps cannot be compared.
MAX_FLIPS = 5


class Slot:
    """A shape, and its graph once the first batch of that shape has come."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.cost = shape.cost()
        self.recording: Recording | None = None


class PackedShare(NamedTuple):
    """A share of a batch, packed on the host for the graph that will replay it."""

    share: Share
    slot: Slot
    inputs: Inputs
    integers: Array  # the inputs, end to end


class ReplayedGradients(Gradients):
    def __init__(self, model: Seq2Seq, recipe: Recipe) -> None:
        super().__init__(model, recipe)
        self.recorder: Recorder | None = None
        self.slots: list[Slot] = []  # the cheapest first
        self.unchecked = {"first replay", "first reuse"}
        self.argmax_flips = 0

    def prepare(self, share: Share) -> Share | PackedShare:
        slot = None if self.fallback else self._choose_slot(share)
        if slot is None:
            return share
        inputs = pack_inputs(share, slot.shape, self.model.config)
        return PackedShare(share, slot, inputs, joined(inputs))

    def compute(self, work: Share | PackedShare) -> Array:
        if isinstance(work, Share):
            return super().compute(work)
        noise = self.draw_noise(work.share)
        recording = self._recording(work, noise)
        if recording is None:
            return self.eagerly(work.share, noise)
        check = "first reuse" if recording.launches else "first replay"
        if check in self.unchecked:
            return self._checked(check, work, recording, noise)
        self.replays += 1
        return recording.launch(work.integers, noise)

    def _choose_slot(self, share: Share) -> Slot | None:
        """The cheapest shape that holds the batch without much waste, or else a new one."""
        if bytes_needed(self.model.config, share.sources, share.targets) > self.budget:
            return None  # the batch will be split into parts, which run eagerly
        needed = Shape.exact(share.source_lengths, share.target_lengths)
        cheapest = next((slot for slot in self.slots if slot.shape.holds(needed)), None)
        if cheapest is not None and cheapest.cost <= (1 + MOST_WASTE) * needed.cost():
            return cheapest
        roomier = Slot(needed.roomier())
        is_better = cheapest is None or roomier.cost < cheapest.cost
        if is_better and self._may_record_more():
            self.slots = sorted([*self.slots, roomier], key=lambda slot: slot.cost)
            return roomier
        return cheapest

    def _may_record_more(self) -> bool:
        held = self.recorder.pool_bytes if self.recorder else 0
        held += sum(slot.recording.nbytes for slot in self.slots if slot.recording)
        return len(self.slots) < MAX_GRAPHS and held < MAX_GRAPH_BYTES

    def _recording(self, work: PackedShare, noise: Noise) -> Recording | None:
        if work.slot.recording is None and not self.fallback:
            try:
                self.recorder = self.recorder or Recorder(self.xp)
                work.slot.recording = Recording(self, self.recorder, work.inputs, noise)
            except Exception as error:  # if the model itself is at fault, the eager step raises it
                cause = str(error).strip().partition("\n")[0]
                self._fall_back(f"the step cannot be recorded ({type(error).__name__}: {cause})")
        return None if self.fallback else work.slot.recording

    def _checked(self, check: str, work: PackedShare, recording: Recording, noise: Noise) -> Array:
        """Take the step both ways and compare. The result is always the eager one."""
        share = work.share
        self.grads.flat.fill(np.nan)  # a gradient that the graph does not write must not pass
        replayed_loss = float(recording.launch(work.integers, noise))
        replayed = self._grads_on_host()
        replayed_fed = to_host(recording.fed)[work.inputs.batch.packing.real == 1]

        batch = to_device(self.xp, pack_batch(share.sources, share.targets, self.model.config))
        loss, fed = self.forward_and_backward(batch, noise, 1 / share.tokens, self.grads)

        if not np.array_equal(replayed_fed, to_host(fed)):
            self.argmax_flips += 1
            if self.argmax_flips > MAX_FLIPS or not share.free_steps:
                self._fall_back(f"the {check} of a graph feeds the decoder other tokens")
        elif name := self._difference(replayed_loss, float(loss), replayed):
            self._fall_back(f"the {check} of a graph differs from the eager step in {name}")
        else:
            self.unchecked.remove(check)
        return loss

    def _difference(self, replayed_loss: float, loss: float, replayed: Parameters) -> str | None:
        """The name of the first result that differs. Each comparison fails on NaN."""
        eager = self._grads_on_host()
        tolerance = TOLERANCES[precision_of_products(self.model.config.dtype)]
        if not math.isclose(replayed_loss, loss, rel_tol=tolerance, abs_tol=tolerance):
            return "the loss"
        least = SMALL_TENSOR * float(np.linalg.norm(eager.flat))
        for name in eager:
            allowed = tolerance * max(least, float(np.linalg.norm(eager[name])))
            if not np.linalg.norm(replayed[name] - eager[name]) <= allowed:
                return f"the gradient of {name}"
        return None

    def _grads_on_host(self) -> Parameters:
        return Parameters(self.grads.layout, to_host(self.grads.flat))

    def _fall_back(self, reason: str) -> None:
        self.fallback, self.slots, self.recorder = reason, [], None
        message = f"{reason}, so training goes on without CUDA graphs, which is slower"
        warnings.warn(message, TrainingWarning, stacklevel=1)
