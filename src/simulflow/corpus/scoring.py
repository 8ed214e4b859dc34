"""Reads a corpus into raw.parquet, then normalises and scores its pairs.

No pair is dropped here, so changing a filter's threshold does not require rescoring.
"""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import regex

from simulflow.base.files import read_json
from simulflow.base.parallel import iter_batches
from simulflow.base.progress import Progress
from simulflow.base.tables import ROW_GROUP_SIZE, Shard, read_row_groups, write_row_groups
from simulflow.corpus.casing import build_recaser
from simulflow.corpus.keys import compute_sentence_keys
from simulflow.corpus.language_id import can_use_other_script, detect_wrong_language
from simulflow.corpus.line_features import compute_line_features
from simulflow.corpus.numbers import compute_number_agreement
from simulflow.corpus.reader import build_pair_columns, read_rows
from simulflow.corpus.settings import Layout
from simulflow.text.languages import get_base_language
from simulflow.text.normalise import UnicodeForm, build_corpus_normaliser

Recasers = dict[str, Callable[[str], str]]  # Keyed by "source" and "target".
SIDES = ("source", "target")
RAW_SCHEMA = pa.schema({"line": pa.int64(), "source": pa.string(), "target": pa.string()})
SIDE_SCORES = {
    **dict.fromkeys(("words", "characters", "longest_word", "script_share"), pa.float32()),
    **dict.fromkeys(("key", "exact"), pa.uint64()),
    "markup": pa.bool_(),
    "foreign": pa.bool_(),
}
SCORE_COLUMNS = {
    **{f"{side}_{name}": dtype for side in SIDES for name, dtype in SIDE_SCORES.items()},
    "shared_numbers": pa.float32(),
}
SCORED_SCHEMA = pa.unify_schemas([RAW_SCHEMA, pa.schema(SCORE_COLUMNS)])
_URL_OR_EMAIL = r"(?:https?://|ftp://|www\.|[\w.+-]+@[\w-]+\.|[\w-]+\.[a-z]{2,6}/)[!-~]+"
_PROPER_NAME = regex.compile(r"[@#]\w+|(?<![\p{Lu}\p{Ll}])\p{Ll}?\p{Lu}[\p{Lu}\p{Ll}]{0,30}")
_MARKUP = r"</[a-zA-Z][\w:-]*>|<[a-zA-Z][\w:-]*(\s+[\w:-]+\s*=[^<>]*)?\s*/?>|<!--"


def read_raw_groups(
    files: Sequence[Path], languages: Sequence[str], layout: Layout
) -> Iterator[pa.Table]:
    progress = Progress(f"pairs read from {files[0].name}", 0)
    for group in iter_batches(
        read_rows(files, build_pair_columns(languages), layout), ROW_GROUP_SIZE
    ):
        progress.advance(len(group))
        line_numbers, cells = zip(*group, strict=True)
        yield pa.table([line_numbers, *zip(*cells, strict=True)], schema=RAW_SCHEMA)


def write_raw_corpus(
    files: Sequence[Path], languages: Sequence[str], layout: Layout, output_path: Path
) -> None:
    write_row_groups(output_path, RAW_SCHEMA, read_raw_groups(files, languages, layout))


def score_group(
    raw_group: pa.Table,
    languages: Sequence[str],
    tokenised: bool,
    form: UnicodeForm,
    recasers: Recasers | None = None,
) -> pa.Table:
    """Normalise a row group of `RAW_SCHEMA`, and return it with the scores of `SCORED_SCHEMA`."""
    columns = {"line": raw_group["line"]}
    for side, language in zip(SIDES, languages, strict=True):
        normalise = build_corpus_normaliser(get_base_language(language), tokenised, form)
        lines = map(normalise, raw_group[side].to_pylist())
        columns[side] = pa.array(map(recasers[side], lines) if recasers else lines, pa.string())
    texts = [columns[side] for side in SIDES]
    for side, text, other_text, language in zip(SIDES, texts, texts[::-1], languages, strict=True):
        scores = _score_side(text, other_text, language)
        columns |= {f"{side}_{name}": values for name, values in scores.items()}
    columns["shared_numbers"] = compute_number_agreement(*texts)
    return pa.table(columns, schema=SCORED_SCHEMA)


def _score_side(lines: pa.Array, other_side_lines: pa.Array, language: str) -> dict[str, Any]:
    features = compute_line_features(lines, language)
    is_wrong_language = detect_wrong_language(lines, language)
    uses_other_script = np.median(features.script_share) < 0.5 and can_use_other_script(language)
    # Names, URLs and email addresses are language-neutral, so suspect lines are rescored without
    # them.
    suspect_indices = np.flatnonzero(
        is_wrong_language | (features.script_share < 1) | (features.longest_word > 25)
    )
    texts = pc.replace_substring_regex(lines.take(suspect_indices), _URL_OR_EMAIL, "").to_pylist()
    stripped_lines = pa.array(
        map(_remove_shared_names, texts, other_side_lines.take(suspect_indices).to_pylist()),
        pa.string(),
    )
    stripped_features = compute_line_features(stripped_lines, language)
    features.longest_word[suspect_indices] = stripped_features.longest_word
    features.script_share[suspect_indices] = stripped_features.script_share
    is_wrong_language[suspect_indices] &= detect_wrong_language(stripped_lines, language)
    if uses_other_script:
        features.script_share[:], is_wrong_language[:] = 1, False
    return {
        **features._asdict(),
        "key": compute_sentence_keys(lines),
        "markup": pc.match_substring_regex(lines, _MARKUP),
        "foreign": is_wrong_language,
    }


def _remove_shared_names(text: str, other_side: str) -> str:
    """Remove the capitalised words, hashtags and handles that also occur in `other_side`."""
    names = set(_PROPER_NAME.findall(other_side))
    return str(_PROPER_NAME.sub(lambda match: "" if match[0] in names else match[0], text))


def score_shard(
    raw_path: Path,
    shard: Shard,
    languages: Sequence[str],
    tokenised: bool,
    form: UnicodeForm,
    spellings_path: Path | None,
    output_path: Path,
) -> None:
    """Score one shard of a raw corpus. If `spellings_path` is given, truecase the text first."""
    spellings_by_side = read_json(spellings_path) if spellings_path else {}
    recasers = {side: build_recaser(spellings) for side, spellings in spellings_by_side.items()}
    groups = read_row_groups([raw_path], shard=shard, label="scoring pairs")
    scored = (score_group(group, languages, tokenised, form, recasers) for group in groups)
    write_row_groups(output_path, SCORED_SCHEMA, scored)
