"""Test sets in the XML that the Conference on Machine Translation (WMT) has used since 2021."""

from collections.abc import Iterator
from pathlib import Path

from simulflow.corpus.formats.units import TranslationUnit, VariantLabel
from simulflow.corpus.formats.xml import extract_text, iterate_elements


def read_wmt_units(path: Path, encoding: str) -> Iterator[TranslationUnit]:
    """Yield a unit per segment, with each reference labelled by its translator.

    System outputs are skipped, and so are test suite documents, as in sacreBLEU.
    """
    for document in iterate_elements(path, encoding, "doc"):
        if document.get("testsuite"):
            continue
        units: dict[str, TranslationUnit] = {}
        references = sorted(document.iter("{*}ref"), key=lambda ref: ref.get("translator", ""))
        for index, variant in enumerate([*document.iter("{*}src"), *references]):
            name = variant.get("translator", f"ref{index}") if variant in references else "source"
            label = VariantLabel(name, variant.get("lang"))
            for segment_number, segment in enumerate(variant.iter("{*}seg"), 1):
                _, texts = units.setdefault(
                    segment.get("id", str(segment_number)), (segment.sourceline, {})
                )
                texts[label] = extract_text(segment)
        yield from units.values()
