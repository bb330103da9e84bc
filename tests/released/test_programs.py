"""What was written against the released interface still runs, and gives the same numbers."""

import json
from pathlib import Path

import pytest

import minis2s
from tests.released.programs import ARCHITECTURES, PROGRAMS, run

RELEASED = json.loads(Path(__file__).with_name("values.json").read_text("utf-8"))


@pytest.mark.parametrize("architecture", ARCHITECTURES)
@pytest.mark.parametrize("program", PROGRAMS)
def test_a_released_program_gives_the_released_numbers(program, architecture, tmp_path):
    found = run(program, architecture, tmp_path)
    for name, expected in RELEASED[f"{program} {architecture}"].items():
        assert found[name] == pytest.approx(expected, abs=1e-9, rel=0), name


def test_every_released_name_is_still_public():
    assert set(RELEASED["minis2s"]) <= set(minis2s.__all__)
    assert set(RELEASED["minis2s.layers"]) <= set(minis2s.layers.__all__)
