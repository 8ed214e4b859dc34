"""Sentence alignment: its search against brute force, and the command on files."""

import json
import math
import random
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

from simulflow.align.sentences import corpus, files, lattice
from simulflow.align.sentences.corpus import DocumentPair, align_corpus
from tests.support.cli import invoke_cli
from tests.support.requirements import needs_hub

pytestmark = pytest.mark.slow
ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
GERMAN = [
    "Dr. Meier kam am 3. Mai 2019 nach Berlin.",
    "Er blieb zwei Wochen und besuchte in dieser Zeit alle Museen der Stadt.",
    "War es teuer?",
    "Nein, das Hotel kostete nur 80 Euro.",
]
ENGLISH = [
    "Dr. Meier came to Berlin on 3 May 2019.",
    "He stayed for two weeks.",
    "In that time he visited all the city's museums.",
    "Was it expensive?",
    "No, the hotel cost only 80 euros.",
]
EXPECTED_PAIRS = [
    f"{GERMAN[0]}\t{ENGLISH[0]}",
    f"{GERMAN[1]}\t{ENGLISH[1]} {ENGLISH[2]}",
    f"{GERMAN[2]}\t{ENGLISH[3]}",
    f"{GERMAN[3]}\t{ENGLISH[4]}",
]


def enumerate_paths(cell, shapes):
    if cell == (0, 0):
        yield []
    for m, n in shapes:
        if cell[0] >= m and cell[1] >= n:
            for path in enumerate_paths((cell[0] - m, cell[1] - n), shapes):
                yield [*path, (*cell, m, n)]


def identify_group(i, j, m, n):
    return i if m else None, j if n else None, m, n


@pytest.mark.parametrize("seed", range(5))
def test_best_path_has_the_highest_expected_gain(seed):
    shapes, rng = [(0, 1), (1, 0), (1, 1), (1, 2), (2, 1), (2, 2)], np.random.default_rng(seed)
    band = lattice.Band.from_columns(np.zeros(4, np.int64), np.full(4, 5))
    scores = np.full((20, 6, 6), lattice.LOG_ZERO, np.float32)
    for m, n in shapes:
        scores[:, m, n] = rng.normal(0 if m and n else -3, 2, 20)
    paths, weights, posteriors = list(enumerate_paths((3, 4), shapes)), [], Counter()
    for path in paths:
        run_count = sum(not all(a[2:]) and not all(b[2:]) for a, b in pairwise(path))
        score = sum(float(scores[5 * i + j, m, n]) for i, j, m, n in path)
        weights.append(math.exp(score + run_count * lattice.OMISSION_RUN_BONUS))
    for path, weight in zip(paths, np.divide(weights, sum(weights)), strict=True):
        posteriors.update({identify_group(*edge): weight for edge in path})
    best = lattice.find_best_path(band, scores)
    edges = np.hstack([best.cells[1:], best.sizes]).tolist()
    assert best.posteriors == pytest.approx([posteriors[identify_group(*edge)] for edge in edges])
    gains = [sum(posteriors[identify_group(*e)] - lattice.GROUP_COST for e in p) for p in paths]
    assert sum(best.posteriors - lattice.GROUP_COST) == pytest.approx(max(gains))


def generate_document(rng, group_count):
    """Return a document pair and its groups. The two alphabets differ, so it has no cognates."""
    sides, groups = ([], []), []
    for sizes in rng.choices(
        [(1, 1), (1, 2), (2, 1), (0, 1), (1, 0)], [20, 2, 2, 1, 1], k=group_count
    ):
        word_ids = [int(300 ** rng.random()) for _ in range(rng.randint(8, 25))]
        groups.append(tuple(range(len(s), len(s) + n) for s, n in zip(sides, sizes, strict=True)))
        for side, size, alphabet in zip(sides, sizes, ("abcdefghij", "абвгдежзик"), strict=True):
            words = ["".join(alphabet[int(digit)] for digit in str(i)) for i in word_ids]
            parts = np.array_split(words, size) if size else []
            side += [" ".join(part).capitalize() + "." for part in parts]
    return DocumentPair(*sides), groups


def test_long_document_is_aligned_across_a_missing_section():
    (source, target), expected = generate_document(random.Random(0), 600)
    section = generate_document(random.Random(1), 60)[0].target
    cut = expected[300][1].start
    ((_, actual),) = align_corpus([DocumentPair(source, [*target[:cut], *section, *target[cut:]])])
    shifts = [0] * 300 + [len(section)] * 300
    shifted = {
        (rows, range(columns.start + shift, columns.stop + shift))
        for (rows, columns), shift in zip(expected, shifts, strict=True)
    }
    assert len(shifted & set(actual)) >= 0.95 * len(shifted)


def test_groups_cover_each_document_for_any_thread_count(monkeypatch):
    monkeypatch.setattr(corpus, "BATCH_SENTENCES", 100)
    rng = random.Random(2)
    generated = [generate_document(rng, rng.choice([1, 2, 5, 130])) for _ in range(60)]
    documents = [document for document, _ in generated if all(document)]
    results = list(align_corpus(documents))
    assert results == list(align_corpus(documents, threads=3))
    assert [document for document, _ in results] == documents
    for document, groups in results:
        for side, spans in zip(document, zip(*groups, strict=True), strict=True):
            assert [index for span in spans for index in span] == list(range(len(side)))


def align_texts(directory, source, target, *options, **arguments):
    for name, text in (("a.de", source), ("a.en", target)):
        (directory / name).write_bytes(text.encode())
    command = "align-sentences", "a.de", "a.en", "--langs", "de", "en"
    return invoke_cli(*command, *options, cwd=directory, **arguments)


@pytest.mark.parametrize(
    "source",
    [
        " ".join(GERMAN),
        "\ufeff" + "\r\n\r\n".join(GERMAN) + "\r\n\r\n",
        "Dr. Meier kam am 3. Mai 2019 nach Berlin. Er\nblieb zwei Wochen und besuchte in dieser\n"
        "Zeit alle Museen der Stadt. War es teuer?\nNein, das Hotel kostete nur 80 Euro.\n",
    ],
    ids=["paragraph", "windows", "wrapped"],
)
def test_command_splits_and_aligns_text(tmp_path, source):
    assert align_texts(tmp_path, source, " ".join(ENGLISH)).out.splitlines() == EXPECTED_PAIRS


def test_links_of_presplit_files_count_lines(tmp_path):
    options = "--presplit", "--links", "links", "-o", "pairs.tsv"
    align_texts(tmp_path, "\n".join(["", *GERMAN]), "\n".join(ENGLISH), *options)
    assert (tmp_path / "links").read_text() == "[1]:[0]\n[2]:[1, 2]\n[3]:[3]\n[4]:[4]\n"
    assert (tmp_path / "pairs.tsv").read_text().splitlines() == EXPECTED_PAIRS


def test_by_line_aligns_within_each_pair_of_lines(tmp_path):
    source = f"{GERMAN[0]} {GERMAN[1]}\nOhne Übersetzung.\n{GERMAN[2]} {GERMAN[3]}"
    target = f"{' '.join(ENGLISH[:3])}\n\n{' '.join(ENGLISH[3:])}"
    result = align_texts(tmp_path, source, target, "--by-line")
    assert result.out.splitlines() == EXPECTED_PAIRS
    assert "4 pairs; 1 source and 0 target sentences have no translation" in result.err


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (" \n\n", [], "a.de is empty"),
        ("Ja wirklich. " * 6, [], "a.de has 6 sentences, and a document may have 5"),
        ("Ja.\nNein.", ["--by-line"], "the line counts differ"),
        ("Ja.", ["--links", "a.en"], "input"),
        ("Ja.", ["--embeddings", "./missing"], "does not exist"),
    ],
)
def test_bad_input_leaves_the_earlier_output(tmp_path, monkeypatch, source, options, message):
    monkeypatch.setattr(files, "MAX_DOCUMENT_SENTENCES", 5)
    (tmp_path / "pairs.tsv").write_text("earlier")
    result = align_texts(tmp_path, source, "Yes.", "-o", "pairs.tsv", *options, ok=False)
    assert message in result.err and (tmp_path / "pairs.tsv").read_text() == "earlier"


@needs_hub
def test_embeddings_identify_the_omitted_sentence(tmp_path):
    source = ["Der Hund schläft.", "Wir kaufen Brot.", "Es regnet heute.", "Sie liest ein Buch."]
    target = ["The dog is asleep.", "It is raining now.", "She reads a book."]
    options = "--presplit", "--embeddings", ENCODER, "--links", "links"
    align_texts(tmp_path, "\n".join(source), "\n".join(target), *options)
    assert (tmp_path / "links").read_text().splitlines()[-2:] == ["[2]:[1]", "[3]:[2]"]


@pytest.mark.data
def test_strict_f1_on_text_berg(tmp_path, data_directory):
    source, target, gold = (
        data_directory / f"sentence-alignment/dev.{suffix}" for suffix in ("de", "fr", "defr")
    )
    options = "--langs", "de", "fr", "--presplit", "--links", tmp_path / "links"
    invoke_cli("align-sentences", source, target, *options)
    actual, expected = (set(path.read_text().splitlines()) for path in (tmp_path / "links", gold))
    matched = {line for line in expected if all(map(json.loads, line.split(":")))}
    precision, recall = len(actual & expected) / len(actual), len(actual & matched) / len(matched)
    assert 2 / (1 / precision + 1 / recall) >= 0.87
