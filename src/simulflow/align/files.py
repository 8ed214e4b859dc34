"""`simulflow align`: converts a file of `source ||| target` lines to a file of links."""

from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa

from simulflow.align import aer
from simulflow.align.aligner import Aligner
from simulflow.align.bitext import format_links, read_bitext, unflatten_links
from simulflow.align.external import run_fast_align
from simulflow.align.settings import Alignment
from simulflow.align.training import train_aligner
from simulflow.base.files import write_atomically
from simulflow.base.parallel import map_in_order
from simulflow.base.progress import Progress, log
from simulflow.base.tables import convert_lists_to_ragged, spool_tables
from simulflow.errors import require


def align_file(
    corpus: Path,
    output_path: Path,
    settings: Alignment,
    threads: int = 1,
    load_path: Path | None = None,
    save_path: Path | None = None,
    gold: aer.GoldAlignments | None = None,
    encoding: str = "utf-8",
) -> dict[str, float] | None:
    """Write one line of links per line of `corpus`.

    Args:
        corpus: A file of tokenised `source ||| target` lines.
        output_path: The file of links to write.
        settings: The engine and its limits.
        threads: The number of threads, which does not affect the result.
        load_path: A saved aligner to use instead of training one.
        save_path: Where to save the aligner.
        gold: Gold links for the first lines of `corpus`.
        encoding: The text encoding of `corpus`.

    Returns:
        The result of `compute_aer` if `gold` is given, else None.
    """
    is_external = settings.engine == "fast_align"
    require(
        not (is_external and (load_path or save_path)),
        "only a built-in engine can be saved or loaded",
    )
    with spool_tables(read_bitext(corpus, encoding)) as groups:
        line_count = sum(map(len, groups()))
        require(line_count, f"{corpus} is empty")
        link_columns: Iterable[pa.Array]
        if is_external:
            link_columns = run_fast_align(groups, settings)
        else:
            if load_path:
                aligner = Aligner.load(load_path).replace_heuristic(settings.symmetrise)
            else:
                aligner = train_aligner(groups(), settings, threads)
            if save_path:
                aligner.save(save_path)
            link_columns = map_in_order(
                lambda group: aligner.predict_links(*aligner.encode_pairs(group)), groups(), threads
            )
        links_to_evaluate: list[list[int]] = []
        unaligned_count, progress = 0, Progress("linking", line_count)
        with (
            write_atomically(output_path) as temporary_path,
            temporary_path.open("w", newline="\n") as file,
        ):
            for links in link_columns:
                lines = format_links(convert_lists_to_ragged(links)).to_pylist()
                file.write("\n".join(lines) + "\n")
                unaligned_count += lines.count("")
                links_to_evaluate += links[: len(gold or ()) - len(links_to_evaluate)].to_pylist()
                progress.advance(len(lines))
    if unaligned_count:
        log.info(
            f"{unaligned_count:,} of {line_count:,} lines have no links: a side is empty or "
            f"has over {settings.max_tokens} tokens, or no link is likely"
        )
    return aer.compute_aer(map(unflatten_links, links_to_evaluate), gold) if gold else None
