"""Reading photos by name from a directory, a tar file or a zip file, and decoding them."""

import io
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from operator import methodcaller
from pathlib import Path, PurePosixPath
from typing import IO, Any

from PIL import Image, ImageOps

from simulflow.errors import SimulflowError, require

MAX_PHOTO_BYTES = 100 << 20


@contextmanager
def open_photos(path: Path) -> Iterator[Callable[[str], bytes | None]]:
    """Yield a function that returns a named photo's bytes, or None if there is no such photo.

    A name is a case-insensitive suffix of a path in the collection. Archives are not extracted.
    """
    with _report_archive_errors(path), ExitStack() as stack:
        members: dict[str, Any]
        open_member: Callable[[Any], IO[bytes] | None]
        if path.is_dir():
            files = filter(Path.is_file, sorted(path.rglob("*")))
            members = {str(file.relative_to(path)): file for file in files}
            open_member = methodcaller("open", "rb")
        elif zipfile.is_zipfile(path):
            zip_file = stack.enter_context(zipfile.ZipFile(path))
            members, open_member = {name: name for name in zip_file.namelist()}, zip_file.open
        else:
            require(tarfile.is_tarfile(path), f"{path} is not a directory, tar file or zip file")
            tar_file = stack.enter_context(tarfile.open(path))
            members = {member.name: member for member in tar_file if member.isfile()}
            open_member = tar_file.extractfile
        keys_by_filename: dict[str, list[str]] = {}
        for key in members:
            keys_by_filename.setdefault(PurePosixPath(key).name.casefold(), []).append(key)

        def read_photo(name: str) -> bytes | None:
            suffix = PurePosixPath(name.replace("\\", "/"))
            keys = keys_by_filename.get(suffix.name.casefold(), [])
            keys = [key for key in keys if f"/{key}".casefold().endswith(f"/{suffix}".casefold())]
            keys = [key for key in keys if key == str(suffix)] or keys  # Prefer an exact match.
            require(len(keys) < 2, f"in {path}, '{name}' could be {' or '.join(keys[:2])}")
            if not keys or not (file := open_member(members[keys[0]])):
                return None
            with file:
                content = file.read(MAX_PHOTO_BYTES + 1)
            require(len(content) <= MAX_PHOTO_BYTES, f"the photo {name} is over 100 MB")
            return content

        yield read_photo


@contextmanager
def _report_archive_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise SimulflowError(f"{path} is damaged: {error}") from None


def decode_photo(name: str, content: bytes) -> Image.Image:
    """Decode to RGB and apply the EXIF orientation. `name` is for the error message."""
    try:
        return ImageOps.exif_transpose(Image.open(io.BytesIO(content))).convert("RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        cause = "unknown image format" if "cannot identify" in str(error) else error
        raise SimulflowError(f"the photo {name} is corrupt: {cause}") from None
