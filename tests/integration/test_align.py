import itertools
import json
import os
import sys

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from simulflow import SimulflowError
from simulflow.align import aer, posteriors
from simulflow.align.bitext import add_token_columns, parse_links, unflatten_links
from simulflow.align.external import PrecomputedLinkReader
from simulflow.align.files import align_file
from simulflow.align.settings import Alignment
from simulflow.align.symmetrise import FORWARD, REVERSE, symmetrise_links
from simulflow.base.ragged import Ragged
from tests.support.cli import invoke_cli
from tests.support.corpora import generate_reordering_pairs
from tests.support.files import write_lines

PAIRS = list(generate_reordering_pairs(5000, 1))
LINES = [f"{source} ||| {target}" for source, target, _ in PAIRS]
link_sets = st.sets(st.tuples(st.integers(0, 3), st.integers(0, 4)))


def read_link_sets(path):
    return [
        set(unflatten_links(parse_links(line, ""))) for line in path.read_text().split("\n")[:-1]
    ]


def symmetrise_link_sets(forward, reverse, heuristic, source_length, target_length):
    grid = np.zeros((source_length, target_length), np.uint8)
    for flag, links in ((FORWARD, forward), (REVERSE, reverse)):
        for link in links:
            grid[link] |= flag
    rows = symmetrise_links(
        Ragged(grid.ravel(), np.array([0, source_length * target_length])),
        np.array([target_length]),
        heuristic,
    )
    return set(unflatten_links(rows.values.tolist()))


def test_hmm_posteriors_match_sum_over_all_paths():
    rng, given_length, null_prior = np.random.default_rng(0), 3, 0.2
    table, null_probs = rng.random((4, given_length), np.float32), rng.random(4, np.float32)
    jumps = rng.random((posteriors.WORD_CLASS_COUNT, 2 * posteriors.MAX_JUMP + 1), np.float32)

    def get_transition_probability(start, end):
        weights = jumps[start, posteriors.MAX_JUMP + np.arange(1, given_length + 2) - start]
        return weights[end - 1] / weights.sum()

    expected, total = np.zeros(table.shape), 0
    for path in itertools.product(range(given_length + 1), repeat=4):
        probability, state = 1.0, 0
        for j, i in enumerate(path):
            probability *= (
                (1 - null_prior) * get_transition_probability(state, i) * table[j, i - 1]
                if i
                else null_prior * null_probs[j]
            )
            state = i or state
        total += (probability := probability * get_transition_probability(state, given_length + 1))
        for j, i in enumerate(path):
            expected[j, i - 1] += probability * bool(i)
    posteriors.compute_hmm_posteriors(
        table,
        null_probs,
        np.float32(null_prior),
        np.arange(given_length, dtype=np.int32),
        jumps,
        0 * jumps,
    )
    assert table == pytest.approx(expected / total, abs=1e-5)


@given(
    link_sets, link_sets, st.sampled_from(["grow-diag", "grow-diag-final", "grow-diag-final-and"])
)
def test_symmetrisation_matches_reference_implementation(forward, reverse, heuristic):
    links, previous_links = forward & reverse, None
    assert symmetrise_link_sets(forward, reverse, "intersection", 4, 5) == links
    assert symmetrise_link_sets(forward, reverse, "union", 4, 5) == forward | reverse

    def count_unaligned(i, j):
        return all(i != source_index for source_index, _ in links) + all(
            j != target_index for _, target_index in links
        )

    cells = [(i, j) for j in range(5) for i in range(4)]
    while links != previous_links:
        previous_links = set(links)
        for i, j in (cell for cell in cells if cell in links):
            for dj, di in ((-1, 0), (0, -1), (1, 0), (0, 1), (-1, -1), (-1, 1), (1, -1), (1, 1)):
                if (i + di, j + dj) in forward | reverse and count_unaligned(i + di, j + dj):
                    links.add((i + di, j + dj))
    for direction in (forward, reverse) if "final" in heuristic else ():
        for cell in cells:
            if cell in direction and count_unaligned(*cell) > heuristic.endswith("and"):
                links.add(cell)
    assert symmetrise_link_sets(forward, reverse, heuristic, 4, 5) == links


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["hmm", "diagonal"])
def test_engine_is_accurate_thread_independent_and_reloadable(tmp_path, engine):
    corpus, aligner_path = write_lines(tmp_path / "corpus", *LINES), tmp_path / "aligner"
    invoke_cli(
        "align",
        corpus,
        "-o",
        tmp_path / "1",
        "--engine",
        engine,
        "--threads",
        1,
        "--save",
        aligner_path,
    )
    invoke_cli("align", corpus, "-o", tmp_path / "4", "--engine", engine, "--threads", 4)
    predicted = read_link_sets(tmp_path / "1")
    assert predicted == read_link_sets(tmp_path / "4")
    assert sum(links == set(pair[2]) for links, pair in zip(predicted, PAIRS, strict=True)) > 4900
    invoke_cli(
        "align",
        write_lines(tmp_path / "new", LINES[7], "neu eins ||| new one"),
        "-o",
        tmp_path / "n",
        "--load",
        aligner_path,
    )
    reloaded_links = read_link_sets(tmp_path / "n")
    assert reloaded_links[0] == predicted[7] and (1, 1) in reloaded_links[1]


def test_unalignable_lines_get_empty_output_and_do_not_affect_others(tmp_path):
    unalignable_lines = [
        "",
        " ||| Hallo",
        "eins |||",
        "home ||| news ||| Start",
        "a " * 1100 + "||| b",
    ]
    align_file(write_lines(tmp_path / "a", *LINES[:500]), tmp_path / "a.links", Alignment())
    align_file(
        write_lines(tmp_path / "b", *unalignable_lines, *LINES[:500]),
        tmp_path / "b.links",
        Alignment(),
    )
    assert read_link_sets(tmp_path / "b.links") == [set()] * len(
        unalignable_lines
    ) + read_link_sets(tmp_path / "a.links")
    with pytest.raises(SimulflowError, match=r"line 2: no ' \|\|\| '"):
        align_file(write_lines(tmp_path / "c", LINES[0], "a\tb"), tmp_path / "c.links", Alignment())


def test_training_on_a_sample_aligns_all_pairs(tmp_path):
    settings = Alignment(max_tokens=10, sample_cells=15_000)
    align_file(write_lines(tmp_path / "a", *LINES), tmp_path / "links", settings)
    predicted = read_link_sets(tmp_path / "links")
    assert sum(links == set(pair[2]) for links, pair in zip(predicted, PAIRS, strict=True)) > 4500


def test_aer_matches_worked_example(tmp_path):
    gold = aer.read_gold_alignments(write_lines(tmp_path / "gold", "1-1 2-2 2p3"))
    rates = aer.compute_aer([[(0, 0), (1, 2), (2, 2)]], gold)
    assert rates == pytest.approx({"aer": 40, "precision": 200 / 3, "recall": 50})


def test_fast_align_receives_word_ids_and_its_output_is_validated(tmp_path):
    def run_with_fake_program(program_source, ok):
        program = write_lines(
            tmp_path / "fast_align", f"#!{sys.executable}", "import sys", program_source
        )
        program.chmod(0o755)
        corpus = write_lines(tmp_path / "corpus", "<eps> b c ||| x y", " ||| z", "a ||| x")
        environment = {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
        return invoke_cli(
            "align",
            corpus,
            "-o",
            tmp_path / "out",
            "--engine",
            "fast_align",
            env=environment,
            ok=ok,
        )

    link_last_tokens_source = (
        "for line in open(sys.argv[2]):\n"
        "    a, b = ([int(word) for word in side.split()] for side in line.split('|||'))\n"
        "    print(f'{len(a) - 1}-{len(b) - 1}', '0-0' * ('-r' in sys.argv))"
    )
    run_with_fake_program(link_last_tokens_source, True)
    assert read_link_sets(tmp_path / "out") == [{(0, 0), (2, 1)}, set(), {(0, 0)}]
    assert "linked 0 of 2" in run_with_fake_program("print('\\n')", False).err


def test_precomputed_links_are_mapped_to_cleaned_tokens(tmp_path):
    raw = pa.table(
        {"line": [1, 2], "source": ["x", "Geh , Bob"], "target": ["y", "it &apos;s Bob."]}
    )
    reader = PrecomputedLinkReader(write_lines(tmp_path / "links", "0-0", "0-1 2-2"), [raw])
    pair = add_token_columns(
        pa.table({"line": [2], "source": ["Geh, Bob"], "target": ["it's Bob."]})
    )
    assert reader.read_links(pair).to_pylist() == [[0, 0, 2, 1]]
    reader.check_line_count()


def test_published_links_reproduce_published_symmetrisation_and_aer(data_directory):
    directory = data_directory / "alignment/published-fast_align"
    gold = aer.read_gold_alignments(data_directory / "alignment/de-en.gold")
    forward = read_link_sets(directory / "test.deen.talp")
    reverse = read_link_sets(directory / "test.deen.reverse.talp")
    reverse = [{(i, j) for j, i in links} for links in reverse]
    for name in ("union", "intersection"):
        actual = [
            symmetrise_link_sets(forward_links, reverse_links, name, 150, 150)
            for forward_links, reverse_links in zip(forward, reverse, strict=True)
        ]
        assert actual == read_link_sets(directory / f"test.deen.{name}.talp")
    published_links = read_link_sets(directory / "test.deen.grow-diagonal-final.talp")
    assert (
        f"{aer.compute_aer(published_links, gold)['aer']:.1f}%"
        in (directory / "deen-results.txt").read_text()
    )


def test_aer_on_real_text(data_directory, tmp_path):
    corpus = data_directory / "alignment/de-en.txt.gz"
    gold = data_directory / "alignment/de-en.gold"
    result = invoke_cli("align", corpus, "-o", tmp_path / "links", "--gold", gold)
    assert json.loads(result.out)["aer"] < 22


def test_output_symlink_is_followed_and_preserved(tmp_path):
    (tmp_path / "link").symlink_to(write_lines(tmp_path / "real", "old"))
    align_file(
        write_lines(tmp_path / "a", "red boat ||| rotes Boot"), tmp_path / "link", Alignment()
    )
    assert (tmp_path / "link").is_symlink() and read_link_sets(tmp_path / "real") == [
        {(0, 0), (1, 1)}
    ]
