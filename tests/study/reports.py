"""The reports that the browser tests open."""

import functools
import shutil

import numpy as np
import pytest

import minis2s
from minis2s import Translator, layers
from minis2s.cells import CELLS
from minis2s.data.vocabulary import Vocabulary
from minis2s.symbols import EOS
from minis2s.training.run_folder import STEPS
from tests.study.conftest import OWN_CELLS, speller

SOURCE, TARGET = "abca", "fd"
LONG_SOURCE, LONG_TARGET = "abcdef" * 5, "fedc" * 8
WORDS = ["Donaudampfschifffahrtsgesellschaft", "ein", "Baustellenfahrzeug"]
MARKUP = '</script><!--<b>&amp;"$data', "<img src=x onerror=alert(1)>你好"


def saturated_speller():
    translator = speller(hidden=12)
    translator.model.params.flat[...] *= 3
    return translator


def wide_speller():
    translator = speller(hidden=520, layers=1)
    translator.model.params.flat[...] *= 0.1
    (layer,) = translator.model.params.tree.encoder.side.recurrent
    layer.ih.bias[...] *= 100  # so that some gates saturate
    return translator


def wordy_speller():
    vocabulary = Vocabulary.build([" ".join(WORDS)], "space", lowercase=False, min_count=1)
    return Translator(
        speller(letters="abc", layers=1, attention="dot").model, vocabulary, vocabulary
    )


def mixed_tape():
    """An LSTM, and a truncated GRU that reads backwards. Sequence 1 has 200 steps."""
    rng = np.random.default_rng(0)
    x, packing = layers.pack(rng.normal(size=(200, 2, 2)), [3, 200])
    with minis2s.record() as tape:
        for cell, rows, truncate in [(layers.LSTM, x, 0), (layers.GRU, x[packing.reversal], 150)]:
            weights = layers.recurrent_weights(2, 3 + len(cell.gates), cell, rng)
            y, _, cache = layers.recurrent_forward(rows, packing, None, weights, cell)
            grads = layers.zeros_like(weights)
            layers.recurrent_backward(y, None, cache, weights, cell, grads, truncate)
    return tape


def report_files(folder, trained_run, numbers):
    """A function that gives the file of a report by its name, and makes each only once."""

    def trained(name, **options):
        minis2s.train(numbers, folder / name, valid=numbers, preset="tiny", hidden=8, **options)
        return folder / name

    def untrained():
        translator = minis2s.load(run := trained("untrained", max_steps=0))
        translator.model.params.tree.decoder.output.bias[EOS] = -0.08
        minis2s.save(translator, run / "model.safetensors")
        return minis2s.inspect(run, "One, two.")

    def without_steps():
        ignored = shutil.ignore_patterns(STEPS)
        return minis2s.inspect(shutil.copytree(trained_run, folder / "old", ignore=ignored), "One")

    def own(cell):
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(CELLS, cell, OWN_CELLS[cell])
            return minis2s.inspect(speller(cell=cell), SOURCE, TARGET)

    pages = {
        "saturated": lambda: minis2s.inspect(saturated_speller(), SOURCE, TARGET),
        "wide": lambda: minis2s.inspect(wide_speller(), "a", "f"),
        "run": lambda: minis2s.inspect(trained_run, "One, six.", "eins, drei!"),
        "gru": lambda: minis2s.inspect(speller(cell="gru"), SOURCE, TARGET, truncate=2),
        "long": lambda: minis2s.inspect(
            speller(layers=1, bidirectional=True, attention="dot"), LONG_SOURCE, LONG_TARGET
        ),
        "truncated": lambda: minis2s.inspect(speller(layers=1), SOURCE, "fedcbafed", truncate=4),
        "untrained": untrained,
        "without steps": without_steps,
        "planted": lambda: minis2s.inspect(
            trained("planted", epochs=2, plant="swapped-gates", truncate=3), "One", "Eins"
        ),
        "forgets f": lambda: own("forgets f"),
        "normalised": lambda: own("normalised"),
        "without zh": lambda: own("without zh"),
        "tape": lambda: mixed_tape().report(1, MARKUP * 100),
        "words": lambda: minis2s.inspect(
            wordy_speller(), " ".join(WORDS * 6), " ".join(WORDS * 11)
        ),
        "markup": lambda: minis2s.inspect(speller(layers=1, letters="".join(MARKUP)), *MARKUP),
    }

    @functools.cache
    def report(name):
        (folder / f"{name}.html").write_text(pages[name]().html, encoding="utf-8")
        return folder / f"{name}.html"

    return report
