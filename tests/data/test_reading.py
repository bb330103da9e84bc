import gzip

import pytest

from minis2s import InputError
from minis2s.data.datasets import load_split, load_training_data

PAIRS = [('"Hi', "Grüß dich"), ("NA", "007")]
CLEAN = '"Hi\tGrüß dich\nNA\t007\n'


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.rstrip(),
        "\n" + CLEAN.replace("\n", "\n\t\n"),
        "Source\tTarget\n" + CLEAN,
        "\nSource\tTarget\n" + CLEAN,
        CLEAN.replace("ü", "u\u0308"),
        CLEAN.replace("\t", " \t ").replace("ß ", "ß\u2028"),
        CLEAN.replace("\n", "\tCC-BY\n"),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_pairs(write, content):
    assert load_split(write("pairs.tsv", content), "train").pairs == PAIRS


def test_a_gzipped_file_gives_the_same_pairs(write):
    assert load_split(write("pairs.tsv.GZ", gzip.compress(CLEAN.encode())), "train").pairs == PAIRS


def test_aligned_files_stay_aligned(write):
    source = write("de", "a\tb\n\nc\x0cd\x85e\nf\n\n\n")
    corpus = load_split([source, write("en", "1\n2\n3\n4")], "train")
    assert corpus.pairs == [("a b", "1"), ("c d e", "3"), ("f", "4")]
    assert corpus.notes[0].endswith("dropped pairs with a blank side on line 2")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a": ""}, "no pair"),
        ({"a": "\n \n"}, "no pair"),
        ({"a": "x\ty\nx,y\n"}, "line 2 has no tab"),
        ({"a": "x\ty\rz\tw\r"}, "CR alone"),
        ({"a": "1\teng\tx\ty\n"}, "line 1 has 4 columns"),
        ({"a": b"x\ty\n\xfc\ty\n"}, "line 2 is not UTF-8"),
        ({"a.gz": gzip.compress(CLEAN.encode())[:-9]}, "cannot read"),
        ({"a": "x\n", "b": ""}, "b is empty"),
        ({"a": "1\n2\n3\n", "b": "1\n2\n"}, "has 3 lines but .* has 2"),
        ({"a": "", "b": "", "c": ""}, "not 3 files"),
    ],
)
def test_bad_files_are_refused_with_the_cause(write, files, message):
    with pytest.raises(InputError, match=message):
        load_split([write(*file) for file in files.items()], "train")


@pytest.mark.parametrize(("count", "held_out"), [(2, 1), (100, 5), (30_000, 1000)])
def test_a_share_of_the_pairs_is_held_out(write, count, held_out):
    path = write("pairs", "".join(f"{k}\t{k}\n" for k in range(count)))
    train, valid = load_training_data(path, None, seed=0)
    assert len(valid.pairs) == held_out
    assert sorted(train.pairs + valid.pairs) == sorted(load_split(path, "train").pairs)


def test_the_held_out_share_follows_the_seed(write):
    path = write("pairs", "".join(f"{k}\t{k}\n" for k in range(100)))
    first, again, other = (load_training_data(path, None, seed)[1] for seed in (0, 0, 1))
    assert first == again != other


def test_repeated_pairs_are_kept_even_if_they_validate_too(write):
    train, valid = load_training_data(write("t", CLEAN * 2), write("v", CLEAN), seed=0)
    assert (train.pairs, valid.pairs) == (PAIRS * 2, PAIRS)
