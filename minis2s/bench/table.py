"""The benchmark as a table for people."""

from collections.abc import Sequence

from minis2s.bench.columns import Column, Key, Row

LEGEND = """\
tokens/s is the median; +/- is half the distance between the quartiles. GFLOP/s counts matrix
products only, and share is against that device's own large matmul. MB is the peak of its arrays."""
RATES, USE = ["tokens/s", "+/-"], ["GFLOP/s", "share", "MB"]
MOST_IN_ONE_TABLE = 2  # more columns than this are too wide for a terminal, and get two tables


def render(columns: Sequence[Column]) -> str:
    lines = []
    for column in columns:
        lines += [f"{column.label}: {column.hardware}", *(f"  {note}" for note in column.notes)]

    keys = sorted(
        dict.fromkeys(key for column in columns for key in column.rows),
        key=lambda key: (key.hidden, key.batch_size) if key.work == "train_step" else (0, 0),
    )
    tables = [RATES + USE] if len(columns) <= MOST_IN_ONE_TABLE else [RATES, USE]
    for fields in tables:
        lines += ["", *_table(columns, keys, fields)]
    crossovers = [_overtaking(column, columns[0], keys) for column in columns[1:]]
    return "\n".join([*lines, "", *crossovers, LEGEND])


def _table(columns: Sequence[Column], keys: Sequence[Key], fields: list[str]) -> list[str]:
    """Beside the rates stands each column's speed-up over the first."""
    base = columns[0]
    blocks = [_block("", ["work", "hidden", "batch"], [list(map(str, key)) for key in keys])]
    for column in columns:
        header = [*fields, "speed-up"] if column is not base and RATES[0] in fields else fields
        rows = [_cells(column.rows.get(key), _speed_up(column, base, key)) for key in keys]
        cells = [[row.get(field, "-") for field in header] for row in rows]
        blocks.append(_block(column.label, header, cells))
    return [" | ".join(parts).rstrip() for parts in zip(*blocks, strict=True)]


def _cells(row: Row | None, speed_up: float | None) -> dict[str, str]:
    if row is None:
        return {}
    return {
        "tokens/s": f"{row.tokens_per_second:,.0f}",
        "+/-": f"{row.spread:.0%}",
        "GFLOP/s": "-" if row.gflops is None else f"{row.gflops:,.1f}",
        "share": "-" if row.matmul_share is None else _percent(row.matmul_share),
        "MB": f"{row.peak_bytes / 1e6:,.0f}",
        "speed-up": "-" if speed_up is None else f"{speed_up:.2f}x",
    }


def _percent(share: float) -> str:
    """On a small workload, a GPU's share is far below 0.1%."""
    return f"{share:.1%}" if share >= 0.001 else f"{share:.3%}"


def _block(title: str, header: list[str], cells: list[list[str]]) -> list[str]:
    """Lines of equal width: the title, the header, and the rows."""
    widths = [max(map(len, field)) for field in zip(header, *cells, strict=True)]
    lines = [title, *("  ".join(map(str.rjust, row, widths)) for row in [header, *cells])]
    return [line.ljust(max(map(len, lines))) for line in lines]


def _speed_up(column: Column, base: Column, key: Key) -> float | None:
    if key not in column.rows or key not in base.rows:
        return None
    return column.rows[key].tokens_per_second / base.rows[key].tokens_per_second


def _overtaking(column: Column, base: Column, keys: Sequence[Key]) -> str:
    """For each hidden size, the batch size from which this column's training step stays ahead."""
    starts: dict[int, int | None] = {}
    for key in keys:
        if key.work == "train_step" and (ratio := _speed_up(column, base, key)):
            starts[key.hidden] = (starts.get(key.hidden) or key.batch_size) if ratio > 1 else None
    verdicts = [
        f"at hidden {hidden} " + (f"from batch {start}" if start else "not at the largest batch")
        for hidden, start in starts.items()
    ]
    where = ", ".join(verdicts) or "unknown, since they have no size in common"
    return f"{column.label} trains faster than {base.label}: {where}."
