import bz2
import csv
import gzip
import io
import json
import lzma
import os
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from simulflow import SimulflowError
from simulflow.corpus.reader import build_pair_columns, read_rows
from simulflow.corpus.settings import Layout
from simulflow.text.lines import MAX_LINE_LENGTH
from simulflow.text.normalise import build_corpus_normaliser, normalise_text
from tests.support.samples import write_files

PAIRS = [('"Geh, jetzt', '"Go, now'), ("007", "null"), ('Schön; sehr" ', "Nice & very")]
TSV = "".join(f"{source}\t{target}\n" for source, target in PAIRS)


def read_pairs(directory, files, languages=("de", "en"), **layout):
    rows = read_rows(write_files(directory, files), build_pair_columns(languages), Layout(**layout))
    return [tuple(cells) for _, cells in rows]


def build_crlf_csv(rows, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return text.getvalue()


def build_nested_parquet():
    sink = io.BytesIO()
    pq.write_table(
        pa.table({"translation": [{"en": target, "de": source} for source, target in PAIRS]}), sink
    )
    return sink.getvalue()


def build_bilingual_tmx(units, prolog=""):
    body = "".join(
        f'<tu><tuv xml:lang="en-US"><seg>{target}</seg></tuv>'
        f'<tuv lang="DE"><seg>{source}</seg></tuv></tu>\n'
        for source, target in units
    )
    return f"{prolog}<tmx><body>{body}</body></tmx>"


FILE_VARIANTS = {
    "plain.tsv": TSV,
    "windows.TSV": "\ufeff" + TSV.replace("\n", "\r\n").removesuffix("\r\n"),
    "titled.tsv": "My corpus\n\n Source \tTARGET\n" + TSV.replace("\n", "\n\t\n"),
    "unnamed.txt": TSV,
    "bars.txt": TSV.replace("\t", " ||| "),
    "comma.csv": build_crlf_csv([("de", "en"), *PAIRS]),
    "headless.csv": build_crlf_csv(PAIRS),
    "semicolon.csv": build_crlf_csv(
        [
            ("Title", "", ""),
            (),
            ("id", "English", "de-DE"),
            *((1, target, source) for source, target in PAIRS),
            ("", "", ""),
        ],
        ";",
    ),
    "quoted.tsv": '"de"\t"en"\n' + build_crlf_csv(PAIRS, "\t"),
    "misnamed.tsv": build_crlf_csv([("de", "en"), *PAIRS], ";"),
    "excel.csv": "sep=;\r\n" + build_crlf_csv([("src", "tgt"), *PAIRS], ";"),
    "flat.jsonl": "\n\n".join(
        json.dumps({"EN": target, "De": source, "n": 1}) for source, target in PAIRS
    ),
    "nested.jsonl": "\r\n".join(
        json.dumps({"translation": {"de": source, "en": target}}) for source, target in PAIRS
    ),
    "table.parquet": build_nested_parquet(),
    "table.parquet.gz": gzip.compress(build_nested_parquet()),
    "memory.tmx": build_bilingual_tmx(
        (source, target.replace("&", "<ph>b</ph><hi>&amp;</hi>")) for source, target in PAIRS
    ),
    "a.tsv.gz": gzip.compress(TSV.encode()),
    "a.tsv.bz2": bz2.compress(TSV.encode()),
    "a.tsv.xz": lzma.compress(TSV.encode()),
    "a.tsv.zst": pa.compress(TSV.encode(), "zstd", asbytes=True),
}


@pytest.mark.parametrize("name", FILE_VARIANTS)
def test_all_file_variants_yield_same_pairs(tmp_path, name):
    assert read_pairs(tmp_path, {name: FILE_VARIANTS[name]}) == PAIRS


def test_late_header_like_row_is_read_as_data(tmp_path):
    assert len(read_pairs(tmp_path, {"a.tsv": "x\t\n" + TSV * 3 + "German\tEnglish\n"})) == 11


def test_columns_setting_resolves_ambiguous_header(tmp_path):
    files = {"a.tsv": "Stand\t2024\nde\ten\n" + TSV}
    assert read_pairs(tmp_path, files, columns=("de", "en")) == PAIRS
    assert read_pairs(tmp_path, files, columns=(1, 2)) == [("Stand", "2024"), ("de", "en"), *PAIRS]


@pytest.mark.parametrize(
    "first",
    [("Siehe www.laden.de", "See the shop"), ("laden.de", "laden.de"), ("www.a.de", "www.a.en")],
)
def test_domain_name_is_not_a_heading(tmp_path, first):
    assert read_pairs(tmp_path, {"a.tsv": "\t".join(first) + "\n" + TSV}) == [first, *PAIRS]


def test_excel_quoting_is_detected_in_tsv(tmp_path):
    rows = [("eins", "one")] * 70 + [('Ruf "Halt" aus', "two\nlines"), ('"Ja"', "a\tb")]
    assert read_pairs(tmp_path, {"a.txt": build_crlf_csv(rows, "\t")}) == rows
    quotations = [('"Ja."', '"Yes."'), ("eins", "one")]
    assert read_pairs(tmp_path, {"a.txt": '"Ja."\t"Yes."\neins\tone\n'}) == quotations


def test_pipe_is_read_completely(tmp_path):
    read_descriptor, write_descriptor = os.pipe()
    os.write(write_descriptor, TSV.encode())
    os.close(write_descriptor)
    rows = read_rows(
        [Path(f"/dev/fd/{read_descriptor}")], build_pair_columns(["de", "en"]), Layout()
    )
    assert [tuple(cells) for _, cells in rows] == PAIRS
    os.close(read_descriptor)


def test_only_trailing_blank_lines_are_ignored(tmp_path):
    files = {"a": "a\n\nb\n\n \n", "b": "A\n\nB\n\n"}
    assert read_pairs(tmp_path, files) == [("a", "A"), ("", ""), ("b", "B")]


def test_layout_settings(tmp_path):
    assert read_pairs(tmp_path, {"a.tsv": "x\ty\tz\n1\t2\t3\n"}, columns=("Z", "x")) == [("3", "1")]
    assert read_pairs(tmp_path, {"a.tsv": "1\t2\t3\n4\t5\n"}, columns=(2, 1)) == [
        ("2", "1"),
        ("5", "4"),
    ]
    assert read_pairs(tmp_path, {"a.dat": TSV}, format="tsv", lines=(2, 3)) == PAIRS[1:]
    for encoding in ("cp1252", "utf-16"):
        assert read_pairs(tmp_path, {"a.tsv": TSV.encode(encoding)}, encoding=encoding) == PAIRS


@given(
    st.lists(
        st.text(st.sampled_from('a \r\u2028\u2029\x85\x0b\x0c\x1c"\t'), max_size=5), min_size=2
    )
)
def test_only_a_line_feed_ends_a_line(tmp_path, lines):
    files = {
        "a": "".join(f"{line}.\n" for line in lines),
        "b": "".join(f"{index}\n" for index in range(len(lines))),
    }
    assert read_pairs(tmp_path, files) == [
        (f"{line}.", str(index)) for index, line in enumerate(lines)
    ]


NESTED_ENTITIES = '<!DOCTYPE tmx [<!ENTITY a "aaaaaaaaaa"><!ENTITY b "&a;&a;&a;&a;&a;&a;">]>'


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a": "a\n\nb\n", "b": "A\nB\n"}, r"a has 3 lines and .*b has 2 lines"),
        ({"a.tsv": "a\tb\nc\td\te\n"}, "a.tsv, line 2: 3 field"),
        ({"a.tsv": "a\tb\nc\n"}, "a.tsv, line 2: 1 field"),
        ({"a.txt": "a ||| b\nhome ||| news ||| Start\n"}, "line 2: 3 field"),
        ({"a.tsv": "A title\na\tb\n"}, "line 1: a row with one field"),
        ({"a.tsv": '"a"\t"b"\n' * 3}, "every field is in quotes"),
        ({"a.tsv": "a\tb\tc\n"}, "`columns`"),
        ({"a.csv": "id;de\n1;a\n"}, "cannot find the columns"),
        ({"a.tsv": "de\tfr\na\tb\n"}, "cannot find the columns"),
        ({"a.csv": 'de,en\na,b\n"c,d\ne,f\n'}, "line 3: a misplaced quote"),
        ({"a.csv": "a,b;c\nd,e;f\n"}, "the separator could be"),
        (
            {"a.tsv": ("a\tb\n" * 5000 + "ö\tb\n").encode("cp1252")},
            "line 5001: not UTF-8.*`encoding`",
        ),
        ({"a.tsv": TSV.encode("utf-16")}, "line 1: not UTF-8.*utf-16"),
        ({"a.tsv": TSV.replace("ö", "o").encode("utf-16-le")}, "line 1: not UTF-8.*utf-16"),
        ({"a.tsv": "a\tb\rc\td\re\tf\r"}, "CR alone"),
        ({"a": "a\rb\n", "b": "A\rB\n"}, "CR alone"),
        ({"a.tsv": TSV + "English\tGerman\n" + TSV}, "line 4: .* may be a header.*`columns`"),
        ({"a.tsv": "a\tb\n" + "x" * (MAX_LINE_LENGTH + 1)}, "line 2: longer than the limit"),
        ({"a.tsv.gz": gzip.compress(TSV.encode())[:-9]}, "cannot read"),
        ({"a.jsonl": '{"de": "a", "en": "b"}\n{"de": "a"}\n'}, "line 2: cannot find"),
        ({"a.jsonl": "[" * 100_000}, "line 1: not JSON"),
        ({"a.parquet": "text"}, "as Parquet"),
        ({"a.tmx": build_bilingual_tmx([("&b;", "x")], NESTED_ENTITIES)}, "entities"),
        ({"a.tmx": build_bilingual_tmx([("<hi>" * 5000 + "</hi>" * 5000, "x")])}, "bad XML"),
        (
            {"a.tmx": build_bilingual_tmx([("a", "b")]).replace("DE", "fr")},
            "no text in de; its languages are: en-US, fr",
        ),
        ({"a.tsv": ""}, "is empty"),
    ],
)
def test_invalid_input_error_names_its_cause(tmp_path, files, message):
    with pytest.raises(SimulflowError, match=message):
        read_pairs(tmp_path, files)


def test_real_tmx_files(data_directory):
    def read_cells(name, *languages):
        return [
            cells
            for _, cells in read_rows(
                [data_directory / "formats" / name], build_pair_columns(languages), Layout()
            )
        ]

    assert read_cells("ImportTest1C.tmx", "en-GB", "ja")[1] == [
        "Second entry in UK English",
        "Second entry in Japanese",
    ]
    assert read_cells("test-level2.tmx", "en", "be")[1] == ["First part  end.", "First  tr."]
    assert read_cells("project_save.tmx", "en-US", "fr")[0] == ["Apertium", "Apertium"]


def test_normalising():
    normalise = build_corpus_normaliser("en", False, "NFC")
    assert (
        normalise("\ufeffa\x00b \u200b it&apos;s\u2028e\u0301 &amp;amp;\xa0m²")
        == "ab it's é &amp; m²"
    )
    assert normalise("می\u200cخواهم") == "می\u200cخواهم"
    assert normalise_text("m²", "NFKC") == "m2"
    tokenised = "&quot; It &apos;s well @-@ known ( really ) . &quot;"
    assert build_corpus_normaliser("en", True, "NFC")(tokenised) == '"It\'s well-known (really)."'


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Gr&uuml;&szlig;e&nbsp;&#8211; it&#x27;s &#150; &Eacute;", "Grüße – it's – É"),
        ("&amp;uuml; &amp;#39;", "&uuml; &#39;"),
        ("a.org/?b=1&copy=2&reg R&D; &nothing;", "a.org/?b=1&copy=2&reg R&D; &nothing;"),
        ("\u061cمرحبا\u200f", "مرحبا"),
        ("\u200bกิน\u200b\u200bข้าว\u200b แล้ว fo\u200bur", "กิน\u200bข้าว แล้ว four"),
    ],
)
def test_entities_and_invisible_characters(text, expected):
    assert build_corpus_normaliser("en", False, "NFC")(text) == expected


@given(st.text() | st.text("กa \u200b\u0301\u061c"))
def test_normalisation_is_idempotent_and_yields_one_line(text):
    normalised = normalise_text(text)
    assert normalise_text(normalised) == normalised and len(normalised.splitlines()) <= 1
