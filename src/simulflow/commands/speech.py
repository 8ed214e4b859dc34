"""The `listen` command."""

import signal
import sys
import threading
from contextlib import closing
from itertools import chain, takewhile
from pathlib import Path
from typing import Annotated

import typer

import simulflow
from simulflow.base.settings import parse_assignments
from simulflow.commands import options
from simulflow.errors import require
from simulflow.speech.settings import DEFAULT_RECOGNISER

app = typer.Typer()


@app.command()
def listen(
    audio: Annotated[str, typer.Argument(help="An audio or video file, or - for a pipe.")],
    language: Annotated[str, typer.Option(help="The code of the spoken language.")],
    threads: options.Threads,
    recogniser: Annotated[
        str, typer.Option(help="A Whisper model's directory, or its name on the hub.")
    ] = DEFAULT_RECOGNISER,
    model: Annotated[str | None, typer.Option(help="Translate with this model.")] = None,
    to: Annotated[
        str | None, typer.Option(help="The target language. Without --model, Whisper translates.")
    ] = None,
    live: Annotated[bool, typer.Option("--live", help="Redraw the line as it overrides.")] = False,
    log: Annotated[Path | None, typer.Option(help="Write a simulstream log here.")] = None,
    subtitles: Annotated[Path | None, typer.Option(help="Write a .srt or .vtt file.")] = None,
    raw: Annotated[
        tuple[int, int] | None,
        typer.Option(help="The rate and channels of 16-bit samples that have no header."),
    ] = None,
    track: Annotated[
        int | None,
        typer.Option(
            help="The audio track's number, from 1. By default it is the track in --language, "
            "or else the file's default track."
        ),
    ] = None,
    languages: options.Languages = None,
    prompt: options.Prompt = "",
    runtime: options.RuntimeOption = "fast",
    overrides: options.Overrides = None,
) -> None:
    """Recognise speech incrementally, and print its transcript or its translation."""
    from simulflow.base.files import check_output_paths
    from simulflow.speech.audio import decode_audio, read_audio
    from simulflow.speech.outputs import reject_binary_file, write_outputs
    from simulflow.speech.prefetch import AudioPrefetcher

    require(
        not subtitles or subtitles.suffix.lower() in (".srt", ".vtt"),
        "--subtitles must name a .srt or a .vtt file",
    )
    inputs = [Path(name) for name in (audio, recogniser, model) if name and name != "-"]
    check_output_paths([log, subtitles], inputs, uses_standard_streams=True)
    reject_binary_file(log)
    if audio == "-":
        require(not sys.stdin.isatty(), "- reads audio from a pipe, such as arecord's")
        stdin = open(0, "rb", 0, closefd=False)  # noqa: SIM115
        blocks = decode_audio(stdin, "standard input", raw, language, track)
    else:
        blocks = read_audio(Path(audio), raw, language, track)
    first_block = next(blocks)  # Bad audio is reported before the models are loaded.
    is_file = stdin.seekable() if audio == "-" else Path(audio).is_file()
    prefetcher = None if is_file else AudioPrefetcher(blocks)
    listener = simulflow.listener(
        language,
        recogniser,
        model,
        to,
        threads,
        runtime,
        languages=languages,
        prompt=prompt,
        **parse_assignments(overrides),
    )
    from simulflow.speech import terminal

    stop_requested = _handle_stop_signals()
    captions = listener.listen(
        takewhile(
            lambda _: not stop_requested.is_set(), chain([first_block], prefetcher or blocks)
        ),
        merging=prefetcher is not None and prefetcher.is_live(),
    )
    recording_name = "stdin" if audio == "-" else Path(audio).name
    with closing(
        write_outputs(captions, recording_name, log, subtitles, stop_requested)
    ) as written_captions:
        if live:
            terminal.show_live_captions(written_captions)
        else:
            terminal.print_captions(written_captions)


def _handle_stop_signals() -> threading.Event:
    """Return an event that the first SIGINT or SIGTERM sets. A second one raises an exception."""
    stop_requested = threading.Event()

    def request_stop(number: int, _: object) -> None:
        stop_requested.set()
        signal.signal(number, signal.default_int_handler)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, request_stop)
    return stop_requested
