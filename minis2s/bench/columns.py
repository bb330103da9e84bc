"""Results as columns, one for each device of each run, so that any can stand side by side."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from minis2s.bench.machine import one_line, pinned_kernel_warning
from minis2s.errors import InputError


class Key(NamedTuple):
    work: str
    hidden: int
    batch_size: int


class Row(NamedTuple):
    tokens_per_second: float
    spread: float  # half the distance between the quartiles, over the median
    gflops: float | None
    matmul_share: float | None
    peak_bytes: int


class Column(NamedTuple):
    label: str
    hardware: str
    notes: list[str]
    rows: dict[Key, Row]


def columns_of(result: Mapping[str, Any], prefix: str = "") -> list[Column]:
    columns = []
    for device, description in result["devices"].items():
        rows = [row for row in result["results"] if row["device"] == device]
        notes = [pinned_kernel_warning(description)]
        if device == "cpu":
            notes += [f"no {prefix}{name} column: {why}" for name, why in result["absent"].items()]
        else:
            agreement = result["agreement"]
            transfer = max(row["transfer_seconds"] for row in rows)
            notes += [
                f"loss and gradients equal the CPU's to {agreement['difference']:.0e}",
                f"not in the rates: {agreement['compile_seconds']:.1f} s to compile, and up to "
                f"{transfer * 1e3:.1f} ms to upload a model and a batch",
            ]
        hardware = (
            f"{one_line(description)}; "
            f"{result['dtype']} matmul {description['matmul_gflops']:,.0f} GFLOP/s"
        )
        keyed = {Key(row["work"], row["hidden"], row["batch_size"]): _row(row) for row in rows}
        columns.append(Column(prefix + device, hardware, [note for note in notes if note], keyed))
    return columns


def read_columns(paths: list[Path]) -> list[Column]:
    """The columns of files that `minis2s bench --json` printed."""
    distinct = len({path.stem for path in paths}) == len(paths)
    columns = []
    for path in paths:
        try:
            result = json.loads(path.read_bytes())
            columns += columns_of(result, f"{path.stem if distinct else path} ")
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        except (ValueError, KeyError, TypeError, AttributeError, ZeroDivisionError):
            raise InputError(f"{path} is not the output of `minis2s bench --json`") from None
    return columns


def _row(row: Mapping[str, Any]) -> Row:
    low, high = row["quartile_seconds"]
    spread = (high - low) / 2 / row["seconds"]
    rate = float(row["tokens_per_second"])
    return Row(rate, spread, row["gflops"], row["matmul_share"], int(row["peak_bytes"]))
