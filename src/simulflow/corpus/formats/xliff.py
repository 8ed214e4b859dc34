"""Bilingual documents in XLIFF 1.2 and 2."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from simulflow.corpus.formats.units import TranslationUnit, VariantLabel
from simulflow.corpus.formats.xml import XML_LANG_ATTRIBUTE, extract_text, iterate_elements

_LANGUAGE_ATTRIBUTES = {
    "source": ("source-language", "srcLang"),
    "target": ("target-language", "trgLang"),
}
# A target in these states may be a copy of its source.
_UNTRANSLATED_STATES = ("new", "needs-translation")


def read_xliff_units(path: Path, encoding: str) -> Iterator[TranslationUnit]:
    for unit in iterate_elements(path, encoding, "trans-unit", "unit"):
        attributes: dict[str, str] = {}
        for node in reversed([unit, *unit.iterancestors()]):
            attributes.update(node.attrib)
        if attributes.get("translate") == "no":
            continue
        for segment in unit.findall("{*}segment") or [unit]:
            source, target = segment.find("{*}source"), segment.find("{*}target")
            if source is None:
                continue
            labels = (
                _build_label("source", source, attributes),
                _build_label("target", target, attributes),
            )
            for texts in _extract_sentence_pairs(segment.find("{*}seg-source"), source, target):
                labelled_texts = zip(labels, texts, strict=False)
                yield (
                    unit.sourceline,
                    {label: text for label, text in labelled_texts if text.strip()},
                )


def _build_label(side: str, element: Any, attributes: dict[str, str]) -> VariantLabel:
    element_language = None if element is None else element.get(XML_LANG_ATTRIBUTE)
    xliff_1_attribute, xliff_2_attribute = _LANGUAGE_ATTRIBUTES[side]
    return VariantLabel(
        side,
        element_language or attributes.get(xliff_1_attribute) or attributes.get(xliff_2_attribute),
    )


def _extract_sentence_pairs(
    segmented_source: Any, source: Any, target: Any
) -> list[tuple[str, ...]]:
    """Return (source, target) tuples, or (source,) tuples if the unit is untranslated.

    An XLIFF 1.2 unit may be a paragraph whose sentences are marked with <mrk> on both sides.
    """
    sources, targets = _extract_marked_segments(segmented_source), _extract_marked_segments(target)
    if target is None or (
        target.get("state") in _UNTRANSLATED_STATES and extract_text(target) == extract_text(source)
    ):
        return [(text,) for text in sources.values() or [extract_text(source)]]
    if sources and sources.keys() == targets.keys():
        return [(text, targets[segment_id]) for segment_id, text in sources.items()]
    return [(extract_text(source), extract_text(target))]


def _extract_marked_segments(element: Any) -> dict[str, str]:
    marks = () if element is None else element.iterfind(".//{*}mrk[@mtype='seg']")
    return {mark.get("mid"): extract_text(mark) for mark in marks}
