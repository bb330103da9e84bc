"""Call the model as a PyTorch module: on ids padded to [length, batch], and without dropout.

Every array that these calls take or return has the batch as its second axis, but for one step's
tokens and logits. Each function is the `__call__` of an Encoder, a Decoder or a Seq2Seq.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from minis2s.backend import Array, array_module, require_ids, to_device
from minis2s.errors import InputError, Seed
from minis2s.layers.padding import whole_numbers
from minis2s.model.batch import pack_batch, pack_source, single_step
from minis2s.model.context import Context, Memory
from minis2s.model.feeding import feed_decoder
from minis2s.model.noise import NO_NOISE
from minis2s.symbols import PAD


def encode(encoder: Any, source: Any) -> tuple[Array, ...]:
    """Padded ids [length, batch] → (hidden, cell), each [layers, batch, hidden].

    Other cells have other states. Attention adds keys, values and a mask, [length, batch, ...].
    """
    xp = array_module(encoder.params.flat)
    context, _ = encoder.forward(to_device(xp, pack_source(_unpadded(source), encoder.config)))
    return _as_arrays(context)


def decode_step(decoder: Any, tokens: Any, *state: Array) -> tuple[Array, ...]:
    """(tokens [batch], *state) → (logits [batch, vocabulary], *state), for one step."""
    xp, ids = array_module(decoder.params.flat), whole_numbers("tokens", tokens, ("batch",))
    require_ids("target id", ids, decoder.config.target_vocab_size)
    context = _as_context(decoder, state, len(ids))
    packing = single_step(len(ids), 1, xp)
    logits, finals, _ = decoder.forward(xp.asarray(ids), packing, context, NO_NOISE)
    return logits, *_as_arrays(Context(finals, context.memory))


def decode_all(
    model: Any, source: Any, target: Any, teacher_forcing_ratio: float = 0.5, *, rng: Seed = None
) -> Array:
    """Padded sources and targets [length, batch] → logits [length, batch, vocabulary].

    Row t scores target[t]. Nothing predicts <sos>, so row 0 is zero. The decoder runs every column
    to the full length, so there are logits for a target's padding too.
    """
    xp, config = array_module(model.params.flat), model.config
    target = whole_numbers("target", target, ("length", "batch"))
    outputs: Array = xp.zeros((*target.shape, config.target_vocab_size), config.dtype)
    require_no_padding([], _trimmed(target))
    if len(target) > 1:
        batch = to_device(xp, pack_batch(_unpadded(source), list(target.T), config))
        noise = model.noise(batch, rng, teacher_forcing=teacher_forcing_ratio, dropout=False)
        context, _ = model.encoder.forward(batch.source)
        logits, _ = feed_decoder(model.decoder, batch, context, noise)
        outputs[1:] = logits.reshape(outputs[1:].shape)  # equal lengths pack without reordering
    return outputs


def _as_arrays(context: Context) -> tuple[Array, ...]:
    stack = array_module(context.state[0][0]).stack
    state = [stack(layers) for layers in zip(*context.state, strict=True)]
    return *state, *(part.swapaxes(0, 1) for part in context.memory or ())


def _as_context(decoder: Any, arrays: Sequence[Array], batch: int) -> Context:
    xp, config, states = array_module(decoder.params.flat), decoder.config, decoder.side.cell.states
    needed: dict[str, tuple[int, ...]]
    needed = dict.fromkeys(states, (config.layers, batch, config.hidden))
    if config.attention != "none":
        length = len(arrays[-1]) if arrays else 0
        needed["keys"] = (length, batch, config.hidden)
        needed["values"] = (length, batch, config.directions("encoder") * config.hidden)
        needed["mask"] = (length, batch)
    found = [tuple(part.shape) for part in arrays]
    if found != list(needed.values()):
        names, shapes = " and ".join(needed), list(needed.values())
        raise InputError(f"the decoder needs {names} of shapes {shapes}, not {found}")
    dtypes = [bool if part.ndim == 2 else config.dtype for part in arrays]  # the mask is 2-D
    arrays = list(map(xp.asarray, arrays, dtypes))
    state = [tuple(part[k] for part in arrays[: len(states)]) for k in range(config.layers)]
    memory = [part.swapaxes(0, 1) for part in arrays[len(states) :]]
    return Context(state, Memory(*memory) if memory else None)


def require_no_padding(sources: Sequence[Array], targets: Sequence[Array]) -> None:
    """The model would read a <pad> inside a sentence as if it were a word."""
    for side, sentences in (("source", sources), ("target", targets)):
        for index, sentence in enumerate(sentences):
            if PAD in sentence:
                rule = "A padded array has it only after <eos>, and model.batch takes none"
                raise InputError(f"{side} {index} of the batch has <pad> among its tokens. {rule}")


def _trimmed(padded: Array) -> list[Array]:
    """The columns of a [length, batch] array, each without the <pad>s at its end."""
    return [np.trim_zeros(column - PAD, "b") + PAD for column in padded.T]


def _unpadded(padded: Any) -> list[Array]:
    columns = _trimmed(whole_numbers("source", padded, ("length", "batch")))
    require_no_padding(columns, [])
    for index, column in enumerate(columns):
        if len(column) == 0:
            raise InputError(f"source {index} of the batch holds nothing but <pad>")
    return columns
