"""The same German-English pairs, written in each format."""

import csv
import io
import json
import zipfile
from xml.sax.saxutils import escape

import pyarrow as pa
import pyarrow.parquet as pq
import xlsxwriter

SAMPLE_PAIRS = [
    ("Der Zug hält hier nicht.", "The train does not stop here."),
    ('Sie rief "Halt", aber zu spät.', 'She called "stop", but too late.'),
    ("Salz & Pfeffer stehen bereit.", "Salt & pepper are ready."),
]


def build_zip(members):
    sink = io.BytesIO()
    with zipfile.ZipFile(sink, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return sink.getvalue()


def build_workbook(**sheets):
    """Each sheet is a list of rows, or a mapping from cell references such as B2 to values."""
    sink = io.BytesIO()
    with xlsxwriter.Workbook(sink, {"strings_to_formulas": False}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            if isinstance(rows, dict):
                for cell, value in rows.items():
                    sheet.write(cell, value)
            else:
                for index, row in enumerate(rows):
                    sheet.write_row(index, 0, row)
    return sink.getvalue()


def build_csv(rows, separator=","):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows(rows)
    return text.getvalue()


def build_tmx(*units):
    """A unit maps languages to the XML of their segments."""
    format_variant = '<tuv xml:lang="{}"><seg>{}</seg></tuv>'.format
    body = "".join(
        f"<tu>{''.join(format_variant(*item) for item in unit.items())}</tu>\n" for unit in units
    )
    return f'<?xml version="1.0"?>\n<tmx><header srclang="zh"/><body>\n{body}</body></tmx>\n'


def build_xliff_1(body, languages='source-language="de-DE" target-language="en"'):
    return (
        '<?xml version="1.0" encoding="UTF-8"?>\n'
        '<xliff version="1.2" xmlns="urn:oasis:names:tc:xliff:document:1.2">\n'
        f"<file {languages}><body><group>\n{body}</group></body></file></xliff>\n"
    )


def build_xliff_2(body):
    return (
        '<xliff xmlns="urn:oasis:names:tc:xliff:document:2.0" version="2.0" srcLang="en" '
        f'trgLang="de">\n<file id="f">{body}</file></xliff>\n'
    )


def build_segments(texts, encode_text=escape):
    return "".join(
        f'<seg id="{index}">{encode_text(text)}</seg>\n' for index, text in enumerate(texts, 1)
    )


def build_wmt(sources, **references):
    parts = "".join(
        f'<ref lang="en" translator="{name}"><p>{build_segments(texts)}</p></ref>\n'
        for name, texts in references.items()
    )
    return (
        "<?xml version='1.0' encoding='utf-8'?>\n"
        f'<dataset id="t"><collection><doc id="d" origlang="de">\n'
        f'<src lang="de"><p>{build_segments(sources)}</p></src>\n{parts}'
        f'<hyp lang="en" system="x"><p>{build_segments(["Output."])}</p></hyp></doc>\n'
        f'<doc id="s" testsuite="x"><src lang="de">{build_segments(["Probe."])}</src></doc>\n'
        "</collection></dataset>\n"
    )


def build_sgml(*documents):
    """Each document is a tuple of its id, its reference's name and its texts."""
    body = "".join(
        f'<DOC sysid="{reference}" docid="{name}">\n<p>\n{build_segments(texts, str)}</p>\n</DOC>\n'
        for name, reference, texts in documents
    )
    return f'<refset setid="t" srclang="any">\n{body}</refset>\n'


def build_iwslt(texts):
    return (
        '<?xml version="1.0" encoding="UTF-8"?>\n<mteval>\n<srcset setid="t">\n<doc docid="7">\n'
        "<url>talks/7?a&b</url>\n<title>Q&A</title>\n"
        f"{build_segments(texts, ' {} '.format)}</doc>\n</srcset>\n</mteval>\n"
    )


def build_srt(cues):
    """Each cue is a tuple of its start and end in seconds, and its text."""

    def format_time(seconds):
        return f"00:{int(seconds // 60):02}:{seconds % 60:06.3f}".replace(".", ",")

    return "".join(
        f"{index}\n{format_time(start)} --> {format_time(end)}\n{text}\n\n"
        for index, (start, end, text) in enumerate(cues, 1)
    )


def build_vtt(texts):
    cues = "".join(
        f"NOTE checked\nby Ana\n\ncue-{index}\n"
        f"{index:02}:01.100 --> {index:02}:03.900 align:start\n"
        f"<v Ana><c.loud>{text}</c>\n\n"
        for index, text in enumerate(texts)
    )
    return f"WEBVTT - a talk\nKind: captions\n\nSTYLE\n::cue {{ color: red }}\n\n{cues}"


def build_po(pairs):
    entries = "".join(
        f'#: main.c:1\nmsgid {json.dumps(english, ensure_ascii=False)}\nmsgstr ""\n'
        f"{json.dumps(german, ensure_ascii=False)}\n\n"
        for german, english in pairs
    )
    return f'# A program.\nmsgid ""\nmsgstr "Language: de_DE\\n"\n\n{entries}# The end.\n'


def build_parquet(rows):
    sink = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows), sink)
    return sink.getvalue()


def build_all_formats(pairs=SAMPLE_PAIRS):
    """Return {format: {filename: content}}, with `pairs` in every supported format."""
    german, english = map(list, zip(*pairs, strict=True))
    records = [
        {"id": index, "translation": {"en": target, "de": source}}
        for index, (source, target) in enumerate(pairs)
    ]
    escaped = [(escape(source), escape(target)) for source, target in pairs]
    lines = ["".join(f"{text}\n" for text in side) for side in (german, english)]
    cues = [(60 * index + 1, 60 * index + 4, text) for index, text in enumerate(german)]
    tables = {
        "a.tsv": "".join(f"{source}\t{target}\n" for source, target in pairs),
        "a.csv": build_csv(
            [("id", "en", "de"), *((1, target, source) for source, target in pairs)], ";"
        ),
        "a.jsonl": "".join(json.dumps(record) + "\n" for record in records),
        "a.json": json.dumps(records, indent=1),
        "wrapped.json": json.dumps({"name": "x", "data": records}),
        "columns.json": json.dumps({"en": english, "de": german}),
        "lists.json": json.dumps(pairs),
        "a.parquet": build_parquet(records),
        "a.xlsx": build_workbook(
            notes=[["Read me"]], text=[["Title"], [], ["DE", "English"], *pairs]
        ),
        "a.tmx": build_tmx(*({"EN-us": target, "de": source} for source, target in escaped)),
        "a.xlf": build_xliff_1(
            "".join(
                f"<trans-unit><source>{source}</source><target>{target}</target></trans-unit>\n"
                for source, target in escaped
            )
        ),
        "two.xliff": build_xliff_2(
            "".join(
                f"<unit><segment><source>{target}</source><target>{source}</target></segment></unit>\n"
                for source, target in escaped
            )
        ),
        "a.po": build_po(pairs),
        "wmt.xml": build_wmt(german, A=english),
        "de-en.txt.zip": build_zip(
            {
                "README": "About",
                "Books.de-en.en": lines[1],
                "Books.de-en.de": lines[0],
                "Books.de-en.xml": "<cesAlign/>",
                "__MACOSX/._Books.de-en.de": "\0",
            }
        ),
    }
    return {
        **{name: {name: content} for name, content in tables.items()},
        "lines": {"a.de": lines[0], "a.en": lines[1]},
        "sgml": {
            "de.sgm": build_sgml(("d", "ref", german)),
            "en.sgm": build_sgml(("d", "ref", english)),
        },
        "iwslt": {"tst.de.xml": build_iwslt(german), "tst.en.xml": build_iwslt(english)},
        "subtitles": {"de.srt": build_srt(cues), "en.vtt": build_vtt(english)},
    }


def write_files(directory, files):
    for name, content in files.items():
        (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return [directory / name for name in files]
