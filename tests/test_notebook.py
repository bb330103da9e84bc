"""The tutorial runs, and its saved outputs can be read without running it."""

import json
import re

import pytest

import minis2s
from tests.notebook import NOTEBOOK, executed
from tests.study.latex import numbered_equations

CELLS = json.loads(NOTEBOOK.read_text("utf-8"))["cells"]


def source_of(kind):
    return "\n".join("".join(cell["source"]) for cell in CELLS if cell["cell_type"] == kind)


def outputs_of(cells):
    return [output for cell in cells for output in cell.get("outputs", ())]


def assert_the_outputs_bear_out_the_text(cells):
    outputs = outputs_of(cells)
    printed = "".join("".join(output.get("text", "")) for output in outputs)
    assert sum("image/png" in output.get("data", ()) for output in outputs) == 2

    def number(pattern):
        return float(re.search(pattern, printed)[1])

    estimate = number(r"finite difference: +(\S+)")
    assert abs(estimate) > 1e-4
    assert estimate == pytest.approx(number(r"backpropagation: +(\S+)"), abs=2e-9)
    verdicts = dict(re.findall(r"^(\w+\.\S+) +(ok|wrong)$", printed, re.MULTILINE))
    assert [name for name in verdicts if verdicts[name] == "ok"] == [
        "decoder.fc_out.weight",
        "decoder.fc_out.bias",
    ]
    assert "At step 3, dz is wrong, in gates i, f, g." in printed
    assert "begins at step 4, and there dz is wrong, in gate f." in printed
    assert number(r"step 200: loss (\S+)") < 0.1
    assert number(r"(\S+)% of the 500 test dates") > 95
    assert printed.count("cpu ") == 3
    assert ("No GPU was timed" in printed) != ("cuda 512 hidden units" in printed)


@pytest.mark.full
def test_the_notebook_runs_in_a_jupyter_kernel():
    for package in ("nbclient", "ipykernel", "matplotlib"):
        pytest.importorskip(package, reason='the notebook needs pip install ".[notebook]"')
    cells = executed().cells
    assert_the_outputs_bear_out_the_text(cells)
    pages = [output.get("data", {}).get("text/html", "") for output in outputs_of(cells)]
    assert any("<iframe" in page for page in pages)  # the report


def test_the_saved_outputs_are_those_of_one_whole_run():
    counts = [cell["execution_count"] for cell in CELLS if cell["cell_type"] == "code"]
    assert counts == list(range(1, len(counts) + 1)), "run `make notebook`"
    assert not [output for output in outputs_of(CELLS) if output.get("name") == "stderr"]
    assert_the_outputs_bear_out_the_text(CELLS)


def test_the_saved_notebook_is_small_and_names_no_folder_of_a_machine():
    assert NOTEBOOK.stat().st_size < 200_000
    text = json.dumps([output.get("text") for output in outputs_of(CELLS)])
    assert not re.findall(r"/\w+/\w+|[A-Z]:\\\\", text)


def test_the_notebook_uses_only_public_names():
    code = source_of("code")
    assert "from minis2s" not in code
    assert set(re.findall(r"\bminis2s\.(\w+)", code)) <= set(minis2s.__all__)


def test_each_link_and_equation_number_in_the_notebook_leads_somewhere():
    for path in re.findall(r"\]\(([^)#]+)", source_of("markdown")):
        assert (NOTEBOOK.parent / path).exists(), path
    equations = dict(numbered_equations((NOTEBOOK.parent / "backprop.md").read_text("utf-8")))
    comments = "".join(re.findall(r'(?:#|""").*', source_of("code")))
    cited = re.findall(r"\((\d+\.\d+)\)", source_of("markdown") + comments)
    assert cited
    assert set(cited) <= set(equations)
