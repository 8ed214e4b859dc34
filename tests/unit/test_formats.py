import gzip
import random
import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from simulflow import SimulflowError
from simulflow.base.tables import read_table
from simulflow.corpus.formats import xml
from simulflow.corpus.held_out import prepare_test_set
from simulflow.corpus.reader import build_pair_columns, read_all_texts, read_rows
from simulflow.corpus.settings import Layout
from simulflow.text.normalise import build_corpus_normaliser
from tests.support.samples import (
    SAMPLE_PAIRS,
    build_all_formats,
    build_po,
    build_sgml,
    build_srt,
    build_tmx,
    build_wmt,
    build_workbook,
    build_xliff_1,
    build_xliff_2,
    build_zip,
    write_files,
)

FORMATS = build_all_formats()
normalise = build_corpus_normaliser("en", False, "NFC")


def read_pairs(directory, files, languages=("de", "en"), **layout):
    rows = read_rows(write_files(directory, files), build_pair_columns(languages), Layout(**layout))
    return [tuple(map(normalise, cells)) for _, cells in rows]


@pytest.mark.parametrize("name", FORMATS)
def test_format_is_read_with_any_name_encoding_and_compression(tmp_path, name):
    files = FORMATS[name]
    assert read_pairs(tmp_path, files) == SAMPLE_PAIRS
    assert (
        read_pairs(tmp_path, {name.upper(): content for name, content in files.items()})
        == SAMPLE_PAIRS
    )
    if all(isinstance(content, str) for content in files.values()):
        windows_files = {
            filename: "\ufeff" + text.replace("\n", "\r\n").rstrip()
            for filename, text in files.items()
        }
        assert read_pairs(tmp_path, windows_files) == SAMPLE_PAIRS
        assert (
            read_pairs(
                tmp_path,
                {
                    f"{filename}.gz": gzip.compress(text.encode())
                    for filename, text in files.items()
                },
            )
            == SAMPLE_PAIRS
        )
        utf16_files = {name: text.encode("utf-16") for name, text in files.items()}
        assert read_pairs(tmp_path, utf16_files, encoding="utf-16") == SAMPLE_PAIRS
    if name != "lists.json":
        assert (
            read_pairs(
                tmp_path, {f"{filename}.txt": content for filename, content in files.items()}
            )
            == SAMPLE_PAIRS
        )


@pytest.mark.parametrize("name", FORMATS)
def test_corrupted_file_is_read_or_error_names_its_path(tmp_path, name):
    rng = random.Random(name)
    fragments = [
        b"",
        b"<",
        b">",
        b'"',
        b"&",
        b"\n",
        b"\0",
        b"\xff",
        b"-->",
        b"[",
        b"</seg>",
        b"9" * 30,
    ]
    for _ in range(60):
        files = {
            filename: original.encode() if isinstance(original, str) else original
            for filename, original in FORMATS[name].items()
        }
        corrupted_name = rng.choice(list(files))
        content, fragment = files[corrupted_name], rng.choice(fragments)
        index = rng.randrange(len(content))
        files[corrupted_name] = (
            content[:index] + fragment + content[index + rng.choice([0, len(fragment), 9, 9999]) :]
        )
        try:
            read_pairs(tmp_path, files)
            list(
                read_all_texts(tmp_path / corrupted_name, build_pair_columns(["de", "en"]), "utf-8")
            )
        except SimulflowError as error:
            assert str(tmp_path) in str(error)


SENTENCE = st.lists(
    st.sampled_from(["ü", "x", "7", '"', "'", "&", "R&D;", "a < b", ">", ",", "\\", "東", "#"]),
    max_size=5,
).map(lambda words: " ".join(["Wort", *words]))


@given(
    st.lists(st.tuples(SENTENCE, SENTENCE), min_size=1, max_size=3), st.sampled_from(list(FORMATS))
)
def test_pairs_round_trip_through_each_format(tmp_path, pairs, name):
    assert read_pairs(tmp_path, build_all_formats(pairs)[name]) == pairs


@pytest.mark.parametrize(
    ("segment", "expected_text"),
    [
        ('Do <g id="1">not <mrk>ever</mrk></g> lean', "Do not ever lean"),
        ("Do <bpt>&lt;b&gt;</bpt>n<ept>&lt;/b&gt;</ept>ot lean", "Do not lean"),
        ("W<ph>&lt;i&gt;</ph>ait<ph>&lt;/i&gt;</ph>", "Wait"),
        ("Stop<ph>&lt;br /&gt;</ph>here.<ph type='lb'/><x/>Go<x/>!", "Stop here. Go!"),
        ("One.<ept>&lt;/p&gt;</ept><bpt>&lt;p&gt;</bpt>Two.", "One. Two."),
        ("東<ph type='lb'/>京", "東京"),
        ("a&#xB;b&#0;c\x0cd&#x1F600;", "a b c d😀"),
        ("Q&A caf&eacute; &amp;uuml;<!-- no -->ber", "Q&A café über"),
        ("<![CDATA[a & <b>b</b> &#xB;c <Enter>]]>", "a & b c <Enter>"),
    ],
)
def test_inline_markup_is_removed_and_its_text_kept(tmp_path, monkeypatch, segment, expected_text):
    monkeypatch.setattr(xml, "_BLOCK_BYTES", 7)  # Puts block boundaries inside the markup.
    assert read_pairs(tmp_path, {"a.tmx": build_tmx({"de": "x", "en": segment})}) == [
        ("x", expected_text)
    ]


def test_declared_encoding_of_xml_and_po_is_used(tmp_path):
    text = FORMATS["a.tmx"]["a.tmx"]
    latin = text.replace("?>", ' encoding="ISO-8859-1"?>').encode("latin-1")
    for content in (latin, text.encode("utf-16"), text.replace("?>", ' encoding="utf-16"?>')):
        assert read_pairs(tmp_path, {"a.tmx": content}) == SAMPLE_PAIRS
    header = 'Content-Type: text/plain; charset=ISO-8859-1\\n"\n"Language'
    assert (
        read_pairs(
            tmp_path, {"a.po": build_po(SAMPLE_PAIRS).replace("Language", header).encode("latin-1")}
        )
        == SAMPLE_PAIRS
    )


def test_only_one_script_is_read_per_language(tmp_path):
    files = {
        "a.tmx": build_tmx(
            {"en": "book", "zh-TW": "書"},
            {"en": "door", "zh-CN": "门", "zh-TW": "門"},
            {"en": "horse", "zh-CN": "马", "nb-NO": "hest"},
        )
    }
    for code in ("zh-Hant", "zh-TW"):
        assert read_pairs(tmp_path, files, ("en", code)) == [("book", "書"), ("door", "門")]
    assert read_pairs(tmp_path, files, ("en", "zh")) == [("door", "门"), ("horse", "马")]
    assert read_pairs(tmp_path, files, ("en", "no")) == [("horse", "hest")]
    table = {"a.csv": "en,zh-CN,zh-TW\ndoor,门,門\n"}
    archive = {"a.zip": build_zip({"a.en": "door", "a.zh_CN": "门", "a.zh_TW": "門"})}
    for files in (table, archive):
        assert read_pairs(tmp_path, files, ("en", "zh-Hant")) == [("door", "門")]


def test_xliff_yields_only_translated_sentences(tmp_path):
    mark_segments = (
        '<mrk mtype="seg" mid="1">{}</mrk> <g><mrk mtype="seg" mid="2">{}</mrk></g>'.format
    )
    xliff_1_text = build_xliff_1(
        f"<trans-unit><source>Ja. Nein.</source>"
        f"<seg-source>{mark_segments('Ja.', 'Nein.')}</seg-source>"
        f"<target>{mark_segments('Yes.', 'No.')}</target></trans-unit>"
        "<trans-unit><source>Offen</source><alt-trans><target>Open</target></alt-trans></trans-unit>"
        '<trans-unit><source>Neu</source><target state="new">Neu</target></trans-unit>'
        '<trans-unit translate="no"><source>ID</source><target>ID</target></trans-unit>'
    )
    xliff_2_text = build_xliff_2(
        '<unit><originalData><data id="d">code</data></originalData><segment><source>'
        '<pc id="1">Yes</pc>.</source><target><sc/>Ja<ec/>.</target></segment>'
        "<ignorable><source> </source></ignorable>"
        "<segment><source>No.</source><target>Nein.</target></segment></unit>"
    )
    for content in (xliff_1_text, xliff_2_text):
        assert read_pairs(tmp_path, {"a.xlf": content}) == [("Ja.", "Yes."), ("Nein.", "No.")]


def test_po_yields_only_translated_messages(tmp_path):
    extra_entries = (
        '#, fuzzy\nmsgid "Maybe"\nmsgstr "Nie"\n\nmsgid "Open"\nmsgstr ""\n\n'
        'msgctxt "n"\nmsgid "<b>file</b>"\nmsgid_plural "files"\nmsgstr[0] "Datei"\n'
        'msgstr[1] "Dateien"\n\n#~ msgid "Old"\n#~ msgstr "Alt"\n'
    )
    expected = [*SAMPLE_PAIRS, ("Datei", "file"), ("Dateien", "files")]
    assert read_pairs(tmp_path, {"a.po": build_po(SAMPLE_PAIRS) + extra_entries}) == expected


def test_test_set_reads_multiple_references(tmp_path):
    german, english = map(list, zip(*SAMPLE_PAIRS, strict=True))
    other = [text.replace(".", " today.") for text in english]
    (wmt_path,) = write_files(tmp_path, {"a.xml": build_wmt(german, B=other, A=english)})
    source, references_path = write_files(
        tmp_path,
        {
            "de.sgm": build_sgml(("x", "src", german[:1]), ("y", "src", german[1:])),
            "en.sgm": build_sgml(
                *(
                    (name, reference, texts[part])
                    for reference, texts in (("r1", english), ("r2", other))
                    for name, part in (("y", slice(1, 3)), ("x", slice(1)))
                )
            ),
        },
    )
    for files, columns in (
        ([wmt_path], ("source", "A", "B")),
        ([wmt_path] * 3, None),
        ([source, references_path, references_path], None),
    ):
        prepare_test_set(
            files, "AB", ("de", "en"), Layout(columns=columns), "NFC", tmp_path / "set"
        )
        assert read_table(tmp_path / "set").to_pydict() == {
            "source": german,
            "A": english,
            "B": other,
        }
    assert read_pairs(tmp_path, {"a.xml": wmt_path.read_text()}) == SAMPLE_PAIRS


def test_subtitles_are_paired_by_time(tmp_path):
    german = [
        (1, 5, "{\\an8}<i>Wir gehen,</i>\nwenn es hell wird."),
        (6, 7, "Hm."),
        (9, 10, "1989"),
    ]
    english = [(9.2, 10.1, "1989"), (1.1, 3, "We leave"), (3, 5.2, "at dawn."), (20, 21, "<i></i>")]
    assert read_pairs(tmp_path, {"de.srt": build_srt(german), "en.srt": build_srt(english)}) == [
        ("Wir gehen, wenn es hell wird.", "We leave at dawn."),
        ("1989", "1989"),
    ]


def test_workbook_preserves_numbers_and_column_indices(tmp_path):
    files = {"a.xlsx": build_workbook(a={"B2": "007", "C2": 7, "B3": "a\r\nb", "C3": 1.5})}
    assert read_pairs(tmp_path, files, columns=(2, 3)) == [("007", "7"), ("a b", "1.5")]


CUES = [(4 * index, 4 * index + 2, "Text") for index in range(4)]
FILES_BY_ERROR = {
    "a PDF": {"a.tsv": b"%PDF-1.7\n"},
    "a Word document": {"a.docx": build_zip({"word/document.xml": "<a/>"})},
    "an OpenDocument": {"a.ods": build_zip({"content.xml": "<a/>"})},
    "xls": {"a.xls": b"\xd0\xcf\x11\xe0\xa1"},
    "a tar archive": {"a.tar.gz": gzip.compress(tarfile.TarInfo("a").tobuf())},
    "does not end in .gz": {"a.de": gzip.compress(b"a"), "a.en": "a"},
    "an HTML page": {"a.tmx": "<!DOCTYPE html><html>Not found</html>"},
    "TTML": {"a.ttml": '<?xml version="1.0"?><tt xmlns="x"/>'},
    "the root <resources>": {"strings.xml": "<resources><string>a</string></resources>"},
    "holds one language": {"a.srt": build_srt(CUES)},
    "holds both languages": {"de.po": build_po(SAMPLE_PAIRS), "fr.po": build_po(SAMPLE_PAIRS)},
    "not synchronised": {
        "a.srt": build_srt(CUES),
        "b.srt": build_srt((start + 1.5, end + 1.5, text) for start, end, text in CUES),
    },
    "line 6: invalid timing line": {
        "a.srt": build_srt(CUES).replace("00:06,", "0x:06,"),
        "b.srt": build_srt(CUES),
    },
    "segment 2 of document 'd'": {
        "a.sgm": build_sgml(("d", "r", "xy")),
        "b.sgm": build_sgml(("d", "r", "x")),
    },
    "line 5: <seg> and </seg>": {
        "a.sgm": build_sgml(("d", "r", "xy")).replace("x</seg>", "x"),
        "b.sgm": build_sgml(("d", "r", "xy")),
    },
    "no text in en.*fr": {"a.xlf": FORMATS["a.xlf"]["a.xlf"].replace('"en"', '"fr"')},
    "line 7: not valid PO": {"a.po": build_po(SAMPLE_PAIRS).replace('msgstr ""', "msgstring", 1)},
    "several files for source": {"a.zip": build_zip({"a.de": "a", "b.de": "b", "a.en": "a"})},
    "no file whose name ends in de": {"a.zip": build_zip({"a.tmx": "<tmx/>"})},
    "line counts differ": {"a.zip": build_zip({"a.de": "a\nb", "a.en": "a"})},
    "several sheets": {"a.xlsx": build_workbook(a=SAMPLE_PAIRS, b=SAMPLE_PAIRS)},
    "over the limit of 30,000,000 cells": {
        "a.xlsx": build_workbook(a={"A1": "a", "XFD999999": "b"})
    },
    "lengths differ": {"a.json": '{"de": ["a", "b"], "en": ["a"]}'},
    "line 2: not JSON .*trailing comma": {"a.json": '[\n{"de": "a", "en": "b"},\n]'},
}


@pytest.mark.parametrize("message", FILES_BY_ERROR)
def test_unsupported_input_error_names_its_cause(tmp_path, message):
    with pytest.raises(SimulflowError, match=message):
        read_pairs(tmp_path, FILES_BY_ERROR[message])


def test_uncompressed_size_limits_are_enforced(tmp_path, monkeypatch):
    with pytest.raises(SimulflowError, match="200 times its size"):
        read_pairs(tmp_path, {"a.zip": build_zip({"a.de": "\n" * (33 << 20), "a.en": ""})})
    monkeypatch.setattr(xml, "MAX_UNIT_BYTES", 1 << 19)
    with pytest.raises(SimulflowError, match="of XML in one <tu>"):
        read_pairs(tmp_path, {"a.tmx.gz": gzip.compress(b"<tmx>" + b"<a/>" * (1 << 20))})
