"""The pieces of work that are timed. Each runs the code that training runs, on random tokens."""

import sys
from collections.abc import Callable, Container, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from inspect import isclass, isfunction
from typing import Any, NamedTuple

import numpy as np

from minis2s.backend import Array, array_module, matmul
from minis2s.data.examples import Example, Examples
from minis2s.layers import cross_entropy_backward, cross_entropy_forward
from minis2s.model.config import ModelConfig
from minis2s.model.search import greedy_search
from minis2s.model.seq2seq import Seq2Seq
from minis2s.symbols import EOS, SPECIALS
from minis2s.training.recipe import Recipe
from minis2s.training.step import Stepper

Work = Callable[[], object]


class Case(NamedTuple):
    """One model, and one size of batch."""

    recipe: Recipe
    vocabularies: tuple[int, int]  # the sizes of the source's and the target's
    length: int  # the steps of the encoder, and of the decoder

    @property
    def config(self) -> ModelConfig:
        return self.recipe.model_config(*self.vocabularies)

    @property
    def size(self) -> dict[str, int]:
        """What a sweep can vary."""
        recipe = self.recipe
        return {"hidden": recipe.hidden, "batch_size": recipe.batch_size, "length": self.length}

    @property
    def tokens(self) -> int:
        """The number of tokens on each side."""
        return self.recipe.batch_size * self.length

    def with_options(self, **options: Any) -> "Case":
        return self._replace(recipe=self.recipe.with_options(options))

    def model(self, device: str) -> Seq2Seq:
        return Seq2Seq(self.config, device=device)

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
    return lambda: cross_entropy_backward(dlosses, cross_entropy_forward(logits, targets)[1])


class TrainingStep:
    """The step that `train` takes, which also packs the batch. Each call takes the same pairs."""

    def __init__(self, case: Case, model: Seq2Seq) -> None:
        examples = Examples()
        for source, target in zip(*case.pairs(), strict=True):
            examples.append(Example(source.tolist(), target.tolist()))
        self.stepper = Stepper(model, case.recipe, examples)
        self.batch = range(len(examples))

    def __call__(self) -> None:
        self.stepper.step(self.batch, upcoming=self.batch)


def decode(case: Case, model: Seq2Seq) -> Work:
    model.params["decoder.fc_out.bias"][EOS] = -1e4  # so every sentence takes all its steps
    sources = case.pairs()[0]
    return lambda: greedy_search(model, sources, [case.length] * len(sources))


def workloads(cell: str) -> dict[str, Callable[[Case, Seq2Seq], Work]]:
    return {
        f"{cell}_forward": encoder_forward,
        f"{cell}_bptt": encoder_bptt,
        "softmax": softmax,
        "train_step": TrainingStep,
        "decode": decode,
    }


@contextmanager
def watching(
    functions: Container[Any], before: Callable[..., None], after: Callable[[], None]
) -> Iterator[None]:
    """Call before(function, *arguments) and after() around each call of one of these functions.

    For a while, every name that the package has for such a function, in a module or in a class,
    means a wrapper around it.
    """

    def wrapped(function: Callable[..., Any]) -> Callable[..., Any]:
        def wrapper(*arguments: Any, **options: Any) -> Any:
            before(function, *arguments)
            result = function(*arguments, **options)
            after()
            return result

        return wrapper

    modules = [module for name, module in sys.modules.items() if name.startswith("minis2s.")]
    classes = {value for module in modules for value in vars(module).values() if isclass(value)}
    with ExitStack() as undo:
        for owner in [*modules, *classes]:
            for name, value in vars(owner).items():
                if isfunction(value) and value in functions:
                    setattr(owner, name, wrapped(value))
                    undo.callback(setattr, owner, name, value)
        yield


def product_cost(a: Array, b: Array) -> tuple[int, int]:
    """The operations of a @ b, and the bytes of its two operands and its result."""
    rows, columns = a.size // a.shape[-1], b.shape[-1] if b.ndim > 1 else 1
    return 2 * a.size * columns, (a.size + b.size + rows * columns) * a.itemsize


def gflop(work: str, case: Case) -> float:
    """The billions of operations in a workload's products. Each pair needs the same number."""
    one_pair = case.with_options(batch_size=1)
    return case.recipe.batch_size * _count_operations(work, one_pair) / 1e9


@cache
def _count_operations(work: str, case: Case) -> int:
    """Run the work once on the CPU, and count. So no formula can fall behind the model."""
    counts, run = [], workloads(case.recipe.cell)[work](case, case.model("cpu"))

    def count(_function: object, a: Array, b: Array, *_: object) -> None:
        if a.ndim > 1 and b.ndim > 1:  # a product with a vector only sums rows or columns
            counts.append(product_cost(a, b)[0])

    with watching([matmul], before=count, after=lambda: None):
        run()
    return sum(counts)
