"""The commands `clean` and `align`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from simulflow.align.settings import Alignment, Engine, Heuristic
from simulflow.base.files import check_output_paths
from simulflow.base.settings import parse_assignments
from simulflow.commands import options
from simulflow.commands.options import Columns, Encoding, OutputPath, Threads
from simulflow.corpus.settings import Filters, Format, Layout
from simulflow.errors import require
from simulflow.text.normalise import UnicodeForm

app = typer.Typer()


@app.command()
def clean(
    files: Annotated[list[Path], typer.Argument(help="One table, or a source and a target file.")],
    langs: Annotated[tuple[str, str], typer.Option(help="The source and target languages.")],
    output_path: OutputPath,
    threads: Threads,
    exclude: Annotated[
        list[Path] | None, typer.Option(help="Remove pairs that have a sentence of this file.")
    ] = None,
    file_format: Annotated[
        Format | None, typer.Option("--format", help="The file format. [default: by file name]")
    ] = None,
    columns: Columns = None,
    encoding: Encoding = "utf-8",
    tokenised: Annotated[bool, typer.Option("--tokenised", help="Detokenise the text.")] = False,
    form: Annotated[UnicodeForm, typer.Option(help="The Unicode normal form.")] = "NFC",
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", help="Override a filter setting, such as max_ratio=3."),
    ] = None,
) -> None:
    """Normalise and filter a parallel corpus into clean.parquet and rejected.parquet."""
    from simulflow.align.cleaning import clean_corpus

    require(len(files) <= 2, "give one table, or one file per language")
    output_paths = [
        output_path / name for name in ("clean.parquet", "rejected.parquet", "cleaning.json")
    ]
    check_output_paths(output_paths, [*files, *(exclude or [])])
    filters = Filters()
    if overrides:
        from simulflow.base.validation import validate_settings

        filters = validate_settings(Filters, parse_assignments(overrides), "--set")
    layout = Layout(file_format, options.parse_columns(columns), encoding, tokenised)
    clean_corpus(files, langs, exclude or [], layout, form, filters, threads, output_path)


@app.command()
def align(
    corpus: Annotated[Path, typer.Argument(help="Tokenised 'source ||| target' lines.")],
    output_path: OutputPath,
    threads: Threads,
    engine: Annotated[
        Engine, typer.Option(help="The alignment model. diagonal is a built-in fast_align.")
    ] = "hmm",
    symmetrise: Annotated[
        Heuristic | None, typer.Option(help="The heuristic that merges the two directions.")
    ] = None,
    max_tokens: Annotated[
        int, typer.Option(min=1, max=2000, help="Pairs with a longer side are not aligned.")
    ] = Alignment.max_tokens,
    save: Annotated[Path | None, typer.Option(help="Save the trained aligner here.")] = None,
    load: Annotated[Path | None, typer.Option(help="Use a saved aligner.")] = None,
    gold: Annotated[
        Path | None, typer.Option(help="Gold links of the first lines, to report the AER.")
    ] = None,
    gold_base: Annotated[
        int | None,
        typer.Option(
            min=0, max=1, help="The first index in --gold. [default: 1 if no link has a 0]"
        ),
    ] = None,
    encoding: Encoding = "utf-8",
) -> None:
    """Align words, and write one line of links such as '0-0 1-2' per sentence pair."""
    from simulflow.align.aer import read_gold_alignments
    from simulflow.align.files import align_file

    check_output_paths([output_path, save], [corpus, gold, load])
    settings = Alignment(engine, symmetrise, max_tokens)
    gold_links = read_gold_alignments(gold, gold_base) if gold else None
    encoding = Layout(encoding=encoding).encoding
    rates = align_file(corpus, output_path, settings, threads, load, save, gold_links, encoding)
    if rates:
        print(json.dumps({name: round(value, 2) for name, value in rates.items()}))
