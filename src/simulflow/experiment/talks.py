"""Converts the captions of a set of speech to sentences for scoring, and writes them as logs."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from simulflow.base.files import write_atomically
from simulflow.experiment.transcripts import RecognisedSpeech, UpdatesByTalk
from simulflow.metrics.sentences import ScoredSentence
from simulflow.metrics.talks import is_scored_by_character, resegment_talks
from simulflow.metrics.word_errors import count_word_errors
from simulflow.traces.talks import convert_updates_to_talk
from simulflow.traces.updates import TalkLogWriter

TRANSCRIPT_LOG_FILENAME = "transcript.log"


def segment_captions(
    speech: RecognisedSpeech,
    captions: UpdatesByTalk,
    transcript: list[str],
    references: list[str],
    language: str,
) -> list[ScoredSentence]:
    """Return one sentence per reference line, with word error counts if there is a transcript."""
    talks = [convert_updates_to_talk(name, updates) for name, updates in captions.items()]
    sentences = resegment_talks(
        talks, speech.segments, references, language, is_scored_by_character(language)
    )
    if not speech.is_translated and any(transcript):
        for index, errors in _count_segment_errors(speech, transcript):
            sentences[index] = replace(sentences[index], word_errors=errors)
    return sentences


def _count_segment_errors(
    speech: RecognisedSpeech, transcript: list[str]
) -> Iterator[tuple[int, tuple[int, int]]]:
    """Yield each segment's index, with the result of `count_word_errors` for it."""
    indices_by_talk: dict[str, list[int]] = {}
    for index, segment in sorted(enumerate(speech.segments), key=lambda item: item[1].start_ms):
        indices_by_talk.setdefault(segment.recording, []).append(index)
    for name, indices in indices_by_talk.items():
        text = "".join(update.said for update in speech.updates[name])
        yield from zip(
            indices, count_word_errors(text, [transcript[index] for index in indices]), strict=True
        )


def write_talk_logs(speech: RecognisedSpeech, captions: UpdatesByTalk, path: Path) -> None:
    """Write the captions' log to `path`, and the committed transcript's log next to it."""
    _write_log({name: captions[name] for name in speech.updates}, path)
    if not speech.is_translated:
        committed = {
            name: [update._replace(tentative="") for update in updates]
            for name, updates in speech.updates.items()
        }
        _write_log(committed, path.with_name(TRANSCRIPT_LOG_FILENAME))


def _write_log(talks: UpdatesByTalk, path: Path) -> None:
    with (
        write_atomically(path) as temporary_path,
        temporary_path.open("w", encoding="utf-8") as file,
    ):
        for talk_index, (name, updates) in enumerate(talks.items()):
            writer = TalkLogWriter(file, f"{name}.wav", talk_index)
            for update in updates:
                writer.write_update(update)
