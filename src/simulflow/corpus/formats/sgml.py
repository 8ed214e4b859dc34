"""Monolingual test sets in NIST SGML (WMT until 2020) and its XML variant (IWSLT).

These files often contain unescaped `&` and `<`, so they are parsed with regular expressions.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from simulflow.corpus.formats.columns import Column, Row
from simulflow.errors import SimulflowError, require
from simulflow.text.lines import read_all_lines
from simulflow.text.markup import strip_tags

SegmentKey = tuple[
    str, str, int
]  # Document id, segment id, and the occurrence number of that id pair.
Segments = dict[SegmentKey, tuple[int, dict[str, str]]]  # A line number, and each reference's text.
_TAG = re.compile(r"""<(/?)(seg|doc|refset)((?:\s(?:[^<>"]|"[^<"]*")*+)?)>""", re.IGNORECASE)
_ATTRIBUTE = re.compile(r"""\b(\w++)\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s/]+))""")


def read_sgml_segments(path: Path, encoding: str) -> Segments:
    text = "\n".join(read_all_lines(path, encoding))
    segments: Segments = {}
    occurrence_counts: Counter[tuple[str, ...]] = Counter()
    attributes: dict[str, str] = {}
    line_number, counted_offset, content_start = 1, 0, None
    for tag in _TAG.finditer(text):
        line_number, counted_offset = (
            line_number + text.count("\n", counted_offset, tag.start()),
            tag.start(),
        )
        is_segment = tag[2].lower() == "seg"
        if (content_start is not None) != bool(tag[1] and is_segment):
            raise SimulflowError(f"{path}, line {line_number}: <seg> and </seg> do not alternate")
        attributes |= {name.lower(): "".join(value) for name, *value in _ATTRIBUTE.findall(tag[3])}
        if is_segment and (tag[1] or tag[3].endswith("/")):
            name = attributes.get("refid") or attributes.get("sysid", "")
            ids = attributes.get("docid", ""), attributes.pop("id", "")
            occurrence_counts[name, *ids] += 1
            content = text[content_start or tag.start() : tag.start()].strip()
            content = content.removeprefix("<![CDATA[").removesuffix("]]>")
            segments.setdefault((*ids, occurrence_counts[name, *ids]), (line_number, {}))[1][
                name
            ] = strip_tags(content)
            content_start = None
        elif is_segment:
            content_start = tag.end()
    require(content_start is None, f"{path}, line {line_number}: <seg> is not closed")
    return segments


def read_sgml(files: Sequence[Path], columns: Sequence[Column], encoding: str) -> Iterator[Row]:
    """Pair segments by document id and segment id, in the order of the first file.

    If a file has several references, a column takes the one with its name, or else the next in
    order.
    """
    sides = [read_sgml_segments(file, encoding) for file in files]
    for file, side in zip(files[1:], sides[1:], strict=True):
        for key in sorted(side.keys() ^ sides[0].keys())[:1]:
            present_in, missing_from = (file, files[0]) if key in side else (files[0], file)
            raise SimulflowError(
                f"{present_in} has segment {key[1]} of document '{key[0]}', "
                f"and {missing_from} does not"
            )
    for key, (line_number, _) in sides[0].items():
        cells = []
        for index, (file, column) in enumerate(zip(files, columns, strict=False)):
            side_line, texts = sides[index][key]
            reference_index = files[:index].count(file)
            require(
                reference_index < len(texts),
                f"{file}, line {side_line}: only {len(texts)} reference(s)",
            )
            cells.append(texts.get(str(column.name), list(texts.values())[reference_index]))
        yield line_number, cells
