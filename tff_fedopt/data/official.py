"""Finding, downloading and unpacking TFF's official files."""

import dataclasses
import http.client
import lzma
import shutil
import sys
import urllib.error
import urllib.request
from pathlib import Path

import filelock
import tqdm

from tff_fedopt.data.cache import cached
from tff_fedopt.errors import InputError
from tff_fedopt.support import files

URL = "https://storage.googleapis.com/tff-datasets-public"
_TIMEOUT_SECONDS = 30


@dataclasses.dataclass(frozen=True)
class OfficialFiles:
    data_dir: Path
    cache_dir: Path
    url: str = URL

    def find(self, name: str, packed_suffix: str) -> Path:
        """The file `name`, unpacked if it is there and otherwise packed, fetched if need be."""
        packed = self.data_dir / (name + packed_suffix)
        for folder in (self.data_dir, self.data_dir / "datasets"):  # Keras puts some in the second
            for path in (folder / name, folder / packed.name):
                if path.is_file():
                    return path
        _download(f"{self.url.rstrip('/')}/{packed.name}", packed)
        return packed

    def unpacked(self, source: Path) -> Path:
        """`source`, or its content in the cache if it is an .lzma file."""
        if source.suffix != ".lzma":
            return source

        def unpack(folder: Path) -> None:
            with (
                source.open("rb") as raw,
                _progress(raw, source.stat().st_size, f"Unpacking {source.name}") as read,
            ):
                try:
                    with lzma.open(read) as content, (folder / source.stem).open("wb") as target:
                        shutil.copyfileobj(content, target)
                except (lzma.LZMAError, EOFError) as error:
                    raise damaged(source, error) from None

        return cached(self.cache_dir, source, source.stem, unpack) / source.stem


def damaged(source: Path, cause: object) -> InputError:
    return InputError(f"{source} is damaged or cut short ({cause}). Delete it to fetch it again.")


def _progress(stream: object, total: int | None, label: str) -> tqdm.tqdm:
    return tqdm.tqdm.wrapattr(stream, "read", total, desc=label, file=sys.stderr, delay=1)


def _download(url: str, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(path.with_name(f".{path.name}.lock")):
        if path.exists():
            return
        try:
            with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
                size = response.length
                with files.replacing(path) as draft:
                    with (
                        _progress(response, size, f"Downloading {path.name}") as read,
                        draft.open("wb") as target,
                    ):
                        shutil.copyfileobj(read, target)
                    if response.length:
                        raise ConnectionError(f"it stopped {response.length} bytes short")
        except (
            urllib.error.URLError,
            http.client.HTTPException,
            ConnectionError,
            TimeoutError,
        ) as error:
            raise InputError(
                f"{path.name} is not in {path.parent}, and downloading it failed: {error}. If this "
                f"machine is offline, fetch {url} elsewhere and name its folder with --data_dir."
            ) from None
