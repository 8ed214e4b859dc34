import json

import numpy as np
import py3langid
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from simulflow.align import cleaning, stage
from simulflow.align.mismatch import estimate_threshold
from simulflow.align.settings import Alignment
from simulflow.base.tables import Shard
from simulflow.corpus.demo import write_demo_corpus
from simulflow.corpus.language_id import identify_language
from simulflow.corpus.numbers import compute_number_agreement
from simulflow.corpus.scoring import score_shard, write_raw_corpus
from simulflow.corpus.selection import select_pairs
from simulflow.corpus.settings import Filters, Layout
from simulflow.errors import SimulflowError
from tests.support.cli import fork_cli, invoke_cli
from tests.support.files import write_lines

URL = "https://example.org/" + "page-" * 14
ACCEPTED_PAIRS = [
    ("Taxi!", "Taxi!"),
    ("Das kostet 1.500 Euro.", "That costs 1,500 euros."),
    ("Es sind 7500 Leute um 9.30 Uhr hier.", "There are 7 500 people here at 9:30."),
    ("Wir gehen heute am Fluss spazieren.", "We are walking along the river today."),
    ("Wenn a < b und b > c ist, gilt das.", "If a < b and b > c, that holds."),
]
REJECTED_PAIRS = [
    ("empty", "\u200b", "Nothing here."),
    ("overlap", "Das Schiff kommt spät.", "the ferry  is late ."),
    ("overlap", "GUTEN MORGEN, Anna!", "Hello there, Anna."),
    ("length", "und so " * 100, "and so " * 100),
    ("copy", "Das ist ein Haus.", "das ist ein haus"),
    ("script", "Это мой дом.", "This is my house."),
    (
        "language",
        "Nous allons nous promener le long de la rivière.",
        "We will walk along the river.",
    ),
    ("markup", "Ein <b>Haus</b> am See.", "A house by the lake."),
    ("long_word", "Ein " + "Haus" * 20, "A house that has a very long name indeed."),
    ("ratio", "Ja.", "Yes, and there is a great deal more that we could say about it."),
    ("numbers", "Mira zahlte 40 Euro.", "Mira paid 14 euros."),
    ("duplicate", *ACCEPTED_PAIRS[3]),
    (
        "near_duplicate",
        "wir gehen heute am Fluss spazieren",
        "We are walking along the river today!",
    ),
]


def write_corpus(directory, pairs):
    sides = zip("ab", zip(*pairs, strict=True), strict=True)
    return [write_lines(directory / name, *side) for name, side in sides]


def get_kept_targets(directory, files, *languages):
    """Clean `files` with the default filters, and return the accepted targets."""
    cleaning.clean_corpus(files, languages, [], Layout(), "NFC", Filters(), 1, directory / "out")
    return pq.read_table(directory / "out/clean.parquet")["target"].to_pylist()


def run_clean(directory, pairs, *options, languages=("de", "en"), threads=1, ok=True):
    # With several threads the command forks workers, which is unsafe inside the test process.
    run = invoke_cli if threads == 1 else fork_cli
    options = "--langs", *languages, "--threads", threads, "-o", directory / "out", *options
    return run("clean", *write_corpus(directory, pairs), *options, ok=ok)


def read_columns(path, *columns):
    return list(zip(*pq.read_table(path, columns=list(columns)).to_pydict().values(), strict=True))


def test_each_filter_reports_its_reason_and_every_pair_is_written(tmp_path):
    pairs = ACCEPTED_PAIRS + [row[1:] for row in REJECTED_PAIRS]
    exclude = (
        write_lines(tmp_path / "t.en", "The ferry is late."),
        write_lines(tmp_path / "d.tsv", "Guten Morgen Anna\tHi"),
    )
    options = [item for file in exclude for item in ("--exclude", file)]
    stderr = run_clean(tmp_path, pairs, *options, "--set", "max_rejected=1").err
    assert read_columns(tmp_path / "out/clean.parquet", "id", "source", "target") == [
        (pair_id, *pair) for pair_id, pair in enumerate(ACCEPTED_PAIRS)
    ]
    assert read_columns(tmp_path / "out/rejected.parquet", "id", "reason") == [
        (pair_id, row[0]) for pair_id, row in enumerate(REJECTED_PAIRS, len(ACCEPTED_PAIRS))
    ]
    assert "kept 5 of 18 pairs" in stderr and "Mira zahlte" in stderr


def test_chinese_and_japanese_lengths_are_weighted_by_script(tmp_path):
    english = "We will walk along the river after lunch again today"
    for language, text in (
        ("zh", "我们今天午饭后再去河边散步"),
        ("ja", "今日も昼食の後に川沿いを散歩します。"),
    ):
        assert get_kept_targets(
            tmp_path, write_corpus(tmp_path, [(english, text)]), "en", language
        ) == [text]


@pytest.mark.parametrize(
    ("language", "english", "translation"),
    [
        ("de", "We close at 7 p.m. sharp.", "Wir schließen pünktlich um 19 Uhr."),
        ("de", "We close at 7:45 on Sundays.", "Sonntags schließen wir um 19.45 Uhr."),
        ("de", "It is 30 miles to the coast.", "Bis zur Küste sind es 48 Kilometer."),
        ("it", "The 6-foot-2 keeper saved it.", "Il portiere di 188 cm ha parato."),
        ("it", "He left in the 1970s.", "Se ne andò negli anni 70."),
        ("ja", "About 45,000 people came.", "約4万5000人が来た。"),
        ("ko", "In March, 2 came.", "3월에 두 명이 왔다."),
        ("th", "It opened in 2018.", "เปิดเมื่อปี ๒๕๖๑"),
        ("de", f"See {URL} now.", f"Siehe jetzt {URL}."),
        ("zh", "See www.example.org/the/whole/list today.", "见 www.example.org/the/whole/list"),
        ("ru", "Ask the Wildlife Conservation Society.", "Это Wildlife Conservation Society."),
        ("es", "The World Wildlife Watch came.", "Vino The World Wildlife Watch."),
        ("gl", "The children are playing in the park.", "Os nenos están xogando no parque."),
        ("ku", "We are going to the market today.", "Em îro diçin bazarê bi hev re."),
        ("ku", "We are going to the market today.", "ئێمە ئەمڕۆ پێکەوە دەچین بۆ بازاڕ."),
        ("mey", "The market is far from the house.", "السوق بعيد من الدار."),
        ("shi", "The market is far from the house.", "ياكوك السوق ف تكمي."),
        ("sr", "We are going to the market today.", "Danas svi zajedno idemo na pijacu."),
        ("mi", "The children are playing in the park.", "Kei te tākaro ngā tamariki i te papa."),
        ("km", "I go to the market today.", "ខ្ញុំ\u200bទៅ\u200bផ្សារ\u200bថ្ងៃនេះ។"),
    ],
)  # fmt: skip
def test_names_urls_conversions_and_rare_languages_are_accepted(
    tmp_path, language, english, translation
):
    assert get_kept_targets(
        tmp_path, write_corpus(tmp_path, [(english, translation)]), "en", language
    ) == [translation]


def test_conflicting_numbers_have_zero_agreement():
    pairs = [("5 km", "8 km"), ("3 cats", "5 Katzen"), ("in 1999", "2004年"), ("23,000", "2万4000")]
    assert not compute_number_agreement(*map(pa.array, zip(*pairs, strict=True))).any()


def test_script_error_names_expected_script(tmp_path):
    pairs = [("We are going to the market today.", "Aaj hum sab bazaar ja rahe hain.")]
    with pytest.raises(SimulflowError, match="hi in Deva"):
        get_kept_targets(tmp_path, write_corpus(tmp_path, pairs), "en", "hi")
    assert get_kept_targets(tmp_path, write_corpus(tmp_path, pairs), "en", "hi-Latn")


def test_language_id_kernel_matches_py3langid():
    for text in (
        *ACCEPTED_PAIRS[3],
        "Nous allons nous promener.",
        "Мы идём домой.",
        "今日は晴れです。",
    ):
        assert identify_language(text) == py3langid.classify(text)[0]


@pytest.mark.slow
@pytest.mark.parametrize("language", ["jpn", "khm", "kmr", "orm", "glg"])
def test_professional_translations_are_kept(tmp_path, data_directory, language):
    files = [data_directory / f"ntrex/{code}.gz" for code in ("eng", language)]
    assert len(get_kept_targets(tmp_path, files, "en", language)) >= 0.98 * 1997


@pytest.mark.slow
def test_clean_narrow_domain_corpus_has_few_false_mismatches(tmp_path, data_directory):
    files = [data_directory / f"multi30k/train.{code}.gz" for code in ("cs", "en")]
    get_kept_targets(tmp_path, files, "cs", "en")
    assert (
        read_columns(tmp_path / "out/rejected.parquet", "reason").count(("mismatch",))
        < 0.005 * 29_000
    )


def test_threshold_separates_noise_and_abstains_without_it():
    rng = np.random.default_rng(0)
    negatives, mismatches = rng.normal(-0.4, 0.15, 5000), rng.normal(-0.4, 0.15, 500)
    true_pairs, loose_pairs = rng.normal(0.6, 0.25, 5000), rng.normal(0.1, 0.3, 5000)
    assert (
        estimate_threshold(true_pairs, negatives)
        == estimate_threshold(loose_pairs, negatives)
        == -np.inf
    )
    threshold = estimate_threshold(np.concatenate([true_pairs, mismatches]), negatives)
    assert np.mean(mismatches < threshold) > 0.9 and np.mean(true_pairs < threshold) < 0.005


def test_swapped_languages_fail_and_preserve_earlier_output(tmp_path):
    run_clean(tmp_path, ACCEPTED_PAIRS)
    earlier_output = (tmp_path / "out/clean.parquet").read_bytes()
    pairs = [
        (
            f"We are walking along the river {english_adverb}.",
            f"Wir gehen {german_adverb} am Fluss spazieren.",
        )
        for english_adverb, german_adverb in (
            ("today", "heute"),
            ("tomorrow", "morgen"),
            ("again", "wieder"),
        )
    ]
    assert "swapped" in run_clean(tmp_path, pairs, ok=False).err
    assert (tmp_path / "out/clean.parquet").read_bytes() == earlier_output


def test_misspelled_filter_gets_suggestion(tmp_path):
    assert (
        "did you mean 'max_ratio'"
        in run_clean(tmp_path, ACCEPTED_PAIRS, "--set", "max_ration=3", ok=False).err
    )


@pytest.fixture(scope="module")
def demo_pairs(tmp_path_factory):
    write_demo_corpus(directory := tmp_path_factory.mktemp("demo"), 20_000)
    return list(
        zip(
            *((directory / f"pivot.{side}").read_text().splitlines() for side in ("fr", "en")),
            strict=True,
        )
    )


@pytest.fixture(scope="module")
def noisy_pairs(demo_pairs):
    """Every 25th pair has the target of another pair."""
    return [
        (source, demo_pairs[index - 7][1] if index % 25 == 0 else target)
        for index, (source, target) in enumerate(demo_pairs)
    ]


@pytest.mark.slow
def test_mismatches_are_rejected_for_any_thread_count(tmp_path, noisy_pairs):
    kept_ids, options = [], ("--set", "duplicates=keep")
    for threads in (1, 3):
        run_clean(tmp_path, noisy_pairs, *options, languages=("fr", "en"), threads=threads)
        kept_ids.append(
            {pair_id for (pair_id,) in read_columns(tmp_path / "out/clean.parquet", "id")}
        )
    assert kept_ids[0] == kept_ids[1]
    assert sum(pair_id % 25 == 0 for pair_id in kept_ids[0]) < 0.05 * 400
    assert len(kept_ids[0]) > 0.97 * 9600
    statistics = json.loads((tmp_path / "out/cleaning.json").read_text())
    assert statistics["corpora"]["a"]["mismatch"]["count"] > 200


def test_corpus_listed_twice_logs_duplicate_warning(tmp_path, monkeypatch):
    warnings = []
    monkeypatch.setattr("simulflow.corpus.selection.log.warning", warnings.append)
    files = write_corpus(tmp_path, [*ACCEPTED_PAIRS, ("und so " * 100, "and so " * 100)])
    raw, scored, candidates, rejected = (tmp_path / name for name in "rscx")
    write_raw_corpus(files, ("de", "en"), Layout(), raw)
    score_shard(raw, Shard(), ("de", "en"), False, "NFC", None, scored)
    corpora = {"first": [scored], "second": [scored]}
    select_pairs(corpora, np.zeros(0, np.uint64), ("de", "en"), Filters(), candidates, rejected)
    assert pq.read_table(candidates)["corpus"].to_pylist() == ["first"] * len(ACCEPTED_PAIRS)
    (warning,) = warnings
    assert "second adds mostly duplicates" in warning and "occur in first" in warning


@pytest.mark.slow
def test_workflow_steps_reject_same_pairs_as_command(tmp_path, noisy_pairs):
    files, languages = write_corpus(tmp_path, noisy_pairs), ("fr", "en")
    get_kept_targets(tmp_path, files, *languages)
    raw, candidates, rejected, aligner = (tmp_path / name for name in "rcxm")
    scored, aligned = ([tmp_path / f"{name}{index}" for index in range(2)] for name in "sp")
    write_raw_corpus(files, languages, Layout(), raw)
    for index, path in enumerate(scored):
        score_shard(raw, Shard(index, 2), languages, False, "NFC", None, path)
    select_pairs({"a": scored}, np.zeros(0, np.uint64), languages, Filters(), candidates, rejected)
    stage.train_and_save_aligner([candidates], Alignment(max_tokens=8), 1, aligner)
    for index, path in enumerate(aligned):
        stage.align_shard(aligner, [candidates], Shard(index, 2), 1, path)
    groups = stage.read_aligned_shards(aligned, Alignment(), {})
    stage.finish_cleaning(
        groups, aligned, rejected, stage.ALIGNED_SCHEMA, languages, Filters(), 2, tmp_path
    )
    workflow_rejections, command_rejections = (
        read_columns(directory / "rejected.parquet", "id", "reason")
        for directory in (tmp_path, tmp_path / "out")
    )
    assert workflow_rejections == command_rejections and (25, "mismatch") in workflow_rejections


@pytest.mark.slow
def test_corpus_shifted_by_one_line_fails(tmp_path, demo_pairs):
    shifted = [(source, demo_pairs[index - 1][1]) for index, (source, _) in enumerate(demo_pairs)]
    assert "do not line up" in run_clean(tmp_path, shifted, languages=("fr", "en"), ok=False).err
