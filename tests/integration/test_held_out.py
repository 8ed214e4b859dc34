import html
import unicodedata

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from simulflow import SimulflowError
from simulflow.base.tables import read_table
from simulflow.corpus.auxiliary_data import prepare_adaptation_data, write_style_rows
from simulflow.corpus.exclusion import read_excluded_keys
from simulflow.corpus.held_out import prepare_test_set, write_keys
from simulflow.corpus.keys import compute_sentence_keys
from simulflow.corpus.settings import Layout
from simulflow.text.normalise import build_corpus_normaliser
from tests.support.cli import invoke_cli
from tests.support.files import write_lines
from tests.support.samples import SAMPLE_PAIRS, build_all_formats, build_csv, build_srt, write_files

SENTENCE = "It's Zoë's first (well-known) café & Straße, 12 m²."
SPELLING_VARIANTS = [
    "It &apos;s Zoë &apos;s first ( well @-@ known ) café &amp; Straße , 12 m ² .",
    "It & amp ; apos ; s Zo & euml ; ’s first -LRB- well ##AT##-##AT## known -RRB- café "
    "Straße 12 m2",
    "IT&#39;S ZO&EUML;&#X27;S FIRST WELL KNOWN CAFÉ &AMP; STRASSE 12 M2",
    "„Itʼs Zoe's ﬁrst“ <i>well–known</i> ca@@ fé<br/>Stra\xadße １２\u200b m²\ufe0f\u061c",
    "▁It ' s ▁Zoë ' s ▁fırst < b > well known < / b > ▁café ▁Straße ١٢ m²",
    unicodedata.normalize("NFD", SENTENCE),
]


def compute_keys(*texts):
    return compute_sentence_keys(pa.array(texts, pa.string())).tolist()


def test_spelling_variants_have_same_key():
    assert set(compute_keys(*SPELLING_VARIANTS)) == set(compute_keys(SENTENCE))
    for text in ("한국어 문장", "がっこう", "क़िला"):
        assert compute_keys(text) == compute_keys(unicodedata.normalize("NFD", text))
    assert compute_keys("ΟΔΟΣ", "كَتَبَ", "ｶﾞｽ") == compute_keys("οδός", "كتب", "ガス")


def test_distinct_sentences_have_distinct_keys():
    texts = [
        "ab",
        "ba",
        "ab 1",
        "ab 2",
        "ab 10",
        "कल",
        "काल",
        "ไม่",
        "ไม้",
        "かき",
        "かぎ",
        "a <Enter>",
        "a",
    ]
    assert len({0, *compute_keys(*texts)}) == len(texts) + 1
    assert compute_keys("", "?!", "&nbsp;") == [0, 0, 0] and compute_keys() == []


@given(st.text(st.characters(exclude_categories=["Cs", "Cn"], exclude_characters="<&")))
def test_key_is_invariant_under_normalisation(text):
    forms = [build_corpus_normaliser("en", False, form)(text) for form in ("NFC", "NFKC")]
    forms += [unicodedata.normalize("NFD", text), text.lower(), html.escape(html.escape(text))]
    assert set(compute_keys(*forms)) == set(compute_keys(text))


ROWS = [("id", "a", "b"), *((index, *pair) for index, pair in enumerate(SAMPLE_PAIRS))]
SENTENCE_HALVES = [part for text in np.ravel(SAMPLE_PAIRS) for part in text.split(" ", 1)]
EXCLUDED_FILES = {
    **build_all_formats(),
    "csv named txt": {"a.txt": build_csv([("de", "en"), *SAMPLE_PAIRS])},
    "csv named txt without header": {"a.txt": build_csv(SAMPLE_PAIRS, ";")},
    "columns of other names": {"a.csv": build_csv(ROWS)},
    "excel": {
        "a.txt": build_csv(
            [(source.replace(" ", "\n"), target) for source, target in SAMPLE_PAIRS], "\t"
        )
    },
    "a sentence like a header": {
        "a": "German, English, and more\n" + "\n".join(np.ravel(SAMPLE_PAIRS))
    },
    "sentences over two cues": {
        "a.srt": build_srt((index, index + 1, part) for index, part in enumerate(SENTENCE_HALVES))
    },
    "bars": {"a": "".join(f"{source} ||| {target}\n" for source, target in SAMPLE_PAIRS)},
    "some lines end in CR": {
        "a": "".join(f"{source}\r{target}\n" for source, target in SAMPLE_PAIRS)
    },
    "the encoding of the corpus": {
        "a": "".join(f"{source}\t{target}\n" for source, target in SAMPLE_PAIRS).encode("cp1252")
    },
}


@pytest.mark.parametrize("name", EXCLUDED_FILES)
def test_excluded_file_is_read_in_its_own_format(tmp_path, name):
    layout = Layout("csv", (7, 8), "cp1252")
    excluded_keys = read_excluded_keys(
        write_files(tmp_path, EXCLUDED_FILES[name]), ("de", "en"), layout
    )
    assert np.isin(np.array(compute_keys(*np.ravel(SAMPLE_PAIRS)), np.uint64), excluded_keys).all()


def test_plain_sentences_are_not_split_at_commas(tmp_path):
    file = write_lines(tmp_path / "test.de", "Ja, gern.", "Nein.", "Danke, gut, sagte er.")
    excluded_keys = read_excluded_keys([file], ("de", "en"), Layout())
    assert set(excluded_keys.tolist()) == set(compute_keys(*file.read_text().splitlines()))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "\n \n...\n", "no sentences"),
        ("a.csv", "id,de,en\n", "no sentences"),
        ("a.sgm", "<refset></refset>", "no sentences"),
        ("a.json", "[]", "no sentences"),
        ("a.txt", "Eins.\rZwei.\rDrei.\n", "CR alone"),
        ("a.csv", 'de,en\na,b\n"c,d\ne,f\n', "a misplaced quote"),
    ],
)
def test_empty_or_malformed_excluded_file_is_rejected(tmp_path, name, content, message):
    with pytest.raises(SimulflowError, match=message):
        read_excluded_keys(write_files(tmp_path, {name: content}), ("de", "en"), Layout())


def test_clean_excludes_test_set(tmp_path):
    other = ("Das Fenster steht offen.", "The window is open.")
    corpus = write_lines(
        tmp_path / "c.tsv", *("1\t" + "\t".join(pair) for pair in (SAMPLE_PAIRS[2], other))
    )
    test_path = write_files(tmp_path, EXCLUDED_FILES["sgml"])[0]
    options = "--columns", "2,3", "--langs", "de", "en", "--threads", 1
    invoke_cli("clean", corpus, *options, "--exclude", test_path, "-o", tmp_path / "out")
    assert read_table(tmp_path / "out/clean.parquet")["source"].to_pylist() == [other[0]]


def test_test_sentences_are_removed_from_style_and_adaptation_data(tmp_path):
    test_path = write_lines(tmp_path / "test.tsv", f"Das ist ein Satz.\t{SENTENCE}")
    prepare_test_set([test_path], ["translation"], ("de", "en"), Layout(), "NFC", tmp_path / "set")
    write_keys([tmp_path / "set"], tmp_path / "keys")
    rows = [["Anders.", text] for text in [*SPELLING_VARIANTS, "Kept."]]
    write_style_rows(
        [[*row, "speech"] for row in rows], tmp_path / "keys", test_path, tmp_path / "style"
    )
    file = write_lines(tmp_path / "adapt.tsv", *map("\t".join, rows))
    prepare_adaptation_data(
        [file], ("de", "en"), Layout(), "NFC", tmp_path / "keys", tmp_path / "adapt"
    )
    for name in ("style", "adapt"):
        assert read_table(tmp_path / name)["target"].to_pylist() == ["Kept."]


def test_test_set_with_swapped_languages_is_rejected(tmp_path):
    files = write_files(tmp_path, EXCLUDED_FILES["lines"])[::-1]
    with pytest.raises(SimulflowError, match="seem to be swapped"):
        prepare_test_set(files, ["translation"], ("de", "en"), Layout(), "NFC", tmp_path / "set")
