import json
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import minis2s
from minis2s import InputError
from minis2s.atomic import replacing
from minis2s.backend import leaves, map_leaves
from tests.helpers import assert_close


@pytest.fixture
def saved(trained_run):
    path = trained_run / "model.safetensors"
    with safe_open(path, "numpy") as file:
        return load_file(path), file.metadata()


def test_the_metadata_describes_the_model(saved):
    _, metadata = saved
    assert metadata["format_version"] == "1"
    assert json.loads(metadata["config"])["hidden"] == 64
    assert json.loads(metadata["target_vocab"])[:4] == ["<unk>", "<pad>", "<sos>", "<eos>"]
    assert "fünf" in json.loads(metadata["target_vocab"])


def test_pytorch_loads_the_file_strictly(trained_run, rivals):
    from safetensors.torch import load_file

    model = minis2s.load(trained_run).model
    twin = rivals.TorchSeq2Seq(model.config)
    twin.load_state_dict(load_file(trained_run / "model.safetensors"), strict=True)
    loss, _ = model.forward(model.batch([[4, 6]], [[7, 5]]))
    assert rivals.packed_loss(twin, [[4, 6]], [[7, 5]]).item() == pytest.approx(loss.mean, rel=1e-5)


@pytest.mark.parametrize(
    ("tensors", "metadata", "message"),
    [
        ({}, {"format_version": "2"}, "format version 2"),
        ({}, {"config": "{}"}, "not a minis2s model"),
        ({}, {"config": "["}, "cannot load"),
        ({}, {"source_vocab": "[]"}, "source vocabulary"),
        ({"decoder.fc_out.bias": np.zeros(1)}, {}, "has shape"),
    ],
)
def test_an_altered_file_is_refused(saved, tmp_path, tensors, metadata, message):
    save_file(saved[0] | tensors, tmp_path / "altered", saved[1] | metadata)
    with pytest.raises(InputError, match=message):
        minis2s.load(tmp_path / "altered")


def test_a_truncated_file_is_refused(trained_run, tmp_path):
    (tmp_path / "cut").write_bytes((trained_run / "model.safetensors").read_bytes()[:-10])
    with pytest.raises(InputError, match="truncated"):
        minis2s.load(tmp_path / "cut")


def test_a_pickle_is_refused_and_not_run(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "model.pt").write_bytes(pickle.dumps(Payload()))
    with pytest.raises(InputError, match="not a safetensors file"):
        minis2s.load(tmp_path / "model.pt")
    assert not (tmp_path / "ran").exists()


def test_a_false_config_is_refused_before_any_memory_is_taken(saved, tmp_path):
    config = json.dumps(json.loads(saved[1]["config"]) | {"hidden": 15_000})
    save_file(saved[0], tmp_path / "altered", saved[1] | {"config": config})
    with pytest.raises(InputError, match="has shape"):
        minis2s.load(tmp_path / "altered")


def test_a_run_of_format_version_1_translates_and_resumes(tmp_path):
    """These files are never made anew."""
    run = shutil.copytree(Path(__file__).parents[1] / "training/format-1", tmp_path / "run")
    expected = json.loads((run / "translations.json").read_text("utf-8"))
    assert minis2s.load(run).translate(expected) == list(expected.values())
    pairs = run / "pairs.tsv"
    resumed = minis2s.train(pairs, run, valid=pairs, resume=True)
    assert resumed.translate(expected) == list(expected.values())
    assert json.loads((run / "metrics.jsonl").read_text().splitlines()[-1])["epoch"] == 3


def test_a_failed_save_leaves_the_old_file(trained_run, tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError("No space left on device")

    (tmp_path / "model").write_text("old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        minis2s.save(minis2s.load(trained_run), tmp_path / "model")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_others_can_read_the_file_as_they_can_the_log(trained_run):
    modes = {(trained_run / name).stat().st_mode for name in ("model.safetensors", "metrics.jsonl")}
    assert len(modes) == 1


@pytest.mark.parametrize("zipped", [True, False])
def test_a_pytorch_file_is_named_as_one(cli, torch, zipped):
    torch.save({"weight": torch.ones(2)}, "weights", _use_new_zipfile_serialization=zipped)
    result = cli("translate", "weights")
    assert (result.status, "is a PyTorch file" in result.err) == (2, True)
    assert "minis2s.from_pytorch" in result.err


def test_safetensors_from_elsewhere_are_sent_to_from_pytorch(saved, tmp_path):
    save_file(saved[0], tmp_path / "bare")
    with pytest.raises(InputError, match="from_pytorch"):
        minis2s.load(tmp_path / "bare")


def test_a_plain_model_is_saved_with_nothing_that_the_first_release_would_refuse(saved):
    assert not {"reverse_source", "target_lowercase"} & json.loads(saved[1]["config"]).keys()


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_named_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    with replacing(tmp_path / "pipe") as staged:
        staged.write_text("page")
    assert os.read(reader, 9) == b"page"
    os.close(reader)


def own_weights(xp, seed):
    rng = np.random.default_rng(seed)
    loop = minis2s.layers.recurrent_weights(2, 3, minis2s.layers.GRU, rng, dtype="float32")
    tree = {"layers": [loop], "turned": rng.normal(size=(2, 3)).T, "gain": np.array(seed)}
    return map_leaves(xp.asarray, tree | {"optimizer": {"m": rng.normal(size=6)[::2]}})


def test_any_weights_are_saved_under_their_paths_and_loaded_in_place(xp, tmp_path):
    from safetensors.numpy import load_file

    saved, into, path = own_weights(xp, 0), own_weights(xp, 1), tmp_path / "w.safetensors"
    arrays = leaves(into)
    minis2s.save(saved, path)
    assert {"layers.0.hh.weight", "turned", "gain", "optimizer.m"} < set(load_file(path))
    assert minis2s.load(path, into=into) is into
    for array, original in zip(arrays, leaves(saved), strict=True):
        assert_close(array, original, 0)
    with pytest.raises(minis2s.InputError, match="into=weights"):
        minis2s.load(path)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"turned": np.zeros((2, 3))}, r"turned has shape \(3, 2\)"),
        ({"more": np.zeros(1)}, "lack more"),
        ({"gain": None}, "has no gain"),
        ({"turned": np.zeros((3, 2), int)}, "cannot hold numbers of float64"),
        ({"turned": np.broadcast_to(0.0, (3, 2))}, "read-only"),
    ],
)
def test_weights_that_do_not_fit_the_file_are_named_and_unchanged(tmp_path, change, cause):
    minis2s.save(own_weights(np, 0), tmp_path / "w.safetensors")
    into = own_weights(np, 1) | change
    with pytest.raises(minis2s.InputError, match=cause):
        minis2s.load(tmp_path / "w.safetensors", into=into)
    assert_close(into["layers"][0].hh.weight, own_weights(np, 1)["layers"][0].hh.weight, 0)


@pytest.mark.parametrize(
    "weights", [{"a.b": np.ones(1), "a": {"b": np.ones(1)}}, {"lr": 0.1}, {}, np.array(["a"])]
)
def test_what_cannot_be_saved_leaves_the_old_file_whole(tmp_path, weights):
    (path := tmp_path / "w.safetensors").write_text("old")
    with pytest.raises(minis2s.InputError):
        minis2s.save(weights, path)
    assert path.read_text() == "old"


def test_a_bare_model_is_saved_and_a_run_is_loaded_into_one(trained_run, tmp_path):
    trained = minis2s.load(trained_run).model
    minis2s.save(trained, tmp_path / "bare.safetensors")
    for path in (tmp_path / "bare.safetensors", trained_run):
        model = minis2s.load(path, into=minis2s.Seq2Seq(trained.config, seed=5))
        assert_close(model.params.flat, trained.params.flat, 0)
