"""The download, against a local server with made-up files."""

import gzip
import hashlib
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest

from minis2s import InputError
from minis2s.data import datasets

PAIRS = [("Ein Igel.", "A hedgehog.")]


@pytest.fixture
def site(monkeypatch, tmp_path):
    files = {
        "val.de.gz": gzip.compress(b"Ein Igel.\n"),
        "val.en.gz": gzip.compress(b"A hedgehog.\n"),
    }
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path[1:])
            self.send_response(200)
            self.end_headers()
            self.wfile.write(files[self.path[1:]])

        def log_message(self, *_):
            pass

    server = HTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()

    def stop():
        server.shutdown()
        server.server_close()

    monkeypatch.setenv("MINIS2S_DATA", str(tmp_path))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(datasets, "URL", f"http://127.0.0.1:{server.server_port}/")
    for name, content in files.items():
        monkeypatch.setitem(datasets.SHA256, name, hashlib.sha256(content).hexdigest())
    yield SimpleNamespace(files=files, requests=requests, stop=stop, cache=tmp_path / "multi30k")
    stop()


def test_files_are_downloaded_once_and_come_with_their_terms(site):
    for _ in range(2):
        corpus = datasets.load_multi30k("valid")
        assert corpus.pairs == PAIRS
        assert "non-commercial" in corpus.notes[0]
    assert site.requests == ["val.de.gz", "val.en.gz"]


def test_a_damaged_file_is_downloaded_again(site):
    datasets.load_multi30k("valid")
    (site.cache / "val.en.gz").write_bytes(b"cut short")
    assert datasets.load_multi30k("valid").pairs == PAIRS


def test_a_download_with_the_wrong_checksum_is_not_kept(site):
    site.files["val.de.gz"] = gzip.compress(b"Etwas anderes.\n")
    with pytest.raises(InputError, match="wrong checksum"):
        datasets.load_multi30k("valid")
    assert list(site.cache.iterdir()) == []


def test_offline_the_error_says_which_files_to_put_where(site):
    site.stop()
    with pytest.raises(InputError) as error:
        datasets.load_multi30k("valid")
    assert all(
        part in str(error.value) for part in [*datasets.SHA256, datasets.URL, str(site.cache)]
    )


def test_all_the_real_pairs_load():
    folder = Path(os.environ.get("MINIS2S_DATA", "."), "multi30k")
    if "MINIS2S_DATA" not in os.environ or not all((folder / n).exists() for n in datasets.SHA256):
        pytest.skip("MINIS2S_DATA does not hold Multi30k")
    counts = [len(datasets.load_multi30k(split).pairs) for split in ("train", "valid", "test")]
    assert counts == [29_000, 1014, 1000]
