"""`listen`'s log and subtitles. After each update, they hold all the committed text."""

import io
import threading
from collections.abc import Generator, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from simulflow.base.outputs import open_incremental_output
from simulflow.base.progress import log
from simulflow.errors import SimulflowError, require
from simulflow.speech.subtitles import SubtitleFormatter
from simulflow.traces.updates import TalkLogWriter

if TYPE_CHECKING:  # The command checks its arguments before it imports torch.
    from simulflow.speech.listener import Captions

BINARY_PROBE_BYTES = 1 << 16


def reject_binary_file(path: Path | None) -> None:
    """Raise SimulflowError if the output `path` is an existing binary file, such as a recording."""
    if path and path.is_file():
        with path.open("rb") as file:
            is_text = b"\0" not in file.read(BINARY_PROBE_BYTES)
        require(
            is_text, f"{path} exists and is not a text file. Choose another name for the output"
        )


def write_outputs(
    captions: Iterable["Captions"],
    recording_name: str,
    log_path: Path | None,
    subtitles_path: Path | None,
    interrupted: threading.Event,
) -> Generator["Captions", None, None]:
    """Yield each of `captions` after writing it to the files.

    Args:
        captions: The updates of one talk.
        recording_name: The recording's name in the log.
        log_path: Where to write a simulstream log, if anywhere.
        subtitles_path: Where to write subtitles, if anywhere. Its suffix selects the format.
        interrupted: Is set if `captions` ends before the audio does.
    """
    audio_error, has_text = None, False

    def is_complete() -> bool:
        return not audio_error and not interrupted.is_set()

    # These are replaced only once there is committed text.
    existing_paths = [path for path in (log_path, subtitles_path) if path and path.is_file()]
    log_buffer = io.StringIO()
    log_writer = TalkLogWriter(log_buffer, recording_name)
    formatter = SubtitleFormatter(str(subtitles_path).lower().endswith(".vtt"))
    with ExitStack() as stack:
        append_log, append_cues = (
            stack.enter_context(open_incremental_output(path, is_complete)) if path else None
            for path in (log_path, subtitles_path)
        )
        try:
            for caption in captions:
                has_text = has_text or bool(caption.output.committed)
                if append_log:
                    log_writer.write_update(caption.output)
                if append_log and (has_text or log_path not in existing_paths):
                    append_log(log_buffer.getvalue())
                    log_buffer.truncate(log_buffer.seek(0))
                if append_cues and (has_text or subtitles_path not in existing_paths):
                    append_cues(*formatter.add_passages(caption.output.committed))
                yield caption
        except SimulflowError as error:
            audio_error = error  # The outputs hold all that could be decoded, so they stay.
    for path in () if has_text else existing_paths:
        log.warning(f"no speech was recognised, so {path} is unchanged")
    if audio_error:
        raise audio_error
