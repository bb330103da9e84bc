"""`inspect`: one page of HTML about one pair's backward pass. The files in page/ draw it."""

import base64
import html
import json
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

import numpy as np

from minis2s.backend import Array
from minis2s.data.datasets import PathLike
from minis2s.errors import InputError
from minis2s.study.replay import Replay
from minis2s.study.trace import SideTrace, Trace, encode_pair, traces
from minis2s.study.walk import equations, walk
from minis2s.symbols import EOS
from minis2s.training.run_folder import read_metrics
from minis2s.translation.translator import Translator
from minis2s.translation.weight_files import load

MAX_TOKENS = 100  # on each side; the finite differences take time as the square of this
UNITS_SHOWN = 512  # in a heat map
PREDICTIONS = 5


@dataclass(frozen=True, repr=False)
class Page:
    html: str

    def _repr_html_(self) -> str:
        frame = 'title="Backpropagation report" sandbox="allow-scripts" width="100%" height="800"'
        return f'<iframe {frame} style="border: 0" srcdoc="{html.escape(self.html)}"></iframe>'


def inspect(
    run: PathLike | Translator,
    source: str,
    target: str | None = None,
    *,
    unit: int | None = None,
    device: str = "cpu",
) -> Page:
    """The report of `minis2s inspect`. It shows inline in a notebook, and its text is `.html`."""
    translator = run if isinstance(run, Translator) else load(run, device)
    hidden = translator.model.config.hidden
    if unit is not None and not 0 <= unit < hidden:
        raise InputError(f"unit must be from 0 to {hidden - 1}, not {unit}")
    source_ids, target_ids = encode_pair(translator, source, target, MAX_TOKENS)

    data = _describe(Replay(translator, source_ids, target_ids), unit)
    data["source"] = source
    data["target"] = translator.target_vocab.decode(target_ids) if target is None else target
    data["ownTranslation"] = target is None
    data["curves"] = [] if isinstance(run, Translator) else read_metrics(Path(run))
    return Page(_render(data))


def _describe(replay: Replay, unit: int | None) -> dict[str, Any]:
    config, cell, steps = replay.model.config, replay.model.cell, len(replay.fed)
    whole = next(traces(replay, np.ones((1, steps))))
    return {
        "model": config.architecture(),
        "states": cell.states,
        "encoder": _side(whole.encoder, cell.gates),
        "decoder": _side(whole.decoder, cell.gates),
        "targets": whole.targets,
        "losses": whole.losses,
        "flow": [*map(_flow, traces(replay, np.eye(steps))), _flow(whole)],
        "equations": equations(config.cell, whole.decoder),
        "walk": walk(replay, whole, unit),
        "attention": whole.attention,
        "predictions": _predictions(replay, whole),
    }


def _flow(found: Trace) -> dict[str, dict[str, Array]]:
    """The length of the gradient that arrives at each state: all of dh, and dc from the next c."""
    return {
        name: {
            state: np.linalg.norm(side.gradients["h"] if state == "h" else carried, axis=2)
            for state, carried in side.carried.items()
        }
        for name, side in (("encoder", found.encoder), ("decoder", found.decoder))
    }


def _side(side: SideTrace, gates: tuple[str, ...]) -> dict[str, Any]:
    maps = {gate: _heat_map(side.values[gate]) for gate in gates if gate in side.values}
    return {"tokens": side.tokens, "layers": side.layers, "gates": maps}


def _heat_map(gate: Array) -> dict[str, Any]:
    """A byte for each value: 0 at the low end of the gate's range, and 255 at the high end."""
    low = -1 if gate.min() < 0 else 0
    share = (gate.clip(low, 1) - low) / (1 - low)
    levels = (255 * share[:, :, :UNITS_SHOWN]).round().astype(np.uint8)
    return {
        "low": low,
        "units": levels.shape[2],
        "levels": base64.b64encode(levels.tobytes()).decode(),
        "saturated": (np.abs(share - 0.5) > 0.45).mean(axis=2),
    }


def _predictions(replay: Replay, whole: Trace) -> list[list[tuple[str, float, bool]]]:
    """Each step's most probable tokens, with their probability and whether they are the target."""
    tokens = replay.translator.target_vocab.tokens
    return [
        [(tokens[k], p[k], bool(k == true)) for k in np.argsort(-p)[:PREDICTIONS]]
        for p, true in zip(whole.probabilities, (*replay.target, EOS), strict=True)
    ]


def _render(data: dict[str, Any]) -> str:
    def read(name: str) -> str:
        return (files(__package__) / "page" / name).read_text(encoding="utf-8")

    try:
        text = json.dumps(_plain(data), separators=(",", ":"), allow_nan=False)
    except ValueError:
        raise InputError("this model gives values that are not finite on this pair") from None
    return Template(read("page.html")).substitute(
        style=read("page.css"),
        script="\n".join(read(f"{name}.js") for name in ("draw", "flow", "walk", "maps", "main")),
        data=text.replace("<", "\\u003c"),  # so that no text can close the element around it
    )


def _plain(value: Any) -> Any:
    """Lists and dicts, with numbers cut to seven digits."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return [_plain(item) for item in value]
    return float(f"{value:.7g}") if isinstance(value, float) else value
