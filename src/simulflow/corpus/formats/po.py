"""Message catalogues in gettext's PO."""

import re
from collections.abc import Iterator
from pathlib import Path

import polib

from simulflow.corpus.formats.units import TranslationUnit, VariantLabel
from simulflow.errors import SimulflowError
from simulflow.text.lines import open_bytes, read_all_lines
from simulflow.text.markup import strip_tags

# polib drops the last entry of a file that ends in a comment, so this entry is appended.
_SENTINEL_ENTRY = ['#~ msgid "end"', '#~ msgstr ""']


def read_po_units(path: Path, encoding: str) -> Iterator[TranslationUnit]:
    """Yield a unit per message and plural form. Fuzzy translations are omitted."""
    if encoding == "utf-8" and path.is_file():
        with open_bytes(path) as file:
            encoding = polib.detect_encoding(file.read(1 << 16).decode("ascii", "ignore") + "\0")
    lines = [" ".join(line.splitlines()) for line in read_all_lines(path, encoding)]
    try:
        catalogue = polib.pofile("\n".join([*lines, *_SENTINEL_ENTRY]), encoding="utf-8")
    except OSError as error:
        line = min(int(re.findall(r"line (\d+)", str(error))[-1]), len(lines))
        raise SimulflowError(f"{path}, line {line}: not valid PO") from None
    metadata = {key.casefold(): value for key, value in catalogue.metadata.items()}
    source = VariantLabel("source", metadata.get("x-source-language") or None)
    target = VariantLabel("target", metadata.get("language") or None)
    for entry in catalogue:
        if entry.obsolete:
            continue
        translations = entry.msgstr_plural or {0: entry.msgstr}
        for plural_index, message in enumerate(filter(None, (entry.msgid, entry.msgid_plural))):
            texts = {source: strip_tags(message)}
            if translations.get(plural_index) and not entry.fuzzy:
                texts[target] = strip_tags(translations[plural_index])
            yield max(entry.linenum, 1), texts
