"""The result of a check, for programs, terminals, notebooks and pytest."""

import html
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

Verdict = Literal["ok", "wrong", "unresolved"]
HEADER = ("tensor", "verdict", "error", "covered")


class Entry(NamedTuple):
    position: tuple[int, ...]
    analytic: float
    numeric: float
    uncertainty: float  # of their difference

    def __str__(self) -> str:
        return (
            f"worst entry {list(self.position)}: gradient {self.analytic:.7g}, "
            f"finite difference {self.numeric:.7g} +/- {self.uncertainty:.1g}"
        )


class TensorCheck(NamedTuple):
    verdict: Verdict
    reason: str  # if wrong, the pattern; if unresolved, the obstacle and the remedy
    coverage: str = "nothing"
    error: float | None = None  # over the gradient's size: measured if wrong, otherwise a bound
    worst: Entry | None = None


@dataclass(frozen=True, repr=False)
class Report:
    tensors: dict[str, TensorCheck]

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
        return {"ok": self.ok, "verdicts": self.verdicts, "tensors": tensors}

    def __repr__(self) -> str:
        rows: list[tuple[tuple[str, ...], list[str]]] = [(HEADER, [])]
        rows += [(_cells(name, check), _details(check)) for name, check in self.tensors.items()]
        widths = [max(len(cells[k]) for cells, _ in rows) for k in range(len(HEADER))]
        lines = []
        for cells, details in rows:
            lines.append("  ".join(map(str.ljust, cells, widths)).rstrip())
            lines += [f"    {detail}" for detail in details]
        return "\n".join([*lines, self._summary()])

    def _repr_html_(self) -> str:
        def row(tag: str, cells: list[str]) -> str:
            left = f'<{tag} style="text-align: left">'
            return "<tr>" + "".join(f"{left}{html.escape(c)}</{tag}>" for c in cells) + "</tr>"

        rows = [row("th", [*HEADER, "details"])]
        for name, check in self.tensors.items():
            tag = "td" if check.verdict == "ok" else "th"  # bold, in any theme
            rows.append(row(tag, [*_cells(name, check), "; ".join(_details(check))]))
        return f"<table>{''.join(rows)}</table><p>{self._summary()}</p>"

    def _summary(self) -> str:
        verdicts = list(self.verdicts.values())
        counts = ((verdicts.count(kind), kind) for kind in ("ok", "wrong", "unresolved"))
        return ", ".join(f"{count} {kind}" for count, kind in counts if count)


def _cells(name: str, check: TensorCheck) -> tuple[str, ...]:
    bound = "" if check.verdict == "wrong" else "< "
    error = "" if check.error is None else f"{bound}{check.error:.0e}"
    return str(name), check.verdict, error, check.coverage


def _details(check: TensorCheck) -> list[str]:
    worst = "" if check.verdict == "ok" or check.worst is None else str(check.worst)
    return [detail for detail in (check.reason, worst) if detail]
