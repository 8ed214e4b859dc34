"""The offline baseline of a streaming cascade: the same models on a set's reference segments.

Whisper runs as transformers runs it, in float32 with greedy search. `config/speech.yaml` gives the
streaming figures.
"""

import argparse
from functools import cache

import numpy as np
import transformers
from common import DATA_DIRECTORY

import simulflow
from simulflow.base.hub import resolve_snapshot
from simulflow.metrics.quality import compute_corpus_bleu
from simulflow.metrics.word_errors import count_word_errors
from simulflow.speech.audio import read_audio
from simulflow.speech.settings import DEFAULT_RECOGNISER, SAMPLE_RATE
from simulflow.text.lines import read_lines
from simulflow.traces.talks import read_segments

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("set", help="under speech/, as de-en/test")
parser.add_argument("model")
parser.add_argument("--recogniser", default=DEFAULT_RECOGNISER)
arguments = parser.parse_args()
set_directory = DATA_DIRECTORY / "speech" / arguments.set
source, target = arguments.set[:5].split("-")


@cache
def load_recording(name: str) -> np.ndarray:
    return np.concatenate(list(read_audio(next(set_directory.glob(f"audio/{name}.*")))))


translator = simulflow.load(arguments.model, languages=(source, target))
model_directory = resolve_snapshot(arguments.recogniser)
processor = transformers.AutoProcessor.from_pretrained(model_directory)
whisper = transformers.WhisperForConditionalGeneration.from_pretrained(model_directory)
hypotheses = []
for name, start_ms, duration_ms in read_segments(set_directory / "segments.yaml"):
    start, length = (round(ms * SAMPLE_RATE / 1000) for ms in (start_ms, duration_ms))
    samples = load_recording(name)[start : start + length]
    features = processor(samples, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features
    tokens = whisper.generate(features, language=source, task="transcribe")
    hypotheses.append(processor.decode(tokens[0], skip_special_tokens=True).strip())
transcript = list(read_lines(set_directory / f"transcript.{source}"))
errors, words = np.sum(count_word_errors(" ".join(hypotheses), transcript), 0)
references = list(read_lines(set_directory / f"reference.{target}"))
print(f"WER {100 * errors / words:.1f}")
translations = list(translator.translate_lines(hypotheses))
print(f"BLEU {compute_corpus_bleu(translations, references, target):.1f}")
