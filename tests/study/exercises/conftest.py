import pytest

from minis2s.model.cells import CELLS
from minis2s.study.exercises.catalogue import EDITIONS
from minis2s.study.exercises.folder import hand_out, run_files
from minis2s.study.exercises.marking import mark_exercise
from minis2s.study.exercises.mistakes import planted
from tests.study.exercises.answers import edit, write_answers


@pytest.fixture(autouse=True)
def _forget_the_students_cell():
    yield
    CELLS.pop("mine", None)


@pytest.fixture
def solved(tmp_path):
    """The folder `work`, with every answer right."""
    folder = tmp_path / "work"
    hand_out(folder, seed=0)
    write_answers(folder)
    mended = {wrong: right for right, wrong in (planted.NORM[0], planted.COSINE[0])}
    mended["dnorms = -dy * dot / norms"] = "dnorms = -dy * " + mended.pop("dot / norms")
    edit(folder / "find_the_bug.py", mended)
    return folder


@pytest.fixture
def mark(solved):
    """The mark of one exercise, after these changes to the right answer's file."""

    def mark(name, changes):
        (exercise,) = (exercise for exercise in EDITIONS[2] if exercise.name == name)
        edit(solved / exercise.file, changes)
        modules, errors = run_files(solved)
        assert not errors
        return mark_exercise(exercise, modules[exercise.file], solved / exercise.file)

    return mark
