"""The result of a check, for programs, terminals, notebooks and pytest."""

import html
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import ROUND_UP, Context
from typing import Any, Literal, NamedTuple

Verdict = Literal["ok", "wrong", "unresolved"]
Cause = Literal["cell", "carry", "weights", "unknown"]
HEADER = ("tensor", "verdict", "error", "covered")
WIDTH = 100  # of the text under the table


class Entry(NamedTuple):
    position: tuple[int, ...]
    analytic: float
    numeric: float
    uncertainty: float  # of their difference

    def __str__(self) -> str:
        digits = 7
        while digits < 17 and f"{self.analytic:.{digits}g}" == f"{self.numeric:.{digits}g}":
            digits += 2  # two numbers that differ must not print alike
        return (
            f"worst entry {list(self.position)}: gradient {self.analytic:.{digits}g}, "
            f"finite difference {self.numeric:.{digits}g} +/- {self.uncertainty:.1g}"
        )


class TensorCheck(NamedTuple):
    verdict: Verdict
    reason: str  # if wrong, the pattern; if unresolved, the obstacle and the remedy
    coverage: str = "nothing"
    error: float | None = None  # over the gradient's size: measured if wrong, a bound if ok
    worst: Entry | None = None


Rows = dict[str, TensorCheck]  # by the tensor's name


class Diagnosis(NamedTuple):
    """Where a backward pass through time first goes wrong."""

    cause: Cause
    explanation: str
    step: int | None = None
    gates: tuple[str, ...] = ()


@dataclass(frozen=True, repr=False)
class Report:
    tensors: Rows
    constants: tuple[str, ...] = ()  # the float arrays that the caller marked as having no gradient
    notes: tuple[str, ...] = ()  # what the caller should know, though it makes no gradient wrong
    diagnosis: Diagnosis | None = None  # from check_bptt, unless all is right

    @property
    def verdicts(self) -> dict[str, Verdict]:
        return {name: check.verdict for name, check in self.tensors.items()}

    @property
    def ok(self) -> bool:
        return all(check.verdict == "ok" for check in self.tensors.values())

    def __bool__(self) -> bool:
        return self.ok

    def assert_ok(self) -> None:
        """Raise an AssertionError that holds the whole report, unless every tensor is `ok`."""
        __tracebackhide__ = True  # pytest then points at the caller's line
        if not self.ok:
            raise AssertionError(f"gradient check failed\n{self}")

    def to_dict(self) -> dict[str, Any]:
        """The report as plain values, ready for JSON."""
        tensors = {
            name: {**check._asdict(), "worst": check.worst and check.worst._asdict()}
            for name, check in self.tensors.items()
        }
        return {
            "ok": self.ok,
            "verdicts": self.verdicts,
            "tensors": tensors,
            "constants": list(self.constants),
            "notes": list(self.notes),
            "diagnosis": self.diagnosis and self.diagnosis._asdict(),
        }

    def __repr__(self) -> str:
        from tabulate import tabulate

        rows = [(HEADER, []), *self._rows()]
        table = tabulate([cells for cells, _ in rows], tablefmt="plain", disable_numparse=True)
        lines = []
        for line, (_, details) in zip(table.splitlines(), rows, strict=True):
            lines += [line, *(f"    {detail}" for detail in details)]
        return "\n".join(lines + [textwrap.fill(text, WIDTH) for text in self._footer()])

    def _repr_html_(self) -> str:
        table = ""
        for cells, details in [(HEADER, ["details"]), *self._rows()]:
            tag = "td" if cells[1] in ("ok", "constant") else "th"  # bold, in any theme
            texts = map(html.escape, [*cells, "; ".join(details)])
            row = "".join(f'<{tag} style="text-align: left">{text}</{tag}>' for text in texts)
            table += f"<tr>{row}</tr>"
        footer = "".join(f"<p>{html.escape(line)}</p>" for line in self._footer())
        return f"<table>{table}</table>{footer}"

    def _rows(self) -> Iterator[tuple[tuple[str, ...], list[str]]]:
        """The cells of each row, and the details that stand under it."""
        for name, check in self.tensors.items():
            details = [check.reason] if check.verdict == "ok" else [check.reason, check.worst]
            cells = _shown(name), check.verdict, _error(check), check.coverage
            yield cells, [str(detail) for detail in details if detail]
        for name in self.constants:
            yield (_shown(name), "constant", "", "not checked"), []

    def _footer(self) -> list[str]:
        verdicts = list(self.verdicts.values())
        counts = {kind: verdicts.count(kind) for kind in ("ok", "wrong", "unresolved")}
        counts["not checked"] = len(self.constants)
        summary = ", ".join(f"{count} {kind}" for kind, count in counts.items() if count)
        explanation = [self.diagnosis.explanation] if self.diagnosis else []
        return [summary, *(f"Note: {note}." for note in self.notes), *explanation]


def _error(check: TensorCheck) -> str:
    if check.error is None:
        return ""
    # Rounded down to one digit, a bound would no longer be a bound.
    bound = float(Context(prec=1, rounding=ROUND_UP).create_decimal(str(check.error)))
    return f"{check.error:.0e}" if check.verdict == "wrong" else f"< {bound:.0e}"


def _shown(name: object) -> str:
    return str(name) if str(name).isprintable() else repr(name)
