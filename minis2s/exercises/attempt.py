"""Run a student's files and call their functions, in the child process, and record all they do."""

import linecache
import os
import re
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from functools import lru_cache
from pathlib import Path
from traceback import walk_tb
from types import CodeType, FrameType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from minis2s.backend import Snapshot, leaves_by_path
from minis2s.errors import InputError
from minis2s.exercises.catalogue import EXERCISES, Case, Problem, agrees, is_floats, joined, parts
from minis2s.exercises.child import Child, Reply, Terminal
from minis2s.exercises.handouts import FILES, SOLVED
from minis2s.gradcheck.arrays import snapshot
from minis2s.user_code import describe_failure, run_user_file

MESSAGE_CHARACTERS = 1000  # a message may quote the student's own exception
PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
OUR_ANSWERS = re.compile(r"\w+_backward|clip_gradients|clip_factor")  # their names in the package
SOLUTIONS = {each.ours[each.functions[-1]].__code__ for each in EXERCISES.values()}


class Answer(NamedTuple):
    """Which code is run for one exercise, in the child's folder."""

    name: str
    files: tuple[str, ...]  # the student's files to run, in order. The last holds the exercise
    replaced: tuple[str, ...] = ()  # the exercises whose functions give way to ours


class Outcome(NamedTuple):
    cause: str | None = None  # why the functions did not return, or do not count
    message: str = ""
    results: Sequence[Any] | None = None  # of the forward function
    returned: Sequence[Any] = ()  # by the backward function
    changed: Sequence[str] = ()  # the arguments that were changed in place
    borrowed: Sequence[str] = ()  # those of the replaced exercises that it called


class Attempt:
    """One call of the student's functions, on one case. It is judged here, in the parent."""

    def __init__(self, child: Child, answer: Answer, case: Case) -> None:
        self.child, self.answer = child, answer
        self.problem = problem = Problem(EXERCISES[answer.name], case)
        reply = child.call(_call, answer, problem.arguments, problem.upstream)
        self.outcome = outcome_of(reply, answer.files[-1])
        self.printed = reply.printed
        self.right = problem.right
        self.found = found = dict(zip(problem.names, self.outcome.returned, strict=False))
        self.wrong = [name for name in self.right if not agrees(found.get(name), self.right[name])]

    def but(self, **changes: Any) -> "Attempt":
        return Attempt(self.child, self.answer, self.problem.case.but(**changes))


def outcome_of(reply: Reply, file: str) -> Outcome:
    where = f"{file}, line {reply.lines[file]}" if file in reply.lines else file
    outcome = Outcome(reply.cause, f"{where}: {reply.message}") if reply.cause else reply.value
    return outcome._replace(message=outcome.message[:MESSAGE_CHARACTERS])


# What follows runs in the child.


def run_files(folder: Path, files: Sequence[str], replaced: Sequence[str]) -> dict[str, Any]:
    """Return the names that each file defines. A file may import those before it, or else ours."""
    defined, home = {}, os.getcwd()
    for file in FILES[: FILES.index(files[-1]) + 1]:
        with redirect_stdout(Terminal()):
            names = run_user_file(folder / file) if file in files else dict(vars(SOLVED[file]))
        os.chdir(home)  # in case the file has left it
        for name in replaced:
            if EXERCISES[name].file == file:
                names |= EXERCISES[name].ours
        module = sys.modules[Path(file).stem] = ModuleType(Path(file).stem)
        vars(module).update(names)
        defined[file] = names
    return defined


_run_files_once = lru_cache(maxsize=1)(run_files)


def try_files(files: tuple[str, ...], replaced: tuple[str, ...]) -> Outcome:
    try:
        _run_files_once(Path(), files, replaced)
    except InputError as error:
        return Outcome("error", str(error))
    except BaseException:
        return Outcome("error", f"{files[-1]} ends the program when it is run")
    return Outcome()


def _call(answer: Answer, arguments: dict[str, Any], upstream: dict[str, Any]) -> Outcome:
    path = Path(answer.files[-1])
    names = _run_files_once(Path(), answer.files, answer.replaced)[path.name]
    for name in EXERCISES[answer.name].functions:
        if not callable(names.get(name)):
            advice = "Write the exercises to a new folder, and copy it from there."
            return Outcome("missing", f"{path} has no {name}. {advice}")

    *forward, backward = (names[name] for name in EXERCISES[answer.name].functions)
    watched = arguments | upstream
    before = {name: snapshot(leaves_by_path(value)) for name, value in watched.items()}
    called: set[CodeType] = set()  # the functions of the package that were used

    def note_call(frame: FrameType, *_: Any) -> None:
        by_a_solution = frame.f_back and frame.f_back.f_code in SOLUTIONS
        if frame.f_code.co_filename.startswith(PACKAGE) and not by_a_solution:
            called.add(frame.f_code)

    outcome = Outcome()
    sys.settrace(note_call)
    try:
        with np.errstate(all="ignore"):
            given = list(arguments.values())
            if forward:
                result, cache = forward[0](*given)
                outcome = Outcome(results=_plain(result))
                watched["the cache"], before["the cache"] = cache, snapshot(leaves_by_path(cache))
                given = [joined(upstream), cache]
            returned = _plain(backward(*given))
        changed = [name for name in watched if _differs(watched[name], before[name])]
        outcome = outcome._replace(returned=returned, changed=changed)
    except NotImplementedError:
        summary, _, _ = (backward.__doc__ or "Write this function.").partition("\n")
        return Outcome("to do", f"{path}, line {backward.__code__.co_firstlineno}: {summary}")
    except BaseException as error:
        outcome = outcome._replace(cause="error", message=_explain(error, path))
    finally:
        sys.settrace(None)

    lent = {f.__code__: name for name in answer.replaced for f in EXERCISES[name].ours.values()}
    taken = sorted(c.co_name for c in called - lent.keys() if OUR_ANSWERS.fullmatch(c.co_name))
    if taken:
        message = f"This uses {taken[0]} from the minis2s package. Write the answer yourself."
        return Outcome("uses-solution", message)
    return outcome._replace(borrowed=list(dict.fromkeys(lent[c] for c in lent if c in called)))


def _plain(returned: Any) -> list[Any]:
    """Each value as an ordinary array of floats, or else as the name of its type."""
    return [
        np.array(part) if is_floats(part) else str(getattr(part, "dtype", type(part).__name__))
        for part in parts(returned)
    ]


def _differs(value: Any, before: Snapshot[Any]) -> bool:
    """An array in it has other contents, or was added or removed, as by `steps.pop()`."""
    now = snapshot(leaves_by_path(value)).arrays
    return now.keys() != before.arrays.keys() or bool(before.differing(now))


def _explain(error: BaseException, path: Path) -> str:
    """The error, and the shapes of the arrays in the student's line, if shapes may be the cause."""
    if not isinstance(error, Exception):
        error = RuntimeError("this ends the program").with_traceback(error.__traceback__)
    shapes = {}
    for frame, number in walk_tb(error.__traceback__):
        if isinstance(error, ValueError) and frame.f_code.co_filename == str(path):
            names = re.findall(r"\w+", linecache.getline(str(path), number))
            values = {name: frame.f_locals.get(name) for name in names}
            shapes = {name: a.shape for name, a in values.items() if isinstance(a, np.ndarray)}
    listed = ", ".join(f"{name} is {shape}" for name, shape in shapes.items())
    question = f". In that line, {listed}. Which axes must match?" if shapes else ""
    return describe_failure(error, path) + question
