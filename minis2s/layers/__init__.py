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

from minis2s.backend import array_module as array_module
from minis2s.backend import matmul as matmul
from minis2s.backend import zeros_like as zeros_like
from minis2s.layers.attention import additive_backward as additive_backward
from minis2s.layers.attention import additive_forward as additive_forward
from minis2s.layers.attention import attention_backward as attention_backward
from minis2s.layers.attention import attention_forward as attention_forward
from minis2s.layers.attention import dot_backward as dot_backward
from minis2s.layers.attention import dot_forward as dot_forward
from minis2s.layers.cell import Cell as Cell
from minis2s.layers.cell import CellGradients as CellGradients
from minis2s.layers.cell import sigmoid as sigmoid
from minis2s.layers.cell import split_gates as split_gates
from minis2s.layers.door import recurrent_backward as recurrent_backward
from minis2s.layers.door import recurrent_forward as recurrent_forward
from minis2s.layers.feedforward import LinearWeights as LinearWeights
from minis2s.layers.feedforward import dropout_backward as dropout_backward
from minis2s.layers.feedforward import dropout_forward as dropout_forward
from minis2s.layers.feedforward import embedding_backward as embedding_backward
from minis2s.layers.feedforward import embedding_forward as embedding_forward
from minis2s.layers.feedforward import linear_backward as linear_backward
from minis2s.layers.feedforward import linear_forward as linear_forward
from minis2s.layers.gru import GRU as GRU
from minis2s.layers.gru import gru_backward as gru_backward
from minis2s.layers.gru import gru_forward as gru_forward
from minis2s.layers.loop_types import RecurrentWeights as RecurrentWeights
from minis2s.layers.lstm import LSTM as LSTM
from minis2s.layers.lstm import lstm_backward as lstm_backward
from minis2s.layers.lstm import lstm_forward as lstm_forward
from minis2s.layers.padding import pack as pack
from minis2s.layers.padding import unpack as unpack
from minis2s.layers.random import dropout_mask as dropout_mask
from minis2s.layers.random import embedding_weights as embedding_weights
from minis2s.layers.random import linear_weights as linear_weights
from minis2s.layers.random import recurrent_weights as recurrent_weights
from minis2s.layers.rnn import RNN as RNN
from minis2s.layers.rnn import rnn_backward as rnn_backward
from minis2s.layers.rnn import rnn_forward as rnn_forward
from minis2s.layers.softmax import cross_entropy_backward as cross_entropy_backward
from minis2s.layers.softmax import cross_entropy_forward as cross_entropy_forward
from minis2s.layers.softmax import softmax_backward as softmax_backward
from minis2s.layers.softmax import softmax_forward as softmax_forward

__all__ = [name for name, value in vars().items() if callable(value) or isinstance(value, Cell)]
