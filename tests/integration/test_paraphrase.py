"""Phrase extraction, pivoting and lookup, against brute-force definitions and Moses."""

import gzip
import json
import math
from collections import Counter, defaultdict
from itertools import combinations, product
from statistics import fmean

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from simulflow import SimulflowError
from simulflow.align.bitext import LINKED_SCHEMA, read_aligned_bitext
from simulflow.base.tables import SINGLE_SHARD, Shard, write_row_groups
from simulflow.corpus.selection import PAIR_SCHEMA
from simulflow.paraphrase import phrases
from simulflow.paraphrase.aligned_corpus import build_aligned_corpus
from simulflow.paraphrase.augment import augment_shard
from simulflow.paraphrase.lookup import ParaphraseTable
from simulflow.paraphrase.settings import PivotSettings
from simulflow.paraphrase.stage import build_paraphrase_table, build_phrase_table
from tests.support.cli import invoke_cli
from tests.support.files import write_lines


@st.composite
def draw_aligned_pair(draw):
    source, target = (
        draw(st.lists(st.sampled_from(words), min_size=1, max_size=6)) for words in ("abc", "xyz")
    )
    link_strategy = st.tuples(st.integers(0, len(source) - 1), st.integers(0, len(target) - 1))
    return source, target, sorted(draw(st.sets(link_strategy, max_size=6)))


corpora = st.lists(draw_aligned_pair(), min_size=1, max_size=5)


def build_corpus_table(corpus):
    rows = [
        (source, target, [end for link in links for end in link])
        for source, target, links in corpus
    ]
    return pa.table(list(zip(*rows, strict=True)), schema=LINKED_SCHEMA)


def extract_rows(corpus, max_length, with_slots=False, shard_count=1):
    flat_corpus = build_aligned_corpus([build_corpus_table(corpus)])
    tables = [
        table
        for shard_index in range(shard_count)
        for table in phrases.extract_phrase_pairs(
            flat_corpus, max_length, with_slots, Shard(shard_index, shard_count)
        )
    ]
    return {
        (row["source"], row["target"]): row
        for table in phrases.add_target_counts(lambda: tables)
        for row in table.to_pylist()
    }


def find_consistent_spans(source, target, links):
    """Yield the range pairs that contain a link, and contain both ends of a link or neither."""
    for source_span, target_span in product(list_spans(source), list_spans(target)):
        is_inside = [(i in source_span, j in target_span) for i, j in links]
        if (True, True) in is_inside and all(first == second for first, second in is_inside):
            yield source_span, target_span


def list_spans(tokens):
    return [range(*bounds) for bounds in combinations(range(len(tokens) + 1), 2)]


def format_span(tokens, span, slot=None):
    if slot is None:
        return " ".join(tokens[span.start : span.stop])
    return " ".join([*tokens[span.start : slot.start], "[X]", *tokens[slot.stop : span.stop]])


def count_phrase_pairs(corpus, max_length):
    return Counter(
        (format_span(source, source_span), format_span(target, target_span))
        for source, target, links in corpus
        for source_span, target_span in find_consistent_spans(source, target, links)
        if max(len(source_span), len(target_span)) <= max_length
    )


def compute_marginals(counts):
    sources, targets = Counter(), Counter()
    for (source, target), count in counts.items():
        sources[source] += count
        targets[target] += count
    return sources, targets


def test_phrases_extend_over_unaligned_words():
    rows = extract_rows([(["a", "b"], ["x", "y", "z"], [(0, 0), (1, 2)])], 7)
    assert set(rows) == {("a", "x"), ("a", "x y"), ("b", "z"), ("b", "y z"), ("a b", "x y z")}
    assert extract_rows([(["a"], ["x"], [])], 7) == {}


@given(corpora, st.integers(1, 4), st.integers(1, 3))
def test_phrase_table_matches_brute_force(monkeypatch, corpus, max_length, shard_count):
    monkeypatch.setattr(phrases, "BUCKET_TOKENS", 3)
    rows = extract_rows(corpus, max_length, shard_count=shard_count)
    counts = count_phrase_pairs(corpus, max_length)
    assert {pair: row["count"] for pair, row in rows.items()} == counts
    source_counts, target_counts = compute_marginals(counts)
    link_counts = Counter()  # An unaligned word is linked to None.
    for source, target, links in corpus:
        link_counts.update((source[i], target[j]) for i, j in links)
        aligned_sources, aligned_targets = {i for i, _ in links}, {j for _, j in links}
        link_counts.update(
            (word, None) for i, word in enumerate(source) if i not in aligned_sources
        )
        link_counts.update(
            (None, word) for j, word in enumerate(target) if j not in aligned_targets
        )
    word_counts = compute_marginals(link_counts)[0]
    for (source, target), row in rows.items():
        assert row["p_target_given_source"] == pytest.approx(row["count"] / source_counts[source])
        assert row["p_source_given_target"] == pytest.approx(row["count"] / target_counts[target])
        links, weight = [tuple(map(int, link.split("-"))) for link in row["links"].split()], 1
        for index, word in enumerate(target.split()):
            aligned = [source.split()[i] for i, j in links if j == index] or [None]
            weight *= fmean(link_counts[given, word] / word_counts[given] for given in aligned)
        assert row["lex_target_given_source"] == pytest.approx(weight, rel=1e-4)


@given(corpora)
def test_pattern_table_matches_brute_force(corpus):
    corpus, counts = corpus * 2, Counter()  # A pattern that occurs once is dropped.
    for source, target, links in corpus:
        aligned_sources, aligned_targets = {i for i, _ in links}, {j for _, j in links}
        tight_spans = [
            (source_span, target_span)
            for source_span, target_span in find_consistent_spans(source, target, links)
            if {source_span[0], source_span[-1]} <= aligned_sources
            and {target_span[0], target_span[-1]} <= aligned_targets
        ]
        for spans, slots in product(tight_spans, repeat=2):
            if set(slots[0]) < set(spans[0]) and max(map(len, slots)) <= 3:
                patterns = tuple(map(format_span, (source, target), spans, slots))
                counts[patterns] += max(len(pattern.split()) for pattern in patterns) <= 4
    rows = extract_rows(corpus, 4, with_slots=True)
    assert {pair: row["count"] for pair, row in rows.items()} == +counts


def build_paraphrases(directory, corpora, settings=None, with_slots=False):
    tables = [directory / f"{index}.parquet" for index in range(len(corpora))]
    for corpus, table in zip(corpora, tables, strict=True):
        build_phrase_table(
            [build_corpus_table(corpus)], 5 if with_slots else 3, with_slots, 1, table
        )
    build_paraphrase_table(tables, settings or PivotSettings(), directory / "p.parquet")
    return {
        (row["phrase"], row["paraphrase"]): row
        for row in pq.read_table(directory / "p.parquet").to_pylist()
    }


def build_word_corpus(*pairs):
    return [([pivot], [phrase], [(0, 0)]) for pivot, phrase in pairs]


def test_pivot_probabilities_match_worked_example(tmp_path):
    rows = build_paraphrases(
        tmp_path, [build_word_corpus(*[("f1", "e1")] * 3, ("f1", "e2"), ("f2", "e1"), ("f2", "e3"))]
    )
    assert (rows["e1", "e2"]["probability"], rows["e1", "e3"]["probability"]) == (0.1875, 0.125)


@pytest.mark.slow
@given(st.lists(corpora, min_size=1, max_size=2), st.booleans())
def test_pivot_probabilities_match_brute_force(tmp_path, corpus_list, is_pruned):
    expected = defaultdict(float)
    for counts in (count_phrase_pairs(corpus, 3) for corpus in corpus_list):
        pivot_counts, phrase_counts = compute_marginals(counts)
        for (pivot, phrase), (other_pivot, paraphrase) in product(counts, repeat=2):
            if pivot == other_pivot and phrase != paraphrase:
                p_pivot = counts[pivot, phrase] / phrase_counts[phrase]
                p_paraphrase = counts[pivot, paraphrase] / pivot_counts[pivot]
                expected[phrase, paraphrase] += p_pivot * p_paraphrase / len(corpus_list)
    rows = build_paraphrases(tmp_path, corpus_list, PivotSettings(2, 2, 0) if is_pruned else None)
    assert is_pruned or rows.keys() == expected.keys()
    assert all(row["probability"] == pytest.approx(expected[pair]) for pair, row in rows.items())


def test_max_per_pivot_bounds_table_size(tmp_path):
    rows = build_paraphrases(
        tmp_path,
        [build_word_corpus(*(("the", f"w{index}") for index in range(3000)))],
        PivotSettings(10, 10, 0),
    )
    assert len(rows) <= 30_000 and rows["w2999", "w0"]["probability"] == pytest.approx(1 / 3000)


def test_text_formats_escape_pipes(tmp_path):
    corpus, links = (
        write_lines(tmp_path / "c", "a|b ||| x|y", "a|b ||| z"),
        write_lines(tmp_path / "l", "0-0", "0-0"),
    )
    invoke_cli("phrases", corpus, links, "-o", tmp_path / "t.moses.gz")
    lines = gzip.decompress((tmp_path / "t.moses.gz").read_bytes()).decode().splitlines()
    assert lines[0] == "a&#124;b ||| x&#124;y ||| 1 1 0.5 0.5 ||| 0-0 ||| 1 2 1 ||| |||"
    invoke_cli("paraphrases", tmp_path / "t.moses.gz", "-o", tmp_path / "p.parquet")
    assert ParaphraseTable(tmp_path / "p.parquet").get_top_paraphrases("z", 9) == ["x|y"]
    invoke_cli("paraphrases", tmp_path / "t.moses.gz", "-o", tmp_path / "p.ppdb")
    fields = (tmp_path / "p.ppdb").read_text().splitlines()[0].split(" ||| ")
    features = dict(item.rsplit("=", 1) for item in fields[3].split())
    assert len(fields) == 6 and float(features["-logp(e2|e1)"]) == pytest.approx(math.log(2))
    assert "PPDB2.0Score" in features and fields[5] == "NA"


@pytest.mark.parametrize(
    ("links", "message"),
    [
        (["0-0", "1-0"], "line 2: link 1-0 is outside"),
        (["0-0", "0:0"], "line 2: expected links"),
        (["0-0"], "2 lines and"),
    ],
)
def test_invalid_links_are_reported_with_line_number(tmp_path, links, message):
    with pytest.raises(SimulflowError, match=message):
        list(
            read_aligned_bitext(
                write_lines(tmp_path / "c", "a ||| x", "b ||| y"),
                write_lines(tmp_path / "l", *links),
            )
        )


def build_monotone_corpus(*lines):
    rows = [[side.split() for side in line.split("/")] for line in lines]
    return [
        (source, target, [(index, index) for index in range(len(source))])
        for source, target in rows
    ]


def test_lookup_ranks_by_context_and_by_sense(tmp_path):
    ambiguous_lines = ["das ufer schlammig / the bank floods", "das geld zahlt / the bank pays"]
    unambiguous_lines = [
        "das ufer schlammig / the shore floods",
        "das geld zahlt / the lender pays",
    ]
    padded_pairs = [(["ufer"], ["bank", ","], [(0, 0)])] * 40
    build_paraphrases(
        tmp_path,
        [build_monotone_corpus(*ambiguous_lines * 3, *unambiguous_lines * 3) + padded_pairs],
    )
    table = ParaphraseTable(tmp_path / "p.parquet")
    entries = table.lookup("Bank")
    assert max(entries, key=lambda entry: entry.probability).paraphrase == "bank ,"
    assert {entry.paraphrase: entry.pivots for entry in entries[:2]} == {
        "shore": ["ufer"],
        "lender": ["geld"],
    }
    assert table.lookup("bank", "The bank pays.", lm_weight=1)[0].sentence == "the lender pays ."
    assert table.lookup("bank", "The bank floods.", lm_weight=1)[0].paraphrase == "shore"
    assert [
        (entry.paraphrase, entry.probability)
        for entry in table.lookup("bank", translation="Das Geld!")
    ] == [("lender", 0.5)]
    output = json.loads(
        invoke_cli("lookup", tmp_path / "p.parquet", "bank", "--json", "--examples", 1).out
    )
    assert output["examples"] == [["the [bank] floods", "das [ufer] schlammig"]]
    assert "no paraphrase" in invoke_cli("lookup", tmp_path / "p.parquet", "x'; DROP TABLE").out


@pytest.mark.parametrize("name", ["", "pivots.parquet", "sentences.parquet", "ngrams.npy"])
def test_damaged_table_or_sidecar_is_reported_by_name(tmp_path, name):
    build_paraphrases(
        tmp_path, [build_monotone_corpus(*["das ufer / the bank", "das ufer / the shore"] * 3)]
    )
    file = tmp_path / (f"p.parquet.context/{name}" if name else "p.parquet")
    original = file.read_bytes()
    half = len(original) // 2
    if name.endswith(".npy"):
        corrupted = original[:half] + bytes(len(original) - half)
    else:
        page = pq.read_metadata(file).row_group(0).column(0)
        end = page.data_page_offset + page.total_compressed_size
        corrupted = original[: end - 2] + b"??" + original[end:]
    for content in (b"", original[:half], original[:-9], corrupted):
        file.write_bytes(content)
        with pytest.raises(SimulflowError, match=file.name):
            table = ParaphraseTable(tmp_path / "p.parquet")
            table.lookup("bank", "the bank")
            table.examples("bank")


@pytest.mark.parametrize(
    ("command", "corpus"),
    [
        ("phrases", "t.parquet.sentences"),
        ("patterns", "t.parquet"),
        ("patterns", "t.parquet.context/ngrams.npy"),
    ],
)
def test_commands_refuse_to_overwrite_input(tmp_path, command, corpus):
    (tmp_path / corpus).parent.mkdir(exist_ok=True)
    files = write_lines(tmp_path / corpus, "a ||| b"), write_lines(tmp_path / "links", "0-0")
    assert (
        "is an input too" in invoke_cli(command, *files, "-o", tmp_path / "t.parquet", ok=False).err
    )
    assert files[0].read_text() == "a ||| b\n"


def test_patterns_apply_to_new_sentences(tmp_path):
    corpus = []
    for german, english in (("dies", "this"), ("alles", "everything")):
        corpus.append(([german, "beachten"], ["consider", english], [(0, 1), (1, 0)]))
        corpus.append(
            (
                [german, "beachten"],
                ["take", english, "into", "account"],
                [(0, 1), (1, 0), (1, 2), (1, 3)],
            )
        )
    rows = build_paraphrases(tmp_path, [corpus], with_slots=True)
    assert rows["take [X] into account", "consider [X]"]["probability"] == 0.5
    table = ParaphraseTable(tmp_path / "p.parquet")
    assert table.lookup("consider X")[0].paraphrase == "take [X] into account"
    assert (
        table.rephrase("We take your view into account.")[0].sentence == "we consider your view ."
    )


def test_augmentation_replaces_exactly_one_phrase(tmp_path):
    row = {
        "phrase": "auto",
        "paraphrase": "fahrzeug",
        "probability": 0.2,
        "reverse_probability": 0.2,
        "score": 5.0,
    }
    pq.write_table(pa.Table.from_pylist([row]), tmp_path / "p.parquet")
    sources = ["Ein Auto, das fährt.", "Das Fahrzeug steht."]
    write_row_groups(
        tmp_path / "c",
        PAIR_SCHEMA,
        [pa.table([[0, 1], sources, ["a", "b"], ["c"] * 2, [1, 2]], schema=PAIR_SCHEMA)],
    )
    augment_shard(tmp_path / "c", tmp_path / "p.parquet", 1, SINGLE_SHARD, tmp_path / "out")
    assert pq.read_table(tmp_path / "out")["source"].to_pylist() == ["Ein Fahrzeug, das fährt.", ""]


def test_phrase_table_matches_moses_line_by_line(data_directory, tmp_path):
    invoke_cli(
        "phrases",
        data_directory / "phrases/corpus.txt",
        data_directory / "phrases/links.txt",
        "--max-length",
        5,
        "-o",
        tmp_path / "t.moses",
    )
    expected = gzip.decompress(
        (data_directory / "phrases/moses-phrase-table.gz").read_bytes()
    ).decode()
    for lines in zip(
        (tmp_path / "t.moses").read_text().splitlines(), expected.splitlines(), strict=True
    ):
        actual_fields, expected_fields = (line.split("|||") for line in lines)
        scores = [
            list(map(float, fields.pop(2).split())) for fields in (actual_fields, expected_fields)
        ]
        assert actual_fields == expected_fields and scores[0] == pytest.approx(scores[1], rel=2e-3)


def test_ranking_is_fitted_to_ratings(tmp_path):
    words = [f"{stem}{number}" for number in range(40) for stem in ("alpha", "alphas", "zz")]
    build_paraphrases(
        tmp_path,
        [build_word_corpus(*((f"f{index // 3}", word) for index, word in enumerate(words)))],
    )
    rows = [
        row
        for number in range(40)
        for row in (f"alpha{number};alphas{number};1,0", f"alpha{number};zz{number};5,0")
    ]
    ratings = write_lines(tmp_path / "r.csv", "Phrase;Paraphrase;Rating", *rows)
    assert ParaphraseTable(tmp_path / "p.parquet").get_top_paraphrases("alpha7", 1) == ["alphas7"]
    invoke_cli(
        "paraphrases", tmp_path / "0.parquet", "--ratings", ratings, "-o", tmp_path / "fit.parquet"
    )
    assert ParaphraseTable(tmp_path / "fit.parquet").get_top_paraphrases("alpha7", 1) == ["zz7"]
