import datetime
import re

import pytest

from minis2s.data.datasets import TASKS, load_task
from tests.helpers import sampled


def read_date(text):
    """By the standard library, in every way that fits."""
    text = re.sub(r"(?<=\d)(st|nd|rd|th)\b|,| of", "", text)
    found = set()
    for form in ("%d %B %Y", "%d %b %Y", "%B %d %Y", "%b %d %Y", "%d-%b-%Y", "%d.%m.%Y"):
        for weekday in ("", "%A ", "%a "):
            try:
                found.add(datetime.datetime.strptime(text, weekday + form).date().isoformat())
            except ValueError:
                continue
    (answer,) = found
    return answer


SOLVERS = {
    "dates": read_date,
    "addition": lambda text: str(sum(map(int, text.split("+")))),
    "reverse": lambda text: text[::-1],
}


@pytest.mark.parametrize("name", sampled(TASKS, quick=["dates", "reverse"]))
def test_no_source_occurs_twice_in_or_across_splits(name):
    pairs = [pair for split in ("train", "valid", "test") for pair in load_task(name, split).pairs]
    assert len({source.lower() for source, _ in pairs}) == len(pairs) > 10_000
    if name == "dates":
        assert len({date for _, date in pairs}) == len(pairs)  # nor a day, in another spelling


@pytest.mark.parametrize("name", TASKS)
def test_the_answers_are_right_and_the_same_every_time(name):
    pairs = load_task(name, "test").pairs
    assert pairs == load_task(name, "test").pairs
    assert all(SOLVERS[name](source) == target for source, target in pairs[:200])
