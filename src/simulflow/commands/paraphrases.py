"""The commands `phrases`, `patterns`, `paraphrases`, `lookup` and `rephrase`."""

import json
import tempfile
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer

from simulflow.base.files import check_output_paths
from simulflow.base.outputs import stage_outputs
from simulflow.commands import options
from simulflow.commands.options import AsJson, Columns, Encoding, OutputPath, Threads
from simulflow.corpus.settings import Layout
from simulflow.paraphrase.settings import LM_WEIGHT, PhraseSettings, PivotSettings
from simulflow.paraphrase.sidecars import get_sentences_path, list_paraphrase_table_paths

app = typer.Typer()
Corpus = Annotated[Path, typer.Argument(help="Tokenised 'source ||| target' lines.")]
Links = Annotated[Path, typer.Argument(help="One line of links per pair.")]
MaxLength = Annotated[int, typer.Option(help="The maximum phrase length in tokens.")]
Table = Annotated[Path, typer.Argument(help="A table of paraphrases or patterns, in Parquet.")]
Limit = Annotated[int, typer.Option(min=1, help="The number of results to show.")]
LmWeight = Annotated[float, typer.Option(help="The weight of the language model.")]
Side = Annotated[Literal["source", "target"], typer.Option(help="The side to paraphrase.")]


@app.command()
def phrases(
    corpus: Corpus,
    links: Links,
    output_path: OutputPath,
    threads: Threads,
    max_length: MaxLength = PhraseSettings.max_length,
    slots: Annotated[bool, typer.Option("--slots", help="Extract patterns with a slot.")] = False,
    encoding: Encoding = "utf-8",
) -> None:
    """Build a phrase table: .parquet, or .moses for Moses' text format."""
    from simulflow.align.bitext import read_aligned_bitext
    from simulflow.paraphrase.stage import build_phrase_table, check_suffix

    check_output_paths([output_path, get_sentences_path(output_path)], [corpus, links])
    pairs = read_aligned_bitext(corpus, links, Layout(encoding=encoding).encoding)
    check_suffix(output_path, ".moses")
    with stage_outputs(output_path) as staged_path:
        build_phrase_table(
            pairs, PhraseSettings(max_length).max_length, slots, threads, staged_path
        )


@app.command()
def paraphrases(
    tables: Annotated[list[Path], typer.Argument(help="Phrase tables, one per pivot language.")],
    output_path: OutputPath,
    threads: Threads,
    side: Side = "target",
    ratings: Annotated[
        Path | None,
        typer.Option(help="A table of phrase, paraphrase and rating to train the ranking on."),
    ] = None,
    columns: Columns = None,
    max_per_pivot: Annotated[
        int, typer.Option(help="The maximum number of candidate phrases per pivot.")
    ] = PivotSettings.max_per_pivot,
    max_paraphrases: Annotated[
        int, typer.Option(help="The maximum number of paraphrases per phrase.")
    ] = PivotSettings.max_paraphrases,
    max_short: Annotated[
        int, typer.Option(help="A separate maximum where both phrases have 1 or 2 tokens.")
    ] = PivotSettings.max_short,
    max_edges: Annotated[
        int, typer.Option(help="Drop the rarest phrases above this many phrase-pivot pairs.")
    ] = PivotSettings.max_edges,
) -> None:
    """Pivot phrase tables into ranked paraphrases: .parquet, or .ppdb for PPDB's format."""
    from simulflow.paraphrase.ranking import read_ratings
    from simulflow.paraphrase.stage import build_paraphrase_table, check_suffix

    inputs = [*tables, *map(get_sentences_path, tables), ratings]
    check_output_paths(list_paraphrase_table_paths(output_path), inputs)
    rated_pairs = None
    if ratings:
        rated_pairs = read_ratings(ratings, Layout(columns=options.parse_columns(columns)))
    settings = PivotSettings(max_per_pivot, max_paraphrases, max_short, max_edges)
    check_suffix(output_path, ".ppdb")
    with stage_outputs(output_path) as staged_path:
        build_paraphrase_table(tables, settings, staged_path, side, rated_pairs, threads)


@app.command()
def patterns(
    corpus: Corpus,
    links: Links,
    output_path: OutputPath,
    threads: Threads,
    max_length: MaxLength = PhraseSettings.max_length,
    side: Side = "target",
) -> None:
    """Find paraphrases with a slot, such as 'take X into consideration' and 'consider X'.

    Short for `phrases --slots`, then `paraphrases`.
    """
    check_output_paths(list_paraphrase_table_paths(output_path), [corpus, links])
    with tempfile.TemporaryDirectory() as directory:
        table = Path(directory, "patterns.parquet")
        phrases(corpus, links, table, threads, max_length, slots=True)
        paraphrases([table], output_path, threads, side)


@app.command()
def lookup(
    table: Table,
    phrase: Annotated[str, typer.Argument(help="A phrase, or a pattern with X as its slot.")],
    sentence: Annotated[
        str | None,
        typer.Option("--in", help="Rank the paraphrases in the context of this sentence."),
    ] = None,
    translation: Annotated[
        str | None, typer.Option(help="Use only the phrase's sense in this foreign sentence.")
    ] = None,
    limit: Limit = 10,
    examples: Annotated[int, typer.Option(min=0, help="The number of example pairs.")] = 3,
    lm_weight: LmWeight = LM_WEIGHT,
    as_json: AsJson = False,
) -> None:
    """Show a phrase's paraphrases, their pivots, and examples of the phrase in the corpus."""
    from simulflow.paraphrase.lookup import ParaphraseTable

    paraphrase_table = ParaphraseTable(table)
    entries = paraphrase_table.lookup(phrase, sentence, translation, limit, lm_weight)
    pairs = paraphrase_table.examples(phrase, examples) if examples else []
    if as_json:
        result = {"paraphrases": list(map(asdict, entries)), "examples": pairs}
        print(json.dumps(result, ensure_ascii=False))
        return
    width = max((len(entry.paraphrase) for entry in entries), default=0)
    header = f"score  probability  {'paraphrase':{width}}  pivots"
    print(header if entries else f"no paraphrase of '{phrase}'")
    for entry in entries:
        pivots = " | ".join(entry.pivots)
        text = entry.paraphrase.ljust(max(10, width))
        print(f"{entry.score:5.2f}  {entry.probability:11.5f}  {text}  {pivots}")
        if entry.sentence:
            print(f"{'':20}> {entry.sentence}")
    for text, foreign_text in pairs:
        print(f"\n{text}\n{foreign_text}")


@app.command()
def rephrase(
    table: Table, sentence: str, limit: Limit = 10, lm_weight: LmWeight = LM_WEIGHT
) -> None:
    """Apply the table's phrases or patterns to a sentence, and show the best results."""
    from simulflow.paraphrase.lookup import ParaphraseTable

    for entry in ParaphraseTable(table).rephrase(sentence, limit, lm_weight):
        print(f"{entry.score:6.2f}  {entry.sentence}    ({entry.phrase} -> {entry.paraphrase})")
