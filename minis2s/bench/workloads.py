"""The pieces of work that are timed. Each runs the code that training runs, on random tokens."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from minis2s.backend import Array, array_module
from minis2s.data.examples import Example, Examples
from minis2s.layers.softmax import cross_entropy_backward, cross_entropy_forward
from minis2s.model.config import ModelConfig
from minis2s.model.search import greedy_search
from minis2s.model.seq2seq import Seq2Seq
from minis2s.symbols import EOS, SPECIALS
from minis2s.training.optimizers import Adam
from minis2s.training.recipe import Recipe
from minis2s.training.step import Stepper, train_step

VOCABULARY = 4000
STEPS = 16  # of the encoder, and of the decoder
LAYERS = 2


class Case(NamedTuple):
    """A model like the classic one, with embeddings half as wide as its hidden state."""

    hidden: int
    batch_size: int
    dtype: str

    @property
    def tokens(self) -> int:
        return STEPS * self.batch_size

    @property
    def embedding(self) -> int:
        return max(1, self.hidden // 2)

    @property
    def stack_flops(self) -> int:
        """The operations in one side's forward products. The backward pass has twice as many."""
        inputs = self.embedding + (2 * LAYERS - 1) * self.hidden
        return 2 * self.tokens * 4 * self.hidden * inputs

    @property
    def forward_flops(self) -> int:
        return 2 * self.stack_flops + 2 * self.tokens * self.hidden * VOCABULARY

    @property
    def step_flops(self) -> int:
        return 3 * self.forward_flops

    def model(self, device: str) -> Seq2Seq:
        config = ModelConfig(
            source_vocab_size=VOCABULARY,
            target_vocab_size=VOCABULARY,
            source_embedding=self.embedding,
            target_embedding=self.embedding,
            hidden=self.hidden,
            layers=LAYERS,
            dtype=self.dtype,
        )
        return Seq2Seq(config, device=device)

    def pairs(self) -> tuple[list[Array], list[Array]]:
        rng = np.random.default_rng(0)
        sources, targets = rng.integers(len(SPECIALS), VOCABULARY, (2, self.batch_size, STEPS))
        return list(sources[:, 2:]), list(targets[:, 1:])  # room for <sos> and <eos>


class Workload(NamedTuple):
    run: Callable[[], object]
    flops: int | None  # of its matrix products, if it has any


def lstm_forward(case: Case, model: Seq2Seq) -> Workload:
    source = model.batch(*case.pairs()).source
    return Workload(lambda: model.encoder.forward(source), case.stack_flops)


def lstm_bptt(case: Case, model: Seq2Seq) -> Workload:
    source, grads = model.batch(*case.pairs()).source, model.params.zeros_like()
    context, cache = model.encoder.forward(source)  # the context also serves as a dcontext
    return Workload(
        lambda: model.encoder.backward(context, cache, grads.tree.encoder), 2 * case.stack_flops
    )


def softmax(case: Case, model: Seq2Seq) -> Workload:
    xp, targets = array_module(model.params.flat), model.batch(*case.pairs()).targets
    buffer = xp.zeros((case.tokens, VOCABULARY), case.dtype)  # each gradient is the next logits
    dlosses = xp.ones(case.tokens, case.dtype)
    return Workload(
        lambda: cross_entropy_backward(dlosses, cross_entropy_forward(buffer, targets)[1]), None
    )


def training_step(case: Case, model: Seq2Seq) -> Workload:
    batch, rng = model.batch(*case.pairs()), np.random.default_rng(0)
    optimizer, grads = Adam(model.params), model.params.zeros_like()

    def run() -> float:
        noise = model.noise(batch, rng, teacher_forcing=1)
        return train_step(model, optimizer, grads, batch, noise, clip=1)

    return Workload(run, case.step_flops)


def stepper_for(case: Case, model: Seq2Seq) -> Stepper:
    """The same step as `training_step`, on the case's pairs, in the way that `train` takes it."""
    examples = Examples()
    for source, target in zip(*case.pairs(), strict=True):
        examples.append(Example(source.tolist(), target.tolist()))
    return Stepper(model, Recipe(teacher_forcing=1, batch_size=case.batch_size), examples)


def decode(case: Case, model: Seq2Seq) -> Workload:
    model.params.tree.decoder.output.bias[EOS] = -1e4  # so every sentence takes all its steps
    sources, limits = case.pairs()[0], [STEPS] * case.batch_size
    return Workload(lambda: greedy_search(model, sources, limits), case.forward_flops)


WORKLOADS: dict[str, Callable[[Case, Seq2Seq], Workload]] = {
    "lstm_forward": lstm_forward,
    "lstm_bptt": lstm_bptt,
    "softmax": softmax,
    "train_step": training_step,
    "decode": decode,
}
