"""The commands `import-fairseq` and `image-features`."""

from pathlib import Path
from typing import Annotated

import typer

from simulflow.base.files import check_output_paths
from simulflow.base.outputs import stage_outputs
from simulflow.commands.options import OutputPath, Threads
from simulflow.errors import require
from simulflow.images.settings import VisionSettings, is_feature_file

app = typer.Typer()


@app.command()
def import_fairseq(
    checkpoint: Annotated[Path, typer.Argument(help="A transformer or levenshtein_transformer.")],
    dictionaries: Annotated[
        list[Path], typer.Argument(help="The source and target dictionaries, or a joint one.")
    ],
    output_path: OutputPath,
    sentencepiece: Annotated[
        Path | None, typer.Option(help="The SentencePiece model of its training data.")
    ] = None,
    bpe_codes: Annotated[
        Path | None, typer.Option(help="The subword-nmt or fastBPE codes of its training data.")
    ] = None,
    moses: Annotated[
        tuple[str, str] | None, typer.Option(help="The two languages, if it expects Moses tokens.")
    ] = None,
) -> None:
    """Convert a fairseq checkpoint to a model directory, without running code from its pickle."""
    from simulflow.models.fairseq.checkpoint import import_checkpoint

    require(len(dictionaries) <= 2, "give one dictionary or two")
    require(not (sentencepiece and bpe_codes), "give --sentencepiece or --bpe-codes, not both")
    is_empty = not output_path.exists() or (output_path.is_dir() and not any(output_path.iterdir()))
    require(is_empty, f"{output_path} is not empty; nothing was written")
    model = import_checkpoint(checkpoint, dictionaries, sentencepiece, bpe_codes, moses)
    with stage_outputs(output_path) as staged_directory:
        model.save(staged_directory)


@app.command()
def image_features(
    photos: Annotated[Path, typer.Argument(help="A directory, tar file or zip file.")],
    names: Annotated[Path, typer.Argument(help="A file with one photo name per line.")],
    output_path: OutputPath,
    threads: Threads,
    cache: Annotated[Path, typer.Option(help="The feature cache.")] = Path("resources/image-cache"),
    overrides: Annotated[
        list[str] | None, typer.Option("--set", help="Override a setting, such as region_size=128.")
    ] = None,
) -> None:
    """Write a .npy file with the features of each line's photo, or zeros if it is missing."""
    from simulflow.base.settings import parse_assignments
    from simulflow.base.validation import validate_settings
    from simulflow.images.extraction import write_features

    require(is_feature_file(output_path), f"the name {output_path} must end in .npy")
    check_output_paths([output_path], [photos, names])
    settings = validate_settings(VisionSettings, parse_assignments(overrides), "--set")
    write_features(photos, names, settings, threads, cache, output_path)
