"""The results as tables and pictures."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from minis2s.bench.machine import one_line, pinned_kernel_warning
from minis2s.bench.suite import HALF, REPLAYED, Result, describe_size
from minis2s.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LEGEND = """\
ms is the median; +/- is half the distance between the quartiles. GFLOP/s counts matrix products
only, and share is against that device's own large matmul. MB is the peak of its arrays."""
PROFILE_LEGEND = """\
The limit is the one of the device's two rates that allows the phase the lower speed, and share is
the phase's speed against it. MB is the least that must be read and written. Arrays that stay in a
cache can give a share above 100%."""
SIZES = {"batch_size": "batch size", "hidden": "hidden", "length": "length"}
PLOTTED = {  # a row's field, and the factor that gives this unit
    "milliseconds a step": ("seconds", 1e3),
    "target tokens a second": ("tokens_per_second", 1),
    "% of own matmul rate": ("matmul_share", 100),
}
COLOURS = {
    "embeddings": "tab:brown",
    "dropout": "tan",
    "per-step products": "tab:blue",
    "large products": "lightskyblue",
    "cell": "tab:orange",
    "bridge": "pink",
    "attention": "tab:purple",
    "output layer": "tab:green",
    "loss": "gold",
    "clipping": "lightcoral",
    "optimizer": "darkred",
    "other": "lightgrey",
}
STAGE_MARKERS = {"forward": ">", "backward": "<", "update": "o"}
MARKERS, LINES = "os^Dv", ("-", "--", ":", "-.")
# Older files do not state these, since the benchmark had only this model then.
FIRST_MODEL = {
    "cell": "lstm",
    "layers": 2,
    "attention": "none",
    "embedding": HALF,
    "vocabulary": 4000,
    "dropout": 0.5,
    "optimizer": "adam",
}


class Key(NamedTuple):
    work: str
    hidden: int
    batch_size: int
    length: int


class Series(NamedTuple):
    """The rows of one way of computing, such as the CPU of one machine."""

    label: str
    model: str
    hardware: str
    notes: list[str]
    rows: dict[Key, Result]


def read_series(paths: list[Path]) -> list[Series]:
    """The series in files that `minis2s bench --json` printed."""
    distinct = len({path.stem for path in paths}) == len(paths)
    found = []
    for path in paths:
        try:
            own = series_of(json.loads(path.read_bytes()), f"{path.stem if distinct else path} ")
            sweep_table(own + own)  # this reads every field, so it fails if one is wrong
            found += own
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        except (
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
            ArithmeticError,
            RecursionError,
        ):
            raise InputError(
                f"{path} is not the output of `minis2s bench --json` (without --profile)"
            ) from None
    return found


def series_of(result: Result, prefix: str = "") -> list[Series]:
    rows = {
        name: [r for r in result["results"] if r["device"] == name] for name in result["devices"]
    }
    if "cuda" in rows and "replayed" in result:  # the first release did not replay
        rows[REPLAYED] = result["replayed"]
    found = []
    for name, own in rows.items():
        hardware = describe_hardware(result, "cuda" if name == REPLAYED else name)
        notes = _notes(result, name, own)
        keyed = {_key(row, result): row for row in own}
        found.append(Series(prefix + name, describe_model(result), hardware, notes, keyed))
    return found


def _key(row: Result, result: Result) -> Key:
    length = row.get("length", result["model"]["steps"])
    return Key(str(row["work"]), int(row["hidden"]), int(row["batch_size"]), int(length))


def describe_model(result: Result) -> str:
    """Such as "cell lstm, layers 2, bidirectional". What is switched off is left out."""
    model = FIRST_MODEL | result["model"]
    parts = []
    for name, value in model.items():
        if value and value != "none" and name != "steps":
            words = name.replace("_", " ")
            parts.append(words if value is True else f"{words} {value}")
    return ", ".join(parts)


def describe_hardware(result: Result, name: str) -> str:
    device = result["devices"][name]
    rates = f"{result['dtype']} matmul {device['matmul_gflops']:,.0f} GFLOP/s"
    if "memory_gbps" in device:
        rates += f", memory {device['memory_gbps']:,.1f} GB/s"
    return f"{one_line(device)}; {rates}"


def cpu_notes(result: Result) -> list[str]:
    warning = pinned_kernel_warning(result["devices"]["cpu"])
    absent = [f"nothing was timed on {name}: {why}" for name, why in result["absent"].items()]
    return [warning, *absent] if warning else absent


def _notes(result: Result, name: str, rows: Sequence[Result]) -> list[str]:
    if name == "cpu":
        notes = cpu_notes(result)
    elif name == REPLAYED:
        notes = ["as `train` runs: one launch replays the recorded passes"]
    else:
        agreement = result["agreement"]
        transfer = max((row["transfer_seconds"] for row in rows), default=0)
        notes = [
            "launch by launch: Python starts each kernel, and at small sizes the GPU waits for it",
            f"loss and gradients equal the CPU's to {agreement['difference']:.0e}",
            f"timed apart: {agreement['compile_seconds']:.1f} s to compile, and up to "
            f"{transfer * 1e3:.1f} ms to upload a model and a batch",
        ]
    missing: dict[str, list[str]] = {}
    for entry in result.get("left_out", []):
        if entry["column"] == name:
            size = describe_size({"length": result["model"]["steps"], **entry})
            missing.setdefault(entry["reason"], []).append(size)
    return notes + [
        f"no row for {'; '.join(dict.fromkeys(sizes))}: {why}" for why, sizes in missing.items()
    ]


def sweep_table(series: Sequence[Series]) -> str:
    """The rows for the same work at the same size stand together."""
    base, lines = series[0], []
    for k, each in enumerate(series):
        if k == 0 or each.model != series[k - 1].model:
            lines.append(f"model: {each.model}")
        lines += [f"{each.label}: {each.hardware}", *(f"  {note}" for note in each.notes)]

    keys = list(dict.fromkeys(key for each in series for key in each.rows))
    steps = sorted(key for key in keys if key.work == "train_step")
    table = []
    for key, each in product([key for key in keys if key not in steps] + steps, series):
        if row := each.rows.get(key):
            low, high = row["quartile_seconds"]
            cells = {
                "work": key.work,
                "on": each.label,
                "hidden": str(key.hidden),
                "batch": str(key.batch_size),
                "length": str(key.length),
                "ms": f"{1e3 * row['seconds']:,.2f}",
                "+/-": f"{(high - low) / 2 / row['seconds']:.0%}",
                "tokens/s": f"{row['tokens_per_second']:,.0f}",
                "GFLOP/s": f"{row['gflops']:,.1f}" if row["gflops"] else "-",
                "share": _percent(row["matmul_share"]) if row["gflops"] else "-",
                "MB": f"{row['peak_bytes'] / 1e6:,.0f}",
            }
            if each is not base and key in base.rows:
                cells["speed-up"] = f"{_speed_up(each, base, key):.2f}x"
            table.append(cells)
    verdicts = [_verdict(each, base, steps) for each in series[1:]]
    return "\n".join([*lines, "", _tabulate(table, words=2), "", *verdicts, LEGEND])


def profile_table(result: Result) -> str:
    lines = [f"model: {describe_model(result)}", f"size: {describe_size(result['size'])}"]
    for name, profile in result["profiles"].items():
        step, total = profile["seconds"], sum(row["seconds"] for row in profile["phases"])
        table = [
            {
                "stage": row["stage"],
                "phase": f"{row['loop']}: {row['part']}" if row["loop"] else row["part"],
                "limit": row["limit"] or "-",
                "ms": f"{1e3 * row['seconds']:,.3f}",
                "of step": f"{row['seconds'] / step:.1%}",
                "MFLOP": f"{row['operations'] / 1e6:,.2f}",
                "MB": f"{row['bytes'] / 1e6:,.2f}",
                "share": _percent(row["share"]) if row["share"] else "-",
            }
            for row in profile["phases"]
        ]
        whole = "the whole step" if name == "cpu" else "the card's work in a whole step"
        lines += ["", f"{name}: {describe_hardware(result, name)}", _tabulate(table, words=3)]
        lines.append(
            f"The phases add up to {1e3 * total:,.2f} ms. Timed apart from them, {whole} takes "
            f"{1e3 * step:,.2f} ms ({total / step:.0%})."
        )
    return "\n".join([*lines, "", *cpu_notes(result), PROFILE_LEGEND])


def _tabulate(rows: Sequence[Mapping[str, str]], words: int) -> str:
    """The first few columns hold words, and the others numbers."""
    from tabulate import tabulate

    count = len({name for row in rows for name in row})
    alignment = ["left" if k < words else "right" for k in range(count)]
    return tabulate(rows, headers="keys", colalign=alignment, disable_numparse=True)


def _percent(share: float) -> str:
    """On a small workload, a GPU's share is far below 0.1%."""
    return f"{share:.1%}" if share >= 0.001 else f"{share:.3%}"


def _speed_up(series: Series, base: Series, key: Key) -> float:
    return float(series.rows[key]["tokens_per_second"] / base.rows[key]["tokens_per_second"])


def _verdict(series: Series, base: Series, steps: Sequence[Key]) -> str:
    """How fast the training step is beside the base's, and at which sizes it is the faster."""
    common = [key for key in steps if key in series.rows and key in base.rows]
    if not common:
        return f"{series.label} and {base.label} have no size in common."
    ratios = {key: _speed_up(series, base, key) for key in common}
    lowest, highest = f"{min(ratios.values()):.2f}", f"{max(ratios.values()):.2f}"
    span = lowest if lowest == highest else f"{lowest} to {highest}"
    ahead = [key for key in common if round(ratios[key], 2) > 1]
    if len(ahead) == len(common):
        where = "It is faster at every size that both have."
    elif ahead:
        sizes = "".join(f"\n  {describe_size(key._asdict())}" for key in ahead)
        where = f"It is faster only at:{sizes}"
    else:
        where = "It is not faster at any size that both have."
    other_model = "" if series.model == base.model else ", with another model"
    return f"{series.label} trains at {span} times the speed of {base.label}{other_model}. {where}"


def draw_sweep(figure: "Figure", series: Sequence[Series]) -> None:
    """The size with the most values is on the x axis. The next has a panel for each value."""
    from matplotlib.ticker import NullLocator

    steps = sorted({key for each in series for key in each.rows if key.work == "train_step"})
    if not steps:
        raise InputError("there is no training step to draw")
    values = {name: sorted({getattr(key, name) for key in steps}) for name in SIZES}
    x_name, panel_name, line_name = sorted(SIZES, key=lambda name: -len(values[name]))
    panels, legend = values[panel_name], {}
    figure.set_size_inches(max(8, 3.2 * len(panels)), 8 + 0.25 * len(series))
    grid = figure.subplots(3, len(panels), sharex=True, sharey="row", squeeze=False)

    for panel, column in zip(panels, grid.T, strict=True):
        column[0].set_title(f"{SIZES[panel_name]} {panel}")
        column[-1].set_xlabel(SIZES[x_name])
        for (k, each), (j, line) in product(enumerate(series), enumerate(values[line_name])):
            at = {panel_name: panel, line_name: line}
            keys = [Key("train_step", **at, **{x_name: x}) for x in values[x_name]]
            rows = {getattr(key, x_name): each.rows[key] for key in keys if key in each.rows}
            style = f"C{k % 10}{MARKERS[k % len(MARKERS)]}{LINES[j % len(LINES)]}"
            label = f"{each.label} ({each.hardware.split(',')[0]}), {SIZES[line_name]} {line}"
            for axes, (field, factor) in zip(column, PLOTTED.values(), strict=True):
                if rows:
                    y = [factor * row[field] for row in rows.values()]
                    (legend[_as_text(label)],) = axes.loglog(list(rows), y, style)
                axes.grid(True, alpha=0.3)

    for axes, meaning in zip(grid[:, 0], PLOTTED, strict=True):
        axes.set_ylabel(meaning)
        _plain_ticks(axes.yaxis)
    grid[0, 0].set_xticks(values[x_name], map(str, values[x_name]))
    grid[0, 0].xaxis.set_minor_locator(NullLocator())
    models = "\n".join(dict.fromkeys(each.model for each in series))
    figure.suptitle(_as_text(f"The training step\n{models}"), fontsize="medium", wrap=True)
    figure.legend(legend.values(), legend, loc="outside lower center", frameon=False)


def draw_profile(figure: "Figure", result: Result) -> None:
    """For each device, the stacked times and the roofline. A part has one colour in both."""
    profiles, legend = result["profiles"], {}
    figure.set_size_inches(11, 1.4 + 3.8 * len(profiles))
    grid = figure.subplots(len(profiles), 2, squeeze=False)

    for (name, profile), (bars, roofline) in zip(profiles.items(), grid, strict=True):
        device, ends = result["devices"][name], defaultdict[str, float](float)
        for row in profile["phases"]:
            bar = row["stage"] or "other"
            if bar in ("forward", "backward"):
                bar += (
                    f", {row['loop'].split()[0]}'s loops" if row["loop"] else ", outside the loops"
                )
            time, colour = 1e3 * row["seconds"], COLOURS[row["part"]]
            legend[row["part"]] = bars.barh(bar, time, left=ends[bar], color=colour, ec="white")
            ends[bar] += time
            if row["operations"] and row["seconds"]:
                point = row["operations"] / row["bytes"], row["operations"] / row["seconds"] / 1e9
                roofline.loglog(*point, STAGE_MARKERS[row["stage"]], color=colour, ms=8, mec="k")
        bars.invert_yaxis()
        bars.set_xlim(0, 1.05 * max(ends.values()))
        bars.set_xlabel(f"milliseconds, of {1e3 * profile['seconds']:,.1f} in a step")
        bars.set_title(_as_text(f"{name}: {device['name']}"))
        _draw_roof(roofline, device["matmul_gflops"], device["memory_gbps"])

    for stage, marker in STAGE_MARKERS.items():
        (legend[stage],) = roofline.plot([], [], marker, color="white", ms=8, mec="k")
    title = f"One training step: {describe_size(result['size'])}\n{describe_model(result)}"
    figure.suptitle(_as_text(title), fontsize="medium", wrap=True)
    figure.legend(legend.values(), legend, loc="outside lower center", frameon=False, ncols=7)


def _draw_roof(axes: Any, gflops: float, gbps: float) -> None:
    """Memory limits the work to the left of the ridge, and arithmetic that to its right."""
    ridge, (left, right) = gflops / gbps, axes.get_xlim()
    x = [min(left, ridge / 2), ridge, max(right, 2 * ridge)]
    axes.loglog(x, [x[0] * gbps, gflops, gflops], "k-", zorder=1)
    axes.set_title(f"The limits: {gbps:,.0f} GB/s, and {gflops:,.0f} GFLOP/s")
    axes.set(xlabel="operations for each byte", ylabel="GFLOP/s")
    axes.grid(True, alpha=0.3)
    _plain_ticks(axes.xaxis)
    _plain_ticks(axes.yaxis)


def _plain_ticks(axis: Any) -> None:
    """Write 200 on a logarithmic axis, and not 2·10². If there is room, mark 2 and 5 too."""
    from matplotlib.ticker import LogLocator, NullFormatter

    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high / low < 1000 else (1,)))
    axis.set_major_formatter("{x:,.10g}")
    axis.set_minor_formatter(NullFormatter())


def _as_text(text: str) -> str:
    """Matplotlib would read what stands between two $ signs as a formula."""
    return text.replace("$", r"\$")
