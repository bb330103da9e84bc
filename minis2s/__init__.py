"""An LSTM encoder-decoder with backpropagation through time derived by hand."""

from minis2s import early_interrupt as early_interrupt  # first, before any slow import
from minis2s import layers
from minis2s.cells import register_cell
from minis2s.errors import DivergedError, InputError, InputWarning
from minis2s.gradcheck.bptt import check_bptt
from minis2s.gradcheck.check import check_gradients
from minis2s.gradcheck.layer import check_cell, check_layer
from minis2s.model.config import ModelConfig
from minis2s.model.seq2seq import Seq2Seq
from minis2s.study.report import inspect
from minis2s.study.tape import record
from minis2s.study.trace import trace
from minis2s.study.vanishing import vanishing
from minis2s.training.optimizers import SGD, Adam, clip_factor, global_norm
from minis2s.training.run import train
from minis2s.translation.from_pytorch import from_pytorch
from minis2s.translation.scores import evaluate
from minis2s.translation.translator import Translator
from minis2s.translation.weight_files import load, save
from minis2s.version import __version__ as __version__

__all__ = [
    "SGD",
    "Adam",
    "DivergedError",
    "InputError",
    "InputWarning",
    "ModelConfig",
    "Seq2Seq",
    "Translator",
    "check_bptt",
    "check_cell",
    "check_gradients",
    "check_layer",
    "clip_factor",
    "evaluate",
    "from_pytorch",
    "global_norm",
    "inspect",
    "layers",
    "load",
    "record",
    "register_cell",
    "save",
    "trace",
    "train",
    "vanishing",
]
