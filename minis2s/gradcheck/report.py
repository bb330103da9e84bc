"""The result of a check, for programs, terminals, notebooks and pytest."""

import html
import math
import textwrap
from dataclasses import dataclass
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


class Diagnosis(NamedTuple):
    """Where a backward pass through time first goes wrong."""

    cause: Cause
    explanation: str
    step: int | None = None
    gates: tuple[str, ...] = ()


@dataclass(frozen=True, repr=False)
class Report:
    tensors: dict[str, TensorCheck]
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

        rows = self._rows()
        table = tabulate([cells for cells, _ in rows], tablefmt="plain", disable_numparse=True)
        lines = []
        for line, (_, details) in zip(table.splitlines(), rows, strict=True):
            lines += [line, *(f"    {detail}" for detail in details)]
        return "\n".join(lines + [textwrap.fill(text, WIDTH) for text in self._footer()])

    def _repr_html_(self) -> str:
        def row(tag: str, cells: list[str]) -> str:
            left = f'<{tag} style="text-align: left">'
            return "<tr>" + "".join(f"{left}{html.escape(c)}</{tag}>" for c in cells) + "</tr>"

        rows = [row("th", [*HEADER, "details"])]
        for cells, details in self._rows()[1:]:
            tag = "td" if cells[1] in ("ok", "constant") else "th"  # bold, in any theme
            rows.append(row(tag, [*cells, "; ".join(details)]))
        footer = "".join(f"<p>{html.escape(line)}</p>" for line in self._footer())
        return f"<table>{''.join(rows)}</table>{footer}"

    def _rows(self) -> list[tuple[tuple[str, ...], list[str]]]:
        """The cells of each row, and the details that stand under it."""
        rows: list[tuple[tuple[str, ...], list[str]]] = [(HEADER, [])]
        rows += [(_cells(name, check), _details(check)) for name, check in self.tensors.items()]
        rows += [((_shown(name), "constant", "", "not checked"), []) for name in self.constants]
        return rows

    def _footer(self) -> list[str]:
        verdicts = list(self.verdicts.values())
        counts = {kind: verdicts.count(kind) for kind in ("ok", "wrong", "unresolved")}
        counts["not checked"] = len(self.constants)
        summary = ", ".join(f"{count} {kind}" for kind, count in counts.items() if count)
        explanation = [self.diagnosis.explanation] if self.diagnosis else []
        return [summary, *(f"Note: {note}." for note in self.notes), *explanation]


def _cells(name: str, check: TensorCheck) -> tuple[str, ...]:
    if check.error is None:
        error = ""
    elif check.verdict == "wrong":
        error = f"{check.error:.0e}"
    else:
        error = f"< {_rounded_up(check.error):.0e}"
    return _shown(name), check.verdict, error, check.coverage


def _shown(name: object) -> str:
    return str(name) if str(name).isprintable() else repr(name)


def _rounded_up(bound: float) -> float:
    """To one digit. Rounded down, it would no longer be a bound."""
    unit = 10.0 ** math.floor(math.log10(bound or 1))
    return math.ceil(bound / unit) * unit


def _details(check: TensorCheck) -> list[str]:
    worst = "" if check.verdict == "ok" or check.worst is None else str(check.worst)
    return [detail for detail in (check.reason, worst) if detail]
