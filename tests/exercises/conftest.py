from contextlib import closing

import pytest

from minis2s.cells import CELLS
from minis2s.exercises.attempt import Answer
from minis2s.exercises.catalogue import EXERCISES
from minis2s.exercises.child import Child
from minis2s.exercises.handouts import FILES
from minis2s.exercises.marking import mark_answer
from tests.exercises.answers import edit, write_solved


@pytest.fixture(autouse=True)
def _forget_the_students_cell():
    yield
    CELLS.pop("mine", None)


@pytest.fixture
def solved(tmp_path):
    """The folder `work`, with every answer right."""
    return write_solved(tmp_path / "work")


@pytest.fixture(scope="package")
def child():
    with closing(Child()) as child:
        yield child


@pytest.fixture
def mark(solved, child):
    """The mark of one exercise, after these changes to the right answer's file."""

    def mark(name, changes):
        file = EXERCISES[name].file
        edit(solved / file, changes)
        return mark_answer(child, Answer(name, solved, FILES[: FILES.index(file) + 1]))

    return mark
