"""The config entries that name data: files, corpora, and dev and test sets."""

import os
import re
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Annotated, Any, Literal, cast
from urllib.parse import urlparse

from pydantic import AfterValidator, BeforeValidator

from simulflow.base.settings import Settings
from simulflow.corpus.settings import Layout
from simulflow.errors import require
from simulflow.text.languages import get_base_language

NAME_PATTERN = r"[A-Za-z0-9][\w.-]*"
DEMO_DIRECTORY = "resources/demo"


def _validate_name(value: Any) -> str:
    require(
        re.fullmatch(NAME_PATTERN, str(value)),
        f"'{value}' must be letters, digits, '.', '_' or '-'",
    )
    return str(value)


def _validate_language(value: Any) -> Any:
    value = "no" if value is False else value  # YAML reads Norwegian's code as a boolean.
    if isinstance(value, str):
        get_base_language(value)
    return value


def extract_base_settings[T](section: Any, base_type: type[T]) -> T:
    """Copy the fields that `section` inherits from the dataclass `base_type`."""
    return base_type(
        **{key.name: getattr(section, key.name) for key in fields(cast(Any, base_type))}
    )


def ensure_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


Name = Annotated[str, BeforeValidator(_validate_name)]
Language = Annotated[str, BeforeValidator(_validate_language)]


@dataclass(frozen=True)
class FileLocation(Settings):
    """A local file or a download. With `url`, `path` names a local copy under SIMULFLOW_DATA."""

    path: str | None = None
    url: str | None = None
    sha256: Annotated[str, AfterValidator(str.lower)] | None = None

    def __post_init__(self) -> None:
        require(self.path or self.url, "a file needs a path or a url")
        require(
            not self.url or urlparse(self.url).scheme in ("http", "https"),
            "url must be http or https",
        )
        require(not self.sha256 or self.url, "sha256 goes with a url")
        require(
            re.fullmatch("[0-9a-f]{64}", self.sha256 or "0" * 64), "sha256 must be 64 hex digits"
        )

    @property
    def name(self) -> str:
        return self.path or Path(urlparse(self.url or "").path).name

    @property
    def is_generated(self) -> bool:
        """Whether it is a file of the synthetic corpus."""
        return not self.url and self.name.startswith(f"{DEMO_DIRECTORY}/")

    def find_in_data_directory(self) -> Path | None:
        directory = os.getenv("SIMULFLOW_DATA")
        path = Path(directory or "").expanduser() / self.name
        return path if directory and path.exists() else None


def _parse_location(value: Any) -> Any:
    if isinstance(value, str):
        return {"url" if re.match("https?://", value) else "path": value}
    return value


File = Annotated[FileLocation, BeforeValidator(_parse_location)]


@dataclass(frozen=True)
class DataEntry(Layout):
    """One table in `file`, or line-parallel files under the keys that a subclass adds."""

    file: File | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        sides = self.get_sides()
        require(self.file or sides, "the key 'file' is missing")
        require(
            not any(sides.values()) if self.file else all(sides.values()),
            f"give either 'file', or {' and '.join(map(repr, sides))}",
        )

    def get_sides(self) -> dict[str, FileLocation | None]:
        """The line-parallel files by their key, in column order."""
        raise NotImplementedError

    @property
    def files(self) -> list[FileLocation]:
        return [self.file] if self.file else [side for side in self.get_sides().values() if side]

    @property
    def layout(self) -> Layout:
        return extract_base_settings(self, Layout)


@dataclass(frozen=True)
class ParallelEntry(DataEntry):
    source: File | None = None
    target: File | None = None

    def get_sides(self) -> dict[str, FileLocation | None]:
        return {"source": self.source, "target": self.target}


@dataclass(frozen=True)
class IllustratedEntry(ParallelEntry):
    images: File | None = None  # One photo filename per line, or a .npy file of features.

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            not (self.images and self.file), "images go with line-parallel files, not with 'file'"
        )


@dataclass(frozen=True)
class CorpusEntry(IllustratedEntry):
    links: File | None = None
    lowercased: bool = False


@dataclass(frozen=True)
class HeldOutEntry(IllustratedEntry):
    """`references` names line-parallel files, or with `file`, the columns of that table."""

    references: dict[Name, File] = field(default_factory=dict)
    condition: Literal["written", "raw", "stream"] = "written"
    audio: File | None = None  # A directory of recordings. `source` is then optional.
    segments: File | None = None

    def __post_init__(self) -> None:
        require(bool(self.audio) == bool(self.segments), "segments go with a directory of audio")
        if self.audio:
            require(not self.audio.url, "audio must be a directory on this machine")
            require(
                not (self.file or self.lines or self.images or self.condition != "written"),
                "a set of speech takes no file, lines, images or condition",
            )
        require(not (self.target and self.references), "give either 'target' or 'references'")
        require("source" not in self.references, "a reference cannot be named 'source'")
        super().__post_init__()

    def get_sides(self) -> dict[str, FileLocation | None]:
        sides = super().get_sides()
        if self.references and not self.file:
            sides = {"source": self.source, **self.references}
        if self.is_untranscribed:
            del sides["source"]
        return sides

    @property
    def is_untranscribed(self) -> bool:
        return bool(self.audio and not self.source)

    @property
    def reference_names(self) -> list[str]:
        return list(self.references) or ["translation"]

    @property
    def layout(self) -> Layout:
        if self.file and self.references:
            names = [column.name for column in self.references.values()]
            return replace(super().layout, columns=((self.columns or ("source",))[0], *names))
        return super().layout


@dataclass(frozen=True)
class StylePairsEntry(DataEntry):
    translation: File | None = None
    interpretation: File | None = None

    def get_sides(self) -> dict[str, FileLocation | None]:
        return {"translation": self.translation, "interpretation": self.interpretation}


@dataclass(frozen=True)
class SingleFileEntry(DataEntry):
    def get_sides(self) -> dict[str, FileLocation | None]:
        return {}
