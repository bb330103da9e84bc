"""The results as tables and pictures."""

import json
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import groupby, pairwise, product
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from minis2s.bench.machine import one_line, pinned_kernel_warning
from minis2s.bench.profile import PARTS
from minis2s.bench.suite import REPLAYED, Result, describe_size
from minis2s.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LEGEND = """\
ms is the median; +/- is half the distance between the quartiles, and a difference within both rows'
+/- is a tie. GFLOP/s counts the layers' matrix products only, and share is against that device's
own large matmul. MB is the peak of its arrays."""
PROFILE_LEGEND = """\
calls are those of NumPy, or the nodes of a GPU's graph. MB is the least that must be read and
written, and - is not known. share is the part of a phase's time that its limit explains. Arrays
that stay in a cache can give a share above 100%."""
ADVICE = {  # by the limit that holds the most time
    "arithmetic": "a faster processor, or fewer operations: a smaller hidden size or vocabulary",
    "memory": "fewer passes over its arrays, as in fused kernels, or faster memory",
    "overhead": "fewer calls, as in fused kernels. A larger batch would add little time",
    "unknown": "less time in the phases with no known limit, such as a cell of your own",
}
PLACES = dict.fromkeys(["output layer", "loss"], "the output layer and its loss")
PLACES |= dict.fromkeys(["clipping", "optimizer"], "the update")
PLOTTED = {  # a row's field, and the factor that gives this unit
    "milliseconds a step": ("seconds", 1e3),
    "target tokens a second": ("tokens_per_second", 1),
    "% of own matmul rate": ("matmul_share", 100),
}
SIZES = {"batch size": "batch_size", "hidden": "hidden", "length": "length"}  # fields of a Key
STAGE_MARKERS = {"forward": ">", "backward": "<", "update": "o"}
LINES = "-o", "--s", ":^", "-.D"


class Key(NamedTuple):
    work: str
    hidden: int
    batch_size: int
    length: int


class Series:
    """The rows of one way of computing, such as the CPU of one machine."""

    def __init__(self, result: Result, name: str, prefix: str) -> None:
        device, field = ("cuda", "replayed") if name == REPLAYED else (name, "results")
        self.label, self.notes = prefix + name, notes_on(result, name)
        self.model, self.hardware = describe_model(result), describe_hardware(result, device)
        self.rows = {_key(row, result): row for row in result[field] if row["device"] == device}


def read_series(paths: list[Path]) -> list[Series]:
    distinct = len({path.stem for path in paths}) == len(paths)
    found = []
    for path in paths:
        try:
            own = series_of(json.loads(path.read_bytes()), f"{path.stem if distinct else path} ")
            sweep_table(own + own)  # this reads every field, so it fails if one is wrong
            found += own
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        except Exception:  # a file can be wrong in any way
            raise InputError(f"{path} is not the output of a `bench --json` sweep") from None
    return found


def series_of(result: Result, prefix: str = "") -> list[Series]:
    names = list(result["devices"])
    if "cuda" in names and "replayed" in result:  # the first release did not replay
        names.append(REPLAYED)
    return [Series(result, name, prefix) for name in names]


def _key(row: Result, result: Result) -> Key:
    length = row.get("length", result["model"]["steps"])  # older files have one length
    return Key(str(row.get("work")), int(row["hidden"]), int(row["batch_size"]), int(length))


def describe_model(result: Result) -> str:
    """Such as "cell lstm, layers 2, bidirectional". What is switched off is left out."""
    model = {name.replace("_", " "): value for name, value in result["model"].items()}
    shown = [name for name in model if model[name] and model[name] != "none" and name != "steps"]
    return ", ".join(name if model[name] is True else f"{name} {model[name]}" for name in shown)


def describe_hardware(result: Result, name: str) -> str:
    device = result["devices"][name]
    rates = f"{result['dtype']} matmul {device['matmul_gflops']:,.0f} GFLOP/s"
    if "call_seconds" in device:
        rates += f", memory {device['memory_gbps']:,.1f} GB/s"
        rates += f", a call {1e9 * device['call_seconds']:,.0f} ns"
    return f"{one_line(device)}; {rates}"


def notes_on(result: Result, name: str) -> list[str]:
    if name == "cpu":
        notes = [f"nothing was timed on {other}: {why}" for other, why in result["absent"].items()]
        notes += filter(None, [pinned_kernel_warning(result["devices"]["cpu"])])
    elif name == REPLAYED:
        notes = ["as `train` runs: one launch replays the recorded passes"]
    else:
        agreement = result["agreement"]
        transfer = max(row["transfer_seconds"] for row in result["results"])
        notes = [
            "launch by launch: Python starts each kernel, and at small sizes the GPU waits for it",
            f"loss and gradients equal the CPU's to {agreement['difference']:.0e}",
            f"timed apart: {agreement['compile_seconds']:.1f} s to compile, and up to "
            f"{transfer * 1e3:.1f} ms to upload a model and a batch",
        ]
    for entry in result.get("left_out", []):
        if entry["column"] == name:
            size = describe_size(_key(entry, result)._asdict())
            notes.append(f"no row for {size}: {entry['reason']}")
    return list(dict.fromkeys(notes))


def sweep_table(series: Sequence[Series]) -> str:
    """The rows for the same work at the same size stand together."""
    base, lines = series[0], []
    for k, each in enumerate(series):
        if k == 0 or each.model != series[k - 1].model:
            lines.append(f"model: {each.model}")
        lines += [f"{each.label}: {each.hardware}", *(f"  {note}" for note in each.notes)]

    keys = list(dict.fromkeys(key for each in series for key in each.rows))
    keys.sort(key=lambda key: key if key.work == "train_step" else ())  # the steps last, by size
    table = []
    for key, each in product(keys, series):
        if row := each.rows.get(key):
            cells = {
                "work": key.work,
                "on": each.label,
                "hidden": str(key.hidden),
                "batch": str(key.batch_size),
                "length": str(key.length),
                "ms": f"{1e3 * row['seconds']:,.2f}",
                "+/-": f"{_spread(row):.0%}",
                "tokens/s": f"{row['tokens_per_second']:,.0f}",
                "GFLOP/s": f"{row['gflops']:,.1f}" if row["gflops"] else "-",
                "share": f"{100 * row['matmul_share']:.3g}%" if row["gflops"] else "-",
                "MB": f"{row['peak_bytes'] / 1e6:,.0f}",
            }
            if each is not base and key in base.rows:
                ratio, outcome = _race(row, base.rows[key])
                cells |= {"speed-up": f"{ratio:.2f}x", "outcome": outcome}
            table.append(cells)
    verdicts = [_verdict(each, base) for each in series[1:]]
    return "\n".join([*lines, "", _tabulate(table, words=2), "", *verdicts, LEGEND])


def profile_table(result: Result) -> str:
    lines = [f"model: {describe_model(result)}", f"size: {describe_size(result['size'])}"]
    tables = []
    for name, profile in result["profiles"].items():
        step, total = profile["seconds"], sum(row["seconds"] for row in profile["phases"])
        table = [
            {
                "stage": row["stage"],
                "phase": f"{row['loop']}: {row['part']}" if row["loop"] else row["part"],
                "limit": row["limit"] or "-",
                "ms": f"{1e3 * row['seconds']:,.3f}",
                "of step": f"{row['seconds'] / total:.1%}",
                "calls": f"{row['calls']:,}",
                "MFLOP": f"{row['operations'] / 1e6:,.2f}" if row["bytes"] else "-",
                "MB": f"{row['bytes'] / 1e6:,.2f}" if row["bytes"] else "-",
                "share": f"{row['share']:.1%}" if row["share"] else "-",
            }
            for row in profile["phases"]
        ]
        lines += ["", f"{name}: {describe_hardware(result, name)}", *_summary(name, profile)]
        tables += ["", f"The phases on {name}:", _tabulate(table, words=3)]
        tables.append(f"They add up to {total / step:.0%} of the step, which is timed apart.")
    return "\n".join([*lines, *tables, "", *notes_on(result, "cpu"), PROFILE_LEGEND])


def _summary(device: str, profile: Result) -> list[str]:
    limits, places = dict.fromkeys(ADVICE, 0.0), defaultdict[str, float](float)
    for row in profile["phases"]:
        place = "the time loops" if row["loop"] else PLACES.get(row["part"], "all else")
        places[place] += row["seconds"]
        limits[row["limit"] or "unknown"] += row["seconds"]

    def shares(seconds: dict[str, float]) -> str:
        names = sorted(seconds, key=lambda name: -seconds[name])
        return ", ".join(f"{name} {seconds[name] / sum(seconds.values()):.0%}" for name in names)

    step = "A step" if device == "cpu" else "The card's work in a step"
    calls = sum(row["calls"] for row in profile["phases"])
    return [
        f"{step} takes {1e3 * profile['seconds']:,.2f} ms, and makes {calls:,} calls.",
        f"Its time by limit: {shares(limits)}.",
        f"Its time by place: {shares(places)}.",
        f"To be faster, it needs {ADVICE[max(limits, key=limits.__getitem__)]}.",
    ]


def _tabulate(rows: list[dict[str, str]], words: int) -> str:
    """The first few columns hold words, and the others numbers."""
    from tabulate import tabulate

    left = ["left"] * words
    return tabulate(rows, "keys", stralign="right", colalign=left, disable_numparse=True)


def _spread(row: Result) -> float:
    low, high = row["quartile_seconds"]
    return float((high - low) / 2 / row["seconds"])


def _race(row: Result, base: Result) -> tuple[float, str]:
    """The row's speed over the base's. It is a tie if their times, with their spreads, overlap."""
    ratio = row["tokens_per_second"] / base["tokens_per_second"]
    if round(abs(ratio - 1), 2) <= _spread(row) + ratio * _spread(base):
        return ratio, "a tie"
    return ratio, "faster" if ratio > 1 else "slower"


def _verdict(series: Series, base: Series) -> str:
    """How fast the training step is beside the base's, and between which sizes that changes."""
    steps = [key for key in series.rows if key in base.rows and key.work == "train_step"]
    if not steps:
        return f"{series.label} and {base.label} have no size in common."
    races = {key: _race(series.rows[key], base.rows[key]) for key in steps}
    ratios, outcomes = zip(*races.values(), strict=True)
    span = " to ".join(dict.fromkeys(f"{ratio:,.2f}" for ratio in (min(ratios), max(ratios))))
    text = f"{series.label} trains at {span} times the speed of {base.label}."
    if len(set(outcomes)) == 1:
        return f"{text} It is {outcomes[0]} at every size that both have."
    x_name, lines = _along_one_size(steps)
    for line, keys in lines.items():
        outcome = {x: races[key][1] for x, key in keys.items()}
        runs = [f"{how} at {', '.join(map(str, xs))}" for how, xs in groupby(outcome, outcome.get)]
        text += f"\n  {line}, by {x_name}: {'; '.join(runs)}."
        for low, high in pairwise(x for x in outcome if outcome[x] != "a tie"):
            if outcome[low] != outcome[high]:
                text += f" The crossover is between {low} and {high}."
    return text


def _along_one_size(keys: Collection[Key]) -> tuple[str, dict[str, dict[int, Key]]]:
    """The size with the most values, and for each choice of the others, the key at each value."""
    x_name = max(SIZES, key=lambda name: len({getattr(key, SIZES[name]) for key in keys}))
    lines: dict[str, dict[int, Key]] = defaultdict(dict)
    for key in sorted(keys):
        others = [f"{name} {getattr(key, SIZES[name])}" for name in SIZES if name != x_name]
        lines[", ".join(others)][getattr(key, SIZES[x_name])] = key
    return x_name, lines


def draw_sweep(figure: "Figure", series: Sequence[Series]) -> None:
    """The size with the most values is on the x axis. The other two choose a line's colour."""
    steps = {key for each in series for key in each.rows if key.work == "train_step"}
    x_name, lines = _along_one_size(steps)
    ticks = sorted({x for keys in lines.values() for x in keys})
    legend, panels = {}, figure.subplots(1, len(PLOTTED))
    for axes, (meaning, (field, factor)) in zip(panels, PLOTTED.items(), strict=True):
        for (k, each), (j, line) in product(enumerate(series), enumerate(lines)):
            if x := [size for size, key in lines[line].items() if key in each.rows]:
                y = [factor * each.rows[lines[line][size]][field] for size in x]
                label = f"{each.label}, {line}"
                (legend[label],) = axes.loglog(x, y, LINES[k % len(LINES)], color=f"C{j}")
        axes.set(xlabel=x_name, ylabel=meaning)
        axes.set_xticks(ticks, map(str, ticks))
        axes.set_xticks([], minor=True)
        axes.grid(True, alpha=0.3)
    title = [f"{each.label} ({each.hardware.split(',')[0]}): {each.model}" for each in series]
    figure.set_size_inches(12, 4.5 + 0.1 * len(legend) + 0.2 * len(series))
    _annotate(figure, ["The training step", *title], legend, columns=3)


def draw_profile(figure: "Figure", result: Result) -> None:
    """For each device, the stacked times and the roofline. A part has one colour in both."""
    from matplotlib import colormaps

    profiles, legend = result["profiles"], {}
    colours = {part: colormaps["Paired"](k) for k, part in enumerate(PARTS)}
    figure.set_size_inches(12, 1.4 + 3.8 * len(profiles))
    grid = figure.subplots(len(profiles), 2, squeeze=False)

    for (name, profile), (bars, roofline) in zip(profiles.items(), grid, strict=True):
        device, ends = result["devices"][name], defaultdict[str, float](float)
        for row in profile["phases"]:
            bar = f"{row['stage'] or 'other'}, {row['loop'] or 'outside the loops'}"
            time, colour = 1e3 * row["seconds"], colours[row["part"]]
            legend[row["part"]] = bars.barh(bar, time, left=ends[bar], color=colour, ec="white")
            ends[bar] += time
            if row["operations"] and row["seconds"]:
                point = row["operations"] / row["bytes"], row["operations"] / row["seconds"] / 1e9
                roofline.loglog(*point, STAGE_MARKERS[row["stage"]], color=colour, ms=8, mec="k")
        bars.invert_yaxis()
        bars.set(xlim=(0, 1.05 * max(ends.values())), title=f"{name}: {device['name']}")
        bars.set_xlabel(f"milliseconds, of {1e3 * profile['seconds']:,.1f} in a step")

        # Memory limits the work to the left of the ridge, and arithmetic that to its right.
        gflops, gbps = device["matmul_gflops"], device["memory_gbps"]
        ridge, (left, right) = gflops / gbps, roofline.get_xlim()
        x = [min(left, ridge / 2), ridge, max(right, 2 * ridge)]
        roofline.loglog(x, [x[0] * gbps, gflops, gflops], "k-", zorder=1)
        roofline.set_title(f"The limits: {gbps:,.0f} GB/s, and {gflops:,.0f} GFLOP/s")
        roofline.set(xlabel="operations for each byte", ylabel="GFLOP/s")
        roofline.grid(True, alpha=0.3)

    for stage, marker in STAGE_MARKERS.items():
        (legend[stage],) = roofline.plot([], [], marker, color="white", ms=8, mec="k")
    title = [f"One training step: {describe_size(result['size'])}", describe_model(result)]
    _annotate(figure, title, legend, columns=7)


def _annotate(figure: "Figure", title: list[str], legend: dict[str, Any], columns: int) -> None:
    """Matplotlib would read what stands between two $ signs as a formula."""
    figure.suptitle("\n".join(title).replace("$", r"\$"), fontsize="medium", wrap=True)
    labels = [label.replace("$", r"\$") for label in legend]
    figure.legend(legend.values(), labels, loc="outside lower center", ncols=columns)
