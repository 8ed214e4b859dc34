"""Incremental, tolerant XML parsing. The parser uses no network and expands no declared entity."""

import codecs
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from lxml import etree

from simulflow.errors import SimulflowError, require
from simulflow.text.lines import open_bytes
from simulflow.text.markup import GAP_MARKER, TAG, replace_gap_markers, strip_tags

XML_LANG_ATTRIBUTE = "{http://www.w3.org/XML/1998/namespace}lang"
MAX_UNIT_BYTES = 32 << 20
UTF16_BOMS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_BLOCK_BYTES = 1 << 18
_ENCODING_DECLARATION = re.compile(rb"""\s*<\?xml[^<>]*\sencoding\s*=\s*["'](?!(?i:utf))([\w-]+)""")
_LANGUAGE_ATTRIBUTE = re.compile(
    r"""ang(?:(?<=[\s:]lang|[cg]Lang)|(?<=-lang)uage)\s*=\s*["']([\w@-]+)"""
)
# Translation tools write invalid XML: control characters, HTML entities and bare ampersands.
_FORBIDDEN_CHARACTERS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_AMPERSAND = re.compile(r"&(?!(?:amp|lt|gt|quot|apos);)(?:#([0-9]{1,7}|x[0-9a-fA-F]{1,6});)?")
_CDATA = re.compile(r"(<!\[CDATA\[.*?(?:\]\]>|\Z))", re.DOTALL)
# Inline elements that hold the original document's formatting codes, and no translatable text.
_PLACEHOLDER_TAGS = {"ph", "x", "ut", "cp"}
_PAIRED_CODE_TAGS = {"bpt", "ept", "it", "bx", "ex", "sc", "ec"}


def iterate_elements(path: Path, encoding: str, name: str, *other_names: str) -> Iterator[Any]:
    """Yield the elements with the given tag names. Each is cleared when the next is requested."""
    # Without huge_tree, libxml2 refuses nesting past 256 levels and text past 10 MB.
    parser = etree.XMLPullParser(
        tag=[f"{{*}}{tag}" for tag in (name, *other_names)],
        encoding="utf-8",
        resolve_entities=False,
        no_network=True,
        remove_comments=True,
        remove_pis=True,
    )
    pending_bytes, past_first_element = 0, False
    try:
        for text in _read_chunks(path, encoding):
            require(past_first_element or "<!ENTITY" not in text, f"{path} declares XML entities")
            block = _repair_xml(text).encode()
            pending_bytes += len(block)
            require(
                pending_bytes <= MAX_UNIT_BYTES, f"{path} has over 32 MB of XML in one <{name}>"
            )
            parser.feed(block)
            for _, element in parser.read_events():
                yield element
                pending_bytes, past_first_element = 0, True
                element.clear()
                for node in (element, *element.iterancestors()):
                    while node.getprevious() is not None:
                        del node.getparent()[0]
        parser.close()
    except etree.XMLSyntaxError as error:
        raise SimulflowError(f"{path}, line {error.lineno or 1}: bad XML: {error.msg}") from None


def find_declared_languages(path: Path, encoding: str) -> set[str]:
    """Return the language codes in the file's attributes, found by regex without parsing."""
    return {
        code for text in _read_chunks(path, encoding) for code in _LANGUAGE_ATTRIBUTE.findall(text)
    }


def extract_text(element: Any) -> str:
    """Return a segment's text, with inline tags removed and their text content kept."""
    return strip_tags(
        replace_gap_markers(_flatten_inline_markup(element)) if len(element) else element.text or ""
    )


def _flatten_inline_markup(element: Any) -> str:
    parts = [element.text or ""]
    for child in element:
        name = etree.QName(child).localname
        if name in _PLACEHOLDER_TAGS or name in _PAIRED_CODE_TAGS:
            tag = TAG.search("".join([*child.itertext(), *child.attrib.values()]))
            separates_words = not tag[1] if tag else name in _PLACEHOLDER_TAGS
            parts.append(GAP_MARKER if separates_words else "")
        else:
            parts.append(
                _flatten_inline_markup(child) or (GAP_MARKER if name in ("br", "lb") else "")
            )
        parts.append(child.tail or "")
    return "".join(parts)


def _read_chunks(path: Path, encoding: str) -> Iterator[str]:
    """Yield the decoded text in chunks that end after a tag and outside CDATA sections."""
    with open_bytes(path) as file:
        head = file.read(_BLOCK_BYTES)
        if head.startswith(UTF16_BOMS):
            encoding = "utf-16"
        elif declaration := _ENCODING_DECLARATION.match(head):
            encoding = declaration[1].decode()
        remainder, line_number = "", 1
        try:
            blocks = chain([head], iter(lambda: file.read(_BLOCK_BYTES), b""))
            for index, text in enumerate(codecs.iterdecode(blocks, encoding)):
                text = remainder + text if index else text.lstrip("\ufeff \t\r\n")
                cdata_start = text.rfind("<![CDATA[")
                chunk_end = cdata_start if cdata_start > text.rfind("]]>") else text.rfind(">") + 1
                yield text[:chunk_end]
                remainder, line_number = (
                    text[chunk_end:],
                    line_number + text.count("\n", 0, chunk_end),
                )
                require(
                    len(remainder) <= MAX_UNIT_BYTES,
                    f"{path}, line {line_number}: over 32 MB of text",
                )
        except (UnicodeError, LookupError, TypeError) as error:
            if isinstance(error, UnicodeDecodeError):
                line_number += remainder.count("\n") + error.object.count(b"\n", 0, error.start)
            raise SimulflowError(
                f"{path}, line {line_number}: not {encoding.upper()} text. Save it as UTF-8, "
                "or name its encoding with the `encoding` setting"
            ) from None
        yield remainder


def _repair_xml(text: str) -> str:
    parts = _CDATA.split(text)
    parts[::2] = [_AMPERSAND.sub(_repair_reference, part) for part in parts[::2]]
    return _FORBIDDEN_CHARACTERS.sub(" ", "".join(parts))


def _repair_reference(match: re.Match[str]) -> str:
    """Escape a bare ampersand, and replace a reference to a forbidden character by a space."""
    if not match[1]:
        return "&amp;"
    code_point = int(match[1][1:], 16) if match[1][0] == "x" else int(match[1])
    is_valid = (
        32 <= code_point < 0xD800
        or 0xE000 <= code_point < 0xFFFE
        or 0xFFFF < code_point <= 0x10FFFF
    )
    return match[0] if is_valid else " "
