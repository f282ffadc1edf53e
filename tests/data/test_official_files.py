"""Fetching, unpacking and caching, against a server on this machine."""

import concurrent.futures
import http.server
import lzma
import threading

import numpy as np
import pytest

from tff_fedopt import InputError
from tff_fedopt.data import emnist, sample_files
from tff_fedopt.data.official import OfficialFiles

NAME = "emnist_all.sqlite"


def write_emnist(path, label=3):
    def examples(count):
        return [{"pixels": np.full(784, n / 8, "f"), "label": label} for n in range(count)]

    clients = {"b": examples(3), "a": examples(2), "empty": []}
    path.unlink(missing_ok=True)
    sample_files.write_database(path, {"all_train": clients, "all_test": {"a": examples(1)}})


@pytest.fixture
def served(tmp_path):
    """Official files whose address is a loopback server, and that server."""
    write_emnist(tmp_path / NAME)
    content = lzma.compress((tmp_path / NAME).read_bytes())

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.paths.append(self.path)
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content[: server.cut])

    server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
    server.paths, server.cut = [], None
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}"
    yield OfficialFiles(tmp_path / "data", tmp_path / "cache", url), server
    server.shutdown()
    server.server_close()


def test_runs_that_share_a_cache_download_and_decode_once(served):
    official, server = served
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        loaded = list(pool.map(lambda _: emnist.load(official, False), range(3)))
    assert server.paths == [f"/{NAME}.lzma"]
    for train, _ in loaded:
        assert (train.ids, train.sizes.tolist()) == (["a", "b", "empty"], [2, 3, 0])
        assert train.examples(1)[0][:, 0, 0, 0].tolist() == [0, 1 / 8, 2 / 8]
        assert isinstance(train.examples(1)[0].base.base, np.memmap)


def test_a_broken_download_leaves_nothing_and_says_what_to_do(served):
    official, server = served
    server.cut = 100
    with pytest.raises(InputError, match=r"bytes short.*--data_dir"):
        emnist.load(official, False)
    assert not list(official.data_dir.glob("*.lzma"))
    server.shutdown()
    server.server_close()
    with pytest.raises(InputError, match="If this machine is offline"):
        emnist.load(official, False)


def test_a_damaged_cache_is_rebuilt_and_a_damaged_archive_is_named(served):
    official, _ = served
    before = emnist.load(official, False)[0].fingerprint
    for column in official.cache_dir.glob("*/0.0.bin"):
        column.write_bytes(b"")
    assert emnist.load(official, False)[0].fingerprint == before
    archive = official.data_dir / f"{NAME}.lzma"
    archive.write_bytes(archive.read_bytes()[:200])
    with pytest.raises(InputError, match="damaged or cut short"):
        emnist.load(official, False)


def test_the_cache_follows_its_source(served):
    official, server = served
    official.data_dir.mkdir()
    for label in (3, 4):
        write_emnist(official.data_dir / NAME, label)
        assert set(emnist.load(official, False)[0].examples(0)[1]) == {label}
    write_emnist(official.data_dir / NAME, 62)
    with pytest.raises(InputError, match="label 62, outside 0 to 61"):
        emnist.load(official, False)
    assert not server.paths
