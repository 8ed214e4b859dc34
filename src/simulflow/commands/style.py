"""The commands `style train`, `style apply` and `style profile`."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from simulflow.base.files import check_output_paths
from simulflow.commands import options
from simulflow.commands.options import AsJson, Columns, Encoding, OutputPath, Threads
from simulflow.corpus.settings import Layout
from simulflow.errors import require

app = typer.Typer(
    help="Rewrite translations as an interpreter would say them.", no_args_is_help=True
)


@app.command()
def train(
    lang: Annotated[str, typer.Option(help="The language of both columns.")],
    output_path: OutputPath,
    threads: Threads,
    pairs: Annotated[
        Path | None,
        typer.Argument(help="A table of translation, interpretation and optional speech id."),
    ] = None,
    tuning: Annotated[Path | None, typer.Option(help="Pairs to tune the weights on.")] = None,
    transcripts: Annotated[
        Path | None, typer.Option(help="Interpretations without translations: lines or a table.")
    ] = None,
    models: Annotated[
        tuple[Path, Path] | None,
        typer.Option("--round-trip", help="Two models that translate the transcripts and back."),
    ] = None,
    paraphrases: Annotated[
        Path | None, typer.Option(help="A table of more candidate rules.")
    ] = None,
    negations: Annotated[
        str | None, typer.Option(help="The language's negation words, if not built in.")
    ] = None,
    language_model: Annotated[
        str | None, typer.Option(help="A pretrained model that rejects ungrammatical edits.")
    ] = None,
    columns: Columns = None,
    encoding: Encoding = "utf-8",
) -> None:
    """Train a rewriter on pairs, on transcripts, or on both."""
    from simulflow.style.data import read_style_pairs, read_transcripts
    from simulflow.style.stage import train_style_model

    require(pairs or transcripts, "give a file of pairs, or --transcripts")
    require(
        bool(transcripts) == bool(models), "--transcripts and --round-trip must be given together"
    )
    inputs = [pairs, tuning, transcripts, paraphrases, *(models or ())]
    check_output_paths([output_path], [*inputs, Path(language_model) if language_model else None])
    layout = Layout(columns=options.parse_columns(columns), encoding=encoding)
    training_pairs = read_style_pairs([pairs], layout) if pairs else []
    tuning_pairs = read_style_pairs([tuning], layout) if tuning else []
    synthetic_pairs = []
    if transcripts and models:
        from simulflow.experiment.round_trip import translate_round_trip

        lines = read_transcripts([transcripts], Layout(encoding=encoding))
        synthetic_pairs = translate_round_trip(lines, *models, threads)
    train_style_model(
        training_pairs,
        synthetic_pairs,
        tuning_pairs,
        lang,
        paraphrases,
        negations,
        output_path,
        language_model,
    )


@app.command()
def apply(
    model: Path,
    threads: Threads,
    brevity: Annotated[float, typer.Option(help="The fraction of words to keep.")] = 1.0,
    encoding: Encoding = "utf-8",
) -> None:
    """Rewrite each line of standard input."""
    from simulflow.style.rewriter import rewrite_lines
    from simulflow.text.lines import decode_lines

    lines = decode_lines(sys.stdin.buffer, "standard input", Layout(encoding=encoding).encoding)
    for text in rewrite_lines(model, lines, 1 if sys.stdin.isatty() else 1000, threads, brevity):
        print(text)


@app.command()
def profile(
    files: Annotated[
        list[Path],
        typer.Argument(help="Translation, interpretation and optional source: a table or files."),
    ],
    model: Annotated[Path | None, typer.Option(help="Also profile this style model.")] = None,
    columns: Columns = None,
    encoding: Encoding = "utf-8",
    as_json: AsJson = False,
) -> None:
    """Measure how an interpreter's text differs from a translator's."""
    from simulflow.style.data import read_profile_rows
    from simulflow.style.profile import compute_style_profile
    from simulflow.style.rewriter import Rewriter

    layout = Layout(columns=options.parse_columns(columns), encoding=encoding)
    rows = read_profile_rows(files, layout)
    traits = compute_style_profile(rows, Rewriter.load(model) if model else None)
    if as_json:
        print(
            json.dumps(
                {trait.name: trait.values | {"closed": trait.gap_closed} for trait in traits}
            )
        )
        return
    print(f"{'':<30}", *(f"{name:>14}" for name in [*traits[0].values, *["closed"] * bool(model)]))
    for trait in traits:
        closed = [] if trait.gap_closed is None else [f"{trait.gap_closed:14.0%}"]
        print(f"{trait.title:<30}", *(f"{value:14.2f}" for value in trait.values.values()), *closed)
