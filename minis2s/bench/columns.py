"""Results as columns, one for each way of computing in each run, to stand side by side."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from minis2s.bench.machine import one_line, pinned_kernel_warning
from minis2s.errors import InputError

REPLAYED = "cuda replayed"
REPLAY_NOTE = "as `train` runs: one launch replays the recorded passes; includes packing the batch"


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
        hardware = (
            f"{one_line(description)}; "
            f"{result['dtype']} matmul {description['matmul_gflops']:,.0f} GFLOP/s"
        )
        notes = _cpu_notes(result, prefix) if device == "cpu" else _gpu_notes(result, rows)
        notes += _left_out(result, device)
        columns.append(Column(prefix + device, hardware, notes, _keyed(rows)))
        if device == "cuda" and "replayed" in result:  # the first release did not replay
            notes = [REPLAY_NOTE, *_left_out(result, REPLAYED)]
            columns.append(Column(prefix + REPLAYED, hardware, notes, _keyed(result["replayed"])))
    return columns


def _cpu_notes(result: Mapping[str, Any], prefix: str) -> list[str]:
    warning = pinned_kernel_warning(result["devices"]["cpu"])
    absent = [f"no {prefix}{name} column: {why}" for name, why in result["absent"].items()]
    return [warning, *absent] if warning else absent


def _gpu_notes(result: Mapping[str, Any], rows: Sequence[Mapping[str, Any]]) -> list[str]:
    agreement = result["agreement"]
    transfer = max(row["transfer_seconds"] for row in rows)
    return [
        "launch by launch: Python starts each kernel, and at small sizes the GPU waits for it",
        f"loss and gradients equal the CPU's to {agreement['difference']:.0e}",
        f"not in the rates: {agreement['compile_seconds']:.1f} s to compile, and up to "
        f"{transfer * 1e3:.1f} ms to upload a model and a batch",
    ]


def _left_out(result: Mapping[str, Any], column: str) -> list[str]:
    """A note for each reason, with its sizes."""
    sizes: dict[str, list[str]] = {}
    for entry in result.get("left_out", []):
        if entry["column"] == column:
            size = f"{entry['hidden']} x {entry['batch_size']}"
            sizes.setdefault(entry["reason"], []).append(size)
    return [f"no row for hidden x batch {', '.join(own)}: {why}" for why, own in sizes.items()]


def _keyed(rows: Sequence[Mapping[str, Any]]) -> dict[Key, Row]:
    return {Key(row["work"], row["hidden"], row["batch_size"]): _row(row) for row in rows}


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
