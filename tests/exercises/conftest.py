import os
from contextlib import closing
from functools import partial
from types import SimpleNamespace

import pytest

from minis2s.exercises import attempt, marking
from minis2s.exercises.attempt import Answer
from minis2s.exercises.catalogue import EXERCISES
from minis2s.exercises.child import Child
from minis2s.exercises.handouts import FILES
from minis2s.exercises.marking import mark_answer
from tests.exercises.answers import edit, write_solved


@pytest.fixture
def solved(tmp_path):
    """The folder `work`, with every answer right."""
    return write_solved(tmp_path / "work")


@pytest.fixture(scope="package")
def child():
    with closing(Child()) as child:
        yield child


@pytest.fixture
def one_child(child, monkeypatch):
    """Mark each folder in the child that is running already, since a start takes so long."""
    monkeypatch.setattr(marking, "Child", partial(_in_folder, child))


@pytest.fixture
def quickly(one_child, first_cases):
    """Both ways to save time."""


@pytest.fixture
def first_cases(monkeypatch):
    """For the tests of whole folders, whose mistakes all show in the first case."""
    for exercise in EXERCISES.values():
        monkeypatch.setattr(exercise, "cases", exercise.cases[:1])


def _in_folder(child, folder):
    child.call(_forget_files)
    call = partial(child.call, _call_in, os.path.abspath(folder))
    return SimpleNamespace(call=call, close=lambda: None)


def _call_in(folder, function, *arguments):
    os.chdir(folder)
    return function(*arguments)


def _forget_files():
    attempt._run_files_once.cache_clear()


@pytest.fixture
def mark(solved, child):
    """The mark of one exercise, after these changes to the right answer's file."""

    def mark(name, changes):
        file = EXERCISES[name].file
        edit(solved / file, changes)
        return mark_answer(_in_folder(child, solved), Answer(name, FILES[: FILES.index(file) + 1]))

    return mark
