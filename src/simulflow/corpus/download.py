"""Downloads a file, or copies it from the SIMULFLOW_DATA directory, and verifies its sha256."""

import gzip
import shutil
import time
import zlib
from pathlib import Path

import requests
import urllib3

from simulflow.base.files import compute_sha256, write_atomically
from simulflow.base.progress import Progress, log
from simulflow.errors import SimulflowError, require

RETRY_DELAYS_SECONDS = (1, 2, 4, 8)  # One delay per retry.
MAX_RETRY_DELAY_SECONDS = 60
_TRANSIENT_STATUS_CODES = (408, 429, 500, 502, 503, 504)
_GZIP_MAGIC = b"\x1f\x8b"


def download_file(url: str, sha256: str | None, local_copy: Path | None, output_path: Path) -> None:
    """Copy `local_copy` if given, else fetch `url`. Nothing is written if `sha256` differs."""
    with write_atomically(output_path) as temporary_path:
        if local_copy:
            shutil.copyfile(local_copy, temporary_path)
        else:
            _fetch_with_retries(url, temporary_path)
        actual_sha256 = compute_sha256(temporary_path)
        require(
            sha256 in (None, actual_sha256),
            f"{local_copy or url} has the sha256 {actual_sha256}, but the config expects {sha256}",
        )
    if sha256 is None:
        log.info(f"{url} is not pinned; to pin it, add to the config: sha256: {actual_sha256}")


def _fetch_with_retries(url: str, path: Path) -> None:
    for delay in (*RETRY_DELAYS_SECONDS, None):
        try:
            return _fetch_once(url, path)
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            response = getattr(error, "response", None)
            if delay is None or (
                response is not None and response.status_code not in _TRANSIENT_STATUS_CODES
            ):
                raise SimulflowError(
                    f"cannot download {url}: {error}. To work offline, put the file in a directory "
                    "and set SIMULFLOW_DATA to that directory"
                ) from None
            retry_after = "" if response is None else response.headers.get("Retry-After", "")
            delay = (
                min(int(retry_after), MAX_RETRY_DELAY_SECONDS) if retry_after.isdecimal() else delay
            )
            log.info(f"{url}: {error}. Retrying in {delay} s")
            time.sleep(delay)


def _fetch_once(url: str, path: Path) -> None:
    headers = {"Accept-Encoding": "identity"}
    with requests.get(url, headers=headers, stream=True, timeout=60) as response:
        response.raise_for_status()
        # Many servers report a .gz file's own compression as its Content-Encoding.
        content_encoding = response.headers.get("Content-Encoding", "").lower()
        keep_compressed = content_encoding in ("gzip", "x-gzip") and path.suffix.lower() in (
            ".gz",
            ".tgz",
        )
        progress = Progress(f"downloading {url}", int(response.headers.get("Content-Length", 0)))
        with path.open("wb") as file:
            for block in response.raw.stream(1 << 20, decode_content=not keep_compressed):
                progress.advance(file.write(block))
    if keep_compressed:
        _remove_double_compression(path)


def _remove_double_compression(path: Path) -> None:
    try:
        with gzip.open(path) as decompressed:
            if decompressed.peek(2).startswith(_GZIP_MAGIC):
                with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
                    shutil.copyfileobj(decompressed, file)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise urllib3.exceptions.DecodeError(error) from None
