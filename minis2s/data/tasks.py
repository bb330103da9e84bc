"""Generated tasks, which need no download.

Each is the same at every call. The splits are cut from one list of distinct problems, so none
occurs in two of them.
"""

import datetime
import random
import string
from collections.abc import Callable

from minis2s.data.corpus import Corpus, Pair

HELD_OUT = 1000  # pairs in the validation split, and in the test split

# Spelled out here, since strftime follows the locale.
MONTHS = (
    *("January", "February", "March", "April", "May", "June", "July", "August"),
    *("September", "October", "November", "December"),
)
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
# 03/04/2021 is March in one country and April in another, so no spelling has that form.
SPELLINGS = (
    "{d} {month} {y}",
    "{d} {month:.3} {y}",
    "{d}{th} {month} {y}",
    "{d}{th} of {month} {y}",
    "{month} {d}, {y}",
    "{month} {d} {y}",
    "{month:.3} {d}, {y}",
    "{month} {d}{th}, {y}",
    "{weekday}, {d} {month} {y}",
    "{weekday:.3}, {month:.3} {d}, {y}",
    "{d:02}-{month:.3}-{y}",
    "{d:02}.{m:02}.{y}",
)


def dates(rng: random.Random) -> list[Pair]:
    """Days from 1950 to 2049, each in one spelling: "3 March 2021" → "2021-03-03"."""
    days = range(datetime.date(1950, 1, 1).toordinal(), datetime.date(2050, 1, 1).toordinal())
    pairs = []
    for date in map(datetime.date.fromordinal, rng.sample(days, 16_000 + 2 * HELD_OUT)):
        suffixes = {1: "st", 2: "nd", 3: "rd", 21: "st", 22: "nd", 23: "rd", 31: "st"}
        spelled = rng.choice(SPELLINGS).format(
            d=date.day,
            th=suffixes.get(date.day, "th"),
            m=date.month,
            month=MONTHS[date.month - 1],
            weekday=WEEKDAYS[date.weekday()],
            y=date.year,
        )
        pairs.append((spelled, date.isoformat()))
    return pairs


def addition(rng: random.Random) -> list[Pair]:
    """Two numbers below 1,000: "57+862" → "919"."""

    def problem() -> Pair:
        a, b = (rng.randrange(rng.choice((10, 100, 1000, 1000))) for _ in range(2))
        return f"{a}+{b}", str(a + b)

    return _distinct(problem, 40_000, rng)


def reverse(rng: random.Random) -> list[Pair]:
    """Up to eight letters: "stressed" → "desserts"."""

    def problem() -> Pair:
        word = "".join(rng.choices(string.ascii_lowercase, k=rng.randint(1, 8)))
        return word, word[::-1]

    return _distinct(problem, 30_000, rng)


def _distinct(problem: Callable[[], Pair], training: int, rng: random.Random) -> list[Pair]:
    found: dict[Pair, None] = {}
    while len(found) < training + 2 * HELD_OUT:
        found[problem()] = None
    return rng.sample(list(found), len(found))  # the short problems were all found first


TASKS = {"dates": dates, "addition": addition, "reverse": reverse}


def load_task(name: str, split: str) -> Corpus:
    rows = {
        "test": slice(HELD_OUT),
        "valid": slice(HELD_OUT, 2 * HELD_OUT),
        "train": slice(2 * HELD_OUT, None),
    }
    pairs = TASKS[name](random.Random(0))[rows[split]]
    return Corpus(pairs, name, range(1, len(pairs) + 1))
