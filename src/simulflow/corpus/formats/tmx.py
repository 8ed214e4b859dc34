"""Translation memories in TMX."""

from collections.abc import Iterator
from pathlib import Path

from simulflow.corpus.formats.units import TranslationUnit, VariantLabel
from simulflow.corpus.formats.xml import XML_LANG_ATTRIBUTE, extract_text, iterate_elements


def read_tmx_units(path: Path, encoding: str) -> Iterator[TranslationUnit]:
    for unit in iterate_elements(path, encoding, "tu"):
        texts: dict[VariantLabel, str] = {}
        for segment in unit.iter("{*}seg"):
            variant = segment.getparent()
            label = VariantLabel("", variant.get(XML_LANG_ATTRIBUTE) or variant.get("lang"))
            texts.setdefault(label, extract_text(segment))
        yield unit.sourceline, texts
