"""What the DATA argument means: a name, a file of pairs, two aligned files, or a list of pairs."""

import datetime
import os
import random
import string
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from minis2s.data.corpus import NOT_TEXT, Corpus, Pair, collect_pairs
from minis2s.data.reading import ReadOptions, read_pairs
from minis2s.errors import InputError, checked_list, if_out_of_memory, wrong_type

PathLike = str | os.PathLike[str]
Data = PathLike | Iterable[PathLike] | Iterable[Sequence[str]]

HELD_OUT = 1000  # pairs in a task's validation split, and in its test split

# Spelled out here, since strftime follows the locale.
MONTHS = (
    *("January", "February", "March", "April", "May", "June", "July", "August"),
    *("September", "October", "November", "December"),
)
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
# 03/04/2021 is March in one country and April in another, so no spelling has that form.
SPELLINGS = (
    "{date.day} {month} {date.year}",
    "{date.day} {month:.3} {date.year}",
    "{date.day}{th} {month} {date.year}",
    "{date.day}{th} of {month} {date.year}",
    "{month} {date.day}, {date.year}",
    "{month} {date.day} {date.year}",
    "{month:.3} {date.day}, {date.year}",
    "{month} {date.day}{th}, {date.year}",
    "{weekday}, {date.day} {month} {date.year}",
    "{weekday:.3}, {month:.3} {date.day}, {date.year}",
    "{date.day:02}-{month:.3}-{date.year}",
    "{date.day:02}.{date.month:02}.{date.year}",
)

COMMIT = "a3d2e0d26b56f3846f66a952536ffed4e401d05a"
URL = f"https://raw.githubusercontent.com/multi30k/dataset/{COMMIT}/data/task1/raw/"
STEMS = {"train": "train", "valid": "val", "test": "test_2016_flickr"}
SHA256 = {
    "train.de.gz": "726e39b2fa9eb9ffb6dc763fb35a179f80fae06ffc5d28b6ace5faa883de28a6",
    "train.en.gz": "d79cfa999dd4c51d2cb42499b6796d5a882c3a8a961923c25a898c90f8bbd56f",
    "val.de.gz": "f0cba2f995189cf5770f29a8a9a537a3ad3f51657ad873405082ff6863a5e75a",
    "val.en.gz": "14f7d25ddd868909a9213e361768460edcacdd6ab9d1e77b92560dc10c10dc28",
    "test_2016_flickr.de.gz": "9204244e408ccb38d2a55cfcd344df15005fc42a07a6e55ca6c52b6ababb8cc8",
    "test_2016_flickr.en.gz": "611d361c6334bc7246101d48097c13cf5c4413c5befc793cc629934359d532d9",
}
TERMS = (
    "Multi30k is by Elliott, Frank, Sima'an and Specia (2016), "
    "who offer it for non-commercial research and education"
)


def checked_data(name: str, data: Data) -> list[Any]:
    """A list of paths or a list of pairs. Unlike a `zip`, it can be iterated twice."""
    if isinstance(data, str | os.PathLike):
        return [data]
    expected = "a name, a path, two paths or a list of (source, target) pairs"
    if isinstance(data, Mapping | set) or hasattr(data, "columns"):  # the last is a data frame
        raise wrong_type(name, type(data), f"{expected}, such as zip(sources, targets)")
    items = checked_list(name, data, expected)
    if not items:
        raise InputError(f"{name} is empty: it must be {expected}")
    if all(isinstance(item, str | os.PathLike) for item in items):
        return items
    return [_checked_pair(f"{name}[{k}]", item) for k, item in enumerate(items)]


def _checked_pair(name: str, pair: Any) -> tuple[str, str]:
    expected = "a pair of strings, (source, target)"
    sides = [] if isinstance(pair, Mapping | set) else checked_list(name, pair, expected)
    if len(sides) != 2 or not all(isinstance(s, str) and not NOT_TEXT.search(s) for s in sides):
        raise wrong_type(name, pair, expected)
    return str(sides[0]), str(sides[1])


def dataset_name(parts: list[Any]) -> str | None:
    """The data set that a result of `checked_data` names, or None if it means files or pairs."""
    return str(parts[0]) if len(parts) == 1 and parts[0] in NAMES else None


def load_split(data: Data, split: str, reading: ReadOptions | None = None) -> Corpus:
    """A split of a named data set. Files and lists have no splits, and are taken whole."""
    parts = checked_data("data", data)
    if isinstance(parts[0], tuple):
        return collect_pairs(enumerate(parts, start=1), "the list of pairs", "record")
    if name := dataset_name(parts):
        return load_task(name, split) if name in TASKS else load_multi30k(split)
    paths = [Path(part) for part in parts]
    if len(paths) == 1 and not os.path.exists(paths[0]):
        raise InputError(f"{paths[0]} is neither a file nor a data set ({', '.join(NAMES)})")
    with if_out_of_memory(f"{paths[0]} is too large to read: use a part of it"):
        return read_pairs(paths, reading or ReadOptions())


def load_multi30k(split: str) -> Corpus:
    paths = [_fetch(f"{STEMS[split]}.{language}.gz") for language in ("de", "en")]
    return read_pairs(paths, ReadOptions())._replace(notes=[TERMS])


def _fetch(name: str) -> Path:
    """The path of a checked file, which is downloaded if it is missing or damaged."""
    import pooch

    def download(url: str, temporary: str, _: object) -> None:
        os.remove(temporary)  # only its owner may read it, and a new file follows the umask
        with open(temporary, "xb") as file:
            pooch.HTTPDownloader()(url, file, None)

    folder = Path(os.environ.get("MINIS2S_DATA") or pooch.os_cache("minis2s")).expanduser()
    folder /= "multi30k"
    try:
        return Path(pooch.retrieve(URL + name, SHA256[name], name, folder, downloader=download))
    except ValueError:
        cause = "the download has the wrong checksum"
    except OSError as error:
        cause = error.strerror or f"the download failed with {type(error).__name__}"
    advice = f"Put {', '.join(SHA256)} from {URL} into {folder}, or into $MINIS2S_DATA/multi30k"
    raise InputError(f"cannot get {name}: {cause}. {advice}")


def dates(rng: random.Random) -> list[Pair]:
    """Days from 1950 to 2049, each in one spelling: "3 March 2021" → "2021-03-03"."""
    days = range(datetime.date(1950, 1, 1).toordinal(), datetime.date(2050, 1, 1).toordinal())
    pairs = []
    for date in map(datetime.date.fromordinal, rng.sample(days, 16_000 + 2 * HELD_OUT)):
        suffixes = {1: "st", 2: "nd", 3: "rd", 21: "st", 22: "nd", 23: "rd", 31: "st"}
        spelled = rng.choice(SPELLINGS).format(
            date=date,
            th=suffixes.get(date.day, "th"),
            month=MONTHS[date.month - 1],
            weekday=WEEKDAYS[date.weekday()],
        )
        pairs.append((spelled, date.isoformat()))
    return pairs


def addition(rng: random.Random) -> Pair:
    """Two numbers below 1,000: "57+862" → "919"."""
    a, b = (rng.randrange(rng.choice((10, 100, 1000, 1000))) for _ in range(2))
    return f"{a}+{b}", str(a + b)


def reverse(rng: random.Random) -> Pair:
    """Up to eight letters: "stressed" → "desserts"."""
    word = "".join(rng.choices(string.ascii_lowercase, k=rng.randint(1, 8)))
    return word, word[::-1]


def _distinct(problem: Callable[..., Pair], training: int, rng: random.Random) -> list[Pair]:
    found: dict[Pair, None] = {}
    while len(found) < training + 2 * HELD_OUT:
        found[problem(rng)] = None
    return rng.sample(list(found), len(found))  # the short problems were all found first


TASKS: dict[str, Callable[[random.Random], list[Pair]]] = {
    "dates": dates,
    "addition": partial(_distinct, addition, 40_000),
    "reverse": partial(_distinct, reverse, 30_000),
}
NAMES = (*TASKS, "multi30k")


def load_task(name: str, split: str) -> Corpus:
    """The splits are cut from one list of distinct problems, so none occurs in two of them."""
    pairs = TASKS[name](random.Random(0))
    test, valid, train = pairs[:HELD_OUT], pairs[HELD_OUT : 2 * HELD_OUT], pairs[2 * HELD_OUT :]
    pairs = {"test": test, "valid": valid, "train": train}[split]
    return Corpus(pairs, name, range(1, len(pairs) + 1))
