"""The contestants of the race in train_step.py. Each trains on a list of batches."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from typing import NamedTuple

import torch

from benchmarks import rivals
from minis2s.backend import device_of
from minis2s.data.examples import sorted_batches
from minis2s.training.step import Stepper

OURS, EAGER = "minis2s", "minis2s, --no-graphs"
BFLOAT16, RECORDED = "PyTorch, dense, bfloat16", "PyTorch, dense, as a graph"
PRESETS_OWN = "preset's"  # the kind of batches that `minis2s train` takes


class Contestant(NamedTuple):
    name: str
    kind: str  # of its batches
    teacher_forcing: float
    batches: list[list[int]]
    train: Callable[[], object]  # on each of the batches once
    replayer: object = None  # our gradients, if each timed step must be a replay


def choose_batches(trainer, count):
    """`count` batches of each kind. The sorted and equal ones are spread over the lengths."""
    size, lengths = trainer.recipe.batch_size, trainer.training.lengths()
    groups = defaultdict(list)
    for index, key in enumerate(lengths):
        groups[key].append(index)
    equal = [
        group[start : start + size]
        for _, group in sorted(groups.items())
        for start in range(0, len(group) - size + 1, size)
    ]

    def spread(batches):
        return [batches[int((k + 0.5) / count * len(batches))] for k in range(count)]

    return {
        PRESETS_OWN: trainer.batches(epoch=1)[:count],
        "sorted": spread(sorted_batches(lengths, size)),
        "equal": spread(equal),
    }


def ours(trainer, kind, batches, teacher_forcing=1, graphs=True):
    """The step of `minis2s train`. It always starts from lists of ids."""
    recipe = replace(trainer.recipe, teacher_forcing=teacher_forcing, graphs=graphs)
    stepper = Stepper(trainer.model, recipe, trainer.training)

    def train():
        return [stepper.step(*pair).loss for pair in zip_longest(batches, batches[1:])]

    replayer = stepper.gradients if graphs and on_gpu(trainer) else None
    return Contestant(OURS if graphs else EAGER, kind, teacher_forcing, batches, train, replayer)


def on_gpu(trainer):
    return device_of(trainer.model.params.flat) == "cuda"


class TorchTraining:
    """A copy of the trainer's model in PyTorch, with its optimizer."""

    def __init__(self, trainer, method, device, fused=True, capturable=False):
        self.examples, self.clip = trainer.training, trainer.recipe.clip
        self.method, self.device, self.fused = method, device, fused
        self.model = rivals.TorchSeq2Seq.like(trainer.model).to(device)
        self.optimizer = torch.optim.Adam(
            self.model.parameters(), trainer.recipe.lr, fused=fused or None, capturable=capturable
        )

    def batch(self, indices):
        sources, targets = zip(*(self.examples[k] for k in indices), strict=True)
        return self.method.batch_on(self.device, sources, targets)

    def step(self, indices):
        """A step from lists of ids to a number, as a training script takes it."""
        return self.step_on(self.batch(indices)).item()

    def step_on(self, batch):
        """A step that neither uploads nor waits: the loss stays on the device."""
        model, optimizer = self.model, self.optimizer
        optimizer.zero_grad()
        loss = self.method.loss(model, *batch)
        loss.backward()
        norm = torch.nn.utils.get_total_norm([p.grad for p in model.parameters()])
        if self.fused:  # its kernel divides by `grad_scale`, so clipping needs no pass of its own
            optimizer.grad_scale = ((norm + 1e-6) / self.clip).clamp(min=1)
        else:
            torch.nn.utils.clip_grads_with_norm_(model.parameters(), self.clip, norm)
        optimizer.step()
        return loss.detach()

    def from_lists(self, batches):
        return lambda: [self.step(indices) for indices in batches]

    def from_tensors(self, batches):
        ready = [self.batch(indices) for indices in batches]
        return lambda: [self.step_on(batch) for batch in ready]


def with_options(method, **options):
    return method._replace(loss=partial(method.loss, **options))


def eager_field(trainer, count, device, also=(), kinds=None):
    """Ours and PyTorch's. `device` is PyTorch's. On a GPU its batches are there before the race."""
    batches, smoothing = choose_batches(trainer, count), trainer.recipe.label_smoothing
    dense = with_options(rivals.dense_loss, smoothing=smoothing)
    packed = with_options(rivals.packed_loss, smoothing=smoothing)

    def rival(name, method, kind):
        training = TorchTraining(trainer, method, device)
        feed = training.from_tensors if on_gpu(trainer) else training.from_lists
        return Contestant(name, kind, 1, batches[kind], feed(batches[kind]))

    field, own = [], batches[PRESETS_OWN]
    if trainer.recipe.teacher_forcing < 1:
        tutorial = TorchTraining(trainer, rivals.tutorial_loss, device, fused=False)
        field.append(ours(trainer, PRESETS_OWN, own, 0.5))
        field.append(
            Contestant("PyTorch, tutorial", PRESETS_OWN, 0.5, own, tutorial.from_lists(own))
        )
    for kind in kinds or batches:
        field.append(ours(trainer, kind, batches[kind]))
        if kind == PRESETS_OWN:
            field += [ours(trainer, kind, own, graphs=False)] if on_gpu(trainer) else []
            field.append(rival("PyTorch, packed", packed, kind))
        field.append(rival("PyTorch, dense", dense, kind))
    if "compile" in also:  # torch.compile leaves nn.LSTM alone, so it gets the rest
        compiled = with_options(dense, output_loss=torch.compile(rivals.output_loss, dynamic=True))
        field.append(rival("PyTorch, dense, compiled", compiled, "equal"))
    if "bfloat16" in also:
        halved = dense._replace(loss=torch.autocast(device, torch.bfloat16)(dense.loss))
        field.append(rival(BFLOAT16, halved, "equal"))
    return field


def recorded_field(trainer, count):
    """Both as CUDA graphs, on one batch again and again: PyTorch's graph can take no other."""
    batch = choose_batches(trainer, 1)["sorted"][0]  # of the median length
    dense = with_options(rivals.dense_loss, smoothing=trainer.recipe.label_smoothing)
    training = TorchTraining(trainer, dense, "cuda", capturable=True)
    graph = record(partial(training.step_on, training.batch(batch)))
    batches = [batch] * count
    theirs = Contestant(RECORDED, "one fixed", 1, batches, lambda: [graph() for _ in batches])
    return [ours(trainer, "one fixed", batches), theirs]


def record(step):
    """PyTorch's own recipe: warm up on a side stream, and then record the whole step."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()

    def replay(step=step):  # `step` keeps alive the weights and the batch that the graph reads
        graph.replay()

    return replay
