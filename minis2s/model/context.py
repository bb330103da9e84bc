"""The context: everything about the source that the encoder passes to the decoder.

Shapes: B sentences, S source positions, L layers, H hidden units, M features of the encoder's
output (2H if it is bidirectional, otherwise H).
"""

from typing import NamedTuple

from minis2s.backend import Array
from minis2s.layers.cell import State


class Memory(NamedTuple):
    """What attention looks at. Its gradient is a Memory too: dkeys, dvalues and the same mask."""

    keys: Array  # (B, S, H)
    values: Array  # (B, S, M) the encoder's top layer at each token
    mask: Array  # (B, S) False on padding

    def select(self, sentences: Array | slice) -> "Memory":
        return Memory(*(part[sentences] for part in self))


class Context(NamedTuple):
    state: State  # the decoder's, each array (L, B, H)
    memory: Memory | None = None  # None without attention

    def select(self, sentences: Array) -> "Context":
        """Pick or reorder the sentences."""
        memory = None if self.memory is None else self.memory.select(sentences)
        return Context(select(self.state, sentences), memory)

    def flat(self) -> tuple[Array, ...]:
        """One tuple, for callers. Every array in it has the batch as its second axis."""
        return (*self.state, *(part.swapaxes(0, 1) for part in self.memory or ()))

    @classmethod
    def from_flat(cls, arrays: tuple[Array, ...], states: int) -> "Context":
        memory = [part.swapaxes(0, 1) for part in arrays[states:]]
        return cls(arrays[:states], Memory(*memory) if memory else None)


def select(state: State, sequences: Array) -> State:
    """Pick or reorder the sequences of a state."""
    return tuple(part.take(sequences, axis=1) for part in state)
