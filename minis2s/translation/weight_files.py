"""Weight files: safetensors with PyTorch's tensor names, and JSON in the metadata."""

import base64
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any, overload

import numpy as np

from minis2s.atomic import replacing
from minis2s.backend import Array, array_module, device_of, resolve_device, to_host
from minis2s.backend.shapes import check_shapes
from minis2s.backend.trees import Tree, leaves_by_path
from minis2s.cells import BUILT_IN
from minis2s.data.corpus import TrainingFile
from minis2s.data.datasets import PathLike
from minis2s.data.examples import MAX_TOKENS
from minis2s.data.vocabulary import Vocabulary
from minis2s.errors import InputError, checked_path, if_out_of_memory, wrong_type
from minis2s.model.config import ModelConfig
from minis2s.model.seq2seq import Seq2Seq
from minis2s.model.weights import Layout
from minis2s.translation.translator import Translator

FORMAT_VERSION = "1"
BEST = "model.safetensors"
LAST = "last.safetensors"
OPTIMIZER_PREFIX = "optimizer."
PYTORCH_SIGNATURES = (b"PK\x03\x04", b"\x80\x02\x8a\x0a")  # torch.save writes a zip, or a pickle
CONVERT = "Convert PyTorch's weights with minis2s.from_pytorch, and save them with minis2s.save"


class LostFileError(InputError):
    """A weight file is missing or damaged, so writing a new one in its place loses nothing."""


def save(translator: Any, path: PathLike) -> None:
    """Write a Translator with all that translating needs, or only weights: those of a Seq2Seq, or
    arrays in dicts, lists and named tuples. A failed save leaves an old file whole.
    """
    if isinstance(translator, Translator):
        write_file(checked_path("path", path), translator, {})
    else:
        _write(checked_path("path", path), _by_name(translator), {"holds": "weights"})


@overload
def load(run: PathLike, device: str = "cpu") -> Translator: ...
@overload
def load(run: PathLike, *, into: Tree) -> Tree: ...
def load(run: PathLike, device: str = "cpu", *, into: Any = None) -> Any:
    """Load a run folder's best weights, or a `.safetensors` file, as a Translator.

    With `into`, fill those weights in place instead. If any does not fit, none is changed.
    """
    path, device = checked_path("run", run), resolve_device(device)
    path = path / BEST if path.is_dir() else path
    too_large = if_out_of_memory(f"the model in {path} is too large")
    with open_file(path, any_weights=into is not None) as file, too_large:
        return _read_translator(file, path, device) if into is None else _fill(into, file)


def as_translator(run: PathLike | Translator, device: str = "cpu") -> Translator:
    return run if isinstance(run, Translator) else load(run, device)


def write_file(path: Path, translator: Translator, moments: dict[str, Array], **more: Any) -> None:
    source, target = translator.source_vocab, translator.target_vocab
    config = {
        **asdict(translator.model.config),
        "source_tokenizer": source.tokenizer,
        "target_tokenizer": target.tokenizer,
        "lowercase": source.lowercase,
        "length_ratio": translator.length_ratio,
    }
    # These are saved only where they matter. A minis2s that does not know them then refuses the
    # file, where it would otherwise translate wrongly.
    if source.reverse:
        config["reverse_source"] = True
    if target.lowercase != source.lowercase:
        config["target_lowercase"] = target.lowercase
    values = {"config": config, "source_vocab": source.tokens, "target_vocab": target.tokens} | more
    if translator.training_file:
        values["training_file"] = translator.training_file._asdict()
    metadata = {key: json.dumps(value, ensure_ascii=False) for key, value in values.items()}
    for side, vocabulary in (("source", source), ("target", target)):
        if vocabulary.subwords:
            metadata[f"{side}_subwords"] = base64.b64encode(vocabulary.subwords).decode()
    _write(path, {**translator.model.params, **moments}, metadata)


def _write(path: Path, arrays: Mapping[str, Array], metadata: Mapping[str, str]) -> None:
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    # safetensors writes an array's memory as it lies, so a view such as W.T needs a copy.
    tensors = {name: np.asarray(to_host(array), order="C") for name, array in arrays.items()}
    with replacing(path) as staged:
        try:
            save_file(tensors, staged, {"format_version": FORMAT_VERSION, **metadata})
        except SafetensorError as error:
            raise OSError(error) from None


@contextmanager
def open_file(path: Path, any_weights: bool = False) -> Iterator[Any]:
    """A weight file of our format. Whatever turns out to be wrong with it becomes an InputError."""
    from safetensors import SafetensorError, safe_open

    if not path.is_file():
        raise LostFileError(f"{path} does not exist: expected a run folder or a .safetensors file")
    try:
        with path.open("rb") as stream:  # safetensors would call a forbidden file a missing one
            beginning = stream.read(4)
        with safe_open(path, framework="numpy") as file:
            metadata = {"format_version": FORMAT_VERSION} if any_weights else {}
            metadata |= file.metadata() or {}
            if "holds" in metadata and not any_weights:
                raise InputError("it holds only weights: call minis2s.load(path, into=weights)")
            if (version := metadata["format_version"]) != FORMAT_VERSION:
                raise InputError(f"it has format version {version}: upgrade minis2s to read it")
            yield file
    except KeyError as error:
        raise InputError(f"{path} is not a minis2s model: it lacks {error}. {CONVERT}") from None
    except SafetensorError as error:
        if beginning in PYTORCH_SIGNATURES:
            raise InputError(f"{path} is a PyTorch file or a zip archive. {CONVERT}") from None
        cause = f"it is truncated, damaged or not a safetensors file ({error})"
        raise LostFileError(f"cannot load {path}: {cause}") from None
    except (OSError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"cannot load {path}: {error}") from None


def _read_translator(file: Any, path: Path, device: str) -> Translator:
    metadata = file.metadata()
    settings = {**json.loads(metadata["config"])}
    length_ratio = settings.pop("length_ratio")
    if not 0 <= length_ratio <= MAX_TOKENS:
        raise InputError(f"its length_ratio is {length_ratio}")

    def vocabulary(side: str, lowercase: object, reverse: object = False) -> Vocabulary:
        tokens, tokenizer = json.loads(metadata[f"{side}_vocab"]), settings.pop(f"{side}_tokenizer")
        if len(tokens) != settings[f"{side}_vocab_size"]:
            raise InputError(f"its {side} vocabulary does not have the size in its config")
        subwords = base64.b64decode(metadata[f"{side}_subwords"] if tokenizer == "subword" else "")
        return Vocabulary(tokens, tokenizer, bool(lowercase), subwords, bool(reverse))

    source = vocabulary("source", settings.pop("lowercase"), settings.pop("reverse_source", False))
    target = vocabulary("target", settings.pop("target_lowercase", source.lowercase))
    config = ModelConfig(**ModelConfig.with_plain_switches(settings))
    shapes = _shapes(file)
    needed = Layout(config).shapes
    try:
        check_shapes(needed, shapes)  # first, since a damaged config could ask for a huge model
    except InputError as error:
        advice = f"Register the cell {config.cell!r} as it was when the model was saved"
        raise error if config.cell in BUILT_IN else InputError(f"{error}. {advice}") from None
    model = Seq2Seq(config, device=device)
    for name in shapes:
        model.params[name] = file.get_tensor(name)
    return Translator(model, source, target, length_ratio, _training_file(metadata, path))


def _training_file(metadata: Mapping[str, str], path: Path) -> TrainingFile | None:
    if "training_file" in metadata:
        return TrainingFile(**json.loads(metadata["training_file"]))
    if path.name in (BEST, LAST):  # an earlier run has it only in its record of the data
        with suppress(InputError), open_file(path.with_name(LAST)) as file:
            return TrainingFile.of_run(json.loads(file.metadata()["training"])["data"])
    return None


def _shapes(file: Any) -> dict[str, tuple[int, ...]]:
    """Of the weights. A run's checkpoint also holds its optimizer's moments."""
    names, is_a_run = file.keys(), "config" in (file.metadata() or {})
    names = [name for name in names if not (is_a_run and name.startswith(OPTIMIZER_PREFIX))]
    return {name: tuple(file.get_slice(name).get_shape()) for name in names}


def _by_name(weights: Any) -> dict[str, Array]:
    """An array's name is its path, as in `layers.0.hh.weight`."""
    weights = weights.model if isinstance(weights, Translator) else weights
    found = {}
    for path, array in leaves_by_path(getattr(weights, "params", weights)).items():
        name = ".".join(map(str, path)) or "weights"
        if not isinstance(array, array_module(array).ndarray) or array.dtype.kind not in "biuf":
            raise wrong_type(name, array, "an array of numbers, or a model")
        if name in found or name == "__metadata__":  # safetensors keeps that name for itself
            raise InputError(f"the name {name} would stand twice in the file: rename a key")
        found[name] = array
    if not found:
        raise InputError("the weights hold no arrays")
    return found


def _fill(weights: Any, file: Any) -> Any:
    arrays = _by_name(weights)
    check_shapes({name: array.shape for name, array in arrays.items()}, _shapes(file))
    values = {name: file.get_tensor(name) for name in arrays}  # all are read before any is changed
    for name, array in arrays.items():
        is_writeable = device_of(array) != "cpu" or array.flags.writeable
        if not is_writeable or not np.can_cast(values[name].dtype, array.dtype, "same_kind"):
            raise InputError(f"{name} is read-only, or cannot hold numbers of {values[name].dtype}")
    for name, array in arrays.items():
        array[...] = array_module(array).asarray(values[name])
    return weights
