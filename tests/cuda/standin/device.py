"""The stand-in's streams and graphs. All work on the device goes through `submit`.

A GPU would let these mistakes pass in silence, and here they are errors: work on two streams that
no event puts in order, and a graph that uses memory which has been freed or is not its pool's.
"""

import weakref
from collections import Counter
from types import SimpleNamespace

import cupy as real
import numpy as np

from tests.cuda.standin import memory

counts = Counter()  # of "waits", "uploads", "launches" of kernels, "recordings" and "replays"

ILLEGAL_STATE, CAPTURE_UNSUPPORTED, CAPTURE_INVALIDATED = 401, 900, 901  # CUDA's error codes
state = SimpleNamespace(streams=memory.state.streams, recording=None, submitted=0, finished=0)
streams = weakref.WeakValueDictionary()  # by address


def poison(array):
    """Values that no result can come from unnoticed."""
    kind = array.dtype.kind
    array.fill(np.nan if kind == "f" else np.iinfo(array.dtype).max // 2 if kind in "iu" else 1)
    return array


def allocation_of(array):
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def current_stream():
    return state.streams[-1] if state.streams else Stream.null


def submit(work, stream=None):
    """Do the work now, or add it to the graph that this stream is recording."""
    stream = stream or current_stream()
    if state.recording and state.recording.stream is stream:
        return state.recording.steps.append(work)
    if state.recording:
        raise RuntimeError("this work is on another stream, so the graph would lack it")
    if max(stream.follows, state.finished) < state.submitted:
        raise RuntimeError("a race: no event puts this work after that of another stream")
    state.submitted += 1
    stream.follows = state.submitted
    return work()


def wait():
    if state.recording:
        state.recording.spoilt = True
        raise real.cuda.runtime.CUDARuntimeError(CAPTURE_UNSUPPORTED)
    counts["waits"] += 1
    submit(lambda: None)
    state.finished = state.submitted


def synchronize_device():
    state.finished = state.submitted
    wait()


def upload():
    refuse_while_recording("a transfer from the host")
    counts["uploads"] += 1


def refuse_while_recording(what):
    if state.recording:
        raise RuntimeError(f"{what} is not allowed during stream capture")


class Stream:
    def __init__(self, *, non_blocking=False):
        self.ptr = id(self)
        self.follows = 0  # all the work up to this number comes before the stream's next
        streams[self.ptr] = self

    def __enter__(self):
        state.streams.append(self)
        return self

    def __exit__(self, *_):
        state.streams.pop()

    def record(self):
        return SimpleNamespace(follows=self.follows)

    def wait_event(self, event):
        self.follows = max(self.follows, event.follows)

    def begin_capture(self):
        if self is Stream.null or state.recording:
            raise RuntimeError("cannot capture on the default stream, or twice at once")
        state.recording = Graph(self)

    def end_capture(self):
        graph, state.recording = state.recording, None
        if graph is None:
            raise real.cuda.runtime.CUDARuntimeError(ILLEGAL_STATE)
        if graph.spoilt:
            raise real.cuda.runtime.CUDARuntimeError(CAPTURE_INVALIDATED)
        counts["recordings"] += 1
        return graph


Stream.null = Stream()


class Graph:
    def __init__(self, stream):
        self.stream, self.steps, self.spoilt = stream, [], False
        self.kernels = {}  # their names, by their places among the steps
        self.own = {}  # the arrays that were made while recording
        self.borrowed = {}  # weak references to all the other memory that it uses

    def allocate(self, like):
        """Return the array, and its memory, which goes back to the pool when Python drops it."""
        array = poison(np.empty_like(like))
        self.own[id(array)] = array
        if chunk := memory.chunk_of(array):
            if chunk.is_shared_with_eager_work:
                raise RuntimeError("the graph's arrays are from the pool that eager work also uses")
            block = memory.state.card.live[chunk.address]
            self.borrowed[id(block)] = weakref.ref(block)
        return array, chunk

    def freeze(self, value):
        """The value as a graph holds it: an array is only an address, and is not kept alive."""
        if isinstance(value, tuple | list):
            return type(value)(map(self.freeze, value))
        if isinstance(value, dict):
            return {key: self.freeze(part) for key, part in value.items()}
        if not isinstance(value, np.ndarray) or id(allocation_of(value)) in self.own:
            return value
        reference = weakref.ref(allocation_of(value))
        self.borrowed[id(reference)] = reference
        return np.asarray(SimpleNamespace(__array_interface__=value.__array_interface__))

    def debug_dot_str(self):
        """As CUDA prints a graph. A node that is one of our kernels shows its name."""
        names = [self.kernels.get(k, "cupy") for k in range(len(self.steps))]
        nodes = [f'"node_{k}"[style="bold" label="{k}\n{name}\n"];' for k, name in enumerate(names)]
        edges = [f'"node_{k - 1}" -> "node_{k}" [headlabel=0];' for k in range(1, len(names))]
        return "\n".join(
            ['digraph dot {\nlabel="graph" graph[style="dashed"];', *nodes, *edges, "}"]
        )

    def launch(self, stream=None):
        if any(reference() is None for reference in self.borrowed.values()):
            raise RuntimeError("the graph uses memory that has been freed")
        submit(self._replay, stream)

    def _replay(self):
        counts["replays"] += 1
        try:
            with np.errstate(all="ignore"):
                for step in self.steps:
                    step()
        finally:
            for array in self.own.values():  # the next graph may use the same memory
                poison(array)
