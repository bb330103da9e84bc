"""Weight files: safetensors with PyTorch's tensor names, and JSON in the metadata."""

import base64
import json
import os
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from minis2s.backend import Array, resolve_device, to_host
from minis2s.data.datasets import PathLike
from minis2s.data.tokenizers import TOKENIZERS
from minis2s.data.vocabulary import Vocabulary
from minis2s.errors import InputError, require_one_of
from minis2s.model.config import ModelConfig
from minis2s.model.seq2seq import Seq2Seq
from minis2s.training.translator import Translator

FORMAT_VERSION = "1"
BEST = "model.safetensors"
LAST = "last.safetensors"
OPTIMIZER_PREFIX = "optimizer."


def save(
    path: Path,
    translator: Translator,
    optimizer_tensors: Mapping[str, Array] | None = None,
    training: Mapping[str, Any] | None = None,
) -> None:
    """Write beside `path` and rename, so that a failed save leaves the old file whole."""
    from safetensors import SafetensorError
    from safetensors.numpy import save_file

    source, target = translator.source_vocab, translator.target_vocab
    config = {
        **asdict(translator.model.config),
        "source_tokenizer": source.tokenizer,
        "target_tokenizer": target.tokenizer,
        "lowercase": source.lowercase,
        "length_ratio": translator.length_ratio,
    }
    described = {"config": config, "source_vocab": source.tokens, "target_vocab": target.tokens}
    if training is not None:
        described["training"] = training
    metadata = {key: json.dumps(value, ensure_ascii=False) for key, value in described.items()}
    for side, vocabulary in (("source", source), ("target", target)):
        if vocabulary.subwords:
            metadata[f"{side}_subwords"] = base64.b64encode(vocabulary.subwords).decode()
    tensors = {name: to_host(tensor) for name, tensor in translator.model.params.items()}
    for name, tensor in (optimizer_tensors or {}).items():
        tensors[OPTIMIZER_PREFIX + name] = to_host(tensor)

    partial = path.with_name(path.name + ".partial")
    try:
        partial.touch()
        usual_mode = partial.stat().st_mode  # safetensors would let only the owner read the file
        save_file(tensors, partial, {"format_version": FORMAT_VERSION, **metadata})
        partial.chmod(usual_mode)
        with partial.open("r+b") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    except SafetensorError as error:
        raise OSError(f"cannot write {path}: {error}") from None
    finally:
        partial.unlink(missing_ok=True)


def load(run: PathLike, device: str = "cpu") -> Translator:
    """Load a run folder's best weights, or a `.safetensors` file."""
    from safetensors import SafetensorError, safe_open

    device = resolve_device(device)
    path = Path(run) / BEST if Path(run).is_dir() else Path(run)
    if not path.is_file():
        raise InputError(f"{path} does not exist: expected a run folder or a .safetensors file")
    try:
        with safe_open(path, framework="numpy") as file:
            translator = _blank_translator(file.metadata() or {}, device)
            names = [name for name in file.keys() if not name.startswith(OPTIMIZER_PREFIX)]  # noqa: SIM118
            translator.model.params.load({name: file.get_tensor(name) for name in names})
    except KeyError as error:
        raise InputError(f"{path} is not a minis2s model: its metadata lacks {error}") from None
    except (SafetensorError, OSError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"cannot load {path}: {error}") from None
    return translator


def _blank_translator(metadata: Mapping[str, str], device: str) -> Translator:
    if (version := metadata["format_version"]) != FORMAT_VERSION:
        raise InputError(f"it has format version {version}; this minis2s reads {FORMAT_VERSION}")
    config = {**json.loads(metadata["config"])}
    lowercase, length_ratio = config.pop("lowercase"), config.pop("length_ratio")
    vocabularies = []
    for side in ("source", "target"):
        tokens, tokenizer = json.loads(metadata[f"{side}_vocab"]), config.pop(f"{side}_tokenizer")
        require_one_of("tokenizer", tokenizer, TOKENIZERS)
        if len(tokens) != config[f"{side}_vocab_size"]:
            raise InputError(f"its {side} vocabulary does not have the size in its config")
        subwords = base64.b64decode(metadata[f"{side}_subwords"] if tokenizer == "subword" else "")
        vocabularies.append(Vocabulary(tokens, tokenizer, lowercase, subwords))
    source, target = vocabularies
    return Translator(Seq2Seq(ModelConfig(**config), device=device), source, target, length_ratio)
