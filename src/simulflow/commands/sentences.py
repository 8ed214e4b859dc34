"""The `align-sentences` command."""

from pathlib import Path
from typing import Annotated

import typer

from simulflow.base.files import check_output_paths
from simulflow.commands.options import Encoding, Threads
from simulflow.corpus.settings import Layout
from simulflow.errors import require

app = typer.Typer()


@app.command()
def align_sentences(
    source: Annotated[Path, typer.Argument(help="A text file.")],
    target: Annotated[Path, typer.Argument(help="Its translation.")],
    langs: Annotated[tuple[str, str], typer.Option(help="The source and target languages.")],
    threads: Threads,
    presplit: Annotated[bool, typer.Option("--presplit", help="Each line is a sentence.")] = False,
    by_line: Annotated[
        bool, typer.Option("--by-line", help="Each pair of lines is a document or paragraph.")
    ] = False,
    embeddings: Annotated[
        str | None, typer.Option(help="A multilingual sentence encoder's hub name or directory.")
    ] = None,
    links: Annotated[Path | None, typer.Option(help="Write each group, as [3, 4]:[3].")] = None,
    output_path: Annotated[
        Path | None, typer.Option("--output", "-o", help="[default: standard output]")
    ] = None,
    encoding: Encoding = "utf-8",
) -> None:
    """Split two parallel documents into sentences, and write the tab-separated sentence pairs."""
    from simulflow.align.sentences.files import DocumentFiles, align_files
    from simulflow.text.languages import get_base_language

    require(not (by_line and (presplit or links)), "--by-line excludes --presplit and --links")
    check_output_paths([output_path, links], [source, target])
    for language in langs:
        get_base_language(language)  # Raises an error for an invalid code.
    embed = None
    if embeddings:
        from simulflow.align.sentences.embeddings import SentenceEncoder

        embed = SentenceEncoder(embeddings, threads).embed_sentences
    files = DocumentFiles((source, target), Layout(encoding=encoding), presplit, by_line)
    align_files(files, output_path, links, threads, embed)
