"""Choose the device for a loaded model, once its job's size is known, and move the model there."""

from dataclasses import replace

from minis2s.backend import Choice, choose_device, device_of, forward_flops
from minis2s.data.examples import Examples
from minis2s.model.seq2seq import copy_model
from minis2s.translation.translator import Translator


def choose_for_tokens(asked: str, translator: Translator, tokens: float) -> Choice:
    return choose_device(asked, forward_flops(translator.model.params.flat.size, tokens))


def choose_for_scoring(asked: str, translator: Translator, examples: Examples, beam: int) -> Choice:
    """Scoring is a search of `beam` passes, and then one pass for each of the two perplexities."""
    return choose_for_tokens(asked, translator, (beam + 2) * tokens_of_one_side(examples))


def tokens_of_one_side(examples: Examples) -> float:
    """The mean of both sides, since a side's tokens meet only that side's weights."""
    return sum(target + source for target, source in examples.lengths()) / 2


def moved(translator: Translator, device: str) -> Translator:
    """The translator itself if it is on this device, and otherwise a copy that is."""
    if device_of(translator.model.params.flat) == device:
        return translator
    return replace(translator, model=copy_model(translator.model, device))
