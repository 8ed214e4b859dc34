"""The commands `score` and `compare`."""

import json
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any, cast, get_args

import typer

from simulflow.commands.options import AsJson
from simulflow.errors import require

app = typer.Typer()
UserMetrics = Annotated[
    list[str] | None, typer.Option("--metric", help="Add a metric: comet, or file.py:name.")
]


@app.command()
def score(
    trace: Annotated[Path, typer.Argument(help="A file of traces, or another tool's log.")],
    lang: Annotated[str, typer.Option(help="The language of the outputs.")],
    references: Annotated[
        list[Path] | None,
        typer.Option(help="A file with one reference per trace. Repeat it for several references."),
    ] = None,
    sources: Annotated[
        Path | None, typer.Option(help="An unsegmented stream's source sentences, one per line.")
    ] = None,
    segments: Annotated[
        Path | None, typer.Option(help="The segments of a log of whole talks, as MuST-C YAML.")
    ] = None,
    baseline: Annotated[
        Path | None, typer.Option(help="Traces or a log to compare with in a paired test.")
    ] = None,
    paraphrases: Annotated[
        Path | None, typer.Option(help="A paraphrase table for meteor_para.")
    ] = None,
    tokeniser: Annotated[
        str | None,
        typer.Option(
            "--tokeniser",
            "--tokenize",
            help="sacreBLEU's tokeniser, such as 13a, intl or char. [default: by language]",
        ),
    ] = None,
    metrics: UserMetrics = None,
    speaking_rate: Annotated[
        float, typer.Option(min=1, max=1e6, help="Source words per minute, for the _ca scores.")
    ] = 150,
    export: Annotated[
        Path | None, typer.Option(help="Write a SimulEval log to this directory.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Compute quality, latency and flicker, with their 95% intervals."""
    from simulflow.base.files import check_output_paths
    from simulflow.metrics.score_files import FileScorer
    from simulflow.metrics.settings import ScoringSettings
    from simulflow.metrics.tokenisers import TokeniserName
    from simulflow.traces.simuleval import CONFIG_FILENAME, LOG_FILENAME, write_log

    choices = get_args(TokeniserName)
    require(tokeniser in (None, *choices), f"--tokeniser must be one of {', '.join(choices)}")
    scoring = ScoringSettings(
        lang, cast(TokeniserName, tokeniser), tuple(metrics or ()), speaking_rate
    )
    scoring.check_dependencies()
    if export:
        inputs = trace, *(references or ()), sources, segments, baseline, paraphrases
        check_output_paths([export, export / LOG_FILENAME, export / CONFIG_FILENAME], inputs)
    scorer = FileScorer(scoring, references or (), sources, paraphrases, segments)
    sentences = scorer.read_sentences(trace)
    scores = scorer.compute_scores(sentences, baseline)
    if export:
        is_sentence_trace = sentences[0].flicker and not sentences[0].is_resegmented
        require(is_sentence_trace, "only traces of sentences can be exported")
        write_log((sentence.to_instance() for sentence in sentences), export)
    if as_json:
        print(json.dumps(scores))
    else:
        _print_scores(scores)


def _print_scores(scores: dict[str, Any]) -> None:
    gains = scores.pop("against_baseline", {})
    for name, value in scores.items():
        if name.endswith(("_low", "_high")):
            continue
        text = f"{value:.3f}" if isinstance(value, float) else "-" if value is None else value
        if (low := scores.get(f"{name}_low")) is not None:
            text = f"{text:>9}  [{low:.3f}, {scores[f'{name}_high']:.3f}]"
        if name in gains:
            text = f"{text:33} {_format_gain(**gains[name])}"
        print(f"{name:<18} {text}")


def _format_gain(difference: float, low: float, high: float, p: float) -> str:
    return f"{difference:+.3f} [{low:.3f}, {high:.3f}] p={p:.3f}"


@app.command()
def compare(
    a: Annotated[Path, typer.Argument(help="An experiment's directory, such as results/a.")],
    b: Annotated[Path, typer.Argument(help="The other experiment's directory.")],
    metrics: UserMetrics = None,
    as_json: AsJson = False,
) -> None:
    """Print the paired differences, B minus A, of the tuned systems that two experiments share."""
    from simulflow.experiment.comparisons import compare_experiments

    changes = compare_experiments(a, b, metrics or ())
    if as_json:
        print(json.dumps([change.to_columns() for change in changes]))
        return
    print(f"A is {a}, and B is {b}.")
    for key, group in groupby(changes, lambda change: change.key):
        print(f"\n{key.system} on {key.test_set}, against the {key.reference}")
        print(f"  {'':<16} {'A':>9} {'B':>9}  B - A")
        for change in group:
            gain = _format_gain(*change.gain)
            print(f"  {change.metric:<16} {change.a:9.3f} {change.b:9.3f}  {gain}")
