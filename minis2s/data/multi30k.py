"""Multi30k, German to English, fetched from its makers and kept in a cache folder."""

import os
from pathlib import Path

from minis2s.data.corpus import Corpus
from minis2s.data.reading import ReadOptions, read_pairs
from minis2s.errors import InputError

URL = (
    "https://raw.githubusercontent.com/multi30k/dataset/"
    "a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw/"
)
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


def load_multi30k(split: str) -> Corpus:
    paths = [_fetch(f"{STEMS[split]}.{language}.gz") for language in ("de", "en")]
    corpus = read_pairs(paths, ReadOptions())
    return corpus._replace(notes=(TERMS, *corpus.notes))


def _fetch(name: str) -> Path:
    """The path of a checked file, which is downloaded if it is missing or damaged."""
    import pooch

    folder = Path(os.environ.get("MINIS2S_DATA") or pooch.os_cache("minis2s")) / "multi30k"
    path = folder.expanduser() / name
    try:
        return Path(pooch.retrieve(URL + name, f"sha256:{SHA256[name]}", name, path.parent))
    except ValueError:
        cause = "the download has the wrong checksum"
    except OSError as error:
        cause = error.strerror or f"the download failed with {type(error).__name__}"
    state = "is damaged" if path.exists() else "is missing"
    raise InputError(
        f"{name} {state}, and {cause}. Put {', '.join(SHA256)} from {URL} into {path.parent}, "
        "or set MINIS2S_DATA to a folder that holds them in multi30k/"
    )
