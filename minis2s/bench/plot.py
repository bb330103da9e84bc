"""The sweep as a picture: where one device overtakes another, and why."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from minis2s.bench.columns import Column

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MARKERS = "os^Dv"


def draw_sweep(figure: "Figure", columns: Sequence[Column]) -> None:
    """A panel for each hidden size: the rate above, the share of the matmul rate below.

    Every axis is logarithmic, since a GPU's share runs from a millionth to over a half.
    """
    from matplotlib.ticker import FuncFormatter, NullLocator

    keys = sorted({key for column in columns for key in column.rows if key.work == "train_step"})
    sizes = sorted({key.hidden for key in keys})
    batches = sorted({key.batch_size for key in keys})
    figure.set_size_inches(max(9, 3.2 * len(sizes)), 6.5 + 0.25 * len(columns))
    rates, shares = figure.subplots(2, len(sizes), sharex=True, sharey="row", squeeze=False)

    for hidden, above, below in zip(sizes, rates, shares, strict=True):
        for k, column in enumerate(columns):
            own = [key for key in keys if key.hidden == hidden and key in column.rows]
            x, rows = [key.batch_size for key in own], [column.rows[key] for key in own]
            style = f"C{k}{MARKERS[k % len(MARKERS)]}-"
            label = f"{column.label}: {column.hardware.split(',')[0]}".replace("$", r"\$")
            above.loglog(x, [row.tokens_per_second for row in rows], style, label=label)
            below.loglog(x, [row.matmul_share for row in rows], style)
        above.set_title(f"hidden {hidden}")
        below.set_xticks(batches, map(str, batches))
        below.xaxis.set_minor_locator(NullLocator())
        below.set_xlabel("batch size")
        above.grid(alpha=0.3)
        below.grid(alpha=0.3)

    rates[0].set_ylabel("target tokens a second")
    shares[0].set_ylabel("share of the device's own matmul rate")
    lowest, highest = shares[0].get_ylim()
    shares[0].set_ylim(min(lowest, 0.01), max(highest, 1))
    shares[0].yaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:g}%"))
    rates[0].yaxis.set_major_formatter(FuncFormatter(lambda rate, _: f"{rate:,.10g}"))
    figure.suptitle("The training step. A device is fast only where the work keeps it busy.")
    figure.legend(*rates[0].get_legend_handles_labels(), loc="outside lower center", frameon=False)
