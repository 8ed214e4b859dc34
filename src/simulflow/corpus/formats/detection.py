"""Detects a file's format from its first bytes, or else from its suffix."""

import re
from pathlib import Path

from simulflow.corpus.formats.archive import open_zip
from simulflow.corpus.formats.xml import UTF16_BOMS
from simulflow.corpus.settings import Format, Layout
from simulflow.errors import SimulflowError
from simulflow.text.lines import get_format_suffix, open_bytes

_SNIFF_BYTES = 1 << 16
_SUFFIXES: dict[Format, str] = {
    "tsv": ".tsv .tab",
    "csv": ".csv",
    "json": ".json",
    "jsonl": ".jsonl .ndjson",
    "parquet": ".parquet",
    "xlsx": ".xlsx .xlsm",
    "tmx": ".tmx",
    "xliff": ".xlf .xliff .sdlxliff .mqxliff .mxliff",
    "sgml": ".sgm .sgml .xml",
    "srt": ".srt",
    "vtt": ".vtt",
    "zip": ".zip",
}
_XML_ROOT_FORMATS: dict[str, Format] = {
    "tmx": "tmx",
    "xliff": "xliff",
    "dataset": "wmt",
    **dict.fromkeys(("mteval", "srcset", "refset", "tstset"), "sgml"),
}
_XML_ROOT = re.compile(
    r"(?>\s+|<\?.*?\?>|<!--.*?-->|<!DOCTYPE[^\[>]*(?:\[.*?\]\s*)?>)*+<(?:\w+:)?([\w-]+)[\s/>]",
    re.DOTALL | re.IGNORECASE,
)
_CONTENT_PATTERNS: dict[Format, str] = {
    "sgml": r"(?is)(?:<doc\b.*?)?<seg[\s>]",
    "vtt": r"WEBVTT\b",
    "srt": r"(?:\d+\s+)?\d+:\d+:\d+[,.]\d+ *-->",
    "po": r'(?:#.*\n\s*)*+msg(?:id|ctxt)\s+"',
    "jsonl": r'\{\s*".*\}[ \t\r]*\n\s*\{\s*"',
    "json": r'(?:\[\s*)?\{\s*"[^"\n]*"\s*:',
}
_UNSUPPORTED_SIGNATURES = {
    "a PDF document": rb"%PDF-",
    "an old Office file (xls or doc), or an encrypted one": rb"\xd0\xcf\x11\xe0",
    "an RTF document": rb"\{\\rtf",
    "a compiled gettext catalogue (MO)": rb"\xde\x12\x04\x95|\x95\x04\x12\xde",
    "an SQLite database, as a Trados memory (sdltm) is": rb"SQLite format 3\0",
    "an Arrow file": rb"ARROW1|\xff\xff\xff\xff",
    "a Python pickle": rb"\x80[\x02-\x05]",
    "a tar archive": rb"(?s).{257}ustar[\0 ]",
    "a 7z archive": rb"7z\xbc\xaf",
    "a RAR archive": rb"Rar!\x1a",
    "a tar archive, or another compressed file whose name does not end in .gz, .bz2, .xz or .zst": (
        rb"\x1f\x8b\x08|BZh\d1AY&SY|\xfd7zXZ|\x28\xb5\x2f\xfd"
    ),
    "a SubStation Alpha (ASS) subtitle file": rb"(?:\xef\xbb\xbf)?\[Script Info\]",
    "an HTML page": rb"(?i)(?:\xef\xbb\xbf)?\s*<(?:!doctype html|html[\s>])",
}
_UNSUPPORTED_XML_ROOTS = {
    "tt": "TTML",
    "martif": "TBX",
    "tbx": "TBX",
    "ts": "Qt TS",
    "cesalign": "XCES",
}
_UNSUPPORTED_ZIP_MEMBERS = {
    "word/document.xml": "a Word document",
    "ppt/presentation.xml": "a PowerPoint presentation",
    "xl/workbook.bin": "a binary Excel workbook (xlsb)",
    "content.xml": "an OpenDocument file (ods or odt)",
    "META-INF/container.xml": "an EPUB book",
}


def detect_format(path: Path, layout: Layout) -> Format:
    """Plain text, which may have tabs or bars between its cells, is `text`."""
    if layout.format:
        return layout.format
    # Sniffing would consume a pipe, so only regular files are sniffed.
    content_format = _sniff_format(path, layout.encoding) if path.is_file() else None
    suffix_formats = [
        file_format
        for file_format, suffixes in _SUFFIXES.items()
        if get_format_suffix(path) in suffixes.split()
    ]
    return content_format or (suffix_formats[0] if suffix_formats else "text")


def _sniff_format(path: Path, encoding: str) -> Format | None:
    with open_bytes(path) as file:
        head = file.read(_SNIFF_BYTES)
    for description, signature in _UNSUPPORTED_SIGNATURES.items():
        if re.match(signature, head):
            raise _build_unsupported_error(path, description)
    if head.startswith(b"PAR1\x15"):
        return "parquet"
    if head.startswith(b"PK\x03\x04"):
        with open_zip(path) as archive:
            members = archive.namelist()
        for member in _UNSUPPORTED_ZIP_MEMBERS.keys() & members:
            raise _build_unsupported_error(path, _UNSUPPORTED_ZIP_MEMBERS[member])
        return "xlsx" if "xl/workbook.xml" in members else "zip"
    text = head.decode("utf-16" if head.startswith(UTF16_BOMS) else encoding, "ignore")
    text = text.removeprefix("\ufeff").lstrip()
    root = _XML_ROOT.match(text)
    if root and root[1].lower() in _XML_ROOT_FORMATS:
        return _XML_ROOT_FORMATS[root[1].lower()]
    for file_format, pattern in _CONTENT_PATTERNS.items():
        if re.match(pattern, text):
            return file_format
    if root and (text.startswith("<?xml") or get_format_suffix(path) == ".xml"):
        description = _UNSUPPORTED_XML_ROOTS.get(root[1].lower(), "XML")
        raise _build_unsupported_error(path, f"{description} with the root <{root[1]}>")
    return None


def _build_unsupported_error(path: Path, description: str) -> SimulflowError:
    return SimulflowError(
        f"{path} is {description}, which simulflow does not read. Unpack it, or save its text in a "
        "format that docs/corpus.md lists. If it is plain text, set `format` to text"
    )
