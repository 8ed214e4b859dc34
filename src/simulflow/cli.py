"""The `simulflow` command. Each subcommand imports its dependencies lazily, for fast start-up."""

import io
import logging
import os
import sys
from contextlib import suppress
from typing import Annotated, Any

import typer

from simulflow import __version__
from simulflow.base.files import report_write_errors
from simulflow.base.garbage_collection import configure_gc
from simulflow.base.progress import log
from simulflow.commands import (
    data,
    models,
    paraphrases,
    project,
    scores,
    sentences,
    speech,
    streams,
    style,
)
from simulflow.errors import SimulflowError

app = typer.Typer(
    help="Train, run and evaluate simultaneous translation systems.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for _group in (project, streams, speech, scores, data, sentences, paraphrases, models):
    app.add_typer(_group.app)
app.add_typer(style.app, name="style")


@app.callback(invoke_without_command=True)
def _handle_global_options(
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    if version:
        print(__version__)
        raise typer.Exit


class _StandardOutput(io.FileIO):
    """File descriptor 1, whose write errors name "standard output"."""

    def write(self, data: Any, /) -> int:
        try:
            with report_write_errors("standard output"):
                return super().write(data)
        except OSError:
            # Python flushes standard output at exit, which must not fail a second time.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.fileno())
            raise


def main() -> None:
    configure_gc()
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    buffer = io.BufferedWriter(_StandardOutput(1, "w", closefd=False))
    sys.stdout = io.TextIOWrapper(buffer, "utf-8", line_buffering=True)
    try:
        with suppress(BrokenPipeError):
            app(prog_name="simulflow")
    except (SimulflowError, OSError) as error:
        sys.exit(f"error: {error}")
