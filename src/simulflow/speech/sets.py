"""The job that recognises the talks of a dev or test set."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch

from simulflow.base.files import write_atomically
from simulflow.base.progress import track_progress
from simulflow.base.ragged import Array
from simulflow.base.tables import Shard
from simulflow.errors import require
from simulflow.speech.audio import read_audio
from simulflow.speech.listener import Listener
from simulflow.speech.recognisers.protocols import Recogniser
from simulflow.speech.runtime import HostCall, SpeechTask
from simulflow.speech.settings import SAMPLE_RATE, ListenerSettings
from simulflow.traces.simuleval import get_recording_name
from simulflow.traces.talks import read_segments
from simulflow.traces.updates import Update

MAX_BATCH_TALKS = 64
_NON_AUDIO_SUFFIXES = (".yaml", ".yml", ".json", ".txt", ".srt", ".vtt", ".xml", ".tsv")


def recognise_talks(
    audio_directory: Path,
    segments_path: Path,
    recogniser: Recogniser,
    language: str,
    is_translating: bool,
    settings: ListenerSettings,
    shard: Shard,
    output_path: Path,
) -> None:
    """Write a JSON line with the name and the updates of each talk in `shard` to `output_path`.

    No updates are merged, so the text does not depend on the machine's speed.
    """
    listener = Listener(recogniser, language, None, is_translating, settings)
    files = _find_recordings(audio_directory, segments_path)
    shard_names = list(files)[shard.shard_index :: shard.shard_count]
    runtime = recogniser.create_runtime(_choose_batch_size(recogniser, len(shard_names)))
    recordings = (read_audio(files[name], language=language) for name in shard_names)
    talks = runtime.run_tasks(recognise_talk(listener, blocks) for blocks in recordings)
    with (
        write_atomically(output_path) as temporary_path,
        temporary_path.open("w", encoding="utf-8") as file,
    ):
        for name in track_progress(shard_names, "recognising talks", len(shard_names)):
            print(json.dumps([name, next(talks)]), file=file)


def recognise_talk(listener: Listener, blocks: Iterator[Array]) -> SpeechTask[list[Update]]:
    """Return all the recogniser's updates for the audio in `blocks`, with none merged."""
    stream, updates = listener.stream(merging=False), []
    while not stream.has_ended:
        samples = yield HostCall(partial(_read_second, blocks))
        for task in stream.add_audio(samples, last=len(samples) < SAMPLE_RATE):
            updates.append((yield from task))
    return updates


def _read_second(blocks: Iterator[Array]) -> Array:
    """Return at least a second of samples, or fewer at the end of the audio."""
    parts, sample_count = [np.empty(0, np.float32)], 0
    while sample_count < SAMPLE_RATE and (block := next(blocks, None)) is not None:
        parts.append(block)
        sample_count += len(block)
    return np.concatenate(parts)


def _choose_batch_size(recogniser: Recogniser, talk_count: int) -> int:
    """Return how many talks share a pass. On a GPU, their caches take at most half the free memory.

    On a CPU it is 1: an update would wait for the whole batch, which would inflate its
    computation-aware latency.
    """
    if recogniser.device.type == "cpu":
        return 1
    free_bytes, _ = torch.cuda.mem_get_info(recogniser.device)
    return max(1, min(talk_count, MAX_BATCH_TALKS, free_bytes // 2 // recogniser.talk_cache_bytes))


def _find_recordings(audio_directory: Path, segments_path: Path) -> dict[str, Path]:
    """Return the audio file of each recording that `segments_path` names."""
    matches: dict[str, list[Path]] = {s.recording: [] for s in read_segments(segments_path)}
    for directory in (audio_directory, audio_directory / "wav", audio_directory / "audio"):
        for path in sorted(directory.glob("*")):
            if path.is_file() and path.suffix.lower() not in _NON_AUDIO_SUFFIXES:
                matches.get(get_recording_name(path.name), []).append(path)
    for name, paths in matches.items():
        require(
            len(paths) == 1,
            f"{segments_path} names the recording {name}, but {audio_directory} and its "
            f"subdirectories wav and audio have {len(paths)} files of that name; expected 1",
        )
    return {name: paths[0] for name, paths in matches.items()}
