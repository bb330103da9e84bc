"""`gradcheck --truncate`, and the loss whose exact gradient is the truncated one."""

import json
from dataclasses import replace

import pytest

from minis2s.diagnosis.frozen import SMALL, freeze_batch, random_model
from tests.helpers import assert_gradient

QUICK = ["--layers", 1, "--hidden", 2, "--embedding", 1]


@pytest.mark.parametrize(
    ("steps", "options"),
    [(1, {"cell": "rnn"}), (2, {"bidirectional": True}), (3, {"cell": "gru", "attention": "dot"})],
)
def test_differences_with_held_states_give_the_truncated_gradient(steps, options):
    config = replace(SMALL, hidden=1, source_embedding=1, target_embedding=1, **options)
    plain = freeze_batch(random_model(config, 0, "cpu"), 0.5, 0)._replace(truncate=steps)
    held, grads = plain._replace(held=plain.record()), plain.gradients()
    assert held.loss() == plain.loss()
    for name, tensor in plain.model.params.items():
        assert_gradient(held.loss, tensor, grads[name])


def test_truncation_is_explained_and_is_not_called_a_bug(cli):
    result = cli("gradcheck", *QUICK, "--truncate", 2)
    assert result.status == 0
    assert "They disagree with 10 of the 12 truncated gradients" in result.out
    assert "the truncated gradient is computed correctly" in result.out
    assert "bug" not in result.out
    assert "wrong" not in result.out


def test_a_bug_under_truncation_is_still_placed(cli):
    bug = "--plant", "missing-reset-gate"
    result = cli("gradcheck", *QUICK, "--truncate", 3, *bug, "--json")
    found = json.loads(result.out)
    assert (result.status, found["ok"], found["truncation"]["plain"]["ok"]) == (1, False, False)
    assert found["diagnosis"]["place"]["gates"] == ["n_hh"]
    assert "truncation does not explain" in found["truncation"]["explanation"]


def test_the_diagnosis_does_not_stop_at_a_cut(cli):
    result = cli("gradcheck", *QUICK, "--truncate", 3, "--plant", "dropped-dc-carry")
    assert "First wrong: decoder, layer 0, step 1, dc." in result.out


@pytest.mark.parametrize("steps", [5, 10**21])
def test_a_chunk_that_cuts_no_checked_sentence_is_pointed_out(cli, steps):
    result = cli("gradcheck", *QUICK, "--cell", "rnn", "--truncate", steps)
    assert result.status == 0
    assert f"has 5 steps, so --truncate {steps} cuts nothing here" in result.out


@pytest.mark.parametrize("steps", [-1, 2.5, "nan", ""])
def test_an_impossible_length_is_refused(cli, steps):
    result = cli("gradcheck", "--truncate", steps)
    assert result.status == 2
    assert "--truncate" in result.err
