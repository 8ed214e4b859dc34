"""Options that several commands share."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from simulflow.errors import require
from simulflow.runtimes.options import RuntimeName


def _report_idle_gpu(context: typer.Context, runtime: str) -> str:
    """Point out an unused GPU, unless the user gave --runtime explicitly."""
    from simulflow.base.gpu_detection import find_usable_gpu

    source = context.get_parameter_source("runtime")
    if source and source.name == "DEFAULT" and (name := find_usable_gpu()):
        message = (
            f"Running on the CPU, while the GPU {name} is unused. Add --runtime cuda to use it."
        )
        typer.echo(message, err=True)
    return runtime


OutputPath = Annotated[Path, typer.Option("--output", "-o", help="The output path.")]
Threads = Annotated[
    int,
    typer.Option(
        min=1,
        default_factory=lambda: _count_cores(),
        help="The number of threads. [default: all cores]",
    ),
]
Encoding = Annotated[str, typer.Option(help="The encoding of the input.")]
ModelArgument = Annotated[
    str, typer.Argument(help="A model directory, or a pretrained model's name on the hub.")
]
Languages = Annotated[
    tuple[str, str] | None,
    typer.Option("--langs", help="A pretrained model's source and target language codes."),
]
Prompt = Annotated[
    str, typer.Option(help="A pretrained model's prompt: a prefix, or a template with {text}.")
]
RuntimeOption = Annotated[
    RuntimeName,
    typer.Option(
        callback=_report_idle_gpu,
        help="fast is int8 on the CPU, torch is floating point on the CPU, and cuda is a GPU.",
    ),
]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", help="Override a decoding setting, such as mask=2.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Columns = Annotated[
    str | None,
    typer.Option(help="The names or 1-based numbers of the columns, as in de,en or 3,4."),
]


def _count_cores() -> int:
    from simulflow.base.parallel import count_available_cores

    return count_available_cores()


def parse_columns(text: str | None) -> tuple[str | int, ...] | None:
    if not text:
        return None
    return tuple(
        int(name) if name.strip().isdecimal() else name.strip() for name in text.split(",")
    )


def read_line_features(path: Path | None, lines: Iterator[str]) -> tuple[Iterator[str], Any]:
    """Return `lines`, and a row of image features for each from `path`, or None without it."""
    if not path:
        return lines, None
    from simulflow.images.table import read_feature_file

    features, texts = read_feature_file(path), list(lines)
    require(len(features) == len(texts), f"{path} has {len(features)} rows for {len(texts)} lines")
    return iter(texts), features
