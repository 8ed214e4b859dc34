"""The commands `translate` and `serve`."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from simulflow.base.settings import parse_assignments
from simulflow.commands import options
from simulflow.commands.options import Encoding, ModelArgument, Overrides, RuntimeOption, Threads
from simulflow.corpus.settings import Layout
from simulflow.errors import require

app = typer.Typer()


@app.command()
def translate(
    model: ModelArgument,
    trace: Annotated[
        Path | None, typer.Option(help="Record the output after each source word in this file.")
    ] = None,
    live: Annotated[bool, typer.Option("--live", help="Redraw the line after each word.")] = False,
    unsegmented: Annotated[
        bool, typer.Option("--unsegmented", help="Ignore line breaks, and detect sentence ends.")
    ] = False,
    features: Annotated[
        Path | None, typer.Option(help="A .npy file with a row of image features per line.")
    ] = None,
    threads: Annotated[
        int | None, typer.Option(min=1, help="[default: all cores for a file, and 1 for a pipe]")
    ] = None,
    languages: options.Languages = None,
    prompt: options.Prompt = "",
    runtime: RuntimeOption = "fast",
    overrides: Overrides = None,
    encoding: Encoding = "utf-8",
) -> None:
    """Stream each line of standard input word by word, and print its final translation."""
    from simulflow.base.files import check_output_paths
    from simulflow.base.outputs import open_incremental_output
    from simulflow.base.parallel import count_available_cores
    from simulflow.text.lines import decode_lines
    from simulflow.text.word_stream import read_words
    from simulflow.translation.process_pool import generate_traces_in_processes
    from simulflow.translation.translator import Translator

    require(
        not (live and (trace or unsegmented or features)),
        "--live cannot be combined with --trace, --unsegmented or --features",
    )
    require(not (unsegmented and features), "--features cannot be combined with --unsegmented")
    encoding = Layout(encoding=encoding).encoding
    check_output_paths([trace], [Path(model).expanduser(), features], uses_standard_streams=True)
    translator = Translator.from_name(
        model, runtime, threads or 1, parse_assignments(overrides), languages, prompt
    )
    if live:
        from simulflow.translation.terminal import translate_in_terminal

        translate_in_terminal(translator, encoding)
        return
    if unsegmented:
        traces = translator.generate_unsegmented_traces(
            read_words(sys.stdin.fileno(), encoding, translator.split_words)
        )
    else:
        lines = decode_lines(sys.stdin.buffer, "standard input", encoding)
        lines, images = options.read_line_features(features, lines)
        can_fork = translator.backend.is_compiled and sys.platform == "linux"
        if can_fork and not (threads or features) and sys.stdin.seekable():
            traces = generate_traces_in_processes(
                translator, lines, bool(trace), count_available_cores()
            )
        else:
            traces = translator.generate_traces(lines, bool(trace), images)
    with open_incremental_output(trace) if trace else nullcontext() as append_record:
        for entry in traces:
            if append_record:
                append_record(entry.to_json_line())
            print(entry.final, flush=True)


@app.command()
def serve(
    model: ModelArgument,
    threads: Threads,
    host: Annotated[
        str, typer.Option(help="The address to bind. There is no authentication.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 selects a free port.")] = 8765,
    max_connections: Annotated[int, typer.Option(min=1, help="The limit on connections.")] = 200,
    recogniser: Annotated[
        str | None, typer.Option(help="A Whisper model, which enables speech input.")
    ] = None,
    max_talks: Annotated[int, typer.Option(min=1, help="The limit on speech connections.")] = 4,
    max_viewers: Annotated[
        int, typer.Option(min=1, help="The limit on audience link viewers.")
    ] = 1000,
    allow_origin: Annotated[
        list[str] | None, typer.Option(help="Another origin whose pages may connect.")
    ] = None,
    languages: options.Languages = None,
    prompt: options.Prompt = "",
    runtime: RuntimeOption = "fast",
    overrides: Overrides = None,
) -> None:
    """Serve a live translation page and a WebSocket API."""
    from simulflow.serving import server
    from simulflow.serving.origins import parse_origin
    from simulflow.translation.translator import Translator

    origins = list(map(parse_origin, allow_origin or []))
    translator = Translator.from_name(
        model, runtime, 1, parse_assignments(overrides), languages, prompt
    )
    loaded_recogniser = None
    if recogniser:
        from simulflow.speech.recognisers.factory import load_recogniser

        loaded_recogniser = load_recogniser(recogniser, runtime)
    limits = server.ConnectionLimits(max_connections, max_talks, max_viewers)
    server.run_server(
        server.create_app(translator, threads, limits, origins, loaded_recogniser), host, port
    )
