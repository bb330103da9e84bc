import re

import pytest

from minis2s.model.cells import CELLS
from minis2s.study.exercises import MISTAKES

ANSWERS = {
    "linear": "return dy @ weight, dy.T @ x, dy.sum(axis=0)",
    "gate": "return dy * x * s * (1 - s), dy * s",
    "embedding": """dtable = np.zeros_like(table)
    np.add.at(dtable, ids, dy)
    return dtable""",
    "loss": "return (p - np.eye(p.shape[1])[targets]) * dlosses[:, None]",
    "cell": """dc = dh * o * (1 - tanh_c**2) + dc_next
    dzi, dzf = dc * g * i * (1 - i), dc * c_prev * f * (1 - f)
    return dzi, dzf, dc * i * (1 - g**2), dh * tanh_c * o * (1 - o), dc * f""",
    "bptt": """dh = dc = dw_ih = dw_hh = dbias = 0
    dx = []
    for dy_t, (x_t, h_prev, cell_cache) in zip(dy[::-1], steps[::-1]):
        *dgates, dc = cell_backward((dy_t + dh, dc), cell_cache)
        dz = np.hstack(dgates)
        dx, dh = [dz @ w_ih, *dx], dz @ w_hh
        dw_ih, dw_hh, dbias = dw_ih + dz.T @ x_t, dw_hh + dz.T @ h_prev, dbias + dz.sum(axis=0)
    return np.stack(dx), dh, dc, dw_ih, dw_hh, dbias""",
}


@pytest.fixture
def answer(cli, tmp_path):
    """Fill in the right answers, with one piece of them replaced, and return the file's text."""
    assert cli("exercises", "work", "--seed", 0).status == 0

    def answer(right="", wrong=""):
        path, answers = tmp_path / "work/backward.py", iter(ANSWERS.values())
        text = re.sub(
            r"(?<=    )raise NotImplementedError", lambda _: next(answers), path.read_text("utf-8")
        )
        assert right in text
        path.write_text(text := text.replace(right, wrong), "utf-8")
        return text

    yield answer
    CELLS.pop("mine", None)


def verdicts(result):
    return dict(re.findall(r"^  (\w+)_backward +(.+)$", result.out, re.MULTILINE))


def test_untouched_exercises_say_where_to_start(cli, answer, tmp_path):
    result = cli("exercises", "work", "--check")
    assert result.status == 1
    assert [*verdicts(result).values()] == ["to do"] * 5 + ["waiting", "wrong", "waiting"]
    line = int(re.search(r"backward.py, line (\d+): Return \(dx, dweight", result.out)[1])
    assert (
        "def linear_backward"
        in (tmp_path / "work/backward.py").read_text("utf-8").splitlines()[line - 1]
    )

    result = cli("train", "dates", "--cell-file", "work/backward.py", "--cell", "mine")
    assert result.status == 2
    assert re.search(r"backward.py, line \d+: NotImplementedError", result.err)


def test_right_answers_pass_and_the_cell_trains_as_ours_does(cli, answer, tmp_path, numbers):
    answer()
    hunt = tmp_path / "work/find_the_bug.py"
    hunt.write_text(hunt.read_text("utf-8").replace(*MISTAKES[0][::-1]), "utf-8")
    result = cli("exercises", "work", "--check")
    assert (result.status, [*verdicts(result).values()]) == (0, ["ok"] * 8)

    suggested = re.search(r"minis2s (train dates .*)", result.out)[1].split()
    mine, ours = cli(*suggested, "--max-steps", 20), cli("train", "dates", "--max-steps", 20)
    assert float(mine.out.split()[-1]) == pytest.approx(float(ours.out.split()[-1]), abs=1e-3)


@pytest.mark.parametrize(
    ("name", "right", "wrong", "hint"),
    [
        ("linear", "dy.sum(axis=0)", "dy.mean(axis=0)", "right for a single token"),
        ("gate", "dy * s\n", "-dy * s\n", "the sign is flipped"),
        ("embedding", "np.add.at(dtable, ids, dy)", "dtable[ids] += dy", "occurs twice"),
        ("loss", " * dlosses[:, None]", "", "its own entry of dlosses"),
        ("cell", " + dc_next", "", "right when dc_next is zero"),
        ("cell", " * (1 - tanh_c**2)", "", "right when dh is zero"),
        ("bptt", "dy_t + dh,", "dy_t,", "right for a single step"),
    ],
)
def test_a_wrong_answer_gets_a_hint_and_not_the_answer(cli, answer, name, right, wrong, hint):
    answer(right, wrong)
    result = cli("exercises", "work", "--check")
    assert verdicts(result)[name] == "wrong"
    assert hint in result.out
    assert right.strip() not in result.out


@pytest.mark.parametrize(
    ("wrong", "status", "cause"),
    [
        ("dy.T @ @ x", 2, "SyntaxError"),
        ("x.T @ dy", 1, "dweight has shape (3, 4), but must have that of weight, (4, 3)"),
        ("dy @ x", 1, "ValueError: matmul"),
        ("None", 1, "dweight must be an array of floats"),
        ("dy.T @ x, 0", 1, "this returns 4"),
    ],
)
def test_a_broken_answer_is_pointed_at(cli, answer, wrong, status, cause):
    lines = answer("dy.T @ x,", wrong + ",").splitlines()
    result = cli("exercises", "work", "--check")
    message = next(line for line in (result.out + result.err).splitlines() if cause in line)
    assert result.status == status
    assert wrong in lines[int(re.search(r"backward.py, line (\d+)", message)[1]) - 1]


@pytest.mark.parametrize("seed", range(len(MISTAKES)))
def test_each_hidden_bug_is_caught_in_its_own_function(cli, tmp_path, seed):
    cli("exercises", "work", "--seed", seed)
    (tmp_path / "work/backward.py").unlink()
    found = verdicts(cli("exercises", "work", "--check"))
    assert [*found.values()] == (["wrong", "waiting"] if seed < 4 else ["ok", "wrong"])


def test_answers_are_never_overwritten(cli, answer, tmp_path):
    text = answer()
    assert cli("exercises", "work").status == 2
    (tmp_path / "work/find_the_bug.py").unlink()
    assert cli("exercises", "work").status == 0
    assert (tmp_path / "work/backward.py").read_text("utf-8") == text
    assert "holds no exercises" in cli("exercises", "elsewhere", "--check").err
