"""An LSTM encoder-decoder with backpropagation through time derived by hand."""

from minis2s import layers as layers
from minis2s.cells import register_cell as register_cell
from minis2s.errors import DivergedError as DivergedError
from minis2s.errors import InputError as InputError
from minis2s.errors import InputWarning as InputWarning
from minis2s.gradcheck.bptt import check_bptt as check_bptt
from minis2s.gradcheck.check import check_gradients as check_gradients
from minis2s.gradcheck.layer import check_cell as check_cell
from minis2s.gradcheck.layer import check_layer as check_layer
from minis2s.model.config import ModelConfig as ModelConfig
from minis2s.model.seq2seq import Seq2Seq as Seq2Seq
from minis2s.study.report import inspect as inspect
from minis2s.study.tape import record as record
from minis2s.study.trace import trace as trace
from minis2s.study.vanishing import vanishing as vanishing
from minis2s.training.optimizers import SGD as SGD
from minis2s.training.optimizers import Adam as Adam
from minis2s.training.optimizers import clip_factor as clip_factor
from minis2s.training.optimizers import global_norm as global_norm
from minis2s.training.run import train as train
from minis2s.translation.from_pytorch import from_pytorch as from_pytorch
from minis2s.translation.scores import evaluate as evaluate
from minis2s.translation.translator import Translator as Translator
from minis2s.translation.weight_files import load as load
from minis2s.translation.weight_files import save as save
from minis2s.version import __version__ as __version__

__all__ = ["layers", *[name for name, value in vars().items() if callable(value)]]
