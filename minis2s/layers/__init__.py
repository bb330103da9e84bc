"""Stateless layers, each a forward function beside its hand-written backward function.

`forward` returns its result and a cache. `backward` takes the gradient of that result and the
cache, returns the gradient of the input, and writes those of any weights into `grads`.
`dx` is always ∂loss/∂x, and has the shape of x. xp is NumPy, or CuPy on a GPU.

You may change any array that you passed or got back, except the weights: a cache holds its own
copy, which `kept` makes. Where that costs time, `reuse=True` hands the array itself to the layer.

Shapes, here and in the model:

    B  sequences in a batch        E  width of a layer's input
    T  time steps                  H  width of the hidden state
    N  packed rows of a batch      G  gates of a cell (4 for the LSTM)
    n  rows of one time step       V  size of a vocabulary
    L  layers
"""

from minis2s.backend import array_module, matmul
from minis2s.backend.shapes import zeros_like
from minis2s.layers.attention import (
    additive_backward,
    additive_forward,
    attention_backward,
    attention_forward,
    dot_backward,
    dot_forward,
)
from minis2s.layers.cell import Cell, CellGradients, sigmoid, split_gates
from minis2s.layers.door import recurrent_backward, recurrent_forward
from minis2s.layers.feedforward import (
    LinearWeights,
    dropout_backward,
    dropout_forward,
    embedding_backward,
    embedding_forward,
    linear_backward,
    linear_forward,
)
from minis2s.layers.gru import GRU, gru_backward, gru_forward
from minis2s.layers.loop_types import RecurrentWeights
from minis2s.layers.lstm import LSTM, lstm_backward, lstm_forward
from minis2s.layers.padding import pack, unpack
from minis2s.layers.random import dropout_mask, embedding_weights, linear_weights, recurrent_weights
from minis2s.layers.rnn import RNN, rnn_backward, rnn_forward
from minis2s.layers.softmax import (
    cross_entropy_backward,
    cross_entropy_forward,
    softmax_backward,
    softmax_forward,
)

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "Cell",
    "CellGradients",
    "LinearWeights",
    "RecurrentWeights",
    "additive_backward",
    "additive_forward",
    "array_module",
    "attention_backward",
    "attention_forward",
    "cross_entropy_backward",
    "cross_entropy_forward",
    "dot_backward",
    "dot_forward",
    "dropout_backward",
    "dropout_forward",
    "dropout_mask",
    "embedding_backward",
    "embedding_forward",
    "embedding_weights",
    "gru_backward",
    "gru_forward",
    "linear_backward",
    "linear_forward",
    "linear_weights",
    "lstm_backward",
    "lstm_forward",
    "matmul",
    "pack",
    "recurrent_backward",
    "recurrent_forward",
    "recurrent_weights",
    "rnn_backward",
    "rnn_forward",
    "sigmoid",
    "softmax_backward",
    "softmax_forward",
    "split_gates",
    "unpack",
    "zeros_like",
]
